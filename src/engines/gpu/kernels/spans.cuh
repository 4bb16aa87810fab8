// Copies between global and shared memory, each made by one whole warp. Addresses and sizes are
// multiples of 16. Where the device has TMA, a copy is a single instruction.
#pragma once

#include "pack.cuh"

namespace sf {

/// Shared bytes that each warp lends to its SpanCopies.
constexpr int span_signal_bytes = 8;

class SpanCopies {
 public:
  /// `signals` has span_signal_bytes for each warp of the block.
  SF_DEVICE explicit SpanCopies(char* signals)
      : signal_{signals + thread_index() / lanes * span_signal_bytes},
        lane_{static_cast<int>(thread_index() % lanes)} {}

#if SF_HAS_BULK_COPY
  SF_DEVICE void start_load(char* shared, const char* global, int bytes) {
    if (lane_ != 0) return;
    if (!is_loading_) prepare_signal(signal_);
    is_loading_ = true;
    start_bulk_load(shared, global, bytes, signal_);
  }
  SF_DEVICE void finish_loads() const {
    if (is_loading_) finish_bulk_loads(signal_);
  }
  SF_DEVICE void publish_shared_writes() const { fence_for_bulk_stores(); }
  SF_DEVICE void start_store(char* global, const char* shared, int bytes) const {
    if (lane_ == 0) start_bulk_store(global, shared, bytes);
  }
  SF_DEVICE void finish_stores() const {
    if (lane_ == 0) finish_bulk_stores();
  }
#else
  SF_DEVICE void start_load(char* shared, const char* global, int bytes) {
    for (int i = lane_ * access_bytes; i < bytes; i += lanes * access_bytes)
      start_copy(shared + i, global + i);
  }
  /// A barrier must follow before other threads read what was loaded.
  SF_DEVICE void finish_loads() const { finish_copies(); }
  /// Every thread calls this after its last write to shared memory, and before the barrier.
  SF_DEVICE void publish_shared_writes() const {}
  SF_DEVICE void start_store(char* global, const char* shared, int bytes) const {
    using Chunk = Pack<u32, access_bytes / 4>;
    for (int i = lane_ * access_bytes; i < bytes; i += lanes * access_bytes) {
      *reinterpret_cast<Chunk*>(global + i) = *reinterpret_cast<const Chunk*>(shared + i);
    }
  }
  /// Before the block ends or reuses its shared memory.
  SF_DEVICE void finish_stores() const {}
#endif

 private:
  [[maybe_unused]] char* signal_;
  int lane_;
  [[maybe_unused]] bool is_loading_ = false;
};

}  // namespace sf
