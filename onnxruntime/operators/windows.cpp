// The operators that slide a window.
#include <algorithm>
#include <array>

#include "operators/operators.hpp"
#include "operators/quantized.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/unpooling.hpp"

namespace sailfin::onnx {
namespace {

using Wide = __int128_t;

constexpr std::size_t most_spatial_axes = 3;
constexpr auto auto_pad_names =
    std::to_array<std::string_view>({"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

/// The attributes that they share, checked against the input's rank.
struct Window {
  Window(const Node& node, const Dims& shape) : node_{&node} {
    if (shape.size() < 3) reject("its input has shape {}; expected N, C and spatial axes", shape);
    axes = shape.size() - 2;
    extents = list("kernel_shape", axes, 1);
    stride = list("strides", axes, 1);
    if (stride.empty()) stride.assign(axes, 1);
    dilation = list("dilations", axes, 1);
    if (dilation.empty()) dilation.assign(axes, 1);

    const std::string name = node.find<std::string>("auto_pad").value_or("");
    const auto* found = std::ranges::find(auto_pad_names, name.empty() ? "NOTSET" : name);
    if (found == auto_pad_names.end())
      reject("auto_pad is \"{}\"; expected {}", name, fmt::join(auto_pad_names, ", "));
    auto_pad = static_cast<AutoPad>(found - auto_pad_names.begin());

    Dims pads = list("pads", 2 * axes, 0);
    if (auto_pad != AutoPad::none && std::ranges::count(pads, 0) < std::ssize(pads)) {
      // ONNX Runtime's pools ignore them, and its convolutions refuse them.
      if (node.type.starts_with("Conv")) reject("it has both pads {} and auto_pad {}", pads, name);
      pads.clear();
    }
    pads.resize(2 * axes);
    pad.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
    pad_after.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  }

  [[nodiscard]] Dims list(std::string_view attribute, std::size_t count, std::int64_t least) const {
    Dims values = node_->list(attribute);
    if (values.empty()) return values;
    if (values.size() != count) {
      reject("{} is {}, but an input of rank {} takes {} values", attribute, values, axes + 2,
             count);
    }
    if (std::ranges::min(values) < least) {
      reject("{} is {}; each must be {}", attribute, values,
             least == 0 ? "non-negative" : "positive");
    }
    return values;
  }

  [[nodiscard]] bool is_same() const {
    return auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower;
  }
  [[nodiscard]] Wide span(std::size_t axis) const {
    return Wide{extents[axis] - 1} * dilation[axis] + 1;
  }
  /// How far it can slide over an input of that extent; negative if it overhangs.
  [[nodiscard]] Wide room(std::size_t axis, std::int64_t input) const {
    return is_same() ? input - 1 : Wide{input} + pad[axis] + pad_after[axis] - span(axis);
  }

  std::size_t axes = 0;
  Dims extents;
  Dims stride;
  Dims dilation;
  Dims pad;
  Dims pad_after;
  AutoPad auto_pad = AutoPad::none;

 private:
  const Node* node_;
};

/// An output's shape may be given with or without its batch and channels.
Dims spatial_part(Dims shape, std::size_t axes) {
  if (shape.size() == axes + 2) shape.erase(shape.begin(), shape.begin() + 2);
  if (!shape.empty() && shape.size() != axes)
    reject("output_shape is {}, but its input has {} spatial axes", shape, axes);
  return shape;
}

std::int64_t narrowed(Wide extent) {
  if (extent > INT64_MAX) reject("its output's size overflows 64 bits");
  return static_cast<std::int64_t>(std::max<Wide>(extent, -1));
}

/// ONNX Runtime divides toward zero, so a window that overhangs by less than its stride gives one
/// output, and by less than two strides none.
Dims pooled_shape(const Window& window, Dims shape, bool ceil_mode) {
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    std::int64_t& extent = shape[axis + 2];
    const Wide room = window.room(axis, extent);
    const std::int64_t stride = window.stride[axis];
    Wide count = room / stride + 1;
    if (window.is_same()) {
      count = (room + stride) / stride;
    } else if (ceil_mode) {
      if (room % stride > 0) ++count;
      if ((count - 1) * stride >= Wide{extent} + window.pad[axis]) --count;
    }
    extent = narrowed(count);
  }
  return shape;
}

/// The library has no window that overhangs the padded input, so such a one loses those taps.
void cut_overhang(Window& window, const Dims& shape) {
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    const Wide room = window.room(axis, shape[axis + 2]);
    if (room >= 0 || -room >= window.stride[axis]) continue;
    const std::int64_t padded = narrowed(room + window.span(axis));
    if (padded == 0) continue;
    window.extents[axis] = (padded - 1) / window.dilation[axis] + 1;
    window.stride[axis] = padded;
  }
}

Dims unpooled_shape(const Builder& builder, const Node& node) {
  const Dims given = builder.shape(0);
  const Window window{node, given};
  if (node.reads(2)) {
    Dims shape = builder.integers(2);
    if (shape.size() != given.size() || shape[0] != given[0] || shape[1] != given[1])
      reject("output_shape is {}, whose rank, N and C are not those of its input {}", shape, given);
    return shape;
  }
  if (window.extents.empty()) reject("kernel_shape is missing");
  Dims shape = given;
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    shape[axis + 2] = narrowed(Wide{given[axis + 2] - 1} * window.stride[axis] +
                               window.extents[axis] - window.pad[axis] - window.pad_after[axis]);
    if (shape[axis + 2] < 0) reject("its window leaves no output from {}", given);
  }
  return shape;
}

/// With SAME, ONNX Runtime stops at the last window's end, though that is short of the stride.
Dims transposed_extents(const Window& window, const Dims& shape, const Dims& output_padding) {
  Dims extents;
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    const Wide strided = Wide{shape[axis + 2]} * window.stride[axis];
    const Wide whole = strided - window.stride[axis] + window.span(axis) +
                       (output_padding.empty() ? 0 : output_padding[axis]);
    extents.push_back(narrowed(window.is_same()
                                   ? std::min(whole, strided)
                                   : whole - window.pad[axis] - window.pad_after[axis]));
  }
  return extents;
}

