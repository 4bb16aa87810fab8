// A convolution as nested sums, and how the threads of kernels/convolution/general.cu share them.
#pragma once

#include <limits>

#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu::general {

/// A coordinate of the result.
struct Digit {
  sf::GeneralDigit* arguments;
  int64_t extent;
  Five moves;
  int64_t source_apart;  ///< About how far the reads of neighbouring results are.
  double share = 1;      ///< Of the source, that one result reads.
};

/// As sf::GeneralTile.
struct Tile {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t taps = 0;
  std::size_t loop = 0;  ///< That it slides along, if it has taps.

  [[nodiscard]] int64_t results() const { return rows * columns; }
  [[nodiscard]] std::string name() const {
    return taps > 0 ? text("sliding{} {}x{}", loop, rows, columns) : text("{}x{}", rows, columns);
  }
};

/// How the terms of each sum are dealt out.
struct Sharing {
  Tile tile{};
  bool follows_reads = false;
  std::size_t team_loop = 0;
  int team_bits = 0;
  std::array<int, 4> split_bits{};
  std::array<int64_t, 4> turns{};  ///< That a thread then makes of each loop.
  int64_t splits = 1;
  double issue_cycles = 0;
  double cycles = std::numeric_limits<double>::infinity();
};

/// Its digits point into its arguments.
struct Sums {
  /// With a step from one group's products to the next's, it is for col2im.
  Sums(const ConvTask& of, std::optional<int64_t> step);
  Sums(const Sums&) = delete;
  Sums& operator=(const Sums&) = delete;
  ~Sums() = default;

  /// Neighbouring lanes either write neighbouring results, or read neighbouring terms.
  void order_digits(bool follows_reads);

  [[nodiscard]] bool has_rows(const Digit& digit, const Tile& tile) const {
    return digit.arguments == (tile.taps > 0 ? &a.loops[tile.loop].digit : &a.images);
  }
  /// In tiles.
  [[nodiscard]] int64_t extent_of(const Digit& digit, const Tile& tile) const {
    if (has_rows(digit, tile)) return ceil_div(digit.extent, tile.rows);
    return digit.arguments == &a.column ? ceil_div(digit.extent, tile.columns) : digit.extent;
  }
  [[nodiscard]] int64_t count_of(const Tile& tile) const;
  [[nodiscard]] int64_t partial_bytes(const Tile& tile) const;

  const ConvTask& task;
  std::optional<int64_t> products_step;
  bool is_wgrad;
  bool is_dgrad;
  bool is_small = task.small;
  Operand source;
  Operand factors;
  Operand result;
  std::size_t loops;
  sf::GeneralArguments a{};
  InlineVector<Digit, 6> digits;   ///< The innermost first.
  InlineVector<int64_t, 4> terms;  ///< Of each loop, at most.
  double used_share = 1;           ///< Of those, on average.

 private:
  void add_digit(sf::GeneralDigit& digit, int64_t extent, std::size_t axis, int64_t distance,
                 int64_t source_apart);
  void describe_channels();
  void describe_axis(std::size_t axis, sf::GeneralLoop& loop);
  void describe_loop(sf::GeneralLoop& loop, const WindowAxis& axis);
};

/// One that leaves every tensor is never taken, and must only not overflow.
int64_t step_of(int64_t stride, int64_t count);

/// Its cycles are infinite if no tile has that name.
Sharing fastest_sharing(Steps& steps, Sums& sums, std::string_view variant);

}  // namespace sailfin::impl::gpu::general
