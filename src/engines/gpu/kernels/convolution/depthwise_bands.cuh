// How a thread of a depthwise kernel reads and writes its strip, a row at a time.
#pragma once

#include "chain/program.cuh"
#include "convolution/depthwise_workers.cuh"

namespace sf {

/// Some adjacent columns and rows of an image. Others read as zeros, and are not written. The first
/// column is Lead before a whole run.
template <class S, int Count, int Lead = 0>
class Band {
  using T = typename S::T;
  static constexpr int skipped = (S::run - Lead % S::run) % S::run;
  static constexpr int accesses = (skipped + Count + S::run - 1) / S::run;
  static constexpr i64 bytes = sizeof(T);
  static_assert(accesses < 64);
  using Mask = Choose<(accesses < 32), u32, u64>;
  static constexpr int width = S::lanes * S::run;

 public:
  /// As words: the compiler would take packs apart as they arrive, and so wait for them.
  using Loaded = Words<T, width>;
  using Row = Array<Loaded, accesses>;

  SF_DEVICE Band(void* start, const DepthwiseImage& image, int number, int left, int top,
                 int bottom)
      : image_{image},
        number_{number},
        left_{left - skipped},
        top_{most(top, 0)},
        rows_{most(least(bottom, image.rows) - top_, 0)},
        origin_{static_cast<char*>(start) +
                i64{left_} * (S::planar ? 1 : image.column_step) * bytes},
        columns_{accesses_before(image.columns) - accesses_before(0)},
        // The choice keeps it in a register. A constant would be fetched again for each access.
        access_step_{S::planar       ? S::run
                     : columns_ != 0 ? image.column_step
                                     : 0} {}

  SF_DEVICE Row load(int row) const {
    const Mask present = present_in(row);
    const char* const start = origin_ + offset_of_row(row);
    Row packs{};
    SF_UNROLL
    for (int i = 0; i < accesses; ++i) {
      const auto* const from = reinterpret_cast<const Loaded*>(start + offset_of(i));
      if (has(present, i)) packs[i] = S::staged ? *from : read_only(from);
    }
    return packs;
  }

  /// A sector holds several threads' channels, so each thread asks for only one of the `Own`
  /// columns that no other strip would ask for.
  template <int Own>
  SF_DEVICE void prefetch_row(int row, int channel) const {
    const int column =
        (Count - Own) / 2 + static_cast<int>(static_cast<u32>(channel) / S::lanes % Own);
    if (has(present_in(row), column)) prefetch(origin_ + offset_of(column) + offset_of_row(row));
  }

  /// Through a chain, which is not for planes.
  template <class Output>
  SF_DEVICE void store(int row, const Array<typename S::Sums, Count>& sums,
                       const Output& output) const {
    const int first = (number_ * image_.rows + row) * image_.columns + left_;
    const Mask present = present_in(row);
    Array<typename Output::Loads, Count> loads{};
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (has(present, i)) output.load(loads[i], first + i);
    }
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (has(present, i)) output.finish(loads[i], first + i, sums[i]);
    }
  }

  SF_DEVICE void store(int row, const Array<typename S::Sums, Count>& sums, NoChain) const {
    const Mask present = present_in(row);
    char* const start = origin_ + offset_of_row(row);
    SF_UNROLL
    for (int i = 0; i < accesses; ++i) {
      Array<Wide<T>, width> values;
      SF_UNROLL
      for (int j = 0; j < width; ++j) values[j] = sums[i * S::run + j / S::lanes][j % S::lanes];
      const auto pack = narrow<T, width>(values);
      if (has(present, i)) store_pack(reinterpret_cast<T*>(start + offset_of(i)), pack);
    }
  }

  static SF_DEVICE Array<typename S::Sums, Count> widened(const Row& row) {
    Array<typename S::Sums, Count> values;
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      const auto all = widen(bit_cast<Pack<T, width>>(row[(skipped + i) / S::run]));
      SF_UNROLL
      for (int j = 0; j < S::lanes; ++j) values[i][j] = all[(skipped + i) % S::run * S::lanes + j];
    }
    return values;
  }

 private:
  static SF_DEVICE bool has(Mask mask, int access) { return (mask & Mask{1} << access) != 0; }
  SF_DEVICE Mask accesses_before(int column) const {
    return (Mask{1} << least(most(column - left_, 0) / S::run, accesses)) - 1;
  }
  SF_DEVICE i64 offset_of(int access) const { return access_step_ * (access * bytes); }
  /// Unsigned, or the compiler would count rows in 64 bits.
  SF_DEVICE i64 offset_of_row(int row) const {
    return static_cast<int>(static_cast<u32>(row) * static_cast<u32>(image_.row_step)) * bytes;
  }
  SF_DEVICE Mask present_in(int row) const { return within(row - top_, rows_) ? columns_ : 0; }

  const DepthwiseImage& image_;
  int number_;
  int left_;
  int top_;
  int rows_;
  char* origin_;
  Mask columns_;  ///< Those accesses that lie in the image. One instruction makes predicates of it.
  int access_step_;
};