/// A convolution with no products to add.
Tensor bias_alone(Builder& builder, const Node& node, const Dims& shape) {
  if (*std::min_element(shape.begin() + 2, shape.end()) < 1)
    reject("its window leaves no output from {}", builder.shape(0));
  Tensor zeros = builder.zeros(builder.input(0).desc().type, shape);
  if (!node.reads(2)) return zeros;
  if (builder.shape(2) != Dims{shape[1]})
    reject("its bias has shape {}, but its output has {} channels", builder.shape(2), shape[1]);
  Dims column(shape.size(), 1);
  column[1] = shape[1];
  return add(builder.graph, zeros, builder.reshaped(builder.input(2), column));
}

std::string window_refusal(const Node& node) try {
  if (const std::int64_t p = node.integer("p", 2); p < 1) return fmt::format("p is {}", p);
  const std::size_t axes = spatial_axes(node).value_or(1);
  if (axes < 1 || axes > most_spatial_axes)
    return fmt::format("it has {} spatial axes, and sailfin takes 1 to 3", axes);
  const Dims shape = node.inputs[0].shape.value_or(Dims(axes + 2, -1));
  const Window window{node, shape};
  const Dims extra = window.list("output_padding", axes, 0);
  const bool is_floored = node.type.ends_with("Pool") && !node.flag("ceil_mode");
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    if (!extra.empty() && extra[axis] >= std::max(window.stride[axis], window.dilation[axis]))
      return "its output_padding is below neither its stride nor its dilation";
    if (is_floored && !window.extents.empty() && shape[axis + 2] > 0 &&
        window.room(axis, shape[axis + 2]) < 0)
      return "its window is larger than its padded input, so ONNX gives it no output";
  }
  return {};
} catch (const Error&) {
  return {};  // It is malformed, which its first run says.
}

void lower_pool(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const DType type = x.desc().type;
  const Dims given = builder.shape(0);
  Window window{node, given};
  Pooling pooling{.global = node.type.starts_with("Global"), .name = node.name};
  Dims shape = given;
  if (pooling.global) {
    std::fill(shape.begin() + 2, shape.end(), 1);
  } else {
    if (window.extents.empty()) reject("kernel_shape is missing");
    pooling.ceil_mode = node.flag("ceil_mode");
    shape = pooled_shape(window, given, pooling.ceil_mode);
    cut_overhang(window, given);
    pooling.window = window.extents;
    pooling.stride = window.stride;
    pooling.pad = window.pad;
    pooling.pad_after = window.pad_after;
    pooling.dilation = window.dilation;
    pooling.auto_pad = window.auto_pad;
  }
  if (std::ranges::min(shape) == 0) {
    builder.set_output(0, builder.zeros(type, shape), shape);
    if (node.writes(1)) builder.set_output(1, builder.zeros(DType::i64, shape), shape);
    return;
  }
  if (node.type.ends_with("AveragePool")) {
    pooling.mode = PoolMode::average;
    pooling.count_pads = node.flag("count_include_pad");
  } else if (node.type.ends_with("LpPool")) {
    pooling.mode = PoolMode::lp;
    pooling.p = static_cast<double>(node.integer("p", 2));
  } else if (node.writes(1)) {
    pooling.indices = node.flag("storage_order") ? IndexKind::onnx_column_major : IndexKind::onnx;
  }

  if (lower_int8_pool(builder, pooling)) return;
  PoolingLayouts layouts;
  if (std::ranges::min(shape) > 0) {
    if (pooling.indices) layouts.indices = uncopied(DType::i64, shape);
    if (!is_floating(type)) layouts.y = uncopied(type, shape);
  }
  const auto [y, indices] = pool(builder.graph, x, pooling, layouts);
  builder.set_output(0, y);
  if (indices) builder.set_output(1, *indices);
}

