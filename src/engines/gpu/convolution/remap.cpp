#include "engines/gpu/convolution/remap.hpp"

#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/formula.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr std::string_view file = "convolution/remap.cu";
constexpr int64_t pack_bytes = 16;

sf::RemapArguments arguments_for(const Remap& remap) {
  sf::RemapArguments a{};
  for (std::size_t i = 0; i < remap.digits.size(); ++i) {
    a.digits[i].extent = divider(remap.digits[i].extent);
    std::ranges::transform(remap.digits[i].moves, a.digits[i].moves,
                           [](int64_t move) { return static_cast<int>(move); });
  }
  std::ranges::copy(remap.origin, a.origin);
  std::ranges::copy(remap.tensor.extents, a.extents);
  std::ranges::copy(remap.tensor.strides, a.strides);
  a.elements = remap.elements();
  a.filled = narrowed(std::min<int64_t>(remap.filled, INT32_MAX));
  return a;
}

std::string_view index_for(const Remap& remap) {
  return index_type(std::max(remap.elements(), remap.tensor.reach()) < 1 << 28);
}

int64_t lanes_for(const Remap& remap, DType type) {
  const int64_t multiples = remap.digits[0].extent | pack_bytes / size_of(type);
  return multiples & -multiples;
}

/// How many of a pack's lanes move together in the tensor, or 0 if they are not neighbours there.
int64_t piece_of(const Remap& remap, int64_t lanes) {
  if (remap.tensor.strides[1] != 1 || remap.digits[0].moves != Five{0, 1} ||
      remap.filled < remap.digits[0].extent)
    return 0;
  int64_t multiples =
      lanes | remap.tensor.channel_lanes() | remap.tensor.extents[1] | remap.origin[1];
  for (std::size_t i = 1; i < remap.digits.size(); ++i) multiples |= remap.digits[i].moves[1];
  return multiples & -multiples;
}

/// As channels-first weights have, if the array goes by channel and then by tap.
bool has_short_planes(const Remap& remap) {
  const Operand& tensor = remap.tensor;
  if (tensor.flat_step() != 1 || tensor.plane() > 32 || remap.digits.size() < 4) return false;
  return remap.digits[1].extent * remap.digits[2].extent * remap.digits[3].extent == tensor.plane();
}

/// A thread finds where its pack lies, and then each piece of it.
double cycles_for(const Steps& steps, const Remap& remap, int64_t lanes, int64_t packed_bytes) {
  const int64_t pieces = lanes / std::max<int64_t>(piece_of(remap, lanes), 1);
  const int64_t instructions = 15 * std::ssize(remap.digits) + 30 * pieces;
  // Elements that lie apart each move a sector.
  const Remap::Digit& first = *std::ranges::max_element(
      remap.digits, {}, [](const auto& digit) { return digit.extent > 1; });
  const int64_t apart = std::abs(std::inner_product(first.moves.begin(), first.moves.end(),
                                                    remap.tensor.strides.begin(), int64_t{0}));
  const int64_t size = size_of(remap.tensor.type);
  // Other threads find the rest of it in the second-level cache, if the tensor fits there.
  constexpr int64_t cached_bytes = 24 << 20;
  const int64_t most = remap.tensor.elements() * size > cached_bytes && apart > 64 ? 32 / size : 3;
  const int64_t bytes = std::clamp<int64_t>(apart, 1, most) * size;
  return std::max(
      steps.issue_cycles(static_cast<double>(remap.elements()) / static_cast<double>(lanes) *
                         static_cast<double>(instructions)),
      steps.memory_cycles(remap.elements() * (packed_bytes + bytes)));
}

/// A tile costs as much however few channels it holds.
bool suits_transpose(const Operand& tensor) {
  const int64_t size = size_of(tensor.type);
  return tensor.flat_step() == 1 && size <= 4 && tensor.extents[1] * size > 2 * pack_bytes;
}

void add_transpose(Steps& steps, const Operand& planar, const Operand& packed, bool to_planes) {
  constexpr int64_t side = sf::transpose_side;
  const int64_t pitch = packed.strides[4];
  const int64_t multiples = planar.granule({2, 3, 4}) | planar.plane();
  const sf::TransposeArguments a{.planar = nullptr,
                                 .interleaved = nullptr,
                                 .image_step = planar.strides[0],
                                 .channel_step = planar.strides[1],
                                 .pixels = planar.plane(),
                                 .channels = static_cast<int>(planar.extents[1]),
                                 .pitch = static_cast<int>(pitch),
                                 .plane_lanes = static_cast<int>(multiples & -multiples),
                                 .channel_tiles = divider(ceil_div(pitch, side)),
                                 .pixel_tiles = divider(ceil_div(planar.plane(), side))};
  const int64_t blocks = planar.extents[0] * a.channel_tiles.value * a.pixel_tiles.value;
  const int64_t moved =
      (planar.elements() + planar.extents[0] * packed.strides[0]) * size_of(planar.type);
  steps.cycles +=
      std::max(steps.memory_cycles(moved),
               steps.shared_out(static_cast<double>(blocks) * (a.plane_lanes > 1 ? 700 : 1100)));
  steps.add("convolution/transpose.cu",
            text("sf::transpose<{}, {}>", kernel_type(planar.type), to_planes),
            launch_shape(blocks, sf::transpose_threads, side * side * size_of(planar.type)), a,
            {planar.address, packed.address});
}

int64_t pitch_of(const Operand& tensor) {
  return round_up(tensor.extents[1], pack_bytes / size_of(tensor.type));
}

}  // namespace

