// cuDNN's constants. Each enum follows its prefix in cudnn.h, by which a test finds its values.
#pragma once

#include <cstddef>

namespace sailfin::dropin::cudnn {

// CUDNN_STATUS_
enum class Code : int {
  success = 0,
  not_initialized = 1001,
  bad_param = 2000,
  invalid_value = 2001,
  bad_param_attribute_type = 2010,
  not_supported = 3000,
  not_supported_arch_mismatch = 3007,
  internal_error = 4000,
  internal_error_compilation_failed = 4001,
  internal_error_device_allocation_failed = 4004,
  execution_failed = 5000,
};

// CUDNN_DATA_
enum class Type : int {
  float_ = 0,
  double_ = 1,
  half = 2,
  int8 = 3,
  int32 = 4,
  uint8 = 6,
  bfloat16 = 9,
};

// CUDNN_TENSOR_
enum class Format : int { nchw = 0, nhwc = 1, nchw_vect_c = 2 };

// CUDNN_
enum class Nans : int { not_propagate_nan = 0, propagate_nan = 1 };

// CUDNN_
enum class Mode : int { convolution = 0, cross_correlation = 1 };

// CUDNN_
enum class Math : int { default_math = 0, fma_math = 3 };

// CUDNN_POOLING_
enum class Pool : int {
  max = 0,
  average_count_include_padding = 1,
  average_count_exclude_padding = 2,
  max_deterministic = 3,
};

// CUDNN_ACTIVATION_
enum class Act : int {
  sigmoid = 0,
  relu = 1,
  tanh = 2,
  clipped_relu = 3,
  elu = 4,
  identity = 5,
  swish = 6
};

// CUDNN_BATCHNORM_
enum class NormMode : int { per_activation = 0, spatial = 1, spatial_persistent = 2 };

// CUDNN_BATCHNORM_OPS_
enum class NormOps : int { bn = 0 };

// CUDNN_BACKEND_
enum class Kind : int {
  pointwise_descriptor = 0,
  convolution_descriptor = 1,
  engine_descriptor = 2,
  enginecfg_descriptor = 3,
  engineheur_descriptor = 4,
  execution_plan_descriptor = 5,
  knob_choice_descriptor = 7,
  knob_info_descriptor = 8,
  operation_convolution_forward_descriptor = 10,
  operation_convolution_backward_filter_descriptor = 11,
  operation_convolution_backward_data_descriptor = 12,
  operation_pointwise_descriptor = 13,
  operationgraph_descriptor = 15,
  variant_pack_descriptor = 16,
  tensor_descriptor = 17,
  kernel_cache_descriptor = 34,
};

// CUDNN_TYPE_
enum class Form : int {
  handle = 0,
  data_type = 1,
  boolean = 2,
  int64 = 3,
  float_ = 4,
  double_ = 5,
  void_ptr = 6,
  convolution_mode = 7,
  heur_mode = 8,
  nan_propogation = 10,
  numerical_note = 11,
  pointwise_mode = 14,
  backend_descriptor = 15,
  behavior_note = 19,
  int32 = 23,
  char_ = 24,
  fraction = 26,
};

// CUDNN_ATTR_
enum class Attribute : int {
  pointwise_mode = 0,
  pointwise_math_prec = 1,
  pointwise_nan_propagation = 2,
  pointwise_relu_lower_clip = 3,
  pointwise_relu_upper_clip = 4,
  pointwise_relu_lower_clip_slope = 5,
  pointwise_elu_alpha = 6,
  pointwise_swish_beta = 8,
  convolution_comp_type = 100,
  convolution_conv_mode = 101,
  convolution_dilations = 102,
  convolution_filter_strides = 103,
  convolution_post_paddings = 104,
  convolution_pre_paddings = 105,
  convolution_spatial_dims = 106,
  engineheur_mode = 200,
  engineheur_operation_graph = 201,
  engineheur_results = 202,
  enginecfg_engine = 300,
  enginecfg_knob_choices = 302,
  enginecfg_workspace_size = 303,
  enginecfg_shared_memory_used = 304,
  execution_plan_handle = 400,
  execution_plan_engine_config = 401,
  execution_plan_workspace_size = 402,
  execution_plan_json_representation = 405,
  operation_convolution_forward_alpha = 700,
  operation_convolution_forward_beta = 701,
  operation_convolution_forward_conv_desc = 702,
  operation_convolution_forward_w = 703,
  operation_convolution_forward_x = 704,
  operation_convolution_forward_y = 705,
  operation_convolution_bwd_data_alpha = 706,
  operation_convolution_bwd_data_beta = 707,
  operation_convolution_bwd_data_conv_desc = 708,
  operation_convolution_bwd_data_w = 709,
  operation_convolution_bwd_data_dx = 710,
  operation_convolution_bwd_data_dy = 711,
  operation_convolution_bwd_filter_alpha = 712,
  operation_convolution_bwd_filter_beta = 713,
  operation_convolution_bwd_filter_conv_desc = 714,
  operation_convolution_bwd_filter_dw = 715,
  operation_convolution_bwd_filter_x = 716,
  operation_convolution_bwd_filter_dy = 717,
  operation_pointwise_pw_descriptor = 750,
  operation_pointwise_xdesc = 751,
  operation_pointwise_bdesc = 752,
  operation_pointwise_ydesc = 753,
  operation_pointwise_alpha1 = 754,
  operation_pointwise_alpha2 = 755,
  operationgraph_handle = 800,
  operationgraph_ops = 801,
  operationgraph_engine_global_count = 802,
  tensor_byte_alignment = 900,
  tensor_data_type = 901,
  tensor_dimensions = 902,
  tensor_strides = 903,
  tensor_vector_count = 904,
  tensor_vectorized_dimension = 905,
  tensor_unique_id = 906,
  tensor_is_virtual = 907,
  tensor_is_by_value = 908,
  variant_pack_unique_ids = 1000,
  variant_pack_data_pointers = 1001,
  variant_pack_workspace = 1003,
  variant_pack_override_unique_ids = 1010,
  engine_operation_graph = 1300,
  engine_global_index = 1301,
  engine_knob_info = 1302,
  engine_numerical_note = 1303,
  engine_layout_info = 1304,
  engine_behavior_note = 1305,
};

// CUDNN_POINTWISE_
enum class Pointwise : int {
  add = 0,
  mul = 1,
  identity = 21,
  relu_fwd = 100,
  tanh_fwd = 101,
  sigmoid_fwd = 102,
  elu_fwd = 103,
  gelu_fwd = 104,
  swish_fwd = 106,
  gelu_approx_tanh_fwd = 107,
};

// CUDNN_NUMERICAL_NOTE_
enum class Note : int { tensor_core = 0 };

/// What a search for an algorithm returns, in any direction.
struct Performance {
  int algorithm;
  Code status;
  float milliseconds;
  std::size_t workspace_bytes;
  int is_deterministic;
  Math math;
  int reserved[3];
};

}  // namespace sailfin::dropin::cudnn
