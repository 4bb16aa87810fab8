// One tensor's part of a tile, in shared memory. Each byte keeps its global address modulo 16, so
// copies move aligned 16-byte chunks whatever the width of a row or the alignment of the tensor.
#pragma once

#include "pooling/geometry.cuh"
#include "spans.cuh"

namespace sf {

/// A pack's lanes are neighbouring planes.
template <class E, int Lanes, int Rank>
class SharedView {
 public:
  using Element = E;

  SF_DEVICE SharedView(const StagedSlot& slot, int base)
      : slot_{slot}, base_{shared_memory() + base} {}

  SF_DEVICE int step(int axis) const {
    return axis == Rank - 1 ? int{sizeof(E)} : slot_.shared_steps[1 + axis];
  }

  /// With offsets counted from that one.
  SF_DEVICE SharedView from(int offset) const {
    SharedView view = *this;
    view.base_ += offset;
    return view;
  }

  SF_DEVICE Pack<E, Lanes> load(int offset, bool wanted = true) const {
    Pack<E, Lanes> pack;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) pack[i] = wanted ? element(offset, i) : E{};
    return pack;
  }

  /// Lane by lane: packing them only to take them apart would double the instructions.
  SF_DEVICE auto load_wide(int offset, bool wanted = true) const {
    const Pack<E, Lanes> pack = load(offset, wanted);
    Array<Wide<E>, Lanes> values;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) values[i] = widen(pack[i]);
    return values;
  }

  SF_DEVICE void store(int offset, const Pack<E, Lanes>& pack) const {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) element(offset, i) = pack[i];
  }

 private:
  SF_DEVICE E& element(int offset, int lane) const {
    return *reinterpret_cast<E*>(base_ + offset + lane * slot_.shared_steps[0]);
  }

  const StagedSlot& slot_;
  char* base_;
};

/// Where a tile's part of a tensor starts: its plane, then its position along each axis.
template <int Rank>
using Corner = Array<int, 1 + Rank>;

template <class E, int Rank>
class Stage {
 public:
  /// `corner` may lie before the tensor's start.
  SF_DEVICE Stage(const PoolStagedArguments& a, PoolSlot slot, const Corner<Rank>& corner)
      : slot_{a.slots[slot]},
        corner_{corner},
        run_index_{a.run_index},
        tensor_{static_cast<char*>(a.pointers.slots[slot])} {
    int offset = 0;
    SF_UNROLL
    for (int i = 1; i <= Rank; ++i) offset += begin(i) * slot_.shared_steps[i];
    const u32 low_bits = static_cast<u32>(reinterpret_cast<u64>(tensor_)) +
                         static_cast<u32>(offset) +
                         static_cast<u32>(corner[0]) * static_cast<u32>(slot_.shared_steps[0]);
    shared_ = slot_.shared_offset + static_cast<int>(low_bits % access_bytes);
    origin_ = shared_ - offset;
  }

  /// Indexed by the tensor's own coordinates, for the planes from `plane` of the tile on.
  template <int Lanes>
  SF_DEVICE SharedView<E, Lanes, Rank> view(int plane) const {
    return {slot_, origin_ + plane * slot_.shared_steps[0]};
  }

  SF_DEVICE void start_loading(SpanCopies& copies) const { copy<true>(copies); }
  SF_DEVICE void start_storing(SpanCopies& copies) const { copy<false>(copies); }

 private:
  SF_DEVICE int begin(int i) const { return most(corner_[i], 0); }
  SF_DEVICE int count(int i) const {
    return least(corner_[i] + slot_.counts[i], slot_.extents[i]) - begin(i);
  }

  /// Warps take the runs in turn.
  template <bool Loading>
  SF_DEVICE void copy(SpanCopies& copies) const {
    const auto warps = static_cast<int>(block_threads() / lanes);
    int first = static_cast<int>(thread_index() / lanes) - slot_.first_warp;
    if (first < 0) first += warps;
    SF_UNROLL_BY(1)
    for (int run = first; run < slot_.runs; run += warps) {
      i64 global = 0;
      int shared = shared_;
      int bytes = 0;
      bool exists = true;
      int rest = run;
      SF_UNROLL
      for (int i = Rank; i >= 0; --i) {
        const int index = i == Rank ? 0 : i == 0 ? rest : peel(rest, slot_.run_counts[i]);
        if (i == run_index_) bytes = count(i) * slot_.shared_steps[i];
        exists = exists && index < count(i);
        global += i64{begin(i) + index} * slot_.global_steps[i];
        shared += index * slot_.shared_steps[i];
      }
      if (exists) copy_run<Loading>(copies, global, shared_memory() + shared, bytes);
    }
  }

  template <bool Loading>
  SF_DEVICE void copy_run(SpanCopies& copies, i64 offset, char* shared, int bytes) const {
    char* global = tensor_ + offset;
    // A load may round outwards to whole chunks, except at the ends of the tensor.
    const auto before = static_cast<int>(reinterpret_cast<u64>(global) % access_bytes);
    const int after = (before + bytes) & (access_bytes - 1);
    int begin = -before;
    int end = bytes - after;
    if (before != 0 && !(Loading && offset >= before)) begin += access_bytes;
    if (after != 0 && Loading && offset + end + access_bytes <= slot_.bytes) end += access_bytes;
    if (begin < end && Loading) copies.start_load(shared + begin, global + begin, end - begin);
    if (begin < end && !Loading) copies.start_store(global + begin, shared + begin, end - begin);

    // A warp has a lane for each element of the two ragged ends.
    const int head = least(most(begin, 0), bytes);
    const auto own = static_cast<int>(thread_index() % lanes * sizeof(E));
    const int i = own < head ? own : own - head + most(end, head);
    if (i >= bytes) return;
    E& in_global = *reinterpret_cast<E*>(global + i);
    E& in_shared = *reinterpret_cast<E*>(shared + i);
    (Loading ? in_shared : in_global) = Loading ? in_global : in_shared;
  }

  const StagedSlot& slot_;
  const Corner<Rank>& corner_;
  int run_index_;
  char* tensor_;
  int shared_;  ///< Where the part's first element is.
  int origin_;  ///< Where position 0 of its first plane would be.
};

}  // namespace sf
