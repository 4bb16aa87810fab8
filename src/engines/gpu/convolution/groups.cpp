// Launches for kernels/convolution/groups/groups.cu.
#include <algorithm>
#include <limits>
#include <numeric>

#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/remap.hpp"
#include "engines/gpu/kernels/convolution/groups/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

using Access = sf::GroupsAccess;

constexpr int64_t most_taps = 25;
constexpr int64_t most_taps_in_two_slices = 12;
constexpr int64_t most_stride = 2;
/// Steps and splits are multiples of this.
constexpr int64_t warp_pixels = 32;

constexpr int64_t octet_parts = 8;

int64_t channel_parts(DType type) { return size_of(type) / 2; }

/// The fewest parts that are both whole groups and whole octets.
int64_t unit_parts(const ConvTask& task) {
  return std::lcm(task.group_channels * channel_parts(task.type()), octet_parts);
}

/// In slices.
int64_t span_of(const ConvTask& task) { return ceil_div(unit_parts(task), sf::groups_slice); }

std::optional<Access> access_for(const Operand& tensor) {
  const std::optional<int64_t> step = tensor.flat_step();
  if (step && tensor.channel_lanes() * channel_parts(tensor.type) == octet_parts)
    return Access::octet;
  if (step != 1 && step != 0) return std::nullopt;
  return step == 1 && (tensor.granule({2, 3, 4}) | tensor.plane()) % 4 == 0 ? Access::four_pixels
                                                                            : Access::one_pixel;
}

std::string access_name(const ConvTask& task, const Operand& tensor) {
  constexpr std::array names{"octet", "four_pixels", "one_pixel"};
  Access access = *access_for(tensor);
  // Wider accesses to the smaller tensor alone are not worth another compile.
  if (access == Access::four_pixels && access_for(task.x) == Access::one_pixel)
    access = Access::one_pixel;
  return text("sf::GroupsAccess::{}", names.at(static_cast<std::size_t>(access)));
}

Refusal check(const GpuInfo& gpu, const ConvTask& task) {
  if (task.type() == DType::f64 || task.spatial_rank > 2) return "it has no f64 or 3-D form";
  if (task.type() == DType::f32 && !task.allows_tf32) return "TF32 is not allowed";
  if (task.groups == 1 || task.group_channels != task.group_filters || span_of(task) > 2)
    return "it needs several groups that divide 48 or 64 bytes, with as many filters as channels";
  if (gpu.is_amd() || gpu.lanes != 32 || gpu.architecture == "sm_75")
    return "it needs sm_80 or later";
  if (task.x.extents[1] * channel_parts(task.type()) % octet_parts != 0)
    return "the channels are not a multiple of 16 bytes";
  if (task.taps() > (span_of(task) == 1 ? most_taps : most_taps_in_two_slices) ||
      std::max(task.axes[1].stride, task.axes[2].stride) > most_stride)
    return "the window or its stride is too large";
  if (task.accumulate && task.is(ConvDirection::dgrad)) return "it does not add to dx";
  if (!access_for(task.x) || !access_for(task.y))
    return "a tensor has neither packed planes nor aligned, evenly spaced pixels";
  return task.small ? "" : "the tensors need 64-bit offsets";
}

/// It starts more slowly, but then streams channels-last pixels faster. Its dgrad goes by phase,
/// and its wgrad has whole steps whatever the stride, but no TF32 form.
bool hopper_is_faster(const GpuInfo& gpu, const ConvTask& task) {
  if (gpu.architecture != "sm_90a" || access_for(task.x) != Access::octet ||
      access_for(task.y) != Access::octet) {
    return false;
  }
  if (task.type() == DType::f32) return !task.is(ConvDirection::wgrad);
  if (span_of(task) == 2) return true;
  if (std::max(task.axes[1].stride, task.axes[2].stride) > 1 && !task.is(ConvDirection::fprop))
    return true;
  constexpr int64_t long_split = 128 << 10;
  return !task.is(ConvDirection::wgrad) && task.taps() <= 9 && task.x.extents[1] % 64 == 0 &&
         task.x.elements() / gpu.multiprocessors >= long_split;
}

