// The loops that multiply. Each keeps a tile of rows by vectors of columns in registers.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_TILES
#undef SAILFIN_CPU_CONVOLUTION_TILES
#else
#define SAILFIN_CPU_CONVOLUTION_TILES
#endif

#include "engines/cpu/convolution/addresses.hpp"
#include "engines/cpu/convolution/lookahead.hpp"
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

  template <class Row>
  HWY_INLINE void store_rows(const Row& row) const {
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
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

// ---- Fprop and dgrad ----

/// Weights for some columns and some of the depth. Steps are in elements.
template <class W>
struct Panel {
  const W* data;
  int64_t tap_step;
  int64_t depth_step;
  std::array<int64_t, most_vectors> vector_offsets;
  /// From `data` to each vector of the next panel, if that has to come from memory.
  std::optional<std::array<int64_t, most_vectors>> next_offsets{};
};

/// A ShortChain in one run. Its other tensors are given as bytes from the output.
template <class W>
struct Finish {
  std::optional<std::uintptr_t> addend{};
  std::optional<std::uintptr_t> before_activation{};
  std::optional<std::array<W, 2>> bounds{};
  std::optional<W> slope{};
  int64_t column = 0;  ///< The pass's first, as an offset from an output's address.
};

/// What one pass over a phase's pixels adds to them.
template <class W>
struct Pass {
  Panel<W> weights;
  Range depth;  ///< As offsets from a source's address.
  int64_t depth_slice;
  int64_t column;  ///< The first, as an offset from a result's address.
  int64_t vectors;
  const W* start;           ///< What every row starts from, or null for what it holds.
  const Finish<W>* finish;  ///< Null unless the pass completes sums that have one.
};

template <class W, int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const W* const* list, int64_t column) {
  SAILFIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    SAILFIN_UNROLL
    for (int64_t i = 0; i < Vectors * lanes<W>; i += ScratchLayout::line_bytes / sizeof(W))
      prefetch(list[r], column + i);
  }
}

template <class W>
HWY_INLINE W* moved(W* address, std::uintptr_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it ends in another tensor.
  return reinterpret_cast<W*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

/// For the tile at that pixel and that column of the pass.
template <class W, int Rows, int Vectors>
HWY_INLINE void prefetch_results(const Phase<W>& phase, const Pass<W>& pass, int64_t first,
                                 int64_t column) {
  if (pass.finish == nullptr)
    return prefetch_tile<W, Rows, Vectors>(phase.results + first, pass.column + column);
  column += pass.finish->column;
  prefetch_tile<W, Rows, Vectors>(phase.outputs + first, column);
  if (const auto& bytes = pass.finish->addend) {
    prefetch_tile<W, Rows, Vectors>(phase.outputs + first,
                                    column + static_cast<int64_t>(*bytes / sizeof(W)));
  }
}

/// Every addend is read before anything is stored, since an output may be in its place.
template <class W, int Rows, int Vectors>
HWY_INLINE void store_results(Sums<W, Rows, Vectors>& sums, const Phase<W>& phase,
                              const Pass<W>& pass, int64_t first, int64_t column) {
  if (pass.finish == nullptr)
    return sums.store_rows([&](int r) { return phase.results[first + r] + pass.column + column; });
  const hn::ScalableTag<W> d;
  const Finish<W>& finish = *pass.finish;
  W* const* const outputs = phase.outputs + first;
  column += finish.column;
  if (finish.addend)
    sums.add_rows([&, by = *finish.addend](int r) { return moved(outputs[r] + column, by); });
  if (finish.before_activation) {
    sums.store_rows(
        [&, by = *finish.before_activation](int r) { return moved(outputs[r] + column, by); });
  }
  if (finish.bounds) {
    const auto low = hn::Set(d, (*finish.bounds)[0]);
    const auto high = hn::Set(d, (*finish.bounds)[1]);
    sums.change([&](auto x) HWY_ATTR { return clamp(x, low, high); });
  } else if (finish.slope) {
    const auto slope = hn::Set(d, *finish.slope);
    sums.change([&](auto x) HWY_ATTR { return hn::IfThenElse(x > hn::Zero(d), x, x * slope); });
  }
  sums.store_rows([&](int r) { return outputs[r] + column; });
}

constexpr int pixel_rows(int vectors) { return std::min(sum_registers / vectors, 8); }

/// Each of the first tiles also asks for one of `parts` of one vector of the next panel, as slowly
/// as can be.
template <class W, int Rows, int Vectors>
HWY_INLINE void add_tap(Sums<W, Rows, Vectors>& sums, const W* const* list, const Panel<W>& panel,
                        const W* weights, Range depth, int64_t tile, int64_t parts) {
  const W* sources[Rows];
  SAILFIN_UNROLL
  for (int r = 0; r < Rows; ++r) sources[r] = list[r];
  const auto multiply = [&](const auto& meanwhile) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (int64_t k = depth.begin; k < depth.end; ++k, weights += panel.depth_step) {
      meanwhile();
      sums.add_outer_product(
          [&](int r) { return sources[r][k]; },
          [&](int v) { return weights + (v == 0 ? 0 : panel.vector_offsets[v]); });
    }
  };
  if (tile >= parts * Vectors || !panel.next_offsets) return multiply([] {});
  const int64_t step = int64_t{ScratchLayout::line_bytes} >> (parts / 2);
  const std::byte* ahead = moved(reinterpret_cast<const std::byte*>(weights),
                                 (*panel.next_offsets)[tile % Vectors] * sizeof(W) +
                                     tile / Vectors * (depth.end - depth.begin) * step);
  multiply([&] { Lookahead::request(std::exchange(ahead, moved(ahead, step))); });
}

