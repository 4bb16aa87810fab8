// Convolution in any direction, for any geometry and strides. Each loop of a sum is clipped to the
// terms that the formula has, so padding and stride cost nothing.
#include "convolution/arguments.hpp"
#include "pack.cuh"
#include "team.cuh"

namespace sf {

/// A thread's place in the three tensors.
template <class Index>
struct Offsets {
  Index source = 0;
  Index factor = 0;
  Index result = 0;

  /// Returns the coordinate.
  SF_DEVICE Index add(const GeneralDigit& digit, Index flat, int scale = 1) {
    flat = divide(flat, digit.inner);
    const Index at = peel(flat, digit.extent) * scale;
    source += at * static_cast<Index>(digit.source_step);
    factor += at * static_cast<Index>(digit.factor_step);
    result += at * static_cast<Index>(digit.result_step);
    return at;
  }
};

template <class Index>
struct Terms {
  Index source;  ///< The first one's, as is the next.
  Index factor;
  Index count;
};

template <class Index>
SF_DEVICE Terms<Index> terms_of(const GeneralLoop& loop, Index result) {
  const Index start = result * static_cast<Index>(loop.stride.value) - static_cast<Index>(loop.pad);
  const Index first = divide_up(most<Index>(-start, 0), loop.dilation);
  const Index end =
      divide_up(most<Index>(static_cast<Index>(loop.sources) - start, 0), loop.dilation);
  return {start + first * static_cast<Index>(loop.dilation.value), first,
          least(end, static_cast<Index>(loop.window)) - first};
}

/// Something that equals the product, modulo skip.
SF_DEVICE i32 times_inverse(const GeneralLoop& loop, i32 value) {
  return value * static_cast<i32>(loop.inverse);
}
/// By doubling, since 64 bits may not hold it.
SF_DEVICE i64 times_inverse(const GeneralLoop& loop, i64 value) {
  const auto skip = static_cast<u64>(loop.skip.value);
  u64 product = 0;
  for (u64 left = loop.inverse, doubled = value; left != 0; left /= 2, doubled = 2 * doubled % skip)
    product = (product + left % 2 * doubled) % skip;
  return static_cast<i64>(product);
}

template <class Index>
SF_DEVICE Terms<Index> transposed_terms_of(const GeneralLoop& loop, Index result) {
  const Index place = result + static_cast<Index>(loop.pad);
  const auto reach = static_cast<Index>((loop.window - 1) * loop.dilation.value);
  if (place < 0) return {};
  Index first = divide_up(most<Index>(place - reach, 0), loop.stride);
  const Index last = least(divide(place, loop.stride), static_cast<Index>(loop.sources) - 1);
  if (loop.dilation.value > 1) {
    // Only every skip-th source has a tap on this place, if any has.
    Index reduced = place;
    if (peel(reduced, loop.common) != 0) return {};
    Index ahead = times_inverse(loop, peel(reduced, loop.skip));
    Index behind = first;
    ahead += static_cast<Index>(loop.skip.value) - peel(behind, loop.skip);
    first += peel(ahead, loop.skip);
  }
  if (first > last) return {};
  return {first, divide(place - first * static_cast<Index>(loop.stride.value), loop.dilation),
          divide(last - first, loop.skip) + 1};
}

/// The terms that any of a run of neighbouring results has, with a stride and a dilation of 1.
template <int Rows, bool Transposed, class Index>
SF_DEVICE Terms<Index> sliding_terms_of(const GeneralLoop& loop, Index result) {
  const auto window = static_cast<Index>(loop.window);
  const auto pad = static_cast<Index>(loop.pad);
  const Index start = Transposed ? result + pad - (window - 1) : result - pad;
  const Index first = most<Index>(-start - (Rows - 1), 0);
  return {start + first, Transposed ? window - 1 - first : first,
          least(static_cast<Index>(loop.sources) - start, window) - first};
}

/// A thread's results. Columns are channels, which share their sources, and rows share their
/// factors. Rows are images, unless there are Taps: then they are neighbours along the innermost
/// loop, and share sources too, for that many terms at a time.
template <class Element, int Rows, int Columns, int Taps>
struct GeneralTile {
  using T = Element;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int taps = Taps;
  static constexpr bool slides = Taps > 0;
  static constexpr bool multiplies = true;
};

/// For col2im: a term is a product already, which lies at the sum of both offsets.
template <class Element, int Rows>
struct GatherTile : GeneralTile<Element, Rows, 1, 0> {
  static constexpr bool multiplies = false;
};

template <class Tile, class Index, int Loops>
struct Summation {
  using T = typename Tile::T;
  using Sums = Array<Wide<T>, Tile::rows * Tile::columns>;
  /// Where registers allow, each loop has a total of its own, which keeps long sums accurate.
  static constexpr bool nests = Tile::rows * Tile::columns <= 4;

