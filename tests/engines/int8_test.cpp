// Every int8 kernel gives exactly what the reference does.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "emulation/recording_gpu.hpp"
#include "engines/exact_problems.hpp"
#include "engines/matrix_emulation.hpp"
#include "sailfin/quantization.hpp"
#include "support/gpu_handles.hpp"
#include "support/simd_targets.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using ::testing::HasSubstr;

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

TEST_P(Int8Gemm, HoldsTheLargestSum) {
  const Problem problem = largest_sums({1, 65536, 1}, {1, 65536, 1});
  EXPECT_EQ(problem.run(Handle{}, {.kernel = kernel}), Values{-255.0 * 128 * 65536});
}

INSTANTIATE_TEST_SUITE_P(, Int8Gemm,
                         ::testing::Values("int8_gemm", "int8_", "int8_vnni", "int8_amx",
                                           "emulated_int8_vnni", "emulated_int8_amx"),
                         Int8Gemm::name_of);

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

TEST_P(Int8Gemm, Requantizes) {
  Random random{8};
  for (int i = 0; i < 8; ++i) {
    Problem problem;
    const Layer layer{{2, 8, 5, 7}, {i < 6 ? 120 : 69, 8, 1, 3}};
    problem.graph.output(add_requantized(problem, random, layer, i % 2 == 1));
    problem.expect_exact(kernel);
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
