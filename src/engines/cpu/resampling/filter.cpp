// A resize with weights, forward or backward, as a pass along each axis.
#include <memory>

#include "engines/cpu/resampling/families.hpp"
#include "engines/cpu/resampling/filtering.hpp"
#include "engines/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/resampling/filter.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/resampling/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

/// `from` starts at the source's column `origin`. A vector spans neighbouring columns.
template <class W>
void filter_plane(const TapTable<W>& table, Range columns, int64_t origin, const W* from, W* to) {
  using Number = typename TapTable<W>::Number;
  const hn::ScalableTag<W> d;
  const hn::RebindToSigned<decltype(d)> di;
  for (int64_t at = columns.begin; at < columns.end; at += lanes<W>, to += lanes<W>) {
    const auto exists =
        hn::FirstN(di, static_cast<std::size_t>(std::min(columns.end - at, lanes<W>)));
    const auto counts = hn::IfThenElseZero(exists, hn::LoadU(di, table.counts.data() + at));
    const Number first = table.firsts[static_cast<std::size_t>(at)];
    const auto steps = hn::IfThenElseZero(
        exists, hn::Sub(hn::LoadU(di, table.firsts.data() + at), hn::Set(di, first)));
    const W* start = from + (first - origin);
    const auto sum_with = [&](const auto& values_of) HWY_ATTR {
      auto sum = hn::Zero(d);
      for (Number k = 0;; ++k) {
        const auto is_tap = hn::Lt(hn::Set(di, k), counts);
        if (hn::AllFalse(di, is_tap)) break;
        const auto values = hn::IfThenElseZero(hn::RebindMask(d, is_tap), values_of(k, is_tap));
        sum = hn::MulAdd(hn::LoadU(d, &table.weight(at, k)), values, sum);
      }
      hn::StoreU(sum, d, to);
    };
    const auto steps_are_below = [&](Number power_of_two) HWY_ATTR {
      return hn::AllTrue(di, hn::Eq(hn::And(steps, hn::Set(di, -power_of_two)), hn::Zero(di)));
    };
    // Where the image grows, one load holds a tap for every lane; where it halves, two do.
    if (steps_are_below(lanes<W>)) {
      const auto order = hn::IndicesFromVec(d, steps);
      sum_with([&](Number k, auto)
                   HWY_ATTR { return hn::TableLookupLanes(hn::LoadU(d, start + k), order); });
    } else if (steps_are_below(2 * lanes<W>)) {
      const auto order = hn::IndicesFromVec(d, hn::And(steps, hn::Set(di, lanes<W> - 1)));
      const auto is_near = hn::RebindMask(d, hn::Lt(steps, hn::Set(di, lanes<W>)));
      sum_with([&](Number k, auto) HWY_ATTR {
        return hn::IfThenElse(is_near, hn::TableLookupLanes(hn::LoadU(d, start + k), order),
                              hn::TableLookupLanes(hn::LoadU(d, start + k + lanes<W>), order));
      });
    } else {
      sum_with([&](Number k, auto is_tap) HWY_ATTR {
        return hn::GatherIndex(d, start,
                               hn::IfThenElseZero(is_tap, hn::Add(steps, hn::Set(di, k))));
      });
    }
  }
}

/// A vector spans a pixel's channels. It may run on into the next pixel, which is written later.
template <class W>
void filter_pixels(const TapTable<W>& table, Range columns, int64_t origin, int64_t channels,
                   const W* from, W* to) {
  const hn::ScalableTag<W> d;
  const int64_t pitch = table.pitch;
  for (int64_t at = columns.begin; at < columns.end; ++at, to += channels) {
    const Range sources = table.sources(at);
    const W* pixels = from + (sources.begin - origin) * channels;
    const W* weights = &table.weight(at, 0);
    const auto sum_vectors = [&]<int64_t Count>(int64_t channel) HWY_ATTR {
      hn::Vec<decltype(d)> sums[Count];
      for (auto& sum : sums) sum = hn::Zero(d);
      for (int64_t k = 0; k < length(sources); ++k) {
        const auto weight = hn::Set(d, weights[k * pitch]);
#pragma GCC unroll 4
        for (int64_t i = 0; i < Count; ++i) {
          sums[i] = hn::MulAdd(weight, hn::LoadU(d, pixels + k * channels + channel + i * lanes<W>),
                               sums[i]);
        }
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < Count; ++i) hn::StoreU(sums[i], d, to + channel + i * lanes<W>);
    };
    int64_t channel = 0;
    for (; channel + 3 * lanes<W> < channels; channel += 4 * lanes<W>)
      sum_vectors.template operator()<4>(channel);
    for (; channel < channels; channel += lanes<W>) sum_vectors.template operator()<1>(channel);
  }
}

