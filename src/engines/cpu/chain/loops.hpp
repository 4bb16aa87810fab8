// The vector loops that a chain's interpreter calls, each over one tile.
#pragma once

#include <array>
#include <cmath>

#include "engines/chain.hpp"

namespace sailfin::impl::cpu {

struct TileShape {
  int64_t rows;
  int64_t columns;
};

/// Values of the compute type, in rows. With a pitch of 0, all rows are the same.
struct Rows {
  void* data = nullptr;
  int64_t pitch = 0;
  bool is_level = false;  ///< One vector stands for all of a row's. Only formulas can take that.
};

/// An operand's part of a tile. Steps are in elements.
struct Patch {
  void* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;
  int64_t run = 1;  ///< So many columns are neighbours, and the step is from run to run.
};

/// What a tile adds to: one value for each of its rows, or for each of its columns. Moments add the
/// distances from the origins to the first, and the squares of those to the second.
struct Sums {
  std::array<double*, 2> of;
  double* origins;
  int64_t row_step;  ///< With 0, all rows add to the same one.
  bool is_first;     ///< Its first values become the origins.
  Rows result{};     ///< For a loop that works out a value too.
};

/// Some of the values that an interpreter has.
struct Arguments {
  const Rows& operator[](std::size_t i) const { return values[numbers[i]]; }

  const Rows* values;
  const std::uint8_t* numbers;
};

/// `is_padded` is whether the result's rows have room for whole vectors.
using ValueLoop = void (*)(Arguments arguments, const Rows& to, TileShape shape, bool is_padded);
/// It reads no further than a row's end.
using SumLoop = void (*)(Arguments arguments, const Sums& to, TileShape shape);

/// NaN wins.
inline double larger(double a, double b) { return std::isnan(b) || b > a ? b : a; }

/// Moves may touch a whole vector of rows, and of columns, in the buffer. A formula's loop reads
/// and writes whole vectors.
struct ChainLoops {
  int64_t lanes;
  void (*read)(DType type, const Patch& from, const Rows& to, TileShape shape);
  void (*write)(const Rows& from, DType type, const Patch& to, TileShape shape);
  ValueLoop (*formula)(const Instruction& instruction);
};

/// For the SIMD target that is in use now, as is the next.
const ChainLoops& chain_loops(DType compute);

/// The chain's kind of reduction, or its moments, in f64. The terms are bf16, f32 or f64.
SumLoop reduction_loop(const Chain& chain, DType terms, bool along_rows);

/// Every target gives the same sums.
void add_all(const double* from, int64_t count, double* to);

}  // namespace sailfin::impl::cpu
