#include "engines/cpu/convolution/pixel_cut.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace sailfin::impl::cpu {
namespace {

// Sizes are for each vector of the widest tile, since CPUs with wider ones have larger caches. The
// real size would not do: it differs between the cores of one CPU, and bits must not.

/// A tile's weights are read again for every few pixels, from the second-level cache at worst.
constexpr int64_t panel_bytes_per_vector = 36 << 10;
constexpr int64_t kept_weight_bytes_per_vector = 144 << 10;
/// A box's sources and results should stay in that cache too.
constexpr int64_t box_bytes_per_vector = 192 << 10;

/// Whole pixels and filters stream from memory best, and sums are then stored only once. Packed
/// weights are asked for a block ahead, and other sources are copied a block at a time.
bool takes_whole_depth(const Layer& layer, const Registers& registers, bool has_packed_weights) {
  const int64_t two_vectors = 2 * registers.lanes * registers.element_bytes;
  return !has_packed_weights && layer.taps > 1 && layer.source.channel_step == 1 &&
         size_of(layer.source.type) == registers.element_bytes &&
         layer.taps * layer.depth * two_vectors <=
             kept_weight_bytes_per_vector * registers.most_vectors;
}

int64_t depth_slice_for(const Layer& layer, const Registers& registers) {
  if (layer.path == Path::stem || layer.path == Path::depthwise) return layer.depth;
  const int64_t row_bytes =
      std::min(registers.most_vectors, ceil_div(layer.columns, registers.lanes)) * registers.lanes *
      registers.element_bytes;
  const int64_t most = std::clamp<int64_t>(
      panel_bytes_per_vector * registers.most_vectors / row_bytes / layer.taps, 32, 512);
  return std::min(even_part(layer.depth, most, 16), layer.depth);
}

/// Whether a pass over a box takes a line or two from each of as many pages as it has pixels, with
/// little to multiply meanwhile. The hardware fetches ahead in only a few pages at once.
bool walks_pages(const Layer& layer, const Registers& registers) {
  return layer.groups > 1 && layer.source.channel_step == 1 && layer.taps == 1 &&
         layer.depth <= 32 && layer.source.channels * registers.element_bytes >= 4096;
}

/// A rough figure, in cycles, for the whole run.
double cost_of(const PixelCut& cut, const Layer& layer, const Registers& registers, int threads,
               bool has_packed_weights) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const Box box = cut.boxes.largest();
  int64_t phases = 1;
  for (std::size_t i = 1; i < box.size.size() && layer.spreads(i); ++i)
    phases *= std::min(layer.axes[i - 1].stride, box.size[i]);
  const int64_t vectors = cut.unit_columns / registers.lanes;
  const double terms = real(layer.taps * layer.depth);
  const double weights = terms * real(vectors * cut.task_units);
  // Each zone ends with a tile that is partly idle.
  const int64_t zones = cut.zones ? cut.zones->count_in(box) : 1;
  const int64_t rows = registers.rows_with(vectors);
  const double pixels =
      real(round_up(ceil_div(box.pixels(), phases), rows) + 1 + (zones - 1) * rows / 2);
  const double narrowness = vectors == 1 ? 1.3 : vectors < registers.most_vectors ? 1.06 : 1;
  const double multiplying = weights * pixels / 2 * narrowness;

