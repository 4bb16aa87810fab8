#include "runtime/seats.hpp"

#include <sched.h>

namespace sailfin::impl {

void Seats::leave(std::size_t thread) { cores_[thread].store(0, std::memory_order_relaxed); }

#ifdef __linux__

void Seats::take(std::size_t thread) {
  // Every thread reads these lines, so they are written only on a change.
  const int seat = sched_getcpu() + 1;
  if (cores_[thread].load(std::memory_order_relaxed) != seat)
    cores_[thread].store(seat, std::memory_order_relaxed);
}

std::optional<int> Seats::move_if_shared(std::size_t thread, std::size_t threads) {
  take(thread);
  const auto core_of = [&](std::size_t i) { return cores_[i].load(std::memory_order_relaxed) - 1; };
  const int own = core_of(thread);
  bool is_shared = false;
  for (std::size_t i = 0; i < threads; ++i) is_shared |= i != thread && core_of(i) == own;
  cpu_set_t allowed;
  if (!is_shared || own < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return std::nullopt;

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

#else

void Seats::take(std::size_t /*thread*/) {}

std::optional<int> Seats::move_if_shared(std::size_t /*thread*/, std::size_t /*threads*/) {
  return std::nullopt;
}

#endif

}  // namespace sailfin::impl
