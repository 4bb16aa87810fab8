// What the emulated TMA, mbarriers and wgmma catch. The engine's kernels show that they are right.
#include "core/half.hpp"
#include "emulation/emulated_gpu.hpp"
#include "emulation/grid.hpp"
#include "emulation/host_compiler.hpp"
#include "emulation/pipeline_probe.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/test_kernels.hpp"

namespace sailfin::testing {
namespace {

using impl::TensorMapSpec;

class EmulatedHopper : public ::testing::Test {
 protected:
  static constexpr int depth = 64;
  static constexpr int rows = 64;

  static impl::KernelRequest pipeline(const std::string& mistake,
                                      const std::string& name = "pipeline") {
    static const std::vector<impl::SourceFile> sources = [] {
      std::vector files(impl::gpu::kernel_sources().begin(), impl::gpu::kernel_sources().end());
      for (const impl::SourceFile& file : emulation_headers()) {
        if (file.name.starts_with("pipeline_probe")) files.push_back(file);
      }
      return files;
    }();
    return {sources, "pipeline_probe.cu", "sf::probe::" + name + "<sf::probe::" + mistake + ">"};
  }

  static float element(int step, int line, int k) {
    return static_cast<float>((step * 5 + line * line + k * (line + 3)) % 7 - 3);
  }

  static std::vector<float> products(int steps) {
    std::vector<float> sums;
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < sf::probe::columns; ++column) {
        float& sum = sums.emplace_back();
        for (int i = 0; i < steps * depth; ++i) {
          sum += element(i / depth, sf::probe::first_line + row, i % depth) *
                 element(i / depth, column, i % depth);
        }
      }
    }
    return sums;
  }

  std::vector<float> run(const std::string& mistake) {
    using sf::probe::columns, sf::probe::step_lines, sf::probe::steps;
    std::vector<impl::BFloat> lines;
    for (int i = 0; i < steps * step_lines * depth; ++i) {
      lines.push_back(
          impl::BFloat::round(element(i / depth / step_lines, i / depth % step_lines, i % depth)));
    }
    std::vector<float> result(std::size_t{rows} * columns);
    sf::probe::Arguments a{};
    gpu.encode_tensor_map({.rank = 4,
                           .extents = {depth, step_lines, steps, 1},
                           .stride_bytes = {128, 128ULL * step_lines, 16},
                           .box = {depth, step_lines, 1, 1}},
                          lines.data(), a.lines);
    gpu.encode_tensor_map({.element = TensorMapSpec::Element::f32,
                           .rank = 2,
                           .extents = {columns, rows},
                           .stride_bytes = {columns * sizeof(float)},
                           .box = {32, rows}},
                          result.data(), a.result);
    gpu.launch(load_one(gpu, pipeline(mistake)), {1, 160, sf::probe::shared_bytes},
               std::as_bytes(std::span{&a, 1}), nullptr);
    return result;
  }

  EmulatedGpu gpu{32};
};

TEST_F(EmulatedHopper, AddsToSumsOnlyAtTheWait) {
  EXPECT_EQ(run("none"), products(2));
  EXPECT_EQ(run("skips_the_last_wgmma_wait"), products(1));
}

TEST_F(EmulatedHopper, CatchesMistakesInAPipeline) {
  const std::map<std::string, std::string> reports{
      {"expects_too_much",
       "deadlock.*warp 3: 32 lanes wait for mbarrier 0 at .*pipeline_probe.cu.*"
       "mbarrier 0: phase 0 lacks 0 of 1 arrivals, and 128 bytes"},
      {"expects_too_little", "deadlock.* -128 bytes"},
      {"skips_the_load_wait", "which a copy is filling"},
      {"releases_early", "which a copy is filling"},
      {"skips_the_fence", "with no fence for the async proxy"},
      {"miscounts_the_barrier", "warp 0: has left.*warp 4: 1 lanes wait for barrier 1"},
      {"reuses_the_staging", "changed meanwhile"},
      {"skips_the_store_wait", "ends before thread 128's bulk store is read"}};
  std::vector<impl::KernelRequest> requests;
  for (const auto& [mistake, report] : reports) requests.push_back(pipeline(mistake));
  gpu.load(requests);
  for (const auto& each : reports)
    EXPECT_THAT([&] { run(each.first); }, fails_with(Status::execution_failed, each.second));
}

