// The operators that read or write at indices, which are known when a region is planned. Each picks
// rows of its inputs, on the device or for shape arithmetic.
#include <numeric>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/reshape.hpp"
#include "sailfin/unpooling.hpp"

namespace sailfin::onnx {
namespace {

/// What a node's indices name in its first input, as a matrix with rows of that length.
struct Picked {
  Dims rows;
  std::int64_t length;
  Dims shape;  ///< Of those rows together.
};

/// The last axis of the indices holds a place on each of the input's first axes after the batch's.
Picked picked_slices(const Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const Array& indices = builder.array(1);
  const std::int64_t batch = node.integer("batch_dims", 0);
  const std::int64_t depth = indices.shape.empty() ? 0 : indices.shape.back();
  if (batch < 0 || batch >= std::ssize(indices.shape) || batch + depth > std::ssize(shape) ||
      !std::equal(shape.begin(), shape.begin() + batch, indices.shape.begin()))
    reject("indices of shape {} cannot index an input of shape {}", indices.shape, shape);

  Picked picked{{}, count_of(std::span{shape}.subspan(batch + depth)), indices.shape};
  picked.shape.pop_back();
  const std::int64_t count = count_of(picked.shape);
  const std::int64_t in_each = count_of(std::span{picked.shape}.subspan(batch));
  picked.shape.insert(picked.shape.end(), shape.begin() + batch + depth, shape.end());
  const Dims places = indices.integers();
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t& row = picked.rows.emplace_back(i / in_each);
    for (std::int64_t axis = 0; axis < depth; ++axis)
      row = row * shape[batch + axis] + index_from(places[i * depth + axis], shape[batch + axis]);
  }
  return picked;
}

/// An index replaces its own place along one axis.
Picked picked_elements(const Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const Array& indices = builder.array(1);
  const std::size_t along = axis_from(node.integer("axis", 0), shape.size());
  bool fits = indices.shape.size() == shape.size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = axis == along || indices.shape[axis] <= shape[axis];
  if (!fits) reject("indices of shape {} cannot index an input of shape {}", indices.shape, shape);

  Picked picked{indices.integers(), 1, indices.shape};
  for (std::int64_t i = 0; i < std::ssize(picked.rows); ++i) {
    const std::int64_t index = index_from(std::exchange(picked.rows[i], 0), shape[along]);
    std::int64_t rest = i;
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
      picked.rows[i] += stride * (axis == along ? index : rest % indices.shape[axis]);
      rest /= indices.shape[axis];
    }
  }
  return picked;
}

/// The rows are counted through those inputs in turn.
void set_picked(Builder& builder, const Node& node, std::initializer_list<std::size_t> inputs,
                const Picked& picked) {
  const auto& [rows, length, shape] = picked;
  if (node.is_on_host) {
    Array all;
    for (const std::size_t i : inputs)
      std::ranges::copy(builder.array(i).values, std::back_inserter(all.values));
    all.shape = {std::ssize(all.values) / std::max<std::int64_t>(length, 1), length};
    return builder.set_output(0, Array{shape, all.taken(0, rows).values});
  }
  if (count_of(shape) == 0)
    return builder.set_output(0, builder.zeros(node.outputs[0].held_type(), shape), shape);
  std::vector<Tensor> parts;
  for (const std::size_t i : inputs) {
    if (const std::int64_t count = count_of(builder.shape(i)); count > 0)
      parts.push_back(builder.reshaped(builder.unshaped(i), {count / length, length}));
  }
  const Tensor all = parts.size() == 1 ? parts[0] : concatenate(builder.graph, parts, 0);
  builder.set_output(0, gathered(builder, all, {1, all.desc().extents[0], length}, rows), shape);
}

using Pick = Picked (*)(const Builder&, const Node&);

template <Pick Named>
void lower_gathering(Builder& builder, const Node& node) {
  set_picked(builder, node, {0}, Named(builder, node));
}

/// It is how exporters assign to a slice. The last of several updates to one place wins.
template <Pick Named>
void lower_scattering(Builder& builder, const Node& node) {
  const Picked updated = Named(builder, node);
  if (builder.shape(2) != updated.shape)
    reject("updates has shape {}; expected {}", builder.shape(2), updated.shape);
  const Dims shape = builder.shape(0);
  if (count_of(updated.shape) == 0) return builder.pass_on(shape);
  Dims rows(count_of(shape) / updated.length);
  std::iota(rows.begin(), rows.end(), 0);
  for (std::int64_t next = std::ssize(rows); const std::int64_t row : updated.rows)
    rows[row] = next++;
  set_picked(builder, node, {0, 2}, {rows, updated.length, shape});
}

std::string scatter_refusal(const Node& node) {
  const std::string reduction = node.find<std::string>("reduction").value_or("none");
  return reduction == "none" ? "" : fmt::format("reduction is {}", reduction);
}

}  // namespace

// The gradient of unpooling does that within each plane.
Tensor gathered(Builder& builder, const Tensor& x, const Dims& parts, const Dims& places) {
  Graph& graph = builder.graph;
  const Dims to{parts[0], parts[2], std::ssize(places)};
  const Tensor indices =
      builder.literal({{}, {places.begin(), places.end()}}, {DType::i64, to, {0, 0, 1}});
  const Tensor planes = permute(graph, builder.reshaped(x, parts), {0, 2, 1});
  const TensorDesc rows = TensorDesc::channels_last(x.desc().type, to);
  return permute(graph, unpool_backward(graph, planes, indices, {.skip_bad_indices = true}, rows),
                 {0, 2, 1});
}

std::vector<Operator> indexing_operators() {
  using enum Weight;
  const std::vector<Attribute> scatter{{"axis"}, {"reduction"}};
  return {
      {"GatherElements", 11, 13, lower_gathering<picked_elements>, {{"axis"}}, spare},
      {"GatherND", 11, 29, lower_gathering<picked_slices>, {{"batch_dims"}}, spare},
      {"ScatterElements", 11, 29, lower_scattering<picked_elements>, scatter, spare, SIZE_MAX,
       scatter_refusal},
      {"ScatterND", 11, 29, lower_scattering<picked_slices>, scatter, spare, SIZE_MAX,
       scatter_refusal},
  };
}

}  // namespace sailfin::onnx
