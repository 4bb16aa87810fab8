// Asks for memory that the next copy will read, a little at a time between multiplications.
#pragma once

#include <algorithm>

#include "engines/cpu/convolution/layer.hpp"

namespace sailfin::impl::cpu {

class Lookahead {
 public:
  static constexpr int64_t most_lines = 8192;

  explicit Lookahead(const std::byte** room) : room_{room} {}

  void clear() { next_ = end_ = 0; }
  [[nodiscard]] bool is_empty() const { return next_ == end_; }

  /// Adds `count` stretches of memory, `step` bytes apart, while there is room.
  void add(const std::byte* first, int64_t bytes, int64_t count, int64_t step) {
    constexpr int64_t line = ScratchLayout::line_bytes;
    if (step == bytes) bytes *= std::exchange(count, 1);
    const std::byte** to = room_ + end_;
    const std::byte** const full = room_ + most_lines;
    for (int64_t i = 0; i < count && to < full; ++i) {
      const std::byte* const start = first + i * step;
      const auto skew = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(start) % line);
      const int64_t reach = std::min(bytes, (full - to) * line - skew);
      *to++ = start;
#pragma GCC unroll 4
      for (int64_t at = line - skew; at < reach; at += line) *to++ = start + at;
    }
    end_ = to - room_;
  }

  void spread_over(int64_t steps) { each_ = ceil_div(end_, std::max<int64_t>(steps, 1)); }

  /// The next few, for the caller to request.
  std::pair<const std::byte* const*, int64_t> take(int64_t most) {
    const int64_t count = std::min(most, end_ - next_);
    return {room_ + std::exchange(next_, next_ + count), count};
  }

  static void request(const std::byte* line) {
    constexpr int second_level = 2;
    __builtin_prefetch(line, 0, second_level);
  }

  void step() {
    if (next_ == end_) return;
    const auto [lines, count] = take(each_);
    for (int64_t i = 0; i < count; ++i) request(lines[i]);
  }

  /// One step's lines, for a loop to request evenly: a burst would fill the core's few buffers for
  /// misses, and stall it.
  class Trickle {
   public:
    /// There are at most as many lines as turns.
    Trickle(const std::byte* const* lines, int64_t count, int64_t turns)
        : lines_{lines},
          pace_{count == 0 ? 0
                           : static_cast<std::uint32_t>(count << fraction_bits) /
                                 static_cast<std::uint32_t>(turns)} {}

    [[nodiscard]] bool is_empty() const { return pace_ == 0; }
    void turn() { request(lines_[std::exchange(at_, at_ + pace_) >> fraction_bits]); }

   private:
    static constexpr int fraction_bits = 16;
    const std::byte* const* lines_;
    int64_t pace_;
    int64_t at_ = 0;
  };

  Trickle step_over(int64_t turns) {
    const auto [lines, count] = take(each_);
    const int64_t excess = std::max<int64_t>(count - turns, 0);
    for (int64_t i = 0; i < excess; ++i) request(lines[i]);
    return {lines + excess, count - excess, turns};
  }

 private:
  const std::byte** room_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t each_ = 0;
};

}  // namespace sailfin::impl::cpu
