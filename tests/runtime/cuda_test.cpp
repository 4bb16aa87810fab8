// The CUDA runtime over whatever this machine has.
#include "runtime/cuda/cuda.hpp"

#include <thread>

#include "runtime/cuda/driver.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/sandbox.hpp"
#include "runtime/test_kernels.hpp"
#include "runtime/wrapper_checks.hpp"
#include "support/captured_graph.hpp"

namespace sailfin::testing {
namespace {

using namespace impl;
using ::testing::ElementsAre;

TEST(NoDriver, CountsNoDevicesAndSaysWhy) {
  if (SharedLibrary::open("libcuda.so.1")) GTEST_SKIP() << "this machine has an NVIDIA driver";
  const auto says_so = fails_with(Status::not_initialized, "no NVIDIA driver.*libcuda.so.1");
  EXPECT_EQ(cuda_device_count(), 0);
  EXPECT_THAT([] { open_cuda_device(0); }, says_so);
  EXPECT_THAT(cuda_driver_version, says_so);
}

class GpuRuntime : public ::testing::Test {
 protected:
  void SetUp() override {
    static const TemporaryFolder cache;
    setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
    if (cuda_device_count() == 0) GTEST_SKIP() << "needs an NVIDIA GPU";
    gpu = open_cuda_device(0);
  }

  std::vector<unsigned> add_one(unsigned threads = 2) {
    return run_kernel<unsigned>(*gpu, probe("add<1>"), {1, threads, 0}, {10, 20}, 2);
  }

  static const ::testing::TestResult& test_result() {
    return *::testing::UnitTest::GetInstance()->current_test_info()->result();
  }

  std::shared_ptr<Gpu> gpu;
};

TEST_F(GpuRuntime, RunsThreadsAndSharedMemory) { check_threads_and_shared_memory(*gpu); }
TEST_F(GpuRuntime, RunsBitWrappers) { check_bit_wrappers(*gpu); }
TEST_F(GpuRuntime, RunsArithmeticWrappers) { check_arithmetic_wrappers(*gpu); }

TEST_F(GpuRuntime, WorksFromAThreadWithNoContext) {
  std::thread{[&] {
    EXPECT_NO_THROW(EXPECT_THAT(add_one(), ElementsAre(11, 21)));
    cuda::Context context = this;
    cuda::driver().current_context(&context);
    EXPECT_EQ(context, nullptr);
  }}.join();
}

TEST_F(GpuRuntime, SurvivesAFailedAllocationCompileAndLaunch) {
  EXPECT_THAT([&] { gpu->allocate(std::size_t{1} << 40); },
              fails_with(Status::allocation_failed, "OUT_OF_MEMORY"));
  EXPECT_THAT([&] { load_one(*gpu, probe("absent")); },
              fails_with(Status::compile_failed, "absent"));
  EXPECT_THAT([&] { add_one(2048); }, fails_with(Status::execution_failed, "2048 threads"));
  EXPECT_THAT(add_one(), ElementsAre(11, 21));
}

TEST_F(GpuRuntime, LoadsAndLaunchesDuringACapture) {
  const DeviceArray<unsigned> word{*gpu, {1}};
  const sf::ProbeArguments arguments{.in = word.words(), .out = word.words()};
  EXPECT_FALSE(gpu->is_capturing(nullptr));
  const CapturedGraph graph{[&](void* stream) {
    EXPECT_TRUE(gpu->is_capturing(stream));
    launch(*gpu, load_one(*gpu, probe("add<20>")), {1, 1, 0}, arguments, stream);
    std::thread{[&] {
      EXPECT_NO_THROW(
          launch(*gpu, load_one(*gpu, probe("add<300>")), {1, 1, 0}, arguments, stream));
    }}.join();
  }};
  EXPECT_THAT(word.values(), ElementsAre(1));
  graph.replay();
  graph.replay();
  EXPECT_THAT(word.values(), ElementsAre(641));
}

TEST_F(GpuRuntime, AResetEndsTheOldGpuAndANewOneWorks) {
  // In a process of its own, whose other tests hold nothing on the device.
  const auto reset_twice = [&] {
    for (int round = 0; round < 2; ++round) {
      EXPECT_THAT(add_one(), ElementsAre(11, 21));
      gpu->bad_indices().prepare();
      const std::shared_ptr<Gpu> old = gpu;
      const GpuKernel stale = load_one(*old, probe("add<1>"));
      const auto expect_ended = [&] {
        EXPECT_TRUE(old->was_reset());
        EXPECT_NO_THROW(old->bad_indices().report_if_found(nullptr));
        EXPECT_THAT([&] { launch(*old, stale, {1, 1, 0}, sf::ProbeArguments{}); },
                    fails_with(Status::not_initialized, "has been reset"));
      };
      call_driver("cuDevicePrimaryCtxReset_v2", 0);
      expect_ended();
      gpu = open_cuda_device(0);
      EXPECT_THAT(add_one(), ElementsAre(11, 21));
      expect_ended();
    }
    for (int i = 0; i < test_result().total_part_count(); ++i)
      std::cerr << test_result().GetTestPartResult(i);
    std::exit(HasFailure() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(reset_twice(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sailfin::testing
