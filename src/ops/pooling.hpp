#pragma once

#include <cmath>
#include <cstddef>

#include "core/operation.hpp"
#include "core/window.hpp"

namespace sailfin::impl {

extern const OperationSpec pooling_forward_spec;
extern const OperationSpec pooling_backward_spec;

/// A checked pooling problem, forward or backward.
class Pooling : public Operation {
 public:
  enum Port : std::uint8_t { x, y, indices, dy, dx };

  explicit Pooling(Operation&& unchecked);

  [[nodiscard]] bool is_backward() const { return spec().kind == SAILFIN_POOLING_BACKWARD; }
  /// The tensor on the input's side of the windows, and the one on the output's.
  [[nodiscard]] const Tensor& unpooled() const { return tensor(is_backward() ? dx : x); }
  [[nodiscard]] const Tensor& pooled() const { return tensor(is_backward() ? dy : y); }
  [[nodiscard]] DType type() const { return unpooled().type; }
  [[nodiscard]] int64_t batch() const { return unpooled().extents[0]; }
  [[nodiscard]] int64_t channels() const { return unpooled().extents[1]; }

  /// Lp with an infinite p: max pooling of magnitudes.
  [[nodiscard]] bool is_max_norm() const { return mode == PoolMode::lp && std::isinf(p); }

  /// Whether results depend on this port. Backward accepts x and y that it has no use for.
  [[nodiscard]] bool uses(Port port) const;

  /// Taps in a whole window, pads included.
  [[nodiscard]] int64_t window_taps() const;

  /// What an index grows by for a step along each spatial axis, then from one plane (n * C + c) to
  /// the next. A compact index counts taps instead of positions.
  [[nodiscard]] Dims index_steps() const;

  PoolMode mode;
  WindowAxes axes;
  bool count_pads;
  int64_t divisor;  ///< Zero unless fixed.
  double p;
  IndexKind index_kind;

 private:
  void check_input() const;
  void read_axes();
  void check_mode() const;
  void check_ports();
};

// What fractional pooling and unpooling share with it.

inline constexpr auto index_kind_names =
    std::to_array<std::string_view>({"compact", "pytorch", "onnx", "onnx_column_major"});

DType compact_index_type(int64_t window_taps);
DType index_type(const WindowAxes& axes, IndexKind kind);
/// As Pooling::index_steps.
Dims steps_of_indices(const WindowAxes& axes, IndexKind kind);

/// Rejects a tensor that is not a batch of non-empty planes.
void check_planes(const Tensor& tensor, std::string_view port);
void check_floating(const Tensor& tensor, std::string_view port);

Dims pooled_extents(const Tensor& input, const WindowAxes& axes);

}  // namespace sailfin::impl
