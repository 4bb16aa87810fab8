#include "support/pooling_cases.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "core/text.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

bool chance(Random& random, int one_in) { return between(random, 1, one_in) == 1; }

Values pooling_values(Random& random, const TensorDesc& desc, Data data) {
  const bool is_integer = !is_floating(desc.type);
  const int top = desc.type == DType::f16 ? 8 : desc.type == DType::f64 ? 990 : 100;
  int exponent = 0;
  Values values(static_cast<std::size_t>(desc.elements()));
  for (double& value : values) {
    value = static_cast<double>(between(random, -(1 << 24), 1 << 24)) / (1 << 22);
    if (is_integer && data == Data::real) {
      value = std::trunc(value * 64);
    } else if (data == Data::extreme) {
      // Long runs share a magnitude, so that whole windows are tiny or huge.
      if (chance(random, 200)) exponent = static_cast<int>(between(random, -top, top));
      value = std::ldexp(value, exponent);
    } else if (data != Data::real) {
      value = std::trunc(value * 0.6 - 0.8);
      if (data == Data::special && !is_integer && chance(random, 12)) {
        value = pick<double>(random, {std::nan(""), infinity, -infinity, -infinity});
      }
    }
  }
  return values;
}

Values magnitudes(Values values) {
  for (double& value : values) value = std::isfinite(value) ? std::abs(value) : 0;
  return values;
}

/// A problem planned on one engine, taking and giving plain values.
class Runner {
 public:
  struct Outputs {
    Values y;
    Values indices;
  };

  Runner(const Handle& handle, const PoolingCase& problem, const PlanOptions& options,
         Passes passes)
      : handle_{handle},
        problem_{problem},
        plan_{handle, problem.x, problem.pooling, {passes, problem.layouts, options}},
        workspace_{handle, {DType::u8, {static_cast<std::int64_t>(plan_.workspace_bytes())}}} {}

  [[nodiscard]] const PoolingPlan& plan() const { return plan_; }

  [[nodiscard]] Outputs forward(const Values& x_values) const {
    const TestTensor x{handle_, problem_.x, x_values};
    const TestTensor y{handle_, plan_.y()};
    const TestTensor indices{handle_, indices_desc()};
    plan_.forward({x.data(), y.data(), plan_.indices() ? indices.data() : nullptr}, workspace());
    static_cast<void>(workspace_.values());
    return {y.values(), indices.values()};
  }

  [[nodiscard]] Values backward(const Values& x_values, const Outputs& saved,
                                const Values& dy_values) const {
    const TestTensor x{handle_, problem_.x, x_values};
    const TestTensor y{handle_, plan_.y(), saved.y};
    const TestTensor indices{handle_, indices_desc(), saved.indices};
    const TestTensor dy{handle_, problem_.layouts.dy.value_or(plan_.y()), dy_values};
    const TestTensor dx{handle_, plan_.dx().value_or(TensorDesc{})};
    plan_.backward(
        {x.data(), y.data(), plan_.indices() ? indices.data() : nullptr, dy.data(), dx.data()},
        workspace());
    static_cast<void>(workspace_.values());
    return dx.values();
  }

 private:
  [[nodiscard]] TensorDesc indices_desc() const {
    return plan_.indices().value_or(TensorDesc{DType::u8, {0}});
  }
  [[nodiscard]] Workspace workspace() const { return {workspace_.data(), plan_.workspace_bytes()}; }

  Handle handle_;
  PoolingCase problem_;
  PoolingPlan plan_;
  TestTensor workspace_;
};

/// One rounding to the type, plus the accumulator's error on a sum whose terms add up to `scale`.
void expect_rounded(const PoolingCase& problem, const Values& actual, const Values& expected,
                    const Values& scale) {
  const DType type = problem.x.type;
  const double p = problem.pooling.p.value_or(2);
  const double powers =
      problem.pooling.mode == PoolMode::lp && std::isfinite(p) ? 4 * (p + 1 / p) : 1;
  const double accumulated = 16 * powers * epsilon(type == DType::f64 ? type : DType::f32);
  const double smallest = type == DType::f16 ? 0x1p-24 : type == DType::f64 ? 0x1p-1022 : 0x1p-126;
  expect_close(actual, expected, [&](std::size_t i) {
    return epsilon(type) * std::abs(expected[i]) + accumulated * std::abs(scale[i]) + smallest;
  });
}

