// Resize and padding against known values, on the reference and CPU engines; their checks; and the
// pads that convolutions absorb.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "runtime/fails_with.hpp"
#include "support/graph_cases.hpp"

namespace sailfin::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;
using ::testing::Pointwise;

class Resampled : public ::testing::TestWithParam<Engine> {
 protected:
  using Values = std::vector<double>;

  static Values counting(std::size_t count) {
    Values values(count);
    std::iota(values.begin(), values.end(), 0);
    return values;
  }

  void run(Graph& graph, const Tensor& x, const Tensor& y, void* from, void* to) const {
    graph.output(y);
    const Plan plan = graph.build(cpu_, {.engine = GetParam()});
    plan.run({{x, from}, {y, to}}, Buffer{cpu_, plan.workspace_bytes()});
  }

  /// Of one row.
  template <class Settings>
  [[nodiscard]] Values applied(const Values& row, const Settings& settings) const {
    Graph graph;
    const Tensor x = graph.input("x", {DType::f32, {1, 1, std::ssize(row)}});
    const Tensor y = add(graph, x, settings);
    const TestTensor source{cpu_, x.desc(), row};
    const TestTensor result{cpu_, y.desc()};
    run(graph, x, y, source.data(), result.data());
    return result.values();
  }

  static Tensor add(Graph& graph, const Tensor& x, const Resize& how) {
    return resize(graph, x, how);
  }
  static Tensor add(Graph& graph, const Tensor& x, const Padding& how) {
    return pad(graph, x, how);
  }

 private:
  Handle cpu_;
};

TEST_P(Resampled, EachConventionPicksItsOwnPixel) {
  // 4.5 / 0.3 - 0.5 is a tie that f32 just misses.
  EXPECT_THAT(applied(counting(20), Resize{.output = {6}, .rounding = Rounding::half_up}),
              ElementsAre(1, 5, 8, 11, 15, 18));
  // Element 41 lies at exactly 1, but 41 times the f32 step is below that.
  Resize plain{.output = {82}, .coordinates = Coordinates::asymmetric, .rounding = Rounding::down};
  EXPECT_EQ(applied(counting(2), plain).at(41), 1);
  plain.convention = Convention::pytorch;
  EXPECT_EQ(applied(counting(2), plain).at(41), 0);
}

TEST_P(Resampled, AFractionalScaleIsKept) {
  Values expected = counting(8);
  for (double& each : expected) each = std::clamp((each + 0.5) / 1.7 - 0.5, 0.0, 4.0);
  EXPECT_THAT(applied(counting(5), Resize{.mode = ResizeMode::linear, .scales = {1.7}}),
              Pointwise(DoubleNear(1e-6), expected));
}

TEST_P(Resampled, OnePixelLiesWhereTheCoordinatesSay) {
  const auto pixel = [&](Coordinates coordinates) {
    return applied({3, 5, 9, 17}, Resize{ResizeMode::linear, {1}, {}, coordinates});
  };
  EXPECT_THAT(pixel(Coordinates::half_pixel), ElementsAre(7));
  EXPECT_THAT(pixel(Coordinates::pytorch_half_pixel), ElementsAre(3));
  EXPECT_THAT(pixel(Coordinates::align_corners), ElementsAre(3));
}

TEST_P(Resampled, AnAntialiasedFilterDropsOrRepeatsTheBorder) {
  const Values row{0, 7, 14, 21, 28, 35};
  Resize halving{.mode = ResizeMode::linear, .output = {3}, .antialias = true};
  EXPECT_THAT(applied(row, halving), Pointwise(DoubleNear(1e-5), {4.375, 17.5, 30.625}));
  halving.exclude_outside = true;
  EXPECT_THAT(applied(row, halving), Pointwise(DoubleNear(1e-5), {5.0, 17.5, 30.0}));
}

TEST_P(Resampled, AnInfinityReachesOnlyThoseWhoReadIt) {
  // The first result reads the second pixel with a weight of zero, as in PyTorch.
  EXPECT_THAT(applied({1, INFINITY, 2, 2}, Resize{ResizeMode::linear, {8}}),
              ElementsAre(IsNan(), INFINITY, INFINITY, INFINITY, INFINITY, 2, 2, 2));
  EXPECT_THAT(applied({1, INFINITY, 2}, Resize{ResizeMode::cubic, {3}}),
              ElementsAre(1, INFINITY, 2));
}

