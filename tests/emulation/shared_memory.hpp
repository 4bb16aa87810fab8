// A cluster's shared memory, which knows what last wrote each granule, and when.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emulation/machine.hpp"

namespace sailfin::testing {

inline constexpr unsigned granule_bytes = 16;

constexpr unsigned rank_of(unsigned address) { return address >> sf::host::rank_shift; }

/// The same place in another block.
constexpr unsigned at_rank(unsigned address, unsigned rank) {
  return address ^ (rank_of(address) ^ rank) << sf::host::rank_shift;
}

/// From the start of its block's bytes.
constexpr unsigned offset_of(unsigned address) {
  return at_rank(address, 0) - sf::host::shared_origin;
}

/// The offset, and any rank.
std::string describe_address(unsigned address);

/// Where TMA and wgmma find a granule when lines have `span` bytes. Only the address counts.
constexpr unsigned swizzled(unsigned address, unsigned span) {
  return address ^ (address >> 3U & (span - granule_bytes));
}

/// Addresses are those of shared_address. Misuse throws a Fault.
class SharedMemory {
 public:
  using Time = std::uint32_t;

  SharedMemory(std::size_t bytes, unsigned blocks, unsigned threads);

  void reset(char garbage);

  [[nodiscard]] char* data(unsigned rank) { return bytes_[rank].data(); }
  [[nodiscard]] bool contains(const void* pointer) const;
  [[nodiscard]] Time now() const { return now_; }

  /// `deed` starts the message, as in "copies to".
  char* at(unsigned address, unsigned bytes, unsigned alignment, const char* deed);

  /// A granule, for a thread.
  const char* read(unsigned address);
  /// A granule, for TMA or wgmma, which may read it at any time from `since` until now.
  const char* read_async(unsigned address, Time since);
  /// Within one granule.
  void write(unsigned address, const void* from, unsigned bytes, unsigned thread);

  /// Until it has been filled, nothing may touch it.
  void start_filling(unsigned address, unsigned bytes);
  [[nodiscard]] bool is_filling(unsigned address) const;
  /// A granule. Without a thread, TMA writes it, which needs no fence.
  void fill(unsigned address, const void* from, unsigned thread = no_thread);

  /// Lets TMA and wgmma see what the thread has written.
  void fence(unsigned thread) { fences_[thread] = ++now_; }

 private:
  static constexpr unsigned no_thread = ~0U;
  static constexpr Time not_yet = ~0U;

  /// A kernel's plain stores go unseen.
  struct Write {
    Time time = 0;
    unsigned thread = no_thread;
  };

  [[nodiscard]] std::size_t granule_of(unsigned address) const {
    return rank_of(address) * block_granules_ + offset_of(address) / granule_bytes;
  }

  /// Each block's are of the exact size, so that AddressSanitizer guards their ends.
  std::vector<std::vector<char>> bytes_;
  std::size_t block_granules_;
  std::vector<Write> writes_;
  std::vector<Time> fences_;
  Time now_ = 0;
};

}  // namespace sailfin::testing
