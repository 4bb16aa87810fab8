// From a call's arguments to a running plan. Plans are cached by the arguments' values, never by a
// descriptor's address, and by the real alignment of each pointer.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "handles.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/pooling.hpp"

namespace sailfin::dropin {

/// A tensor and its memory, which is null in a size query.
struct Operand {
  TensorDesc desc;
  const void* data = nullptr;
  std::size_t slot = 0;  ///< Among its problem's pointers.
};

/// alpha or beta: a float in host memory, or a double for f64. It is left out if it is `neutral`.
std::optional<Operand> factor(const void* value, DType type, double neutral);
double value_of(const Operand& factor);

/// A tensor that gets alpha times what is computed, plus beta times what it holds.
struct Result {
  Result(TensorDesc desc, void* data = nullptr, const void* given_alpha = nullptr,
         const void* given_beta = nullptr)
      : tensor{std::move(desc), data},
        alpha{factor(given_alpha, tensor.desc.type, 1)},
        beta{factor(given_beta, tensor.desc.type, 0)} {}

  [[nodiscard]] bool is_plain() const { return !alpha && !beta; }
  /// Where to compute it: the tensor itself, or a temporary of that type.
  [[nodiscard]] TensorDesc unscaled(DType type) const;
  [[nodiscard]] TensorDesc unscaled() const { return unscaled(tensor.desc.type); }

  Operand tensor;
  std::optional<Operand> alpha;
  std::optional<Operand> beta;
};

/// With no gaps, in the same order of axes.
TensorDesc temporary(const TensorDesc& like, DType type);
inline TensorDesc wide_temporary(const TensorDesc& like) {
  return temporary(like, wide_type(like.type));
}

/// A graph, and the pointer that each of its tensors is bound to.
struct Sketch {
  struct Port {
    std::int64_t uid;
    std::size_t slot;
  };

  Tensor input(const Operand& operand);
  std::optional<Tensor> input(const std::optional<Operand>& operand);
  void output(const Operand& operand, const Tensor& computed);
  void output(const Result& result, Tensor unscaled);

  Graph graph{};
  std::vector<Port> ports{};
  bool allows_tf32 = false;
};

/// A function that draws a graph, with its arguments. The key is made of the same, so nothing that
/// the graph depends on can be missing from it.
class Problem {
 public:
  template <class... Settings>
  explicit Problem(void (*draw)(Sketch&, const Settings&...),
                   std::type_identity_t<Settings>... settings) {
    add(Variant{});
    add(reinterpret_cast<std::uintptr_t>(draw));
    (add(settings), ...);
    draw_ = [draw, ... kept = std::move(settings)](Sketch& sketch) { draw(sketch, kept...); };
  }

  /// Not empty if the vendor's library is there and clearly faster. Throws if sailfin cannot run
  /// it. Compiles nothing.
  [[nodiscard]] std::string why_slower(const Place& place) const;
  /// Throws in either case.
  void admit(const Place& place) const;
  /// Compiles, and returns the size of the workspace.
  [[nodiscard]] std::size_t prepare(const Place& place) const;
  /// In milliseconds, by the kernels' models.
  [[nodiscard]] float modelled_time(const Place& place) const;
  void run(const Session& session, Workspace workspace = {}) const;

 private:
  enum class Variant : char { dry, fused, unfused };

  [[nodiscard]] std::shared_ptr<const Planned> planned(const Place& place, Variant variant) const;
  void run(const Session& session, Workspace workspace, Variant variant) const;

  void append(const void* bytes, std::size_t count) {
    const std::size_t end = key_.size();
    key_.resize(end + count);
    std::copy_n(static_cast<const char*>(bytes), count, key_.data() + end);
  }
  /// Such a type has no padding, but for doubles, which `is_plain_data` vouches for.
  template <class T>
    requires std::is_scalar_v<T> || requires { T::is_plain_data; }
  void add(const T& value) {
    append(&value, sizeof value);
  }
  template <class T>
  void add(std::optional<T>& value) {
    add(value.has_value());
    if (value) add(*value);
  }
  template <class T>
  void add(std::vector<T>& values) {
    add(values.size());
    for (T& value : values) add(value);
  }
  void add(const std::string& value);
  void add(Operand& operand);
  void add(Result& result);
  void add(Convolution& conv);
  void add(Pooling& pooling);

  // On the stack, since every call makes them. The key starts with the variant that is wanted.
  mutable fmt::basic_memory_buffer<char, 1024> key_;
  fmt::basic_memory_buffer<const void*, 16> pointers_;
  std::function<void(Sketch&)> draw_;
};

}  // namespace sailfin::dropin