TEST_P(Resampled, BordersGoOnAsNumPysDo) {
  const auto padded = [&](Border border) {
    return applied({1, 2, 3}, Padding{{0, 0, 5}, {0, 0, 4}, border, 9});
  };
  EXPECT_THAT(padded(Border::constant), ElementsAre(9, 9, 9, 9, 9, 1, 2, 3, 9, 9, 9, 9));
  EXPECT_THAT(padded(Border::reflect), ElementsAre(2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3));
  EXPECT_THAT(padded(Border::replicate), ElementsAre(1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3));
  EXPECT_THAT(padded(Border::circular), ElementsAre(2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1));
}

TEST_P(Resampled, CroppingComesFirstOrLast) {
  Padding padding{{0, 0, -2}, {0, 0, 3}, Border::reflect};
  EXPECT_THAT(applied({1, 2, 3, 4, 5}, padding), ElementsAre(3, 4, 5, 4, 3, 4));
  padding.crop_last = true;
  EXPECT_THAT(applied({1, 2, 3, 4, 5}, padding), ElementsAre(3, 4, 5, 4, 3, 2));
}

TEST_P(Resampled, MovingKeepsBits) {
  // A signalling NaN with a payload, which no double holds as an integer.
  constexpr std::uint64_t odd = 0x7FF0'0000'0000'0123;
  for (const DType type : {DType::f64, DType::i64}) {
    alignas(16) std::array<std::uint64_t, 2> from{odd, 1};
    alignas(16) std::array<std::uint64_t, 6> to{};
    Graph graph;
    const Tensor x = graph.input("x", {type, {1, 1, 2}});
    const Tensor y =
        pad(graph, resize(graph, x, {.scales = {2}}), {{0, 0, 1}, {}, Border::circular});
    run(graph, x, y, from.data(), to.data());
    EXPECT_THAT(to, ElementsAre(1, odd, odd, 1, 1, odd));
  }
}

INSTANTIATE_TEST_SUITE_P(, Resampled, ::testing::Values(Engine::reference, Engine::cpu),
                         [](const auto& each) { return std::string{name(each.param)}; });

TEST(ResampledChecks, SayWhatIsWrong) {
  Graph graph;
  const Tensor x = graph.input("x", {DType::f32, {1, 2, 4, 5}});
  const Tensor bytes = graph.input("bytes", {DType::u8, {1, 2, 4, 5}});
  const auto bad = [](const char* text) { return fails_with(Status::bad_argument, text); };
  EXPECT_THAT([&] { resize(graph, x, {}); }, bad("set output, scales or both"));
  EXPECT_THAT([&] { resize(graph, x, {.scales = {2}}); }, bad("scales has 1 values"));
  EXPECT_THAT([&] { resize(graph, x, {.scales = {2, NAN}}); }, bad("scales holds nan"));
  EXPECT_THAT([&] { resize(graph, x, {.scales = {2, 0.1}}); }, bad("axis 1 has no output"));
  EXPECT_THAT([&] { resize(graph, x, {.scales = {1e9, 1}}); },
              bad("has extent 4000000000; the limit"));
  EXPECT_THAT([&] { resize(graph, bytes, {ResizeMode::linear, {8, 8}}); },
              fails_with(Status::not_supported, "expected a float"));
  EXPECT_THAT([&] { resize_backward(graph, x, {.scales = {2, 2}}, x.desc()); },
              bad("dy has extents .*; expected .1, 2, 8, 10"));
  EXPECT_THAT([&] { pad(graph, x, {{1, 1}}); }, bad("the input has 4 axes"));
  EXPECT_THAT([&] { pad(graph, x, {{0, 0, 0, -3}}); }, bad("too little for amounts of -3 and -3"));
  EXPECT_THAT([&] { pad(graph, x, {{0, 0, 0, INT64_MAX}}); }, bad("the limit on an amount"));
  EXPECT_THAT([&] { pad(graph, x, {{0, 0, 0, -5}, {0, 0, 0, 2}, Border::reflect}); },
              bad("nothing to make a border from"));
  EXPECT_THAT([&] { pad(graph, bytes, {.value = 256}); }, bad("which u8 cannot hold"));
}

