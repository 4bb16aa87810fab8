#include "ops/quantization.hpp"

#include <algorithm>
#include <cmath>

#include "ops/operations.hpp"

namespace sailfin::impl {

void check_int8_product(const Operation& product, std::size_t bias_port, int64_t terms) {
  const auto role = [&](std::size_t port) { return product.spec().ports[port].name; };
  const DType type = product.tensor(0).type;
  if (!is_8_bit(type) || product.tensor(1).type != DType::i8) {
    reject("{} has type {}, but {} has type {}; integers must be u8 or i8 by i8", role(0),
           name(type), role(1), name(product.tensor(1).type));
  }
  if (product.has(bias_port)) reject("a product of integers takes no bias: add it after the scale");
  const double zero = product.attributes().real(zero_point_attribute.id).value_or(0);
  const int least = type == DType::u8 ? 0 : -128;
  if (zero != std::floor(zero) || zero < least || zero > least + 255)
    reject("zero_point is {}; expected an integer from {} to {}", zero, least, least + 255);
  if (terms > most_int8_terms) {
    reject("each sum has {} terms, which could overflow 32 bits; the limit is {}", terms,
           most_int8_terms);
  }
}

void check_floating_or_8_bit(const Operation& operation, std::size_t port) {
  const DType type = operation.tensor(port).type;
  if (is_floating(type) || is_8_bit(type)) return;
  reject("{} has type {}; expected f16, bf16, f32, f64, i8 or u8",
         operation.spec().ports[port].name, name(type));
}

bool is_quantized(const Operation& operation) {
  // Those that need one layout move integers, or take indices, on every device.
  return traits(operation).layouts != Layouts::needs_one &&
         std::ranges::any_of(operation.ports(), [](const auto& tensor) {
           return tensor && !is_floating(tensor->type);
         });
}

Int8Panels::Int8Panels(const Tensor& weights, int64_t group_count)
    : groups{group_count},
      filters{weights.extents[0] / groups},
      channels{weights.extents[1]},
      taps{weights.elements() / weights.extents[0] / channels} {}

int64_t Int8Panels::bytes() const {
  return is_depthwise() ? taps * round_up(groups, width) : groups * group_panels() * panel_bytes();
}

}  // namespace sailfin::impl
