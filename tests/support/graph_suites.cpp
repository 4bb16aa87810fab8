#include <gtest/gtest.h>

#include <cmath>

#include "support/function_cases.hpp"
#include "support/graph_shapes.hpp"

namespace sailfin::testing {
namespace {

/// From `least` operations to `most`.
Source random_graphs(int least, int most, bool with_anchors, bool with_norms = false) {
  return [=](Random& random, const Run& run, const Handle&) {
    Graphs graphs;
    for (int i = 0; i < run.count; ++i)
      graphs.push_back(
          random_graph(random, least + i % (most - least + 1), with_anchors, with_norms));
    return cases_of(graphs, run);
  };
}

/// Forward in inference and in training, backward, and side by side.
Source blocks(const std::vector<Layer>& layers) {
  return each_of([=] {
    Graphs graphs;
    for (const Layer& layer : layers) {
      graphs.insert(graphs.end(), {residual_layer(layer, false), residual_layer(layer, true),
                                   residual_layer_backward(layer), branches(layer)});
    }
    return graphs;
  });
}

/// A layer's kernel must repair its sums before the chain, or the statistics, take them.
Source non_finite_blocks(const std::vector<Layer>& layers, const std::string& family = "") {
  return each_of(
      [=] {
        Graphs graphs;
        for (const Layer& layer : layers) {
          graphs.push_back(residual_layer(layer, false).plant(INFINITY));
          graphs.push_back(residual_layer(layer, true).plant(NAN));
        }
        return graphs;
      },
      {.kernel = family});
}

Source functions_and_reductions(DType type, bool with_sines = true) {
  return [=](Random&, const Run& run, const Handle&) {
    Graphs graphs = reductions(type);
    if (run.place.way == Way::compiled) graphs = {reductions(DType::f16).front()};
    Cases cases = cases_of(graphs, run);
    cases.push_back({[=](const Handle& on) { expect_accurate_functions(on, type); },
                     [=](const Handle& on) {
                       return std::vector{every_function(type, with_sines).build(on)};
                     }});
    return cases;
  };
}

/// On a GPU, each is one kernel.
Source chains_around_pooling_and_dropout(DType type) {
  return [=](Random&, const Run& run, const Handle& planner) {
    const TensorDesc image = TensorDesc::channels_last(type, {2, 16, 9, 8});
    const Graphs graphs{pooling_between_chains(image, PoolMode::max),
                        pooling_between_chains(image, PoolMode::average),
                        pooling_between_chains(image, PoolMode::average, true),
                        pooling_backward_into_chain(image),
                        dropout_between_chains({type, {3, 20, 24}}),
                        dropout_between_chains(image, {2, 16, 1, 1})};
    for (const GraphCase& graph : type == DType::bf16 ? graphs : Graphs{})
      EXPECT_EQ(graph.kernels(planner).size(), 1U) << graph.graph().json();
    return cases_of(graphs, run);
  };
}

Cases chains_after_scalar_kernels(Random&, const Run& run, const Handle& planner) {
  const Graphs depthwise{residual_layer({.groups = 16, .bias = true}, false),
                         residual_layer_backward({.stride = 2, .groups = 16})};
  const Graphs dense{residual_layer({.x = {1, 512, 2, 2}, .bias = true}, false),
                     residual_layer({.type = DType::f32, .filters = 24, .bias = true}, false)};
  const PlanOptions tiled{.kernel = "conv_tiled"};
  EXPECT_EQ(depthwise[0].kernels(planner).size(), 1U);
  for (const GraphCase& graph : dense) EXPECT_EQ(graph.kernels(planner, tiled).size(), 1U);
  Cases cases = cases_of(depthwise, run);
  std::ranges::move(cases_of(dense, run, tiled), std::back_inserter(cases));
  return cases;
}

Cases chains_after_skinny(Random&, const Run& run, const Handle& planner) {
  const Layer excite{.x = {5, 30, 1, 1}, .filters = 121, .window = 1, .bias = true};
  const Graphs graphs{residual_layer(excite, false),
                      residual_layer({.type = DType::f32, .filters = 10, .window = 1}, false)};
  const PlanOptions options{.kernel = "conv_skinny"};
  for (const GraphCase& graph : graphs) EXPECT_EQ(graph.kernels(planner, options).size(), 1U);
  return cases_of(graphs, run, options);
}

Source chains_after_hopper_tile(const std::string& tile, std::int64_t filters) {
  return [=](Random&, const Run& run, const Handle& planner) {
    const Layer layer{.x = {3, 8, 21, 19}, .filters = filters, .bias = true};
    const Graphs graphs{residual_layer(layer, false), residual_layer(layer, true)};
    const PlanOptions options{.kernel = "conv_hopper<" + tile};
    EXPECT_EQ(graphs[0].kernels(planner, options).size(), 1U);
    EXPECT_EQ(graphs[1].kernels(planner, options).size(), 2U);
    return cases_of(graphs, run, options);
  };
}

/// In kernels whose threads have one channel, and several.
Graphs shifted_layers() {
  return {shifted_layer({.type = DType::f32, .x = {5, 30, 1, 1}, .filters = 7, .window = 1}),
          shifted_layer({.x = {2, 5, 6, 6}, .filters = 5, .groups = 5}),
          shifted_layer({.groups = 16}), shifted_layer({.x = {2, 64, 20, 20}, .filters = 64})};
}

Graphs embeddings() {
  return {group_norm_layer({.x = {3, 16, 5, 7}, .groups = 16}, 4, Addend::embedding),
          group_norm_layer({.x = {3, 16, 5, 7}}, 4, Addend::embedding)};
}

Graphs chains_after_mma() {
  return {residual_layer({.x = {3, 8, 21, 19}, .filters = 72, .bias = true}, false),
          residual_layer_backward({.stride = 2})};
}

/// A block keeps its columns in the first, and changes them in the second.
Graphs statistics_of_many_tiles() {
  return {residual_layer({.x = {50, 8, 20, 20}, .filters = 64, .window = 1}, true),
          residual_layer({.x = {12, 8, 20, 20}, .filters = 320, .window = 1}, true)};
}

Source group_statistics_after(const std::string& family, const Layer& layer) {
  return [=](Random&, const Run& run, const Handle& planner) {
    const GraphCase graph = group_norm_layer(layer, 8);
    const PlanOptions options{.kernel = family};
    EXPECT_EQ(graph.kernels(planner, options).back(), "chain<map>");
    EXPECT_EQ(graph.kernels(planner, options).size(), 2U);
    return cases_of({graph}, run, options);
  };
}

/// Images end inside a slab or with it, and are shorter than a tile or longer than all blocks' own.
Source statistics_of_images(const std::string& tile, const Layer& like) {
  return [=](Random&, const Run& run, const Handle& planner) {
    const PlanOptions options{.kernel = "conv_hopper<" + tile};
    Graphs graphs;
    for (const auto& [images, height, width] : {std::array{7, 9, 10}, {3, 8, 16}, {2, 41, 39}}) {
      Layer layer = like;
      layer.x = {images, like.x[1], height, width};
      if (tile.starts_with("split") && height > 9) continue;
      for (const Addend addend : {Addend::none, Addend::residual, Addend::embedding}) {
        graphs.push_back(group_norm_layer(layer, images == 3 ? layer.filters : 8, addend));
        EXPECT_LE(graphs.back().kernels(planner, options).size(), 2U);
      }
    }
    return cases_of(graphs, run, options);
  };
}

void expect_accurate_statistics_in_epilogues(const Handle& handle) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32})
    expect_accurate_statistics_after(handle, type, {.kernel = "conv_hopper", .allow_tf32 = true});
}

