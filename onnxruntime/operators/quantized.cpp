#include "operators/quantized.hpp"

#include <cmath>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/quantization.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// The library's limit on the terms of a sum.
constexpr std::int64_t most_int8_terms = 65536;

bool is_8_bit(std::optional<DType> type) { return type == DType::u8 || type == DType::i8; }

std::string quantization_refusal(const Node& node) {
  const bool quantizes = node.type == "QuantizeLinear";
  const Port& real = quantizes ? node.inputs[0] : node.outputs[0];
  const Port& whole = quantizes ? node.outputs[0] : node.inputs[0];
  if (!node.reads(1) || real.type != DType::f32 || node.inputs[1].type != DType::f32 ||
      node.flag("precision"))
    return "sailfin quantizes f32 only";
  if (!is_8_bit(whole.type) && (quantizes || whole.type != DType::i32))
    return "sailfin quantizes to int8 and uint8 only";
  if (node.flag("block_size")) return "it has a scale for each block";
  if (!node.inputs[1].is_constant || (node.reads(2) && !node.inputs[2].is_constant))
    return "its scale or zero point is not a constant";
  return {};
}

/// A node's scale and zero point, which broadcast to its input.
struct Scaling {
  Scaling(Builder& builder, const Node& node) {
    const Dims shape = builder.shape(0);
    const std::vector<double> scales = builder.reals(1);
    const std::vector<double> zeros = node.reads(2) ? builder.reals(2) : std::vector{0.0};
    if (node.reads(2) && zeros.size() != scales.size())
      reject("its scale has shape {}, but its zero point has {}", builder.shape(1),
             builder.shape(2));
    Dims column;
    if (scales.size() != 1) {
      axis = axis_from(node.integer("axis", 1), shape.size());
      if (builder.shape(1) != Dims{shape[*axis]})
        reject("its scale has shape {}, but axis {} has extent {}", builder.shape(1), *axis,
               shape[*axis]);
      column.assign(shape.size() - *axis, 1);
      if (shape.size() > most_axes) column = {1, 1};
      column[0] = shape[*axis];
    }
    const auto tensor = [&](std::size_t i) { return builder.reshaped(builder.input(i), column); };
    scale = !axis && std::isfinite(scales[0]) ? TensorOrNumber{scales[0]} : tensor(1);
    const bool is_uniform =
        !zeros.empty() && std::ranges::count(zeros, zeros[0]) == std::ssize(zeros);
    zero_point = is_uniform ? TensorOrNumber{zeros[0]} : tensor(2);
  }

  [[nodiscard]] Tensor input(Builder& builder) const {
    const Dims shape = builder.shape(0);
    const Tensor x = builder.input(0);
    return axis && shape.size() > most_axes ? builder.reshaped(x, around(shape, *axis)) : x;
  }

  TensorOrNumber scale = 1;
  TensorOrNumber zero_point = 0.0;
  std::optional<std::size_t> axis;
};

Tensor dequantized(Builder& builder, const Quantized& q) {
  Tensor y = dequantize(builder.graph, q.integers, q.scale, q.zero_point);
  builder.quantized.emplace(y.uid(), q);
  return y;
}

/// If it is bytes with one zero point, and has one scale or one for each place along that axis.
std::optional<Quantized> find_bytes(const Builder& builder, const Tensor& x,
                                    std::optional<std::size_t> axis = {}) {
  const auto found = builder.quantized.find(x.uid());
  if (found == builder.quantized.end()) return std::nullopt;
  const Quantized& q = found->second;
  const bool fits = is_8_bit(q.integers.desc().type) && q.zero_point.number &&
                    (q.scale.number || (axis && q.axis == axis));
  return fits ? std::optional{q} : std::nullopt;
}

std::optional<Quantized> find_symmetric(const Builder& builder, const Tensor& w, std::size_t axis) {
  std::optional<Quantized> q = find_bytes(builder, w, axis);
  const TensorDesc desc = w.desc();
  const bool fits = q && q->integers.desc().type == DType::i8 && q->zero_point.number == 0 &&
                    desc.elements() > 0 && desc.elements() / desc.extents[axis] <= most_int8_terms;
  return fits ? q : std::nullopt;
}

/// `column` is the shape in which a value for each filter broadcasts to the sums.
Tensor scaled(Builder& builder, const Tensor& sums, const Quantized& x, const Quantized& w,
              const Dims& column, const std::optional<Tensor>& bias) {
  const double x_scale = x.scale.number.value();
  const TensorOrNumber factor =
      w.scale.tensor ? multiply(builder.graph, builder.reshaped(*w.scale.tensor, column), x_scale)
                     : TensorOrNumber{x_scale * w.scale.number.value()};
  return bias ? pointwise(builder.graph, {Function::multiply_add}, {sums, factor, *bias})
              : multiply(builder.graph, sums, factor);
}

int zero_of(const Quantized& q) { return static_cast<int>(q.zero_point.number.value()); }

