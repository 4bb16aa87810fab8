#include "engines/cpu/convolution/work.hpp"

#include <cmath>

#include "engines/cpu/convolution/weight_cut.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu {
namespace {

/// For each vector of the widest tile.
constexpr int64_t most_panel_bytes = 512 << 10;

bool has_fillers(const Layer& layer) {
  return layer.path == Path::narrow_groups || layer.path == Path::few_columns;
}

/// Tiles come to a line for a part of it at a time, which costs about three times a plain copy.
double lines_of(double elements, DType type) {
  return product(3, elements, size_of(type)) / ScratchLayout::line_bytes;
}

/// Of transposing that many runs from each of some planes. A vector is stored 16 bytes at a time.
Work transposing(double runs, int64_t run, int64_t planes, const Registers& registers) {
  const int64_t rounded = round_up(planes, registers.lanes);
  return {
      .vectors = product(runs, ceil_div(run, registers.lanes), rounded, registers.lanes + 16) / 8,
      .loops = product(runs, rounded) / 4,
      .setups = runs / 2};
}

/// Of bringing all channels of a box to the tiles, or back, in that many parts.
Work staging(const Image& image, const Four& box, double parts, const Registers& registers) {
  const double pixels = product(box[0], box[1], box[2], box[3]);
  if (pixels == 0) return {};
  const auto [size, step] = image.joined(box);
  const double runs = parts * pixels / product(size[3]);
  const auto channels = static_cast<int64_t>(std::ceil(product(image.channels) / parts));
  const double vectors = product(pixels, parts, ceil_div(channels, registers.lanes));
  Work work{.lines = lines_of(product(pixels, image.channels), image.type)};
  if (image.channel_step == 1) {
    const bool is_whole = channels % registers.lanes == 0;
    return work.add({.vectors = vectors, .loops = is_whole ? 0 : pixels * parts});
  }
  // Each run starts a stream of its own in every plane.
  if (size[3] < image.extents[1] * image.extents[2] * image.extents[3])
    work.lines += product(8, runs, channels);
  if (step == 1) return work.add(transposing(runs, size[3], channels, registers));
  return work.add(
      {.elements = product(vectors, registers.lanes), .loops = 3 * vectors, .setups = runs / 2});
}

Work source_staging(const Layer& layer, const Box& box, double parts, bool is_in_place,
                    const Registers& registers) {
  const Image& image = layer.source;
  const double pixels = product(layer.most_source_pixels(box));
  Four size = box.size;
  double met = product(box.pixels());  // Without what other boxes meet too.
  for (std::size_t i = 1; i < size.size(); ++i) {
    const WindowAxis& axis = layer.axes[i - 1];
    size[i] = std::min(layer.spreads(i) ? (size[i] + axis.span() - 2) / axis.stride + 1
                                        : (size[i] - 1) * axis.stride + axis.span(),
                       image.extents[i]);
    met *=
        layer.spreads(i) ? 1 / product(axis.stride) : product(std::min(axis.stride, axis.window));
  }
  if (layer.path == Path::stem) {
    const double elements = product(pixels, image.channels);
    const bool is_tight = image.channel_step == 1;
    return {.vectors = is_tight ? elements / product(registers.lanes) : 0,
            .elements = is_tight ? 0 : elements,
            .lines = lines_of(elements, image.type),
            .setups = product(size[0], size[1], size[2]) / 2};
  }
  if (layer.multiplier > 1) {
    // The copy is as large as dy, and has a halo besides.
    return staging(image, size, parts, registers)
        .add({.vectors = product(pixels, ceil_div(layer.columns, registers.lanes)),
              .lines = lines_of(product(pixels, layer.columns), wide_type(image.type))});
  }
  if (is_in_place && image.channel_step == 1 && size_of(image.type) == registers.element_bytes)
    return {.lines = lines_of(product(std::min(met, pixels), image.channels), image.type)};
  return staging(image, size, parts, registers);
}

/// Of reading or writing all weights once. Those that could be packed count as if they were, so
/// that packing never loses a layer to a family that gains nothing by it.
Work weight_moves(const Layer& layer, bool may_be_packed, const Registers& registers) {
  const double strands = product(layer.groups, layer.columns, layer.taps);
  const double weights = product(strands, layer.filter.depth);
  const double vectors =
      product(layer.groups, ceil_div(layer.columns, registers.lanes), layer.taps, layer.depth);
  const double lines = lines_of(weights, layer.source.type);
  if (has_fillers(layer) || layer.has_small_groups()) {
    return {.vectors = 3 * vectors,
            .elements = 3 * weights,
            .lines = lines,
            .setups = has_fillers(layer) ? strands / 2 : 0};
  }
  const bool has_panels = layer.groups == 1 || layer.columns >= WeightPanels::least_columns;
  // With very few pixels, `conv_windows` gains more for plain ones than it loses for packed.
  const Image& y = layer.backward ? layer.source : layer.result;
  if (may_be_packed && Box{{}, y.extents}.pixels() <= few_pixels / 2)
    return {.vectors = product(vectors, registers.lanes) / 4, .lines = lines};
  return {.vectors = may_be_packed && has_panels ? 0 : 3 * vectors, .lines = lines};
}

/// The counts leave out the lists of lines to prefetch, and tiles that are partly idle.
Work with_upkeep(const Work& work) {
  Work upkeep = work;
  upkeep.multiply_adds = 0;
  return Work{work}.add(upkeep, 0.35);
}

}  // namespace

