#include "engines/cpu/chain/program.hpp"

#include <algorithm>
#include <optional>

namespace sailfin::impl::cpu {
namespace {

using enum Step::Kind;
using Number = std::uint8_t;
constexpr Number none = UINT8_MAX;

bool uses(const Step& step, std::size_t other) {
  return std::ranges::count(std::span{step.arguments}.first(step.argument_count), other) > 0;
}

/// Steps are made from the sinks back, so only what those need gets one.
class Compiler {
 public:
  Compiler(const Chain& chain, const TileLayout& layout, Program& program)
      : chain_{chain},
        layout_{layout},
        program_{program},
        steps_{program.steps},
        loops_{fused_loops(chain.compute)},
        values_(chain.instructions.size()) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Instruction& each = chain.instructions[i];
      Variation& varies = values_[i].varies;
      if (each.math == Math::result) varies = {true, true, true};
      if (each.math == Math::read)
        varies = {!layout.steady[each.slot], !layout.level[each.slot], !layout.fixed[each.slot]};
      for (const std::size_t argument : each.arguments) {
        const auto [by_row, by_column, by_tile] = values_[argument].varies;
        varies = {varies.by_row || by_row, varies.by_column || by_column,
                  varies.by_tile || by_tile};
      }
    }
    for (const Chain::Sink& store : chain.stores) values_[store.instruction].is_stored = true;
  }

  void run() {
    add_reductions();
    for (const Chain::Sink& store : chain_.stores) in_rows(store.instruction);
    // Only now, since a result may take an input's place.
    for (const auto& [instruction, operand] : chain_.stores) {
      Step step = on_operand(write, {true, true, true}, operand);
      step.arguments[step.argument_count++] = in_rows(instruction);
      add(step);
    }
    for (std::size_t i = 0; i < steps_.size(); ++i) place(i);
    if (!loops_.empty() && !fused_loops(DType::bf16).empty() &&
        std::ranges::all_of(steps_, [&](const Step& step) { return needs_no_widening(step); }))
      work_on_bf16();
  }

 private:
  struct Value {
    Variation varies{};
    bool is_stored = false;
    Number step = none;
    Number as_vectors = none;
    Number repeated = none;
  };

  /// How far a loop's nodes have been matched, and the instructions that its leaves are.
  struct Match {
    const FusedLoop::Node* node;
    std::array<std::optional<std::size_t>, FusedLoop::most_leaves> leaves{};
  };

  Number add(const Step& step) {
    steps_.push_back(step);
    return static_cast<Number>(steps_.size() - 1);
  }

  Step on_operand(Step::Kind kind, Variation varies, std::size_t operand) {
    program_.may_transpose |= varies.by_row && varies.by_column && !layout_.packed[operand];
    return {.kind = kind,
            .varies = varies,
            .operand = static_cast<Number>(operand),
            .type = chain_.operands[operand].type};
  }

  // NOLINTBEGIN(misc-no-recursion): no deeper than the chain is long
  Number value(std::size_t number) {
    if (values_[number].step == none) values_[number].step = add(step_for(number));
    return values_[number].step;
  }

  /// With a value for each column.
  Number in_rows(std::size_t number) {
    Value& known = values_[number];
    if (known.varies.by_column) return value(number);
    if (known.repeated == none) known.repeated = add(repeating(repeat, number));
    return known.repeated;
  }

  /// As a formula that varies by column needs it.
  Number in_vectors(std::size_t number) {
    Value& known = values_[number];
    if (known.varies.by_column || !known.varies.by_row) return value(number);
    if (known.as_vectors == none) known.as_vectors = add(repeating(vectors, number));
    return known.as_vectors;
  }

  Step repeating(Step::Kind kind, std::size_t number) {
    Step step{kind, values_[number].varies};
    step.varies.by_column = kind == repeat;
    step.arguments[step.argument_count++] = value(number);
    return step;
  }

