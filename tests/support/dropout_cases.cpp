// Seeded dropout problems, and the checks that every engine must pass.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;

struct DropoutCase {
  TensorDesc x;
  Dropout dropout{};
  DropoutPlan::Options options{};
  bool in_place = false;
  Seed seed{};
};

bool once_in(Random& random, int one_in) { return between(random, 1, one_in) == 1; }

Values dropout_values(Random& random, const TensorDesc& desc) {
  Values values(static_cast<std::size_t>(desc.elements()));
  for (double& value : values) {
    value = desc.type == DType::u8
                ? static_cast<double>(between(random, 0, 1) * between(random, 1, 255))
            : once_in(random, 50) ? pick<double>(random, {std::nan(""), HUGE_VAL, -0.0})
                                  : static_cast<double>(between(random, -9999, 9999)) / 1000;
  }
  return values;
}

TensorDesc dropout_layout(Random& random, DType type, const Dims& extents) {
  if (once_in(random, 3)) return random_strides(random, type, extents);
  TensorDesc desc = extents.size() > 2 && once_in(random, 2)
                        ? TensorDesc::channels_last(type, extents)
                        : TensorDesc::channels_first(type, extents);
  if (once_in(random, 4)) desc.alignment = size_of(type);
  return desc;
}

/// y, what was saved, the source afterwards, and dx.
std::array<Values, 4> run_dropout(const Handle& handle, DropoutCase problem, Engine engine) {
  problem.options.plan.engine = engine;
  const DropoutPlan plan{handle, problem.x, problem.dropout, problem.options};
  SCOPED_TRACE(plan.forward_plan().explain());
  Random random{problem.seed.seed};
  const Handle& holder = problem.options.source_on_host ? Handle{} : handle;
  const NoiseKind kind = problem.dropout.source;
  const bool is_mask = kind == NoiseKind::mask_bits || kind == NoiseKind::mask_bytes;
  const TestTensor source{holder, plan.source(), dropout_values(random, plan.source())};
  if (kind == NoiseKind::seed) {
    holder.copy(source.data(), &problem.seed, sizeof problem.seed);
  } else if (!is_mask) {
    const auto state = DropoutState{Handle{}, problem.seed}.save();
    holder.copy(source.data(), state.data(), state.size());
  }
  holder.synchronize();

  const TestTensor x{handle, problem.x, dropout_values(random, problem.x)};
  const TestTensor y{handle, plan.y()};
  const TestTensor& written = problem.in_place ? x : y;
  const TestTensor saved{handle, plan.saved().value_or(TensorDesc{DType::u8, {0}})};
  constexpr auto enough = std::numeric_limits<std::size_t>::max();
  plan.forward({x.data(),
                written.data(),
                {source.data(), enough},
                {plan.saved() ? saved.data() : nullptr, enough}});

  const TensorDesc dy_desc = problem.options.layouts.dy.value_or(plan.y());
  const TestTensor dy{handle, dy_desc, dropout_values(random, dy_desc)};
  const TestTensor dx{handle, *plan.dx()};
  plan.backward({dy.data(), dx.data(), {(plan.saved() ? saved : source).data(), enough}});
  return {written.values(), saved.values(), source.values(), dx.values()};
}

