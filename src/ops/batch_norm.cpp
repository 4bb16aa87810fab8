#include "ops/batch_norm.hpp"

#include <array>
#include <cmath>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_BATCH_NORM_TRAINING, "training", ValueForm::flag},
    {SAILFIN_BATCH_NORM_EPSILON, "epsilon", ValueForm::real},
    {SAILFIN_BATCH_NORM_MOMENTUM, "momentum", ValueForm::real},
});

// In the order of BatchNorm::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_BATCH_NORM_X, "x", input, image},
    {SAILFIN_BATCH_NORM_SCALE, "scale", optional_input, channels},
    {SAILFIN_BATCH_NORM_MEAN, "mean", optional_input, channels},
    {SAILFIN_BATCH_NORM_VARIANCE, "variance", optional_input, channels},
    {SAILFIN_BATCH_NORM_INVERSE_STD, "inverse_std", optional_input, channels},
    {SAILFIN_BATCH_NORM_BIAS, "bias", optional_input, channels},
    {SAILFIN_BATCH_NORM_Y, "y", output, image, SAILFIN_BATCH_NORM_X},
    {SAILFIN_BATCH_NORM_SAVED_MEAN, "saved_mean", optional_output, channels},
    {SAILFIN_BATCH_NORM_SAVED_INVERSE_STD, "saved_inverse_std", optional_output, channels},
    {SAILFIN_BATCH_NORM_NEXT_MEAN, "next_mean", optional_output, channels, SAILFIN_BATCH_NORM_MEAN},
    {SAILFIN_BATCH_NORM_NEXT_VARIANCE, "next_variance", optional_output, channels,
     SAILFIN_BATCH_NORM_VARIANCE},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    forward_ports[BatchNorm::x],
    forward_ports[BatchNorm::scale],
    forward_ports[BatchNorm::mean],
    forward_ports[BatchNorm::variance],
    forward_ports[BatchNorm::inverse_std],
    {SAILFIN_BATCH_NORM_DY, "dy", input, image},
    {SAILFIN_BATCH_NORM_DX, "dx", optional_output, image, SAILFIN_BATCH_NORM_DY},
    {SAILFIN_BATCH_NORM_DSCALE, "dscale", optional_output, channels},
    {SAILFIN_BATCH_NORM_DBIAS, "dbias", optional_output, channels},
});

class Decomposer {
  using enum BatchNorm::Port;
  using enum Function;

 public:
  Decomposer(const BatchNorm& norm, Lowering& lowering) : norm_{norm}, to_{lowering} {}

  void forward() {
    const std::size_t centre = norm_.training ? wide_per_channel(saved_mean) : per_channel(mean);
    const std::size_t spread =
        norm_.training ? wide_per_channel(saved_inverse_std) : given_inverse_std();
    if (norm_.training) {
      Node moments{Node::Kind::moments, {to_.port(x)}, {centre, spread}};
      moments.terms = {norm_.epsilon, norm_.momentum};
      if (norm_.has(mean)) {
        moments.inputs.insert(moments.inputs.end(), {per_channel(mean), per_channel(variance)});
        moments.outputs.insert(moments.outputs.end(),
                               {per_channel(next_mean), per_channel(next_variance)});
      }
      to_.add(std::move(moments));
    }
    // Subtracting first keeps y accurate when the mean dwarfs the spread.
    Terms terms{to_.apply(subtract, {to_.port(x), centre}), scaled(spread)};
    if (norm_.has(bias)) terms.push_back(per_channel(bias));
    to_.assign(to_.port(y), {norm_.has(bias) ? multiply_add : multiply}, terms);
  }

  void backward() {
    const std::size_t spread = given_inverse_std();
    const std::size_t normal =
        to_.apply(multiply, {to_.apply(subtract, {to_.port(x), per_channel(mean)}), spread});
    std::size_t gradient = to_.port(dy);
    const std::size_t plain = sum(gradient, dbias);
    const std::size_t weighted = sum(to_.apply(multiply, {gradient, normal}), dscale);
    if (!norm_.has(dx)) return;
    if (norm_.training) {
      const double share = -1 / std::max(static_cast<double>(norm_.count()), 1.0);
      gradient = to_.apply(add, {gradient, to_.apply(multiply, {plain, share})});
      gradient =
          to_.apply(multiply_add, {normal, to_.apply(multiply, {weighted, share}), gradient});
    }
    to_.assign(to_.port(dx), {multiply}, {gradient, scaled(spread)});
  }

 private:
  /// A value that is [C], as it broadcasts against x.
  std::size_t against_x(std::size_t value) {
    Value view = to_[value];
    while (view.tensor.rank() + 1 < norm_.tensor(x).rank()) {
      view.tensor.extents.push_back(1);
      view.tensor.strides.push_back(1);
    }
    return to_.keep(std::move(view));
  }

  std::size_t per_channel(BatchNorm::Port port) { return against_x(to_.port(port)); }

