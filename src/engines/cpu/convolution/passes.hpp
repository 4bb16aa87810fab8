// Where the sums of fprop's and dgrad's tiles start from, and what becomes of them.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_PASSES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_PASSES
#undef SAILFIN_CPU_CONVOLUTION_PASSES
#else
#define SAILFIN_CPU_CONVOLUTION_PASSES
#endif

#include "engines/cpu/chain/formulas.hpp"
#include "engines/cpu/convolution/addresses.hpp"
#include "engines/cpu/convolution/epilogue.hpp"
#include "engines/cpu/convolution/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// What a panel holds where a column has no weight. The filter's own zeros are then positive.
template <class W>
inline constexpr W filler = -W{0};

/// Weights for some columns and some of the depth. Steps are in elements.
template <class W>
struct Panel {
  const W* data;
  int64_t tap_step;
  int64_t depth_step;
  std::array<int64_t, most_vectors> vector_offsets;
  /// From `data` to each vector of the next panel, if that has to come from memory.
  std::optional<std::array<int64_t, most_vectors>> next_offsets{};
  bool has_fillers = false;
};

/// A ShortChain in one run. Its other images are given as bytes from the output.
template <class W>
struct Finish {
  const W* shift = nullptr;
  W shift_sign = 1;
  const W* factor = nullptr;
  const W* bias = nullptr;
  std::optional<std::uintptr_t> addend{};
  std::optional<std::uintptr_t> before_activation{};
  bool adds_last = false;
  bool has_prelude = false;  ///< Anything before the activation.
  ShortChain::Activation activation{};
  std::array<W, 2> parameters{};
  ValueLoop formula = nullptr;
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
  int64_t output_column;    ///< The first, as an offset from an output's address.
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

template <class W, int Rows, int Vectors>
HWY_INLINE void scale_channels(Sums<W, Rows, Vectors>& sums, const Finish<W>& finish,
                               int64_t column) {
  const hn::ScalableTag<W> d;
  SAILFIN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    if (finish.shift == nullptr) break;
    const auto shift =
        hn::LoadU(d, finish.shift + column + v * lanes<W>) * hn::Set(d, finish.shift_sign);
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) sums.at[r][v] = sums.at[r][v] + shift;
  }
  if (finish.factor == nullptr) return;
  SAILFIN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const int64_t channel = column + v * lanes<W>;
    const auto factor = hn::LoadU(d, finish.factor + channel);
    const auto bias =
        finish.bias != nullptr ? hn::LoadU(d, finish.bias + channel) : hn::Set(d, -W{0});
    SAILFIN_UNROLL
    for (int r = 0; r < Rows; ++r) sums.at[r][v] = hn::MulAdd(sums.at[r][v], factor, bias);
  }
}

template <class W, int Rows, int Vectors>
HWY_INLINE void activate(Sums<W, Rows, Vectors>& sums, const Finish<W>& finish) {
  using enum ShortChain::Activation;
  const hn::ScalableTag<W> d;
  if (finish.activation == clip) {
    const auto low = hn::Set(d, finish.parameters[0]);
    const auto high = hn::Set(d, finish.parameters[1]);
    sums.change([&](auto x) HWY_ATTR { return clamp(x, low, high); });
  } else if (finish.activation == hard_swish) {
    sums.change([&](auto x) HWY_ATTR { return math::hard_swish_function::of(Vector<W>{x}).raw; });
  } else if (finish.activation == leaky_relu) {
    const auto slope = hn::Set(d, finish.parameters[0]);
    sums.change([&](auto x) HWY_ATTR { return hn::IfThenElse(x > hn::Zero(d), x, x * slope); });
  } else if (finish.activation == other) {
    // A long formula needs the registers for itself.
    HWY_ALIGN W values[Rows * Vectors * lanes<W>];
    const auto row = [&](int r) { return values + r * Vectors * lanes<W>; };
    sums.store_rows(row);
    const cpu::Rows all{values};
    static constexpr std::uint8_t first = 0;
    finish.formula({&all, &first}, all, {1, std::ssize(values)}, true);
    sums.load_rows(row);
  }
}

/// Of one pass over a Phase or a ResultRow. A tile is at a pixel of that, and a column of the pass.
/// As a local variable, this saves each tile a chain of loads, since no store can change it.
template <class W>
class Results {
 public:
  HWY_INLINE Results(const auto& pixels, const Pass<W>& pass)
      : start_{pass.start},
        partial_{pixels.results},
        partial_column_{pass.column},
        list_{pass.finish != nullptr ? pixels.outputs : pixels.results},
        column_{pass.finish != nullptr ? pass.output_column : pass.column},
        finish_{pass.finish != nullptr ? *pass.finish : Finish<W>{}} {}

  template <int Rows, int Vectors>
  HWY_INLINE void load(Sums<W, Rows, Vectors>& sums, int64_t first, int64_t column = 0) const {
    if (HWY_LIKELY(start_ != nullptr)) return sums.load_rows([&](int) { return start_ + column; });
    sums.load_rows([&](int r) { return partial_[first + r] + partial_column_ + column; });
  }

  template <int Rows, int Vectors>
  HWY_INLINE void prefetch(int64_t first, int64_t column = 0) const {
    prefetch_tile<W, Rows, Vectors>(list_ + first, column_ + column);
    if (const auto& bytes = finish_.addend) {
      prefetch_tile<W, Rows, Vectors>(list_ + first,
                                      column_ + column + static_cast<int64_t>(*bytes / sizeof(W)));
    }
  }

  /// Every addend is read before anything is stored, since an output may be in its place.
  template <int Rows, int Vectors>
  HWY_INLINE void store(Sums<W, Rows, Vectors>& sums, int64_t first, int64_t column = 0) const {
    const auto at = [list = list_ + first, from = column_ + column](std::uintptr_t bytes) {
      return [=](int r) { return moved(list[r], from * sizeof(W) + bytes); };
    };
    if (HWY_UNLIKELY(finish_.has_prelude)) {
      scale_channels(sums, finish_, column_ + column);
      if (finish_.addend && !finish_.adds_last) sums.add_rows(at(*finish_.addend));
      if (finish_.before_activation) sums.store_rows(at(*finish_.before_activation));
    }
    activate(sums, finish_);
    if (HWY_UNLIKELY(finish_.adds_last)) sums.add_rows(at(*finish_.addend));
    sums.store_rows(at(0));
  }

 private:
  const W* start_;
  W* const* partial_;
  int64_t partial_column_;
  W* const* list_;
  int64_t column_;
  Finish<W> finish_;
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