/// Any valid problem: up to 8 axes, every type, layout, source and saved form.
DropoutCase random_dropout_case(Random& random) {
  const auto type = static_cast<DType>(between(random, 0, 3));
  Dims extents(pick<std::size_t>(random, {0, 1, 2, 3, 3, 4, 4, 4, 5, 8}));
  const std::int64_t longest = std::array{1, 5000, 90, 24, 12, 6, 3, 3, 3}.at(extents.size());
  for (std::int64_t& extent : extents) {
    extent = once_in(random, 60) ? 0 : between(random, 1, longest);
    if (longest > 8 && once_in(random, 2)) extent = (extent + 7) / 8 * 8;
  }
  DropoutCase problem{.x = dropout_layout(random, type, extents), .seed = {random(), random()}};
  Dropout& dropout = problem.dropout;
  dropout.p = pick<double>(random, {0.1, 0.1, 0.5, 0.5, 0.93, 0, 1, 1 - 0x1p-18});
  dropout.source = static_cast<NoiseKind>(between(random, 0, 4));
  Dims noise = extents;
  if (!extents.empty() && once_in(random, 3)) {
    for (std::int64_t& extent : noise) extent = once_in(random, 2) ? 1 : extent;
    dropout.noise_shape = noise;
  }
  DropoutLayouts& layouts = problem.options.layouts;
  if (dropout.source <= NoiseKind::seed) {
    problem.options.source_on_host = once_in(random, 3);
    if (dropout.source == NoiseKind::advancing_state || once_in(random, 2)) {
      dropout.save = static_cast<NoiseKind>(between(random, 2, 4));
    }
  }
  if (once_in(random, 3)) {
    const TensorDesc mask = dropout_layout(random, DType::u8, noise);
    if (dropout.source == NoiseKind::mask_bytes) layouts.source = mask;
    if (dropout.save == NoiseKind::mask_bytes) layouts.saved = mask;
  }
  problem.in_place = once_in(random, 4);
  if (problem.in_place) {
    layouts.y = problem.x;
  } else if (once_in(random, 5)) {
    layouts.y = dropout_layout(random, type, extents);
    layouts.dy = dropout_layout(random, type, extents);
  }
  return problem;
}

/// A packed tensor with its axes in any order, and any of them broadcast, in several blocks.
DropoutCase random_packed_case(Random& random) {
  Dims extents(pick<std::size_t>(random, {2, 2, 3, 3, 3, 4, 4, 5, 6, 8}), 2);
  std::int64_t elements = std::int64_t{1} << extents.size();
  for (std::int64_t& extent : extents) {
    const std::int64_t room = 24000 / (elements /= extent);
    extent = between(random, 2, std::min(room, pick<std::int64_t>(random, {3, 7, 40, 600, room})));
    elements *= extent;
  }
  std::ranges::shuffle(extents, random);
  std::vector<std::size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  const DType type = once_in(random, 4) ? DType::f32 : DType::bf16;
  DropoutCase problem{.x = {type, extents, extents},
                      .dropout = {.p = 0.4, .source = NoiseKind::seed},
                      .in_place = once_in(random, 3),
                      .seed = {random(), random()}};
  Dims noise = extents;
  std::int64_t stride = 1;
  for (const std::size_t axis : order) {
    problem.x.strides[axis] = std::exchange(stride, stride * extents[axis]);
    if (once_in(random, 3)) noise[axis] = 1;
  }
  problem.dropout.noise_shape = noise;
  problem.options.layouts.y = problem.x;
  if (once_in(random, 3)) {
    problem.dropout.save = NoiseKind::mask_bits;
  } else if (once_in(random, 3)) {
    problem.dropout.source = NoiseKind::mask_bytes;
    problem.options.layouts.source = dropout_layout(random, DType::u8, noise);
  }
  return problem;
}

/// Shapes like those of networks, which take the fast kernels, in several tasks or blocks.
std::vector<DropoutCase> dropout_layers() {
  std::vector<DropoutCase> cases;
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    for (const DType type : {DType::f16, DType::f32}) {
      for (const Dims& extents : {Dims{3, 40, 24, 28}, Dims{2, 272, 7, 7}, Dims{3, 5, 25, 43}}) {
        const TensorDesc x = layout(type, extents);
        const Seed seed{cases.size(), (1ULL << 32U) + 5};
        cases.push_back({.x = x, .dropout = {.p = 0.3, .source = NoiseKind::seed}, .seed = seed});
        cases.push_back(
            {.x = x, .dropout = {.p = 0.3, .save = NoiseKind::mask_bits}, .seed = seed});
      }
    }
    cases.push_back({layout(DType::bf16, {4, 24, 8, 10}),
                     {.noise_shape = {4, 24, 1, 1}, .save = NoiseKind::mask_bits}});
    // Packs run on from one row into the next.
    for (const NoiseKind save : {NoiseKind::mask_bits, NoiseKind::mask_bytes}) {
      cases.push_back(
          {layout(DType::f16, {3, 21, 13, 5}), {.noise_shape = {3, 21, 1, 1}, .save = save}});
    }
    cases.push_back({layout(DType::f32, {5, 3, 1, 3}),
                     {.noise_shape = {5, 1, 1, 3}, .source = NoiseKind::seed}});
    // Odd channels, whose planes are whole draws and a multiple of the banks of shared memory.
    cases.push_back({layout(DType::f16, {3, 37, 8, 16}), {.source = NoiseKind::seed}});
    // A stride that no element uses still calls for the kernels with 64-bit offsets.
    for (const std::int64_t channels : {16, 13}) {
      TensorDesc far = layout(DType::f32, {1, channels, 8, 9});
      far.strides[0] = std::int64_t{1} << 40;
      cases.push_back({far, {.save = NoiseKind::mask_bytes}});
    }
    // Gaps between images, whose planes start within a draw.
    TensorDesc gapped = layout(DType::f16, {2, 16, 7, 7});
    gapped.strides[0] += 16;
    cases.push_back({gapped, {.source = NoiseKind::seed}});
  }
  return cases;
}

