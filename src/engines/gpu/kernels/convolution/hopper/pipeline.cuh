// Rings of shared memory between TMA and the warps that use it.
#pragma once

#include "convolution/gemm.cuh"
#include "convolution/hopper/arguments.hpp"
#include "hardware_hopper.cuh"

namespace sf {

/// One party's place in a ring. Each slot has two barriers: filled, then emptied.
class Ring {
 public:
  static constexpr u32 barrier_bytes = 16;

  /// `filling` is for the party that starts with every slot at its disposal.
  SF_DEVICE Ring(u32 barriers, u32 data, u32 slot_bytes, u32 slots, bool filling)
      : barriers_{barriers},
        data_{data},
        slot_bytes_{slot_bytes},
        slots_{slots},
        parity_{filling} {}

  /// One thread calls it, before a barrier for the block.
  SF_DEVICE void prepare(u32 fillers, u32 emptiers) const {
    for (u32 i = 0; i < 2 * slots_; ++i)
      mbarrier_init(barriers_ + 8 * i, i % 2 == 0 ? fillers : emptiers);
    fence_for_bulk_stores();
  }

  SF_DEVICE u32 data() const { return data_ + slot_ * slot_bytes_; }
  SF_DEVICE u32 end() const { return data_ + slots_ * slot_bytes_; }
  SF_DEVICE u32 filled() const { return barriers_ + slot_ * barrier_bytes; }
  SF_DEVICE u32 emptied() const { return filled() + 8; }

  SF_DEVICE void await_filled() const { mbarrier_wait(filled(), parity_); }
  SF_DEVICE void await_emptied() const { mbarrier_wait(emptied(), parity_); }

  /// Waits for the slot, which counts as filled once this many bytes have been copied to it.
  SF_DEVICE void expect(u32 bytes) const {
    await_emptied();
    mbarrier_arrive_expecting(filled(), bytes);
  }

  /// The slots of a ring that `is_kept` stay filled.
  SF_DEVICE void advance(bool is_kept = false) {
    if (++slot_ < slots_) return;
    slot_ = 0;
    parity_ ^= u32{!is_kept};
  }

 private:
  u32 barriers_;
  u32 data_;
  u32 slot_bytes_;
  u32 slots_;
  u32 slot_ = 0;
  u32 parity_;
};

/// A value that the compiler then knows to be the same for the whole warp.
SF_DEVICE int uniform(int value) { return shuffle(value, 0); }

/// Warpgroups with large sums or a chain need the registers that the copying one can spare.
template <int Warpgroups, int Sums, bool Chained = false, bool TakesMoments = false>
struct Registers {
  static constexpr bool shared_unevenly = Chained ? Warpgroups > 1
                                                  : Sums > (Warpgroups == 3 ? 80 : 96);
  static constexpr bool scarce = shared_unevenly && Warpgroups == 3;
  static constexpr int copying = Chained ? 56 : !scarce ? 136 : TakesMoments ? 104 : 80;
  static constexpr int multiplying = ((scarce ? 512 : 504) - copying) / Warpgroups;

  static SF_DEVICE void give() {
    if constexpr (shared_unevenly) lower_registers<copying>();
  }
  static SF_DEVICE void take() {
    if constexpr (shared_unevenly) raise_registers<multiplying>();
  }
};

SF_DEVICE constexpr u32 aligned_lines(u32 bytes) { return (bytes + 1023) / 1024 * 1024; }

/// Copies one line for each pixel of a stream, from `first` on, displaced by a tap's offsets.
SF_DEVICE void load_pixels(u32 to, u32 barrier, const TensorMap& map, int axes, int channel,
                           const StreamPlace& first, const Array<int, 3>& offsets) {
  const auto d = static_cast<u16>(offsets[0]);
  const auto h = static_cast<u16>(offsets[1]);
  const auto w = static_cast<u16>(offsets[2]);
  const Array<int, 3> at{{first.at[2], first.at[1], first.at[0]}};
  if (axes == 2) {
    tma_load_im2col<2>(to, barrier, &map, channel, at, first.image, {{w, h, d}});
  } else if (axes == 1) {
    tma_load_im2col<1>(to, barrier, &map, channel, at, first.image, {{w, h, d}});
  } else {
    tma_load_im2col<3>(to, barrier, &map, channel, at, first.image, {{w, h, d}});
  }
}

/// From a tensor of planes, whose map has the axes pixel, channel and image: a line of pixels for
/// each of a slab of channels.
SF_DEVICE void load_planes(u32 to, u32 barrier, const TensorMap& map, int channel,
                           const StreamPlace& first) {
  tma_load(to, barrier, &map, {{first.at[2], channel, first.image, 0}});
}

}  // namespace sf
