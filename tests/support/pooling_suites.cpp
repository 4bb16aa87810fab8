#include <gmock/gmock.h>

#include <cmath>

#include "support/pooling_cases.hpp"
#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

constexpr auto average = PoolMode::average;
constexpr auto lp = PoolMode::lp;
constexpr auto compact = IndexKind::compact;

Case pooling_case(const PoolingCase& problem, const PlanOptions& options = {},
                  Passes passes = Passes::both) {
  return {[=](const Handle& on) { expect_matches_reference(on, problem, options, passes); },
          [=](const Handle& on) {
            const PoolingPlan plan{
                on, problem.x, problem.pooling, {passes, problem.layouts, options}};
            std::vector<Plan> plans;
            if (passes != Passes::backward) plans.push_back(plan.forward_plan());
            if (passes != Passes::forward && plan.dx()) plans.push_back(plan.backward_plan());
            return plans;
          }};
}

/// It must take tuned kernels.
Case layer_of(const PoolingCase& problem, const Handle& planner) {
  const Case layer = pooling_case(problem);
  for (const Plan& plan : is_floating(problem.x.type) ? layer.plans(planner) : std::vector<Plan>{})
    EXPECT_THAT(plan.kernels().at(0).name, ::testing::Not(::testing::HasSubstr("general")))
        << describe(problem);
  return layer;
}

/// On a GPU, one in four is forced onto the general kernel.
Cases any_pooling(Random& random, const Run& run, const Handle& planner) {
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    const bool is_forced = planner.device().kind != DeviceKind::cpu && i % 4 == 0;
    cases.push_back(
        pooling_case(random_pooling_case(random), {.kernel = is_forced ? "pool_general" : ""}));
  }
  return cases;
}

Cases general_pooling_on_the_cpu(Random& random, const Run& run, const Handle&) {
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    const PoolingCase problem = random_pooling_case(random);
    cases.push_back(pooling_case(problem, {.kernel = "pool_general"}, Passes::forward));
    if (is_floating(problem.x.type))
      cases.push_back(pooling_case(problem, {.kernel = "pool_backward_general"}, Passes::backward));
  }
  return cases;
}

/// Among the problems that one of the CPU's families takes, whatever its model says.
Source pooling_by(const std::string& family, Passes passes) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    Cases cases;
    for (int tries = 0; std::ssize(cases) < run.count && tries < 100 * run.count; ++tries) {
      PoolingCase problem = random_pooling_case(random);
      if (!is_floating(problem.x.type)) continue;
      // A few have rows and pixels that fill vectors.
      if (tries % 8 == 0) {
        const std::int64_t stride = between(random, 1, 3);
        const Pooling layer{.mode = pick<PoolMode>(random, {PoolMode::max, average}),
                            .window = {between(random, 1, 3), 3},
                            .stride = {stride, stride}};
        const Data data = layer.mode == average ? Data::real : Data::special;
        problem =
            random_layer(random, layer, problem.x.type, tries % 16 == 0, between(random, 1, 35));
        problem.data = data;
      }
      const Case each = pooling_case(problem, {.kernel = family}, passes);
      try {
        each.plans(planner);
        cases.push_back(each);
      } catch (const Error& error) {
        if (error.status() != Status::not_supported) throw;
      }
    }
    EXPECT_EQ(std::ssize(cases), run.count) << family << " refuses nearly everything";
    return cases;
  };
}

/// Rows of several vectors of windows, which are shorter than their stride, as long, or longer.
Cases strided_signals(Random& random, const Run& run, const Handle&) {
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    const std::int64_t window = between(random, 2, 9);
    const Pooling layer{.mode = PoolMode::max,
                        .window = {window},
                        .stride = {between(random, 2, 5)},
                        .pad = {between(random, 0, window / 2)}};
    const TensorDesc x{pick<DType>(random, {DType::f32, DType::f32, DType::f64, DType::bf16}),
                       {2, 3, between(random, 80, 300)}};
    cases.push_back(pooling_case({x, layer, {}, i % 2 == 0 ? Data::real : Data::special, random()},
                                 {.kernel = "pool_direct"}, Passes::forward));
  }
  return cases;
}

