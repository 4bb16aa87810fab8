// Wgrad as a GEMM: rows are a tap's channels, columns are filters, and the sum runs over
// one split of the pixels. Neighbouring taps along a row can read one load, shifted by a few lines.
#include "convolution/hopper/pipeline.cuh"
#include "convolution/repair.cuh"

namespace sf {

/// If Planar, the window has one tap and both tensors have planes.
template <class T, int Warpgroups, int Slabs, int Columns, bool Planar>
class WgradGemm {
  static constexpr int tile_slabs = Warpgroups * Slabs;
  static constexpr int column_blocks = (Columns + line_halves - 1) / line_halves;
  static constexpr u32 y_bytes = column_blocks * slab_bytes;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  using Budget = Registers<Warpgroups, Slabs * Columns / 2>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit WgradGemm(const WgradArguments& a)
      : a_{a},
        lane_{static_cast<int>(thread_index()) % 32},
        split_{static_cast<int>(block_index())} {
    tile_blocks_ = divide(tile_slabs, a.shifts);
    first_block_ = peel(split_, a.row_tiles) * tile_blocks_;
    column_ = peel(split_, a.column_tiles) * Columns;
    group_ = peel(split_, a.groups);
    begin_ = split_ * a.split_steps;
    end_ = least(begin_ + a.split_steps, a.steps);
  }

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    if (lane_ == 0) {
      if (warp == 0) ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 1) tma_prefetch_map(&a_.x);
      if (warp == 2) tma_prefetch_map(&a_.y);
    }
    barrier();
    await_earlier_kernels();
    if (warp < 4 * Warpgroups) {
      Budget::take();
      compute(warp / 4, warp % 4);
    } else {
      Budget::give();
      if (warp == 4 * Warpgroups) load();
    }
  }

 private:
  SF_DEVICE Ring ring(bool filling) const {
    const u32 base = shared_address(shared_memory());
    return {base, base + hopper_header_bytes,
            y_bytes + tile_blocks_ * aligned_lines(a_.block_bytes), static_cast<u32>(a_.slots),
            filling};
  }

  /// Each lane asks for one block of every step: first the filters', then the channels'.
  SF_DEVICE void load() const {
    const int blocks = least(tile_blocks_, a_.blocks - first_block_);
    const bool is_x = lane_ >= column_blocks;
    int channel = group_ * a_.group_filters + column_ + lane_ * line_halves;
    u32 offset = lane_ * slab_bytes;
    Array<int, 3> tap{};
    if (is_x) {
      int block = first_block_ + lane_ - column_blocks;
      channel = group_ * a_.group_channels + peel(block, a_.chunks) * line_halves;
      offset = y_bytes + (lane_ - column_blocks) * aligned_lines(a_.block_bytes);
      SF_UNROLL
      for (int i = 2; i >= 0; --i) tap[i] = peel(block, a_.window[i]) * a_.dilations[i];
    }
    Ring slots = ring(true);
    SF_UNROLL_BY(1)
    for (int step = begin_; step < end_; ++step, slots.advance()) {
      const StreamPlace place{a_.stream, step * slab_lines};
      if (lane_ == 0) slots.expect(y_bytes + blocks * a_.block_bytes);
      warp_barrier();
      if (lane_ >= column_blocks + blocks) continue;
      const TensorMap& map = is_x ? a_.x : a_.y;
      if constexpr (Planar) {
        load_planes(slots.data() + offset, slots.filled(), map, channel, place);
      } else {
        load_pixels(slots.data() + offset, slots.filled(), map, a_.stream.axes, channel,
                    is_x ? place.corner(a_.stream) : place, tap);
      }
    }
  }

  SF_DEVICE void compute(int warpgroup, int warp) const {
    Array<u32, Slabs> offsets;
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      int block = warpgroup * Slabs + slab;
      const int shift = peel(block, a_.shifts);
      offsets[slab] =
          y_bytes + block * aligned_lines(a_.block_bytes) + shift * a_.dilations[2] * line_bytes;
    }
    Ring slots = ring(false);
    Sums sums{};
    pin(sums);
    u32 used = 0;
    SF_UNROLL_BY(1)
    for (int step = begin_; step < end_; ++step, slots.advance()) {
      slots.await_filled();
      const u64 right = describe_lines(slots.data(), slab_bytes);
      begin_multiplies();
      SF_UNROLL
      for (int k = 0; k < slab_lines / 16; ++k) {
        SF_UNROLL
        for (int slab = 0; slab < Slabs; ++slab) {
          const u64 left = describe_lines(slots.data() + offsets[slab], slab_bytes);
          const int along = k * (Planar ? 32 : 16 * line_bytes) / 16;
          multiply<T, !Planar, !Planar, Columns / 2>(&sums[slab][0], left + along, right + along);
        }
      }
      commit_multiplies();
      await_multiplies<1>();
      mbarrier_arrive(used, used != 0 && lane_ == 0);
      used = slots.emptied();
    }
    await_multiplies<0>();
    pin(sums);
    bool has_nan = false;
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      const Rows rows = rows_of(warpgroup * Slabs + slab, warp);
      if (!rows.exist) continue;
      a_.rounds ? store<T>(sums[slab], rows) : store<float>(sums[slab], rows);
      if (a_.repairs) has_nan |= is_nan(total_of(sums[slab]));
    }
    if (a_.repairs && ballot(has_nan) != 0) repair(warpgroup, warp);
  }

  /// A thread's part of a slab. Sum i is at column_of(i) and row_of(i) from its first.
  struct Rows {
    bool exist;
    int tap;
    int channel;
    int filter;
    int filters;  ///< How many exist from there on.
    i64 offset;
  };

  static SF_DEVICE int column_of(int i) { return i / 4 * 8 + i % 2; }
  static SF_DEVICE int row_of(int i) { return i / 2 % 2 * 8; }

  SF_DEVICE Rows rows_of(int slab, int warp) const {
    const int shift = peel(slab, a_.shifts);
    int block = first_block_ + slab;
    const bool exist = block < a_.blocks;
    const int channel = peel(block, a_.chunks) * line_halves + warp * 16 + lane_ / 4;
    const int tap = block * static_cast<int>(a_.shifts.value) + shift;
    const int column = column_ + lane_ % 4 * 2;
    const int filter = group_ * a_.group_filters + column;
    const i64 line = (split_ * a_.groups.value * a_.group_filters + filter) * a_.taps + tap;
    return {exist, tap, channel, filter, a_.group_filters - column, line * a_.pitch + channel};
  }

  SF_DEVICE bool has(const Rows& rows, int i) const {
    return column_of(i) < rows.filters && rows.channel + row_of(i) < a_.pitch;
  }

  SF_DEVICE int filter_step() const { return a_.taps * a_.pitch; }

  template <class Stored>
  SF_DEVICE void store(const Array<float, Columns / 2>& sums, const Rows& rows) const {
    Stored* const to = static_cast<Stored*>(a_.sums) + rows.offset;
    const int step = filter_step();
    SF_UNROLL
    for (int i = 0; i < Columns / 2; ++i) {
      if (has(rows, i)) to[column_of(i) * step + row_of(i)] = narrow<Stored, 1>({sums[i]})[0];
    }
  }

  static SF_DEVICE float total_of(const Array<float, Columns / 2>& sums) {
    Array<float, 4> totals{};
    SF_UNROLL
    for (int i = 0; i < Columns / 2; ++i) totals[i % 4] += sums[i];
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
  }

  /// From what the warp has stored, since by now the sums need no registers.
  SF_DEVICE void repair(int warpgroup, int warp) const {
    WeightRepair<T> repaired{a_.formula};
    SF_UNROLL_BY(1)
    for (int number = 0; number < Slabs * Columns / 2; ++number) {
      const Rows rows = rows_of(warpgroup * Slabs + number / (Columns / 2), warp);
      const int i = number % (Columns / 2);
      const i64 offset = rows.offset + column_of(i) * filter_step() + row_of(i);
      T* const rounded = static_cast<T*>(a_.sums) + offset;
      float* const whole = static_cast<float*>(a_.sums) + offset;
      const float sum = !rows.exist || !has(rows, i) ? 0 : a_.rounds ? widen(*rounded) : *whole;
      const float value =
          repaired(sum, true, rows.filter + column_of(i), rows.channel + row_of(i), rows.tap);
      if (!is_nan(sum)) continue;
      if (a_.rounds) *rounded = narrow<T, 1>({value})[0];
      if (!a_.rounds) *whole = value;
    }
  }

  const WgradArguments& a_;
  int lane_;
  int split_;
  int tile_blocks_;
  int first_block_;
  int column_;
  int group_;
  int begin_;
  int end_;
};

template <class Gemm>
SF_KERNEL(Gemm::threads)
void hopper_wgrad(const SF_GRID_CONSTANT WgradArguments a) {
  Gemm{a}.run();
}

}  // namespace sf
