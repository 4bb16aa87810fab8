// A chain with totals. A task makes every pass over a block of rows while that is in cache, and
// then takes the next block. Tasks depend on the shape alone, and their sums are merged in order.
#include "engines/cpu/chain/rows.hpp"

#include <bit>
#include <memory>

#include "engines/chain_passes.hpp"
#include "engines/cpu/chain/walk.hpp"
#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t most_summing_tasks = 64;
/// Sums over the rows take this many to repay what is done for each column.
constexpr int64_t summed_rows = 16;
constexpr int64_t merged_columns = 128;
/// A block of this many elements stays in the second-level cache.
constexpr int64_t cached_elements = 1 << 15;
/// A smaller one does not repay the work for a block of its own.
constexpr int64_t smallest_group = 2048;
/// Larger ones are read from memory again, and leave too few tasks.
constexpr int64_t most_block_elements = 1 << 18;
/// Shorter runs would waste much of each vector and line.
constexpr int64_t shortest_kept_run = 16;
/// Copying this many elements takes less time than a block's own work.
constexpr int64_t tiny_block = 256;

struct RowAxes : ChainAxes {
  explicit RowAxes(const Chain& chain) : ChainAxes{chain} {
    if (!inner_is_kept) prefer_tall_tiles(kept, walked_count());
    apart = kept;
    if (inner_is_kept && kept.size() > 1 && kept[0].extent < shortest_kept_run &&
        chain.elements() > 0 && kept[0].extent * walked_count() <= tiny_block)
      join_runs();
  }

  /// A block then has the short runs of several places on the second kept axis, side by side.
  void join_runs() {
    ChainAxis joined{kept[0].extent * kept[1].extent, kept[0].steps};
    OperandSet with_gaps;
    for (std::size_t i = 0; i < with_gaps.size(); ++i) {
      if (kept[1].steps.at(i) == kept[0].extent * joined.steps.at(i)) continue;
      if (joined.steps.at(i) != 1 || kept[1].steps.at(i) <= 1) return;
      with_gaps.set(i);
      joined.steps.at(i) = kept[1].steps.at(i);
    }
    run = kept[0].extent;
    in_runs = with_gaps;
    kept.erase(kept.begin());
    kept[0] = joined;
  }

  [[nodiscard]] Grid blocks(const Chain& chain, int64_t block) const {
    return {chain, apart, run > 1 ? std::array{run, block / run} : std::array{block, int64_t{1}}};
  }

  std::vector<ChainAxis> apart;  ///< The kept axes before any were joined.
  int64_t run = 1;
  OperandSet in_runs;
};

/// How many of the chain's rows are taken together.
int64_t block_for(const Chain& chain, const RowAxes& axes) {
  const int64_t extent = axes.kept[0].extent;
  const int64_t length = axes.walked_count();
  if (axes.inner_is_kept) {
    const int64_t most = std::clamp<int64_t>(cached_elements / length, 64, 512);
    return std::min(even_part(extent, most, axes.run > 1 ? axes.run : 16), extent);
  }
  const int64_t rows = block_rows(chain, axes, length);
  if (chain.reductions.empty()) return rows;
  const int64_t most = std::clamp<int64_t>(cached_elements / length, 4, summed_rows);
  return std::max(rows, even_part(extent, most, 1));
}

/// For each of a pass's instructions, any of an earlier pass's that is the same.
std::vector<std::optional<std::size_t>> same_instructions(const Chain& pass, const Chain& earlier) {
  std::vector<std::optional<std::size_t>> same;
  for (Instruction each : pass.instructions) {
    for (std::size_t& argument : each.arguments) argument = same[argument].value_or(SIZE_MAX);
    const auto found = std::ranges::find(earlier.instructions, each);
    same.emplace_back();
    if (found != earlier.instructions.end()) same.back() = found - earlier.instructions.begin();
  }
  return same;
}

