// Pools a vector of planes at once, one axis after the other. Rows are reduced first, so that ties
// and NaNs resolve as in a row-major scan.
#include "engines/cpu/pooling/families.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/pooling/sweep.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/pooling/passes.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

template <class P>
class Sweep {
  using W = typename P::W;
  using Vector = typename P::Vector;
  static constexpr hn::ScalableTag<W> d{};
  static constexpr int64_t vectors_per_line = lanes<W> * sizeof(W) < 64 ? 2 : 1;
  static constexpr int64_t parts = P::has_indices ? 2 : 1;

 public:
  static constexpr int64_t state_bytes = parts * lanes<W> * sizeof(W);

  Sweep(const Tile& tile, const SweepShape& shape)
      : tile_{tile}, shape_{shape}, pixels_{length(tile.box[pixel_axis])}, pass_{tile} {}

  void run() {
    const Box& box = tile_.box;
    find_windows(0);
    for (int64_t slice = box[slice_axis].begin; slice < box[slice_axis].end; ++slice) {
      const Taps slices = shape_.slices.taps(slice);
      const int64_t last_row = end_of(shape_.rows, shape_.rows.taps(box[row_axis].end - 1));
      std::fill_n(held_, most_slots, -1);
      for (int64_t row = box[row_axis].begin; row < box[row_axis].end; ++row) {
        const Taps rows = shape_.rows.taps(row);
        // Several slices take turns in the staging buffer.
        reduce_rows(slices, rows, slices.count > 1 ? end_of(shape_.rows, rows) : last_row);
        const auto finish = pass_.finisher({slice, row, box[pixel_axis]});
        if (terms_ == 1) {
          combine_rows<1>(finish);
        } else if (terms_ == 2) {
          combine_rows<2>(finish);
        } else if (terms_ == 3) {
          combine_rows<3>(finish);
        } else {
          combine_rows<0>(finish);
        }
      }
    }
    pass_.flush();
  }

 private:
  struct Window {
    std::int32_t first;  ///< Among the sources.
    std::int32_t taps;
    W index;  ///< Of the first tap.
  };

  /// A reduced row, and what it adds to its indices.
  struct Term {
    const W* partials;
    W index;
  };

  static int64_t end_of(const SweepAxis& axis, const Taps& taps) {
    return taps.position + (taps.count - 1) * axis.window.dilation + 1;
  }

  /// What this tap adds to an index along one axis.
  [[nodiscard]] W index_of(VolumeAxis axis, const Taps& taps, int64_t tap) const {
    if constexpr (!P::has_indices) return 0;
    const int64_t count = tile_.pooling.index_kind == IndexKind::compact
                              ? taps.first + tap
                              : taps.position + tap * tile_.volume.axis(axis).dilation;
    return static_cast<W>(count * tile_.volume.index_step(axis));
  }

