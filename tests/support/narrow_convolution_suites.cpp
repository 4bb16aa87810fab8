// Depthwise layers and narrow groups, on GPUs.
#include <numeric>

#include "support/gpu_convolution_suites.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;

Knobs narrow_groups(std::int64_t width) {
  const std::int64_t unit = 8 / std::gcd(width, 8);
  return {.types = halves,
          .axes = {1, 2, 2, 2},
          .batches = {1, 2, 5},
          .groups = {2 * unit, 3 * unit, std::max<std::int64_t>(88 / unit / width, 5) * unit},
          .group_channels = {width},
          .group_filters = {width},
          .windows = {1, 2, 3, 3, 3, 3, 5},
          .strides = {1, 1, 2},
          .dilations = {1, 1, 1, 2},
          .positions = 900};
}

/// A block writes dw itself if it has its channels' whole sums. NaN must stay local either way.
Cases depthwise_sums(Random&, const Run&, const Handle& planner) {
  Cases cases;
  for (const auto& [x, window] :
       {std::pair<Dims, std::int64_t>{{1, 70, 5, 6}, 5}, {{12, 8, 40, 40}, 3}}) {
    const ConvolutionCase problem{wgrad,
                                  TensorDesc::channels_last(DType::bf16, x),
                                  {DType::bf16, {x[1], 1, window, window}},
                                  {.pad = {window / 2, window / 2}, .groups = x[1]}};
    EXPECT_EQ(plan_convolution(planner, problem).workspace_bytes() > 0, x[0] > 1);
    cases.push_back(case_of(problem));
  }
  return cases;
}

}  // namespace

Suites depthwise_on_gpus() {
  using namespace on;
  const auto in_planes = [](std::int64_t width_multiple) {
    return but(depthwise, [&](Knobs& knobs) {
      knobs.layouts = {Layout::channels_first};
      knobs.groups = {8, 11};
      knobs.positions = 1500;
      knobs.width_multiple = width_multiple;
    });
  };
  const Knobs nines = but(depthwise, [](Knobs& knobs) {
    knobs.axes = {2};
    knobs.groups = {9, 40};
    knobs.windows = {8, 9, 9};
    knobs.positions = 250;
  });
  Knobs short_rows = in_types(depthwise, halves);
  short_rows.layouts = {Layout::channels_first};
  short_rows.batches = {1, 9};
  short_rows.positions = 170;
  Knobs staged = in_types(short_rows, depthwise.types);
  staged.batches = {1, 9, 70};
  staged.groups = {8, 11, 37, 130};
  Knobs turns = staged;
  turns.batches = {200};
  turns.groups = {250};
  Knobs turns_in_pairs = turns;
  turns_in_pairs.groups = {211};
  turns_in_pairs.positions = 100;
  turns_in_pairs.group_channels = turns_in_pairs.group_filters = {2};
  const Knobs planar_groups{
      .types = {DType::bf16, DType::f16, DType::f32, DType::f32},
      .layouts = {Layout::channels_first, Layout::channels_first, Layout::mixed},
      .batches = {1, 2, 5},
      .groups = {2, 3, 8, 13},
      .group_channels = {1, 1, 2, 3, 4, 8, 14, 24},
      .group_filters = {1, 1, 2, 3, 4, 8, 14, 24},
      .positions = 300};
  return {
      {"Depthwise",
       forcing("conv_depthwise", depthwise),
       {{full_32, 3},
        {single_64, 3},
        {.place = gpu, .count = 20, .parts = 2},
        {sm_90a, 2},
        compiled_for_amd}},
      {"DepthwiseNines", forcing("conv_depthwise", nines), {{single_32}, {gpu, 5}, {sm_90a}}},
      {"DepthwiseSums", depthwise_sums, {{full_64}, {gpu}}},
      {"DepthwisePlanesBy1", forcing("conv_depthwise<planes1", in_planes(1)), {{gpu, 8}}},
      {"DepthwisePlanesBy2", forcing("conv_depthwise<planes2", in_planes(2)), {{gpu, 8}}},
      {"DepthwisePlanesBy4", forcing("conv_depthwise<planes4", in_planes(4)), {{gpu, 8}}},
      {"DepthwiseEvenPlanes", forcing("conv_depthwise<planes", in_planes(2)), {{single_64, 3}}},
      {"DepthwiseAlignedPlanes", forcing("conv_depthwise<planes", in_planes(4)), {{full_32, 3}}},
      {"ShortRowsOnTensorCores",
       forcing("conv_depthwise<16", short_rows),
       {{full_32, 2}, {tensor_cores, 4}}},
      {"ShortRowsByPixels",
       forcing("conv_depthwise<pixels", short_rows),
       {{single_64, 2}, {tensor_cores, 4}}},
      {"StagedDepthwise",
       forcing("conv_depthwise<staged", staged),
       {{full_32, 4}, {single_64, 4}, {gpu, 15}, {sm_90a}, compiled_for_amd}},
      {"StagedDepthwiseInTurns", forcing("conv_depthwise<staged", turns), {{gpu, 2}}},
      {"GroupsInPlanes",
       forcing("conv_planes", planar_groups),
       {{full_32, 5},
        {single_64, 5},
        {.place = gpu, .count = 30, .parts = 3},
        {sm_90a, 2},
        compiled_for_amd}},
      {"GroupsInPlanesInTurns", forcing("conv_planes", turns_in_pairs), {{gpu, 2}}},
  };
}

