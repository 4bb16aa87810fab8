// Pooling of channels-first tensors, whose rows are too short and ragged to load as packs. A block
// copies a tile into shared memory, pools it there, and copies the result out.
#include "pooling/scan_backward.cuh"
#include "pooling/slide_backward.cuh"
#include "pooling/slide_forward.cuh"
#include "pooling/stage.cuh"
#include "team.cuh"

namespace sf {

template <class Walker>
SF_KERNEL(pool_max_threads)
void pool_staged(const PoolStagedArguments a) {
  await_earlier_kernels();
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
  Corner<rank> sources;
  Corner<rank> results;
  SF_UNROLL
  for (int axis = rank - 1; axis >= 0; --axis) {
    const StagedAxis& along = a.axes[axis];
    const int index = peel(tile, along.tiles);
    first_item[axis] = index * static_cast<int>(along.tile_items.value);
    sources[1 + axis] = divide(index * along.source_step, along.source_per) + along.first_source;
    results[1 + axis] = index * along.result_step + along.first_result;
  }
  const int first_plane = tile * a.tile_planes;
  sources[0] = results[0] = first_plane;

  const Stage<T, rank> source{a, source_slot, sources};
  const Stage<T, rank> result{a, result_slot, results};
  const Stage<Side, rank> side{a, side_slot, is_backward ? sources : results};
  const Stage<T, rank> x{a, x_slot, results};
  static_assert(pool_max_threads / sf::lanes * span_signal_bytes <= pool_signal_bytes);
  SpanCopies copies{shared_memory()};
  source.start_loading(copies);
  if constexpr (is_backward && has_side) side.start_loading(copies);
  if constexpr (Walker::reads_x) x.start_loading(copies);
  copies.finish_loads();
  barrier();

  const int team_bits = Walker::uses_teams ? a.team.bits : 0;
  SF_UNROLL_BY(1)
  for (int round = 0; round < a.tile_items << team_bits;
       round += static_cast<int>(block_threads())) {
    const int number = round + static_cast<int>(thread_index());
    int group = number >> team_bits;
    bool exists = group < a.tile_items;
    Array<int, rank> item;
    SF_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis) {
      item[axis] = first_item[axis] + peel(group, a.axes[axis].tile_items);
      exists = exists && item[axis] < a.axes[axis].items;
    }
    // Lanes past the last plane work on leftover shared memory, and are never copied out.
    const int plane = group * lanes;
    exists = exists && first_plane + plane < a.planes;
    const Ports<SharedView<T, lanes, rank>, SharedView<T, lanes, rank>,
                SharedView<Side, lanes, rank>, SharedView<T, lanes, rank>>
        ports{source.template view<lanes>(plane),
              result.template view<lanes>(plane),
              side.template view<lanes>(plane),
              x.template view<lanes>(plane),
              first_plane + plane,
              has_result};
    if constexpr (Walker::uses_teams) {
      const int member = number & ((1 << team_bits) - 1);
      auto state =
          exists ? walker.reduce(ports.source, item, Share<int, rank>::of(member, a.team.axis_bits))
                 : walker.nothing();
      state = merge_lanes(walker.lane_reducer(), state, team_bits);
      if (exists && member == 0) walker.write(ports, item, state);
    } else if (exists) {
      walker.run(ports, item);
    }
  }
  copies.publish_shared_writes();
  barrier();

  if (has_result) result.start_storing(copies);
  if constexpr (!is_backward && has_side) side.start_storing(copies);
  copies.finish_stores();
}

}  // namespace sf
