// Max unpooling. Forward never scatters to global memory: a block owns a tile of y, finds in shared
// memory the last element that points at each place, and then writes the tile once, zeros and all.
// Where a plane takes several tiles, a survey first notes which slices of x point into each.
#include "pack.cuh"
#include "unpooling/arguments.hpp"

namespace sf {

/// Linear: every tensor's positions are evenly spaced. Spanning: indices count from the start of
/// the tensor, and so may leave their own plane.
template <class IndexType, bool Linear, bool Spanning>
struct UnpoolGeometry {
  using Index = IndexType;
  using Unsigned = Choose<sizeof(Index) == 4, u32, u64>;
  static constexpr bool spanning = Spanning;

  struct Place {
    Index n;
    Index c;
    Index position;
    bool exists;
  };
  /// One thread's elements of a few slices.
  struct Batch {
    Array<Place, unpool_batch> places;
    Array<i64, unpool_batch> indices;
  };

  static SF_DEVICE Index count(const Divider& divider) { return static_cast<Index>(divider.value); }

  static SF_DEVICE Index offset(const UnpoolPlanes& planes, Place at) {
    Index sum = at.n * static_cast<Index>(planes.image) + at.c * static_cast<Index>(planes.channel);
    if constexpr (Linear) return sum + at.position * static_cast<Index>(planes.strides[0]);
    SF_UNROLL
    for (int i = 0; i < unpool_max_axes; ++i) {
      sum += peel(at.position, planes.extents[i]) * static_cast<Index>(planes.strides[i]);
    }
    return sum;
  }

  /// This thread's element of a group's slice.
  static SF_DEVICE Place element(const UnpoolArguments& a, Index n, Index group, Index slice) {
    Index rest = slice * unpool_threads + static_cast<Index>(thread_index());
    const bool in_group = rest < count(a.group) * count(a.pooled_plane);
    Index c = group * count(a.group) + peel(rest, a.inner_channels);
    const Index position = peel(rest, a.pooled_plane);
    c += rest;
    return {n, c, position, in_group && c < count(a.channels) && n < static_cast<Index>(a.batch)};
  }

  /// The same, with slices counted through the whole tensor.
  static SF_DEVICE Place element(const UnpoolArguments& a, Index slice) {
    const Index in_group = peel(slice, a.slices);
    const Index group = peel(slice, a.groups);
    return element(a, slice, group, in_group);
  }

  /// Reads the indices of place_of(0), place_of(1) and so on; -1 for a place that does not exist.
  template <class PlaceOf>
  static SF_DEVICE Batch read_batch(const UnpoolArguments& a, PlaceOf place_of) {
    Batch batch;
    SF_UNROLL
    for (int u = 0; u < unpool_batch; ++u) {
      const Place at = batch.places[u] = place_of(u);
      batch.indices[u] = at.exists ? read_only(a.indices + offset(a.index_planes, at)) : -1;
    }
    return batch;
  }

  static SF_DEVICE Batch read_own_batch(const UnpoolArguments& a) {
    return read_batch(
        a, [&](int u) { return element(a, static_cast<Index>(block_index()) * unpool_batch + u); });
  }

  /// The place of a number that counts through a plane, or if Spanning through the tensor.
  static SF_DEVICE Place locate(const UnpoolArguments& a, const Divider& plane, Index number,
                                Index n, Index c) {
    if constexpr (!Spanning) return {n, c, number, true};
    const Index position = peel(number, plane);
    c = peel(number, a.channels);
    return {number, c, position, true};
  }

  static SF_DEVICE Index pooled_number(const UnpoolArguments& a, Place at) {
    return at.position + (Spanning ? (at.n * count(a.channels) + at.c) * count(a.pooled_plane) : 0);
  }

