// The operand loaders of tiled.cu. copy(stage, part, parts) starts a part of this thread's copies
// for a step of K, and advance() goes to the next step.
#pragma once

#include "convolution/tiled/pipeline.cuh"

namespace sf {

/// A window of an Im2col, or a tap within any window. One of each add up to a read. Bounds is an
/// unsigned type that holds the guards.
template <class Bounds>
struct Spot {
  static constexpr Bounds no_tap = Bounds{1} << (8 * sizeof(Bounds) - 1);

  u32 offset;
  Bounds bounds;

  static SF_DEVICE Spot of_window(const Im2col& windows, const StreamPlace& corner, bool exists) {
    Spot spot{corner.image * windows.tensor.image_step, static_cast<Bounds>(windows.guards)};
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Im2colAxis& axis = windows.axes[i];
      const auto clamped = [&](int n) { return least(most(n, 0), axis.span); };
      const int first = clamped(-corner.at[i]);
      const int end = i > 0 || exists ? clamped(windows.tensor.extents[i] - corner.at[i]) : 0;
      spot.offset += corner.at[i] * windows.tensor.steps[i];
      spot.bounds += (first - 1) * static_cast<Bounds>(axis.before_unit) -
                     end * static_cast<Bounds>(axis.beyond_unit);
    }
    return spot;
  }

  static SF_DEVICE Spot of_tap(const Im2col& windows, const Array<int, 3>& tap, int granule) {
    Spot spot{static_cast<u32>(granule), 0};
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      spot.offset += tap[i] * windows.axes[i].tap_step;
      spot.bounds += tap[i] * static_cast<Bounds>(windows.axes[i].tap_bounds);
    }
    return spot;
  }

  SF_DEVICE bool holds(const Im2col& windows, const Spot& tap) const {
    return ((bounds + tap.bounds) & (static_cast<Bounds>(windows.guards) | no_tap)) == 0;
  }
};

SF_DEVICE const char* granule_at(const void* tensor, u32 offset) {
  return static_cast<const char*>(tensor) + u64{offset} * granule_bytes;
}

/// For fprop and dgrad, where K runs over a phase's taps and each one's granules. A thread copies
/// the same granule of the step from several pixels and several columns of the weights.
template <class Tile, class Bounds>
class PixelLoader {
  static constexpr int step_granules = Tile::step_bytes / granule_bytes;
  static constexpr int lines = Tile::threads / step_granules;
  static constexpr int own_pixels = Tile::rows / lines;
  static constexpr int own_columns = most(Tile::columns / lines, 1);

 public:
  SF_DEVICE explicit PixelLoader(const TiledPixelArguments& a) : a_{a} {}

  SF_DEVICE void start(const Item& item, const Phase& phase) {
    const TiledPixelArguments& a = a_;
    const PixelProblem& p = a.problem;
    const int all = phase.taps[0].count * phase.taps[1].count * phase.taps[2].count *
                    static_cast<int>(a.granules.value);
    const int each = divide_up(steps_for(all), p.splits) * step_granules;
    const int begin = least(item.split * each, all);
    next_ = begin + in_line();
    end_ = least(begin + each, all);
    steps_ = steps_for(end_ - begin);

    const int first_granule = item.group * p.group_depth / granule<typename Tile::T>;
    granules_ = a.windows.tensor.channels - first_granule;
    pixels_ = made_together<own_pixels, step_granules>([&](int i) {
      StreamPlace corner =
          StreamPlace{p.stream, item.first_row + line() + i * lines}.corner(p.stream);
      SF_UNROLL
      for (int axis = 0; axis < 3; ++axis) corner.at[axis] += phase.taps[axis].first_offset;
      auto spot = Spot<Bounds>::of_window(a.windows, corner, corner.image < p.images);
      spot.offset += first_granule;
      return spot;
    });
    const int column = item.column + Tile::column_in_line(line());
    columns_ = a.weight_lines - column;
    first_weight_ = (item.group * a.weight_lines + column) * a.weight_line_step;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      first_weight_ += phase.taps[i].first_tap * a.weight_tap_step;
      tap_counts_[i] = a.tap_counts[i][phase.taps[i].count % 2];
    }
    advance();
  }

  /// Of the item's split.
  SF_DEVICE int steps() const { return steps_; }

  SF_DEVICE void advance() {
    int rest = next_;
    const int granule = peel(rest, a_.granules);
    Array<int, 3> tap;
    tap[2] = peel(rest, tap_counts_[2]);
    tap[1] = peel(rest, tap_counts_[1]);
    tap[0] = rest;
    const bool exists = next_ < end_ && granule < granules_;
    tap_ = Spot<Bounds>::of_tap(a_.windows, tap, granule);
    if (!exists) tap_.bounds = Spot<Bounds>::no_tap;
    int flat_tap = 0;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) flat_tap += tap[i] * a_.problem.axes[i].tap_step;
    weight_ = first_weight_ + flat_tap * a_.weight_tap_step + granule;
    wanted_columns_ = exists ? columns_ : 0;
    next_ += step_granules;
  }

  SF_DEVICE void copy(char* stage, int part, int parts) const {
    // Both operands' lines have one width, and so one swizzle.
    char* const to = stage + Tile::Left::at(line(), in_line() * granule_bytes);
    SF_UNROLL
    for (int i = 0; i < own_pixels + own_columns; ++i) {
      if (i * parts / (own_pixels + own_columns) != part) continue;
      char* const own = to + i * lines * Tile::step_bytes;
      if (i < own_pixels) {
        start_copy_or_clear(own, granule_at(a_.source, pixels_[i].offset + tap_.offset),
                            pixels_[i].holds(a_.windows, tap_));
      } else if (Tile::columns >= lines || line() < Tile::columns) {
        const int column = Tile::column_in_line((i - own_pixels) * lines);
        start_copy_or_clear(own, granule_at(a_.weights, weight_ + column * a_.weight_line_step),
                            column < wanted_columns_);
      }
    }
  }

 private:
  static SF_DEVICE int line() { return static_cast<int>(thread_index() / step_granules); }
  static SF_DEVICE int in_line() { return static_cast<int>(thread_index() % step_granules); }
  static SF_DEVICE int steps_for(u32 granules) {
    return static_cast<int>((granules + step_granules - 1) / step_granules);
  }

  const TiledPixelArguments& a_;
  int steps_;
  int next_;  ///< A granule of K, as is the next.
  int end_;
  int granules_;  ///< That the source has, from the group's first.
  int columns_;   ///< That the weights have, from this thread's first.
  u32 first_weight_;
  Array<Divider, 3> tap_counts_;
  Array<Spot<Bounds>, own_pixels> pixels_;
  // Of the step.
  int wanted_columns_;
  Spot<Bounds> tap_;
  u32 weight_;
};

