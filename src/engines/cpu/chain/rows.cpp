// A chain with totals. A task makes every pass over a block of rows while that is in cache, and
// then takes the next block. Tasks depend on the shape alone, and their sums are merged in order.
#include "engines/cpu/chain/rows.hpp"

#include <memory>

#include "engines/chain_passes.hpp"
#include "engines/cpu/chain/fused.hpp"
#include "engines/cpu/chain/grid.hpp"
#include "engines/cpu/scratch.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t widest_tile = 1024;
constexpr int64_t task_elements = 1 << 15;
constexpr int64_t most_summing_tasks = 128;
/// A block of this many elements stays in the second-level cache.
constexpr int64_t cached_elements = 1 << 15;
/// Larger ones are read from memory again, and leave too few tasks.
constexpr int64_t most_block_elements = 1 << 18;

int64_t columns_for(const ChainAxes& axes) {
  const int64_t fitting = std::clamp<int64_t>(cached_elements / axes.walked_count(), 64, 512);
  return even_part(axes.inner().extent, axes.inner_is_kept ? fitting : widest_tile, 16);
}

/// Totals become operands, in f64, after the chain's own.
ChainPasses passes_of(const Chain& chain) {
  ChainPasses passes{chain};
  const auto read_totals = [&](Chain& pass) {
    pass.operands.resize(chain.operands.size() + passes.totals, {.type = DType::f64});
    for (Instruction& each : pass.instructions) {
      if (each.math == Math::total) each = {.slot = chain.operands.size() + each.slot};
    }
  };
  std::ranges::for_each(passes.reducing, read_totals);
  read_totals(passes.last);
  read_totals(passes.per_row);
  return passes;
}

/// If the inner axis is kept, each of a tile's columns belongs to one of the chain's rows.
/// Otherwise each of its rows does.
class RowKernel {
 public:
  RowKernel(const Chain& chain, const Threads& threads)
      : chain_{chain},
        threads_{threads},
        axes_{chain},
        passes_{passes_of(chain)},
        columns_{columns_for(axes_)},
        last_{pass_for(passes_.last, axes_.inner_is_kept)},
        block_rows_{axes_.inner_is_kept ? columns_ : last_.interpreter.most_rows()},
        per_row_{passes_.per_row, {}, block_rows_},
        kept_{axes_.kept, {block_rows_, 1}},
        walked_{axes_.walked, {axes_.inner_is_kept ? last_.interpreter.most_rows() : columns_, 1}},
        tasks_{std::clamp<int64_t>(chain.elements() / task_elements, 1, kept_.count)},
        task_sums_{std::ssize(chain.reductions) * axes_.walked_count()} {
    if (task_sums_ > 0) tasks_ = std::min({tasks_, most_summing_tasks, ceil_div(kept_.count, 16)});
    int64_t buffer_bytes = std::max(last_.interpreter.scratch_bytes(), per_row_.scratch_bytes());
    for (const Chain& pass : passes_.reducing) {
      reducing_.push_back(pass_for(pass, !axes_.inner_is_kept));
      buffer_bytes = std::max(buffer_bytes, reducing_.back().interpreter.scratch_bytes());
    }
    scratch_.add<std::byte>(buffer_bytes);
    totals_ = scratch_.add<double>(static_cast<int64_t>(passes_.totals) * block_rows_);
    origins_ = scratch_.add<double>(block_rows_);
  }

  [[nodiscard]] DType accumulator() const {
    const bool is_narrow =
        (last_.fused && task_sums_ > 0) ||
        std::ranges::any_of(reducing_, [](const Pass& pass) { return pass.fused != nullptr; });
    return is_narrow ? DType::f32 : DType::f64;
  }

  [[nodiscard]] int64_t workspace_bytes() const {
    return threads_.count() * scratch_.bytes() + tasks_ * task_sums_ * int64_t{sizeof(double)} +
           ScratchLayout::line_bytes;
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    auto* const sums = reinterpret_cast<double*>(all + threads_.count() * scratch_.bytes());
    threads_.for_each(tasks_, [&](int64_t task, int worker) {
      std::byte* const scratch = all + worker * scratch_.bytes();
      std::fill_n(sums + task * task_sums_, task_sums_, 0);
      for (int64_t block = kept_.count * task / tasks_; block < kept_.count * (task + 1) / tasks_;
           ++block)
        run_block(run.ports, scratch, block, sums + task * task_sums_);
    });
    if (task_sums_ > 0)
      threads_.for_each(walked_.count, [&](int64_t tile) { finish_sums(run.ports, tile, sums); });
  }

 private:
  struct Pass {
    std::shared_ptr<const FusedLoop> fused;
    Interpreter interpreter;
  };