  /// Returns false if the windows have no such segment.
  bool find_windows(int64_t segment) {
    const SweepAxis& axis = shape_.pixels;
    const int64_t skipped = segment * segment_taps;
    int64_t starts[most_pixels];
    Range reached{axis.sources(), 0};
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      const Taps whole = axis.taps(tile_.box[pixel_axis].begin + pixel);
      const Taps taps{0, whole.position + skipped * axis.window.dilation,
                      std::clamp<int64_t>(whole.count - skipped, 0, segment_taps)};
      starts[pixel] = taps.position;
      windows_[pixel] = {0, static_cast<std::int32_t>(taps.count),
                         index_of(pixel_axis, whole, skipped)};
      if (taps.count == 0) continue;
      reached = {std::min(reached.begin, taps.position), std::max(reached.end, end_of(axis, taps))};
    }
    // Whole rows can be staged several at a time.
    const bool nearly_whole = length(reached) * 8 >= axis.sources() * 7 &&
                              axis.sources() <= most_pixels &&
                              axis.sources() * tile_.pitch <= stage_bytes / int64_t{sizeof(W)};
    sources_ = nearly_whole ? Range{0, axis.sources()} : reached;
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      if (windows_[pixel].taps == 0) continue;
      windows_[pixel].first = static_cast<std::int32_t>(starts[pixel] - sources_.begin);
    }
    return length(reached) > 0;
  }

  [[nodiscard]] W* slot(int64_t number) { return ring_ + number * pixels_ * tile_.pitch * parts; }

  /// Lists the terms of one destination row.
  void reduce_rows(const Taps& slices, const Taps& rows, int64_t rows_end) {
    terms_ = 0;
    folds_left_ = 0;
    if (shape_.segments == 1 && length(sources_) <= 0) return;
    for (int64_t deep = 0; deep < slices.count; ++deep) {
      const Place first{slices.position + deep * shape_.slices.window.dilation, rows.position,
                        sources_};
      const W index = index_of(slice_axis, slices, deep);
      if (shape_.ring_rows == 0) {
        fold_rows(first, rows, rows_end, index);
      } else {
        ring_rows(first, rows, rows_end, index, deep * shape_.ring_rows);
      }
    }
  }

  /// Each row is a term, which later destinations find still in its slot.
  void ring_rows(Place place, const Taps& rows, int64_t rows_end, W index, int64_t first_slot) {
    const int64_t dilation = shape_.rows.window.dilation;
    int64_t turn = place.row % shape_.ring_rows;
    for (int64_t down = 0; down < rows.count; ++down, place.row += dilation, turn += dilation) {
      const int64_t number =
          first_slot + (turn < shape_.ring_rows ? turn : turn - shape_.ring_rows);
      if (std::exchange(held_[number], place.row) != place.row) {
        reduce<false, 1>(pass_.read(place, rows_end), 0, slot(number));
      }
      list_[terms_++] = {slot(number), index + index_of(row_axis, rows, down)};
    }
  }

  /// Adds rows that no other destination wants to the last term, or starts one. Two rows at a time
  /// keep more memory in flight.
  void fold_rows(Place place, const Taps& rows, int64_t rows_end, W slice_index) {
    const int64_t dilation = shape_.rows.window.dilation;
    for (int64_t down = 0; down < rows.count; ++down, place.row += dilation) {
      const W index = slice_index + index_of(row_axis, rows, down);
      for (int64_t segment = 0; segment < shape_.segments; ++segment) {
        if (shape_.segments > 1 && !find_windows(segment)) break;
        place.pixels = sources_;
        const Row<const W> row = pass_.read(place, rows_end);
        const bool starts = folds_left_ == 0;
        if (starts) {
          folds_left_ = shape_.folds_per_slot;
          list_[terms_] = {slot(terms_), 0};
          ++terms_;
        }
        W* const to = slot(terms_ - 1);
        if (P::is_backward || shape_.segments > 1 || dilation > 1 ||
            std::min({row.rows, rows.count - down, folds_left_}) < 2) {
          starts ? reduce<false, 1>(row, index, to) : reduce<true, 1>(row, index, to);
          --folds_left_;
        } else if constexpr (!P::is_backward) {
          starts ? reduce<false, 2>(row, index, to) : reduce<true, 2>(row, index, to);
          folds_left_ -= 2;
          ++down;
          ++place.row;
        }
      }
    }
  }

  static HWY_INLINE Partial<W> load_partial(const W* from) {
    return {load(d, from), P::has_indices ? load(d, from + lanes<W>) : hn::Zero(d)};
  }

  /// Steps from tap to tap, and to the memory to ask for.
  struct Walk {
    int64_t step;
    int64_t ahead;
    Vector index_step;
  };

  /// Reduces one window of `Group` adjacent vectors, into totals of their own or onto earlier ones.
  template <bool Onto, int64_t Group>
  static HWY_INLINE void walk(const W* at, int64_t taps, Vector index, const Walk& by,
                              Partial<W>* totals) {
    Partial<W> own[Group];
#pragma GCC unroll 4
    for (int64_t i = 0; i < Group; ++i) {
      own[i] = {taps > 0 ? P::take(load(d, at + i * lanes<W>)) : hn::Zero(d), index};
      if (i % vectors_per_line == 0) prefetch(at + i * lanes<W>, by.ahead);
    }
#pragma GCC unroll 2
    for (int64_t tap = 1; tap < taps; ++tap) {
      at += by.step;
      index = hn::Add(index, by.index_step);
#pragma GCC unroll 4
      for (int64_t i = 0; i < Group; ++i) {
        own[i] = P::combine(own[i], {P::take(load(d, at + i * lanes<W>)), index});
        if (i % vectors_per_line == 0) prefetch(at + i * lanes<W>, by.ahead);
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < Group; ++i) totals[i] = Onto ? P::combine(totals[i], own[i]) : own[i];
  }

  /// Reduces `Count` adjacent rows into one row of partial results, or folds them into it.
  template <bool Fold, int64_t Count>
  HWY_NOINLINE HWY_FLATTEN void reduce(Row<const W> row, W row_index, W* HWY_RESTRICT to) const {
    const int64_t pitch = tile_.pitch;
    const Walk by{row.step * shape_.pixels.window.dilation, Count * row.ahead,
                  hn::Set(d, index_of(pixel_axis, {}, 1))};
    const Vector row_index_step = hn::Set(d, index_of(row_axis, {}, 1));
    for (const Window *next = windows_, *end = next + pixels_; next != end; ++next) {
      const Window window = *next;
      const W* at = row.data + window.first * row.step;
      const W* const last = at + pitch;
      const Vector index = hn::Set(d, window.index + row_index);
      const auto in_groups = [&](auto size, int64_t taps) HWY_ATTR {
        constexpr int64_t group = decltype(size)::value;
        for (; last - at >= group * lanes<W>; at += group * lanes<W>) {
          Partial<W> totals[group];
#pragma GCC unroll 4
          for (int64_t i = 0; i < group; ++i) {
            if constexpr (Fold) totals[i] = load_partial(to + i * parts * lanes<W>);
          }
          walk<Fold, group>(at, taps, index, by, totals);
          if constexpr (Count == 2) {
            walk<true, group>(at + row.row_step, taps, hn::Add(index, row_index_step), by, totals);
          }
#pragma GCC unroll 4
          for (int64_t i = 0; i < group; ++i, to += parts * lanes<W>) {
            store(d, totals[i].value, to);
            if constexpr (P::has_indices) store(d, totals[i].index, to + lanes<W>);
          }
        }
      };
      // Short windows unroll. Long ones go several at a time, which hides their latency.
      if (window.taps == 3) {
        in_groups(std::integral_constant<int64_t, 1>{}, 3);
      } else if (window.taps == 2) {
        in_groups(std::integral_constant<int64_t, 1>{}, 2);
      } else {
        in_groups(std::integral_constant<int64_t, 2 * vectors_per_line>{}, window.taps);
        in_groups(std::integral_constant<int64_t, 1>{}, window.taps);
      }
    }
  }

  /// A Count of 0 means any number of terms.
  template <int64_t Count, class Finish>
  HWY_NOINLINE HWY_FLATTEN void combine_rows(Finish finish) const {
    const int64_t count = Count > 0 ? Count : terms_;
    const int64_t pitch = tile_.pitch;
    Term terms[Count > 0 ? Count : most_slots];
    std::copy_n(list_, count, terms);
    int64_t at = 0;
    const auto term = [&](int64_t i) HWY_ATTR {
      const Partial<W> partial = load_partial(terms[i].partials + at);
      return Partial<W>{partial.value, hn::Add(partial.index, hn::Set(d, terms[i].index))};
    };
    for (int64_t pixel = 0, pixels = pixels_; pixel < pixels; ++pixel) {
      for (int64_t lane = 0; lane < pitch; lane += lanes<W>, at += parts * lanes<W>) {
        Partial<W> total = count > 0 ? term(0) : Partial<W>{hn::Zero(d), hn::Zero(d)};
#pragma GCC unroll 2
        for (int64_t i = 1; i < count; ++i) total = P::combine(total, term(i));
        finish(total, pixel, lane);
      }
    }
  }

  const Tile& tile_;
  const SweepShape& shape_;
  int64_t pixels_;
  Range sources_;  ///< The pixels under windows_.
  int64_t terms_ = 0;
  int64_t folds_left_ = 0;
  Window windows_[most_pixels];
  Term list_[most_slots];
  int64_t held_[most_slots];  ///< The row in each slot.
  P pass_;
  alignas(64) W ring_[ring_bytes / sizeof(W)];
};

