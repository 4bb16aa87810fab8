// Seeded problems of resize and padding, and the check of any engine against the reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <variant>

#include "support/registry.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;
using enum DType;
using enum ResizeMode;

constexpr auto first = TensorDesc::channels_first;
constexpr auto last = TensorDesc::channels_last;

/// One direction.
struct Resampled {
  TensorDesc x;
  std::variant<Resize, Padding> settings;
  bool is_backward = false;
  std::optional<TensorDesc> y{};
  std::string kernel{};  ///< That a GPU must choose.

  [[nodiscard]] Graph graph() const {
    const auto* resizing = std::get_if<Resize>(&settings);
    const auto* padding = std::get_if<Padding>(&settings);
    Graph forward;
    const Tensor input = forward.input("x", x);
    const Tensor output = forward.output(resizing != nullptr ? resize(forward, input, *resizing, y)
                                                             : pad(forward, input, *padding, y));
    if (!is_backward) return forward;
    Graph graph;
    const Tensor dy = graph.input("dy", output.desc());
    graph.output(resizing != nullptr ? resize_backward(graph, dy, *resizing, x)
                                     : pad_backward(graph, dy, *padding, x));
    return graph;
  }

  [[nodiscard]] bool only_moves() const {
    const auto* resizing = std::get_if<Resize>(&settings);
    return !is_backward && (resizing == nullptr || resizing->mode == nearest);
  }
};

/// Mostly positive, so that long sums do not cancel. One is NaN, which shows who reads it.
Values values_for(const TensorDesc& desc) {
  Random random{static_cast<std::uint64_t>(desc.elements())};
  Values values(static_cast<std::size_t>(desc.elements()));
  for (double& value : values) {
    value = is_floating(desc.type) ? static_cast<double>(between(random, -32, 96)) / 32
                                   : static_cast<double>(between(random, 0, 127));
  }
  if (is_floating(desc.type) && values.size() > 16 && random() % 2 == 0) {
    values[random() % values.size()] = std::nan("");
    values[random() % values.size()] = -0.0;
  }
  return values;
}

Values results(const Handle& handle, const Graph& graph, Engine engine = Engine::automatic) {
  const Plan plan = graph.build(handle, {.engine = engine});
  const Tensor input = graph.inputs().at(0);
  const Tensor output = graph.outputs().at(0);
  const TestTensor source{handle, input.desc(), values_for(input.desc())};
  const TestTensor result{handle, output.desc()};
  const TestTensor scratch{handle, {u8, {static_cast<std::int64_t>(plan.workspace_bytes())}}};
  plan.run({{input, source.data()}, {output, result.data()}},
           {scratch.data(), plan.workspace_bytes()});
  static_cast<void>(scratch.values());  // Checks its guard bands.
  return result.values();
}

void compare_resampled(const Handle& handle, const Resampled& problem) {
  const Graph graph = problem.graph();
  const Plan plan = graph.build(handle);
  SCOPED_TRACE(plan.explain());
  if (handle.device().kind != DeviceKind::cpu && !problem.kernel.empty()) {
    EXPECT_TRUE(plan.kernels().at(0).name.starts_with(problem.kernel)) << problem.kernel;
  }
  const Values actual = results(handle, graph);
  const Values expected = results(Handle{}, graph, Engine::reference);
  if (problem.only_moves()) return expect_identical(actual, expected);
  double largest = 4;
  for (const double value : expected) largest = std::fmax(largest, std::abs(value));
  expect_close(actual, expected, [&](std::size_t i) {
    return epsilon(problem.x.type) * std::abs(expected[i]) +
           32 * epsilon(wide_type(problem.x.type)) * largest;
  });
}

TensorDesc random_layout(Random& random, DType type, const Dims& extents) {
  const auto choice = extents.size() < 3 ? between(random, 1, 2) : between(random, 0, 2);
  if (choice == 2) return random_strides(random, type, extents);
  return choice == 0 ? last(type, extents) : TensorDesc{type, extents};
}

/// Sometimes y has a layout of its own.
Resampled with_random_result(Random& random, Resampled problem) {
  const Dims extents = problem.graph().outputs().at(0).desc().extents;
  if (random() % 3 == 0) problem.y = random_layout(random, problem.x.type, extents);
  problem.is_backward = is_floating(problem.x.type) && random() % 2 == 0;
  return problem;
}

