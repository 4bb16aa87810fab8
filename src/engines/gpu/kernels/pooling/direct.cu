// Pooling straight from global memory, with any strides. A pack's lanes are neighbouring channels,
// so channels-last tensors move 16 bytes to an access.
#include "pooling/chained_view.cuh"
#include "pooling/scan_backward.cuh"
#include "pooling/slide_backward.cuh"
#include "pooling/slide_forward.cuh"
#include "team.cuh"

namespace sf {

template <class E, int Lanes, class Index>
class GlobalView {
 public:
  using Element = E;

  SF_DEVICE GlobalView(const PoolDirectArguments& a, PoolSlot slot, Index batch, Index channel)
      : data_{static_cast<E*>(a.pointers.slots[slot])},
        strides_{a.strides[slot]},
        base_{batch * static_cast<Index>(strides_.batch) +
              channel * (Lanes > 1 ? 1 : static_cast<Index>(strides_.channel))} {}

  SF_DEVICE Index step(int axis) const { return static_cast<Index>(strides_.axes[axis]); }

  SF_DEVICE Pack<E, Lanes> load(Index offset, bool wanted = true) const {
    return load_pack<Lanes>(data_ + (base_ + offset), wanted);
  }
  SF_DEVICE auto load_wide(Index offset, bool wanted = true) const {
    return widen(load(offset, wanted));
  }
  SF_DEVICE void store(Index offset, const Pack<E, Lanes>& pack) const {
    store_pack(data_ + (base_ + offset), pack);
  }

 private:
  E* data_;
  const PoolStrides& strides_;
  Index base_;
};

template <class E, int Lanes, class Index, class Chain>
using ViewThrough = Choose<same_type<Chain, NoChain>, GlobalView<E, Lanes, Index>,
                           ChainedView<E, Lanes, Index, Chain>>;

/// Turns a flat number into an item, and returns the ports of its channels.
template <class Walker, class Before, class After, class Index>
SF_DEVICE auto locate(const PoolDirectArguments& a, Index number,
                      Array<Index, Walker::rank>& item) {
  using T = typename Walker::T;
  constexpr int lanes = Walker::lanes;
  Index group = peel(number, a.inner_groups);
  SF_UNROLL
  for (int axis = Walker::rank - 1; axis >= 0; --axis) item[axis] = peel(number, a.items[axis]);
  group += peel(number, a.outer_groups);
  const Index channel = group * lanes;
  return Ports<ViewThrough<T, lanes, Index, Before>, ViewThrough<T, lanes, Index, After>,
               GlobalView<typename Walker::Side, lanes, Index>, GlobalView<T, lanes, Index>>{
      {a, source_slot, number, channel},
      {a, result_slot, number, channel},
      {a, side_slot, number, channel},
      {a, x_slot, number, channel},
      number * a.channels + channel,
      !same_type<After, NoChain> || writes_result<Walker>(a.pointers)};
}

/// A thread for each item.
template <class Walker, class Before, class After>
SF_KERNEL(pool_max_threads)
void pool_direct(const PoolDirectArguments a) {
  await_earlier_kernels();
  using Index = typename Walker::Index;
  const Index number = static_cast<Index>(block_index()) * static_cast<Index>(block_threads()) +
                       static_cast<Index>(thread_index());
  if (number >= static_cast<Index>(a.total)) return;
  Array<Index, Walker::rank> item;
  const auto ports = locate<Walker, Before, After>(a, number, item);
  Walker{a.geometry}.run(ports, item);
}

/// A team for each output of a ScanForward.
template <class Walker, class Before, class After>
SF_KERNEL(pool_max_team_threads)
void pool_teams(const PoolTeamArguments a) {
  await_earlier_kernels();
  using Index = typename Walker::Index;
  using State = typename Walker::State;
  const Walker walker{a.direct.geometry};
  const auto total = static_cast<Index>(a.direct.total);
  const auto splits = static_cast<Index>(a.splits.value);

  const auto thread = static_cast<int>(thread_index());
  const int low_bits = a.members_adjacent ? a.team.bits : a.item_bits;
  const int low = thread & ((1 << low_bits) - 1);
  const int member = a.members_adjacent ? low : thread >> low_bits;
  Index block = static_cast<Index>(block_index());
  const Index split = a.merges_splits ? 0 : peel(block, a.splits);
  const Index number = (block << a.item_bits) + (a.members_adjacent ? thread >> low_bits : low);

  Array<Index, Walker::rank> output;
  const auto ports =
      locate<Walker, Before, After>(a.direct, least<Index>(number, total - 1), output);
  State* partial = static_cast<State*>(a.direct.pointers.scratch);
  State state = walker.nothing();
  if (number < total && a.merges_splits) {
    for (Index i = member; i < splits; i += 1 << a.team.bits) {
      state = walker.lane_reducer().merge(state, partial[i * total + number]);
    }
  } else if (number < total) {
    auto share = Share<Index, Walker::rank>::of(member, a.team.axis_bits);
    share.first[0] += split * share.step[0];
    share.step[0] *= splits;
    state = walker.reduce(ports.source, output, share);
  }

  state = merge_team(walker.lane_reducer(), state, member, a.team.bits,
                     a.members_adjacent ? 1 : 1 << a.item_bits);
  if (member != 0 || number >= total) return;
  if (splits > 1 && !a.merges_splits) {
    partial[split * total + number] = state;
  } else {
    walker.write(ports, output, state);
  }
}

}  // namespace sf