  [[nodiscard]] bool is_wide(BatchNorm::Port port) const {
    return norm_.has(port) && norm_.tensor(port).type == norm_.wide_type();
  }

  /// The port if it can be, and otherwise a temporary.
  std::size_t wide_per_channel(BatchNorm::Port port) {
    return against_x(is_wide(port) ? to_.port(port)
                                   : to_.temporary(norm_.wide_type(), {norm_.channels()}, {1}));
  }

  std::size_t given_inverse_std() {
    if (norm_.has(inverse_std)) return per_channel(inverse_std);
    return to_.apply(rsqrt, {to_.apply(add, {per_channel(variance), norm_.epsilon})});
  }

  std::size_t scaled(std::size_t spread) {
    return norm_.has(scale) ? to_.apply(multiply, {spread, per_channel(scale)}) : spread;
  }

  std::size_t sum(std::size_t terms, BatchNorm::Port port) {
    const std::size_t total = wide_per_channel(port);
    to_.reduce(total, Reducer::sum, terms);
    if (!norm_.has(port) || is_wide(port)) return total;
    // Over few elements, summing twice costs less than a launch that only rounds.
    norm_.tensor(x).elements() < 1 << 20 ? to_.reduce(per_channel(port), Reducer::sum, terms)
                                         : to_.copy(per_channel(port), total);
    return total;
  }

  const BatchNorm& norm_;
  Lowering& to_;
};

}  // namespace

constexpr OperationSpec batch_norm_forward_spec{SAILFIN_BATCH_NORM_FORWARD, "batch_norm_forward",
                                                forward_ports, attribute_table,
                                                check_as<BatchNorm>};
constexpr OperationSpec batch_norm_backward_spec{
    SAILFIN_BATCH_NORM_BACKWARD, "batch_norm_backward", backward_ports,
    std::span{attribute_table}.first(3), check_as<BatchNorm>};

BatchNorm::BatchNorm(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      backward{&spec() == &batch_norm_backward_spec},
      training{attributes().flag(SAILFIN_BATCH_NORM_TRAINING)},
      epsilon{attributes().real(SAILFIN_BATCH_NORM_EPSILON).value_or(1e-5)},
      momentum{attributes().real(SAILFIN_BATCH_NORM_MOMENTUM).value_or(0.1)} {
  if (!std::isfinite(epsilon) || epsilon < 0) reject("epsilon is {}; expected 0 or more", epsilon);
  if (std::isnan(momentum) || momentum < 0 || momentum > 1)
    reject("momentum is {}; expected 0 to 1", momentum);
  const Tensor& data = tensor(x);
  if (data.rank() < 2 || channels() == 0) {
    reject("x has extents {}; expected [N, C, ...] with a channel or more",
           list_text(data.extents));
  }
  expect_floating();
  check_statistics();
  if (count() == 0) momentum = 0;

  for (const Port port : {scale, mean, variance, inverse_std})
    expect_per_channel(port, wide_type());
  if (backward) {
    for (const Port port : {dy, dx}) expect(port, data.type, data.extents, data);
    for (const Port port : {dscale, dbias})
      expect_per_channel(port, has(scale) ? tensor(scale).type : wide_type());
    if (!has(dx) && !has(dscale) && !has(dbias)) reject("none of dx, dscale and dbias is set");
    return;
  }
  expect(y, data.type, data.extents, data);
  expect_per_channel(bias, wide_type());
  const Tensor row{.extents = {channels()}, .strides = {1}};
  for (const Port port : {saved_mean, saved_inverse_std})
    expect(port, wide_type(), row.extents, row);
  if (has(next_mean)) {
    expect(next_mean, tensor(mean).type, row.extents, row);
    expect(next_variance, tensor(variance).type, row.extents, row);
  }
}

void BatchNorm::decompose(Lowering& lowering) const {
  Decomposer decomposer{*this, lowering};
  backward ? decomposer.backward() : decomposer.forward();
}

void BatchNorm::check_statistics() const {
  if (training && !backward) {
    if (has(inverse_std)) reject("training computes inverse_std, so it cannot be given");
    for (const Port port : {variance, next_mean, next_variance}) {
      if (has(port) != has(mean))
        reject("training takes all or none of mean, variance, next_mean and next_variance");
    }
    return;
  }
  if (!has(mean) || has(variance) == has(inverse_std))
    reject("it needs mean, and either variance or inverse_std");
  for (std::size_t port = saved_mean; !backward && port < ports().size(); ++port) {
    if (has(port)) reject("only training writes {}", spec().ports[port].name);
  }
}

void BatchNorm::expect_per_channel(Port port, DType default_type) {
  const Tensor row{.extents = {channels()}, .strides = {1}};
  expect_extents(port, default_type, row.extents, row);
  if (has(port) && tensor(port).type != tensor(x).type) expect(port, wide_type(), row.extents, row);
}

}  // namespace sailfin::impl