Work& Work::add(const Work& more, double times) {
  multiply_adds += more.multiply_adds * times;
  vectors += more.vectors * times;
  elements += more.elements * times;
  lines += more.lines * times;
  loops += more.loops * times;
  setups += more.setups * times;
  return *this;
}

double Work::microseconds() const {
  // Nanoseconds, fitted to random layers on a core with two multiply-adds to a cycle.
  return (2000 + 0.16 * multiply_adds + 0.5 * vectors + 0.33 * elements + 0.4 * lines +
          1.6 * loops + 32 * setups) /
         1000;
}

Work pixel_work(const Layer& layer, const Registers& registers) {
  const PixelCut cut{layer, registers, 1, false};
  const Box box = cut.boxes.largest();
  double phases = 1;
  double taps = product(layer.taps);  // That meet one phase.
  for (std::size_t i = 1; i < box.size.size() && layer.spreads(i); ++i) {
    phases *= product(std::min(layer.axes[i - 1].stride, box.size[i]));
    taps /= product(layer.axes[i - 1].stride);
  }
  const bool is_depthwise = layer.path == Path::depthwise;
  const int64_t vectors = cut.unit_columns / registers.lanes;
  const bool slides = layer.slides();
  const int64_t rows = slides ? sliding_pixels : is_depthwise ? 4 : registers.rows_with(vectors);
  const double pixels = product(box.pixels());
  const double runs = slides ? product(box.size[0], box.size[1], box.size[2]) : phases;
  const double row_tiles = runs * std::ceil(pixels / runs / product(rows));
  const double tiles = product(row_tiles, layer.groups, cut.group_units);
  const double all_vectors = product(layer.groups, ceil_div(layer.columns, registers.lanes));
  // Narrow tiles, and depthwise ones, wait for their loads.
  const double narrowness = is_depthwise && !slides ? 1.8 : slides || vectors == 1 ? 1.3 : 1;
  // Every tile reads a whole panel of weights, which a large window pushes out of the cache.
  const double panel_bytes =
      product(taps, cut.depth_slice, cut.unit_columns, registers.element_bytes);
  const double spilling = panel_bytes > product(most_panel_bytes, registers.most_vectors) ? 2 : 1;
  const double lists = slides ? 1 : taps;  // Of addresses.
  Work each{.multiply_adds =
                product(row_tiles, rows, taps, layer.depth, all_vectors, narrowness, spilling),
            .elements = product(pixels, lists + 1, cut.ranges, is_depthwise ? 2 : 1),
            .loops = tiles * (4 + taps * (is_depthwise ? 0.25 : 2)),
            .setups = product(slides ? 2 + runs / 2 : phases * (2 + taps + product(layer.taps) / 4),
                              cut.ranges) +
                      product(layer.groups, cut.group_units, 2 + phases / 4)};
  const bool is_in_place =
      !is_depthwise || layer.columns % registers.lanes == 0 || cut.boxes.count() > 4;
  const double parts = product(is_depthwise ? cut.ranges : layer.groups);
  each.add(source_staging(layer, box, parts, is_in_place, registers),
           is_depthwise ? 1 : product(ceil_div(cut.group_units, cut.task_units)));
  if (layer.path == Path::few_columns) {
    each.elements += product(pixels, layer.columns, 2);
    each.loops += product(pixels, layer.columns) / product(box.size[3]);
  } else {
    each.add(staging(layer.result, box.size, parts, registers));
  }
  const double boxes = product(cut.boxes.count());
  return with_upkeep(
      Work{}
          .add(each, boxes)
          .add(weight_moves(layer, !is_depthwise, registers), cut.keeps_weights ? 1 : boxes));
}

Work weight_work(const Layer& layer, const Registers& registers) {
  const WeightCut cut{layer, registers, 1};
  const Box box = cut.boxes.largest();
  const bool is_depthwise = layer.path == Path::depthwise;
  const int64_t vectors = cut.unit_columns / registers.lanes;
  const bool is_long_stem = layer.path == Path::stem && layer.depth > 128;
  const int64_t least_rows = is_depthwise ? 1 : vectors == 1 ? 8 : 4;
  const double pixels = product(box.pixels());
  const double sums = product(layer.groups, ceil_div(layer.columns, registers.lanes), layer.taps,
                              round_up(layer.depth, least_rows));
  const double narrowness = is_depthwise ? 2 : vectors == 1 || is_long_stem ? 1.5 : 1.15;
  Work each{.multiply_adds = sums * pixels * narrowness,
            .vectors = 2 * sums,
            .elements = product(pixels, layer.taps + 1, cut.blocks()),
            .loops = sums / 3,
            .setups = product(layer.taps + 10, cut.blocks())};
  // The last part of a tensor is copied, if tiles read beyond it.
  const bool has_parts = cut.boxes.count() * cut.counts[0] > 4;
  const bool is_in_place = is_depthwise || layer.depth % registers.lanes == 0 ||
                           (has_parts && WeightCut::x_suits_tiles(layer, registers));
  each.add(source_staging(layer, box, 1, is_in_place, registers),
           is_depthwise ? 1 : product(cut.counts[1]));
  const Work dy = staging(layer.result, box.size, 1, registers);
  each.add(has_parts && cut.dy_suits_tiles(layer, registers) ? Work{.lines = dy.lines} : dy,
           product(cut.counts[2]));
  return with_upkeep(Work{.vectors = product(2, sums, cut.splits)}
                         .add(each, product(cut.boxes.count()))
                         .add(weight_moves(layer, false, registers)));
}

}  // namespace sailfin::impl::cpu
