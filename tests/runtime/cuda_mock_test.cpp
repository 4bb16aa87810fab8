// The CUDA runtime over a mock driver: every error, and what it does with contexts.
#include <fstream>
#include <thread>

#include "runtime/counters.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/recording.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/mock_nvidia.hpp"
#include "runtime/sandbox.hpp"
#include "runtime/test_kernels.hpp"
#include "sailfin/pooling.hpp"
#include "support/captured_graph.hpp"

namespace sailfin::testing {
namespace {

using namespace impl;
using ::testing::HasSubstr;

class MockedCuda : public ::testing::Test {
 protected:
  /// Runs `body` in a new process that has loaded the mock. The test's processes share a cache.
  void with_mock(const auto& body) {
    in_child([&] {
      setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
      setenv("SAILFIN_NVRTC", mock_nvidia_path().c_str(), 1);
      const SharedLibrary library = SharedLibrary::open(mock_nvidia_path()).value();
      body(*LibraryFunction<MockNvidia*()>{library, "mock_state"}());
    });
  }

  void remove_nvrtc() { setenv("SAILFIN_NVRTC", (cache / "absent.so").c_str(), 1); }

  static GpuKernel load_kernel() { return load_one(*open_cuda_device(0), probe("add<1>")); }
  static void open_first() { open_cuda_device(0); }

  static cuda::Context current_context() {
    cuda::Context context = nullptr;
    cuda::driver().current_context(&context);
    return context;
  }