/// Any direction as windows that slide over a source.
struct Walk {
  explicit Walk(const ConvTask& task)
      : is_dgrad{task.is(ConvDirection::dgrad)},
        source{is_dgrad ? task.y : task.x},
        result{is_dgrad ? task.x : task.y},
        weights{is_dgrad != task.flipped ? task.weights.reversed() : task.weights},
        down{axis_of(task.axes[1], weights.strides[3])},
        across{axis_of(task.axes[2], weights.strides[4])},
        window_rows{task.axes[1].window},
        window_columns{task.axes[2].window} {
    // The ring holds whole rows, so a single one is better taken as a column.
    if (down.sources == 1 && down.results.value == 1 && window_rows == 1 && down.pad == 0) {
      std::swap(down, across);
      std::swap(window_rows, window_columns);
    }
  }

  [[nodiscard]] sf::GroupsAxis axis_of(const WindowAxis& axis, int64_t weight_step) const {
    return {.results = divider(is_dgrad ? axis.input : axis.output),
            .sources = narrowed(is_dgrad ? axis.output : axis.input),
            .stride = narrowed(is_dgrad ? 1 : axis.stride),
            .dilation = narrowed(axis.window > 1 ? axis.dilation : 1),
            .pad = narrowed(is_dgrad ? axis.span() - 1 - axis.pad_before : axis.pad_before),
            .spread_bits = is_dgrad ? bits_below(axis.stride) : 0,
            .weight_step = narrowed(weight_step),
            .ring_step = 0};
  }

  [[nodiscard]] int64_t pixels() const { return result.extents[0] * result.plane(); }

  /// A bound on the source's pixels, in whole rows, that `count` consecutive results lie over.
  [[nodiscard]] int64_t pixels_under(int64_t count) const {
    const int64_t results = down.results.value;
    const int64_t height = int64_t{down.sources} << down.spread_bits;
    const int64_t span = (window_rows - 1) * down.dilation + 1;
    const int64_t moves = ceil_div(count - 1, across.results.value);
    const int64_t skipped_between_images = std::max<int64_t>(height - results * down.stride, 0);
    const int64_t unread_at_ends =
        std::max(-down.pad, 0) +
        std::max<int64_t>(height + down.pad - (results - 1) * down.stride - span, 0);
    const int64_t rows = moves * down.stride + span + unread_at_ends +
                         ceil_div(moves, results) * skipped_between_images;
    return ((rows >> down.spread_bits) + down.spread_bits) * across.sources;
  }

  bool is_dgrad;
  Operand source;
  Operand result;
  Operand weights;
  sf::GroupsAxis down;
  sf::GroupsAxis across;
  int64_t window_rows;
  int64_t window_columns;
};

/// On one multiprocessor.
int64_t blocks_in_registers(const ConvTask& task) {
  const bool has_loose_halves =
      channel_parts(task.type()) == 1 &&
      (access_for(task.x) == Access::one_pixel || access_for(task.y) == Access::one_pixel);
  return task.taps() > 9 || (span_of(task) == 2 && has_loose_halves) ? 1 : 2;
}

