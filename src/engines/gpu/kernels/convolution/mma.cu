// The kernels of tiled.cu on the tensor cores of any NVIDIA GPU from sm_80 on. f32 is multiplied as
// TF32.
#include "convolution/tiled.cu"

namespace sf {

/// As ScalarTile. Four warps share the tile, each as blocks of 16 rows by 8 columns.
template <class Element, int Rows, int Columns, bool Across>
class MmaTile {
  static constexpr int warps_across = Columns >= 64 ? 2 : 1;
  static constexpr int warp_rows = Rows * warps_across / 4;
  static constexpr int warp_columns = Columns / warps_across;

 public:
  using T = Element;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int own_rows = warp_rows / 8;
  static constexpr int own_columns = warp_columns / 4;
  static constexpr int run = Across ? 2 : least(granule<T>, own_columns);

  static SF_DEVICE int row_of(int i) { return first_row() + 8 * i + lane() / 4; }
  static SF_DEVICE int column_of(int j) { return first_column() + column_for(lane() % 4, j); }
  static SF_DEVICE int column_in_line(int line) {
    const int own = line % warp_columns;
    return line - own + column_for(own % 8 / 2, own / 8 * 2 + own % 2);
  }

  SF_DEVICE void multiply(const char* left, const char* right) {
    SF_UNROLL
    for (int k = 0; k < tiled_step_bytes / sizeof(T); k += 2 * granule<T>) {
      Array<Fragments, own_rows / 2> a;
      SF_UNROLL
      for (int i = 0; i < own_rows / 2; ++i) a[i] = read<Rows, true>(left, first_row() + 16 * i, k);
      SF_UNROLL
      for (int j = 0; j < own_columns; j += 4) {
        const Fragments b = read<Columns, false>(right, first_column() + 4 * j, k);
        SF_UNROLL
        for (int i = 0; i < own_rows; i += 2) {
          multiply_block(&sums[i][j], &sums[i + 1][j], a[i / 2], b[0], b[1]);
          multiply_block(&sums[i][j + 2], &sums[i + 1][j + 2], a[i / 2], b[2], b[3]);
        }
      }
    }
  }

  Array<Array<float, own_columns>, own_rows> sums{};

 private:
  using Fragments = Array<u32, 4>;

  static SF_DEVICE int lane() { return static_cast<int>(thread_index()) % 32; }
  static SF_DEVICE int warp() { return static_cast<int>(thread_index()) / 32; }
  static SF_DEVICE int first_row() { return warp() / warps_across * warp_rows; }
  static SF_DEVICE int first_column() { return warp() % warps_across * warp_columns; }
  static SF_DEVICE int column_for(int thread, int j) {
    return (j / run * 4 + thread) * run + j % run;
  }

  /// 16 rows or columns by two granules of the sum, as four fragments of 8 by one granule. The left
  /// operand's go down first, and the right one's along the sum.
  template <int Count, bool Left>
  static SF_DEVICE Fragments read(const char* stage, int first, int k) {
    constexpr int line = tiled_line_bytes(Across, Count, sizeof(T));
    const auto index_of = [&](int fragment) {
      return first + 8 * (Left ? fragment % 2 : fragment / 2);
    };
    const auto depth_of = [&](int fragment) {
      return k + granule<T> * (Left ? fragment / 2 : fragment % 2);
    };
    const int index = index_of(lane() / 8);
    const int depth = depth_of(lane() / 8);
    Fragments f;
    const auto address = [&](auto offset) {
      return shared_address(stage) + static_cast<u32>(offset);
    };
    if constexpr (!Across) {
      load_matrices<false>(f.values, address((index + lane() % 8) * line + depth * sizeof(T)));
    } else if constexpr (is_half<T>) {
      load_matrices<true>(f.values, address((depth + lane() % 8) * line + index * sizeof(T)));
    } else {
      SF_UNROLL
      for (int i = 0; i < 4; ++i) {
        f[i] = reinterpret_cast<const u32*>(stage + (depth_of(i) + lane() % 4) *
                                                        line)[index_of(i) + lane() / 4];
      }
    }
    SF_UNROLL
    for (int i = 0; i < (is_half<T> ? 0 : 4); ++i) f[i] = round_to_tf32(bit_cast<float>(f[i]));
    return f;
  }

  static SF_DEVICE void multiply_block(float* upper, float* lower, const Fragments& a, u32 b0,
                                       u32 b1) {
    float block[4] = {upper[0], upper[1], lower[0], lower[1]};
    multiply_matrices(block, a.values, b0, b1, T{});
    upper[0] = block[0];
    upper[1] = block[1];
    lower[0] = block[2];
    lower[1] = block[3];
  }
};

}  // namespace sf
