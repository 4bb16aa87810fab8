// Fprop and dgrad as a matrix product: rows are pixels, and columns the result's channels.
//
// Blocks stay resident. In the last warpgroup, one warp asks the copy engine for pixels and
// weights, and the others carry finished results from shared to global memory, so that the
// remaining warpgroups do little but multiply.
#include "hopper/pipeline.cuh"
#include "hopper/wgmma.cuh"
#include "pack.cuh"

namespace sf {

/// Each warpgroup has Slabs of pixels by all Columns. Depth is how many sixteens of a line hold
/// channels. Dgrad reads the weights Across their lines. Diagonal weights are zero outside blocks
/// of 16. Partial sums go to the workspace in f32.
template <class T, int Warpgroups, int Slabs, int Columns, int Depth, bool Across, bool Diagonal,
          bool Partial, class After>
class PixelProduct {
  static constexpr int rows = Warpgroups * Slabs * slab_lines;
  static constexpr int column_blocks = (Columns + line_elements - 1) / line_elements;
  /// The copy engine is slow to fill lines with zeros, so few channels get short ones.
  static constexpr int source_line = Depth <= 2 && !Across ? line_bytes / 2 : line_bytes;
  static constexpr u32 weight_bytes = Across ? column_blocks * slab_bytes : Columns * source_line;
  static constexpr u32 no_row = ~0U;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  using Budget = Registers<Warpgroups, Slabs * Columns / 2>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit PixelProduct(const PixelArguments& a)
      : a_{a},
        base_{shared_address(shared_memory())},
        lane_{static_cast<int>(thread_index()) % 32} {}

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    if (lane_ == 0) {
      if (warp == 0) source_ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 1) weight_ring(false).prepare(1, 4 * Warpgroups);
      if (warp == 2) prefetch_map(a_.source);
      if (warp == 3) prefetch_map(a_.weights);
      if (!Partial && within(warp - 4, Warpgroups)) staging_ring(warp - 4, false).prepare(4, 1);
    }
    barrier();
    if (warp < 4 * Warpgroups) {
      Budget::take();
      compute(warp / 4, warp % 4);
    } else {
      Budget::give();
      const int role = warp - 4 * Warpgroups;
      if (role == 3 && lane_ == 0) load();
      if (Partial || role >= Warpgroups) return;
      if (a_.stores_boxes) {
        if (lane_ == 0) drain_boxes(role);
      } else {
        drain_lines(role);
      }
    }
  }

 private:
  struct Item {
    int first_row;
    int group;
    int column;  ///< Within the group.
    int share;
  };

  struct Phase {
    Array<int, 3> number;
    Array<PhaseTaps, 3> taps;
    int begin;  ///< This share's loads of pixels.
    int end;
    int shifts;  ///< Taps for each of those.
  };

  SF_DEVICE Ring source_ring(bool filling) const {
    return {base_, base_ + hopper_header_bytes, aligned_lines(a_.source_bytes),
            static_cast<u32>(a_.source_slots), filling};
  }
  SF_DEVICE Ring weight_ring(bool filling) const {
    return {base_ + most_ring_slots * Ring::barrier_bytes, source_ring(false).end(), weight_bytes,
            static_cast<u32>(a_.weight_slots), filling};
  }
  SF_DEVICE Ring staging_ring(int warpgroup, bool filling) const {
    const auto slots = static_cast<u32>(a_.staging_slots);
    return {base_ + (2 * most_ring_slots + warpgroup * slots) * Ring::barrier_bytes,
            weight_ring(false).end() + warpgroup * slots * slab_bytes, slab_bytes, slots, filling};
  }

  SF_DEVICE Item item_of(int rest) const {
    Item item;
    item.column = peel(rest, a_.column_tiles) * Columns;
    item.group = peel(rest, a_.groups);
    item.share = Partial ? peel(rest, a_.shares) : 0;
    item.first_row = rest * rows;
    return item;
  }

  /// Calls visit(item, phase) for all of this block's work.
  template <class Visit>
  SF_DEVICE void for_each_phase(const Visit& visit) const {
    for (int number = block_index(); number < a_.items; number += grid_blocks()) {
      const Item item = item_of(number);
      for (int i = 0; i < a_.phases; ++i) visit(item, phase_of(item, i));
    }
  }

  SF_DEVICE Phase phase_of(const Item& item, int number) const {
    Phase phase;
    SF_UNROLL
    for (int i = 2; i >= 0; --i) {
      phase.number[i] = peel(number, a_.axes[i].phases);
      phase.taps[i] = a_.axes[i].taps[phase.number[i]];
    }
    const int across = phase.taps[2].count;
    const int loads = phase.taps[0].count * phase.taps[1].count *
                      (a_.shifts ? least(across, 1) : across) * static_cast<int>(a_.chunks.value);
    phase.begin = Partial ? divide(loads * item.share, a_.shares) : 0;
    phase.end = Partial ? divide(loads * (item.share + 1), a_.shares) : loads;
    phase.shifts = a_.shifts ? across : 1;
    return phase;
  }

  SF_DEVICE void load() const {
    Ring sources = source_ring(true);
    Ring weights = weight_ring(true);
    for_each_phase([&](const Item& item, const Phase& phase) {
      if (phase.begin == phase.end) return;
      const StreamPlace corner = StreamPlace{a_.stream, item.first_row}.corner(a_.stream);
      const Array<int, 3> counts{
          {phase.taps[0].count, phase.taps[1].count, a_.shifts ? 1 : phase.taps[2].count}};
      int rest = phase.begin;
      int chunk = peel(rest, a_.chunks);
      Array<int, 3> tap{};
      if constexpr (Partial)
        tap = {{rest / counts[2] / counts[1], rest / counts[2] % counts[1], rest % counts[2]}};

      SF_UNROLL_BY(1)
      for (int step = phase.begin; step < phase.end; ++step) {
        Array<int, 3> offsets;
        int weight_tap = 0;
        SF_UNROLL
        for (int i = 0; i < 3; ++i) {
          offsets[i] = phase.taps[i].first_offset + tap[i] * a_.axes[i].offset_step;
          weight_tap += phase.taps[i].first_tap + tap[i] * a_.axes[i].tap_step;
        }
        if (a_.shifts) offsets[2] = 0;
        const int channel = item.group * a_.group_depth + chunk * line_elements;
        sources.expect(a_.source_bytes);
        load_pixels(sources.data(), sources.filled(), a_.source, a_.stream.axes, channel, corner,
                    offsets);
        sources.advance();
        SF_UNROLL_BY(1)
        for (int shift = 0; shift < phase.shifts; ++shift, weight_tap += a_.axes[2].tap_step) {
          load_weights(weights, item, chunk, weight_tap);
          weights.advance();
        }
        if (++chunk < static_cast<int>(a_.chunks.value)) continue;
        chunk = 0;
        if (++tap[2] < counts[2]) continue;
        tap[2] = 0;
        if (++tap[1] < counts[1]) continue;
        tap[1] = 0;
        ++tap[0];
      }
    });
  }

  /// The map's axes are a group's channels, the taps, a group's filters, and the groups.
  SF_DEVICE void load_weights(const Ring& ring, const Item& item, int chunk, int tap) const {
    ring.expect(weight_bytes);
    if constexpr (Across) {
      SF_UNROLL
      for (int i = 0; i < column_blocks; ++i) {
        load_box(ring.data() + i * slab_bytes, ring.filled(), a_.weights,
                 {{item.column + i * line_elements, tap, chunk * line_elements, item.group}});
      }
    } else {
      load_box(ring.data(), ring.filled(), a_.weights,
               {{chunk * line_elements, tap, item.column, item.group}});
    }
  }

  SF_DEVICE void compute(int warpgroup, int warp) const {
    Ring sources = source_ring(false);
    Ring weights = weight_ring(false);
    Ring staging = staging_ring(warpgroup, true);
    for_each_phase([&](const Item& item, const Phase& phase) {
      Sums sums{};
      pin(sums);
      // Slots are handed back one step late, when their multiplications have finished.
      u32 used_source = 0;
      u32 used_weights = 0;
      const auto release = [&] {
        arrive(used_weights, used_weights != 0 && lane_ == 0);
        arrive(used_source, used_source != 0 && lane_ == 0);
      };
      const int first_line =
          warpgroup * Slabs * slab_lines + (a_.shifts ? phase.taps[2].first_offset : 0);
      SF_UNROLL_BY(1)
      for (int step = phase.begin; step < phase.end; ++step, sources.advance()) {
        sources.await_filled();
        u32 pixels = sources.data() + first_line * source_line;
        SF_UNROLL_BY(1)
        for (int left = phase.shifts; left > 0; --left, weights.advance()) {
          weights.await_filled();
          multiply_step(sums, pixels, weights.data());
          await_multiplies<1>();
          release();
          used_weights = weights.emptied();
          used_source = left == 1 ? sources.emptied() : 0;
          pixels += a_.axes[2].offset_step * source_line;
        }
      }
      await_multiplies<0>();
      pin(sums);
      release();
      if constexpr (Partial) {
        store_partials(sums, item, phase, warpgroup * Slabs * slab_lines + warp * 16);
      } else {
        if (a_.bias != nullptr) add_bias(sums, item);
        stage(sums, staging, warp);
      }
    });
  }

  static SF_DEVICE void multiply_step(Sums& sums, u32 pixels, u32 weights) {
    const u64 left = describe_lines<source_line>(pixels);
    const u64 right = describe_lines<source_line>(weights, Across ? slab_bytes : 16);
    begin_multiplies();
    SF_UNROLL
    for (int k = 0; k < Depth; ++k) {
      SF_UNROLL
      for (int slab = 0; slab < Slabs; ++slab) {
        // A diagonal's kth sixteen of channels meets only the kth of columns.
        const int column = Diagonal ? 16 * k : 0;
        multiply<T, false, Across, Diagonal ? 8 : Columns / 2>(
            &sums[slab][column / 2], left + (slab * slab_lines * source_line + k * 32) / 16,
            right + (column * source_line + k * (Across ? 16 * line_bytes : 32)) / 16);
      }
    }
    commit_multiplies();
  }

  /// The result's channel for the tile's first column, and how many columns exist from there.
  SF_DEVICE int first_channel(const Item& item) const {
    return item.group * a_.group_columns + item.column;
  }
  SF_DEVICE int columns_in(const Item& item) const {
    return least(a_.group_columns - item.column, a_.columns - first_channel(item));
  }

  /// Where a row of the product belongs in the result, in units of 8 elements.
  SF_DEVICE u32 place_of(int row, const Phase& phase) const {
    const StreamPlace place{a_.stream, row};
    bool exists = place.image < a_.images;
    u32 offset = static_cast<u32>(place.image) * a_.image_step;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int at = place.at[i] * static_cast<int>(a_.axes[i].phases.value) + phase.number[i];
      exists &= at < a_.axes[i].extent;
      offset += static_cast<u32>(at) * a_.axes[i].step;
    }
    return exists ? offset : no_row;
  }

  SF_DEVICE void add_bias(Sums& sums, const Item& item) const {
    const T* const bias = static_cast<const T*>(a_.bias) + first_channel(item) * a_.bias_step;
    const int count = columns_in(item);
    SF_UNROLL
    for (int i = 0; i < Columns / 4; ++i) {
      const int column = i / 2 * 8 + lane_ % 4 * 2 + i % 2;
      const float value = widen(load_pack<1>(bias + column * a_.bias_step, column < count)[0]);
      SF_UNROLL
      for (int j = 0; j < 2 * Slabs; ++j) sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2] += value;
    }
  }

  SF_DEVICE void store_partials(const Sums& sums, const Item& item, const Phase& phase,
                                int first_row) const {
    float* const partials = static_cast<float*>(a_.result) + i64{item.share} * a_.share_step * 8 +
                            first_channel(item) + lane_ % 4 * 2;
    const int count = columns_in(item);
    SF_UNROLL
    for (int j = 0; j < 2 * Slabs; ++j) {
      const u32 place =
          place_of(item.first_row + first_row + j / 2 * slab_lines + j % 2 * 8 + lane_ / 4, phase);
      SF_UNROLL
      for (int i = 0; i < Columns / 8; ++i) {
        const float* const pair = &sums[j / 2][4 * i + j % 2 * 2];
        // As floats: a cast to words would put moves between the multiplications.
        if (place != no_row && 8 * i < count)
          *reinterpret_cast<float2*>(partials + (u64{place} + i) * 8) = {pair[0], pair[1]};
      }
    }
  }

  /// Rounds the sums into swizzled slabs of 64 columns.
  SF_DEVICE void stage(const Sums& sums, Ring& staging, int warp) const {
    const int row = warp * 16 + lane_ % 16;
    SF_UNROLL
    for (int piece = 0; piece < Slabs * column_blocks; ++piece, staging.advance()) {
      const int first = piece % column_blocks * 4;
      staging.await_emptied();
      SF_UNROLL
      for (int i = first; i < least(first + 4, Columns / 16); ++i) {
        Array<float, 8> values;
        SF_UNROLL
        for (int j = 0; j < 8; ++j) values[j] = sums[piece / column_blocks][8 * i + j];
        const auto words = bit_cast<Array<u32, 4>>(After::apply(narrow<T, 8>(values)));
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                staging.data() + row * line_bytes + ((i % 4 * 2 + lane_ / 16) ^ (row % 8)) * 16),
            "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
            : "memory");
      }
      fence_for_bulk_stores();
      __syncwarp();
      arrive(staging.filled(), lane_ == 0);
    }
  }

  /// Where the product's rows are the result's pixels, the copy engine stores what is staged.
  SF_DEVICE void drain_boxes(int warpgroup) const {
    Ring staging = staging_ring(warpgroup, false);
    SF_UNROLL_BY(1)
    for (int number = block_index(); number < a_.items; number += grid_blocks()) {
      const Item item = item_of(number);
      SF_UNROLL_BY(1)
      for (int piece = 0; piece < Slabs * column_blocks; ++piece, staging.advance()) {
        const int column = piece % column_blocks * line_elements;
        staging.await_filled();
        if (column < columns_in(item)) {
          store_box(a_.boxes, first_channel(item) + column,
                    item.first_row + (warpgroup * Slabs + piece / column_blocks) * slab_lines,
                    staging.data());
        }
        finish_bulk_stores();
        arrive(staging.emptied(), true);
      }
    }
  }

  /// Otherwise one warp stores what one warpgroup stages, as whole lines.
  SF_DEVICE void drain_lines(int warpgroup) const {
    constexpr int across = least(Columns / 8, 8);
    constexpr int down = 32 / across;
    constexpr int rounds = slab_lines / down;
    constexpr int batch = least(Budget::scarce ? 4 : 16, rounds);
    Ring staging = staging_ring(warpgroup, false);
    for_each_phase([&](const Item& item, const Phase& phase) {
      const int count = least(columns_in(item), Columns);
      SF_UNROLL_BY(1)
      for (int slab = 0; slab < Slabs; ++slab) {
        const int first_row = item.first_row + (warpgroup * Slabs + slab) * slab_lines;
        const u32 upper = place_of(first_row + lane_, phase);
        const u32 lower = place_of(first_row + 32 + lane_, phase);
        Array<u32, rounds> places;
        SF_UNROLL
        for (int i = 0; i < rounds; ++i) {
          places[i] =
              __shfl_sync(~0U, i * down < 32 ? upper : lower, i * down % 32 + lane_ / across);
        }
        SF_UNROLL_BY(1)
        for (int block = 0; block < column_blocks; ++block, staging.advance()) {
          const int column = block * line_elements + lane_ % across * 8;
          T* const result = static_cast<T*>(a_.result) + first_channel(item) + column;
          staging.await_filled();
          const char* const lines = shared_memory() + (staging.data() - base_);
          SF_UNROLL
          for (int first = 0; first < rounds; first += batch) {
            Array<uint4, batch> packs;
            SF_UNROLL
            for (int i = 0; i < batch; ++i) {
              const int row = (first + i) * down + lane_ / across;
              packs[i] = *reinterpret_cast<const uint4*>(lines + row * line_bytes +
                                                         (lane_ % across ^ (row % 8)) * 16);
            }
            SF_UNROLL
            for (int i = 0; i < batch; ++i) {
              uint4* const to = reinterpret_cast<uint4*>(result) + places[first + i];
              if ((places[first + i] != no_row) & (column < count)) *to = packs[i];
            }
          }
          __syncwarp();
          arrive(staging.emptied(), lane_ == 0);
        }
      }
    });
  }

  const PixelArguments& a_;
  u32 base_;
  int lane_;
};

template <class Product>
SF_KERNEL(Product::threads)
void hopper_pixels(const __grid_constant__ PixelArguments a) {
  Product{a}.run();
}

}  // namespace sf
