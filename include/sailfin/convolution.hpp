// Convolution, its two gradients and its transpose: as nodes of a graph, and as a plan of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin {

/// x is [N, C, ...], w is [K, C / groups, window...] and y is [N, K, ...], with 1 to 3 spatial
/// axes. Lists hold one value per spatial axis.
struct Convolution {
  Dims stride{};     ///< Default: 1.
  Dims pad{};        ///< Default: 0.
  Dims pad_after{};  ///< Default: pad.
  Dims dilation{};   ///< Default: 1.
  AutoPad auto_pad = AutoPad::none;
  std::int64_t groups = 1;
  ConvMode mode = ConvMode::cross_correlation;
  std::optional<DType> compute{};  ///< The least precision of sums. Default: f32, or f64 for f64.
  bool accumulate = false;         ///< The gradients add to what their outputs hold.
  std::string name{};
};

/// What a transposed convolution takes besides.
struct Transposition {
  Dims output_padding{};  ///< Default: 0.
  Dims output_extents{};  ///< Spatial. If given, they decide the pads.
};

struct WeightGradients {
  Tensor dw;
  std::optional<Tensor> dbias;
};

namespace detail {

inline Graph::Node convolution_node(Graph& graph, ConvDirection direction,
                                    const Convolution& conv) {
  Graph::Node node{graph, direction == ConvDirection::fprop   ? SAILFIN_CONVOLUTION_FPROP
                          : direction == ConvDirection::dgrad ? SAILFIN_CONVOLUTION_DGRAD
                                                              : SAILFIN_CONVOLUTION_WGRAD};
  node.set_if_given(SAILFIN_OPERATION_NAME, conv.name);
  node.set_if_given(SAILFIN_WINDOW_STRIDES, conv.stride);
  node.set_if_given(SAILFIN_WINDOW_PADS_BEFORE, conv.pad);
  node.set_if_given(SAILFIN_WINDOW_PADS_AFTER, conv.pad_after);
  node.set_if_given(SAILFIN_WINDOW_DILATIONS, conv.dilation);
  node.set_if_given(SAILFIN_WINDOW_AUTO_PAD, conv.auto_pad);
  if (conv.groups != 1) node.set(SAILFIN_CONVOLUTION_GROUPS, conv.groups);
  node.set_if_given(SAILFIN_CONVOLUTION_MODE, conv.mode);
  node.set_if_given(SAILFIN_CONVOLUTION_COMPUTE_TYPE, conv.compute);
  if (direction != ConvDirection::fprop) {
    node.set_if_given(SAILFIN_CONVOLUTION_ACCUMULATE, conv.accumulate);
  }
  return node;
}

inline void set_transposed(const Graph::Node& node, const Transposition& transposition) {
  node.set(SAILFIN_CONVOLUTION_TRANSPOSED, true);
  node.set_if_given(SAILFIN_CONVOLUTION_OUTPUT_PADDING, transposition.output_padding);
  node.set_if_given(SAILFIN_CONVOLUTION_OUTPUT_EXTENTS, transposition.output_extents);
}

}  // namespace detail

/// Returns y, which unless described is channels-last if x is, and otherwise channels-first.
inline Tensor conv_fprop(Graph& graph, const Tensor& x, const Tensor& w, const Convolution& conv,
                         const std::optional<Tensor>& bias = {},
                         const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::convolution_node(graph, ConvDirection::fprop, conv);
  node.read(SAILFIN_CONVOLUTION_X, x);
  node.read(SAILFIN_CONVOLUTION_W, w);
  node.read(SAILFIN_CONVOLUTION_BIAS, bias);
  node.write(SAILFIN_CONVOLUTION_Y, "y", y);
  node.add();
  return node.result(SAILFIN_CONVOLUTION_Y);
}

/// Returns dx.
inline Tensor conv_dgrad(Graph& graph, const Tensor& dy, const Tensor& w, const TensorDesc& dx,
                         const Convolution& conv) {
  Graph::Node node = detail::convolution_node(graph, ConvDirection::dgrad, conv);
  node.read(SAILFIN_CONVOLUTION_DY, dy);
  node.read(SAILFIN_CONVOLUTION_W, w);
  node.write(SAILFIN_CONVOLUTION_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_CONVOLUTION_DX);
}

