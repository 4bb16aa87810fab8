// Fprop and dgrad as a GEMM: rows are pixels, and columns the result's channels.
//
// Blocks stay resident. In the last warpgroup, one warp asks TMA for pixels and
// weights, and the others carry finished results from shared to global memory, so that the
// remaining warpgroups do little but multiply. A chain is too much work for so few warps, so
// those that multiply run it.
#include "convolution/hopper/chained_result.cuh"
#include "convolution/repair.cuh"

namespace sf {

/// Sums that are added to the result are partial too, but have only one split.
SF_DEVICE bool splits_sums(const PixelArguments& a) { return a.problem.splits.value > 1; }

/// What a block does of one tile's sum, in units of which a tile has as many as there are blocks.
///
/// Blocks take whole tiles in turn, unless K is split. Then it is stream-K: each takes an equal run
/// of all tiles' units, and the one that ends a tile also writes zeros for any splits that are
/// left.
struct Portion {
  static SF_DEVICE Portion first(const PixelArguments& a) {
    return of_tile(a, splits_sums(a) ? divide(start(a), a.blocks) : block());
  }

  SF_DEVICE Portion next(const PixelArguments& a) const {
    if (end == blocks(a) && split + 1 < a.problem.splits.value) return {tile, split + 1, end, end};
    return of_tile(a, tile + (splits_sums(a) ? 1 : blocks(a)));
  }

  int tile;
  int split;
  int begin;
  int end;  ///< Not above 0 once the block has finished.

 private:
  static SF_DEVICE int block() { return static_cast<int>(block_index()); }
  static SF_DEVICE int blocks(const PixelArguments& a) { return static_cast<int>(a.blocks.value); }
  static SF_DEVICE int tiles(const PixelArguments& a) { return static_cast<int>(a.tiles.value); }
  static SF_DEVICE int start(const PixelArguments& a) { return block() * tiles(a); }

