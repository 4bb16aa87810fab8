// Fractional max pooling: as nodes of a graph, and as a plan of its own.
#pragma once

#include <optional>
#include <string>

#include "sailfin/pooling.hpp"

namespace sailfin {

/// Lists hold one value per spatial axis. Windows are placed by a tensor of samples in [0, 1),
/// [N, C, spatial axes], of any floating-point type.
struct FractionalPooling {
  Dims window{};
  Dims output{};                       ///< The output's spatial extents.
  std::optional<IndexKind> indices{};  ///< Forward writes these, and backward needs them.
  /// The arithmetic that places windows. Default: f64 for f64 samples, else f32.
  std::optional<DType> placement_type{};
  std::string name{};
};

namespace detail {

inline Graph::Node fractional_pooling_node(Graph& graph, sailfin_kind kind, const Tensor& samples,
                                           const FractionalPooling& pooling) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, pooling.name);
  node.set_if_given(SAILFIN_WINDOW_EXTENTS, pooling.window);
  node.set_if_given(SAILFIN_FRACTIONAL_POOLING_OUTPUT_EXTENTS, pooling.output);
  node.set_if_given(SAILFIN_FRACTIONAL_POOLING_INDEX_KIND, pooling.indices);
  node.set_if_given(SAILFIN_FRACTIONAL_POOLING_PLACEMENT_TYPE, pooling.placement_type);
  node.read(SAILFIN_FRACTIONAL_POOLING_SAMPLES, samples);
  return node;
}

}  // namespace detail

inline PoolingResults fractional_pool(Graph& graph, const Tensor& x, const Tensor& samples,
                                      const FractionalPooling& pooling,
                                      const PoolingLayouts& layouts = {}) {
  Graph::Node node =
      detail::fractional_pooling_node(graph, SAILFIN_FRACTIONAL_POOLING_FORWARD, samples, pooling);
  node.read(SAILFIN_FRACTIONAL_POOLING_X, x);
  node.write(SAILFIN_FRACTIONAL_POOLING_Y, "y", layouts.y);
  if (pooling.indices) node.write(SAILFIN_FRACTIONAL_POOLING_INDICES, "indices", layouts.indices);
  node.add();
  PoolingResults results{node.result(SAILFIN_FRACTIONAL_POOLING_Y), std::nullopt};
  if (pooling.indices) results.indices = node.result(SAILFIN_FRACTIONAL_POOLING_INDICES);
  return results;
}

/// Returns dx. The samples and indices are those of the forward pass.
inline Tensor fractional_pool_backward(Graph& graph, const Tensor& dy, const Tensor& samples,
                                       const Tensor& indices, const FractionalPooling& pooling,
                                       const TensorDesc& dx) {
  Graph::Node node =
      detail::fractional_pooling_node(graph, SAILFIN_FRACTIONAL_POOLING_BACKWARD, samples, pooling);
  node.read(SAILFIN_FRACTIONAL_POOLING_DY, dy);
  node.read(SAILFIN_FRACTIONAL_POOLING_INDICES, indices);
  node.write(SAILFIN_FRACTIONAL_POOLING_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_FRACTIONAL_POOLING_DX);
}

/// One problem, checked and ready to run in either direction. Without indices it has only forward.
class FractionalPoolingPlan : public detail::TwoPasses<4, 4> {
 public:
  using Options = PoolingPlan::Options;
  struct Forward {
    const void* x = nullptr;
    const void* samples = nullptr;
    void* y = nullptr;
    void* indices = nullptr;  ///< With FractionalPooling::indices.
  };
  struct Backward {
    const void* samples = nullptr;
    const void* indices = nullptr;
    const void* dy = nullptr;
    void* dx = nullptr;
  };

  FractionalPoolingPlan(const Handle& handle, const TensorDesc& x, const TensorDesc& samples,
                        const FractionalPooling& pooling, const Options& options = {}) {
    Graph graph;
    const Tensor input = graph.input("x", x);
    const Tensor drawn = graph.input("samples", samples);
    const auto [y, indices] = fractional_pool(graph, input, drawn, pooling, options.layouts);
    y_ = graph.output(y).desc();
    if (indices) indices_ = graph.output(*indices).desc();
    if (options.passes != Passes::backward) {
      set_forward(graph.build(handle, options.plan),
                  {input,
                   drawn,
                   y,
                   {indices, "fractional_pooling: indices", "FractionalPooling::indices"}});
    }
    if (options.passes != Passes::forward) plan_backward(handle, x, samples, pooling, options);
  }

  void forward(const Forward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    forward_pass().run({data.x, data.samples, data.y, data.indices}, workspace, stream);
  }
  void backward(const Backward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    backward_pass().run({data.samples, data.indices, data.dy, data.dx}, workspace, stream);
  }

  [[nodiscard]] const TensorDesc& y() const { return y_; }
  [[nodiscard]] const std::optional<TensorDesc>& indices() const { return indices_; }
  [[nodiscard]] const std::optional<TensorDesc>& dx() const { return dx_; }

 private:
  void plan_backward(const Handle& handle, const TensorDesc& x, const TensorDesc& samples,
                     const FractionalPooling& pooling, const Options& options) {
    if (!indices_) {
      if (options.passes == Passes::both) return;
      throw Error{Status::bad_argument, "fractional_pooling_backward: it needs indices"};
    }
    Graph graph;
    const Tensor drawn = graph.input("samples", samples);
    const Tensor indices = graph.input("indices", *indices_);
    const Tensor dy = graph.input("dy", options.layouts.dy.value_or(y_));
    dx_ = options.layouts.dx ? *options.layouts.dx : x.packed();
    const Tensor dx =
        graph.output(fractional_pool_backward(graph, dy, drawn, indices, pooling, *dx_));
    set_backward(graph.build(handle, options.plan), {drawn, indices, dy, dx});
  }

  TensorDesc y_;
  std::optional<TensorDesc> indices_;
  std::optional<TensorDesc> dx_;
};

}  // namespace sailfin
