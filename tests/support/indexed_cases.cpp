// Seeded problems of fractional pooling and unpooling, and the check of any engine against the
// reference. All data are small integers or special values, so results must be identical.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

struct FractionalCase {
  TensorDesc x;
  TensorDesc samples;
  FractionalPooling pooling;
  PoolingLayouts layouts{};
};

enum class Indices : std::uint8_t {
  local,      ///< Near their element's own place, as pooling leaves them; some are equal.
  scattered,  ///< Anywhere in range.
  bad,        ///< Some are out of range, and are skipped.
};

struct UnpoolingCase {
  TensorDesc x;
  Unpooling unpooling;  ///< Gives the output's extents.
  Indices indices = Indices::local;
  UnpoolingLayouts layouts{};
};

DType random_float(Random& random) { return static_cast<DType>(between(random, 0, 3)); }

TensorDesc indexed_layout(Random& random, DType type, const Dims& extents) {
  switch (between(random, 0, 2)) {
    case 0:
      return TensorDesc::channels_first(type, extents);
    case 1:
      return TensorDesc::channels_last(type, extents);
    default:
      return random_strides(random, type, extents);
  }
}

Dims with_planes(const Dims& like, const Dims& spatial) {
  Dims extents{like[0], like[1]};
  for (const std::int64_t extent : spatial) extents.push_back(extent);
  return extents;
}

/// A few integers, so that there are ties, and now and then one of `rare`.
Values indexed_values(Random& random, const TensorDesc& desc, const Values& rare) {
  Values values(static_cast<std::size_t>(desc.elements()));
  for (double& value : values) {
    value = random() % 16 == 0 ? pick(random, rare) : static_cast<double>(between(random, -3, 3));
  }
  return values;
}

std::int64_t longest_axis(std::int64_t rank) { return Dims{300, 24, 9, 5, 4}.at(rank - 1); }

template <class Plan>
TensorDesc workspace_of(const Plan& plan) {
  return {DType::u8, {static_cast<std::int64_t>(plan.workspace_bytes())}};
}

FractionalPoolingPlan plan_on(const Handle& handle, const FractionalCase& problem, Engine engine) {
  return {handle,
          problem.x,
          problem.samples,
          problem.pooling,
          {.layouts = problem.layouts, .plan = {.engine = engine}}};
}

UnpoolingPlan plan_on(const Handle& handle, const UnpoolingCase& problem, Engine engine) {
  Unpooling unpooling = problem.unpooling;
  unpooling.skip_bad_indices |= problem.indices == Indices::bad;
  return {handle, problem.x, unpooling, {.layouts = problem.layouts, .plan = {.engine = engine}}};
}

/// y, the indices and dx.
std::vector<Values> indexed_results(const Handle& handle, const FractionalCase& problem,
                                    Engine engine) {
  const FractionalPoolingPlan plan = plan_on(handle, problem, engine);
  Random random{static_cast<std::uint64_t>(problem.x.elements())};
  Values drawn(static_cast<std::size_t>(problem.samples.elements()));
  for (double& sample : drawn) {
    sample = random() % 8 == 0 ? pick<double>(random, {0, 1 - 0x1p-30, 1, -1.3, 7.6, -1e9, nan})
                               : std::generate_canonical<double, 53>(random);
  }
  const TestTensor samples{handle, problem.samples, drawn};
  const TestTensor x{handle, problem.x, indexed_values(random, problem.x, {nan, inf, -inf, -0.0})};
  const TestTensor y{handle, plan.y()};
  if (!plan.indices()) {
    plan.forward({x.data(), samples.data(), y.data()});
    return {y.values()};
  }
  const TestTensor indices{handle, *plan.indices()};
  plan.forward({x.data(), samples.data(), y.data(), indices.data()});

  // An index that names no tap of its own window passes no gradient on.
  Values spoiled = indices.values();
  for (double& index : spoiled) {
    if (random() % 16 == 0) index += pick<double>(random, {-1, 1, 5, -0x1p32, 0x1p32, -inf});
  }
  const TestTensor saved{handle, *plan.indices(), spoiled};
  const TensorDesc upstream = problem.layouts.dy.value_or(plan.y());
  const TestTensor dy{handle, upstream, indexed_values(random, upstream, {inf, 100})};
  const TestTensor dx{handle, *plan.dx()};
  plan.backward({samples.data(), saved.data(), dy.data(), dx.data()});
  return {y.values(), indices.values(), dx.values()};
}

