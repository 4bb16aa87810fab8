#include "cudnn/translation.hpp"

#include <algorithm>
#include <cfloat>
#include <map>

#include "cudnn/descriptors.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin::dropin::cudnn {
namespace {

using enum Attribute;

/// A convolution operation's attributes, with x and y standing for their gradients too.
struct ConvolutionPorts {
  [[nodiscard]] Attribute first() const { return direction == ConvDirection::fprop ? x : y; }
  [[nodiscard]] Attribute second() const { return direction == ConvDirection::wgrad ? x : w; }
  [[nodiscard]] Attribute result() const {
    return direction == ConvDirection::fprop ? y : direction == ConvDirection::dgrad ? x : w;
  }

  Kind kind;
  ConvDirection direction;
  Attribute alpha, beta, conv, x, w, y;
};

const ConvolutionPorts* convolution_ports(Kind kind) {
  static constexpr auto all = std::to_array<ConvolutionPorts>({
      {Kind::operation_convolution_forward_descriptor, ConvDirection::fprop,
       operation_convolution_forward_alpha, operation_convolution_forward_beta,
       operation_convolution_forward_conv_desc, operation_convolution_forward_x,
       operation_convolution_forward_w, operation_convolution_forward_y},
      {Kind::operation_convolution_backward_data_descriptor, ConvDirection::dgrad,
       operation_convolution_bwd_data_alpha, operation_convolution_bwd_data_beta,
       operation_convolution_bwd_data_conv_desc, operation_convolution_bwd_data_dx,
       operation_convolution_bwd_data_w, operation_convolution_bwd_data_dy},
      {Kind::operation_convolution_backward_filter_descriptor, ConvDirection::wgrad,
       operation_convolution_bwd_filter_alpha, operation_convolution_bwd_filter_beta,
       operation_convolution_bwd_filter_conv_desc, operation_convolution_bwd_filter_x,
       operation_convolution_bwd_filter_dw, operation_convolution_bwd_filter_dy},
  });
  const auto* found = std::ranges::find(all, kind, &ConvolutionPorts::kind);
  return found == all.end() ? nullptr : found;
}

const Node& tensor_at(const Node& operation, Attribute port) {
  return operation.child(port, Kind::tensor_descriptor);
}
std::int64_t uid_of(const Node& tensor) { return tensor.one<std::int64_t>(tensor_unique_id); }
Dims extents_of(const Node& tensor) { return tensor.list<std::int64_t>(tensor_dimensions); }

/// An attribute that sailfin does not know may change the result, unless it is zero.
void need_only_known(const Node& node) {
  for (const Node::Value& value : node.values) {
    const bool is_zero =
        value.bytes.find_first_not_of('\0') == std::string::npos && value.nodes.empty();
    if (spec_of(value.attribute) == nullptr && !is_zero)
      leave("the graph has attribute {}", static_cast<int>(value.attribute));
    for (const auto& child : value.nodes) {
      if (child) need_only_known(*child);
    }
  }
}

TensorDesc desc_of(const Node& tensor) {
  if (tensor.one<std::int64_t>(tensor_vector_count, 1) > 1) leave("a tensor is vectorized");
  TensorDesc desc{floating(tensor.one<Type>(tensor_data_type)), extents_of(tensor),
                  tensor.list<std::int64_t>(tensor_strides)};
  if (desc.extents.empty()) leave("a tensor was described by {} itself", api().name);
  if (tensor.one<bool>(tensor_is_by_value)) return TensorDesc::scalar(desc.type);
  return tensor.one<bool>(tensor_is_virtual) ? desc.packed() : desc;
}

Convolution settings_of(const Node& conv) {
  const auto axes = conv.one<std::int64_t>(convolution_spatial_dims);
  const auto list = [&](Attribute attribute, std::int64_t least) {
    Dims values = conv.list<std::int64_t>(attribute);
    if (values.empty() && least == 0 && axes > 0 && axes <= most_spatial_axes) values.resize(axes);
    if (values.empty() || std::ssize(values) != axes || !all_at_least(values, least))
      reject("attribute {} needs {} values of {} or more", static_cast<int>(attribute), axes,
             least);
    return values;
  };
  const bool flips = conv.one(convolution_conv_mode, Mode::convolution) == Mode::convolution;
  Convolution settings{.stride = list(convolution_filter_strides, 1),
                       .pad = list(convolution_pre_paddings, 0),
                       .pad_after = list(convolution_post_paddings, 0),
                       .dilation = list(convolution_dilations, 1),
                       .mode = flips ? ConvMode::true_convolution : ConvMode::cross_correlation};
  if (conv.one<Type>(convolution_comp_type) == Type::double_) settings.compute = DType::f64;
  return settings;
}

/// The groups follow from the channels.
Convolution settings_of(const Node& operation, const ConvolutionPorts& ports) {
  Convolution conv = settings_of(operation.child(ports.conv, Kind::convolution_descriptor));
  Dims expected = extents_of(tensor_at(operation, ports.x));
  const Dims w = extents_of(tensor_at(operation, ports.w));
  if (expected.size() != conv.pad.size() + 2 || w.size() != expected.size() ||
      expected[1] % w[1] != 0)
    reject("x is {} and w is {}, which do not match", impl::list_text(expected),
           impl::list_text(w));
  conv.groups = expected[1] / w[1];
  expected[1] = w[0];
  for (std::size_t axis = 0; axis < conv.pad.size(); ++axis) {
    expected[axis + 2] = windows_in(expected[axis + 2] + conv.pad[axis] + conv.pad_after[axis],
                                    w[axis + 2], conv.stride[axis], conv.dilation[axis]);
  }
  if (const Dims y = extents_of(tensor_at(operation, ports.y)); y != expected)
    reject("y is {}; expected {}", impl::list_text(y), impl::list_text(expected));
  return conv;
}

Pointwise mode_of(const Node& operation) {
  return operation.child(operation_pointwise_pw_descriptor, Kind::pointwise_descriptor)
      .one<Pointwise>(pointwise_mode);
}

Nonlinearity nonlinearity_of(const Node& settings) {
  const auto mode = settings.one<Pointwise>(pointwise_mode);
  switch (mode) {
    case Pointwise::identity:
      return {};
    case Pointwise::relu_fwd: {
      const bool hides_nan =
          settings.one<Nans>(pointwise_nan_propagation) == Nans::not_propagate_nan;
      const double high = settings.real(pointwise_relu_upper_clip, FLT_MAX);
      // Programs spell "none" as the largest float or double.
      return {Function::relu, hides_nan ? 1 : 0, settings.real(pointwise_relu_lower_clip, 0),
              high == FLT_MAX || high == DBL_MAX ? HUGE_VAL : high,
              settings.real(pointwise_relu_lower_clip_slope, 0)};
    }
    case Pointwise::tanh_fwd:
      return {Function::tanh};
    case Pointwise::sigmoid_fwd:
      return {Function::sigmoid};
    case Pointwise::elu_fwd:
      return {.function = Function::elu, .factor = settings.real(pointwise_elu_alpha, 1)};
    case Pointwise::gelu_fwd:
      return {Function::gelu};
    case Pointwise::swish_fwd:
      return {.function = Function::silu, .factor = settings.real(pointwise_swish_beta, 1)};
    case Pointwise::gelu_approx_tanh_fwd:
      return {Function::gelu_tanh};
    default:
      leave("the graph has pointwise mode {}", static_cast<int>(mode));
  }
}

class Translator {
 public:
  explicit Translator(const Node::Nodes& operations) {
    std::size_t convolutions = 0;
    for (const auto& operation : operations) {
      const ConvolutionPorts* ports = convolution_ports(operation->kind);
      if (ports == nullptr && operation->kind != Kind::operation_pointwise_descriptor)
        leave("the graph has an operation of type {}", static_cast<int>(operation->kind));
      if (ports == nullptr && operation->find(operation_pointwise_ydesc) == nullptr)
        leave("the graph has an activation's gradient");
      convolutions += ports != nullptr ? 1 : 0;
      is_scaled_ |= ports != nullptr ? operation->real(ports->alpha, 1) != 1
                                     : mode_of(*operation) == Pointwise::mul ||
                                           operation->real(operation_pointwise_alpha1, 1) != 1;
      const Node& result =
          tensor_at(*operation, ports != nullptr ? ports->result() : operation_pointwise_ydesc);
      if (!writers_.emplace(uid_of(result), operation.get()).second)
        reject("two operations write tensor {}", uid_of(result));
      if (result.one<bool>(tensor_is_virtual)) continue;
      results_.push_back(&result);
      stores_f32_ |= desc_of(result).type == DType::f32;
    }
    if (convolutions != 1) leave("the graph has {} convolutions", convolutions);
  }

