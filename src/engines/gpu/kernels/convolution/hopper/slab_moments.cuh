// How one warp takes the moments of a staged piece's columns. `rows` has a bit for each that
// counts.
#pragma once

#include "chain/reductions.cuh"
#include "convolution/hopper/pipeline.cuh"

namespace sf {

struct NoMoments {};

/// A lane has one word of each line.
template <class T>
struct ScalarMoments {
  static constexpr int own = 4 / sizeof(T);

  static SF_DEVICE int column(int lane, int i) { return lane * own + i; }

  template <int Columns>
  static SF_DEVICE Moments<float, own> of(const char* lines, u64 rows, int lane) {
    constexpr int batch = 16;
    const auto word = [&](const char* from, int row) {
      return *reinterpret_cast<const u32*>(from + row * line_bytes +
                                           (lane * 4 ^ row % 8 * granule_bytes));
    };
    const auto values = [](u32 bits) { return widen(bit_cast<Pack<T, own>>(bits)); };
    // A row that does not exist counts as one at the origin, which adds nothing.
    const u32 origin = rows != 0 ? word(lines, lowest_bit(rows)) : 0;
    OpenMoments<float, own> open{.origin = values(origin)};
    SF_UNROLL_BY(1)
    for (int first = 0; first < slab_lines; first += batch) {
      const auto exist = static_cast<u32>(rows >> first);
      SF_UNROLL
      for (int i = 0; i < batch; ++i)
        open.add(0, values((exist >> i & 1) != 0 ? word(lines + first * line_bytes, i) : origin),
                 false);
    }
    open.count = count_bits(rows);
    return open.closed();
  }
};

/// Tensor cores multiply the piece by itself and by ones. With so few digits, values that lie
/// close together have exact sums of squares, and so need no origin. It is for bf16 with short
/// sums, since it is quicker but holds up the GEMM.
struct MatrixMoments {
  static constexpr int own = 2;

  static SF_DEVICE int column(int lane, int i) { return lane + 32 * i; }

  template <int Columns>
  static SF_DEVICE Moments<float, own> of(const char* lines, u64 rows, int lane) {
    Array<u32, 8> masks;
    SF_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 pair = static_cast<u32>(rows >> lane % 4 * 2 >> 8 * i);
      masks[i] = ((pair & 1) | (pair & 2) << 15) * 0xFFFFU;
    }
    Moments<float, own> moments{static_cast<float>(count_bits(rows)), {}, {}};
    const float share = reciprocal(most(moments.count, 1.0F));
    SF_UNROLL_BY(1)
    for (int half = 0; half < own && 32 * half < Columns; ++half) {
      float sum = 0;
      float squares = 0;
      SF_UNROLL
      for (int i = 0; i < 4 && 8 * i < Columns; ++i) {
        const Array<float, 4> products =
            multiplied(shared_address(lines), 4 * half + i, masks, lane);
        const bool is_odd = lane / 4 % 2 != 0;
        const int diagonal = lane % 8 * 4 + lane % 8 / 2;
        const float its_squares = shuffle(is_odd ? products[1] : products[0], diagonal);
        const float its_sum = shuffle(is_odd ? products[3] : products[2], diagonal);
        squares = lane / 8 == i ? its_squares : squares;
        sum = lane / 8 == i ? its_sum : sum;
      }
      // Both products cancel without being rounded.
      const float square = sum * sum;
      const float spread =
          multiply_add(moments.count, squares, -square) - multiply_add(sum, sum, -square);
      const float mean = sum * share;
      moments.mean[1] = multiply_add(multiply_add(-mean, moments.count, sum), share, mean);
      moments.squares[1] = most(spread * share, 0.0F);
      if (half > 0) break;
      moments.mean[0] = moments.mean[1];
      moments.squares[0] = moments.squares[1];
    }
    return moments;
  }

 private:
  /// For a granule's 8 columns: their products with each other, above their sums.
  static SF_DEVICE Array<float, 4> multiplied(u32 lines, int granule_number,
                                              const Array<u32, 8>& masks, int lane) {
    constexpr u32 ones = 0x3F803F80U;
    Array<u32[4], 2> x;
    SF_UNROLL
    for (int i = 0; i < 2; ++i) {
      load_matrices<true>(
          x[i], lines + (32 * i + lane) * line_bytes + (granule_number ^ lane % 8) * granule_bytes);
    }
    Array<float, 4> products{};
    SF_UNROLL
    for (int i = 0; i < 8; i += 2) {
      const u32 first = x[i / 4][i % 4] & masks[i];
      const u32 second = x[i / 4][i % 4 + 1] & masks[i + 1];
      multiply_matrices(products.values, {first, ones, second, ones}, first, second, bf16{});
    }
    return products;
  }
};

}  // namespace sf
