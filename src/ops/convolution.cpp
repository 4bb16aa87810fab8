#include "ops/convolution.hpp"

#include <cstdlib>
#include <utility>

#include "ops/pooling.hpp"
#include "ops/quantization.hpp"
#include "ops/transposed_window.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto mode_names =
    std::to_array<std::string_view>({"cross_correlation", "true_convolution"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_WINDOW_STRIDES, "stride", ValueForm::dims},
    {SAILFIN_WINDOW_DILATIONS, "dilation", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_BEFORE, "pad", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_AFTER, "pad_after", ValueForm::dims},
    {SAILFIN_WINDOW_AUTO_PAD, "auto_pad", ValueForm::choice, auto_pad_names},
    {SAILFIN_CONVOLUTION_GROUPS, "groups", ValueForm::integer},
    {SAILFIN_CONVOLUTION_MODE, "mode", ValueForm::choice, mode_names},
    {SAILFIN_CONVOLUTION_COMPUTE_TYPE, "compute_type", ValueForm::choice, detail::type_names},
    {SAILFIN_CONVOLUTION_ACCUMULATE, "accumulate", ValueForm::flag},
    {SAILFIN_CONVOLUTION_TRANSPOSED, "transposed", ValueForm::flag},
    {SAILFIN_CONVOLUTION_OUTPUT_PADDING, "output_padding", ValueForm::dims},
    {SAILFIN_CONVOLUTION_OUTPUT_EXTENTS, "output_extents", ValueForm::dims},
    zero_point_attribute,
});

constexpr PortSpec read_weights{
    .id = SAILFIN_CONVOLUTION_W, .name = "w", .use = input, .role = weights, .may_be_opaque = true};

// In the order of Convolution::Port.
constexpr auto fprop_ports = std::to_array<PortSpec>({
    {SAILFIN_CONVOLUTION_X, "x", input, image},
    read_weights,
    {SAILFIN_CONVOLUTION_Y, "y", output, image},
    {SAILFIN_CONVOLUTION_BIAS, "bias", optional_input, channels},
});
constexpr auto dgrad_ports = std::to_array<PortSpec>({
    {SAILFIN_CONVOLUTION_DX, "dx", output, image},
    read_weights,
    {SAILFIN_CONVOLUTION_DY, "dy", input, image},
    {SAILFIN_CONVOLUTION_BIAS, "bias", optional_input, channels},
});
constexpr auto wgrad_ports = std::to_array<PortSpec>({
    {SAILFIN_CONVOLUTION_X, "x", input, image},
    {SAILFIN_CONVOLUTION_DW, "dw", output, weights},
    {SAILFIN_CONVOLUTION_DY, "dy", input, image},
    {SAILFIN_CONVOLUTION_DBIAS, "dbias", optional_output, channels},
});

std::span<const int64_t> spatial(const Tensor& tensor) {
  return std::span{tensor.extents}.subspan(2);
}

/// Decided by the strides even where one channel, or one position, lets the memory be either.
bool has_channels_innermost(const Tensor& tensor) {
  const int64_t channel_stride = std::abs(tensor.strides[1]);
  bool distinct = false;
  for (std::size_t axis = 2; axis < tensor.rank(); ++axis) {
    const int64_t stride = std::abs(tensor.strides[axis]);
    if (stride < channel_stride && tensor.extents[axis] > 1) return false;
    distinct |= stride > channel_stride || tensor.extents[axis] > 1;
  }
  return distinct && channel_stride != 0;
}

}  // namespace

constexpr OperationSpec convolution_fprop_spec{SAILFIN_CONVOLUTION_FPROP, "convolution_fprop",
                                               fprop_ports, attribute_table, check_as<Convolution>};
constexpr OperationSpec convolution_dgrad_spec{SAILFIN_CONVOLUTION_DGRAD, "convolution_dgrad",
                                               dgrad_ports, attribute_table, check_as<Convolution>};
constexpr OperationSpec convolution_wgrad_spec{SAILFIN_CONVOLUTION_WGRAD, "convolution_wgrad",
                                               wgrad_ports, attribute_table, check_as<Convolution>};

std::array<int64_t, 5> volume_strides(const Tensor& tensor) {
  std::array<int64_t, 5> strides{tensor.strides[0], tensor.strides[1]};
  std::copy_backward(tensor.strides.begin() + 2, tensor.strides.end(), strides.end());
  return strides;
}

void check_weights(const Tensor& weights, std::string_view port, int64_t groups) {
  if (weights.inferred) reject("{} needs a type and extents", port);
  if (weights.rank() < 3 || weights.rank() > 2 + max_convolution_axes) {
    reject("{} has rank {}; expected K, C / groups and 1 to {} spatial axes", port, weights.rank(),
           max_convolution_axes);
  }
  if (weights.elements() == 0) {
    reject("{} has extents {}; none may be 0", port, list_text(weights.extents));
  }
  if (weights.type != DType::i8) check_floating(weights, port);
  if (groups < 1) reject("groups is {}; it must be at least 1", groups);
  if (weights.extents[0] % groups != 0) {
    reject("{} has {} filters, which {} groups do not divide", port, weights.extents[0], groups);
  }
  const int64_t channels = checked_multiply(weights.extents[1], groups, "the channel count");
  const int64_t taps = weights.elements() / weights.extents[0] / weights.extents[1];
  if (std::max({weights.extents[0], channels, taps}) > max_convolution_extent) {
    reject("{} has {} filters, {} channels and {} taps; the limit on each is 2^24", port,
           weights.extents[0], channels, taps);
  }
}