Resampled random_resize(Random& random) {
  const auto rank = pick<std::int64_t>(random, {1, 2, 2, 2, 3});
  const std::int64_t longest = Dims{200, 24, 9}.at(rank - 1);
  Resize resize{.mode = static_cast<ResizeMode>(between(random, 0, 2)),
                .coordinates = static_cast<Coordinates>(between(random, 0, 6)),
                .rounding = static_cast<Rounding>(between(random, 0, 3)),
                .antialias = random() % 3 == 0,
                .cubic_a = pick<double>(random, {-0.75, -0.5}),
                .exclude_outside = random() % 2 == 0,
                .value = pick<double>(random, {0, 7}),
                .convention = static_cast<Convention>(between(random, 0, 1))};
  // Where it reads past the last pixel, what is left of a filter may sum to next to nothing.
  if (resize.coordinates == Coordinates::asymmetric ||
      resize.coordinates == Coordinates::tf_half_pixel_for_nn)
    resize.exclude_outside = false;
  Dims extents{random() % 32 == 0 ? 0 : between(random, 1, 2), pick<int>(random, {1, 3, 8, 21})};
  const bool has_scales = random() % 3 == 0;
  for (std::int64_t i = 0; i < rank; ++i) {
    const std::int64_t input = random() % 8 == 0 ? 1 : between(random, 1, longest);
    const std::int64_t output = pick<std::int64_t>(
        random, {1, input, 2 * input, between(random, 1, longest), between(random, 1, longest)});
    extents.push_back(input);
    resize.output.push_back(output);
    if (has_scales)
      resize.scales.push_back((static_cast<double>(output) + 0.3) / static_cast<double>(input));
    resize.crop_starts.push_back(pick<double>(random, {0, 0, 0, 0.25, -0.3, 0.9, -1e18}));
    resize.crop_ends.push_back(pick<double>(random, {1, 1, 1, 0.6, 1.4, 0.25, 1e18}));
  }
  const auto type = static_cast<DType>(between(random, 0, resize.mode == nearest ? 7 : 3));
  return with_random_result(random, {random_layout(random, type, extents), resize});
}

Resampled random_padding(Random& random) {
  const auto rank = pick<std::int64_t>(random, {0, 1, 2, 3, 4, 4, 4, 5, 8});
  const std::int64_t longest = Dims{1, 300, 40, 14, 9, 6, 0, 0, 2}.at(rank);
  Padding padding{.border = static_cast<Border>(between(random, 0, 3)),
                  .value = pick<double>(random, {0, 7}),
                  .crop_last = random() % 2 == 0};
  const std::int64_t least = padding.border == Border::constant && random() % 8 == 0 ? 0 : 1;
  Dims extents;
  for (std::int64_t i = 0; i < rank; ++i) {
    const std::int64_t input = between(random, least, longest);
    const bool is_padded = random() % (rank > 5 ? 3 : 2) == 0;
    const std::int64_t most = random() % 4 == 0 && rank <= 5 ? 2 * input + 1 : 2;
    const std::int64_t before =
        is_padded ? between(random, std::min(least - input, 0L) / 2, most) : 0;
    const std::int64_t left = input + std::min<std::int64_t>(before, 0);
    extents.push_back(input);
    padding.before.push_back(before);
    padding.after.push_back(is_padded ? between(random, std::max(least - left, -3L), most) : 0);
  }
  const auto type = static_cast<DType>(between(random, 0, random() % 4 == 0 ? 7 : 3));
  return with_random_result(random, {random_layout(random, type, extents), padding});
}

/// A stride that no element uses still calls for the kernels with 64-bit offsets.
TensorDesc far(TensorDesc desc) {
  desc.strides[0] = std::int64_t{1} << 40;
  return desc;
}

/// Some of the channels of a wider image, as in a concatenation.
TensorDesc part_of(TensorDesc whole, std::int64_t channels) {
  whole.extents[1] = channels;
  return whole;
}

