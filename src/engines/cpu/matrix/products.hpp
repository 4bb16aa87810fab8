// The block product, in vectors and in tiles. Both are written for any `Unit` that has the
// instructions, so that tests can emulate it.
#pragma once

#include <array>

#include "engines/cpu/matrix/instructions.hpp"

namespace sailfin::impl::cpu::matrix {

// Everything here is a template of the Unit, since each is compiled for its own instruction set.

template <class Unit>
void narrow_rows(const Narrowing& given) {
  const Narrowing n = given;  // No store can change a copy.
  for (int64_t row = 0; row < n.rows; ++row) {
    for (int64_t column = 0; column < n.columns; column += block_side) {
      Unit::narrow(n.from + row * n.from_step + column, n.to + row * n.to_step + column,
                   n.columns - column < block_side ? n.columns - column : block_side);
    }
  }
}

/// A Vector is one line.
template <class VectorUnit>
struct VectorProducts {
  using Unit = VectorUnit;
  using Vector = typename Unit::Vector;
  static constexpr auto narrow = narrow_rows<Unit>;

  static void enter(ThreadState& /*saved*/) {}
  static void leave(const ThreadState& /*saved*/) {}

  static void multiply(const Product& p) {
    for (int64_t row = 0; row < p.rows; row += rows)
      (p.columns > tile_side ? multiply_rows<2> : multiply_rows<1>)(p, row);
  }

 private:
  static constexpr int64_t rows = 8;

  template <int64_t Wide>
  static void multiply_rows(const Product& p, int64_t first) {
    Vector sums[rows * Wide];
    const auto* const starts = static_cast<const std::byte*>(p.starts);
#pragma GCC unroll 16
    for (int64_t i = 0; i < rows * Wide; ++i) {
      const int64_t at = (first + i / Wide) * p.starts_pitch + i % Wide * line_bytes;
      sums[i] = starts != nullptr ? Unit::load(starts + at) : Vector{};
    }
    const std::byte* b = p.b;
    for (const int64_t offset : p.a_offsets) {
      const std::byte* const a = p.a + first * p.a_pitch + offset;
      for (int64_t quad = 0; quad < tile_side; ++quad) {
        const Vector columns[]{Unit::load(b + quad * line_bytes),
                               Unit::load(b + quad * line_bytes + (Wide - 1) * p.b_gap)};
#pragma GCC unroll 16
        for (int64_t i = 0; i < rows * Wide; ++i) {
          sums[i] =
              Unit::add_products(sums[i], a + i / Wide * p.a_pitch + 4 * quad, columns[i % Wide]);
        }
      }
      b += p.b_step;
    }
    auto* const to = static_cast<std::byte*>(p.sums) + first * p.sums_pitch;
    const int64_t pitch = p.sums_pitch;
#pragma GCC unroll 16
    for (int64_t i = 0; i < rows * Wide; ++i)
      Unit::store(sums[i], to + i / Wide * pitch + i % Wide * line_bytes);
  }
};

/// As ldtilecfg reads it.
struct TileConfiguration {
  std::uint8_t palette = 0;  ///< With 0, there are no tiles.
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfiguration) == sizeof(ThreadState));

/// Tiles 0 to 3 hold the sums, 4 and 5 A, and 6 and 7 B.
template <class TileUnit>
struct TileProducts {
  using Unit = TileUnit;
  static constexpr auto narrow = narrow_rows<Unit>;

  /// The thread's owner may have configured its tiles, and may remember that it has.
  static void enter(ThreadState& saved) {
    static constexpr TileConfiguration whole{.palette = 1,
                                             .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                             .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    Unit::store_configuration(saved.data());
    Unit::load_configuration(&whole);
  }

  static void leave(const ThreadState& saved) { Unit::load_configuration(saved.data()); }

  static void multiply(const Product& p) {
    if (p.rows > tile_side)
      (p.columns > tile_side ? multiply_into<0, 1, 2, 3> : multiply_into<0, 2>)(p);
    else
      (p.columns > tile_side ? multiply_into<0, 1> : multiply_into<0>)(p);
  }

 private:
  template <int... Sums>
  static void multiply_into(const Product& given) {
    const Product p = given;
    if (const auto* const starts = static_cast<const std::byte*>(p.starts)) {
      (Unit::template load<Sums>(starts + place_of(Sums, p.starts_pitch), p.starts_pitch), ...);
    } else {
      (Unit::template zero<Sums>(), ...);
    }
    const std::byte* b = p.b;
    for (const int64_t offset : p.a_offsets) {
      (step<Sums>(p.a + offset, p.a_pitch, b, p.b_gap), ...);
      b += p.b_step;
    }
    auto* const sums = static_cast<std::byte*>(p.sums);
    (Unit::template store<Sums>(sums + place_of(Sums, p.sums_pitch), p.sums_pitch), ...);
  }

  /// Tiles are not renamed, so each load comes as late as it can, when its tile is free again.
  template <int Sums>
  static void step(const std::byte* a, int64_t a_pitch, const std::byte* b, int64_t b_gap) {
    constexpr int down = Sums / 2;
    constexpr int across = Sums % 2;
    if (across == 0) Unit::template load<4 + down>(a + down * tile_side * a_pitch, a_pitch);
    if (down == 0) Unit::template load<6 + across>(b + across * b_gap, line_bytes);
    Unit::template add_products<Sums, 4 + down, 6 + across>();
  }

  static int64_t place_of(int64_t tile, int64_t pitch) {
    return tile / 2 * tile_side * pitch + tile % 2 * line_bytes;
  }
};

}  // namespace sailfin::impl::cpu::matrix
