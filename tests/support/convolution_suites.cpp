#include "support/convolution_suites.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "support/convolution_laws.hpp"

namespace sailfin::testing {
namespace {

using enum ConvDirection;
using Knobs = ConvolutionKnobs;

/// In each direction, among the problems that a GPU's family takes.
Source forcing(const std::string& family, const Knobs& knobs, bool tf32 = false) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    const PlanOptions options{.kernel = family, .allow_tf32 = tf32};
    Cases cases;
    for (const ConvDirection direction : {fprop, dgrad, wgrad}) {
      // Hopper leaves that to conv_mma.
      if (tf32 && family.starts_with("conv_hopper") && direction == wgrad) continue;
      if (family == "conv_im2col" && direction == dgrad) continue;
      if (family == "conv_col2im" && direction == wgrad) continue;
      int taken = 0;
      for (int tries = 0; taken < run.count && tries < 100 * run.count; ++tries) {
        const ConvolutionCase problem = random_convolution_case(random, direction, knobs);
        try {
          if (plan_convolution(planner, problem, options).kernels().empty()) continue;
        } catch (const Error& error) {
          if (error.status() != Status::not_supported) throw;
          continue;
        }
        cases.push_back(case_of(problem, options));
        ++taken;
      }
      EXPECT_EQ(taken, run.count) << family << " refuses nearly everything";
    }
    return cases;
  };
}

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

constexpr bool with_tf32 = true;

Knobs in_types(Knobs knobs, std::vector<DType> types) {
  knobs.types = std::move(types);
  return knobs;
}

/// `change` is given the copy.
Knobs but(Knobs knobs, const auto& change) {
  change(knobs);
  return knobs;
}

const std::vector<DType> halves{DType::bf16, DType::f16};

const Knobs depthwise{.types = {DType::bf16, DType::f16, DType::f32},
                      .axes = {1, 2, 2, 2},
                      .groups = {8, 10, 24, 72},
                      .group_channels = {1},
                      .group_filters = {1},
                      .windows = {1, 2, 3, 3, 3, 5, 7},
                      .strides = {1, 1, 2},
                      .dilations = {1},
                      .positions = 500};

const Knobs stems{.types = halves,
                  .groups = {1},
                  .group_channels = {1, 3, 3, 4, 7},
                  .group_filters = {5, 32, 64},
                  .windows = {1, 3, 4, 7},
                  .strides = {1, 2, 2, 3, 4},
                  .dilations = {1},
                  .positions = 900};

const Knobs dense{.types = halves,
                  .layouts = {Layout::channels_last, Layout::channels_last, Layout::channels_first,
                              Layout::mixed},
                  .groups = {1},
                  .group_channels = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
                  .group_filters = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
                  .windows = {1, 2, 3, 3, 3},
                  .strides = {1, 1, 1, 2, 3},
                  .positions = 500};

const Knobs grouped = but(dense, [](Knobs& knobs) {
  knobs.groups = {2, 3, 9, 20};
  knobs.group_channels = knobs.group_filters = {1, 2, 3, 4, 16, 24, 72};
  knobs.positions = 200;
});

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

constexpr Run compiled_for_amd{.place = on::gfx942, .may_use = Memory::spills};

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

}  // namespace

Suites convolution_suites() {
  Suites all;
  for (const auto suites :
       {convolution_on_the_cpu, depthwise_on_gpus, skinny_on_gpus, dense_on_gpus, tiles_on_gpus,
        narrow_groups_on_gpus, convolution_on_hopper}) {
    for (Suite suite : suites()) {
      if (suite.name.find("Convolution") == std::string::npos) suite.name = "Conv" + suite.name;
      all.push_back(std::move(suite));
    }
  }
  return all;
}

}  // namespace sailfin::testing
