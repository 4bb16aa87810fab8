// Copies between a packed array and a tensor whose coordinates are linear in the array's. That
// covers any strides, padded channels, and every form that weights take.
#include "convolution/arguments.hpp"
#include "pack.cuh"
#include "team.cuh"

namespace sf {

/// A place in the tensor, which may lie outside it. If Adjacent, the array's innermost axis runs
/// along channels that are neighbours in the tensor too.
template <class Index, int Digits, bool Adjacent>
class Coordinates {
 public:
  SF_DEVICE Coordinates(const RemapArguments& a, Index element) : a_{a} {
    SF_UNROLL
    for (int axis = 0; axis < conv_rank; ++axis) at_[axis] = static_cast<Index>(a.origin[axis]);
    SF_UNROLL
    for (int i = 0; i < Digits; ++i)
      move(i, i + 1 < Digits ? peel(element, a.digits[i].extent) : element);
  }

  SF_DEVICE void move(int digit, Index steps) {
    SF_UNROLL
    for (int axis = 0; axis < conv_rank; ++axis)
      at_[axis] += steps * (Adjacent && digit == 0 ? axis == 1 : a_.digits[digit].moves[axis]);
  }

  SF_DEVICE bool inside() const {
    bool all = true;
    SF_UNROLL
    for (int axis = 0; axis < conv_rank; ++axis) {
      all &= within(at_[axis], static_cast<Index>(a_.extents[axis]));
    }
    return all;
  }

  SF_DEVICE Index offset() const {
    Index sum = 0;
    SF_UNROLL
    for (int axis = 0; axis < conv_rank; ++axis)
      sum += at_[axis] * static_cast<Index>(Adjacent && axis == 1 ? 1 : a_.strides[axis]);
    return sum;
  }

  SF_DEVICE Index channel() const { return at_[1]; }

 private:
  const RemapArguments& a_;
  Array<Index, conv_rank> at_;
};

/// Fills the array, with zeros for what lies outside the tensor. Unless Piece is 0, channels are
/// adjacent, and each piece of that many is aligned in the tensor or lies outside it altogether.
template <class T, int Lanes, int Piece, class Index, int Digits>
SF_KERNEL(conv_threads)
void remap_gather(const RemapArguments a) {
  await_earlier_kernels();
  const Index first = (static_cast<Index>(block_index()) * conv_threads + thread_index()) * Lanes;
  if (first >= static_cast<Index>(a.elements)) return;
  constexpr int width = most(Piece, 1);
  Coordinates<Index, Digits, Piece != 0> at{a, first};
  Array<Pack<T, width>, Lanes / width> pieces{};
  SF_UNROLL
  for (int i = 0; i < Lanes / width; ++i, at.move(0, width)) {
    if (at.inside()) pieces[i] = load_pack<width>(static_cast<const T*>(a.tensor) + at.offset());
  }
  store_pack(static_cast<T*>(a.packed) + first, bit_cast<Pack<T, Lanes>>(pieces));
}

/// Adds up the array's copies in a fixed order, and writes the tensor. A team shares the copies.
template <class Packed, class T, int Lanes, int Piece, class Index, int Digits>
SF_KERNEL(conv_threads)
void remap_scatter(const RemapArguments a) {
  await_earlier_kernels();
  const int packs = conv_threads >> a.team_bits;
  const int member = static_cast<int>(thread_index()) / packs;
  const Index first =
      (static_cast<Index>(block_index()) * packs + (thread_index() & (packs - 1))) * Lanes;
  constexpr int width = most(Piece, 1);
  Coordinates<Index, Digits, Piece != 0> at{a, first};
  auto probe = at;
  bool wanted = false;
  SF_UNROLL
  for (int lane = 0; lane < Lanes; lane += width, probe.move(0, width)) wanted |= probe.inside();
  wanted &= first < static_cast<Index>(a.elements);

  Array<Wide<T>, Lanes> sums{};
  if (wanted) {
    SF_UNROLL_BY(4)
    for (int copy = member; copy < a.copies; copy += 1 << a.team_bits) {
      const Packed* const from = static_cast<const Packed*>(a.packed) + copy * a.elements + first;
      sums = AddLanes{}.merge(sums, widen(load_pack<Lanes>(from)));
    }
  }
  sums = merge_team(AddLanes{}, sums, member, a.team_bits, packs);
  if (!wanted || member != 0) return;

  SF_UNROLL
  for (int lane = 0; lane < Lanes; lane += width, at.move(0, width)) {
    if (width < Lanes && !at.inside()) continue;
    T* const to = static_cast<T*>(a.tensor) + at.offset();
    Array<Wide<T>, width> values;
    SF_UNROLL
    for (int i = 0; i < width; ++i) {
      values[i] = sums[lane + i];
      if (a.bias != nullptr)
        values[i] += widen(static_cast<const T*>(a.bias)[(at.channel() + i) * a.bias_step]);
      if (a.accumulate) values[i] += widen(to[i]);
    }
    store_pack(to, narrow<T, width>(values));
  }
}

}  // namespace sf