template <class P>
Offer offer_pass(const Problem& problem, const char* variant) {
  using W = typename P::W;
  const auto& pooling = problem.as<Pooling>();
  const Threads& threads = *problem.device.threads;
  const Volume volume{pooling};
  const auto shape = SweepShape::plan(volume, P::is_backward, lanes<W>, lanes<W> * sizeof(W),
                                      Sweep<P>::state_bytes);
  if (!shape) return refuse("the dilated window is too wide for its buffers");
  const auto run = [&pooling, &threads, volume, shape = *shape,
                    tiles = shape->tile(volume, threads)](const RunArguments& arguments) {
    threads.for_each(tiles.count(), [&](int64_t task) HWY_ATTR {
      const Box box = tiles[task];
      const Tile tile{pooling, volume, arguments, box, round_up(length(box[lane_axis]), lanes<W>)};
      Sweep<P>{tile, shape}.run();
    });
  };
  return propose({.variant = variant,
                  .guarantees = widened_guarantees(pooling.type()),
                  .build = [run](std::span<const GpuKernel>) { return run; }});
}

template <class W>
Offer offer_for_type(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (pooling.is_backward()) {
    return pooling.mode == PoolMode::lp ? offer_pass<NormBackward<W>>(problem, "l2")
                                        : offer_pass<AverageBackward<W>>(problem, "average");
  }
  if (pooling.mode == PoolMode::average) return offer_pass<Average<W>>(problem, "average");
  if (pooling.is_max_norm()) return offer_pass<Max<W, true>>(problem, "max_norm");
  if (pooling.mode == PoolMode::lp) return offer_pass<Norm<W>>(problem, "l2");
  return pooling.has(Pooling::indices) ? offer_pass<MaxWithIndices<W>>(problem, "max,indices")
                                       : offer_pass<Max<W>>(problem, "max");
}

}  // namespace

