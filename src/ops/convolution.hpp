#pragma once

#include <array>
#include <cstddef>

#include "core/operation.hpp"
#include "core/window.hpp"

namespace sailfin::impl {

extern const OperationSpec convolution_fprop_spec;
extern const OperationSpec convolution_dgrad_spec;
extern const OperationSpec convolution_wgrad_spec;

inline constexpr std::size_t max_convolution_axes = 3;

/// A checked convolution in any direction. Tap t of y's position o meets x's position
/// axis.start(o) + t * dilation. In wgrad the batch may be empty, and the inputs' pointers null.
class Convolution : public Operation {
 public:
  /// A port keeps its role in every direction.
  enum Port : std::uint8_t {
    x_port,        ///< x or dx: [N, C, input...]
    weights_port,  ///< w or dw: [K, C / groups, window...]
    y_port,        ///< y or dy: [N, K, output...]
    bias_port,     ///< Optional: [K] in fprop, [C] in dgrad; wgrad writes its gradient, [K].
  };

  explicit Convolution(Operation&& unchecked);

  [[nodiscard]] const Tensor& x() const { return tensor(x_port); }
  [[nodiscard]] const Tensor& weights() const { return tensor(weights_port); }
  [[nodiscard]] const Tensor& y() const { return tensor(y_port); }
  [[nodiscard]] bool has_bias() const { return has(bias_port); }
  [[nodiscard]] const Tensor& bias() const { return tensor(bias_port); }

  [[nodiscard]] Port result_port() const {
    if (direction == ConvDirection::fprop) return y_port;
    return direction == ConvDirection::dgrad ? x_port : weights_port;
  }
  [[nodiscard]] const Tensor& result() const { return tensor(result_port()); }

  /// Of every tensor, except that wgrad's results may be f32 when this has 16 bits.
  [[nodiscard]] DType type() const { return x().type; }
  [[nodiscard]] int64_t batch() const { return x().extents[0]; }
  [[nodiscard]] int64_t channels() const { return x().extents[1]; }
  [[nodiscard]] int64_t filters() const { return weights().extents[0]; }
  [[nodiscard]] int64_t group_channels() const { return weights().extents[1]; }
  [[nodiscard]] int64_t group_filters() const { return filters() / groups; }
  [[nodiscard]] int64_t window_taps() const { return count_taps(axes); }

  /// Whether any tap lies outside x.
  [[nodiscard]] bool has_padding() const;

  /// The axes as D, H, W: missing ones lead, and have extent 1.
  [[nodiscard]] std::array<WindowAxis, max_convolution_axes> volume_axes() const;

  /// False only for a transposed convolution whose x has room for more windows than y
  /// has elements. Its `output` then is not what the forward formula gives.
  [[nodiscard]] bool follows_forward_formula() const;

  ConvDirection direction;
  int64_t groups;
  bool flipped;  ///< True convolution: tap t has the weight at window - 1 - t.
  WindowAxes axes;

 private:
  [[nodiscard]] std::string_view role(Port port) const { return spec().ports[port].name; }
  void check_inputs() const;
  void check_channels() const;
  void check_compute_type() const;
  void read_axes();
  void read_transposed_axes();
  void complete(Port port, const Dims& extents, Port like);
};

/// A tensor's strides as N, C, D, H, W, where an axis that it lacks has stride 0.
std::array<int64_t, 5> volume_strides(const Tensor& tensor);

/// Rejects what cannot be the weights of a convolution with this many groups.
void check_weights(const Tensor& weights, std::string_view port, int64_t groups);

}  // namespace sailfin::impl
