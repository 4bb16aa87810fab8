// The gradient of padding: each element of dx is the sum of its copies in dy.
#include "engines/cpu/resampling/families.hpp"
#include "engines/cpu/resampling/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/resampling/fold.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/resampling/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using Axes = ResampledAxes<sf::PadMap>;

/// Elements in a tile's row.
constexpr int64_t row_room = 4096;

template <class T>
class Tile {
 public:
  using W = Wide<T>;

  Tile(const Axes& axes, const Box& box)
      : axes_{&axes},
        box_{box},
        cursor_{axes, box[row_axis].begin},
        channels_{length(box[inner_axis])},
        shift_{axes[column_axis].map.origin - axes[column_axis].map.first} {
    const sf::PadMap& map = axes[column_axis].map;
    const auto [first, end] = box[column_axis];
    body_.begin = std::clamp<int64_t>(std::max<int64_t>(map.first, -shift_), first, end);
    body_.end = std::clamp<int64_t>(std::min<int64_t>(map.first + map.kept, map.output - shift_),
                                    body_.begin, end);
    // These have only their own place, and in a long signal they are nearly all.
    const Range plain{std::max<int64_t>(body_.begin, map.first + map.margin),
                      std::min<int64_t>(body_.end, map.first + map.kept - map.margin)};
    for (int64_t column = first; column < end; ++column) {
      if (column == plain.begin && plain.end > plain.begin) column = plain.end - 1;
      if (map.copies(column).count > (column >= body_.begin && column < body_.end ? 1 : 0))
        edges_[edge_count_++] = static_cast<std::uint16_t>(column - first);
    }
  }

  void run(const T* dy, T* dx) {
    const auto& inner = (*axes_)[inner_axis];
    const auto& across = (*axes_)[column_axis];
    const Range columns = box_[column_axis];
    dy += box_[inner_axis].begin * inner.from;
    dx += columns.begin * across.to + box_[inner_axis].begin * inner.to;
    const bool is_dense = across.from == channels_ && across.to == channels_ &&
                          (channels_ == 1 || (inner.from == 1 && inner.to == 1)) &&
                          length(body_) == length(columns);
    const T* slice = only_copy(slice_axis, axes_->size(), dy);
    for (int64_t row = box_[row_axis].begin; row < box_[row_axis].end; ++row) {
      const T* from =
          is_dense && slice != nullptr ? only_copy(row_axis, slice_axis, slice) : nullptr;
      from != nullptr ? copy_row(from, dx + cursor_.to()) : sum_row(dy, dx + cursor_.to());
      if (!cursor_.advance()) slice = only_copy(slice_axis, axes_->size(), dy);
    }
  }

 private:
  /// Of the current row, along those axes. Null unless there is just one.
  const T* only_copy(std::size_t begin, std::size_t end, const T* from) const {
    for (std::size_t i = begin; i < end; ++i) {
      const sf::Copies copies = (*axes_)[i].map.copies(cursor_[i]);
      if (copies.count != 1) return nullptr;
      from += copies[0] * (*axes_)[i].from;
    }
    return from;
  }

  /// Most of it needs no arithmetic.
  void copy_row(const T* from, T* to) {
    copy_run(from + (body_.begin + shift_) * channels_, length(body_) * channels_, to);
    const RowPart pixel{1, channels_, channels_, 1};
    for (const int64_t edge : std::span{edges_}.first(edge_count_)) {
      const sf::Copies copies = (*axes_)[column_axis].map.copies(body_.begin + edge);
      if (channels_ == 1) {
        W sum = 0;
        for (int64_t k = 0; k < copies.count; ++k) sum += static_cast<W>(from[copies[k]]);
        store(Rows<T>::d, hn::Set(Rows<T>::d, sum), to + edge, 1);
        continue;
      }
      RowSum<T> sum{pixel, sums_.data()};
      for (int64_t k = 0; k < copies.count; ++k) sum.add(from + copies[k] * channels_, 1);
      sum.finish();
      Rows<T>::write(sums_.data(), pixel, to + edge * channels_);
    }
  }