/// What follows from the number of parts that a block has room for.
struct Block {
  Block(const GpuInfo& gpu, const ConvTask& task, const Walk& walk, int64_t block_parts)
      : parts{block_parts},
        channels{parts / unit_parts(task) * unit_parts(task) / channel_parts(task.type())},
        chunk_pixels{sf::groups_chunk_parts / parts},
        step_pixels{chunk_pixels / walk.down.stride / walk.across.stride},
        ring_pixels{round_up(
            walk.pixels_under(step_pixels) + chunk_pixels + sf::groups_sector_pixels - 1, 8)} {
    const int64_t pixel_bytes = sf::groups_pixel_bytes(narrowed(parts));
    // At one end or the other, the weights or the warps' sums pass through the same memory.
    const int64_t tap_bytes = task.is(ConvDirection::wgrad)
                                  ? size_of(DType::f32) * 4 * sf::groups_threads * span_of(task)
                                  : sf::groups_slice * pixel_bytes;
    shared_bytes = sf::groups_zero_bytes +
                   std::max((ring_pixels + chunk_pixels) * pixel_bytes, task.taps() * tap_bytes);
    constexpr int64_t reserved_bytes = 1024;
    resident =
        std::clamp<int64_t>(gpu.shared_bytes_per_multiprocessor / (shared_bytes + reserved_bytes),
                            1, blocks_in_registers(task));
  }

  int64_t parts;
  int64_t channels;
  int64_t chunk_pixels;
  int64_t step_pixels;
  int64_t ring_pixels;
  int64_t shared_bytes = 0;
  int64_t resident = 0;  ///< Blocks on a multiprocessor.
};

/// Relative. Planes are read in longer runs by fewer channels, and pixels by more.
double cost_of(const GpuInfo& gpu, const Block& block, const Walk& walk) {
  const int64_t channels = walk.source.extents[1];
  // Every block reads its weights, or writes their sums.
  const int64_t weights = gpu.multiprocessors * block.channels * sf::groups_slice *
                          walk.window_rows * walk.window_columns;
  double cost = static_cast<double>(round_up(channels, block.channels) * walk.pixels()) +
                static_cast<double>(weights) / 4;
  for (const Operand& tensor : {walk.source, walk.result}) {
    const auto width = static_cast<double>(block.parts);
    cost *= access_for(tensor) == Access::octet ? 1 + 2 / width : 1 + width / 1024;
  }
  // A lone block leaves the memory idle while it waits at its barriers.
  return block.resident == 1 ? 1.4 * cost : cost;
}

std::optional<Block> choose_block(Steps& steps, const ConvTask& task, const Walk& walk,
                                  std::string_view variant) {
  std::optional<Block> best;
  for (const int64_t parts : {16, 32, 64}) {
    // Three octets leave a gap in their span, so no other can follow it.
    if (parts / sf::groups_slice != 2 && parts % unit_parts(task) != 0) continue;
    const Block block{steps.gpu, task, walk, parts};
    if (block.shared_bytes > steps.gpu.shared_bytes_per_block ||
        !steps.considers(text("{}", parts), variant)) {
      continue;
    }
    if (!best || cost_of(steps.gpu, block, walk) < cost_of(steps.gpu, *best, walk)) best = block;
  }
  return best;
}

/// Splits fill the device a whole number of times, and each costs about two steps to start.
int64_t choose_split_pixels(const GpuInfo& gpu, const Walk& walk, const Block& block) {
  constexpr int64_t most_waves = 4;
  const int64_t channel_blocks = ceil_div(walk.source.extents[1], block.channels);
  const int64_t places = gpu.multiprocessors * block.resident;
  int64_t best = 0;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t waves = 1; waves <= most_waves; ++waves) {
    const int64_t splits = std::max<int64_t>(waves * places / channel_blocks, 1);
    const int64_t pixels =
        round_up(std::max(ceil_div(walk.pixels(), splits), block.step_pixels / 2), warp_pixels);
    const int64_t cost =
        ceil_div(splits * channel_blocks, places) * (pixels + 2 * block.step_pixels);
    if (cost >= least) continue;
    least = cost;
    best = pixels;
  }
  return best;
}

sf::GroupsTensor layout_of(const Operand& tensor) {
  return {.plane = divider(tensor.plane()),
          .image_step = narrowed(tensor.strides[0]),
          .channel_step = narrowed(tensor.strides[1]),
          .pixel_step = narrowed(tensor.flat_step().value_or(0))};
}