  const double vector_bytes = real(registers.lanes * registers.element_bytes);
  const double loading_weights = weights * vector_bytes / (has_packed_weights ? 16 : 3);
  const int64_t channels = layer.path == Path::depthwise ? cut.task_units * cut.unit_columns
                           : layer.path == Path::stem
                               ? layer.source.channels
                               : layer.depth * ceil_div(cut.task_units, cut.group_units);
  // Parts of pixels stream from memory more slowly than whole ones.
  const int64_t stretches =
      channels < layer.source.channels && layer.source.channel_step == 1 ? 1 : 0;
  const double source_bytes = real(layer.most_source_pixels(box) * registers.element_bytes);
  const double result_bytes = real(box.pixels() * std::min(cut.task_units, cut.group_units) *
                                   cut.unit_columns * registers.element_bytes);
  const double held =
      source_bytes *
          real(layer.path == Path::depthwise ? channels : std::min(channels, cut.depth_block)) +
      result_bytes;
  const double panel_bytes = real(layer.taps * cut.depth_block * vectors) * vector_bytes;
  const auto excess = [&](double bytes, int64_t room_per_vector) {
    return std::max(bytes / real(room_per_vector * registers.most_vectors) - 1, 0.0);
  };
  const double spilling = 1 + excess(held, box_bytes_per_vector) / 16 +
                          excess(panel_bytes, kept_weight_bytes_per_vector) / 4;
  const double task = multiplying * spilling + source_bytes * real(channels + stretches * 32) / 12 +
                      (pixels + 200 * real(zones)) * (layer.slides() ? 2 : real(layer.taps)) + 1000;

  // Threads never run quite evenly, and the more there are, the slower the slowest is.
  const double turns = real(ceil_div(cut.tasks(), threads)) + 0.07 * std::log2(threads);
  // A worker's own tasks are neighbours; those that it helps with are not.
  const double loads =
      cut.keeps_weights
          ? std::min(turns, real(ceil_div(cut.ranges, threads) + (cut.ranges > 1 ? 1 : 0)))
          : turns;
  return turns * task + loads * loading_weights;
}

}  // namespace

PixelCut::PixelCut(const Layer& layer, const Registers& registers, int threads,
                   bool has_packed_weights)
    : zones{Zones::of(layer)},
      depth_slice{depth_slice_for(layer, registers)},
      depth_block{takes_whole_depth(layer, registers, has_packed_weights) ? layer.depth
                                                                          : depth_slice} {
  Four multiples{1, 1, 1, 1};
  int64_t phases = 1;
  for (std::size_t i = 1; i < multiples.size() && layer.spreads(i); ++i) {
    multiples[i] = std::min<int64_t>(layer.axes[i - 1].stride, 4);
    phases *= multiples[i];
  }
  const int64_t most_pixels =
      phases *
      std::clamp<int64_t>((1 << 15) / layer.taps, 24, walks_pages(layer, registers) ? 48 : 1024);

  std::vector<Boxes> choices;
  for (int64_t pixels = most_pixels; pixels >= 24; pixels = pixels * 3 / 4) {
    const Boxes choice{layer.result.extents, pixels, multiples};
    if (choices.empty() || choice.largest().size != choices.back().largest().size)
      choices.push_back(choice);
  }

  double least = std::numeric_limits<double>::infinity();
  PixelCut cut = *this;
  const int64_t fewest = layer.path == Path::depthwise ? registers.most_vectors : 1;
  for (int64_t vectors = registers.most_vectors; vectors >= fewest; vectors /= 2) {
    cut.unit_columns = even_part(layer.columns, vectors * registers.lanes, registers.lanes);
    cut.group_units = ceil_div(layer.columns, cut.unit_columns);
    const int64_t units = layer.groups * cut.group_units;
    for (int64_t wanted = 1; wanted < (layer.path == Path::few_columns ? 2 : 2 * units);
         wanted *= 2) {
      cut.task_units = ceil_div(units, wanted);
      cut.ranges = ceil_div(units, cut.task_units);
      cut.keeps_weights =
          cut.task_units * cut.unit_columns * layer.taps * layer.depth * registers.element_bytes <=
          kept_weight_bytes_per_vector * registers.most_vectors;
      for (const Boxes& choice : choices) {
        cut.boxes = choice;
        const double cost = cost_of(cut, layer, registers, threads, has_packed_weights);
        if (cost >= least) continue;
        least = cost;
        *this = cut;
      }
    }
  }
}

}  // namespace sailfin::impl::cpu
