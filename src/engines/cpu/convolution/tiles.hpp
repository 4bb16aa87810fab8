// A tile of sums, rows by vectors of columns, that a loop keeps in registers.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_TILES
#undef SAILFIN_CPU_CONVOLUTION_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_TILES
#endif

#include "engines/cpu/simd.hpp"

#define SAILFIN_UNROLL _Pragma("GCC unroll 24")

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// The registers that sums may take, of 32 or 16.
inline constexpr int sum_registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;
inline constexpr int most_vectors = sum_registers / 6;

/// Calls visit(std::integral_constant) with a number from 1 to Most.
template <int Most, class Visit>
HWY_INLINE void with_constant(int64_t value, const Visit& visit) {
  if constexpr (Most > 1) {
    if (value < Most) return with_constant<Most - 1>(value, visit);
  }
  visit(std::integral_constant<int, Most>{});
}

template <class W, int Rows, int Vectors>
struct Sums {
  static constexpr hn::ScalableTag<W> d{};

  /// row(r) gives the address of a row's first column.
  template <class Row>
  HWY_INLINE void load_rows(const Row& row) {
    SAILFIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      at[i / Vectors][i % Vectors] = hn::LoadU(d, row(i / Vectors) + i % Vectors * lanes<W>);
  }

  /// Where rows share an address, the first one's sums stay there.
  template <class Row>
  HWY_INLINE void store_rows(const Row& row) const {
    SAILFIN_UNROLL
    for (int r = Rows - 1; r >= 0; --r) {
      W* const to = row(r);
      SAILFIN_UNROLL
      for (int v = 0; v < Vectors; ++v) hn::StoreU(at[r][v], d, to + v * lanes<W>);
    }
  }

  template <class Row>
  HWY_INLINE void add_rows(const Row& row) {
    SAILFIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      auto& sum = at[i / Vectors][i % Vectors];
      sum = sum + hn::LoadU(d, row(i / Vectors) + i % Vectors * lanes<W>);
    }
  }

  template <class Function>
  HWY_INLINE void change(const Function& function) {
    SAILFIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      at[i / Vectors][i % Vectors] = function(at[i / Vectors][i % Vectors]);
  }

  HWY_INLINE void clear() {
    SAILFIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) at[i / Vectors][i % Vectors] = hn::Zero(d);
  }

  HWY_INLINE void add_row_to(int r, W* to) const {
    SAILFIN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      hn::StoreU(hn::Add(hn::LoadU(d, to + v * lanes<W>), at[r][v]), d, to + v * lanes<W>);
  }

  /// Adds the products of one value for each row and one vector for each column.
  template <class Value, class Vector>
  HWY_INLINE void add_outer_product(const Value& value, const Vector& vector) {
    hn::Vec<hn::ScalableTag<W>> columns[Vectors];
    SAILFIN_UNROLL
    for (int v = 0; v < Vectors; ++v) columns[v] = hn::LoadU(d, vector(v));
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const auto factor = hn::Set(d, value(r));
      SAILFIN_UNROLL
      for (int v = 0; v < Vectors; ++v) at[r][v] = hn::MulAdd(factor, columns[v], at[r][v]);
    }
  }

  /// Adds each row's own vectors, times vectors that all rows share.
  template <class Row>
  HWY_INLINE void add_lane_products(const Row& row, const W* shared) {
    hn::Vec<hn::ScalableTag<W>> columns[Vectors];
    SAILFIN_UNROLL
    for (int v = 0; v < Vectors; ++v) columns[v] = hn::LoadU(d, shared + v * lanes<W>);
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const W* const own = row(r);
      SAILFIN_UNROLL
      for (int v = 0; v < Vectors; ++v)
        at[r][v] = hn::MulAdd(hn::LoadU(d, own + v * lanes<W>), columns[v], at[r][v]);
    }
  }

  hn::Vec<hn::ScalableTag<W>> at[Rows][Vectors];
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