TensorDesc packed(bool channels_last, DType type, const Dims& extents) {
  return channels_last ? TensorDesc::channels_last(type, extents)
                       : TensorDesc::channels_first(type, extents);
}

TensorDesc pooling_layout(Random& random, DType type, const Dims& extents) {
  if (chance(random, 4)) return random_strides(random, type, extents);
  TensorDesc desc = packed(chance(random, 2), type, extents);
  if (chance(random, 4)) desc.alignment = size_of(type);
  return desc;
}

Pooling random_mode(Random& random) {
  Pooling pooling{.mode = pick<PoolMode>(
                      random, {PoolMode::max, PoolMode::max, PoolMode::average, PoolMode::lp})};
  if (pooling.mode == PoolMode::max && !chance(random, 3)) {
    pooling.indices =
        chance(random, 2) ? IndexKind::compact : static_cast<IndexKind>(between(random, 1, 3));
  } else if (pooling.mode == PoolMode::average) {
    pooling.count_pads = chance(random, 2);
    if (chance(random, 5)) pooling.divisor = pick<std::int64_t>(random, {1, 3, -7});
  } else if (pooling.mode == PoolMode::lp) {
    pooling.p = pick<double>(random, {1, 2, 2, 3, 0.5, 7.25, infinity});
  }
  return pooling;
}

void add_random_window(Random& random, Pooling& pooling, const Dims& spatial) {
  const bool dilated = chance(random, 4);
  const bool wide_pads = chance(random, 5);
  if (chance(random, 5)) pooling.auto_pad = static_cast<AutoPad>(between(random, 1, 3));
  pooling.ceil_mode = chance(random, 3);
  for (const std::int64_t extent : spatial) {
    const std::int64_t window =
        chance(random, 8) ? between(random, 1, extent) : between(random, 1, 3);
    pooling.window.push_back(window);
    pooling.stride.push_back(between(random, 1, 3));
    pooling.dilation.push_back(dilated ? between(random, 1, 3) : 1);
    if (pooling.auto_pad != AutoPad::none) continue;
    pooling.pad.push_back(between(random, 0, wide_pads ? window + 1 : window / 2));
    pooling.pad_after.push_back(between(random, 0, wide_pads ? window + 1 : window / 2));
  }
}

Data random_data(Random& random, const Pooling& pooling) {
  if (pooling.mode == PoolMode::lp && chance(random, 4) && pooling.p.value_or(2) >= 1) {
    return Data::extreme;
  }
  return pick<Data>(random, {Data::real, Data::real, Data::ties, Data::special});
}

/// The outputs, unless the windows leave none.
std::optional<PoolingResults> try_shapes(const PoolingCase& problem) {
  try {
    Graph graph;
    return pool(graph, graph.input("x", problem.x), problem.pooling);
  } catch (const Error& error) {
    if (std::string_view{error.what()}.find("has no output") == std::string_view::npos) throw;
    return std::nullopt;
  }
}