Source statistics_of(const Dims& extents) {
  return only([=](const Handle& on) {
    for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last})
      expect_accurate_statistics(on, layout(DType::f32, extents));
  });
}

Source norms_of(const std::vector<TensorDesc>& images) {
  return each_of([=] {
    Graphs graphs;
    for (const TensorDesc& x : images) graphs.push_back(normalization(x));
    return graphs;
  });
}

Graphs activated_sums() {
  const std::vector<Activation> activations{{Function::relu},
                                            {.function = Function::clip, .low = -1, .high = 0.5},
                                            {.function = Function::leaky_relu, .slope = -3}};
  Graphs graphs;
  for (const Layer& layer :
       {Layer{.type = DType::f32, .x = {2, 32, 5, 7}, .filters = 80, .bias = true},
        Layer{.type = DType::f32, .x = {1, 32, 7, 7}, .filters = 48, .window = 1, .stride = 2},
        Layer{.type = DType::f32, .x = {1, 1040, 3, 3}, .filters = 32, .stride = 2},
        Layer{.type = DType::f32, .x = {1, 32, 3, 3}, .filters = 1040, .stride = 2},
        Layer{.type = DType::f32, .x = {1, 3, 9, 9}, .filters = 32, .stride = 2},
        Layer{.type = DType::f64, .x = {2, 64, 11}, .filters = 64, .groups = 2},
        Layer{.type = DType::f32, .x = {2, 112, 5, 5}, .filters = 112, .groups = 112}}) {
    for (const int kind : {0, 1, 2, 3})
      graphs.push_back(
          activated_sum(layer, kind / 2 == 1, activations[graphs.size() % 3], kind % 2 == 1));
  }
  return graphs;
}

