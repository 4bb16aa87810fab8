// Narrow groups without tensor cores. Neighbouring lanes take neighbouring pixels, so a plane is
// read where it lies, and the cache serves all taps but the first.
#pragma once

#include "convolution/gemm.cuh"
#include "convolution/planes/arguments.hpp"

namespace sf {

/// A thread multiplies Depth source channels by Columns result channels in each of some Groups.
/// There are several only if those are whole groups.
template <class Element, int Rank, int Groups, int Depth, int Columns>
struct PlanesTile {
  using T = Element;
  static constexpr int first_axis = 3 - Rank;
  static constexpr int depth = Depth;
  static constexpr int columns = Columns;
  static constexpr int sources = Groups * Depth;
  static constexpr int results = Groups * Columns;
  static constexpr int weights = sources * Columns;

  // Weights are numbered [group][depth][column].
  static SF_DEVICE constexpr int source_of(int weight) { return weight / Columns; }
  static SF_DEVICE constexpr int result_of(int weight) {
    return weight / (Depth * Columns) * Columns + weight % Columns;
  }
};

/// A position in an image, or a move from one to another. Outside the tensor, its offset may wrap.
template <class S>
struct Spot {
  Array<int, 3> at;
  u32 offset;

  static SF_DEVICE Spot of(const PlanesTensor& layout, const Array<int, 3>& at, int image = 0) {
    Spot spot{at, static_cast<u32>(image) * layout.image_step};
    SF_UNROLL
    for (int i = S::first_axis; i < 3; ++i)
      spot.offset += static_cast<u32>(at[i]) * layout.steps[i];
    return spot;
  }

  /// Whether the move ends within the image.
  SF_DEVICE bool allows(const Spot& move, const PlanesTensor& layout) const {
    bool inside = true;
    SF_UNROLL
    for (int i = S::first_axis; i < 3; ++i) inside &= within(at[i] + move.at[i], layout.extents[i]);
    return inside;
  }
};

/// One pixel of some neighbouring planes. Zeros unless wanted.
template <class T, int Count>
class Channels {
 public:
  Channels() = default;

  SF_DEVICE Channels(const T* data, u32 offset, int step, bool wanted) : words_{} {
    const auto* from = reinterpret_cast<const Bits*>(data) + static_cast<int>(offset);
    SF_UNROLL
    for (int i = 0; i < Count; ++i, from += step) {
      if (wanted) words_[i] = read_only(from);
    }
  }

  SF_DEVICE float operator[](int i) const {
    return widen(bit_cast<T>(static_cast<Bits>(words_[i])));
  }

 private:
  using Bits = Choose<sizeof(T) == 2, u16, u32>;

  /// Not yet widened, or each load would be waited for in turn.
  Array<u32, Count> words_;
};

}  // namespace sf
