// A chain by itself. A task takes blocks of the kept axes, or a split of one's tiles. Where there
// are reductions, splits depend on the shape alone, and are merged in order.
#include "engines/cpu/chain/map.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "engines/cpu/chain/rows.hpp"
#include "engines/cpu/chain/walk.hpp"
#include "engines/cpu/scratch.hpp"
#include "engines/cpu/tiling.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t widest_block = 512;
constexpr int64_t few_channels = 16;
constexpr int64_t most_reduction_tasks = 64;
/// A task has some work for each of a block's neighbours, which takes this many places to repay.
constexpr int64_t shortest_split = 64;
constexpr int64_t merged_results = 64;

/// Where the inner axis is kept, it is a pixel's channels. Tiles' columns are then those of one or
/// more whole groups, or of several pixels if there are few.
struct Columns : ChainAxes {
  explicit Columns(const Chain& chain) : ChainAxes{chain} {
    const Tensor* const reduced = chain.reduced();
    const bool merges_groups = group > 1 && reduced != nullptr && chain.grouping(reduced->extents);
    if (group > widest_block / 2) give_groups_an_axis(merges_groups);
    if (reduced == nullptr && chain.grouping()) keep_small_planes();
    if (has_few_transposed_channels(chain))
      inner_is_kept = false;
    else if (!inner_is_kept && !join_groups())
      prefer_tall_tiles(kept, walked_count());
    channels = kept[0].extent;
    steps = kept[0].steps;
    merged = merges_groups ? group : 1;
    for (std::size_t i = 0; i < chain.operands.size(); ++i)
      spread[i] = grouped[i] && chain.is_read(i);
    if (inner_is_kept && chain.elements() > 0) join_pixels(chain);
    block = block_for(chain);
  }

  [[nodiscard]] int64_t block_for(const Chain& chain) const {
    const int64_t extent = std::max<int64_t>(kept[0].extent, 1);
    if (!inner_is_kept) return even_part(extent, block_rows(chain, *this, walked[0].extent), group);
    // A few small images give enough tasks only in narrow strips.
    const bool is_small = extent == channels && walked_count() <= 4 * shortest_split &&
                          chain.elements() <= 32 * least_task_elements;
    const int64_t widest =
        is_small
            ? std::min(least_task_elements / std::max<int64_t>(walked_count(), 1), widest_block)
            : widest_block;
    if (extent <= widest) return extent;
    const int64_t vectors = std::lcm<int64_t>(group, 16);
    return std::min(even_part(extent, widest, vectors <= widest_block ? vectors : group), extent);
  }

  /// Their pixels cannot be joined, so a tile's rows had better be the planes.
  [[nodiscard]] bool has_few_transposed_channels(const Chain& chain) const {
    return inner_is_kept && group == 1 && kept[0].extent < few_channels &&
           walked[0].extent >= 2 * few_channels && is_transposed(chain, *this, walked[0]);
  }

  /// Wide ones fill tiles by themselves.
  void give_groups_an_axis(bool is_walked) {
    ChainAxis members{group, kept[0].steps};
    kept[0].extent /= group;
    for (std::size_t i = 0; i < grouped.size(); ++i) {
      if (grouped[i])
        members.steps.at(i) = 0;
      else
        kept[0].steps.at(i) *= group;
    }
    std::vector<ChainAxis>& axes = is_walked ? walked : kept;
    axes.insert(axes.begin(), members);
    inner_is_kept = !is_walked;
    group = 1;
    grouped.reset();
  }

  /// A walk through one small group would not repay its statistics, so its channels are kept, and
  /// can be joined with other groups'.
  void keep_small_planes() {
    if (inner_is_kept || walked.size() != 2 || walked_count() > least_task_elements / 16) return;
    kept.insert(kept.begin(), walked.back());
    walked.pop_back();
  }

  /// The other way, if one group's planes would make a small block.
  bool join_groups() {
    if (kept.size() < 2 || kept[0].extent < 1 || kept[0].extent > widest_block / 2 ||
        kept[0].extent * walked_count() > least_task_elements / 4)
      return false;
    ChainAxis joined{kept[0].extent * kept[1].extent, kept[0].steps};
    OperandSet for_groups;
    for (std::size_t i = 0; i < for_groups.size(); ++i) {
      if (kept[1].steps.at(i) == kept[0].extent * joined.steps.at(i)) continue;
      if (joined.steps.at(i) != 0 || !steady[i]) return false;
      for_groups.set(i);
      joined.steps.at(i) = kept[1].steps.at(i);
    }
    group = kept[0].extent;
    grouped = for_groups;
    kept.erase(kept.begin());
    kept[0] = joined;
    return true;
  }

