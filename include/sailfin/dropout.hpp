// Dropout: as nodes of a graph, as a plan of its own, and the state that it draws from.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "sailfin/graph.hpp"

namespace sailfin {

struct Dropout {
  double p = 0.5;      ///< The probability of dropping.
  Dims noise_shape{};  ///< Broadcasts to x's extents, which are the default.
  NoiseKind source = NoiseKind::advancing_state;  ///< What forward reads.
  /// What forward writes for backward: a seed or a mask. With none, backward reads the source.
  std::optional<NoiseKind> save{};
  Generator generator = Generator::philox;
  std::string name{};
};

/// Layouts for tensors that should not be packed like x.
struct DropoutLayouts {
  std::optional<TensorDesc> y{};
  std::optional<TensorDesc> saved{};
  std::optional<TensorDesc> source{};  ///< Default: noise_desc.
  std::optional<TensorDesc> dy{};      ///< Default: y's.
  std::optional<TensorDesc> dx{};      ///< Default: packed like dy.
};

struct DropoutResults {
  Tensor y;
  std::optional<Tensor> saved;
};

namespace detail {

inline Graph::Node dropout_node(Graph& graph, sailfin_kind kind, const Dropout& dropout,
                                const Tensor& source, NoiseKind source_kind) {
  Graph::Node node{graph, kind};
  node.set_if_given(SAILFIN_OPERATION_NAME, dropout.name);
  node.set(SAILFIN_DROPOUT_P, dropout.p);
  node.set_if_given(SAILFIN_DROPOUT_NOISE_SHAPE, dropout.noise_shape);
  node.set_if_given(SAILFIN_DROPOUT_GENERATOR, dropout.generator);
  node.set(SAILFIN_DROPOUT_SOURCE_KIND, source_kind);
  node.read(SAILFIN_DROPOUT_SOURCE, source);
  return node;
}

}  // namespace detail

/// To run in place, bind y to x's pointer; their strides must be equal.
inline DropoutResults dropout(Graph& graph, const Tensor& x, const Tensor& source,
                              const Dropout& dropout, const DropoutLayouts& layouts = {}) {
  Graph::Node node =
      detail::dropout_node(graph, SAILFIN_DROPOUT_FORWARD, dropout, source, dropout.source);
  node.read(SAILFIN_DROPOUT_X, x);
  node.write(SAILFIN_DROPOUT_Y, "y", layouts.y);
  node.set_if_given(SAILFIN_DROPOUT_SAVED_KIND, dropout.save);
  if (dropout.save) node.write(SAILFIN_DROPOUT_SAVED, "saved", layouts.saved);
  node.add();
  DropoutResults results{node.result(SAILFIN_DROPOUT_Y), std::nullopt};
  if (dropout.save) results.saved = node.result(SAILFIN_DROPOUT_SAVED);
  return results;
}

/// Returns dx. `saved` is what forward saved, or forward's source if it saved nothing.
inline Tensor dropout_backward(Graph& graph, const Tensor& dy, const Tensor& saved,
                               const Dropout& dropout, const std::optional<TensorDesc>& dx = {}) {
  Graph::Node node = detail::dropout_node(graph, SAILFIN_DROPOUT_BACKWARD, dropout, saved,
                                          dropout.save.value_or(dropout.source));
  node.read(SAILFIN_DROPOUT_DY, dy);
  node.write(SAILFIN_DROPOUT_DX, "dx", dx);
  node.add();
  return node.result(SAILFIN_DROPOUT_DX);
}

/// The tensor that holds x's noise in that form. Its bytes() are the size of the state or the
/// reserve space.
inline TensorDesc noise_desc(NoiseKind kind, const TensorDesc& x = {},
                             const Dims& noise_shape = {}) {
  if (kind == NoiseKind::seed) return {DType::i64, {2}, {1}, alignof(Seed)};
  if (kind == NoiseKind::advancing_state || kind == NoiseKind::fixed_state) {
    return {DType::u8, {SAILFIN_DROPOUT_STATE_BYTES}, {1}, alignof(Seed)};
  }
  Graph graph;
  const Tensor state = graph.input("state", {DType::u8, {SAILFIN_DROPOUT_STATE_BYTES}});
  const Dropout saving{.noise_shape = noise_shape, .save = kind};
  // NOLINTNEXTLINE(*-unchecked-optional-access): it saves.
  return dropout(graph, graph.input("x", x), state, saving).saved->desc();
}

/// A seed and an offset in the memory of a handle's device: the host's, for a CPU handle. Each call
/// waits for its stream.
class DropoutState {
 public:
  using Saved = std::array<std::byte, SAILFIN_DROPOUT_STATE_BYTES>;

  DropoutState(const Handle& handle, Seed seed, Stream stream = nullptr)
      : handle_{handle}, buffer_{handle, sizeof(Saved)} {
    set(seed, stream);
  }

  void set(Seed seed, Stream stream = nullptr) {
    Saved bytes{};
    detail::check(sailfin_dropout_state_set(bytes.data(), bytes.size(), seed.seed, seed.offset));
    handle_.copy(data(), bytes.data(), bytes.size(), stream);
    handle_.synchronize(stream);
  }
  [[nodiscard]] Seed get(Stream stream = nullptr) const { return parse(save(stream)); }

