#include "engines/cpu/matrix/lookahead.hpp"

#include <algorithm>
#include <utility>

#include "core/integers.hpp"

namespace sailfin::impl::cpu::matrix {

Lookahead::Walk::Walk(const Nest& given) : nest{given} {
  std::ranges::sort(nest.loops, {}, &Nest::Loop::step);
  if (nest.first == nullptr) return;
  int64_t bytes = 1;
  left = 1;
  for (Nest::Loop& loop : nest.loops) {
    if (loop.step >= 0 && loop.step <= bytes + line_bytes)
      bytes += (std::exchange(loop.count, 1) - 1) * loop.step;
    left *= loop.count;
  }
  run = ceil_div(bytes, line_bytes);
  left *= run;
}

const std::byte** Lookahead::Walk::list(int64_t wanted, const std::byte** to) {
  wanted = std::min(wanted, left);
  left -= wanted;
  while (wanted > 0) {
    const int64_t count = std::min(wanted, run - line);
    const std::byte* const first = nest.first + line * line_bytes;
    for (int64_t i = 0; i < count; ++i) *to++ = first + i * line_bytes;
    wanted -= count;
    line += count;
    if (line < run) break;
    line = 0;
    for (std::size_t i = 0; i < done.size(); ++i) {
      if (++done[i] < nest.loops[i].count) {
        nest.first += nest.loops[i].step;
        break;
      }
      nest.first -= (std::exchange(done[i], 0) - 1) * nest.loops[i].step;
    }
  }
  return to;
}

void Lookahead::start(const Nest& first, const Nest& second, int64_t products) {
  walks_ = {Walk{first}, Walk{second}};
  share_ = std::min(ceil_div(walks_[0].left + walks_[1].left, products), std::ssize(lines_));
}

std::span<const std::byte* const> Lookahead::next(std::size_t steps) {
  const int64_t wanted = std::min(share_, most_in_step * static_cast<int64_t>(steps));
  const std::byte** end = lines_.data();
  for (Walk& walk : walks_) end = walk.list(wanted - (end - lines_.data()), end);
  return {lines_.data(), end};
}

}  // namespace sailfin::impl::cpu::matrix
