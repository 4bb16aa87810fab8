// The HIP back end: with the real runtime and no device, and with a mock one and the real compiler.
#include "runtime/hip/hip.hpp"

#include <cstring>

#include "runtime/fails_with.hpp"
#include "runtime/mock_hip.hpp"
#include "runtime/sandbox.hpp"
#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

/// Asked in another process, so that this one loads nothing.
bool is_installed(Library library) {
  const pid_t child = fork();
  const char* version = nullptr;
  if (child == 0) _exit(sailfin_library_version(static_cast<std::int32_t>(library), &version));
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

PoolingPlan plan_on(const Handle& handle, const PlanOptions& options = {}) {
  return {handle, {DType::f32, {2, 8, 30}}, {.window = {3}}, {Passes::forward, {}, options}};
}

TEST(RealHip, HasEveryFunctionAndSaysThatThereIsNoDevice) {
  if (std::filesystem::exists("/dev/kfd")) GTEST_SKIP() << "this machine has an AMD GPU";
  // Not by the runtime itself: a function that it lacks must fail this test.
  if (!is_installed(Library::hiprtc)) GTEST_SKIP() << "ROCm is not installed";
  in_child([] {
    EXPECT_THAT(version(Library::hip), ::testing::MatchesRegex("[67]\\.[0-9]+"));
    EXPECT_EQ(impl::hip_device_count(), 0);
    EXPECT_THAT([] { Handle{Device::hip()}; },
                fails_with(Status::not_initialized, "hipGetDeviceCount.*hipErrorNoDevice"));
    const impl::hip::Runtime& api = impl::hip::runtime();
    using enum impl::hip::Result;
    for (const auto& [result, name] : {std::pair{out_of_memory, "hipErrorOutOfMemory"},
                                       {invalid_image, "hipErrorInvalidImage"},
                                       {no_binary_for_gpu, "hipErrorNoBinaryForGpu"},
                                       {stream_capture_implicit, "hipErrorStreamCaptureImplicit"}})
      EXPECT_STREQ(api.error_name(result), name);
  });
}

TEST(MissingHip, IsAnErrorThatSaysWhatToInstall) {
  in_child([] {
    setenv("SAILFIN_HIP", "/nowhere/libamdhip64.so", 1);
    setenv("SAILFIN_HIPRTC", "/nowhere/libhiprtc.so", 1);
    const TemporaryFolder cache;
    setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
    EXPECT_THAT([] { Handle{Device::hip()}; },
                fails_with(Status::not_initialized, "ROCm 6 or 7.*/nowhere"));
    EXPECT_THAT([] { plan_on(Handle::for_target("gfx942")); },
                fails_with(Status::compile_failed, "hipRTC.*is missing"));
  });
}

class MockedHip : public ::testing::Test {
 protected:
  /// Runs `body` in a new process that has loaded the mock. The test's processes share a cache.
  void with_mock(const auto& body) {
    in_child([&] {
      setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
      setenv("SAILFIN_HIP", mock_hip_path().c_str(), 1);
      const auto library = impl::SharedLibrary::open(mock_hip_path()).value();
      body(*impl::LibraryFunction<MockHip*()>{library, "mock_state"}());
    });
  }

  TemporaryFolder cache;
};

class CompiledForMockedHip : public MockedHip {
  void SetUp() override {
    if (!is_installed(Library::hiprtc)) GTEST_SKIP() << "hipRTC is not installed";
  }
};

TEST_F(MockedHip, DescribesItsDevices) {
  with_mock([](MockHip&) {
    EXPECT_EQ(version(Library::hip), "6.4");
    EXPECT_EQ(devices().back(), Device::hip(1));
    EXPECT_THAT(impl::open_hip_device(1)->info(),
                ::testing::FieldsAre("Mock Instinct", "gfx942", 228, 64, 2048, 65536, 65536));
    EXPECT_THAT([] { Handle{Device::hip(2)}; }, fails_with(Status::bad_argument, "2.*reports 2"));
    EXPECT_THAT([] { plan_on(Handle{Device::hip()}, {Engine::cudnn}); },
                fails_with(Status::not_supported, "cudnn engine does not run on a hip"));
  });
}

TEST_F(MockedHip, HasMemoryAndLeavesNoErrorBehind) {
  with_mock([](MockHip& mock) {
    const Handle gpu{Device::hip(1)};
    const OwnedStream stream{gpu};
    const Buffer buffer{gpu, 6};
    std::string back(5, ' ');
    gpu.copy(buffer.data(), "hello", 5, stream.get());
    gpu.copy(back.data(), buffer.data(), 5, stream.get());
    gpu.synchronize(stream.get());
    EXPECT_EQ(back, "hello");
    EXPECT_THAT([&] { Buffer(gpu, std::size_t{1} << 40); },
                fails_with(Status::allocation_failed, "Mock Instinct.*said no"));
    EXPECT_FALSE(impl::open_hip_device(1)->is_capturing(nullptr));
    mock.capturing = true;
    EXPECT_TRUE(impl::open_hip_device(1)->is_capturing(nullptr));
    EXPECT_TRUE(impl::open_hip_device(1)->is_capturing(stream.get()));
    EXPECT_EQ(mock.last_error, impl::hip::Result::success);
    EXPECT_EQ(mock.current_device, 0);
  });
}

TEST_F(CompiledForMockedHip, LaunchesOnItsOwnDeviceAndStream) {
  with_mock([](MockHip& mock) {
    mock.capturing = true;
    const Handle gpu{Device::hip(1)};
    const PoolingPlan plan = plan_on(gpu);
    const Buffer x{gpu, 2 * 8 * 30 * sizeof(float)};
    const Buffer y{gpu, plan.y().bytes()};
    const auto run = [&] { plan.forward({.x = x.data(), .y = y.data()}, {}, &mock); };
    run();
    EXPECT_EQ(mock.launch.device, 1);
    EXPECT_EQ(mock.current_device, 0);
    EXPECT_EQ(mock.launch.stream, &mock);
    EXPECT_EQ(mock.launch.shape.threads % 64, 0U);
    void* first_argument = nullptr;
    std::memcpy(&first_argument, &mock.launch.arguments.at(0), sizeof first_argument);
    EXPECT_EQ(first_argument, x.data());
    mock.launch_result = impl::hip::Result{719};
    EXPECT_THAT(run, fails_with(Status::execution_failed, "launching.*hipErrorMock"));
  });
}

TEST_F(CompiledForMockedHip, RunsWithNoCompilerOnWhatATargetLeftInTheCache) {
  with_mock([](MockHip&) { plan_on(Handle::for_target("gfx942")); });
  with_mock([](MockHip&) {
    setenv("SAILFIN_HIPRTC", "/nowhere/libhiprtc.so", 1);
    EXPECT_EQ(plan_on(Handle{Device::hip()}).forward_plan().kernels().at(0).architecture, "gfx942");
  });
}

TEST_F(CompiledForMockedHip, ADeviceTooNewForTheCompilerIsAnError) {
  with_mock([](MockHip& mock) {
    mock.architecture = "gfx9999";
    EXPECT_THAT([] { plan_on(Handle{Device::hip()}); },
                fails_with(Status::architecture_mismatch, "cannot compile for gfx9999"));
  });
}

}  // namespace
}  // namespace sailfin::testing
