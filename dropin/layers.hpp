// The layers that both vendors' calls come down to.
#pragma once

#include <limits>

#include "problem.hpp"

namespace sailfin::dropin {

/// An activation as cuDNN has them. `cast` is the identity.
struct Nonlinearity {
  static constexpr bool is_plain_data = true;

  Function function = Function::cast;
  std::int32_t hides_nan = 0;  ///< ReLU takes a NaN as `low`.
  double low = 0;              ///< ReLU's, as are the next two.
  double high = std::numeric_limits<double>::infinity();
  double slope = 0;
  double factor = 1;  ///< ELU's alpha, or swish's beta.
};
static_assert(sizeof(Nonlinearity) == 40, "a key has its bytes");

Tensor activate(Graph& graph, const Tensor& x, const Nonlinearity& how, const TensorDesc& y);

/// A direction, its two operands and its result: x, w and y; dy, w and dx; or dy, x and dw.
struct ConvolutionLayer {
  /// Aligned, and not scaled. It alone decides who serves the layer, so that a size query and its
  /// run agree.
  [[nodiscard]] Problem usual() const;
  /// The same, unless the layer is for the vendor's library.
  [[nodiscard]] Problem admitted(const Place& place) const;
  /// Whether that library is faster, and has run the call. It may refuse the workspace and the
  /// algorithm, which the program may have got from sailfin for another batch size.
  [[nodiscard]] bool ran_elsewhere(const Session& session) const;
  void run(const Session& session, const void* first_data, const void* second_data,
           const void* alpha, const void* beta, void* result_data, Workspace workspace) const;

  ConvDirection direction;
  Convolution conv;
  bool allows_tf32;
  TensorDesc first;
  TensorDesc second;
  TensorDesc result;
};

/// The result may be f32 after 16-bit operands, and is then not rounded to their type first.
Tensor convolve(Sketch& sketch, ConvDirection direction, const Convolution& conv, Tensor first,
                Tensor second, const TensorDesc& result);

/// y = activation(alpha conv(x, w) + z_factor z + bias).
struct FusedOperands {
  const void* x;
  const void* w;
  void* y;
  const void* alpha;
  const void* z_factor;
  Operand z;
  Operand bias;
};
void convolve_fused(const Session& session, const ConvolutionLayer& layer, FusedOperands operands,
                    const Nonlinearity& activation, Workspace workspace);

/// x broadcasts to y.
void add_tensor(const Session& session, Operand x, Result y);
void bias_gradient(const Session& session, Operand dy, Result dbias);

struct PoolingLayer {
  /// Both vendors let y have more windows than fit, which then hang over the end.
  PoolingLayer(Pooling given, const TensorDesc& x, const TensorDesc& y, bool ignores_nan);

  void forward(const Session& session, Operand x, Result y,
               const std::optional<Operand>& indices = {}) &&;
  /// Max reads the indices if there are any, and otherwise x.
  void backward(const Session& session, Operand dy, Operand x, Result dx,
                const std::optional<Operand>& indices = {}) &&;

  Pooling pooling;
  bool skips_nan;
};

void activation_forward(const Session& session, const Nonlinearity& how, Operand x, Result y);
void activation_backward(const Session& session, const Nonlinearity& how, Operand dy, Operand x,
                         Operand y, Result dx);

}  // namespace sailfin::dropin
