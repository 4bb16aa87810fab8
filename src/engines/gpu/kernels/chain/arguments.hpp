// What the host passes to the kernels that run a chain.
#pragma once

#include "scalars.hpp"

namespace sf {

constexpr int chain_operands = 20;
constexpr int chain_constants = 8;
constexpr int chain_axes = 9;
constexpr int map_threads = 512;  ///< That a multiprocessor has registers for, in several blocks.
constexpr int row_threads = 512;  ///< Likewise.
constexpr int finish_threads = 512;
constexpr int finish_operands = 6;
constexpr int most_casts = 64;
constexpr int cast_threads = 256;
constexpr int cast_block_elements = 8 * cast_threads;

struct ChainConstant {
  double wide;
  float narrow;
};

/// For the operand that is dropout's noise. Its data is what DropoutArguments calls the source.
struct ChainNoise {
  u64 seed;
  u64 offset;
  ChainConstant scale;
  u32 least_draw;
};

struct ChainArguments {
  void* data[chain_operands];      ///< For a scalar from the host, its value.
  i64 lane_steps[chain_operands];  ///< In elements, as all steps are.
  ChainConstant constants[chain_constants];
  i64 copy_step;  ///< Of the operand that is a sum of copies.
  i32 copies;
  ChainNoise noise;
};

/// For a chain in another kernel, whose lanes are channels.
struct EpilogueArguments {
  ChainArguments chain;
  u32 outer_steps[chain_operands];  ///< From one pixel of a convolution, or image of a pooling.
  Divider image_pixels;
};

struct MapAxis {
  Divider items;
  i64 steps[chain_operands];
};

/// A block has some kept items across, and `down` threads for each of them. Its walk is one split.
struct MapArguments {
  ChainArguments chain;
  void* partials;  ///< [split][quantity][kept element]
  i64 kept_items;
  i64 walked_items;
  i64 split_step;  ///< In walked items, as are the next two.
  i64 batch_step;
  i64 round_step;
  Divider inner_threads;
  Divider columns;  ///< Blocks across all kept items.
  Divider group;    ///< Elements of the inner axis that share one of a grouped operand.
  i32 across;
  i32 down;
  i32 splits;
  i32 rounds;
  MapAxis axes[chain_axes];  ///< The kept ones and then the walked, each innermost first.
};

/// A block takes tiles of whole rows in turn.
struct RowArguments {
  ChainArguments chain;
  void* partials;  ///< [block][sum][walked element]
  i64 kept_items;
  i64 tiles;
  i32 walked_items;
  i32 stage_bytes;      ///< Of shared memory, for one tile.
  i32 resident_offset;  ///< There, after the stages.
  i32 exchange_offset;
  MapAxis axes[chain_axes];
};

struct CastArguments {
  void* data[2 * most_casts];  ///< Each one's input, and its result.
  i32 first_blocks[most_casts];
  i32 elements[most_casts];
};

/// In the order of the library's own types.
enum class FloatType : u8 { f16, bf16, f32, f64 };

struct FinishOperand {
  void* data;
  i64 steps[chain_axes];
  FloatType type;
};

struct FinishArguments {
  const void* partials;
  i64 elements;
  ChainConstant divisor;
  ChainConstant epsilon;
  ChainConstant momentum;
  Divider group;  ///< Neighbours among the partials that merge into one element.
  i32 splits;
  i32 team_bits;
  i32 rank;
  i32 operand_count;
  Divider extents[chain_axes];
  FinishOperand operands[finish_operands];
};

}  // namespace sf
