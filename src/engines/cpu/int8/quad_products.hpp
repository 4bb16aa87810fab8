// Panel products for instructions that add a quad's products to a lane of 32 bits: four bytes', or
// two bf16s'. They are written for any `Unit` that has those, so that tests can emulate it.
#pragma once

#include <array>
#include <cstring>

#include "engines/cpu/int8/loops.hpp"

namespace sailfin::impl::cpu::int8 {

// Everything here is a template of the Unit, since each is compiled for its own instruction set.

/// What each filter's sum starts from: its bias, or what takes the zero point away.
template <class Unit, class Sum = typename Unit::Sum>
std::array<Sum, Int8Panels::width> starts_of(const PanelProduct& p) {
  std::array<Sum, Int8Panels::width> starts;
  std::memcpy(starts.data(), p.panel + p.quads * Int8Panels::quad_bytes, sizeof starts);
  if constexpr (std::is_integral_v<Sum>) {
    for (Sum& start : starts) start *= -p.zero;
  }
  return starts;
}

template <class Unit, class Sum = typename Unit::Sum>
void store_sums(const void* from, float* to) {
  std::array<Sum, Int8Panels::width> sums;
  std::memcpy(sums.data(), from, sizeof sums);
  for (std::size_t i = 0; i < sums.size(); ++i) to[i] = static_cast<float>(sums[i]);
}

/// A Unit's Vector is as wide as a panel. Twelve rows hide the instruction's latency.
template <class Unit>
struct VectorProduct {
  using Sum = typename Unit::Sum;
  using Vector = typename Unit::Vector;
  static constexpr int64_t rows = 12;

  static void multiply(const PanelProduct& given) {
    const PanelProduct p = given;
    const Vector start = Unit::load(starts_of<Unit>(p).data());
    for (int64_t first = 0; first < p.count; first += rows) {
      Vector sums[rows];
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = start;
      const std::byte* const a = p.rows + first * p.row_bytes;
      for (int64_t quad = 0; quad < p.quads; ++quad) {
        const Vector weights = Unit::load(p.panel + quad * Int8Panels::quad_bytes);
#pragma GCC unroll 12
        for (int64_t row = 0; row < rows; ++row)
          sums[row] = Unit::add_products(sums[row], a + row * p.row_bytes + 4 * quad, weights);
      }
#pragma GCC unroll 12
      for (int64_t row = 0; row < rows; ++row) {
        const Vector sum = sums[row];
        store_sums<Unit>(&sum, p.sums + (first + row) * block_filters);
      }
    }
  }

  static constexpr InnerProduct named(std::string_view name) {
    return {name, 1, rows, 1, multiply};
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

/// Tiles 0 to 3 hold sums, 4 and 5 rows of the matrix in turn, and 6 weights.
template <class Unit>
struct TileProduct {
  using Sum = typename Unit::Sum;
  static constexpr int64_t side = 16;
  static constexpr int64_t line = Int8Panels::quad_bytes;

  /// The thread's owner may have configured its tiles, and may remember that it has.
  static void enter(ThreadState& saved) {
    Unit::store_configuration(saved.data());
    TileConfiguration whole{.palette = 1};
    for (std::size_t tile = 0; tile < 7; ++tile) {
      whole.row_bytes[tile] = line;
      whole.rows[tile] = side;
    }
    Unit::load_configuration(&whole);
  }

  static void leave(const ThreadState& saved) { Unit::load_configuration(saved.data()); }

  static void multiply(const PanelProduct& p) {
    // What follows a panel need not exist, or may be NaN.
    const int64_t whole = p.quads / side * side;
    const auto rest = static_cast<std::size_t>((p.quads - whole) * line);
    if (rest > 0) {
      std::memcpy(p.scratch, p.panel + whole * line, rest);
      std::memset(p.scratch + rest, 0, side * line - rest);
    }
    const std::array starts = starts_of<Unit>(p);
    const int64_t tiles = ceil_div(p.count, side);
    int64_t tile = 0;
    for (; tile + 4 <= tiles; tile += 4) multiply_rows<0, 1, 2, 3>(p, tile * side, starts.data());
    for (; tile + 2 <= tiles; tile += 2) multiply_rows<0, 1>(p, tile * side, starts.data());
    if (tile < tiles) multiply_rows<0>(p, tile * side, starts.data());
    for (int64_t row = 0; std::is_integral_v<Sum> && row < p.count; ++row)
      store_sums<Unit>(p.sums + row * block_filters, p.sums + row * block_filters);
  }

  template <int... Tiles>
  static void multiply_rows(const PanelProduct& p, int64_t first, const Sum* starts) {
    (Unit::template load<Tiles>(starts, 0), ...);
    for (int64_t quad = 0; quad < p.quads; quad += side) {
      const void* const weights = p.panel + quad * line;
      Unit::template load<6>(quad + side <= p.quads ? weights : p.scratch, line);
      const std::byte* const a = p.rows + first * p.row_bytes + 4 * quad;
      ((Unit::template load<4 + Tiles % 2>(a + Tiles * side * p.row_bytes, p.row_bytes),
        Unit::template add_products<Tiles, 4 + Tiles % 2, 6>()),
       ...);
    }
    (Unit::template store<Tiles>(p.sums + (first + Tiles * side) * block_filters,
                                 4 * block_filters),
     ...);
  }

  static constexpr InnerProduct named(std::string_view name) {
    return {name, 1, side, side, multiply, nullptr, enter, leave};
  }
};

}  // namespace sailfin::impl::cpu::int8
