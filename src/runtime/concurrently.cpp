#include "runtime/concurrently.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace sailfin::impl {

void concurrently(std::size_t count, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) job(index);
    } catch (...) {
      next = count;
      throw;
    }
  };
  const std::size_t threads = std::min<std::size_t>(count, std::thread::hardware_concurrency());
  // The default policy defers the work when no thread can be started.
  std::vector<std::future<void>> workers;
  while (workers.size() + 1 < threads) workers.push_back(std::async(work));
  work();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace sailfin::impl