  void join_pixels(const Chain& chain) {
    ChainAxis& pixels = walked[0];
    OperandSet repeated;
    for (std::size_t i = 0; i < chain.operands.size(); ++i) {
      repeated[i] = steady[i] && steps.at(i) != 0;
      if (chain.is_visited(i) && !steady[i] && pixels.steps.at(i) != channels * steps.at(i)) return;
    }
    int64_t count = std::min(widest_block / 4 / channels, walked_count() / shortest_split);
    while (count > 1 && pixels.extent % count != 0) --count;
    if (count < 2) return;
    spread |= repeated;
    kept[0].extent *= count;
    pixels.extent /= count;
    for (int64_t& step : pixels.steps) step *= count;
  }

  /// As tiles see them.
  [[nodiscard]] ChainAxes with_spread_operands() const {
    ChainAxes axes = static_cast<const ChainAxes&>(*this);
    for (std::size_t i = 0; i < spread.size(); ++i) {
      if (spread[i]) axes.kept[0].steps.at(i) = 1;
    }
    return axes;
  }

  /// A grouped operand's place along the inner axis is not a multiple of its step.
  [[nodiscard]] std::vector<ChainAxis> kept_without_groups() const {
    std::vector<ChainAxis> axes = kept;
    for (std::size_t i = 0; i < grouped.size(); ++i) {
      if (grouped[i]) axes[0].steps.at(i) = 0;
    }
    return axes;
  }

  int64_t channels;
  std::array<int64_t, Chain::most_operands> steps;  ///< From one, or one group, to the next.
  int64_t merged;                                   ///< Channels that share a result.
  OperandSet spread;  ///< Those that are copied to the scratch, with a value for each column.
  int64_t block;
};

/// Sums of the distances from an origin, and of their squares.
struct Moments {
  /// The other has `count` terms.
  void add(const Moments& other, double count) {
    const double gap = other.origin - origin;
    squares += other.squares + gap * (2 * other.sum + count * gap);
    sum += other.sum + count * gap;
  }

  double sum;
  double squares;
  double origin;
};

/// What a task has reduced: a row for each of its reductions, or for each member of Moments.
struct Parts {
  [[nodiscard]] double* row(int64_t number) const { return data + number * pitch; }
  [[nodiscard]] Moments moments(int64_t at) const { return {row(0)[at], row(1)[at], row(2)[at]}; }
  void set(int64_t at, const Moments& moments) const {
    row(0)[at] = moments.sum;
    row(1)[at] = moments.squares;
    row(2)[at] = moments.origin;
  }

  double* data;
  int64_t pitch;
};

class MapKernel {
 public:
  MapKernel(const Chain& chain, const Threads& threads)
      : chain_{chain},
        threads_{threads},
        axes_{chain},
        blocks_{chain, axes_.kept_without_groups(), {axes_.block, 1}},
        walk_{chain, axes_.with_spread_operands(), axes_.block},
        rows_{chain.moments ? 3 : std::ssize(chain.reductions)},
        results_{std::min(axes_.block, axes_.channels) / axes_.merged} {
    const int64_t blocks = std::max<int64_t>(blocks_.count(), 1);
    const int64_t elements =
        rows_ > 0 ? std::max(least_task_elements, chain.elements() / most_reduction_tasks)
                  : std::max(task_elements(threads, chain.elements(), 2), int64_t{1});
    splits_ = std::clamp<int64_t>(
        std::min(chain.elements() / blocks / elements, axes_.walked_count() / shortest_split), 1,
        std::max<int64_t>(walk_.tiles(), 1));
    tasks_ = splits_ > 1 ? blocks_.count() * splits_ : tasks_for(chain, blocks_.count());
    scratch_.add<std::byte>(walk_.scratch_bytes());
    sums_ = scratch_.add<double>(rows_ * axes_.block);
    spread_ = scratch_.add<double>(static_cast<int64_t>(axes_.spread.count()) * axes_.block);
  }

  [[nodiscard]] DType accumulator() const { return walk_.accumulator(); }

  [[nodiscard]] int64_t workspace_bytes() const {
    const int64_t parts = splits_ > 1 ? tasks_ * task_parts() : 0;
    return threads_.count() * scratch_.bytes() + parts * int64_t{sizeof(double)} +
           ScratchLayout::line_bytes;
  }