std::vector<Resampled> resize_layers() {
  std::vector<Resampled> layers;
  const auto add = [&](const TensorDesc& x, Resize resize, const char* forward,
                       const char* backward, const std::optional<TensorDesc>& y = {}) {
    resize.convention = Convention::pytorch;
    layers.push_back({x, resize, false, y, forward});
    layers.push_back({x, resize, true, y, backward});
  };
  const char* const moves = "resize_nearest";
  const char* const grow = "resize_grow";
  const char* const walk = "resize_walk";
  const char* const staged = "resize_staged";
  const char* const general = "resize_general";
  for (const auto layout : {first, last}) {
    const char* const growing = layout == first ? grow : walk;
    add(layout(bf16, {2, 16, 10, 12}), {nearest, {20, 24}}, moves, staged,
        part_of(layout(bf16, {2, 24, 20, 24}), 16));
    add(layout(bf16, {1, 8, 9, 14}), {nearest, {18, 27}}, moves, staged);
    add(layout(bf16, {1, 21, 5, 8}), {linear, {40, 64}}, grow, staged);
    add(layout(bf16, {1, 136, 3, 24}),
        {.mode = linear, .output = {6, 48}, .coordinates = Coordinates::align_corners}, growing,
        staged);
    add(layout(bf16, {1, 8, 4, 5, 8}), {linear, {8, 10, 16}}, grow, staged);
    add(layout(bf16, {1, 8, 4, 5, 8}), {linear, {8, 6, 12}}, walk, staged);
    add(layout(bf16, {1, 3, 40, 64}),
        {.mode = linear, .output = {12, 16}, .antialias = true, .exclude_outside = true}, staged,
        walk);
    add(layout(bf16, {1, 3, 7, 12}), {cubic, {28, 48}}, grow, staged);
    add(layout(f32, {2, 8, 1, 1}), {linear, {33, 33}}, walk, staged);
  }
  add(first(f32, {1, 3, 6, 8}), {nearest, {12, 16}}, moves, staged);
  add(first(bf16, {1, 17, 4, 3}), {linear, {7, 6}}, walk, staged);
  add(first(bf16, {1, 1, 5, 128}), {cubic, {20, 512}}, grow, staged);
  // Several tiles across, strips down and teams in a block; and rows that are not in packs.
  add(first(bf16, {1, 2, 45, 520}), {linear, {100, 1144}}, grow, staged);
  add(last(f16, {2, 3, 9, 101}), {cubic, {70, 400}}, grow, staged);
  add(first(f32, {3, 2, 5, 3, 7}), {linear, {4, 9, 12}}, grow, staged);
  add(last(f32, {2, 37, 9, 8}), {nearest, {17, 16}}, moves, staged);
  add(last(f32, {1, 40, 12, 14}), {linear, {5, 7}}, staged, walk);
  // Its tile starts within a pack, and ends with the row.
  add(first(bf16, {1, 2, 6, 40}),
      {.mode = linear,
       .output = {3, 9},
       .coordinates = Coordinates::crop_and_resize,
       .crop_starts = {0, 0.24}},
      staged, walk);
  add(last(f32, {1, 3, 4, 2400}), {.mode = cubic, .output = {3, 1100}, .antialias = true}, staged,
      staged);
  add(first(f16, {1, 2, 3, 1300}), {cubic, {5, 2601}}, walk, staged);
  add(first(f64, {1, 3, 200, 60}), {linear, {2, 3}}, walk, walk);
  add(first(f32, {1, 2, 20000}), {.mode = cubic, .output = {1}, .antialias = true}, general, walk);
  add(far(last(f32, {1, 4, 6, 7})), {linear, {12, 14}}, "resize_walk<i64", "resize_staged<i64");
  add(far(first(f32, {1, 4, 6, 7})), {nearest, {12, 15}}, "resize_nearest<i64",
      "resize_staged<i64");
  add(far(first(f32, {1, 2, 9, 11})),
      {.mode = linear,
       .output = {7, 20},
       .coordinates = Coordinates::crop_and_resize,
       .crop_starts = {1.2, -0.1},
       .crop_ends = {0.1, 0.8},
       .value = -3},
      "resize_general<i64", "resize_general<i64");
  return layers;
}

/// Most of x's columns are no taps.
std::vector<Resampled> sparse_resizes() {
  std::vector<Resampled> layers;
  const auto add = [&](const TensorDesc& x, const Resize& resize) {
    for (const bool is_backward : {false, true}) layers.push_back({x, resize, is_backward});
  };
  for (const auto layout : {first, last}) {
    add(layout(f32, {2, 3, 20, 250}), {linear, {3, 9}});
    add(layout(bf16, {1, 75, 3, 160}), {cubic, {7, 3}});
    add(layout(f64, {2, 17, 700}), {nearest, {11}});
    for (const std::int64_t length : {27, 95, 4500})
      add(layout(f32, {1, 2, 9}), {nearest, {length}});
    add(layout(f32, {1, 2, 9}), {.mode = nearest,
                                 .output = {300},
                                 .coordinates = Coordinates::crop_and_resize,
                                 .crop_starts = {1.2},
                                 .crop_ends = {-0.3},
                                 .value = -3});
    add(part_of(layout(f16, {1, 20, 4, 5, 100}), 17), {linear, {2, 9, 4}});
    add(layout(f32, {1, 2, 9, 400}), {.mode = linear,
                                      .output = {7, 8},
                                      .coordinates = Coordinates::crop_and_resize,
                                      .crop_starts = {-0.3, 1.2},
                                      .crop_ends = {0.8, 0.1},
                                      .value = -3});
  }
  return layers;
}

