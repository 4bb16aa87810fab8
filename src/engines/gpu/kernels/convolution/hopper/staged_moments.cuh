// Each channel's moments, for an image or the batch, which one warp takes from staged pieces.
#pragma once

#include "convolution/hopper/slab_moments.cuh"

namespace sf {

/// A slab holds rows of at most two images.
template <class T, int Columns, class Slab>
class StagedMoments {
  using Total = Moments<float, Slab::own>;
  static constexpr int line_elements = line_bytes / sizeof(T);
  static constexpr int pieces = (Columns + line_elements - 1) / line_elements;

 public:
  SF_DEVICE StagedMoments(const PixelArguments& a, int lane)
      : p_{a.problem}, m_{a.moments}, lane_{lane} {}

  /// Before a tile's first slab.
  SF_DEVICE void start_tile() {
    if (!m_.keeps_columns) finish();
  }

  SF_DEVICE void start_slab(const Item& item, const Phase& phase, int first_row) {
    const int image = divide(first_row, m_.image_rows);
    if (image != image_) {
      finish();
      image_ = image;
      band_ = divide(first_row, m_.band_rows);
      first_channel_ = item.first_channel;
      channels_ = least(item.channels, Columns);
    }
    const auto rows_from = [&](int first) {
      return ballot(phase.place_of(p_, first + lane_) != Phase::no_row);
    };
    rows_ = rows_from(first_row) | rows_from(first_row + 32) << 32;
    first_row_ = first_row;
    pieces_left_ = pieces;
  }

  /// Takes a slab's pieces in order. The totals rotate, which keeps them in registers.
  SF_DEVICE void add_piece(const char* lines) {
    const int own_rows = end_row() - first_row_;
    const bool ends_image = own_rows < slab_lines;
    Total total = totals_[0];
    u64 rows = ends_image ? rows_ & (u64{1} << own_rows) - 1 : rows_;
    SF_UNROLL_BY(1)
    for (bool has_more = ends_image;; has_more = false) {
      total.merge(Slab::template of<Columns>(lines, rows, lane_));
      if (!has_more) break;
      store(total, pieces - pieces_left_);
      total = {};
      rows ^= rows_;
    }
    rotate(total);
    if (--pieces_left_ == 0 && ends_image) {
      ++image_;
      band_ = divide(first_row_, m_.band_rows);
    }
    warp_barrier();
  }

  /// After the last tile.
  SF_DEVICE void finish() {
    if (image_ < 0) return;
    SF_UNROLL_BY(1)
    for (int piece = 0; piece < pieces; ++piece) {
      store(totals_[0], piece);
      rotate({});
    }
    image_ = -1;
  }

 private:
  SF_DEVICE int end_row() const { return (image_ + 1) * static_cast<int>(m_.image_rows.value); }

  SF_DEVICE void rotate(const Total& last) {
    SF_UNROLL
    for (int i = 0; i + 1 < pieces; ++i) totals_[i] = totals_[i + 1];
    totals_[pieces - 1] = last;
  }

  SF_DEVICE void store(Total total, int piece) const {
    if (image_ >= m_.images) return;
    const int split =
        band_ - divide(end_row() - static_cast<int>(m_.image_rows.value), m_.band_rows);
    // An image may reach into one band fewer than there are splits.
    const bool leaves_one = split + 2 == m_.splits && band_ == divide(end_row() - 1, m_.band_rows);
    const int step = m_.images * p_.columns;
    float* const first = static_cast<float*>(m_.partials) + split * Total::quantities * step +
                         image_ * p_.columns + first_channel_;
    SF_UNROLL
    for (int i = 0; i < Slab::own; ++i) {
      const int column = piece * line_elements + Slab::column(lane_, i);
      if (column >= channels_) continue;
      SF_UNROLL
      for (int number = 0; number < Total::quantities; ++number) {
        first[number * step + column] = total.quantity(number, i);
        if (leaves_one) first[(Total::quantities + number) * step + column] = 0;
      }
    }
  }

  const PixelProblem& p_;
  const MomentArguments& m_;
  int lane_;
  int image_ = -1;  ///< That the totals are of, if any.
  int band_ = 0;    ///< The first that they are of.
  int first_channel_ = 0;
  int channels_ = 0;
  int first_row_ = 0;  ///< Of the slab, as are the next two.
  int pieces_left_ = 0;
  u64 rows_ = 0;  ///< A bit for each that exists.
  Array<Total, pieces> totals_{};
};

}  // namespace sf
