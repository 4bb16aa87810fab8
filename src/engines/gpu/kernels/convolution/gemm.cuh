// Where the rows and columns of a convolution's GEMM lie in its tensors.
#pragma once

#include "convolution/gemm.hpp"
#include "pack.cuh"

namespace sf {

template <class T>
constexpr int granule = granule_bytes / sizeof(T);

struct StreamPlace {
  Array<int, 3> at;
  int image;

  StreamPlace() = default;
  SF_DEVICE StreamPlace(const PixelStream& stream, int pixel) : image{pixel} {
    SF_UNROLL
    for (int i = 2; i >= 0; --i) at[i] = peel(image, stream.extents[i]);
  }

  /// Where this pixel's window starts in the tensor.
  SF_DEVICE StreamPlace corner(const PixelStream& stream) const {
    StreamPlace place = *this;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) place.at[i] = stream.corners[i] + at[i] * stream.strides[i];
    return place;
  }
};

/// One tile of a PixelProblem, for one split of the sum.
struct Item {
  Item() = default;
  SF_DEVICE Item(const PixelProblem& p, int number, int own_split, int rows, int columns)
      : split{own_split} {
    column = peel(number, p.column_tiles) * columns;
    group = peel(number, p.groups);
    first_row = number * rows;
    first_channel = group * p.group_columns + column;
    channels = least(p.group_columns - column, p.columns - first_channel);
  }

  int first_row;
  int group;
  int column;  ///< Within the group.
  int split;
  int first_channel;  ///< Of the result.
  int channels;       ///< How many exist from there to the end of the group.
};

struct Phase {
  static constexpr u32 no_row = ~0U;

  SF_DEVICE Phase(const PixelProblem& p, int flat) {
    SF_UNROLL
    for (int i = 2; i >= 0; --i) {
      number[i] = peel(flat, p.axes[i].phases);
      taps[i] = p.axes[i].taps[number[i]];
    }
  }

  /// Along one axis of the result, which it may lie beyond.
  SF_DEVICE int position(const PixelProblem& p, const StreamPlace& place, int axis) const {
    return place.at[axis] * static_cast<int>(p.axes[axis].phases.value) + number[axis];
  }

  /// Where a row of the GEMM belongs in the result, in the unit of PhaseAxis::step.
  SF_DEVICE u32 place_of(const PixelProblem& p, int row) const {
    const StreamPlace place{p.stream, row};
    bool exists = place.image < p.images;
    u32 offset = static_cast<u32>(place.image) * p.image_step;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int at = position(p, place, i);
      exists &= at < p.axes[i].extent;
      offset += static_cast<u32>(at) * p.axes[i].step;
    }
    return exists ? offset : no_row;
  }

  Array<int, 3> number;
  Array<PhaseTaps, 3> taps;
};

}  // namespace sf
