#include "runtime/seats.hpp"

#include <sched.h>

namespace sailfin::impl {

void Seats::leave(std::size_t thread) { cores_[thread].store(0, std::memory_order_relaxed); }

bool Seats::is_shared(std::size_t thread, std::size_t threads) const {
  const int own = core_of(thread);
  for (std::size_t other = 0; own >= 0 && other < threads; ++other) {
    if (other != thread && core_of(other) == own) return true;
  }
  return false;
}

void Seats::take(std::size_t thread) {
  // Every thread reads these lines, so they are written only on a change.
  const int seat = sched_getcpu() + 1;
  if (cores_[thread].load(std::memory_order_relaxed) != seat)
    cores_[thread].store(seat, std::memory_order_relaxed);
}

std::optional<int> Seats::move(std::size_t thread, std::size_t threads) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::nullopt;
  cpu_set_t vacant = allowed;
  for (std::size_t i = 0; i < threads; ++i) {
    if (const int core = core_of(i); core >= 0) CPU_CLR(core, &vacant);
  }
  if (CPU_COUNT(&vacant) == 0) return std::nullopt;
  // Otherwise the thread that stays would see the same, and leave too.
  leave(thread);
  if (sched_setaffinity(0, sizeof vacant, &vacant) != 0) return std::nullopt;
  take(thread);
  const int moved_to = core_of(thread);
  sched_setaffinity(0, sizeof allowed, &allowed);
  return moved_to;
}

}  // namespace sailfin::impl
