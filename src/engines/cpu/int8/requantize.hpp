// Requantization in registers. It is a part of loops.cpp, which reads it for AVX2 and AVX-512.

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

using int8::Requantization;

/// The chain rounds it, so it must not be fused with the sum that follows.
template <class V>
HWY_INLINE V rounded_product(V x, V factor) {
  auto product = (x * factor).raw;
  asm("" : "+v"(product));
  return {product};
}

/// Of whole numbers. NaN becomes the least integer, and each pack saturates.
template <int Vectors>
HWY_INLINE void store_bytes(const hn::Vec256<float> (&x)[Vectors], int8::Coding coding,
                            std::uint8_t* to) {
  const auto halves = [&](int i) HWY_ATTR {
    const __m256i packed = _mm256_packs_epi32(_mm256_cvttps_epi32(x[i % Vectors].raw),
                                              _mm256_cvttps_epi32(x[(i + 1) % Vectors].raw));
    return _mm256_adds_epi16(packed, _mm256_set1_epi16(coding.zero));
  };
  const __m256i bytes =
      _mm256_xor_si256(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves(0), halves(2)),
                                                   _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
                       _mm256_set1_epi8(static_cast<char>(coding.flip)));
  if (Vectors == 4) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bytes);
  if (Vectors == 2) _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
  if (Vectors == 1) _mm_storeu_si64(to, _mm256_castsi256_si128(bytes));
}

#if HWY_TARGET == HWY_AVX3
HWY_INLINE void store_bytes(const hn::Vec512<float> (&x)[4], int8::Coding coding,
                            std::uint8_t* to) {
  const auto words = [&](int i) HWY_ATTR { return _mm512_maskz_cvttps_epi32(0xFFFF, x[i].raw); };
  const auto halves = [&](int i) HWY_ATTR {
    return _mm512_adds_epi16(_mm512_packs_epi32(words(i), words(i + 1)),
                             _mm512_set1_epi16(coding.zero));
  };
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  const __m512i bytes =
      _mm512_maskz_permutexvar_epi32(0xFFFF, order, _mm512_packus_epi16(halves(0), halves(2)));
  _mm512_storeu_si512(to,
                      _mm512_xor_si512(bytes, _mm512_set1_epi8(static_cast<char>(coding.flip))));
}
#endif

/// Each step is taken for all of the vectors before the next, since one vector's steps wait for
/// each other longer than the processor looks ahead.
template <bool Twice, bool HasResidual, int Vectors, int64_t Lanes = 8>
HWY_NOINLINE HWY_FLATTEN void requantize_columns(const Requantization::Step last,
                                                 const Requantization::Middle middle,
                                                 Requantization::Rows rows, int64_t first) {
  constexpr hn::FixedTag<float, Lanes> d;
  constexpr hn::FixedTag<std::int32_t, Lanes> di;
  constexpr hn::FixedTag<std::uint8_t, Lanes> d8;
  const auto all = [&](float value) HWY_ATTR { return hn::Set(d, value); };
  const auto own_zero = static_cast<float>(middle.own.coding.zero);
  const auto reciprocal = all(1 / last.scale);
  const float* sums = rows.sums + first;
  const std::uint8_t* other = rows.other + first;
  std::uint8_t* to = rows.to + first;
  for (int64_t pixel = 0; pixel < rows.pixels; ++pixel) {
    // These rows are often too far apart for the processor to follow.
    if (HasResidual) prefetch(other, 12 * rows.other_step);
    prefetch(to, 12 * rows.to_step);
    hn::Vec<decltype(d)> x[Vectors];
    const auto each = [&](const auto& step) HWY_ATTR {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) x[i] = step(x[i], i * Lanes);
    };
    each([&](auto& /*unset*/, int64_t c) HWY_ATTR {
      return hn::MulAdd(hn::Load(d, sums + c), hn::LoadU(d, rows.factors + first + c),
                        hn::LoadU(d, rows.biases + first + c));
    });
    if constexpr (Twice) {
      each([&](auto v, int64_t) HWY_ATTR { return v / all(middle.first.scale); });
      each([&](auto v, int64_t)
               HWY_ATTR { return hn::Max(hn::Round(v), all(-own_zero)); });  // NaN loses.
      each([&](auto v, int64_t) HWY_ATTR {
        return rounded_product(hn::Min(v, all(255 - own_zero)), all(middle.own.scale));
      });
    }
    if constexpr (HasResidual) {
      each([&](auto v, int64_t c) HWY_ATTR {
        const auto flipped =
            hn::Xor(hn::LoadU(d8, other + c), hn::Set(d8, middle.other.coding.flip));
        const auto centred = hn::PromoteTo(di, flipped) - hn::Set(di, middle.other.coding.zero);
        return v + rounded_product(hn::ConvertTo(d, centred), all(middle.other.scale));
      });
    }
    each([&](auto v, int64_t) HWY_ATTR { return clamp(v, all(last.low), all(last.high)); });
    // The remainder is exact, and with it the quotient rounds as a division's does (Markstein).
    each([&](auto v, int64_t) HWY_ATTR {
      const auto estimate = v * reciprocal;
      return hn::MulAdd(hn::NegMulAdd(estimate, all(last.scale), v), reciprocal, estimate);
    });
    each([&](auto v, int64_t) HWY_ATTR { return hn::Round(v); });
    store_bytes(x, last.coding, to);
    sums += int8::block_filters;
    other += rows.other_step;
    to += rows.to_step;
  }
}

template <bool Twice, bool HasResidual>
void requantize_rows(const Requantization::Step& last, const Requantization::Middle& middle,
                     const Requantization::Rows& rows) {
  int64_t c = 0;
  if constexpr (HWY_TARGET == HWY_AVX3) {
    for (; c + 64 <= rows.channels; c += 64)
      requantize_columns<Twice, HasResidual, 4, lanes<float>>(last, middle, rows, c);
  }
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