  ServedGraph finish() {
    for (const Node* result : results_) bind(*result, sketch_.graph.output(value_of(*result)));
    if (sketch_.allows_tf32 && api().vendors)
      leave("a 16-bit convolution's sums are needed in f32");
    return {sketch_.graph.json(), std::move(ports_), sketch_.allows_tf32};
  }

 private:
  void bind(const Node& tensor, const Tensor& ours) {
    ports_.push_back({uid_of(tensor), ours.uid()});
  }

  Tensor input(const Node& tensor) {
    if (tensor.one<bool>(tensor_is_virtual))
      reject("no operation writes virtual tensor {}", uid_of(tensor));
    Tensor made = sketch_.graph.input("", desc_of(tensor));
    bind(tensor, made);
    return made;
  }

  Tensor value_of(const Node& tensor) {
    const std::int64_t uid = uid_of(tensor);
    if (const auto known = values_.find(uid); known != values_.end()) return known->second;
    const auto writer = writers_.find(uid);
    if (writer == writers_.end()) return values_.emplace(uid, input(tensor)).first->second;
    const Node* operation = std::exchange(writer->second, nullptr);
    if (operation == nullptr) leave("tensor {} depends on itself", uid);
    const ConvolutionPorts* ports = convolution_ports(operation->kind);
    return values_
        .emplace(uid, ports != nullptr ? convolution(*operation, *ports) : elementwise(*operation))
        .first->second;
  }

