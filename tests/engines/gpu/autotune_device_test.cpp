// Autotuning, mostly on a real device. Which kernel wins is not tested, since that is a matter of
// timing.
#include <gmock/gmock.h>

#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "api/graph_descriptors.hpp"
#include "emulation/recording_gpu.hpp"
#include "plan/autotune.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/cudnn.hpp"
#include "runtime/digest.hpp"
#include "runtime/sandbox.hpp"
#include "sailfin/sailfin.hpp"
#include "support/convolution_cases.hpp"
#include "support/gpu_handles.hpp"
#include "support/graph_cases.hpp"

namespace sailfin::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const TensorDesc x = TensorDesc::channels_last(DType::f16, {4, 64, 20, 20});
const TensorDesc w = TensorDesc::channels_last(DType::f16, {128, 64, 3, 3});

impl::Selection tune_on(std::shared_ptr<impl::Gpu> gpu, const std::string& name,
                        const impl::PlanOptions& options, const impl::KernelCache& records) {
  Graph graph;
  Graph::Node node = detail::convolution_node(graph, ConvDirection::fprop, {.name = name});
  node.read(SAILFIN_CONVOLUTION_X, graph.input("x", x));
  node.read(SAILFIN_CONVOLUTION_W, graph.input("w", w));
  node.write(SAILFIN_CONVOLUTION_Y, "y", std::nullopt);
  node.add();
  const auto& operation =
      static_cast<const impl::OperationDescriptor&>(*node.get()->target).operation();
  const impl::Device device{.kind = DeviceKind::cuda, .gpu = std::move(gpu)};
  return impl::autotune_kernel({*operation, device, options.allowances()}, options, records);
}

/// Runs nothing, but counts the waits for its stream that would also cover another thread's
/// kernels.
class SharedStream : public RecordingGpu {
 public:
  using RecordingGpu::RecordingGpu;

  void launch(impl::GpuKernel, impl::LaunchShape, std::span<const std::byte>, void*) override {
    {
      const std::scoped_lock lock{mutex_};
      launchers_.insert(std::this_thread::get_id());
    }
    std::this_thread::sleep_for(std::chrono::microseconds{100});
  }
  void synchronize(void*) override {
    const std::scoped_lock lock{mutex_};
    ++(launchers_.size() > 1 ? mixed_waits : own_waits);
    launchers_.clear();
  }
  void* allocate(std::size_t bytes) override { return new std::byte[bytes]; }
  void free(void* data) override { delete[] static_cast<std::byte*>(data); }
  void copy(void*, const void*, std::size_t, void*) override {}

  int own_waits = 0;
  int mixed_waits = 0;

 private:
  std::mutex mutex_;
  std::set<std::thread::id> launchers_;
};

TEST(Autotune, ThreadsTakeTurns) {
  const auto gpu = std::make_shared<SharedStream>();
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        const TemporaryFolder folder;
        tune_on(gpu, "", {.engine = Engine::gpu, .kernel_prefix = "conv_tiled"},
                impl::KernelCache{folder.path()});
      });
    }
  }
  EXPECT_GT(gpu->own_waits, 0);
  EXPECT_EQ(gpu->mixed_waits, 0);
}

