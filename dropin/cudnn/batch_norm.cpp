// Batch norm, with no reserve space. Its fused forms go to NVIDIA's library in both directions.
#include "sailfin/batch_norm.hpp"

#include "cudnn/descriptors.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::dropin::cudnn {
namespace {

using MaybeOperand = std::optional<Operand>;

Dims parameter_extents(Dims extents, NormMode mode) {
  if (!is_within(mode, NormMode::spatial_persistent))
    reject("there is no mode {}", static_cast<int>(mode));
  if (extents.size() < 2) reject("x's descriptor has not been set");
  extents[0] = 1;
  if (mode != NormMode::per_activation) std::fill(extents.begin() + 2, extents.end(), 1);
  return extents;
}

void derive(TensorId derived_id, TensorId x_id, NormMode mode) {
  const auto x = find(x_id);
  const TensorDesc packed =
      TensorDesc::channels_first(DType::u8, parameter_extents(x->extents, mode));
  const bool widens = x->type == Type::half || x->type == Type::bfloat16 || x->type == Type::int8;
  *find(derived_id) = {widens ? Type::float_ : x->type, packed.extents, packed.strides};
}

/// The scale's, the bias's and each statistic's, as one axis.
TensorDesc parameters(TensorId id, const TensorDesc& x, NormMode mode) {
  const TensorDesc given = read(id);
  const TensorDesc packed =
      TensorDesc::channels_first(wide_type(x.type), parameter_extents(x.extents, mode));
  if (given.type != packed.type || given.extents != packed.extents)
    reject("the parameters should be {}{}", name(packed.type), impl::list_text(packed.extents));
  for (std::size_t axis = 0; axis < given.extents.size(); ++axis) {
    if (given.extents[axis] > 1 && given.strides[axis] != packed.strides[axis])
      leave("batch norm's parameters are not packed in row-major order");
  }
  return {packed.type, {packed.elements()}};
}

void need_plain(NormOps ops) {
  if (ops != NormOps::bn) leave("batch norm is fused with an activation");
}

/// Both or neither.
std::pair<MaybeOperand, MaybeOperand> pair_of(const TensorDesc& desc, const void* a,
                                              const void* b) {
  if ((a == nullptr) != (b == nullptr)) reject("of a mean and its variance, only one is null");
  if (a == nullptr) return {};
  return {Operand{desc, a}, Operand{desc, b}};
}

/// With a parameter for each activation, every element of an image is a channel.
class Channels {
 public:
  Channels(Sketch& sketch, const Operand& x, const Operand& scale)
      : sketch_{sketch},
        flat_{x.desc.type, {x.desc.extents[0], scale.desc.elements()}},
        flattens_{x.desc.extents[1] != flat_.extents[1]} {}

  Tensor input(const Operand& image) {
    const Tensor values = sketch_.input(image);
    return flattens_ ? reshape(sketch_.graph, values, flat_) : values;
  }
  [[nodiscard]] TensorDesc unscaled(const Result& image) const {
    return flattens_ ? flat_ : image.unscaled();
  }
  void output(const Result& image, const Tensor& values) {
    sketch_.output(image, flattens_ ? reshape(sketch_.graph, values, image.unscaled()) : values);
  }

