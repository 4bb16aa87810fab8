#include "ops/reshape.hpp"

#include <array>
#include <utility>

#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_PERMUTATION_AXES, "axes", ValueForm::dims},
});

constexpr auto reshape_ports = std::to_array<PortSpec>({
    {SAILFIN_RESHAPE_X, "x", input, image},
    {SAILFIN_RESHAPE_Y, "y", output, image},
});
constexpr auto permutation_ports = std::to_array<PortSpec>({
    {SAILFIN_PERMUTATION_X, "x", input, image},
    {SAILFIN_PERMUTATION_Y, "y", output, image},
});

/// The same memory under these extents, if strides can describe that.
std::optional<Value> reshaped(const Value& value, const Dims& extents) {
  const Tensor& tensor = value.tensor;
  Value view = value;
  view.tensor.extents = extents;
  view.tensor.strides = row_major_strides(extents);
  if (tensor.elements() == 0) return view;
  // From the innermost axis out, new axes are cut from a run of evenly spaced elements.
  std::size_t unused = tensor.rank();
  int64_t run = 1;
  int64_t step = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    while (run % extents[axis] != 0) {
      if (tensor.extents[--unused] == 1) continue;
      if (run == 1) step = tensor.strides[unused];
      if (tensor.strides[unused] != step * run) return std::nullopt;
      run *= tensor.extents[unused];
    }
    view.tensor.strides[axis] = step;
    step *= extents[axis];
    run /= extents[axis];
  }
  return view;
}

Tensor permuted(const Tensor& tensor, const Axes& axes) {
  Tensor view = tensor;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    view.extents[i] = tensor.extents[axes[i]];
    view.strides[i] = tensor.strides[axes[i]];
  }
  return view;
}

}  // namespace

constexpr OperationSpec reshape_spec{SAILFIN_RESHAPE, "reshape", reshape_ports,
                                     std::span{attribute_table}.first(1), check_as<Reshape>};
constexpr OperationSpec permutation_spec{SAILFIN_PERMUTATION, "permutation", permutation_ports,
                                         attribute_table, check_as<Permutation>};

Reshape::Reshape(Operation&& unchecked) : Operation{std::move(unchecked)} {
  const Tensor& x = tensor(in);
  const Tensor& y = tensor(out);
  if (y.inferred) reject("y needs a type and extents");
  check_floating_or_8_bit(*this, in);
  expect(out, x.type, y.extents, y);
  if (x.elements() != y.elements()) {
    reject("x {} has {} elements, but y {} has {}", list_text(x.extents), x.elements(),
           list_text(y.extents), y.elements());
  }
}

void Reshape::decompose(Lowering& lowering) const {
  const std::size_t x = lowering.port(in);
  const std::size_t y = lowering.port(out);
  const Dims& from = tensor(in).extents;
  std::optional<Value> view = reshaped(lowering[x], tensor(out).extents);
  // Where y must be written anyway, x's formula can do that without being stored itself.
  const std::optional<Value> place = reshaped(lowering[y], from);
  if (place && !(view && lowering.is_movable(y))) return lowering.copy(lowering.keep(*place), x);
  if (!view) {
    const std::size_t copy = lowering.temporary(tensor(in).type, from, row_major_strides(from));
    lowering.copy(copy, x);
    view = reshaped(lowering[copy], tensor(out).extents);
  }
  lowering.take_view(y, view.value());
}

Permutation::Permutation(Operation&& unchecked)
    : Operation{std::move(unchecked)}, axes{listed_axes(SAILFIN_PERMUTATION_AXES, in)} {
  if (!attributes().has(SAILFIN_PERMUTATION_AXES) || axes.size() != tensor(in).rank())
    reject("axes must name each of the {} that x has", tensor(in).rank());
  check_floating_or_8_bit(*this, in);
  const Tensor view = permuted(tensor(in), axes);
  expect(out, view.type, view.extents, view);
}

void Permutation::decompose(Lowering& lowering) const {
  const std::size_t y = lowering.port(out);
  // As above, a y that has a place is written there by x's formula.
  const bool moves_y = lowering.is_movable(y);
  Axes order = axes;
  for (std::size_t i = 0; !moves_y && i < axes.size(); ++i) order[axes[i]] = i;
  Value view = lowering[moves_y ? lowering.port(in) : y];
  view.tensor = permuted(view.tensor, order);
  view.is_shuffled = true;
  if (moves_y) return lowering.take_view(y, std::move(view));
  lowering.copy(lowering.keep(std::move(view)), lowering.port(in));
}

}  // namespace sailfin::impl
