#include "reliability/counted_heap.hpp"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::int64_t> bytes_held;
std::atomic<std::int64_t> peak;
thread_local std::int64_t successes_left = -1;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (successes_left >= 0 && successes_left-- == 0) return nullptr;
  void* data = std::malloc(bytes == 0 ? 1 : bytes);
  bytes_held += static_cast<std::int64_t>(malloc_usable_size(data));
  if (bytes_held > peak) peak = bytes_held.load();
  return data;
}

void* operator new(std::size_t bytes) {
  void* data = operator new(bytes, std::nothrow);
  if (data == nullptr) throw std::bad_alloc{};
  return data;
}

void operator delete(void* data) noexcept {
  bytes_held -= static_cast<std::int64_t>(malloc_usable_size(data));
  std::free(data);
}

void operator delete(void* data, std::size_t /*bytes*/) noexcept { operator delete(data); }

namespace sailfin::testing {

std::int64_t heap_bytes_held() { return bytes_held; }
std::int64_t take_heap_peak() { return peak.exchange(bytes_held); }

FailingAllocation::FailingAllocation(std::int64_t successes) { successes_left = successes; }
FailingAllocation::~FailingAllocation() { successes_left = -1; }
bool FailingAllocation::has_happened() const { return successes_left < 0; }

}  // namespace sailfin::testing
