// Where a thread is among a chain's kept and walked axes, in items.
#pragma once

#include "basics.cuh"

namespace sf {

template <class Arguments, class Index, int Axes>
struct MapPlace {
  static constexpr int lane = 0;

  const Arguments& a;
  Array<Index, Axes> at;

  template <int First, int Rank>
  SF_DEVICE MapPlace with(Index item) const {
    MapPlace place = *this;
    SF_UNROLL
    for (int i = First; i < First + Rank; ++i)
      place.at[i] = i + 1 < First + Rank ? peel(item, a.axes[i].items) : item;
    return place;
  }

  SF_DEVICE Index start(int slot) const {
    Index offset = 0;
    SF_UNROLL
    for (int i = 0; i < Axes; ++i) offset += at[i] * static_cast<Index>(a.axes[i].steps[slot]);
    return offset;
  }
};

}  // namespace sf