Values random_indices(Random& random, const UnpoolingCase& problem, const TensorDesc& y) {
  Values indices(static_cast<std::size_t>(problem.x.elements()));
  if (indices.empty()) return indices;
  const std::int64_t planes = y.extents[0] * y.extents[1];
  const std::int64_t narrow = problem.x.elements() / planes;
  const std::int64_t wide = y.elements() / planes;
  const bool spans = problem.unpooling.indices == IndexKind::onnx;
  const std::int64_t limit = spans ? y.elements() : wide;
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t near = (i % narrow * wide / narrow + between(random, 0, 9)) % wide;
    double& index = indices[static_cast<std::size_t>(i)];
    index = static_cast<double>(problem.indices == Indices::scattered
                                    ? between(random, 0, limit - 1)
                                    : near + (spans ? i / narrow * wide : 0));
    if (problem.indices == Indices::bad && random() % 8 == 0) {
      index = pick<double>(random, {-1, static_cast<double>(limit), 0x1p32, inf, -inf});
    }
  }
  return indices;
}

/// y and dx.
std::vector<Values> indexed_results(const Handle& handle, const UnpoolingCase& problem,
                                    Engine engine) {
  const UnpoolingPlan plan = plan_on(handle, problem, engine);
  Random random{static_cast<std::uint64_t>(problem.x.elements())};
  const TensorDesc upstream = problem.layouts.dy.value_or(plan.y());
  const TestTensor indices{handle, plan.indices(), random_indices(random, problem, plan.y())};
  const TestTensor x{handle, problem.x, indexed_values(random, problem.x, {nan, -0.0})};
  const TestTensor dy{handle, upstream, indexed_values(random, upstream, {nan, -0.0})};
  const TestTensor y{handle, plan.y()};
  const TestTensor dx{handle, *plan.dx()};
  const TestTensor scratch{handle, workspace_of(plan)};
  const Workspace workspace{scratch.data(), plan.workspace_bytes()};
  plan.forward({x.data(), indices.data(), y.data()}, workspace);
  plan.backward({indices.data(), dy.data(), dx.data()}, workspace);
  static_cast<void>(scratch.values());  // Checks its guard bands.
  return {y.values(), dx.values()};
}

void compare_indexed(const Handle& handle, const auto& problem) {
  const auto plan = plan_on(handle, problem, Engine::automatic);
  SCOPED_TRACE(plan.forward_plan().explain());
  const auto actual = indexed_results(handle, problem, Engine::automatic);
  const auto expected = indexed_results(Handle{}, problem, Engine::reference);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE("result " + std::to_string(i));
    expect_identical(actual.at(i), expected[i]);
  }
}

// Every type, rank, layout and index kind. A few thousand elements.

FractionalCase random_fractional_case(Random& random) {
  const auto rank = pick<std::int64_t>(random, {1, 2, 2, 2, 3, 3, 4, 5});
  const DType type = random_float(random);
  Dims extents{random() % 32 == 0 ? 0 : between(random, 1, 2), between(random, 1, 5)};
  FractionalPooling pooling;
  for (std::int64_t i = 0; i < rank; ++i) {
    const std::int64_t input = between(random, 1, longest_axis(rank));
    extents.push_back(input);
    pooling.window.push_back(between(random, 1, std::min<std::int64_t>(input, rank > 3 ? 2 : 4)));
    pooling.output.push_back(between(random, 1, input - pooling.window.back() + 1));
  }
  if (random() % 8 != 0) pooling.indices = static_cast<IndexKind>(between(random, 0, 3));
  if (random() % 2 == 0) pooling.placement_type = random_float(random);
  FractionalCase problem{indexed_layout(random, type, extents),
                         indexed_layout(random, random_float(random), with_planes(extents, {rank})),
                         pooling};
  if (random() % 2 == 0) return problem;
  const Dims pooled = with_planes(extents, pooling.output);
  const DType index = pooling.indices == IndexKind::compact ? DType::u8 : DType::i64;
  problem.layouts = {indexed_layout(random, type, pooled), indexed_layout(random, index, pooled),
                     indexed_layout(random, type, pooled), indexed_layout(random, type, extents)};
  return problem;
}

