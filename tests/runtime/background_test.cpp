// Compiling for other sizes in the background, with real processes over the mock driver and NVRTC.
#include "runtime/background.hpp"

#include <gmock/gmock.h>
#include <link.h>
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <fstream>
#include <future>

#include "core/text.hpp"
#include "runtime/counters.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/mock_nvidia.hpp"
#include "runtime/sandbox.hpp"
#include "runtime/shared_library.hpp"
#include "runtime/test_kernels.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pooling.hpp"

namespace sailfin::testing {
namespace {

using impl::Background;

class InBackground : public ::testing::Test {
 protected:
  /// A program that leaves its process's id in a file, and then becomes the command.
  [[nodiscard]] std::string program_that_runs(const std::string& command) const {
    std::ofstream{scratch / "program"} << "#!/bin/sh\ncd " << scratch.path()
                                       << "\necho $$ > $$ && mv $$ id\nexec " << command;
    std::filesystem::permissions(scratch / "program", std::filesystem::perms::owner_all);
    return scratch / "program";
  }

  [[nodiscard]] pid_t await_process() const {
    pid_t id = 0;
    while (!(std::ifstream{scratch / "id"} >> id)) usleep(1000);
    return id;
  }

  void with_mock(const std::string& program, int threads, const auto& body) {
    in_child([&] {
      alarm(120);
      setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
      setenv("SAILFIN_NVRTC", mock_nvidia_path().c_str(), 1);
      const auto library = impl::SharedLibrary::open(mock_nvidia_path()).value();
      Background::replace(program, threads);
      body(*impl::LibraryFunction<MockNvidia*()>{library, "mock_state"}());
    });
  }

  /// Returns how many compiles that took.
  static std::int64_t plan_at(std::int64_t height, std::int64_t width,
                              const Handle& handle = Handle{sailfin::Device::cuda()}) {
    const std::int64_t before = impl::counters::compiles;
    const ConvolutionPlan plan{handle,
                               TensorDesc::channels_last(DType::bf16, {4, 64, height, width}),
                               TensorDesc::channels_last(DType::bf16, {128, 64, 3, 3}),
                               {}};
    return impl::counters::compiles - before;
  }

  static std::int64_t plan_at_other_sizes() {
    std::int64_t compiles = 0;
    for (std::int64_t side = 20; side < 200; side += 7) compiles += plan_at(side, side + 3);
    return compiles;
  }

