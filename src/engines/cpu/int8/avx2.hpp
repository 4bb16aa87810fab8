// The loops that only AVX2 has. It is a part of loops.cpp, which reads it after the other parts.

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// ---- The peeling GEMM ----
//
// vpmaddubsw multiplies bytes twice as fast as vpmaddwd does words, but adds pairs in 16 bits. Here
// a lane adds two such pairs, from neighbouring quads. That is exact for any weights while those
// four bytes of x add up to at most 256, and the few that do not are peeled off beforehand.

using int8::Outlier;

constexpr int64_t quad_bytes = Int8Panels::quad_bytes;
constexpr int peeled_rows = 4;

HWY_INLINE __m256i load_bytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

/// Rows are whole octets, so the matrix is one run of them.
std::optional<std::size_t> peel(std::byte* rows, int64_t row_bytes, int64_t count,
                                std::span<Outlier> room) {
  const int64_t bytes = count * row_bytes;
  std::size_t found = 0;
  for (int64_t at = 0; at < bytes; at += 32) {  // A part of the scratch is whole cache lines.
    const __m256i pairs = _mm256_maddubs_epi16(load_bytes(rows + at), _mm256_set1_epi8(1));
    const __m256i fours = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1));
    auto large = static_cast<std::uint32_t>(
        _mm256_movemask_epi8(_mm256_cmpgt_epi16(fours, _mm256_set1_epi16(256))));
    for (int64_t octet = at; large != 0 && octet < bytes; octet += 8, large >>= 8U) {
      if ((large & 0xFFU) == 0) continue;
      if (found == room.size()) return std::nullopt;
      Outlier& outlier = room[found++];
      outlier.row = static_cast<std::int32_t>(octet / row_bytes);
      outlier.quad = static_cast<std::int32_t>(octet % row_bytes / 4);
      std::memcpy(outlier.terms.data(), rows + octet, 8);
      std::memset(rows + octet, 0, 8);
    }
  }
  return found;
}

/// With every other byte of x cleared, a pair is one product.
HWY_INLINE void add_outlier(const Outlier& outlier, const std::int8_t* panel, __m256i* sums) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < 4; ++i) {
    std::uint32_t quad = 0;
    std::memcpy(&quad, &outlier.terms[i / 2 * 4], sizeof quad);
    const __m256i weights = load_bytes(panel + outlier.quad * quad_bytes + 32 * i);
    const auto products = [&](std::uint32_t mask) HWY_ATTR {
      const __m256i x = _mm256_set1_epi32(static_cast<int>(quad & mask));
      return _mm256_madd_epi16(_mm256_maddubs_epi16(x, weights), _mm256_set1_epi16(1));
    };
    sums[i % 2] = _mm256_add_epi32(sums[i % 2],
                                   _mm256_add_epi32(products(0x00FF00FFU), products(0xFF00FF00U)));
  }
}

