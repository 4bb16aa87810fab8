// VNNI, AVX512-BF16 and AMX in plain loops, after Intel's manual. What would fault fails the test.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "engines/cpu/int8/instructions.hpp"
#include "engines/cpu/int8/quad_products.hpp"

namespace sailfin::testing::emulation {

using impl::cpu::int8::TileConfiguration;
using Quad = std::array<std::uint8_t, 4>;
using Line = std::array<Quad, 16>;

/// Unsigned bytes of x by signed ones of w. The sum wraps.
inline Quad add_quad(std::int32_t sum, Quad x, Quad w) {
  auto bits = static_cast<std::uint32_t>(sum);
  for (std::size_t i = 0; i < 4; ++i)
    bits += static_cast<std::uint32_t>(x[i] * static_cast<std::int8_t>(w[i]));
  return std::bit_cast<Quad>(bits);
}

/// Subnormal operands and results are zero.
inline Quad add_quad(float sum, Quad x, Quad w) {
  const auto flushed = [](float value) {
    return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
  };
  for (const std::size_t i : {2, 0}) {
    const auto widened = [&](Quad q) {
      return flushed(std::bit_cast<float>(Quad{0, 0, q[i], q[i + 1]}));
    };
    sum = flushed(std::fma(widened(x), widened(w), flushed(sum)));
  }
  return std::bit_cast<Quad>(sum);
}

template <class T>
struct Avx512 {
  using Sum = T;
  using Vector = Line;

  static Vector load(const void* from) {
    Vector vector;
    std::memcpy(vector.data(), from, sizeof vector);
    return vector;
  }

  static Vector add_products(Vector sums, const std::byte* quad, const Vector& weights) {
    Quad x;
    std::memcpy(x.data(), quad, sizeof x);
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i] = add_quad(std::bit_cast<T>(sums[i]), x, weights[i]);
    return sums;
  }
};

/// Each thread has its own.
struct TileState {
  TileConfiguration configuration{};
  std::array<std::array<Line, 16>, 8> tiles{};
};
inline thread_local TileState tile_state;

template <class T>
struct Amx {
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
  static void load(const void* from, std::size_t pitch) {
    ASSERT_TRUE(is_valid(Tile));
    tile_state.tiles[Tile] = {};
    for (std::size_t row = 0; row < rows(Tile); ++row)
      std::memcpy(&tile_state.tiles[Tile][row], static_cast<const char*>(from) + row * pitch,
                  bytes(Tile));
  }

  template <std::size_t Tile>
  static void store(void* to, std::size_t pitch) {
    ASSERT_TRUE(is_valid(Tile));
    for (std::size_t row = 0; row < rows(Tile); ++row)
      std::memcpy(static_cast<char*>(to) + row * pitch, &tile_state.tiles[Tile][row], bytes(Tile));
  }

  template <std::size_t C, std::size_t A, std::size_t B>
  static void add_products() {
    static_assert(C != A && C != B && A != B);
    ASSERT_TRUE(is_valid(C) && is_valid(A) && is_valid(B));
    ASSERT_TRUE(rows(C) == rows(A) && bytes(C) == bytes(B) && bytes(A) == 4 * rows(B));
    auto& tiles = tile_state.tiles;
    for (std::size_t m = 0; m < rows(C); ++m) {
      for (std::size_t k = 0; k < rows(B); ++k) {
        for (std::size_t n = 0; n < bytes(C) / 4; ++n)
          tiles[C][m][n] =
              add_quad(std::bit_cast<T>(tiles[C][m][n]), tiles[A][m][k], tiles[B][k][n]);
      }
    }
  }
};

/// While it lives, plans take the emulation in place of the hardware.
class EmulatedInstructions {
 public:
  explicit EmulatedInstructions(bool (*are_usable)() = [] { return true; }) {
    using namespace impl::cpu::int8;
    all_ = {{{VectorProduct<Avx512<std::int32_t>>::named("int8_vnni"), false, are_usable},
             {TileProduct<Amx<std::int32_t>>::named("int8_amx"), false, are_usable},
             {VectorProduct<Avx512<float>>::named("bf16_avx512"), true, are_usable},
             {TileProduct<Amx<float>>::named("bf16_amx"), true, are_usable}}};
    emulate_matrix_instructions(all_);
  }
  EmulatedInstructions(const EmulatedInstructions&) = delete;
  EmulatedInstructions& operator=(const EmulatedInstructions&) = delete;
  ~EmulatedInstructions() { impl::cpu::int8::emulate_matrix_instructions({}); }

 private:
  std::array<impl::cpu::int8::MatrixInstructions, 4> all_{};
};

}  // namespace sailfin::testing::emulation