Offer offer_own_sweep(const Problem& problem) {
  if (problem.as<Pooling>().type() != DType::f64) return offer_for_type<float>(problem);
#if HWY_HAVE_FLOAT64
  return offer_for_type<double>(problem);
#else
  return refuse("this CPU has no f64 vectors");
#endif
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(offer_own_sweep);

Offer offer_sweep(const Problem& problem) {
  constexpr int64_t exact_in_f32 = 1 << 24;
  const auto& pooling = problem.as<Pooling>();
  if (pooling.axes.size() > volume_rank) return refuse("it has at most three spatial axes");
  if (pooling.mode == PoolMode::lp && pooling.p != 2 && !pooling.is_max_norm()) {
    return refuse("p is neither 2 nor infinity");
  }
  const bool picks = pooling.mode == PoolMode::max || pooling.is_max_norm();
  if (picks && pooling.is_backward()) return refuse("the gradient goes to one tap alone");
  int64_t plane = 1;
  for (const WindowAxis& axis : pooling.axes) {
    if (picks && axis.has_empty_window()) return refuse("a window has no valid tap");
    if (pooling.is_backward() && axis.dilation > 1) return refuse("the window is dilated");
    plane *= axis.input;
  }
  const bool counts_positions =
      pooling.has(Pooling::indices) && pooling.index_kind != IndexKind::compact;
  if ((counts_positions ? plane : pooling.window_taps()) > exact_in_f32) {
    return refuse("it counts only up to 2^24");
  }
  return HWY_DYNAMIC_DISPATCH(offer_own_sweep)(problem);
}

}  // namespace sailfin::impl::cpu
#endif