UnpoolingCase random_unpooling_case(Random& random) {
  const auto rank = pick<std::int64_t>(random, {1, 2, 2, 2, 3, 3, 4, 5});
  const DType type = random_float(random);
  Dims extents{random() % 32 == 0 ? 0 : between(random, 1, 2), pick<int>(random, {1, 3, 8, 19})};
  Unpooling unpooling{.indices = random() % 2 == 0 ? IndexKind::pytorch : IndexKind::onnx};
  for (std::int64_t i = 0; i < rank; ++i) {
    extents.push_back(between(random, 1, longest_axis(rank) / 2));
    unpooling.output.push_back(between(random, 1, longest_axis(rank)));
  }
  UnpoolingCase problem{indexed_layout(random, type, extents), unpooling,
                        static_cast<Indices>(between(random, 0, 2))};
  if (random() % 2 == 0) return problem;
  const Dims wide = with_planes(extents, unpooling.output);
  problem.layouts = {indexed_layout(random, DType::i64, extents),
                     indexed_layout(random, type, wide), indexed_layout(random, type, wide),
                     indexed_layout(random, type, extents)};
  return problem;
}

/// A stride that no element uses still calls for the kernels with 64-bit offsets.
TensorDesc far_apart(TensorDesc desc) {
  desc.strides[0] = std::int64_t{1} << 40;
  return desc;
}

// Problems large enough to be cut into tiles, in both layouts.

std::vector<FractionalCase> fractional_layers() {
  std::vector<FractionalCase> layers;
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    const auto add = [&](DType type, const Dims& extents, const FractionalPooling& pooling) {
      const Dims samples = with_planes(extents, {std::ssize(pooling.window)});
      layers.push_back({layout(type, extents), {DType::f32, samples}, pooling});
    };
    add(DType::f32, {2, 19, 37, 45}, {{2, 2}, {26, 31}, IndexKind::pytorch});
    add(DType::bf16, {1, 2, 30, 700}, {{3, 3}, {20, 650}, IndexKind::compact});
    add(DType::f16, {1, 3, 20, 21, 22}, {{2, 2, 2}, {14, 10, 15}, IndexKind::onnx});
    add(DType::f32, {1, 2, 900}, {{300}, {580}, IndexKind::compact, DType::bf16});
  }
  layers.push_back({far_apart(TensorDesc::channels_first(DType::f32, {1, 3, 20, 17})),
                    {DType::f32, {1, 3, 2}},
                    {{2, 3}, {13, 11}, IndexKind::onnx}});
  return layers;
}

std::vector<UnpoolingCase> unpooling_layers() {
  std::vector<UnpoolingCase> layers;
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    for (const Indices indices : {Indices::local, Indices::scattered, Indices::bad}) {
      layers.push_back({layout(DType::bf16, {2, 40, 10, 12}), {.output = {20, 24}}, indices});
      layers.push_back({layout(DType::f32, {1, 4, 60, 70}), {.output = {120, 140}}, indices});
      layers.push_back({layout(DType::f64, {2, 3, 7, 9, 11}),
                        {.output = {15, 19, 23}, .indices = IndexKind::onnx},
                        indices});
    }
  }
  for (const IndexKind kind : {IndexKind::pytorch, IndexKind::onnx}) {
    layers.push_back({far_apart(TensorDesc::channels_last(DType::f32, {1, 12, 20, 17})),
                      {.output = {40, 34}, .indices = kind}});
  }
  return layers;
}

Case indexed_case(const auto& problem) {
  return {[=](const Handle& on) { compare_indexed(on, problem); },
          [=](const Handle& on) {
            const auto plan = plan_on(on, problem, Engine::automatic);
            if (!plan.dx()) return std::vector{plan.forward_plan()};
            return std::vector{plan.forward_plan(), plan.backward_plan()};
          }};
}

Source drawn_cases(const auto& draw) {
  return [draw = &draw](Random& random, const Run& run, const Handle&) {
    Cases cases;
    while (std::ssize(cases) < run.count) cases.push_back(indexed_case(draw(random)));
    return cases;
  };
}

Source listed_cases(const auto& problems) {
  return [=](Random&, const Run&, const Handle&) {
    Cases cases;
    for (const auto& problem : problems) cases.push_back(indexed_case(problem));
    return cases;
  };
}

}  // namespace

Suites indexed_suites() {
  using namespace on;
  const std::vector<Run> any{{cpu, 134}, {full_32, 16}, {tiny_64, 16}, {gpu, 40}, {fuzzer}};
  const std::vector<Run> layers{{cpu}, {full_32}, {tiny_64},
                                {gpu}, {sm_90a},  {.place = gfx942, .every = 5}};
  return {
      {"FractionalPooling", drawn_cases(random_fractional_case), any},
      {"FractionalLayers", listed_cases(fractional_layers()), layers},
      {"Unpooling", drawn_cases(random_unpooling_case), any},
      {"UnpoolingLayers", listed_cases(unpooling_layers()), layers},
  };
}

}  // namespace sailfin::testing
