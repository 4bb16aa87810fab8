// Max backward at a cost that does not depend on the window: each dy is added to its winner's sum
// in shared memory. One thread makes all the additions to a plane's tile, in the outputs' order, so
// nothing is atomic. Meanwhile the other warps load and decode for it, and write out the sums that
// the windows have left behind, whose places in a ring then serve later cells.
#include "pooling/tile.cuh"

namespace sf {

/// A value for each plane and each output of a chunk, in shared memory.
template <class E>
class ChunkValues {
 public:
  static constexpr int part_bytes = scatter_part_elements * sizeof(E) + scatter_part_padding;
  static constexpr int bytes = scatter_items * part_bytes;

  SF_DEVICE explicit ChunkValues(int offset) : base_{shared_memory() + offset} {}

  SF_DEVICE E* at(u32 item, u32 output) const {
    return reinterpret_cast<E*>(base_ + item * part_bytes) + output * scatter_lanes;
  }

 private:
  char* base_;
};

/// As peel, in fewer instructions. Both numbers are at most 256.
SF_DEVICE int peel_byte(int& n, const Divider& by) {
  const int whole = n;
  n = whole * (divide(1 << 16, by) + 1) >> 16;
  return whole - n * static_cast<int>(by.value);
}

/// The place in the ring of a cell that is less than two turns from its start.
SF_DEVICE u32 wrap(u32 cell, u32 ring) { return least(cell, cell - ring); }

/// The place in the ring of the cell that an index names, where cell `origin` has place 0. If it is
/// outside the tile or the window, a spare place after the ring.
template <bool ColumnMajor, class Tile, int Rank, class Side>
SF_DEVICE u32 winner_place(const PoolScatterArguments& a, const Tile& tile,
                           const TilePlace<Rank>& output, Side index, int lane, int origin) {
  constexpr bool is_position = same_type<Side, i64>;
  u32 count = output.exists ? 1 : 0;
  SF_UNROLL
  for (int axis = 0; axis < Rank; ++axis) {
    const Windows<int> windows{a.tile.geometry, axis};
    count *= is_position ? windows.input() : windows.window();
  }
  auto number = static_cast<Choose<is_position, u64, u32>>(index);
  if constexpr (is_position) number -= tile.plane_index(lane);
  bool is_ours = number < count;
  int rest = sizeof(Side) == 1 || is_ours ? static_cast<int>(number) : 0;

  Array<u32, Rank> at;
  SF_UNROLL
  for (int i = Rank - 1; i >= 0; --i) {
    const int axis = ColumnMajor ? Rank - 1 - i : i;
    const Windows<int> windows{a.tile.geometry, axis};
    const PoolAxis& along = a.tile.geometry.axes[axis];
    const u32 digit = i == 0              ? rest
                      : sizeof(Side) == 1 ? peel_byte(rest, along.window)
                                          : peel(rest, is_position ? along.input : along.window);
    const int start = windows.start(output.at[axis]);
    if constexpr (is_position) {
      is_ours &= digit - start < static_cast<u32>(windows.span());
      at[axis] = digit - tile.first_result[axis];
    } else {
      at[axis] = digit * windows.dilation() + (start - tile.first_result[axis]);
    }
  }
  u32 cell = 0;
  SF_UNROLL
  for (int axis = 0; axis < Rank; ++axis) {
    is_ours &= at[axis] < static_cast<u32>(tile.results(axis));
    cell = cell * tile.results(axis) + at[axis];
  }
  const auto ring = static_cast<u32>(a.ring.value);
  return is_ours ? wrap(cell - origin, ring) : ring;
}

/// Adds a chunk's first `count` outputs, and perhaps some more, to one plane's sums.
template <class T>
SF_DEVICE void add_chunk(const u16* places, const T* dys, int count, u32 first_sum,
                         u32 place_bytes) {
  constexpr int batch = 16;
  // So many sums are read before any is written, which hides most of shared memory's latency.
  constexpr int together = 4;
  const auto sum = [](u32 at) -> auto& {
    return *reinterpret_cast<Wide<T>*>(shared_memory() + at);
  };
  SF_UNROLL_BY(1)
  for (; count > 0; count -= batch) {
    Array<u32, batch> at;
    Array<Wide<T>, batch> dy;
    SF_UNROLL
    for (int i = 0; i < batch; ++i, places += scatter_lanes, dys += scatter_lanes) {
      at[i] = first_sum + *places * place_bytes;
      dy[i] = widen(*dys);
    }
    SF_UNROLL
    for (int first = 0; first < batch; first += together) {
      // Of those that share a cell, the last is written last, and must hold them all.
      SF_UNROLL
      for (int i = first + together - 1; i >= first; --i) {
        SF_UNROLL
        for (int earlier = first; earlier < i; ++earlier) {
          if (at[earlier] == at[i]) dy[i] += dy[earlier];
        }
        dy[i] += sum(at[i]);
      }
      SF_UNROLL
      for (int i = first; i < first + together; ++i) sum(at[i]) = dy[i];
    }
  }
}

/// The sums, by place and then by plane, so that each plane has a bank to itself.
template <class T>
class SumRing {
 public:
  static constexpr int offset = ChunkValues<u16>::bytes + ChunkValues<T>::bytes;

