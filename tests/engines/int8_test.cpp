// Every int8 kernel gives exactly what the reference does.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <list>

#include "emulation/recording_gpu.hpp"
#include "engines/matrix_emulation.hpp"
#include "sailfin/quantization.hpp"
#include "support/convolution_cases.hpp"
#include "support/gpu_handles.hpp"
#include "support/simd_targets.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using ::testing::HasSubstr;
using Values = std::vector<double>;

/// A graph, and what its inputs hold.
struct Problem {
  Tensor input(const TensorDesc& desc, Values values) {
    inputs.emplace_back(graph.input("input", desc), std::move(values));
    return inputs.back().first;
  }

  /// Half of them are the type's least or greatest, whose pairs of products overflow 16 bits.
  /// Or else all but one in `small` are near the least, as after a ReLU.
  Tensor bytes(Random& random, const TensorDesc& desc, std::int64_t small = 1) {
    const int least = desc.type == DType::u8 ? 0 : -128;
    Values values(static_cast<std::size_t>(desc.elements()));
    for (double& value : values)
      value = least + static_cast<double>(
                          between(random, 1, small) > 1
                              ? between(random, 0, 64)
                              : std::clamp<std::int64_t>(between(random, -128, 383), 0, 255));
    return input(desc, std::move(values));
  }

  /// The first output.
  [[nodiscard]] Values run(const Handle& handle, const PlanOptions& options) const {
    const Plan plan = graph.build(handle, options);
    std::list<TestTensor> tensors;
    std::vector<Binding> bindings;
    for (const auto& [tensor, values] : inputs)
      bindings.emplace_back(tensor, tensors.emplace_back(handle, tensor.desc(), values).data());
    const Tensor y = graph.outputs().at(0);
    const TestTensor result{handle, y.desc()};
    bindings.emplace_back(y, result.data());
    const TestTensor workspace{handle,
                               {DType::u8, {static_cast<std::int64_t>(plan.workspace_bytes())}}};
    plan.run(bindings, {workspace.data(), plan.workspace_bytes()});
    std::ignore = workspace.values();  // It checks the guard bands.
    return result.values();
  }

  void expect_exact(const std::string& kernel) const {
    SCOPED_TRACE(graph.json());
    const Values expected = run(Handle{}, {.engine = Engine::reference});
    for_each_simd_target([&] {
      for (const int threads : {1, 5})
        expect_identical(run(with_threads(threads), {.kernel = kernel}), expected);
    });
  }

  Graph graph;
  std::vector<std::pair<Tensor, Values>> inputs;
};

struct Layer {
  Dims x;
  Dims w;
  Convolution conv{};
  bool is_channels_last = true;
};

int random_zero(Random& random, DType type) {
  return pick<int>(random, {0, 0, 9, 255, 128, 77}) - (type == DType::i8 ? 128 : 0);
}

Tensor add_layer(Problem& problem, Random& random, const Layer& layer) {
  const DType type = pick<DType>(random, {DType::u8, DType::i8});
  const Tensor x = problem.bytes(random,
                                 layer.is_channels_last ? TensorDesc::channels_last(type, layer.x)
                                                        : random_strides(random, type, layer.x),
                                 pick<std::int64_t>(random, {1, 30, 30, 1000}));
  const Tensor w = problem.bytes(random, random_strides(random, DType::i8, layer.w));
  return conv_int8(problem.graph, x, random_zero(random, type), w, layer.conv);
}

Layer random_layer(Random& random, std::int64_t groups, std::int64_t channels,
                   std::int64_t filters) {
  Layer layer{
      {between(random, 1, 2), groups * channels},
      {groups * filters, channels},
      {.groups = groups, .mode = pick<ConvMode>(random, {{}, {}, ConvMode::true_convolution})},
      between(random, 0, 2) > 0};
  const std::int64_t axes = between(random, 1, 3);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const std::int64_t window = between(random, 1, 6 - axes);
    const auto dilation = pick<std::int64_t>(random, {1, 1, 1, 2, 7});
    layer.w.push_back(window);
    layer.conv.dilation.push_back(dilation);
    layer.conv.stride.push_back(pick<std::int64_t>(random, {1, 1, 2, 5}));
    layer.conv.pad.push_back(between(random, 0, (window - 1) * dilation));
    layer.conv.pad_after.push_back(between(random, 0, 2));
    layer.x.push_back(
        (window - 1) * dilation - layer.conv.pad.back() +
        between(random, 1, std::array{150, 12, 3}.at(static_cast<std::size_t>(axes - 1))));
  }
  return layer;
}