/// dw may be f32 when the inputs have 16 bits. The bias gradient has dw's type.
inline WeightGradients conv_wgrad(Graph& graph, const Tensor& dy, const Tensor& x,
                                  const TensorDesc& dw, const Convolution& conv,
                                  bool with_bias = false) {
  Graph::Node node = detail::convolution_node(graph, ConvDirection::wgrad, conv);
  node.read(SAILFIN_CONVOLUTION_DY, dy);
  node.read(SAILFIN_CONVOLUTION_X, x);
  node.write(SAILFIN_CONVOLUTION_DW, "dw", dw);
  if (with_bias) node.write(SAILFIN_CONVOLUTION_DBIAS, "dbias", std::nullopt);
  node.add();
  WeightGradients results{node.result(SAILFIN_CONVOLUTION_DW), std::nullopt};
  if (with_bias) results.dbias = node.result(SAILFIN_CONVOLUTION_DBIAS);
  return results;
}

/// Dgrad as a layer: x is [N, K, ...], w is [K, C / groups, window...], and it returns [N, C, ...].
/// Messages call x "dy" and the result "dx".
inline Tensor conv_transpose(Graph& graph, const Tensor& x, const Tensor& w,
                             const Convolution& conv, const Transposition& transposition = {},
                             const std::optional<Tensor>& bias = {},
                             const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::convolution_node(graph, ConvDirection::dgrad, conv);
  detail::set_transposed(node, transposition);
  node.read(SAILFIN_CONVOLUTION_DY, x);
  node.read(SAILFIN_CONVOLUTION_W, w);
  node.read(SAILFIN_CONVOLUTION_BIAS, bias);
  node.write(SAILFIN_CONVOLUTION_DX, "y", y);
  node.add();
  return node.result(SAILFIN_CONVOLUTION_DX);
}

/// Returns w in the layout that the CPU's fprop or dgrad reads. Its desc() gives its size, and
/// stands for w in that direction of any convolution with these groups, whatever the batch and
/// image size.
inline Tensor pack_weights(Graph& graph, const Tensor& w, std::int64_t groups = 1,
                           ConvDirection direction = ConvDirection::fprop) {
  Graph::Node node{graph, SAILFIN_WEIGHT_PACKING};
  node.set(SAILFIN_WEIGHT_PACKING_GROUPS, groups);
  node.set(SAILFIN_WEIGHT_PACKING_DIRECTION, direction);
  node.read(SAILFIN_WEIGHT_PACKING_W, w);
  node.write(SAILFIN_WEIGHT_PACKING_PACKED, "packed", std::nullopt);
  node.add();
  return node.result(SAILFIN_WEIGHT_PACKING_PACKED);
}

/// Layouts for tensors that should not be packed like x and w.
struct ConvolutionLayouts {
  std::optional<TensorDesc> y{};
  std::optional<TensorDesc> dy{};  ///< Default: y's.
  std::optional<TensorDesc> dx{};
  std::optional<TensorDesc> dw{};  ///< May be f32 when x has 16 bits.
};

/// One convolution, checked and ready to run in each direction.
class ConvolutionPlan {
 public:
  struct Options {
    std::vector<ConvDirection> directions{ConvDirection::fprop, ConvDirection::dgrad,
                                          ConvDirection::wgrad};
    bool bias = false;  ///< Fprop adds one, and wgrad writes its gradient.
    ConvolutionLayouts layouts{};
    PlanOptions plan{};
  };
  struct Fprop {
    const void* x = nullptr;
    const void* w = nullptr;
    const void* bias = nullptr;  ///< With Options::bias.
    void* y = nullptr;
  };
  struct Dgrad {
    const void* dy = nullptr;
    const void* w = nullptr;
    void* dx = nullptr;
  };
  struct Wgrad {
    const void* dy = nullptr;
    const void* x = nullptr;
    void* dw = nullptr;
    void* dbias = nullptr;  ///< With Options::bias.
  };

  ConvolutionPlan(const Handle& handle, const TensorDesc& x, const TensorDesc& w,
                  const Convolution& conv)
      : ConvolutionPlan{handle, x, w, conv, Options{}} {}

