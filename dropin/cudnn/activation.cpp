#include "cudnn/descriptors.hpp"

namespace sailfin::dropin::cudnn {
namespace {

void set_activation(ActivationId id, Act mode, Nans nans, double coefficient) {
  const auto activation = find(id);
  if (!is_within(mode, Act::swish) || !is_within(nans, Nans::propagate_nan))
    reject("there is no such mode, or no such treatment of NaN");
  *activation = {mode, nans, coefficient, activation->swish_beta};
}

void get_activation(ActivationId id, Act* mode, Nans* nans, double* coefficient) {
  const auto activation = find(id);
  need(mode, nans, coefficient);
  std::tie(*mode, *nans, *coefficient) =
      std::tie(activation->mode, activation->nans, activation->coefficient);
}

void set_swish_beta(ActivationId id, double beta) { find(id)->swish_beta = beta; }

void get_swish_beta(ActivationId id, double* beta) {
  need(beta);
  *beta = find(id)->swish_beta;
}

Nonlinearity read_alone(ActivationId id) {
  const Nonlinearity how = read(id);
  if (how.function == Function::cast) reject("the identity is only for a fused convolution");
  return how;
}

void activate_forward(HandleId handle, ActivationId id, const void* alpha, TensorId x_id,
                      const void* x, const void* beta, TensorId y_id, void* y) {
  need(alpha, beta);
  activation_forward(*find(handle), read_alone(id), {read(x_id), x}, {read(y_id), y, alpha, beta});
}

void activate_back(HandleId handle, ActivationId id, const void* alpha, TensorId y_id,
                   const void* y, TensorId dy_id, const void* dy, TensorId x_id, const void* x,
                   const void* beta, TensorId dx_id, void* dx) {
  need(alpha, beta);
  activation_backward(*find(handle), read_alone(id), {read(dy_id), dy}, {read(x_id), x},
                      {read(y_id), y}, {read(dx_id), dx, alpha, beta});
}

}  // namespace

Nonlinearity read(ActivationId id) {
  static const Either<get_activation> get{"cudnnGetActivationDescriptor"};
  static const Either<get_swish_beta> get_beta{"cudnnGetActivationDescriptorSwishBeta"};
  Act mode{};
  Nans nans{};
  double coefficient = 0;
  get(id, &mode, &nans, &coefficient);
  const std::int32_t hides_nan = nans == Nans::not_propagate_nan ? 1 : 0;
  switch (mode) {
    case Act::sigmoid:
      return {Function::sigmoid};
    case Act::relu:
      return {Function::relu, hides_nan};
    case Act::tanh:
      return {Function::tanh};
    case Act::clipped_relu:
      return {Function::relu, hides_nan, 0, coefficient};
    case Act::elu:
      return {.function = Function::elu, .factor = coefficient};
    case Act::identity:
      return {};
    case Act::swish:
      get_beta(id, &coefficient);
      return {.function = Function::silu, .factor = coefficient};
  }
  leave("activation {} is newer than sailfin", static_cast<int>(mode));
}

Functions activation_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnCreateActivationDescriptor, answers, create<ActivationSettings>),
      SAILFIN_IMPLEMENT(cudnnDestroyActivationDescriptor, answers, destroy<ActivationSettings>),
      SAILFIN_IMPLEMENT(cudnnSetActivationDescriptor, stand_in, set_activation),
      SAILFIN_IMPLEMENT(cudnnGetActivationDescriptor, stand_in, get_activation),
      SAILFIN_IMPLEMENT(cudnnSetActivationDescriptorSwishBeta, stand_in, set_swish_beta),
      SAILFIN_IMPLEMENT(cudnnGetActivationDescriptorSwishBeta, stand_in, get_swish_beta),
      SAILFIN_IMPLEMENT(cudnnActivationForward, computes, activate_forward),
      SAILFIN_IMPLEMENT(cudnnActivationBackward, computes, activate_back),
  };
}

}  // namespace sailfin::dropin::cudnn
