// The way from a warp's sums, through a chain, to memory. They pass through shared memory only so
// that each lane gets a granule of one pixel. What the chain takes moments of goes back there, for
// the warp that drains the ring.
#pragma once

#include "chain/program.cuh"
#include "convolution/hopper/staged_result.cuh"

namespace sf {

template <class T, int Slabs, int Columns, class Chain>
class ChainedResult {
  using Staged = StagedResult<T, Slabs, Columns, false>;
  using Runner = typename Chain::template On<granule<T>>;
  static constexpr int across = Staged::line_granules;
  static constexpr int down = 32 / across;
  static constexpr int rounds = 16 / down;
  static constexpr bool takes_moments = Chain::reductions > 0;

 public:
  /// The warp has 16 rows of each slab from `first_row`.
  SF_DEVICE ChainedResult(const PixelArguments& a, const Item& item, const Phase& phase,
                          int first_row, int lane)
      : a_{a.epilogue}, item_{item}, lane_{lane} {
    SF_UNROLL
    for (int i = 0; i < (Slabs + 1) / 2; ++i) {
      const int slab = 2 * i + lane / 16;
      pixels_[i] =
          phase.place_of(a.problem, first_row + least(slab, Slabs - 1) * slab_lines + lane % 16);
    }
  }

  /// Asks for the chain's inputs, which can then arrive while the warp multiplies.
  SF_DEVICE void announce() const {
    SF_UNROLL
    for (int i = 0; i < (Slabs + 1) / 2; ++i) {
      SF_UNROLL
      for (int column = 0; column < Columns;
           column += Staged::line_elements * (Slabs == 1 ? 2 : 1)) {
        const int own = column + (Slabs == 1 ? lane_ / 16 * Staged::line_elements : 0);
        if (pixels_[i] == Phase::no_row || own >= least(item_.channels, Columns)) continue;
        Runner::for_each_input(a_.chain, PixelPlace{a_, pixels_[i], item_.first_channel + own},
                               [](const void* input) { prefetch(input); });
      }
    }
  }

  SF_DEVICE void store(const Array<Array<float, Columns / 2>, Slabs>& sums, Ring& ring,
                       int warp) const {
    // Not unrolled, so that the chain is compiled once.
    SF_UNROLL_BY(1)
    for (int step = 0; step < Staged::pieces * Slabs; ++step) {
      const int slab = step / Staged::pieces;
      const int column =
          step % Staged::pieces * Staged::line_elements + lane_ % across * granule<T>;
      const bool exists = column < least(item_.channels, Columns);
      const int channel = item_.first_channel + (exists ? column : 0);
      Array<u32, rounds> pixels;
      Array<typename Runner::Loads, rounds> loads{};
      SF_UNROLL
      for (int i = 0; i < rounds; ++i) {
        const u32 pixel = shuffle(slab < 2 ? pixels_[0] : pixels_[(Slabs - 1) / 2],
                                  slab % 2 * 16 + i * down + lane_ / across);
        pixels[i] = exists ? pixel : Phase::no_row;
        if (pixels[i] != Phase::no_row)
          Runner::load(loads[i], a_.chain, PixelPlace{a_, pixels[i], channel});
      }
      takes_moments ? ring.await_emptied() : warp_barrier();
      const u32 lines = ring.data() + warp * 16 * line_bytes;
      SF_UNROLL
      for (int known = 0; known < Staged::pieces * Slabs; ++known) {
        if (known == step)
          Staged::stage_piece(sums[known / Staged::pieces], known % Staged::pieces, lines, lane_);
      }
      Runner runner;
      runner.prepare(a_.chain, PixelPlace{a_, 0, channel});
      warp_barrier();
      SF_UNROLL
      for (int i = 0; i < rounds; ++i) {
        uint4& staged = Staged::granule_at(lines, i * down + lane_ / across, lane_ % across);
        const uint4 result = staged;
        if (pixels[i] == Phase::no_row) continue;
        runner.finish(loads[i], a_.chain, PixelPlace{a_, pixels[i], channel},
                      widen(bit_cast<Pack<T, granule<T>>>(result)),
                      [&](int, const typename Runner::Vector& values) {
                        staged = bit_cast<uint4>(narrow<T, granule<T>>(values));
                      });
      }
      if constexpr (takes_moments) {
        warp_barrier();
        mbarrier_arrive(ring.filled(), lane_ == 0);
        ring.advance();
      }
    }
  }

 private:
  static_assert(Slabs <= 4);

  const EpilogueArguments& a_;
  Item item_;
  int lane_;
  Array<u32, (Slabs + 1) / 2> pixels_;  ///< Each half of the warp has one slab's.
};

}  // namespace sf