  struct Block {
    Patches start;
    int64_t rows;
    std::byte* scratch;
  };

  [[nodiscard]] Pass pass_for(const Chain& pass, bool sums_along_rows) const {
    OperandSet same_in_a_row;
    for (std::size_t i = 0; i < pass.operands.size(); ++i) {
      same_in_a_row[i] = i >= chain_.operands.size() ||
                         (axes_.inner_is_kept ? axes_.steady[i] : axes_.walked[0].steps.at(i) == 0);
    }
    const OperandSet steady = axes_.inner_is_kept ? same_in_a_row : OperandSet{};
    const OperandSet level = same_in_a_row ^ steady;
    const auto fused = FusedLoop::of(pass, {steady, level, axes_.inner(), sums_along_rows});
    return {fused, {fused ? fused->rest : pass, steady, columns_, level}};
  }

  [[nodiscard]] double* total(std::byte* scratch, std::size_t number) const {
    return totals_(scratch) + static_cast<int64_t>(number) * block_rows_;
  }

  [[nodiscard]] Patch patch(void* data, int64_t kept_step, int64_t walked_step) const {
    return axes_.inner_is_kept ? Patch{data, walked_step, kept_step}
                               : Patch{data, kept_step, walked_step};
  }

  [[nodiscard]] Patches origin(std::span<void* const> ports) const {
    Patches patches;
    for (std::size_t i = 0; i < chain_.operands.size(); ++i)
      patches[i] = patch(ports[i], axes_.kept[0].steps[i], axes_.walked[0].steps[i]);
    return patches;
  }

  void run_block(std::span<void* const> ports, std::byte* scratch, int64_t number,
                 double* sums) const {
    Block block{origin(ports), 0, scratch};
    block.rows = kept_.locate(number, chain_, block.start)[0];
    for (std::size_t i = 0; i < passes_.totals; ++i)
      block.start[chain_.operands.size() + i] = patch(total(scratch, i), 1, 0);
    for (std::size_t i = 0; i < reducing_.size(); ++i)
      passes_.reducing[i].moments ? take_moments(block, i) : reduce(block, i);

    const ChainLoops& loops = per_row_.loops();
    const auto add_over_rows = axes_.inner_is_kept ? loops.add_along : loops.add_up;
    const std::vector<Chain::Sink>& sinks = passes_.last.reductions;
    FusedTile::Sums to{};
    for (std::size_t i = 0; i < sinks.size(); ++i)
      to.at(i) = sums + static_cast<int64_t>(i) * axes_.walked_count();
    walk(block, last_, to, [&](const Interpreter::Run& run, TileShape shape) {
      for (std::size_t i = 0; i < sinks.size(); ++i)
        add_over_rows(run.values(sinks[i].instruction), {nullptr, to.at(i)}, shape);
    });

    if (passes_.per_row.stores.empty()) return;
    for (Patch& each : block.start)
      each = {each.data, 0, axes_.inner_is_kept ? each.column_step : each.row_step};
    Interpreter::Run run{per_row_, scratch};
    run.prepare(block.start, block.rows);
    run.finish(block.start, {1, block.rows});
  }

  /// A fused loop adds to the sums; otherwise `reduce` does. Those of the last pass move along.
  template <class Reduce>
  void walk(const Block& block, const Pass& pass, FusedTile::Sums& sums,
            const Reduce& reduce) const {
    Interpreter::Run run{pass.interpreter, block.scratch};
    run.prepare(block.start, axes_.inner_is_kept ? block.rows : columns_);
    for (int64_t tile = 0; tile < walked_.count; ++tile) {
      Patches patches = block.start;
      const int64_t length = walked_.locate(tile, chain_, patches)[0];
      const TileShape shape =
          axes_.inner_is_kept ? TileShape{length, block.rows} : TileShape{block.rows, length};
      run.compute(patches, shape);
      if (pass.fused) {
        pass.fused->finish(run, patches, shape, sums);
      } else {
        reduce(run, shape);
        run.store(patches, shape);
      }
      for (std::size_t i = 0; &pass == &last_ && i < chain_.reductions.size(); ++i)
        sums.at(i) += length;
    }
  }

  void add_in_rows(const Rows& values, const RowSums& to, TileShape shape) const {
    (axes_.inner_is_kept ? per_row_.loops().add_up : per_row_.loops().add_along)(values, to, shape);
  }

