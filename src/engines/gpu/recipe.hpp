// A list of launches, worked out while planning so that a run only fills in pointers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "engines/engine.hpp"
#include "engines/gpu/kernels/scalars.hpp"

namespace sailfin::impl::gpu {

inline constexpr int64_t max_blocks = INT32_MAX;
inline constexpr std::size_t max_argument_bytes = 4096;

/// Where a run finds a pointer.
struct Address {
  static constexpr int nowhere = -1;
  static constexpr int workspace = -2;
  static constexpr int bad_index = -3;  ///< The stream's slot of BadIndices.

  int port = nowhere;
  int64_t offset = 0;  ///< In bytes.

  bool operator==(const Address&) const = default;
};

/// A kernel's arguments start with its pointers; these fill them in order.
using Addresses = InlineVector<Address, max_ports>;

/// A tensor map that a run encodes into the arguments.
struct MapSlot {
  TensorMapSpec spec;
  Address address;
  std::size_t offset;  ///< Among the arguments.
};

/// A pointer that lies elsewhere among the arguments.
struct PointerSlot {
  Address address;
  std::size_t offset;
  std::size_t host_bytes = 0;  ///< If any, that many are copied from the address in its place.
};

struct Launch {
  std::string_view file;
  std::string instantiation;
  LaunchShape shape;
  std::vector<std::byte> arguments;
  Addresses addresses;
  std::vector<MapSlot> maps{};
  std::vector<PointerSlot> pointers{};
};

struct Recipe {
  std::string variant{};
  int64_t workspace_bytes = 0;
  std::vector<Launch> launches{};
  std::string_view refusal{};  ///< Static text; if set, there is nothing else.
};

inline Recipe no_recipe(std::string_view refusal) { return {.refusal = refusal}; }

Candidate candidate_for(Recipe recipe, const Device& device, Guarantees guarantees);
Offer offer_recipe(Recipe recipe, const Problem& problem, Guarantees guarantees);

template <class Arguments>
std::vector<std::byte> argument_bytes(const Arguments& arguments) {
  static_assert(std::is_trivially_copyable_v<Arguments> && sizeof arguments <= max_argument_bytes);
  const auto bytes = std::as_bytes(std::span{&arguments, 1});
  return {bytes.begin(), bytes.end()};
}

LaunchShape launch_shape(int64_t blocks, int64_t threads, int64_t shared_bytes = 0);

/// Whether every tensor's offsets and element count stay below 2^30, which leaves room to
/// overshoot.
bool has_small_offsets(const Operation& operation);

/// Its constants are valid only for a value below 2^31.
sf::Divider divider(int64_t value);

/// Log2, rounded down; 0 for anything below 2.
inline int bits_below(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::max<int64_t>(value, 1)))) -
         1;
}

inline int64_t resident_threads(const GpuInfo& gpu) {
  return int64_t{gpu.multiprocessors} * gpu.threads_per_multiprocessor;
}

/// As kernels spell it.
std::string_view kernel_type(DType type);

}  // namespace sailfin::impl::gpu
