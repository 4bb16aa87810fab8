// Hopper's own kernels.
#include "support/gpu_convolution_suites.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;

ConvolutionCase in_f16(ConvDirection direction, const Dims& x, const Dims& w,
                       const Convolution& conv) {
  return {direction, TensorDesc::channels_last(DType::f16, x),
          TensorDesc::channels_last(DType::f16, w), conv};
}

/// NaN must stay local in split sums, and in weights that are written directly.
Cases split_and_direct_sums(Random&, const Run&, const Handle& planner) {
  const PlanOptions options{.kernel = "conv_hopper<128x"};
  const Convolution halved{.pad = {1, 1}, .groups = 2};
  Cases cases;
  for (ConvolutionCase problem : {in_f16(fprop, {1, 1200, 4, 4}, {80, 600, 3, 3}, halved),
                                  in_f16(dgrad, {1, 80, 4, 4}, {1200, 40, 3, 3}, halved),
                                  in_f16(wgrad, {4, 72, 5, 5}, {136, 72, 3, 3}, {.pad = {1, 1}})}) {
    const bool is_split = plan_convolution(planner, problem, options).workspace_bytes() > 0;
    EXPECT_EQ(is_split, problem.direction != wgrad) << describe(problem);
    for (; problem.seed < 4; ++problem.seed) {
      cases.push_back(case_of(problem, options));
      cases.push_back(case_of(problem, {.kernel = "conv_hopper<split"}));
    }
  }
  return cases;
}

Cases adding_to_more_tiles_than_blocks(Random&, const Run&, const Handle&) {
  Cases cases;
  for (const auto& [channels, window] : {std::pair{16, 3}, {320, 1}}) {
    const ConvolutionCase problem =
        in_f16(dgrad, {16, channels, 57, 57}, {16, channels, window, window}, {.accumulate = true});
    cases.push_back({[=](const Handle& on) {
      expect_matches_reference(on, problem, {.kernel = "conv_hopper"});
    }});
  }
  return cases;
}

}  // namespace

Suites convolution_on_hopper() {
  using namespace on;
  const auto like_dense = [](const auto& change) {
    return forcing("conv_hopper", but(dense, change));
  };
  const auto diagonal = [](std::int64_t width) {
    return forcing("conv_hopper", but(grouped, [&](Knobs& knobs) {
                     knobs.groups = {16, 21};
                     knobs.group_channels = knobs.group_filters = {width};
                   }));
  };
  const Source one_tap_in_planes = like_dense([](Knobs& knobs) {
    knobs.layouts = {Layout::channels_first};
    knobs.groups = {1, 1, 3};
    knobs.windows = knobs.strides = {1};
    knobs.width_multiple = 8;
    knobs.plain_geometry = true;
  });
  const Source pairs_in_planes = like_dense([](Knobs& knobs) {
    knobs.layouts = {Layout::channels_first};
    knobs.batches = {12};
    knobs.group_channels = knobs.group_filters = {13, 72};
    knobs.positions = 9000;
    knobs.width_multiple = 2;
  });
  const Source long_sums = like_dense([](Knobs& knobs) {
    knobs.layouts = {Layout::channels_last};
    knobs.axes = {2};
    knobs.batches = {3, 6};
    knobs.group_channels = knobs.group_filters = {200, 1024};
    knobs.windows = {3};
    knobs.positions = 1500;
  });
  const Source many_tiles = like_dense([](Knobs& knobs) {
    knobs.batches = {5};
    knobs.group_channels = knobs.group_filters = {16, 72};
    knobs.positions = 40000;
  });
  Knobs few_weights = dense;
  few_weights.axes = {1, 2, 2};
  few_weights.batches = {400};
  few_weights.groups = {1, 1, 5};
  few_weights.group_channels = few_weights.group_filters = {8, 24, 72};
  few_weights.windows = {1, 1, 2, 3};
  few_weights.positions = 300;
  return {
      {"Dense",
       forcing("conv_hopper", dense),
       {{.place = hopper, .count = 20, .parts = 3}, {sm_90a, 3}}},
      {"DenseTf32",
       forcing("conv_hopper", in_types(dense, {DType::f32}), with_tf32),
       {{hopper, 20}, {sm_90a}}},
      {"Groups", forcing("conv_hopper", grouped), {{.place = hopper, .count = 15, .parts = 3}}},
      {"GroupsTf32", forcing("", in_types(grouped, {DType::f32}), with_tf32), {{hopper, 8}}},
      {"Stems",
       forcing("conv_stem", stems),
       {{.place = hopper, .count = 15, .parts = 3}, {sm_90a}}},
      {"StemsTf32", forcing("conv_stem", in_types(stems, {DType::f32}), with_tf32), {{hopper, 8}}},
      {"Multicast",
       forcing("conv_hopper<multicast", dense),
       {{.place = hopper, .count = 16, .parts = 2}}},
      {"MulticastTf32",
       forcing("conv_hopper<multicast", in_types(dense, {DType::f32}), with_tf32),
       {{hopper, 4}}},
      {"SumsInClusters",
       forcing("conv_hopper<split", dense),
       {{.place = hopper, .count = 16, .parts = 2}}},
      {"GroupsInClusters", forcing("conv_hopper<split", grouped), {{hopper, 5}}},
      {"TilesOf64Rows", forcing("conv_hopper<64x", dense), {{hopper, 5}}},
      {"TilesOf128Rows", forcing("conv_hopper<128x", dense), {{hopper, 5}}},
      {"TilesOf192Rows", forcing("conv_hopper<192x", dense), {{hopper, 5}}},
      {"TilesOf256Rows", forcing("conv_hopper<256x", dense), {{hopper, 5}}},
      {"TilesOf384Rows", forcing("conv_hopper<384x", dense), {{hopper, 5}}},
      {"DiagonalGroupsOf4", diagonal(4), {{hopper, 4}}},
      {"DiagonalGroupsOf16", diagonal(16), {{hopper, 4}}},
      {"OneTapInPlanes", one_tap_in_planes, {{.place = hopper, .count = 15, .parts = 5}, {sm_90a}}},
      {"PairsOfPixelsInPlanes", pairs_in_planes, {{hopper, 5}}},
      {"LongSumsSplitUnevenly", long_sums, {{hopper, 4}}},
      {"SeveralTilesForABlock", many_tiles, {{hopper, 3}}},
      {"FewWeightsForAllTiles",
       forcing("conv_hopper<128x", few_weights),
       {{.place = hopper, .count = 4, .parts = 2}}},
      {"SplitAndDirectSums", split_and_direct_sums, {{hopper}}},
      {"AddingToMoreTilesThanBlocks", adding_to_more_tiles_than_blocks, {{hopper}}},
  };
}

}  // namespace sailfin::testing
