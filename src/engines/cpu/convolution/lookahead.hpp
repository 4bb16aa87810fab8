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

  /// Adds `count` stretches of memory, `step` bytes apart, while there is room.
  void add(const std::byte* first, int64_t bytes, int64_t count, int64_t step) {
    constexpr int64_t line = ScratchLayout::line_bytes;
    if (step == bytes) bytes *= std::exchange(count, 1);
    for (int64_t i = 0; i < count && end_ < most_lines; ++i) {
      const std::byte* const start = first + i * step;
      const auto skew = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(start) % line);
      const int64_t lines = std::min(ceil_div(skew + bytes, line), most_lines - end_);
      for (int64_t j = 0; j < lines; ++j) room_[end_++] = start + std::min(j * line, bytes - 1);
    }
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

 private:
  const std::byte** room_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t each_ = 0;
};

}  // namespace sailfin::impl::cpu
