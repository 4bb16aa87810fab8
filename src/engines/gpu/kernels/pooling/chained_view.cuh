// A view whose loads or stores are a chain's. Within a plane, each operand either has one value or
// is laid out like the tensor that the view stands for.
#pragma once

#include "chain/program.cuh"
#include "pooling/arguments.hpp"

namespace sf {

template <class E, int Lanes, class Index, class Chain>
class ChainedView {
  using Runner = typename Chain::template On<Lanes>;

 public:
  using Element = E;

  SF_DEVICE ChainedView(const PoolDirectArguments& a, PoolSlot slot, Index batch, Index channel)
      : a_{slot == source_slot ? a.before : a.after},
        strides_{a.strides[slot]},
        batch_{batch},
        channel_{channel} {
    runner_.prepare(a_.chain, Place{*this, 0});
  }

  SF_DEVICE Index step(int axis) const { return static_cast<Index>(strides_.axes[axis]); }

  SF_DEVICE Pack<E, Lanes> load(Index offset, bool wanted = true) const {
    typename Runner::Loads loads{};
    if (wanted) Runner::load(loads, a_.chain, Place{*this, offset});
    Pack<E, Lanes> pack;
    runner_.finish(
        loads, a_.chain, Place{*this, offset}, {},
        [&](int, const typename Runner::Vector& values) { pack = narrow_to<E>(values); });
    return bit_cast<Pack<E, Lanes>>(wanted ? bit_cast<Words<E, Lanes>>(pack) : Words<E, Lanes>{});
  }
  SF_DEVICE auto load_wide(Index offset, bool wanted = true) const {
    return widen(load(offset, wanted));
  }

  SF_DEVICE void store(Index offset, const Pack<E, Lanes>& pack) const {
    typename Runner::Loads loads;
    Runner::load(loads, a_.chain, Place{*this, offset});
    runner_.finish(loads, a_.chain, Place{*this, offset}, widen(pack));
  }

 private:
  struct Place {
    static constexpr int lane = 0;

    const ChainedView& view;
    Index offset;

    SF_DEVICE Index start(int slot) const {
      return view.batch_ * static_cast<Index>(view.a_.outer_steps[slot]) +
             view.channel_ * static_cast<Index>(view.a_.chain.lane_steps[slot]) + offset;
    }
  };

  const EpilogueArguments& a_;
  const PoolStrides& strides_;
  Index batch_;
  Index channel_;
  Runner runner_;
};

}  // namespace sf
