// A block's tile of sums, multiplied with ordinary arithmetic.
#pragma once

#include "convolution/gemm.cuh"

namespace sf {

/// A thread holds sums[i][j], for row_of(i) and column_of(j). Its columns come in runs of adjacent
/// ones. Across is as in gemm.hpp.
template <class Element, int Rows, int Columns, bool Across>
class ScalarTile {
  static constexpr int threads_across = least(8, Columns / 4);
  static constexpr int threads_down = tiled_threads / threads_across;

 public:
  using T = Element;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int own_rows = Rows / threads_down;
  static constexpr int own_columns = Columns / threads_across;
  static constexpr int run = least(granule<T>, own_columns);

  static SF_DEVICE int row_of(int i) {
    return Across ? (i / row_run * threads_down + down()) * row_run + i % row_run
                  : i * threads_down + down();
  }
  static SF_DEVICE int column_of(int j) { return column_for(across(), j); }

  /// Unless Across, columns are staged in an order that spares the banks.
  static SF_DEVICE int column_in_line(int line) {
    return column_for(line % threads_across, line / threads_across);
  }

  /// Adds one stage.
  SF_DEVICE void multiply(const char* left, const char* right) {
    if constexpr (Across) {
      SF_UNROLL_BY(4)
      for (int k = 0; k < depth; ++k) multiply_line(left + k * left_line, right + k * right_line);
    } else {
      SF_UNROLL_BY(own_rows * own_columns > 64 ? 1 : 2)
      for (int k = 0; k < depth; k += run_along)
        multiply_runs(left + k * sizeof(T), right + k * sizeof(T));
    }
  }

  Array<Array<Wide<T>, own_columns>, own_rows> sums{};

 private:
  static constexpr int depth = tiled_step_bytes / sizeof(T);
  static constexpr int row_run = least(granule<T>, own_rows);
  static constexpr int run_along = least(granule<T>, 4);
  static constexpr int left_line = tiled_line_bytes(Across, Rows, sizeof(T));
  static constexpr int right_line = tiled_line_bytes(Across, Columns, sizeof(T));

  static SF_DEVICE int across() { return static_cast<int>(thread_index()) % threads_across; }
  static SF_DEVICE int down() { return static_cast<int>(thread_index()) / threads_across; }
  static SF_DEVICE int column_for(int thread, int j) {
    return (j / run * threads_across + thread) * run + j % run;
  }

  template <int Lanes>
  static SF_DEVICE Array<Wide<T>, Lanes> read(const char* from) {
    // A cast straight from memory would read it byte by byte.
    const auto words = *reinterpret_cast<const Words<T, Lanes>*>(from);
    return widen(bit_cast<Pack<T, Lanes>>(words));
  }

  SF_DEVICE void multiply_line(const char* left, const char* right) {
    Array<Array<Wide<T>, row_run>, own_rows / row_run> a;
    SF_UNROLL
    for (int i = 0; i < own_rows; i += row_run)
      a[i / row_run] = read<row_run>(left + row_of(i) * sizeof(T));
    SF_UNROLL
    for (int j = 0; j < own_columns; j += run) {
      const auto b = read<run>(right + column_of(j) * sizeof(T));
      SF_UNROLL
      for (int i = 0; i < own_rows; ++i) {
        SF_UNROLL
        for (int lane = 0; lane < run; ++lane) {
          sums[i][j + lane] = multiply_add(a[i / row_run][i % row_run], b[lane], sums[i][j + lane]);
        }
      }
    }
  }

  SF_DEVICE void multiply_runs(const char* left, const char* right) {
    Array<Array<Wide<T>, run_along>, own_rows> a;
    SF_UNROLL
    for (int i = 0; i < own_rows; ++i) a[i] = read<run_along>(left + row_of(i) * left_line);
    SF_UNROLL
    for (int j = 0; j < own_columns; ++j) {
      const auto b = read<run_along>(right + (j * threads_across + across()) * right_line);
      SF_UNROLL
      for (int k = 0; k < run_along; ++k) {
        SF_UNROLL
        for (int i = 0; i < own_rows; ++i) sums[i][j] = multiply_add(a[i][k], b[k], sums[i][j]);
      }
    }
  }
};

}  // namespace sf