TEST_F(EmulatedHopper, RunsAClusterTogether) {
  alignas(16) std::array<float, 4> lines{10, 20, 30, 40};
  std::array<float, 4> sums{};
  sf::probe::Arguments a{};
  a.sums = sums.data();
  gpu.encode_tensor_map({.element = TensorMapSpec::Element::f32,
                         .rank = 4,
                         .extents = {4, 1, 1, 1},
                         .stride_bytes = {16, 16, 16},
                         .box = {32, sf::probe::step_lines, 1, 1}},
                        lines.data(), a.lines);
  const std::array requests{pipeline("none", "pair"), pipeline("skips_the_first_meeting", "pair"),
                            pipeline("skips_the_load_wait", "pair"),
                            pipeline("skips_the_last_meeting", "pair")};
  const std::vector<sf::host::Kernel> kernels = host_kernels(requests, 32);
  const auto run_pairs = [&](std::size_t kernel, unsigned blocks = 6) {
    run_grid(kernels.at(kernel), {blocks, 32, sf::probe::shared_bytes}, 32, &a, 2);
  };
  run_pairs(0);
  EXPECT_THAT(sums, ::testing::ElementsAre(21, 42, 63, 84));
  EXPECT_THAT([&] { run_pairs(0, 3); }, fails_with(Status::execution_failed, "in clusters of 2"));
  EXPECT_THAT([&] { run_pairs(1); },
              fails_with(Status::execution_failed, "before any cluster barrier"));
  EXPECT_THAT([&] { run_pairs(2); },
              fails_with(Status::execution_failed, "1024 of rank 1, which a copy is filling"));
  EXPECT_THAT([&] { run_pairs(3); },
              fails_with(Status::execution_failed, "rank 1, which has ended"));
}

TEST_F(EmulatedHopper, RefusesTensorMapsAsTheDriverWould) {
  alignas(64) std::array<char, 256> memory{};
  const auto encode = [&](const auto& change, std::size_t offset = 0) {
    TensorMapSpec spec{.rank = 4,
                       .extents = {64, 5, 5, 1},
                       .stride_bytes = {128, 640, 3200},
                       .box = {64},
                       .pixels = 1024,
                       .lower_corner = {-128, 0},
                       .upper_corner = {127, -4}};
    change(spec);
    gpu.encode_tensor_map(spec, &memory[offset], memory.data());
  };
  const auto expect_refused = [&](const char* what, void (*change)(TensorMapSpec&)) {
    EXPECT_THAT([&] { encode(change); }, fails_with(Status::execution_failed, what));
  };
  encode([](TensorMapSpec&) {});
  EXPECT_THAT([&] { encode([](TensorMapSpec&) {}, 8); },
              fails_with(Status::execution_failed, "tensor's address"));
  expect_refused("rank is 2", [](TensorMapSpec& spec) { spec.rank = 2; });
  expect_refused("extent is 0", [](TensorMapSpec& spec) { spec.extents[3] = 0; });
  expect_refused("stride is 136", [](TensorMapSpec& spec) { spec.stride_bytes[0] = 136; });
  expect_refused("element stride is 9", [](TensorMapSpec& spec) { spec.steps[1] = 9; });
  expect_refused("size is 256", [](TensorMapSpec& spec) { spec.box[0] = 128; });
  expect_refused("pixels is 1025", [](TensorMapSpec& spec) { ++spec.pixels; });
  expect_refused("lower corner", [](TensorMapSpec& spec) { --spec.lower_corner[0]; });
  expect_refused("upper corner", [](TensorMapSpec& spec) { ++spec.upper_corner[0]; });
  expect_refused("between corners", [](TensorMapSpec& spec) { --spec.upper_corner[1]; });
  expect_refused("box is 257", [](TensorMapSpec& spec) {
    spec.pixels = 0;
    spec.box = {64, 257, 1, 1};
  });
}

}  // namespace
}  // namespace sailfin::testing