/// `starts` has two vectors for each row. It prefetches its share of the next panel as it goes.
template <int Rows>
HWY_NOINLINE void multiply_bytes(const std::byte* a, int64_t row_bytes, const std::int8_t* b,
                                 const __m256i* starts, const std::int8_t* next, int64_t next_step,
                                 float* to) {
  alignas(32) static constexpr std::int16_t ones[16]{1, 1, 1, 1, 1, 1, 1, 1,
                                                     1, 1, 1, 1, 1, 1, 1, 1};
  __m256i sums[2 * Rows];
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Rows; ++i) sums[i] = starts[i];
  const std::byte* const end = a + row_bytes;
  do {
    const __m256i weights[]{load_bytes(b), load_bytes(b + 32), load_bytes(b + 64),
                            load_bytes(b + 96)};
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const auto* const quads = reinterpret_cast<const std::byte(*)[4]>(a + row * row_bytes);
      // With these every register is in use, and the compiler would spill.
      __m256i x0;
      __m256i x1;
      __m256i p0;
      __m256i p1;
      asm("vpbroadcastd %6, %2\n\tvpbroadcastd %7, %3\n\t"
          "vpmaddubsw %8, %2, %4\n\tvpmaddubsw %9, %2, %2\n\t"
          "vpmaddubsw %10, %3, %5\n\tvpmaddubsw %11, %3, %3\n\t"
          "vpaddw %5, %4, %4\n\tvpaddw %3, %2, %2\n\t"
          "vpmaddwd %12, %4, %4\n\tvpmaddwd %12, %2, %2\n\t"
          "vpaddd %4, %0, %0\n\tvpaddd %2, %1, %1"
          : "+x"(sums[2 * row]), "+x"(sums[2 * row + 1]), "=&x"(x0), "=&x"(x1), "=&x"(p0), "=&x"(p1)
          : "m"(quads[0]), "m"(quads[1]), "x"(weights[0]), "x"(weights[1]), "x"(weights[2]),
            "x"(weights[3]), "m"(ones));
    }
    b += 2 * quad_bytes;
    __builtin_prefetch(next, 0, 2);
    next += next_step;
  } while ((a += 8) < end);
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Rows; ++i)
    _mm256_store_ps(to + i / 2 * block_filters + i % 2 * word_lanes, _mm256_cvtepi32_ps(sums[i]));
}

/// After an odd count of quads come the filters' sums, which meet the zeros that end a row.
void multiply_peeled(const int8::PanelProduct& given) {
  const int8::PanelProduct p = given;
  __m256i usual[2 * peeled_rows];
  for (int64_t i = 0; i < int64_t{2} * peeled_rows; ++i) {
    usual[i] = _mm256_mullo_epi32(load_bytes(p.panel + p.quads * quad_bytes + i % 2 * 32),
                                  _mm256_set1_epi32(-p.zero));
  }
  const std::int8_t* next = p.next_panel;
  const int64_t next_step = 2 * quad_bytes / ceil_div(p.count, peeled_rows);
  auto outlier = p.outliers.begin();
  for_each_tile<peeled_rows>(p.count, [&](int64_t row, auto size) HWY_ATTR {
    __m256i own[2 * peeled_rows];
    const auto has_outlier = [&] {
      return outlier != p.outliers.end() && outlier->row < row + size;
    };
    const __m256i* const starts = has_outlier() ? own : usual;
    if (has_outlier()) std::memcpy(own, usual, sizeof own);
    for (; has_outlier(); ++outlier) add_outlier(*outlier, p.panel, own + 2 * (outlier->row - row));
    multiply_bytes<size>(p.rows + row * p.row_bytes, p.row_bytes, p.panel, starts, next, next_step,
                         p.sums + row * block_filters);
    next += next_step * (p.row_bytes / 8);
  });
}

constexpr int8::InnerProduct peeled{"int8_peeled", 1, peeled_rows, 2, multiply_peeled, peel};
constexpr const int8::InnerProduct* peeling = &peeled;

// ---- Requantization ----

using int8::Requantization;

/// The chain rounds it, so it must not be fused with the sum that follows.
HWY_INLINE hn::Vec<Floats> rounded_product(hn::Vec<Floats> x, float factor) {
  __m256 product = (x * hn::Set(floats, factor)).raw;
  asm("" : "+x"(product));
  return {product};
}

