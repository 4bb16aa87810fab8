#include "ops/reshape.hpp"

#include <array>
#include <utility>

namespace sailfin::impl {
namespace {

constexpr auto attribute_table =
    std::to_array<AttributeSpec>({{SAILFIN_OPERATION_NAME, "name", ValueForm::text}});

constexpr auto port_table = std::to_array<PortSpec>({
    {SAILFIN_RESHAPE_X, "x", PortUse::input},
    {SAILFIN_RESHAPE_Y, "y", PortUse::output},
});

std::shared_ptr<const Operation> check(Operation&& unchecked) {
  return std::make_shared<Reshape>(std::move(unchecked));
}

}  // namespace

constexpr OperationSpec reshape_spec{SAILFIN_RESHAPE, "reshape", port_table, attribute_table,
                                     check};

Reshape::Reshape(Operation&& unchecked) : Operation{std::move(unchecked)} {
  const Tensor& x = tensor(in);
  const Tensor& y = tensor(out);
  if (y.inferred) reject("y needs a type and extents");
  expect_floating();
  expect(out, x.type, y.extents, y);
  if (x.elements() != y.elements()) {
    reject("x {} has {} elements, but y {} has {}", list_text(x.extents), x.elements(),
           list_text(y.extents), y.elements());
  }
}

std::optional<Dims> reshaped_strides(const Tensor& tensor, const Dims& extents) {
  Dims strides = row_major_strides(extents);
  if (tensor.elements() == 0) return strides;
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
    strides[axis] = step;
    step *= extents[axis];
    run /= extents[axis];
  }
  return strides;
}

}  // namespace sailfin::impl