template <class W, int Vectors>
HWY_NOINLINE void multiply_pixels(const Phase<W>& phase, const Pass<W>& pass,
                                  Lookahead& lookahead) {
  constexpr int rows = pixel_rows(Vectors);
  const Panel<W> panel = pass.weights;
  const Range first_slice{pass.depth.begin,
                          std::min(pass.depth.begin + pass.depth_slice, pass.depth.end)};
  const int64_t rounds = ceil_div(phase.pixels, rows) / Vectors;
  const int64_t parts = !panel.next_offsets ? 0 : rounds >= 4 ? 4 : rounds >= 2 ? 2 : 1;
  for (int64_t first = 0; first < phase.pixels; first += rows) {
    const auto result = [&](int r) { return phase.results[first + r] + pass.column; };
    Sums<W, rows, Vectors> sums;
    if (pass.start == nullptr) {
      sums.load_rows(result);
    } else {
      sums.load_rows([&](int) { return pass.start; });
    }
    prefetch_results<W, rows, Vectors>(phase, pass, std::min(first + rows, phase.pixels), 0);
    const int64_t tile = first / rows;
    const W* slice = panel.data;
    for (Range depth = first_slice;; slice += pass.depth_slice * panel.depth_step) {
      const W* const* list = phase.sources + first;
      for (int64_t tap = 0; tap < phase.taps; ++tap, list += phase.pitch) {
        lookahead.step();
        add_tap(sums, list, panel, slice + phase.tap_numbers[tap] * panel.tap_step, depth, tile,
                parts);
      }
      if (depth.end == pass.depth.end) break;
      depth = {depth.end, std::min(depth.end + pass.depth_slice, pass.depth.end)};
    }
    store_results(sums, phase, pass, first, 0);
  }
}

// ---- Wgrad. Each box's sums start from zero, which keeps long ones accurate. ----

/// Sums of weights for some columns and some of the depth. Steps are in elements.
template <class W>
struct Gradients {
  W* data;
  int64_t tap_step;
  int64_t depth_step;
  Range depth;     ///< As offsets from a source's address.
  int64_t column;  ///< The first, as an offset from a result's address.
  int64_t vectors;
};

/// A tile may read this far beyond the depth of a source, unless that is a multiple of
/// `even_depth`.
inline constexpr int64_t spare_depth = 16;
inline constexpr int64_t even_depth = 8;

