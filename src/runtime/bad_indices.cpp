#include "runtime/bad_indices.hpp"

#include <sys/mman.h>

#include <bit>
#include <new>

#include "core/error.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::impl {
namespace {

// CUDA and HIP agree on these. Null is the legacy stream too.
constexpr std::uintptr_t legacy_stream = 1;
constexpr std::uintptr_t per_thread_stream = 2;

/// Never zero.
std::uintptr_t identity_of(void* stream) {
  thread_local const char this_thread = 0;
  const auto handle = std::bit_cast<std::uintptr_t>(stream);
  if (handle == per_thread_stream) return std::bit_cast<std::uintptr_t>(&this_thread);
  return handle == 0 ? legacy_stream : handle;
}

}  // namespace

BadIndices::~BadIndices() {
  if (Slots* slots = slots_) munmap(slots, sizeof(Slots));
}

void BadIndices::prepare() {
  const std::scoped_lock lock{mutex_};
  if (slots_ != nullptr) return;
  // The driver's own memory would go with a reset of the device, and a private page may be
  // exchanged for a copy after a fork.
  void* page =
      mmap(nullptr, sizeof(Slots), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc{};
  auto* slots = new (page) Slots{};
  try {
    on_device_ = static_cast<std::int64_t*>(gpu_.map_host_memory(page, sizeof(Slots)));
  } catch (...) {
    munmap(page, sizeof(Slots));
    throw;
  }
  slots_ = slots;
}

void* BadIndices::slot_for(void* stream) {
  if (gpu_.is_capturing(stream)) return on_device_;
  const std::uintptr_t own = identity_of(stream);
  for (std::size_t i = 1; i < slot_count; ++i) {
    std::uintptr_t owner = streams_[i];
    if ((owner == 0 && streams_[i].compare_exchange_strong(owner, own)) || owner == own)
      return on_device_ + i;
  }
  return on_device_;
}

template <class Visit>
void BadIndices::for_each_slot(void* stream, bool of_every_stream, Visit visit) {
  Slots* const slots = slots_;
  if (slots == nullptr) return;
  visit(slots->front());
  const std::uintptr_t own = identity_of(stream);
  for (std::size_t i = 1; i < slot_count && streams_[i] != 0; ++i) {
    if (of_every_stream || streams_[i] == own) visit((*slots)[i]);
  }
}

void BadIndices::wait_and_report(void* stream) {
  // A wait for the legacy stream is one for the streams that are ordered with it.
  report(stream, identity_of(stream) == legacy_stream);
}

void BadIndices::report_if_found(void* stream) {
  bool is_found = false;
  for_each_slot(stream, false, [&](const auto& slot) { is_found = is_found || slot != 0; });
  if (is_found && !gpu_.is_capturing(stream)) report(stream, false);
}

void BadIndices::report(void* stream, bool of_every_stream) {
  // A kernel that was still running would fill its slot again.
  gpu_.synchronize(stream);
  std::int64_t index = 0;
  for_each_slot(stream, of_every_stream, [&](auto& slot) {
    if (slot != 0 && index == 0) index = slot.exchange(0);
  });
  if (index != 0)
    reject("unpooling: an earlier run on {} met the index {}, which is out of range",
           gpu_.info().name, index);
}

}  // namespace sailfin::impl