/// Whether working it out takes longer than storing it and reading it again.
bool is_costly(const Instruction& instruction) {
  using enum Function;
  const auto is = [&](Function function) { return instruction.is(function); };
  return instruction.math == Math::formula &&
         std::ranges::none_of(std::array{add, subtract, multiply, multiply_add, relu}, is);
}

/// What passes hand to later ones are operands after the chain's own, and lie in the scratch: the
/// totals, in f64, and then any terms of theirs that are kept, such as softmax's powers.
struct Passes : ChainPasses {
  Passes(const Chain& chain, ChainAxes& axes, int64_t block) : ChainPasses{chain} {
    for (Chain& pass : reducing) all.push_back(&pass);
    all.insert(all.end(), {&last, &per_row});
    for (std::size_t i = 0; i < totals; ++i) axes.kept[0].steps.at(add_operand(DType::f64)) = 1;
    for (Chain* pass : all) {
      for (Instruction& each : pass->instructions) {
        if (each.math == Math::total) each = {.slot = chain.operands.size() + each.slot};
      }
    }
    if (last.operands.size() == Chain::most_operands || !keep_terms()) return;
    const std::size_t operand = add_operand(chain.compute);
    const int64_t pitch = round_up(axes.inner_is_kept ? block : axes.walked_count(), 16);
    int64_t step = axes.inner_is_kept ? pitch : 1;
    for (ChainAxis& axis : axes.walked)
      axis.steps.at(operand) = std::exchange(step, step * axis.extent);
    axes.kept[0].steps.at(operand) = axes.inner_is_kept ? 1 : pitch;
    kept_terms = pitch * (axes.inner_is_kept ? axes.walked_count() : block);
  }

  std::size_t add_operand(DType type) {
    for (Chain* pass : all) pass->operands.push_back({.type = type});
    return last.operands.size() - 1;
  }

  /// In the next operand, if they are costly and the last pass needs them too.
  bool keep_terms() {
    const std::size_t operand = last.operands.size();
    for (Chain& pass : reducing) {
      const std::size_t terms =
          pass.moments ? pass.moments->instruction : pass.reductions[0].instruction;
      const auto same = same_instructions(last, pass);
      const auto found = std::ranges::find(same, terms);
      if (!is_costly(pass.instructions[terms]) || found == same.end()) continue;
      pass.stores.push_back({terms, operand});
      last.instructions[static_cast<std::size_t>(found - same.begin())] = {.slot = operand};
      return true;
    }
    return false;
  }

  std::vector<Chain*> all;
  int64_t kept_terms = 0;  ///< In a block.
};

/// One row of totals.
Walk walk_per_row(const Chain& pass, const ChainAxes& axes, int64_t block) {
  ChainAxes alone = axes;
  alone.walked = {ChainAxis{}};
  alone.inner_is_kept = true;
  return {pass, alone, block};
}

