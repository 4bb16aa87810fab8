// One tensor's part of a tile, in shared memory. Each byte keeps its global address modulo 16, so
// copies move aligned 16-byte chunks whatever the width of a row or the alignment of the tensor.
#pragma once

#include "pack.cuh"
#include "pooling/geometry.cuh"

namespace sf {

/// A pack's lanes are neighbouring planes.
template <class E, int Lanes, int Rank, class Chain>
class SharedView {
 public:
  using Element = E;

  SF_DEVICE SharedView(const StagedSlot& slot, int base) : slot_{slot}, base_{base} {}

  SF_DEVICE int step(int axis) const {
    return axis == Rank - 1 ? int{sizeof(E)} : slot_.shared_steps[1 + axis];
  }

  SF_DEVICE Pack<E, Lanes> load(int offset) const {
    Pack<E, Lanes> pack;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) pack[i] = element(offset, i);
    return Chain::apply(pack);
  }

  SF_DEVICE void store(int offset, const Pack<E, Lanes>& pack) const {
    const Pack<E, Lanes> finished = Chain::apply(pack);
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) element(offset, i) = finished[i];
  }

 private:
  SF_DEVICE E& element(int offset, int lane) const {
    return *reinterpret_cast<E*>(shared_memory() + (base_ + offset + lane * slot_.shared_steps[0]));
  }

  const StagedSlot& slot_;
  int base_;
};

/// The planes of a tile, then its range along each axis.
template <int Rank>
using Box = Array<Range<int>, 1 + Rank>;

template <class E, int Rank>
class Stage {
 public:
  SF_DEVICE Stage(const PoolStagedArguments& a, PoolSlot slot, const Box<Rank>& box)
      : slot_{a.slots[slot]},
        box_{box},
        run_index_{a.run_index},
        tensor_{static_cast<char*>(a.pointers.slots[slot])} {
    SF_UNROLL
    for (int i = 0; i <= Rank; ++i) first_ += box[i].begin * slot_.global_steps[i];
    shared_ = slot_.shared_offset + misalignment(first_);
  }

  /// Indexed by the tensor's own coordinates, for the planes from `plane` of the tile on.
  template <int Lanes, class Chain = NoChain>
  SF_DEVICE SharedView<E, Lanes, Rank, Chain> view(int plane) const {
    int base = shared_ + plane * slot_.shared_steps[0];
    SF_UNROLL
    for (int i = 1; i <= Rank; ++i) base -= box_[i].begin * slot_.shared_steps[i];
    return {slot_, base};
  }

  SF_DEVICE void start_loading() const { copy<true>(); }
  SF_DEVICE void store() const { copy<false>(); }

 private:
  using Chunk = Pack<u32, access_bytes / 4>;

  SF_DEVICE int misalignment(i64 offset) const {
    return static_cast<int>((reinterpret_cast<u64>(tensor_) + offset) % access_bytes);
  }

  template <bool Loading>
  SF_DEVICE void copy() const {
    int crew = static_cast<int>(thread_index());
    const int member = peel(crew, slot_.crew);
    SF_UNROLL_BY(1)
    for (int run = crew; run < slot_.runs; run += slot_.crews) {
      i64 global = first_;
      int shared = shared_;
      int bytes = 0;
      bool exists = true;
      int rest = run;
      SF_UNROLL
      for (int i = Rank; i >= 0; --i) {
        const int count = box_[i].end - box_[i].begin;
        if (i == run_index_) bytes = count * slot_.shared_steps[i];
        if (i == Rank || i >= run_index_) continue;
        const int index = i == 0 ? rest : peel(rest, slot_.run_counts[i]);
        exists &= index < count;
        global += index * slot_.global_steps[i];
        shared += index * slot_.shared_steps[i];
      }
      if (exists && bytes > 0) copy_run<Loading>(global, shared_memory() + shared, bytes, member);
    }
  }

  template <bool Loading>
  SF_DEVICE void copy_run(i64 offset, char* shared, int bytes, int member) const {
    char* global = tensor_ + offset;
    // A load may round outwards to whole chunks, except at the ends of the tensor.
    const int before = misalignment(offset);
    const int after = (before + bytes) % access_bytes;
    int begin = -before;
    int end = bytes - after;
    if (before != 0 && !(Loading && offset >= before)) begin += access_bytes;
    if (after != 0 && Loading && offset + end + access_bytes <= slot_.bytes) end += access_bytes;

    const int stride = static_cast<int>(slot_.crew.value) * access_bytes;
    SF_UNROLL_BY(2)
    for (int i = begin + member * access_bytes; i < end; i += stride) {
      if constexpr (Loading) {
        start_copy(shared + i, global + i);
      } else {
        *reinterpret_cast<Chunk*>(global + i) = *reinterpret_cast<const Chunk*>(shared + i);
      }
    }

    // A crew has at least as many members as the two ragged ends have elements.
    const int head = least(most(begin, 0), bytes);
    const int own = member * int{sizeof(E)};
    const int i = own < head ? own : own - head + most(end, head);
    if (i >= bytes) return;
    E& in_global = *reinterpret_cast<E*>(global + i);
    E& in_shared = *reinterpret_cast<E*>(shared + i);
    (Loading ? in_shared : in_global) = Loading ? in_global : in_shared;
  }

  const StagedSlot& slot_;
  const Box<Rank>& box_;
  int run_index_;
  char* tensor_;
  i64 first_ = 0;  ///< The byte offset of the box in the tensor.
  int shared_;     ///< And in shared memory.
};

}  // namespace sf
