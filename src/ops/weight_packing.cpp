#include "ops/weight_packing.hpp"

#include <array>
#include <utility>

#include "ops/convolution.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr const char* what = "the size of packed weights";
constexpr auto direction_names = std::to_array<std::string_view>({"fprop", "dgrad"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_WEIGHT_PACKING_GROUPS, "groups", ValueForm::integer},
    {SAILFIN_WEIGHT_PACKING_DIRECTION, "direction", ValueForm::choice, direction_names},
});

constexpr auto port_table = std::to_array<PortSpec>({
    {SAILFIN_WEIGHT_PACKING_W, "w", input, weights},
    {SAILFIN_WEIGHT_PACKING_PACKED, "packed", output, weights},
});

OpaqueLayout packed_layout(const Tensor& weights, ConvDirection direction, int64_t groups) {
  const bool is_int8 = weights.type == DType::i8;
  if (is_int8 && direction != ConvDirection::fprop) reject("w has type i8, which only fprop takes");
  return {.format = 2 * groups + static_cast<int64_t>(direction),
          .bytes = is_int8 ? Int8Panels{weights, groups}.bytes()
                           : WeightPanels{weights, direction, groups}.bytes()};
}

}  // namespace

constexpr OperationSpec weight_packing_spec{SAILFIN_WEIGHT_PACKING, "weight_packing", port_table,
                                            attribute_table, check_as<WeightPacking>};

WeightPanels::WeightPanels(const Tensor& weights, ConvDirection direction, int64_t group_count)
    : type{wide_type(weights.type)},
      groups{group_count},
      columns{weights.extents[0] / groups},
      depth{weights.extents[1]},
      taps{weights.elements() / weights.extents[0] / depth} {
  if (direction == ConvDirection::dgrad) std::swap(columns, depth);
}

int64_t WeightPanels::bytes() const {
  const int64_t row_bytes = checked_multiply(
      applies() ? round_up(columns, panel_columns()) : columns, size_of(type), what);
  return checked_multiply(groups * taps * depth, row_bytes, what);
}

WeightPacking::WeightPacking(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      direction{attributes().choice<ConvDirection>(SAILFIN_WEIGHT_PACKING_DIRECTION)},
      groups{attributes().integer(SAILFIN_WEIGHT_PACKING_GROUPS).value_or(1)} {
  const Tensor& weights = tensor(w);
  check_weights(weights, "w", groups);
  if (!tensor(packed).inferred) reject("packed takes no type or extents: packing supplies them");
  expect(packed, weights.type, weights.extents, {.strides = {0}});
  make_opaque(packed, packed_layout(weights, direction, groups));
  check_packed_weights(tensor(packed), direction, groups);
}

void check_packed_weights(const Tensor& weights, ConvDirection direction, int64_t groups) {
  const OpaqueLayout expected = packed_layout(weights, direction, groups);
  if (weights.opaque.format != expected.format) {
    reject("w was packed for {} with groups={}, not for {} with groups={}",
           name(static_cast<ConvDirection>(weights.opaque.format % 2)), weights.opaque.format / 2,
           name(direction), groups);
  }
  if (weights.opaque.bytes != expected.bytes) {
    reject("w is packed into {} bytes, but {} weights {} take {}", weights.opaque.bytes,
           name(weights.type), list_text(weights.extents), expected.bytes);
  }
  if (weights.alignment < default_alignment) {
    reject("packed weights have an alignment of {}; expected at least {}", weights.alignment,
           default_alignment);
  }
}

}  // namespace sailfin::impl
