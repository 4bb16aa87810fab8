// C = A B^T for problems so small that latency is all: one launch, for any strides and alignment.
//
// A block starts every load of a small tile's factors at once, and passes them through shared
// memory. Its threads then split K into slices, whose sums are added in a fixed order.
#include "chain/program.cuh"
#include "convolution/skinny.hpp"
#include "team.cuh"

namespace sf {

SF_DEVICE int offset_along(const SkinnyAxis& axis, const Divider& plane, int i) {
  return i * axis.step + divide(i, plane) * axis.leap;
}

/// A thread's part in staging a factor: every so many elements of one line. What lies beyond the
/// factor repeats its edge, which costs less than a predicate and reaches no result.
template <class T, bool DepthLeaps>
class SkinnyLoader {
  static constexpr int loads = skinny_loads<sizeof(T)>;

 public:
  SF_DEVICE SkinnyLoader(const SkinnyArguments& a, int which, int tile)
      : a_{a}, f_{a.factors[which]} {
    const auto thread = static_cast<int>(thread_index());
    const int line = thread >> f_.line_shift & ((1 << f_.tile_bits) - 1);
    number_ = (tile << f_.tile_bits) + line;
    first_ = thread >> f_.depth_shift & (f_.depth_threads - 1);
    line_ = offset_along(f_.lines, a.plane, least(number_, f_.lines.extent - 1));
    data_ = static_cast<const T*>(a.factor_data[which]);
    staged_ = reinterpret_cast<T*>(shared_memory()) + (f_.staged_offset + first_ * f_.pitch + line);
  }

  SF_DEVICE void load() {
    for_each_load([&](int i) {
      const int k = least(first_ + i * f_.depth_threads, f_.depth.extent - 1);
      const int along = DepthLeaps ? offset_along(f_.depth, a_.plane, k) : k * f_.depth.step;
      values_[i] = read_only(data_ + (line_ + along));
    });
  }

  SF_DEVICE void stage() const {
    for_each_load([&](int i) { staged_[i * f_.staged_step] = values_[i]; });
  }

  /// In the line after the factor's last.
  SF_DEVICE void stage_ones() const {
    if (number_ != f_.lines.extent) return;
    SF_UNROLL_BY(1)
    for (int k = first_; k < f_.depth.extent; k += f_.depth_threads)
      staged_[(k - first_) * f_.pitch] = narrow<T, 1>({1})[0];
  }

 private:
  template <class Visit>
  SF_DEVICE void for_each_load(const Visit& visit) const {
    SF_UNROLL
    for (int i = 0; i < loads; ++i) {
      if (i % skinny_batch == 0 && i > 0 && i >= f_.loads) break;
      visit(i);
    }
  }

  const SkinnyArguments& a_;
  const SkinnyFactor& f_;
  int number_;
  int first_;
  int line_;
  const T* data_;
  T* staged_;
  Array<T, loads> values_;
};

/// A thread's columns of the result. What they need is loaded early, beside the factors.
template <class T, class Result, class After>
class SkinnyOutput {
  using Sums = Array<Wide<T>, skinny_side>;

 public:
  SF_DEVICE SkinnyOutput(const SkinnyArguments& a, int first)
      : a_{a},
        first_{first},
        count_{a.factors[1].lines.extent - first},
        chains_{{chain(0), chain(1), chain(2), chain(3)}} {
    if (a.bias == nullptr) return;
    SF_UNROLL
    for (int j = 0; j < skinny_side; ++j)
      bias_[j] = widen(read_only(static_cast<const T*>(a.bias) + readable(j) * a.bias_step));
  }

  SF_DEVICE void store(int row, Sums sums) const {
    sums = AddLanes{}.merge(sums, bias_);
    if constexpr (!same_type<After, NoChain>) {
      Array<typename ChannelOutput<After, 1>::Loads, skinny_side> loads{};
      SF_UNROLL
      for (int j = 0; j < skinny_side; ++j) {
        if (j < count_) chains_[j].load(loads[j], row);
      }
      SF_UNROLL
      for (int j = 0; j < skinny_side; ++j) {
        if (j < count_) chains_[j].finish(loads[j], row, {sums[j]});
      }
    } else if (a_.stores_packs && count_ >= skinny_side) {
      Result* const to = static_cast<Result*>(a_.result) + (offset_of(row) + first_);
      if (a_.accumulate)
        sums = AddLanes{}.merge(sums, widen(*reinterpret_cast<Pack<Result, skinny_side>*>(to)));
      store_pack(to, narrow<Result, skinny_side>(sums));
    } else {
      SF_UNROLL
      for (int j = 0; j < skinny_side; ++j) {
        if (j >= count_ + (a_.row_sums != nullptr ? 1 : 0)) break;
        Result* const to = j < count_ ? static_cast<Result*>(a_.result) +
                                            (offset_of(row) + (first_ + j) * a_.column_step)
                                      : static_cast<Result*>(a_.row_sums) + row * a_.bias_step;
        store_pack(to, narrow<Result, 1>({a_.accumulate ? sums[j] + widen(*to) : sums[j]}));
      }
    }
  }

