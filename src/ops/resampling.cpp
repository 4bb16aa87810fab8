#include "ops/resampling.hpp"

#include <cmath>

#include "ops/pooling.hpp"

namespace sailfin::impl {
namespace {

bool holds(DType type, double value) {
  if (is_floating(type)) return true;
  const double count = std::ldexp(1, static_cast<int>(8 * size_of(type)));
  const double lowest = type == DType::u8 ? 0 : -count / 2;
  return value == std::floor(value) && value >= lowest && value < lowest + count;
}

}  // namespace

Resampling::Resampling(Operation&& unchecked, sailfin_kind backward_kind,
                       sailfin_attribute value_id)
    : Operation{std::move(unchecked)},
      is_backward{spec().kind == backward_kind},
      value{is_backward ? 0 : attributes().real(value_id).value_or(0)} {
  if (is_backward) check_floating(source(), "dy");
  if (!holds(type(), value)) reject("value is {}, which {} cannot hold", value, name(type()));
}

}  // namespace sailfin::impl
