// Holds our declarations of cuDNN against NVIDIA's header.
#include <gtest/gtest.h>

#if __has_include(<cudnn.h>) && __has_include(<cuda_runtime_api.h>)

#include <cudnn.h>

#include "engines/cudnn/need_cudnn.hpp"
#include "runtime/declarations.hpp"

namespace sailfin::impl::cuda {
namespace {

TEST(CudnnDeclarations, Functions) {
  SAILFIN_NEED_CUDNN();
  const Cudnn& api = cudnn();
  std::size_t unchecked_bytes = sizeof api - sizeof api.library;
  EXPECT_DECLARES(api.get_version, cudnnGetVersion);
  EXPECT_DECLARES(api.error_string, cudnnGetErrorString);
  EXPECT_DECLARES(api.last_error, cudnnGetLastErrorString);
  EXPECT_DECLARES(api.create_handle, cudnnCreate);
  EXPECT_DECLARES(api.set_stream, cudnnSetStream);
  EXPECT_DECLARES(api.create_tensor, cudnnCreateTensorDescriptor);
  EXPECT_DECLARES(api.destroy_tensor, cudnnDestroyTensorDescriptor);
  EXPECT_DECLARES(api.set_tensor, cudnnSetTensorNdDescriptor);
  EXPECT_DECLARES(api.create_pooling, cudnnCreatePoolingDescriptor);
  EXPECT_DECLARES(api.destroy_pooling, cudnnDestroyPoolingDescriptor);
  EXPECT_DECLARES(api.set_pooling, cudnnSetPoolingNdDescriptor);
  EXPECT_DECLARES(api.pool_forward, cudnnPoolingForward);
  EXPECT_DECLARES(api.pool_backward, cudnnPoolingBackward);
  EXPECT_EQ(unchecked_bytes, 0) << "a function is missing from this test";
}

TEST(CudnnDeclarations, Constants) {
  using Result = Cudnn::Result;
  EXPECT_CONSTANT(Result::success, CUDNN_STATUS_SUCCESS);
  EXPECT_CONSTANT(Result::not_supported, CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_CONSTANT(Result::host_allocation_failed,
                  CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
  EXPECT_CONSTANT(Result::device_allocation_failed,
                  CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
  EXPECT_CONSTANT(Cudnn::Type::f16, CUDNN_DATA_HALF);
  EXPECT_CONSTANT(Cudnn::Type::bf16, CUDNN_DATA_BFLOAT16);
  EXPECT_CONSTANT(Cudnn::Type::f32, CUDNN_DATA_FLOAT);
  EXPECT_CONSTANT(Cudnn::Type::f64, CUDNN_DATA_DOUBLE);
  EXPECT_CONSTANT(Cudnn::Nans::propagate, CUDNN_PROPAGATE_NAN);

  using Mode = Cudnn::PoolMode;
  EXPECT_CONSTANT(Mode::max, CUDNN_POOLING_MAX);
  EXPECT_CONSTANT(Mode::max_deterministic, CUDNN_POOLING_MAX_DETERMINISTIC);
  EXPECT_CONSTANT(Mode::average_with_pads, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING);
  EXPECT_CONSTANT(Mode::average_without_pads, CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING);
}

}  // namespace
}  // namespace sailfin::impl::cuda

#else

TEST(CudnnDeclarations, MatchTheHeader) { GTEST_SKIP() << "cudnn.h was not found"; }

#endif