class RowKernel {
 public:
  RowKernel(const Chain& chain, const Threads& threads)
      : chain_{chain},
        threads_{threads},
        axes_{chain},
        block_{block_for(chain, axes_)},
        blocks_{axes_.blocks(chain, block_)},
        merged_{chain, axes_.walked, {merged_columns, 1}},
        tasks_{tasks_for(chain, blocks_.count())},
        task_sums_{std::ssize(chain.reductions) * axes_.walked_count()} {
    if (task_sums_ > 0) {
      // Each task's sums cost as much as a few rows do.
      const int64_t rows = axes_.kept_count();
      const int64_t worthwhile = std::max(rows / 32, std::min<int64_t>(ceil_div(rows, 8), 16));
      const int64_t most = std::min({tasks_, most_summing_tasks, worthwhile});
      // These share out evenly among the usual numbers of threads.
      tasks_ = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(most)));
    }
    const Passes passes{chain, axes_, block_};
    for (const Chain& pass : passes.reducing) {
      const std::size_t first =
          pass.moments ? pass.moments->first_operand : pass.reductions[0].operand;
      passes_.push_back({{pass, axes_, block_},
                         static_cast<int64_t>(first),
                         pass.moments ? 2 : std::ssize(pass.reductions),
                         pass.moments.has_value(),
                         !pass.moments && pass.reducer == Reducer::max});
    }
    if (!passes.last.stores.empty() || task_sums_ > 0)
      passes_.push_back({{passes.last, axes_, block_, task_sums_ > 0}});
    if (!passes.per_row.stores.empty())
      passes_.push_back({walk_per_row(passes.per_row, axes_, block_)});

    int64_t buffer_bytes = 0;
    for (Pass& pass : passes_) {
      pass.walk.take_in_runs(axes_.in_runs, axes_.run);
      buffer_bytes = std::max(buffer_bytes, pass.walk.scratch_bytes());
    }
    scratch_.add<std::byte>(buffer_bytes);
    total_count_ = passes.totals;
    totals_ = scratch_.add<double>(static_cast<int64_t>(passes.totals) * block_);
    origins_ = scratch_.add<double>(block_);
    terms_ = scratch_.add<std::byte>(passes.kept_terms * size_of(chain.compute));
  }

  [[nodiscard]] DType accumulator() const {
    const auto is_narrow = [](const Pass& pass) { return pass.walk.accumulator() == DType::f32; };
    return std::ranges::any_of(passes_, is_narrow) ? DType::f32 : DType::f64;
  }

  [[nodiscard]] int64_t workspace_bytes() const {
    return threads_.count() * scratch_.bytes() + tasks_ * task_sums_ * int64_t{sizeof(double)} +
           ScratchLayout::line_bytes;
  }

  [[nodiscard]] std::size_t host_bytes() const {
    std::size_t bytes = sizeof *this + 3 * blocks_.host_bytes() + 2 * merged_.host_bytes() +
                        passes_.capacity() * sizeof(Pass);
    for (const Pass& pass : passes_) bytes += pass.walk.host_bytes();
    return bytes;
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    auto* const sums = reinterpret_cast<double*>(all + threads_.count() * scratch_.bytes());
    threads_.for_each(tasks_, [&](int64_t task, int worker) {
      std::fill_n(sums + task * task_sums_, task_sums_, 0);
      for (int64_t block = blocks_.count() * task / tasks_;
           block < blocks_.count() * (task + 1) / tasks_; ++block)
        run_block(run.ports, all + worker * scratch_.bytes(), block, sums + task * task_sums_);
    });
    const int64_t mergers = std::min(ceil_div(tasks_ * task_sums_, 4096), merged_.count());
    threads_.for_each(mergers, [&](int64_t task) {
      for (int64_t tile = merged_.count() * task / mergers;
           tile < merged_.count() * (task + 1) / mergers; ++tile)
        finish_sums(run.ports, tile, sums);
    });
  }

 private:
  struct Pass {
    Walk walk;
    int64_t first_total = 0;
    int64_t totals = 0;
    bool takes_moments = false;
    bool takes_max = false;
  };

  void run_block(std::span<void* const> ports, std::byte* scratch, int64_t number,
                 double* sums) const {
    Pointers start;
    const auto [first, second] = blocks_.locate(number, ports, start);
    const int64_t rows = first * second;
    std::size_t operand = chain_.operands.size();
    for (int64_t i = 0; std::cmp_less(i, total_count_); ++i)
      start[operand++] = totals_(scratch) + i * block_;
    if (operand < start.size()) start[operand] = terms_(scratch);
    for (const Pass& pass : passes_) {
      double* const totals = totals_(scratch) + pass.first_total * block_;
      double* const origins = pass.takes_moments ? origins_(scratch) : nullptr;
      std::fill_n(totals, pass.totals * block_, pass.takes_max ? -HUGE_VAL : 0);
      pass.walk.run(start, rows, {0, pass.walk.tiles()}, scratch,
                    pass.totals > 0 ? Totals{totals, block_, origins}
                                    : Totals{sums, task_sums_ > 0 ? axes_.walked_count() : 0});
      if (origins != nullptr) finish_moments(origins, totals, totals + block_, rows);
    }
  }

  /// Distances from a first value stay accurate when the mean dwarfs the spread.
  void finish_moments(const double* origins, double* sums, double* squares, int64_t rows) const {
    const double share = 1 / static_cast<double>(axes_.walked_count());
    for (int64_t i = 0; i < rows; ++i) {
      const double shift = sums[i] * share;
      sums[i] = origins[i] + shift;
      squares[i] = std::max(squares[i] * share - shift * shift, 0.0);
    }
  }

  /// Adds the other tasks' sums to the first one's.
  void finish_sums(std::span<void* const> ports, int64_t tile, double* sums) const {
    Pointers to;
    const int64_t length = merged_.locate(tile, ports, to)[0];
    const ChainAxis& axis = axes_.walked[0];
    const int64_t in_a_line = ceil_div(axis.extent, merged_columns);
    sums += tile / in_a_line * axis.extent + tile % in_a_line * merged_columns;
    for (const auto& [instruction, operand] : chain_.reductions) {
      for (int64_t task = 1; task < tasks_; ++task) add_all(sums + task * task_sums_, length, sums);
      store_all(sums, length, chain_.operands[operand].type, to[operand], axis.steps[operand]);
      sums += axes_.walked_count();
    }
  }

  const Chain& chain_;
  const Threads& threads_;
  RowAxes axes_;
  int64_t block_;
  Grid blocks_;
  Grid merged_;  ///< The sums over the rows.
  int64_t tasks_;
  int64_t task_sums_;
  std::vector<Pass> passes_;
  std::size_t total_count_;
  ScratchLayout scratch_;
  ScratchLayout::Part<double> totals_;
  ScratchLayout::Part<double> origins_;
  ScratchLayout::Part<std::byte> terms_;
};

}  // namespace

