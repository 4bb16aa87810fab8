// Max, average and Lp pooling: as nodes of a graph, and as a plan of its own.
#pragma once

#include <optional>
#include <string>

#include "sailfin/graph.hpp"

namespace sailfin {

/// Give one of window, adaptive and global. Lists hold one value per spatial axis.
struct Pooling {
  PoolMode mode = PoolMode::max;
  Dims window{};
  Dims stride{};     ///< Default: the window.
  Dims pad{};        ///< Default: 0.
  Dims pad_after{};  ///< Default: pad.
  Dims dilation{};   ///< Default: 1.
  AutoPad auto_pad = AutoPad::none;
  bool ceil_mode = false;
  Dims adaptive{};  ///< The output's spatial extents.
  bool global = false;
  bool count_pads = false;                ///< Average: pads count in the divisor.
  std::optional<std::int64_t> divisor{};  ///< Average: divide by this instead.
  std::optional<double> p{};              ///< Lp: above 0, or infinity. Default: 2.
  std::optional<IndexKind> indices{};     ///< Max: forward writes these, and backward reads them.
  std::string name{};
};

/// Layouts for tensors that should not be packed like x.
struct PoolingLayouts {
  std::optional<TensorDesc> y{};
  std::optional<TensorDesc> indices{};
  std::optional<TensorDesc> dy{};  ///< Default: y's.
  std::optional<TensorDesc> dx{};
};

struct PoolingResults {
  Tensor y;
  std::optional<Tensor> indices;
};

/// What backward reads besides dy: for max, indices or else x; for Lp, x and y.
struct PoolingSaved {
  std::optional<Tensor> x{};
  std::optional<Tensor> y{};
  std::optional<Tensor> indices{};
};

namespace detail {

inline Graph::Node pooling_node(Graph& graph, sailfin_kind kind, const Pooling& pooling) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, pooling.name);
  node.set(SAILFIN_POOLING_MODE, pooling.mode);
  node.set_if_given(SAILFIN_WINDOW_EXTENTS, pooling.window);
  node.set_if_given(SAILFIN_WINDOW_STRIDES, pooling.stride);
  node.set_if_given(SAILFIN_WINDOW_PADS_BEFORE, pooling.pad);
  node.set_if_given(SAILFIN_WINDOW_PADS_AFTER, pooling.pad_after);
  node.set_if_given(SAILFIN_WINDOW_DILATIONS, pooling.dilation);
  node.set_if_given(SAILFIN_WINDOW_AUTO_PAD, pooling.auto_pad);
  node.set_if_given(SAILFIN_WINDOW_CEIL_MODE, pooling.ceil_mode);
  node.set_if_given(SAILFIN_POOLING_ADAPTIVE_EXTENTS, pooling.adaptive);
  node.set_if_given(SAILFIN_POOLING_GLOBAL, pooling.global);
  node.set_if_given(SAILFIN_POOLING_COUNT_PADS, pooling.count_pads);
  node.set_if_given(SAILFIN_POOLING_DIVISOR, pooling.divisor);
  node.set_if_given(SAILFIN_POOLING_P, pooling.p);
  node.set_if_given(SAILFIN_POOLING_INDEX_KIND, pooling.indices);
  return node;
}

}  // namespace detail

inline PoolingResults pool(Graph& graph, const Tensor& x, const Pooling& pooling,
                           const PoolingLayouts& layouts = {}) {
  Graph::Node node = detail::pooling_node(graph, SAILFIN_POOLING_FORWARD, pooling);
  node.read(SAILFIN_POOLING_X, x);
  node.write(SAILFIN_POOLING_Y, "y", layouts.y);
  if (pooling.indices) node.write(SAILFIN_POOLING_INDICES, "indices", layouts.indices);
  node.add();
  PoolingResults results{node.result(SAILFIN_POOLING_Y), std::nullopt};
  if (pooling.indices) results.indices = node.result(SAILFIN_POOLING_INDICES);
  return results;
}