/// Version 0.1.0 named its records by another hash.
TEST(Autotune, LeavesAnEarlierVersionsRecordAloneUntilTheCacheIsCleared) {
  const TemporaryFolder folder;
  const impl::KernelCache records{folder.path()};
  const auto tune = [&] {
    return tune_on(std::make_shared<SharedStream>(), "",
                   {.engine = Engine::gpu, .kernel_prefix = "conv_tiled"}, records)
        .explanation;
  };
  const auto read = [](const std::filesystem::path& file) {
    return (std::ostringstream{} << std::ifstream{file}.rdbuf()).str();
  };
  tune();
  const std::filesystem::path own = *std::filesystem::directory_iterator{folder.path()};
  std::string record = read(own);
  const std::string heading = record.substr(0, record.rfind('\n', record.size() - 2) + 1);
  EXPECT_EQ(own.filename(), impl::digest(heading) + ".tuning");

  const std::string version = sailfin_version();
  record.replace(record.find(version), version.size(), "0.1.0");
  const std::filesystem::path earlier = folder / "031a17cd6a71268d6b00ecb0d1541155.tuning";
  std::ofstream{earlier} << record;
  std::filesystem::remove(own);
  EXPECT_THAT(tune(), HasSubstr(" us"));
  EXPECT_THAT(tune(), HasSubstr("a tuning record names it"));
  impl::KernelCache{folder.path(), 1}.store("a kernel that overfills it", {});
  EXPECT_EQ(read(earlier), record);
  EXPECT_EQ(records.usage().bytes, record.size() + read(own).size());
  records.clear();
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

/// A convolution with a bias and an activation, and a pooling that has a prologue.
Graph fused_graph(Function activation) {
  Graph g;
  const Tensor y = conv_fprop(g, g.input("x", x), g.input("w", w), {});
  g.output(activate(g, add(g, y, g.input("bias", {DType::f16, {128, 1, 1}})), {activation}));
  g.output(pool(g, activate(g, g.input("other", x), {activation}), {.window = {3, 3}}).y);
  return g;
}

TEST(Autotune, KeepsFusionAndRemembersEachChainApart) {
  const TemporaryFolder folder;
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A process chooses its cache once.
  const auto tune_fused = [&] {
    setenv("SAILFIN_CACHE_DIR", folder.path().c_str(), 1);
    const Handle handle =
        handle_for(std::make_shared<SharedStream>(impl::describe_target("sm_80")));
    const auto tune = [&](Function activation) {
      return fused_graph(activation).build(handle, {.engine = Engine::gpu, .autotune = true});
    };
    const Plan plan = tune(Function::relu);
    EXPECT_EQ(plan.kernels().size(), 2) << plan.explain();
    EXPECT_THAT(plan.explain(), ::testing::ContainsRegex("passed over conv_tiled<[^:]*: [0-9.]+ us"
                                                         "|took conv_tiled<[^:]*: [0-9.]+ us"));
    EXPECT_THAT(plan.explain(), Not(HasSubstr("conv_general")));
    EXPECT_THAT(tune(Function::relu).explain(), Not(HasSubstr(" us")));
    EXPECT_THAT(tune(Function::tanh).explain(), Not(HasSubstr("a tuning record")));
    std::filesystem::remove_all(folder.path());
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(tune_fused(), ::testing::ExitedWithCode(0), "");
}

class GpuAutotune : public ::testing::Test {
 protected:
  void SetUp() override { SAILFIN_NEED_GPU(); }

  [[nodiscard]] impl::Selection tune(const std::string& name,
                                     impl::PlanOptions options = {}) const {
    return tune_on(impl::open_cuda_device(0), name, options, records);
  }

  [[nodiscard]] std::filesystem::path only_record() const {
    const std::vector<std::filesystem::path> files{
        std::filesystem::directory_iterator{folder.path()}, {}};
    EXPECT_EQ(files.size(), 1);
    return files.at(0);
  }

  void replace_winner(const std::string& line) const {
    std::string record = (std::ostringstream{} << std::ifstream{only_record()}.rdbuf()).str();
    EXPECT_TRUE(record.starts_with("sailfin tuning 1\n"));
    record.erase(record.rfind('\n', record.size() - 2) + 1);
    std::ofstream{only_record()} << record << line;
  }

  TemporaryFolder folder;
  impl::KernelCache records{folder.path()};
};

TEST_F(GpuAutotune, TimesEveryEngineOnceAndRemembers) {
  const impl::Selection first = tune("one");
  for (const char* kernel : {"conv_tiled<64x64>: ", "conv_tiled<128x128>: ", "conv_general<1x1>: "})
    EXPECT_THAT(first.explanation, HasSubstr(kernel));
  EXPECT_EQ(first.explanation.find("cudnn_conv") != std::string::npos,
            impl::cuda::cudnn_absence().empty());
  const impl::Selection second = tune("another");
  EXPECT_THAT(second.explanation, HasSubstr("a tuning record names it"));
  EXPECT_EQ(second.kernel.name, first.kernel.name);

  replace_winner("gpu conv_tiled<64x64>\n");
  EXPECT_EQ(tune("one").kernel.name, "conv_tiled<64x64>");
  for (const char* damaged : {"gpu conv_unknown\n", "gpu conv_til", ""}) {
    replace_winner(damaged);
    EXPECT_THAT(tune("one").explanation, HasSubstr(" us")) << damaged;
  }
  records.clear();
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(GpuAutotune, RemembersCudnnsChoice) {
  if (const auto absence = impl::cuda::cudnn_absence(); !absence.empty()) GTEST_SKIP() << absence;
  const std::string winner = tune("", {.engine = Engine::cudnn}).kernel.name;
  const impl::Selection again = tune("", {.engine = Engine::cudnn});
  EXPECT_THAT(again.explanation, HasSubstr(winner + ": a tuning record"));
}

TEST_F(GpuAutotune, ADryRunTimesNothing) {
  EXPECT_EQ(tune("", {.dry_run = true}).explanation, "");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(GpuAutotune, TunedPlansAreRight) {
  for (const auto direction : {ConvDirection::fprop, ConvDirection::dgrad, ConvDirection::wgrad}) {
    expect_matches_reference(Handle{Device::cuda()}, {direction, x, w}, {.autotune = true});
  }
}

TEST_F(GpuAutotune, TunedChainsStayFusedAndAreRight) {
  using Tensors = GraphCase::Tensors;
  GraphCase c;
  const std::size_t y = c.apply({c.input(x), c.input(w)}, [](Graph& g, const Tensors& t) {
    return Tensors{conv_fprop(g, t[0], t[1], {})};
  });
  const std::size_t sum = c.apply({y, c.input(c.desc(y))}, [](Graph& g, const Tensors& t) {
    return Tensors{add(g, t[0], t[1])};
  });
  c.apply({sum}, [](Graph& g, const Tensors& t) { return Tensors{activate(g, t[0], {})}; });
  const Handle handle{Device::cuda()};
  const PlanOptions tuned{.autotune = true};
  EXPECT_EQ(c.kernels(handle, tuned).size(), 1);
  c.check(handle, tuned);
}

}  // namespace
}  // namespace sailfin::testing
