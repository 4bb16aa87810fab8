// Wgrad as a GEMM: rows are a tap's channels, columns are filters, and the sum runs over
// one split of the pixels. Neighbouring taps along a row can read one load, shifted by a few lines.
#include "convolution/hopper/wgrad_sums.cuh"

namespace sf {

/// A launch may have fewer Warpgroups. If Planar, the window has one tap and both tensors have
/// planes.
template <class T, int Warpgroups, int Slabs, int Columns, bool Planar>
class WgradGemm {
  static constexpr int column_blocks = (Columns + line_halves - 1) / line_halves;
  static constexpr int y_line = Columns <= line_halves / 2 && !Planar ? line_bytes / 2 : line_bytes;
  static constexpr u32 y_bytes = column_blocks * slab_lines * y_line;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  using Budget = Registers<Warpgroups, Slabs * Columns / 2>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit WgradGemm(const WgradArguments& a)
      : a_{a}, tile_{a, Columns}, lane_{static_cast<int>(thread_index()) % 32} {}

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    if (warp == 0) {
      ring(false).prepare(lane_, 1, 4 * a_.warpgroups * sharers());
      fence_for_bulk_stores();
    }
    if (warp == 1 && lane_ == 0) tma_prefetch_map(&a_.x);
    if (warp == 2 && lane_ == 0) tma_prefetch_map(&a_.y);
    meet(sharers() > 1);
    await_earlier_kernels();
    // All meet when the ring is free, when it holds the sums, and when no other block needs this
    // one.
    const bool adds_up = a_.cluster_splits.value > 1;
    if (warp < 4 * a_.warpgroups) {
      Budget::take();
      const WgradSums<T, Slabs, Columns> staged{a_, tile_};
      Sums sums{};
      compute(sums, warp / 4);
      meet(sharers() > 1);
      staged.stage(sums);
      adds_up ? cluster_barrier() : meet(false);
      staged.store();
      if (adds_up) meet(true);
    } else {
      Budget::give();
      load(warp % 4);
      meet(sharers() > 1);
      adds_up ? cluster_barrier() : meet(false);
      if (adds_up) meet(true);
    }
  }

 private:
  SF_DEVICE int sharers() const {
    return static_cast<int>(a_.cluster_rows.value) * static_cast<int>(a_.cluster_columns.value);
  }

  SF_DEVICE Ring ring(bool filling) const {
    const u32 base = shared_address(shared_memory());
    return {base, base + hopper_header_bytes,
            y_bytes + a_.tile_blocks * aligned_lines(a_.block_bytes), static_cast<u32>(a_.slots),
            filling};
  }

  /// A step takes a warp longer to ask for than to multiply, so the warps take turns. Each lane
  /// asks for one block: first the filters', then the channels'. Blocks that share a tensor take
  /// turns too.
  SF_DEVICE void load(int warp) const {
    // With more, one could be a whole turn of the ring ahead of another.
    const int warps = least(a_.slots, 4);
    if (warp >= warps) return;
    const int blocks = least(a_.tile_blocks, a_.blocks - tile_.first_block);
    const bool is_x = lane_ >= column_blocks;
    const u16 sharing = (is_x ? a_.cluster_columns : a_.cluster_rows).value > 1 ? both_blocks : 0;
    int channel = tile_.group * a_.group_filters + tile_.column + lane_ * line_halves;
    u32 offset = lane_ * slab_bytes;
    Array<int, 3> tap{};
    if (is_x) {
      int block = tile_.first_block + lane_ - column_blocks;
      channel = tile_.group * a_.group_channels + peel(block, a_.chunks) * (a_.x_line / 2);
      offset = y_bytes + (lane_ - column_blocks) * aligned_lines(a_.block_bytes);
      SF_UNROLL
      for (int i = 2; i >= 0; --i) tap[i] = peel(block, a_.window[i]) * a_.dilations[i];
    }
    Ring slots = ring(true);
    slots.advance(warp);
    SF_UNROLL_BY(1)
    for (int step = tile_.begin + warp; step < tile_.end; step += warps, slots.advance(warps)) {
      const StreamPlace place{a_.stream, step * slab_lines};
      if (lane_ == 0) slots.expect(y_bytes + blocks * a_.block_bytes);
      warp_barrier();
      const bool is_others = sharing != 0 && (lane_ + step + tile_.rank) % 2 != 0;
      if (lane_ >= column_blocks + blocks || is_others) continue;
      const TensorMap& map = is_x ? a_.x : a_.y;
      const u32 to = slots.data() + offset;
      if constexpr (Planar) {
        load_planes(to, slots.filled(), map, channel, place, sharing);
      } else if (a_.is_flat) {
        tma_load(to, slots.filled(), &map, {{channel, step * slab_lines, 0, 0}}, sharing);
      } else {
        load_pixels(to, slots.filled(), map, a_.stream.axes, channel,
                    is_x ? place.corner(a_.stream) : place, tap, sharing);
      }
    }
  }

  /// Within a slot.
  SF_DEVICE u32 unit_offset(int unit) const {
    const int shift = peel(unit, a_.shifts);
    return y_bytes + unit * aligned_lines(a_.block_bytes) + shift * a_.dilations[2] * a_.x_line;
  }

  /// For the slot that would start at 0.
  SF_DEVICE u64 describe_slab(int slab) const {
    if (Planar || a_.x_line == line_bytes) return describe_lines(unit_offset(slab), slab_bytes);
    const u32 first = unit_offset(2 * slab);
    return describe_lines<line_bytes / 2>(first, unit_offset(2 * slab + 1) - first);
  }

  SF_DEVICE void compute(Sums& sums, int warpgroup) const {
    Array<u64, Slabs> lefts;
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) lefts[slab] = describe_slab(warpgroup * Slabs + slab);
    Release release{sharers() > 1, tile_.rank};
    Ring slots = ring(false);
    pin(sums);
    SF_UNROLL_BY(1)
    for (int step = tile_.begin; step < tile_.end; ++step, slots.advance()) {
      slots.await_filled();
      const u64 right = describe_lines<y_line>(slots.data(), slab_bytes);
      begin_multiplies();
      SF_UNROLL
      for (int k = 0; k < slab_lines / 16; ++k) {
        SF_UNROLL
        for (int slab = 0; slab < Slabs; ++slab) {
          multiply<T, !Planar, !Planar, Columns / 2>(
              &sums[slab][0], moved(lefts[slab], slots.data() + k * (Planar ? 32 : 16 * a_.x_line)),
              right + k * (Planar ? 32 : 16 * y_line) / 16);
        }
      }
      commit_multiplies();
      await_multiplies<1>();
      release(slots.emptied());
    }
    await_multiplies<0>();
    pin(sums);
  }

  const WgradArguments& a_;
  WgradTile tile_;
  int lane_;
};

template <class Gemm>
SF_KERNEL(Gemm::threads)
void hopper_wgrad(const SF_GRID_CONSTANT WgradArguments a) {
  Gemm{a}.run();
}

}  // namespace sf
