#include "engines/cpu/convolution/layer.hpp"

#include <algorithm>
#include <bit>

#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t most_stem_channels = 8;
constexpr int64_t most_folded_columns = 128;
/// Beyond that, repeating each channel takes longer than tiles with one row of use do.
constexpr int64_t most_multiplier = 32;

/// Of narrow groups, which packing leaves in row-major order, or else of the first panel.
Dims packed_strides(const Tensor& weights, bool backward, int64_t groups) {
  const WeightPanels panels{weights, backward ? ConvDirection::dgrad : ConvDirection::fprop,
                            groups};
  Dims strides = row_major_strides(weights.extents);
  if (!panels.applies()) return strides;
  for (int64_t& stride : strides) stride *= panels.depth * panels.panel_columns();
  strides[backward ? 1 : 0] = 1;
  strides[backward ? 0 : 1] = panels.panel_columns();
  return strides;
}

}  // namespace

Boxes::Boxes(const Four& extents, int64_t most_pixels, const Four& multiples) : extents_{extents} {
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    const int64_t extent = std::max<int64_t>(extents[axis], 1);
    const int64_t even = ceil_div(extent, ceil_div(extent, std::max<int64_t>(most_pixels, 1)));
    size_[axis] = std::min(round_up(even, multiples[axis]), extent);
    counts_[axis] = ceil_div(extents[axis], size_[axis]);
    most_pixels = counts_[axis] > 1 ? 1 : most_pixels / extent;
  }
}

Box Boxes::operator[](int64_t number) const {
  Box box;
  for (std::size_t axis = extents_.size(); axis-- > 0; number /= counts_[axis]) {
    box.begin[axis] = number % counts_[axis] * size_[axis];
    box.size[axis] = std::min(size_[axis], extents_[axis] - box.begin[axis]);
  }
  return box;
}

Image::Image(const Tensor& tensor)
    : type{tensor.type},
      channels{tensor.extents[1]},
      channel_step{channels > 1 ? tensor.strides[1] : 1} {
  for (std::size_t i = 0; i < tensor.rank(); ++i) {
    if (i == 1) continue;
    const std::size_t axis = i == 0 ? 0 : extents.size() + i - tensor.rank();
    extents.at(axis) = tensor.extents[i];
    steps.at(axis) = tensor.extents[i] > 1 ? tensor.strides[i] : 0;
  }
}

int64_t Image::elements_after(const Box& box) const {
  int64_t after = 0;
  for (std::size_t i = 0; i < extents.size(); ++i)
    after += (extents[i] - box.begin[i] - box.size[i]) * steps[i];
  return after;
}

std::optional<Image> Image::flattened() const {
  Image image = *this;
  for (const std::size_t axis : {2, 1}) {
    if (image.extents[axis] == 1) continue;
    if (image.extents[3] == 1) image.steps[3] = image.steps[axis];
    if (image.steps[axis] != image.extents[3] * image.steps[3]) return std::nullopt;
    image.extents[3] *= std::exchange(image.extents[axis], 1);
  }
  return image;
}

Image::Runs Image::joined(Four size) const {
  int64_t step = steps[3];
  for (const std::size_t axis : {2, 1, 0}) {
    if (size[axis] == 1) continue;
    if (size[3] == 1) step = steps[axis];
    if (steps[axis] != size[3] * step) break;
    size[3] *= std::exchange(size[axis], 1);
  }
  return {size, step};
}

Filter::Filter(const Tensor& weights, bool backward, int64_t group_count)
    : type{weights.opaque ? WeightPanels{weights, {}, group_count}.type : weights.type},
      groups{group_count},
      columns{weights.extents[0] / groups},
      depth{weights.extents[1]} {
  const Dims strides = weights.opaque ? packed_strides(weights, backward, groups) : weights.strides;
  column_step = weights.extents[0] > 1 ? strides[0] : 0;
  depth_step = depth > 1 ? strides[1] : 0;
  group_step = groups > 1 ? columns * column_step : 0;
  if (backward) {
    std::swap(columns, depth);
    std::swap(column_step, depth_step);
  }
  bool even = true;
  for (std::size_t i = weights.rank(); i-- > 2;) {
    if (weights.extents[i] == 1) continue;
    const std::size_t axis = window.size() + i - weights.rank();
    window.at(axis) = weights.extents[i];
    window_steps.at(axis) = strides[i];
    tap_step = tap_step.value_or(strides[i]);
    even = even && strides[i] == taps * *tap_step;
    taps *= weights.extents[i];
  }
  tap_step = even ? std::optional{tap_step.value_or(0)} : std::nullopt;
}