std::vector<Pooling> common_windows() {
  constexpr auto average = PoolMode::average;
  constexpr auto lp = PoolMode::lp;
  constexpr auto compact = IndexKind::compact;
  return {
      {.window = {2, 2}, .indices = compact},
      {.window = {3, 3}, .stride = {2, 2}},
      {.window = {3, 3}, .stride = {2, 2}, .indices = compact},
      {.window = {3, 3}, .stride = {2, 2}, .indices = IndexKind::pytorch},
      {.window = {3, 3}, .stride = {1, 1}, .indices = compact},
      {.window = {3, 2}, .stride = {1, 3}, .indices = IndexKind::onnx_column_major},
      {.window = {5, 5}, .stride = {1, 1}, .indices = compact},
      {.window = {6, 6}, .stride = {1, 1}, .indices = compact},
      {.window = {13, 13}, .stride = {1, 1}, .indices = compact},
      {.window = {3, 3}, .stride = {1, 1}, .dilation = {2, 2}, .indices = compact},
      {.window = {4}, .indices = compact},
      {.window = {3}, .stride = {1}, .indices = IndexKind::onnx},
      {.window = {2, 2, 2}, .indices = compact},
      {.window = {3, 3, 3}, .stride = {2, 2, 2}, .indices = compact},
      {.window = {1, 3, 3}, .stride = {1, 2, 2}, .indices = IndexKind::onnx},
      {.mode = average, .window = {2, 2}},
      {.mode = average, .window = {3, 3}, .stride = {1, 1}},
      {.mode = average, .window = {5, 5}, .stride = {3, 3}, .count_pads = true},
      {.mode = average, .window = {8, 8}},
      {.mode = average, .window = {25}, .stride = {1}, .divisor = 3},
      {.mode = average, .window = {3, 3, 3}, .stride = {1, 1, 1}, .count_pads = true},
      {.mode = lp, .window = {3, 3}, .stride = {2, 2}},
      {.mode = lp, .window = {2, 2}, .p = 1},
      {.mode = lp, .window = {3, 3}, .stride = {1, 1}, .p = 3},
      {.mode = lp, .window = {3, 3}, .stride = {2, 2}, .p = infinity},
      {.mode = average, .adaptive = {6, 6}},
      {.adaptive = {7, 3}, .indices = IndexKind::pytorch},
      {.mode = average, .adaptive = {2, 5, 3}},
      {.mode = average, .global = true},
      {.global = true, .indices = IndexKind::onnx},
      {.global = true},
      {.mode = lp, .global = true, .p = 3},
  };
}

}  // namespace

std::string describe(const PoolingCase& problem) {
  const PoolingPlan plan{Handle{},
                         problem.x,
                         problem.pooling,
                         {Passes::forward, problem.layouts, {.engine = Engine::reference}}};
  const std::string lines = plan.forward_plan().explain();
  return impl::text("{} alignment={} data={} seed={}", lines.substr(0, lines.find('\n')),
                    problem.x.alignment, static_cast<int>(problem.data), problem.seed);
}

PoolingCase random_pooling_case(Random& random) {
  for (;;) {
    PoolingCase problem{.x = {}, .pooling = random_mode(random), .seed = random()};
    problem.data = random_data(random, problem.pooling);
    const bool bytes = problem.pooling.mode == PoolMode::max && chance(random, 6);
    const auto type = static_cast<DType>(bytes ? between(random, 4, 5) : between(random, 0, 3));

    const auto axes = pick<std::size_t>(random, {1, 1, 2, 2, 2, 2, 3, 3, 4, 5});
    const std::int64_t longest = std::array{90, 22, 8, 5, 4}[axes - 1];
    Dims spatial(axes);
    for (std::int64_t& extent : spatial) extent = between(random, 1, longest);
    Dims extents{chance(random, 40) ? 0 : between(random, 1, 3),
                 pick<std::int64_t>(random, {1, 2, 3, 5, 8, 12, 16, 19, 32})};
    extents.insert(extents.end(), spatial.begin(), spatial.end());
    problem.x = pooling_layout(random, type, extents);

    if (chance(random, 8)) {
      problem.pooling.global = true;
    } else if (chance(random, 6)) {
      for (const std::int64_t extent : spatial) {
        problem.pooling.adaptive.push_back(between(random, 1, extent + 2));
      }
    } else {
      add_random_window(random, problem.pooling, spatial);
    }

    const auto results = try_shapes(problem);
    if (!results) continue;
    if (chance(random, 6)) {
      const Dims outputs = results->y.desc().extents;
      problem.layouts.y = pooling_layout(random, type, outputs);
      problem.layouts.dy = pooling_layout(random, type, outputs);
      problem.layouts.dx = pooling_layout(random, type, extents);
      if (results->indices) {
        problem.layouts.indices = pooling_layout(random, results->indices->desc().type, outputs);
      }
    }
    return problem;
  }
}

