#include "engines/cpu/chain/interpreter.hpp"

#include <algorithm>

#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Step::Kind;

constexpr int64_t line_bytes = ScratchLayout::line_bytes;

/// For each step, the last one that needs it.
std::vector<std::size_t> last_uses_of(const std::vector<Step>& steps) {
  std::vector<std::size_t> last(steps.size(), steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (std::size_t k = 0; k < steps[i].argument_count; ++k) last[steps[i].arguments.at(k)] = i;
  }
  return last;
}

/// Of the part of a tile that it is worked out for.
TileShape shape_of(const Step& step, TileShape tile, int64_t lanes) {
  const int64_t rows = step.varies.by_row ? tile.rows : 1;
  if (step.varies.by_column) return {rows, tile.columns};
  return step.kind == vectors ? TileShape{rows, lanes} : TileShape{1, rows};
}

Sums sums_of(const Step& step, const Totals& totals, const Rows& result = {}) {
  const auto sum = [&](std::size_t k) { return totals.data + step.sums[k] * totals.pitch; };
  return {{sum(0), sum(1)},
          totals.origins,
          totals.row_step,
          totals.is_first,
          {result.data, result.pitch}};
}

}  // namespace

Interpreter::Interpreter(Program program, TileShape largest)
    : program_{std::move(program)},
      loops_{&chain_loops(program_.compute)},
      largest_{largest},
      pitch_{round_up(largest.columns, loops_->lanes)},
      offsets_(program_.steps.size()),
      scratch_bytes_{round_up(static_cast<int64_t>(offsets_.size() * sizeof(Rows)), line_bytes)} {
  const std::vector<Step>& steps = program_.steps;
  const std::vector<std::size_t> last_uses = last_uses_of(steps);
  std::vector<int64_t> free;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    // A buffer is used again as soon as it can be, so that all stay in the first-level cache.
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      const Step& step = steps[earlier];
      // A read may leave one row for all, which a result must not overwrite.
      if (step.has_buffer() && step.fills_tile() &&
          last_uses[earlier] + (step.kind == read ? 1 : 0) == i)
        free.push_back(offsets_[earlier]);
    }
    if (!steps[i].has_buffer()) continue;
    if (steps[i].fills_tile() && !free.empty()) {
      offsets_[i] = free.back();
      free.pop_back();
      continue;
    }
    const auto [rows, columns] = shape_of(steps[i], largest, loops_->lanes);
    // A move that transposes may touch a whole vector of rows.
    const bool may_transpose =
        program_.may_transpose && steps[i].varies.by_row && steps[i].varies.by_column;
    const int64_t elements =
        (may_transpose ? round_up(rows, loops_->lanes) : rows) * round_up(columns, loops_->lanes);
    offsets_[i] = scratch_bytes_;
    scratch_bytes_ += round_up(elements * size_of(program_.compute), line_bytes) + line_bytes;
  }
}

Interpreter::Interpreter(const Chain& chain, const OperandSet& steady, int64_t most_columns)
    : Interpreter{{chain, {.steady = steady, .fixed = steady}},
                  {buffered_elements / 4 / round_up(most_columns, 16), most_columns}} {}

void Interpreter::Run::prepare(const Patches& patches, int64_t columns, int64_t rows) {
  for (std::size_t i = 0; i < k_.offsets_.size(); ++i) {
    if (!k_.program_.steps[i].varies.by_tile) compute(i, patches, {rows, columns}, {});
  }
}

void Interpreter::Run::finish(const Patches& patches, TileShape shape, const Rows& result,
                              const Totals& totals) {
  for (std::size_t i = 0; i < k_.offsets_.size(); ++i) {
    const Step& step = k_.program_.steps[i];
    if (step.kind == Step::Kind::result) {
      values_[i] = result;
    } else if (step.kind == reduce) {
      step.sum({values_, step.arguments.data()}, sums_of(step, totals), shape);
    } else if (step.kind == write) {
      const Rows& from = values_[step.arguments[0]];
      const Patch& to = patches[step.operand];
      const bool is_there =
          k_.program_.steps[step.arguments[0]].place != Step::Place::buffer && from.data == to.data;
      if (!is_there) k_.loops_->write(from, step.type, to, shape);
    } else if (step.varies.by_tile) {
      compute(i, patches, shape, totals);
    }
  }
}

void Interpreter::Run::compute(std::size_t number, const Patches& patches, TileShape shape,
                               const Totals& totals) {
  const Step& step = k_.program_.steps[number];
  const ChainLoops& loops = *k_.loops_;
  const auto [by_row, by_column, by_tile] = step.varies;
  const Patch& patch = patches[step.operand];
  const bool is_in_place = step.place == Step::Place::operand ||
                           (step.place != Step::Place::buffer && patch.column_step == 1 &&
                            (shape.columns & (loops.lanes - 1)) == 0);
  shape = shape_of(step, shape, loops.lanes);
  const int64_t pitch = by_column ? k_.pitch_ : step.kind == vectors ? loops.lanes : 1;
  Rows& to = values_[number] = is_in_place
                                   ? Rows{patch.data, patch.row_step}
                                   : Rows{scratch_ + k_.offsets_[number], by_row ? pitch : 0,
                                          !by_column && (!by_row || step.kind == vectors)};
  if (step.value != nullptr) {
    step.value({values_, step.arguments.data()}, to, shape, !is_in_place);
  } else if (step.sum != nullptr) {
    step.sum({values_, step.arguments.data()}, sums_of(step, totals, to), shape);
  } else if (step.kind == constant) {
    double value = step.constant;
    loops.read(DType::f64, {&value}, to, shape);
  } else if (step.kind != read) {
    const Rows& from = values_[step.arguments[0]];
    loops.read(k_.program_.compute, {from.data, from.pitch}, to, shape);
  } else if (!by_column) {
    loops.read(step.type, {patch.data, 0, by_row ? patch.row_step : 0}, to, shape);
  } else if (!is_in_place && (!by_row || patch.row_step == 0)) {
    to.pitch = 0;
    loops.read(step.type, {patch.data, 0, patch.column_step, patch.run}, to, {1, shape.columns});
  } else if (!is_in_place) {
    loops.read(step.type, patch, to, shape);
  }
}

}  // namespace sailfin::impl::cpu
