// Rows of a tile as whole vectors of lanes: the tensor's own memory where it has that form, and
// otherwise a staged copy. This header is read once for each target.
#if defined(SAILFIN_CPU_POOLING_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_POOLING_ROWS
#undef SAILFIN_CPU_POOLING_ROWS
#else
#define SAILFIN_CPU_POOLING_ROWS
#endif

#include "engines/cpu/pooling/sweep_shape.hpp"
#include "engines/cpu/staging.hpp"
#include "engines/engine.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// What one task works on: a box of the destination.
struct Tile {
  const Pooling& pooling;
  const Volume& volume;
  const RunArguments& run;
  Box box;
  int64_t pitch;  ///< Its lanes, rounded up to whole vectors.
};

/// Some pixels of one row of one slice.
struct Place {
  int64_t slice = -1;
  int64_t row = 0;
  Range pixels{};
};

template <class W>
struct Row {
  W* data;
  int64_t step;       ///< From pixel to pixel.
  int64_t ahead = 0;  ///< To memory that will be wanted soon.
  int64_t rows = 1;   ///< How many can be reached from here.
  int64_t row_step = 0;
};

/// One of a tile's tensors. It is either read or written.
template <class W>
class Rows {
 public:
  Rows(const Tile& tile, Pooling::Port port)
      : view_{tile.volume.views[port]},
        bytes_{size_of(view_.type)},
        origin_{static_cast<std::byte*>(tile.run.ports[port]) +
                view_.offset(tile.box[image_axis].begin, tile.box[lane_axis].begin) * bytes_},
        run_{0, length(tile.box[lane_axis]), view_.pixel_step, view_.lane_step, tile.pitch},
        room_{stage_bytes / static_cast<int64_t>(sizeof(W)) / tile.pitch},
        single_row_{tile.volume.axis(row_axis).input == 1},
        direct_{is_floating(view_.type) && bytes_ == sizeof(W) && view_.lane_step == 1 &&
                run_.lanes == tile.pitch},
        movers_{movers_for<W>(view_)} {}

  /// Rows before `rows_end` may be staged along with this one.
  Row<const W> read(const Place& place, int64_t rows_end) {
    if (direct_) {
      return {in_tensor(place), view_.pixel_step, ahead(place), rows_end - place.row,
              view_.row_step};
    }
    const int64_t pixels = length(place.pixels);
    if (!follows(place) || place.row >= held_.row + held_rows_) {
      const int64_t rows =
          are_adjacent(pixels) ? std::min(rows_end - place.row, room_ / pixels) : 1;
      held_ = place;
      held_rows_ = std::max<int64_t>(rows, 1);
      run_.pixels = held_rows_ * pixels;
      movers_.read(in_tensor(place), run_, buffer_);
    }
    const int64_t row = place.row - held_.row;
    return {buffer_ + row * pixels * run_.pitch, run_.pitch, 0, held_rows_ - row,
            pixels * run_.pitch};
  }

  /// Rows are written in order, and reach the tensor by flush() at the latest.
  Row<W> write(const Place& place) {
    if (direct_) return {in_tensor(place), view_.pixel_step, ahead(place)};
    const int64_t pixels = length(place.pixels);
    if (!follows(place) || !are_adjacent(pixels) || run_.pixels + pixels > room_) {
      flush();
      held_ = place;
    }
    return {buffer_ + std::exchange(run_.pixels, run_.pixels + pixels) * run_.pitch, run_.pitch};
  }

  void flush() {
    if (run_.pixels > 0) movers_.write(buffer_, run_, in_tensor(held_));
    run_.pixels = 0;
  }

 private:
  [[nodiscard]] W* in_tensor(const Place& place) const {
    return reinterpret_cast<W*>(origin_ +
                                view_.offset(place.slice, place.row, place.pixels.begin) * bytes_);
  }

  /// The next row, or where a plane has only one, the next tile.
  [[nodiscard]] int64_t ahead(const Place& place) const {
    return single_row_ ? length(place.pixels) * view_.pixel_step : view_.row_step;
  }

  [[nodiscard]] bool are_adjacent(int64_t pixels) const {
    return view_.row_step == pixels * view_.pixel_step;
  }

  [[nodiscard]] bool follows(const Place& place) const {
    return place.slice == held_.slice && place.row >= held_.row &&
           place.pixels.begin == held_.pixels.begin && place.pixels.end == held_.pixels.end;
  }

  const View& view_;
  int64_t bytes_;
  std::byte* origin_;
  Run run_;  ///< What the buffer holds, from held_ on.
  Place held_;
  int64_t held_rows_ = 0;
  int64_t room_;
  bool single_row_;
  bool direct_;
  Movers<W> movers_;
  alignas(64) W buffer_[stage_bytes / sizeof(W)];
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
