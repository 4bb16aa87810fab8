// The two ends of fprop's and dgrad's main loop: TMA fills stages, and wgmma empties them.
//
// A stage has one barrier, for the weights of one tap or of a row of taps, and for the pixels that
// come with the first. Slots for pixels are so many that a free stage means a free slot.
#pragma once

#include "convolution/hopper/schedule.cuh"

namespace sf {

/// Through a pass's loads. Taps are innermost: neighbouring ones read much the same lines, which
/// are then still cached.
struct LoadWalk {
  SF_DEVICE LoadWalk(const PixelProblem& p, const PlannedPass& planned)
      : chunk{planned.begin},
        tap{planned.first_tap},
        offsets{planned.first_offsets},
        left_{planned.counts} {
    SF_UNROLL
    for (int i = 2; i >= 0 && chunk > 0; --i) {
      move(p, i, chunk % planned.counts[i]);
      chunk /= planned.counts[i];
    }
  }

  SF_DEVICE void advance(const PixelProblem& p, const PlannedPass& planned) {
    if (planned.counts[0] * planned.counts[1] * planned.counts[2] > 1) {
      SF_UNROLL
      for (int i = 2; i >= 0; --i) {
        move(p, i, 1);
        if (left_[i] > 0) return;
        move(p, i, -planned.counts[i]);
      }
    }
    ++chunk;
  }

  int chunk;
  int tap;  ///< Among the weights'.
  Array<int, 3> offsets;

 private:
  SF_DEVICE void move(const PixelProblem& p, int axis, int by) {
    left_[axis] -= by;
    offsets[axis] += by * p.axes[axis].offset_step;
    tap += by * p.axes[axis].tap_step;
  }

  Array<int, 3> left_;
};

/// Each warpgroup has Slabs of pixels by all Columns. Depth is how many quarters of a line hold
/// channels, and Tail how many of the last line. Dgrad may read the weights Across their lines.
/// Diagonal weights are zero outside blocks of 16. A Planar source has planes, and the window one
/// tap.
template <class Element, int Slabs, int Columns, int Depth, int Tail, bool Across, bool Diagonal,
          bool Planar>
class Stages {
 public:
  using T = Element;
  using Sums = Array<Array<float, Columns / 2>, Slabs>;
  static constexpr int slabs = Slabs;
  static constexpr int columns = Columns;
  static constexpr bool is_diagonal = Diagonal;

  SF_DEVICE Stages(const PixelArguments& a, bool filling)
      : a_{a},
        ring_{shared_address(shared_memory()), 0, 0, static_cast<u32>(a.stages), filling},
        source_{static_cast<u32>(a.source_ring_bytes)},
        weights_{static_cast<u32>(a.weight_bytes)} {}

  SF_DEVICE void prepare(int lane) const {
    ring_.prepare(lane, 1, 4 * a_.schedule.warpgroups * a_.schedule.sharers);
  }

  /// Of their shared memory.
  SF_DEVICE u32 end() const { return first_weights() + weights_.end; }

  /// One thread calls it. Small tiles wait for its instructions, so the usual case has its own.
  SF_DEVICE void load(const PlannedPass& planned) {
    a_.shifts || a_.keeps_weights ? load_pass<false>(planned) : load_pass<true>(planned);
  }

  /// A whole warpgroup calls it.
  SF_DEVICE void multiply_pass(Sums& sums, const Pass& pass, int warpgroup) {
    const int loads = uniform(pass.loads);
    const int whole_loads = Tail < Depth ? uniform(pass.whole_loads) : loads;
    const int taps = uniform(pass.taps);
    const u32 first_line = warpgroup * Slabs * slab_lines + uniform(pass.first_line);
    Release release{a_.schedule.sharers > 1, static_cast<int>(block_index() % 2)};
    pin(sums);
    multiply_loads<Depth>(sums, whole_loads, taps, first_line, release);
    if constexpr (Tail < Depth)
      multiply_loads<Tail>(sums, loads - whole_loads, taps, first_line, release);
    await_multiplies<0>();
    pin(sums);
    release(0);
  }

 private:
  static constexpr int line_elements = line_bytes / sizeof(T);
  static constexpr int source_line = source_line_bytes(Depth, Planar);
  static constexpr int weight_line = weight_line_bytes(Across, Columns, source_line);
  /// Across, a box has a line for each of the source's channels.
  static constexpr int box_lines = Across ? source_line / 2 : Columns;
  static constexpr int boxes = Across ? (Columns + line_halves - 1) / line_halves : 1;
  static constexpr u32 box_bytes = box_lines * weight_line;
  static constexpr u32 tap_bytes = boxes * box_bytes;

  static SF_DEVICE u32 first_source() {
    return shared_address(shared_memory()) + hopper_header_bytes;
  }
  SF_DEVICE u32 first_weights() const { return first_source() + source_.end; }

  SF_DEVICE u32 weight_stride(int taps) const {
    return (a_.keeps_weights ? taps : a_.stage_taps) * tap_bytes;
  }

