#include "engines/cpu/convolution/product_tiles.hpp"

namespace sailfin::impl::cpu {
namespace {

/// That many columns, with the idle ones of their last tile.
int64_t tiled_columns(int64_t columns, int height, int width) {
  int last = width;
  while (can_narrow(height, last) && (columns - 1) % width < last / 2) last /= 2;
  return (ceil_div(columns, width) - 1) * width + last;
}

}  // namespace

Work multiply_work(int64_t rows, double depth, int64_t vectors, const Registers& registers) {
  Work work{.setups = 1};
  for (const int height : multiply_heights) {
    const int width = tile_width(height, registers.most_vectors);
    const int64_t columns = tiled_columns(vectors, height, width);
    // A low tile waits for its loads, as does a narrow one.
    work.add({.multiply_adds = product(depth, std::max<int64_t>(columns * std::max(height, 2), 8)),
              .vectors = product(height, columns),
              .loops = product(2, ceil_div(vectors, width))},
             product(rows / height));
    rows %= height;
  }
  return work;
}

Work dot_work(int64_t rows, int64_t b_rows, double vectors, const Registers& registers) {
  Work work{.setups = 1};
  for (const int height : dot_heights) {
    const int width = tile_width(height, registers.most_vectors);
    const int64_t columns = tiled_columns(b_rows, height, width);
    work.add({.multiply_adds = product(vectors, std::max<int64_t>(columns * (height + 1), 10)),
              .elements = product(5, height, columns),
              .loops = product(2, ceil_div(b_rows, width))},
             product(rows / height));
    rows %= height;
  }
  return work;
}

}  // namespace sailfin::impl::cpu
