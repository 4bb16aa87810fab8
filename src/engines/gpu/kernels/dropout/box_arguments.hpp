// What the host passes to dropout_boxes, whose file explains the terms.
#pragma once

#include "dropout/arguments.hpp"

namespace sf {

constexpr int box_most_threads = 256;
constexpr int box_packs_each = 8;
constexpr int box_least_team = 4;
/// Shared memory holds the patterns, then from here the flags, and then the rows' table.
constexpr int box_flags_start = 256;
/// A run's first draw may start this far before it, and the first run this far past its place.
constexpr int box_margin = 8;

/// Some axes of a box, the innermost first. The last has no end.
struct BoxAxes {
  struct Axis {
    Divider items;
    i64 elements;  ///< The step through memory for strips, and through the noise for runs.
    int flags;     ///< The step through shared memory.
  };
  int inner_count;
  Axis inner[dropout_max_axes - 1];
  Axis last;
};

/// Steps are in elements, from one box to the next.
struct GridAxis {
  Divider boxes;
  i64 memory;
  i64 noise;
};

struct BoxArguments {
  DropoutArguments common;
  GridAxis grid[dropout_max_axes + 1];  ///< Along a strip, across strips, and then any others.
  int grid_rank;
  i64 lowest_noise;  ///< What a mask holds; a box at the tensor's edge may reach past it.
  i64 highest_noise;

  int strip_length;  ///< In elements. The tensor's edge may cut it short, and the count too.
  int strips;
  i64 all_length;  ///< Of the strips of all boxes, end to end.
  i64 all_strips;
  BoxAxes across;
  Divider team;   ///< The threads of a strip.
  int line_mask;  ///< Their packs count from an element that has none of these bits.

  Divider row_length;
  Divider period;  ///< The elements in one step of the columns' last axis.
  BoxAxes columns;
  BoxAxes rows;
  int row_count;
  int rows_start;

  int run_length;
  Divider run_team;  ///< The threads that take turns at the draws of a run.
  BoxAxes runs;
  int run_members;  ///< Of all those teams.
};

}  // namespace sf
