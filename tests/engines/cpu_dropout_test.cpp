#include <gtest/gtest.h>

#include <cmath>

#include "engines/reference/dropout.hpp"
#include "runtime/fails_with.hpp"
#include "support/simd_targets.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes draw_mask(Seed seed, double p, std::int64_t count, NoiseKind form = NoiseKind::mask_bits) {
  const DropoutPlan plan{
      Handle{}, {DType::f32, {count}}, {.p = p, .source = NoiseKind::seed, .save = form}};
  std::vector<float> x(static_cast<std::size_t>(count));
  Bytes mask(plan.saved()->bytes());
  plan.forward({x.data(), x.data(), seed, {mask.data(), mask.size()}});
  return mask;
}

TEST(Philox, GivesRandom123sVectors) {
  using Words = std::array<std::uint32_t, 4>;
  using impl::reference::philox;
  EXPECT_EQ(philox({}, {}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(CpuDropout, GivesTheDocumentedMasks) {
  for_each_simd_target([] {
    EXPECT_EQ(draw_mask({0, 0}, 0.5, 32), (Bytes{0xfd, 0x63, 0x01, 0x23}));
    EXPECT_EQ(draw_mask({42, 7}, 0.5, 32), (Bytes{0x58, 0x73, 0xcd, 0xf7}));
  });
  std::uint32_t far = 0;
  for (unsigned i = 0; i < 32; ++i) {
    const Seed seed{0x0123456789abcdef, (1ULL << 32U) + 5};
    far |= impl::reference::keeps(seed, (1ULL << 35U) + 8 + i, 16384) ? 1U << i : 0;
  }
  EXPECT_EQ(far, 0xd67bffdfU);
}

TEST(CpuDropout, DropsAtItsRateAndIndependently) {
  constexpr std::size_t count = 1 << 20;
  constexpr double p = 0.3;
  const auto draw = [&](Seed seed) {
    return draw_mask(seed, p, count + 64, NoiseKind::mask_bytes);
  };
  const auto expect_rate = [&](const Bytes& a, const Bytes& b, std::size_t lag, double rate) {
    double both = 0;
    for (std::size_t i = 0; i < count; ++i) both += a[i] == 0 && b[i + lag] == 0 ? 1 : 0;
    EXPECT_NEAR(both / count, rate, 5 * std::sqrt(rate * (1 - rate) / count)) << "lag " << lag;
  };
  const Bytes mask = draw({5, 0});
  expect_rate(mask, mask, 0, p);
  for (const std::size_t lag : {1, 2, 7, 8, 64}) expect_rate(mask, mask, lag, p * p);
  expect_rate(mask, draw({5, 1}), 0, p * p);
  expect_rate(mask, draw({6, 0}), 0, p * p);
}

TEST(CpuDropout, RefusesBadOptions) {
  const auto plan = [](const Dropout& dropout) {
    return [dropout] { DropoutPlan{Handle{}, {DType::f32, {4, 6}}, dropout}; };
  };
  constexpr auto seed = NoiseKind::seed;
  for (const double p : {-0.1, 1.5, std::nan("")}) {
    EXPECT_THAT(plan({.p = p, .source = seed}), fails_with(Status::bad_argument, "from 0 to 1"));
  }
  EXPECT_THAT(plan({.noise_shape = {4, 3}, .source = seed}),
              fails_with(Status::bad_argument, "does not broadcast"));
  EXPECT_THAT(plan({.source = seed, .generator = Generator::xorwow}),
              fails_with(Status::not_supported, "XORWOW"));
  EXPECT_THAT(plan({}), fails_with(Status::bad_argument, "has moved on"));
}

TEST(CpuDropout, RefusesBadBuffersAndWritesNothing) {
  const Handle cpu;
  const TensorDesc desc{DType::f32, {20}};
  const DropoutPlan plan{cpu, desc, {.save = NoiseKind::mask_bits}};
  const TestTensor x{cpu, desc, std::vector<double>(20, 1)};
  const TestTensor y{cpu, desc};
  const DropoutState state{cpu, {1, 2}};
  const Buffer reserve{cpu, 3};
  const auto run = [&](NoiseMemory source, NoiseMemory saved) {
    return [&, source, saved] { plan.forward({x.data(), y.data(), source, saved}); };
  };
  alignas(8) DropoutState::Saved other = state.save();
  EXPECT_THAT(run({state.data(), 16}, reserve), fails_with(Status::bad_argument, "expected 32"));
  EXPECT_THAT(run(state, {reserve.data(), 2}), fails_with(Status::bad_argument, "expected 3"));
  other[8] = std::byte{2};
  EXPECT_THAT(run({other.data(), 32}, reserve), fails_with(Status::not_supported, "version 2"));
  other[0] = {};
  EXPECT_THAT(run({other.data(), 32}, reserve), fails_with(Status::bad_argument, "not a sailfin"));
  EXPECT_TRUE(y.untouched());
  EXPECT_EQ(state.get().offset, 2U);
}

TEST(DropoutState, OpensVersion1) {
  constexpr std::string_view stored{"SAILDROP\1\0\0\0\0\0\0\0\52\0\0\0\0\0\0\1\7\0\0\0\0\0\0\0",
                                    32};
  DropoutState state{Handle{}, {}};
  state.restore(std::as_bytes(std::span{stored}));
  EXPECT_EQ(state.get().seed, (1ULL << 56U) + 42);
  EXPECT_EQ(state.get().offset, 7U);
  EXPECT_TRUE(std::ranges::equal(state.save(), std::as_bytes(std::span{stored})));
}

}  // namespace
}  // namespace sailfin::testing