 private:
  Sketch& sketch_;
  TensorDesc flat_;
  bool flattens_;
};

void draw_norm(Sketch& sketch, const bool& training, const double& epsilon, const double& momentum,
               const Operand& x, const Operand& scale, const Operand& bias,
               const MaybeOperand& mean, const MaybeOperand& variance,
               const MaybeOperand& saved_mean, const MaybeOperand& saved_inverse_std,
               const Result& y) {
  Channels channels{sketch, x, scale};
  const NormResults results = batch_norm(
      sketch.graph, channels.input(x),
      {sketch.input(scale), sketch.input(bias), sketch.input(mean), sketch.input(variance)},
      {training, epsilon, momentum}, channels.unscaled(y));
  channels.output(y, results.y);
  if (training && mean) {
    sketch.output(*mean, *results.next_mean);
    sketch.output(*variance, *results.next_variance);
  }
  if (saved_mean) {
    sketch.output(*saved_mean, *results.saved_mean);
    sketch.output(*saved_inverse_std, *results.saved_inverse_std);
  }
}

void draw_norm_backward(Sketch& sketch, const double& epsilon, const Operand& given_x,
                        const Operand& dy, const Operand& scale, const MaybeOperand& saved_mean,
                        const MaybeOperand& saved_inverse_std, const Result& dx,
                        const Result& dscale, const Result& dbias) {
  Channels channels{sketch, given_x, scale};
  const BatchNorm settings{.training = true, .epsilon = epsilon};
  const Tensor x = channels.input(given_x);
  NormParameters known{.scale = sketch.input(scale),
                       .mean = sketch.input(saved_mean),
                       .inverse_std = sketch.input(saved_inverse_std)};
  if (!saved_mean) {
    const NormResults again = batch_norm(sketch.graph, x, {.scale = known.scale}, settings);
    known.mean = again.saved_mean;
    known.inverse_std = again.saved_inverse_std;
  }
  const NormGradients gradients = batch_norm_backward(sketch.graph, channels.input(dy), x, known,
                                                      settings, channels.unscaled(dx));
  channels.output(dx, gradients.dx);
  sketch.output(dscale, gradients.dscale);
  sketch.output(dbias, gradients.dbias);
}

void infer(HandleId handle, NormMode mode, const void* alpha, const void* beta, TensorId x_id,
           const void* x, TensorId y_id, void* y, TensorId parameters_id, const void* scale,
           const void* bias, const void* mean, const void* variance, double epsilon) {
  need(alpha, beta);
  const TensorDesc x_desc = read(x_id);
  const TensorDesc each = parameters(parameters_id, x_desc, mode);
  Problem{draw_norm,
          false,
          epsilon,
          0,
          {x_desc, x},
          {each, scale},
          {each, bias},
          Operand{each, mean},
          Operand{each, variance},
          {},
          {},
          {read(y_id), y, alpha, beta}}
      .run(*find(handle));
}

void train_ex(HandleId handle, NormMode mode, NormOps ops, const void* alpha, const void* beta,
              TensorId x_id, const void* x, TensorId, const void*, TensorId y_id, void* y,
              TensorId parameters_id, const void* scale, const void* bias, double momentum,
              void* running_mean, void* running_variance, double epsilon, void* saved_mean,
              void* saved_inverse_std, ActivationId, void* room, std::size_t room_bytes, void*,
              std::size_t) {
  need(alpha, beta);
  need_plain(ops);
  const TensorDesc x_desc = read(x_id);
  const TensorDesc each = parameters(parameters_id, x_desc, mode);
  const auto running = pair_of(each, running_mean, running_variance);
  const auto saved = pair_of(each, saved_mean, saved_inverse_std);
  Problem{draw_norm,      true,          epsilon,      momentum,
          {x_desc, x},    {each, scale}, {each, bias}, running.first,
          running.second, saved.first,   saved.second, {read(y_id), y, alpha, beta}}
      .run(*find(handle), {room, room_bytes});
}

void train(HandleId handle, NormMode mode, const void* alpha, const void* beta, TensorId x_id,
           const void* x, TensorId y_id, void* y, TensorId parameters_id, const void* scale,
           const void* bias, double momentum, void* running_mean, void* running_variance,
           double epsilon, void* saved_mean, void* saved_inverse_std) {
  train_ex(handle, mode, NormOps::bn, alpha, beta, x_id, x, nullptr, nullptr, y_id, y,
           parameters_id, scale, bias, momentum, running_mean, running_variance, epsilon,
           saved_mean, saved_inverse_std, nullptr, nullptr, 0, nullptr, 0);
}

void differentiate_ex(HandleId handle, NormMode mode, NormOps ops, const void* alpha,
                      const void* beta, const void* parameter_alpha, const void* parameter_beta,
                      TensorId x_id, const void* x, TensorId, const void*, TensorId dy_id,
                      const void* dy, TensorId, void*, TensorId dx_id, void* dx,
                      TensorId parameters_id, const void* scale, const void*, void* dscale,
                      void* dbias, double epsilon, const void* saved_mean,
                      const void* saved_inverse_std, ActivationId, void* room,
                      std::size_t room_bytes, void*, std::size_t) {
  need(alpha, beta, parameter_alpha, parameter_beta);
  need_plain(ops);
  const TensorDesc x_desc = read(x_id);
  const TensorDesc each = parameters(parameters_id, x_desc, mode);
  const auto saved = pair_of(each, saved_mean, saved_inverse_std);
  Problem{draw_norm_backward,
          epsilon,
          {x_desc, x},
          {read(dy_id), dy},
          {each, scale},
          saved.first,
          saved.second,
          {read(dx_id), dx, alpha, beta},
          {each, dscale, parameter_alpha, parameter_beta},
          {each, dbias, parameter_alpha, parameter_beta}}
      .run(*find(handle), {room, room_bytes});
}

void differentiate(HandleId handle, NormMode mode, const void* alpha, const void* beta,
                   const void* parameter_alpha, const void* parameter_beta, TensorId x_id,
                   const void* x, TensorId dy_id, const void* dy, TensorId dx_id, void* dx,
                   TensorId parameters_id, const void* scale, void* dscale, void* dbias,
                   double epsilon, const void* saved_mean, const void* saved_inverse_std) {
  differentiate_ex(handle, mode, NormOps::bn, alpha, beta, parameter_alpha, parameter_beta, x_id, x,
                   nullptr, nullptr, dy_id, dy, nullptr, nullptr, dx_id, dx, parameters_id, scale,
                   nullptr, dscale, dbias, epsilon, saved_mean, saved_inverse_std, nullptr, nullptr,
                   0, nullptr, 0);
}

// The sizes are those of the usual call, with every statistic. No number changes them.
constexpr double usual_epsilon = 1e-5;

void get_training_bytes(HandleId handle, NormMode mode, NormOps ops, TensorId x_id, TensorId,
                        TensorId y_id, TensorId parameters_id, ActivationId, std::size_t* bytes) {
  need(bytes);
  need_plain(ops);
  const TensorDesc x = read(x_id);
  const Operand each{parameters(parameters_id, x, mode)};
  *bytes = Problem{draw_norm, true, usual_epsilon, 0.1,  {x},  each,
                   each,      each, each,          each, each, read(y_id)}
               .prepare(find(handle)->place());
}

void get_gradient_bytes(HandleId handle, NormMode mode, NormOps ops, TensorId x_id, TensorId,
                        TensorId dy_id, TensorId, TensorId dx_id, TensorId parameters_id,
                        ActivationId, std::size_t* bytes) {
  need(bytes);
  need_plain(ops);
  const TensorDesc x = read(x_id);
  const Operand each{parameters(parameters_id, x, mode)};
  *bytes = Problem{draw_norm_backward, usual_epsilon, {x},      {read(dy_id)}, each, each, each,
                   read(dx_id),        each.desc,     each.desc}
               .prepare(find(handle)->place());
}

void get_norm_reserve_bytes(HandleId handle, NormMode mode, NormOps ops, ActivationId, TensorId x,
                            std::size_t* bytes) {
  need(bytes);
  need_plain(ops);
  static_cast<void>(find(handle)->place());
  parameter_extents(read(x).extents, mode);
  *bytes = 0;
}

}  // namespace

Functions batch_norm_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnDeriveBNTensorDescriptor, stand_in, derive),
      SAILFIN_IMPLEMENT(cudnnBatchNormalizationForwardInference, computes, infer),
      SAILFIN_IMPLEMENT(cudnnBatchNormalizationForwardTraining, computes, train),
      SAILFIN_IMPLEMENT(cudnnBatchNormalizationForwardTrainingEx, computes, train_ex),
      SAILFIN_IMPLEMENT(cudnnBatchNormalizationBackward, computes, differentiate),
      SAILFIN_IMPLEMENT(cudnnBatchNormalizationBackwardEx, computes, differentiate_ex),
      SAILFIN_IMPLEMENT(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, answers,
                        get_training_bytes),
      SAILFIN_IMPLEMENT(cudnnGetBatchNormalizationBackwardExWorkspaceSize, answers,
                        get_gradient_bytes),
      SAILFIN_IMPLEMENT(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, answers,
                        get_norm_reserve_bytes),
  };
}

}  // namespace sailfin::dropin::cudnn
