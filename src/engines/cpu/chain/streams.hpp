// How loops that read tensors in place go through a tile, and what they ask the cache for.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CHAIN_STREAMS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CHAIN_STREAMS
#undef SAILFIN_CPU_CHAIN_STREAMS
#else
#define SAILFIN_CPU_CHAIN_STREAMS
#endif

#include "core/window.hpp"
#include "engines/cpu/chain/loops.hpp"
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Columns are summed so many rows at a time, so that memory is passed through nearly in order.
inline constexpr int64_t band_rows = 16;

template <class T>
inline constexpr int64_t line_elements = 64 / sizeof(T);

/// To what will soon be wanted, in elements. What lies between rows may be another thread's.
template <class T>
HWY_INLINE int64_t distance_ahead(const Rows& rows, TileShape shape) {
  constexpr int64_t usual = 32 * line_elements<T>;
  if (shape.rows == 1 || rows.pitch == shape.columns) return usual;
  return rows.pitch * (shape.columns >= usual ? 1 : shape.columns >= usual / 4 ? 2 : 8);
}

template <int64_t Count, class T>
HWY_INLINE void prefetch_lines(const T* at, int64_t ahead) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < Count; i += line_elements<T>) prefetch(at, ahead + i);
}

/// Only into the second-level cache: a band's rows may all share a set of the first.
template <int64_t Count, class T>
HWY_INLINE void prefetch_band(const T* at, int64_t pitch) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < Count; i += line_elements<T>) {
    const auto ahead = static_cast<std::uintptr_t>(band_rows * pitch + i) * sizeof(T);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that memory need not exist
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + ahead),
                       0, 2);
  }
}

/// Calls take<Vectors>(rows, column), with a count after them for less than a vector.
template <int64_t Width, class Take>
HWY_INLINE void for_each_strip(TileShape shape, const Take& take) {
  for (int64_t first = 0; first < shape.rows; first += band_rows) {
    const Range rows{first, std::min(first + band_rows, shape.rows)};
    int64_t column = 0;
    for (; column + 4 * Width <= shape.columns; column += 4 * Width)
      take.template operator()<4>(rows, column);
    for (; column < shape.columns; column += Width)
      take.template operator()<1>(rows, column, std::min(Width, shape.columns - column));
  }
}

HWY_INLINE void add_to(double* sums, hn::Vec<hn::ScalableTag<double>> more, auto... count) {
  constexpr hn::ScalableTag<double> d;
  store(d, load(d, sums, count...) + more, sums, count...);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