template <class S>
using XBand = Band<S, S::x_columns, S::pad>;

/// A strip's steps, each loaded by load(i) during the batch before its own. Registers hold too few
/// of those to cover the latency of memory, so prefetch(i) asks for some later ones.
template <int Batch, int Prefetched, class Load, class Prefetch>
class Walk {
 public:
  SF_DEVICE Walk(int begin, int end, const Load& load, const Prefetch& prefetch)
      : begin_{begin}, end_{end}, load_{load}, prefetch_{prefetch} {
    SF_UNROLL
    for (int i = 0; i < Batch; ++i) next_[i] = load(begin + i);
    SF_UNROLL
    for (int i = 0; i < Prefetched; ++i) prefetch(begin + Batch + i);
  }

  /// Calls use(i, loaded) for whole batches, and returns the next step. With no branch inside one,
  /// sums pass from row to row without a copy.
  template <class Use>
  SF_DEVICE int for_each_step(const Use& use) {
    int step = begin_;
    SF_UNROLL_BY(1)
    for (; step < end_; step += Batch) {
      const auto loaded = next_;
      SF_UNROLL
      for (int i = 0; i < Batch; ++i) {
        next_[i] = load_(step + Batch + i);
        if constexpr (Prefetched > 0) prefetch_(step + Batch + Prefetched + i);
      }
      SF_UNROLL
      for (int i = 0; i < Batch; ++i) use(step + i, loaded[i]);
    }
    return step;
  }

 private:
  int begin_;
  int end_;
  Load load_;
  Prefetch prefetch_;
  Array<decltype(load_(0)), Batch> next_;
};

template <class S, Direction D, class Load, class Prefetch>
SF_DEVICE auto start_walk(int begin, int end, const Load& load, const Prefetch& prefetch) {
  return Walk<S::ahead, S::template prefetched_steps<D>, Load, Prefetch>{begin, end, load,
                                                                         prefetch};
}

/// What a strip of y's columns and rows covers, in fprop and wgrad.
template <class S>
class Bands {
  static constexpr int step_rows = least(S::row_stride, S::window_rows);

  const DepthwiseArguments& a_;
  int end_;

  SF_DEVICE int x_row(int step) const { return step * S::row_stride - a_.pad_top; }

 public:
  SF_DEVICE Bands(const DepthwiseArguments& a, const Strip& strip)
      : a_{a},
        end_{least(strip.first_row + a.strip_rows, a.y_image.rows)},
        x{strip.x,
          a.x_image,
          strip.image,
          strip.column * S::columns * S::column_stride - a.pad_left,
          x_row(strip.first_row),
          x_row(end_ - 1) + S::window_rows},
        y{strip.y, a.y_image, strip.image, strip.column * S::columns, strip.first_row, end_} {}

  SF_DEVICE int end_step() const { return end_ + S::open_rows - 1; }
  /// The steps that meet x, and not just its padding, begin and end at these.
  SF_DEVICE int first_step_in_x() const { return a_.pad_top / S::row_stride; }
  SF_DEVICE int end_step_in_x() const {
    return least((a_.x_image.rows + a_.pad_top + S::row_stride - 1) / S::row_stride, end_step());
  }

  SF_DEVICE auto load_x(int step) const {
    Array<typename XBand<S>::Row, step_rows> rows;
    SF_UNROLL
    for (int i = 0; i < step_rows; ++i) rows[i] = x.load(x_row(step) + i);
    return rows;
  }

  SF_DEVICE void prefetch_x(int step, int channel) const {
    constexpr int own = least(S::columns * S::column_stride, S::x_columns);
    SF_UNROLL
    for (int i = 0; i < step_rows; ++i) x.template prefetch_row<own>(x_row(step) + i, channel);
  }

  XBand<S> x;
  Band<S, S::columns> y;
};

}  // namespace sf
