// Max unpooling: as nodes of a graph, and as a plan of its own.
#pragma once

#include <optional>
#include <string>

#include "sailfin/graph.hpp"

namespace sailfin {

/// Give either output, or the window, stride and pads of the pooling that is being undone.
struct Unpooling {
  Dims window{};
  Dims stride{};                           ///< Default: the window.
  Dims pad{};                              ///< Default: 0.
  Dims pad_after{};                        ///< Default: pad.
  Dims output{};                           ///< The output's spatial extents.
  IndexKind indices = IndexKind::pytorch;  ///< Or onnx.
  /// Without it, an index out of range is an error: on a GPU, by the next call that waits.
  bool skip_bad_indices = false;
  std::string name{};
};

/// Layouts for tensors that should not be packed like x.
struct UnpoolingLayouts {
  std::optional<TensorDesc> indices{};
  std::optional<TensorDesc> y{};
  std::optional<TensorDesc> dy{};  ///< Default: y's.
  std::optional<TensorDesc> dx{};
};

namespace detail {

inline Graph::Node unpooling_node(Graph& graph, sailfin_kind kind, const Tensor& indices,
                                  const Unpooling& unpooling) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, unpooling.name);
  node.set(SAILFIN_UNPOOLING_INDEX_KIND, unpooling.indices);
  node.set_if_given(SAILFIN_UNPOOLING_SKIP_BAD_INDICES, unpooling.skip_bad_indices);
  node.read(SAILFIN_UNPOOLING_INDICES, indices);
  return node;
}

}  // namespace detail

/// Returns y: zeros, with each element of x at its index. The last of several at one index wins.
inline Tensor unpool(Graph& graph, const Tensor& x, const Tensor& indices,
                     const Unpooling& unpooling, const std::optional<TensorDesc>& y = {}) {
  Graph::Node node = detail::unpooling_node(graph, SAILFIN_UNPOOLING_FORWARD, indices, unpooling);
  node.set_if_given(SAILFIN_WINDOW_EXTENTS, unpooling.window);
  node.set_if_given(SAILFIN_WINDOW_STRIDES, unpooling.stride);
  node.set_if_given(SAILFIN_WINDOW_PADS_BEFORE, unpooling.pad);
  node.set_if_given(SAILFIN_WINDOW_PADS_AFTER, unpooling.pad_after);
  node.set_if_given(SAILFIN_UNPOOLING_OUTPUT_EXTENTS, unpooling.output);
  node.read(SAILFIN_UNPOOLING_X, x);
  node.write(SAILFIN_UNPOOLING_Y, "y", y);
  node.add();
  return node.result(SAILFIN_UNPOOLING_Y);
}

/// Returns dx: dy at each index. The extents are those of the tensors.
inline Tensor unpool_backward(Graph& graph, const Tensor& dy, const Tensor& indices,
                              const Unpooling& unpooling,
                              const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::unpooling_node(graph, SAILFIN_UNPOOLING_BACKWARD, indices, unpooling);
  node.read(SAILFIN_UNPOOLING_DY, dy);
  node.write(SAILFIN_UNPOOLING_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_UNPOOLING_DX);
}

/// One problem, checked and ready to run in either direction.
class UnpoolingPlan : public detail::TwoPasses<3, 3> {
 public:
  struct Options {
    Passes passes = Passes::both;
    UnpoolingLayouts layouts{};
    PlanOptions plan{};
  };
  struct Forward {
    const void* x = nullptr;
    const void* indices = nullptr;
    void* y = nullptr;
  };
  struct Backward {
    const void* indices = nullptr;
    const void* dy = nullptr;
    void* dx = nullptr;
  };

  UnpoolingPlan(const Handle& handle, const TensorDesc& x, const Unpooling& unpooling)
      : UnpoolingPlan{handle, x, unpooling, Options{}} {}

  UnpoolingPlan(const Handle& handle, const TensorDesc& x, const Unpooling& unpooling,
                const Options& options)
      : indices_{options.layouts.indices ? *options.layouts.indices
                                         : TensorDesc{DType::i64, x.extents, x.strides}.packed()} {
    Graph graph;
    const Tensor input = graph.input("x", x);
    const Tensor indices = graph.input("indices", indices_);
    const Tensor y = graph.output(unpool(graph, input, indices, unpooling, options.layouts.y));
    y_ = y.desc();
    if (options.passes != Passes::backward) {
      set_forward(graph.build(handle, options.plan), {input, indices, y});
    }
    if (options.passes != Passes::forward) plan_backward(handle, x, unpooling, options);
  }

  void forward(const Forward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    forward_pass().run({data.x, data.indices, data.y}, workspace, stream);
  }
  void backward(const Backward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    backward_pass().run({data.indices, data.dy, data.dx}, workspace, stream);
  }

  [[nodiscard]] const TensorDesc& y() const { return y_; }
  [[nodiscard]] const TensorDesc& indices() const { return indices_; }
  [[nodiscard]] const std::optional<TensorDesc>& dx() const { return dx_; }

 private:
  void plan_backward(const Handle& handle, const TensorDesc& x, const Unpooling& unpooling,
                     const Options& options) {
    const TensorDesc& upstream = options.layouts.dy ? *options.layouts.dy : y_;
    if (upstream.type != y_.type || upstream.extents != y_.extents) {
      throw Error{Status::bad_argument, "unpooling_backward: dy must have y's type and extents"};
    }
    Graph graph;
    const Tensor indices = graph.input("indices", indices_);
    const Tensor dy = graph.input("dy", upstream);
    dx_ = options.layouts.dx ? *options.layouts.dx : x.packed();
    const Tensor dx = graph.output(unpool_backward(graph, dy, indices, unpooling, dx_));
    set_backward(graph.build(handle, options.plan), {indices, dy, dx});
  }

  TensorDesc indices_;
  TensorDesc y_;
  std::optional<TensorDesc> dx_;
};

}  // namespace sailfin
