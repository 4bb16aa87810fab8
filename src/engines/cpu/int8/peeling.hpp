// The peeling GEMM, which only AVX2 has. It is a part of loops.cpp, which reads it after the other
// parts.

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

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

}  // namespace
}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
