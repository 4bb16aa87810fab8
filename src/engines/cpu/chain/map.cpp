// A chain by itself. A task stays at one place on the kept axes, and takes a split of the tiles
// along the others. Splits depend on the shape alone, and are merged in order.
#include "engines/cpu/chain/map.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engines/cpu/chain/fused.hpp"
#include "engines/cpu/chain/grid.hpp"
#include "engines/cpu/chain/rows.hpp"
#include "engines/cpu/scratch.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t widest_tile = 512;
constexpr int64_t task_elements = 1 << 15;
constexpr int64_t most_reduction_tasks = 256;

/// The count, the mean and the squared distances from it; or a reduction, in the mean's place.
struct Part {
  void merge_moments(const Part& other) {
    if (other.count == 0) return;
    const double gap = other.value - value;
    const double weight = other.count / (count + other.count);
    squares += other.squares + gap * (count * weight) * gap;
    value += gap * weight;
    count += other.count;
  }

  double count = 0;
  double value = 0;
  double squares = 0;
};

/// A grouped operand's place along the inner axis is not a multiple of its step.
std::vector<ChainAxis> without_steps_in_groups(const ChainAxes& axes) {
  std::vector<ChainAxis> kept = axes.kept;
  for (std::size_t i = 0; i < axes.grouped.size(); ++i) {
    if (axes.grouped[i]) kept[0].steps.at(i) = 0;
  }
  return kept;
}

/// Such as over the small planes of a channels-first image. Several then share a tile.
bool has_short_walks(const Chain& chain) {
  const ChainAxes axes{chain};
  return chain.reduced() == nullptr && chain.elements() > 0 && !axes.inner_is_kept &&
         axes.walked_count() < task_elements;
}

class MapKernel {
 public:
  MapKernel(const Chain& chain, const Threads& threads)
      : chain_{chain},
        threads_{threads},
        axes_{chain},
        columns_{even_part(std::max<int64_t>(axes_.inner().extent, 1), widest_tile, 16)},
        fused_{FusedLoop::of(chain, {axes_.steady, {}, axes_.inner(), false})},
        interpreter_{fused_ ? fused_->rest : chain, axes_.steady, columns_},
        kept_{without_steps_in_groups(axes_), {axes_.inner_is_kept ? columns_ : 1, 1}},
        walked_{axes_.walked, axes_.inner_is_kept ? std::array{interpreter_.most_rows(), int64_t{1}}
                                                  : std::array{columns_, interpreter_.most_rows()}},
        reduced_{chain.reductions} {
    if (chain.moments)
      reduced_.push_back({chain.moments->instruction, chain.moments->first_operand});
    // A task has some work for each column, which takes many rows to repay.
    const int64_t least_elements = std::max(task_elements, 128 * kept_.size(0));
    splits_ = std::clamp<int64_t>(chain.elements() / kept_.count / least_elements, 1,
                                  std::max<int64_t>(walked_.count, 1));
    if (!reduced_.empty()) splits_ = std::min(splits_, ceil_div(most_reduction_tasks, kept_.count));
    scratch_.add<std::byte>(interpreter_.scratch_bytes());
    sums_ = scratch_.add<double>(3 * std::ssize(reduced_) * columns_);
    spread_ = scratch_.add<double>(static_cast<int64_t>(axes_.grouped.count()) * columns_);
  }

  [[nodiscard]] DType accumulator() const {
    return fused_ && !reduced_.empty() ? DType::f32 : DType::f64;
  }

  [[nodiscard]] int64_t workspace_bytes() const {
    const int64_t parts = kept_.count * splits_ * std::ssize(reduced_) * kept_.size(0);
    return threads_.count() * scratch_.bytes() + parts * int64_t{sizeof(Part)} +
           ScratchLayout::line_bytes;
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    Part* const parts = reinterpret_cast<Part*>(all + threads_.count() * scratch_.bytes());
    const int64_t task_parts = std::ssize(reduced_) * kept_.size(0);
    threads_.for_each(splits_ * kept_.count, [&](int64_t task, int worker) {
      run_task(run.ports, all + worker * scratch_.bytes(), task % kept_.count, task / kept_.count,
               parts + task * task_parts);
    });
    if (reduced_.empty()) return;
    threads_.for_each(kept_.count, [&](int64_t block) { finish(run.ports, block, parts); });
  }

