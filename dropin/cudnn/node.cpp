#include "cudnn/node.hpp"

#include <algorithm>

namespace sailfin::dropin::cudnn {

const Node::Value* Node::find(Attribute attribute) const {
  const auto found = std::ranges::find(values, attribute, &Value::attribute);
  return found == values.end() ? nullptr : &*found;
}

void Node::set(Value value) {
  std::erase_if(values, [&](const Value& old) { return old.attribute == value.attribute; });
  values.push_back(std::move(value));
}

double Node::real(Attribute attribute, double otherwise) const {
  const Value* value = find(attribute);
  return value != nullptr && value->form == Form::float_ ? one<float>(attribute)
                                                         : one(attribute, otherwise);
}

const Node& Node::child(Attribute attribute, Kind kind_expected) const {
  const Value* value = find(attribute);
  if (value == nullptr || value->nodes.size() != 1 || !value->nodes[0] ||
      value->nodes[0]->kind != kind_expected) {
    reject("attribute {} needs a finalized descriptor of type {}", static_cast<int>(attribute),
           static_cast<int>(kind_expected));
  }
  return *value->nodes[0];
}

std::size_t size_of(Form form) {
  using enum Form;
  if (form == boolean || form == char_) return 1;
  if (form == fraction) return 16;
  return form == handle || form == int64 || form == double_ || form == void_ptr ||
                 form == backend_descriptor
             ? 8
             : 4;
}

const AttributeSpec* spec_of(Attribute attribute) {
  using enum Attribute;
  using enum Kind;
  constexpr Kind fprop = operation_convolution_forward_descriptor;
  constexpr Kind dgrad = operation_convolution_backward_data_descriptor;
  constexpr Kind wgrad = operation_convolution_backward_filter_descriptor;
  constexpr Form node = Form::backend_descriptor;
  static constexpr auto specs = std::to_array<AttributeSpec>({
      {variant_pack_unique_ids, variant_pack_descriptor, Form::int64, true},
      {variant_pack_data_pointers, variant_pack_descriptor, Form::void_ptr, true},
      {variant_pack_workspace, variant_pack_descriptor, Form::void_ptr},
      {pointwise_mode, pointwise_descriptor, Form::pointwise_mode},
      {pointwise_math_prec, pointwise_descriptor, Form::data_type},
      {pointwise_nan_propagation, pointwise_descriptor, Form::nan_propogation},
      {pointwise_relu_lower_clip, pointwise_descriptor, Form::float_},
      {pointwise_relu_upper_clip, pointwise_descriptor, Form::float_},
      {pointwise_relu_lower_clip_slope, pointwise_descriptor, Form::float_},
      {pointwise_elu_alpha, pointwise_descriptor, Form::float_},
      {pointwise_swish_beta, pointwise_descriptor, Form::float_},
      {convolution_comp_type, convolution_descriptor, Form::data_type},
      {convolution_conv_mode, convolution_descriptor, Form::convolution_mode},
      {convolution_dilations, convolution_descriptor, Form::int64, true},
      {convolution_filter_strides, convolution_descriptor, Form::int64, true},
      {convolution_post_paddings, convolution_descriptor, Form::int64, true},
      {convolution_pre_paddings, convolution_descriptor, Form::int64, true},
      {convolution_spatial_dims, convolution_descriptor, Form::int64},
      {engineheur_mode, engineheur_descriptor, Form::heur_mode},
      {engineheur_operation_graph, engineheur_descriptor, node},
      {enginecfg_engine, enginecfg_descriptor, node},
      {enginecfg_knob_choices, enginecfg_descriptor, node, true},
      {execution_plan_handle, execution_plan_descriptor, Form::handle},
      {execution_plan_engine_config, execution_plan_descriptor, node},
      {execution_plan_json_representation, execution_plan_descriptor, Form::char_, true},
      {operation_convolution_forward_alpha, fprop, Form::float_},
      {operation_convolution_forward_beta, fprop, Form::float_},
      {operation_convolution_forward_conv_desc, fprop, node},
      {operation_convolution_forward_w, fprop, node},
      {operation_convolution_forward_x, fprop, node},
      {operation_convolution_forward_y, fprop, node},
      {operation_convolution_bwd_data_alpha, dgrad, Form::float_},
      {operation_convolution_bwd_data_beta, dgrad, Form::float_},
      {operation_convolution_bwd_data_conv_desc, dgrad, node},
      {operation_convolution_bwd_data_w, dgrad, node},
      {operation_convolution_bwd_data_dx, dgrad, node},
      {operation_convolution_bwd_data_dy, dgrad, node},
      {operation_convolution_bwd_filter_alpha, wgrad, Form::float_},
      {operation_convolution_bwd_filter_beta, wgrad, Form::float_},
      {operation_convolution_bwd_filter_conv_desc, wgrad, node},
      {operation_convolution_bwd_filter_dw, wgrad, node},
      {operation_convolution_bwd_filter_x, wgrad, node},
      {operation_convolution_bwd_filter_dy, wgrad, node},
      {operation_pointwise_pw_descriptor, operation_pointwise_descriptor, node},
      {operation_pointwise_xdesc, operation_pointwise_descriptor, node},
      {operation_pointwise_bdesc, operation_pointwise_descriptor, node},
      {operation_pointwise_ydesc, operation_pointwise_descriptor, node},
      {operation_pointwise_alpha1, operation_pointwise_descriptor, Form::float_},
      {operation_pointwise_alpha2, operation_pointwise_descriptor, Form::float_},
      {operationgraph_handle, operationgraph_descriptor, Form::handle},
      {operationgraph_ops, operationgraph_descriptor, node, true},
      {tensor_byte_alignment, tensor_descriptor, Form::int64},
      {tensor_data_type, tensor_descriptor, Form::data_type},
      {tensor_dimensions, tensor_descriptor, Form::int64, true},
      {tensor_strides, tensor_descriptor, Form::int64, true},
      {tensor_vector_count, tensor_descriptor, Form::int64},
      {tensor_vectorized_dimension, tensor_descriptor, Form::int64},
      {tensor_unique_id, tensor_descriptor, Form::int64},
      {tensor_is_virtual, tensor_descriptor, Form::boolean},
      {tensor_is_by_value, tensor_descriptor, Form::boolean},
      {engine_operation_graph, engine_descriptor, node},
      {engine_global_index, engine_descriptor, Form::int64},
  });
  const auto* found = std::ranges::find(specs, attribute, &AttributeSpec::attribute);
  return found == specs.end() ? nullptr : found;
}

}  // namespace sailfin::dropin::cudnn
