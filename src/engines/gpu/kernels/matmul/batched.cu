// A batch of GEMMs on the tensor cores of any NVIDIA GPU from sm_80 on, for any strides and
// alignment. f32 is multiplied as TF32.
//
// Operands pass through registers, where they may be scaled, into shared memory; the next step's
// are loaded while this one's are multiplied. The sums pass through it too, so that the epilogue's
// threads take neighbouring columns.
#include "chain/program.cuh"
#include "matmul/arguments.hpp"

namespace sf {

using BatchPlace = Array<int, matmul_batch_axes>;

SF_DEVICE i64 offset_of(const BatchPlace& place, const i64* steps) {
  i64 offset = 0;
  SF_UNROLL
  for (int i = 0; i < matmul_batch_axes; ++i) offset += place[i] * steps[i];
  return offset;
}

/// Neighbouring threads load neighbouring packs of Lanes elements: along K, or else across lines.
template <bool KMajor, int Lanes, bool Scaled>
struct MatmulForm {
  static constexpr bool is_k_major = KMajor;
  static constexpr int lanes = Lanes;
  static constexpr bool is_scaled = Scaled;
};

/// One operand's way to the tensor cores. What lies beyond it counts as zeros.
template <class T, class Shape, class Form, bool IsLeft>
class MatmulLoader {
  static constexpr MatmulTile tile = Shape::tile;
  static constexpr bool is_k_major = Form::is_k_major;
  static constexpr int size = sizeof(T);
  static constexpr int lines = IsLeft ? tile.rows : tile.columns;
  static constexpr int depth = tile.depth_bytes / size;
  static constexpr int pitch = tile.pitch(lines, is_k_major, size);
  static constexpr int across = (is_k_major ? depth : lines) / Form::lanes;
  static constexpr int down = matmul_threads / across;
  static constexpr int loads = (is_k_major ? lines : depth) / down;

 public:
  static constexpr int staged_bytes = tile.staged_bytes(lines, is_k_major, size);

  SF_DEVICE MatmulLoader(const MatmulArguments& a, const BatchPlace& batch, int first_line,
                         char* staged)
      : a_{a}, operand_{a.operands[IsLeft ? 0 : 1]}, staged_{staged} {
    const int line = first_line + (is_k_major ? outer() : inner());
    lines_left_ = operand_.lines - line;
    address_ = bit_cast<i64>(a.data[IsLeft ? 0 : 1]) +
               size * (offset_of(batch, operand_.batch_steps) + line * operand_.line_step);
  }

  SF_DEVICE void load(int first) {
    const int k = first + (is_k_major ? inner() : outer());
    const int depth_left = a_.depth - k;
    const int inner_left = is_k_major ? depth_left : lines_left_;
    outer_left_ = inner_left <= 0 ? 0 : is_k_major ? lines_left_ : depth_left;
    i64 from = address_ + size * k * operand_.depth_step;
    const i64 step = size * down * (is_k_major ? operand_.line_step : operand_.depth_step);
    SF_UNROLL
    for (int i = 0; i < loads; ++i, from += step)
      packs_[i] = load_pack<Form::lanes>(bit_cast<const T*>(from), i * down < outer_left_);
    if constexpr (Form::is_scaled) {
      const T* const scale = static_cast<const T*>(a_.scales[IsLeft ? 0 : 1]);
      scale_ = load_pack<1>(scale, scale != nullptr)[0];
    }
  }

  SF_DEVICE void stage() const {
    SF_UNROLL
    for (int i = 0; i < loads; ++i) {
      Pack<T, Form::lanes> pack = packs_[i];
      if constexpr (Form::is_scaled) {
        // An infinite scale must not turn the zeros into NaNs.
        const float scale = i * down >= outer_left_                ? 0
                            : a_.scales[IsLeft ? 0 : 1] != nullptr ? widen(scale_)
                                                                   : operand_.scale;
        auto values = widen(pack);
        SF_UNROLL
        for (float& value : values.values) value *= scale;
        pack = narrow<T, Form::lanes>(values);
      }
      store_pack(reinterpret_cast<T*>(staged_ + (outer() + i * down) * pitch) + inner(), pack);
    }
  }

