// What the host passes to the kernels of resize and padding. Axes are in the order of the result's
// memory: an inner one that is only copied, columns, rows, slices, and any others.
#pragma once

#include "engines/taps.hpp"

namespace sf {

constexpr int resample_threads = 256;
constexpr int resample_max_axes = 10;

struct WalkedAxis {
  Divider extent;  ///< The result's.
  i64 to;          ///< The result's stride,
  i64 from;        ///< and the source's.
};

// ---- move.cu. Here a row is the inner axis and the columns, and the other axes count rows. ----

/// Rows that a thread has in flight. Sums take more registers than copies.
constexpr int move_batch = 8;
constexpr int fold_batch(int lanes) { return lanes > 2 ? 4 : 8; }

template <class Index>
struct FoldedRow {
  Index from;
  Index to;
  Index terms;
};

/// A block's tile is `packs` wide. Its threads form `stacks` of that width, which take turns at
/// groups of rows.
template <class Map>
struct MoveArguments {
  const void* from;
  void* to;
  u64 value;  ///< Repeated to fill the word.
  i64 rows;
  i64 row_packs;   ///< In a group.
  Divider length;  ///< Of a row.
  Divider packs;
  Divider tiles;  ///< Across a group.
  int group;      ///< More than one row, if packs straddle rows.
  int stacks;
  int rounds;
  int axis_count;
  WalkedAxis axes[resample_max_axes];
  Map maps[resample_max_axes];
};

// ---- Kernels that weigh taps ----

/// Columns, rows and slices each have a table: a Span for each element of the result, and then
/// that many weights for the first tap, for the second, and so on. Spare taps weigh nothing.
constexpr int tap_tables = 3;

struct TapTable {
  Span* spans;
  void* weights;
};

struct TabulateArguments {
  TapTable tables[tap_tables];
  struct Part {
    ResizeMap map;
    i64 width;  ///< Taps that the table has room for.
    i64 first_block;
    int team_bits;  ///< Threads that share an element's taps.
  } parts[tap_tables];
};

/// The most that the walk keeps in registers, along columns and rows.
constexpr int walk_most_taps = 4;
constexpr int walk_threads = 128;
/// Packs that a walking thread takes, so that narrow ones still share the work on each row.
constexpr int walk_pieces(int lanes, bool is_packed) {
  return is_packed || lanes > 4 ? 1 : 4 / lanes;
}

/// What the growing kernel keeps for each row of the result.
template <int Taps>
struct alignas(16) GrownRow {
  Span span;
  float weights[Taps];
};
/// Where it keeps an element of a source's row. The gaps spread a warp's taps over the banks.
constexpr int grown_bytes(int element) { return 4 * (element + (element >> 5)); }

/// Bytes of a row that a thread of the staged kernel sums. With two taps in flight instead of four,
/// it has the registers for twice as many, if they come in whole packs.
constexpr int staged_item_bytes(int pack_bytes, int batch) {
  return pack_bytes == 16 ? 64 / batch : 16;
}
/// Rows that then share a column's weights.
constexpr int staged_rows_at_once = 4;

template <class Index>
struct StagedRow {
  Index from;  ///< Of its first tap.
  Index to;
  i32 row;
  i32 slice;
  i32 row_taps;
  i32 slice_taps;
};

struct FilterArguments {
  TapTable tables[tap_tables];
  const void* from;
  void* to;
  WalkedAxis axes[resample_max_axes];
  int axis_count;
  bool has_slice_table;
  i64 count;  ///< Of the walk's threads, the staged kernel's rows, or else the results.

  struct Walk {
    Divider packs;  ///< Threads across a row.
    Divider strips;
    int strip;  ///< Rows.
  } walk;

  /// A team of walk.packs threads takes one strip of a tile of columns.
  struct Grow {
    Divider tiles;
    Divider items;  ///< Loads across the source's part of a row.
    int teams;      ///< In a block.
    // In shared memory, every team's GrownRows come before their parts of the source.
    int rows_bytes;
    int team_bytes;
    int pitch_bytes;
  } grow;

  /// A tile is some rows by some columns by a chunk of the inner axis.
  struct Staged {
    Divider chunk;
    Divider chunks;
    Divider chunk_packs;  ///< As they are stored.
    Divider columns;
    Divider column_tiles;
    Divider items;  ///< Threads across the source's part of a row.
    int rows;
  } staged;

  struct General {
    double value;
    int team_bits;
  } general;
};

}  // namespace sf
