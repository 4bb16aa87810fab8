// Each channel's moments, taken from staged pieces on their way out by the warp that drains them.
#pragma once

#include "chain/reductions.cuh"
#include "hopper/pipeline.cuh"

namespace sf {

/// In the place of a chain that does nothing else.
struct TakeMoments {};

/// A lane has one word of each line. Its totals stay in the partials, to spare registers.
template <class T, int Columns>
class StagedMoments {
  static constexpr int own = 4 / sizeof(T);
  using Total = Moments<float, own>;

 public:
  SF_DEVICE StagedMoments(const PixelArguments& a, int lane) : a_{a}, lane_{lane} {}

  /// Before a tile's first slab.
  SF_DEVICE void start_tile(int share) {
    if (a_.keeps_columns && share_ != nullptr) return;
    share_ = static_cast<float*>(a_.moments) + i64{share} * Total::quantities * a_.problem.columns;
    slabs_ = 0;
  }

  SF_DEVICE void start_slab(const Phase& phase, int first_row) {
    const auto rows_from = [&](int first) {
      return u64{__ballot_sync(~0U, phase.place_of(a_.problem, first + lane_) != Phase::no_row)};
    };
    rows_ = rows_from(first_row) | rows_from(first_row + 32) << 32;
    ++slabs_;
  }

  SF_DEVICE void add_piece(const Item& item, int column, const char* lines) const {
    column += lane_ * own;
    const int count = least(item.channels, Columns) - column;
    const auto each_quantity = [&](const auto& visit) {
      SF_UNROLL
      for (int i = 0; i < Total::quantities * own; ++i) {
        if (i % own < count)
          visit(i / own, i % own,
                share_[i / own * a_.problem.columns + item.first_channel + column + i % own]);
      }
    };
    Total total{};
    if (slabs_ > 1)
      each_quantity([&](int number, int lane, float held) { total.quantity(number, lane) = held; });
    total.merge(moments_of(lines));
    each_quantity([&](int number, int lane, float& held) { held = total.quantity(number, lane); });
    __syncwarp();
  }

 private:
  SF_DEVICE Total moments_of(const char* lines) const {
    constexpr int batch = 16;
    const auto word = [&](const char* from, int row) {
      return *reinterpret_cast<const u32*>(from + row * line_bytes +
                                           (lane_ * 4 ^ row % 8 * granule_bytes));
    };
    const auto values = [](u32 bits) { return widen(bit_cast<Pack<T, own>>(bits)); };
    // A row that does not exist counts as one at the origin, which adds nothing.
    const u32 origin = rows_ != 0 ? word(lines, __ffsll(rows_) - 1) : 0;
    OpenMoments<float, own> open{.origin = values(origin)};
    SF_UNROLL_BY(1)
    for (int first = 0; first < slab_lines; first += batch) {
      const auto exist = static_cast<u32>(rows_ >> first);
      SF_UNROLL
      for (int i = 0; i < batch; ++i)
        open.add(0, values((exist >> i & 1) != 0 ? word(lines + first * line_bytes, i) : origin),
                 false);
    }
    open.count = __popcll(rows_);
    return open.closed();
  }

  const PixelArguments& a_;
  int lane_;
  float* share_ = nullptr;
  int slabs_ = 0;  ///< In the share.
  u64 rows_ = 0;   ///< A bit for each that exists in the slab.
};

}  // namespace sf
