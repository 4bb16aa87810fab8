// Merges the values that a team of threads holds, in a fixed order.
#pragma once

#include "basics.cuh"

namespace sf {

struct AddLanes {
  template <class T, int Lanes>
  SF_DEVICE Array<T, Lanes> merge(Array<T, Lanes> a, const Array<T, Lanes>& b) const {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) a[i] += b[i];
    return a;
  }
};

/// The team has 2^team_bits members, `spacing` threads apart; member 0 gets the result. The whole
/// block must call it, with a State for each thread in shared memory. Halves are folded together,
/// so a commutative merge gives the same bits however the members' values are rotated.
template <class Merger, class State>
SF_DEVICE State merge_team(const Merger& merger, State state, int member, int team_bits,
                           int spacing) {
  State* mine = reinterpret_cast<State*>(shared_memory()) + thread_index();
  for (int half = (1 << team_bits) / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) *mine = state;
    barrier();
    if (member < half) state = merger.merge(state, mine[half * spacing]);
  }
  return state;
}

/// The same for a team of neighbouring lanes, which all get the result. The whole warp must call
/// it.
template <class Merger, class State>
SF_DEVICE State merge_lanes(const Merger& merger, State state, int team_bits) {
  for (int half = (1 << team_bits) / 2; half > 0; half /= 2) {
    auto words = bit_cast<Array<u32, sizeof(State) / 4>>(state);
    SF_UNROLL
    for (u32& word : words.values) word = shuffle_xor(word, half);
    state = merger.merge(state, bit_cast<State>(words));
  }
  return state;
}

}  // namespace sf