  /// 16 lines by 32 bytes of K, as four 8x8 matrices. A's go down first, and B's along K.
  SF_DEVICE Array<u32, 4> fragments(int line, int slice) const {
    const auto lane = static_cast<int>(thread_index() % 32);
    const auto line_of = [&](int matrix) { return line + 8 * (IsLeft ? matrix % 2 : matrix / 2); };
    const auto half_of = [&](int matrix) { return 2 * slice + (IsLeft ? matrix / 2 : matrix % 2); };
    Array<u32, 4> words;
    if constexpr (is_k_major) {
      load_matrices<false>(
          words.values, staged_ + (line_of(lane / 8) + lane % 8) * pitch + 16 * half_of(lane / 8));
    } else if constexpr (is_half<T>) {
      load_matrices<true>(words.values, staged_ + (8 * half_of(lane / 8) + lane % 8) * pitch +
                                            size * line_of(lane / 8));
    } else {
      // ldmatrix cannot transpose f32.
      SF_UNROLL
      for (int i = 0; i < 4; ++i) {
        words[i] = reinterpret_cast<const u32*>(staged_ + (4 * half_of(i) + lane % 4) *
                                                              pitch)[line_of(i) + lane / 4];
      }
    }
    if constexpr (!is_half<T>) {
      SF_UNROLL
      for (u32& word : words.values) word = round_to_tf32(bit_cast<float>(word));
    }
    return words;
  }

 private:
  static SF_DEVICE int inner() { return static_cast<int>(thread_index() % across) * Form::lanes; }
  static SF_DEVICE int outer() { return static_cast<int>(thread_index() / across); }

  const MatmulArguments& a_;
  const MatmulOperand& operand_;
  char* staged_;
  int lines_left_;
  i64 address_;  ///< From a pointer, the compiler would work out each load's anew.
  int outer_left_ = 0;
  T scale_{};
  Array<Pack<T, Form::lanes>, loads> packs_;
};

/// A warp's part of the tile, over its slices of K.
template <class T, class Shape>
class MatmulSums {
  static constexpr MatmulTile tile = Shape::tile;
  static constexpr int warps_down = tile.warps_down();
  static constexpr int slices = tile.slices();
  static constexpr int pitch = tile.sums_pitch();
  static constexpr int tile_rows = tile.rows;
  static constexpr int rows = tile.rows / warps_down;
  static constexpr int columns = tile.columns / 2;
  static constexpr int step_slices = tile.depth_bytes / 32;

 public:
  template <class Left, class Right>
  SF_DEVICE void multiply(const Left& left, const Right& right) {
    SF_UNROLL
    for (int first = 0; first < step_slices; first += slices) {
      Array<Array<u32, 4>, rows / 16> a;
      SF_UNROLL
      for (int i = 0; i < rows / 16; ++i) a[i] = left.fragments(row() + 16 * i, first + slice());
      SF_UNROLL
      for (int j = 0; j < columns / 8; j += 2) {
        const auto b = right.fragments(column() + 8 * j, first + slice());
        SF_UNROLL
        for (int i = 0; i < rows / 16; ++i) {
          multiply_matrices(sums_[i][j], a[i].values, b[0], b[1], T{});
          multiply_matrices(sums_[i][j + 1], a[i].values, b[2], b[3], T{});
        }
      }
    }
  }

  SF_DEVICE void stage() const {
    const auto lane = static_cast<int>(thread_index() % 32);
    float* const own = at(slice(), row() + lane / 4, column() + lane % 4 * 2);
    SF_UNROLL
    for (int i = 0; i < rows / 8; ++i) {
      SF_UNROLL
      for (int j = 0; j < columns / 8; ++j) {
        const float* const pair = sums_[i / 2][j] + i % 2 * 2;
        store_pack(own + 8 * (i * pitch + j), Pack<float, 2>{{pair[0], pair[1]}});
      }
    }
  }

  /// Once every warp's are staged.
  template <int Lanes>
  static SF_DEVICE Array<float, Lanes> total(int row, int column) {
    const auto of = [&](int slice) {
      using Staged = Words<float, Lanes>;
      return bit_cast<Array<float, Lanes>>(*reinterpret_cast<Staged*>(at(slice, row, column)));
    };
    Array<float, Lanes> total = of(0);
    SF_UNROLL
    for (int slice = 1; slice < slices; ++slice) {
      const Array<float, Lanes> more = of(slice);
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i) total[i] += more[i];
    }
    return total;
  }

 private:
  static SF_DEVICE int warp() { return static_cast<int>(thread_index() / 32); }
  static SF_DEVICE int column() { return warp() % 2 * columns; }
  static SF_DEVICE int row() { return warp() / 2 % warps_down * rows; }
  static SF_DEVICE int slice() { return slices == 1 ? 0 : warp() / 2 / warps_down; }
  static SF_DEVICE float* at(int slice, int row, int column) {
    return reinterpret_cast<float*>(shared_memory()) + ((slice * tile_rows + row) * pitch + column);
  }

