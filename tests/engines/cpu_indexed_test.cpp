// Fractional pooling and unpooling on the reference and CPU engines.
#include <gtest/gtest.h>

#include <bit>

#include "core/half.hpp"
#include "runtime/fails_with.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using ::testing::ElementsAre;

TEST(CpuIndexed, QuickRoundingAgreesWithTheExactOne) {
  for (std::uint32_t high = 0; high < 1U << 20U; high += 1) {
    for (const std::uint32_t low : {0U, 1U}) {
      const auto value = std::bit_cast<float>(high << 12U | low);
      ASSERT_EQ(impl::Half::narrow(value).bits, impl::Half::round(value).bits) << value;
      ASSERT_EQ(impl::BFloat::narrow(value).bits, impl::BFloat::round(value).bits) << value;
    }
  }
}

class Indexed : public ::testing::TestWithParam<Engine> {
 protected:
  const Handle cpu;
  const PlanOptions options{.engine = GetParam()};
};

TEST_P(Indexed, WindowsStartWhereTheSampleSays) {
  // The spacing is 8/3. With u = 0.3 the starts are floor({0.8, 3.47, 6.13}), and then the last.
  const TensorDesc row{DType::f32, {1, 1, 10}};
  const TensorDesc one{DType::f32, {1, 1, 1}};
  const FractionalPoolingPlan plan{
      cpu, row, one, {{2}, {4}, IndexKind::pytorch}, {.plan = options}};
  const TestTensor x{cpu, row, {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}};
  const TestTensor sample{cpu, one, {0.3}};
  const TestTensor y{cpu, plan.y()};
  const TestTensor indices{cpu, *plan.indices()};
  const TestTensor dx{cpu, row};
  plan.forward({x.data(), sample.data(), y.data(), indices.data()});
  plan.backward({sample.data(), indices.data(), y.data(), dx.data()});
  EXPECT_THAT(indices.values(), ElementsAre(0, 3, 6, 8));
  EXPECT_THAT(dx.values(), ElementsAre(9, 0, 0, 6, 0, 0, 3, 0, 1, 0));
}

TEST_P(Indexed, TheLastOfEqualIndicesWins) {
  const TensorDesc row{DType::f32, {1, 1, 3}};
  const UnpoolingPlan plan{cpu, row, {.window = {3}, .stride = {2}, .pad = {1}}, {.plan = options}};
  const TestTensor x{cpu, row, {1, 2, 3}};
  const TestTensor indices{cpu, plan.indices(), {4, 1, 1}};
  const TestTensor y{cpu, plan.y()};
  const TestTensor dx{cpu, row};
  plan.forward({x.data(), indices.data(), y.data()});
  plan.backward({indices.data(), y.data(), dx.data()});
  EXPECT_THAT(y.values(), ElementsAre(0, 3, 0, 0, 1));
  EXPECT_THAT(dx.values(), ElementsAre(1, 3, 3));
}

TEST_P(Indexed, AnIndexOutOfRangeIsNamedAndNothingIsWritten) {
  const TensorDesc rows{DType::f32, {1, 2, 2}};
  const UnpoolingPlan plan{cpu, rows, {.window = {2}}, {.plan = options}};
  const TestTensor x{cpu, rows, {1, 2, 3, 4}};
  const TestTensor indices{cpu, plan.indices(), {0, 3, 4, -1}};
  const TestTensor y{cpu, plan.y()};
  const TestTensor dx{cpu, rows};
  const auto refused = fails_with(Status::bad_argument, R"(indices\[0, 1, 0\] is 4.*out of range)");
  EXPECT_THAT([&] { plan.forward({x.data(), indices.data(), y.data()}); }, refused);
  EXPECT_THAT([&] { plan.backward({indices.data(), y.data(), dx.data()}); }, refused);
  EXPECT_TRUE(y.untouched());
  EXPECT_TRUE(dx.untouched());
}

INSTANTIATE_TEST_SUITE_P(, Indexed, ::testing::Values(Engine::reference, Engine::cpu),
                         [](const auto& each) { return std::string{name(each.param)}; });

TEST(CpuIndexed, BadProblemsAreRefused) {
  const TensorDesc x{DType::f32, {1, 2, 5}};
  const auto pool = [&](const FractionalPooling& pooling, const Dims& samples = {1, 2, 1}) {
    return [=] { FractionalPoolingPlan{Handle{}, x, {DType::f32, samples}, pooling}; };
  };
  const auto unpool = [&](const Unpooling& unpooling) {
    return [=] { UnpoolingPlan{Handle{}, x, unpooling}; };
  };
  const auto bad = [](const char* pattern) { return fails_with(Status::bad_argument, pattern); };
  EXPECT_THAT(pool({{2}, {5}}), bad("too few for 5 different windows of 2"));
  EXPECT_THAT(pool({{0}, {2}}), bad("window is .0."));
  EXPECT_THAT(pool({{2}, {}}), bad("output is not set"));
  EXPECT_THAT(pool({{2}, {2}}, {1, 2, 2}), bad("samples has extents"));
  EXPECT_THAT(unpool({}), bad("exactly one of window and output"));
  EXPECT_THAT(unpool({.window = {2}, .pad = {5}}), bad("has no output"));
  EXPECT_THAT(unpool({.window = {INT64_MAX}}), bad("overflows"));
  EXPECT_THAT(unpool({.window = {2}, .indices = IndexKind::compact}),
              fails_with(Status::not_supported, "expected pytorch or onnx"));
}

}  // namespace
}  // namespace sailfin::testing
