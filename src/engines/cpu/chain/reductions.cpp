// Sums, moments and maxima of a tile, along its rows or down its columns.
#include "engines/cpu/chain/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/chain/reductions.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/chain/streams.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<double> wide;
using Doubles = hn::Vec<hn::ScalableTag<double>>;
constexpr int64_t ways = 4;  // Each addition waits for the one before it.

/// Each of these takes vectors, and then gives what it has to one row, or to a vector of columns.
template <bool IsMoments>
struct Sum {
  static constexpr hn::ScalableTag<double> d{};

  static HWY_INLINE Sum of_row(const Sums& to, int64_t at) {
    return {hn::Set(d, IsMoments ? to.origins[at] : 0), hn::Zero(d), hn::Zero(d)};
  }
  static HWY_INLINE Sum of_columns(const Sums& to, int64_t at, auto... count) {
    return {IsMoments ? load(d, to.origins + at, count...) : hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  }

  HWY_INLINE void take(Doubles values) {
    if constexpr (IsMoments) {
      values = values - neutral;
      squares = hn::MulAdd(values, values, squares);
    }
    sum = sum + values;
  }
  HWY_INLINE void merge(const Sum& other) {
    sum = sum + other.sum;
    squares = squares + other.squares;
  }

  HWY_INLINE void give_row(const Sums& to, int64_t at) const {
    to.of[0][at] += hn::GetLane(hn::SumOfLanes(d, sum));
    if constexpr (IsMoments) to.of[1][at] += hn::GetLane(hn::SumOfLanes(d, squares));
  }
  HWY_INLINE void give_columns(const Sums& to, int64_t at, auto... count) const {
    add_to(to.of[0] + at, sum, count...);
    if constexpr (IsMoments) add_to(to.of[1] + at, squares, count...);
  }

  Doubles neutral;
  Doubles sum;
  Doubles squares;
};

template <class T>
struct Largest {
  static constexpr hn::ScalableTag<T> d{};
  using Vector = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE Largest of_row(const Sums& /*to*/, int64_t /*at*/) {
    const Vector lowest = hn::Neg(hn::Inf(d));
    return {lowest, lowest, hn::Eq(lowest, lowest)};
  }
  static HWY_INLINE Largest of_columns(const Sums& to, int64_t at, auto... count) {
    Largest largest = of_row(to, at);
    largest.take(load(d, to.of[0] + at, count...));
    return largest;
  }

  HWY_INLINE void take(Vector values) { merge({neutral, values, hn::Eq(values, values)}); }
  HWY_INLINE void merge(const Largest& other) {
    best = hn::Max(best, other.best);
    is_number = hn::And(is_number, other.is_number);
  }

  HWY_INLINE void give_row(const Sums& to, int64_t at) const {
    const double found = hn::GetLane(hn::MaxOfLanes(d, best));
    // The first argument stays if it is NaN.
    to.of[0][at] = hn::AllTrue(d, is_number) ? std::max(to.of[0][at], found) : NAN;
  }
  HWY_INLINE void give_columns(const Sums& to, int64_t at, auto... count) const {
    store(d, hn::IfThenElse(is_number, best, hn::NaN(d)), to.of[0] + at, count...);
  }

