// Moves runs of pixels between a tensor of any type and layout and a buffer that holds whole
// vectors of lanes, pixel after pixel. This header is read once for each target.
#if defined(SAILFIN_CPU_STAGING) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_STAGING
#undef SAILFIN_CPU_STAGING
#else
#define SAILFIN_CPU_STAGING
#endif

#include <algorithm>

#include "engines/cpu/simd.hpp"
#include "engines/cpu/view.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

struct Run {
  int64_t pixels;
  int64_t lanes;
  int64_t pixel_step;  ///< In the tensor, as is lane_step.
  int64_t lane_step;
  int64_t pitch;          ///< From pixel to pixel in the buffer: whole vectors.
  bool continues = true;  ///< What follows it in each plane will be wanted next.

  /// While `count` planes from that lane on are moved: to what is wanted next, in elements.
  [[nodiscard]] int64_t prefetch_distance(int64_t lane, int64_t count) const {
    if (continues) return pixels;
    return lane + count < lanes ? count * lane_step : 0;
  }
};

/// Transposing works on square blocks of this many values, which fill 16 bytes.
template <class W>
inline constexpr int64_t block_side = std::min<int64_t>(lanes<W>, 16 / sizeof(W));

/// Transposes each block of `rows`, which are block_side vectors.
template <class D>
HWY_INLINE void transpose_blocks([[maybe_unused]] D d, [[maybe_unused]] hn::Vec<D>* rows) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t side = block_side<hn::TFromD<D>>;
#pragma GCC unroll 2
  for (int64_t round = 1; round < side; round *= 2) {
    hn::Vec<D> mixed[side];
#pragma GCC unroll 2
    for (int64_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + side / 2]);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < side; ++i) rows[i] = mixed[i];
  }
#endif
}

/// Stores a vector's 16-byte blocks `step` apart.
template <class D>
HWY_INLINE void store_blocks(D d, hn::Vec<D> values, hn::TFromD<D>* to,
                             [[maybe_unused]] int64_t step) {
  constexpr auto blocks = static_cast<int64_t>(hn::MaxLanes(D{}) * sizeof *to / 16);
  if constexpr (blocks <= 1) {
    hn::StoreU(values, d, to);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    store_blocks(half, hn::LowerHalf(half, values), to, step);
    store_blocks(half, hn::UpperHalf(half, values), to + blocks / 2 * step, step);
#endif
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, [[maybe_unused]] int64_t step) {
  constexpr auto blocks = static_cast<int64_t>(hn::MaxLanes(D{}) * sizeof *from / 16);
  if constexpr (blocks <= 1) {
    return hn::LoadU(d, from);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + blocks / 2 * step, step),
                       load_blocks(half, from, step));
#endif
  }
}

/// Each function fills or reads the buffer up to a whole vector of pixels, and of lanes.
template <class W, class T>
struct Staging {
  static constexpr hn::ScalableTag<W> d{};
  static constexpr int64_t width = lanes<W>;
  static constexpr int64_t side = block_side<W>;
  using Vector = hn::Vec<hn::ScalableTag<W>>;

