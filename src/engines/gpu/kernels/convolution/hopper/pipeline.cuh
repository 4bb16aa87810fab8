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

  /// One warp calls it, before everyone meets.
  SF_DEVICE void prepare(int lane, u32 fillers, u32 emptiers) const {
    for (u32 i = lane; i < 2 * slots_; i += 32)
      mbarrier_init(barriers_ + 8 * i, i % 2 == 0 ? fillers : emptiers);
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

  /// By at most a whole turn.
  SF_DEVICE void advance(u32 slots = 1) {
    slot_ += slots;
    if (slot_ < slots_) return;
    slot_ -= slots_;
    parity_ ^= 1;
  }

 private:
  u32 barriers_;
  u32 data_;
  u32 slot_bytes_;
  u32 slots_;
  u32 slot_ = 0;
  u32 parity_;
};

/// An offset among slots that have no barriers of their own.
struct Cycle {
  SF_DEVICE void advance(u32 by) { at = at + by == end ? 0 : at + by; }

  u32 end;
  u32 at = 0;
};

SF_DEVICE char* pointer_to(u32 place) {
  return shared_memory() + (place - shared_address(shared_memory()));
}

/// A value that the compiler then knows to be the same for the whole warp.
SF_DEVICE int uniform(int value) { return shuffle(value, 0); }

/// A barrier for the block, and for its cluster if it has one. Only its own block sees what a
/// thread has written, apart from mbarriers.
SF_DEVICE void meet(bool has_cluster) {
  warp_barrier();
  named_barrier(1, static_cast<int>(block_threads()));
  if (has_cluster) relaxed_cluster_barrier();
}

/// How a warp hands back a stage, one step late: when its multiplications have finished.
class Release {
 public:
  /// If it is `shared`, both blocks of a cluster fill it.
  SF_DEVICE Release(bool shared, int rank) : shared_{shared} {
    const u32 own = shared_address(shared_memory());
    to_other_ = shared ? in_block(own, 1 - rank) - own : 0;
  }

  /// Hands back the last one, and notes the next, if that is not 0.
  SF_DEVICE void operator()(u32 emptied) {
    const bool arrives = used_ != 0 && thread_index() % 32 == 0;
    mbarrier_arrive(used_, arrives);
    mbarrier_arrive_in_block(used_ + to_other_, arrives && shared_);
    used_ = emptied;
  }

 private:
  bool shared_;
  u32 to_other_;
  u32 used_ = 0;
};

constexpr u16 both_blocks = 3;

/// Warpgroups with large sums or a chain need the registers that the copying one can spare.
template <int Warpgroups, int Sums, bool Chained = false, bool TakesMoments = false>
struct Registers {
  static constexpr bool shared_unevenly = Chained ? Warpgroups > 1
                                                  : Sums > (Warpgroups < 3 ? 96
                                                            : TakesMoments ? 48
                                                                           : 80);
  static constexpr bool scarce = shared_unevenly && Warpgroups == 3;
  static constexpr int copying = Chained        ? (TakesMoments ? 104 : 56)
                                 : !scarce      ? 136
                                 : TakesMoments ? 104
                                                : 80;
  static constexpr int multiplying = ((scarce ? 512 : 504) - copying) / Warpgroups / 8 * 8;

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
                           const StreamPlace& first, const Array<int, 3>& offsets, u16 blocks = 0) {
  const auto d = static_cast<u16>(offsets[0]);
  const auto h = static_cast<u16>(offsets[1]);
  const auto w = static_cast<u16>(offsets[2]);
  const Array<int, 3> at{{first.at[2], first.at[1], first.at[0]}};
  if (axes == 2) {
    tma_load_im2col<2>(to, barrier, &map, channel, at, first.image, {{w, h, d}}, blocks);
  } else if (axes == 1) {
    tma_load_im2col<1>(to, barrier, &map, channel, at, first.image, {{w, h, d}}, blocks);
  } else {
    tma_load_im2col<3>(to, barrier, &map, channel, at, first.image, {{w, h, d}}, blocks);
  }
}

/// From a tensor of planes, whose map has the axes pixel, channel and image: a line of pixels for
/// each of a slab of channels.
SF_DEVICE void load_planes(u32 to, u32 barrier, const TensorMap& map, int channel,
                           const StreamPlace& first, u16 blocks = 0) {
  tma_load(to, barrier, &map, {{first.at[2], channel, first.image, 0}}, blocks);
}

}  // namespace sf