void expect_exact_sums(Random& random, const Layer& layer, const std::string& kernel) {
  Problem problem;
  problem.graph.output(add_layer(problem, random, layer));
  problem.expect_exact(kernel);
}

class Int8Gemm : public emulation::Forced {};

TEST_P(Int8Gemm, SumsRandomLayersExactly) {
  Random random{1};
  for (int i = 0; i < (is_emulated() ? 30 : 60); ++i) {
    const Layer layer = random_layer(random, pick<std::int64_t>(random, {1, 1, 3}),
                                     pick<std::int64_t>(random, {2, 3, 8, 17, 40, 64, 72}),
                                     pick<std::int64_t>(random, {1, 5, 16, 33, 70}));
    expect_exact_sums(random, layer, kernel);
  }
}

/// Each of its products is 255 * -128.
Problem largest_sums(const Dims& x, const Dims& w) {
  Problem problem;
  const auto filled = [&](const TensorDesc& desc, double value) {
    return problem.input(desc, Values(static_cast<std::size_t>(desc.elements()), value));
  };
  const Tensor image = filled(TensorDesc::channels_last(DType::u8, x), 255);
  problem.graph.output(
      conv_int8(problem.graph, image, 0, filled({DType::i8, w}, -128), {.groups = x[1] / w[1]}));
  return problem;
}

TEST_P(Int8Gemm, HoldsTheLargestSum) {
  const Problem problem = largest_sums({1, 65536, 1}, {1, 65536, 1});
  EXPECT_EQ(problem.run(Handle{}, {.kernel = kernel}), Values{-255.0 * 128 * 65536});
}

INSTANTIATE_TEST_SUITE_P(, Int8Gemm,
                         ::testing::Values("int8_gemm", "int8_", "int8_vnni", "int8_amx",
                                           "emulated_int8_vnni", "emulated_int8_amx"),
                         Int8Gemm::name_of);

class Bf16Gemm : public emulation::Forced {
 protected:
  /// Against the reference on every target, and with the same bits on any number of threads.
  void check(ConvolutionCase problem) const {
    SCOPED_TRACE(describe(problem));
    const PlanOptions options{.kernel = kernel};
    int threads = 1;
    for_each_simd_target([&] {
      expect_matches_reference(with_threads(threads), problem, options);
      threads += 4;
    });
    problem.exact = false;
    expect_identical(convolution_results(with_threads(16), problem, options),
                     convolution_results(with_threads(1), problem, options));
  }

  /// Of every direction in turn, less those that the family refuses.
  [[nodiscard]] std::vector<ConvolutionCase> draw(int count, ConvolutionKnobs knobs) const {
    knobs.types = {DType::bf16};
    knobs.batches = {1, 2, 3};
    Random random{GetParam().size()};
    std::vector<ConvolutionCase> cases;
    for (int i = 0; i < (is_emulated() ? count : 5 * count); ++i) {
      const auto direction = static_cast<ConvDirection>(i % 3);
      ConvolutionCase& problem =
          cases.emplace_back(random_convolution_case(random, direction, knobs));
      if (direction == ConvDirection::dgrad) problem.convolution.accumulate = false;
      problem.packed_weights = direction != ConvDirection::wgrad && i % 4 == 0;
    }
    return cases;
  }
};

TEST_P(Bf16Gemm, SumsAnyGeometry) {
  for (const ConvolutionCase& problem : draw(90, {.groups = {1, 1, 1, 2, 7}, .positions = 80}))
    check(problem);
}

TEST_P(Bf16Gemm, SumsWholeAndPartialBlocks) {
  const Dims counts{16, 32, 33, 64, 70};
  for (const ConvolutionCase& problem : draw(60, {.groups = {1, 1, 2},
                                                  .group_channels = counts,
                                                  .group_filters = counts,
                                                  .windows = {1, 1, 2, 3},
                                                  .positions = 70}))
    check(problem);
}

