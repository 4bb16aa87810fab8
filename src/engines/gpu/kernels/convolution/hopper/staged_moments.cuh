// Each channel's moments, taken from staged pieces on their way out by the warp that drains them.
#pragma once

#include "convolution/hopper/slab_moments.cuh"

namespace sf {

/// In the place of a chain that does nothing else.
struct TakeMoments {};

template <class T, int Columns>
class StagedMoments {
  using Slab = SlabMoments<T>;
  using Total = Moments<float, Slab::own>;
  static constexpr int line_elements = line_bytes / sizeof(T);
  static constexpr int pieces = (Columns + line_elements - 1) / line_elements;

 public:
  SF_DEVICE StagedMoments(const PixelArguments& a, int lane) : a_{a}, lane_{lane} {}

  /// Before a tile's first slab.
  SF_DEVICE void start_tile(int split, const Item& item) {
    if (a_.keeps_columns && channels_ > 0) return;
    finish();
    first_ = split * Total::quantities * a_.problem.columns + item.first_channel;
    channels_ = least(item.channels, Columns);
    totals_ = {};
    count_ = 0;
    rows_ = 0;
  }

  SF_DEVICE void start_slab(const Phase& phase, int first_row) {
    const auto rows_from = [&](int first) {
      return ballot(phase.place_of(a_.problem, first + lane_) != Phase::no_row);
    };
    count_ += static_cast<float>(count_bits(rows_));
    rows_ = rows_from(first_row) | rows_from(first_row + 32) << 32;
  }

  /// Takes a slab's pieces in order. The totals rotate, which keeps them in registers.
  SF_DEVICE void add_piece(const char* lines) {
    Total total = totals_[0];
    total.count = count_;
    total.merge(Slab::template of<Columns>(lines, rows_, lane_));
    SF_UNROLL
    for (int i = 0; i + 1 < pieces; ++i) totals_[i] = totals_[i + 1];
    totals_[pieces - 1] = total;
    warp_barrier();
  }

  /// After the last tile.
  SF_DEVICE void finish() {
    SF_UNROLL
    for (Total& total : totals_.values)
      total.count = count_ + static_cast<float>(count_bits(rows_));
    SF_UNROLL
    for (int i = 0; i < pieces * Slab::own; ++i) {
      const int column = i / Slab::own * line_elements + Slab::column(lane_, i % Slab::own);
      SF_UNROLL
      for (int number = 0; number < Total::quantities; ++number) {
        if (column < channels_)
          static_cast<float*>(a_.moments)[first_ + number * a_.problem.columns + column] =
              totals_[i / Slab::own].quantity(number, i % Slab::own);
      }
    }
  }

 private:
  const PixelArguments& a_;
  int lane_;
  int first_ = 0;    ///< Among the partials.
  float count_ = 0;  ///< Of the rows before this slab.
  int channels_ = 0;
  u64 rows_ = 0;  ///< A bit for each that exists in the slab.
  Array<Total, pieces> totals_{};
};

}  // namespace sf