  Tensor scaled(const Tensor& x, double factor) {
    return factor == 1 ? x : multiply(sketch_.graph, x, factor, wide_temporary(x.desc()));
  }

  Tensor convolution(const Node& operation, const ConvolutionPorts& ports) {
    Convolution conv = settings_of(operation, ports);
    const Tensor first = value_of(tensor_at(operation, ports.first()));
    const Tensor second = value_of(tensor_at(operation, ports.second()));
    const Node& result = tensor_at(operation, ports.result());
    const TensorDesc to = desc_of(result);
    const bool is_virtual = result.one<bool>(tensor_is_virtual);
    const double alpha = operation.real(ports.alpha, 1);
    double beta = is_virtual ? 0 : operation.real(ports.beta, 0);
    conv.accumulate = ports.direction != ConvDirection::fprop && alpha == 1 && beta == 1;
    if (conv.accumulate) beta = 0;

    // Sums are rounded to 16 bits, as they would be unfused, unless the program could tell.
    const DType own = first.desc().type;
    const bool needs_f32 =
        sailfin::size_of(own) == 2 && (stores_f32_ || (own == DType::f16 && is_scaled_));
    const DType type = needs_f32 ? DType::f32 : own;
    const bool is_direct = alpha == 1 && beta == 0 && (type == to.type || conv.accumulate);
    Tensor sums = convolve(sketch_, ports.direction, conv, first, second,
                           is_direct ? to : temporary(to, type));
    if (is_direct || (is_virtual && alpha == 1 && to.type == wide_type(type))) return sums;
    if (beta == 0) return multiply(sketch_.graph, sums, alpha, to);
    return pointwise(sketch_.graph, {Function::multiply_add},
                     {input(result), beta, scaled(sums, alpha)}, to);
  }

  Tensor elementwise(const Node& operation) {
    Graph& graph = sketch_.graph;
    const TensorDesc to = desc_of(tensor_at(operation, operation_pointwise_ydesc));
    const Tensor x = scaled(value_of(tensor_at(operation, operation_pointwise_xdesc)),
                            operation.real(operation_pointwise_alpha1, 1));
    const Pointwise mode = mode_of(operation);
    if (mode != Pointwise::add && mode != Pointwise::mul) {
      const Node& settings =
          operation.child(operation_pointwise_pw_descriptor, Kind::pointwise_descriptor);
      return activate(graph, x, nonlinearity_of(settings), to);
    }
    const double factor = operation.real(operation_pointwise_alpha2, 1);
    // Programs pass memory that is uninitialised then, and 0 times NaN is NaN.
    if (mode == Pointwise::add && factor == 0) return cast(graph, x, to);
    const Tensor other = scaled(value_of(tensor_at(operation, operation_pointwise_bdesc)), factor);
    return pointwise(graph, {mode == Pointwise::add ? Function::add : Function::multiply},
                     {x, other}, to);
  }

  Sketch sketch_;
  std::map<std::int64_t, const Node*> writers_;  ///< Null while its operation is being added.
  std::map<std::int64_t, Tensor> values_;
  std::vector<const Node*> results_;
  std::vector<ServedGraph::Port> ports_;
  bool is_scaled_ = false;
  bool stores_f32_ = false;
};

}  // namespace

void check_operand_or_operation(const Node& node) {
  if (node.kind == Kind::tensor_descriptor) {
    const Dims extents = extents_of(node);
    if (extents.empty() || !all_at_least(extents, 1) ||
        node.list<std::int64_t>(tensor_strides).size() != extents.size())
      reject("a tensor needs positive extents, and a stride for each");
    if (node.one<std::int64_t>(tensor_byte_alignment) < 1) reject("a tensor needs an alignment");
  } else if (node.kind == Kind::convolution_descriptor) {
    settings_of(node);
  } else if (node.kind == Kind::operation_pointwise_descriptor) {
    mode_of(node);
    tensor_at(node, operation_pointwise_xdesc);
  } else if (const ConvolutionPorts* ports = convolution_ports(node.kind)) {
    settings_of(node, *ports);
  }
}

ServedGraph translate(const Node& graph) {
  const Node::Value* operations = graph.find(operationgraph_ops);
  if (operations == nullptr || operations->nodes.empty() ||
      std::ranges::count(operations->nodes, nullptr) > 0)
    reject("a graph needs finalized operations");
  if (operations->nodes.size() > 250) leave("the graph has over 250 operations");
  Translator translator{operations->nodes};
  need_only_known(graph);
  return translator.finish();
}

}  // namespace sailfin::dropin::cudnn