  TemporaryFolder cache;
};

TEST_F(MockedCuda, DescribesADeviceWithoutAContextOrACompiler) {
  with_mock([&](MockNvidia& mock) {
    remove_nvrtc();
    mock.driver_version = 12080;
    EXPECT_EQ(cuda_driver_version(), "12.8");
    EXPECT_EQ(cuda_device_count(), 2);
    EXPECT_THAT(open_cuda_device(0)->info(),
                ::testing::FieldsAre("Mock GPU", "sm_90a", 58, 32, 1536, 101376, 102400));
    mock.capability = 75;
    EXPECT_EQ(open_cuda_device(1)->info().architecture, "sm_75");
    EXPECT_EQ(open_cuda_device(0), open_cuda_device(0));
    EXPECT_EQ(mock.retains, 0);
  });
}

TEST_F(MockedCuda, ReportsADriverThatIsOldOrWillNotStart) {
  with_mock([](MockNvidia& mock) {
    mock.driver_version = 11080;
    EXPECT_THAT(open_first, fails_with(Status::not_initialized, "CUDA 11.8.*12 or newer"));
    mock.driver_version = 13000;
    mock.init_result = cuda::Result{100};
    EXPECT_THAT(open_first,
                fails_with(Status::not_initialized, "cuInit.*said no.*CUDA_ERROR_MOCK"));
    EXPECT_EQ(cuda_device_count(), 0);
  });
}

TEST_F(MockedCuda, RunsWithNoCompilerOnWhatATargetLeftInTheCache) {
  const auto plan_on = [](const Handle& handle) {
    return PoolingPlan{handle, {DType::f32, {2, 8, 30, 30}}, {.window = {3, 3}}};
  };
  with_mock([&](MockNvidia& mock) {
    mock.devices = 0;
    plan_on(Handle::for_target("sm_89"));
    EXPECT_EQ(mock.modules, 0);
  });
  with_mock([&](MockNvidia& mock) {
    remove_nvrtc();
    mock.capability = 89;
    plan_on(Handle{sailfin::Device::cuda()});
    EXPECT_GT(mock.modules, 0);
    mock.capability = 80;
    EXPECT_THAT([&] { plan_on(Handle{sailfin::Device::cuda(1)}); },
                fails_with(Status::compile_failed, "NVRTC.*is missing"));
  });
}

TEST_F(MockedCuda, ATargetNeedsACacheAndCannotRun) {
  with_mock([&](MockNvidia&) {
    const Handle target = Handle::for_target("sm_80");
    EXPECT_THAT([&] { Buffer(target, 16); }, fails_with(Status::not_supported, "can only plan"));
    std::filesystem::remove_all(cache.path());
    std::ofstream{cache.path()} << "a file in the folder's place";
    EXPECT_THAT([&] { PoolingPlan(target, {DType::f32, {2, 8, 30}}, {.window = {3}}); },
                fails_with(Status::execution_failed, "could not be written"));
  });
}

TEST_F(MockedCuda, RefusesABadIndex) {
  with_mock([](MockNvidia&) {
    EXPECT_THAT([] { open_cuda_device(2); },
                fails_with(Status::bad_argument, "device 2.*reports 2"));
    EXPECT_THAT([] { open_cuda_device(-1); }, fails_with(Status::bad_argument, "device -1"));
  });
}

TEST_F(MockedCuda, RefusesADeviceThatIsTooOldOrTooNew) {
  with_mock([](MockNvidia& mock) {
    mock.capability = 70;
    EXPECT_THAT(open_first, fails_with(Status::architecture_mismatch, "sm_70.*sm_75 or newer"));
    mock.capability = 131;
    EXPECT_THAT(load_kernel, fails_with(Status::architecture_mismatch, "NVRTC 13.1.*sm_131"));
  });
}

TEST_F(MockedCuda, ListsOnlyTheDevicesThatCanBeUsed) {
  for (const int old : {0, 1}) {
    with_mock([&](MockNvidia& mock) {
      mock.old_device = old;
      EXPECT_THAT(devices(),
                  ::testing::ElementsAre(sailfin::Device::cpu(), sailfin::Device::cuda(1 - old)));
      EXPECT_THAT([&] { Handle{sailfin::Device::cuda(old)}; },
                  fails_with(Status::architecture_mismatch, "sm_61.*sm_75 or newer"));
      EXPECT_EQ(mock.retains, 0);
    });
  }
}

TEST_F(MockedCuda, ADeviceThatTheCompilerDoesNotKnowGetsItsFamilysCode) {
  for (const auto& [capability, target] :
       {std::pair{103, "=sm_100 "}, {121, "=sm_120 "}, {129, "=sm_120 "}, {101, "=sm_101 "}}) {
    with_mock([&](MockNvidia& mock) {
      mock.capability = capability;
      load_kernel();
      EXPECT_THAT(mock.options, HasSubstr(target));
    });
  }
}

TEST_F(MockedCuda, AResetEndsOldHandlesAndLeavesNewOnesWorking) {
  with_mock([](MockNvidia& mock) {
    const TensorDesc x{DType::f32, {1, 1, 8}};
    const PoolingPlan::Forward data{reinterpret_cast<void*>(4096), reinterpret_cast<void*>(8192)};
    const Handle old{sailfin::Device::cuda()};
    const PoolingPlan stale{old, x, {.window = {2}}};
    std::optional<Buffer> memory{std::in_place, old, 16};
    const int modules = mock.modules;
    const std::int64_t compiles = counters::compiles;
    EXPECT_FALSE(old.was_reset());

    call_driver("cuDevicePrimaryCtxReset_v2", 0);
    const auto expect_ended = [&] {
      const auto ended = fails_with(Status::not_initialized, "reset.*make a new handle");
      EXPECT_TRUE(old.was_reset());
      EXPECT_THAT([&] { stale.forward(data); }, ended);
      EXPECT_THAT([&] { old.synchronize(); }, ended);
      EXPECT_THAT([&] { Buffer(old, 16); }, ended);
    };
    expect_ended();
    const Handle fresh{sailfin::Device::cuda()};
    const PoolingPlan plan{fresh, x, {.window = {2}}};
    expect_ended();
    memory.reset();  // Its address may be another allocation's by now.
    EXPECT_EQ(mock.frees, 0);
    EXPECT_EQ(mock.launches, 0);

    plan.forward(data);
    EXPECT_FALSE(fresh.was_reset());
    EXPECT_EQ(mock.launches, 1);
    EXPECT_EQ(mock.modules, 2 * modules);
    EXPECT_EQ(counters::compiles, compiles);
  });
}

TEST_F(MockedCuda, CorrectsOnlyTheSmallTensorMapsOfDriversUpTo131) {
  for (const int version : {12080, 13010, 13020, 14000}) {
    with_mock([&](MockNvidia& mock) {
      mock.driver_version = version;
      for (const auto& [rows, pixels] : {std::pair{1023U, 0U}, {1023, 8}, {1024, 0}, {1024, 8}}) {
        const TensorMapSpec spec{
            .rank = 2, .extents = {64, rows}, .stride_bytes = {128}, .box = {64}, .pixels = pixels};
        std::array<std::uint64_t, tensor_map_bytes / 8> map{};
        open_cuda_device(0)->encode_tensor_map(spec, nullptr, map.data());
        EXPECT_EQ(~map[1], version <= 13010 && rows < 1024 ? 1U << 21U : 0) << version;
      }
    });
  }
}

TEST_F(MockedCuda, PreparesForBadIndicesDuringACapture) {
  with_mock([](MockNvidia& mock) {
    mock.capturing = true;
    BadIndices& bad = open_cuda_device(0)->bad_indices();
    bad.prepare();
    *static_cast<std::int64_t*>(bad.slot_for(&mock)) = 7;
    EXPECT_NO_THROW(bad.report_if_found(&mock));
    mock.capturing = false;
    int replays_here = 0;
    EXPECT_THAT([&] { Handle{sailfin::Device::cuda()}.synchronize(&replays_here); },
                fails_with(Status::bad_argument, "index 7"));
  });
}

TEST_F(MockedCuda, SaysHowToGetASuitableNvrtc) {
  with_mock([&](MockNvidia& mock) {
    mock.driver_version = 12040;
    EXPECT_THAT(load_kernel,
                fails_with(Status::compile_failed, "13.1.*newer than.*12.4.*nvrtc-cu12"));
    mock.nvrtc_major = 11;
    EXPECT_THAT(load_kernel, fails_with(Status::compile_failed, "11.1.*too old.*pip install"));
    remove_nvrtc();
    EXPECT_THAT(load_kernel, fails_with(Status::compile_failed, "NVRTC.*missing.*pip install"));
    EXPECT_THAT(nvrtc_version, fails_with(Status::compile_failed, "NVRTC.*missing"));
    setenv("SAILFIN_NVRTC", "libm.so.6", 1);
    EXPECT_THAT(load_kernel, fails_with(Status::compile_failed, "libm.*no function nvrtc"));
  });
}

TEST_F(MockedCuda, CompilesOnceAndLoadsOncePerDevice) {
  with_mock([](MockNvidia& mock) {
    const std::int64_t before = counters::compiles;
    const std::vector requests{probe("add<1>"), probe("add<1>")};
    for (const int device : {0, 1, 0})
      EXPECT_EQ(open_cuda_device(device)->load(requests).size(), 2);
    EXPECT_EQ(counters::compiles - before, 1);
    EXPECT_EQ(mock.modules, 2);
    EXPECT_EQ(mock.retains, 2);
    EXPECT_EQ(mock.dynamic_shared_limit, mock_shared_bytes_per_block - mock_static_shared_bytes);
    EXPECT_THAT(mock.options, HasSubstr("--fmad=false --gpu-architecture=sm_90a"));
    EXPECT_EQ(nvrtc_version(), "13.1");
  });
}

TEST_F(MockedCuda, NeedsNoNvrtcWithAWarmCache) {
  with_mock([](MockNvidia&) { load_kernel(); });
  with_mock([&](MockNvidia&) {
    remove_nvrtc();
    load_kernel();
    EXPECT_EQ(kernel_cache_usage().entries, 1);
    clear_kernel_cache();
    EXPECT_EQ(kernel_cache_usage().entries, 0);
  });
}

TEST_F(MockedCuda, ReplacesACachedKernelThatTheDriverRefuses) {
  with_mock([](MockNvidia&) { load_kernel(); });
  with_mock([](MockNvidia& mock) {
    mock.driver_version = 12040;
    mock.nvrtc_major = 12;
    load_kernel();
  });
  with_mock([&](MockNvidia& mock) {
    mock.driver_version = 12040;
    remove_nvrtc();
    load_kernel();
  });
}

TEST_F(MockedCuda, LoadsDuringACaptureAndRestoresTheMode) {
  with_mock([](MockNvidia& mock) {
    Gpu& gpu = *open_cuda_device(0);
    EXPECT_FALSE(gpu.is_capturing(&mock));
    mock.capturing = true;
    EXPECT_TRUE(gpu.is_capturing(&mock));
    EXPECT_TRUE(gpu.is_capturing(nullptr));
    load_kernel();
    cuda::CaptureMode mode{};
    cuda::driver().exchange_capture_mode(&mode);
    EXPECT_NE(mode, cuda::CaptureMode::relaxed);
  });
}

TEST_F(MockedCuda, ARecordingChainsLaunchesAndRunsNone) {
  with_mock([](MockNvidia& mock) {
    Gpu& gpu = *open_cuda_device(0);
    const GpuKernel kernel = load_kernel();
    const auto launch = [&](bool starts_early, std::uint32_t cluster) {
      gpu.launch(kernel,
                 {.blocks = 2, .threads = 32, .starts_early = starts_early, .cluster = cluster}, {},
                 nullptr);
    };
    {
      const cuda::Recording recording{&mock};
      launch(true, 1);
      launch(true, 2);
      launch(false, 1);
      EXPECT_TRUE(gpu.is_capturing(nullptr));
      EXPECT_THROW(gpu.with_context([](void*) {}, nullptr), Error);
    }
    EXPECT_EQ(mock.timing, "kernel kernel cluster early after ");
    EXPECT_EQ(mock.launches, 0);
    launch(true, 1);
    EXPECT_EQ(mock.launches, 1);
  });
}

TEST_F(MockedCuda, WorksFromAThreadWithNoContext) {
  with_mock([](MockNvidia& mock) {
    Gpu& gpu = *open_cuda_device(0);
    const GpuKernel kernel = load_kernel();
    std::thread{[&] {
      const sf::ProbeArguments arguments{};
      launch(gpu, kernel, {3, 64, 16}, arguments, &mock);
      EXPECT_THAT(mock.launch.shape, ::testing::FieldsAre(3, 64, 16, false, 1));
      EXPECT_EQ(mock.launch.stream, &mock);
      EXPECT_EQ(mock.launch.arguments, &arguments);
      EXPECT_EQ(DeviceArray<int>(gpu, {1}).values().size(), 1);
      EXPECT_EQ(current_context(), nullptr);
    }}.join();
  });
}

TEST_F(MockedCuda, PushesItsContextOnlyOverAnother) {
  with_mock([](MockNvidia& mock) {
    Gpu& gpu = *open_cuda_device(0);
    const GpuKernel kernel = load_kernel();
    cuda::Context own = nullptr;
    gpu.with_context([](void* out) { *static_cast<cuda::Context*>(out) = current_context(); },
                     static_cast<void*>(&own));
    for (const cuda::Context callers : {own, static_cast<cuda::Context>(&mock)}) {
      cuda::driver().push_context(callers);
      mock.pushes = 0;
      launch(gpu, kernel, {1, 1, 0}, {});
      EXPECT_EQ(mock.launch.context, own);
      EXPECT_EQ(mock.pushes, callers == own ? 0 : 1);
      EXPECT_EQ(current_context(), callers);
    }
  });
}

TEST_F(MockedCuda, SurvivesRunningOutOfMemory) {
  with_mock([](MockNvidia& mock) {
    Gpu& gpu = *open_cuda_device(0);
    mock.retain_result = cuda::Result::out_of_memory;
    EXPECT_THAT(load_kernel, fails_with(Status::allocation_failed, "cuDevicePrimaryCtxRetain"));
    mock.retain_result = cuda::Result::success;
    mock.function_result = cuda::Result::out_of_memory;
    EXPECT_THAT(load_kernel, fails_with(Status::allocation_failed, "loading"));
    EXPECT_EQ(mock.modules, 0);
    mock.function_result = cuda::Result::success;
    EXPECT_NO_THROW(load_kernel());
    EXPECT_THAT([&] { gpu.allocate(5'000'000); },
                fails_with(Status::allocation_failed, "5000000 bytes on Mock GPU"));
    EXPECT_NE(gpu.allocate(16), nullptr);
    EXPECT_EQ(gpu.allocate(0), nullptr);
  });
}

TEST_F(MockedCuda, ALoadThatRunsOutOfMemoryKeepsTheCachedKernelAndSucceedsLater) {
  with_mock([](MockNvidia&) { load_kernel(); });
  with_mock([&](MockNvidia& mock) {
    remove_nvrtc();
    for (auto* step : {&mock.module_result, &mock.function_result, &mock.attribute_result}) {
      *step = cuda::Result::out_of_memory;
      EXPECT_THAT(load_kernel, fails_with(Status::allocation_failed, "loading"));
      EXPECT_EQ(mock.modules, 0);
      EXPECT_EQ(kernel_cache_usage().entries, 1);
      *step = cuda::Result::success;
    }
    EXPECT_NO_THROW(load_kernel());
  });
}

TEST_F(MockedCuda, ReportsAFailedLaunch) {
  with_mock([](MockNvidia& mock) {
    mock.launch_result = cuda::Result{701};
    EXPECT_THAT([] { launch(*open_cuda_device(0), load_kernel(), {5, 96, 0}, {}); },
                fails_with(Status::execution_failed, "5 blocks of 96 threads.*said no"));
    EXPECT_EQ(current_context(), nullptr);
  });
}

}  // namespace
}  // namespace sailfin::testing