  /// These bytes continue the sequence in any process and on any device.
  [[nodiscard]] Saved save(Stream stream = nullptr) const {
    Saved bytes{};
    handle_.copy(bytes.data(), data(), bytes.size(), stream);
    handle_.synchronize(stream);
    return bytes;
  }
  void restore(std::span<const std::byte> saved, Stream stream = nullptr) {
    set(parse(saved), stream);
  }

  [[nodiscard]] void* data() const { return buffer_.data(); }

 private:
  static Seed parse(std::span<const std::byte> saved) {
    Seed seed;
    detail::check(sailfin_dropout_state_get(saved.data(), saved.size(), &seed.seed, &seed.offset));
    return seed;
  }

  Handle handle_;
  Buffer buffer_;
};

/// Memory that holds a state, a seed or a mask. It has a size, so that a short one is refused.
struct NoiseMemory {
  NoiseMemory() = default;
  NoiseMemory(const void* address, std::size_t size) : data{address}, bytes{size} {}
  NoiseMemory(const Buffer& buffer) : NoiseMemory{buffer.data(), buffer.bytes()} {}
  NoiseMemory(const DropoutState& state) : NoiseMemory{state.data(), sizeof(DropoutState::Saved)} {}
  NoiseMemory(const Seed& seed) : NoiseMemory{&seed, sizeof seed} {}

  const void* data = nullptr;
  std::size_t bytes = 0;
};

/// One dropout problem, checked and ready to run in either direction.
class DropoutPlan : public detail::TwoPasses<4, 3> {
 public:
  struct Options {
    Passes passes = Passes::both;
    bool source_on_host = false;  ///< The state or seed is in host memory, whatever the device.
    DropoutLayouts layouts{};
    PlanOptions plan{};
  };
  /// y may be x, if their strides are equal.
  struct Forward {
    const void* x = nullptr;
    void* y = nullptr;
    NoiseMemory source{};
    NoiseMemory saved{};  ///< With Dropout::save.
  };
  struct Backward {
    const void* dy = nullptr;
    void* dx = nullptr;
    NoiseMemory saved{};  ///< Forward's source, if it saved nothing.
  };

  DropoutPlan(const Handle& handle, const TensorDesc& x, const Dropout& settings)
      : DropoutPlan{handle, x, settings, Options{}} {}

  DropoutPlan(const Handle& handle, const TensorDesc& x, const Dropout& settings,
              const Options& options)
      : settings_{settings},
        source_{options.layouts.source ? *options.layouts.source
                                       : noise_desc(settings.source, x, settings.noise_shape)} {
    source_.on_host = source_.on_host || options.source_on_host;
    Graph graph;
    const Tensor input = graph.input("x", x);
    const Tensor source = graph.input("source", source_);
    const auto [y, saved] = dropout(graph, input, source, settings, options.layouts);
    y_ = graph.output(y).desc();
    if (saved) saved_ = graph.output(*saved).desc();
    source_bytes_ = source_.bytes();
    saved_bytes_ = saved_ ? saved_->bytes() : source_bytes_;
    if (options.passes != Passes::backward) {
      set_forward(graph.build(handle, options.plan),
                  {input, y, source, {saved, "dropout: saved", "Dropout::save"}});
    }
    if (options.passes != Passes::forward) plan_backward(handle, options);
  }

  void forward(const Forward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    const auto& pass = forward_pass();
    check_size("source", data.source, source_bytes_);
    if (saved_) check_size("saved", data.saved, saved_bytes_);
    pass.run({data.x, data.y, data.source.data, data.saved.data}, workspace, stream);
  }
  void backward(const Backward& data, Workspace workspace = {}, Stream stream = nullptr) const {
    const auto& pass = backward_pass();
    check_size("saved", data.saved, saved_bytes_);
    pass.run({data.dy, data.dx, data.saved.data}, workspace, stream);
  }

  [[nodiscard]] const Dropout& settings() const { return settings_; }
  [[nodiscard]] const TensorDesc& y() const { return y_; }
  [[nodiscard]] const TensorDesc& source() const { return source_; }
  [[nodiscard]] const std::optional<TensorDesc>& saved() const { return saved_; }
  [[nodiscard]] const std::optional<TensorDesc>& dx() const { return dx_; }

 private:
  static void check_size(const char* port, NoiseMemory memory, std::size_t needed) {
    if (memory.bytes >= needed) return;
    throw Error{Status::bad_argument, std::string{"dropout: "} + port + " has " +
                                          std::to_string(memory.bytes) + " bytes; expected " +
                                          std::to_string(needed)};
  }

  void plan_backward(const Handle& handle, const Options& options) {
    Graph graph;
    const Tensor dy = graph.input("dy", options.layouts.dy.value_or(y_));
    const Tensor saved = graph.input("saved", saved_.value_or(source_));
    const Tensor dx =
        graph.output(dropout_backward(graph, dy, saved, settings_, options.layouts.dx));
    dx_ = dx.desc();
    set_backward(graph.build(handle, options.plan), {dy, dx, saved});
  }

  Dropout settings_;
  TensorDesc source_;
  TensorDesc y_;
  std::optional<TensorDesc> saved_;
  std::optional<TensorDesc> dx_;
  std::size_t source_bytes_ = 0;
  std::size_t saved_bytes_ = 0;
};

}  // namespace sailfin