PoolingCase random_layer(Random& random, Pooling pooling, DType type, bool channels_last,
                         std::int64_t channels) {
  const std::size_t axes =
      pooling.global ? 2 : std::max(pooling.window.size(), pooling.adaptive.size());
  const std::int64_t longest = std::array{700, 45, 14}.at(axes - 1);
  for (;;) {
    pooling.pad = pooling.pad_after = {};
    for (const std::int64_t window : pooling.window) {
      pooling.pad.push_back(between(random, 0, window / 2));
      pooling.pad_after.push_back(between(random, 0, window / 2));
      pooling.ceil_mode = chance(random, 3);
    }
    Dims extents{between(random, 1, 3), channels};
    while (extents.size() < 2 + axes) extents.push_back(between(random, 1, longest));
    PoolingCase problem{.x = packed(channels_last, type, extents),
                        .pooling = pooling,
                        .data = random_data(random, pooling),
                        .seed = random()};
    if (!channels_last && chance(random, 3)) problem.x.alignment = size_of(type);
    if (try_shapes(problem)) return problem;
  }
}

std::vector<PoolingCase> common_layers(Random& random, int sizes) {
  std::vector<PoolingCase> layers;
  for (const Pooling& pooling : common_windows()) {
    for (const bool channels_last : {false, true}) {
      std::vector types{DType::f16, DType::bf16, DType::bf16, DType::f32, DType::f32, DType::f64};
      if (pooling.mode == PoolMode::max)
        types.push_back(pick<DType>(random, {DType::i8, DType::u8}));
      const DType type = pick(random, types);
      const auto channels =
          pick<std::int64_t>(random, channels_last ? Dims{8, 16, 6} : Dims{1, 3, 6});
      for (int i = 0; i < sizes; ++i) {
        layers.push_back(random_layer(random, pooling, type, channels_last, channels));
      }
    }
  }
  return layers;
}

void expect_matches_reference(const Handle& handle, const PoolingCase& problem,
                              const PlanOptions& options, Passes passes) {
  SCOPED_TRACE(describe(problem));
  const Runner reference{Handle{}, problem, {.engine = Engine::reference}, Passes::both};
  const Runner tested{handle, problem, options, passes};
  Random random{problem.seed};
  const Values x = pooling_values(random, problem.x, problem.data);
  Runner::Outputs expected = reference.forward(x);

  if (passes != Passes::backward) {
    SCOPED_TRACE(tested.plan().forward_plan().explain());
    const Runner::Outputs actual = tested.forward(x);
    expect_identical(actual.indices, expected.indices);
    if (problem.pooling.mode == PoolMode::max) {
      expect_identical(actual.y, expected.y);
    } else {
      expect_rounded(problem, actual.y, expected.y, reference.forward(magnitudes(x)).y);
    }
  }
  if (passes != Passes::forward && tested.plan().dx()) {
    SCOPED_TRACE(tested.plan().backward_plan().explain());
    if (problem.mixes_indices && problem.pooling.indices) {
      const Values others =
          reference.forward(pooling_values(random, problem.x, Data::real)).indices;
      for (std::size_t i = 0; i < others.size(); ++i) {
        if (chance(random, 2)) expected.indices[i] = others[i];
      }
    }
    const bool special = problem.data == Data::special && problem.pooling.mode != PoolMode::lp;
    const Values dy =
        pooling_values(random, reference.plan().y(), special ? Data::special : Data::real);
    expect_rounded(problem, tested.backward(x, expected, dy), reference.backward(x, expected, dy),
                   reference.backward(x, expected, magnitudes(dy)));
  }
}

std::vector<double> pooling_results(const Handle& handle, const PoolingCase& problem,
                                    const PlanOptions& options) {
  const Runner runner{handle, problem, options, Passes::both};
  Random random{problem.seed};
  const Values x = pooling_values(random, problem.x, problem.data);
  const Runner::Outputs outputs = runner.forward(x);
  Values results = outputs.y;
  if (runner.plan().dx()) {
    const Values dx =
        runner.backward(x, outputs, pooling_values(random, runner.plan().y(), Data::real));
    results.insert(results.end(), dx.begin(), dx.end());
  }
  return results;
}

}  // namespace sailfin::testing