/// Signals that are given as images or volumes one pixel wide.
Cases columns_of_pixels(Random& random, const Run& run, const Handle&) {
  Cases cases;
  while (std::ssize(cases) < run.count) {
    PoolingCase problem = random_pooling_case(random);
    const std::size_t axes = problem.x.extents.size() - 2;
    if (axes < 2 || axes > 3 || problem.pooling.window.size() != axes) continue;
    Pooling layer = problem.pooling;
    Dims extents = problem.x.extents;
    extents.back() = layer.window.back() = 1;
    if (!layer.pad.empty()) layer.pad.back() = 0;
    if (!layer.pad_after.empty()) layer.pad_after.back() = 0;
    const auto laid_out =
        between(random, 0, 1) == 0 ? TensorDesc::channels_first : TensorDesc::channels_last;
    cases.push_back(
        pooling_case({laid_out(problem.x.type, extents), layer, {}, problem.data, random()}));
  }
  return cases;
}

/// Long windows that overlap, forced onto a family that cuts planes into tiles.
Source tiled_pooling(const std::string& family, Passes passes, PoolMode mode) {
  return [=](Random& random, const Run& run, const Handle& planner) {
    const std::vector<Pooling> windows{
        {.window = {9, 9}, .stride = {1, 1}},  {.window = {13, 13}, .stride = {1, 1}},
        {.window = {7, 20}, .stride = {1, 1}}, {.window = {17, 17}, .stride = {3, 2}},
        {.window = {8, 1}, .stride = {1, 1}},  {.window = {1, 11}, .stride = {2, 1}},
        {.window = {150}, .stride = {1}},      {.window = {7, 2, 8}, .stride = {1, 1, 1}},
    };
    Cases cases;
    for (int tries = 0; std::ssize(cases) < run.count && tries < 100 * run.count; ++tries) {
      // Every other one has any windows, strides and type.
      PoolingCase problem = random_pooling_case(random);
      if (problem.pooling.mode != mode || problem.x.elements() == 0) continue;
      if (cases.size() % 2 == 0) {
        const std::size_t turn = cases.size() / 2;
        Pooling pooling = windows[turn % windows.size()];
        pooling.mode = mode;
        pooling.indices = problem.pooling.indices;
        pooling.count_pads = problem.pooling.count_pads;
        problem = random_layer(random, pooling,
                               pick<DType>(random, {DType::bf16, DType::f16, DType::f32}),
                               turn % 3 == 0, pick<std::int64_t>(random, {1, 5, 8, 16}));
      }
      problem.mixes_indices = between(random, 0, 1) == 0;
      if (passes == Passes::backward && !is_floating(problem.x.type)) continue;
      const Case each = pooling_case(problem, {.kernel = family}, passes);
      try {
        each.plans(planner);
        cases.push_back(each);
      } catch (const Error& error) {
        if (error.status() != Status::not_supported) throw;
      }
    }
    EXPECT_EQ(std::ssize(cases), run.count) << family << " refuses nearly everything";
    return cases;
  };
}

/// Whole planes and bands of rows, with any pads that leave each window a tap.
Cases banded_max(Random& random, const Run& run, const Handle&) {
  const std::vector<std::pair<Dims, DType>> kernels{
      {{9, 9}, DType::bf16}, {{4, 13}, DType::f32}, {{13, 8}, DType::f16}};
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    const auto& [window, type] = kernels[static_cast<std::size_t>(i) % kernels.size()];
    Pooling pooling{.window = window, .stride = {1, 1}};
    if (i % 6 != 5) pooling.indices = compact;
    PoolingCase problem =
        random_layer(random, pooling, type, false, pick<std::int64_t>(random, {1, 2, 5}));
    if (i % 4 >= 2) {
      Dims extents{i % 4 == 2 ? 1 : 23, 3};
      for (std::size_t axis = 0; axis < 2; ++axis) {
        problem.pooling.pad[axis] = between(random, 0, window[axis] - 1);
        problem.pooling.pad_after[axis] =
            window[axis] - 1 - between(random, 0, problem.pooling.pad[axis]);
        extents.push_back(i % 4 == 2 ? between(random, 40, 130) : between(random, 1, 20));
      }
      problem.x = TensorDesc::channels_first(type, extents);
    }
    problem.mixes_indices = i % 5 < 3;
    cases.push_back(pooling_case(problem, {.kernel = "pool_bands"},
                                 pooling.indices ? Passes::both : Passes::forward));
  }
  return cases;
}