/// Bytes that have just been dequantized in the same way stay as they are.
Tensor requantized(Builder& builder, const Tensor& x, const Scaling& to, DType type) {
  const std::optional<Quantized> q = find_bytes(builder, x);
  // A scale that overflows, or that is 0, would lose them.
  const double scale = to.scale.number.value_or(0);
  if (q && q->integers.desc().type == type && q->scale.number == scale &&
      q->zero_point.number == to.zero_point.number && scale > 1e-30 && scale < 1e30)
    return q->integers;
  // Not x itself, which a Concat would have stored.
  return quantize(builder.graph, q ? dequantized(builder, *q) : x, to.scale, to.zero_point, type);
}

void lower_quantize(Builder& builder, const Node& node) {
  const Scaling scaling{builder, node};
  const DType type = node.outputs[0].type.value();
  const Dims shape = builder.shape(0);
  const Node* source = builder.producer_of(node.inputs[0]);
  const auto is_part = [&](const Port& port) {
    const Tensor part = builder.input(port);
    return find_bytes(builder, part) && part.desc().elements() > 0;
  };
  if (source != nullptr && source->type == "Concat" && !source->is_on_host && !scaling.axis &&
      shape.size() <= most_axes && std::ranges::all_of(source->inputs, is_part)) {
    std::vector<Tensor> parts;
    parts.reserve(source->inputs.size());
    for (const Port& port : source->inputs)
      parts.push_back(requantized(builder, builder.input(port), scaling, type));
    const auto axis =
        static_cast<std::int64_t>(axis_from(source->integer("axis", 1), shape.size()));
    return builder.set_output(0, concatenate(builder.graph, parts, axis));
  }
  // A reshape comes after it, so that the layer before can do it.
  const Tensor x = scaling.axis ? scaling.input(builder) : builder.unshaped(0);
  builder.set_output(0, requantized(builder, x, scaling, type), shape);
}

void lower_dequantize(Builder& builder, const Node& node) {
  const Scaling scaling{builder, node};
  const Quantized q{scaling.input(builder), scaling.scale, scaling.zero_point, scaling.axis};
  builder.set_output(0, dequantized(builder, q), builder.shape(0));
}

}  // namespace

bool lower_int8_conv(Builder& builder, const Convolution& conv, const std::optional<Tensor>& bias) {
  const auto x = find_bytes(builder, builder.input(0));
  const auto w = find_symmetric(builder, builder.input(1), 0);
  Dims column(builder.shape(1).size() - 1, 1);
  column[0] = builder.shape(1)[0];
  if (!x || !w || count_of(builder.shape(0)) == 0 || (bias && builder.shape(2) != Dims{column[0]}))
    return false;
  const Tensor sums = conv_int8(builder.graph, x->integers, zero_of(*x), w->integers, conv);
  builder.set_output(0,
                     scaled(builder, sums, *x, *w, column,
                            bias ? std::optional{builder.reshaped(*bias, column)} : std::nullopt));
  return true;
}

bool lower_int8_product(Builder& builder, const Node& node) {
  const bool is_gemm = node.type == "Gemm";
  const Dims rows = builder.shape(0);
  if (rows.size() < 2 || rows.size() > (is_gemm ? 2 : most_axes) || builder.shape(1).size() != 2 ||
      node.flag("transA") || (is_gemm && (node.real("alpha") != 1 || node.real("beta") != 1)))
    return false;
  const std::size_t axis = node.flag("transB") ? 0 : 1;
  const Dims column{builder.shape(1)[axis]};
  const auto a = find_bytes(builder, builder.input(0));
  const auto b = find_symmetric(builder, builder.input(1), axis);
  if (!a || !b || (node.reads(2) && builder.shape(2) != column)) return false;
  const Tensor weights = axis == 0 ? permute(builder.graph, b->integers, {1, 0}) : b->integers;
  const Tensor sums = matmul_int8(builder.graph, a->integers, zero_of(*a), weights);
  builder.set_output(0, scaled(builder, sums, *a, *b, column, builder.optional_input(2)));
  return true;
}

bool lower_int8_pool(Builder& builder, const Pooling& pooling) {
  std::optional<Quantized> q = find_bytes(builder, builder.input(0));
  if (!q || pooling.mode != PoolMode::max || pooling.indices || !(q->scale.number > 0))
    return false;
  q->integers = pool(builder.graph, q->integers, pooling).y;
  builder.set_output(0, dequantized(builder, *q));
  return true;
}

std::vector<Operator> quantized_operators() {
  const std::vector<Attribute> attributes{{"axis"}, {"block_size"}, {"precision"}};
  const auto row = [&](std::string_view type, Operator::Lower lower) {
    return Operator{type, 10, 25, lower, attributes, Weight::light, 1, quantization_refusal};
  };
  return {row("QuantizeLinear", lower_quantize), row("DequantizeLinear", lower_dequantize)};
}

}  // namespace sailfin::onnx
