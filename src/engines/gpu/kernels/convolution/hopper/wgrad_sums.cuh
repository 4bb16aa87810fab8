// The way from a block's sums of wgrad to memory. They are staged as [slab][filter][channel], so
// that stores take whole lines, and so that the blocks of a cluster can add up each other's.
#pragma once

#include "convolution/hopper/pipeline.cuh"
#include "convolution/repair.cuh"

namespace sf {

/// Which part of the GEMM a block has.
struct WgradTile {
  SF_DEVICE WgradTile(const WgradArguments& a, int columns) {
    int rest = static_cast<int>(block_index());
    const int row_rank = peel(rest, a.cluster_rows);
    const int column_rank = peel(rest, a.cluster_columns);
    const int split_rank = peel(rest, a.cluster_splits);
    const auto number = [&](const Divider& clusters, const Divider& blocks, int own) {
      return peel(rest, clusters) * static_cast<int>(blocks.value) + own;
    };
    rank = row_rank + column_rank + split_rank;
    first_block = number(a.row_tiles, a.cluster_rows, row_rank) * a.tile_blocks;
    column = number(a.column_tiles, a.cluster_columns, column_rank) * columns;
    group = peel(rest, a.groups);
    copy = rest;
    begin = (copy * static_cast<int>(a.cluster_splits.value) + split_rank) * a.split_steps;
    end = least(begin + a.split_steps, a.steps);
  }

  int rank;
  int first_block;
  int column;
  int group;
  int copy;   ///< Of the partial sums.
  int begin;  ///< Among the steps.
  int end;
};

/// For the warps that multiply. Each half of a warp takes one filter's channels of a slab.
template <class T, int Slabs, int Columns>
class WgradSums {
  using Four = Array<float, 4>;
  static constexpr int batch = least(Columns / 8, 8);

 public:
  SF_DEVICE WgradSums(const WgradArguments& a, const WgradTile& tile)
      : a_{a},
        tile_{tile},
        thread_{static_cast<int>(thread_index())},
        splits_{static_cast<int>(a.cluster_splits.value)} {}

  SF_DEVICE void stage(const Array<Array<float, Columns / 2>, Slabs>& sums) const {
    const int lane = thread_ % 32;
    auto* const first = reinterpret_cast<float*>(pointer_to(place(
        thread_ / warpgroup_threads * Slabs, lane % 4 * 2, thread_ / 32 % 4 * 16 + lane / 4)));
    SF_UNROLL
    for (int slab = 0; slab < Slabs; ++slab) {
      SF_UNROLL
      for (int i = 0; i < Columns / 2; ++i)
        first[(slab * Columns + i / 4 * 8 + i % 2) * staged_sums_pitch + i / 2 % 2 * 8] =
            sums[slab][i];
    }
  }

  SF_DEVICE void store() const {
    float all = 0;
    const auto store_four = [&](const Rows& rows, int column, const Four& sums) {
      if (!rows.has(column)) return;
      put(rows, column, sums);
      all += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    };
    for_each_slab([&](const Rows& rows) {
      if (splits_ > 1) {
        SF_UNROLL_BY(1)
        for (int column = own_column(); column < Columns; column += splits_ * column_step())
          store_four(rows, column, total(rows, column));
        return;
      }
      SF_UNROLL_BY(1)
      for (int first = thread_ / 16; first < rows.columns; first += batch * column_step()) {
        Array<Pack<float, 4>, batch> packs;
        SF_UNROLL
        for (int i = 0; i < batch; ++i) {
          const int column = least(first + i * column_step(), Columns - 1);
          packs[i] = *reinterpret_cast<const Pack<float, 4>*>(
              pointer_to(place(rows.slab, column, own_row())));
        }
        SF_UNROLL
        for (int i = 0; i < batch; ++i)
          store_four(rows, first + i * column_step(), widen(packs[i]));
      }
    });
    if (a_.repairs && ballot(is_nan(all)) != 0) repair();
  }

 private:
  /// A thread's four channels of a slab.
  struct Rows {
    int slab;
    int tap;
    int channel;
    int columns;  ///< None, unless the channels exist.
    i64 offset;

    SF_DEVICE bool has(int column) const { return column < columns; }
  };

  static SF_DEVICE u32 place(int slab, int column, int row) {
    return shared_address(shared_memory()) + hopper_header_bytes +
           4 * ((slab * Columns + column) * staged_sums_pitch + row);
  }

  SF_DEVICE int column_step() const { return a_.warpgroups * warpgroup_threads / 16; }
  SF_DEVICE int own_row() const { return thread_ % 16 * 4; }
  SF_DEVICE int own_column() const {
    return thread_ / 16 * splits_ + (splits_ > 1 ? tile_.rank : 0);
  }
  SF_DEVICE int first_filter() const { return tile_.group * a_.group_filters + tile_.column; }

  template <class Visit>
  SF_DEVICE void for_each_slab(const Visit& visit) const {
    const bool is_short = a_.x_line < line_bytes;
    const int width = a_.x_line / 2;
    SF_UNROLL_BY(1)
    for (int slab = 0; slab < a_.warpgroups * Slabs; ++slab) {
      int block = is_short ? 2 * slab + own_row() / 32 : slab;
      const int shift = peel(block, a_.shifts);
      block += tile_.first_block;
      const bool is_loaded = block < a_.blocks;
      const int channel = peel(block, a_.chunks) * width + (own_row() & (width - 1));
      const int tap = block * static_cast<int>(a_.shifts.value) + shift;
      const i64 line =
          (tile_.copy * a_.groups.value * a_.group_filters + first_filter()) * a_.taps + tap;
      const int columns = least(a_.group_filters - tile_.column, Columns);
      visit(Rows{slab, tap, channel, is_loaded && channel < a_.pitch ? columns : 0,
                 line * a_.pitch + channel});
    }
  }

  /// In the order of the blocks' ranks.
  SF_DEVICE Four total(const Rows& rows, int column) const {
    const u32 own = place(rows.slab, column, own_row());
    Array<Four, most_cluster> parts{};
    SF_UNROLL
    for (int rank = 0; rank < most_cluster; ++rank) {
      if (rank < splits_ && rows.has(column))
        parts[rank] = load_from_block(splits_ > 1 ? in_block(own, rank) : own);
    }
    SF_UNROLL
    for (int i = 4; i < 4 * most_cluster; ++i) parts[0][i % 4] += parts[i / 4][i % 4];
    return parts[0];
  }

  SF_DEVICE void put(const Rows& rows, int column, const Four& sums) const {
    const i64 offset = rows.offset + column * (a_.taps * a_.pitch);
    if (a_.rounds)
      store_pack(static_cast<T*>(a_.sums) + offset, narrow<T, 4>(sums));
    else
      store_pack(static_cast<float*>(a_.sums) + offset, narrow<float, 4>(sums));
  }

  SF_DEVICE void repair() const {
    WeightRepair<T> repaired{a_.formula};
    for_each_slab([&](const Rows& rows) {
      SF_UNROLL_BY(1)
      for (int first = 0; first < Columns; first += splits_ * column_step()) {
        const int column = first + own_column();
        Four sums = total(rows, column);
        SF_UNROLL_BY(1)
        for (int i = 0; i < 4; ++i) {
          const float sum = repaired(sums[0], rows.has(column), first_filter() + column,
                                     rows.channel + i, rows.tap);
          sums = {{sums[1], sums[2], sums[3], sum}};
        }
        if (rows.has(column)) put(rows, column, sums);
      }
    });
  }

  const WgradArguments& a_;
  const WgradTile& tile_;
  int thread_;
  int splits_;
};

}  // namespace sf
