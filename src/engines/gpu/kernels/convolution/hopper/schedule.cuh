// Which tiles a block of fprop or dgrad works on, and which part of each one's sum.
//
// Clusters take whole tiles in turn. If a cluster's blocks do not share weights, each has an equal
// part of the sum. With splits in the workspace it is stream-K: each cluster takes an equal run of
// all tiles' units, and the one that ends a tile also writes zeros for any splits that are left.
//
// A warp takes about 2,000 cycles over this arithmetic, which is as long as a short sum. So the
// lanes of the warp that loads work out a batch of passes at once, and the others read those.
#pragma once

#include "convolution/hopper/pipeline.cuh"

namespace sf {

/// A block's work on one phase of a tile.
struct alignas(16) Pass {
  SF_DEVICE Item item() const {
    Item item{};
    item.first_row = first_row;
    item.first_channel = first_channel;
    item.channels = channels;
    item.split = split;
    return item;
  }

  int loads;        ///< Of pixels. Below 0 once the block has finished.
  int whole_loads;  ///< Those before the last chunk's.
  int taps;         ///< For each of them.
  int first_line;   ///< That the first tap reads.
  int first_row;
  int first_channel;
  int channels;
  u16 phase;
  u8 split;
  u8 empty_splits;  ///< That follow it.
};

SF_DEVICE int cluster_rank(const Schedule& s) {
  int block = static_cast<int>(block_index());
  return peel(block, s.cluster);
}

/// A pass, and where its loads begin.
struct PlannedPass {
  SF_DEVICE PlannedPass(const PixelArguments& a, int number, int columns) {
    const PixelProblem& p = a.problem;
    const Schedule& s = a.schedule;
    int cluster = static_cast<int>(block_index());
    const int rank = peel(cluster, s.cluster);
    const auto clusters = static_cast<int>(s.clusters.value);
    const auto tiles = static_cast<int>(s.tiles.value);
    const int round = peel(number, s.rounds);

    // Sums that are added to the result are partial too, but have only one split.
    const bool streams = p.splits.value > 1;
    int tile = streams ? divide(cluster * tiles, s.clusters) + number : cluster + number * clusters;
    int first_unit = s.sharers > 1 ? 0 : rank;
    int end_unit = tile < tiles ? first_unit + 1 : 0;
    int split = 0;
    if (streams) {
      const int ahead = cluster * tiles - tile * clusters;
      split = cluster - divide(tile * clusters, s.tiles);
      first_unit = most(ahead, 0);
      end_unit = least(ahead + tiles, clusters);
    }

    const int flat_phase = peel(tile, s.spread) + round;
    const Phase phase{p, flat_phase};
    const Item item{p, tile, split, s.tile_rows, columns};
    counts = {{phase.taps[0].count, phase.taps[1].count,
               a.shifts ? least(phase.taps[2].count, 1) : phase.taps[2].count}};
    const int each = counts[0] * counts[1] * counts[2];
    const int all = each * static_cast<int>(a.chunks.value);
    const int end = divide(all * end_unit, s.units);
    begin = divide(all * first_unit, s.units);
    pass = {end_unit > 0 ? end - begin : -1,
            least(most(all - each, begin), end) - begin,
            a.shifts ? phase.taps[2].count : 1,
            a.shifts ? phase.taps[2].first_offset : 0,
            item.first_row + (s.sharers > 1 ? rank * s.tile_rows / 2 : 0),
            item.first_channel,
            item.channels,
            static_cast<u16>(flat_phase),
            static_cast<u8>(split),
            static_cast<u8>(streams && end_unit == clusters ? p.splits.value - 1 - split : 0)};
    corner = StreamPlace{p.stream, pass.first_row}.corner(p.stream);
    group = item.group;
    column = item.column;
    SF_UNROLL
    for (int i = 0; i < 3; ++i) {
      first_offsets[i] = a.shifts && i == 2 ? 0 : phase.taps[i].first_offset;
      first_tap += phase.taps[i].first_tap;
    }
  }

  Pass pass;
  int begin;  ///< Among the phase's loads, which go by chunk and then by tap.
  int group;
  int column;
  int first_tap = 0;
  StreamPlace corner;
  Array<int, 3> counts;
  Array<int, 3> first_offsets;
};

/// Two batches of passes, in shared memory.
class PassQueue {
 public:
  static constexpr int batch = 8;
  static constexpr u32 bytes = 2 * batch * sizeof(PlannedPass);

  SF_DEVICE PassQueue(u32 barriers, u32 data) : barriers_{barriers}, data_{data} {}

  SF_DEVICE void prepare(int lane, int reading_warps) const {
    ring(0, false).prepare(lane, 1, reading_warps);
  }

  SF_DEVICE PlannedPass& at(u32 number) const {
    return reinterpret_cast<PlannedPass*>(pointer_to(data_))[number % (2 * batch)];
  }

  /// Each lane has the pass that is so far on from the first.
  SF_DEVICE void publish(int first, const PlannedPass& pass, int lane) const {
    const Ring slot = ring(first, true);
    slot.await_emptied();
    if (lane < batch) at(first + lane) = pass;
    warp_barrier();
    mbarrier_arrive(slot.filled(), lane == 0);
  }

  /// A whole warp calls visit(pass) for all of the block's work.
  template <class Visit>
  SF_DEVICE void for_each(const Visit& visit) const {
    for (int number = 0;; ++number) {
      if (number % batch == 0) ring(number, false).await_filled();
      const Pass& pass = at(number).pass;
      if (uniform(pass.loads) < 0) return;
      visit(pass);
      if (number % batch < batch - 1) continue;
      warp_barrier();
      mbarrier_arrive(ring(number, false).emptied(), thread_index() % 32 == 0);
    }
  }

 private:
  SF_DEVICE Ring ring(u32 number, bool filling) const {
    Ring slots{barriers_, data_, bytes / 2, 2, filling != (number / (2 * batch) % 2 != 0)};
    slots.advance(number / batch % 2);
    return slots;
  }

  u32 barriers_;
  u32 data_;
};

}  // namespace sf
