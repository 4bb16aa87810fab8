// Tiles take far less time for a box than memory does, so each product asks for a share of the
// next box's lines as it goes.
#pragma once

#include "engines/cpu/matrix/instructions.hpp"

namespace sailfin::impl::cpu::matrix {

/// Some of a tensor's elements, by loops in any order. Steps are in bytes.
struct Nest {
  struct Loop {
    int64_t count = 1;
    int64_t step = 0;
  };

  const std::byte* first = nullptr;  ///< Null if there are none.
  std::array<Loop, 5> loops{};
};

class Lookahead {
 public:
  /// Shares out both nests' lines among so many products.
  void start(const Nest& first, const Nest& second, int64_t products);

  /// The next product's share. More than a few lines in a step would hold it up.
  std::span<const std::byte* const> next(std::size_t steps);

 private:
  static constexpr int64_t most_in_step = 16;

  struct Walk {
    Walk() = default;
    explicit Walk(const Nest& given);
    /// Returns the end of those that it listed.
    const std::byte** list(int64_t wanted, const std::byte** to);

    Nest nest;
    std::array<int64_t, 5> done{};
    int64_t run = 0;  ///< Neighbouring lines, inside the nest's loops.
    int64_t line = 0;
    int64_t left = 0;
  };

  std::array<Walk, 2> walks_;
  int64_t share_ = 0;
  std::array<const std::byte*, 512> lines_;
};

}  // namespace sailfin::impl::cpu::matrix