TEST(ResampledChecks, JsonHoldsScalesAndAValueThatIsNan) {
  Graph graph;
  const Tensor y = resize(graph, graph.input("x", {DType::f32, {1, 1, 4}}), {.scales = {1.7}});
  graph.output(pad(graph, y, {.before = {0, 0, 1}, .value = NAN}));
  EXPECT_THAT(graph.json(), ::testing::HasSubstr(R"("scales":[1.7])"));
  EXPECT_THAT(graph.json(), ::testing::HasSubstr(R"("value":"nan")"));
  EXPECT_EQ(Graph::from_json(graph.json()).json(), graph.json());
}

TEST(ResampledGraphs, WriteStraightIntoAConcatenation) {
  using Tensors = GraphCase::Tensors;
  GraphCase c;
  const std::size_t x = c.input(TensorDesc::channels_last(DType::f32, {2, 4, 3, 3}));
  const std::size_t large = c.apply({x}, [](Graph& g, const Tensors& t) {
    return Tensors{resize(g, t[0], {ResizeMode::linear, {5, 5}})};
  });
  const std::size_t padded = c.apply(
      {x}, [](Graph& g, const Tensors& t) { return Tensors{pad(g, t[0], {{0, 0, 1, 1}})}; });
  c.apply({large, padded},
          [](Graph& g, const Tensors& t) { return Tensors{concatenate(g, t, 1)}; });
  c.check(Handle{});
  EXPECT_EQ(c.kernels(Handle{}).size(), 2);
}

/// A padded convolution in all three directions. Returns how many of its two pads need a kernel.
std::int64_t pads_left(const Padding& padding, const Convolution& conv, bool crops_forward = false,
                       bool keeps_padded = false) {
  using Tensors = GraphCase::Tensors;
  Padding crop = padding;
  for (Dims* amounts : {&crop.before, &crop.after})
    std::ranges::transform(*amounts, amounts->begin(), std::negate{});
  GraphCase c;
  const std::size_t padded =
      c.apply({c.input({DType::f32, {2, 4, 9, 8}})},
              [=](Graph& g, const Tensors& t) { return Tensors{pad(g, t[0], padding)}; });
  if (keeps_padded) c.keep(padded);
  const TensorDesc wide = c.desc(padded);
  const TensorDesc filters{DType::f32, {5, wide.extents[1], 3, 3}};
  const std::size_t w = c.input(filters);
  const std::size_t y = c.apply({padded, w}, [=](Graph& g, const Tensors& t) {
    return Tensors{conv_fprop(g, t[0], t[1], conv)};
  });
  c.apply({y, padded}, [=](Graph& g, const Tensors& t) {
    return Tensors{conv_wgrad(g, t[0], t[1], filters, conv).dw};
  });
  const std::size_t dx = c.apply({y, w}, [=](Graph& g, const Tensors& t) {
    return Tensors{conv_dgrad(g, t[0], t[1], wide, conv)};
  });
  c.apply({dx}, [=](Graph& g, const Tensors& t) {
    return Tensors{crops_forward ? pad(g, t[0], crop) : pad_backward(g, t[0], padding)};
  });
  c.check(Handle{});
  return std::ranges::count_if(c.kernels(Handle{}),
                               [](const std::string& name) { return name.starts_with("pad"); });
}

TEST(MeltedPads, AreThoseOfZerosThatOnlyConvolutionsSee) {
  const Padding same{{0, 0, 0, 1}, {0, 0, 1, 1}};
  EXPECT_EQ(pads_left(same, {.stride = {2, 2}}), 0);
  EXPECT_EQ(pads_left(same, {.pad = {1, 0}}, true), 0);
  EXPECT_EQ(pads_left(same, {.auto_pad = AutoPad::same_upper}), 0);
  EXPECT_EQ(pads_left(same, {}, false, true), 1);
  EXPECT_EQ(pads_left({same.before, same.after, Border::constant, 1}, {}), 1);
  EXPECT_EQ(pads_left({same.before, same.after, Border::reflect}, {}), 2);
  EXPECT_EQ(pads_left({{0, 1, 1, 1}}, {}), 2);
  EXPECT_EQ(pads_left({{0, 0, -1, 1}}, {}, true), 2);
  EXPECT_EQ(pads_left({{0, 0, 3, 3}}, {}), 2);
}

}  // namespace
}  // namespace sailfin::testing
