#include "engines/cpu/chain/interpreter.hpp"

#include <algorithm>

#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t tile_elements = 1024;
constexpr int64_t line_bytes = ScratchLayout::line_bytes;

/// Long rows get larger tiles, since each row and each tile has some work of its own.
int64_t rows_for(int64_t columns) {
  return std::max<int64_t>((columns > 64 ? 4 : 1) * tile_elements / columns, 1);
}

/// None, if one of them is stored or reduced, since that takes whole rows.
InstructionSet level_instructions(const Chain& chain, const OperandSet& operands) {
  const InstructionSet level = steady_instructions(chain, operands);
  const auto is_level = [&](const Chain::Sink& sink) { return level[sink.instruction]; };
  const bool is_taken = std::ranges::any_of(chain.stores, is_level) ||
                        std::ranges::any_of(chain.reductions, is_level) ||
                        (chain.moments && level[chain.moments->instruction]);
  return operands.none() || is_taken ? InstructionSet{} : level;
}

/// For each instruction, the last one that needs it. A sink comes after them all.
std::vector<std::size_t> last_uses_of(const Chain& chain) {
  const std::size_t end = chain.instructions.size();
  std::vector<std::size_t> last(end, end);
  for (std::size_t i = 0; i < end; ++i) {
    for (const std::size_t argument : chain.instructions[i].arguments) last[argument] = i;
  }
  for (const auto* sinks : {&chain.stores, &chain.reductions}) {
    for (const Chain::Sink& sink : *sinks) last[sink.instruction] = end;
  }
  if (chain.moments) last[chain.moments->instruction] = end;
  return last;
}

/// Whether its last instruction is a formula that only its one store needs.
bool ends_in_its_store(const Chain& chain) {
  const std::size_t last = chain.instructions.size() - 1;
  return chain.stores.size() == 1 && chain.stores[0].instruction == last &&
         chain.instructions[last].math == Math::formula &&
         std::ranges::count(chain.reductions, last, &Chain::Sink::instruction) == 0 &&
         (!chain.moments || chain.moments->instruction != last);
}

}  // namespace

Interpreter::Interpreter(const Chain& chain, const OperandSet& steady, int64_t most_columns,
                         const OperandSet& level)
    : chain_{&chain},
      loops_{&chain_loops(chain.compute)},
      steady_{steady_instructions(chain, steady)},
      level_{level_instructions(chain, level)},
      pitch_{round_up(most_columns, loops_->lanes)},
      most_rows_{rows_for(round_up(most_columns, 16))},
      before_stores_{chain.instructions.size()} {
  const std::vector<std::size_t> last_uses = last_uses_of(chain);
  std::vector<int64_t> free;
  for (std::size_t i = 0; i < chain.instructions.size(); ++i) {
    // A buffer is used again as soon as it can be, so that all stay in the first-level cache.
    const auto is_whole = [&](std::size_t each) { return !steady_[each] && !level_[each]; };
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      const bool is_formula = chain.instructions[earlier].math != Math::read;
      // A read may leave one row for all, which a result must not overwrite.
      if (is_whole(earlier) && last_uses[earlier] + (is_formula ? 0 : 1) == i)
        free.push_back(offsets_[earlier]);
    }
    if (is_whole(i) && !free.empty()) {
      offsets_.push_back(free.back());
      free.pop_back();
      continue;
    }
    // A move may touch a whole vector of rows.
    const int64_t rows = (steady_[i] ? 1 : most_rows_) + loops_->lanes;
    const int64_t bytes = rows * (level_[i] ? loops_->lanes : pitch_) * size_of(chain.compute);
    offsets_.push_back(scratch_bytes_);
    scratch_bytes_ += round_up(bytes, line_bytes) + line_bytes;
  }
  if (ends_in_its_store(chain) && !steady_[before_stores_ - 1]) --before_stores_;
}

void Interpreter::Run::prepare(const Patches& patches, int64_t columns) {
  for (std::size_t i = 0; i < k_.chain_->instructions.size(); ++i) {
    if (!k_.steady_[i]) continue;
    execute(i, patches, {1, columns});
    values_[i].pitch = 0;
  }
}

void Interpreter::Run::compute(const Patches& patches, TileShape shape, const Rows& result) {
  for (std::size_t i = 0; i < k_.before_stores_; ++i) {
    if (k_.chain_->instructions[i].math == Math::result) {
      values_[i] = result;
    } else if (!k_.steady_[i]) {
      execute(i, patches, shape);
    }
  }
}

void Interpreter::Run::store(const Patches& patches, TileShape shape) {
  const Chain& chain = *k_.chain_;
  for (const auto& [instruction, operand] : chain.stores) {
    const Patch& patch = patches[operand];
    if (instruction == k_.before_stores_) {
      if (lies_as_rows(operand, patch, shape))
        return apply(instruction, {patch.data, patch.row_step}, shape);
      execute(instruction, patches, shape);
    }
    k_.loops_->write(values_[instruction], chain.operands[operand].type, patch, shape);
  }
}

bool Interpreter::Run::lies_as_rows(std::size_t operand, const Patch& patch,
                                    TileShape shape) const {
  return k_.chain_->operands[operand].type == k_.chain_->compute && patch.column_step == 1 &&
         (shape.columns & (k_.loops_->lanes - 1)) == 0;
}

void Interpreter::Run::apply(std::size_t number, const Rows& to, TileShape shape) {
  const Instruction& instruction = k_.chain_->instructions[number];
  std::array<Rows, 4> arguments;
  std::ranges::transform(instruction.arguments, arguments.begin(),
                         [&](std::size_t i) { return values_[i]; });
  k_.loops_->apply(instruction, arguments, to, shape);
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
  if (instruction.math != Math::read) return apply(number, to, shape);
  const Patch& patch = patches[instruction.slot];
  const DType type = chain.operands[instruction.slot].type;
  // Used where it lies, unless a store could overwrite it before its last use.
  const bool is_safe =
      chain.stores.empty() || (chain.stores.size() == 1 && chain.stores[0].instruction != number);
  // Moments read no further than a row's end, so they need no whole vectors.
  const bool is_only_summed = chain.moments && chain.instructions.size() == 1;
  if (is_safe && !to.is_level &&
      lies_as_rows(instruction.slot, patch, is_only_summed ? TileShape{} : shape)) {
    to = {patch.data, patch.row_step};
  } else if (patch.row_step == 0) {
    k_.loops_->read(type, patch, to, {1, shape.columns});
    to.pitch = 0;
  } else {
    k_.loops_->read(type, patch, to, shape);
  }
}

}  // namespace sailfin::impl::cpu