/// A sliding max skips the slices of its pads, if they are many.
Cases tall_sliding_max(Random& random, const Run& run, const Handle&) {
  const Pooling tall{.window = {9, 3}, .stride = {1, 1}, .indices = compact};
  Cases cases;
  for (int i = 0; i < run.count; ++i) {
    PoolingCase problem = random_layer(random, tall, DType::bf16, i % 2 == 0, 4);
    problem.pooling.pad[0] = between(random, 3, 8);
    problem.pooling.pad_after[0] = between(random, 5, 8);
    cases.push_back(pooling_case(problem, {.kernel = "pool_slide"}, Passes::forward));
  }
  return cases;
}

/// Large enough to be cut into many tasks, with every way of reducing rows.
Cases pooling_in_many_tasks(Random& random, const Run&, const Handle& planner) {
  const std::vector<Pooling> poolings{
      {.window = {3, 3}, .stride = {2, 2}, .indices = compact},
      {.window = {2, 2}, .indices = IndexKind::pytorch},
      {.window = {5, 5}, .stride = {1, 1}, .indices = IndexKind::onnx},
      {.window = {17, 17}, .stride = {3, 3}, .indices = compact},
      {.window = {3, 3}, .stride = {1, 1}, .dilation = {2, 3}},
      {.window = {3, 3, 3}, .stride = {2, 2, 2}, .indices = compact},
      {.window = {150}, .stride = {70}, .indices = compact},
      {.adaptive = {5, 7}, .indices = compact},
      {.mode = average, .window = {3, 3}, .stride = {1, 1}},
      {.mode = average, .window = {2, 2}, .stride = {3, 3}, .count_pads = true},
      {.mode = average, .window = {100}, .stride = {1}},
      {.mode = average, .window = {3, 3, 3}, .stride = {1, 1, 1}},
      {.mode = average, .adaptive = {6, 6}},
      {.mode = average, .global = true},
      {.mode = lp, .window = {3, 3}, .stride = {2, 2}},
  };
  Cases cases;
  for (const Pooling& pooling : poolings) {
    for (const bool channels_last : {false, true}) {
      const auto type = pick<DType>(random, {DType::f32, DType::f32, DType::bf16, DType::f64});
      const auto channels = pick<std::int64_t>(random, {3, 40, 64, 144});
      const PoolingCase problem = random_layer(random, pooling, type, channels_last, channels);
      cases.push_back(layer_of(problem, planner));
      cases.back().results = [=](const Handle& on) { return pooling_results(on, problem); };
    }
  }
  return cases;
}

Cases common_pooling(Random& random, const Run& run, const Handle& planner) {
  Cases cases;
  for (PoolingCase problem : common_layers(random, run.count)) {
    problem.mixes_indices = cases.size() % 2 == 0;
    cases.push_back(run.place.is_tiny ? pooling_case(problem) : layer_of(problem, planner));
  }
  return cases;
}

/// Its sums have the same bits at any alignment.
Cases pooling_at_two_alignments(Random& random, const Run& run, const Handle&) {
  Cases cases;
  for (PoolingCase aligned : common_layers(random, run.count)) {
    if (aligned.pooling.mode == PoolMode::max) continue;
    aligned.data = Data::real;
    PoolingCase loose = aligned;
    aligned.x.alignment = 16;
    loose.x.alignment = size_of(loose.x.type);
    cases.push_back({[=](const Handle& on) {
                       SCOPED_TRACE(describe(aligned));
                       expect_identical(pooling_results(on, aligned), pooling_results(on, loose));
                     },
                     [=](const Handle& on) {
                       pooling_case(aligned).plans(on);
                       return pooling_case(loose).plans(on);
                     }});
  }
  return cases;
}

