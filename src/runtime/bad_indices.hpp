// How a kernel tells the host of an index out of range, with no copy and no wait: it writes the
// index to host memory that the device can reach. Each stream has a slot, so that the error goes
// to whoever caused it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace sailfin::impl {

class Gpu;

/// Thread-safe. It belongs to the device, since a captured CUDA graph outlives its plan.
class BadIndices {
 public:
  static constexpr std::size_t slot_count = 512;

  explicit BadIndices(Gpu& gpu) : gpu_{gpu} {}
  BadIndices(const BadIndices&) = delete;
  BadIndices& operator=(const BadIndices&) = delete;
  ~BadIndices();

  /// While planning, before any slot is asked for.
  void prepare();

  /// The device's address of an i64, for a launch. Neither allocates nor locks.
  [[nodiscard]] void* slot_for(void* stream);

  /// Waits for the stream, then throws for an index that it met. Each is reported once.
  void wait_and_report(void* stream);
  /// The same, but only if a kernel has found one already.
  void report_if_found(void* stream);

 private:
  /// Zero means none, since that index is always in range.
  using Slots = std::array<std::atomic<std::int64_t>, slot_count>;

  /// Calls `visit` with the slot that all streams share, and with this one's, or with every one.
  template <class Visit>
  void for_each_slot(void* stream, bool of_every_stream, Visit visit);
  void report(void* stream, bool of_every_stream);

  Gpu& gpu_;
  std::mutex mutex_;  ///< For preparing.
  std::atomic<Slots*> slots_ = nullptr;
  std::int64_t* on_device_ = nullptr;
  /// Whose each slot is, filled in order. The first is shared: by captured launches, which may be
  /// replayed in any stream, and by streams that come too late for one of their own.
  std::array<std::atomic<std::uintptr_t>, slot_count> streams_{};
};

}  // namespace sailfin::impl