  /// If Plain, each load is one stage of one tap.
  template <bool Plain>
  SF_DEVICE void load_pass(const PlannedPass& planned) {
    const int taps = Plain ? 1 : planned.pass.taps;
    const int stage_taps = Plain ? 1 : least(taps, a_.stage_taps);
    const u32 stride = Plain ? tap_bytes : weight_stride(stage_taps);
    LoadWalk walk{a_.problem, planned};
    SF_UNROLL_BY(1)
    for (int left = planned.pass.loads; left > 0; --left, walk.advance(a_.problem, planned)) {
      SF_UNROLL_BY(1)
      for (int first = 0; first < taps; first += stage_taps, ring_.advance()) {
        const int weights = Plain || !has_weights_ ? stage_taps : 0;
        ring_.expect((first == 0 ? a_.source_bytes : 0) + weights * tap_bytes);
        if (first == 0) load_source(planned, walk);
        SF_UNROLL_BY(1)
        for (int i = 0; i < weights; ++i)
          load_weights(i, planned, walk.chunk,
                       walk.tap + (first + i) * a_.problem.axes[2].tap_step);
        weights_.advance(stride);
      }
      source_.advance(a_.source_stride);
    }
    if (!Plain) has_weights_ |= a_.keeps_weights && planned.pass.phase + 1 == a_.problem.phases;
  }

  SF_DEVICE void load_source(const PlannedPass& planned, const LoadWalk& walk) const {
    const Pass& pass = planned.pass;
    const int channel = planned.group * a_.problem.group_depth + walk.chunk * line_elements;
    const u32 to = first_source() + source_.at;
    if constexpr (Planar) {
      SF_UNROLL_BY(1)
      for (int i = 0; i * line_bytes < a_.source_bytes; i += slab_lines) {
        load_planes(to + i * line_bytes, ring_.filled(), a_.source, channel,
                    {a_.problem.stream, pass.first_row + i});
      }
    } else if (a_.is_flat) {
      tma_load(to, ring_.filled(), &a_.source, {{channel, pass.first_row, 0, 0}});
    } else {
      load_pixels(to, ring_.filled(), a_.source, a_.problem.stream.axes, channel, planned.corner,
                  walk.offsets);
    }
  }

  /// The map's axes are a group's channels, the taps, a group's filters, and the groups. Blocks
  /// that share weights each load half of a box's lines.
  SF_DEVICE void load_weights(int in_stage, const PlannedPass& planned, int chunk, int tap) const {
    const u16 blocks = a_.schedule.sharers > 1 ? both_blocks : 0;
    const int line = (block_index() & blocks & 1) * box_lines / 2;
    const u32 to = first_weights() + weights_.at + in_stage * tap_bytes + line * weight_line;
    if constexpr (Across) {
      SF_UNROLL
      for (int i = 0; i < boxes; ++i) {
        tma_load(to + i * box_bytes, ring_.filled(), &a_.weights,
                 {{planned.column + i * line_elements, tap, chunk * line_elements + line,
                   planned.group}},
                 blocks);
      }
    } else {
      tma_load(to, ring_.filled(), &a_.weights,
               {{chunk * line_elements, tap, planned.column + line, planned.group}}, blocks);
    }
  }

  template <int Quarters>
  SF_DEVICE void multiply_loads(Sums& sums, int loads, int taps, u32 first_line, Release& release) {
    const u64 sources = describe_lines<source_line>(first_source() + first_line * source_line,
                                                    Planar ? slab_bytes : 16);
    const u64 weights = describe_lines<weight_line>(first_weights(), Across ? box_bytes : 16);
    const int stage_taps = least(taps, a_.stage_taps);
    const u32 stride = weight_stride(stage_taps);
    const u32 shift = a_.problem.axes[2].offset_step * source_line / 16;
    SF_UNROLL_BY(1)
    for (; loads > 0; --loads, source_.advance(a_.source_stride)) {
      u64 left = sources + source_.at / 16;
      int taps_left = taps;
      SF_UNROLL_BY(1)
      do {
        u64 right = weights + weights_.at / 16;
        ring_.await_filled();
        multiply_tap<Quarters>(sums, left, right);
        await_multiplies<1>();
        release(ring_.emptied());
        SF_UNROLL_BY(1)
        for (int i = 1; i < stage_taps; ++i)
          multiply_tap<Quarters>(sums, left += shift, right += tap_bytes / 16);
        left += shift;
        ring_.advance();
        weights_.advance(stride);
      } while ((taps_left -= stage_taps) > 0);
    }
  }

  template <int Quarters>
  static SF_DEVICE void multiply_tap(Sums& sums, u64 left, u64 right) {
    begin_multiplies();
    SF_UNROLL
    for (int k = 0; k < Quarters; ++k) {
      SF_UNROLL
      for (int slab = 0; slab < Slabs; ++slab) {
        // A diagonal's kth sixteen of channels meets only the kth of columns.
        const int column = Diagonal ? 16 * k : 0;
        multiply<T, Planar, Across, Diagonal ? 8 : Columns / 2>(
            &sums[slab][column / 2],
            left + (slab * slab_lines * source_line + k * (Planar ? 16 * line_bytes : 32)) / 16,
            right + (column * source_line + k * (Across ? 16 * weight_line : 32)) / 16);
      }
    }
    commit_multiplies();
  }

  const PixelArguments& a_;
  Ring ring_;
  Cycle source_;
  Cycle weights_;
  bool has_weights_ = false;  ///< All of them, for good.
};

}  // namespace sf