  static SF_DEVICE Portion of_tile(const PixelArguments& a, int tile) {
    if (!splits_sums(a)) return {tile, 0, 0, tile < tiles(a) ? blocks(a) : 0};
    const int ahead = start(a) - tile * blocks(a);
    return {tile, block() - divide(tile * blocks(a), a.tiles), most(ahead, 0),
            least(ahead + tiles(a), blocks(a))};
  }
};

/// Each warpgroup has Slabs of pixels by all Columns. Depth is how many quarters of a line hold
/// channels. Dgrad may read the weights Across their lines. Diagonal weights are zero outside
/// blocks of 16. A Planar source has planes, and the window one tap. It Repairs if the weights have
/// fillers.
template <class T, int Warpgroups, int Slabs, int Columns, int Depth, bool Across, bool Diagonal,
          bool Planar, bool Repairs, class After>
class PixelGemm {
  static constexpr int rows = Warpgroups * Slabs * slab_lines;
  static constexpr int line_elements = line_bytes / sizeof(T);
  static constexpr int column_blocks = (Columns + line_elements - 1) / line_elements;
  /// TMA is slow to fill lines with zeros, so few channels get short ones.
  static constexpr int source_line = Depth <= 2 && !Across && !Planar ? line_bytes / 2 : line_bytes;
  static constexpr u32 weight_bytes = Across ? column_blocks * slab_bytes : Columns * source_line;
  static constexpr bool takes_moments = same_type<After, TakeMoments>;
  static constexpr bool is_chained = !same_type<After, NoChain> && !takes_moments;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  using Budget = Registers<Warpgroups, Slabs * Columns / 2, is_chained, takes_moments>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit PixelGemm(const PixelArguments& a)
      : a_{a},
        p_{a.problem},
        base_{shared_address(shared_memory())},
        lane_{static_cast<int>(thread_index()) % 32} {}

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    if (lane_ == 0) {
      if (warp == 0) source_ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 1) weight_ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 2) tma_prefetch_map(&a_.source);
      if (warp == 3) tma_prefetch_map(&a_.weights);
      if (within(warp - 4, Warpgroups)) staging_ring(warp - 4, false).prepare(4, 1);
    }
    barrier();
    await_earlier_kernels();
    if (warp < 4 * Warpgroups) {
      Budget::take();
      compute(warp / 4, warp % 4);
    } else {
      Budget::give();
      const int role = warp - 4 * Warpgroups;
      if (role == 3 && lane_ == 0) load();
      if (!is_chained && !p_.partial && role < Warpgroups) drain(role);
    }
  }

 private:
  using Staged = StagedResult<T, Slabs, Columns, Budget::scarce || takes_moments, takes_moments>;

  /// What one split loads for one phase.
  struct Pass : Phase {
    SF_DEVICE Pass(const PixelArguments& a, const Portion& portion, int flat)
        : Phase{a.problem, flat} {
      const int across = taps[2].count;
      const int loads = taps[0].count * taps[1].count * (a.shifts ? least(across, 1) : across) *
                        static_cast<int>(a.chunks.value);
      begin = splits_sums(a) ? divide(loads * portion.begin, a.blocks) : 0;
      end = splits_sums(a) ? divide(loads * portion.end, a.blocks) : loads;
      shifts = a.shifts ? across : 1;
    }

    int begin;  ///< Among the loads of pixels.
    int end;
    int shifts;  ///< Taps for each of those.
  };

  SF_DEVICE Ring source_ring(bool filling) const {
    return {base_, base_ + hopper_header_bytes, aligned_lines(a_.source_bytes),
            static_cast<u32>(a_.source_slots), filling};
  }
  SF_DEVICE Ring weight_ring(bool filling) const {
    return {base_ + most_stages * Ring::barrier_bytes, source_ring(false).end(), weight_bytes,
            static_cast<u32>(a_.weight_slots), filling};
  }
  SF_DEVICE Ring staging_ring(int warpgroup, bool filling) const {
    const auto slots = static_cast<u32>(a_.staging_slots);
    return {base_ + (2 * most_stages + warpgroup * slots) * Ring::barrier_bytes,
            weight_ring(false).end() + warpgroup * slots * slab_bytes, slab_bytes, slots, filling};
  }

  /// Calls visit(item, phase) for all of this block's work.
  template <class Visit>
  SF_DEVICE void for_each_phase(const Visit& visit) const {
    for (Portion portion = Portion::first(a_); portion.end > 0; portion = portion.next(a_)) {
      const Item item{p_, portion.tile, portion.split, rows, Columns};
      for (int i = 0; i < p_.phases; ++i) visit(item, Pass{a_, portion, i});
    }
  }

  SF_DEVICE void load() const {
    Ring sources = source_ring(true);
    Ring weights = weight_ring(true);
    int unfilled = a_.weight_slots;
    for_each_phase([&](const Item& item, const Pass& phase) {
      if (phase.begin == phase.end) return;
      const StreamPlace corner = StreamPlace{p_.stream, item.first_row}.corner(p_.stream);
      const Array<int, 3> counts{
          {phase.taps[0].count, phase.taps[1].count, a_.shifts ? 1 : phase.taps[2].count}};
      // Taps are innermost: neighbouring ones read much the same lines, which are then still
      // cached.
      int chunk = phase.begin;
      Array<int, 3> tap{};
      SF_UNROLL
      for (int i = 2; i >= 0; --i) {
        if (chunk == 0) break;
        tap[i] = chunk % counts[i];
        chunk /= counts[i];
      }

      SF_UNROLL_BY(1)
      for (int step = phase.begin; step < phase.end; ++step) {
        Array<int, 3> offsets;
        int weight_tap = 0;
        SF_UNROLL
        for (int i = 0; i < 3; ++i) {
          offsets[i] = phase.taps[i].first_offset + tap[i] * p_.axes[i].offset_step;
          weight_tap += phase.taps[i].first_tap + tap[i] * p_.axes[i].tap_step;
        }
        if (a_.shifts) offsets[2] = 0;
        const int channel = item.group * p_.group_depth + chunk * line_elements;
        sources.expect(a_.source_bytes);
        if constexpr (Planar) {
          SF_UNROLL
          for (int i = 0; i < rows; i += slab_lines) {
            load_planes(sources.data() + i * line_bytes, sources.filled(), a_.source, channel,
                        {p_.stream, item.first_row + i});
          }
        } else {
          load_pixels(sources.data(), sources.filled(), a_.source, p_.stream.axes, channel, corner,
                      offsets);
        }
        sources.advance();
        SF_UNROLL_BY(1)
        for (int shift = 0; shift < phase.shifts && unfilled > 0; ++shift) {
          load_weights(weights, item, chunk, weight_tap + shift * p_.axes[2].tap_step);
          weights.advance();
          unfilled -= int{a_.keeps_weights};
        }
        if (++tap[2] < counts[2]) continue;
        tap[2] = 0;
        if (++tap[1] < counts[1]) continue;
        tap[1] = 0;
        if (++tap[0] < counts[0]) continue;
        tap[0] = 0;
        ++chunk;
      }
    });
  }

  /// The map's axes are a group's channels, the taps, a group's filters, and the groups.
  SF_DEVICE void load_weights(const Ring& ring, const Item& item, int chunk, int tap) const {
    ring.expect(weight_bytes);
    if constexpr (Across) {
      SF_UNROLL
      for (int i = 0; i < column_blocks; ++i) {
        tma_load(ring.data() + i * slab_bytes, ring.filled(), &a_.weights,
                 {{item.column + i * line_elements, tap, chunk * line_elements, item.group}});
      }
    } else {
      tma_load(ring.data(), ring.filled(), &a_.weights,
               {{chunk * line_elements, tap, item.column, item.group}});
    }
  }

  SF_DEVICE void compute(int warpgroup, int warp) const {
    Ring sources = source_ring(false);
    Ring weights = weight_ring(false);
    Ring staging = staging_ring(warpgroup, true);
    for_each_phase([&](const Item& item, const Pass& phase) {
      const int first_row = warpgroup * Slabs * slab_lines + warp * 16;
      const auto chained = [&]<class Chain>(Chain) {
        return ChainedResult<T, Slabs, Columns, Chain>{a_, item, phase, item.first_row + first_row,
                                                       lane_};
      };
      if constexpr (is_chained) chained(After{}).announce();
      Sums sums{};
      pin(sums);
      // Slots are handed back one step late, when their multiplications have finished.
      u32 used_source = 0;
      u32 used_weights = 0;
      const auto release = [&] {
        mbarrier_arrive(used_weights, used_weights != 0 && lane_ == 0);
        mbarrier_arrive(used_source, used_source != 0 && lane_ == 0);
      };
      const int first_line =
          warpgroup * Slabs * slab_lines + (a_.shifts ? phase.taps[2].first_offset : 0);
      SF_UNROLL_BY(1)
      for (int step = phase.begin; step < phase.end; ++step, sources.advance()) {
        sources.await_filled();
        u32 pixels = sources.data() + first_line * source_line;
        SF_UNROLL_BY(1)
        for (int left = phase.shifts; left > 0; --left, weights.advance(a_.keeps_weights)) {
          weights.await_filled();
          multiply_step(sums, pixels, weights.data());
          await_multiplies<1>();
          release();
          used_weights = weights.emptied();
          used_source = left == 1 ? sources.emptied() : 0;
          pixels += p_.axes[2].offset_step * source_line;
        }
      }
      await_multiplies<0>();
      pin(sums);
      release();
      if (same_type<After, NoChain> && p_.partial)
        return store_partials(sums, item, phase, first_row);
      if constexpr (Repairs) repair(sums, item, phase, first_row);
      if (p_.bias != nullptr) add_bias(sums, item);
      if constexpr (is_chained) {
        chained(After{}).store(sums, staging.data() + warp * 16 * line_bytes);
      } else {
        Staged::stage(sums, staging, warp, lane_);
      }
    });
  }

  static SF_DEVICE void multiply_step(Sums& sums, u32 pixels, u32 weights) {
    const u64 left = describe_lines<source_line>(pixels, Planar ? slab_bytes : 16);
    const u64 right = describe_lines<source_line>(weights, Across ? slab_bytes : 16);
    begin_multiplies();
    SF_UNROLL
    for (int k = 0; k < Depth; ++k) {
      SF_UNROLL
      for (int slab = 0; slab < Slabs; ++slab) {
        // A diagonal's kth sixteen of channels meets only the kth of columns.
        const int column = Diagonal ? 16 * k : 0;
        multiply<T, Planar, Across, Diagonal ? 8 : Columns / 2>(
            &sums[slab][column / 2],
            left + (slab * slab_lines * source_line + k * (Planar ? 16 * line_bytes : 32)) / 16,
            right + (column * source_line + k * (Across ? 16 * line_bytes : 32)) / 16);
      }
    }
    commit_multiplies();
  }

  SF_DEVICE void repair(Sums& sums, const Item& item, const Phase& phase, int first_row) const {
    constexpr int each = Columns / 2;
    const auto sum = [&](int i) -> float& { return sums[i / each][i % each]; };
    // A source that is not finite leaves no column finite that it meets, so the first one tells.
    float total = 0;
    SF_UNROLL
    for (int i = 0; i < Slabs * each; i += Diagonal ? 8 : each) total += sum(i) + sum(i + 2);
    if (ballot(!is_finite(total)) == 0) return;
    ResultRepair<T>{a_.formula}.template in_tile<Slabs * each>(
        p_, item, phase, sum,
        [&](int i) { return first_row + i / each * slab_lines + i / 2 % 2 * 8 + lane_ / 4; },
        [&](int i) { return i % each / 4 * 8 + lane_ % 4 * 2 + i % 2; });
    warp_barrier();
  }

  SF_DEVICE void add_bias(Sums& sums, const Item& item) const {
    const T* const bias = static_cast<const T*>(p_.bias) + item.first_channel * p_.bias_step;
    // The warp shares the loads, since all of a thread's at once would not fit its registers.
    Array<float, (Columns + 31) / 32> shared;
    SF_UNROLL
    for (int column = 0; column < Columns; column += 32) {
      shared[column / 32] =
          widen(read_only(bias + least(column + lane_, item.channels - 1) * p_.bias_step));
    }
    SF_UNROLL
    for (int i = 0; i < Columns / 4; ++i) {
      const float value = shuffle(shared[i / 8], i / 2 % 4 * 8 + lane_ % 4 * 2 + i % 2);
      SF_UNROLL
      for (int j = 0; j < 2 * Slabs; ++j) sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2] += value;
    }
  }

  SF_DEVICE void store_partials(const Sums& sums, const Item& item, const Phase& phase,
                                int first_row) const {
    float* const partials = static_cast<float*>(p_.result) + item.split * p_.split_step +
                            item.first_channel + lane_ % 4 * 2;
    const int count = item.channels - lane_ % 4 * 2;
    SF_UNROLL
    for (int j = 0; j < 2 * Slabs; ++j) {
      const u32 place = phase.place_of(
          p_, item.first_row + first_row + j / 2 * slab_lines + j % 2 * 8 + lane_ / 4);
      SF_UNROLL
      for (int i = 0; i < Columns / 8; ++i) {
        const float* const pair = &sums[j / 2][4 * i + j % 2 * 2];
        // As floats: a cast to words would put moves between the multiplications.
        if (place != Phase::no_row && 8 * i < count)
          *reinterpret_cast<float2*>(partials + u64{place} * granule<T> + 8 * i) = {pair[0],
                                                                                    pair[1]};
      }
    }
  }

  /// One warp stores what one warpgroup stages.
  SF_DEVICE void drain(int warpgroup) const {
    if (a_.drain == Drain::boxes && !takes_moments && lane_ != 0) return;
    Staged staged{a_, staging_ring(warpgroup, false), lane_};
    for_each_phase([&](const Item& item, const Phase& phase) {
      if (takes_moments && (phase.number[0] | phase.number[1] | phase.number[2]) == 0)
        staged.moments().start_tile(item.first_row / rows * Warpgroups + warpgroup, item);
      SF_UNROLL_BY(1)
      for (int slab = 0; slab < Slabs; ++slab) {
        staged.drain(item, phase, item.first_row + (warpgroup * Slabs + slab) * slab_lines);
      }
    });
    if constexpr (takes_moments) staged.moments().finish();
  }

  const PixelArguments& a_;
  const PixelProblem& p_;
  u32 base_;
  int lane_;
};

template <class Gemm>
SF_KERNEL(Gemm::threads)
void hopper_fprop_dgrad(const SF_GRID_CONSTANT PixelArguments a) {
  Gemm{a}.run();
}

}  // namespace sf
