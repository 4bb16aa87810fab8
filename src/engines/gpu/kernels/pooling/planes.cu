// Global pooling of channels-first tensors: each plane is one run of memory, of any length.
#include "pooling/geometry.cuh"
#include "pooling/gradients.cuh"
#include "pooling/reducers.cuh"
#include "team.cuh"

namespace sf {

/// The aligned pack at `first` of a tensor with `size` elements; zeros where that passes its ends.
template <int Lanes, class T>
SF_DEVICE Words<T, Lanes> load_within(const T* tensor, i64 first, i64 size) {
  if (first >= 0 && first + Lanes <= size)
    return bit_cast<Words<T, Lanes>>(load_pack<Lanes>(tensor + first));
  Pack<T, Lanes> pack{};
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) {
    if (within(first + i, size)) pack[i] = tensor[first + i];
  }
  return bit_cast<Words<T, Lanes>>(pack);
}

/// A team reads its plane in aligned packs. A misaligned plane only rotates its elements among the
/// team's lanes, and the fold by halves does not notice a rotation: the bits stay the same.
template <class Reducer, class Side>
SF_KERNEL(pool_max_threads)
void pool_planes(const PoolPlanesArguments a) {
  await_earlier_kernels();
  using T = typename Reducer::Element;
  constexpr int lanes = access_bytes / sizeof(T);
  constexpr int block_turns = 64;  // Summed on their own, so that long sums stay accurate.
  using Lanes = EachLane<Reducer, lanes>;
  const Lanes each{a.p};
  const Reducer& reducer = each.reducer;

  const auto* x = static_cast<const T*>(a.pointers.slots[source_slot]);
  const auto length = static_cast<int>(a.length.value);
  const int member = static_cast<int>(thread_index()) & ((1 << a.team_bits) - 1);
  const i64 plane = (i64{block_index()} * block_threads() + thread_index()) >> a.team_bits;
  const i64 origin = plane * length;
  const auto shift = static_cast<int>((reinterpret_cast<u64>(x) / sizeof(T) + origin) % lanes);
  const int turn = lanes << a.team_bits;
  const bool is_inner = origin >= lanes && origin + length + lanes <= a.planes * length;

  const auto nothing = each.padding(-1);
  auto total = nothing;
  for (int begin = 0; begin < length && plane < a.planes; begin += block_turns * turn) {
    const int count = least(length - begin, block_turns * turn);
    auto block = nothing;
    SF_UNROLL_BY(1)
    for (int first = member * lanes - shift; first < count; first += plane_batch * turn) {
      Array<Words<T, lanes>, plane_batch> words;
      if (is_inner) {
        const T* from = x + (origin + begin + first);
        SF_UNROLL
        for (int u = 0; u < plane_batch; ++u) {
          words[u] = bit_cast<Words<T, lanes>>(
              load_pack<lanes>(from + u * turn, first + u * turn < count));
        }
      } else {
        SF_UNROLL
        for (int u = 0; u < plane_batch; ++u) {
          words[u] = load_within<lanes>(x, origin + begin + first + u * turn, a.planes * length);
        }
      }
      SF_UNROLL
      for (int u = 0; u < plane_batch; ++u) {
        const int at = first + u * turn;
        if (at >= count) break;
        auto values = widen(bit_cast<Pack<T, lanes>>(words[u]));
        if (at < 0 || at + lanes > count) {
          const u32 inside = (1U << least(count - at, lanes)) - (1U << most(-at, 0));
          SF_UNROLL
          for (int i = 0; i < lanes; ++i) {
            if ((inside >> i & 1U) == 0) values[i] = widen(Reducer::padding());
          }
        }
        SF_UNROLL
        for (int i = 0; i < lanes; ++i)
          block[i] = reducer.combine(block[i], reducer.begin(values[i], begin + at + i));
      }
    }
    total = each.merge(total, block);
  }

  total = merge_team(each, total, member, a.team_bits, 1);
  if (member != 0 || plane >= a.planes) return;
  SF_UNROLL
  for (int half = lanes / 2; half > 0; half /= 2) {
    SF_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      if (i < half) total[i] = reducer.merge(total[i], total[i + half]);
    }
  }
  if (auto* y = static_cast<T*>(a.pointers.slots[result_slot])) {
    const auto value = reducer.finish(total[0], pool_divisor<Wide<T>>(a.divisor, length));
    y[plane] = narrow<T, 1>({value})[0];
  }
  if constexpr (!same_type<Side, Unused>) {
    // If nothing beat the padding, all are equal to it and the first wins.
    static_cast<Side*>(a.pointers.slots[side_slot])[plane] =
        static_cast<Side>(plane * a.plane_index_step + most(total[0].tap, 0));
  }
}

/// Threads write dx in packs. A plane is at least a pack long, so a pack touches at most two.
template <class Rule, int Lanes, class Index>
SF_KERNEL(pool_max_threads)
void pool_planes_backward(const PoolPlanesArguments a) {
  await_earlier_kernels();
  using T = typename Rule::Element;
  using Side = typename Rule::Side;
  const Rule rule{a.p};
  const auto length = static_cast<Index>(a.length.value);
  const auto planes = static_cast<Index>(a.planes);
  const Index size = planes * length;
  const auto threads = static_cast<Index>(block_threads());
  const Index start = (static_cast<Index>(block_index()) * threads * plane_batch +
                       static_cast<Index>(thread_index())) *
                      Lanes;

  const auto upstream_of = [&](Index plane) {
    plane = least<Index>(plane, planes - 1);
    const T dy = load_pack<1>(static_cast<const T*>(a.pointers.slots[source_slot]) + plane)[0];
    Wide<Side> side{};
    if constexpr (!same_type<Side, Unused>)
      side = widen(read_only(static_cast<const Side*>(a.pointers.slots[side_slot]) + plane));
    return rule.prepare(widen(dy), side, pool_divisor<Wide<T>>(a.divisor, length),
                        plane * a.plane_index_step);
  };

  Array<Pack<T, Lanes>, plane_batch> packs;
  SF_UNROLL
  for (int u = 0; u < plane_batch; ++u) {
    const Index first = start + u * threads * Lanes;
    Index plane = first;
    const Index position = peel(plane, a.length);
    const auto near = upstream_of(plane);
    const auto far = upstream_of(plane + 1);
    Pack<T, Lanes> x{};
    if constexpr (Rule::reads_x)
      x = bit_cast<Pack<T, Lanes>>(
          load_within<Lanes>(static_cast<const T*>(a.pointers.slots[x_slot]), first, size));
    Array<Wide<T>, Lanes> dx{};
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      const bool is_near = i < length - position;
      rule.add(dx[i], is_near ? near : far, position + i - (is_near ? 0 : length), widen(x[i]));
    }
    packs[u] = narrow<T>(dx);
  }

  auto* dx = static_cast<T*>(a.pointers.slots[result_slot]);
  SF_UNROLL
  for (int u = 0; u < plane_batch; ++u) {
    const Index first = start + u * threads * Lanes;
    if (first + Lanes <= size) {
      store_pack(dx + first, packs[u]);
    } else if (first < size) {
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i) {
        if (first + i < size) dx[first + i] = packs[u][i];
      }
    }
  }
}

}  // namespace sf
