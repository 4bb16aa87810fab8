// A chain by itself. A thread stays at one kept item and walks through a split of the others; an
// item is Lanes elements along the innermost axis. finish.cu ends any reduction.
#include "chain/place.cuh"
#include "chain/program.cuh"
#include "chain/reductions.cuh"
#include "dropout/factors.cuh"

namespace sf {

/// An operand that has one element for each group along the inner axis.
template <class T, int Slot>
struct Grouped : Read<T, Slot, Form::gathered> {
  template <int Lanes, class Place>
  static SF_DEVICE void load(Loaded<Lanes>& loaded, const ChainArguments& a, const Place& place) {
    const T* const from = static_cast<const T*>(a.data[Slot]) + place.start(Slot);
    const auto step = static_cast<decltype(place.start(Slot))>(a.lane_steps[Slot]);
    Pack<T, Lanes> pack;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i)
      pack[i] = from[divide(place.at[0] * Lanes + i, place.a.group) * step];
    hold<T, Lanes>(loaded, bit_cast<Words<T, Lanes>>(pack));
  }
};

template <int Lanes, class Part>
SF_DEVICE typename Part::Single merged_lanes(Part part) {
  typename Part::Single total{};
  SF_UNROLL
  for (int lane = 0; lane < Lanes; ++lane) {
    typename Part::Single one;
    SF_UNROLL
    for (int i = 0; i < Part::quantities; ++i) one.quantity(i, 0) = part.quantity(i, lane);
    total.merge(one);
  }
  return total;
}

/// Merges the parts of the threads that have one kept item, by halves, and stores the result.
template <class W, int Lanes, class Part>
SF_DEVICE void store_partial(const MapArguments& a, Part part, i64 kept, int split, int member,
                             int spacing) {
  Part* const mine = reinterpret_cast<Part*>(shared_memory()) + thread_index();
  for (int members = a.down; members > 1;) {
    const int half = (members + 1) / 2;
    if (member >= half && member < members) *mine = part;
    barrier();
    if (member + half < members) part.merge(mine[half * spacing]);
    members = half;
  }
  if (member > 0 || kept >= a.kept_items) return;
  SF_UNROLL
  for (int i = 0; i < Part::quantities * Lanes; ++i) {
    const i64 item = (i64{split} * Part::quantities + i / Lanes) * a.kept_items + kept;
    static_cast<W*>(a.partials)[item * Lanes + i % Lanes] = part.quantity(i / Lanes, i % Lanes);
  }
}

/// A thread loads a Batch of items before it uses one.
template <class Chain, int Lanes, class Index, int KeptRank, int WalkedRank, bool InnerIsKept,
          int Batch>
SF_KERNEL(map_threads)
void chain_map(const MapArguments a) {
  await_earlier_kernels();
  using W = typename Chain::W;
  using Runner = typename Chain::template On<Lanes>;
  constexpr bool reduces = Chain::reductions > 0;
  int outer = static_cast<int>(thread_index());
  const int inner = peel(outer, a.inner_threads);
  const int member = InnerIsKept ? outer : inner;
  int split = static_cast<int>(block_index());
  const Index kept =
      static_cast<Index>(peel(split, a.columns)) * a.across + (InnerIsKept ? inner : outer);
  const Index end =
      kept < static_cast<Index>(a.kept_items) ? static_cast<Index>(a.walked_items) : 0;

  const auto origin = MapPlace<MapArguments, Index, KeptRank + WalkedRank>{
      a, {}}.template with<0, KeptRank>(end > 0 ? kept : 0);
  Runner runner;
  if (a.walked_items > 0) runner.prepare(a.chain, origin);
  Choose<Chain::template does<Merging::moments>, OpenMoments<W, Lanes>,
         Totals<W, most(Chain::reductions, 1), Lanes, Chain::template does<Merging::max>>>
      open{};

  SF_UNROLL_BY(1)
  for (int round = 0; round < a.rounds; ++round) {
    // A reduction starts at the end, which is still cached, and leaves the start for what follows.
    const Index first =
        (reduces ? a.rounds - 1 - round : round) * static_cast<Index>(a.round_step) +
        split * static_cast<Index>(a.split_step) + member;
    const auto item = [&](int i) { return first + i * static_cast<Index>(a.batch_step); };
    const auto place = [&](int i) { return origin.template with<KeptRank, WalkedRank>(item(i)); };
    Array<typename Runner::Loads, Batch> loads{};
    SF_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (item(i) < end) Runner::load(loads[i], a.chain, place(i));
    }
    SF_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (item(i) >= end) break;
      runner.finish(
          loads[i], a.chain, place(i), {},
          [&](int number, const Array<W, Lanes>& values) { open.add(number, values, i == 0); });
    }
  }

  if constexpr (reduces && InnerIsKept) {
    store_partial<W, Lanes>(a, open.closed(), kept, split, member, a.across);
  } else if constexpr (reduces) {
    store_partial<W, 1>(a, merged_lanes<Lanes>(open.closed()), kept, split, member, 1);
  }
}

}  // namespace sf
