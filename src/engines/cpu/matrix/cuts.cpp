#include "engines/cpu/matrix/cuts.hpp"

#include <algorithm>
#include <cmath>

namespace sailfin::impl::cpu::matrix {
namespace {

// Nanoseconds, fitted on an Emerald Rapids Xeon, to the scale of the other families' model.
constexpr double each_run = 2000;
constexpr double each_task = 800;
constexpr double each_block = 60;  ///< Its tiles wait for each other as it starts and ends.
constexpr double each_resumed_block = 200;  ///< Its sums come from the second-level cache.
constexpr double each_row = 10;             ///< Of a box, to copy or to store.
constexpr double each_weight_line = 5;      ///< They are seldom in a near cache.
constexpr double each_far_line = 2.5;       ///< Read from a tensor, or written to one.
constexpr double each_near_line = 1.2;      ///< Moved within the scratch.
constexpr double each_element = 0.4;

/// What a task uses again should fit the second-level cache.
constexpr double cached_bytes = 1 << 20;
constexpr int64_t most_splits = 64;
/// Wgrad's sums are split as suits this many.
constexpr int usual_threads = 16;

template <class... Counts>
constexpr double times(Counts... counts) {
  return (static_cast<double>(counts) * ...);
}

/// The four axes of a box, the blocks, the chunks, and a split's share of most_splits.
using Sizes = std::array<int64_t, 7>;

Four box_of(const Sizes& sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

int64_t splits_of(const Sizes& sizes, const Boxes& boxes) {
  return std::min(most_splits / sizes[6], boxes.count());
}

/// Sizes that are each a whole one, halved some times.
struct Halved {
  /// False if that changes nothing. With -1 it undoes a halving.
  bool halve(std::size_t i, int64_t change, const Sizes& whole, int64_t row_granule) {
    halvings[i] += change;
    if (halvings[i] < 0) return false;
    int64_t size = ((whole[i] - 1) >> halvings[i]) + 1;
    if (i == 3) size = std::min(round_up(size, row_granule), whole[i]);
    return std::exchange(sizes[i], size) != size;
  }

  Sizes sizes;
  Sizes halvings;
  double time;
};

/// Halves one of the `free` sizes at a time, or trades one's halving for another's, while that
/// saves time. The others stay as they are.
template <class Time>
Sizes quickest(const Layer& layer, const Sizes& whole, Range free, const Time& time) {
  const int64_t granule = layer.source.axes[3].halo == 0 ? block_side : 1;
  const auto first = static_cast<std::size_t>(free.begin);
  const auto none = static_cast<std::size_t>(free.end);
  Halved best{whole, {}, time(whole)};
  const auto consider = [&](Halved next, std::size_t halved, std::size_t doubled) {
    if (halved == doubled || (halved != none && !next.halve(halved, 1, whole, granule)) ||
        (doubled != none && !next.halve(doubled, -1, whole, granule)))
      return;
    next.time = time(next.sizes);
    if (next.time < best.time) best = next;
  };
  for (;;) {
    const Halved start = best;
    for (std::size_t i = first; i < none; ++i) consider(start, i, none);
    for (std::size_t i = first; i <= none && best.time == start.time; ++i) {
      for (std::size_t j = first; j < none; ++j) consider(start, i, j);
    }
    if (best.time == start.time) return best.sizes;
  }
}

/// For one chunk of a box.
double staging_time(const Image& image, const Boxes& boxes, int64_t channels) {
  double rows = times(image.planes());
  for (std::size_t i = 0; i < 3; ++i) rows *= times(boxes.size[i] + image.axes[i].halo);
  const Image::Axis& across = image.axes[3];
  const double pixels = rows * times(boxes.size[3] + across.halo);
  const double copying =
      pixels * (image.folded > 1 ? each_near_line : each_far_line) + rows * each_row;
  if (!image.is_planar()) return copying;
  const bool transposes = across.step == 2 && image.element_bytes == 2 && channels >= 4;
  const double elements = times(std::min(channels, line_bytes / image.element_bytes));
  if (image.folded > 1) return copying + pixels * times(across.stride, elements, each_element);
  if (!transposes) return copying + pixels * elements * each_element;
  return copying + pixels * times(across.stride, each_near_line) + 6 * rows * each_row;
}

/// For one step's tiles, from the weights or to their gradient.
double weights_time(const Layer& layer) {
  const double lines = block_side * each_weight_line;
  if (layer.merged == 1 && layer.source.folded == 1) return lines;
  const int64_t terms = std::min(layer.merged * layer.depth * layer.source.folded, block_side);
  return lines / 4 + times(terms, 5 + each_element * times(std::min(layer.columns, block_side)));
}

/// Of the blocks that cover so many tiles of sums. A step takes as long as its loads do, so half a
/// block is not much faster than a whole one.
double step_time(const Instructions& instructions, double down, double across) {
  return (down * std::ceil(across / 2) + across * std::ceil(down / 2)) *
         instructions.tile_nanoseconds;
}

/// For a task's share of so many columns, on average.
double tiles_of(int64_t columns, int64_t blocks) {
  return times(ceil_div(columns, tile_side), blocks) / times(ceil_div(columns, block_side));
}

/// Threads do not end together, and less so with long tasks.
double rounds_of(double tasks, int threads) {
  return std::ceil(tasks / threads) + (threads > 1 ? 0.2 : 0);
}

double crowding(double bytes) { return std::max(1.0, bytes / cached_bytes); }

double pixel_time(const Layer& layer, const Instructions& instructions, const Sizes& sizes,
                  int threads) {
  const Boxes boxes{layer, box_of(sizes)};
  const auto [deep, high, images, wide, blocks, chunks, unused] = sizes;
  const double taps = times(layer.taps.size());
  const double phases = times(layer.phases.size());
  const double all_chunks = times(layer.chunks());
  const double passes = std::ceil(all_chunks / times(chunks));
  const double row_tiles = std::min({times(ceil_div(boxes.span(boxes.size), tile_side)),
                                     times(deep, ceil_div(boxes.span({1, high, images, wide}), 16)),
                                     times(boxes.rows(), ceil_div(wide, tile_side))});
  const double sums = std::ceil(row_tiles / 2) * times(blocks, phases);
  const int64_t columns = layer.merged * layer.columns;
  const Image& result = layer.result;
  const bool scatters = result.is_planar() && (layer.spreads[3] > 1 || result.axes[3].step != 2);
  const double width = times(std::min(columns, block_side));
  const double line_time = each_far_line + (result.is_planar() ? 2 * each_near_line : 0);
  const double result_line =
      scatters ? width * each_element : std::max(line_time * width / block_side, 2 * each_element);
  const double staging = all_chunks * staging_time(layer.source, boxes, layer.merged * layer.depth);
  const double task =
      each_task + staging + sums * (each_block + (passes - 1) * each_resumed_block) +
      all_chunks * taps * step_time(instructions, row_tiles, tiles_of(columns, blocks)) +
      times(boxes.rows(), phases, blocks) * (times(wide, result_line) + each_row);
  const double tasks =
      times(boxes.count(), layer.merged_groups(), ceil_div(layer.blocks(), blocks));
  // A thread keeps its weights for its next box, if it has all of their chunks. It may end by
  // helping one that has others.
  const double parts = tasks / (passes > 1 ? 1 : times(boxes.count()));
  const bool helps = threads > 1 && passes == 1 && parts > 1 && tasks > threads;
  const double packings = std::ceil(parts / threads) + (helps ? 0.5 : 0);
  const double bytes = times(chunks, 2 * boxes.lines, line_bytes) +
                       times(chunks, blocks, taps, 2 * tile_bytes) +
                       (passes > 1 ? sums * 4 * tile_bytes : 0);
  return (rounds_of(tasks, threads) * task +
          packings * times(blocks, all_chunks, taps) * weights_time(layer)) *
         crowding(bytes);
}

double weight_time(const Layer& layer, const Instructions& instructions, const Sizes& sizes,
                   int threads) {
  const Boxes boxes{layer, box_of(sizes)};
  const int64_t blocks = sizes[4];
  const int64_t chunks = sizes[5];
  const int64_t splits = splits_of(sizes, boxes);
  const double steps = times(ceil_div(boxes.span(boxes.size), block_side));
  const double sums = times(blocks, chunks, layer.taps.size());
  const double staging =
      times(chunks) * (staging_time(layer.source, boxes, layer.merged * layer.depth) +
                       times(boxes.lines, each_near_line)) +
      times(blocks) * (staging_time(layer.result, boxes, layer.merged * layer.columns) +
                       steps * block_side * 2 * each_near_line);
  const double box =
      staging + sums * each_resumed_block +
      times(layer.taps.size(), steps,
            step_time(instructions, tiles_of(layer.merged * layer.columns, blocks),
                      tiles_of(layer.merged * layer.depth * layer.source.folded, chunks)));
  const double parts = times(layer.merged_groups(), ceil_div(layer.blocks(), blocks),
                             ceil_div(layer.chunks(), chunks));
  const double tasks = parts * times(splits);
  const double task = each_task + times(ceil_div(boxes.count(), splits), box);
  const double finishing =
      splits == 1 ? std::ceil(tasks / threads) * sums * weights_time(layer)
                  : each_run + parts * sums / threads *
                                   (weights_time(layer) + times(splits, 128, each_far_line));
  const double bytes =
      (times(chunks, boxes.lines) + times(blocks, steps, block_side)) * 3 * line_bytes +
      sums * 4 * tile_bytes;
  return (rounds_of(tasks, threads) * task + finishing) * crowding(bytes);
}

Sizes whole_of(const Layer& layer) {
  const auto [deep, high, images, wide] = layer.places;
  return {deep, high, images, wide, layer.blocks(), layer.chunks(), most_splits};
}

double as_microseconds(double nanoseconds) { return (each_run + nanoseconds) / 1000; }

}  // namespace

Cut pixel_cut(const Layer& layer, const Instructions& instructions, int threads) {
  const auto quickest_for = [&](int count) {
    return quickest(layer, whole_of(layer), {0, 6}, [&](const Sizes& sizes) {
      return pixel_time(layer, instructions, sizes, count);
    });
  };
  const Sizes alone = quickest_for(1);
  const Sizes sizes = threads == 1 ? alone : quickest_for(threads);
  return {box_of(sizes), sizes[4], sizes[5], 1,
          as_microseconds(pixel_time(layer, instructions, alone, 1))};
}

Cut weight_cut(const Layer& layer, const Instructions& instructions, int threads) {
  const auto quickest_for = [&](int count, const Sizes& whole, Range free) {
    return quickest(layer, whole, free, [&](const Sizes& sizes) {
      return weight_time(layer, instructions, sizes, count);
    });
  };
  const Sizes usual = quickest_for(usual_threads, whole_of(layer), {0, 7});
  Sizes whole = usual;
  whole[4] = layer.blocks();
  whole[5] = layer.chunks();
  const Sizes sizes = threads == usual_threads ? usual : quickest_for(threads, whole, {4, 6});
  return {box_of(sizes), sizes[4], sizes[5], splits_of(sizes, {layer, box_of(sizes)}),
          as_microseconds(weight_time(layer, instructions, quickest_for(1, whole, {4, 6}), 1))};
}

double least_microseconds(const Convolution& conv, const Instructions& instructions) {
  const double bytes = times(conv.y().elements(), conv.group_channels(), conv.window_taps(),
                             size_of(conv.weights().type));
  return as_microseconds(bytes / (tile_side * tile_bytes) * instructions.tile_nanoseconds);
}

}  // namespace sailfin::impl::cpu::matrix