  Vector neutral;
  Vector best;
  hn::Mask<hn::ScalableTag<T>> is_number;
};

template <class D, class W>
HWY_INLINE hn::Vec<D> load_as(D d, const W* from, auto... count) {
  if constexpr (std::is_same_v<Wide<W>, hn::TFromD<D>>)
    return load(d, from, count...);
  else
    return hn::PromoteTo(d, load(hn::Rebind<Wide<W>, D>{}, from, count...));
}

template <class W, class Total>
void along_rows(Arguments from, const Sums& given, TileShape shape) {
  constexpr auto d = Total::d;
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(d));
  const Sums to = given;
  const int64_t pitch = from[0].pitch;
  const W* values = static_cast<const W*>(from[0].data);
  if (to.row_step == 0 && pitch == shape.columns) shape = {1, shape.rows * shape.columns};
  for (int64_t r = 0; to.is_first && r <= (shape.rows - 1) * to.row_step; ++r)
    to.origins[r] = static_cast<Wide<W>>(values[r * pitch]);
  const int64_t ahead = distance_ahead<W>(from[0], shape);
  const int64_t tail = shape.columns % width;
  const auto is_in_tail = hn::FirstN(d, static_cast<std::size_t>(tail));
  const int64_t together = to.row_step == 0 ? shape.rows : 1;
  const int64_t body = shape.columns - shape.columns % (ways * width);
  for (int64_t first = 0; first < shape.rows; first += together, values += together * pitch) {
    Total total = Total::of_row(to, first);
    if (body > 0) {
      Total parts[ways]{total, total, total, total};
      for (int64_t r = 0; r < together; ++r) {
        for (const W *at = values + r * pitch, *end = at + body; at != end; at += ways * width) {
          prefetch_lines<ways * width>(at, ahead);
#pragma GCC unroll 4
          for (int64_t i = 0; i < ways; ++i) parts[i].take(load_as(d, at + i * width));
        }
      }
      parts[0].merge(parts[1]);
      parts[2].merge(parts[3]);
      parts[0].merge(parts[2]);
      total = parts[0];
    }
    for (int64_t r = 0; r < together; ++r) {
      const W* at = values + r * pitch + body;
      for (const W* end = values + r * pitch + shape.columns - tail; at != end; at += width)
        total.take(load_as(d, at));
      if (tail > 0) total.take(hn::IfThenElse(is_in_tail, load_as(d, at, tail), total.neutral));
    }
    total.give_row(to, first);
  }
}

template <class W, class Total>
void down_columns(Arguments from, const Sums& given, TileShape shape) {
  const Sums to = given;
  const int64_t pitch = from[0].pitch;
  const W* const values = static_cast<const W*>(from[0].data);
  for (int64_t i = 0; to.is_first && i < shape.columns; ++i)
    to.origins[i] = static_cast<Wide<W>>(values[i]);
  const auto take = [&]<int64_t Vectors>(Range rows, int64_t column, auto... count) HWY_ATTR {
    Total totals[Vectors];
#pragma GCC unroll 4
    for (int64_t i = 0; i < Vectors; ++i)
      totals[i] = Total::of_columns(to, column + i * lanes<double>, count...);
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      const W* const at = values + r * pitch + column;
      prefetch_band<Vectors * lanes<double>>(at, pitch);
#pragma GCC unroll 4
      for (int64_t i = 0; i < Vectors; ++i)
        totals[i].take(load_as(wide, at + i * lanes<double>, count...));
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < Vectors; ++i)
      totals[i].give_columns(to, column + i * lanes<double>, count...);
  };
  for_each_strip<lanes<double>>(shape, take);
}

template <class W>
SumLoop loop_for(const Chain& chain, bool is_along) {
  if (chain.moments) return is_along ? along_rows<W, Sum<true>> : down_columns<W, Sum<true>>;
  if (chain.reducer == Reducer::max)
    return is_along ? along_rows<W, Largest<Wide<W>>> : down_columns<W, Largest<double>>;
  return is_along ? along_rows<W, Sum<false>> : down_columns<W, Sum<false>>;
}

}  // namespace

void add_doubles(const double* from, int64_t count, double* to) {
  int64_t i = 0;
  for (; i + lanes<double> <= count; i += lanes<double>) add_to(to + i, load(wide, from + i));
  for (; i < count; ++i) to[i] += from[i];
}

SumLoop reduction_for(const Chain& chain, DType terms, bool is_along) {
  if (terms == DType::bf16) return loop_for<BFloat>(chain, is_along);
  return (terms == DType::f64 ? loop_for<double> : loop_for<float>)(chain, is_along);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(add_doubles);
HWY_EXPORT(reduction_for);

void add_all(const double* from, int64_t count, double* to) {
  HWY_DYNAMIC_DISPATCH(add_doubles)(from, count, to);
}

SumLoop reduction_loop(const Chain& chain, DType terms, bool along_rows) {
  return HWY_DYNAMIC_DISPATCH(reduction_for)(chain, terms, along_rows);
}

}  // namespace sailfin::impl::cpu
#endif
