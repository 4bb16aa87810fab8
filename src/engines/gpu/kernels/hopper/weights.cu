// Wgrad as a matrix product: rows are a tap's channels, columns are filters, and the sum runs over
// one share of the pixels. Neighbouring taps along a row can read one load, shifted by a few lines.
#include "hopper/pipeline.cuh"
#include "hopper/wgmma.cuh"
#include "pack.cuh"

namespace sf {

/// If Planar, the window has one tap and both tensors have planes.
template <class T, int Warpgroups, int Slabs, int Columns, bool Planar>
class WeightProduct {
  static constexpr int tile_slabs = Warpgroups * Slabs;
  static constexpr int column_blocks = (Columns + line_halves - 1) / line_halves;
  static constexpr u32 narrow_bytes = column_blocks * slab_bytes;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  using Budget = Registers<Warpgroups, Slabs * Columns / 2>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit WeightProduct(const WeightArguments& a)
      : a_{a},
        lane_{static_cast<int>(thread_index()) % 32},
        share_{static_cast<int>(block_index())} {
    tile_blocks_ = divide(tile_slabs, a.shifts);
    first_block_ = peel(share_, a.row_tiles) * tile_blocks_;
    column_ = peel(share_, a.column_tiles) * Columns;
    group_ = peel(share_, a.groups);
    begin_ = share_ * a.share_steps;
    end_ = least(begin_ + a.share_steps, a.steps);
  }

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    if (lane_ == 0) {
      if (warp == 0) ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 1) prefetch_map(a_.wide);
      if (warp == 2) prefetch_map(a_.narrow);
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
            narrow_bytes + tile_blocks_ * aligned_lines(a_.block_bytes), static_cast<u32>(a_.slots),
            filling};
  }

  /// Each lane asks for one block of every step: first the filters', then the channels'.
  SF_DEVICE void load() const {
    const int blocks = least(tile_blocks_, a_.blocks - first_block_);
    const bool is_wide = lane_ >= column_blocks;
    int channel = group_ * a_.group_filters + column_ + lane_ * line_halves;
    u32 offset = lane_ * slab_bytes;
    Array<int, 3> tap{};
    if (is_wide) {
      int block = first_block_ + lane_ - column_blocks;
      channel = group_ * a_.group_channels + peel(block, a_.chunks) * line_halves;
      offset = narrow_bytes + (lane_ - column_blocks) * aligned_lines(a_.block_bytes);
      SF_UNROLL
      for (int i = 2; i >= 0; --i) tap[i] = peel(block, a_.window[i]) * a_.dilations[i];
    }
    Ring slots = ring(true);
    SF_UNROLL_BY(1)
    for (int step = begin_; step < end_; ++step, slots.advance()) {
      const StreamPlace place{a_.stream, step * slab_lines};
      if (lane_ == 0) slots.expect(narrow_bytes + blocks * a_.block_bytes);
      __syncwarp();
      if (lane_ >= column_blocks + blocks) continue;
      const TensorMap& map = is_wide ? a_.wide : a_.narrow;
      if constexpr (Planar) {
        load_planes(slots.data() + offset, slots.filled(), map, channel, place);
      } else {
        load_pixels(slots.data() + offset, slots.filled(), map, a_.stream.axes, channel,
                    is_wide ? place.corner(a_.stream) : place, tap);
      }
    }
  }

  SF_DEVICE void compute(int warpgroup, int warp) const {
    Array<u32, Slabs> offsets;
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      int block = warpgroup * Slabs + slab;
      const int shift = peel(block, a_.shifts);
      offsets[slab] = narrow_bytes + block * aligned_lines(a_.block_bytes) +
                      shift * a_.dilations[2] * line_bytes;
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
      arrive(used, used != 0 && lane_ == 0);
      used = slots.emptied();
    }
    await_multiplies<0>();
    pin(sums);
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      const int number = warpgroup * Slabs + slab;
      a_.rounds ? store<T>(sums[slab], number, warp) : store<float>(sums[slab], number, warp);
    }
  }

  template <class Stored>
  SF_DEVICE void store(const Array<float, Columns / 2>& sums, int slab, int warp) const {
    const int shift = peel(slab, a_.shifts);
    int block = first_block_ + slab;
    if (block >= a_.blocks) return;
    const int channel = peel(block, a_.chunks) * line_halves + warp * 16 + lane_ / 4;
    const int tap = block * static_cast<int>(a_.shifts.value) + shift;
    const int filter = group_ * a_.group_filters + column_;
    const int count = a_.group_filters - column_ - lane_ % 4 * 2;
    const int filter_step = a_.taps * a_.pitch;
    Stored* const to =
        static_cast<Stored*>(a_.sums) +
        (share_ * a_.groups.value * a_.group_filters + filter + lane_ % 4 * 2) * filter_step +
        tap * a_.pitch + channel;
    SF_UNROLL
    for (int i = 0; i < Columns / 2; ++i) {
      const int column = i / 4 * 8 + i % 2;
      const int row = i / 2 % 2 * 8;
      if (column < count && channel + row < a_.pitch)
        to[column * filter_step + row] = narrow<Stored, 1>({sums[i]})[0];
    }
  }

  const WeightArguments& a_;
  int lane_;
  int share_;
  int tile_blocks_;
  int first_block_;
  int column_;
  int group_;
  int begin_;
  int end_;
};

template <class Product>
SF_KERNEL(Product::threads)
void hopper_weights(const __grid_constant__ WeightArguments a) {
  Product{a}.run();
}

}  // namespace sf
