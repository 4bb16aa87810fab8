#include "layers.hpp"

#include <cmath>

#include "sailfin/pointwise.hpp"

namespace sailfin::dropin {
namespace {

using impl::list_text;

void need_alike(const TensorDesc& a, const TensorDesc& b) {
  if (a.type == b.type && a.extents == b.extents) return;
  reject("{}{} and {}{} should have one type and shape", name(a.type), list_text(a.extents),
         name(b.type), list_text(b.extents));
}

Tensor without_nan(Graph& graph, const Tensor& x, double instead) {
  const TensorDesc like = x.desc().packed();
  return pointwise(graph, {Function::where},
                   {pointwise(graph, {Function::equal}, {x, x}, like), x, instead}, like);
}

Activation rectifier(const Nonlinearity& how) {
  const bool is_open = how.low == 0 && std::isinf(how.high);
  if (how.slope == 0) return is_open ? Activation{} : Activation{Function::clip, how.low, how.high};
  if (!is_open) leave("a ReLU has both a slope and clips");
  return {.function = Function::leaky_relu, .slope = how.slope};
}

/// A sum may overflow f16 before alpha brings it back into range.
DType unscaled_type(DType type, bool is_scaled) {
  return type == DType::f16 && is_scaled ? DType::f32 : type;
}

void draw_convolution(Sketch& sketch, const ConvDirection& direction, const Convolution& conv,
                      const bool& allows_tf32, const Operand& first, const Operand& second,
                      const Result& result) {
  sketch.allows_tf32 = allows_tf32;
  const DType type = unscaled_type(result.tensor.desc.type, result.alpha.has_value());
  sketch.output(result, convolve(sketch, direction, conv, sketch.input(first), sketch.input(second),
                                 result.unscaled(type)));
}

void draw_fused(Sketch& sketch, const Convolution& conv, const bool& allows_tf32, const Operand& x,
                const Operand& w, const std::optional<Operand>& alpha, const Operand& z,
                const std::optional<Operand>& z_factor, const Operand& bias,
                const Nonlinearity& activation, const Operand& y) {
  Graph& graph = sketch.graph;
  sketch.allows_tf32 = allows_tf32;
  const TensorDesc wide = wide_temporary(y.desc);
  Tensor sum = convolve(sketch, ConvDirection::fprop, conv, sketch.input(x), sketch.input(w),
                        temporary(y.desc, unscaled_type(y.desc.type, alpha.has_value())));
  if (alpha) sum = multiply(graph, sum, sketch.input(*alpha), wide);
  if (z_factor) {
    need_alike(z.desc, y.desc);
    sum = pointwise(graph, {Function::multiply_add},
                    {sketch.input(z), sketch.input(*z_factor), sum}, wide);
  }
  sum = add(graph, sum, sketch.input(bias), wide);
  sketch.output(y, activate(graph, sum, activation, y.desc));
}

void draw_add(Sketch& sketch, const Operand& x, const Result& y) {
  const TensorDesc& to = y.tensor.desc;
  if (x.desc.type != to.type || x.desc.extents.size() != to.extents.size())
    reject("the two tensors should have one type, and as many axes");
  Operand spread = x;
  spread.desc.extents = to.extents;
  for (std::size_t axis = 0; axis < to.extents.size(); ++axis) {
    if (x.desc.extents[axis] == to.extents[axis]) continue;
    if (x.desc.extents[axis] != 1)
      reject("{} does not broadcast to {}", list_text(x.desc.extents), list_text(to.extents));
    spread.desc.strides[axis] = 0;
  }
  const Tensor values = sketch.input(spread);
  sketch.output(y, y.is_plain() ? cast(sketch.graph, values, to) : values);
}

void draw_bias_gradient(Sketch& sketch, const Operand& dy, const Result& dbias) {
  const TensorDesc& to = dbias.tensor.desc;
  Dims channels(dy.desc.extents.size(), 1);
  channels.at(1) = dy.desc.extents.at(1);
  need_alike(to, {dy.desc.type, channels});
  sketch.output(dbias, sum_to(sketch.graph, sketch.input(dy), dbias.unscaled(wide_type(to.type))));
}

Tensor pooled_input(Sketch& sketch, const Operand& x, bool skips_nan) {
  const Tensor values = sketch.input(x);
  return skips_nan ? without_nan(sketch.graph, values, -HUGE_VAL) : values;
}

void draw_pooling(Sketch& sketch, const Pooling& pooling, const bool& skips_nan, const Operand& x,
                  const Result& y, const std::optional<Operand>& indices) {
  PoolingLayouts layouts{.y = y.unscaled()};
  if (indices) layouts.indices = indices->desc;
  const auto results = pool(sketch.graph, pooled_input(sketch, x, skips_nan), pooling, layouts);
  sketch.output(y, results.y);
  if (indices) sketch.output(*indices, *results.indices);
}

void draw_pooling_backward(Sketch& sketch, const Pooling& pooling, const bool& skips_nan,
                           const Operand& dy, const Operand& x, const Result& dx,
                           const std::optional<Operand>& indices) {
  need_alike(x.desc, dx.tensor.desc);
  PoolingSaved saved;
  if (indices)
    saved.indices.emplace(sketch.input(*indices));
  else if (pooling.mode == PoolMode::max)
    saved.x.emplace(pooled_input(sketch, x, skips_nan));
  sketch.output(dx, pool_backward(sketch.graph, sketch.input(dy), saved, pooling, dx.unscaled()));
}

void draw_activation(Sketch& sketch, const Nonlinearity& how, const Operand& x, const Result& y) {
  need_alike(x.desc, y.tensor.desc);
  sketch.output(y,
                activate(sketch.graph, sketch.input(x), how, y.unscaled(wide_type(x.desc.type))));
}

/// Programs that ran forward in place pass y for x, so each reads only what that leaves right.
void draw_activation_backward(Sketch& sketch, const Nonlinearity& how, const Operand& given_dy,
                              const Operand& x, const Operand& y, const Result& dx) {
  for (const Operand* each : {&given_dy, &x, &y}) need_alike(each->desc, dx.tensor.desc);
  Graph& graph = sketch.graph;
  const Tensor dy = sketch.input(given_dy);
  const TensorDesc wide = wide_temporary(dx.tensor.desc);
  const TensorDesc to = dx.unscaled(wide.type);
  const auto gradient = [&] {
    if (how.function == Function::relu) {
      const Tensor at =
          how.hides_nan != 0 ? without_nan(graph, sketch.input(x), how.low) : sketch.input(x);
      return activate_backward(graph, dy, at, rectifier(how), to);
    }
    if (how.function == Function::silu)
      return activate_backward(graph, dy, multiply(graph, sketch.input(x), how.factor, wide),
                               {Function::silu}, to);
    if (how.function != Function::elu)
      return activate_backward(graph, dy, sketch.input(y), {how.function}, to);
    const Tensor is_positive = pointwise(graph, {Function::greater}, {sketch.input(x), 0}, wide);
    const Tensor below = multiply(graph, dy, add(graph, sketch.input(y), how.factor, wide), wide);
    return pointwise(graph, {Function::where}, {is_positive, dy, below}, to);
  };
  sketch.output(dx, gradient());
}

}  // namespace

Tensor activate(Graph& graph, const Tensor& x, const Nonlinearity& how, const TensorDesc& y) {
  if (how.function == Function::relu) {
    const bool hides_nan = how.hides_nan != 0 && how.slope == 0;
    return activate(graph, hides_nan ? without_nan(graph, x, how.low) : x, rectifier(how), y);
  }
  if (how.function == Function::elu)
    return activate(graph, x, Activation{.function = Function::elu, .alpha = how.factor}, y);
  if (how.function != Function::silu || how.factor == 1)
    return activate(graph, x, Activation{how.function}, y);
  const TensorDesc wide = wide_temporary(y);
  const Tensor scaled = multiply(graph, x, how.factor, wide);
  return multiply(graph, x, activate(graph, scaled, Activation{Function::sigmoid}, wide), y);
}

Tensor convolve(Sketch& sketch, ConvDirection direction, const Convolution& conv, Tensor first,
                Tensor second, const TensorDesc& result) {
  Graph& graph = sketch.graph;
  if (direction == ConvDirection::wgrad) return conv_wgrad(graph, first, second, result, conv).dw;
  const DType type = first.desc().type;
  if (size_of(type) == 2 && second.desc().type == type && result.type == DType::f32) {
    // TF32 holds every 16-bit value exactly.
    first = cast(graph, first, DType::f32);
    second = cast(graph, second, DType::f32);
    sketch.allows_tf32 = true;
  }
  return direction == ConvDirection::fprop ? conv_fprop(graph, first, second, conv, {}, result)
                                           : conv_dgrad(graph, first, second, result, conv);
}

Problem ConvolutionLayer::usual() const {
  if (first.type != second.type || first.type != result.type)
    reject("a convolution's three tensors should have one type");
  return Problem{draw_convolution, direction, conv, allows_tf32, {first}, {second}, {result}};
}

Problem ConvolutionLayer::admitted(const Place& place) const {
  Problem problem = usual();
  problem.admit(place);
  return problem;
}

bool ConvolutionLayer::ran_elsewhere(const Session& session) const {
  const std::string why = usual().why_slower(session.place());
  return !why.empty() && offer(why);
}

void ConvolutionLayer::run(const Session& session, const void* first_data, const void* second_data,
                           const void* alpha, const void* beta, void* result_data,
                           Workspace workspace) const {
  if (ran_elsewhere(session)) return;
  Result to{result, result_data, alpha, beta};
  Convolution settings = conv;
  settings.accumulate =
      direction != ConvDirection::fprop && !to.alpha && to.beta && value_of(*to.beta) == 1;
  if (settings.accumulate) to.beta.reset();
  Problem{draw_convolution, direction,           std::move(settings),
          allows_tf32,      {first, first_data}, {second, second_data},
          std::move(to)}
      .run(session, workspace);
}

void convolve_fused(const Session& session, const ConvolutionLayer& layer, FusedOperands operands,
                    const Nonlinearity& activation, Workspace workspace) {
  if (layer.ran_elsewhere(session)) return;
  const DType type = layer.result.type;
  // With a factor of 0, z may be uninitialised.
  Problem{draw_fused,
          layer.conv,
          layer.allows_tf32,
          {layer.first, operands.x},
          {layer.second, operands.w},
          factor(operands.alpha, type, 1),
          std::move(operands.z),
          factor(operands.z_factor, type, 0),
          std::move(operands.bias),
          activation,
          {layer.result, operands.y}}
      .run(session, workspace);
}

void add_tensor(const Session& session, Operand x, Result y) {
  Problem{draw_add, std::move(x), std::move(y)}.run(session);
}

void bias_gradient(const Session& session, Operand dy, Result dbias) {
  if (dy.desc.extents.size() < 2) reject("dy has no channels");
  Problem{draw_bias_gradient, std::move(dy), std::move(dbias)}.run(session);
}

PoolingLayer::PoolingLayer(Pooling given, const TensorDesc& x, const TensorDesc& y,
                           bool ignores_nan)
    : pooling{std::move(given)}, skips_nan{ignores_nan && pooling.mode == PoolMode::max} {
  const std::size_t axes = pooling.window.size();
  if (x.extents.size() != axes + 2 || y.extents.size() != axes + 2 ||
      x.extents[0] != y.extents[0] || x.extents[1] != y.extents[1])
    reject("a window of {} axes cannot pool {} to {}", axes, list_text(x.extents),
           list_text(y.extents));
  pooling.pad_after = pooling.pad;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::int64_t extent = x.extents[axis + 2];
    const std::int64_t window = pooling.window[axis];
    const std::int64_t last_start =
        (y.extents[axis + 2] - 1) * pooling.stride[axis] - pooling.pad[axis];
    if (last_start >= extent || pooling.pad[axis] >= window)
      leave("a pooling window holds only padding");
    if (last_start + pooling.stride[axis] + window <= extent)
      leave("y leaves out pooling windows that fit in x");
    const std::int64_t overhang = last_start + window - extent;
    if (overhang > pooling.pad[axis] && pooling.count_pads && api().vendors)
      leave("an average that counts padding has windows beyond it");
    pooling.pad_after[axis] = std::max<std::int64_t>(overhang, 0);
  }
}

void PoolingLayer::forward(const Session& session, Operand x, Result y,
                           const std::optional<Operand>& indices) && {
  Problem{draw_pooling, std::move(pooling), skips_nan, std::move(x), std::move(y), indices}.run(
      session);
}

void PoolingLayer::backward(const Session& session, Operand dy, Operand x, Result dx,
                            const std::optional<Operand>& indices) && {
  Problem{draw_pooling_backward, std::move(pooling), skips_nan, std::move(dy),
          std::move(x),          std::move(dx),      indices}
      .run(session);
}

void activation_forward(const Session& session, const Nonlinearity& how, Operand x, Result y) {
  Problem{draw_activation, how, std::move(x), std::move(y)}.run(session);
}

void activation_backward(const Session& session, const Nonlinearity& how, Operand dy, Operand x,
                         Operand y, Result dx) {
  Problem{draw_activation_backward, how, std::move(dy), std::move(x), std::move(y), std::move(dx)}
      .run(session);
}

}  // namespace sailfin::dropin
