#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "runtime/fails_with.hpp"
#include "support/graph_cases.hpp"

namespace sailfin::testing {
namespace {

using Tensors = GraphCase::Tensors;
using Id = std::size_t;
using enum DType;

constexpr auto first = TensorDesc::channels_first;
constexpr auto last = TensorDesc::channels_last;

struct Layer {
  TensorDesc x;
  Norm norm{};
  std::optional<TensorDesc> scale{};
  std::optional<TensorDesc> bias{};
};

Layer grouped(const TensorDesc& x, std::int64_t groups) {
  Dims extents(x.extents.size() - 1, 1);
  extents[0] = x.extents[1];
  const TensorDesc parameter{wide_type(x.type), extents};
  return {x, {.groups = groups}, parameter, parameter};
}

Layer over_channels(const TensorDesc& x, bool rms = false) {
  Layer layer = grouped(x, 1);
  layer.norm = {.axes = Dims{1}, .rms = rms};
  return layer;
}

Layer over_last(const TensorDesc& x, bool rms = false) {
  const TensorDesc parameter{x.type, {x.extents.back()}};
  return {x, {.rms = rms}, parameter, rms ? std::nullopt : std::optional{parameter}};
}

/// Any mean, and the inverse_std, follow the result.
Id normalized(GraphCase& c, Id x, const Layer& layer) {
  GraphCase::Ids inputs{x};
  for (const auto& parameter : {layer.scale, layer.bias}) {
    if (parameter) inputs.push_back(c.input(*parameter));
  }
  return c.apply(inputs, [=](Graph& g, const Tensors& t) {
    NormParameters parameters;
    if (layer.scale) parameters.scale = t[1];
    if (layer.bias) parameters.bias = t.back();
    const NormResults r = norm(g, t[0], parameters, layer.norm);
    return r.saved_mean ? Tensors{r.y, *r.saved_mean, *r.saved_inverse_std}
                        : Tensors{r.y, *r.saved_inverse_std};
  });
}

Id combined(GraphCase& c, Function function, const GraphCase::Ids& operands) {
  return c.apply(operands, [=](Graph& g, const Tensors& t) {
    return Tensors{pointwise(g, {function}, {t.begin(), t.end()})};
  });
}

GraphCase forward(const Layer& layer) {
  GraphCase c;
  normalized(c, c.input(layer.x), layer);
  return c;
}

/// A residual, the norm, a scale and a shift for each image, and SiLU.
GraphCase between_chains(const Layer& layer) {
  GraphCase c;
  const Id x = c.input(layer.x);
  const Id sum = combined(c, Function::add, {x, c.input(layer.x)});
  c.keep(sum);
  Dims extents(layer.x.extents.size(), 1);
  std::copy_n(layer.x.extents.begin(), 2, extents.begin());
  const Id y = normalized(c, sum, layer);
  const Id scale = c.input({layer.x.type, extents});
  combined(c, Function::silu,
           {combined(c, Function::multiply_add, {y, scale, c.input({layer.x.type, extents})})});
  return c;
}

/// The statistics need not be x's own. A residual's gradient may be added to dx.
GraphCase backward(const Layer& layer, bool adds_residual = false,
                   const std::optional<TensorDesc>& dy = {}) {
  Graph shapes;
  const TensorDesc statistics =
      norm(shapes, shapes.input("", layer.x), {}, layer.norm).saved_inverse_std.value().desc();
  GraphCase c;
  GraphCase::Ids inputs{c.input(dy.value_or(layer.x)), c.input(layer.x),
                        c.input(statistics, 0.5, 1.5)};
  if (!layer.norm.rms) inputs.push_back(c.input(statistics, -1, 1));
  if (layer.scale) inputs.push_back(c.input(*layer.scale));
  const Id dx = c.apply(inputs, [=](Graph& g, const Tensors& t) {
    NormParameters parameters{.inverse_std = t[2]};
    if (!layer.norm.rms) parameters.mean = t[3];
    if (layer.scale) parameters.scale = t.back();
    if (layer.bias) parameters.bias = g.input("", *layer.bias);
    const NormGradients d = norm_backward(g, t[0], t[1], parameters, layer.norm);
    return layer.bias ? Tensors{d.dx, d.dscale, d.dbias} : Tensors{d.dx, d.dscale};
  });
  if (adds_residual) combined(c, Function::add, {dx, c.input(layer.x)});
  return c;
}

Id softmax_of(GraphCase& c, Id x, const Softmax& settings) {
  return c.apply({x},
                 [=](Graph& g, const Tensors& t) { return Tensors{softmax(g, t[0], settings)}; });
}

GraphCase softmax_forward(const TensorDesc& x, const Softmax& settings = {}) {
  GraphCase c;
  softmax_of(c, c.input(x, -9, 9), settings);
  return c;
}

GraphCase softmax_gradient(const TensorDesc& x, const Softmax& settings = {}) {
  GraphCase c;
  const Id dy = c.input(x);
  c.apply({dy, settings.log ? c.input(x, -9, -3) : c.input(x, 0, 0.1)},
          [=](Graph& g, const Tensors& t) {
            return Tensors{softmax_backward(g, t[0], t[1], settings)};
          });
  return c;
}

Source both_ways(const std::vector<Layer>& layers) {
  return each_of([=] {
    Graphs graphs;
    for (const Layer& layer : layers)
      graphs.insert(graphs.end(), {forward(layer), backward(layer)});
    return graphs;
  });
}

Source with_chains(const std::vector<Layer>& layers) {
  return each_of([=] {
    Graphs graphs;
    for (const Layer& layer : layers)
      graphs.insert(graphs.end(), {between_chains(layer), backward(layer, true)});
    return graphs;
  });
}

/// A few channels, which are last in one of x and dy, and first in the other.
Graphs with_mixed_layouts() {
  Graphs graphs;
  for (const auto& [type, channels] :
       {std::pair{f32, 2}, {bf16, 3}, {f16, 4}, {f32, 6}, {f64, 3}}) {
    const Dims extents{2, channels, 37, 41};
    graphs.push_back(backward(grouped(last(type, extents), channels), false, first(type, extents)));
    graphs.push_back(backward(grouped(first(type, extents), channels), false, last(type, extents)));
  }
  return graphs;
}

Source softmaxes(const std::vector<std::pair<TensorDesc, Softmax>>& problems) {
  return each_of([=] {
    Graphs graphs;
    for (const auto& [x, settings] : problems)
      graphs.insert(graphs.end(), {softmax_forward(x, settings), softmax_gradient(x, settings)});
    return graphs;
  });
}

GraphCase random_problem(Random& random) {
  const auto chance = [&](int one_in) { return between(random, 1, one_in) == 1; };
  const auto type = pick<DType>(random, {f16, bf16, f32, f32, f64});
  const auto laid_out = [&](DType of, const Dims& extents) {
    if (chance(4) || extents.size() < 2) return random_strides(random, of, extents);
    return (chance(2) ? first : last)(of, extents);
  };
  const auto groups = pick<std::int64_t>(random, {1, 2, 3, 8});
  Dims extents{pick<std::int64_t>(random, {0, 1, 1, 2, 2, 3, 3, 5, 9}),
               groups * pick<std::int64_t>(random, {1, 1, 2, 4, 5, 16})};
  for (auto axes = between(random, 0, 3); axes > 0; --axes)
    extents.push_back(chance(30) ? 0 : pick<std::int64_t>(random, {1, 2, 3, 4, 7, 8}));
  const TensorDesc x = laid_out(type, extents);
  if (chance(4)) {
    const Softmax settings{between(random, 0, std::ssize(extents) - 1), chance(2)};
    return chance(2) ? softmax_forward(x, settings) : softmax_gradient(x, settings);
  }

  Layer layer{x, {.rms = chance(4), .epsilon = 1e-2}};
  if (chance(2)) layer.norm.groups = groups;
  if (chance(2)) {
    layer.norm.axes.emplace();
    for (std::int64_t axis = 0; axis < std::ssize(extents); ++axis) {
      if (chance(2) && (axis != 1 || !layer.norm.groups)) layer.norm.axes->push_back(axis);
    }
  }
  Dims parameter = extents;
  for (std::optional<TensorDesc>* each : {&layer.scale, &layer.bias}) {
    for (std::int64_t& extent : parameter)
      extent = chance(each == &layer.scale ? 2 : 9) ? 1 : extent;
    if (parameter.size() > 1 && chance(2)) parameter.erase(parameter.begin());
    if (!chance(4)) *each = laid_out(chance(2) ? type : wide_type(type), parameter);
  }
  return chance(2)   ? backward(layer, chance(3))
         : chance(2) ? forward(layer)
                     : between_chains(layer);
}

Cases random_problems(Random& random, const Run& run, const Handle&) {
  Graphs graphs;
  for (int i = 0; i < run.count; ++i) graphs.push_back(random_problem(random));
  return cases_of(graphs, run);
}

// ---- Values that are known, or hard to get right ----

std::vector<double> result_for(const Handle& handle, const Layer& layer, std::vector<double> x,
                               const PlanOptions& options = {}) {
  GraphCase c;
  const Id y = normalized(c, c.given(layer.x, std::move(x)), layer);
  return c.run(handle, options)[y];
}

void expect_within(const std::vector<double>& actual, const std::vector<double>& expected,
                   double tolerance) {
  expect_close(actual, expected, [=](std::size_t) { return tolerance; });
}

void expect_known_values(const Handle& handle, const PlanOptions& options) {
  // These squares overflow f16.
  expect_within(result_for(handle, {{f16, {1, 4}}, {.rms = true}}, {3000, -4000, 0, 0}, options),
                {1.2, -1.6, 0, 0}, 1e-3);
  expect_within(result_for(handle, {{f16, {1, 4}}, {.groups = 2}}, {1000, 3000, 5, -5}, options),
                {-1, 1, 1, -1}, 1e-3);
  expect_within(result_for(handle, {{f32, {3, 2}}}, {1, INFINITY, 5, -5, NAN, 1}, options),
                {NAN, NAN, 1, -1, NAN, NAN}, 1e-5);

  const double third = 1.0 / 3;
  const std::vector<double> rows{0,    -HUGE_VAL, std::log(2), -HUGE_VAL, -HUGE_VAL, -HUGE_VAL,
                                 1e30, 1e30,      1e30,        1,         NAN,       2};
  for (const bool is_log : {false, true}) {
    std::vector<double> expected{third, 0,     2 * third, NAN, NAN, NAN,
                                 third, third, third,     NAN, NAN, NAN};
    for (double& value : expected) value = is_log ? std::log(value) : value;
    GraphCase c;
    const Id y = softmax_of(c, c.given({f32, {4, 3}}, rows), {.log = is_log});
    expect_within(c.run(handle, options)[y], expected, 1e-6);
  }
}

/// These sums lie so near a tie between two bf16 values that f32 holds the tie itself.
void expect_sums_rounded_once(const Handle& handle) {
  GraphCase c;
  std::vector<double> terms{1, 1 + 0x1p-7, 0x1p-8, 0x1p-8, 0x1p-30, -0x1p-30};
  terms.resize(6000);
  const Id x = c.given({bf16, {3000, 2}}, terms);
  const Id sums = c.apply(
      {x}, [](Graph& g, const Tensors& t) { return Tensors{sum_to(g, t[0], {bf16, {1, 2}})}; });
  EXPECT_THAT(c.kernels(handle), ::testing::ElementsAre("chain<sums>"));
  expect_within(c.run(handle)[sums], {1 + 0x1p-7, 1 + 0x1p-7}, 0);
}

/// Where the mean is thousands of times the spread, and where there is no spread.
Source far_from_zero(const std::vector<Layer>& layers) {
  return only([=](const Handle& on) {
    for (Layer layer : layers) {
      layer.scale = layer.bias = std::nullopt;
      GraphCase c;
      const Id y = normalized(c, c.input(layer.x, 1999, 2001), layer);
      expect_within(c.run(on)[y], c.run(Handle{}, {.engine = Engine::reference})[y], 1e-3);
      const auto count = static_cast<std::size_t>(layer.x.elements());
      expect_within(result_for(on, layer, std::vector(count, 2000.1)), std::vector(count, 0.0), 0);
    }
  });
}

/// The gradients against differences of the forward pass, which they share no code with.
void expect_reference_gradients(const Handle& handle) {
  const PlanOptions reference{.engine = Engine::reference};
  const TensorDesc desc{f64, {2, 4, 3}};
  const auto count = static_cast<std::size_t>(desc.elements());
  std::vector<double> x(count);
  std::vector<double> dy(count);
  for (std::size_t i = 0; i < count; ++i) {
    x[i] = std::sin(static_cast<double>(i * i));
    dy[i] = std::cos(static_cast<double>(3 * i));
  }
  const auto expect_gradient = [&](const auto& both_passes) {
    const auto run = [&](const std::vector<double>& at) {
      GraphCase c;
      const Id data = c.given(desc, at);
      const Id gradient = c.given(desc, dy);
      const Id y = c.apply({data, gradient, c.input({f64, {4, 1}})}, both_passes);
      const GraphCase::Values values = c.run(handle, reference);
      return std::pair{std::inner_product(dy.begin(), dy.end(), values[y].begin(), 0.0),
                       values[y + 1]};
    };
    const auto [loss, dx] = run(x);
    for (std::size_t i = 0; i < count; ++i) {
      std::vector<double> moved = x;
      moved[i] += 1e-7;
      EXPECT_NEAR(dx[i], (run(moved).first - loss) / 1e-7, 1e-4);
    }
  };
  for (const bool flag : {false, true}) {
    expect_gradient([=](Graph& g, const Tensors& t) {
      const Norm settings{.groups = 2, .rms = flag};
      const NormResults r = norm(g, t[0], {t[2]}, settings);
      const NormParameters saved{
          .scale = t[2], .mean = r.saved_mean, .inverse_std = r.saved_inverse_std};
      return Tensors{r.y, norm_backward(g, t[1], t[0], saved, settings).dx};
    });
    expect_gradient([=](Graph& g, const Tensors& t) {
      const Tensor y = softmax(g, t[0], {1, flag});
      return Tensors{y, softmax_backward(g, t[1], y, {1, flag})};
    });
  }
}

/// In one kernel, and in two.
void expect_in_place(const Handle& handle) {
  for (const Layer& layer : {over_last({f32, {9, 40}}), grouped(last(f32, {1, 6, 300, 200}), 2)}) {
    Graph graph;
    const Tensor x = graph.input("x", layer.x);
    const Tensor y = graph.output(norm(graph, x, {}, layer.norm).y);
    std::vector<double> values(static_cast<std::size_t>(layer.x.elements()));
    std::iota(values.begin(), values.end(), 1);
    const TestTensor both{handle, layer.x, values};
    const TestTensor apart{handle, layer.x};
    const Plan plan = graph.build(handle);
    const Buffer workspace{handle, plan.workspace_bytes()};
    for (const TestTensor* result : {&apart, &both})
      plan.run({{x, both.data()}, {y, result->data()}}, workspace);
    expect_identical(both.values(), apart.values());
  }
}

void expect_causes_named(const Handle& /*handle*/) {
  const TensorDesc image{f16, {2, 6, 4, 5}};
  const auto expect = [](const char* cause, const auto& add) {
    EXPECT_THAT(add, fails_with(Status::bad_argument, cause));
  };
  const std::vector<std::pair<const char*, Layer>> layers{
      {"x has no axes", {{f32, {}}}},
      {"expected f16, bf16", {{i32, {4}}}},
      {"epsilon is -1", {image, {.epsilon = -1}}},
      {"distinct axes among the 4", {image, {.axes = Dims{4}}}},
      {"divisor of x's 6 channels", {image, {.groups = 4}}},
      {"groups is 0", {image, {.groups = 0}}},
      {"with groups, expected 2 to 7", {{f32, {4}}, {.groups = 1}}},
      {"which the groups divide", {image, {.axes = Dims{1}, .groups = 2}}},
      {"scale has extents .6., which do not broadcast", {image, {}, TensorDesc{f16, {6}}}},
      {"bias has type f64; expected x's f16 or f32", {image, {}, {}, TensorDesc{f64, {5}}}}};
  for (const auto& each : layers) expect(each.first, [&] { forward(each.second); });
  expect("axis is 4; expected 0 to 3", [&] { softmax_forward(image, {4}); });

  Graph g;
  const Tensor x = g.input("x", image);
  const Tensor statistic = g.input("", {f32, {2, 6, 4, 1}});
  const NormParameters saved{.mean = statistic, .inverse_std = statistic};
  expect("none can be given", [&] { norm(g, x, saved); });
  expect("mean is not set", [&] { norm_backward(g, x, x, {.inverse_std = statistic}); });
  expect("RMS norm has no mean", [&] { norm_backward(g, x, x, saved, {.rms = true}); });
  expect("expected .2, 3, 1, 1.", [&] { norm_backward(g, x, x, saved, {.groups = 3}); });
  expect("dy has type f32", [&] { softmax_backward(g, statistic, x); });
}

/// The CPU has a loop for each of these passes, and only those sum in f32.
Source with_loops_of_their_own(const std::vector<Layer>& layers) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    for (const Layer& layer : layers) {
      const Graph graph = backward(layer).graph();
      EXPECT_EQ(graph.build(planner).kernels().front().guarantees.accumulator, f32) << graph.json();
    }
    return both_ways(layers)(random, run, planner);
  };
}