  Step step_for(std::size_t number) {
    const Instruction& instruction = chain_.instructions[number];
    const Variation varies = values_[number].varies;
    if (instruction.math == Math::result) return {result, varies};
    if (instruction.math == Math::read) return on_operand(read, varies, instruction.slot);
    if (instruction.math == Math::constant)
      return {.kind = constant, .constant = chain_.constants[instruction.slot]};
    for (const FusedLoop& loop : varies.by_column ? loops_ : loops_.first(0)) {
      Match match{loop.nodes.data()};
      if (loop.value != nullptr && matches(match, number, varies, true))
        return with_leaves({.kind = fused, .varies = varies, .value = loop.value}, loop, match);
    }
    Step step{.kind = formula, .varies = varies};
    step.value = chain_loops(chain_.compute).formula(instruction);
    for (const std::size_t argument : instruction.arguments)
      step.arguments[step.argument_count++] =
          varies.by_column ? in_vectors(argument) : value(argument);
    return step;
  }

  /// A leaf that the loop lacks is given another's step.
  Step with_leaves(Step step, const FusedLoop& loop, const Match& match) {
    step.loop = static_cast<Number>(&loop - loops_.data());
    step.arguments.fill(in_rows(match.leaves[0].value()));
    for (const FusedLoop::Node& node : loop.nodes) {
      if (node.is_call) continue;
      const std::size_t leaf = match.leaves.at(node.leaf).value();
      step.arguments.at(node.leaf) = node.is_level ? value(leaf) : in_rows(leaf);
      step.argument_count = std::max<Number>(step.argument_count, node.leaf + 1);
    }
    return step;
  }

  /// A loop works out again what others need too, but not what is known or changes less often.
  bool matches(Match& match, std::size_t number, Variation varies, bool is_root = false) const {
    const FusedLoop::Node& node = *match.node++;
    const Value& known = values_[number];
    if (!node.is_call) {
      const bool fits =
          node.is_level ? !known.varies.by_column : known.varies.by_column || !known.varies.by_row;
      return fits && std::exchange(match.leaves.at(node.leaf), number).value_or(number) == number;
    }
    const Instruction& instruction = chain_.instructions[number];
    return instruction.is(node.function) && known.varies == varies &&
           (is_root || (!known.is_stored && known.step == none)) &&
           std::ranges::all_of(instruction.arguments, [&](std::size_t argument) {
             return matches(match, argument, varies);
           });
  }
  // NOLINTEND(misc-no-recursion)

  void add_reductions() {
    const SumLoop plain = reduction_loop(chain_, chain_.compute, layout_.sums_along_rows);
    const auto add_plain = [&](std::size_t instruction, std::size_t sum) {
      Step step{.kind = reduce, .varies = {true, true, true}, .sum = plain};
      step.arguments[step.argument_count++] = in_rows(instruction);
      step.sums = {static_cast<Number>(sum), static_cast<Number>(chain_.moments ? 1 : sum)};
      add(step);
    };
    if (chain_.moments) return add_plain(chain_.moments->instruction, 0);
    std::bitset<Chain::most_reductions> is_done;
    for (const FusedLoop& loop : loops_) {
      if (chain_.reducer != Reducer::max && loop.sum != nullptr &&
          loop.sums_along_rows == layout_.sums_along_rows)
        add_fused_sums(loop, is_done);
    }
    for (std::size_t i = 0; i < chain_.reductions.size(); ++i) {
      if (!is_done[i]) add_plain(chain_.reductions[i].instruction, i);
    }
  }

  /// If the chain has them, in any order.
  void add_fused_sums(const FusedLoop& loop, std::bitset<Chain::most_reductions>& is_done) {
    Step step{.kind = reduce, .varies = {true, true, true}, .sum = loop.sum};
    auto is_taken = is_done;
    Match match{loop.nodes.data()};
    const auto takes = [&](std::size_t sum) {
      const std::size_t terms = chain_.reductions[sum].instruction;
      Match longer = match;
      if (is_taken[sum] || !values_[terms].varies.by_column ||
          !matches(longer, terms, values_[terms].varies))
        return false;
      match = longer;
      return true;
    };
    for (std::size_t i = 0; i < loop.sums; ++i) {
      std::size_t sum = 0;
      while (sum < chain_.reductions.size() && !takes(sum)) ++sum;
      if (sum == chain_.reductions.size()) return;
      is_taken.set(sum);
      step.sums.at(i) = static_cast<Number>(sum);
    }
    std::size_t made = 0;
    const bool has_value = match.node != std::to_address(loop.nodes.end());
    while (has_value && made < values_.size() && !makes(match, made)) ++made;
    if (made == values_.size()) return;
    is_done = is_taken;
    step.kind = has_value ? fused : reduce;
    const Number number = add(with_leaves(step, loop, match));
    if (has_value) values_[made].step = number;
    program_.accumulator = DType::f32;
  }

