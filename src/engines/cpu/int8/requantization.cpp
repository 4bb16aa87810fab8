#include "engines/cpu/int8/requantization.hpp"

#include <algorithm>
#include <utility>

namespace sailfin::impl::cpu::int8 {
namespace {

using Step = Requantization::Step;
using Value = const Instruction*;

/// Its functions take a value apart. Once one has failed, what they return means nothing.
class Matcher {
 public:
  explicit Matcher(const Chain& chain) : chain_{chain} {}

  std::optional<Requantization> run() {
    Requantization found{.output = chain_.stores[0].operand};
    require(chain_.stores.size() == 1 && has_packed_bytes(found.output));
    Value value = quantized(&chain_.instructions[chain_.stores[0].instruction], found.last);
    Requantization::Middle middle{};
    Value own = nullptr;
    if (value->is(Function::add)) {
      own = dequantized(argument(value, 0), middle.own);
      Value other = dequantized(argument(value, 1), middle.other);
      if (own->math == Math::read) {
        std::swap(own, other);
        std::swap(middle.own, middle.other);
      }
      require(other->math == Math::read && has_packed_bytes(other->slot));
      found.residual = other->slot;
    } else if (argument(value, 0)->math != Math::result) {
      own = dequantized(value, middle.own);
    }
    if (own != nullptr) {
      value = quantized(own, middle.first);
      require(!middle.first.is_clipped && middle.first.coding.zero == middle.own.coding.zero);
      found.middle = middle;
    }
    const bool has_bias = value->is(Function::multiply_add);
    require(operand_of(value, has_bias ? Function::multiply_add : Function::multiply)->math ==
            Math::result);
    found.factor = parameter(argument(value, 1));
    if (has_bias) found.bias = parameter(argument(value, 2));
    return has_failed_ ? std::nullopt : std::optional{found};
  }

 private:
  bool require(bool condition) {
    has_failed_ |= !condition;
    return condition;
  }

  [[nodiscard]] bool has_packed_bytes(std::size_t operand) const {
    return is_8_bit(chain_.operands[operand].type) && chain_.operands[operand].strides[1] == 1;
  }

  Value argument(Value value, std::size_t i) {
    return require(i < value->arguments.size()) ? &chain_.instructions[value->arguments[i]] : value;
  }

  Value operand_of(Value value, Function function) {
    require(value->is(function));
    return argument(value, 0);
  }

  float number(Value value) {
    return require(value->math == Math::constant)
               ? static_cast<float>(chain_.constants[value->slot])
               : 0;
  }

  Coding coding(DType type, Value zero_point) {
    const float zero = number(zero_point);
    const float least = type == DType::u8 ? 0 : -128;
    require(is_8_bit(type) && zero == std::floor(zero) && zero >= least && zero <= least + 255);
    return has_failed_ ? Coding{} : Coding::of(type, static_cast<int>(zero));
  }

  Requantization::Parameter parameter(Value value) {
    if (value->math != Math::read) return {.number = number(value)};
    const Tensor& operand = chain_.operands[value->slot];
    require(operand.type == DType::f32 && operand.elements() == operand.extents[1]);
    return {value->slot};
  }

  Value quantized(Value value, Step& step) {
    require(value->math == Math::round);
    const Value sum = argument(value, 0);
    const Value quotient = operand_of(operand_of(sum, Function::add), Function::round);
    step.coding = coding(value->type, argument(sum, 1));
    step.scale = number(argument(quotient, 1));
    require(step.scale > 1e-20F && step.scale < 1e20F);
    value = operand_of(quotient, Function::divide);
    const bool is_clip = value->is(Function::clip);
    if (value->is(Function::relu)) step.low = 0;
    if (is_clip) step.low = number(argument(value, 1));
    if (is_clip) step.high = number(argument(value, 2));
    // Whatever lies beyond these saturates, and whatever lies within them fits in 16 bits.
    for (float* bound : {&step.low, &step.high})
      *bound = std::clamp(*bound, -512 * step.scale, 512 * step.scale);
    step.is_clipped = is_clip || value->is(Function::relu);
    return step.is_clipped ? argument(value, 0) : value;
  }

  Value dequantized(Value value, Step& step) {
    const Value centred = operand_of(value, Function::multiply);
    const Value bytes = operand_of(centred, Function::subtract);
    step.scale = number(argument(value, 1));
    step.coding =
        coding(bytes->math == Math::read ? chain_.operands[bytes->slot].type : bytes->type,
               argument(centred, 1));
    return bytes;
  }

  const Chain& chain_;
  bool has_failed_ = false;
};

}  // namespace

std::optional<Requantization> Requantization::of(const Chain& chain) {
  return Matcher{chain}.run();
}

}  // namespace sailfin::impl::cpu::int8
