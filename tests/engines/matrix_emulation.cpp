#include "engines/matrix_emulation.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "core/half.hpp"

namespace sailfin::testing::emulation {
namespace {

/// Of quads, or of sums.
using Line = std::array<std::uint32_t, 16>;

/// A subnormal becomes zero.
float flushed(std::uint32_t bits) {
  return std::bit_cast<float>(bits & ((bits & 0x7F800000U) == 0 ? 0x80000000U : ~0U));
}

/// Unsigned bytes of x by signed ones of w, whose sum wraps; or else pairs of bf16s.
template <class Sum>
[[gnu::noinline]] Line add_quads(Line sums, std::uint32_t x, const Line& w) {
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if constexpr (std::is_integral_v<Sum>) {
      for (const unsigned shift : {0U, 8U, 16U, 24U}) {
        sums[i] += static_cast<std::uint32_t>(static_cast<std::uint8_t>(x >> shift) *
                                              static_cast<std::int8_t>(w[i] >> shift));
      }
    } else {
      const auto add = [](float sum, std::uint32_t a, std::uint32_t b) {
        return flushed(std::bit_cast<std::uint32_t>(sum + flushed(a) * flushed(b)));
      };
      const float high = add(flushed(sums[i]), x & 0xFFFF0000U, w[i] & 0xFFFF0000U);
      sums[i] = std::bit_cast<std::uint32_t>(add(high, x << 16U, w[i] << 16U));
    }
  }
  return sums;
}

struct Rounding {
  static void narrow(const float* from, std::uint16_t* to, std::int64_t count) {
    std::array<std::uint32_t, 32> both{};
    std::memcpy(both.data(), from, sizeof both);
    for (std::size_t i = 0; std::cmp_less(i, count); ++i)
      to[i] = impl::BFloat::round(flushed(both.at(i))).bits;
  }
};

template <class T>
struct Avx512 : Rounding {
  using Sum = T;
  using Vector = Line;

  static Vector load(const void* from) {
    Vector vector;
    std::memcpy(vector.data(), from, sizeof vector);
    return vector;
  }
  static void store(const Vector& sums, void* to) { std::memcpy(to, sums.data(), sizeof sums); }

  static Vector add_products(const Vector& sums, const std::byte* quad, const Vector& columns) {
    std::uint32_t x = 0;
    std::memcpy(&x, quad, sizeof x);
    return add_quads<T>(sums, x, columns);
  }
};

/// Each thread has its own.
struct TileState {
  TileConfiguration configuration{};
  std::array<std::array<Line, 16>, 8> tiles{};
};
thread_local TileState tile_state;

template <class T>
struct Amx : Rounding {
  using Sum = T;

  static void load_configuration(const void* from) {
    TileConfiguration given;
    std::memcpy(static_cast<void*>(&given), from, sizeof given);
    tile_state = {};
    if (given.palette == 0) return;
    ASSERT_EQ(given.palette, 1);
    ASSERT_EQ(given.reserved, TileConfiguration{}.reserved);
    for (std::size_t i = 0; i < given.rows.size(); ++i) {
      ASSERT_LE(given.rows[i], i < 8 ? 16 : 0);
      ASSERT_LE(given.row_bytes[i], i < 8 ? 64 : 0);
      ASSERT_EQ(given.rows[i] == 0, given.row_bytes[i] == 0);
    }
    tile_state.configuration = given;
  }

  static void store_configuration(void* to) {
    std::memcpy(to, &tile_state.configuration, sizeof(TileConfiguration));
  }

  static std::size_t rows(std::size_t tile) { return tile_state.configuration.rows.at(tile); }
  static std::size_t bytes(std::size_t tile) { return tile_state.configuration.row_bytes.at(tile); }
  static bool is_valid(std::size_t tile) {
    return rows(tile) > 0 && bytes(tile) % 4 == 0 && tile_state.configuration.start_row == 0;
  }

  template <std::size_t Tile>
  static void zero() {
    ASSERT_TRUE(is_valid(Tile));
    tile_state.tiles[Tile] = {};
  }

  template <std::size_t Tile>
  static void load(const void* from, std::int64_t pitch) {
    zero<Tile>();
    const auto* at = static_cast<const char*>(from);
    for (std::size_t row = 0; row < rows(Tile); ++row, at += pitch)
      std::memcpy(&tile_state.tiles[Tile][row], at, bytes(Tile));
  }

  template <std::size_t Tile>
  static void store(void* to, std::int64_t pitch) {
    ASSERT_TRUE(is_valid(Tile));
    auto* at = static_cast<char*>(to);
    for (std::size_t row = 0; row < rows(Tile); ++row, at += pitch)
      std::memcpy(at, &tile_state.tiles[Tile][row], bytes(Tile));
  }

  template <std::size_t C, std::size_t A, std::size_t B>
  static void add_products() {
    static_assert(C != A && C != B && A != B);
    ASSERT_TRUE(is_valid(C) && is_valid(A) && is_valid(B));
    ASSERT_TRUE(rows(C) == rows(A) && bytes(C) == bytes(B) && bytes(A) == 4 * rows(B));
    auto& tiles = tile_state.tiles;
    for (std::size_t k = 0; k < rows(B); ++k) {
      for (std::size_t m = 0; m < rows(C); ++m)
        tiles[C][m] = add_quads<T>(tiles[C][m], tiles[A][m][k], tiles[B][k]);
    }
  }
};

}  // namespace

TileConfiguration& tile_configuration() { return tile_state.configuration; }

EmulatedInstructions::EmulatedInstructions(bool (*are_usable)()) {
  using namespace impl::cpu::matrix;
  all_ = {instructions_of<TileProducts<Amx<std::int32_t>>>("int8_amx", are_usable, 12),
          instructions_of<VectorProducts<Avx512<std::int32_t>>>("int8_vnni", are_usable, 50),
          instructions_of<TileProducts<Amx<float>>>("bf16_amx", are_usable, 12),
          instructions_of<VectorProducts<Avx512<float>>>("bf16_avx512", are_usable, 50)};
  emulate_instructions(all_);
}

}  // namespace sailfin::testing::emulation