/// Every bit must equal the reference's.
void expect_matches_reference(const Handle& handle, const DropoutCase& problem) {
  const auto expected = run_dropout(Handle{}, problem, Engine::reference);
  const auto actual = run_dropout(handle, problem, Engine::automatic);
  const DropoutPlan plan{handle, problem.x, problem.dropout, problem.options};
  SCOPED_TRACE(plan.forward_plan().explain() + plan.backward_plan().explain());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(std::to_array({"y", "saved", "source", "dx"}).at(i));
    expect_identical(actual[i], expected[i]);
  }
}

/// A state advances with each forward, and a saved one continues the sequence.
void expect_state_continues(const Handle& handle) {
  const TensorDesc desc{DType::f32, {500}};
  const auto draw = [&](const Handle& device, const DropoutState& state) {
    const TestTensor x{device, desc, Values(500, 1)};
    DropoutPlan{device, desc, {}, {.passes = Passes::forward}}.forward({x.data(), x.data(), state});
    return x.values();
  };
  const DropoutState state{handle, {42, 0xFFFFFFFF}};
  const Values first = draw(handle, state);
  EXPECT_EQ(state.get().offset, 1ULL << 32U);

  DropoutState restored{Handle{}, {}};
  restored.restore(state.save());
  const Values second = draw(handle, state);
  EXPECT_NE(second, first);
  EXPECT_EQ(draw(Handle{}, restored), second);
}

Cases dropout_cases_of(const std::vector<DropoutCase>& problems) {
  Cases cases;
  for (const DropoutCase& problem : problems) {
    cases.push_back({[=](const Handle& on) { expect_matches_reference(on, problem); },
                     [=](const Handle& on) {
                       const DropoutPlan plan{on, problem.x, problem.dropout, problem.options};
                       return std::vector{plan.forward_plan(), plan.backward_plan()};
                     }});
  }
  return cases;
}

}  // namespace

Suites dropout_suites() {
  using namespace on;
  const auto drawn_by = [](DropoutCase (*draw)(Random&)) {
    return [draw](Random& random, const Run& run, const Handle&) {
      std::vector<DropoutCase> problems;
      while (std::ssize(problems) < run.count) problems.push_back(draw(random));
      return dropout_cases_of(problems);
    };
  };
  const auto layers = [](Random&, const Run&, const Handle&) {
    return dropout_cases_of(dropout_layers());
  };
  return {
      {"Dropout",
       drawn_by(random_dropout_case),
       {{cpu, 600},
        {full_32, 30},
        {full_64, 30},
        {.place = gpu, .count = 150, .parts = 2},
        {fuzzer}}},
      {"DropoutPacked", drawn_by(random_packed_case), {{tiny_32, 60}, {full_64, 20}, {gpu, 200}}},
      {"DropoutLayers",
       layers,
       {{cpu}, {full_32}, {full_64}, {gpu}, {sm_90a}, {.place = gfx942, .every = 3}}},
      {"DropoutState", only(expect_state_continues), {{cpu}, {full_32}, {full_64}, {gpu}}},
  };
}

}  // namespace sailfin::testing
