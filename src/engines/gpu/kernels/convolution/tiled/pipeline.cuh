// The main loop of tiled.cu, and the stages of shared memory that it goes round.
#pragma once

#include "convolution/gemm.cuh"
#include "convolution/tiled/arguments.hpp"

namespace sf {

/// A stage holds StepBytes of K for each row and column. Lines of shared memory run along K, or if
/// Across, as in wgrad, along the rows and columns.
template <class Element, int Rows, int Columns, bool Across, int StepBytes, int Stages>
struct TileShape {
  using T = Element;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr bool across = Across;
  static constexpr int step_bytes = StepBytes;
  static constexpr int stages = Stages;
  static constexpr int depth = StepBytes / sizeof(T);
  static constexpr int threads = tiled_threads(Rows, Columns);
  static constexpr int left_bytes = Rows * StepBytes;
  static constexpr int stage_bytes = (Rows + Columns) * StepBytes;
};

/// Where one operand's bytes lie in its part of a stage. Lines longer than the banks are cut into
/// panels. The XOR swizzle puts the same Unit of bytes of eight lines, or four pairs of them, in
/// different banks. A Unit of 0 turns it off.
template <class Shape, int Count, u32 Unit>
class StageLayout {
  static constexpr u32 lines = Shape::across ? Shape::depth : Count;
  static constexpr u32 width = least(Count * Shape::step_bytes / lines, 128U);

 public:
  static SF_DEVICE u32 at(u32 line, u32 byte) {
    const u32 plain = (byte / width * lines + line) * width + byte % width;
    return Unit > 0 ? plain ^ (plain / 8 & (width - Unit)) : plain;
  }

  /// A place, moved by a multiple of eight lines, or within a pair, and by bytes that share no bit
  /// with its own. For constant moves this leaves a few registers, and offsets within instructions.
  template <class Byte>
  static SF_DEVICE Byte* moved(Byte* operand, u32 place, u32 line, u32 byte) {
    operand += Unit > 0 ? place ^ byte % width : place;
    return operand + ((byte / width * lines + line) * width + (Unit > 0 ? 0 : byte % width));
  }
};

/// Starts the copies of the first steps. Past its last step a loader gives zeros, which spares a
/// branch.
template <class Tile, class Loader>
SF_DEVICE void fill_stages(Loader& loader) {
  SF_UNROLL_BY(1)
  for (int stage = 0; stage < Tile::stages - 1; ++stage) {
    loader.copy(shared_memory() + stage * Tile::stage_bytes, 0, 1);
    end_copy_group();
    loader.advance();
  }
}

/// Then makes the tile's sums of so many steps of K, and leaves shared memory free. The tile asks
/// for the copies of a later step in parts, between its multiplies.
template <class Tile, class Loader>
SF_DEVICE void multiply_steps(Tile& tile, Loader& loader, int steps) {
  constexpr int last_stage = (Tile::stages - 1) * Tile::stage_bytes;
  tile = {};
  int filling = last_stage;
  SF_UNROLL_BY(1)
  for (int step = 0; step < steps; ++step) {
    const int reading = filling == last_stage ? 0 : filling + Tile::stage_bytes;
    await_copy_groups<Tile::stages - 2>();
    barrier();
    tile.multiply(shared_memory() + reading, [&](int part, int parts) {
      loader.copy(shared_memory() + filling, part, parts);
    });
    end_copy_group();
    loader.advance();
    filling = reading;
  }
  tile.drain();
  finish_copies();
  barrier();
}

/// Where a thread's i-th item lies, if so many Threads take runs of them in turn.
template <int Run, int Threads>
SF_DEVICE int spread(u32 thread, u32 i) {
  return static_cast<int>((i / Run * Threads + thread) * Run + i % Run);
}

/// The value of a lane, among so many neighbours that this one belongs to.
template <int Neighbours, class Value>
SF_DEVICE Value from_neighbour(const Value& value, int which) {
  auto words = bit_cast<Array<u32, sizeof(Value) / 4>>(value);
  const auto first = static_cast<int>(thread_index() % lanes / Neighbours * Neighbours);
  SF_UNROLL
  for (u32& word : words.values) word = shuffle(word, first + which);
  return bit_cast<Value>(words);
}

/// make(0) to make(Count - 1), for neighbouring lanes that all need them. Each makes only a share.
template <int Count, int Neighbours, class Make>
SF_DEVICE auto made_together(const Make& make) {
  Array<decltype(make(0)), Count> all;
  SF_UNROLL
  for (int first = 0; first < Count; first += Neighbours) {
    const auto own = make(first + static_cast<int>(thread_index() % Neighbours));
    SF_UNROLL
    for (int i = first; i < least(first + Neighbours, Count); ++i)
      all[i] = from_neighbour<Neighbours>(own, i - first);
  }
  return all;
}

}  // namespace sf
