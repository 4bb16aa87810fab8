#include "engines/cpu/pooling/sweep_shape.hpp"

#include <algorithm>

namespace sailfin::impl::cpu {

int64_t SweepAxis::reach(int64_t count) const {
  const int64_t reached = window.adaptive ? ceil_div(count * sources(), destinations()) + 1
                          : backward      ? ceil_div(count - 1 + window.span(), window.stride)
                                          : (count - 1) * window.stride + window.span();
  return std::min(reached, sources());
}

int64_t SweepAxis::most_taps() const {
  return backward ? reach(1) : std::min(window.window, sources());
}

bool SweepAxis::reuses_sources() const {
  if (backward || window.adaptive) return destinations() > sources() / 2;
  return window.span() > window.stride && destinations() > 1;
}

namespace {

/// The most pixels that a tile of this many vectors can have; 0 if none fits.
int64_t fitting_pixels(const SweepShape& shape, int64_t vectors, int64_t vector_bytes,
                       int64_t state_bytes) {
  const int64_t staged = std::min(stage_bytes / (vectors * vector_bytes), most_pixels);
  const int64_t ringed = ring_bytes / (shape.slots * vectors * state_bytes);
  int64_t most = std::min({staged, ringed, shape.pixels.destinations()});
  if (shape.segments > 1) {
    const int64_t span = (segment_taps - 1) * shape.pixels.window.dilation + 1;
    return span <= staged ? std::min<int64_t>(most, 1) : 0;
  }
  int64_t fits = 0;
  while (fits < most) {
    const int64_t middle = (fits + most + 1) / 2;
    if (shape.pixels.reach(middle) <= staged) {
      fits = middle;
    } else {
      most = middle - 1;
    }
  }
  return fits;
}

}  // namespace

std::optional<SweepShape> SweepShape::plan(const Volume& volume, bool backward,
                                           int64_t vector_lanes, int64_t vector_bytes,
                                           int64_t state_bytes) {
  SweepShape shape{.slices = {volume.axis(slice_axis), backward},
                   .rows = {volume.axis(row_axis), backward},
                   .pixels = {volume.axis(pixel_axis), backward},
                   .vector_lanes = vector_lanes};
  shape.segments = ceil_div(shape.pixels.most_taps(), segment_taps);
  const int64_t ring_slots = shape.slices.most_taps() * shape.rows.reach(1);
  if (shape.segments == 1 && shape.rows.reuses_sources() && ring_slots <= most_slots) {
    shape.ring_rows = shape.rows.reach(1);
    shape.slots = ring_slots;
  } else {
    const int64_t folds = shape.slices.most_taps() * shape.rows.most_taps() * shape.segments;
    shape.folds_per_slot = std::max(segment_taps, ceil_div(folds, most_slots));
    shape.slots = ceil_div(folds, shape.folds_per_slot);
  }

  // Wide pixels make long runs of memory, but narrow tiles read their edges twice.
  const bool overlaps = shape.pixels.reuses_sources() && shape.segments == 1;
  const int64_t enough =
      overlaps ? std::min(2 * shape.pixels.most_taps(), shape.pixels.destinations()) : 1;
  // One vector of small planes would not repay a tile's own work.
  int64_t plane = 1;
  for (const WindowAxis& axis : volume.axes) plane *= std::max(axis.input, axis.output);
  const int64_t planar =
      std::clamp<int64_t>(stage_bytes / vector_bytes / (plane + vector_lanes), 1, 8);
  const int64_t all_vectors = ceil_div(volume.lanes, vector_lanes);
  const int64_t vectors =
      volume.interleaved ? all_vectors : std::clamp<int64_t>(all_vectors, 1, planar);
  // Transposing even one pixel takes room for a vector of them.
  const bool transposes = std::ranges::any_of(
      volume.views, [](const View& view) { return view.lane_step != 1 && view.pixel_step == 1; });
  const int64_t most_vectors = stage_bytes / vector_bytes / (transposes ? vector_lanes : 1);
  for (int64_t pieces = ceil_div(vectors, most_vectors);; pieces += 1 + pieces / 4) {
    shape.tile_vectors = ceil_div(vectors, pieces);
    shape.tile_pixels = fitting_pixels(shape, shape.tile_vectors, vector_bytes, state_bytes);
    if (shape.tile_pixels >= enough || shape.tile_vectors == 1) break;
  }
  if (shape.tile_pixels == 0) return std::nullopt;
  return shape;
}

Tiling SweepShape::tile(const Volume& volume, const Threads& threads) const {
  const Cut images{image_axis, volume.images, 1, 1};
  const Cut lanes{lane_axis, volume.lanes, vector_lanes, tile_vectors * vector_lanes};
  const Cut across{pixel_axis, pixels.destinations(), 1, tile_pixels};
  const Cut deep{slice_axis, slices.destinations()};
  // A cut between rows reduces some of them twice.
  const Cut down{row_axis, rows.destinations(), std::max<int64_t>(2 * (ring_rows - 1), 1)};
  const int64_t plane = deep.extent * down.extent * across.extent;
  const double values_each =
      1 + static_cast<double>(slices.sources() * rows.sources() * pixels.sources()) /
              static_cast<double>(plane);
  const int64_t elements =
      task_elements(threads, volume.images * volume.lanes * plane, values_each);
  if (volume.interleaved) return {{images, deep, down, across, lanes}, elements};
  return {{images, lanes, deep, down, across}, elements};
}

}  // namespace sailfin::impl::cpu