  void reduce(const Block& block, std::size_t number) const {
    const Chain& pass = passes_.reducing[number];
    const bool is_max = pass.reducer == Reducer::max;
    const auto take_max =
        axes_.inner_is_kept ? per_row_.loops().take_max : per_row_.loops().take_max_along;
    FusedTile::Sums sums{};
    for (std::size_t i = 0; i < pass.reductions.size(); ++i) {
      sums.at(i) = total(block.scratch, pass.reductions[i].operand);
      std::fill_n(sums.at(i), block.rows, is_max ? -HUGE_VAL : 0);
    }
    walk(block, reducing_[number], sums, [&](const Interpreter::Run& run, TileShape shape) {
      for (const auto& [instruction, slot] : pass.reductions) {
        double* const to = total(block.scratch, slot);
        is_max ? take_max(run.values(instruction), to, shape)
               : add_in_rows(run.values(instruction), {nullptr, to}, shape);
      }
    });
  }

  /// Distances from a first value stay accurate when the mean dwarfs the spread.
  void take_moments(const Block& block, std::size_t number) const {
    const Chain::Moments& moments = passes_.reducing[number].moments.value();
    const RowSums to{origins_(block.scratch), total(block.scratch, moments.first_operand),
                     total(block.scratch, moments.first_operand + 1)};
    std::fill_n(to.sums, 2 * block_rows_, 0);
    bool is_first = true;
    FusedTile::Sums none{};
    walk(block, reducing_[number], none, [&](const Interpreter::Run& run, TileShape shape) {
      const Rows& values = run.values(moments.instruction);
      for (int64_t i = 0; is_first && i < block.rows; ++i)
        to.origins[i] =
            load(chain_.compute, values.data, axes_.inner_is_kept ? i : i * values.pitch);
      is_first = false;
      add_in_rows(values, to, shape);
    });
    const double share = 1 / static_cast<double>(axes_.walked_count());
    for (int64_t i = 0; i < block.rows; ++i) {
      const double shift = to.sums[i] * share;
      to.sums[i] = to.origins[i] + shift;
      to.squares[i] = std::max(to.squares[i] * share - shift * shift, 0.0);
    }
  }

  /// Adds the other tasks' sums to the first one's.
  void finish_sums(std::span<void* const> ports, int64_t tile, double* sums) const {
    Patches patches = origin(ports);
    const int64_t length = walked_.locate(tile, chain_, patches)[0];
    const int64_t extent = axes_.walked[0].extent;
    const int64_t in_a_line = ceil_div(extent, walked_.size(0));
    sums += tile / in_a_line * extent + tile % in_a_line * walked_.size(0);
    for (const auto& [instruction, operand] : chain_.reductions) {
      for (int64_t task = 1; task < tasks_; ++task)
        std::transform(sums, sums + length, sums + task * task_sums_, sums, std::plus{});
      for (int64_t i = 0; i < length; ++i) {
        store(chain_.operands[operand].type, patches[operand].data,
              i * axes_.walked[0].steps[operand], sums[i]);
      }
      sums += axes_.walked_count();
    }
  }

  const Chain& chain_;
  const Threads& threads_;
  ChainAxes axes_;
  ChainPasses passes_;
  int64_t columns_;  ///< The most that a tile has.
  Pass last_;
  int64_t block_rows_;
  Interpreter per_row_;
  std::vector<Pass> reducing_;
  Grid kept_;
  Grid walked_;
  int64_t tasks_;
  int64_t task_sums_;  ///< Over the rows.
  ScratchLayout scratch_;
  ScratchLayout::Part<double> totals_;
  ScratchLayout::Part<double> origins_;
};

}  // namespace

Candidate run_rows(const Chain& chain, const Device& device) {
  // Its interpreters point to its passes.
  const auto kernel = std::make_shared<const RowKernel>(chain, *device.threads);
  return {.variant = std::string{chain.variant()},
          .workspace_bytes = kernel->workspace_bytes(),
          .guarantees = {.math = chain.compute, .accumulator = kernel->accumulator()},
          .host_bytes = sizeof(RowKernel) + 4 * chain.operands.size() * sizeof(Tensor) +
                        2 * chain.instructions.size() * sizeof(Instruction),
          .build = [kernel](auto) -> Executable {
            return [kernel](const RunArguments& run) { (*kernel)(run); };
          }};
}

bool takes_rows(const Chain& chain, const Device& /*device*/) {
  const ChainAxes axes{chain};
  const int64_t block_elements = axes.walked_count() * (axes.inner_is_kept ? columns_for(axes) : 1);
  // Short runs, as of a channels-last group, would waste much of each vector and line.
  const bool has_short_runs =
      axes.inner().extent < 64 && (axes.inner_is_kept || axes.walked.size() > 1);
  return block_elements <= most_block_elements &&
         (!has_short_runs || chain.elements() <= task_elements / 8);
}

}  // namespace sailfin::impl::cpu