  SF_DEVICE explicit SumRing(const PoolScatterArguments& a)
      : a_{a}, size_{static_cast<int>(a.ring.value)} {
    SF_UNROLL_BY(2)
    for (auto i = static_cast<int>(thread_index()); i < (size_ + 1) * scatter_items * 2;
         i += scatter_threads)
      clear(i);
  }

  /// The cell that has place 0, at or before the first that is open.
  SF_DEVICE int origin() const { return origin_; }

  /// Writes the cells up to `end` to dx, and opens as many more.
  template <class Tile>
  SF_DEVICE void close(const Tile& tile, int end) {
    using Narrow = Words<T, half_lanes>;
    const auto dx = tile.template view<T>(result_slot);
    // Neighbours start with different halves, which lie in different banks.
    const int odd = tile.member & 1;
    SF_UNROLL_BY(1)
    for (int cell = closed_ + tile.member; cell < end; cell += scatter_chunk) {
      Array<Narrow, 2> halves{};
      // A cell that was never open is in no window.
      if (cell < closed_ + size_) {
        const int own = (wrap(cell - origin_, size_) * scatter_items + tile.item) * 2;
        const auto one = bit_cast<Narrow>(narrow<T>(widen(Half{*half(own + odd)})));
        const auto other = bit_cast<Narrow>(narrow<T>(widen(Half{*half(own + 1 - odd)})));
        halves = {{odd ? Narrow{other} : Narrow{one}, odd ? Narrow{one} : Narrow{other}}};
        if (cell + size_ < a_.tile.results) {
          clear(own + odd);
          clear(own + 1 - odd);
        }
      }
      const auto [at, exists] = tile.result(cell);
      if (exists) dx.store(offset_in(dx, at), bit_cast<Pack<T, scatter_lanes>>(halves));
    }
    closed_ = end;
    origin_ = divide(end, a_.ring) * size_;
  }

 private:
  static constexpr int half_lanes = scatter_lanes / 2;
  using Half = Pack<Wide<T>, half_lanes>;

  static SF_DEVICE Half* half(int i) {
    return reinterpret_cast<Half*>(shared_memory() + offset) + i;
  }
  static SF_DEVICE void clear(int i) { *half(i) = splat<Wide<T>, half_lanes>(0); }

  const PoolScatterArguments& a_;
  int size_;
  int closed_ = 0;
  int origin_ = 0;
};

/// Indices of 64 bits count positions, and the others taps.
template <class T, class Side, int Rank, bool ColumnMajor, bool Packed>
SF_KERNEL(scatter_threads, Rank < 3 && sizeof(Side) + sizeof(T) < 4 ? 4
                           : sizeof(Side) + sizeof(T) < 8           ? 3
                                                                    : 1)
void pool_scatter(const PoolScatterArguments a) {
  const ChunkValues<u16> places{0};
  const ChunkValues<T> dys{places.bytes};
  SumRing<T> sums{a};
  const PoolTile<Rank, scatter_lanes, true, Packed> tile{a.tile};
  const auto all_dy = tile.template view<T>(source_slot);
  const auto all_indices = tile.template view<Side>(side_slot);
  const bool is_adder = thread_index() >= pool_max_threads;
  const auto first_cell_under = [&](int output) {
    const int start = Windows<int>{a.tile.geometry, 0}.start(tile.source(output).at[0]);
    return least(most(start - tile.first_result[0], 0), tile.results(0)) * a.slice;
  };
  barrier();
  await_earlier_kernels();

  // Each turn loads and decodes one chunk, while the one before it is added.
  int first_open = first_cell_under(0);
  SF_UNROLL_BY(1)
  for (int first = 0;; first += scatter_chunk) {
    const bool is_last = first >= a.tile.sources;
    Words<u16, scatter_lanes> winners{};
    Words<T, scatter_lanes> dy{};
    if (is_adder) {
      const u32 plane = thread_index() % scatter_planes;
      const u32 item = plane / scatter_lanes;
      const u32 lane = plane % scatter_lanes;
      add_chunk(places.at(item, 0) + lane, dys.at(item, 0) + lane,
                least(first, least(a.tile.sources - first, 0) + scatter_chunk),
                sums.offset + plane * sizeof(Wide<T>),
                sizeof(Wide<T>) * scatter_lanes << a.tile.item_bits);
    } else if (is_last) {
      sums.close(tile, first_open);
    } else {
      const TilePlace<Rank> output = tile.source(first + tile.member);
      const auto loaded = all_dy.load(offset_in(all_dy, output.at));
      const auto indices = all_indices.load(offset_in(all_indices, output.at));
      sums.close(tile, first_open);

      Pack<u16, scatter_lanes> found;
      SF_UNROLL
      for (int i = 0; i < scatter_lanes; ++i) {
        found[i] = static_cast<u16>(
            winner_place<ColumnMajor>(a, tile, output, indices[i], i, sums.origin()));
      }
      winners = bit_cast<decltype(winners)>(found);
      dy = bit_cast<decltype(dy)>(loaded);
      first_open = first_cell_under(first);
    }
    barrier();
    if (is_last) break;
    if (!is_adder) {
      *reinterpret_cast<decltype(winners)*>(places.at(tile.item, tile.member)) = winners;
      *reinterpret_cast<decltype(dy)*>(dys.at(tile.item, tile.member)) = dy;
    }
    barrier();
  }
  if (!is_adder) sums.close(tile, a.tile.results);
}

}  // namespace sf
