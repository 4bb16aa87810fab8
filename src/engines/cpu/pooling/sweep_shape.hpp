// The geometry of a sweep: each row of the source is reduced along its pixels, and the reduced rows
// are combined into rows of the destination. Forward sweeps x into y. Where every tap gets the same
// gradient, backward sweeps dy into dx, taking as its window the outputs that lie over a pixel.
#pragma once

#include <optional>

#include "engines/cpu/pooling/volume.hpp"

namespace sailfin::impl::cpu {

// A task's buffers are on its stack.
inline constexpr int64_t stage_bytes = 16384;
inline constexpr int64_t ring_bytes = 49152;
inline constexpr int64_t most_slots = 32;
inline constexpr int64_t most_pixels = 256;

/// A longer window is summed in segments of this many taps.
inline constexpr int64_t segment_taps = 128;

struct SweepAxis {
  WindowAxis window;
  bool backward = false;

  [[nodiscard]] int64_t sources() const { return backward ? window.output : window.input; }
  [[nodiscard]] int64_t destinations() const { return backward ? window.input : window.output; }

  [[nodiscard]] Taps taps(int64_t destination) const {
    if (!backward) return window.taps(destination);
    const Range over = window.outputs_over(destination);
    return {0, over.begin, length(over)};
  }

  /// At most how many sources lie under this many adjacent destinations.
  [[nodiscard]] int64_t reach(int64_t count) const;
  [[nodiscard]] int64_t most_taps() const;
  /// Whether adjacent destinations share most of their sources.
  [[nodiscard]] bool reuses_sources() const;
};

struct SweepShape {
  /// `state_bytes` is the size of a partial result: a vector, or two where there are indices.
  /// Returns nothing if even one window does not fit the buffers.
  static std::optional<SweepShape> plan(const Volume& volume, bool backward, int64_t vector_lanes,
                                        int64_t vector_bytes, int64_t state_bytes);

  [[nodiscard]] Tiling tile(const Volume& volume, const Threads& threads) const;

  SweepAxis slices;
  SweepAxis rows;
  SweepAxis pixels;
  int64_t vector_lanes = 1;
  int64_t segments = 1;        ///< Of the longest window along a row.
  int64_t ring_rows = 0;       ///< Reduced rows kept from each slice; 0 if none is used twice.
  int64_t folds_per_slot = 1;  ///< Without a ring: segments added up before another sum starts.
  int64_t slots = 1;           ///< Rows of partial results.
  int64_t tile_vectors = 1;
  int64_t tile_pixels = 1;
};

}  // namespace sailfin::impl::cpu