 private:
  SF_DEVICE int readable(int j) const { return j < count_ ? first_ + j : 0; }
  SF_DEVICE auto chain(int j) const { return output_for<After, 1>(a_.epilogue, readable(j)); }
  SF_DEVICE int offset_of(int row) const { return offset_along(a_.result_rows, a_.plane, row); }

  const SkinnyArguments& a_;
  int first_;
  int count_;  ///< From the first to the result's last.
  Array<Choose<same_type<After, NoChain>, NoChain, ChannelOutput<After, 1>>, skinny_side> chains_;
  Sums bias_{};
};

template <class T, class Result, bool DepthLeaps, class After>
SF_KERNEL(skinny_threads)
void skinny_gemm(const SkinnyArguments a) {
  using Sums = Array<Wide<T>, skinny_side>;
  const SkinnyFactor& left = a.factors[0];
  const SkinnyFactor& right = a.factors[1];
  const auto thread = static_cast<int>(thread_index());
  const auto threads = static_cast<int>(block_threads());
  auto row_tile = static_cast<int>(block_index());
  const int column_tile = peel(row_tile, a.column_tiles);
  SkinnyLoader<T, DepthLeaps> left_loader{a, 0, row_tile};
  SkinnyLoader<T, DepthLeaps> right_loader{a, 1, column_tile};

  // Threads count the tile's squares across, then down, and then the slices.
  const int across_bits = right.tile_bits - skinny_side_bits;
  const int square_bits = across_bits + left.tile_bits - skinny_side_bits;
  const int squares = 1 << square_bits;
  const int slices = 1 << a.slice_bits;
  const int column = (thread & ((1 << across_bits) - 1)) * skinny_side;
  const auto row_of = [&](int of) { return ((of & (squares - 1)) >> across_bits) * skinny_side; };

  await_earlier_kernels();
  left_loader.load();
  right_loader.load();
  const SkinnyOutput<T, Result, After> output{a, (column_tile << right.tile_bits) + column};
  left_loader.stage();
  right_loader.stage();
  // A further column of C then has A's row sums.
  if (a.row_sums != nullptr) right_loader.stage_ones();
  barrier();

  const int slice = thread >> square_bits;
  const auto staged = [&](const SkinnyFactor& factor, int line) {
    return (factor.staged_offset + slice * factor.pitch + line) * static_cast<int>(sizeof(T));
  };
  const auto read = [&](int& byte, const SkinnyFactor& factor) {
    const auto side = *reinterpret_cast<const Words<T, skinny_side>*>(shared_memory() + byte);
    byte += slices * factor.pitch * static_cast<int>(sizeof(T));
    return widen(bit_cast<Pack<T, skinny_side>>(side));
  };
  int next_down = staged(left, row_of(thread));
  int next_across = staged(right, column);
  Array<Sums, skinny_side> sums{};
  SF_UNROLL_BY(4)
  for (int count = (left.depth.extent - slice + slices - 1) >> a.slice_bits; count > 0; --count) {
    const Sums down = read(next_down, left);
    const Sums across = read(next_across, right);
    SF_UNROLL
    for (int i = 0; i < skinny_side; ++i) {
      SF_UNROLL
      for (int j = 0; j < skinny_side; ++j)
        sums[i][j] = multiply_add(down[i], across[j], sums[i][j]);
    }
  }
  barrier();

  using Partial = Pack<Wide<T>, skinny_side>;
  auto* const partials = reinterpret_cast<Partial*>(shared_memory());
  SF_UNROLL
  for (int i = 0; i < skinny_side; ++i) partials[i * threads + thread] = bit_cast<Partial>(sums[i]);
  barrier();

  // At least 32 threads take each row of the squares. They keep their columns.
  const int team_bits = most(square_bits, 5);
  SF_UNROLL_BY(1)
  for (int item = thread; item < skinny_side << team_bits; item += threads) {
    const int i = item >> team_bits;
    const int member = item - (i << team_bits);
    Sums total{};
    SF_UNROLL_BY(4)
    for (int other = member; other < threads; other += 1 << team_bits)
      total = AddLanes{}.merge(total, widen(partials[i * threads + other]));
    SF_UNROLL_BY(1)
    for (int half = 16; half >= squares; half /= 2) {
      auto words = bit_cast<Array<u32, sizeof(Sums) / 4>>(total);
      SF_UNROLL
      for (u32& word : words.values) word = shuffle_xor(word, half);
      total = AddLanes{}.merge(total, bit_cast<Sums>(words));
    }
    const int row = (row_tile << left.tile_bits) + row_of(member) + i;
    if (member < squares && row < left.lines.extent) output.store(row, total);
  }
}

}  // namespace sf
