// Products of 16-bit pairs, for the GEMM and for Winograd. It is a part of loops.cpp, which reads
// it once for each target.
#include "engines/cpu/int8/loops.hpp"
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

using int8::block_filters;
using int8::tile_products;

using Floats = hn::CappedTag<float, 8>;
using Words = hn::CappedTag<std::int32_t, 8>;
using Shorts = hn::CappedTag<std::int16_t, 16>;
constexpr Floats floats;
constexpr Words words;
constexpr Shorts shorts;

constexpr int64_t panel_width = Int8Panels::width;
constexpr int64_t word_lanes = hn::MaxLanes(words);
constexpr int64_t short_lanes = hn::MaxLanes(shorts);
/// A widened panel is [term / 2][filter][term % 2].
constexpr int64_t pair_pitch = 2 * panel_width;
constexpr int tile_rows = 6;

/// Calls visit(first, size) with sizes up to Most, each as a constant. The last two tiles are
/// about equal, since a small one is slow.
template <int Most, class Visit>
HWY_INLINE void for_each_tile(int64_t count, const Visit& visit) {
  for (int64_t first = 0, size = 0; first < count; first += size) {
    const int64_t left = count - first;
    size = left <= Most ? left : std::min<int64_t>(Most, (left + 1) / 2);
    [&]<int... I>(std::integer_sequence<int, I...>) HWY_ATTR {
      ((size == I + 1 ? visit(first, std::integral_constant<int, I + 1>{}) : void()), ...);
    }(std::make_integer_sequence<int, Most>{});
  }
}

/// Of pairs, which may have been stored as halves.
HWY_INLINE hn::Vec<Words> load_pairs(const std::int16_t* from) {
  return hn::LoadU(words, reinterpret_cast<const std::int32_t*>(from));
}

/// Multiplies the pair at `a` by each lane's, and adds both products to that lane's sum.
HWY_INLINE void add_pairs(hn::Vec<Words> (&sums)[2], const std::int16_t* a, hn::Vec<Words> first,
                          hn::Vec<Words> second) {
#if HWY_TARGET == HWY_AVX2
  // A tile leaves two registers for this, and the compiler would spill to have more.
  __m256i left = sums[0].raw;
  __m256i right = sums[1].raw;
  __m256i pair;
  __m256i products;
  asm("vpbroadcastd %4, %2\n\t"
      "vpmaddwd %5, %2, %3\n\tvpmaddwd %6, %2, %2\n\t"
      "vpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
      : "+x"(left), "+x"(right), "=&x"(pair), "=&x"(products)
      : "m"(*reinterpret_cast<const std::int16_t(*)[2]>(a)), "x"(first.raw), "x"(second.raw));
  sums[0].raw = left;
  sums[1].raw = right;
#else
  const auto products = [&](hn::Vec<Words> b) HWY_ATTR {
    return hn::Mul(hn::Set(words, a[0]), hn::ShiftRight<16>(hn::ShiftLeft<16>(b))) +
           hn::Mul(hn::Set(words, a[1]), hn::ShiftRight<16>(b));
  };
  sums[0] = sums[0] + products(first);
  sums[1] = sums[1] + products(second);
#endif
}

/// Makes two pairs of a quad.
HWY_INLINE void widen_quad(const std::int8_t* from, std::int16_t* to) {
#if HWY_TARGET == HWY_AVX2
  // Each weight goes to a high byte, from where a shift extends its sign.
  const __m256i first = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13));
  const __m256i second = _mm256_add_epi8(first, _mm256_set1_epi8(2));
#pragma GCC unroll 2
  for (int64_t half = 0; half < 2; ++half) {
    const __m256i bytes = hn::LoadU(hn::Full256<std::int8_t>{}, from + 32 * half).raw;
    const auto pair = [&](__m256i order) HWY_ATTR {
      return hn::ShiftRight<8>(hn::Vec<Shorts>{_mm256_shuffle_epi8(bytes, order)});
    };
    hn::Store(pair(first), shorts, to + 16 * half);
    hn::Store(pair(second), shorts, to + pair_pitch + 16 * half);
  }
#else
  for (int64_t i = 0; i < Int8Panels::quad_bytes; ++i)
    to[i % 4 / 2 * pair_pitch + i / 4 * 2 + i % 2] =
        from[i];  // NOLINT(bugprone-signed-char-misuse)
#endif
}

/// The next panel, a few lines at a time.
struct Lookahead {
  HWY_INLINE void advance() {
    for (const std::int8_t* stop = at + std::min(bytes, end - at); at < stop; at += 64)
      __builtin_prefetch(at, 0, 2);
  }

  const std::int8_t* at;
  const std::int8_t* end;
  int64_t bytes;  ///< In each step.
};

template <int Rows, int64_t Pitch, class Sum>
HWY_NOINLINE void multiply_tile(const std::int16_t* a, int64_t a_pitch, const std::int16_t* b,
                                int64_t pairs, Sum* to) {
  for (int64_t column = 0; column < panel_width; column += 2 * word_lanes) {
    hn::Vec<Words> sums[Rows][2];
#pragma GCC unroll 6
    for (auto& row : sums) row[0] = row[1] = hn::Zero(words);
    int64_t k = 0;
    do {
      const auto first = load_pairs(b + k * pair_pitch + 2 * column);
      const auto second = load_pairs(b + k * pair_pitch + 2 * (column + word_lanes));
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row)
        add_pairs(sums[row], a + row * a_pitch + 2 * k, first, second);
    } while (++k < pairs);
#pragma GCC unroll 12
    for (int i = 0; i < 2 * Rows; ++i) {
      Sum* const at = to + i / 2 * Pitch + column + i % 2 * word_lanes;
      if constexpr (std::is_same_v<Sum, float>)
        hn::Store(hn::ConvertTo(floats, sums[i / 2][i % 2]), floats, at);
      else
        hn::Store(sums[i / 2][i % 2], words, at);
    }
  }
}