  static SF_DEVICE Place target(const UnpoolArguments& a, Place source, i64 index) {
    const bool is_valid = within(index, a.index_limit);
    if (source.exists && !is_valid && a.bad_index != nullptr) *a.bad_index = index;
    Place at =
        locate(a, a.unpooled_plane, is_valid ? static_cast<Index>(index) : 0, source.n, source.c);
    at.exists = is_valid;
    return at;
  }
};

template <int = 0>
SF_KERNEL(unpool_threads)
void unpool_forget(const UnpoolArguments a) {
  await_earlier_kernels();
  const i64 tile = i64{block_index()} * unpool_threads + thread_index();
  if (tile < a.batch * a.groups.value * a.spans.value) a.sources[tile] = {};
}

/// Most of a slice points into the same few tiles, so those are first gathered in shared memory.
template <class Geometry>
SF_KERNEL(unpool_threads)
void unpool_survey(const UnpoolArguments a) {
  await_earlier_kernels();
  constexpr u32 no_tile = ~0U;
  auto* notes = reinterpret_cast<u32*>(shared_memory());
  notes[thread_index()] = no_tile;
  const auto batch = Geometry::read_own_batch(a);
  barrier();

  Array<u32, unpool_batch> tiles;
  const auto note_of = [&](int u) -> u32& {
    return notes[u * unpool_notes + tiles[u] % unpool_notes];
  };
  SF_UNROLL
  for (int u = 0; u < unpool_batch; ++u) {
    const auto at = Geometry::target(a, batch.places[u], batch.indices[u]);
    const auto group = at.n * Geometry::count(a.groups) + divide(at.c, a.group);
    tiles[u] =
        at.exists ? static_cast<u32>(group * Geometry::count(a.spans) + divide(at.position, a.span))
                  : no_tile;
    if (at.exists) note_of(u) = tiles[u];
  }
  barrier();

  const auto report = [&](u32 tile, u32 u) {
    if (tile == no_tile) return;
    const u32 slice = block_index() * unpool_batch + u;
    atomic_max(&a.sources[tile].inverted_first, ~slice);
    atomic_max(&a.sources[tile].end, slice + 1);
  };
  report(notes[thread_index()], thread_index() / unpool_notes);
  SF_UNROLL
  for (int u = 0; u < unpool_batch; ++u) {
    if (note_of(u) != tiles[u]) report(tiles[u], u);
  }
}

/// Lanes neighbours of a tile are neighbours in y, and are stored together.
template <class T, class Geometry, int Lanes>
SF_KERNEL(unpool_threads)
void unpool(const UnpoolArguments a) {
  await_earlier_kernels();
  using Index = typename Geometry::Index;
  using Place = typename Geometry::Place;
  using Claim = typename Geometry::Unsigned;  // An element's number, plus one.
  using Claims = Pack<Claim, Lanes>;
  const auto count = [](const Divider& divider) { return Geometry::count(divider); };

  auto n = static_cast<Index>(block_index());
  const Index group = peel(n, a.groups);
  const Index span = peel(n, a.spans);
  const Index first_channel = group * count(a.group);
  const Index first_position = span * count(a.span);
  const Index group_number = n * count(a.groups) + group;
  const Index inner = count(a.inner_channels);
  const bool channels_inner = inner > 1;

  auto* claims = reinterpret_cast<Claim*>(shared_memory());
  const auto places = static_cast<int>(count(a.group) * count(a.span));
  const int first_place = static_cast<int>(thread_index()) * Lanes;
  for (int i = first_place; i < places; i += unpool_threads * Lanes) {
    *reinterpret_cast<Claims*>(claims + i) = {};
  }

  const Index own_slices = group_number * count(a.slices);
  Index begin = own_slices;
  Index end = own_slices + count(a.slices);
  if (a.sources != nullptr) {
    const UnpoolSources sources = a.sources[group_number * count(a.spans) + span];
    begin = sources.end == 0 ? 0 : static_cast<Index>(~sources.inverted_first);
    end = static_cast<Index>(sources.end);
  }
  barrier();

  for (Index slice = begin; slice < end; slice += unpool_batch) {
    const auto batch = Geometry::read_batch(a, [&](int u) {
      Place at = Geometry::spanning ? Geometry::element(a, slice + u)
                                    : Geometry::element(a, n, group, slice + u - own_slices);
      at.exists &= slice + u < end;
      return at;
    });
    SF_UNROLL
    for (int u = 0; u < unpool_batch; ++u) {
      const Place at = Geometry::target(a, batch.places[u], batch.indices[u]);
      const Index member = at.c - first_channel;
      const Index position = at.position - first_position;
      if (at.exists && at.n == n && within(member, count(a.group)) &&
          within(position, count(a.span))) {
        atomic_max(claims + (member * (channels_inner ? 1 : count(a.span)) + position * inner),
                   static_cast<Claim>(Geometry::pooled_number(a, batch.places[u]) + 1));
      }
    }
  }
  barrier();

  SF_UNROLL_BY(2)
  for (int i = first_place; i < places; i += unpool_threads * Lanes) {
    int rest = i;
    Place at{n, first_channel + peel(rest, a.inner_channels), 0, true};
    at.position = first_position + peel(rest, a.span);
    at.c += rest;
    const Claims winners = *reinterpret_cast<const Claims*>(claims + i);
    Pack<T, Lanes> values{};
    SF_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) {
      if (winners[lane] == 0) continue;
      const Place from = Geometry::locate(a, a.pooled_plane, static_cast<Index>(winners[lane] - 1),
                                          n, at.c + (channels_inner ? lane : 0));
      values[lane] = load_pack<1>(static_cast<const T*>(a.pooled) +
                                  Geometry::offset(a.pooled_planes, from))[0];
    }
    if (at.c < count(a.channels) && at.position < count(a.unpooled_plane)) {
      store_pack(static_cast<T*>(a.unpooled) + Geometry::offset(a.unpooled_planes, at), values);
    }
  }
}

template <class T, class Geometry>
SF_KERNEL(unpool_threads)
void unpool_backward(const UnpoolArguments a) {
  await_earlier_kernels();
  const auto batch = Geometry::read_own_batch(a);
  Array<Pack<T, 1>, unpool_batch> values{};
  SF_UNROLL
  for (int u = 0; u < unpool_batch; ++u) {
    const auto at = Geometry::target(a, batch.places[u], batch.indices[u]);
    if (!at.exists) continue;
    values[u] =
        load_pack<1>(static_cast<const T*>(a.unpooled) + Geometry::offset(a.unpooled_planes, at));
  }
  SF_UNROLL
  for (int u = 0; u < unpool_batch; ++u) {
    if (!batch.places[u].exists) continue;
    static_cast<T*>(a.pooled)[Geometry::offset(a.pooled_planes, batch.places[u])] = values[u][0];
  }
}

}  // namespace sf
