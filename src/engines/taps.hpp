// Along one axis of a resize or a padding: which elements of x each one of y reads, and the other
// way round. The CPU engine and the GPU's kernels both compile this, so it has no standard headers.
#pragma once

#include "scalars.hpp"

namespace sf {

/// Stands for an element that x lacks.
constexpr int no_source = -1;

template <class T>
constexpr T clamped(T x, T low, T high) {
  return x < low ? low : (high < x ? high : x);
}

// ---- Padding ----

/// The elements of y that copy one of x: a run of them, and a second that is its mirror image.
template <class Index>
struct Copies {
  constexpr Index operator[](Index k) const {
    return k < unmirrored ? first + k * step : mirrored + (k - unmirrored) * step;
  }

  Index count = 0;
  Index unmirrored = 0;
  Index first = 0;
  Index mirrored = 0;
  Index step = 1;
};

struct PadMap {
  enum Border : i32 { constant, reflect, replicate, circular };

  static constexpr PadMap copying(i64 extent) { return {.output = extent, .kept = extent}; }

  template <class Index>
  [[nodiscard]] constexpr Index source(Index at) const {
    const auto count = static_cast<Index>(kept);
    Index i = at - static_cast<Index>(origin);
    if (i < 0 || i >= count) {
      if (border == constant) return no_source;
      i = border == replicate ? clamped<Index>(i, 0, count - 1) : wrapped(i);
      if (i >= count) i = static_cast<Index>(period) - i;
    }
    return static_cast<Index>(first) + i;
  }

  /// Not for a constant border.
  template <class Index>
  [[nodiscard]] constexpr Copies<Index> copies(Index of) const {
    const Index i = of - static_cast<Index>(first);
    const auto last = static_cast<Index>(kept - 1);
    const auto end = static_cast<Index>(output);
    const Index own = static_cast<Index>(origin) + i;
    if (i >= static_cast<Index>(margin) && i <= last - static_cast<Index>(margin))
      return {1, 1, own};
    if (i < 0 || i > last) return {};
    if (border == replicate) {
      const Index low = i == 0 ? 0 : clamped<Index>(own, 0, end);
      const Index high = i == last ? end : clamped<Index>(own + 1, 0, end);
      return {high - low, high - low, low};
    }
    const auto step = static_cast<Index>(period);
    const auto count_from = [&](Index start) -> Index {
      const Index rest = end - start;
      return rest <= step ? rest > 0 : (rest - 1) / step + 1;
    };
    const Index start = wrapped(own);
    const Index count = count_from(start);
    if (border == circular || i == 0 || i == last) return {count, count, start, 0, step};
    const Index mirrored = wrapped(own - 2 * i);
    return {count + count_from(mirrored), count, start, mirrored, step};
  }

  /// Seldom divides.
  template <class Index>
  [[nodiscard]] constexpr Index wrapped(Index i) const {
    const auto by = static_cast<Index>(period);
    if (i < -by || i >= 2 * by) i %= by;
    return i < 0 ? i + by : (i >= by ? i - by : i);
  }

  i64 output = 1;
  i64 first = 0;   ///< The border is made from x's elements from this one on,
  i64 kept = 1;    ///< this many.
  i64 origin = 0;  ///< Where the first of them lies in y.
  i64 period = 1;  ///< Of a reflected or circular border.
  i64 margin = 0;  ///< Further from both ends, each has just one copy.
  Border border = constant;
};

// ---- Resize ----

/// Neighbouring elements.
struct alignas(8) Span {
  [[nodiscard]] constexpr i32 end() const { return first + count; }

  i32 first;
  i32 count;
};

/// Where an element of y lies in x. It has a factor for each rounding that some convention makes.
template <class Real>
struct Placement {
  constexpr Real operator()(Real i) const {
    return (i + shift) * stretch * multiplier / divisor + offset;
  }

  Real shift = 0;
  Real stretch = 1;
  Real multiplier = 1;
  Real divisor = 1;
  Real offset = 0;
};

struct ResizeMap {
  enum Filter : i32 { copy, nearest, linear, cubic };
  enum Arithmetic : i32 { in_f32, in_f64_then_f32, in_f64 };

  static constexpr ResizeMap copying(i64 extent) { return {.input = extent, .output = extent}; }

  /// For nearest.
  template <class Index>
  [[nodiscard]] constexpr Index source(Index at) const {
    if (filter == copy) return at;
    const float place = f32_position(static_cast<i32>(at));
    const auto last = static_cast<i32>(input - 1);
    if (crops && (place < 0 || place > static_cast<float>(last))) return no_source;
    const float inside = clamped(place, 0.0F, static_cast<float>(last));
    const auto below = static_cast<i32>(inside);
    return clamped(below + (inside - static_cast<float>(below) > rounds_up_above ? 1 : 0), 0, last);
  }

