// The shapes of the matrix products' tiles, and the work that they take.
#pragma once

#include "engines/cpu/convolution/work.hpp"

namespace sailfin::impl::cpu {

/// The rows of the tiles of each product. A tile takes what is too few for the one before it.
inline constexpr std::array multiply_heights{6, 4, 2, 1};
inline constexpr std::array dot_heights{3, 2, 1};

constexpr int tile_width(int rows, int64_t most_vectors) {
  return static_cast<int>(std::min<int64_t>((rows == 2 ? 4 : 6) * most_vectors / rows, 8));
}

/// Whether a tile of half that width has the sums to hide their latency.
constexpr bool can_narrow(int rows, int width) { return rows * (width / 2) >= 4; }

/// The rows of b that a tile takes at once, so that its part of them stays in the first cache.
inline constexpr int64_t depth_slice = 192;

Work multiply_work(int64_t rows, double depth, int64_t vectors, const Registers& registers);
Work dot_work(int64_t rows, int64_t b_rows, double vectors, const Registers& registers);

}  // namespace sailfin::impl::cpu
