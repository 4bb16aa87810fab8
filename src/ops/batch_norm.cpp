#include "ops/batch_norm.hpp"

#include <array>
#include <cmath>

namespace sailfin::impl {
namespace {

using enum PortUse;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_BATCH_NORM_TRAINING, "training", ValueForm::flag},
    {SAILFIN_BATCH_NORM_EPSILON, "epsilon", ValueForm::real},
    {SAILFIN_BATCH_NORM_MOMENTUM, "momentum", ValueForm::real},
});

// In the order of BatchNorm::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_BATCH_NORM_X, "x", input},
    {SAILFIN_BATCH_NORM_SCALE, "scale", optional_input},
    {SAILFIN_BATCH_NORM_MEAN, "mean", optional_input},
    {SAILFIN_BATCH_NORM_VARIANCE, "variance", optional_input},
    {SAILFIN_BATCH_NORM_INVERSE_STD, "inverse_std", optional_input},
    {SAILFIN_BATCH_NORM_BIAS, "bias", optional_input},
    {SAILFIN_BATCH_NORM_Y, "y", output, SAILFIN_BATCH_NORM_X},
    {SAILFIN_BATCH_NORM_SAVED_MEAN, "saved_mean", optional_output},
    {SAILFIN_BATCH_NORM_SAVED_INVERSE_STD, "saved_inverse_std", optional_output},
    {SAILFIN_BATCH_NORM_NEXT_MEAN, "next_mean", optional_output, SAILFIN_BATCH_NORM_MEAN},
    {SAILFIN_BATCH_NORM_NEXT_VARIANCE, "next_variance", optional_output,
     SAILFIN_BATCH_NORM_VARIANCE},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    forward_ports[BatchNorm::x],
    forward_ports[BatchNorm::scale],
    forward_ports[BatchNorm::mean],
    forward_ports[BatchNorm::variance],
    forward_ports[BatchNorm::inverse_std],
    {SAILFIN_BATCH_NORM_DY, "dy", input},
    {SAILFIN_BATCH_NORM_DX, "dx", optional_output, SAILFIN_BATCH_NORM_DY},
    {SAILFIN_BATCH_NORM_DSCALE, "dscale", optional_output},
    {SAILFIN_BATCH_NORM_DBIAS, "dbias", optional_output},
});

std::shared_ptr<const Operation> check(Operation&& unchecked) {
  return std::make_shared<BatchNorm>(std::move(unchecked));
}

}  // namespace

constexpr OperationSpec batch_norm_forward_spec{SAILFIN_BATCH_NORM_FORWARD, "batch_norm_forward",
                                                forward_ports, attribute_table, check};
constexpr OperationSpec batch_norm_backward_spec{SAILFIN_BATCH_NORM_BACKWARD, "batch_norm_backward",
                                                 backward_ports,
                                                 std::span{attribute_table}.first(3), check};

BatchNorm::BatchNorm(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      backward{&spec() == &batch_norm_backward_spec},
      training{attributes().flag(SAILFIN_BATCH_NORM_TRAINING)},
      epsilon{attributes().real(SAILFIN_BATCH_NORM_EPSILON).value_or(1e-5)},
      momentum{attributes().real(SAILFIN_BATCH_NORM_MOMENTUM).value_or(0.1)} {
  if (!std::isfinite(epsilon) || epsilon < 0) reject("epsilon is {}; expected 0 or more", epsilon);
  if (std::isnan(momentum) || momentum < 0 || momentum > 1)
    reject("momentum is {}; expected 0 to 1", momentum);
  const Tensor& image = tensor(x);
  if (image.rank() < 2 || channels() == 0) {
    reject("x has extents {}; expected [N, C, ...] with a channel or more",
           list_text(image.extents));
  }
  expect_floating();
  check_statistics();
  if (count() == 0) momentum = 0;

  for (const Port port : {scale, mean, variance, inverse_std})
    expect_per_channel(port, wide_type());
  if (backward) {
    for (const Port port : {dy, dx}) expect(port, image.type, image.extents, image);
    for (const Port port : {dscale, dbias})
      expect_per_channel(port, has(scale) ? tensor(scale).type : wide_type());
    if (!has(dx) && !has(dscale) && !has(dbias)) reject("none of dx, dscale and dbias is set");
    return;
  }
  expect(y, image.type, image.extents, image);
  expect_per_channel(bias, wide_type());
  const Tensor row{.extents = {channels()}, .strides = {1}};
  for (const Port port : {saved_mean, saved_inverse_std})
    expect(port, wide_type(), row.extents, row);
  if (has(next_mean)) {
    expect(next_mean, tensor(mean).type, row.extents, row);
    expect(next_variance, tensor(variance).type, row.extents, row);
  }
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
