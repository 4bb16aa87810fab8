// Operations on each element by itself, as nodes of a graph. Inputs broadcast as in NumPy and may
// mix floating-point types. Unless described, a result has their widest type and is laid out like
// the largest of them.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin {

/// A function with its parameters. The manual has their defaults.
struct Activation {
  Function function = Function::relu;
  std::optional<double> low{};  ///< For clip, as is the next.
  std::optional<double> high{};
  std::optional<double> slope{};  ///< For leaky ReLU.
  std::optional<double> alpha{};  ///< For ELU.
  std::optional<double> beta{};   ///< For softplus, as is the next.
  std::optional<double> threshold{};
  std::optional<double> scale{};  ///< For hard sigmoid, as is the next.
  std::optional<double> shift{};
};

/// A number is part of the graph. For one that changes, use an input that is TensorDesc::scalar.
struct TensorOrNumber {
  TensorOrNumber(Tensor given) : tensor{std::move(given)} {}  // NOLINT(google-explicit-constructor)
  TensorOrNumber(double given) : number{given} {}             // NOLINT(google-explicit-constructor)

  std::optional<Tensor> tensor{};
  std::optional<double> number{};
};

namespace detail {

inline Graph::Node pointwise_node(Graph& graph, sailfin_kind kind, const Activation& activation) {
  Graph::Node node{graph, kind};
  node.set(SAILFIN_POINTWISE_FUNCTION, activation.function);
  node.set_if_given(SAILFIN_POINTWISE_LOW, activation.low);
  node.set_if_given(SAILFIN_POINTWISE_HIGH, activation.high);
  node.set_if_given(SAILFIN_POINTWISE_SLOPE, activation.slope);
  node.set_if_given(SAILFIN_POINTWISE_ALPHA, activation.alpha);
  node.set_if_given(SAILFIN_POINTWISE_BETA, activation.beta);
  node.set_if_given(SAILFIN_POINTWISE_THRESHOLD, activation.threshold);
  node.set_if_given(SAILFIN_POINTWISE_SCALE, activation.scale);
  node.set_if_given(SAILFIN_POINTWISE_SHIFT, activation.shift);
  return node;
}

}  // namespace detail

/// Any function, of as many operands as it takes.
inline Tensor pointwise(Graph& graph, const Activation& function,
                        const std::vector<TensorOrNumber>& operands,
                        const std::optional<TensorDesc>& y = {}) {
  constexpr std::array ports{std::pair{SAILFIN_POINTWISE_X, SAILFIN_POINTWISE_X_NUMBER},
                             std::pair{SAILFIN_POINTWISE_OTHER, SAILFIN_POINTWISE_OTHER_NUMBER},
                             std::pair{SAILFIN_POINTWISE_THIRD, SAILFIN_POINTWISE_THIRD_NUMBER}};
  if (operands.size() > ports.size())
    throw Error{Status::bad_argument, "pointwise_forward: no function takes over three operands"};
  Graph::Node node = detail::pointwise_node(graph, SAILFIN_POINTWISE_FORWARD, function);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    node.read(ports.at(i).first, operands[i].tensor);
    node.set_if_given(ports.at(i).second, operands[i].number);
  }
  return node.add_writing(SAILFIN_POINTWISE_Y, "y", y);
}

inline Tensor add(Graph& graph, const TensorOrNumber& x, const TensorOrNumber& other,
                  const std::optional<TensorDesc>& y = {}) {
  return pointwise(graph, {Function::add}, {x, other}, y);
}

inline Tensor subtract(Graph& graph, const TensorOrNumber& x, const TensorOrNumber& other,
                       const std::optional<TensorDesc>& y = {}) {
  return pointwise(graph, {Function::subtract}, {x, other}, y);
}

inline Tensor multiply(Graph& graph, const TensorOrNumber& x, const TensorOrNumber& other,
                       const std::optional<TensorDesc>& y = {}) {
  return pointwise(graph, {Function::multiply}, {x, other}, y);
}

inline Tensor divide(Graph& graph, const TensorOrNumber& x, const TensorOrNumber& other,
                     const std::optional<TensorDesc>& y = {}) {
  return pointwise(graph, {Function::divide}, {x, other}, y);
}

/// To another type, another layout, or both.
inline Tensor cast(Graph& graph, const Tensor& x, const TensorDesc& y) {
  return pointwise(graph, {Function::cast}, {x}, y);
}

inline Tensor cast(Graph& graph, const Tensor& x, DType type) {
  TensorDesc y = x.desc().packed();
  y.type = type;
  return cast(graph, x, y);
}

inline Tensor activate(Graph& graph, const Tensor& x, const Activation& activation,
                       const std::optional<TensorDesc>& y = {}) {
  return pointwise(graph, activation, {x}, y);
}

/// Returns dx. `at` is y for sigmoid and tanh, x or y for ReLU and clip, and otherwise x.
inline Tensor activate_backward(Graph& graph, const Tensor& dy, const Tensor& at,
                                const Activation& activation,
                                const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::pointwise_node(graph, SAILFIN_POINTWISE_BACKWARD, activation);
  node.read(SAILFIN_POINTWISE_DY, dy);
  node.read(SAILFIN_POINTWISE_AT, at);
  return node.add_writing(SAILFIN_POINTWISE_DX, "dx", dx);
}

/// The gradient of a broadcast: sums x over the axes that y lacks, or where its extent is 1.
inline Tensor sum_to(Graph& graph, const Tensor& x, const TensorDesc& y) {
  Graph::Node node{graph, SAILFIN_SUM};
  node.read(SAILFIN_SUM_X, x);
  return node.add_writing(SAILFIN_SUM_Y, "y", y);
}

struct Reduction {
  Reducer reducer = Reducer::sum;
  std::optional<Dims> axes{};  ///< Default: all.
  bool keep_axes = false;      ///< With extent 1.
};

inline Tensor reduce(Graph& graph, const Tensor& x, const Reduction& reduction,
                     const std::optional<TensorDesc>& y = {}) {
  Graph::Node node{graph, SAILFIN_REDUCTION};
  node.set(SAILFIN_REDUCTION_REDUCER, reduction.reducer);
  node.set_if_given(SAILFIN_REDUCTION_AXES, reduction.axes);
  node.set_if_given(SAILFIN_REDUCTION_KEEP_AXES, reduction.keep_axes);
  node.read(SAILFIN_REDUCTION_X, x);
  return node.add_writing(SAILFIN_REDUCTION_Y, "y", y);
}

}  // namespace sailfin