  ConvolutionPlan(const Handle& handle, const TensorDesc& x, const TensorDesc& w,
                  const Convolution& conv, const Options& options)
      : dx_{options.layouts.dx ? *options.layouts.dx : x.packed()},
        dw_{options.layouts.dw ? *options.layouts.dw : w.packed()} {
    const auto add = [&](ConvDirection direction, const Graph& graph, const Ports& ports) {
      if (std::ranges::count(options.directions, direction) == 0) return;
      passes_.at(static_cast<std::size_t>(direction)) =
          detail::Pass<4>{graph.build(handle, options.plan), ports};
    };
    Graph forward;
    const Tensor input = forward.input("x", x);
    // The shapes are checked with ordinary weights if the packed ones are for dgrad.
    const bool runs_forward = std::ranges::count(options.directions, ConvDirection::fprop) != 0;
    const Tensor weights = forward.input("w", runs_forward ? w : TensorDesc{w.type, w.extents});
    std::optional<Tensor> bias;
    if (options.bias && !w.extents.empty())
      bias = forward.input("bias", {w.type, {w.extents[0]}, {}, size_of(w.type)});
    const Tensor y =
        forward.output(conv_fprop(forward, input, weights, conv, bias, options.layouts.y));
    y_ = y.desc();
    add(ConvDirection::fprop, forward,
        {input, weights, {bias, "convolution: bias", bias_option}, y});

    for (const ConvDirection direction : options.directions) {
      if (direction == ConvDirection::fprop) continue;
      Graph graph;
      const Tensor dy = graph.input("dy", options.layouts.dy.value_or(y_));
      if (direction == ConvDirection::dgrad) {
        const Tensor saved = graph.input("w", w);
        add(direction, graph, {dy, saved, graph.output(conv_dgrad(graph, dy, saved, dx_, conv))});
      } else {
        const Tensor saved = graph.input("x", x);
        const auto [dw, dbias] = conv_wgrad(graph, dy, saved, dw_, conv, options.bias);
        if (dbias) graph.output(*dbias);
        add(direction, graph,
            {dy, saved, graph.output(dw), {dbias, "convolution: dbias", bias_option}});
      }
    }
  }

  void fprop(const Fprop& data, Workspace workspace = {}, Stream stream = nullptr) const {
    pass(ConvDirection::fprop).run({data.x, data.w, data.bias, data.y}, workspace, stream);
  }
  void dgrad(const Dgrad& data, Workspace workspace = {}, Stream stream = nullptr) const {
    pass(ConvDirection::dgrad).run({data.dy, data.w, data.dx}, workspace, stream);
  }
  void wgrad(const Wgrad& data, Workspace workspace = {}, Stream stream = nullptr) const {
    pass(ConvDirection::wgrad).run({data.dy, data.x, data.dw, data.dbias}, workspace, stream);
  }

  [[nodiscard]] const TensorDesc& y() const { return y_; }
  [[nodiscard]] const TensorDesc& dx() const { return dx_; }
  [[nodiscard]] const TensorDesc& dw() const { return dw_; }

  /// Enough for any direction.
  [[nodiscard]] std::size_t workspace_bytes() const {
    std::size_t most = 0;
    for (const auto& planned : passes_) {
      if (planned) most = std::max(most, planned->plan.workspace_bytes());
    }
    return most;
  }

  /// For a direction's kernels, guarantees and explanation.
  [[nodiscard]] const Plan& plan(ConvDirection direction) const { return pass(direction).plan; }

 private:
  using Ports = std::array<detail::Port, 4>;
  static constexpr const char* bias_option = "ConvolutionPlan::Options::bias";

  [[nodiscard]] const detail::Pass<4>& pass(ConvDirection direction) const {
    const auto index = static_cast<std::size_t>(direction);
    return detail::planned(passes_.at(index), std::array{"fprop", "dgrad", "wgrad"}.at(index));
  }

  TensorDesc y_;
  TensorDesc dx_;
  TensorDesc dw_;
  std::array<std::optional<detail::Pass<4>>, 3> passes_;
};

}  // namespace sailfin
