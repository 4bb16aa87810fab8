// Pointwise work that one kernel does in registers: a short program, run for each element.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/functions.hpp"
#include "core/tensor.hpp"

namespace sailfin::impl {

enum class Math : std::uint8_t {
  read,  ///< An operand.
  constant,
  result,  ///< What the anchor computed. It can only be the first instruction.
  round,   ///< To a narrower type.
  formula,
  total,  ///< Of its argument over the element's row. Its slot is a Total.
};

/// The last two come from shifted moments.
enum class Total : std::uint8_t { sum, max, mean, variance };

struct Instruction {
  using Arguments = InlineVector<std::size_t, most_function_arguments>;

  static Instruction of(Function function, const Arguments& arguments) {
    return {.math = Math::formula, .arguments = arguments, .formula = {function}};
  }
  [[nodiscard]] bool is(Function function) const {
    return math == Math::formula && formula == Formula{function};
  }

  Math math = Math::read;
  Arguments arguments{};    ///< Earlier instructions.
  std::size_t slot = 0;     ///< Of the operand or the constant.
  DType type = DType::f32;  ///< What it rounds to.
  Formula formula{};

  bool operator==(const Instruction&) const = default;
};

struct Chain {
  static constexpr std::size_t most_operands = 20;
  static constexpr std::size_t most_constants = 8;
  static constexpr std::size_t most_instructions = 48;
  static constexpr std::size_t most_reductions = 4;

  /// Where an instruction's values go.
  struct Sink {
    std::size_t instruction;
    std::size_t operand;
  };

  /// A norm's statistics. The operands are numbered from `first_operand`, in this order.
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

  /// Along the axis, some operands have one element for each group of `width`.
  struct Grouping {
    std::size_t axis;
    int64_t width;

    bool operator==(const Grouping&) const = default;
  };

  [[nodiscard]] int64_t elements() const;
  /// For a kernel's name.
  [[nodiscard]] std::string_view variant() const {
    return rows                      ? "rows"
           : moments                 ? "moments"
           : reductions.empty()      ? "map"
           : reducer == Reducer::max ? "max"
                                     : "sums";
  }
  /// An operand of the reductions or the moments, which all have the same extents; or null.
  [[nodiscard]] const Tensor* reduced() const;
  /// What its reductions are divided by at the end.
  [[nodiscard]] double divisor() const;
  [[nodiscard]] bool is_read(std::size_t operand) const;
  /// Whether it is read or stored for each element, unlike those of a reduction.
  [[nodiscard]] bool is_visited(std::size_t operand) const;
  [[nodiscard]] std::optional<Grouping> grouping(const Dims& operand_extents) const;
  /// That of any operand that has one. They all agree.
  [[nodiscard]] std::optional<Grouping> grouping() const;

  Dims extents{};
  DType compute = DType::f32;
  /// With the chain's rank. One that broadcasts has extents of 1 and strides of 0. One that is on
  /// the host is a scalar.
  std::vector<Tensor> operands{};
  std::vector<double> constants{};
  std::vector<Instruction> instructions{};
  std::vector<Sink> stores{};
  std::vector<Sink> reductions{};
  Reducer reducer = Reducer::sum;    ///< Of them all.
  std::optional<Moments> moments{};  ///< Never together with them.
  /// If it has totals, their extents: each is for one row. A store may have these too. Any
  /// reductions are then sums over the rows.
  std::optional<Dims> rows{};
};

/// A chain that only changes a packed tensor's type, to or from f32.
struct Cast {
  static constexpr std::size_t most_in_batch = 64;

  DType from;
  DType to;
  int64_t elements;
};

}  // namespace sailfin::impl