/// Few of them, which teams and several blocks share.
Cases long_windows(Random&, const Run&, const Handle&) {
  Cases cases;
  for (const Pooling& pooling : {
           Pooling{.mode = average, .global = true},
           Pooling{.global = true, .indices = compact},
           Pooling{.global = true},
           Pooling{.mode = lp, .adaptive = {1, 2}},
       }) {
    const Data data = pooling.mode == PoolMode::max ? Data::ties : Data::real;
    for (const TensorDesc& x : {TensorDesc::channels_last(DType::f16, {1, 8, 171, 203}),
                                TensorDesc::channels_first(DType::f32, {1, 2, 301, 299})})
      cases.push_back(pooling_case({x, pooling, {}, data}));
  }
  return cases;
}

Cases extents_beyond_a_grids_height(Random&, const Run&, const Handle&) {
  Cases cases;
  for (const Dims& extents : {Dims{70000, 1, 3, 2}, Dims{1, 70000, 3, 2}, Dims{1, 2, 70000, 2}}) {
    for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
      for (const Pooling& pooling :
           {Pooling{.window = {2, 2}, .stride = {1, 1}, .indices = compact},
            Pooling{.mode = average, .global = true}})
        cases.push_back(pooling_case(PoolingCase{layout(DType::f32, extents), pooling}));
    }
  }
  return cases;
}

}  // namespace

Suites pooling_suites() {
  using namespace on;
  const std::vector<Run> tiled{
      {full_32, 16},
      {single_64, 16},
      {turing_32, 6, 7},
      {.place = gpu, .count = 64, .parts = 2},
      {.place = sm_90a, .count = 16, .every = 5},
      {.place = gfx942, .count = 16, .every = 16, .may_use = Memory::spills}};
  return {
      {"Pooling",
       any_pooling,
       {{cpu, 1000},
        {full_32, 100},
        {full_64, 100},
        {tiny_32, 100, 33},
        {tiny_64, 100, 65},
        {.place = gpu, .count = 200, .parts = 8},
        {fuzzer}}},
      {"GeneralPooling", general_pooling_on_the_cpu, {{cpu, 100, 2}}},
      {"DirectPooling", pooling_by("pool_direct", Passes::forward), {{cpu, 400}}},
      {"DirectPoolingOfSignals", strided_signals, {{cpu, 100}}},
      {"PoolingOfColumns", columns_of_pixels, {{cpu, 200}}},
      {"DirectPoolingBackward", pooling_by("pool_backward_direct", Passes::backward), {{cpu, 100}}},
      {"PoolingSweep", pooling_by("pool_sweep", Passes::forward), {{cpu, 400}}},
      {"PoolingSweepBackward", pooling_by("pool_backward_sweep", Passes::backward), {{cpu, 200}}},
      {"PoolingInManyTasks", pooling_in_many_tasks, {{cpu, 1, 3}}},
      {"CommonPooling",
       common_pooling,
       {{full_32, 2},
        {full_64, 2},
        {tiny_32, 2},
        {tiny_64, 2},
        {.place = gpu, .count = 3, .parts = 3},
        {.place = sm_90a, .every = 7, .may_use = Memory::stack},
        {.place = sm_75, .every = 23, .may_use = Memory::stack},
        {.place = gfx942, .every = 17, .may_use = Memory::spills}}},
      {"CommonPoolingInOtherTypes",
       common_pooling,
       {{.place = gpu, .count = 2, .seed = 2, .parts = 3}}},
      {"ScatteredMax", tiled_pooling("pool_scatter", Passes::backward, PoolMode::max), tiled},
      {"SeparableMax", tiled_pooling("pool_separable", Passes::forward, PoolMode::max), tiled},
      {"SeparableAverage", tiled_pooling("pool_separable", Passes::both, average), tiled},
      {"BandedMax",
       banded_max,
       {{full_32, 24},
        {single_64, 3},
        {.place = gpu, .count = 120},
        {.place = sm_90a, .count = 6, .every = 2},
        {.place = sm_75, .count = 1},
        {.place = gfx942, .count = 1}}},
      {"TallSlidingMax", tall_sliding_max, {{single_32, 12}, {gpu, 12}}},
      {"PoolingAtTwoAlignments", pooling_at_two_alignments, {{full_32}, {full_64}}},
      {"LongWindows", long_windows, {{full_32}, {full_64}, {tiny_32}, {tiny_64}, {gpu}}},
      {"PoolingBeyondAGridsHeight", extents_beyond_a_grids_height, {{gpu}}},
  };
}

}  // namespace sailfin::testing