Candidate run_rows(const Chain& chain, const Device& device) {
  const auto kernel = std::make_shared<const RowKernel>(chain, *device.threads);
  return {.variant = std::string{chain.variant()},
          .workspace_bytes = kernel->workspace_bytes(),
          .guarantees = {.math = chain.compute, .accumulator = kernel->accumulator()},
          .host_bytes = kernel->host_bytes(),
          .build = [kernel](auto) -> Executable {
            return [kernel](const RunArguments& run) { (*kernel)(run); };
          }};
}

bool takes_rows(const Chain& chain, const Device& /*device*/) {
  const RowAxes axes{chain};
  if (chain.elements() <= least_task_elements / 4) return true;
  if (axes.inner_is_kept && axes.inner().extent < shortest_kept_run) return false;
  if (chain.grouping()) {
    // Without totals, a block may hold the channels of many groups.
    if (!chain.grouping(chain.rows.value())) return false;
    const bool has_gaps =
        axes.walked.size() > 1 && axes.walked[1].steps[axes.leader] != axes.walked[0].extent;
    const int64_t shortest_run = axes.walked_count() <= cached_elements ? 32 : 64;
    if (has_gaps && axes.inner().extent < shortest_run) return false;
    if (axes.walked.size() > 1 && axes.walked_count() < smallest_group) return false;
  }
  const int64_t block = block_for(chain, axes);
  // A few strips of many pixels would leave threads idle.
  if (axes.inner_is_kept && block * axes.walked_count() > 2 * cached_elements &&
      axes.kept_count() < 32 * block)
    return false;
  const bool is_transposing = !axes.inner_is_kept && is_transposed(chain, axes, axes.kept[0]);
  return block * axes.walked_count() <= (is_transposing ? cached_elements : most_block_elements);
}

}  // namespace sailfin::impl::cpu
