// Our modelled times beside those of the vendors' libraries, on GPUs that are not here.
#include <gmock/gmock.h>

#include "runtime/targets.hpp"
#include "sailfin/convolution.hpp"

namespace sailfin::testing {
namespace {

struct RivalledLayer {
  Dims x{64, 256, 28, 28};
  Dims w{256, 256, 3, 3};
  DType type = DType::f16;
  bool tf32 = false;
  TensorDesc (*layout)(DType, Dims) = TensorDesc::channels_last;
  ConvDirection direction = ConvDirection::fprop;

  [[nodiscard]] Plan plan(const Handle& handle) const {
    return ConvolutionPlan{
        handle,
        layout(type, x),
        layout(type, w),
        {.groups = x[1] / w[1]},
        {.directions = {direction}, .plan = {.dry_run = true, .allow_tf32 = tf32}}}
        .plan(direction);
  }
  [[nodiscard]] KernelInfo on(const char* target) const {
    return plan(Handle::for_target(target)).kernels().at(0);
  }
  [[nodiscard]] double vendors(const char* target) const { return on(target).vendor_microseconds; }
};

constexpr std::array rivalled_targets{"sm_75",  "sm_80",  "sm_89",  "sm_100",
                                      "sm_120", "gfx90a", "gfx942", "gfx1100"};

TEST(VendorTime, IsZeroWhereWeAreTunedAndWithoutMatrixInstructions) {
  EXPECT_GT(RivalledLayer{}.on("sm_90a").microseconds, 0);
  EXPECT_EQ(RivalledLayer{}.vendors("sm_90a"), 0);
  EXPECT_EQ(RivalledLayer{}.plan(Handle{}).kernels().at(0).vendor_microseconds, 0);
  EXPECT_EQ(RivalledLayer{}.vendors("gfx1030"), 0);
  EXPECT_EQ(RivalledLayer{.type = DType::bf16}.vendors("sm_75"), 0);
  EXPECT_EQ((RivalledLayer{.type = DType::f32, .tf32 = true}.vendors("sm_75")), 0);
  EXPECT_EQ(RivalledLayer{.type = DType::f32}.vendors("sm_100"), 0);
  EXPECT_GT((RivalledLayer{.type = DType::f32, .tf32 = true}.vendors("sm_100")), 0);
  for (const char* target : rivalled_targets)
    EXPECT_EQ(RivalledLayer{.type = DType::f64}.vendors(target), 0) << target;
}

TEST(VendorTime, IsZeroForNarrowLayers) {
  const std::array<RivalledLayer, 4> layers{{{.w = {256, 1, 3, 3}},
                                             {.w = {256, 16, 3, 3}},
                                             {.w = {1, 256, 1, 1}},
                                             {.x = {64, 3, 224, 224}, .w = {64, 3, 7, 7}}}};
  for (const char* target : rivalled_targets) {
    for (const RivalledLayer& layer : layers) EXPECT_EQ(layer.vendors(target), 0) << target;
  }
}

TEST(VendorTime, IsBetweenAThirdAndTwoThirdsOfTheDataSheets) {
  constexpr double teraflops = 2e-12 * 64 * 26 * 26 * 256 * 256 * 9;
  constexpr std::array peaks{65, 312, 121, 2250, 210, 181, 1307, 123};
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    const double seconds = 1e-6 * RivalledLayer{}.vendors(rivalled_targets.at(i));
    EXPECT_NEAR(teraflops / seconds / peaks.at(i), 0.5, 0.18) << rivalled_targets.at(i);
  }
}

/// By the factor at which PyTorch gets the layer.
TEST(VendorTime, IsClearlyBelowOursWhereWeLackTheInstructions) {
  for (const char* target : {"sm_75", "sm_100", "gfx90a", "gfx942", "gfx1100"}) {
    for (const auto direction :
         {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
      const KernelInfo kernel = RivalledLayer{.direction = direction}.on(target);
      EXPECT_GT(kernel.vendor_microseconds, 0);
      EXPECT_GT(kernel.microseconds, 1.5 * kernel.vendor_microseconds) << target;
    }
  }
}

TEST(VendorTime, CountsPaddingAndCopies) {
  const double plain = RivalledLayer{}.vendors("sm_80");
  EXPECT_EQ((RivalledLayer{.w = {232, 256, 3, 3}}.vendors("sm_80")), plain);
  EXPECT_GT((RivalledLayer{.w = {255, 256, 3, 3}}.vendors("sm_80")), plain);
  EXPECT_GT(RivalledLayer{.layout = TensorDesc::channels_first}.vendors("sm_80"), plain);
}

TEST(VendorTime, IsExplained) {
  const auto line = ::testing::HasSubstr("the vendor's library is modelled at");
  EXPECT_THAT(RivalledLayer{}.plan(Handle::for_target("sm_75")).explain(), line);
  EXPECT_THAT(RivalledLayer{}.plan(Handle::for_target("sm_90")).explain(), ::testing::Not(line));
}

TEST(VendorTime, AnUnlistedCardHasItsRelativesInstructions) {
  const auto peak = [](const char* architecture) {
    return impl::rates_of({.name = "", .architecture = architecture}).peak.f16;
  };
  EXPECT_EQ(peak("gfx906"), 0);
  EXPECT_EQ(peak("gfx1031"), 0);
  EXPECT_EQ(peak("gfx1102"), peak("gfx1100"));
  EXPECT_EQ(peak("gfx1300"), peak("gfx1201"));
  EXPECT_EQ(peak("sm_130"), peak("sm_120"));
}

}  // namespace
}  // namespace sailfin::testing
