// Split-K inside a cluster: each warp sends its sums to its like in the first block, which adds
// them in the order of their ranks.
#pragma once

#include "convolution/hopper/pipeline.cuh"

namespace sf {

template <int Count>
class ClusterSums {
  static constexpr u32 round_bytes = 32 * 16;
  static constexpr u32 warp_bytes = Count / 4 * round_bytes;

 public:
  /// The barriers take one arrival, and each of the warps has one.
  SF_DEVICE ClusterSums(u32 barriers, u32 data, int blocks, int warp, int lane)
      : barrier_{barriers + 8 * warp},
        data_{data + warp * (blocks - 1) * warp_bytes + 16 * lane},
        others_{blocks - 1},
        lane_{lane} {}

  SF_DEVICE void send(const Array<float, Count>& sums, int rank) const {
    const u32 to = in_block(data_ + (rank - 1) * warp_bytes, 0);
    const u32 barrier = in_block(barrier_, 0);
    SF_UNROLL
    for (int i = 0; i < Count; i += 4) {
      store_to_block(to + i / 4 * round_bytes, barrier,
                     {{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}});
    }
  }

  SF_DEVICE void receive(Array<float, Count>& sums) const {
    if (lane_ == 0) mbarrier_arrive_expecting(barrier_, others_ * warp_bytes);
    mbarrier_wait(barrier_, 0);
    SF_UNROLL_BY(1)
    for (int other = 0; other < others_; ++other) {
      const char* const from = pointer_to(data_ + other * warp_bytes);
      SF_UNROLL
      for (int i = 0; i < Count; i += 4) {
        const auto more = *reinterpret_cast<const Pack<float, 4>*>(from + i / 4 * round_bytes);
        SF_UNROLL
        for (int j = 0; j < 4; ++j) sums[i + j] += more[j];
      }
    }
  }

 private:
  u32 barrier_;
  u32 data_;
  int others_;
  int lane_;
};

}  // namespace sf
