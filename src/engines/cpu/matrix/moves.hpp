// The vector loops that bring operands into the forms that tiles load. Distances are in bytes.
#pragma once

#include "engines/cpu/matrix/instructions.hpp"

namespace sailfin::impl::cpu::matrix {

/// Pixels whose channels are cut into chunks of one line.
template <class Byte>
struct Lines {
  [[nodiscard]] Byte* at(int64_t pixel, int64_t chunk = 0) const {
    return data + pixel * pitch + chunk * chunk_pitch;
  }
  [[nodiscard]] Lines from(int64_t pixel, int64_t chunk = 0) const {
    return {at(pixel, chunk), pitch, chunk_pitch};
  }

  Byte* data;
  int64_t pitch = line_bytes;
  int64_t chunk_pitch = line_bytes;
};

/// One axis of a matrix that is copied.
struct Stride {
  int64_t count;
  int64_t from;
  int64_t to;
};

struct Moves {
  /// So many bytes of each pixel, then zeros to the end of a line, all exclusive-ored with `flip`.
  void (*copy_pixels)(const std::byte* from, int64_t step, int64_t pixels, int64_t bytes,
                      std::uint8_t flip, Lines<std::byte> to);
  void (*fill_pixels)(std::uint8_t value, int64_t pixels, int64_t chunks, Lines<std::byte> to);
  /// Elements of 1, 2 or 4 bytes. It is fast if that transposes them.
  void (*copy)(int64_t element_bytes, const void* from, void* to, Stride outer, Stride inner);
  /// Makes quads of a line of bf16s and the line `distance` after it. They fill a line at `to`, and
  /// one `gap` after that.
  void (*pair)(const std::byte* from, int64_t distance, int64_t step, int64_t count, std::byte* to,
               int64_t gap);
  /// The same for neighbouring lines of f32s that hold bf16s, which fill one line.
  void (*pair_widened)(const std::byte* from, int64_t count, std::byte* to);

  /// In place, from 32-bit integers. These three take whole lines.
  void (*to_floats)(float* sums, int64_t count);
  void (*add)(const float* from, int64_t count, float* to);
  bool (*has_nan)(const float* sums, int64_t step, int64_t rows, int64_t columns);
};

/// For the SIMD target that is in use now.
const Moves& moves();

}  // namespace sailfin::impl::cpu::matrix
