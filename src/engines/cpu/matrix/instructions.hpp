// What the kernels need of AMX, AVX512-BF16 or VNNI. Each adds the products of a quad, which is
// four bytes or two bf16s, to a sum of 32 bits.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/tensor.hpp"

namespace sailfin::impl::cpu::matrix {

/// A tile is 16 lines. In A, a line has 16 quads of one row. In B, it has one quad of 16 columns.
inline constexpr int64_t line_bytes = 64;
inline constexpr int64_t tile_side = 16;
inline constexpr int64_t tile_bytes = tile_side * line_bytes;
/// A block of sums is 2x2 tiles, so that each tile that is loaded serves two products.
inline constexpr int64_t block_side = 2 * tile_side;

/// sums = starts + A B for one block, in steps that are a tile deep. It reads and writes whole
/// tiles. Distances are in bytes.
struct Product {
  int64_t rows;
  int64_t columns;
  const std::byte* a;
  int64_t a_pitch;
  std::span<const std::int32_t> a_offsets;  ///< One for each step.
  const std::byte* b;
  int64_t b_step;
  int64_t b_gap;       ///< To the tile of the other 16 columns.
  const void* starts;  ///< Null for zeros.
  int64_t starts_pitch;
  void* sums;
  int64_t sums_pitch;
};

/// Rounds rows of sums to bf16. It reads whole blocks of columns. Steps are in elements.
struct Narrowing {
  const float* from;
  int64_t from_step;
  std::uint16_t* to;
  int64_t to_step;
  int64_t rows;
  int64_t columns;
};

using ThreadState = std::array<std::byte, 64>;

struct Instructions {
  std::string_view name;
  DType type;  ///< Of the weights.
  /// Whether this process can run them. It may ask the kernel for permission.
  bool (*are_usable)();
  double tile_nanoseconds;  ///< For the product of two tiles.
  void (*multiply)(const Product&);
  void (*narrow)(const Narrowing&);
  /// They come before and after a task's products, on its thread.
  void (*enter)(ThreadState& saved);
  void (*leave)(const ThreadState& saved);
};

/// It runs on any CPU, so it cannot be beside the products.
template <class Products>
constexpr Instructions instructions_of(std::string_view name, bool (*are_usable)(),
                                       double tile_nanoseconds) {
  return {name,
          std::is_integral_v<typename Products::Unit::Sum> ? DType::i8 : DType::bf16,
          are_usable,
          tile_nanoseconds,
          Products::multiply,
          Products::narrow,
          Products::enter,
          Products::leave};
}

/// The fastest first.
std::span<const Instructions> all_instructions();

/// For tests: plans made from now on have these, or the hardware's again if there are none.
void emulate_instructions(std::span<const Instructions> emulated);

}  // namespace sailfin::impl::cpu::matrix