  template <int Level>
  SF_DEVICE void add(Sums& total, Index source, Index factor) const {
    const GeneralLoop& loop = a.loops[Level];
    const Index ways = Index{1} << (loop.team_bits + loop.split_bits);
    const Index source_step = static_cast<Index>(loop.source_step) * ways;
    const Index factor_step = static_cast<Index>(loop.factor_step) * ways;
    Sums sums = nests ? Sums{} : total;
    if constexpr (Level + 1 < Loops) {
      SF_UNROLL_BY(1)
      for (Index i = 0; i < counts[Level]; ++i, source += source_step, factor += factor_step)
        add<Level + 1>(sums, source, factor);
    } else if constexpr (Tile::slides) {
      SF_UNROLL_BY(1)
      for (Index i = 0; i < counts[Level]; i += Tile::taps)
        add_taps(sums, i, source + i * source_step, factor + i * factor_step);
    } else {
      SF_UNROLL_BY(4)
      for (Index i = 0; i < counts[Level]; ++i, source += source_step, factor += factor_step)
        add_term(sums, source, factor);
    }
    total = nests ? AddLanes{}.merge(total, sums) : sums;
  }

  SF_DEVICE void add_term(Sums& sums, Index source, Index factor) const {
    Array<Wide<T>, Tile::rows> values;
    SF_UNROLL
    for (int row = 0; row < Tile::rows; ++row)
      values[row] = widen(read_only(sources[row] + source + (Tile::multiplies ? 0 : factor)));
    SF_UNROLL
    for (int column = 0; column < Tile::columns; ++column)
      multiply(sums, column, values.values,
               Tile::multiplies ? widen(read_only(factors[column] + factor)) : 1);
  }

  /// Padding reads as zeros here.
  SF_DEVICE void add_taps(Sums& sums, Index first, Index source, Index factor) const {
    constexpr int reach = Tile::rows + Tile::taps - 1;
    const GeneralLoop& loop = a.loops[Loops - 1];
    const auto extent = static_cast<Index>(loop.sources);
    const Index at = position + first;
    const Index taps = counts[Loops - 1] - first;
    Array<Pack<T, 1>, reach> loaded;
    const auto load = [&](bool is_inside) {
      const T* from = sources[0] + source;
      SF_UNROLL
      for (int i = 0; i < reach; ++i, from += static_cast<Index>(loop.source_step))
        loaded[i] = load_pack<1>(from, is_inside || within<Index>(at + i, extent));
    };
    at >= 0 && at + reach <= extent ? load(true) : load(false);
    Array<Array<Pack<T, 1>, Tile::columns>, Tile::taps> by;
    SF_UNROLL
    for (int tap = 0; tap < Tile::taps; ++tap, factor += static_cast<Index>(loop.factor_step)) {
      SF_UNROLL
      for (int column = 0; column < Tile::columns; ++column)
        by[tap][column] = load_pack<1>(factors[column] + factor, tap == 0 || tap < taps);
    }
    Array<Wide<T>, reach> values;
    SF_UNROLL
    for (int i = 0; i < reach; ++i) values[i] = widen(loaded[i][0]);
    SF_UNROLL
    for (int tap = 0; tap < Tile::taps; ++tap) {
      if (tap > 0 && tap >= taps) break;
      SF_UNROLL
      for (int column = 0; column < Tile::columns; ++column)
        multiply(sums, column, &values[tap], widen(by[tap][column][0]));
    }
  }

  static SF_DEVICE void multiply(Sums& sums, int column, const Wide<T>* values, Wide<T> by) {
    SF_UNROLL
    for (int row = 0; row < Tile::rows; ++row) {
      Wide<T>& sum = sums[column * Tile::rows + row];
      sum = multiply_add(values[row], by, sum);
    }
  }

