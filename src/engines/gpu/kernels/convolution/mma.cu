// The kernels of tiled.cu on the tensor cores of any NVIDIA GPU from sm_80 on. f32 is multiplied as
// TF32.
#include "convolution/tiled.cu"

namespace sf {

/// As ScalarTile. Each warp has a part of the tile, as blocks of 16 rows by 8 columns. It takes K
/// in slices of two granules, and reads each slice while it multiplies the one before, even across
/// a step's barrier.
template <class Shape>
class MmaTile : public Shape {
  static constexpr int warps_across = mma_warps_across(Shape::rows, Shape::columns);
  static constexpr int warp_rows = Shape::rows * warps_across / (Shape::threads / 32);
  static constexpr int warp_columns = Shape::columns / warps_across;

 public:
  using T = typename Shape::T;
  /// ldmatrix cannot transpose f32. Its plain loads give a lane pairs of adjacent rows.
  static constexpr bool reads_words = Shape::across && !is_half<T>;
  static constexpr u32 swizzle_unit = reads_words ? 2 * granule_bytes : granule_bytes;
  using Left = StageLayout<Shape, Shape::rows, swizzle_unit>;
  using Right = StageLayout<Shape, Shape::columns, swizzle_unit>;
  static constexpr int own_rows = warp_rows / 8;
  static constexpr int own_columns = warp_columns / 4;
  static constexpr int row_sharers = 4;
  static constexpr int column_sharers = 8;
  static constexpr int resident = tiled_resident_blocks(Shape::rows, Shape::columns);
  static constexpr int row_run = reads_words ? 2 : 1;
  static constexpr int run = Shape::across ? 2 : least(granule<T>, own_columns);

  static SF_DEVICE int row_of(int i) {
    return first_row() + spread<row_run, column_sharers>(lane() / 4, i);
  }
  static SF_DEVICE int column_of(int j) { return first_column() + spread<run, 4>(lane() % 4, j); }
  static SF_DEVICE int column_in_line(u32 line) {
    const u32 own = line % warp_columns;
    return line - own + spread<run, 4>(own % 8 / 2, own / 8 * 2 + own % 2);
  }

  template <class Copy>
  SF_DEVICE void multiply(const char* stage, const Copy& copy) {
    constexpr int slices = Shape::step_bytes / slice_bytes;
    SF_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      const auto left = read<Left, own_rows / 2, true>(stage, first_row(), slice);
      const auto right =
          read<Right, own_columns / 4, false>(stage + Shape::left_bytes, first_column(), slice);
      copy(slice, slices);
      drain();
      left_ = left;
      right_ = right;
    }
  }

  /// Multiplies the slice that was read last.
  SF_DEVICE void drain() {
    round(left_);
    round(right_);
    SF_UNROLL
    for (int j = 0; j < own_columns; j += 2) {
      SF_UNROLL
      for (int i = 0; i < own_rows; i += 2) {
        float block[4] = {sums[i][j], sums[i][j + 1], sums[i + 1][j], sums[i + 1][j + 1]};
        multiply_matrices(block, left_[i / 2].values, right_[j / 4][j % 4],
                          right_[j / 4][j % 4 + 1], T{});
        SF_UNROLL
        for (int n = 0; n < 4; ++n) sums[i + n / 2][j + n % 2] = block[n];
      }
    }
  }

  Array<Array<float, own_columns>, own_rows> sums{};

 private:
  static constexpr int slice_bytes = 2 * granule_bytes;

  /// 16 rows or columns by a slice, as four fragments of 8 by one granule. The left operand's go
  /// down first, and the right one's along K.
  using Fragments = Array<u32, 4>;

  static SF_DEVICE u32 lane() { return thread_index() % 32; }
  static SF_DEVICE u32 first_row() { return thread_index() / 32 / warps_across * warp_rows; }
  static SF_DEVICE u32 first_column() { return thread_index() / 32 % warps_across * warp_columns; }

  template <class Layout, int Count, bool IsLeft>
  static SF_DEVICE Array<Fragments, Count> read(const char* operand, u32 first, int slice) {
    Array<Fragments, Count> all;
    if constexpr (reads_words) {
      constexpr int pack = IsLeft ? row_run : 1;
      SF_UNROLL
      for (int half = 0; half < 2; ++half) {
        // Any order of K will do, and in this one no two lanes meet in a bank.
        const u32 place = Layout::at(lane() % 4 * 2, (first + lane() / 4 * pack) * 4);
        SF_UNROLL
        for (int i = 0; i < 2 * Count; i += pack) {
          const auto words = *reinterpret_cast<const Words<T, pack>*>(
              Layout::moved(operand, place, 8 * slice + half, 8 * i * 4));
          SF_UNROLL
          for (int n = 0; n < pack; ++n)
            all[i / 2][IsLeft ? 2 * half + n : i % 2 * 2 + half] = words[n];
        }
      }
    } else {
      const u32 index = first + (IsLeft ? lane() / 8 % 2 : lane() / 16) * 8;
      const u32 half = IsLeft ? lane() / 16 : lane() / 8 % 2;
      const u32 place = Shape::across ? Layout::at(8 * half + lane() % 8, index * sizeof(T))
                                      : Layout::at(index + lane() % 8, half * granule_bytes);
      SF_UNROLL
      for (int i = 0; i < Count; ++i) {
        const char* const own = Shape::across
                                    ? Layout::moved(operand, place, 16 * slice, 16 * i * sizeof(T))
                                    : Layout::moved(operand, place, 16 * i, slice * slice_bytes);
        load_matrices<Shape::across>(all[i].values, own);
      }
    }
    return all;
  }

  template <int Count>
  static SF_DEVICE void round(Array<Fragments, Count>& all) {
    SF_UNROLL
    for (int i = 0; i < (is_half<T> ? 0 : 4 * Count); ++i)
      all[i / 4][i % 4] = round_to_tf32(bit_cast<float>(all[i / 4][i % 4]));
  }

  Array<Fragments, own_rows / 2> left_{};
  Array<Fragments, own_columns / 4> right_{};
};

}  // namespace sf