 private:
  [[nodiscard]] double identity() const { return chain_.reducer == Reducer::max ? -HUGE_VAL : 0; }
  [[nodiscard]] double merged(double a, double b) const {
    return chain_.reducer == Reducer::max ? larger(a, b) : a + b;
  }

  [[nodiscard]] Patches origin(std::span<void* const> ports) const {
    const std::size_t row_axis = axes_.inner_is_kept ? 0 : 1;
    Patches patches;
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      patches[i] = {ports[i], row_axis < axes_.walked.size() ? axes_.walked[row_axis].steps[i] : 0,
                    axes_.inner().steps[i]};
    }
    return patches;
  }

  [[nodiscard]] ColumnSums sums_of(std::byte* scratch, std::size_t number) const {
    double* const first = sums_(scratch) + 3 * static_cast<int64_t>(number) * columns_;
    return {first, first + columns_, chain_.moments ? first + 2 * columns_ : nullptr};
  }

  /// Along the inner axis, if that is kept.
  [[nodiscard]] int64_t first_column(int64_t block) const {
    return block % ceil_div(axes_.kept[0].extent, kept_.size(0)) * kept_.size(0);
  }

  /// Gives each column its group's value of the grouped operands.
  void spread_groups(Patches& patches, std::byte* scratch, int64_t block, int64_t columns) const {
    double* room = spread_(scratch);
    const int64_t first = first_column(block);
    for (std::size_t i = 0; i < chain_.operands.size(); ++i) {
      if (!axes_.grouped[i] || !chain_.is_read(i)) continue;
      with_elements(chain_.operands[i].type, patches[i].data, [&]<class T>(const T* from) {
        for (int64_t group = first / axes_.group, column = 0; column < columns; ++group) {
          for (; column < std::min(columns, (group + 1) * axes_.group - first); ++column)
            reinterpret_cast<T*>(room)[column] = from[group * patches[i].column_step];
        }
      });
      patches[i] = {std::exchange(room, room + columns_), 0, 1};
    }
  }

  void run_task(std::span<void* const> ports, std::byte* scratch, int64_t block, int64_t split,
                Part* parts) const {
    Patches start = origin(ports);
    const int64_t kept_columns = kept_.locate(block, chain_, start)[0];
    spread_groups(start, scratch, block, kept_columns);
    Interpreter::Run run{interpreter_, scratch};
    if (walked_.count > 0) run.prepare(start, axes_.inner_is_kept ? kept_columns : columns_);
    std::fill_n(sums_(scratch), 3 * std::ssize(reduced_) * columns_, identity());
    FusedTile::Sums sums{};
    for (std::size_t i = 0; i < reduced_.size(); ++i) sums.at(i) = sums_of(scratch, i).sums;
    int64_t count = 0;
    for (int64_t tile = walked_.count * split / splits_;
         tile < walked_.count * (split + 1) / splits_; ++tile) {
      Patches patches = start;
      const auto [first, second] = walked_.locate(tile, chain_, patches);
      const TileShape shape =
          axes_.inner_is_kept ? TileShape{first, kept_columns} : TileShape{second, first};
      run.compute(patches, shape);
      if (fused_) {
        fused_->finish(run, patches, shape, sums);
      } else {
        reduce(run, scratch, shape, count == 0);
        run.store(patches, shape);
      }
      count += first * (axes_.inner_is_kept ? 1 : second);
    }
    for (std::size_t i = 0; i < reduced_.size(); ++i)
      close(sums_of(scratch, i), static_cast<double>(count),
            parts + static_cast<int64_t>(i) * kept_.size(0));
  }

  void reduce(const Interpreter::Run& run, std::byte* scratch, TileShape shape,
              bool is_first) const {
    const int64_t kept_columns = axes_.inner_is_kept ? shape.columns : 1;
    for (std::size_t i = 0; i < reduced_.size(); ++i) {
      const Rows& values = run.values(reduced_[i].instruction);
      // Distances from a first value stay accurate when the mean dwarfs the spread.
      for (int64_t column = 0; chain_.moments && is_first && column < columns_; ++column) {
        sums_of(scratch, i).origins[column] =
            load(chain_.compute, values.data, column < kept_columns ? column : 0);
      }
      if (chain_.reducer == Reducer::max)
        interpreter_.loops().take_max(values, sums_of(scratch, i).sums, shape);
      else
        interpreter_.loops().add_up(values, sums_of(scratch, i), shape);
    }
  }

  void close(const ColumnSums& sums, double count, Part* parts) const {
    const int64_t together = axes_.inner_is_kept ? 1 : columns_;
    for (int64_t first = 0; first < columns_; first += together) {
      Part part{count, identity()};
      for (int64_t column = first; column < first + together; ++column) {
        part.value = merged(part.value, sums.sums[column]);
        if (sums.squares != nullptr) part.squares += sums.squares[column];
      }
      if (sums.squares != nullptr && count > 0) {
        part.squares = std::max(part.squares - part.value * part.value / count, 0.0);
        part.value = sums.origins[first] + part.value / count;
      }
      *parts++ = part;
    }
  }

  /// A group is finished by the block that it starts in, though it may end in a later one.
  void finish(std::span<void* const> ports, int64_t block, const Part* parts) const {
    Patches patches = origin(ports);
    const int64_t kept_columns = kept_.locate(block, chain_, patches)[0];
    const int64_t width = kept_.size(0);
    const int64_t task_parts = std::ssize(reduced_) * width;
    const int64_t group = axes_.grouped[reduced_.front().operand] ? axes_.group : 1;
    const int64_t first = group > 1 ? first_column(block) : 0;
    for (const Chain::Sink& sink : reduced_) {
      for (int64_t start = round_up(first, group) - first; start < kept_columns; start += group) {
        Part total{.value = identity()};
        for (int64_t column = start; column < start + group; ++column) {
          const Part* part = parts + (block + column / width) * task_parts + column % width;
          for (int64_t split = 0; split < splits_; ++split)
            merge(total, part[split * kept_.count * task_parts]);
        }
        write(patches, sink.operand, (first + start) / group, total);
      }
      parts += width;
    }
  }

  void merge(Part& total, const Part& part) const {
    if (chain_.moments) return total.merge_moments(part);
    total.value = merged(total.value, part.value);
  }

  void write(const Patches& patches, std::size_t first, int64_t column, const Part& total) const {
    using enum Chain::Moments::Operand;
    const auto get = [&](std::size_t i) {
      return load(chain_.operands[first + i].type, patches[first + i].data,
                  column * patches[first + i].column_step);
    };
    const auto put = [&](std::size_t i, double value) {
      store(chain_.operands[first + i].type, patches[first + i].data,
            column * patches[first + i].column_step, value);
    };
    put(mean, total.value / chain_.divisor());
    const auto& moments = chain_.moments;
    if (!moments) return;
    put(inverse_std, 1 / std::sqrt(total.squares / std::max(total.count, 1.0) + moments->epsilon));
    if (!moments->has_running) return;
    put(next_mean, std::lerp(get(running_mean), total.value, moments->momentum));
    put(next_variance,
        std::lerp(get(running_variance), total.squares / std::max(total.count - 1, 1.0),
                  moments->momentum));
  }

  const Chain& chain_;
  const Threads& threads_;
  ChainAxes axes_;
  int64_t columns_;  ///< The most that a tile has.
  std::shared_ptr<const FusedLoop> fused_;
  Interpreter interpreter_;
  Grid kept_;
  Grid walked_;
  std::vector<Chain::Sink> reduced_;
  int64_t splits_;
  ScratchLayout scratch_;
  ScratchLayout::Part<double> sums_;
  ScratchLayout::Part<double> spread_;
};

}  // namespace

Candidate run_chain(const Chain& chain, const Device& device) {
  if (chain.rows || has_short_walks(chain)) return run_rows(chain, device);
  const MapKernel kernel{chain, *device.threads};
  return {.variant = std::string{chain.variant()},
          .workspace_bytes = kernel.workspace_bytes(),
          .guarantees = {.math = chain.compute, .accumulator = kernel.accumulator()},
          .build = [kernel](auto) -> Executable { return kernel; }};
}

}  // namespace sailfin::impl::cpu
