#include "engines/cpu/chain/interpreter.hpp"

#include <algorithm>

#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t tile_elements = 1024;
constexpr int64_t line_bytes = ScratchLayout::line_bytes;

/// None, if one of them is stored or reduced, since that takes whole rows.
InstructionSet level_instructions(const Chain& chain, const OperandSet& operands) {
  const InstructionSet level = steady_instructions(chain, operands);
  const auto is_level = [&](const Chain::Sink& sink) { return level[sink.instruction]; };
  const bool is_taken = std::ranges::any_of(chain.stores, is_level) ||
                        std::ranges::any_of(chain.reductions, is_level) ||
                        (chain.moments && level[chain.moments->instruction]);
  return operands.none() || is_taken ? InstructionSet{} : level;
}

}  // namespace

Interpreter::Interpreter(const Chain& chain, const OperandSet& steady, int64_t most_columns,
                         const OperandSet& level)
    : chain_{&chain},
      loops_{&chain_loops(chain.compute)},
      steady_{steady_instructions(chain, steady)},
      level_{level_instructions(chain, level)},
      pitch_{round_up(most_columns, loops_->lanes)},
      most_rows_{std::max<int64_t>(tile_elements / round_up(most_columns, 16), 1)},
      offsets_{0} {
  for (std::size_t i = 0; i < chain.instructions.size(); ++i) {
    // A move may touch a whole vector of rows.
    const int64_t rows = (steady_[i] ? 1 : most_rows_) + loops_->lanes;
    offsets_.push_back(offsets_.back() +
                       round_up(rows * pitch_ * size_of(chain.compute), line_bytes) + line_bytes);
  }
}

void Interpreter::Run::prepare(const Patches& patches, int64_t columns) {
  for (std::size_t i = 0; i < k_.chain_->instructions.size(); ++i) {
    if (!k_.steady_[i]) continue;
    execute(i, patches, {1, columns});
    values_[i].pitch = 0;
  }
}

void Interpreter::Run::finish(const Patches& patches, TileShape shape, const Rows& result) {
  const Chain& chain = *k_.chain_;
  for (std::size_t i = 0; i < chain.instructions.size(); ++i) {
    if (chain.instructions[i].math == Math::result) {
      values_[i] = result;
    } else if (!k_.steady_[i]) {
      execute(i, patches, shape);
    }
  }
  for (const auto& [instruction, operand] : chain.stores)
    k_.loops_->write(values_[instruction], chain.operands[operand].type, patches[operand], shape);
}

void Interpreter::Run::execute(std::size_t number, const Patches& patches, TileShape shape) {
  const Chain& chain = *k_.chain_;
  const Instruction& instruction = chain.instructions[number];
  Rows& to = values_[number] = {scratch_ + k_.offsets_[number], k_.pitch_};
  if (k_.level_[number]) {
    to = {to.data, k_.loops_->lanes, true};
    shape.columns = k_.loops_->lanes;
  }
  if (instruction.math == Math::constant) {
    double value = chain.constants[instruction.slot];
    return k_.loops_->read(DType::f64, {&value}, to, shape);
  }
  if (instruction.math != Math::read) {
    std::array<Rows, 4> arguments;
    std::ranges::transform(instruction.arguments, arguments.begin(),
                           [&](std::size_t i) { return values_[i]; });
    return k_.loops_->apply(instruction, arguments, to, shape);
  }
  const Patch& patch = patches[instruction.slot];
  const DType type = chain.operands[instruction.slot].type;
  // Used where it lies, unless a store could overwrite it before its last use.
  const bool is_safe =
      chain.stores.size() + chain.reductions.size() + (chain.moments ? 1 : 0) == 1 ||
      chain.stores.empty();
  if (is_safe && !to.is_level && type == chain.compute && patch.column_step == 1 &&
      shape.columns % k_.loops_->lanes == 0 &&
      std::ranges::count(chain.stores, number, &Chain::Sink::instruction) == 0) {
    to = {patch.data, patch.row_step};
  } else if (patch.row_step == 0) {
    k_.loops_->read(type, patch, to, {1, shape.columns});
    to.pitch = 0;
  } else {
    k_.loops_->read(type, patch, to, shape);
  }
}

}  // namespace sailfin::impl::cpu