void lower_unpool(Builder& builder, const Node& node) {
  Tensor x = builder.input(0);
  Tensor indices = builder.input(1);
  const Dims given = builder.shape(0);
  const Dims shape = unpooled_shape(builder, node);
  if (builder.shape(1) != given)
    reject("its input has shape {}, but its indices have shape {}", given, builder.shape(1));
  if (count_of(given) == 0)
    return builder.set_output(0, builder.zeros(x.desc().type, shape), shape);
  Dims output{shape.begin() + 2, shape.end()};
  // An index counts through all axes, so any number of them can be taken as one.
  if (output.size() > most_spatial_axes) {
    x = builder.reshaped(x, around(given, 1));
    indices = builder.input_as(1, around(given, 1));
    output = {count_of(output)};
  }
  const Unpooling unpooling{.output = output, .indices = IndexKind::onnx, .name = node.name};
  builder.set_output(0, unpool(builder.graph, x, indices, unpooling), shape);
}

void lower_conv(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const Tensor w = builder.input(1);
  const Dims given = builder.shape(0);
  const Dims filters = builder.shape(1);
  Window window{node, given};
  if (filters.size() != given.size())
    reject("its input has shape {}, but its weights have shape {}", given, filters);
  if (!window.extents.empty() && spatial_part(filters, window.axes) != window.extents)
    reject("kernel_shape is {}, but its weights have shape {}", window.extents, filters);
  window.extents = spatial_part(filters, window.axes);
  Convolution conv{.stride = window.stride,
                   .pad = window.pad,
                   .pad_after = window.pad_after,
                   .dilation = window.dilation,
                   .auto_pad = window.auto_pad,
                   .groups = node.integer("group", 1),
                   .name = node.name};
  const std::optional<Tensor> bias = builder.optional_input(2);
  const std::int64_t grouped = narrowed(Wide{filters[1]} * conv.groups);
  // The library takes an empty batch, but no other empty axis.
  const bool has_no_products =
      conv.groups > 0 && count_of(window.extents) > 0 &&
      (count_of(filters) == 0 || count_of(std::span{given}.subspan(1)) == 0);

  if (node.type == "Conv") {
    if (lower_int8_conv(builder, conv, bias)) return;
    if (!has_no_products || given[1] != grouped)
      return builder.set_output(0, conv_fprop(builder.graph, x, w, conv, bias));
    Dims shape = pooled_shape(window, given, false);
    shape[1] = filters[0];
    return builder.set_output(0, bias_alone(builder, node, shape));
  }

  Transposition transposition{window.list("output_padding", window.axes, 0),
                              spatial_part(node.list("output_shape"), window.axes)};
  Dims extents = transposition.output_extents;
  if (extents.empty()) {
    extents = transposed_extents(window, given, transposition.output_padding);
    if (window.is_same()) transposition.output_extents = extents;
  } else {
    conv.pad = conv.pad_after = {};
  }
  if (!has_no_products || given[1] != filters[0])
    return builder.set_output(0, conv_transpose(builder.graph, x, w, conv, transposition, bias));
  extents.insert(extents.begin(), {given[0], grouped});
  builder.set_output(0, bias_alone(builder, node, extents));
}

}  // namespace

std::vector<Operator> window_operators() {
  const std::vector<Attribute> attributes{
      {"auto_pad"}, {"ceil_mode"},    {"count_include_pad"}, {"dilations"},
      {"group"},    {"kernel_shape"}, {"output_padding"},    {"output_shape"},
      {"p"},        {"pads"},         {"storage_order"},     {"strides"}};
  const auto row = [&](std::string_view type, int oldest, int newest, Operator::Lower lower) {
    return Operator{type,       oldest,        newest,   lower,
                    attributes, Weight::heavy, SIZE_MAX, window_refusal};
  };
  return {
      row("AveragePool", 7, 22, lower_pool),
      row("Conv", 1, 22, lower_conv),
      row("ConvTranspose", 1, 22, lower_conv),
      row("GlobalAveragePool", 1, 22, lower_pool),
      row("GlobalLpPool", 2, 22, lower_pool),
      row("GlobalMaxPool", 1, 22, lower_pool),
      row("LpPool", 2, 22, lower_pool),
      row("MaxPool", 1, 22, lower_pool),
      {"MaxUnpool", 9, 22, lower_unpool, attributes, Weight::heavy, 2},
  };
}

std::optional<std::size_t> spatial_axes(const Node& node) {
  for (const Port& port : std::span{node.inputs}.first(node.reads(1) ? 2 : 1)) {
    if (port.shape) return std::max<std::size_t>(port.shape->size(), 2) - 2;
  }
  for (const std::string_view list : {"kernel_shape", "strides", "dilations", "pads"}) {
    if (const std::size_t count = node.list(list).size(); count > 0)
      return list == "pads" ? count / 2 : count;
  }
  return std::nullopt;
}

}  // namespace sailfin::onnx
