// The GPU families that take dense layers on any architecture.
#include "support/convolution_laws.hpp"
#include "support/gpu_convolution_suites.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;

/// A few elements, in a geometry whose products outgrow 64 bits.
Cases vast_steps(Random&, const Run&, const Handle&) {
  constexpr std::int64_t far = std::int64_t{1} << 34;
  Cases cases;
  for (const ConvDirection direction : {fprop, dgrad, wgrad}) {
    for (const Convolution& geometry :
         {Convolution{.stride = {far + 1}, .pad = {2 * far}, .dilation = {far + 3}},
          Convolution{.stride = {32 * far}, .pad = {1}}}) {
      cases.push_back(
          case_of({direction, {DType::f32, {2, 2, 9}}, {DType::f32, {3, 2, 3}}, geometry}));
    }
  }
  return cases;
}

/// The products of all the images are more than the workspace may hold.
Cases col2im_in_turns(Random&, const Run&, const Handle& planner) {
  const PlanOptions options{.kernel = "conv_col2im"};
  Cases cases;
  for (const std::int64_t groups : {1, 3}) {
    const ConvolutionCase problem{dgrad,
                                  {DType::f16, {7, groups, 60'001 / groups}},
                                  {DType::f16, {2 * groups, 1, 75}},
                                  {.groups = groups}};
    EXPECT_LT(plan_convolution(planner, problem, options).workspace_bytes(), 64'000'000);
    cases.push_back({[=](const Handle& on) { expect_matches_reference(on, problem, options); }});
  }
  return cases;
}

/// Along an axis with one window, one tap or one input, each of which the planner simplifies.
Cases sliding_along_short_axes(Random&, const Run&, const Handle&) {
  Cases cases;
  for (const ConvDirection direction : {fprop, dgrad, wgrad}) {
    for (const auto& [input, window, pad, dilation] : {std::array<std::int64_t, 4>{19, 19, 0, 1},
                                                       {17, 19, 1, 1},
                                                       {19, 1, 0, 5},
                                                       {1, 19, 9, 1}}) {
      if (direction == wgrad && pad > 0) continue;
      cases.push_back(case_of({direction,
                               {DType::f32, {2, 2, input, 5}},
                               {DType::f32, {4, 1, window, 2}},
                               {.pad = {pad, 0}, .dilation = {dilation, 1}, .groups = 2}},
                              {.kernel = "conv_general<sliding2"}));
    }
  }
  return cases;
}

Cases adjoint_in_each_family(Random& random, const Run&, const Handle&) {
  Cases cases;
  for (const Knobs& knobs : {stems, depthwise, dense, grouped}) {
    for (const DType type : {DType::f16, DType::f32}) {
      for (const bool tf32 : {false, true}) {
        const auto problem = random_convolution_case(random, fprop, in_types(knobs, {type}));
        cases.push_back(
            {[=](const Handle& on) { expect_adjoint(on, problem, {.allow_tf32 = tf32}); }});
      }
    }
  }
  return cases;
}

}  // namespace

Suites skinny_on_gpus() {
  using namespace on;
  const Knobs pointwise{.batches = {1, 1, 3, 8, 33},
                        .groups = {1},
                        .group_channels = {1, 3, 8, 30, 121},
                        .group_filters = {1, 4, 10, 28, 70},
                        .windows = {1},
                        .strides = {1},
                        .positions = 20};
  const Knobs long_sums = but(pointwise, [](Knobs& knobs) {
    knobs.axes = {1};
    knobs.batches = {1, 5};
    knobs.group_channels = knobs.group_filters = {6, 6, 700, 1458};
    knobs.positions = 2;
  });
  return {
      {"Skinny",
       forcing("conv_skinny", pointwise),
       {{full_32, 3}, {single_64, 3}, {gpu, 30}, {sm_90a, 2}, {gfx942}}},
      {"SkinnyLongSums", forcing("conv_skinny", long_sums), {{single_32, 2}, {gpu, 10}}},
  };
}

Suites dense_on_gpus() {
  using namespace on;
  const auto patches = [](std::int64_t side, std::vector<DType> types) {
    Knobs knobs = in_types(stems, std::move(types));
    knobs.windows = knobs.strides = {side};
    return forcing("conv_patches", knobs);
  };
  const auto few_tiles = [](DType type) {
    return forcing("conv_tiled", {.types = {type},
                                  .group_channels = {3, 8, 17, 72},
                                  .group_filters = {2, 8, 72},
                                  .positions = 60});
  };
  const Knobs long_windows{.axes = {1, 1, 2, 2, 3},
                           .groups = {1},
                           .group_channels = {1, 1, 3, 10},
                           .group_filters = {1, 7, 24},
                           .windows = {1, 2, 5, 9, 21},
                           .strides = {1, 2, 7, 18},
                           .dilations = {1, 1, 1, 1, 2},
                           .positions = 120};
  const Knobs long_sums{.axes = {1, 2},
                        .batches = {1, 5, 9},
                        .groups = {1, 3},
                        .group_channels = {1, 6, 90},
                        .group_filters = {1, 2, 70},
                        .windows = {1, 6, 19},
                        .strides = {1, 1, 4, 6},
                        .dilations = {1, 1, 3, 4},
                        .positions = 100};
  const Knobs few_channels{.types = {DType::f16, DType::f16, DType::f32},
                           .batches = {1, 2, 5},
                           .groups = {1, 1, 3},
                           .group_channels = {1, 1, 3, 9},
                           .group_filters = {1, 1, 3, 9},
                           .windows = {1, 3, 5, 14},
                           .strides = {1, 1, 1, 2, 17},
                           .dilations = {1, 1, 1, 3},
                           .positions = 400};
  const Knobs sparse_windows = but(few_channels, [](Knobs& knobs) {
    knobs.group_channels = {24, 37};
    knobs.windows = {1, 1, 2};
    knobs.strides = {3, 11};
  });
  const Knobs odd_groups{.groups = {2, 3},
                         .group_channels = {1, 19, 24, 37},
                         .group_filters = {3, 16, 21, 70},
                         .positions = 40};
  Knobs large_strides = dense;
  large_strides.axes = {1, 2};
  large_strides.group_channels = large_strides.group_filters = {8, 72};
  large_strides.windows = {3, 20};
  large_strides.strides = {10, 16, 17};
  Suites suites{
      {"Convolution", forcing("", {}), {{.place = gpu, .count = 25, .parts = 3}}},
      {"GeneralConvolution",
       forcing("conv_general", {}),
       {{full_32, 12}, {single_64, 12}, {gpu, 25}, {sm_90a}, compiled_for_amd}},
      {"GeneralLongSums", forcing("conv_general", long_sums), {{full_64, 4}, {gpu, 12}}},
      {"GeneralOneImage", forcing("conv_general<1x8", few_channels), {{single_64, 2}, {gpu, 10}}},
      {"GeneralSquares", forcing("conv_general<4x4", few_channels), {{full_32, 3}, {gpu, 10}}},
      {"GeneralSliding",
       forcing("conv_general<sliding", few_channels),
       {{full_32, 5}, {.place = gpu, .count = 24, .parts = 3}, {sm_90a, 2}, compiled_for_amd}},
      {"GeneralSlidingShortAxes", sliding_along_short_axes, {{full_32}, {gpu}}},
      {"Im2col", forcing("conv_im2col", few_channels), {{turing_32, 4}, {gpu, 12}}},
      {"Im2colOfSparseWindows", forcing("conv_im2col", sparse_windows), {{turing_32, 2}, {gpu, 8}}},
      {"Col2im", forcing("conv_col2im", few_channels), {{turing_32, 5}, {gpu, 20}, {sm_90a}}},
      {"Col2imOfLongSums", forcing("conv_col2im", long_sums, with_tf32), {{gpu, 12}}},
      {"Col2imInTurns", col2im_in_turns, {{gpu}}},
      {"PaddedGroups", forcing("conv_padded_groups", odd_groups), {{turing_32, 6}, {gpu, 10}}},
      {"LongWindows",
       forcing("conv_patches", long_windows),
       {{.place = gpu, .count = 24, .parts = 3}}},
      {"LongWindowsInTf32",
       forcing("conv_patches", in_types(long_windows, {DType::f32}), with_tf32),
       {{tensor_cores, 6}}},
      {"LongWindows",
       forcing("conv_patches", in_types(long_windows, {DType::f16})),
       {{turing_32, 8}, {sm_90a}}},
      {"VastSteps", vast_steps, {{cpu}, {turing_32}, {gpu}}},
      {"OnnxEdges", only([](const Handle& on) { expect_onnx_edges_pass(on); }), {{cpu}, {gpu}}},
      {"Adjoint", adjoint_in_each_family, {{gpu}}},
      {"LargeStrides", forcing("", large_strides), {{gpu, 5}}},
      {"ScalarStems", forcing("conv_stem", in_types(stems, {DType::f32, DType::f64})), {{gpu, 8}}},
      {"PatchesOf3", patches(3, {DType::f32}), {{single_64, 2}}},
      {"PatchesOf3", patches(3, {DType::bf16, DType::f32}), {{gpu, 4}}},
      {"PatchesOf4", patches(4, {DType::f32}), {{full_32, 2}}},
      {"PatchesOf14", patches(14, {DType::bf16, DType::f32}), {{gpu, 4}}},
      {"Tiled", forcing("conv_tiled", {}), {{gpu, 8}}},
      {"TiledF32", few_tiles(DType::f32), {{full_32, 8}}},
      {"TiledBf16", few_tiles(DType::bf16), {{single_64, 8}, compiled_for_amd}},
      {"TiledDense", forcing("conv_tiled", in_types(dense, Knobs{}.types)), {{gpu, 8}}},
      {"TiledGroups", forcing("conv_tiled", in_types(grouped, Knobs{}.types)), {{gpu, 8}}},
      {"Mma",
       forcing("conv_mma", in_types(dense, {DType::f16, DType::f32}), with_tf32),
       {{sm_90a}}},
  };
  return suites;
}

/// Their steps are 128 bytes on Hopper, and mostly 64 in the smaller shared memory of sm_86.
Suites tiles_on_gpus() {
  using namespace on;
  constexpr Place ampere_32{Way::emulated, "Ampere32", "sm_86", 32, 2};
  Knobs ragged = dense;
  ragged.group_channels = ragged.group_filters = {5, 16, 24, 56, 72, 120, 136, 248};
  const auto small = [](std::int64_t width, DType type) {
    return Knobs{.types = {type},
                 .layouts = {Layout::channels_last},
                 .batches = {2, 3},
                 .groups = {1},
                 .group_channels = {width},
                 .group_filters = {width},
                 .windows = {1, 2, 3},
                 .positions = 50};
  };
  // Their bounds take 64 bits.
  const Knobs far_taps{.types = {DType::f16},
                       .axes = {2},
                       .batches = {1},
                       .groups = {1},
                       .group_channels = {8},
                       .group_filters = {8},
                       .windows = {2},
                       .strides = {1},
                       .dilations = {130},
                       .positions = 9};
  Suites suites{
      {"MmaFarTaps", forcing("conv_mma", far_taps), {{ampere_32}, {tensor_cores, 3}}},
      {"Mma128x256", forcing("conv_mma<128x256", small(136, DType::bf16)), {{ampere_32}}},
      {"Mma128x128", forcing("conv_mma<128x128", small(72, DType::f32), with_tf32), {{single_32}}}};
  for (const std::string tile : {"64x16", "256x16", "64x32", "256x32", "64x64", "128x64", "256x64",
                                 "128x128", "256x128", "128x256"}) {
    if (tile != "256x128" && tile != "128x256") {
      suites.push_back({"Tiled" + tile,
                        forcing("conv_tiled<" + tile, in_types(ragged, {DType::f32})),
                        {{gpu, 3}}});
    }
    for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
      suites.push_back({"Mma" + tile + std::string{name(type)},
                        forcing("conv_mma<" + tile, in_types(ragged, {type}), with_tf32),
                        {{tensor_cores, 2}}});
    }
  }
  return suites;
}

}  // namespace sailfin::testing
