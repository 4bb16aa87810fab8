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
  EXPECT_DECLARES(api.create_node, cudnnBackendCreateDescriptor);
  EXPECT_DECLARES(api.destroy_node, cudnnBackendDestroyDescriptor);
  EXPECT_DECLARES(api.finalize_node, cudnnBackendFinalize);
  EXPECT_DECLARES(api.set_attribute, cudnnBackendSetAttribute);
  EXPECT_DECLARES(api.get_attribute, cudnnBackendGetAttribute);
  EXPECT_DECLARES(api.execute, cudnnBackendExecute);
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

// The handle attributes are deprecated, but their replacements need cuDNN 9.8.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

TEST(CudnnDeclarations, GraphConstants) {
  EXPECT_CONSTANT(Cudnn::Kind::pointwise, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::convolution, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::configuration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::heuristics, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::fprop, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::wgrad,
                  CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::dgrad, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::pointwise_operation, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::bindings, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Kind::tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Form::handle, CUDNN_TYPE_HANDLE);
  EXPECT_CONSTANT(Cudnn::Form::type, CUDNN_TYPE_DATA_TYPE);
  EXPECT_CONSTANT(Cudnn::Form::flag, CUDNN_TYPE_BOOLEAN);
  EXPECT_CONSTANT(Cudnn::Form::integer, CUDNN_TYPE_INT64);
  EXPECT_CONSTANT(Cudnn::Form::f32, CUDNN_TYPE_FLOAT);
  EXPECT_CONSTANT(Cudnn::Form::f64, CUDNN_TYPE_DOUBLE);
  EXPECT_CONSTANT(Cudnn::Form::pointer, CUDNN_TYPE_VOID_PTR);
  EXPECT_CONSTANT(Cudnn::Form::convolution_mode, CUDNN_TYPE_CONVOLUTION_MODE);
  EXPECT_CONSTANT(Cudnn::Form::heuristics_mode, CUDNN_TYPE_HEUR_MODE);
  EXPECT_CONSTANT(Cudnn::Form::note, CUDNN_TYPE_NUMERICAL_NOTE);
  EXPECT_CONSTANT(Cudnn::Form::pointwise_mode, CUDNN_TYPE_POINTWISE_MODE);
  EXPECT_CONSTANT(Cudnn::Form::descriptor, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_mode, CUDNN_ATTR_POINTWISE_MODE);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_type, CUDNN_ATTR_POINTWISE_MATH_PREC);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_sum_type, CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_mode, CUDNN_ATTR_CONVOLUTION_CONV_MODE);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_dilations, CUDNN_ATTR_CONVOLUTION_DILATIONS);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_strides, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_pads_after, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_pads_before, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  EXPECT_CONSTANT(Cudnn::Attribute::convolution_axes, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  EXPECT_CONSTANT(Cudnn::Attribute::heuristics_mode, CUDNN_ATTR_ENGINEHEUR_MODE);
  EXPECT_CONSTANT(Cudnn::Attribute::heuristics_graph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  EXPECT_CONSTANT(Cudnn::Attribute::heuristics_results, CUDNN_ATTR_ENGINEHEUR_RESULTS);
  EXPECT_CONSTANT(Cudnn::Attribute::configuration_engine, CUDNN_ATTR_ENGINECFG_ENGINE);
  EXPECT_CONSTANT(Cudnn::Attribute::plan_handle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
  EXPECT_CONSTANT(Cudnn::Attribute::plan_configuration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  EXPECT_CONSTANT(Cudnn::Attribute::plan_workspace, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  EXPECT_CONSTANT(Cudnn::Attribute::fprop_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
  EXPECT_CONSTANT(Cudnn::Attribute::dgrad_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
  EXPECT_CONSTANT(Cudnn::Attribute::wgrad_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_function,
                  CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_first, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_second, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  EXPECT_CONSTANT(Cudnn::Attribute::pointwise_result, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  EXPECT_CONSTANT(Cudnn::Attribute::graph_handle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  EXPECT_CONSTANT(Cudnn::Attribute::graph_operations, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_alignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_type, CUDNN_ATTR_TENSOR_DATA_TYPE);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_extents, CUDNN_ATTR_TENSOR_DIMENSIONS);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_strides, CUDNN_ATTR_TENSOR_STRIDES);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_uid, CUDNN_ATTR_TENSOR_UNIQUE_ID);
  EXPECT_CONSTANT(Cudnn::Attribute::tensor_is_virtual, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  EXPECT_CONSTANT(Cudnn::Attribute::bindings_uids, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  EXPECT_CONSTANT(Cudnn::Attribute::bindings_pointers, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  EXPECT_CONSTANT(Cudnn::Attribute::bindings_workspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  EXPECT_CONSTANT(Cudnn::Attribute::engine_index, CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  EXPECT_CONSTANT(Cudnn::Attribute::engine_notes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
  EXPECT_CONSTANT(Cudnn::Note::tensor_core, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  EXPECT_CONSTANT(Cudnn::Note::narrows_inputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
  EXPECT_CONSTANT(Cudnn::Note::narrows_sums, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  EXPECT_CONSTANT(Cudnn::Note::fft, CUDNN_NUMERICAL_NOTE_FFT);
  EXPECT_CONSTANT(Cudnn::Note::nondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  EXPECT_CONSTANT(Cudnn::Note::winograd, CUDNN_NUMERICAL_NOTE_WINOGRAD);
  EXPECT_CONSTANT(Cudnn::Note::largest_winograd, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13);
  EXPECT_CONSTANT(Cudnn::Heuristics::fallback, CUDNN_HEUR_MODE_FALLBACK);
  EXPECT_CONSTANT(Cudnn::Heuristics::usual, CUDNN_HEUR_MODE_A);
  EXPECT_CONSTANT(Cudnn::ConvMode::flipped, CUDNN_CONVOLUTION);
  EXPECT_CONSTANT(Cudnn::ConvMode::cross_correlation, CUDNN_CROSS_CORRELATION);
  EXPECT_CONSTANT(Cudnn::Pointwise::add, CUDNN_POINTWISE_ADD);
}

}  // namespace
}  // namespace sailfin::impl::cuda

#else

TEST(CudnnDeclarations, MatchTheHeader) { GTEST_SKIP() << "cudnn.h was not found"; }

#endif