Layer without_bias(Layer layer) {
  layer.bias.reset();
  return layer;
}

/// Each row is read once, whatever is before and after.
Source in_one_kernel(const std::vector<Layer>& layers) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    for (const Layer& layer : layers) {
      for (const GraphCase& c : {between_chains(layer), backward(layer, true)})
        EXPECT_THAT(c.kernels(planner), ::testing::ElementsAre("chain<rows>")) << c.graph().json();
    }
    return with_chains(layers)(random, run, planner);
  };
}

}  // namespace

Suites norm_suites() {
  using namespace on;
  const Layer narrow_groups = grouped(last(bf16, {4, 160, 32, 32}), 16);
  const Layer tokens = over_last({f16, {2200, 1024}});
  const Layer pixels = over_channels(first(bf16, {2, 96, 56, 56}));
  return {
      {"Norms",
       random_problems,
       {{cpu, 150}, {turing_32, 2}, {.place = gpu, .count = 60, .parts = 4}, {fuzzer}}},
      {"NormsKnown",
       only([](const Handle& on) { expect_known_values(on, {}); }),
       {{cpu}, {turing_32}, {gpu}}},
      {"NormsReference",
       only([](const Handle& on) {
         expect_known_values(on, {.engine = Engine::reference});
         expect_reference_gradients(on);
       }),
       {{cpu}}},
      {"NormsInPlace", only(expect_in_place), {{cpu}, {gpu}}},
      {"NormSumsRoundOnce", only(expect_sums_rounded_once), {{cpu}}},
      {"NormChecks", only(expect_causes_named), {{cpu}}},
      {"NormsFarFromZero",
       far_from_zero({over_last({f32, {3, 4099}}), grouped(last(f32, {2, 20, 60, 60}), 2),
                      over_channels(first(f32, {1, 97, 8, 8}))}),
       {{cpu}, {turing_64}, {gpu}}},

      {"NormRows",
       in_one_kernel({over_last({bf16, {5, 60, 96}}), over_last({f32, {3, 3, 1500}}, true),
                      over_channels(first(f16, {2, 21, 8, 25}))}),
       {{cpu}, {tiny_32}, {gpu}}},
      {"NormRows", both_ways({over_last({bf16, {70, 1600}})}), {{single_64}}},
      {"NormGroups",
       both_ways({grouped(last(bf16, {2, 40, 60, 60}), 4), grouped(first(f32, {2, 6, 20, 20}), 2)}),
       {{cpu}, {turing_32}, {gpu}}},
      {"NormLoops",
       with_loops_of_their_own(
           {over_last({f32, {90, 109}}), without_bias(over_last({f32, {9, 1100}})),
            over_last({f32, {90, 109}}, true), grouped(first(f32, {2, 12, 9, 11}), 3),
            without_bias(grouped(first(f32, {2, 5, 40, 41}), 5)),
            grouped(last(f32, {2, 42, 9, 11}), 3),
            without_bias(grouped(last(f32, {2, 42, 9, 11}), 42))}),
       {{cpu}}},
      // Few channels, wide groups, tiny images, tiny rows, and many splits of one block.
      {"NormTiles",
       both_ways({grouped(last(f32, {2, 3, 60, 100}), 3), grouped(last(bf16, {1, 6, 151, 100}), 2),
                  grouped(last(f32, {1, 600, 9, 10}), 1), grouped(last(f32, {1, 330, 13, 14}), 10),
                  grouped(last(f16, {24, 64, 2, 2}), 8), grouped(first(f32, {24, 64, 2, 2}), 8),
                  grouped(first(f32, {3, 96, 7, 7}), 24), grouped(first(bf16, {2, 12, 9, 11}), 3),
                  over_last({bf16, {70, 109}}), over_last({bf16, {20, 45}}, true),
                  over_last({f32, {7000, 3}}), over_last({f32, {5, 9000}})}),
       {{cpu}}},
      {"NormShortRows",
       both_ways({grouped(first(bf16, {3, 256, 4}), 2), grouped(first(f32, {5, 96, 3, 3}), 96),
                  over_last({bf16, {2000, 3}}, true), over_last({bf16, {4, 3001}}),
                  over_channels(first(f32, {301, 5, 2, 2})),
                  over_channels(first(f16, {150, 6, 5}))}),
       {{cpu}}},
      {"NormsOfMixedLayouts", each_of(with_mixed_layouts), {{cpu}}},
      // The first one has more channels than a tile.
      {"NormGroupsInChains",
       with_chains(
           {grouped(last(f32, {2, 650, 5, 5}), 65), grouped(first(f64, {1, 2, 520, 510}), 2)}),
       {{cpu}, {gpu}}},
      {"NormsOfRealSize", both_ways({narrow_groups, tokens, pixels}), {{gpu}, {sm_90a}}},
      {"NormsOfRealSize", both_ways({over_last({bf16, {300, 768}})}), {{gfx942}}},
      {"NormsOfOtherSizes",
       both_ways({grouped(first(bf16, {4, 160, 14, 14}), 16),
                  grouped(last(f16, {8, 640, 8, 8}), 16),
                  grouped(first(bf16, {2, 40, 128, 128}), 40), over_last({bf16, {130, 4096}}, true),
                  over_last({f32, {1500, 197}})}),
       {{gpu}}},
      {"NormsInRealChains", with_chains({narrow_groups, over_last({bf16, {4000, 96}})}), {{gpu}}},

      {"Softmax", softmaxes({{{bf16, {70, 200}}, {}}}), {{turing_32}}},
      {"SoftmaxTiles",
       softmaxes({{{f32, {900, 10}}, {}},
                  {{f32, {3, 9001}}, {}},
                  {{f64, {40, 197}}, {}},
                  {{f32, {301, 4, 8}}, {1}},
                  {{bf16, {150, 16, 3}}, {1, true}},
                  {first(f32, {2, 300, 7, 7}), {1}},
                  {{bf16, {60, 197}}, {1, true}},
                  {{f32, {60, 197}}, {1, true}}}),
       {{cpu}}},
      {"Softmax",
       softmaxes({{{bf16, {100, 1000}}, {}},
                  {first(f32, {2, 21, 40, 40}), {1, true}},
                  {{f32, {1, 270'000}}, {}}}),
       {{cpu}, {gpu}}},
  };
}

}  // namespace sailfin::testing
