#include "ops/padding.hpp"

#include <array>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto border_names =
    std::to_array<std::string_view>({"constant", "reflect", "replicate", "circular"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_PADDING_BEFORE, "before", ValueForm::dims},
    {SAILFIN_PADDING_AFTER, "after", ValueForm::dims},
    {SAILFIN_PADDING_BORDER, "border", ValueForm::choice, border_names},
    {SAILFIN_PADDING_VALUE, "value", ValueForm::real},
    {SAILFIN_PADDING_CROP_LAST, "crop_last", ValueForm::flag},
});

constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_PADDING_X, "x", input, image},
    {SAILFIN_PADDING_Y, "y", output, image},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_PADDING_DY, "dy", input, image},
    {SAILFIN_PADDING_DX, "dx", output, image},
});

}  // namespace

constexpr OperationSpec padding_forward_spec{SAILFIN_PADDING_FORWARD, "padding_forward",
                                             forward_ports, attribute_table, check_as<Padding>};
constexpr OperationSpec padding_backward_spec{SAILFIN_PADDING_BACKWARD, "padding_backward",
                                              backward_ports, attribute_table, check_as<Padding>};

Padding::Padding(Operation&& unchecked)
    : Resampling{std::move(unchecked), SAILFIN_PADDING_BACKWARD, SAILFIN_PADDING_VALUE},
      border{attributes().choice<Border>(SAILFIN_PADDING_BORDER)} {
  const Dims* befores = amounts(SAILFIN_PADDING_BEFORE);
  const Dims* afters = amounts(SAILFIN_PADDING_AFTER);
  Dims extents;
  for (std::size_t i = 0; i < source().rank(); ++i) {
    const int64_t before = befores != nullptr ? (*befores)[i] : 0;
    add_axis(before, afters != nullptr ? (*afters)[i] : before);
    extents.push_back(is_backward ? axes[i].input : axes[i].output());
  }
  expect(result_port, type(), extents, source());
}

const Dims* Padding::amounts(sailfin_attribute id) const {
  const Dims* values = attributes().dims(id);
  if (values == nullptr) return nullptr;
  const std::string_view label = attributes().spec(id)->name;
  if (values->size() != source().rank()) {
    reject("{} {} has {} values, but the input has {} axes", label, list_text(*values),
           values->size(), source().rank());
  }
  for (const int64_t amount : *values) {
    if (amount < -max_elements || amount > max_elements)
      reject("{} is {}; the limit on an amount is 2^40", label, list_text(*values));
  }
  return values;
}

void Padding::add_axis(int64_t before, int64_t after) {
  const std::size_t number = axes.size();
  const int64_t given = source().extents[number];
  Axis axis{is_backward ? given - before - after : given, before, after};
  if (axis.input < 0 || axis.output() < 0) {
    reject("axis {} of {} has extent {}, too little for amounts of {} and {}", number,
           is_backward ? "dy" : "x", given, before, after);
  }
  axis.kept = axis.input;
  if (!attributes().flag(SAILFIN_PADDING_CROP_LAST) && border != Border::constant) {
    axis.first = std::max<int64_t>(-before, 0);
    axis.kept = std::max<int64_t>(axis.input - axis.first + std::min<int64_t>(after, 0), 0);
  }
  if (border != Border::constant && axis.kept == 0 && axis.output() > 0) {
    reject(
        "axis {} has nothing to make a border from: x has extent {}, and the amounts are {} and {}",
        number, axis.input, before, after);
  }
  axes.push_back(axis);
}

}  // namespace sailfin::impl