/// For wgrad, where K runs over pixels. Neighbouring lanes copy whole lines from the same pixels,
/// and take turns to find them, so that each divides only once in several steps.
template <class Tile, class Bounds>
class WgradLoader {
  using T = typename Tile::T;
  static constexpr int sharers = most(Tile::threads / Tile::depth, 8);
  static constexpr int lines = Tile::threads / sharers;
  static constexpr int span = sharers * granule<T>;
  static constexpr int own_pixels = Tile::depth / lines;
  static constexpr int own_taps = Tile::rows / span;
  static constexpr int own_filters = most(Tile::columns / span, 1);

 public:
  SF_DEVICE WgradLoader(const TiledWgradArguments& a, int group, int first_row, int first_column,
                        int begin, int end)
      : a_{a}, next_{begin + line() + sharer() * lines}, end_{end} {
    // Rows that do not exist read what does: their sums go nowhere.
    SF_UNROLL
    for (int i = 0; i < own_taps; ++i) {
      int rest = (first_row + i * span) / granule<T> + sharer();
      const int channel = group * a.group_channels / granule<T> + peel(rest, a.granules);
      Array<int, 3> tap;
      SF_UNROLL
      for (int axis = 2; axis >= 0; --axis) tap[axis] = peel(rest, a.window[axis]);
      taps_[i] =
          Spot<Bounds>::of_tap(a.windows, tap, least(channel, a.windows.tensor.channels - 1));
    }
    filter_ = (group * a.group_filters + first_column) / granule<T> + sharer();
    advance();
  }

  SF_DEVICE void advance() {
    turn_ = (turn_ + own_pixels) % sharers;
    if (turn_ != 0) return;
    // The index is zero. It stops the compiler from keeping thirty arguments in registers.
    const TiledWgradArguments& a = (&a_)[next_ >> 31];
    const StreamPlace place{a.stream, next_};
    const bool exists = next_ < end_;
    window_ = Spot<Bounds>::of_window(a.windows, place.corner(a.stream), exists);
    u32 offset = place.image * a.y_layout.image_step;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) offset += place.at[i] * a.y_layout.steps[i];
    y_offset_ = exists ? offset : no_pixel;
    next_ += sharers * lines;
  }

  SF_DEVICE void copy(char* stage, int part, int parts) const {
    char* const right = stage + Tile::left_bytes;
    const u32 left_place = Tile::Left::at(line(), sharer() * granule_bytes);
    const u32 right_place = Tile::Right::at(line(), sharer() * granule_bytes);
    SF_UNROLL
    for (int pixel = 0; pixel < own_pixels; ++pixel) {
      if (2 * pixel * parts / (2 * own_pixels) == part) {
        const Spot<Bounds> window{from_neighbour<sharers>(window_.offset, turn_ + pixel),
                                  from_neighbour<sharers>(window_.bounds, turn_ + pixel)};
        SF_UNROLL
        for (int i = 0; i < own_taps; ++i) {
          start_copy_or_clear(
              Tile::Left::moved(stage, left_place, pixel * lines, i * span * sizeof(T)),
              granule_at(a_.x, window.offset + taps_[i].offset),
              window.holds(a_.windows, taps_[i]));
        }
      }
      if ((2 * pixel + 1) * parts / (2 * own_pixels) != part) continue;
      const u32 offset = from_neighbour<sharers>(y_offset_, turn_ + pixel);
      if (Tile::columns < span && sharer() * granule<T> >= Tile::columns) continue;
      SF_UNROLL
      for (int i = 0; i < own_filters; ++i) {
        start_copy_or_clear(
            Tile::Right::moved(right, right_place, pixel * lines, i * span * sizeof(T)),
            granule_at(a_.y, offset + filter_) + i * span * sizeof(T),
            (offset != no_pixel) & (filter_ + i * sharers < a_.y_layout.channels));
      }
    }
  }

 private:
  static constexpr u32 no_pixel = ~0U;

  static SF_DEVICE int line() { return static_cast<int>(thread_index() / sharers); }
  static SF_DEVICE int sharer() { return static_cast<int>(thread_index() % sharers); }

  const TiledWgradArguments& a_;
  int next_;
  int end_;
  int filter_;  ///< In granules.
  Array<Spot<Bounds>, own_taps> taps_;
  u32 turn_ = sharers - own_pixels;  ///< The sharer that has found the step's first pixel.
  // Of the pixel that this lane has found.
  Spot<Bounds> window_{};
  u32 y_offset_ = 0;
};

}  // namespace sf