  /// The elements of x that one of y reads. Some may have a weight of zero.
  [[nodiscard]] constexpr Span taps(i32 at) const {
    if (filter == copy) return {at, 1};
    const double place = position(at);
    const auto size = static_cast<double>(input);
    if (crops && (place < 0 || place > size - 1))
      return {place < 0 ? 0 : static_cast<i32>(input), 0};
    if (filter == nearest) return {source(at), 1};
    const double centre = bounded(place);
    const double base = widening == 1 ? floored(centre) : centre;
    const double kept = excludes_outside ? 0 : 1;
    const auto first = static_cast<i32>(clamped(base - reach + 1, 0.0, size - kept));
    return {first, static_cast<i32>(clamped(base + reach + 1, kept, size)) - first};
  }

  /// The elements of y that read one of x.
  [[nodiscard]] constexpr Span readers(i32 of) const {
    if (filter == copy) return {of, 1};
    const bool rises = rate >= 0;
    const double middle = (of - origin) * rate;
    const double half = reach * (rises ? rate : -rate);
    const i32 first = search(middle - half,
                             [&](Span span) { return rises ? span.end() > of : span.first <= of; });
    const i32 end = search(middle + half,
                           [&](Span span) { return rises ? span.first > of : span.end() <= of; });
    return {first, end - first};
  }

  /// Of x's element `tap` in y's element `at`, which reads it.
  [[nodiscard]] constexpr double weight(i32 at, i32 tap) const {
    if (filter == copy || filter == nearest) return 1;
    const double centre = bounded(position(at));
    const double low = excludes_outside ? 0 : floored(centre - reach);
    const double high = excludes_outside ? static_cast<double>(input) : floored(centre + reach) + 2;
    const double own = filter_sum(centre, tap == 0 ? low : tap, tap == input - 1 ? high : tap + 1);
    const double all = widening == 1 && !excludes_outside ? 1 : filter_sum(centre, low, high);
    return all == 0 || all == 1 ? own : own / all;
  }

  [[nodiscard]] constexpr float f32_position(i32 at) const {
    const auto i = static_cast<float>(at);
    return arithmetic == in_f32 ? narrow(i) : static_cast<float>(wide(i));
  }
  [[nodiscard]] constexpr double position(i32 at) const {
    return arithmetic == in_f64 ? wide(at) : f32_position(at);
  }
  [[nodiscard]] constexpr double bounded(double place) const {
    return clamped(place, -room, static_cast<double>(input - 1) + room);
  }
  static constexpr double floored(double x) {
    const auto whole = static_cast<double>(static_cast<i64>(x));
    return whole > x ? whole - 1 : whole;
  }

  /// The first of y's elements whose taps pass the test, as all after it do.
  template <class Test>
  [[nodiscard]] constexpr i32 search(double guess, const Test& passes) const {
    const auto near = static_cast<i32>(clamped(guess, 0.0, static_cast<double>(output)));
    i32 low = 0;
    auto high = static_cast<i32>(output);
    for (int round = 0; low < high; ++round) {
      const i32 probe =
          round < 3 ? clamped(near + round - 1, low, high - 1) : low + (high - low) / 2;
      if (passes(taps(probe))) {
        high = probe;
      } else {
        low = probe + 1;
      }
    }
    return low;
  }

  /// The filter, summed over the whole numbers in [low, high), in constant time: each piece is at
  /// most cubic, so its mean follows from the points' mean and variance.
  [[nodiscard]] constexpr double filter_sum(double centre, double low, double high) const {
    if (high - low == 1) return filter_mean((low - centre) * narrowing, 0);
    const int pieces = filter == linear ? 1 : 2;
    double sum = 0;
    for (int piece = -pieces; piece < pieces; ++piece) {
      const double first = clamped(floored(centre + piece * widening) + 1, low, high);
      const double end = clamped(floored(centre + (piece + 1) * widening) + 1, low, high);
      const double count = end - first;
      const double variance = (count * count - 1) * narrowing * narrowing * (1.0 / 12);
      sum += count * filter_mean(((first + end - 1) / 2 - centre) * narrowing, variance);
    }
    return sum;
  }

  [[nodiscard]] constexpr double filter_mean(double distance, double variance) const {
    const double d = distance < 0 ? -distance : distance;
    const double a = cubic_a;
    if (filter == linear) return d < 1 ? 1 - d : 0;
    if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1 + (3 * (a + 2) * d - (a + 3)) * variance;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4 + (3 * d - 5) * variance) : 0;
  }

  i64 input = 1;
  i64 output = 1;
  Filter filter = copy;
  Arithmetic arithmetic = in_f32;
  Placement<float> narrow{};
  float rounds_up_above = 0;  ///< For nearest: a fraction.
  bool crops = false;         ///< A position outside x has no taps.
  bool excludes_outside = false;
  Placement<double> wide{};
  double widening = 1;   ///< Of the filter, by antialiasing,
  double narrowing = 1;  ///< and its inverse.
  double reach = 0.5;    ///< Half the filter's width.
  double room = 0;       ///< How far outside x a position may lie.
  double cubic_a = 0;
  double origin = 0;  ///< The middle of the first element's taps,
  double rate = 1;    ///< and how many of y's elements it takes to move that by one.
};

}  // namespace sf
