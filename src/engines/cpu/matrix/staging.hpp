// Between tensors of any layout and the lines that tiles load and store.
#pragma once

#include <optional>

#include "engines/cpu/matrix/layer.hpp"
#include "engines/cpu/matrix/moves.hpp"

namespace sailfin::impl::cpu::matrix {

/// Some of the terms of a box's places.
struct Region {
  const Image* image;
  const std::byte* data;
  Box box;
  Range channels;  ///< A merged group's,
  Range chunks;    ///< and those of its chunks that are wanted.
};

/// Of the scratch that stage() needs.
int64_t row_scratch_bytes(const Image& image, const Boxes& boxes);

/// Writes so many lines for each chunk. Those that no pixel of the box or its halo has are padding.
void stage(const Moves& moves, const Region& region, const Boxes& boxes, int64_t lines,
           Lines<std::byte> to, std::byte* scratch);

/// The tensor's own memory, if the region is whole blocks of lines there.
std::optional<Lines<const std::byte>> in_place(const Region& region);

/// Writes rows of sums to a tensor of bf16 or f32. Their columns follow one another.
void store(const Moves& moves, const Instructions& instructions, const float* sums, DType type,
           std::byte* to, Stride rows, Stride columns);

}  // namespace sailfin::impl::cpu::matrix