template <class W, int Rows, int Vectors>
HWY_NOINLINE void multiply_depths(const Phase<W>& phase, const Partners<W>& partners,
                                  const Gradients<W>& to, int64_t first, Lookahead& lookahead) {
  const int64_t channel = to.depth.begin + first;
  const int64_t column = to.column;
  for (int64_t tap = 0; tap < phase.taps; ++tap) {
    const int64_t pixels = partners.counts != nullptr ? partners.counts[tap] : phase.pixels;
    Lookahead::Trickle trickle = lookahead.step_over(pixels);
    const W* const* const list = phase.sources + tap * phase.pitch;
    W* const* const results = partners.results + tap * partners.tap_step;
    Sums<W, Rows, Vectors> sums;
    sums.clear();
    const auto multiply = [&](const auto& meanwhile) HWY_ATTR __attribute__((always_inline)) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        meanwhile();
        const W* const x = list[pixel] + channel;
        const W* const dy = results[pixel] + column;
        sums.add_outer_product([&](int r) { return x[r]; },
                               [&](int v) { return dy + v * lanes<W>; });
      }
    };
    trickle.is_empty() ? multiply([] {}) : multiply([&] { trickle.turn(); });
    W* const row = to.data + phase.tap_numbers[tap] * to.tap_step + first * to.depth_step;
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (channel + r < to.depth.end) sums.add_row_to(r, row + r * to.depth_step);
    }
  }
}

template <class W>
void multiply_weights(const Phase<W>& phase, const Partners<W>& partners, const Gradients<W>& to,
                      Lookahead& lookahead) {
  with_constant<most_vectors>(to.vectors, [&](auto vectors) {
    constexpr int tall = std::min(sum_registers / vectors, 16);
    constexpr int low = tall > 8 ? 8 : 4;
    const int64_t depth = to.depth.end - to.depth.begin;
    for (int64_t first = 0; first < depth;) {
      const int64_t left = depth - first;
      const bool is_low = left <= low || (left > tall && left - low <= low);
      (is_low ? multiply_depths<W, low, vectors>
              : multiply_depths<W, tall, vectors>)(phase, partners, to, first, lookahead);
      first += is_low ? low : tall;
    }
  });
}

/// Depthwise: rows are taps.
template <class W>
HWY_NOINLINE void multiply_taps(const Phase<W>& phase, const Gradients<W>& to,
                                Lookahead& lookahead) {
  constexpr int rows = 3;
  constexpr int widest = sum_registers / 4;
  for (int64_t vector = 0; vector < to.vectors; vector += widest) {
    with_constant<widest>(to.vectors - vector, [&](auto vectors) HWY_ATTR {
      const int64_t column = vector * lanes<W>;
      const int64_t channel = to.depth.begin + column;
      for (int64_t tap = 0; tap < phase.taps; tap += rows) {
        const W* const* lists[rows];
        SAILFIN_UNROLL
        for (int r = 0; r < rows; ++r)
          lists[r] = phase.sources + std::min(tap + r, phase.taps - 1) * phase.pitch;
        Sums<W, rows, vectors> sums;
        sums.clear();
        // These loops wait for memory, so even a short burst of requests would stall them.
        const auto [lines, count] = lookahead.take(2 * phase.pixels);
        for (int64_t pixel = 0; pixel < phase.pixels; ++pixel) {
          if (2 * pixel + 1 < count) {
            Lookahead::request(lines[2 * pixel]);
            Lookahead::request(lines[2 * pixel + 1]);
          }
          sums.add_lane_products([&](int r) { return lists[r][pixel] + channel; },
                                 phase.results[pixel] + to.column + column);
        }
        SAILFIN_UNROLL
        for (int r = 0; r < rows; ++r) {
          if (tap + r < phase.taps)
            sums.add_row_to(r, to.data + phase.tap_numbers[tap + r] * to.tap_step + column);
        }
      }
    });
  }
}

/// For the bias gradient.
template <class W>
void add_results(const Phase<W>& phase, int64_t column, int64_t vectors, W* to) {
  const hn::ScalableTag<W> d;
  for (int64_t i = 0; i < vectors * lanes<W>; i += lanes<W>) {
    auto sum = hn::Zero(d);
    for (int64_t pixel = 0; pixel < phase.pixels; ++pixel)
      sum = hn::Add(sum, hn::LoadU(d, phase.results[pixel] + column + i));
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), sum), d, to + i);
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
