// A thread's place in a kernel that pools tiles of a few planes at once, in any layout.
#pragma once

#include "pooling/ports.cuh"

namespace sf {

/// One tensor at a group of neighbouring channels. With Packed, one access moves them all. Lanes
/// past the last channel repeat the first one's work, down to storing the same bits.
template <class E, int Lanes, bool Packed>
class GroupView {
 public:
  SF_DEVICE GroupView(void* data, const PoolStrides& strides, int batch, int channel, int channels)
      : data_{static_cast<E*>(data)},
        strides_{strides},
        first_{batch * static_cast<int>(strides.batch) + channel * lane_step()},
        channels_{channels} {}

  SF_DEVICE int step(int axis) const { return static_cast<int>(strides_.axes[axis]); }

  SF_DEVICE Pack<E, Lanes> load(int offset) const {
    if constexpr (Packed) return load_pack<Lanes>(data_ + (first_ + offset));
    Pack<E, Lanes> pack;
    each_lane(offset, [&](int i, const E* element) { pack[i] = read_only(element); });
    return pack;
  }
  SF_DEVICE auto load_wide(int offset, bool /*wanted*/) const {
    const Pack<E, Lanes> pack = load(offset);
    if constexpr (Packed) return widen(pack);
    Array<Wide<E>, Lanes> values;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) values[i] = widen(pack[i]);
    return values;
  }

  SF_DEVICE void store(int offset, const Pack<E, Lanes>& pack) const {
    if constexpr (Packed)
      store_pack(data_ + (first_ + offset), pack);
    else
      each_lane(offset, [&](int i, E* element) { *element = pack[i]; });
  }

 private:
  SF_DEVICE int lane_step() const { return Packed ? 1 : static_cast<int>(strides_.channel); }

  SF_DEVICE void each_lane(int offset, auto visit) const {
    // A wide group has no registers to keep its lanes' offsets in.
    if (Lanes > 4 && channels_ >= Lanes) {
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i) visit(i, data_ + (first_ + offset + i * lane_step()));
    } else {
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i)
        visit(i, data_ + (first_ + (i < channels_ ? i : 0) * lane_step() + offset));
    }
  }

  E* data_;
  const PoolStrides& strides_;
  int first_;
  int channels_;
};

template <int Rank>
struct TilePlace {
  Array<int, Rank> at;  ///< In the tensor.
  bool exists;
};

/// The item that a thread shares. Those past the last read what it reads, and have no results.
template <int Rank, int Lanes, bool Backward, bool Packed>
class PoolTile {
 public:
  SF_DEVICE explicit PoolTile(const PoolTileArguments& a) : a_{a} {
    const auto thread = static_cast<int>(thread_index());
    item = a.channels_inside ? thread & ((1 << a.item_bits) - 1) : thread >> a.member_bits;
    member = a.channels_inside ? thread >> a.item_bits : thread & (members() - 1);

    const int number = static_cast<int>(block_index() << a.item_bits) + item;
    batch_ = least(number, a.items - 1);
    int group = peel(batch_, a.inner_groups);
    SF_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const Windows<int> windows{a.geometry, axis};
      const int first = peel(batch_, a.axes[axis].tiles) * results(axis);
      first_result[axis] = first;
      first_source[axis] =
          Backward ? windows.outputs_over(first).begin : most(windows.start(first), 0);
    }
    group += peel(batch_, a.outer_groups);
    channel_ = group * Lanes;
    channels_ = a.channels - channel_;
    exists = number < a.items;
  }

  SF_DEVICE int members() const { return 1 << a_.member_bits; }
  SF_DEVICE int results(int axis) const { return static_cast<int>(a_.axes[axis].results.value); }
  SF_DEVICE int sources(int axis) const { return static_cast<int>(a_.axes[axis].sources.value); }

  // The extents of the tensors.
  SF_DEVICE int all_results(int axis) const { return extent(axis, Backward); }
  SF_DEVICE int all_sources(int axis) const { return extent(axis, !Backward); }

  // By their row-major numbers in the tile and its box.
  SF_DEVICE TilePlace<Rank> result(int number) const {
    TilePlace<Rank> place{{}, exists};
    SF_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      place.at[axis] =
          first_result[axis] + (axis == 0 ? number : peel(number, a_.axes[axis].results));
      place.exists &= place.at[axis] < all_results(axis);
    }
    return place;
  }
  SF_DEVICE TilePlace<Rank> source(int number) const {
    TilePlace<Rank> place{{}, number < a_.sources};
    SF_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const int at =
          first_source[axis] + (axis == 0 ? number : peel(number, a_.axes[axis].sources));
      place.exists &= at < all_sources(axis);
      place.at[axis] = least(at, all_sources(axis) - 1);  // So that it can be loaded anyway.
    }
    return place;
  }

  template <class E>
  SF_DEVICE GroupView<E, Lanes, Packed> view(PoolSlot slot) const {
    return {a_.pointers.slots[slot], a_.strides[slot], batch_, channel_, channels_};
  }

  /// What a lane's indices start from.
  SF_DEVICE i64 plane_index(int lane) const {
    return (batch_ * a_.channels + channel_ + (lane < channels_ ? lane : 0)) *
           a_.geometry.plane_index_step;
  }

  bool exists;
  int item;    ///< In the block.
  int member;  ///< Among the item's threads.
  Array<int, Rank> first_result;
  Array<int, Rank> first_source;

 private:
  SF_DEVICE int extent(int axis, bool of_input) const {
    const Windows<int> windows{a_.geometry, axis};
    return of_input ? windows.input() : windows.output();
  }

  const PoolTileArguments& a_;
  int batch_;
  int channel_;
  int channels_;  ///< From channel_ on.
};

}  // namespace sf
