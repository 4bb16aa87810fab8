// Holds our declarations of the driver and NVRTC against NVIDIA's headers.
#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)

#include <cuda.h>
#include <nvrtc.h>

#include <bit>

#include "runtime/cuda/nvrtc.hpp"
#include "runtime/cuda/pools.hpp"
#include "runtime/cuda/recording.hpp"
#include "runtime/declarations.hpp"
#include "runtime/mock_nvidia.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::impl::cuda {
namespace {

SharedLibrary open_mock() { return SharedLibrary::open(testing::mock_nvidia_path()).value(); }

TEST(CudaDeclarations, DriverFunctions) {
  testing::in_child([] {
    const Driver api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.init, cuInit);
    EXPECT_DECLARES(api.get_version, cuDriverGetVersion);
    EXPECT_DECLARES(api.error_name, cuGetErrorName);
    EXPECT_DECLARES(api.error_string, cuGetErrorString);
    EXPECT_DECLARES(api.device_count, cuDeviceGetCount);
    EXPECT_DECLARES(api.device, cuDeviceGet);
    EXPECT_DECLARES(api.device_name, cuDeviceGetName);
    EXPECT_DECLARES(api.device_attribute, cuDeviceGetAttribute);
    EXPECT_DECLARES(api.retain_primary_context, cuDevicePrimaryCtxRetain);
    EXPECT_DECLARES(api.current_context, cuCtxGetCurrent);
    EXPECT_DECLARES(api.context_id, cuCtxGetId);
    EXPECT_DECLARES(api.push_context, cuCtxPushCurrent);
    EXPECT_DECLARES(api.pop_context, cuCtxPopCurrent);
    EXPECT_DECLARES(api.load_module, cuModuleLoadData);
    EXPECT_DECLARES(api.unload_module, cuModuleUnload);
    EXPECT_DECLARES(api.module_function, cuModuleGetFunction);
    EXPECT_DECLARES(api.function_attribute, cuFuncGetAttribute);
    EXPECT_DECLARES(api.set_function_attribute, cuFuncSetAttribute);
    EXPECT_DECLARES(api.launch, cuLaunchKernelEx);
    EXPECT_DECLARES(api.exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
    EXPECT_DECLARES(api.is_capturing, cuStreamIsCapturing);
    EXPECT_DECLARES(api.synchronize, cuStreamSynchronize);
    EXPECT_DECLARES(api.create_stream, cuStreamCreate);
    EXPECT_DECLARES(api.destroy_stream, cuStreamDestroy);
    EXPECT_DECLARES(api.allocate, cuMemAlloc);
    EXPECT_DECLARES(api.free, cuMemFree);
    EXPECT_DECLARES(api.copy, cuMemcpyAsync);
    EXPECT_DECLARES(api.register_host, cuMemHostRegister);
    EXPECT_DECLARES(api.host_address, cuMemHostGetDevicePointer);
    EXPECT_DECLARES(api.encode_boxes, cuTensorMapEncodeTiled);
    EXPECT_DECLARES(api.encode_pixels, cuTensorMapEncodeIm2col);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
}

TEST(CudaDeclarations, TimingFunctions) {
  testing::in_child([] {
    const Timing api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.create_event, cuEventCreate);
    EXPECT_DECLARES(api.destroy_event, cuEventDestroy);
    EXPECT_DECLARES(api.record_event, cuEventRecord);
    EXPECT_DECLARES(api.await_event, cuEventSynchronize);
    // Newer headers name a second version of this, which older drivers lack.
    static_assert(same_signature<decltype(api.elapsed_time), CUresult(float*, CUevent, CUevent)>);
    unchecked_bytes -= sizeof api.elapsed_time;
    EXPECT_DECLARES(api.begin_capture, cuStreamBeginCapture);
    EXPECT_DECLARES(api.end_capture, cuStreamEndCapture);
    EXPECT_DECLARES(api.destroy_graph, cuGraphDestroy);
    EXPECT_DECLARES(api.instantiate, cuGraphInstantiateWithFlags);
    EXPECT_DECLARES(api.destroy_executable, cuGraphExecDestroy);
    EXPECT_DECLARES(api.launch_graph, cuGraphLaunch);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
}

TEST(CudaDeclarations, GraphNodes) {
  testing::in_child([] {
    const Nodes api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.create_graph, cuGraphCreate);
    EXPECT_DECLARES(api.add_kernel, cuGraphAddKernelNode);
    EXPECT_DECLARES(api.set_attribute, cuGraphKernelNodeSetAttribute);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
  EXPECT_EQ(sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes), offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, parameters), offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
#if CUDA_VERSION >= 13000
  testing::in_child([] {
    const Edges api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.add, cuGraphAddDependencies);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
  const auto early = std::bit_cast<CUgraphEdgeData>(Edge{});
  EXPECT_EQ(early.from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
  EXPECT_EQ(early.type, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
#endif
}

TEST(CudaDeclarations, PoolFunctions) {
  testing::in_child([] {
    const Pools api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.create, cuMemPoolCreate);
    EXPECT_DECLARES(api.destroy, cuMemPoolDestroy);
    EXPECT_DECLARES(api.set_attribute, cuMemPoolSetAttribute);
    EXPECT_DECLARES(api.trim, cuMemPoolTrimTo);
    EXPECT_DECLARES(api.allocate, cuMemAllocFromPoolAsync);
    EXPECT_DECLARES(api.free, cuMemFreeAsync);
    EXPECT_DECLARES(api.allocate_pinned, cuMemHostAlloc);
    EXPECT_DECLARES(api.free_pinned, cuMemFreeHost);
    EXPECT_DECLARES(api.pointer_attributes, cuPointerGetAttributes);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
}

TEST(CudaDeclarations, PoolProperties) {
  const auto theirs = std::bit_cast<CUmemPoolProps>(PoolProperties{.device = 3});
  EXPECT_EQ(theirs.allocType, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(theirs.handleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_EQ(theirs.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(theirs.location.id, 3);
  EXPECT_CONSTANT(PoolAttribute::release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  EXPECT_CONSTANT(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  EXPECT_CONSTANT(has_pools_attribute, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  EXPECT_CONSTANT(event_untimed, CU_EVENT_DISABLE_TIMING);
}

TEST(CudaDeclarations, NvrtcFunctions) {
  testing::in_child([] {
    const Nvrtc api{open_mock()};
    std::size_t unchecked_bytes = sizeof api - sizeof api.library;
    EXPECT_DECLARES(api.error_string, nvrtcGetErrorString);
    EXPECT_DECLARES(api.get_version, nvrtcVersion);
    EXPECT_DECLARES(api.architecture_count, nvrtcGetNumSupportedArchs);
    EXPECT_DECLARES(api.architectures, nvrtcGetSupportedArchs);
    EXPECT_DECLARES(api.create, nvrtcCreateProgram);
    EXPECT_DECLARES(api.destroy, nvrtcDestroyProgram);
    EXPECT_DECLARES(api.add_name, nvrtcAddNameExpression);
    EXPECT_DECLARES(api.compile, nvrtcCompileProgram);
    EXPECT_DECLARES(api.lowered_name, nvrtcGetLoweredName);
    EXPECT_DECLARES(api.log_size, nvrtcGetProgramLogSize);
    EXPECT_DECLARES(api.log, nvrtcGetProgramLog);
    EXPECT_DECLARES(api.image_size, nvrtcGetCUBINSize);
    EXPECT_DECLARES(api.image, nvrtcGetCUBIN);
    EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
  });
}

TEST(CudaDeclarations, Structs) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, threads), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

TEST(CudaDeclarations, Constants) {
  EXPECT_CONSTANT(LaunchAttributeId::starts_early,
                  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_CONSTANT(LaunchAttributeId::cluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  EXPECT_CONSTANT(MapType::any_16_bits, CU_TENSOR_MAP_DATA_TYPE_UINT16);
  EXPECT_CONSTANT(MapType::f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  EXPECT_CONSTANT(MapType::tf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  EXPECT_CONSTANT(MapInterleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE);
  EXPECT_CONSTANT(MapSwizzle::of_128_bytes, CU_TENSOR_MAP_SWIZZLE_128B);
  EXPECT_CONSTANT(MapSwizzle::of_64_bytes, CU_TENSOR_MAP_SWIZZLE_64B);
  EXPECT_CONSTANT(MapPromotion::to_128_bytes, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  EXPECT_CONSTANT(MapFill::zeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  EXPECT_CONSTANT(Result::success, CUDA_SUCCESS);
  EXPECT_CONSTANT(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_CONSTANT(Result::invalid_image, CUDA_ERROR_INVALID_IMAGE);
  EXPECT_CONSTANT(Result::invalid_context, CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_CONSTANT(Result::context_is_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_CONSTANT(register_for_device, CU_MEMHOSTREGISTER_DEVICEMAP);
  EXPECT_CONSTANT(Result::no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_CONSTANT(Result::unsupported_ptx_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_CONSTANT(Result::invalid_source, CUDA_ERROR_INVALID_SOURCE);
  EXPECT_CONSTANT(Result::stream_capture_implicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);

  using enum DeviceAttribute;
  EXPECT_CONSTANT(warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  EXPECT_CONSTANT(multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EXPECT_CONSTANT(threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  EXPECT_CONSTANT(capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_CONSTANT(capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  EXPECT_CONSTANT(shared_bytes_per_multiprocessor,
                  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  EXPECT_CONSTANT(shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

  EXPECT_CONSTANT(FunctionAttribute::static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  EXPECT_CONSTANT(FunctionAttribute::most_dynamic_shared_bytes,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  EXPECT_CONSTANT(stream_non_blocking, CU_STREAM_NON_BLOCKING);
  EXPECT_CONSTANT(CaptureMode::this_thread, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  EXPECT_CONSTANT(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_CONSTANT(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_CONSTANT(Nvrtc::Result::success, NVRTC_SUCCESS);
  EXPECT_CONSTANT(Nvrtc::Result::out_of_memory, NVRTC_ERROR_OUT_OF_MEMORY);
}

}  // namespace
}  // namespace sailfin::impl::cuda

#else

TEST(CudaDeclarations, MatchTheHeaders) { GTEST_SKIP() << "cuda.h and nvrtc.h were not found"; }

#endif
