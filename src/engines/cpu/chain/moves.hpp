// Moves for the tiles that staging's own would cover with partial vectors.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CHAIN_MOVES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CHAIN_MOVES
#undef SAILFIN_CPU_CHAIN_MOVES
#else
#define SAILFIN_CPU_CHAIN_MOVES
#endif

#include "engines/cpu/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Planes that are shorter than a vector, and follow each other without gaps. A plane's last block
/// reaches into later planes, so the last ones are left to Staging.
template <class W, class T>
class ShortPlanes {
 public:
  static void read(const void* tensor, Run run, W* buffer) {
    const T* const from = static_cast<const T*>(tensor);
    const int64_t most = early_planes(run);
    for (int64_t pixel = 0; pixel < run.pixels; pixel += side) {
      for (int64_t lane = 0; lane < most; lane += side) {
        Vector rows[side];
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i)
          rows[i] = load(d, from + (lane + i) * run.pixels + pixel);
        transpose_blocks(d, rows);
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i)
          store(d, rows[i], buffer + (pixel + i) * run.pitch + lane);
      }
    }
    run.lanes -= most;
    Staging<W, T>::read_planar(from + most * run.pixels, run, buffer + most);
  }

  /// The last blocks come first, so that what they spill is overwritten.
  static void write(const W* buffer, Run run, void* tensor) {
    T* const to = static_cast<T*>(tensor);
    const int64_t most = early_planes(run);
    for (int64_t pixel = round_up(run.pixels, side) - side; pixel >= 0; pixel -= side) {
      for (int64_t lane = 0; lane < most; lane += side) {
        Vector rows[side];
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i)
          rows[i] = load(d, buffer + (pixel + i) * run.pitch + lane);
        transpose_blocks(d, rows);
#pragma GCC unroll 4
        for (int64_t i = 0; i < side; ++i) store(d, rows[i], to + (lane + i) * run.pixels + pixel);
      }
    }
    run.lanes -= most;
    Staging<W, T>::write_planar(buffer + most, run, to + most * run.pixels);
  }

 private:
  static constexpr int64_t side = block_side<W>;
  static constexpr hn::CappedTag<W, side> d{};
  using Vector = hn::Vec<hn::CappedTag<W, side>>;

  static int64_t early_planes(const Run& run) {
    return std::max<int64_t>(run.lanes - side, 0) / lanes<W> * lanes<W>;
  }
};

template <class W, class T>
Movers<W> tile_movers(const Run& run) {
  if constexpr (!std::is_integral_v<T>) {
    if (run.pixel_step == 1 && run.lane_step == run.pixels && run.pixels > 1 &&
        run.pixels < lanes<W>)
      return {ShortPlanes<W, T>::read, ShortPlanes<W, T>::write};
  }
  View view;
  view.lane_step = run.lane_step;
  view.pixel_step = run.pixel_step;
  return movers_of<W, T>(view);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
