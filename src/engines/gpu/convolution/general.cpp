// Launches for kernels/convolution/general.cu.
#include "engines/gpu/convolution/general.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "core/limits.hpp"

namespace sailfin::impl::gpu {
namespace general {
namespace {

/// Of two numbers with no common divisor, by Euclid's algorithm.
int64_t inverse_modulo(int64_t value, int64_t modulus) {
  int64_t inverse = 1;
  for (int64_t next = 0, rest = modulus; rest != 0; value = std::exchange(rest, value % rest))
    inverse = std::exchange(next, inverse - value / rest * next);
  return (inverse % modulus + modulus) % modulus;
}

/// Describes the threads' tiles, and returns where the partial sums of one split belong.
Remap place_tiles(Sums& sums, const Tile& tile) {
  const auto times = [](Five moves, int64_t count) {
    for (int64_t& move : moves) move *= count;
    return moves;
  };
  Remap remap{sums.result};
  for (const Digit& digit : sums.digits) {
    digit.arguments->inner = divider(remap.elements());
    digit.arguments->extent = divider(sums.extent_of(digit, tile));
    remap.then(sums.extent_of(digit, tile),
               times(digit.moves, sums.has_rows(digit, tile) ? tile.rows : 1));
  }
  sums.a.tiles = divider(remap.elements());
  const Digit& rows =
      *std::ranges::find_if(sums.digits, [&](auto& each) { return sums.has_rows(each, tile); });
  const Digit& columns = *std::ranges::find(sums.digits, &sums.a.column, &Digit::arguments);
  sums.a.rows = rows.extent;
  return remap.then(tile.rows, rows.moves)
      .then(tile.columns, times(columns.moves, sums.a.column.extent.value));
}

void launch(Steps& steps, Sums& sums, const Sharing& s) {
  const Tile& tile = s.tile;
  const Remap remap = place_tiles(sums, tile);
  sums.a.threads = (sums.a.tiles.value * s.splits) << s.team_bits;
  sums.a.team_bits = sums.a.loops[s.team_loop].team_bits = s.team_bits;
  sums.a.bias_step = sums.task.bias ? sums.task.bias->strides[1] : 0;
  sums.a.accumulate = sums.task.accumulate;

  // The innermost loop is the one that slides, or else the longest.
  std::array<std::size_t, 4> order{0, 3, 2, 1};
  const auto unused = std::ranges::remove_if(order, [&](std::size_t i) { return i >= sums.loops; });
  std::ranges::stable_sort(order.begin(), unused.begin(), {}, [&](std::size_t i) {
    return std::pair{tile.taps > 0 && i == tile.loop, s.turns.at(i)};
  });
  sf::GeneralArguments a = sums.a;
  int shift = 0;
  for (std::size_t i = 0; i < sums.loops; ++i) {
    a.loops[i] = sums.a.loops[order.at(i)];
    a.loops[i].split_bits = s.split_bits.at(order.at(i));
    a.loops[i].split_shift = std::exchange(shift, shift + a.loops[i].split_bits);
  }

  const Partials partials{
      s.splits > 1 ? steps.allocate(s.splits * sums.partial_bytes(tile)) : Address{},
      sum_type(sums.source.type), s.splits};
  const std::string_view type = kernel_type(sums.source.type);
  steps.add("convolution/general.cu",
            text("sf::conv_general<{}, {}, {}, {}, {}>",
                 sums.products_step ? text("sf::GatherTile<{}, {}>", type, tile.rows)
                                    : text("sf::GeneralTile<{}, {}, {}, {}>", type, tile.rows,
                                           tile.columns, tile.taps),
                 kernel_type(sums.result.type), index_type(sums.is_small && a.threads < 1 << 30),
                 sums.loops, sums.is_dgrad),
            launch_shape(ceil_div(a.threads, sf::conv_threads), sf::conv_threads), a,
            {sums.source.address, sums.factors.address, sums.result.address,
             sums.task.bias ? sums.task.bias->address : Address{}, partials.address});
  if (s.splits > 1) add_scatter(steps, remap, partials, sums.task.accumulate, sums.task.bias);
}

Refusal add(Steps& steps, Sums& sums, std::string_view variant) {
  const Sharing best = fastest_sharing(steps, sums, variant);
  if (std::isinf(best.cycles)) return "it has no such tile for this layer";
  sums.order_digits(best.follows_reads);
  if (!sums.products_step) steps.recipe.variant = best.tile.name();
  steps.cycles += best.cycles;
  launch(steps, sums, best);
  return {};
}

}  // namespace

int64_t step_of(int64_t stride, int64_t count) {
  return stride * std::min(count, 2 * max_offset / std::max<int64_t>(std::abs(stride), 1) + 1);
}

Sums::Sums(const ConvTask& of, std::optional<int64_t> step)
    : task{of},
      products_step{step},
      is_wgrad{task.is(ConvDirection::wgrad)},
      is_dgrad{task.is(ConvDirection::dgrad)},
      source{is_dgrad ? task.y : task.x},
      factors{is_wgrad ? task.y : task.unflipped_weights()},
      result{is_wgrad   ? task.unflipped_weights()
             : is_dgrad ? task.x
                        : task.y},
      loops{static_cast<std::size_t>(task.spatial_rank) + 1} {
  describe_channels();
  for (std::size_t i = 1; i < loops; ++i) describe_axis(sf::conv_rank - i, a.loops[i]);
  auto most = static_cast<double>(result.elements());
  for (const int64_t count : terms) most *= static_cast<double>(count);
  used_share = std::min(task.products() / most, 1.0);
}

void Sums::order_digits(bool follows_reads) {
  std::ranges::sort(digits, {}, [&](const Digit& digit) {
    const int64_t reads =
        digit.source_apart > 0 ? digit.source_apart : std::abs(digit.arguments->factor_step);
    return std::tuple{follows_reads ? reads : 0, std::abs(digit.arguments->result_step),
                      digit.arguments};
  });
}

int64_t Sums::count_of(const Tile& tile) const {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= extent_of(digit, tile);
  return count;
}

int64_t Sums::partial_bytes(const Tile& tile) const {
  return count_of(tile) * tile.results() * size_of(sum_type(source.type));
}

void Sums::add_digit(sf::GeneralDigit& digit, int64_t extent, std::size_t axis, int64_t distance,
                     int64_t source_apart) {
  Five moves{};
  moves.at(axis) = distance;
  digit.result_step = distance * result.strides.at(axis);
  digits.push_back({&digit, extent, moves, std::abs(source_apart)});
}

void Sums::describe_channels() {
  a.columns = is_dgrad ? task.group_channels : task.group_filters;
  const int64_t sources = is_dgrad ? task.group_filters : task.group_channels;
  const std::size_t image_axis = is_wgrad ? 1 : 0;
  a.column.factor_step = factors.strides[is_wgrad || is_dgrad ? 1 : 0];
  a.group.factor_step = products_step ? 0 : task.group_filters * factors.strides.at(image_axis);
  a.group.source_step = products_step.value_or(sources * source.strides[1]);
  a.images.source_step = source.strides.at(image_axis);
  add_digit(a.column, a.columns, 1 - image_axis, 1, 0);
  add_digit(a.group, task.groups, 1 - image_axis, a.columns, a.group.source_step);
  add_digit(a.images, result.extents.at(image_axis), image_axis, 1, a.images.source_step);

  // The loop over channels, or in wgrad over the batch, is an axis with one result.
  const int64_t depth = is_wgrad ? task.batch() : sources;
  sf::GeneralLoop& loop = a.loops[0];
  loop.digit.inner = loop.digit.extent = divider(1);
  loop.source_stride = source.strides.at(1 - image_axis);
  loop.factor_stride = factors.strides[is_wgrad || is_dgrad ? 0 : 1];
  if (is_dgrad) {
    factors.address.offset += (depth - 1) * loop.factor_stride * size_of(task.type());
    loop.factor_stride = -loop.factor_stride;
  }
  describe_loop(
      loop,
      {.input = depth, .output = depth, .window = depth, .pad_before = is_dgrad ? depth - 1 : 0});
}

void Sums::describe_axis(std::size_t axis, sf::GeneralLoop& loop) {
  WindowAxis window = task.axes.at(axis - 2);
  // Steps that are never taken may be of any size.
  if (window.window == 1) window.dilation = 1;
  if (window.output == 1 && window.stride > 1)
    window.stride = is_dgrad ? window.input + window.pad_before : 1;
  if (is_wgrad) {
    std::swap(window.window, window.output);
    std::swap(window.stride, window.dilation);
  }
  loop.source_stride = source.strides.at(axis);
  loop.factor_stride = factors.strides.at(axis);
  describe_loop(loop, window);
  add_digit(loop.digit, result.extents.at(axis), axis, 1,
            is_dgrad ? loop.source_stride : step_of(loop.source_stride, window.stride));
  if (is_wgrad)
    digits.back().share =
        std::min(static_cast<double>(window.span()) / static_cast<double>(window.input), 1.0);
}

void Sums::describe_loop(sf::GeneralLoop& loop, const WindowAxis& axis) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t skip = axis.dilation / common;
  const int64_t period = axis.stride / common;
  loop.stride = divider(axis.stride);
  loop.dilation = divider(axis.dilation);
  loop.common = divider(common);
  loop.skip = divider(skip);
  loop.inverse = inverse_modulo(period, skip);
  loop.window = axis.window;
  loop.sources = is_dgrad ? axis.output : axis.input;
  loop.pad = axis.pad_before;
  loop.source_step = step_of(loop.source_stride, is_dgrad ? skip : axis.dilation);
  loop.factor_step = is_dgrad ? -step_of(loop.factor_stride, period) : loop.factor_stride;
  is_small &= std::max(axis.dilation, axis.stride) < 1 << 29 && (!is_dgrad || skip < 1 << 15);
  const int64_t most = is_dgrad
                           ? std::min(ceil_div(axis.window, period), ceil_div(axis.output, skip))
                           : std::min(axis.window, ceil_div(axis.input, axis.dilation));
  terms.push_back(std::max<int64_t>(most, 1));
}

}  // namespace general

Refusal add_general(Steps& steps, ConvTask task, std::string_view variant) {
  if (steps.cannot_win(steps.issue_cycles(1.3 * task.products()))) return too_slow;
  general::Sums sums{task, {}};
  return general::add(steps, sums, variant);
}

void add_overlap_sums(Steps& steps, const ConvTask& task, int64_t group_step) {
  general::Sums sums{task, group_step};
  general::add(steps, sums, {});
}

}  // namespace sailfin::impl::gpu