Graphs folded_norms() {
  Graphs graphs;
  for (const Layer& layer :
       {Layer{.type = DType::f32, .x = {2, 32, 5, 7}, .filters = 80, .bias = true},
        Layer{.type = DType::f32, .x = {1, 1040, 3, 3}, .filters = 32},
        Layer{.type = DType::f64, .x = {2, 112, 11}, .filters = 112, .groups = 112},
        Layer{.type = DType::f32, .x = {2, 48, 5, 5}, .filters = 32, .groups = 16}}) {
    for (const bool has_bias : {false, true})
      graphs.push_back(folded_layer(layer, has_bias).plant(INFINITY));
  }
  return graphs;
}

/// A plain copy and a formula, into planes of each width of pack, with tiles cut short both ways.
Graphs changes_of_layout() {
  Graphs graphs;
  for (const auto& [type, extents] : {std::pair{DType::bf16, Dims{2, 72, 8, 11}},
                                      {DType::bf16, Dims{1, 24, 3, 5, 5}},
                                      {DType::f32, Dims{3, 12, 70}}}) {
    const auto planes = TensorDesc::channels_first(type, extents);
    for (const bool is_copy : {true, false}) {
      GraphCase& c = graphs.emplace_back();
      c.apply({c.input(TensorDesc::channels_last(type, extents))},
              [=](Graph& g, const GraphCase::Tensors& t) {
                return GraphCase::Tensors{cast(g, is_copy ? t[0] : add(g, t[0], t[0]), planes)};
              });
    }
  }
  // Half of a concatenation's channels.
  GraphCase& c = graphs.emplace_back();
  TensorDesc half = TensorDesc::channels_last(DType::bf16, {2, 48, 9, 8});
  half.extents[1] = 24;
  c.apply({c.input(half)}, [=](Graph& g, const GraphCase::Tensors& t) {
    return GraphCase::Tensors{cast(g, t[0], TensorDesc::channels_first(half.type, half.extents))};
  });
  return graphs;
}

Graphs blocks_of_real_size() {
  const Layer large{.x = {32, 64, 28, 28}, .filters = 256, .window = 1};
  return {residual_layer(large, false),
          residual_layer(large, true),
          residual_layer_backward(large),
          residual_layer({.x = large.x, .filters = 64, .groups = 64}, false),
          pooling_between_chains(TensorDesc::channels_last(DType::bf16, large.x), PoolMode::max),
          dropout_between_chains({DType::f16, large.x}),
          normalization(TensorDesc::channels_last(DType::bf16, {8, 64, 9, 9}))};
}

}  // namespace