TEST_P(Bf16Gemm, SumsLayersThatAreCutUp) {
  const auto layers = std::to_array<Layer>({
      {{2, 64, 16, 16}, {64, 64, 1, 1}},                      // Read in place.
      {{1, 32, 4, 128}, {32, 32, 1, 1}, {.stride = {2, 2}}},  // The same, with a stride.
      {{1, 2080, 3, 3}, {17, 2080, 3, 3}, {.pad = {1, 1}}},   // A few chunks at a time.
      {{1, 20, 4, 4}, {2080, 20, 3, 3}, {.stride = {2, 2}, .pad = {1, 1}}},
      {{3, 20, 37, 35}, {8, 20, 2, 2}, {.pad = {1, 1}}},  // Many boxes, and splits.
  });
  for (const Layer& layer : layers) {
    for (const auto layout : {TensorDesc::channels_last, TensorDesc::channels_first}) {
      for (const auto direction :
           {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
        ConvolutionCase problem{direction, layout(DType::bf16, layer.x),
                                layout(DType::bf16, layer.w), layer.conv};
        problem.x.alignment = 64;
        problem.bias = true;
        check(problem);
      }
    }
  }
}

TEST_P(Bf16Gemm, KeepsNanAndInfinityLocal) {
  for (const ConvolutionCase& problem : draw(60, {.groups = {1, 3, 7}, .positions = 60}))
    expect_non_finite_stays_local(with_threads(3), problem, {.kernel = kernel});
}

/// Small integers have exact sums in any order.
TEST_P(Bf16Gemm, RunsChains) {
  Random random{7};
  for (int i = 0; i < 16; ++i) {
    const Layer layer = random_layer(random, pick<std::int64_t>(random, {1, 1, 2}),
                                     pick<std::int64_t>(random, {1, 3, 70}),
                                     pick<std::int64_t>(random, {1, 17, 70}));
    Problem problem;
    Graph& graph = problem.graph;
    const auto small = [&](const Dims& extents) {
      const TensorDesc desc = layer.is_channels_last
                                  ? TensorDesc::channels_last(DType::bf16, extents)
                                  : random_strides(random, DType::bf16, extents);
      Values values(static_cast<std::size_t>(desc.elements()));
      for (double& value : values)
        value = static_cast<double>(between(random, 1, 9) * pick<int>(random, {-1, 1}));
      return problem.input(desc, values);
    };
    Graph forward;
    const Dims y = conv_fprop(forward, forward.input("x", {DType::bf16, layer.x}),
                              forward.input("w", {DType::bf16, layer.w}), layer.conv)
                       .desc()
                       .extents;
    const Tensor w = small(layer.w);
    const Tensor sums =
        i % 2 == 0 ? conv_fprop(graph, small(layer.x), w, layer.conv)
                   : conv_dgrad(graph, small(y), w, TensorDesc{DType::bf16, layer.x}, layer.conv);
    graph.output(add(graph, sums, small(sums.desc().extents)));
    problem.expect_exact(kernel);
    EXPECT_EQ(graph.build(Handle{}, {.kernel = kernel}).kernels().size(), 1U);
  }
}

TEST_P(Bf16Gemm, TakesSubnormalsForZero) {
  Problem problem;
  const Tensor x = problem.input({DType::bf16, {3, 1, 1}}, {0x1p-130, 0x1p-120, 1});
  const Tensor w = problem.input({DType::bf16, {2, 1, 1}}, {0x1p20, 0x1p-10});
  problem.graph.output(conv_fprop(problem.graph, x, w, {}));
  EXPECT_EQ(problem.run(Handle{}, {.kernel = kernel}),
            (Values{0, 0, 0x1p-100, 0, 0x1p20, 0x1p-10}));
}

INSTANTIATE_TEST_SUITE_P(, Bf16Gemm,
                         ::testing::Values("bf16_avx512", "bf16_amx", "emulated_bf16_avx512",
                                           "emulated_bf16_amx"),
                         Bf16Gemm::name_of);

TEST(MatrixInstructions, TakeTheLayersThatGainIfTheyArePermitted) {
  const auto kernels_of = [](const Dims& x, const Dims& w, int threads) {
    std::vector<std::string> names;
    for (const auto direction :
         {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
      const ConvolutionCase problem{direction,
                                    TensorDesc::channels_last(DType::bf16, x),
                                    {DType::bf16, w},
                                    {.groups = x[1] / w[1]}};
      names.push_back(plan_convolution(with_threads(threads), problem).kernels().at(0).name);
    }
    names.push_back(largest_sums(x, w).graph.build(with_threads(threads)).kernels().at(0).name);
    return names;
  };
  using ::testing::Each;
  const auto others = Each(::testing::Not(HasSubstr("conv_matrix")));
  const Dims image{1, 64, 28, 28};
  {
    const emulation::EmulatedInstructions present;
    for (const int threads : {1, 64}) {
      EXPECT_THAT(kernels_of(image, {64, 64, 3, 3}, threads), Each(HasSubstr("_amx>")));
      EXPECT_THAT(kernels_of(image, {64, 1, 5, 5}, threads), others);
    }
  }
  const emulation::EmulatedInstructions refused{[] { return false; }};
  EXPECT_THAT(kernels_of(image, {64, 64, 3, 3}, 1), others);
  const Problem problem = largest_sums({1, 64, 16}, {16, 64, 1});
  EXPECT_THAT([&] { std::ignore = problem.run(Handle{}, {.kernel = "conv_matrix"}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("lacks those instructions")));
}

TEST(MatrixInstructions, LeaveAThreadsTilesConfiguredAsTheyWere) {
  const emulation::EmulatedInstructions present;
  const emulation::TileConfiguration hosts{.palette = 1, .row_bytes = {8}, .rows = {3}};
  for (const auto& before : {hosts, emulation::TileConfiguration{}}) {
    emulation::tile_configuration() = before;
    std::ignore =
        largest_sums({1, 8, 1}, {1, 8, 1}).run(with_threads(1), {.kernel = "conv_matrix<int8_amx"});
    EXPECT_EQ(std::memcmp(&emulation::tile_configuration(), &before, sizeof before), 0);
  }
}

TEST(Int8Peeling, TakesOutJustWhatWouldOverflowSixteenBits) {
  if (!Handle{}.architecture().starts_with("AVX")) GTEST_SKIP() << "it needs AVX2";
  // Each pair of eight neighbours adds up to 256, and then to 257, among enough zeros.
  Values x;
  for (std::size_t i = 0; i < 128; ++i) {
    Values row(64);
    row[i % 8] = 128;
    row[i / 8 % 8] += i < 64 ? 127 + (i % 8 != i / 8 ? 1 : 0) : i % 8 != i / 8 % 8 ? 129 : 0;
    x.insert(x.end(), row.begin(), row.end());
  }
  Problem problem;
  const Tensor a = problem.input({DType::u8, {128, 64}}, x);
  const Tensor b = problem.input({DType::i8, {64, 1}}, Values(64, -128));
  problem.graph.output(matmul_int8(problem.graph, a, 0, b));
  expect_identical(problem.run(Handle{}, {.kernel = "conv<int8_peeled"}),
                   problem.run(Handle{}, {.engine = Engine::reference}));
}

TEST(Int8Depthwise, SumsRandomLayersExactly) {
  Random random{2};
  for (int i = 0; i < 60; ++i) {
    const Layer layer = random_layer(random, pick<std::int64_t>(random, {2, 7, 16, 24, 70}), 1, 1);
    expect_exact_sums(random, layer, "conv<int8_depthwise");
  }
}

TEST(Int8Depthwise, LeavesSumsThatF32CannotHoldToTheGemm) {
  largest_sums({1, 2, 512}, {2, 1, 512}).expect_exact("conv<int8_depthwise");
  largest_sums({1, 2, 1025}, {2, 1, 1025}).expect_exact("conv<int8_gemm");
}

TEST(Int8Winograd, SumsRandomLayersExactly) {
  Random random{3};
  for (int i = 0; i < 16; ++i) {
    const std::int64_t groups = between(random, 1, 2);
    const std::int64_t channels = 16 * between(random, 1, 2);
    const Layer layer{
        {between(random, 1, 2), groups * channels, between(random, 7, 17), between(random, 7, 17)},
        {groups * pick<std::int64_t>(random, {3, 16, 70}), channels, 3, 3},
        {.pad = {between(random, 0, 3), between(random, 0, 1)},
         .pad_after = {1, 1},
         .groups = groups}};
    expect_exact_sums(random, layer, "conv<int8_winograd");
  }
}

TEST(Int8Winograd, StopsWhereFourTimesASumCouldOverflow) {
  largest_sums({1, 1808, 6, 6}, {1, 1808, 3, 3}).expect_exact("conv<int8_winograd");
  largest_sums({1, 1840, 6, 6}, {1, 1840, 3, 3}).expect_exact("");
}

/// Scales are small multiples of powers of two, so that many results are ties.
Tensor add_requantized(Problem& problem, Random& random, const Layer& layer, bool has_residual) {
  Graph& graph = problem.graph;
  const Tensor sums = add_layer(problem, random, layer);
  const auto column = [&](double unit) {
    Values values(static_cast<std::size_t>(layer.w[0]));
    for (double& value : values) value = unit * static_cast<double>(between(random, -3, 9));
    if (between(random, 0, 3) == 0) values[1] = pick<double>(random, {NAN, HUGE_VAL, -0x1p100});
    return problem.input({DType::f32, {layer.w[0], 1, 1}}, values);
  };
  Tensor y = between(random, 0, 3) == 0
                 ? multiply(graph, sums, 0x1p-9)
                 : pointwise(graph, {Function::multiply_add}, {sums, column(0x1p-12), column(0.5)});
  const auto coding = [&] {
    const DType type = pick<DType>(random, {DType::u8, DType::i8});
    return std::pair{type, random_zero(random, type)};
  };
  const auto quantized = [&](Tensor x, DType type, int zero) {
    if (between(random, 0, 1) == 0) x = activate(graph, x, {Function::relu});
    return quantize(graph, x, pick<double>(random, {0.5, 0.75}), zero, type);
  };
  if (has_residual) {
    const auto [type, zero] = coding();
    const auto [other_type, other_zero] = coding();
    const Tensor other =
        problem.bytes(random, TensorDesc::channels_last(other_type, y.desc().extents));
    const Tensor own = dequantize(graph, quantize(graph, y, 0.5, zero, type), 0.3, zero);
    const Tensor added = dequantize(graph, other, 0.7, other_zero);
    y = between(random, 0, 1) == 0 ? add(graph, own, added) : add(graph, added, own);
  } else if (between(random, 0, 2) == 0) {
    const auto [type, zero] = coding();
    y = dequantize(graph, quantize(graph, y, 0.5, zero, type), 0.375, zero);
  } else if (between(random, 0, 1) == 0) {
    return quantize(graph, activate(graph, y, {Function::clip, -2.5, 6}), 0.125, 99, DType::u8);
  }
  const auto [type, zero] = coding();
  return quantized(y, type, zero);
}

TEST(Int8Epilogue, RequantizesInTheKernelAsTheReferenceDoes) {
  const std::vector<Layer> layers{{{2, 8, 5, 7}, {72, 8, 1, 1}},
                                  {{1, 16, 9, 7}, {69, 16, 3, 3}, {.pad = {1, 1}}},
                                  {{2, 24, 9, 7}, {24, 1, 3, 3}, {.stride = {2, 1}, .groups = 24}}};
  Random random{4};
  for (std::size_t i = 0; i < 48; ++i) {
    Problem problem;
    problem.graph.output(add_requantized(problem, random, layers[i % 3], i % 2 == 1));
    problem.expect_exact("");
    const std::vector<KernelInfo> kernels = problem.graph.build(Handle{}).kernels();
    ASSERT_EQ(kernels.size(), 1U);
    if (kernels[0].architecture.starts_with("AVX")) {
      EXPECT_THAT(kernels[0].name, HasSubstr("requantize"));
    }
  }
}

TEST(Int8Epilogue, RoundsTheNeighboursOfTiesAsADivisionDoes) {
  Random random{6};
  for (int i = 0; i < 100; ++i) {
    const float scale = i == 0 ? std::nextafter(1.0F, 0.0F)
                               : std::uniform_real_distribution<float>{0.01F, 0.04F}(random);
    Values biases;
    for (int step = 0; step < 256; ++step) {
      const float tie = (static_cast<float>(step) - 127.5F) * scale;
      biases.insert(biases.end(), {std::nextafter(tie, -9e9F), tie, std::nextafter(tie, 9e9F)});
    }
    Problem problem;
    const Tensor sums = add_layer(problem, random, {{1, 1, 1}, {768, 1, 1}});
    const Tensor y = pointwise(problem.graph, {Function::multiply_add},
                               {sums, 0.0, problem.input({DType::f32, {768, 1}}, biases)});
    problem.graph.output(quantize(problem.graph, y, scale, 0.0, DType::i8));
    expect_identical(problem.run(Handle{}, {}),
                     problem.run(Handle{}, {.engine = Engine::reference}));
  }
}

TEST(Int8Epilogue, RunsAnyOtherChain) {
  Random random{5};
  for (int i = 0; i < 20; ++i) {
    Problem problem;
    Graph& graph = problem.graph;
    const Tensor sums = add_layer(problem, random, random_layer(random, 1, 3, 67));
    const Dims extents = sums.desc().extents;
    const Tensor other = problem.bytes(random, random_strides(random, DType::i8, extents));
    const Tensor larger =
        pointwise(graph, {Function::maximum}, {multiply(graph, sums, 0x1p-8), other});
    graph.output(cast(graph, larger, random_strides(random, DType::u8, extents)));
    problem.expect_exact("");
    EXPECT_EQ(graph.build(Handle{}).kernels().size(), 1U);
  }
}

TEST(Int8Epilogue, TransposesShortRowsWithinTheWorkspace) {
  // Guard bands show no reads, so the workspace ends where memory does.
  constexpr std::size_t room = 1 << 20;
  auto* const pages =
      static_cast<std::byte*>(mmap(nullptr, 2 * room, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  ASSERT_EQ(mprotect(pages, room, PROT_READ | PROT_WRITE), 0);
  for (const std::int64_t groups : {1, 2}) {
    Graph graph;
    const Tensor x = graph.input("x", {DType::u8, {1, 2, 3}});
    const Tensor w = graph.input("w", {DType::i8, {2, 2 / groups, 1}});
    const Tensor y = graph.output(conv_int8(graph, x, 0, w, {.groups = groups}));
    for_each_simd_target([&] {
      const Handle cpu = with_threads(1);
      const Plan plan = graph.build(cpu);
      const TestTensor image{cpu, x.desc(), {1, 2, 3, 1, 2, 3}};
      const TestTensor weights{cpu, w.desc(), groups == 1 ? Values{1, 1, 1, 2} : Values{2, 3}};
      const TestTensor result{cpu, y.desc()};
      plan.run({{x, image.data()}, {w, weights.data()}, {y, result.data()}},
               {pages + room - plan.workspace_bytes(), plan.workspace_bytes()});
      expect_identical(result.values(), {2, 4, 6, 3, 6, 9});
    });
  }
  munmap(pages, 2 * room);
}

TEST(Int8, HasNoNegativeZeroWhereItNeverReachesMemory) {
  Problem problem;
  Graph& graph = problem.graph;
  const Tensor bytes = cast(graph, problem.input({DType::f32, {3}}, {-0.3, -0.0, 0.3}), DType::i8);
  graph.output(pointwise(graph, {Function::divide}, {1.0, bytes}));
  for_each_simd_target([&] { EXPECT_EQ(problem.run(Handle{}, {}), Values(3, HUGE_VAL)); });
}

TEST(Int8, IsRefusedOnAGpu) {
  const Handle gpu = handle_for(std::make_shared<RecordingGpu>());
  Graph casting;
  casting.output(cast(casting, casting.input("x", {DType::f32, {8}}), DType::u8));
  for (const Graph& graph : {casting, largest_sums({1, 4, 4}, {4, 4, 1}).graph}) {
    EXPECT_THAT([&] { std::ignore = graph.build(gpu); },
                ::testing::ThrowsMessage<Error>(HasSubstr("only the CPU takes integers")));
  }
}

}  // namespace
}  // namespace sailfin::testing