  void sum_row(const T* dy, T* to) {
    const Range columns = box_[column_axis];
    std::fill(sums_at(columns.begin), sums_at(body_.begin), W{});
    std::fill(sums_at(body_.end), sums_at(columns.end), W{});
    has_sums_ = false;
    add_rows(axes_->size() - 1, dy);
    if (!has_sums_) std::fill(sums_at(body_.begin), sums_at(body_.end), W{});
    Rows<T>::write(sums_.data(),
                   {length(columns), channels_, (*axes_)[column_axis].to, (*axes_)[inner_axis].to},
                   to);
  }

  W* sums_at(int64_t column) {
    return sums_.data() + (column - box_[column_axis].begin) * channels_;
  }

  /// All that copy the current row, along this axis and those inside it.
  void add_rows(std::size_t axis, const T* from) {  // NOLINT(misc-no-recursion)
    if (axis == column_axis) return add_row(from);
    const ResampledAxis<sf::PadMap>& along = (*axes_)[axis];
    if (along.is_copied) return add_rows(axis - 1, from + cursor_[axis] * along.from);
    const sf::Copies copies = along.map.copies(cursor_[axis]);
    for (int64_t k = 0; k < copies.count; ++k) add_rows(axis - 1, from + copies[k] * along.from);
  }

  void add_row(const T* row) {
    const auto& across = (*axes_)[column_axis];
    const auto add = [&](int64_t copy, int64_t column, int64_t count, bool adds) HWY_ATTR {
      const Term<T, W> term{row + copy * across.from, 1};
      Rows<T>::read({&term, 1}, {count, channels_, across.from, (*axes_)[inner_axis].from}, adds,
                    sums_at(column));
    };
    add(body_.begin + shift_, body_.begin, length(body_), std::exchange(has_sums_, true));
    for (const int64_t edge : std::span{edges_}.first(edge_count_)) {
      const int64_t column = box_[column_axis].begin + edge;
      const sf::Copies copies = across.map.copies(column);
      for (int64_t k = 0; k < copies.count; ++k) {
        if (copies[k] == column + shift_) continue;
        if (channels_ > 1) {
          add(copies[k], column, 1, true);
        } else {
          *sums_at(column) += static_cast<W>(row[copies[k] * across.from]);
        }
      }
    }
  }

  const Axes* axes_;
  Box box_;
  RowCursor<sf::PadMap> cursor_;
  int64_t channels_;
  int64_t shift_;  ///< From a column of dx to its own place in dy.
  Range body_{};   ///< The columns that have such a place.
  bool has_sums_ = false;
  std::size_t edge_count_ = 0;
  std::array<std::uint16_t, row_room> edges_;  ///< The columns that have other copies.
  HWY_ALIGN std::array<W, row_room> sums_;
};

template <class T>
Offer propose_fold(const Padding& padding, const Threads& threads) {
  const Axes axes = resampled_axes(padding);
  const int64_t channels = std::min(axes[inner_axis].extent, row_room);
  const Tiling tiles = tiles_of(axes, threads, row_room / channels, channels, 2);
  const auto run = [&threads, axes, tiles](const RunArguments& arguments) {
    threads.for_each(tiles.count(), [&](int64_t task) {
      Tile<T>{axes, tiles[task]}.run(
          static_cast<const T*>(arguments.ports[Resampling::source_port]),
          static_cast<T*>(arguments.ports[Resampling::result_port]));
    });
  };
  return propose({.guarantees = widened_guarantees(padding.type()),
                  .host_bytes = sizeof run,
                  .build = [run](std::span<const GpuKernel>) { return run; }});
}

}  // namespace

Offer offer_fold(const Padding& padding, const Threads& threads) {
#if HWY_HAVE_FLOAT64
  if (padding.type() == DType::f64) return propose_fold<double>(padding, threads);
#endif
  if (padding.type() == DType::f16) return propose_fold<Half>(padding, threads);
  if (padding.type() == DType::bf16) return propose_fold<BFloat>(padding, threads);
  if (padding.type() == DType::f32) return propose_fold<float>(padding, threads);
  return refuse("this CPU has no f64 vectors");
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(offer_fold);

Offer offer_padding_backward(const Problem& problem) {
  if (problem.as<Padding>().only_moves()) return refuse("it only crops");
  if (auto small = small_planes(problem.as<Padding>(), *problem.device.threads))
    return propose(std::move(*small));
  return HWY_DYNAMIC_DISPATCH(offer_fold)(problem.as<Padding>(), *problem.device.threads);
}

}  // namespace sailfin::impl::cpu
#endif
