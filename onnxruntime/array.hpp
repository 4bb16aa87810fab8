// A tensor whose values are known on the host while a region is planned.
#pragma once

#include "node.hpp"

namespace sailfin::onnx {

/// It holds every i64 and every f64 exactly.
using Number = long double;

struct Array {
  static Array from(DType type, Dims shape, std::string_view bytes);

  [[nodiscard]] std::string bytes(DType type) const;
  [[nodiscard]] Dims integers() const;
  /// Those places along the axis.
  [[nodiscard]] Array taken(std::size_t axis, const Dims& places) const;
  /// Its axis i is this one's axes[i].
  [[nodiscard]] Array permuted(const Dims& axes) const;
  /// To a shape that its own broadcasts to.
  [[nodiscard]] Array expanded(const Dims& to) const;

  Dims shape{};
  std::vector<Number> values{};  ///< In row-major order.
};

/// As in NumPy.
Dims broadcast(Dims shape, const Dims& other);

/// Three axes: all before that one, itself, and all after it.
inline Dims around(std::span<const std::int64_t> shape, std::size_t axis) {
  return {count_of(shape.first(axis)), shape[axis], count_of(shape.subspan(axis + 1))};
}

}  // namespace sailfin::onnx
