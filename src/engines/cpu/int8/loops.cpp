#include "engines/cpu/int8/loops.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/int8/loops.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
#include "engines/cpu/int8/requantize.hpp"
#endif

// A panel is two of AVX2's vectors wide, and AVX-512 runs those products too.
#if HWY_TARGET == HWY_AVX3 && (HWY_TARGETS & HWY_AVX2)
namespace sailfin::impl::cpu {
namespace N_AVX2 {
const int8::Loops* int8_loops();
}
namespace HWY_NAMESPACE {
const int8::Loops* int8_loops() {
  static const int8::Loops all = [] {
    int8::Loops loops = *N_AVX2::int8_loops();
    loops.requantize = requantize;
    return loops;
  }();
  return &all;
}
}  // namespace HWY_NAMESPACE
}  // namespace sailfin::impl::cpu
#else

#include "engines/cpu/int8/products.hpp"
#include "engines/cpu/int8/staging.hpp"
#if HWY_TARGET == HWY_AVX2
#include "engines/cpu/int8/peeling.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

template <int Pixels>
void depthwise_tile(const int8::DepthwiseRow& row, int64_t pixel, int64_t channel) {
  constexpr int64_t step = hn::MaxLanes(floats);
  hn::Vec<Floats> sums[Pixels][2];
#pragma GCC unroll 6
  for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(floats);
  const float* weights = row.weights + channel;
  for (const int64_t tap : row.taps) {
    const auto first = hn::Load(floats, weights);
    const auto second = hn::Load(floats, weights + step);
    const float* x = row.x + pixel * row.pixel_step + channel + tap;
#pragma GCC unroll 6
    for (int i = 0; i < Pixels; ++i) {
      sums[i][0] = hn::MulAdd(hn::Load(floats, x + i * row.pixel_step), first, sums[i][0]);
      sums[i][1] = hn::MulAdd(hn::Load(floats, x + i * row.pixel_step + step), second, sums[i][1]);
    }
    weights += block_filters;
  }
  float* const to = row.sums + pixel * block_filters + channel;
#pragma GCC unroll 6
  for (int i = 0; i < Pixels; ++i) {
    hn::Store(sums[i][0], floats, to + i * block_filters);
    hn::Store(sums[i][1], floats, to + i * block_filters + step);
  }
}

void depthwise(const int8::DepthwiseRow& given) {
  const int8::DepthwiseRow row = given;  // No store can change a copy.
  for_each_tile<6>(row.pixels, [&](int64_t pixel, auto pixels) HWY_ATTR {
    for (int64_t channel = 0; channel < row.channels; channel += 2 * int64_t{hn::MaxLanes(floats)})
      depthwise_tile<pixels>(row, pixel, channel);
  });
}

#if HWY_TARGET != HWY_AVX2
constexpr const int8::InnerProduct* peeling = nullptr;
#endif
#if HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3
constexpr std::nullptr_t requantize = nullptr;
#endif

constexpr int8::Loops all_loops{{im2col<std::uint8_t>, im2col<std::int16_t>},
                                {"int8_gemm", 2, tile_rows, 1, multiply_panel},
                                peeling,
                                transform_tile,
                                multiply_tiles,
                                stage,
                                depthwise,
                                requantize};

}  // namespace

const int8::Loops* int8_loops() { return &all_loops; }

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(int8_loops);

const int8::Loops& int8::loops() { return *HWY_DYNAMIC_DISPATCH(int8_loops)(); }

}  // namespace sailfin::impl::cpu
#endif