/// Each step is taken for all of the vectors before the next, since one vector's steps wait for
/// each other longer than the processor looks ahead.
template <bool Twice, bool HasResidual, int Vectors>
HWY_NOINLINE HWY_FLATTEN void requantize_columns(const Requantization::Step last,
                                                 const Requantization::Middle middle,
                                                 Requantization::Rows rows, int64_t first) {
  const auto all = [](float value) HWY_ATTR { return hn::Set(floats, value); };
  const auto own_zero = static_cast<float>(middle.own.coding.zero);
  const auto reciprocal = all(1 / last.scale);
  const float* sums = rows.sums + first;
  const std::uint8_t* other = rows.other + first;
  std::uint8_t* to = rows.to + first;
  for (int64_t pixel = 0; pixel < rows.pixels; ++pixel) {
    // These rows are often too far apart for the processor to follow.
    if (HasResidual) prefetch(other, 12 * rows.other_step);
    prefetch(to, 12 * rows.to_step);
    hn::Vec<Floats> x[Vectors];
    const auto each = [&](const auto& step) HWY_ATTR {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) x[i] = step(x[i], i * word_lanes);
    };
    each([&](auto& /*unset*/, int64_t c) HWY_ATTR {
      return hn::MulAdd(hn::Load(floats, sums + c), hn::LoadU(floats, rows.factors + first + c),
                        hn::LoadU(floats, rows.biases + first + c));
    });
    if constexpr (Twice) {
      each([&](auto v, int64_t) HWY_ATTR { return v / all(middle.first.scale); });
      each([&](auto v, int64_t)
               HWY_ATTR { return hn::Max(hn::Round(v), all(-own_zero)); });  // NaN loses.
      each([&](auto v, int64_t) HWY_ATTR {
        return rounded_product(hn::Min(v, all(255 - own_zero)), middle.own.scale);
      });
    }
    if constexpr (HasResidual) {
      each([&](auto v, int64_t c) HWY_ATTR {
        const auto centred = load_unsigned(words, other + c, middle.other.coding) -
                             hn::Set(words, middle.other.coding.zero);
        return v + rounded_product(hn::ConvertTo(floats, centred), middle.other.scale);
      });
    }
    each([&](auto v, int64_t) HWY_ATTR { return clamp(v, all(last.low), all(last.high)); });
    // The remainder is exact, and with it the quotient rounds as a division's does (Markstein).
    each([&](auto v, int64_t) HWY_ATTR {
      const auto estimate = v * reciprocal;
      return hn::MulAdd(hn::NegMulAdd(estimate, all(last.scale), v), reciprocal, estimate);
    });
    each([&](auto v, int64_t) HWY_ATTR { return hn::Round(v); });
    // NaN becomes the least integer, and each pack saturates.
    const auto halves = [&](int i) HWY_ATTR {
      const __m256i packed = _mm256_packs_epi32(_mm256_cvttps_epi32(x[i % Vectors].raw),
                                                _mm256_cvttps_epi32(x[(i + 1) % Vectors].raw));
      return _mm256_adds_epi16(packed, _mm256_set1_epi16(last.coding.zero));
    };
    const __m256i bytes =
        _mm256_xor_si256(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves(0), halves(2)),
                                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
                         _mm256_set1_epi8(static_cast<char>(last.coding.flip)));
    if (Vectors == 4) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bytes);
    if (Vectors == 2)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
    if (Vectors == 1) _mm_storeu_si64(to, _mm256_castsi256_si128(bytes));
    sums += block_filters;
    other += rows.other_step;
    to += rows.to_step;
  }
}

template <bool Twice, bool HasResidual>
void requantize_rows(const Requantization::Step& last, const Requantization::Middle& middle,
                     const Requantization::Rows& rows) {
  int64_t c = 0;
  for (; c + 32 <= rows.channels; c += 32)
    requantize_columns<Twice, HasResidual, 4>(last, middle, rows, c);
  for (; c + 16 <= rows.channels; c += 16)
    requantize_columns<Twice, HasResidual, 2>(last, middle, rows, c);
  if (c < rows.channels) requantize_columns<Twice, HasResidual, 1>(last, middle, rows, c);
}

void requantize(const Requantization& steps, const Requantization::Rows& rows) {
  if (!steps.middle) return requantize_rows<false, false>(steps.last, {}, rows);
  (steps.residual ? requantize_rows<true, true>
                  : requantize_rows<true, false>)(steps.last, *steps.middle, rows);
}

}  // namespace
}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
