// Holds our declarations of HIP and hipRTC against AMD's headers.
#include <gtest/gtest.h>

#if __has_include(<hip/hip_runtime_api.h>)

#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__  // They overload hipMalloc.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include "runtime/declarations.hpp"
#include "runtime/hip/hiprtc.hpp"
#include "runtime/hip/runtime.hpp"
#include "runtime/mock_hip.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::impl::hip {
namespace {

TEST(HipDeclarations, RuntimeFunctions) {
  testing::in_child([] {
    const Runtime api{SharedLibrary::open(testing::mock_hip_path()).value()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library - sizeof api.device_properties;
    EXPECT_DECLARES(api.get_version, hipRuntimeGetVersion);
    EXPECT_DECLARES(api.error_name, hipGetErrorName);
    EXPECT_DECLARES(api.error_string, hipGetErrorString);
    EXPECT_DECLARES(api.take_last_error, hipGetLastError);
    EXPECT_DECLARES(api.device_count, hipGetDeviceCount);
    EXPECT_DECLARES(api.device_attribute, hipDeviceGetAttribute);
    EXPECT_DECLARES(api.current_device, hipGetDevice);
    EXPECT_DECLARES(api.set_device, hipSetDevice);
    EXPECT_DECLARES(api.load_module, hipModuleLoadData);
    EXPECT_DECLARES(api.unload_module, hipModuleUnload);
    EXPECT_DECLARES(api.module_function, hipModuleGetFunction);
    EXPECT_DECLARES(api.launch, hipModuleLaunchKernel);
    EXPECT_DECLARES(api.exchange_capture_mode, hipThreadExchangeStreamCaptureMode);
    EXPECT_DECLARES(api.is_capturing, hipStreamIsCapturing);
    EXPECT_DECLARES(api.synchronize, hipStreamSynchronize);
    EXPECT_DECLARES(api.create_stream, hipStreamCreate);
    EXPECT_DECLARES(api.destroy_stream, hipStreamDestroy);
    EXPECT_DECLARES(api.allocate, hipMalloc);
    EXPECT_DECLARES(api.free, hipFree);
    EXPECT_DECLARES(api.copy, hipMemcpyAsync);
    EXPECT_DECLARES(api.register_host, hipHostRegister);
    EXPECT_DECLARES(api.host_address, hipHostGetDevicePointer);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
}

TEST(HipDeclarations, DeviceProperties) {
#if HIP_VERSION_MAJOR >= 6
  static_assert(
      same_signature<decltype(Runtime::device_properties), decltype(hipGetDevicePropertiesR0600)>);
  EXPECT_EQ(sizeof(DeviceProperties), sizeof(hipDeviceProp_tR0600));
  EXPECT_EQ(offsetof(DeviceProperties, name), offsetof(hipDeviceProp_tR0600, name));
  EXPECT_EQ(offsetof(DeviceProperties, architecture), offsetof(hipDeviceProp_tR0600, gcnArchName));
#else
  GTEST_SKIP() << "the installed headers are older than ROCm 6";
#endif
}

// The tests that compile show that the real library has these names.
static_assert(same_signature<decltype(Hiprtc::error_string), decltype(hiprtcGetErrorString)>);
static_assert(same_signature<decltype(Hiprtc::destroy), decltype(hiprtcDestroyProgram)>);
static_assert(same_signature<decltype(Hiprtc::add_name), decltype(hiprtcAddNameExpression)>);
static_assert(same_signature<decltype(Hiprtc::lowered_name), decltype(hiprtcGetLoweredName)>);
static_assert(same_signature<decltype(Hiprtc::log_size), decltype(hiprtcGetProgramLogSize)>);
static_assert(same_signature<decltype(Hiprtc::log), decltype(hiprtcGetProgramLog)>);
static_assert(same_signature<decltype(Hiprtc::image_size), decltype(hiprtcGetCodeSize)>);
static_assert(same_signature<decltype(Hiprtc::image), decltype(hiprtcGetCode)>);
#if HIP_VERSION_MAJOR < 7  // Later headers add a const to their lists of texts.
static_assert(same_signature<decltype(Hiprtc::create), decltype(hiprtcCreateProgram)>);
static_assert(same_signature<decltype(Hiprtc::compile), decltype(hiprtcCompileProgram)>);
#endif

TEST(HipDeclarations, Constants) {
  EXPECT_CONSTANT(Result::success, hipSuccess);
  EXPECT_CONSTANT(Result::out_of_memory, hipErrorOutOfMemory);
  EXPECT_CONSTANT(Result::invalid_image, hipErrorInvalidImage);
  EXPECT_CONSTANT(Result::no_binary_for_gpu, hipErrorNoBinaryForGpu);
  EXPECT_CONSTANT(Result::stream_capture_implicit, hipErrorStreamCaptureImplicit);

  using enum DeviceAttribute;
  EXPECT_CONSTANT(threads_per_multiprocessor, hipDeviceAttributeMaxThreadsPerMultiProcessor);
  EXPECT_CONSTANT(multiprocessors, hipDeviceAttributeMultiprocessorCount);
  EXPECT_CONSTANT(shared_bytes_per_block, hipDeviceAttributeMaxSharedMemoryPerBlock);
  EXPECT_CONSTANT(warp_size, hipDeviceAttributeWarpSize);

  EXPECT_CONSTANT(CaptureMode::relaxed, hipStreamCaptureModeRelaxed);
  EXPECT_CONSTANT(CaptureStatus::none, hipStreamCaptureStatusNone);
  EXPECT_CONSTANT(register_for_device, hipHostRegisterMapped);
  EXPECT_CONSTANT(CopyKind::by_address, hipMemcpyDefault);
  EXPECT_CONSTANT(LaunchKey::arguments, std::uintptr_t(HIP_LAUNCH_PARAM_BUFFER_POINTER));
  EXPECT_CONSTANT(LaunchKey::argument_bytes, std::uintptr_t(HIP_LAUNCH_PARAM_BUFFER_SIZE));
  EXPECT_CONSTANT(LaunchKey::end, std::uintptr_t(HIP_LAUNCH_PARAM_END));
  EXPECT_CONSTANT(Hiprtc::Result::success, HIPRTC_SUCCESS);
  EXPECT_CONSTANT(Hiprtc::Result::out_of_memory, HIPRTC_ERROR_OUT_OF_MEMORY);
}

}  // namespace
}  // namespace sailfin::impl::hip

#else

TEST(HipDeclarations, MatchTheHeaders) { GTEST_SKIP() << "hip_runtime_api.h was not found"; }

#endif
