// The operators that join, reshape, average and multiply whole tensors.
#include <algorithm>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pointwise.hpp"
#include "sailfin/pooling.hpp"

namespace sailfin::onnx {
namespace {

/// Its result keeps the reduced axes, with an extent of 1.
Tensor mean_to(Builder& builder, const Node& node, const Tensor& x, const Dims& kept) {
  const TensorDesc desc = x.desc();
  if (desc.elements() == 0) return builder.filled(0, desc.type, kept);
  if (kept.size() >= 3 && kept.size() <= 5 && count_of(kept) == desc.extents[0] * desc.extents[1] &&
      kept[0] * kept[1] == count_of(kept)) {
    return pool(builder.graph, x, {.mode = PoolMode::average, .global = true, .name = node.name}).y;
  }
  const Tensor sum = sum_to(builder.graph, x, {wide_type(desc.type), kept});
  const double share = static_cast<double>(count_of(kept)) / static_cast<double>(desc.elements());
  return builder.converted(builder.scaled(sum, share), desc.type);
}

/// For more axes than a tensor has.
Tensor mean_by_axis(Builder& builder, const Node& node, const Dims& kept) {
  const DType type = builder.input(0).desc().type;
  Tensor mean = builder.converted(builder.input(0), wide_type(type));
  Dims shape = builder.shape(0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kept[axis]) continue;
    mean = builder.reshaped(mean, around(shape, axis));
    shape[axis] = 1;
    mean = mean_to(builder, node, mean, around(shape, axis));
  }
  return builder.converted(mean, type);
}

Tensor matrix(Builder& builder, const Node& node, std::size_t i) {
  const Dims shape = builder.shape(i);
  const bool is_transposed = reading(node, i) == Reading::transposed;
  // ONNX Runtime takes a vector A for a row.
  if (i == 0 && shape.size() == 1)
    return builder.reshaped(builder.input(0),
                            is_transposed ? Dims{shape[0], 1} : Dims{1, shape[0]});
  if (shape.size() != 2)
    reject("{} has rank {}; expected a matrix", i == 0 ? "A" : "B", shape.size());
  return is_transposed ? builder.transposed_input(i) : builder.input(i);
}

}  // namespace

void lower_concat(Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  const std::size_t axis = axis_from(node.integer("axis", 1), shape.size());
  std::vector<Tensor> parts;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims own = builder.shape(i);
    if (own.size() != shape.size()) reject("inputs {} and {} differ in rank", shape, own);
    total += own[axis];
    // Exporters start a growing tensor from an empty one whose other extents need not agree.
    if (count_of(own) == 0) continue;
    Dims expected = parts.empty() ? own : shape;
    expected[axis] = own[axis];
    if (own != expected) reject("input {} has shape {}; expected {}", i, own, expected);
    const std::int64_t before = parts.empty() ? 0 : shape[axis];
    shape = own;
    shape[axis] += before;
    parts.push_back(
        builder.reshaped(builder.input(i), own.size() > most_axes ? around(own, axis) : own));
  }
  if (parts.empty()) {
    shape[axis] = total;
    return builder.set_output(0, builder.filled(0, builder.input(0).desc().type, shape), shape);
  }
  const auto along = static_cast<std::int64_t>(shape.size() > most_axes ? 1 : axis);
  builder.set_output(0, concatenate(builder.graph, parts, along), shape);
}

void lower_flatten(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const std::int64_t given = node.integer("axis", 1);
  const std::size_t axis =
      given == std::ssize(shape) ? shape.size() : axis_from(given, shape.size());
  const std::span all{shape};
  builder.set_output(0, builder.input(0), {count_of(all.first(axis)), count_of(all.subspan(axis))});
}

void lower_reshape(Builder& builder, const Node& node) {
  const Dims from = builder.shape(0);
  const Dims asked = builder.integers(1);
  Dims to = asked;
  for (std::size_t axis = 0; axis < to.size() && !node.flag("allowzero"); ++axis) {
    if (to[axis] != 0) continue;
    if (axis >= from.size()) reject("shape {} copies axis {}, which {} lacks", asked, axis, from);
    to[axis] = from[axis];
  }
  if (const auto free = std::ranges::find(to, -1); free != to.end()) {
    *free = 1;
    // Beside a real 0, ONNX Runtime finds it from the other extents on both sides.
    const bool skips_zeros = node.flag("allowzero") && count_of(to) == 0;
    const auto count = [&](Dims extents) {
      if (skips_zeros) std::erase(extents, 0);
      return count_of(extents);
    };
    *free = count(to) > 0 && count(from) % count(to) == 0 ? count(from) / count(to) : -1;
  }
  const bool is_negative = std::ranges::any_of(to, [](std::int64_t extent) { return extent < 0; });
  if (is_negative || count_of(to) != count_of(from))
    reject("an input of shape {} cannot have shape {}", from, asked);
  builder.set_output(0, builder.input(0), to);
}

void lower_mean(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const Dims shape = builder.shape(0);
  const Dims axes = node.reads(1) ? builder.integers(1) : node.list("axes");
  if (axes.empty() && node.flag("noop_with_empty_axes")) return builder.set_output(0, x, shape);
  std::vector<bool> is_reduced(shape.size(), axes.empty());
  for (const std::int64_t axis : axes) is_reduced[axis_from(axis, shape.size())] = true;

  Dims kept;
  Dims squeezed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    kept.push_back(is_reduced[axis] ? 1 : shape[axis]);
    if (!is_reduced[axis]) squeezed.push_back(shape[axis]);
  }
  const Tensor mean = shape.size() > most_axes ? mean_by_axis(builder, node, kept)
                                               : mean_to(builder, node, x, kept);
  builder.set_output(0, mean, node.integer("keepdims", 1) != 0 ? kept : squeezed);
}

void lower_gemm(Builder& builder, const Node& node) {
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Tensor given = matrix(builder, node, 0);
  const DType type = given.desc().type;
  // The product may be too large for f16 until it is scaled.
  const DType wide = type == DType::f16 && alpha != 1 ? DType::f32 : type;
  const Tensor a = builder.converted(given, wide);
  const Tensor b = builder.converted(matrix(builder, node, 1), wide);
  const TensorDesc left = a.desc();
  const TensorDesc right = b.desc();
  const std::int64_t rows = left.extents[0];
  const std::int64_t depth = left.extents[1];
  const std::int64_t columns = right.extents[0];
  if (right.extents[1] != depth)
    reject("A has {} columns, but B has {} rows", depth, right.extents[1]);

  std::optional<Tensor> c = beta == 0 ? std::nullopt : builder.optional_input(2);
  const TensorDesc result{left.type, {rows, columns}};
  const auto product = [&] {
    if (right.elements() == 0) return builder.filled(0, left.type, result.extents);
    std::optional<Tensor> bias;
    if (c && alpha == 1 && beta == 1 && c->desc().extents == Dims{columns}) std::swap(bias, c);
    const Tensor y =
        conv_fprop(builder.graph, builder.reshaped(a, {rows, depth, 1}),
                   builder.reshaped(b, {columns, depth, 1}), {.name = node.name}, bias);
    return builder.reshaped(y, result.extents);
  };
  Tensor y = product();
  if (alpha != 1) y = builder.scaled(y, alpha);
  if (c) y = add(builder.graph, y, beta == 1 ? *c : builder.scaled(*c, beta), result);
  builder.set_output(0, builder.converted(y, type));
}

}  // namespace sailfin::onnx