Suites graph_suites() {
  using namespace on;
  using enum DType;
  constexpr auto first = TensorDesc::channels_first;
  constexpr auto last = TensorDesc::channels_last;
  const Layer stem{.x = {3, 3, 40, 40}, .filters = 32, .stride = 2};
  const std::vector<Layer> groups{
      {.x = {3, 128, 21, 19}, .filters = 128, .groups = 32, .bias = true},
      {.x = {1, 400, 5, 5}, .filters = 400, .groups = 2}};
  return {
      {"Chains",
       random_graphs(2, 7, false),
       {{turing_32, 12, 1}, {.place = gpu, .count = 40, .parts = 4}}},
      {"ChainsTooLongForOneKernel", random_graphs(30, 30, false), {{cpu, 10, 2}}},
      {"Graphs",
       random_graphs(2, 7, true),
       {{turing_32, 12, 2}, {.place = gpu, .count = 25, .seed = 2, .parts = 5}}},
      {"Graphs", random_graphs(1, 12, true), {{cpu, 100}}},
      {"Graphs", random_graphs(3, 3, true), {{fuzzer}}},
      {"GraphsWithNorms", random_graphs(2, 8, true, true), {{cpu, 60}, {gpu, 12}}},

      {"FunctionsF16", functions_and_reductions(f16), {{cpu}, {gpu}}},
      {"FunctionsBf16", functions_and_reductions(bf16), {{cpu}, {gpu}}},
      {"FunctionsF32",
       functions_and_reductions(f32),
       {{cpu}, {turing_32}, {gpu}, {.place = sm_90a, .may_use = Memory::stack}, {gfx942}}},
      // NVIDIA's sine and cosine reduce a huge argument in an array. No other function needs one.
      {"FunctionsButSines", functions_and_reductions(f32, false), {{sm_90a}}},
      {"FunctionsF64", functions_and_reductions(f64), {{cpu}, {gpu}}},
      {"ScalarsAtRunTime", only(expect_scalars_at_run_time), {{cpu}, {turing_32}, {gpu}}},
      {"ChangesOfLayout", each_of(changes_of_layout), {{turing_32}, {gpu}}},
      {"FewCasts", each_of([] { return Graphs{casts(9, f32, bf16)}; }), {{turing_32}}},
      {"ManyCasts",
       each_of([] { return Graphs{casts(70, f32, bf16), casts(5, f16, f32)}; }),
       {{gpu}}},

      {"BatchNorm", norms_of({last(bf16, {5, 24, 20, 19})}), {{turing_64}}},
      {"BatchNorm", norms_of({first(bf16, {8, 40, 56, 56}), last(bf16, {8, 40, 56, 56})}), {{gpu}}},
      {"BatchNorm", norms_of({first(f16, {8, 64, 8, 8})}), {{gfx942}}},
      {"Statistics", statistics_of({9, 3, 100, 100}), {{cpu}}},
      {"Statistics", statistics_of({3, 2, 70, 70}), {{turing_64}}},
      {"Statistics", statistics_of({16, 4, 200, 200}), {{gpu}}},
      {"StatisticsInEpilogues", only(expect_accurate_statistics_in_epilogues), {{hopper}}},
      {"GroupStatisticsInEpilogues",
       group_statistics_after("conv_hopper", {.x = {1, 16, 50, 45}, .filters = 80, .bias = true}),
       {{hopper}}},
      {"StatisticsOfImages",
       statistics_of_images("128x64", {.x = {1, 64}, .filters = 136, .bias = true}),
       {{hopper}}},
      {"StatisticsOfImagesInTwoSlabs",
       statistics_of_images("384x32", {.x = {1, 64}, .filters = 32}),
       {{hopper}}},
      {"StatisticsOfImagesWithMulticast",
       statistics_of_images("multicast 128x256", {.type = f16, .filters = 256}),
       {{hopper}}},
      {"StatisticsOfImagesInClusters", statistics_of_images("split", {.x = {1, 64}}), {{hopper}}},
      {"EmbeddingsInEpilogues", each_of(embeddings), {{turing_32}, {gpu}}},
      {"GroupStatisticsOfSplitSums",
       group_statistics_after("conv_tiled", {.x = {1, 512, 2, 2}, .filters = 24}),
       {{turing_32}}},
      {"StatisticsOfManyTiles",
       each_of(statistics_of_many_tiles, {.kernel = "conv_hopper<128x64"}),
       {{hopper}}},

      {"DropoutInPlace", only(expect_dropout_in_place), {{cpu}, {turing_32}, {gpu}}},
      {"ChainsAroundPoolingBf16", chains_around_pooling_and_dropout(bf16), {{turing_32}, {gpu}}},
      {"ChainsAroundPoolingF64", chains_around_pooling_and_dropout(f64), {{gpu}}},

      {"Blocks",
       blocks({{},
               {.type = f32, .x = {3, 20, 9, 7}, .filters = 100, .stride = 2, .bias = true},
               {.type = f64, .x = {2, 24, 30}, .filters = 24, .groups = 24}}),
       {{cpu}}},
      {"Blocks",
       blocks({stem,
               {.type = f16, .x = {2, 24, 15, 15}, .filters = 24, .stride = 2, .groups = 24},
               {.x = {2, 48, 50}, .filters = 48, .window = 5, .groups = 48, .bias = true},
               {.x = {1, 512, 3, 3}, .filters = 64, .bias = true},
               {.x = {4, 72, 17, 13}, .filters = 40, .stride = 2},
               {.type = f32, .x = {3, 8, 21, 19}, .filters = 72}}),
       {{.place = gpu, .parts = 3}}},
      {"Blocks", each_of(blocks_of_real_size), {{sm_90a}}},
      {"ActivatedSums", each_of(activated_sums), {{cpu}}},
      {"FoldedNorms", each_of(folded_norms), {{cpu}}},
      {"ChainsAfterScalarKernels", chains_after_scalar_kernels, {{turing_32}}},
      {"ChainsAfterSkinny", chains_after_skinny, {{turing_64}, {gpu}, {sm_90a}}},
      {"OperandsOfAnyStepInEpilogues", each_of(shifted_layers), {{cpu}, {turing_32}, {gpu}}},
      {"ChainsAfterMma", each_of(chains_after_mma, {.kernel = "conv_mma"}), {{tensor_cores}}},
      {"ChainsAfter128x16", chains_after_hopper_tile("128x16", 8), {{hopper}}},
      {"ChainsAfter384x32", chains_after_hopper_tile("384x32", 32), {{hopper}}},
      {"ChainsAfter384x96", chains_after_hopper_tile("384x96", 88), {{hopper}}},
      {"ChainsAfter256x128", chains_after_hopper_tile("256x128", 128), {{hopper}}},
      {"ChainsAfter192x192", chains_after_hopper_tile("192x192", 384), {{hopper}}},
      {"ChainsAfter128x256", chains_after_hopper_tile("128x256", 248), {{hopper}}},

      {"NonFiniteInChains", non_finite_blocks({{.groups = 4, .bias = true}}), {{turing_32}}},
      {"NonFiniteAfterStems", non_finite_blocks({stem}), {{gpu}}},
      {"NonFiniteAfterTiled", non_finite_blocks(groups, "conv_tiled"), {{gpu}}},
      {"NonFiniteAfterMma", non_finite_blocks(groups, "conv_mma"), {{hopper}}},
      {"NonFiniteAfterWgmma", non_finite_blocks(groups, "conv_hopper"), {{hopper}}},
  };
}

}  // namespace sailfin::testing