template <int64_t Pitch, class Sum>
HWY_INLINE void multiply_rows(const std::int16_t* a, int64_t a_pitch, int64_t rows,
                              const std::int16_t* b, int64_t pairs, Sum* to, Lookahead& next) {
  for_each_tile<tile_rows>(rows, [&](int64_t row, auto size) HWY_ATTR {
    next.advance();
    multiply_tile<size, Pitch>(a + row * a_pitch, a_pitch, b, pairs, to + row * Pitch);
  });
}

void multiply_panel(const int8::PanelProduct& given) {
  const int8::PanelProduct p = given;
  auto* const wide = reinterpret_cast<std::int16_t*>(p.scratch);
  for (int64_t quad = 0; quad < p.quads; ++quad)
    widen_quad(p.panel + quad * Int8Panels::quad_bytes, wide + 2 * quad * pair_pitch);
  Lookahead next{p.next_panel, p.next_panel + p.quads * Int8Panels::quad_bytes,
                 ceil_div(p.quads, ceil_div(p.count, tile_rows)) * Int8Panels::quad_bytes};
  multiply_rows<block_filters>(reinterpret_cast<const std::int16_t*>(p.rows), p.row_bytes / 2,
                               p.count, wide, 2 * p.quads, p.sums, next);
}

// ---- Winograd ----

/// Writes a widened panel for each product.
void transform_panel(const std::int8_t* panel, int64_t channels, std::int16_t* to) {
  constexpr int64_t quad = Int8Panels::quad_bytes;
  const auto along = [](auto a, auto b, auto c, auto* out) HWY_ATTR {
    out[0] = a + a;
    out[1] = a + c + b;
    out[2] = a + c - b;
    out[3] = c + c;
  };
  const int64_t pitch = channels * panel_width;
  for (int64_t at = 0; at < pitch; at += quad) {
    HWY_ALIGN std::int16_t taps[9][quad];
    for (int64_t tap = 0; tap < 9; ++tap) widen_quad(panel + tap * pitch + at, taps[tap]);
    for (int64_t lane = 0; lane < quad; lane += short_lanes) {
      const auto tap = [&](int i) HWY_ATTR { return hn::Load(shorts, taps[i] + lane); };
      hn::Vec<Shorts> columns[3][4];
#pragma GCC unroll 3
      for (int j = 0; j < 3; ++j) along(tap(j), tap(3 + j), tap(6 + j), columns[j]);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        hn::Vec<Shorts> row[4];
        along(columns[0][i], columns[1][i], columns[2][i], row);
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j)
          hn::Store(row[j], shorts, to + (4 * i + j) * (pitch + 32) + at + lane);
      }
    }
  }
}

/// Unsigned, since only the results are sure to fit.
void transform_products(const std::uint32_t* products, int64_t count, float* sums) {
  constexpr hn::RebindToUnsigned<Words> d;
  for (int64_t at = 0; at < count * panel_width; at += word_lanes) {
    hn::Vec<decltype(d)> rows[2][4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const auto product = [&](int i) HWY_ATTR {
        return hn::Load(d, products + (4 * i + j) * count * panel_width + at);
      };
      rows[0][j] = product(0) + product(1) + product(2);
      rows[1][j] = product(1) - product(2) - product(3);
    }
    float* const to = sums + at / panel_width * 2 * block_filters + at % panel_width;
    const auto put = [&](auto quadruple, int64_t pixel) HWY_ATTR {
      const auto sum = hn::ShiftRight<2>(hn::BitCast(words, quadruple));
      hn::Store(hn::ConvertTo(floats, sum), floats, to + pixel * block_filters);
    };
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      put(rows[i][0] + rows[i][1] + rows[i][2], 2 * count * i);
      put(rows[i][1] - rows[i][2] - rows[i][3], 2 * count * i + 1);
    }
  }
}

void multiply_tiles(const int8::Tiles& given, const std::int8_t* panel,
                    const std::int8_t* next_panel, std::byte* scratch, float* sums) {
  const int8::Tiles tiles = given;
  const int64_t pitch = tiles.channels * panel_width + 32;
  auto* const wide = reinterpret_cast<std::int16_t*>(scratch);
  auto* const products = reinterpret_cast<std::int32_t*>(wide + tile_products * pitch);
  transform_panel(panel, tiles.channels, wide);
  const int64_t quads = 9 * tiles.channels / 4;
  Lookahead next{
      next_panel, next_panel + quads * Int8Panels::quad_bytes,
      ceil_div(quads, tile_products * ceil_div(tiles.count, tile_rows)) * Int8Panels::quad_bytes};
  for (int64_t i = 0; i < tile_products; ++i) {
    multiply_rows<panel_width>(tiles.data + i * tiles.matrix_pitch(), tiles.channels, tiles.count,
                               wide + i * pitch, tiles.channels / 2,
                               products + i * tiles.count * panel_width, next);
  }
  transform_products(reinterpret_cast<const std::uint32_t*>(products), tiles.count, sums);
}

}  // namespace
}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
