// The operators that pick, repeat or reorder elements. Each serves shape arithmetic too.
#include <numeric>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// Axes were an attribute before they became the second input.
Dims list_or_input(const Builder& builder, const Node& node, std::string_view name, std::size_t i) {
  return node.reads(i) ? builder.integers(i) : node.list(name);
}

/// The node's first input as it changes, on the device or on the host.
class View {
 public:
  View(Builder& builder, const Node& node) : shape{builder.shape(0)}, builder_{&builder} {
    if (node.is_on_host) {
      array_ = builder.array(0);
    } else {
      tensor_ = builder.input(0);
    }
  }

  void slice(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) {
    if (count == shape[axis] && step == 1) return;
    if (tensor_) {
      const auto [x, along] = holding(axis);
      tensor_ = sailfin::slice(builder_->graph, x, {along, start, count, step});
    } else {
      Dims places(count);
      for (std::int64_t i = 0; i < count; ++i) places[i] = start + i * step;
      array_ = array_.taken(axis, places);
    }
    shape[axis] = count;
  }

  void take(std::size_t axis, const Dims& places) {
    const std::int64_t step = places.size() > 1 ? places[1] - places[0] : 1;
    const auto is_uneven = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
    if (step != 0 && std::ranges::adjacent_find(places, is_uneven) == places.end())
      return slice(axis, places.empty() ? 0 : places[0], std::ssize(places), step);
    if (tensor_) {
      tensor_ = gathered(*builder_, *tensor_, around(shape, axis), places);
    } else {
      array_ = array_.taken(axis, places);
    }
    shape[axis] = std::ssize(places);
  }

  void repeat(std::size_t axis, std::int64_t times) {
    const std::int64_t extent = count_of(Dims{shape[axis], times});
    if (extent <= shape[axis]) return slice(axis, 0, extent);
    if (tensor_) {
      const auto [x, along] = holding(axis);
      Padding more{.after = Dims(x.desc().extents.size()), .border = Border::circular};
      more.after[along] = extent - shape[axis];
      tensor_ = pad(builder_->graph, x, more);
    } else {
      Dims places(extent);
      for (std::int64_t i = 0; i < extent; ++i) places[i] = i % shape[axis];
      array_ = array_.taken(axis, places);
    }
    shape[axis] = extent;
  }

  void transpose(const Dims& axes) {
    Dims to;
    for (const std::int64_t axis : axes) to.push_back(shape[axis]);
    if (!tensor_) {
      array_ = array_.permuted(axes);
    } else if (shape.size() <= most_axes) {
      // It stays a view. What is computed from it is row-major, as the model's next nodes expect.
      tensor_ = permute(builder_->graph, *tensor_, axes, TensorDesc{tensor_->desc().type, to});
    } else {
      transpose_in_turn(*tensor_, axes);
    }
    shape = to;
  }

  void set_output(std::size_t i, const Dims& as) const {
    tensor_ ? builder_->set_output(i, *tensor_, as)
            : builder_->set_output(i, Array{as, array_.values});
  }

  Dims shape;

 private:
  /// A tensor that has that axis, and which one of its own that is.
  [[nodiscard]] std::pair<Tensor, std::int64_t> holding(std::size_t axis) const {
    if (shape.size() <= most_axes) return {tensor_.value(), static_cast<std::int64_t>(axis)};
    return {builder_->reshaped(tensor_.value(), around(shape, axis)), 1};
  }

  /// Too many axes go last one at a time.
  void transpose_in_turn(Tensor x, const Dims& axes) {
    Dims order(axes.size());
    std::iota(order.begin(), order.end(), 0);
    for (const std::int64_t axis : axes) {
      const std::int64_t place = std::ranges::find(order, axis) - order.begin();
      x = permute(builder_->graph, builder_->reshaped(x, around(shape, place)), {0, 2, 1});
      for (Dims* list : {&order, &shape})
        std::rotate(list->begin() + place, list->begin() + place + 1, list->end());
    }
    tensor_ = x;
  }

  Builder* builder_;
  std::optional<Tensor> tensor_;
  Array array_;
};

void lower_squeeze(Builder& builder, const Node& node) {
  const Dims from = builder.shape(0);
  const Dims axes = list_or_input(builder, node, "axes", 1);
  Dims to = from;
  if (axes.empty()) std::erase(to, 1);
  for (const std::int64_t given : axes) {
    const std::size_t axis = axis_from(given, from.size());
    if (from[axis] != 1) reject("axis {} of {} has another extent than 1", given, from);
    to[axis] = -1;
  }
  std::erase(to, -1);
  builder.pass_on(to);
}

void lower_unsqueeze(Builder& builder, const Node& node) {
  Dims shape = builder.shape(0);
  if (const Dims given = list_or_input(builder, node, "axes", 1); !given.empty()) {
    std::vector<std::size_t> axes = axes_from(given, shape.size() + given.size());
    std::ranges::sort(axes);
    for (const std::size_t axis : axes)
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  }
  builder.pass_on(shape);
}

void lower_transpose(Builder& builder, const Node& node) {
  View view{builder, node};
  const std::size_t rank = view.shape.size();
  Dims all(rank);
  std::iota(all.rbegin(), all.rend(), 0);
  const Dims axes = node.list("perm").empty() ? all : node.list("perm");
  if (!std::ranges::is_permutation(axes, all))
    reject("perm is {}, but its input has {} axes", axes, rank);
  if (rank > 1) view.transpose(axes);
  view.set_output(0, view.shape);
}