  TemporaryFolder cache;
  TemporaryFolder scratch;
};

TEST_F(InBackground, OtherSizesCompileWithoutTheDriver) {
  with_mock(compiler_program(), 2, [](MockNvidia& mock) {
    plan_at(56, 56);
    const std::pair calls{mock.modules, mock.pushes};
    Background::get().wait();
    EXPECT_EQ(std::pair(mock.modules, mock.pushes), calls);
    EXPECT_EQ(plan_at_other_sizes(), 0);
    EXPECT_GT(mock.modules, calls.first);
  });
}

TEST_F(InBackground, TheLayersThatUsuallyFollowAConvolutionCompileOnSpareCores) {
  for (const auto layout : {TensorDesc::channels_first, TensorDesc::channels_last}) {
    for (const int threads : {2, 8}) {
      with_mock(compiler_program(), threads, [&](MockNvidia&) {
        impl::KernelCache{cache.path()}.clear();
        const Handle handle{sailfin::Device::cuda()};
        const auto image = [&](std::int64_t channels, std::int64_t side) {
          return layout(DType::f16, {8, channels, side, side});
        };
        const auto weights = [&](const Dims& extents) { return layout(DType::f16, extents); };
        const ConvolutionPlan stem{
            handle, image(3, 192), weights({32, 3, 3, 3}), {.stride = {2, 2}}};
        Background::get().wait();
        const std::int64_t before = impl::counters::compiles;
        const PoolingPlan halving{handle, image(32, 95), {.window = {2, 2}}, {Passes::forward}};
        const ConvolutionPlan dense{
            handle, image(64, 24), weights({64, 64, 3, 3}), {.pad = {1, 1}}};
        const ConvolutionPlan depthwise{
            handle, image(64, 24), weights({64, 1, 3, 3}), {.pad = {1, 1}, .groups = 64}};
        EXPECT_EQ(impl::counters::compiles == before, threads == 8);
      });
    }
  }
}

TEST_F(InBackground, KernelsStayInMemoryIfTheDiskRefusesThem) {
  with_mock(compiler_program(), 2, [&](MockNvidia&) {
    const Handle handle{sailfin::Device::cuda()};
    std::filesystem::remove_all(cache.path());
    std::ofstream{cache.path()} << "a file in the folder's place";
    plan_at(56, 56);
    Background::get().wait();
    EXPECT_EQ(plan_at_other_sizes(), 0);
  });
}

TEST_F(InBackground, NothingStartsForATargetOrAWarmCacheOrWhenItIsOff) {
  const auto run = [&](int threads, const char* target) {
    with_mock(program_that_runs("true"), threads, [&](MockNvidia&) {
      plan_at(56, 56,
              target != nullptr ? Handle::for_target(target) : Handle{sailfin::Device::cuda()});
      Background::get().wait();
    });
    return std::filesystem::remove(scratch / "id");
  };
  EXPECT_FALSE(run(1, "sm_80"));
  EXPECT_FALSE(run(0, nullptr));
  EXPECT_FALSE(run(1, nullptr));
  impl::KernelCache{cache.path()}.clear();
  EXPECT_TRUE(run(1, nullptr));
}

TEST_F(InBackground, AFailureLeavesTheKernelToThePlanThatNeedsIt) {
  for (const char* program : {"/bin/false", "/nowhere"}) {
    with_mock(program, 2, [&](MockNvidia&) {
      impl::KernelCache{cache.path()}.clear();
      plan_at(56, 56);
      Background::get().wait();
      EXPECT_GT(plan_at_other_sizes(), 0);
    });
  }
}

TEST_F(InBackground, AStarvedCompileHoldsUpNoPlanNoForkAndNoExit) {
  with_mock(program_that_runs("cat"), 8, [&](MockNvidia&) {
    plan_at(56, 56);
    static_cast<void>(await_process());
    in_child([] { plan_at(9, 300); });
    EXPECT_GT(plan_at_other_sizes(), 0);
    std::exit(HasFailure() ? 1 : 0);
  });
}

TEST_F(InBackground, AForkInheritsNoLockFromAJob) {
  with_mock("", 1, [](MockNvidia&) {
    // Where the C library is older than 2.35, each exception is looked up like this.
    std::promise<void> is_locked;
    const auto linger = [](dl_phdr_info*, std::size_t, void* promise) {
      static_cast<std::promise<void>*>(promise)->set_value();
      usleep(200'000);
      return 1;
    };
    Background::get().add(0, 1, [&](auto&) { dl_iterate_phdr(linger, &is_locked); });
    is_locked.get_future().wait();
    in_child([] {
      alarm(20);
      EXPECT_EQ(dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return 1; }, nullptr), 1);
    });
  });
}

TEST_F(InBackground, TheWorthiestJobRunsFirstAndEachOnceUnlessItIsTakenOver) {
  with_mock("", 1, [](MockNvidia&) {
    Background& background = Background::get();
    std::promise<void> all_added;
    background.add(0, 100, [&](auto&) { all_added.get_future().wait(); });
    std::vector<std::size_t> order;
    const auto add = [&](std::size_t key, double worth) {
      background.add(key, worth, [&order, key](auto&) { order.push_back(key); });
    };
    for (const std::size_t key : {1, 2, 3, 4}) add(key, static_cast<double>(key));
    add(1, 2.5);
    background.take_over(3);
    all_added.set_value();
    background.wait();
    add(2, 1);
    background.wait();
    EXPECT_THAT(order, ::testing::ElementsAre(4, 1, 2));

    for (std::size_t key = 0; key < 2 * Background::most_jobs; ++key) add(key, 1);
    background.wait();
    EXPECT_EQ(order.size(), Background::most_jobs - 2);
  });
}

TEST_F(InBackground, TheProcessYieldsAndIsHiddenFromTheProgram) {
  with_mock(program_that_runs(compiler_program() + " $1"), 1, [&](MockNvidia&) {
    static_cast<void>(std::signal(SIGCHLD, [](int) { _exit(1); }));
    const int inherited = dup(STDERR_FILENO);
    impl::CompilerProcess process{scratch / "program"};
    process.compile(impl::cuda::NvrtcCompiler{}, probe("add<1>"), "sm_80");
    const pid_t id = await_process();
    EXPECT_EQ(sched_getscheduler(id), SCHED_IDLE);
    EXPECT_FALSE(std::filesystem::exists(impl::text("/proc/{}/fd/{}", id, inherited)));
    EXPECT_EQ(std::filesystem::read_symlink(impl::text("/proc/{}/fd/1", id)), "/dev/null");
    EXPECT_GT(process.processor_time().count(), 0);
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG | __WALL), -1);
  });
}

TEST_F(InBackground, TheProcessEndsWithTheProgramThoughAForkLivesOn) {
  in_child([&] {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    std::array<int, 2> lifeline{};
    ASSERT_EQ(pipe(lifeline.data()), 0);
    with_mock(program_that_runs(compiler_program() + " $1"), 1, [&](MockNvidia&) {
      impl::CompilerProcess process{scratch / "program"};
      process.compile(impl::cuda::NvrtcCompiler{}, probe("add<1>"), "sm_80");
      close(lifeline[1]);
      char none = 0;
      _exit(fork() == 0 ? static_cast<int>(read(lifeline[0], &none, 1)) : 0);
    });
    alarm(120);
    const pid_t id = await_process();
    EXPECT_EQ(waitpid(id, nullptr, 0), id);
  });
}

TEST_F(InBackground, ABadCountIsRefused) {
  in_child([] {
    for (const char* count : {"-1", "many", "2.5", "100000"}) {
      setenv("SAILFIN_BACKGROUND_COMPILES", count, 1);
      EXPECT_THAT(Background::get, fails_with(Status::bad_argument, "COMPILES is.*0 to 256"));
    }
  });
}

}  // namespace
}  // namespace sailfin::testing
