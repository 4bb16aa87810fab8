#include "ops/reduction.hpp"

#include <array>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto reducer_names = std::to_array<std::string_view>({"sum", "mean", "max"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_REDUCTION_REDUCER, "reducer", ValueForm::choice, reducer_names},
    {SAILFIN_REDUCTION_AXES, "axes", ValueForm::dims},
    {SAILFIN_REDUCTION_KEEP_AXES, "keep_axes", ValueForm::flag},
});

constexpr auto sum_ports = std::to_array<PortSpec>({
    {SAILFIN_SUM_X, "x", input, image},
    {SAILFIN_SUM_Y, "y", output, image},
});
constexpr auto reduction_ports = std::to_array<PortSpec>({
    {SAILFIN_REDUCTION_X, "x", input, image},
    {SAILFIN_REDUCTION_Y, "y", output, image},
});

}  // namespace

constexpr OperationSpec sum_spec{SAILFIN_SUM, "sum", sum_ports, std::span{attribute_table}.first(1),
                                 check_as<Reduction>};
constexpr OperationSpec reduction_spec{SAILFIN_REDUCTION, "reduction", reduction_ports,
                                       attribute_table, check_as<Reduction>};

Reduction::Reduction(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      reducer{attributes().choice<Reducer>(SAILFIN_REDUCTION_REDUCER)} {
  expect_floating();
  const Tensor& x = tensor(in);
  if (&spec() == &sum_spec) {
    if (tensor(out).inferred) reject("y needs a type and extents");
    if (common_extents(x, tensor(out)) == x.extents) return;
    reject("y has extents {}, which do not broadcast to x's {}", list_text(tensor(out).extents),
           list_text(x.extents));
  }
  const Axes axes = listed_axes(SAILFIN_REDUCTION_AXES, in);
  Tensor like;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (is_reduced && !attributes().flag(SAILFIN_REDUCTION_KEEP_AXES)) {
      dropped_.push_back(axis);
    } else {
      like.extents.push_back(is_reduced ? 1 : x.extents[axis]);
      like.strides.push_back(x.strides[axis]);
    }
  }
  expect_extents(out, x.type, like.extents, like);
}

Tensor Reduction::with_axes_kept(Tensor y) const {
  y = broadcast(std::move(y), tensor(in).rank());
  // The axes that broadcasting put first move to their places.
  for (std::size_t i = dropped_.size(); i-- > 0;) {
    for (Dims* each : {&y.extents, &y.strides})
      std::rotate(each->begin() + i, each->begin() + i + 1, each->begin() + dropped_[i] + 1);
  }
  return y;
}

void Reduction::decompose(Lowering& lowering) const {
  std::size_t y = lowering.port(out);
  if (!dropped_.empty()) {
    Value view = lowering[y];
    view.tensor = with_axes_kept(view.tensor);
    y = lowering.keep(std::move(view));
  }
  lowering.reduce(y, reducer, lowering.port(in));
}

}  // namespace sailfin::impl
