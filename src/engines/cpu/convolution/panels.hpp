// Brings a block of weights into the form that the tiles read, just before they do.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_PANELS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_PANELS
#undef SAILFIN_CPU_CONVOLUTION_PANELS
#else
#define SAILFIN_CPU_CONVOLUTION_PANELS
#endif

#include "engines/cpu/convolution/moves.hpp"
#include "engines/cpu/convolution/pixel_tiles.hpp"
#include "ops/weight_packing.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// All taps of some of one group's columns and depth.
struct WeightBlock {
  int64_t group;
  Range columns;
  Range depth;
};

/// How a buffer holds a block: a row of `pitch` columns for each tap and depth, in the order in
/// which the filter has them.
struct BlockLayout {
  BlockLayout(const Layer& layer, int64_t depth, int64_t row_pitch)
      : has_fillers{layer.path == Path::narrow_groups || layer.path == Path::few_columns},
        has_runs{!has_fillers && !layer.has_small_groups()},
        taps_inner{has_runs && layer.path != Path::stem && layer.filter.tap_step == 1},
        pitch{row_pitch},
        tap_step{taps_inner ? pitch : depth * pitch},
        depth_step{taps_inner ? layer.taps * pitch : pitch} {}

  bool has_fillers;  ///< It has places that the filter lacks.
  bool has_runs;     ///< Its rows are the filter's.
  bool taps_inner;
  int64_t pitch;
  int64_t tap_step;
  int64_t depth_step;
};

/// Calls visit(offset in the filter, offset in the buffer, run) for a layout that has runs. A
/// stem's block has all of its depth.
template <class Visit>
void for_each_weight_run(const Layer& layer, const WeightBlock& block, const BlockLayout& layout,
                         const Visit& visit) {
  const Filter& filter = layer.filter;
  const int64_t origin = filter.offset(block.group, block.columns.begin, block.depth.begin);
  const int64_t depth = block.depth.end - block.depth.begin;
  const auto run = [&](int64_t rows, int64_t step) {
    // The weights beside a block may be another thread's.
    return Run{.pixels = rows,
               .lanes = block.columns.end - block.columns.begin,
               .pixel_step = step,
               .lane_step = filter.column_step,
               .pitch = layout.pitch,
               .continues = false};
  };
  if (layer.path == Path::stem) {
    const bool joined = filter.window_steps[2] == filter.depth * filter.depth_step;
    Run along =
        joined ? run(depth, filter.depth_step) : run(filter.window[2], filter.window_steps[2]);
    const int64_t runs = joined ? 1 : filter.depth;
    along.pitch *= runs;
    for (int64_t i = 0; i < layer.taps * runs; ++i) {
      visit(origin + filter.tap_offset(i / runs * filter.window[2]) + i % runs * filter.depth_step,
            i / runs * layout.tap_step + i % runs * layout.pitch, along);
    }
  } else if (!layout.taps_inner) {
    for (int64_t tap = 0; tap < filter.taps; ++tap)
      visit(origin + filter.tap_offset(tap), tap * layout.tap_step, run(depth, filter.depth_step));
  } else if (filter.depth_step == filter.taps) {
    visit(origin, 0, run(depth * filter.taps, 1));
  } else {
    for (int64_t k = 0; k < depth; ++k)
      visit(origin + k * filter.depth_step, k * layout.depth_step, run(filter.taps, 1));
  }
}

/// For a layout without runs: calls visit(offset in the filter, offset in the buffer, count) for
/// each stretch of the depth that the filter has.
template <class Visit>
void for_each_strand(const Layer& layer, const WeightBlock& block, const BlockLayout& layout,
                     const Visit& visit) {
  for (int64_t tap = 0; tap < layer.taps; ++tap) {
    for (int64_t column = block.columns.begin; column < block.columns.end; ++column) {
      const Layer::Strand strand = layer.strand(block.group, column, tap);
      const int64_t first = std::max(strand.depth.begin, block.depth.begin);
      const int64_t count = std::min(strand.depth.end, block.depth.end) - first;
      if (count <= 0) continue;
      visit(strand.offset + (first - strand.depth.begin) * layer.filter.depth_step,
            tap * layout.tap_step + (first - block.depth.begin) * layout.depth_step + column -
                block.columns.begin,
            count);
    }
  }
}

