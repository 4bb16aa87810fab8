// A block's tile of sums, multiplied with ordinary arithmetic.
#pragma once

#include "convolution/tiled/pipeline.cuh"

namespace sf {

/// A thread holds sums[i][j], for row_of(i) and column_of(j), and so many `row_sharers` beside it
/// have the same rows. Its columns come in runs of adjacent ones, and if Across so do its rows.
template <class Shape>
class ScalarTile : public Shape {
 public:
  using T = typename Shape::T;
  /// If Across, all lanes read from one line at a time.
  using Left = StageLayout<Shape, Shape::rows, Shape::across ? 0 : granule_bytes>;
  using Right = StageLayout<Shape, Shape::columns, Shape::across ? 0 : granule_bytes>;
  static constexpr int row_sharers = least(8, Shape::columns / 4);
  static constexpr int column_sharers = Shape::threads / row_sharers;
  /// Blocks that the compiler must find registers for.
  static constexpr int resident = 1;
  static constexpr int own_rows = Shape::rows * row_sharers / Shape::threads;
  static constexpr int own_columns = Shape::columns / row_sharers;
  static constexpr int row_run = Shape::across ? least(granule<T>, own_rows) : 1;
  static constexpr int run = least(granule<T>, own_columns);

  static SF_DEVICE int row_of(int i) { return spread<row_run, column_sharers>(down(), i); }
  static SF_DEVICE int column_of(int j) { return spread<run, row_sharers>(along(), j); }

  /// Unless Across, columns are staged in an order that spares the banks. It permutes the bits.
  static SF_DEVICE int column_in_line(u32 line) {
    return spread<run, row_sharers>(line % row_sharers, line / row_sharers);
  }

  /// Adds one stage, and calls copy(part, parts) for every part.
  template <class Copy>
  SF_DEVICE void multiply(const char* stage, const Copy& copy) {
    copy(0, 1);
    if constexpr (Shape::across) {
      SF_UNROLL_BY(8)
      for (int k = 0; k < Shape::depth; ++k) multiply_line(stage, k);
    } else {
      SF_UNROLL_BY(own_rows * own_columns > 64 ? 1 : 2)
      for (int k = 0; k < Shape::depth; k += run_along) multiply_runs(stage, k * sizeof(T));
    }
  }

  /// Completes the sums, after the last stage.
  SF_DEVICE void drain() {}

  Array<Array<Wide<T>, own_columns>, own_rows> sums{};

 private:
  static constexpr int run_along = least(granule<T>, 4);

  static SF_DEVICE u32 along() { return thread_index() % row_sharers; }
  static SF_DEVICE u32 down() { return thread_index() / row_sharers; }

  template <int Lanes>
  static SF_DEVICE Array<Wide<T>, Lanes> read(const char* from) {
    // A cast straight from memory would read it byte by byte.
    const auto words = *reinterpret_cast<const Words<T, Lanes>*>(from);
    return widen(bit_cast<Pack<T, Lanes>>(words));
  }

  SF_DEVICE void multiply_line(const char* stage, int k) {
    const u32 left = Left::at(0, row_of(0) * sizeof(T));
    const u32 right = Right::at(0, column_of(0) * sizeof(T));
    Array<Array<Wide<T>, row_run>, own_rows / row_run> a;
    SF_UNROLL
    for (int i = 0; i < own_rows; i += row_run)
      a[i / row_run] = read<row_run>(Left::moved(stage, left, k, i * column_sharers * sizeof(T)));
    SF_UNROLL
    for (int j = 0; j < own_columns; j += run) {
      const auto b =
          read<run>(Right::moved(stage + Shape::left_bytes, right, k, j * row_sharers * sizeof(T)));
      SF_UNROLL
      for (int i = 0; i < own_rows; ++i) {
        SF_UNROLL
        for (int lane = 0; lane < run; ++lane) {
          sums[i][j + lane] = multiply_add(a[i / row_run][i % row_run], b[lane], sums[i][j + lane]);
        }
      }
    }
  }

  SF_DEVICE void multiply_runs(const char* stage, u32 byte) {
    Array<Array<Wide<T>, run_along>, own_rows> a;
    SF_UNROLL
    for (int i = 0; i < own_rows; ++i)
      a[i] = read<run_along>(Left::moved(stage, Left::at(down(), 0), i * column_sharers, byte));
    SF_UNROLL
    for (int j = 0; j < own_columns; ++j) {
      const int line = j * row_sharers;
      const auto b = read<run_along>(Right::moved(
          stage + Shape::left_bytes, Right::at(along() + line % 8, 0), line / 8 * 8, byte));
      SF_UNROLL
      for (int k = 0; k < run_along; ++k) {
        SF_UNROLL
        for (int i = 0; i < own_rows; ++i) sums[i][j] = multiply_add(a[i][k], b[k], sums[i][j]);
      }
    }
  }
};

}  // namespace sf