/// How far a sparse resize asks for its taps in advance.
constexpr int64_t pixels_ahead = 16;

/// Works out single pixels straight from the source's rows.
template <class T>
struct PixelSums {
  using W = Wide<T>;

  struct Taps {
    int64_t offset;  ///< Of the first, in each row.
    int64_t count;
    const W* weights;
  };

  /// Its channels are neighbours, in the source too.
  HWY_INLINE void write(Taps taps, int64_t channels, T* to) const {
    constexpr hn::ScalableTag<W> d;
    int64_t at = 0;
    for (; at + 4 * lanes<W> <= channels; at += 4 * lanes<W>) sum<4>(d, taps, at, to);
    for (; at + lanes<W> <= channels; at += lanes<W>) sum<1>(d, taps, at, to);
    if (at < channels) sum<1>(d, taps, at, to, channels - at);
  }

  HWY_INLINE void write_one(Taps taps, T* to) const {
    W total = 0;
    for (const auto& [row, weight] : rows) {
      prefetch(row + taps.offset, ahead);
      for (int64_t k = 0; k < taps.count; ++k)
        total += weight * taps.weights[k * weight_step] *
                 static_cast<W>(row[taps.offset + k * tap_step]);
    }
    if constexpr (std::is_class_v<T>)
      *to = T::narrow(total);
    else
      *to = total;
  }

  template <int64_t Vectors, class D>
  HWY_INLINE void sum(D d, Taps taps, int64_t at, T* to, auto... count) const {
    hn::Vec<D> sums[Vectors];
#pragma GCC unroll 4
    for (auto& each : sums) each = hn::Zero(d);
    for (const auto& [row, row_weight] : rows) {
      const T* from = row + taps.offset + at;
      ask_for<Vectors>(from, ahead);
      for (int64_t k = 0; k < taps.count; ++k, from += tap_step) {
        const auto weight = hn::Set(d, row_weight * taps.weights[k * weight_step]);
#pragma GCC unroll 4
        for (int64_t i = 0; i < Vectors; ++i)
          sums[i] = hn::MulAdd(weight, load(d, from + i * lanes<W>, count...), sums[i]);
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < Vectors; ++i) store(d, sums[i], to + at + i * lanes<W>, count...);
    ask_for<Vectors>(to + at, Rows<T>::ahead);
  }

  template <int64_t Vectors>
  static HWY_INLINE void ask_for(const T* at, int64_t ahead) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < Vectors * lanes<W>; i += 64 / int64_t{sizeof(T)})
      prefetch(at, ahead + i);
  }

  std::span<const Term<T, W>> rows;
  int64_t weight_step;
  int64_t tap_step;
  int64_t ahead;  ///< In the source.
};

template <class T>
class Tile {
 public:
  using W = Wide<T>;

  Tile(const Filtering& plan, std::span<const TapTable<W>> tables, const Box& box, W* scratch)
      : plan_{&plan},
        tables_{tables},
        box_{box},
        cursor_{plan.axes, box[row_axis].begin},
        gathered_{scratch},
        filtered_{scratch + plan.source_room} {
    const Range left = tables[0].sources(box[column_axis].begin);
    const Range right = tables[0].sources(box[column_axis].end - 1);
    sources_ = {std::min(left.begin, right.begin), std::max(left.end, right.end)};
    tapped_ = {std::ranges::lower_bound(tables[0].tapped, box[column_axis].begin),
               std::ranges::lower_bound(tables[0].tapped, box[column_axis].end)};
  }

