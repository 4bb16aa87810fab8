#include "runtime/forks.hpp"

#include <pthread.h>

#include <atomic>
#include <mutex>

namespace sailfin::impl {
namespace {

/// A fork holds it, so that no thread becomes a holder while the fork waits for the others.
constinit std::mutex turnstile;
constinit std::atomic<int> holders = 0;
constinit thread_local bool is_holding = false;

void hold_forks() {
  const std::scoped_lock lock{turnstile};
  ++holders;
  is_holding = true;
}

void release_forks() {
  is_holding = false;
  if (--holders == 0) holders.notify_all();
}

void before_fork() {
  turnstile.lock();
  while (const int count = holders) holders.wait(count);
}

void after_fork() { turnstile.unlock(); }

// At load, since a fork could catch a first use halfway.
[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork, after_fork);

}  // namespace

ForksWait::ForksWait() { hold_forks(); }
ForksWait::~ForksWait() { release_forks(); }

ForksPass::ForksPass() : was_holding_{is_holding} {
  if (was_holding_) release_forks();
}

ForksPass::~ForksPass() {
  if (was_holding_) hold_forks();
}

}  // namespace sailfin::impl