  [[nodiscard]] std::size_t host_bytes() const {
    return sizeof *this + walk_.host_bytes() + blocks_.host_bytes() +
           (axes_.kept.capacity() + axes_.walked.capacity()) * sizeof(ChainAxis);
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    auto* const parts = reinterpret_cast<double*>(all + threads_.count() * scratch_.bytes());
    const int64_t units = blocks_.count() * splits_;
    threads_.for_each(tasks_, [&](int64_t task, int worker) {
      for (int64_t unit = units * task / tasks_; unit < units * (task + 1) / tasks_; ++unit)
        run_split(run.ports, all + worker * scratch_.bytes(), unit, parts);
    });
    if (rows_ == 0 || splits_ == 1) return;
    const int64_t in_a_block = ceil_div(results_, merged_results);
    const int64_t pieces = blocks_.count() * in_a_block;
    const int64_t mergers = std::min(ceil_div(units * task_parts(), 4096), pieces);
    threads_.for_each(mergers, [&](int64_t task) {
      for (int64_t i = pieces * task / mergers; i < pieces * (task + 1) / mergers; ++i)
        merge_splits(run.ports, i / in_a_block, i % in_a_block * merged_results, parts);
    });
  }

 private:
  /// A block's place, and its channels.
  struct Block {
    Pointers start;
    int64_t columns;
    int64_t first;
    int64_t channels;
  };

  /// After the rows comes the count of each result's terms.
  [[nodiscard]] int64_t task_parts() const { return rows_ > 0 ? rows_ * results_ + 1 : 0; }

  [[nodiscard]] Block locate(std::span<void* const> ports, int64_t number) const {
    Block block;
    block.columns = blocks_.locate(number, ports, block.start)[0];
    block.first =
        axes_.group > 1 ? number % ceil_div(axes_.kept[0].extent, axes_.block) * axes_.block : 0;
    block.channels = std::min(block.columns, axes_.channels);
    return block;
  }

  /// Gives each column its value of an operand that has one for each channel or group.
  template <class Word>
  void spread(const Block& block, std::size_t operand, Word* to) const {
    const int64_t group = axes_.grouped[operand] ? axes_.group : 1;
    const int64_t step = axes_.steps[operand];
    const auto* from = static_cast<const Word*>(block.start[operand]) + block.first / group * step;
    for (int64_t column = 0; column < block.channels; column += group, from += step) {
      const std::array four{*from, *from, *from, *from};
      int64_t i = 0;
      for (; i + 4 <= group; i += 4) std::memcpy(to + column + i, four.data(), sizeof four);
      for (; i < group; ++i) to[column + i] = four[0];
    }
    for (int64_t column = block.channels; column < block.columns; ++column)
      to[column] = to[column - block.channels];
  }

  void run_split(std::span<void* const> ports, std::byte* scratch, int64_t unit,
                 double* parts) const {
    Block block = locate(ports, unit / splits_);
    double* room = spread_(scratch);
    for (std::size_t i = 0; axes_.spread.any() && i < chain_.operands.size(); ++i) {
      if (!axes_.spread[i]) continue;
      with_elements(chain_.operands[i].type, room, [&](auto* to) { spread(block, i, to); });
      block.start[i] = std::exchange(room, room + axes_.block);
    }
    const Parts sums{sums_(scratch), axes_.block};
    std::fill_n(sums.data, rows_ * sums.pitch, takes_max() ? -HUGE_VAL : 0);
    const int64_t split = unit % splits_;
    const Range tiles{walk_.tiles() * split / splits_, walk_.tiles() * (split + 1) / splits_};
    auto count = static_cast<double>(
        walk_.run(block.start, block.columns, tiles, scratch,
                  {sums.data, sums.pitch, chain_.moments ? sums.row(2) : nullptr}));
    if (rows_ == 0) return;

    const int64_t pixels = block.columns / block.channels;
    for (int64_t i = 1; i < pixels; ++i)
      merge(sums, {sums.data + i * block.channels, sums.pitch}, block.channels, count);
    count *= static_cast<double>(pixels);
    const int64_t results = block.channels / axes_.merged;
    if (axes_.merged > 1) merge_groups(sums, results, count);
    count *= static_cast<double>(axes_.merged);
    if (splits_ == 1) return write(block, 0, results, sums, count);
    parts += unit * task_parts();
    for (int64_t row = 0; row < rows_; ++row)
      std::copy_n(sums.row(row), results, parts + row * results_);
    parts[rows_ * results_] = count;
  }

  [[nodiscard]] bool takes_max() const { return !chain_.moments && chain_.reducer == Reducer::max; }

  /// Each of `from` has `count` terms.
  void merge(const Parts& to, const Parts& from, int64_t results, double count) const {
    for (int64_t i = 0; chain_.moments && i < results; ++i) {
      Moments total = to.moments(i);
      total.add(from.moments(i), count);
      to.set(i, total);
    }
    for (int64_t row = 0; !chain_.moments && row < rows_; ++row) {
      if (takes_max())
        std::transform(to.row(row), to.row(row) + results, from.row(row), to.row(row), larger);
      else
        add_all(from.row(row), results, to.row(row));
    }
  }