std::vector<Resampled> padding_layers() {
  std::vector<Resampled> layers;
  const auto add = [&](const TensorDesc& x, const Padding& padding,
                       const std::optional<TensorDesc>& y = {}) {
    for (const bool is_backward : {false, true}) layers.push_back({x, padding, is_backward, y});
  };
  for (const auto layout : {first, last}) {
    add(layout(bf16, {2, 16, 20, 24}), {{0, 0, 1, 1}, {}, Border::reflect});
    add(layout(bf16, {1, 8, 3, 6, 40}), {{0, 0, 2, 1, 1}, {0, 0, 0, 1, 1}, Border::replicate});
    add(layout(f32, {2, 3, 9, 400}), {{0, 0, 4, -2}, {0, 0, 11, 3}, Border::circular});
    add(layout(f16, {2, 8, 7, 7}), {{0, 0, 0, 0}, {0, 0, 1, 1}, Border::constant, -1.5},
        part_of(layout(f16, {2, 24, 8, 8}), 8));
    add(far(layout(f32, {1, 4, 5, 6})), {{0, 0, 2, 2}, {}, Border::reflect});
  }
  add(last(f64, {1, 32, 300}), {{0, 0, 3}, {0, 0, 0}, Border::replicate});
  // Enough rows for several rounds, on a small GPU.
  add(first(bf16, {4, 16, 30, 14}), {{0, 0, 0, 1}});
  return layers;
}

/// y and dx for the last of many images, which are all the same. Backward reads y as dy.
std::vector<Values> last_results(const Handle& handle, Resampled problem, std::int64_t batch) {
  const auto with_batch = [](TensorDesc desc, std::int64_t images) {
    desc.extents[0] = images;
    return desc;
  };
  const TensorDesc x = problem.x;
  const TensorDesc y = problem.graph().outputs().at(0).desc();
  const TestTensor image{handle, x, values_for(x)};
  const Buffer all_y{handle, with_batch(y, batch).bytes()};
  const Buffer all_dx{handle, with_batch(x, batch).bytes()};
  const auto last_image = [&](void* from, const Buffer& to, const TensorDesc& one) {
    const Graph graph = problem.graph();
    const Plan plan = graph.build(handle);
    const Buffer workspace{handle, plan.workspace_bytes()};
    plan.run({{graph.inputs().at(0), from}, {graph.outputs().at(0), to.data()}}, workspace);
    const TestTensor copy{handle, one};
    handle.copy(copy.data(), static_cast<char*>(to.data()) + to.bytes() - one.bytes(), one.bytes());
    return copy.values();
  };
  problem.y = with_batch(y, batch);
  problem.x = with_batch(x, batch);
  problem.x.strides[0] = 0;
  const Values forward = last_image(image.data(), all_y, y);
  problem.x = with_batch(x, batch);
  problem.is_backward = true;
  return {forward, last_image(all_y.data(), all_dx, x)};
}

void check_past_32_bits(const Handle& handle) {
  for (const auto layout : {first, last}) {
    const TensorDesc x = layout(f16, {1, 8, 32, 32});
    for (const Resampled& problem :
         {Resampled{x, Resize{nearest, {64, 64}}}, Resampled{x, Resize{linear, {64, 64}}},
          Resampled{x, Padding{{0, 0, 16, 16}, {}, Border::reflect}}}) {
      const auto many = last_results(handle, problem, (1 << 16) + 1);
      const auto one = last_results(handle, problem, 1);
      for (const std::size_t i : {0, 1}) expect_identical(many[i], one[i]);
    }
  }
}

Case case_of(const Resampled& problem) {
  return {[=](const Handle& on) { compare_resampled(on, problem); },
          [=](const Handle& on) { return std::vector{problem.graph().build(on)}; },
          [=](const Handle& on) { return results(on, problem.graph()); }};
}

Source at_random(Resampled (*draw)(Random&)) {
  return [draw](Random& random, const Run& run, const Handle&) {
    Cases cases;
    while (std::ssize(cases) < run.count) cases.push_back(case_of(draw(random)));
    return cases;
  };
}

Source listed(std::vector<Resampled> (*list)()) {
  return [list](Random&, const Run&, const Handle&) {
    Cases cases;
    for (const Resampled& problem : list()) cases.push_back(case_of(problem));
    return cases;
  };
}

}  // namespace

Suites resampling_suites() {
  using namespace on;
  const std::vector<Run> any{{cpu, 150}, {full_32, 12}, {gpu, 60}, {fuzzer}};
  const std::vector<Run> layers{{cpu}, {tiny_64}, {gpu}, {sm_90a}, {.place = gfx942, .every = 7}};
  return {
      {"Resize", at_random(random_resize), any},
      {"ResizeLayers", listed(resize_layers), layers},
      {"ResizeSparsely", listed(sparse_resizes), {{cpu}}},
      {"ResampledPast32Bits", only(check_past_32_bits), {{gpu}}},
      {"Padding", at_random(random_padding), any},
      {"PaddingLayers", listed(padding_layers), layers},
  };
}

}  // namespace sailfin::testing