Remap Remap::interleaved(const Operand& of, int64_t pitch) {
  return Remap{of}.then_axis(1, pitch).then_plane().then_axis(0, of.extents[0]);
}

Remap& Remap::then(int64_t extent, const Five& moves) {
  digits.push_back({extent, moves});
  return *this;
}

Remap& Remap::then_axis(std::size_t axis, int64_t extent) {
  Five moves{};
  moves.at(axis) = 1;
  return then(extent, moves);
}

Remap& Remap::then_plane() {
  for (const std::size_t axis : {4, 3, 2}) then_axis(axis, tensor.extents.at(axis));
  return *this;
}

int64_t Remap::elements() const {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

Address add_gather(Steps& steps, const Remap& remap) {
  const DType type = remap.tensor.type;
  const int64_t lanes = lanes_for(remap, type);
  steps.cycles += cycles_for(steps, remap, lanes, size_of(type));
  const Address packed = steps.allocate(remap.elements() * size_of(type));
  steps.add(file,
            text("sf::remap_gather<{}, {}, {}, {}, {}>", kernel_type(type), lanes,
                 piece_of(remap, lanes), index_for(remap), remap.digits.size()),
            launch_shape(ceil_div(remap.elements() / lanes, sf::conv_threads), sf::conv_threads),
            arguments_for(remap), {packed, remap.tensor.address});
  return packed;
}

void add_scatter(Steps& steps, const Remap& remap, const Partials& partials, bool accumulate,
                 const std::optional<Operand>& bias) {
  const int64_t lanes = lanes_for(remap, sum_type(partials.type));
  const int64_t packs = remap.elements() / lanes;
  // Stores of single elements are slower than such loads.
  steps.cycles += (piece_of(remap, lanes) > 1 && partials.copies == 1 ? 1.4 : 2) *
                  cycles_for(steps, remap, lanes, partials.copies * size_of(partials.type));
  sf::RemapArguments a = arguments_for(remap);
  a.copies = static_cast<int>(partials.copies);
  a.taps = divider(has_short_planes(remap) ? remap.tensor.plane() : 1);
  a.line_packs = divider(remap.digits[0].extent / lanes);
  a.accumulate = accumulate;
  a.bias_step = bias ? bias->strides[1] : 0;
  // Teams grow until the device is full, or each member has only a few copies left.
  constexpr int largest_team_bits = 6;
  a.team_bits = std::min({bits_below(resident_threads(steps.gpu) / packs),
                          bits_below(partials.copies / 2), largest_team_bits});
  const std::string repair =
      partials.met_fillers
          ? text("sf::{}Repair<{}>", steps.stated.is(ConvDirection::wgrad) ? "Weight" : "Result",
                 kernel_type(steps.stated.type()))
          : "sf::NoRepair";
  steps.add(file,
            text("sf::remap_scatter<{}, {}, {}, {}, {}, {}, {}>", kernel_type(partials.type),
                 kernel_type(remap.tensor.type), lanes, piece_of(remap, lanes), index_for(remap),
                 remap.digits.size(), repair),
            launch_shape(ceil_div(packs, sf::conv_threads >> a.team_bits), sf::conv_threads,
                         sf::conv_threads * pack_bytes),
            a, {partials.address, remap.tensor.address, bias ? bias->address : Address{}});
  if (partials.met_fillers) bind_formula(steps, offsetof(sf::RemapArguments, formula));
}

Operand allocate_interleaved(Steps& steps, const Operand& tensor) {
  return steps.allocate(tensor.type, tensor.extents, pitch_of(tensor));
}

Operand add_interleaving(Steps& steps, const Operand& tensor) {
  if (suits_transpose(tensor)) {
    const Operand packed = allocate_interleaved(steps, tensor);
    add_transpose(steps, tensor, packed, false);
    return packed;
  }
  Operand packed = Operand::interleaved(tensor.type, tensor.extents, pitch_of(tensor));
  packed.address = add_gather(steps, Remap::interleaved(tensor, pitch_of(tensor)));
  return packed;
}

std::optional<Operand> add_filters_innermost(Steps& steps, const Operand& weights) {
  const auto [filters, channels, taps] =
      std::array{weights.extents[0], weights.extents[1], weights.plane()};
  const auto has_steps = [&](int64_t channel, int64_t tap) {
    return (channels == 1 || weights.strides[1] == channel) &&
           (taps == 1 || weights.flat_step() == tap);
  };
  Operand planes = weights;
  planes.extents = {1, filters, 1, 1, channels * taps};
  planes.strides = {0, weights.strides[0], 0, 0, 1};
  const bool is_planar = has_steps(taps, 1);
  if ((!is_planar && !has_steps(1, channels)) || !suits_transpose(planes)) return std::nullopt;

  Five extents = weights.extents;
  std::swap(extents[0], extents[1]);
  const int64_t pitch = pitch_of(planes);
  Operand swapped =
      Operand::interleaved(weights.type, extents, is_planar ? pitch : channels * pitch);
  if (!is_planar) swapped.strides[0] = pitch;
  swapped.address = add_interleaving(steps, planes).address;
  return swapped;
}

void add_deinterleaving(Steps& steps, const Operand& packed, const Operand& tensor) {
  if (suits_transpose(tensor)) return add_transpose(steps, tensor, packed, true);
  add_scatter(steps, Remap::interleaved(tensor, pitch_of(tensor)), {packed.address, packed.type},
              false);
}

}  // namespace sailfin::impl::gpu