  void run(const T* source, T* result) {
    const auto& inner = plan_->axes[inner_axis];
    const auto& across = plan_->axes[column_axis];
    const RowPart part{length(box_[column_axis]), length(box_[inner_axis]), across.to, inner.to};
    source += sources_.begin * across.from + box_[inner_axis].begin * inner.from;
    result += box_[column_axis].begin * across.to + box_[inner_axis].begin * inner.to;
    // One long memset need not read what it overwrites.
    is_cleared_ =
        plan_->is_mostly_zeros && part.pixels == across.extent && part.channels == inner.extent;
    if (is_cleared_)
      Rows<T>::clear({length(box_[row_axis]) * part.pixels * part.channels, 1, 1, 1},
                     result + cursor_.to());
    start_slice(source);
    for (int64_t row = box_[row_axis].begin; row < box_[row_axis].end; ++row) {
      const Range rows = tables_[1].sources(cursor_[row_axis]);
      T* to = result + cursor_.to();
      if (length(rows) == 0 || length(slices_) == 0) {
        if (!is_cleared_) Rows<T>::clear(part, to);
      } else if (sums_directly(rows)) {
        sum_pixels(rows, part, to);
      } else if (plan_->keeps_rows) {
        blend_kept_rows(rows, part, to);
      } else {
        filter(rows, true, filtered_);
        Rows<T>::write(filtered_, part, to);
      }
      if (plan_->resize->value != 0 || std::signbit(plan_->resize->value))
        fill_outside(rows, part, to);
      if (!cursor_.advance()) start_slice(source);
    }
  }

 private:
  using Terms = std::array<Term<T, W>, 16>;

  void start_slice(const T* source) {
    const int64_t slice = cursor_[slice_axis];
    slices_ = tables_.size() > 2 ? tables_[2].sources(slice) : Range{slice, slice + 1};
    slice_ = source;
    for (std::size_t i = slice_axis + 1; i < plan_->axes.size(); ++i)
      slice_ += cursor_[i] * plan_->axes[i].from;
    kept_.fill(-1);
  }

  /// Those of the slices that are read, each with its weight.
  void for_each_row(Range rows, bool weighs_rows, const auto& use) const {
    const auto& axes = plan_->axes;
    for (int64_t slice = slices_.begin; slice < slices_.end; ++slice) {
      const W weight =
          tables_.size() > 2 ? tables_[2].weight(cursor_[slice_axis], slice - slices_.begin) : 1;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        use(slice_ + slice * axes[slice_axis].from + row * axes[row_axis].from,
            weighs_rows ? weight * tables_[1].weight(cursor_[row_axis], row - rows.begin) : weight);
      }
    }
  }

  /// Sums those rows of the slices that are read, and filters the sum along columns.
  void filter(Range rows, bool weighs_rows, W* to) const {
    const auto& axes = plan_->axes;
    const int64_t channels = length(box_[inner_axis]);
    RowSum<T> sum{{length(sources_), channels, axes[column_axis].from, axes[inner_axis].from},
                  gathered_};
    for_each_row(rows, weighs_rows, [&](const T* row, W weight) HWY_ATTR { sum.add(row, weight); });
    sum.finish();
    if (channels == 1)
      return filter_plane(tables_[0], box_[column_axis], sources_.begin, gathered_, to);
    filter_pixels(tables_[0], box_[column_axis], sources_.begin, channels, gathered_, to);
  }

  [[nodiscard]] bool sums_directly(Range rows) const {
    if (plan_->is_sparse) return length(rows) * length(slices_) <= std::ssize(Terms{});
    return plan_->has_long_pixels && tables_.size() == 2 &&
           length(rows) * tables_[0].most_taps <= 4;
  }

  /// In one pass, without buffers.
  void sum_pixels(Range rows, RowPart part, T* to) const {
    const auto& axes = plan_->axes;
    Terms terms;
    std::size_t count = 0;
    for_each_row(rows, true, [&](const T* row, W weight) { terms[count++] = {row, weight}; });
    if (!is_cleared_ && std::ssize(tapped_) < part.pixels) Rows<T>::clear(part, to);
    const PixelSums<T> sums{{terms.data(), count},
                            tables_[0].pitch,
                            axes[column_axis].from,
                            plan_->is_sparse ? pixels_ahead * axes[column_axis].source_extent /
                                                   axes[column_axis].extent * axes[column_axis].from
                                             : Rows<T>::ahead};
    const auto for_each_pixel = [&](const auto& sum) HWY_ATTR {
      const TapTable<W>& table = tables_[0];
      const int64_t first_source = sources_.begin;
      const int64_t first = box_[column_axis].begin;
      for (const int64_t at : tapped_) {
        const Range columns = table.sources(at);
        sum({(columns.begin - first_source) * sums.tap_step, length(columns), &table.weight(at, 0)},
            to + (at - first) * part.pixel_step);
      }
    };
    using Taps = typename PixelSums<T>::Taps;
    const auto& inner = axes[inner_axis];
    if (inner.extent > 1 && inner.from == 1 && inner.to == 1)
      return for_each_pixel([=](Taps taps, T* pixel)
                                HWY_ATTR { sums.write(taps, part.channels, pixel); });
    for_each_pixel([=, step = inner.from](Taps taps, T* pixel) HWY_ATTR {
      for (int64_t i = 0; i < part.channels; ++i, taps.offset += step)
        sums.write_one(taps, pixel + i * part.channel_step);
    });
  }

  void blend_kept_rows(Range rows, RowPart part, T* to) {
    std::array<Term<W, W>, kept_rows> terms{};
    std::size_t count = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      W* buffer = filtered_ + row % kept_rows * plan_->result_room;
      if (std::exchange(kept_[static_cast<std::size_t>(row % kept_rows)], row) != row)
        filter({row, row + 1}, false, buffer);
      terms[count++] = {buffer, tables_[1].weight(cursor_[row_axis], row - rows.begin)};
    }
    Rows<T>::write_sum({terms.data(), count}, part, to);
  }

  /// Results without taps are zero so far.
  void fill_outside(Range rows, RowPart part, T* to) const {
    const T value = std::bit_cast<std::array<T, 8 / sizeof(T)>>(value_bytes(*plan_->resize))[0];
    for (int64_t i = 0; i < part.pixels; ++i) {
      const Range columns = tables_[0].sources(box_[column_axis].begin + i);
      if (length(columns) > 0 && length(rows) > 0 && length(slices_) > 0) continue;
      for (int64_t channel = 0; channel < part.channels; ++channel)
        to[i * part.pixel_step + channel * part.channel_step] = value;
    }
  }

  const Filtering* plan_;
  std::span<const TapTable<W>> tables_;
  Box box_;
  RowCursor<sf::ResizeMap> cursor_;
  W* gathered_;
  W* filtered_;
  Range sources_{};                       ///< The columns that the tile reads.
  std::span<const std::int32_t> tapped_;  ///< Those of its own that have taps.
  Range slices_{};
  bool is_cleared_ = false;
  const T* slice_ = nullptr;
  std::array<int64_t, kept_rows> kept_{};  ///< The row that each buffer holds.
};