  float sums_[rows / 16][columns / 8][4] = {};
};

/// Where a thread is in each of the chain's operands.
struct MatmulPlace {
  static constexpr int lane = 0;

  SF_DEVICE void go_down(const MatmulArguments& a, int rows) {
    SF_UNROLL
    for (int i = 0; i < matmul_chain_operands; ++i)
      starts[i] += rows * a.chain_steps[i][matmul_batch_axes];
  }
  SF_DEVICE i64 start(int slot) const { return starts[slot]; }

  Array<i64, matmul_chain_operands> starts;
};

template <int Rows, int Columns, int DepthBytes>
struct MatmulShape {
  static constexpr MatmulTile tile{Rows, Columns, DepthBytes};
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int depth_bytes = DepthBytes;
};

/// A thread stays with the same columns, and loads what a few rows need before it finishes them.
template <class Shape, class After, int Lanes>
class MatmulEpilogue {
  using Runner = typename After::template On<Lanes>;
  static constexpr int across = Shape::columns / Lanes;
  static constexpr int down = matmul_threads / across;
  static constexpr int together = least(Shape::rows / down, 8 / Lanes);

 public:
  SF_DEVICE void find(const MatmulArguments& a, const BatchPlace& batch, int first_row,
                      int first_column) {
    const bool has_column = first_column + column() < a.operands[1].lines;
    rows_ = has_column ? least(Shape::rows, a.operands[0].lines - first_row) : 0;
    SF_UNROLL
    for (int i = 0; i < matmul_chain_operands; ++i) {
      place_.starts[i] = offset_of(batch, a.chain_steps[i]) +
                         (first_row + own_row()) * a.chain_steps[i][matmul_batch_axes] +
                         (first_column + column()) * a.chain.lane_steps[i];
    }
  }

  template <class Sums>
  SF_DEVICE void run(const MatmulArguments& a) {
    Runner runner;
    runner.prepare(a.chain, place_);
    SF_UNROLL_BY(1)
    for (int row = own_row(); row < rows_; row += together * down) {
      Array<typename Runner::Loads, together> loads{};
      Array<Array<float, Lanes>, together> totals;
      MatmulPlace ahead = place_;
      SF_UNROLL
      for (int i = 0; i < together; ++i, ahead.go_down(a, down)) {
        if (row + i * down < rows_) Runner::load(loads[i], a.chain, ahead);
        totals[i] = Sums::template total<Lanes>(row + i * down, column());
      }
      SF_UNROLL
      for (int i = 0; i < together; ++i, place_.go_down(a, down)) {
        if (row + i * down < rows_) runner.finish(loads[i], a.chain, place_, totals[i]);
      }
    }
  }

 private:
  static SF_DEVICE int column() { return static_cast<int>(thread_index() % across) * Lanes; }
  static SF_DEVICE int own_row() { return static_cast<int>(thread_index() / across); }

  int rows_ = 0;
  MatmulPlace place_{};
};

template <class T, class Shape, class LeftForm, class RightForm, int Lanes, class After>
SF_KERNEL(matmul_threads, 2)
void batched_gemm(const MatmulArguments a) {
  using Left = MatmulLoader<T, Shape, LeftForm, true>;
  using Sums = MatmulSums<T, Shape>;
  constexpr int step = Shape::depth_bytes / sizeof(T);
  auto block = static_cast<int>(block_index());
  const int first_column = peel(block, a.column_tiles) * Shape::columns;
  const int first_row = peel(block, a.row_tiles) * Shape::rows;
  BatchPlace batch;
  SF_UNROLL
  for (int i = 0; i < matmul_batch_axes; ++i) batch[i] = peel(block, a.batch[i]);
  Left left{a, batch, first_row, shared_memory()};
  MatmulLoader<T, Shape, RightForm, false> right{a, batch, first_column,
                                                 shared_memory() + Left::staged_bytes};
  Sums sums;
  MatmulEpilogue<Shape, After, Lanes> epilogue;

  SF_UNROLL_BY(1)
  for (int next = 0;; next += step) {
    // Outside the loop, the compiler would leave all the addresses until after the wait.
    if (next == 0) {
      epilogue.find(a, batch, first_row, first_column);
      await_earlier_kernels();
    }
    if (next < a.depth) {
      left.load(next);
      right.load(next);
    }
    if (next > 0) {
      sums.multiply(left, right);
      barrier();
    }
    if (next >= a.depth) break;
    left.stage();
    right.stage();
    barrier();
  }
  sums.stage();
  barrier();
  epilogue.template run<Sums>(a);
}

}  // namespace sf
