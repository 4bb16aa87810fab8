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

/// Values of the compute type, in rows of whole vectors. With a pitch of 0, all rows are the same.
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
};

/// For each column, the values are added to `sums`. If there are `squares`, their distances from
/// `origins` are added instead, and the squares of those too.
struct ColumnSums {
  double* origins;
  double* sums;
  double* squares = nullptr;
};

/// The same for each row, over all its columns.
using RowSums = ColumnSums;

/// NaN wins.
inline double larger(double a, double b) { return std::isnan(b) || b > a ? b : a; }

/// Moves may touch a whole vector of rows, and of columns, in the buffer.
struct ChainLoops {
  int64_t lanes;
  void (*read)(DType type, const Patch& from, const Rows& to, TileShape shape);
  void (*write)(const Rows& from, DType type, const Patch& to, TileShape shape);
  void (*apply)(const Instruction& instruction, const std::array<Rows, 4>& arguments,
                const Rows& to, TileShape shape);
  void (*add_up)(const Rows& from, const ColumnSums& to, TileShape shape);
  void (*take_max)(const Rows& from, double* largest, TileShape shape);  ///< For each column.
  void (*add_along)(const Rows& from, const RowSums& to, TileShape shape);
  void (*take_max_along)(const Rows& from, double* largest, TileShape shape);  ///< For each row.
};

/// For the SIMD target that is in use now.
const ChainLoops& chain_loops(DType compute);

}  // namespace sailfin::impl::cpu
