// Rings of shared memory between TMA and the warps that use it.
#pragma once

#include "convolution/gemm.cuh"
#include "convolution/hopper/arguments.hpp"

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
    for (u32 i = 0; i < 2 * slots_; ++i) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barriers_ + 8 * i),
                   "r"(i % 2 == 0 ? fillers : emptiers)
                   : "memory");
    }
    fence_for_bulk_stores();
  }

  SF_DEVICE u32 data() const { return data_ + slot_ * slot_bytes_; }
  SF_DEVICE u32 end() const { return data_ + slots_ * slot_bytes_; }
  SF_DEVICE u32 filled() const { return barriers_ + slot_ * barrier_bytes; }
  SF_DEVICE u32 emptied() const { return filled() + 8; }

  SF_DEVICE void await_filled() const { await(filled()); }
  SF_DEVICE void await_emptied() const { await(emptied()); }

  /// Waits for the slot, which counts as filled once this many bytes have been copied to it.
  SF_DEVICE void expect(u32 bytes) const {
    await_emptied();
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled()),
                 "r"(bytes)
                 : "memory");
  }

  /// The slots of a ring that `is_kept` stay filled.
  SF_DEVICE void advance(bool is_kept = false) {
    if (++slot_ < slots_) return;
    slot_ = 0;
    parity_ ^= u32{!is_kept};
  }

 private:
  SF_DEVICE void await(u32 barrier) const {
    asm volatile(
        "{.reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra WAIT;}" ::"r"(barrier),
        "r"(parity_)
        : "memory");
  }

  u32 barriers_;
  u32 data_;
  u32 slot_bytes_;
  u32 slots_;
  u32 slot_ = 0;
  u32 parity_;
};

SF_DEVICE void arrive(u32 barrier, bool wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
          barrier),
      "r"(u32{wanted})
      : "memory");
}

/// A value that the compiler then knows to be the same for the whole warp.
SF_DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }

/// Warpgroups with large sums or a chain need the registers that the copying one can spare.
template <int Warpgroups, int Sums, bool Chained = false, bool TakesMoments = false>
struct Registers {
  static constexpr bool shared_unevenly = Chained ? Warpgroups > 1
                                                  : Sums > (Warpgroups == 3 ? 80 : 96);
  static constexpr bool scarce = shared_unevenly && Warpgroups == 3;
  static constexpr int copying = Chained ? 56 : !scarce ? 136 : TakesMoments ? 104 : 80;
  static constexpr int multiplying = ((scarce ? 512 : 504) - copying) / Warpgroups;

  static SF_DEVICE void give() {
    if constexpr (shared_unevenly)
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(copying));
  }
  static SF_DEVICE void take() {
    if constexpr (shared_unevenly)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(multiplying));
  }
};

SF_DEVICE constexpr u32 aligned_lines(u32 bytes) { return (bytes + 1023) / 1024 * 1024; }

/// Copies one line for each pixel of a stream, from `first` on, displaced by a tap's offsets.
SF_DEVICE void load_pixels(u32 to, u32 barrier, const TensorMap& map, int axes, int channel,
                           const StreamPlace& first, const Array<int, 3>& offsets) {
  const auto d = static_cast<u16>(offsets[0]);
  const auto h = static_cast<u16>(offsets[1]);
  const auto w = static_cast<u16>(offsets[2]);
#define SF_LOAD_PIXELS(rank, place, tap)                                                  \
  asm volatile("cp.async.bulk.tensor." rank                                               \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"              \
               " [%0], [%1, {%3, " place ", %7}], [%2], {" tap "};" ::"r"(to),            \
               "l"(&map), "r"(barrier), "r"(channel), "r"(first.at[2]), "r"(first.at[1]), \
               "r"(first.at[0]), "r"(first.image), "h"(w), "h"(h), "h"(d)                 \
               : "memory")
  if (axes == 2) {
    SF_LOAD_PIXELS("4d", "%4, %5", "%8, %9");
  } else if (axes == 1) {
    SF_LOAD_PIXELS("3d", "%4", "%8");
  } else {
    SF_LOAD_PIXELS("5d", "%4, %5, %6", "%8, %9, %10");
  }
#undef SF_LOAD_PIXELS
}

SF_DEVICE void load_box(u32 to, u32 barrier, const TensorMap& map, const Array<int, 4>& at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
      : "memory");
}

/// From a tensor of planes, whose map has the axes pixel, channel and image: a line of pixels for
/// each of a slab of channels.
SF_DEVICE void load_planes(u32 to, u32 barrier, const TensorMap& map, int channel,
                           const StreamPlace& first) {
  load_box(to, barrier, map, {{first.at[2], channel, first.image, 0}});
}

SF_DEVICE void store_box(const TensorMap& map, int x, int y, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(x), "r"(y), "r"(from)
      : "memory");
}

SF_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace sf
