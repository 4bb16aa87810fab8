// Resizing images, as nodes of a graph.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin {

/// Give output, scales or both. Lists hold a value for each spatial axis.
struct Resize {
  ResizeMode mode = ResizeMode::nearest;
  Dims output{};                 ///< Default: x's extents times the scales, rounded down.
  std::vector<double> scales{};  ///< Default: y's extents over x's.
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::half_down;  ///< For nearest.
  bool antialias = false;                   ///< The filter widens where the image shrinks.
  std::optional<double> cubic_a{};          ///< Default: -0.75.
  /// Taps outside x are dropped, and the others sum to 1. Otherwise they read its border.
  bool exclude_outside = false;
  std::vector<double> crop_starts{};  ///< For crop_and_resize: fractions of x. Default: 0.
  std::vector<double> crop_ends{};    ///< Default: 1.
  std::optional<double> value{};      ///< What that finds outside x. Default: 0.
  Convention convention = Convention::onnx;
  std::string name{};
};

namespace detail {

inline Graph::Node resize_node(Graph& graph, sailfin_kind kind, const Resize& settings) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, settings.name);
  node.set(SAILFIN_RESIZE_MODE, settings.mode);
  node.set_if_given(SAILFIN_RESIZE_OUTPUT_EXTENTS, settings.output);
  node.set_if_given(SAILFIN_RESIZE_SCALES, settings.scales);
  node.set_if_given(SAILFIN_RESIZE_COORDINATES, settings.coordinates);
  node.set_if_given(SAILFIN_RESIZE_ROUNDING, settings.rounding);
  node.set_if_given(SAILFIN_RESIZE_ANTIALIAS, settings.antialias);
  node.set_if_given(SAILFIN_RESIZE_CUBIC_A, settings.cubic_a);
  node.set_if_given(SAILFIN_RESIZE_EXCLUDE_OUTSIDE, settings.exclude_outside);
  node.set_if_given(SAILFIN_RESIZE_CROP_STARTS, settings.crop_starts);
  node.set_if_given(SAILFIN_RESIZE_CROP_ENDS, settings.crop_ends);
  node.set_if_given(SAILFIN_RESIZE_VALUE, settings.value);
  node.set_if_given(SAILFIN_RESIZE_CONVENTION, settings.convention);
  return node;
}

}  // namespace detail

/// Returns y. x is N, C and one to three spatial axes.
inline Tensor resize(Graph& graph, const Tensor& x, const Resize& settings,
                     const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::resize_node(graph, SAILFIN_RESIZE_FORWARD, settings);
  node.read(SAILFIN_RESIZE_X, x);
  node.write(SAILFIN_RESIZE_Y, "y", y);
  node.add();
  return node.result(SAILFIN_RESIZE_Y);
}

/// Returns dx, which has x's extents. The settings are those of the forward pass.
inline Tensor resize_backward(Graph& graph, const Tensor& dy, const Resize& settings,
                              const TensorDesc& dx) {
  Graph::Node node = detail::resize_node(graph, SAILFIN_RESIZE_BACKWARD, settings);
  node.read(SAILFIN_RESIZE_DY, dy);
  node.write(SAILFIN_RESIZE_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_RESIZE_DX);
}

}  // namespace sailfin