Layer::Layer(const Convolution& convolution, int64_t lanes)
    : backward{convolution.direction == ConvDirection::dgrad},
      flipped{convolution.flipped},
      source{backward ? convolution.y() : convolution.x()},
      result{backward ? convolution.x() : convolution.y()},
      filter{convolution.weights(), backward, convolution.groups},
      axes{convolution.volume_axes()},
      groups{filter.groups},
      columns{filter.columns},
      depth{filter.depth},
      taps{filter.taps} {
  const bool one_to_one = std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.pad_before == 0 &&
           axis.input == axis.output;
  });
  if (const auto from = source.flattened(), to = result.flattened(); one_to_one && from && to) {
    source = *from;
    result = *to;
    axes = {WindowAxis{}, WindowAxis{},
            WindowAxis{.input = source.extents[3], .output = source.extents[3]}};
  }

  const WindowAxis& row = axes[2];
  if (groups > 1 && columns == 1 && depth == 1) {
    path = Path::depthwise;
    std::swap(groups, columns);
    std::swap(filter.groups, filter.columns);
    std::swap(filter.group_step, filter.column_step);
  } else if (convolution.direction == ConvDirection::wgrad && groups > 1 && depth == 1 &&
             columns <= most_multiplier && !skips_pixels()) {
    // A tile for each group would be mostly idle.
    path = Path::depthwise;
    multiplier = columns;
    filter.columns = columns *= groups;
    filter.groups = groups = 1;
  } else if (groups > 1 && columns < WeightPanels::least_columns && 2 * columns <= lanes) {
    if (columns == depth && std::has_single_bit(static_cast<std::uint64_t>(depth)) &&
        convolution.direction != ConvDirection::wgrad) {
      path = Path::depthwise;
      columns *= std::exchange(groups, 1);
    } else {
      path = Path::narrow_groups;
      const int64_t merged = lanes / columns;
      groups = ceil_div(groups, merged);
      columns *= merged;
      depth *= merged;
    }
  } else if (groups == 1 && depth <= most_stem_channels && !backward && !flipped &&
             row.window > 1 && row.dilation == 1 && row.stride <= row.window) {
    path = Path::stem;
    depth *= row.window;
    taps /= row.window;
  } else if (const int64_t period = backward ? row.stride : 1;
             groups == 1 && convolution.direction != ConvDirection::wgrad && 2 * columns <= lanes &&
             !flipped && row.window > 1 && row.dilation == 1 && row.stride <= row.window &&
             period * columns <= most_folded_columns) {
    fold_row(std::max(lanes / columns / period, int64_t{1}) * period);
  } else if (taps == 1) {
    path = Path::pointwise;
  }
}

void Layer::fold_row(int64_t pixels) {
  path = Path::few_columns;
  unfolded = result;
  folded = pixels;
  result.extents[3] = ceil_div(result.extents[3], pixels);
  result.channels = columns *= pixels;
  const WindowAxis& was = unfolded_row = axes[2];
  WindowAxis& row = axes[2] = {.input = source.extents[3], .output = result.extents[3]};
  row.stride = backward ? pixels / was.stride : pixels * was.stride;
  row.pad_before =
      backward ? floor_div(was.window - 1 - was.pad_before, was.stride) : was.pad_before;
  row.window = backward ? row.pad_before + (pixels - 1 + was.pad_before) / was.stride + 1
                        : (pixels - 1) * was.stride + was.window;
  taps = taps / was.window * row.window;
}

std::string_view Layer::path_name() const {
  constexpr auto names = std::to_array<std::string_view>(
      {"dense", "pointwise", "stem", "narrow_groups", "few_columns", "depthwise"});
  return has_small_groups() ? "small_groups" : names.at(static_cast<std::size_t>(path));
}

bool Layer::slides() const {
  const auto is_compact = [&](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= (backward ? 1 : 2);
  };
  return path == Path::depthwise && depth == 1 && std::ranges::all_of(axes, is_compact) &&
         axes[2].window > 2 && 2 * result.extents[3] > sliding_pixels;
}

bool Layer::skips_pixels() const {
  return std::ranges::any_of(axes,
                             [](const WindowAxis& axis) { return axis.stride > axis.window; });
}

Box Layer::source_of(const Box& box) const {
  Box read = box;
  for (std::size_t i = 1; i < box.size.size(); ++i) {
    const WindowAxis& axis = axes[i - 1];
    const int64_t last = box.begin[i] + box.size[i] - 1;
    Range range = spreads(i)
                      ? Range{axis.outputs_over(box.begin[i]).begin, axis.outputs_over(last).end}
                      : Range{axis.start(box.begin[i]), axis.start(last) + axis.span()};
    if (path != Path::stem || i < 3) {
      range.begin = std::clamp<int64_t>(range.begin, 0, source.extents[i]);
      range.end = std::clamp(range.end, range.begin, source.extents[i]);
    }
    read.begin[i] = range.begin;
    read.size[i] = range.end - range.begin;
  }
  return read;
}

Box Layer::without_padding(Box read) const {
  const int64_t end = std::min(read.begin[3] + read.size[3], source.extents[3]);
  read.begin[3] = std::max<int64_t>(read.begin[3], 0);
  read.size[3] = std::max<int64_t>(end - read.begin[3], 0);
  return read;
}

int64_t Layer::most_source_pixels(const Box& box) const {
  int64_t pixels = box.size[0];
  for (std::size_t i = 1; i < box.size.size(); ++i) {
    const WindowAxis& axis = axes[i - 1];
    const int64_t size = spreads(i) ? (box.size[i] + axis.span() - 2) / axis.stride + 1
                                    : (box.size[i] - 1) * axis.stride + axis.span();
    pixels *= path == Path::stem && i == 3 ? size : std::min(size, source.extents[i]);
  }
  return pixels;
}

Layer::Strand Layer::strand(int64_t group, int64_t column, int64_t tap) const {
  const int64_t within = column / filter.columns;
  Range nonzero{0, filter.depth};
  if (path == Path::narrow_groups) {
    group = group * (columns / filter.columns) + within;
    nonzero = {within * filter.depth, (within + 1) * filter.depth};
  } else if (path == Path::few_columns) {
    const WindowAxis& was = unfolded_row;
    const int64_t position = tap % axes[2].window;
    const int64_t along =
        backward ? within + was.pad_before + (axes[2].pad_before - position) * was.stride
                 : position - within * was.stride;
    if (along < 0 || along >= was.window) return {};
    tap = tap / axes[2].window * was.window + along;
  }
  return {nonzero, filter.offset(group, column % filter.columns, 0) + filter.tap_offset(tap)};
}

}  // namespace sailfin::impl::cpu
