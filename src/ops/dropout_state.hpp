// The bytes of a dropout state. Users store them, so the format is fixed: see docs/dropout.md.
#pragma once

#include <cstddef>
#include <cstdint>

#include "sailfin/types.hpp"

namespace sailfin::impl {

struct StateImage {
  static constexpr std::uint64_t our_magic = 0x504F52444C494153;  // "SAILDROP"
  static constexpr std::uint64_t our_version = 1;

  std::uint64_t magic = our_magic;
  std::uint64_t version = our_version;
  Seed seed{};
};

// States are in host memory, at any alignment.

void write_state(void* state, std::size_t bytes, Seed seed);

/// Rejects a state that is short or not ours.
Seed read_state(const void* state, std::size_t bytes);

}  // namespace sailfin::impl
