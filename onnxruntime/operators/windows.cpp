// The operators that slide a window.
#include <algorithm>
#include <array>

#include "operators/operators.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/unpooling.hpp"

namespace sailfin::onnx {
namespace {

constexpr auto auto_pad_names =
    std::to_array<std::string_view>({"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

/// The attributes that they share, checked against the input's rank.
struct Window {
  Window(const Node& node, const Tensor& x) : node_{&node} {
    const Dims shape = x.desc().extents;
    if (shape.size() < 3) reject("its input has shape {}; expected N, C and spatial axes", shape);
    axes = shape.size() - 2;
    extents = list("kernel_shape", axes, 1);
    stride = list("strides", axes, 1);
    if (stride.empty()) stride.assign(axes, 1);
    dilation = list("dilations", axes, 1);

    const std::string name = node.find<std::string>("auto_pad").value_or("");
    const auto* found = std::ranges::find(auto_pad_names, name.empty() ? "NOTSET" : name);
    if (found == auto_pad_names.end())
      reject("auto_pad is \"{}\"; expected {}", name, fmt::join(auto_pad_names, ", "));
    auto_pad = static_cast<AutoPad>(found - auto_pad_names.begin());

    const Dims pads = list("pads", 2 * axes, 0);
    if (std::ranges::count(pads, 0) == std::ssize(pads)) return;
    if (auto_pad != AutoPad::none) reject("it has both pads {} and auto_pad {}", pads, name);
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

Dims unpooled_shape(const Builder& builder, const Node& node, const Tensor& x) {
  const Window window{node, x};
  const Dims given = x.desc().extents;
  if (node.reads(2)) {
    Dims shape = builder.integers(2);
    if (shape.size() != given.size() || shape[0] != given[0] || shape[1] != given[1])
      reject("output_shape is {}, whose rank, N and C are not those of its input {}", shape, given);
    return shape;
  }
  if (window.extents.empty()) reject("kernel_shape is missing");
  Dims shape = given;
  for (std::size_t axis = 0; axis < window.axes; ++axis) {
    __int128_t extent =
        __int128_t{given[axis + 2] - 1} * window.stride[axis] + window.extents[axis];
    if (!window.pad.empty()) extent -= __int128_t{window.pad[axis]} + window.pad_after[axis];
    if (extent < 1 || extent > INT64_MAX) reject("its window leaves no output from {}", given);
    shape[axis + 2] = static_cast<std::int64_t>(extent);
  }
  return shape;
}

}  // namespace

void lower_pool(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const Window window{node, x};
  Pooling pooling{.global = node.type.starts_with("Global"), .name = node.name};
  if (!pooling.global) {
    if (window.extents.empty()) reject("kernel_shape is missing");
    pooling.window = window.extents;
    pooling.stride = window.stride;
    pooling.pad = window.pad;
    pooling.pad_after = window.pad_after;
    pooling.dilation = window.dilation;
    pooling.auto_pad = window.auto_pad;
    pooling.ceil_mode = node.flag("ceil_mode");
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

  PoolingLayouts layouts;
  if (const DType type = x.desc().type; pooling.indices || type > DType::f64) {
    Graph trial;
    const Dims extents = pool(trial, trial.input("x", x.desc()), pooling).y.desc().extents;
    if (pooling.indices) layouts.indices = uncopied(DType::i64, extents);
    if (type > DType::f64) layouts.y = uncopied(type, extents);
  }
  const auto [y, indices] = pool(builder.graph, x, pooling, layouts);
  builder.set_output(0, y);
  if (indices) builder.set_output(1, *indices);
}

void lower_unpool(Builder& builder, const Node& node) {
  Tensor x = builder.input(0);
  Tensor indices = builder.input(1);
  const Dims given = x.desc().extents;
  const Dims shape = unpooled_shape(builder, node, x);
  Dims output{shape.begin() + 2, shape.end()};
  // An index counts through all axes, so any number of them can be taken as one.
  if (output.size() > 3 && indices.desc().extents == given) {
    const Dims row{given[0], given[1], count_of(std::span{given}.subspan(2))};
    x = builder.reshaped(x, row);
    indices = builder.input_as(1, row);
    output = {count_of(output)};
  }
  const Unpooling unpooling{
      .output = output, .indices = IndexKind::onnx, .skip_bad_indices = true, .name = node.name};
  builder.set_output(0, builder.reshaped(unpool(builder.graph, x, indices, unpooling), shape));
}

void lower_conv(Builder& builder, const Node& node) {
  const Tensor x = builder.input(0);
  const Tensor w = builder.input(1);
  const Window window{node, x};
  const Dims shape = w.desc().extents;
  if (shape.size() != window.axes + 2)
    reject("its input has shape {}, but its weights have shape {}", x.desc().extents, shape);
  if (!window.extents.empty() && spatial_part(shape, window.axes) != window.extents)
    reject("kernel_shape is {}, but its weights have shape {}", window.extents, shape);
  Convolution conv{.stride = window.stride,
                   .pad = window.pad,
                   .pad_after = window.pad_after,
                   .dilation = window.dilation,
                   .auto_pad = window.auto_pad,
                   .groups = node.integer("group", 1),
                   .name = node.name};
  const std::optional<Tensor> bias = builder.optional_input(2);
  if (node.type == "Conv")
    return builder.set_output(0, conv_fprop(builder.graph, x, w, conv, bias));

  const Transposition transposition{window.list("output_padding", window.axes, 0),
                                    spatial_part(node.list("output_shape"), window.axes)};
  if (!transposition.output_extents.empty()) conv.pad = conv.pad_after = {};
  builder.set_output(0, conv_transpose(builder.graph, x, w, conv, transposition, bias));
}

}  // namespace sailfin::onnx