void lower_slice(Builder& builder, const Node& node) {
  View view{builder, node};
  const Dims starts = list_or_input(builder, node, "starts", 1);
  const Dims ends = list_or_input(builder, node, "ends", 2);
  Dims listed = list_or_input(builder, node, "axes", 3);
  if (listed.empty()) {
    listed.resize(starts.size());
    std::iota(listed.begin(), listed.end(), 0);
  }
  const Dims steps = node.reads(4) ? builder.integers(4) : Dims(starts.size(), 1);
  if (ends.size() != starts.size() || listed.size() != starts.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0) {
    reject(
        "starts is {}, ends {}, axes {} and steps {}; expected as many of each, and no step of 0",
        starts, ends, listed, steps);
  }
  const std::vector<std::size_t> axes = axes_from(listed, view.shape.size());
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::int64_t extent = view.shape[axes[i]];
    if (extent == 0) continue;
    const std::int64_t back = steps[i] < 0 ? 1 : 0;
    const auto place = [&](std::int64_t given, std::int64_t least) {
      return std::clamp(given < 0 ? given + extent : given, least, extent - back);
    };
    const std::int64_t start = place(starts[i], 0);
    // ONNX Runtime takes the greatest integer for the far end, whichever that is.
    const bool is_open = back == 1 && (ends[i] == INT64_MAX || ends[i] == INT32_MAX);
    const std::int64_t span = (is_open ? -1 : place(ends[i], -back)) - start;
    const std::int64_t step = std::clamp(steps[i], -extent, extent);
    view.slice(axes[i], start, std::max<std::int64_t>((span + step + 2 * back - 1) / step, 0),
               step);
  }
  view.set_output(0, view.shape);
}

void lower_split(Builder& builder, const Node& node) {
  const View whole{builder, node};
  const std::size_t axis = axis_from(node.integer("axis", 0), whole.shape.size());
  const std::int64_t extent = whole.shape[axis];
  Dims sizes = list_or_input(builder, node, "split", 1);
  if (sizes.empty()) {
    // From opset 18 on, the last part may be smaller.
    const std::int64_t count = std::ssize(node.outputs);
    const std::int64_t parts =
        std::clamp(node.integer("num_outputs", count), count, extent + count);
    sizes.assign(parts, (extent + parts - 1) / parts);
    if (node.version >= 18) sizes.back() = extent - sizes[0] * (parts - 1);
  }
  const auto [least, most] = std::ranges::minmax(sizes);
  if (sizes.size() < node.outputs.size() || least < 0 || most > extent ||
      std::reduce(sizes.begin(), sizes.end()) != extent)
    reject("an extent of {} cannot give its {} outputs {}", extent, node.outputs.size(), sizes);
  std::int64_t start = 0;
  for (std::size_t i = 0; i < sizes.size(); start += sizes[i++]) {
    View part = whole;
    part.slice(axis, start, sizes[i]);
    part.set_output(i, part.shape);
  }
}

void lower_gather(Builder& builder, const Node& node) {
  View view{builder, node};
  const std::size_t axis = axis_from(node.integer("axis", 0), view.shape.size());
  const Array& indices = builder.array(1);
  Dims places = indices.integers();
  for (std::int64_t& place : places) place = index_from(place, view.shape[axis]);
  Dims shape = view.shape;
  shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)),
               indices.shape.begin(), indices.shape.end());
  view.take(axis, places);
  view.set_output(0, shape);
}

void lower_tile(Builder& builder, const Node& node) {
  View view{builder, node};
  const Dims repeats = builder.integers(1);
  if (repeats.size() != view.shape.size() ||
      std::ranges::any_of(repeats, [](std::int64_t times) { return times < 0; }))
    reject("repeats is {}; expected {} values of at least 0", repeats, view.shape.size());
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) view.repeat(axis, repeats[axis]);
  view.set_output(0, view.shape);
}

/// The product runs inside the kernels that read it.
void lower_expand(Builder& builder, const Node& node) {
  const Dims shape = broadcast(builder.shape(0), builder.integers(1));
  if (count_of(shape) == count_of(builder.shape(0))) return builder.pass_on(shape);
  if (node.is_on_host) return builder.set_output(0, builder.array(0).expanded(shape));
  const Tensor x = operand(builder, 0, shape);
  const Tensor ones = builder.filled(x.desc().type, shape, 1);
  builder.set_output(0, multiply(builder.graph, x, ones, ones.desc().packed()), shape);
}

void lower_constant_of_shape(Builder& builder, const Node& node) {
  const Dims shape = broadcast({}, builder.integers(0));
  const Port& port = node.outputs[0];
  Array value = Array::from(port.type.value(), {}, node.find<std::string>("value").value_or(""));
  value.values.resize(1);
  if (node.is_on_host) return builder.set_output(0, value.expanded(shape));
  builder.set_output(0, builder.filled(port.held_type(), shape, value.values[0]), shape);
}

}  // namespace

std::vector<Operator> view_operators() {
  using enum Weight;
  return {
      {"ConstantOfShape", 9, 25, lower_constant_of_shape, {{"value"}}, spare, 0},
      {"Expand", 8, 13, lower_expand, {}, spare, 1},
      {"Gather", 1, 13, lower_gather, {{"axis"}}, spare},
      {"Slice", 1, 13, lower_slice, {{"axes"}, {"ends"}, {"starts"}}, spare, 1},
      {"Split", 2, 18, lower_split, {{"axis"}, {"num_outputs"}, {"split"}}, spare, 1},
      {"Squeeze", 1, 25, lower_squeeze, {{"axes"}}, spare, 1},
      {"Tile", 6, 13, lower_tile, {}, spare, 1},
      {"Transpose", 1, 25, lower_transpose, {{"perm"}}, spare},
      {"Unsqueeze", 1, 25, lower_unsqueeze, {{"axes"}}, spare, 1},
  };
}

}  // namespace sailfin::onnx