template <class T>
Executable build(const Filtering& plan, const Threads& threads) {
  using W = Wide<T>;
  return [plan, &threads, tables = plan.tabulate<W>()](const RunArguments& run) {
    threads.for_each(plan.tiles.count(), [&](int64_t task, int worker) {
      std::byte* scratch = ScratchLayout::aligned(run.workspace) + worker * plan.worker_bytes;
      Tile<T>{plan, tables, plan.tiles[task], reinterpret_cast<W*>(scratch)}.run(
          static_cast<const T*>(run.ports[Resampling::source_port]),
          static_cast<T*>(run.ports[Resampling::result_port]));
    });
  };
}

}  // namespace

auto resize_builder(DType type) -> decltype(&build<float>) {
#if HWY_HAVE_FLOAT64
  if (type == DType::f64) return build<double>;
#endif
  if (type == DType::f16) return build<Half>;
  if (type == DType::bf16) return build<BFloat>;
  return type == DType::f32 ? build<float> : nullptr;
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(resize_builder);

Offer offer_resize(const Problem& problem) {
  const auto& resize = problem.as<Resize>();
  if (resize.only_moves()) return refuse("nearest keeps bits, and has no weights");
  const auto build = HWY_DYNAMIC_DISPATCH(resize_builder)(resize.type());
  if (build == nullptr) return refuse("this CPU has no f64 vectors");
  const Threads& threads = *problem.device.threads;
  const Filtering plan{resize, threads};
  return propose(
      {.variant = plan.keeps_rows ? "columns_first" : "rows_first",
       .workspace_bytes = threads.count() * plan.worker_bytes + ScratchLayout::line_bytes,
       .guarantees = widened_guarantees(resize.type()),
       .host_bytes = sizeof plan + plan.table_bytes(),
       .build = [build, plan, &threads](std::span<const GpuKernel>) {
         return build(plan, threads);
       }});
}

}  // namespace sailfin::impl::cpu
#endif
