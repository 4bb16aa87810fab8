#include "plan/chain_builder.hpp"

#include <algorithm>
#include <bit>

namespace sailfin::impl {
namespace {

bool has_one_grouping(const Chain& chain) {
  const auto grouping = chain.grouping();
  const auto agrees = [&](const Dims& extents) {
    return !chain.grouping(extents) || chain.grouping(extents) == grouping;
  };
  return !grouping || (chain.extents.size() < max_rank && (!chain.rows || agrees(*chain.rows)) &&
                       std::ranges::all_of(chain.operands, agrees, &Tensor::extents));
}

bool has_valid_rows(const Chain& chain, const Dims& rows) {
  // An engine may hold each total as an operand, and moments make two.
  const auto totals = std::ranges::count(chain.instructions, Math::total, &Instruction::math);
  if (chain.elements() == 0 || rows == chain.extents || chain.moments ||
      chain.operands.size() + 2 * static_cast<std::size_t>(totals) > Chain::most_operands)
    return false;
  if (chain.reductions.empty()) return true;
  Dims columns = chain.extents;
  for (std::size_t axis = 0; axis < columns.size(); ++axis) columns[axis] /= rows[axis];
  return chain.reducer == Reducer::sum && !chain.grouping() && chain.reduced()->extents == columns;
}

}  // namespace

bool BuiltChain::is_valid() const {
  if (!has_one_grouping(chain) || (chain.rows && !has_valid_rows(chain, *chain.rows))) return false;
  // An engine may add a bias, and what it needs to read the anchor's result.
  return !has_mixed_reductions && chain.operands.size() + 2 <= Chain::most_operands &&
         chain.instructions.size() + 4 <= Chain::most_instructions &&
         chain.constants.size() <= Chain::most_constants &&
         chain.reductions.size() <= Chain::most_reductions;
}

ChainBuilder::ChainBuilder(const Lowered& lowered, const Dims& extents, DType compute,
                           Formulas formulas)
    : lowered_{lowered}, formulas_{std::move(formulas)}, built_{{extents, compute}} {}

void ChainBuilder::take_result(std::size_t value, bool stored) {
  result_ = {value, emit({Math::result}, chain_.compute)};
  if (stored) chain_.stores.push_back({result_.second, operand(value)});
}

void ChainBuilder::take_rows(const Tensor& totals) {
  chain_.rows = broadcast(totals, chain_.extents.size()).extents;
}

BuiltChain ChainBuilder::finish() && {
  // Whatever used the totals may have been left out.
  if (std::ranges::count(chain_.instructions, Math::total, &Instruction::math) == 0)
    chain_.rows.reset();
  return std::move(built_);
}

void ChainBuilder::add(const Node& root) {
  if (is_total(root)) {
    for (const std::size_t output : root.outputs) {
      const std::size_t instruction = total(root, output);
      chain_.stores.push_back({instruction, operand(output)});
    }
    return;
  }
  if (root.kind == Node::Kind::formula) {
    // A store rounds to a floating-point type by itself.
    const DType type = lowered_.values[root.outputs.front()].tensor.type;
    const std::size_t instruction =
        is_floating(type) ? unrounded(root) : rounded(unrounded(root), type);
    chain_.stores.push_back({instruction, operand(root.outputs.front())});
    return;
  }
  const std::size_t terms = evaluate(root.inputs.front());
  note(root);
  const std::size_t first = operand(root.outputs.front());
  const Tensor* other = chain_.reduced();
  built_.has_mixed_reductions |=
      other != nullptr &&
      (chain_.moments || root.kind == Node::Kind::moments || root.reducer != chain_.reducer ||
       other->extents != chain_.operands[first].extents);
  chain_.reducer = root.reducer;
  if (root.kind == Node::Kind::reduction) return chain_.reductions.push_back({terms, first});

  const bool has_running = root.inputs.size() > 1;
  operand(root.outputs[1]);
  if (has_running) {
    for (const std::size_t value :
         {root.inputs[1], root.inputs[2], root.outputs[2], root.outputs[3]})
      operand(value);
  }
  chain_.moments = {terms, first, has_running, root.terms[0].constant, root.terms[1].constant};
}

std::size_t ChainBuilder::emit(const Instruction& instruction, DType exact_in) {
  const auto found = std::ranges::find(chain_.instructions, instruction);
  const auto number = static_cast<std::size_t>(found - chain_.instructions.begin());
  if (found == chain_.instructions.end()) {
    chain_.instructions.push_back(instruction);
    exact_in_.push_back(exact_in);
  }
  return number;
}

std::size_t ChainBuilder::operand(std::size_t value) {
  chain_.operands.push_back(broadcast(lowered_.values[value].tensor, chain_.extents.size()));
  built_.values.push_back(value);
  return chain_.operands.size() - 1;
}

std::size_t ChainBuilder::constant(double value) {
  const auto bits = [](double each) { return std::bit_cast<std::uint64_t>(each); };
  const auto found = std::ranges::find(chain_.constants, bits(value), bits);
  const auto slot = static_cast<std::size_t>(found - chain_.constants.begin());
  if (found == chain_.constants.end()) chain_.constants.push_back(value);
  return emit({.math = Math::constant, .slot = slot}, chain_.compute);
}

std::size_t ChainBuilder::unrounded(const Node& node) {
  const auto type_of = [&](std::size_t value) { return lowered_.values[value].tensor.type; };
  const auto [function, is_gradient] = node.formula;
  const bool bounds = function == Function::relu || function == Function::clip;
  // Rounding before these and after gives what rounding after does.
  const bool commutes = bounds && !is_gradient && is_floating(type_of(node.outputs.front())) &&
                        type_of(node.inputs.front()) == type_of(node.outputs.front());
  Instruction instruction{.math = Math::formula, .formula = node.formula};
  for (const auto& [value, number] : node.terms) {
    instruction.arguments.push_back(value == no_value ? constant(number)
                                    : commutes        ? evaluate_unrounded(value)
                                                      : evaluate(value));
  }
  note(node);
  const std::size_t first = instruction.arguments[0];
  if (function == Function::cast) return first;
  const bool only_selects = function == Function::relu || (bounds && is_gradient);
  return emit(instruction, only_selects ? exact_in_[first] : chain_.compute);
}

bool ChainBuilder::is_total(const Node& node) const {
  return chain_.rows && node.kind != Node::Kind::formula && node.inputs.size() == 1 &&
         broadcast(lowered_.values[node.outputs.front()].tensor, chain_.extents.size()).extents ==
             chain_.rows;
}

std::size_t ChainBuilder::total(const Node& node, std::size_t value) {
  const std::size_t terms = evaluate(node.inputs.front());
  note(node);
  const auto of = [&](Total kind) {
    return emit({Math::total, {terms}, static_cast<std::size_t>(kind)}, chain_.compute);
  };
  const auto apply = [&](Function function, const Instruction::Arguments& arguments) {
    return emit(Instruction::of(function, arguments), chain_.compute);
  };
  if (node.kind == Node::Kind::moments) {
    if (value == node.outputs.front()) return of(Total::mean);
    return apply(Function::rsqrt,
                 {apply(Function::add, {of(Total::variance), constant(node.terms[0].constant)})});
  }
  if (node.reducer != Reducer::mean)
    return of(node.reducer == Reducer::max ? Total::max : Total::sum);
  const double count = static_cast<double>(chain_.elements()) /
                       static_cast<double>(lowered_.values[value].tensor.elements());
  return apply(Function::divide, {of(Total::sum), constant(count)});
}

/// Values are rounded as if they went through memory, so that fusing changes no result.
std::size_t ChainBuilder::rounded(std::size_t instruction, DType type) {
  const DType exact = exact_in_[instruction];
  if (is_floating(type) ? common_type(exact, type) == type : exact == type) return instruction;
  return emit({.math = Math::round, .arguments = {instruction}, .type = type}, type);
}

std::size_t ChainBuilder::evaluate(std::size_t value) {
  return rounded(evaluate_unrounded(value), lowered_.values[value].tensor.type);
}

std::size_t ChainBuilder::evaluate_unrounded(std::size_t value) {
  const Value& wanted = lowered_.values[value];
  if (value == result_.first) return result_.second;
  for (const auto& [known, instruction] : known_) {
    if (known == value) return instruction;
  }
  if (const Node* node = formulas_(value);
      node != nullptr && (node->kind == Node::Kind::formula || is_total(*node))) {
    const std::size_t instruction = is_total(*node) ? total(*node, value) : unrounded(*node);
    return known_.emplace_back(value, instruction).second;
  }
  const Tensor seen = broadcast(wanted.tensor, chain_.extents.size());
  const auto is_the_same = [&](std::size_t slot) {
    const Value& other = lowered_.values[built_.values[slot]];
    return chain_.is_read(slot) && other.storage == wanted.storage &&
           other.offset == wanted.offset && chain_.operands[slot].has_layout_of(seen);
  };
  std::size_t slot = 0;
  while (slot < chain_.operands.size() && !is_the_same(slot)) ++slot;
  if (slot == chain_.operands.size()) operand(value);
  return emit({.math = Math::read, .slot = slot}, wanted.tensor.type);
}

void ChainBuilder::note(const Node& node) {
  if (std::ranges::count(built_.operations, node.operation.get()) == 0)
    built_.operations.push_back(node.operation.get());
}

}  // namespace sailfin::impl
