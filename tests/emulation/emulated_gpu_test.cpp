#include "emulation/emulated_gpu.hpp"

#include <numeric>
#include <thread>

#include "runtime/fails_with.hpp"
#include "runtime/test_kernels.hpp"
#include "runtime/wrapper_checks.hpp"

namespace sailfin::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::Ne;

class Emulator : public ::testing::TestWithParam<int> {
 protected:
  /// Runs blocks of 256 threads, each with a word of input, of output and of shared memory.
  std::vector<unsigned> run_fault(const std::string& name, unsigned blocks = 1) {
    const std::vector<unsigned> input(std::size_t{blocks} * 256);
    return run_kernel(gpu, {test_kernel_sources(), "faults.cu", "sf::faults::" + name},
                      {blocks, 256, 1024}, input, input.size());
  }

  void expect_fault(const std::string& name, const std::string& pattern) {
    EXPECT_THAT([&] { run_fault(name); },
                fails_with(Status::execution_failed, name + ": block 0: .*" + pattern));
  }

  EmulatedGpu gpu{GetParam()};
};

TEST_P(Emulator, RunsThreadsAndSharedMemory) { check_threads_and_shared_memory(gpu); }
TEST_P(Emulator, RunsBitWrappers) { check_bit_wrappers(gpu); }
TEST_P(Emulator, RunsArithmeticWrappers) { check_arithmetic_wrappers(gpu); }

TEST_P(Emulator, HasPairsAtOneWidthOnly) {
  const auto out = run_kernel<unsigned>(gpu, probe("bit_wrappers"), {1, 1, 0}, {0, 0, 0}, 8);
  EXPECT_EQ(out[5], GetParam() == 32 ? 1 : 0);
}

TEST_P(Emulator, RunsThousandsOfBlocksFromSeveralThreads) {
  constexpr unsigned blocks = 2000;
  const auto sum = [&] {
    const std::vector<unsigned> ones(std::size_t{blocks} * 256, 1);
    EXPECT_THAT(run_kernel(gpu, probe("block_sum<256>"), {blocks, 256, 32}, ones, blocks),
                Each(256));
  };
  const std::jthread other{sum};
  sum();
}

TEST_P(Emulator, CompilesABatchWithRepeats) {
  RecordingGpu recorder;
  std::vector<impl::KernelRequest> requests;
  for (int i = 0; i < 40; ++i) requests.push_back(probe(impl::text("add<{}>", i % 20)));
  recorder.load(requests);
  EXPECT_EQ(recorder.requests().size(), 20);

  const std::vector<impl::GpuKernel> kernels = gpu.load(requests);
  for (unsigned i = 0; i < requests.size(); ++i) {
    unsigned word = 100;
    launch(gpu, kernels.at(i), {1, 1, 0}, {.in = &word, .out = &word});
    EXPECT_EQ(word, 100 + i % 20);
  }
}

TEST_P(Emulator, PassesOnTheCompilersMessage) {
  EXPECT_THAT([&] { load_one(gpu, probe("absent")); },
              fails_with(Status::compile_failed, "absent"));
}

TEST_P(Emulator, RefusesBadLaunches) {
  const impl::GpuKernel kernel = load_one(gpu, probe("block_sum<90>"));
  const auto expect_refused = [&](impl::LaunchShape shape, std::size_t bytes, const char* pattern) {
    EXPECT_THAT([&] { gpu.launch(kernel, shape, std::vector<std::byte>(bytes), nullptr); },
                fails_with(Status::execution_failed, pattern));
  };
  expect_refused({1, 64, 8}, 24, "24 bytes of arguments");
  expect_refused({0, 64, 8}, 16, "0 blocks");
  expect_refused({1U << 31, 64, 8}, 16, "2147483648 blocks");
  expect_refused({1, 0, 8}, 16, "0 threads");
  expect_refused({1, 129, 8}, 16, GetParam() == 32 ? "129 threads.* 96" : "129 threads.* 128");
  expect_refused({1, 64, 232449}, 16, "232449 shared bytes");
}

TEST_P(Emulator, CatchesMisusedMemoryWrappers) {
  expect_fault("misaligned_read", "faults.cu:[0-9]+ makes a misaligned 16-byte read");
  expect_fault("misaligned_copy_source", "misaligned 16-byte read");
  expect_fault("misaligned_copy_target", "copies to a misaligned address");
  expect_fault("copy_past_shared", "outside the 1024 shared bytes");
  expect_fault("read_only_of_shared", "shared memory as if it were global");
}

TEST_P(Emulator, CatchesMisusedTensorCores) {
  if (GetParam() != 32) GTEST_SKIP() << "tensor cores need warps of 32";
  expect_fault("matrix_rows<8, 256>", "reads a misaligned address");
  expect_fault("matrix_rows<1024, 256>", "outside the 1024 shared bytes");
  expect_fault("matrix_rows<0, 255>", "without a whole warp");
}

TEST_P(Emulator, CatchesDivergenceAndStaysUsable) {
  expect_fault("divergent_barrier", "waits while thread [0-9]+ waits at .*faults.cu");
  expect_fault("divergent_shuffle", "deadlock.*wait for barrier 0.*wait for the rest of warp");
  expect_fault("shuffle_after_return", "thread 4 .* with lane 5, which has left");
  expect_fault("shuffle_past_warp", "shuffles with lane .* never existed");
  check_threads_and_shared_memory(gpu);
}

TEST_P(Emulator, EndsTheProcessOnABadAccess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run_fault("misaligned_move<sf::u64, 0, 1>"), "faults.cu.*misaligned address");
  EXPECT_DEATH(run_fault("store_past_shared"), "heap-buffer-overflow.*1024-byte region");
  EXPECT_DEATH(run_fault("read_past_global"), "heap-buffer-overflow.*faults.cu");
  EXPECT_DEATH(run_fault("unfinished_copy"), "use-after-poison.*faults.cu");
}

TEST_P(Emulator, EndsTheProcessOnAMisalignedStruct) {
#if defined(__clang__)
  GTEST_SKIP() << "clang's sanitizer does not check the alignment of a struct that is assigned";
#endif
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run_fault("misaligned_move<sf::faults::AlignedWords, 2, 0>"), "misaligned address");
  EXPECT_DEATH(run_fault("misaligned_move<sf::faults::AlignedWords, 0, 2>"), "misaligned address");
}

TEST_P(Emulator, GivesEachBlockGarbageInSharedMemory) {
  EXPECT_THAT(run_fault("unwritten_shared", 3), Each(Ne(0)));
}

TEST_P(Emulator, ExposesAMissingBarrierInEitherDirection) {
  for (const char* threads : {"0, 1", "1, 0", "3, 200", "200, 3"}) {
    std::vector<unsigned> received = run_fault(impl::text("missing_barrier<{}>", threads), 3);
    received.resize(3);
    EXPECT_THAT(received, ::testing::AllOf(Contains(1), Contains(Ne(1)))) << threads;
  }
}

INSTANTIATE_TEST_SUITE_P(, Emulator, ::testing::Values(32, 64),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
