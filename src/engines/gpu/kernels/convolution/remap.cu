// Copies between a packed array and a tensor whose coordinates are linear in the array's. That
// covers any strides, padded channels, and every form that weights take.
#include "convolution/arguments.hpp"
#include "convolution/repair.cuh"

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
    if (digit == 0) innermost_ += steps;
    SF_UNROLL
    for (int axis = 0; axis < conv_rank; ++axis)
      at_[axis] += steps * (Adjacent && digit == 0 ? axis == 1 : a_.digits[digit].moves[axis]);
  }

  SF_DEVICE bool inside() const {
    bool all = Adjacent || innermost_ < a_.filled;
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

  template <class Repair, class W>
  SF_DEVICE W repaired(Repair& repair, W sum) const {
    const auto place = (at_[2] * a_.extents[3] + at_[3]) * a_.extents[4] + at_[4];
    return repair(sum, inside(), static_cast<int>(at_[0]), static_cast<int>(at_[1]),
                  static_cast<int>(place));
  }

 private:
  const RemapArguments& a_;
  Array<Index, conv_rank> at_;
  Index innermost_ = 0;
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

/// Where the pack that a scatter takes in that place begins.
template <int Lanes, class Index>
SF_DEVICE Index first_of_pack(const RemapArguments& a, Index number) {
  if (a.taps.value == 1) return number * Lanes;
  const Index tap = peel(number, a.taps);
  const Index pack = peel(number, a.line_packs);
  return ((number * static_cast<Index>(a.taps.value) + tap) *
              static_cast<Index>(a.line_packs.value) +
          pack) *
         Lanes;
}

template <class T, int Width, class At>
SF_DEVICE void store_piece(const RemapArguments& a, const At& at, Array<Wide<T>, Width> values) {
  T* const to = static_cast<T*>(a.tensor) + at.offset();
  SF_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (a.bias != nullptr)
      values[i] += widen(static_cast<const T*>(a.bias)[(at.channel() + i) * a.bias_step]);
    if (a.accumulate) values[i] += widen(to[i]);
  }
  store_pack(to, narrow<T, Width>(values));
}

/// The whole block must call it, with its `count` sums in shared memory. Every warp gets some.
/// Coordinates are found twice, since holding them would take registers from every run.
template <class T, int Lanes, class Index, class Repair, class At>
SF_DEVICE void store_repaired(const RemapArguments& a, int count) {
  auto* const sums = reinterpret_cast<Wide<T>*>(shared_memory());
  const auto element = [&](int i) {
    return first_of_pack<Lanes>(a, (static_cast<Index>(block_index()) * count + i) / Lanes) +
           i % Lanes;
  };
  Repair repair{a.formula};
  SF_UNROLL_BY(1)
  for (auto i = static_cast<int>(thread_index() % lanes * (conv_threads / lanes) +
                                 thread_index() / lanes);
       i < most(count, conv_threads); i += conv_threads) {
    const Wide<T> sum = At{a, element(i)}.repaired(repair, i < count ? sums[i] : 0);
    if (i < count) sums[i] = sum;
  }
  barrier();
  SF_UNROLL_BY(1)
  for (auto i = static_cast<int>(thread_index()); i < count && element(i) < a.elements;
       i += conv_threads) {
    if (const At at{a, element(i)}; at.inside()) store_piece<T, 1>(a, at, {sums[i]});
  }
}

/// Left to itself, the compiler gives a repair so many registers that every run is slower.
template <class Index, class Repair>
constexpr int scatter_blocks = sizeof(Index) == 4 && !same_type<Repair, NoRepair> ? 5 : 1;
template <class T>
constexpr int scatter_blocks<int, ResultRepair<T>> = 4;

/// Adds up the array's copies in a fixed order, and writes the tensor. A team shares the copies.
template <class Packed, class T, int Lanes, int Piece, class Index, int Digits, class Repair>
SF_KERNEL(conv_threads, (scatter_blocks<Index, Repair>))
void remap_scatter(const RemapArguments a) {
  await_earlier_kernels();
  const int packs = conv_threads >> a.team_bits;
  const int member = static_cast<int>(thread_index()) / packs;
  const Index first = first_of_pack<Lanes>(a, static_cast<Index>(block_index()) * packs +
                                                  static_cast<Index>(thread_index() & (packs - 1)));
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
  wanted &= member == 0;
  if constexpr (!same_type<Repair, NoRepair>) {
    Wide<T> total = sums[0];
    SF_UNROLL
    for (int i = 1; i < Lanes; ++i) total += sums[i];
    if (barrier_any(wanted && is_nan(total))) {
      if (member == 0) reinterpret_cast<decltype(sums)*>(shared_memory())[thread_index()] = sums;
      barrier();
      return store_repaired<T, Lanes, Index, Repair, decltype(at)>(a, packs * Lanes);
    }
  }
  if (!wanted) return;

  SF_UNROLL
  for (int lane = 0; lane < Lanes; lane += width, at.move(0, width)) {
    if (width < Lanes && !at.inside()) continue;
    Array<Wide<T>, width> values;
    SF_UNROLL
    for (int i = 0; i < width; ++i) values[i] = sums[lane + i];
    store_piece<T, width>(a, at, values);
  }
}

}  // namespace sf