/// The elements that a buffer needs for this many rows of weights.
template <class W>
int64_t room_for_weights(const Layer& layer, int64_t rows, int64_t pitch) {
  return room_for<W>(rows + (layer.path == Path::stem ? lanes<W> * layer.filter.depth : 0), pitch);
}

template <class W>
Panel<W> panel_in(const W* buffer, const BlockLayout& layout) {
  Panel<W> panel{buffer, layout.tap_step, layout.depth_step, {}, {}, layout.has_fillers};
  for (int v = 0; v < most_vectors; ++v) panel.vector_offsets[v] = v * lanes<W>;
  return panel;
}

/// Row k of a tap has, in lane j, the weight from channel j to column j ^ k.
template <class W>
void read_small_groups(const Layer& layer, const Elements<W>& weights, Range columns,
                       const BlockLayout& layout, W* buffer) {
  const int64_t width = layer.depth;
  const Filter& filter = layer.filter;
  const int64_t groups = (columns.end - columns.begin) / width;
  for (int64_t tap = 0; tap < layer.taps; ++tap) {
    for (int64_t k = 0; k < width; ++k) {
      W* const row = buffer + tap * layout.tap_step + k * layout.depth_step;
      for (int64_t j = 0; j < width; ++j) {
        weights.get_all(filter.offset(columns.begin / width, j ^ k, j) + filter.tap_offset(tap),
                        filter.group_step, row + j, width, groups);
      }
    }
  }
}

template <class W>
void read_weights(const Layer& layer, const Elements<W>& weights, const WeightBlock& block,
                  const BlockLayout& layout, W* buffer) {
  if (layout.has_runs) {
    return for_each_weight_run(layer, block, layout,
                               [&](int64_t offset, int64_t at, const Run& run) {
                                 weights.read(offset, run, buffer + at);
                               });
  }
  std::fill_n(buffer, layer.taps * layout.tap_step, filler<W>);
  if (layer.has_small_groups())
    return read_small_groups(layer, weights, block.columns, layout, buffer);
  for_each_strand(layer, block, layout, [&](int64_t offset, int64_t at, int64_t count) {
    weights.get_all(offset, layer.filter.depth_step, buffer + at, layout.depth_step, count);
    for (int64_t k = 0; k < count; ++k) {
      if (W& weight = buffer[at + k * layout.depth_step]; weight == 0) weight = 0;
    }
  });
}

template <class W>
void write_weights(const W* buffer, const Layer& layer, const WeightBlock& block,
                   const BlockLayout& layout, const Elements<W>& weights, bool accumulate) {
  if (!layout.has_runs) {
    return for_each_strand(layer, block, layout, [&](int64_t offset, int64_t at, int64_t count) {
      weights.put_all(offset, layer.filter.depth_step, buffer + at, layout.depth_step, count,
                      accumulate);
    });
  }
  for_each_weight_run(layer, block, layout, [&](int64_t offset, int64_t at, const Run& run) {
    if (!accumulate) return weights.write(buffer + at, run, offset);
    for (int64_t lane = 0; lane < run.lanes; ++lane)
      weights.put_all(offset + lane * run.lane_step, run.pixel_step, buffer + at + lane, run.pitch,
                      run.pixels, true);
  });
}

/// Packed weights are read where they lie. `next` is worth asking for ahead of its use.
template <class W>
Panel<W> packed_panel(const W* packed, const WeightPanels& panels, const Layer& layer,
                      const WeightBlock& block, const std::optional<WeightBlock>& next) {
  const int64_t width = panels.panel_columns();
  const int64_t panel_step = panels.taps * panels.depth * width;
  const auto offset_of = [&](const WeightBlock& of, int vector) {
    const int64_t column = of.columns.begin + vector * lanes<W>;
    return (of.group * panels.group_panels() + column / width) * panel_step +
           of.depth.begin * width + column % width;
  };
  const int64_t first = offset_of(block, 0);
  const auto offsets_of = [&](const WeightBlock& of) {
    std::array<int64_t, most_vectors> offsets{};
    for (int v = 0; v < most_vectors; ++v) offsets[v] = offset_of(of, v) - first;
    return offsets;
  };
  return {packed + first, layer.depth * width, width, offsets_of(block),
          next ? std::optional{offsets_of(*next)} : std::nullopt};
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
