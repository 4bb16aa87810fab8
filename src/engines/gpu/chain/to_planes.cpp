#include "engines/gpu/chain/to_planes.hpp"

#include "engines/gpu/chain/map.hpp"
#include "engines/gpu/kernels/convolution/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

/// With fewer, a block reads whole images anyway.
constexpr int64_t fewest_pixels = sf::transpose_side;

int64_t pixels_of(const Tensor& image) {
  return image.elements() / (image.extents[0] * image.extents[1]);
}

bool suits(const Chain& chain) {
  if (chain.variant() != "map" || chain.stores.size() != 1 || chain.extents.size() < 3 ||
      chain.elements() == 0)
    return false;
  const std::size_t stored = chain.stores[0].operand;
  const Tensor& y = chain.operands[stored];
  const int64_t pixel_bytes = chain.extents[1] * size_of(y.type);
  if (y.extents != chain.extents || !y.is_channels_first() || size_of(y.type) > 4 ||
      pixel_bytes % default_alignment != 0 || pixel_bytes <= 2 * default_alignment ||
      pixels_of(y) < fewest_pixels || y.elements() > max_blocks)
    return false;
  int images = 0;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (!chain.is_read(i) || chain.operands[i].extents != chain.extents) continue;
    if (chain.operands[i].strides[1] != 1) return false;
    ++images;
  }
  return images > 0;
}

/// The operand that it only copies, if a tile can be read from that.
std::optional<std::size_t> copied_operand(const Chain& chain) {
  const Instruction& last = chain.instructions[chain.stores[0].instruction];
  if (last.math != Math::read) return std::nullopt;
  const Tensor& x = chain.operands[last.slot];
  const bool is_ready = x.extents == chain.extents && x.is_channels_last() &&
                        x.alignment >= default_alignment &&
                        x.type == chain.operands[chain.stores[0].operand].type;
  return is_ready ? std::optional{last.slot} : std::nullopt;
}

}  // namespace

bool add_map_to_planes(Recipe& recipe, const GpuInfo& gpu, const Chain& chain) {
  if (!suits(chain)) return false;
  BoundChain bound{chain, 0};
  const std::size_t stored = chain.stores[0].operand;
  const Tensor& y = chain.operands[stored];
  const int64_t size = size_of(y.type);
  const Address planar = bound.addresses[stored];
  Address interleaved{Address::workspace};
  if (const auto copied = copied_operand(chain)) {
    interleaved = bound.addresses[*copied];
  } else {
    bound.addresses[stored] = interleaved;
    bound.chain.operands[stored].strides = channels_last_strides(y.extents);
    bound.chain.operands[stored].alignment = default_alignment;
    add_map(recipe, gpu, bound);
    recipe.workspace_bytes = y.elements() * size;
  }

  constexpr int64_t side = sf::transpose_side;
  const int64_t channels = y.extents[1];
  const int64_t pixels = pixels_of(y);
  const int64_t multiples = pixels | std::max<int64_t>(y.alignment / size, 1);
  const sf::TransposeArguments a{.planar = nullptr,
                                 .interleaved = nullptr,
                                 .image_step = channels * pixels,
                                 .channel_step = pixels,
                                 .pixels = pixels,
                                 .channels = static_cast<int>(channels),
                                 .pitch = static_cast<int>(channels),
                                 .plane_lanes = static_cast<int>(multiples & -multiples),
                                 .channel_tiles = divider(ceil_div(channels, side)),
                                 .pixel_tiles = divider(ceil_div(pixels, side))};
  const int64_t blocks = y.extents[0] * a.channel_tiles.value * a.pixel_tiles.value;
  recipe.launches.push_back({"convolution/transpose.cu",
                             text("sf::transpose<{}, true>", kernel_type(y.type)),
                             launch_shape(blocks, sf::transpose_threads, side * side * size),
                             argument_bytes(a),
                             {planar, interleaved}});
  return true;
}

}  // namespace sailfin::impl::gpu