Convolution::Convolution(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      direction{writes(y_port)   ? ConvDirection::fprop
                : writes(x_port) ? ConvDirection::dgrad
                                 : ConvDirection::wgrad},
      groups{attributes().integer(SAILFIN_CONVOLUTION_GROUPS).value_or(1)},
      flipped{attributes().choice<ConvMode>(SAILFIN_CONVOLUTION_MODE) ==
              ConvMode::true_convolution} {
  if (direction == ConvDirection::fprop) forbid({SAILFIN_CONVOLUTION_ACCUMULATE}, "fprop");
  if (direction != ConvDirection::dgrad) forbid({SAILFIN_CONVOLUTION_TRANSPOSED}, name(direction));
  if (attributes().flag(SAILFIN_CONVOLUTION_ACCUMULATE)) mark_accumulating();

  check_weights(weights(), role(weights_port), groups);
  if (weights().opaque) check_packed_weights(weights(), direction, groups);
  if (weights().type == DType::i8) {
    if (direction != ConvDirection::fprop)
      reject("{} has type i8, which only fprop takes", role(weights_port));
    check_int8_product(*this, bias_port, weights().elements() / filters());
    forbid({SAILFIN_CONVOLUTION_COMPUTE_TYPE}, "integers");
  } else {
    forbid({zero_point_attribute.id}, "floating-point types");
  }
  check_inputs();
  check_channels();
  if (attributes().flag(SAILFIN_CONVOLUTION_TRANSPOSED)) {
    read_transposed_axes();
  } else {
    read_axes();
  }
  check_compute_type();
  const int64_t biases = direction == ConvDirection::dgrad ? channels() : filters();
  expect(bias_port, weights().type, {biases}, Tensor{.extents = {1}, .strides = {1}});
}

void Convolution::check_inputs() const {
  const Port first = direction == ConvDirection::fprop ? x_port : y_port;
  const DType expected = tensor(first).type;
  for (const Port port : {x_port, y_port, weights_port}) {
    const Tensor& given = tensor(port);
    if (given.inferred) continue;
    if (given.rank() != weights().rank()) {
      reject("{} has rank {}, but {} has rank {}", role(port), given.rank(), role(weights_port),
             weights().rank());
    }
    check_planes(given, role(port));
    const bool widens = port == weights_port && direction == ConvDirection::wgrad &&
                        given.type == DType::f32 && size_of(expected) == 2;
    if (given.type != expected && !widens && weights().type != DType::i8) {
      reject("{} has type {}, but {} has type {}", role(port), name(given.type), role(first),
             name(expected));
    }
  }
}

void Convolution::check_channels() const {
  if (!x().inferred && channels() % groups != 0) {
    reject("{} has {} channels, which {} groups do not divide", role(x_port), channels(), groups);
  }
  if (!x().inferred && channels() / groups != group_channels()) {
    reject("{} has {} channels, but {} {} with groups={} takes {}", role(x_port), channels(),
           role(weights_port), list_text(weights().extents), groups, group_channels() * groups);
  }
  if (!y().inferred && y().extents[1] != filters()) {
    reject("{} has {} channels, but {} has {} filters", role(y_port), y().extents[1],
           role(weights_port), filters());
  }
}

void Convolution::check_compute_type() const {
  if (!attributes().has(SAILFIN_CONVOLUTION_COMPUTE_TYPE)) return;
  const auto wanted = attributes().choice<DType>(SAILFIN_CONVOLUTION_COMPUTE_TYPE);
  const DType used = wide_type(type());
  if (wanted != used && wanted != type()) {
    fail(Status::not_supported, "compute_type is {}, but {} tensors are summed in {}", name(wanted),
         name(type()), name(used));
  }
}

void Convolution::read_axes() {
  forbid({SAILFIN_CONVOLUTION_OUTPUT_PADDING, SAILFIN_CONVOLUTION_OUTPUT_EXTENTS},
         "a convolution that is not transposed");
  if (x().inferred) reject("dx needs a type and extents, since several give the same dy");
  axes = sliding_axes(spatial(x()), Dims{spatial(weights())}, {1, 1, 1}, attributes());
  Dims extents{batch(), filters()};
  for (const WindowAxis& axis : axes) extents.push_back(axis.output);
  if (!y().inferred && y().extents != extents) {
    reject("{} has extents {}, but {} {} and {} {} give {}", role(y_port), list_text(y().extents),
           role(x_port), list_text(x().extents), role(weights_port), list_text(weights().extents),
           list_text(extents));
  }
  complete(y_port, extents, x_port);
}

void Convolution::read_transposed_axes() {
  axes = transposed_axes(spatial(y()), spatial(weights()), attributes());
  Dims extents{y().extents[0], group_channels() * groups};
  for (const WindowAxis& axis : axes) extents.push_back(axis.input);
  complete(x_port, extents, y_port);
}

void Convolution::complete(Port port, const Dims& extents, Port like) {
  Tensor order{.extents = extents, .strides = extents};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    order.strides[axis] = static_cast<int64_t>(max_rank - axis);
  }
  if (has_channels_innermost(tensor(like))) order.strides[1] = 1;
  expect(port, is_8_bit(tensor(like).type) ? DType::f32 : tensor(like).type, extents, order);
}

std::array<WindowAxis, max_convolution_axes> Convolution::volume_axes() const {
  std::array<WindowAxis, max_convolution_axes> volume{};
  std::copy_backward(axes.begin(), axes.end(), volume.end());
  return volume;
}

bool Convolution::has_padding() const {
  return std::ranges::any_of(axes, [](const WindowAxis& axis) {
    return axis.start(0) < 0 || axis.start(axis.output - 1) + axis.span() > axis.input;
  });
}

bool Convolution::follows_forward_formula() const {
  return std::all_of(axes.begin(), axes.end(), [](const WindowAxis& axis) {
    return axis.start(axis.output) + axis.span() > axis.input + axis.pad_after;
  });
}

}  // namespace sailfin::impl
