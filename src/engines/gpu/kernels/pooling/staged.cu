// Pooling of channels-first tensors, whose rows are too short and ragged to load as packs. A block
// copies a tile into shared memory, pools it there, and copies the result out.
#include "pooling/scan_backward.cuh"
#include "pooling/slide_backward.cuh"
#include "pooling/slide_forward.cuh"
#include "pooling/stage.cuh"

namespace sf {

template <class Walker, class Before = NoChain, class After = NoChain>
SF_KERNEL(pool_max_threads)
void pool_staged(const PoolStagedArguments a) {
  using T = typename Walker::T;
  using Side = typename Walker::Side;
  constexpr int rank = Walker::rank;
  constexpr int lanes = Walker::lanes;
  constexpr bool is_backward = Walker::is_backward;
  constexpr bool has_side = !same_type<Side, Unused>;
  const bool has_result = writes_result<Walker>(a.pointers);
  const Walker walker{a.geometry};

  int tile = static_cast<int>(block_index());
  Array<int, rank> first_item;
  Box<rank> sources;
  Box<rank> results;
  SF_UNROLL
  for (int axis = rank - 1; axis >= 0; --axis) {
    const auto tile_items = static_cast<int>(a.items[axis].value);
    first_item[axis] = peel(tile, a.tiles[axis]) * tile_items;
    const Range<int> items{first_item[axis], first_item[axis] + tile_items};
    // An axis that is not cut is copied whole, so that it joins the runs outside it.
    const auto clip = [&](Range<int> range, int extent) -> Range<int> {
      if (a.tiles[axis].value == 1) return {0, extent};
      return {most(range.begin, 0), least(range.end, extent)};
    };
    const Windows<int> windows{a.geometry, axis};
    sources[1 + axis] =
        clip(walker.sources(axis, items), is_backward ? windows.output() : windows.input());
    results[1 + axis] =
        clip(walker.results(axis, items), is_backward ? windows.input() : windows.output());
  }
  const int first_plane = tile * a.tile_planes;
  sources[0] = results[0] = {first_plane, least(first_plane + a.tile_planes, a.planes)};

  const Stage<T, rank> source{a, source_slot, sources};
  const Stage<T, rank> result{a, result_slot, results};
  const Stage<Side, rank> side{a, side_slot, is_backward ? sources : results};
  const Stage<T, rank> x{a, x_slot, results};
  source.start_loading();
  if constexpr (is_backward && has_side) side.start_loading();
  if constexpr (Walker::reads_x) x.start_loading();
  finish_copies();
  barrier();

  SF_UNROLL_BY(1)
  for (int number = static_cast<int>(thread_index()); number < a.tile_items;
       number += static_cast<int>(block_threads())) {
    Array<int, rank> item;
    int group = number;
    bool exists = true;
    SF_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis) {
      item[axis] = first_item[axis] + peel(group, a.items[axis]);
      exists &= walker.results(axis, {item[axis], item[axis] + 1}).begin < results[1 + axis].end;
    }
    // Lanes past the last plane work on leftover shared memory, and are never copied out.
    const int plane = group * lanes;
    if (!exists || first_plane + plane >= a.planes) continue;
    walker.run(
        Ports<SharedView<T, lanes, rank, Before>, SharedView<T, lanes, rank, After>,
              SharedView<Side, lanes, rank, NoChain>, SharedView<T, lanes, rank, NoChain>>{
            source.template view<lanes, Before>(plane), result.template view<lanes, After>(plane),
            side.template view<lanes>(plane), x.template view<lanes>(plane), first_plane + plane,
            has_result},
        item);
  }
  barrier();

  if (has_result) result.store();
  if constexpr (!is_backward && has_side) side.store();
}

}  // namespace sf
