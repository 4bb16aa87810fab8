#include "engines/cpu/convolution/weight_cut.hpp"

#include <algorithm>
#include <bit>

namespace sailfin::impl::cpu {

namespace {

/// Splits are added until this many threads have work. More get smaller blocks.
constexpr int64_t usual_threads = 16;
/// A tile's columns of dy stay in the first-level cache, and a block's sums in the second.
constexpr int64_t tile_box_bytes = 28 << 10;
constexpr int64_t largest_block_bytes = 320 << 10;

void count_blocks(WeightCut& cut, const Layer& layer) {
  cut.counts = {ceil_div(layer.groups, cut.block_groups),
                ceil_div(layer.columns, cut.block_columns), ceil_div(layer.depth, cut.block_depth)};
}

/// Halves the block's longest side, unless it is as small as it can be.
bool shrink(WeightCut& cut, const Layer& layer) {
  const bool depth_can = cut.block_depth > 24 && layer.path != Path::stem;
  if (cut.block_groups > 1) {
    cut.block_groups = ceil_div(cut.block_groups, 2);
  } else if (cut.block_columns > cut.unit_columns &&
             (!depth_can || cut.block_columns > cut.block_depth)) {
    cut.block_columns = round_up(cut.block_columns / 2, cut.unit_columns);
  } else if (depth_can) {
    cut.block_depth = round_up(ceil_div(cut.block_depth, 2), 16);
  } else {
    return false;
  }
  count_blocks(cut, layer);
  return true;
}

bool is_buffer(const Image& image, const Registers& registers) {
  return image.channel_step == 1 && size_of(image.type) == registers.element_bytes;
}

/// Pixels that are a large power of two apart share a few sets of the cache. A copy spreads them,
/// which pays if they are read often enough.
bool crowds_cache_sets(const Image& image, int64_t period_bytes) {
  return image.steps[3] * size_of(image.type) % period_bytes == 0;
}

}  // namespace

WeightCut::WeightCut(const Layer& layer, const Registers& registers, int threads)
    : unit_columns{even_part(layer.columns, registers.most_vectors * registers.lanes,
                             registers.lanes)},
      block_groups{layer.groups},
      block_columns{round_up(layer.columns, unit_columns)},
      block_depth{layer.depth} {
  const bool is_depthwise = layer.path == Path::depthwise;
  const int64_t all_pixels = Box{{}, layer.result.extents}.pixels();
  int64_t pixels =
      is_depthwise
          ? std::clamp<int64_t>(4096 / block_columns, 64, 256)
          : std::min<int64_t>(tile_box_bytes / (unit_columns * registers.element_bytes), 256);
  // A second pass over the sums would cost more than the misses.
  if (all_pixels <= 2 * pixels) pixels *= 2;
  boxes = {layer.result.extents, std::min(pixels, std::max<int64_t>((1 << 15) / layer.taps, 16))};

  const auto block_bytes = [&] {
    return block_groups * block_columns * block_depth * layer.taps * registers.element_bytes;
  };
  const auto staged_channels = [&] { return block_groups * (block_columns + block_depth); };
  count_blocks(*this, layer);
  while ((block_bytes() > largest_block_bytes ||
          (staged_channels() > 512 && (!is_depthwise || layer.multiplier > 1))) &&
         shrink(*this, layer)) {
  }
  // A split's sums cost about as much to clear and to add up as a few hundred pixels do to
  // multiply.
  const int64_t most_splits = std::min(boxes.count(), all_pixels / 512);
  const auto wanted = static_cast<int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(ceil_div(usual_threads, blocks()))));
  const int64_t uneven =
      blocks() * wanted % usual_threads != 0 && blocks() < 4 * usual_threads ? 2 : 1;
  splits = std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(most_splits))), 1,
      wanted * uneven);

  const auto is_even = [&] {
    const int64_t tasks = blocks() * splits;
    return 8 * tasks >= 7 * round_up(tasks, threads);
  };
  while (!is_even() && shrink(*this, layer)) {
  }
}

bool WeightCut::x_suits_tiles(const Layer& layer, const Registers& registers) {
  if (!is_buffer(layer.source, registers)) return false;
  if (layer.path == Path::depthwise) return layer.multiplier == 1;
  // A copy would have the pixels that the strides skip.
  if (layer.path != Path::stem && layer.skips_pixels()) return true;
  // Only a wide tile has the work to hide a miss for every pixel.
  const bool hides_misses = layer.taps == 1 && registers.most_vectors > 2;
  return (layer.path == Path::dense || layer.path == Path::pointwise) &&
         !crowds_cache_sets(layer.source, hides_misses ? 4096 : 1024);
}

bool WeightCut::dy_suits_tiles(const Layer& layer, const Registers& registers) const {
  const bool is_read_seldom = layer.taps * block_depth <= 128 &&
                              layer.path != Path::narrow_groups &&
                              !crowds_cache_sets(layer.result, 2048);
  return is_buffer(layer.result, registers) &&
         (layer.path == Path::depthwise || layer.result.channels <= unit_columns || is_read_seldom);
}

WeightCut::Block WeightCut::block(const Layer& layer, int64_t number) const {
  const auto part = [&](std::size_t axis, int64_t size, int64_t total) {
    const int64_t begin = number % counts[axis] * size;
    number /= counts[axis];
    return Range{begin, std::min(begin + size, total)};
  };
  const Range depth = part(2, block_depth, layer.depth);
  const Range columns = part(1, block_columns, layer.columns);
  return {part(0, block_groups, layer.groups), columns, depth};
}

}  // namespace sailfin::impl::cpu
