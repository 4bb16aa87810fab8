// Pointwise work that one kernel does in registers: a short program, run for each element.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace sailfin::impl {

/// A gradient takes dy, then the point, then the activation's own constants.
enum class Math : std::uint8_t {
  read,  ///< An operand.
  constant,
  result,  ///< What the anchor computed. It can only be the first instruction.
  round,   ///< To a narrower type.
  add,
  subtract,
  multiply,
  multiply_and_add,
  inverse_root,
  // These two groups are in the order of Function.
  relu,
  clip,
  leaky_relu,
  sigmoid,
  tanh,
  silu,
  gelu,
  gelu_tanh,
  hard_swish,
  relu_gradient,
  clip_gradient,
  leaky_relu_gradient,
  sigmoid_gradient,
  tanh_gradient,
  silu_gradient,
  gelu_gradient,
  gelu_tanh_gradient,
  hard_swish_gradient,
};

std::string_view math_name(Math math);

struct Instruction {
  Math math = Math::read;
  InlineVector<std::size_t, 4> arguments{};  ///< Earlier instructions.
  std::size_t slot = 0;                      ///< Of the operand or the constant.
  DType type = DType::f32;                   ///< What it rounds to.

  bool operator==(const Instruction&) const = default;
};

struct Chain {
  static constexpr std::size_t most_operands = 20;
  static constexpr std::size_t most_constants = 8;
  static constexpr std::size_t most_instructions = 48;
  static constexpr std::size_t most_sums = 4;

  /// Where an instruction's values go.
  struct Sink {
    std::size_t instruction;
    std::size_t operand;
  };

  /// Batch norm's statistics. The operands are numbered from `first_operand`, in this order.
  struct Moments {
    enum Operand : std::uint8_t {
      mean,
      inverse_std,
      running_mean,
      running_variance,
      next_mean,
      next_variance
    };

    std::size_t instruction;
    std::size_t first_operand;
    bool has_running;
    double epsilon;
    double momentum;
  };

  [[nodiscard]] int64_t elements() const;
  /// For a kernel's name.
  [[nodiscard]] std::string_view variant() const {
    return moments ? "moments" : sums.empty() ? "map" : "sums";
  }
  /// An operand of the sums or the moments, which all have the same extents; or null.
  [[nodiscard]] const Tensor* reduced() const;
  [[nodiscard]] bool is_read(std::size_t operand) const;
  /// Whether it is read or stored for each element, unlike those of a reduction.
  [[nodiscard]] bool is_visited(std::size_t operand) const;

  Dims extents{};
  DType compute = DType::f32;
  /// With the chain's rank. One that broadcasts has extents of 1 and strides of 0.
  std::vector<Tensor> operands{};
  std::vector<double> constants{};
  std::vector<Instruction> instructions{};
  std::vector<Sink> stores{};
  std::vector<Sink> sums{};
  std::optional<Moments> moments{};  ///< Never together with sums.
};

/// A chain that only changes a packed tensor's type, to or from f32.
struct Cast {
  static constexpr std::size_t most_in_batch = 64;

  DType from;
  DType to;
  int64_t elements;
};

}  // namespace sailfin::impl