  /// Each group's result takes the place of an earlier channel's.
  void merge_groups(const Parts& parts, int64_t groups, double count) const {
    const int64_t members = axes_.merged;
    for (int64_t group = 0; chain_.moments && group < groups; ++group) {
      Moments total = parts.moments(group * members);
      for (int64_t i = 1; i < members; ++i) total.add(parts.moments(group * members + i), count);
      parts.set(group, total);
    }
    for (int64_t row = 0; !chain_.moments && row < rows_; ++row) {
      for (int64_t group = 0; group < groups; ++group) {
        const double* const first = parts.row(row) + group * members;
        parts.row(row)[group] = takes_max()
                                    ? std::accumulate(first, first + members, *first, larger)
                                    : std::accumulate(first, first + members, 0.0);
      }
    }
  }

  /// Adds the later ones to the first, from that result on.
  void merge_splits(std::span<void* const> ports, int64_t number, int64_t first,
                    double* parts) const {
    const Block block = locate(ports, number);
    const int64_t results = std::min(block.channels / axes_.merged - first, merged_results);
    if (results <= 0) return;
    parts += number * splits_ * task_parts();
    const Parts total{parts + first, results_};
    double count = parts[rows_ * results_];
    for (int64_t split = 1; split < splits_; ++split) {
      parts += task_parts();
      merge(total, {parts + first, results_}, results, parts[rows_ * results_]);
      count += parts[rows_ * results_];
    }
    write(block, first, results, total, count);
  }

  void write(const Block& block, int64_t first, int64_t results, const Parts& totals,
             double count) const {
    first += axes_.merged > 1 ? block.first / axes_.merged : 0;
    const auto put = [&](std::size_t operand, const double* values) {
      const DType type = chain_.operands[operand].type;
      const int64_t step = axes_.steps[operand];
      store_all(values, results, type,
                static_cast<std::byte*>(block.start[operand]) + first * step * size_of(type), step);
    };
    const auto& moments = chain_.moments;
    if (!moments) {
      const double divisor = chain_.divisor();
      for (int64_t row = 0; row < rows_; ++row) {
        for (int64_t i = 0; divisor != 1 && i < results; ++i) totals.row(row)[i] /= divisor;
        put(chain_.reductions[static_cast<std::size_t>(row)].operand, totals.row(row));
      }
      return;
    }
    using enum Chain::Moments::Operand;
    double* const means = totals.row(0);
    double* const variances = totals.row(1);
    double* const others = totals.row(2);
    const double share = 1 / std::max(count, 1.0);
    for (int64_t i = 0; i < results; ++i) {
      const double shift = means[i] * share;
      means[i] = others[i] + shift;
      variances[i] = std::max(variances[i] * share - shift * shift, 0.0);
      others[i] = 1 / std::sqrt(variances[i] + moments->epsilon);
    }
    put(moments->first_operand + mean, means);
    put(moments->first_operand + inverse_std, others);
    if (!moments->has_running) return;
    const auto update = [&](std::size_t running, std::size_t next, const double* values,
                            double factor) {
      const std::size_t operand = moments->first_operand + running;
      for (int64_t i = 0; i < results; ++i) {
        const double before = load(chain_.operands[operand].type, block.start[operand],
                                   (first + i) * axes_.steps[operand]);
        others[i] = std::lerp(before, values[i] * factor, moments->momentum);
      }
      put(moments->first_operand + next, others);
    };
    update(running_mean, next_mean, means, 1);
    update(running_variance, next_variance, variances, count / std::max(count - 1, 1.0));
  }

  const Chain& chain_;
  const Threads& threads_;
  Columns axes_;
  Grid blocks_;
  Walk walk_;
  int64_t rows_;     ///< Of Parts.
  int64_t results_;  ///< The most that a block has.
  int64_t splits_;
  int64_t tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Part<double> sums_;
  ScratchLayout::Part<double> spread_;
};

}  // namespace

Candidate run_chain(const Chain& chain, const Device& device) {
  if (chain.rows) return run_rows(chain, device);
  const auto kernel = std::make_shared<const MapKernel>(chain, *device.threads);
  return {.variant = std::string{chain.variant()},
          .workspace_bytes = kernel->workspace_bytes(),
          .guarantees = {.math = chain.compute, .accumulator = kernel->accumulator()},
          .host_bytes = kernel->host_bytes(),
          .build = [kernel](auto) -> Executable {
            return [kernel](const RunArguments& run) { (*kernel)(run); };
          }};
}

}  // namespace sailfin::impl::cpu