/// Returns dx. Its description may be left out if x is saved.
inline Tensor pool_backward(Graph& graph, const Tensor& dy, const PoolingSaved& saved,
                            const Pooling& pooling, const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::pooling_node(graph, SAILFIN_POOLING_BACKWARD, pooling);
  node.read(SAILFIN_POOLING_DY, dy);
  node.read(SAILFIN_POOLING_X, saved.x);
  node.read(SAILFIN_POOLING_Y, saved.y);
  node.read(SAILFIN_POOLING_INDICES, saved.indices);
  node.write(SAILFIN_POOLING_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_POOLING_DX);
}

/// One pooling problem, checked and ready to run in either direction.
class PoolingPlan : public detail::TwoPasses<3, 5> {
 public:
  struct Options {
    Passes passes = Passes::both;  ///< Integer tensors have only forward.
    PoolingLayouts layouts{};
    PlanOptions plan{};
  };
  struct Forward {
    const void* x = nullptr;
    void* y = nullptr;
    void* indices = nullptr;  ///< With Pooling::indices.
  };
  /// x and y may be given where they are not needed. The cuDNN engine's max reads both.
  struct Backward {
    const void* x = nullptr;
    const void* y = nullptr;
    const void* indices = nullptr;
    const void* dy = nullptr;
    void* dx = nullptr;
  };

  PoolingPlan(const Handle& handle, const TensorDesc& x, const Pooling& pooling)
      : PoolingPlan{handle, x, pooling, Options{}} {}

  PoolingPlan(const Handle& handle, const TensorDesc& x, const Pooling& pooling,
              const Options& options) {
    Graph graph;
    const Tensor input = graph.input("x", x);
    const auto [y, indices] = pool(graph, input, pooling, options.layouts);
    y_ = graph.output(y).desc();
    if (indices) indices_ = graph.output(*indices).desc();
    if (options.passes != Passes::backward) {
      set_forward(graph.build(handle, options.plan), {input, y, indices_port(indices)});
    }
    if (options.passes != Passes::forward && is_floating(x.type)) {
      plan_backward(handle, x, pooling, options);
    }
  }

  void forward(const Forward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    forward_pass().run({data.x, data.y, data.indices}, workspace, stream);
  }
  void backward(const Backward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    backward_pass().run({reads_x_ ? data.x : nullptr, reads_y_ ? data.y : nullptr,
                         is_max_ ? data.indices : nullptr, data.dy, data.dx},
                        workspace, stream);
  }

  [[nodiscard]] const TensorDesc& y() const { return y_; }
  [[nodiscard]] const std::optional<TensorDesc>& indices() const { return indices_; }
  [[nodiscard]] const std::optional<TensorDesc>& dx() const { return dx_; }

 private:
  static detail::Port indices_port(const std::optional<Tensor>& indices) {
    return {indices, "pooling: indices", "Pooling::indices"};
  }

  void plan_backward(const Handle& handle, const TensorDesc& x, const Pooling& pooling,
                     const Options& options) {
    is_max_ = pooling.mode == PoolMode::max;
    reads_x_ = pooling.mode != PoolMode::average && !indices_;
    reads_y_ = pooling.mode == PoolMode::lp || (reads_x_ && options.plan.engine == Engine::cudnn);
    Graph graph;
    PoolingSaved saved;
    if (reads_x_) saved.x = graph.input("x", x);
    if (reads_y_) saved.y = graph.input("y", y_);
    if (indices_) saved.indices = graph.input("indices", *indices_);
    const Tensor dy = graph.input("dy", options.layouts.dy.value_or(y_));
    dx_ = options.layouts.dx ? *options.layouts.dx : x.packed();
    const Tensor dx = graph.output(pool_backward(graph, dy, saved, pooling, dx_));
    set_backward(graph.build(handle, options.plan),
                 {{{saved.x}, {saved.y}, indices_port(saved.indices), dy, dx}});
  }

  TensorDesc y_;
  std::optional<TensorDesc> indices_;
  std::optional<TensorDesc> dx_;
  // What decides dx.
  bool is_max_ = false;
  bool reads_x_ = false;
  bool reads_y_ = false;
};

}  // namespace sailfin
