#include <bit>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "sailfin/sailfin.hpp"
#include "support/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu_simd_test.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Every value of T, and the floats at and beside the midpoint that follows it.
template <class T>
void check_conversions() {
  const hn::ScalableTag<float> d;
  for (unsigned code = 0; code < 0x10000; ++code) {
    const T value{static_cast<std::uint16_t>(code)};
    const auto exact = static_cast<float>(value);
    const float loaded = hn::GetLane(load(d, &value, 1));
    ASSERT_TRUE(std::isnan(exact) ? std::isnan(loaded)
                                  : T::round(loaded).bits == code && loaded == exact)
        << code;
    const float gap = exact - static_cast<float>(T{static_cast<std::uint16_t>(code ^ 1U)});
    const float middle = exact + gap / 2;
    for (const float wide :
         {exact, middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle),
          exact - gap / 2, exact * 3, std::bit_cast<float>(0x7F800000U | code)}) {
      T stored{};
      store(d, hn::Set(d, wide), &stored, 1);
      ASSERT_TRUE(std::isnan(wide) ? std::isnan(static_cast<float>(stored))
                                   : stored.bits == T::round(wide).bits)
          << wide;
    }
  }
}

/// They are normal numbers in f32, which is all that the mode is about.
void check_f16_subnormals_while_flushing() {
#if HWY_ARCH_X86
  constexpr unsigned flush_inputs_and_results = 0x8040;
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | flush_inputs_and_results);
  const hn::ScalableTag<float> d;
  for (std::uint16_t code = 1; code < 0x400; ++code) {
    const Half value{code};
    const float exact = static_cast<float>(value.bits) * 0x1p-24F;
    EXPECT_EQ(static_cast<float>(value), exact);
    EXPECT_EQ(hn::GetLane(load(d, &value, 1)), exact);
    Half stored{};
    store(d, hn::Set(d, exact), &stored, 1);
    for (const Half each : {stored, Half::narrow(exact), Half::round(exact)})
      EXPECT_EQ(each.bits, value.bits);
  }
  _mm_setcsr(mode);
#else
  GTEST_SKIP() << "it sets x86's flush-to-zero mode";
#endif
}

template <class T>
void check_partial_vectors(T one, T two) {
  const hn::ScalableTag<Wide<T>> d;
  constexpr auto all = static_cast<std::size_t>(lanes<Wide<T>>);
  for (std::size_t count = 0; count <= all; ++count) {
    const std::vector<T> ones(all, one);
    std::vector<T> loaded(all, two);
    std::vector<T> stored(all, two);
    store(d, load(d, ones.data(), static_cast<std::int64_t>(count)), loaded.data());
    store(d, load(d, ones.data()), stored.data(), static_cast<std::int64_t>(count));
    for (std::size_t i = 0; i < all; ++i) {
      ASSERT_TRUE(static_cast<Wide<T>>(loaded[i]) == (i < count ? 1 : 0) &&
                  static_cast<Wide<T>>(stored[i]) == (i < count ? 1 : 2))
          << "lane " << i << " of " << count;
    }
  }
}

void check_loads_and_stores() {
  check_conversions<Half>();
  check_conversions<BFloat>();
  check_partial_vectors(Half::round(1), Half::round(2));
  check_partial_vectors<float>(1, 2);
  check_partial_vectors<double>(1, 2);
  check_partial_vectors<std::uint8_t>(1, 2);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(check_loads_and_stores);
HWY_EXPORT(check_f16_subnormals_while_flushing);

TEST(CpuSimd, F16SubnormalsSurviveFlushToZero) {
  testing::for_each_simd_target(
      [] { HWY_DYNAMIC_DISPATCH(check_f16_subnormals_while_flushing)(); });
}

TEST(CpuSimd, LoadsAndStoresRoundExactlyAndStopAtTheCount) {
  testing::for_each_simd_target([] { HWY_DYNAMIC_DISPATCH(check_loads_and_stores)(); });
}

TEST(CpuSimd, PlansReportTheDispatchedTarget) {
  std::set<std::string> reported;
  testing::for_each_simd_target([&] {
    const PoolingPlan plan{Handle{}, TensorDesc{DType::f32, {1, 1, 4}}, {.window = {2}}};
    reported.insert(plan.forward_plan().kernels().front().architecture);
  });
  EXPECT_EQ(reported.size(), runnable_targets().size());
}

}  // namespace sailfin::impl::cpu
#endif