/// Tensor cores need warps of 32. On one multiprocessor, a block takes enough pixels to go round
/// its ring.
Suites narrow_groups_on_gpus() {
  using namespace on;
  const auto groups = [](const Knobs& knobs, const std::string& block = "") {
    return forcing("conv_groups" + block, knobs, with_tf32);
  };
  const auto in_f32 = [](std::int64_t parts) {
    return in_types(narrow_groups(parts / 2), {DType::f32});
  };
  Suites suites{{"NarrowGroups", forcing("conv_groups", narrow_groups(4)), {{sm_90a, 3}}},
                {"NarrowGroupsTf32", groups(in_f32(8)), {{sm_90a}}}};
  for (const std::uint64_t parts : {2, 6, 16, 24, 32}) {
    const std::string name = "GroupsOf" + std::to_string(parts);
    Knobs small_images = narrow_groups(parts);
    small_images.batches = {70};
    small_images.positions = 50;
    suites.push_back({name, groups(narrow_groups(parts)), {{single_32, 2, parts}}});
    suites.push_back({name + "Tf32", groups(in_f32(parts)), {{single_32, 2, parts}}});
    suites.push_back({name + "SmallImages", groups(small_images, "<32"), {{single_32, 1, parts}}});
  }
  for (const std::uint64_t parts : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
    for (const std::uint64_t width : {16, 32, 64}) {
      if (width != 32 && width % parts != 0) continue;
      const std::string name = "GroupsOf" + std::to_string(parts) + "In" + std::to_string(width);
      const std::string block = "<" + std::to_string(width);
      const Run run{tensor_cores, 2, parts + 2 * width};
      suites.push_back({name, groups(narrow_groups(parts), block), {run}});
      if (parts % 2 == 0) suites.push_back({name + "Tf32", groups(in_f32(parts), block), {run}});
    }
  }
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    const std::string name = layout == Layout::channels_first ? "RingsOfPlanes" : "RingsOfPixels";
    Knobs knobs = narrow_groups(8);
    knobs.layouts = {layout};
    knobs.batches = {400};
    knobs.groups = {26};
    knobs.positions = 600;
    const Run run{.place = tensor_cores, .count = 2, .parts = 3};
    suites.push_back({name, forcing("conv_groups", knobs), {run}});
    knobs.group_channels = knobs.group_filters = {12};
    suites.push_back({name + "Tf32", groups(in_types(knobs, {DType::bf16, DType::f32})), {run}});
  }
  return suites;
}

}  // namespace sailfin::testing