  const GeneralArguments& a;
  Array<const T*, Tile::slides ? 1 : Tile::rows> sources{};
  Array<const T*, Tile::columns> factors{};
  Array<Index, Loops> counts{};
  Index position = 0;  ///< Of the first source along the innermost loop.
};

/// A team of lanes, and then splits, share out the sums of a tile. Its columns lie far apart, so
/// that neighbouring lanes have neighbouring ones.
template <class Tile, class Result, class Index, int Loops, bool Transposed>
SF_KERNEL(conv_threads)
void conv_general(const GeneralArguments a) {
  using T = typename Tile::T;
  await_earlier_kernels();
  const Index thread = static_cast<Index>(block_index()) * conv_threads + thread_index();
  const bool exists = thread < static_cast<Index>(a.threads);
  const Index member = thread & ((1 << a.team_bits) - 1);
  Index split = thread >> a.team_bits;
  const Index flat = peel(split, a.tiles);

  Offsets<Index> at;
  const auto apart = static_cast<Index>(a.column.extent.value);
  const Index column = at.add(a.column, flat);
  const Index channel = column + at.add(a.group, flat) * static_cast<Index>(a.columns);
  const Index columns = static_cast<Index>(a.columns) - column;
  Index rows = static_cast<Index>(a.rows) - at.add(a.images, flat, Tile::slides ? 1 : Tile::rows);
  Summation<Tile, Index, Loops> summation{a};
  SF_UNROLL
  for (int i = 0; i < (Tile::slides ? 1 : Tile::rows); ++i) {
    summation.sources[i] =
        static_cast<const T*>(a.source) + (i > 0 && i < rows ? i : 0) * a.images.source_step;
  }
  SF_UNROLL
  for (int i = 0; i < (Tile::multiplies ? Tile::columns : 0); ++i) {
    summation.factors[i] = static_cast<const T*>(a.factors) +
                           (i * apart < columns ? i * apart : 0) * a.column.factor_step;
  }
  bool has_terms = exists;
  SF_UNROLL
  for (int i = 0; i < Loops; ++i) {
    const GeneralLoop& loop = a.loops[i];
    const bool slides = Tile::slides && i == Loops - 1;
    const Index result = at.add(loop.digit, flat, slides ? Tile::rows : 1);
    const Terms<Index> terms = slides       ? sliding_terms_of<Tile::rows, Transposed>(loop, result)
                               : Transposed ? transposed_terms_of(loop, result)
                                            : terms_of(loop, result);
    if (slides) rows = static_cast<Index>(a.rows) - result;
    summation.position = terms.source;
    const Index way = ((split >> loop.split_shift) & ((1 << loop.split_bits) - 1))
                          << loop.team_bits |
                      (loop.team_bits > 0 ? member : 0);
    summation.counts[i] = ((terms.count - way - 1) >> (loop.team_bits + loop.split_bits)) + 1;
    has_terms &= summation.counts[i] > 0;
    if (!has_terms) continue;
    at.source += terms.source * static_cast<Index>(loop.source_stride) +
                 way * static_cast<Index>(loop.source_step);
    at.factor += terms.factor * static_cast<Index>(loop.factor_stride) +
                 way * static_cast<Index>(loop.factor_step);
  }

  typename decltype(summation)::Sums sums{};
  if (has_terms) summation.template add<0>(sums, at.source, at.factor);
  sums = merge_lanes(AddLanes{}, sums, a.team_bits);
  if (!exists || member != 0) return;
  if (a.partials != nullptr) {
    constexpr int count = Tile::rows * Tile::columns;
    auto* const to = static_cast<Wide<T>*>(a.partials) + split * count * a.tiles.value + flat;
    SF_UNROLL
    for (int i = 0; i < count; ++i) to[i * static_cast<Index>(a.tiles.value)] = sums[i];
    return;
  }

  const auto row_step =
      static_cast<Index>((Tile::slides ? a.loops[Loops - 1].digit : a.images).result_step);
  SF_UNROLL
  for (int j = 0; j < Tile::columns; ++j) {
    if (j > 0 && j * apart >= columns) break;
    Result* const to = static_cast<Result*>(a.result) +
                       (at.result + j * apart * static_cast<Index>(a.column.result_step));
    Wide<T>* const own = &sums[j * Tile::rows];
    if (a.bias != nullptr) {
      const Result bias = static_cast<const Result*>(a.bias)[(channel + j * apart) * a.bias_step];
      SF_UNROLL
      for (int i = 0; i < Tile::rows; ++i) own[i] += widen(bias);
    }
    if (a.accumulate) {
      SF_UNROLL
      for (int i = 0; i < Tile::rows; ++i)
        own[i] += widen(to[least<Index>(i, rows - 1) * row_step]);
    }
    SF_UNROLL
    for (int i = 0; i < Tile::rows; ++i) {
      if (i == 0 || i < rows) store_pack(to + i * row_step, narrow<Result, 1>({own[i]}));
    }
  }
}

}  // namespace sf