  /// Whether the rest of the nodes give that value, which is not known yet.
  bool makes(Match& match, std::size_t number) const {
    Match longer = match;
    if (values_[number].step != none || !matches(longer, number, {true, true, true}, true))
      return false;
    match = longer;
    return true;
  }

  /// A tensor's rows serve as a buffer would, unless a step needs the room after them.
  void place(std::size_t number) {
    Step& step = steps_[number];
    const bool is_computed = step.kind == formula || step.kind == fused;
    if (step.kind == read ? !step.varies.by_column : !is_computed || !step.fills_tile()) return;
    bool needs_whole_vectors = step.kind == formula;
    int writes = 0;
    for (const Step& later : std::span{steps_}.subspan(number + 1)) {
      if (is_computed && needs_inputs(later)) return;
      if (!uses(later, number)) continue;
      needs_whole_vectors |= later.kind == formula;
      if (later.kind != write) continue;
      ++writes;
      if (is_computed) std::tie(step.operand, step.type) = std::pair{later.operand, later.type};
    }
    if (writes != (is_computed ? 1 : 0) || step.type != chain_.compute) return;
    step.place = layout_.packed[step.operand] && !needs_whole_vectors
                     ? Step::Place::operand
                     : Step::Place::operand_if_whole_vectors;
  }

  /// Whether all that is large goes straight between bf16 tensors and its loop.
  [[nodiscard]] bool needs_no_widening(const Step& step) const {
    const auto is_read = [&](std::size_t leaf) {
      const Step& argument = steps_[step.arguments.at(leaf)];
      return argument.kind == read && argument.fills_tile();
    };
    if (!step.fills_tile()) return true;
    if (step.kind == write && (&step != &steps_.back() || !steps_[step.arguments[0]].fills_tile() ||
                               steps_[step.arguments[0]].kind != fused))
      return false;
    if (step.kind == read || step.kind == write)
      return step.type == DType::bf16 && layout_.packed[step.operand];
    if (step.loop == none) return step.kind == reduce && is_read(0);
    return std::ranges::all_of(loops_[step.loop].nodes,
                               [&](const FusedLoop::Node& node) {
                                 if (node.is_call) return true;
                                 return node.leaf < FusedLoop::large_leaves
                                            ? is_read(node.leaf)
                                            : !steps_[step.arguments.at(node.leaf)].fills_tile();
                               }) &&
           (step.kind == reduce || (&step + 1 == &steps_.back() && steps_.back().kind == write));
  }

  void work_on_bf16() {
    for (Step& step : steps_) {
      if (!step.fills_tile() || step.kind == write) continue;
      if (step.kind != reduce) step.place = Step::Place::operand;
      if (step.kind == fused) step.operand = steps_.back().operand;
      if (step.loop != none) {
        const FusedLoop& loop = fused_loops(DType::bf16)[step.loop];
        std::tie(step.value, step.sum) = std::pair{loop.value, loop.sum};
      } else if (step.kind == reduce) {
        step.sum = reduction_loop(chain_, DType::bf16, layout_.sums_along_rows);
      }
    }
  }

  /// Whether it reads what a result may overwrite.
  [[nodiscard]] bool needs_inputs(const Step& step) const {
    const auto is_input = [](const Step& each) { return each.kind == read || each.kind == result; };
    return is_input(step) ||
           std::ranges::any_of(std::span{step.arguments}.first(step.argument_count),
                               [&](Number argument) { return is_input(steps_[argument]); });
  }

  const Chain& chain_;
  const TileLayout& layout_;
  Program& program_;
  std::vector<Step>& steps_;
  std::span<const FusedLoop> loops_;
  std::vector<Value> values_;  ///< For each instruction.
};

}  // namespace

Program::Program(const Chain& chain, const TileLayout& layout) : compute{chain.compute} {
  Compiler{chain, layout, *this}.run();
}

bool Program::has_large_buffers() const {
  return std::ranges::any_of(
      steps, [](const Step& step) { return step.fills_tile() && step.has_buffer(); });
}

}  // namespace sailfin::impl::cpu