sf::GroupsArguments arguments_for(const GpuInfo& gpu, const ConvTask& task, const Walk& walk,
                                  const Block& block) {
  sf::GroupsArguments a{};
  a.source_layout = layout_of(walk.source);
  a.result_layout = layout_of(walk.result);
  a.down = walk.down;
  a.across = walk.across;
  a.channels = narrowed(walk.source.extents[1]);
  a.block_channels = narrowed(block.channels);
  a.width = divider(task.group_channels);
  a.filter_step = narrowed(walk.weights.strides[0]);
  a.source_weight_step = narrowed(walk.weights.strides[walk.is_dgrad ? 0 : 1]);
  a.result_weight_step = narrowed(walk.weights.strides[walk.is_dgrad ? 1 : 0]);
  a.bias_step = task.bias ? narrowed(task.bias->strides[1]) : 0;
  a.channel_blocks = divider(ceil_div(walk.source.extents[1], block.channels));
  a.pixels = narrowed(walk.pixels());
  a.split_pixels = narrowed(choose_split_pixels(gpu, walk, block));
  a.step_pixels = narrowed(block.step_pixels);
  a.ring_pixels = narrowed(block.ring_pixels);
  a.across.ring_step = static_cast<sf::u32>(sf::groups_pixel_bytes(narrowed(block.parts)));
  a.down.ring_step = a.across.ring_step * static_cast<sf::u32>(a.across.sources);
  a.ring_bytes = a.across.ring_step * static_cast<sf::u32>(a.ring_pixels);
  return a;
}

}  // namespace

Refusal add_groups(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check(steps.gpu, task); !refusal.empty()) return refusal;
  if (steps.may_defer && hopper_is_faster(steps.gpu, task))
    return "conv_hopper is faster for these channels-last tensors";
  const Walk walk{task};
  const std::optional<Block> block = choose_block(steps, task, walk, variant);
  if (!block) return "a window's rows do not fit in shared memory";

  const bool is_wgrad = task.is(ConvDirection::wgrad);
  const sf::GroupsArguments a = arguments_for(steps.gpu, task, walk, *block);
  const int64_t splits = ceil_div(walk.pixels(), int64_t{a.split_pixels});
  const Partials partials{
      is_wgrad ? steps.allocate(splits * walk.weights.elements() * size_of(DType::f32)) : Address{},
      DType::f32, splits, task.meets_fillers};
  steps.recipe.variant = text("{}", block->parts);
  steps.rounds_to_tf32 = task.type() == DType::f32;
  // Each tap of each result takes a row of a matrix, of which its group is a part.
  const double products = task.products() / static_cast<double>(task.group_channels) *
                          static_cast<double>(span_of(task) * sf::groups_slice);
  steps.cycles += std::max(1.3 * steps.memory_cycles(task),
                           2 * steps.product_cycles(products, task.type(), Units::mma));
  steps.add("convolution/groups/groups.cu",
            text("sf::groups_{}<sf::GroupsShape<{}, {}, {}, {}, {}, {}, {}, {}, {}>>",
                 is_wgrad ? "wgrad" : "fprop_dgrad", kernel_type(task.type()), block->parts,
                 span_of(task), walk.window_rows, walk.window_columns,
                 access_name(task, walk.source), access_name(task, walk.result),
                 a.down.spread_bits + a.across.spread_bits > 0, blocks_in_registers(task)),
            launch_shape(splits * a.channel_blocks.value, sf::groups_threads, block->shared_bytes),
            a,
            {walk.source.address, is_wgrad ? partials.address : walk.weights.address,
             walk.result.address, task.bias ? task.bias->address : Address{}});
  if (is_wgrad) {
    add_scatter(
        steps,
        Remap{walk.weights}.then_axis(1, task.group_channels).then_plane().then_axis(0, a.channels),
        partials, task.accumulate);
  } else {
    bind_formula(steps, offsetof(sf::GroupsArguments, formula));
  }
  return {};
}

}  // namespace sailfin::impl::gpu
