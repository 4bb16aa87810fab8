#include "ops/fractional_pooling.hpp"

#include <array>
#include <utility>

#include "core/half.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_WINDOW_EXTENTS, "window", ValueForm::dims},
    {SAILFIN_FRACTIONAL_POOLING_OUTPUT_EXTENTS, "output", ValueForm::dims},
    {SAILFIN_FRACTIONAL_POOLING_INDEX_KIND, "index_kind", ValueForm::choice, index_kind_names},
    {SAILFIN_FRACTIONAL_POOLING_PLACEMENT_TYPE, "placement_type", ValueForm::choice,
     detail::type_names},
});

// In the order of FractionalPooling::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_FRACTIONAL_POOLING_X, "x", input, image},
    {SAILFIN_FRACTIONAL_POOLING_SAMPLES, "samples", input, noise},
    {SAILFIN_FRACTIONAL_POOLING_Y, "y", output, image},
    {SAILFIN_FRACTIONAL_POOLING_INDICES, "indices", optional_output, indices},
    {SAILFIN_FRACTIONAL_POOLING_DY, "dy", absent, image},
    {SAILFIN_FRACTIONAL_POOLING_DX, "dx", absent, image},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_FRACTIONAL_POOLING_X, "x", absent, image},
    {SAILFIN_FRACTIONAL_POOLING_SAMPLES, "samples", input, noise},
    {SAILFIN_FRACTIONAL_POOLING_Y, "y", absent, image},
    {SAILFIN_FRACTIONAL_POOLING_INDICES, "indices", input, indices},
    {SAILFIN_FRACTIONAL_POOLING_DY, "dy", input, image},
    {SAILFIN_FRACTIONAL_POOLING_DX, "dx", output, image},
});

/// A sum, product or quotient that is worked out in double and then rounded is the one that the
/// narrower type's own arithmetic gives. A 16-bit type is reached through f32, as on a GPU.
inline double round_to(DType type, double value) {
  if (type == DType::f64) return value;
  const auto single = static_cast<float>(value);
  if (type == DType::f32) return single;
  return type == DType::f16 ? static_cast<float>(Half::narrow(single))
                            : static_cast<float>(BFloat::narrow(single));
}

/// PyTorch applies its formula to samples outside [0, 1) too. So do we, while nothing can overflow.
double bounded(double sample, double spacing) {
  if (std::isnan(sample)) return 0;
  return spacing <= 1024 ? std::clamp(sample, -16.0, 16.0) : std::clamp(sample, 0.0, 1.0);
}

}  // namespace

constexpr OperationSpec fractional_pooling_forward_spec{
    SAILFIN_FRACTIONAL_POOLING_FORWARD, "fractional_pooling_forward", forward_ports,
    attribute_table, check_as<FractionalPooling>};
constexpr OperationSpec fractional_pooling_backward_spec{
    SAILFIN_FRACTIONAL_POOLING_BACKWARD, "fractional_pooling_backward", backward_ports,
    attribute_table, check_as<FractionalPooling>};

FractionalPooling::FractionalPooling(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      index_kind{attributes().choice<IndexKind>(SAILFIN_FRACTIONAL_POOLING_INDEX_KIND)},
      placement_type{attributes().has(SAILFIN_FRACTIONAL_POOLING_PLACEMENT_TYPE)
                         ? attributes().choice<DType>(SAILFIN_FRACTIONAL_POOLING_PLACEMENT_TYPE)
                         : wide_type(tensor(samples).type)} {
  if (unpooled().inferred) reject("dx needs a type and extents");
  check_planes(unpooled(), is_backward() ? "dx" : "x");
  check_floating(unpooled(), is_backward() ? "dx" : "x");
  check_floating(tensor(samples), "samples");
  if (!is_floating(placement_type)) {
    reject("placement_type is {}; expected a float", name(placement_type));
  }
  if (!has(indices)) forbid({SAILFIN_FRACTIONAL_POOLING_INDEX_KIND}, "pooling without indices");
  read_axes();

  const Dims extents = pooled_extents(unpooled(), axes);
  expect(samples, tensor(samples).type, {extents[0], extents[1], std::ssize(axes)}, unpooled());
  expect(y, type(), extents, unpooled());
  expect(dy, type(), extents, unpooled());
  expect(indices, index_type(axes, index_kind), extents, pooled());
}

void FractionalPooling::read_axes() {
  const std::size_t rank = unpooled().rank() - 2;
  const Dims* window = optional_list(attributes(), SAILFIN_WINDOW_EXTENTS, "window", rank, 1);
  const Dims* output =
      optional_list(attributes(), SAILFIN_FRACTIONAL_POOLING_OUTPUT_EXTENTS, "output", rank, 1);
  if (window == nullptr) reject("window is not set");
  if (output == nullptr) reject("output is not set");
  for (std::size_t i = 0; i < rank; ++i) {
    const WindowAxis axis{
        .input = unpooled().extents[2 + i], .output = (*output)[i], .window = (*window)[i]};
    if (axis.output - 1 > axis.input - axis.window) {
      reject("spatial axis {} has {} positions, too few for {} different windows of {}", i,
             axis.input, axis.output, axis.window);
    }
    // Half of f16's range, so that no rounding reaches infinity.
    if (constexpr int64_t longest = 32768; placement_type == DType::f16 && axis.input > longest) {
      reject("spatial axis {} has {} positions; f16 places windows over at most {}", i, axis.input,
             longest);
    }
    axes.push_back(axis);
  }
}

double window_spacing(const WindowAxis& axis, DType placement_type) {
  if (axis.output == 1) return 0;
  const double room = round_to(placement_type, static_cast<double>(axis.input - axis.window));
  const double gaps = round_to(placement_type, static_cast<double>(axis.output - 1));
  return round_to(placement_type, room / gaps);
}

WindowStarts::WindowStarts(const WindowAxis& axis, double sample, DType placement_type)
    : type_{placement_type},
      last_output_{axis.output - 1},
      last_start_{axis.input - axis.window},
      spacing_{window_spacing(axis, type_)},
      sample_{round_to(type_, bounded(sample, spacing_))},
      origin_{scaled(0)} {}

int64_t WindowStarts::scaled(int64_t o) const {
  const double shifted = round_to(type_, round_to(type_, static_cast<double>(o)) + sample_);
  return static_cast<int64_t>(round_to(type_, shifted * spacing_));
}

int64_t WindowStarts::operator[](int64_t o) const {
  return o == last_output_ ? last_start_ : std::min(scaled(o) - origin_, last_start_);
}

}  // namespace sailfin::impl