  static void read_interleaved(const void* tensor, Run run, W* to) {
    const T* from = static_cast<const T*>(tensor);
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, from += run.pixel_step, to += run.pitch) {
      int64_t lane = 0;
      for (; lane + width <= run.lanes; lane += width) store(d, load(d, from + lane), to + lane);
      if (lane < run.lanes) store(d, load(d, from + lane, run.lanes - lane), to + lane);
    }
  }

  static void write_interleaved(const W* from, Run run, void* tensor) {
    T* to = static_cast<T*>(tensor);
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, to += run.pixel_step, from += run.pitch) {
      int64_t lane = 0;
      for (; lane + width <= run.lanes; lane += width) store(d, load(d, from + lane), to + lane);
      if (lane < run.lanes) store(d, load(d, from + lane), to + lane, run.lanes - lane);
    }
  }

  /// A few planes at a time: more would fight over cache sets where planes are a power of two
  /// apart.
  static void read_planar(const void* tensor, Run run, W* buffer) {
    for (int64_t lane = 0; lane < round_up(run.lanes, width); lane += side) {
      const int64_t ahead = run.prefetch_distance(lane, side);
      const T* planes[side];
      for (int64_t i = 0; i < side; ++i) {
        planes[i] =
            static_cast<const T*>(tensor) + std::min(lane + i, run.lanes - 1) * run.lane_step;
      }
      const auto move = [&](int64_t pixel, auto... count) HWY_ATTR {
        Vector rows[side];
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i) {
          rows[i] = load(d, planes[i] + pixel, count...);
          prefetch(planes[i] + pixel, ahead);
        }
        transpose_blocks(d, rows);
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i) {
          store_blocks(d, rows[i], buffer + (pixel + i) * run.pitch + lane, side * run.pitch);
        }
      };
      for_each_vector(run.pixels, move);
    }
  }

  static void write_planar(const W* buffer, Run run, void* tensor) {
    for (int64_t lane = 0; lane < run.lanes; lane += side) {
      const int64_t ahead = run.prefetch_distance(lane, side);
      T* const planes = static_cast<T*>(tensor) + lane * run.lane_step;
      const int64_t present = run.lanes - lane;
      const auto move = [&](int64_t pixel, auto... count) HWY_ATTR {
        Vector rows[side];
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i) {
          rows[i] = load_blocks(d, buffer + (pixel + i) * run.pitch + lane, side * run.pitch);
        }
        transpose_blocks(d, rows);
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i) {
          if (i >= present) break;
          store(d, rows[i], planes + i * run.lane_step + pixel, count...);
          prefetch(planes + i * run.lane_step + pixel, ahead);
        }
      };
      for_each_vector(run.pixels, move);
    }
  }

  static void read_strided(const void* tensor, Run run, W* to) {
    const T* from = static_cast<const T*>(tensor);
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, from += run.pixel_step, to += run.pitch) {
      for (int64_t lane = 0; lane < round_up(run.lanes, width); lane += width) {
        T values[width] = {};
        for (int64_t i = 0; i < std::min(width, run.lanes - lane); ++i) {
          values[i] = from[(lane + i) * run.lane_step];
        }
        store(d, load(d, values), to + lane);
      }
    }
  }

  static void write_strided(const W* from, Run run, void* tensor) {
    T* to = static_cast<T*>(tensor);
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, to += run.pixel_step, from += run.pitch) {
      for (int64_t lane = 0; lane < run.lanes; lane += width) {
        T values[width];
        store(d, load(d, from + lane), values);
        for (int64_t i = 0; i < std::min(width, run.lanes - lane); ++i) {
          to[(lane + i) * run.lane_step] = values[i];
        }
      }
    }
  }

 private:
  /// The last vector overlaps the one before it, if there is one.
  template <class Move>
  static HWY_INLINE void for_each_vector(int64_t pixels, const Move& move) {
    if (pixels < width) return move(int64_t{0}, pixels);
    for (int64_t pixel = 0; pixel < pixels; pixel += width) move(std::min(pixel, pixels - width));
  }
};

template <class W>
struct Movers {
  void (*read)(const void* tensor, Run, W* buffer) = nullptr;
  void (*write)(const W* buffer, Run, void* tensor) = nullptr;
};

template <class W, class T>
Movers<W> movers_of(const View& view) {
  using S = Staging<W, T>;
  if constexpr (std::is_integral_v<T> &&
                (sizeof(T) > 1 || !std::is_same_v<W, float>)) {  // Indices, which are only written.
    if (view.lane_step == 1) return {.write = S::write_interleaved};
    return {.write = view.pixel_step == 1 ? S::write_planar : S::write_strided};
  } else {
    if (view.lane_step == 1) return {S::read_interleaved, S::write_interleaved};
    if (view.pixel_step == 1) return {S::read_planar, S::write_planar};
    return {S::read_strided, S::write_strided};
  }
}

template <class W>
Movers<W> movers_for(const View& view) {
  if constexpr (std::is_same_v<W, float>) {
    if (view.type == DType::f16) return movers_of<W, Half>(view);
    if (view.type == DType::bf16) return movers_of<W, BFloat>(view);
    if (view.type == DType::i8) return movers_of<W, std::int8_t>(view);
  }
  if (view.type == DType::u8) return movers_of<W, std::uint8_t>(view);
  if (view.type == DType::i32) return movers_of<W, std::int32_t>(view);
  if (view.type == DType::i64) return movers_of<W, int64_t>(view);
  return movers_of<W, W>(view);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
