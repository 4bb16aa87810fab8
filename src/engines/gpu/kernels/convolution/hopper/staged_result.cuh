// The way from a warpgroup's sums, through a ring of swizzled slabs, to the result.
#pragma once

#include "convolution/hopper/staged_moments.cuh"

namespace sf {

/// A piece is one slab of rows by one line of columns. Scarce is whether registers are.
template <class T, int Slabs, int Columns, bool Scarce, class Statistics = NoMoments>
class StagedResult {
  static constexpr bool takes_moments = !same_type<Statistics, NoMoments>;

 public:
  static constexpr int line_elements = line_bytes / sizeof(T);
  static constexpr int pieces = (Columns + line_elements - 1) / line_elements;
  static constexpr int line_granules = least(Columns, line_elements) / granule<T>;

  /// Rounds a warp's 16 rows of one piece into as many lines.
  static SF_DEVICE void stage_piece(const Array<float, Columns / 2>& sums, int piece, u32 lines,
                                    int lane) {
    constexpr int sixteens = line_elements / 16;
    SF_UNROLL
    for (int i = 0; i < sixteens; ++i) {
      if (piece * sixteens + i >= Columns / 16) break;
      Array<float, 8> values;
      SF_UNROLL
      for (int j = 0; j < 8; ++j) values[j] = sums[8 * (piece * sixteens + i) + j];
      stage_square(narrow<T, 8>(values), lines, i, lane);
    }
  }

  static SF_DEVICE uint4& granule_at(u32 lines, int row, int granule_number) {
    return *reinterpret_cast<uint4*>(pointer_to(lines) + swizzled(row, granule_number));
  }

  /// Every warp of a warpgroup calls it, to round its sums into the ring.
  static SF_DEVICE void stage(const Array<Array<float, Columns / 2>, Slabs>& sums, Ring& ring,
                              Drain drain, int warp, int lane) {
    SF_UNROLL
    for (int piece = 0; piece < Slabs * pieces; ++piece, ring.advance()) {
      ring.await_emptied();
      stage_piece(sums[piece / pieces], piece % pieces, ring.data() + warp * 16 * line_bytes, lane);
      if (drain == Drain::boxes) fence_for_bulk_stores();
      warp_barrier();
      mbarrier_arrive(ring.filled(), lane == 0);
    }
  }

  SF_DEVICE StagedResult(const PixelArguments& a, const Ring& ring, int lane)
      : a_{a}, p_{a.problem}, ring_{ring}, lane_{lane}, moments_{a, lane} {}

  SF_DEVICE auto& moments() { return moments_; }

  /// Stores the next slab. One warp calls it.
  SF_DEVICE void drain(const Item& item, const Phase& phase, int first_row) {
    if constexpr (takes_moments) moments_.start_slab(item, phase, first_row);
    if (a_.drain == Drain::boxes) return drain_boxes(item, first_row);
    if (takes_moments || a_.drain == Drain::lines) return drain_lines(item, phase, first_row);
    if (a_.drain == Drain::unaligned_lines) return drain_elements(item, phase, first_row);
    if (is_half<T> && a_.drain == Drain::paired_planes)
      return drain_planes<is_half<T>>(item, phase, first_row);
    drain_planes<false>(item, phase, first_row);
  }

  /// For a slab that a chain has stored.
  SF_DEVICE void take_moments(const Item& item, const Phase& phase, int first_row) {
    moments_.start_slab(item, phase, first_row);
    for_each_piece([](int) {});
  }

 private:
  static SF_DEVICE int swizzled(int row, int granule_number) {
    return row * line_bytes + (granule_number ^ (row % 8)) * granule_bytes;
  }

  /// A warp's 16 rows by 16 columns.
  static SF_DEVICE void stage_square(const Pack<T, 8>& values, u32 lines, int square, int lane) {
    if constexpr (is_half<T>) {
      store_matrices(lines + swizzled(lane % 16, square * 2 + lane / 16),
                     bit_cast<Array<u32, 4>>(values).values);
    } else {
      SF_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int at =
            swizzled(j % 2 * 8 + lane / 4, square * 4 + j / 2 * 2 + lane % 4 / 2) + lane % 2 * 8;
        store_shared_pair(lines + at, values[2 * j], values[2 * j + 1]);
      }
    }
  }

  /// Calls store(first column) for each piece.
  template <class Store>
  SF_DEVICE void for_each_piece(const Store& store) {
    SF_UNROLL_BY(1)
    for (int piece = 0; piece < pieces; ++piece, ring_.advance()) {
      ring_.await_filled();
      store(piece * line_elements);
      if constexpr (takes_moments) moments_.add_piece(pointer_to(ring_.data()));
      mbarrier_arrive(ring_.emptied(), lane_ == 0);
    }
  }

  SF_DEVICE uint4 read(int row, int granule_number) const {
    return granule_at(ring_.data(), row, granule_number);
  }

  /// As many pieces are in flight together as the ring holds.
  SF_DEVICE void drain_boxes(const Item& item, int first_row) {
    Ring held = ring_;
    SF_UNROLL_BY(1)
    for (int piece = 0, count = 0; piece < pieces; ++piece) {
      const int column = piece * line_elements;
      ring_.await_filled();
      const Array<int, 2> at{{uniform(item.first_channel) + column, uniform(first_row)}};
      if (is_elected() && column < item.channels) tma_store(&a_.boxes, at, ring_.data());
      if constexpr (takes_moments) moments_.add_piece(pointer_to(ring_.data()));
      ring_.advance();
      if (++count < a_.staging_slots && piece + 1 < pieces && !takes_moments) continue;
      if (is_elected()) finish_bulk_stores();
      warp_barrier();
      for (; count > 0; --count, held.advance()) mbarrier_arrive(held.emptied(), lane_ == 0);
    }
  }

  SF_DEVICE void drain_lines(const Item& item, const Phase& phase, int first_row) {
    constexpr int down = 32 / line_granules;
    constexpr int rounds = slab_lines / down;
    constexpr int batch = least(Scarce ? 4 : 8, rounds);
    const u32 upper = phase.place_of(p_, first_row + lane_);
    const u32 lower = phase.place_of(p_, first_row + 32 + lane_);
    for_each_piece([&](int column) {
      column += lane_ % line_granules * granule<T>;
      T* const result = static_cast<T*>(p_.result) + item.first_channel + column;
      const bool exists = column < least(item.channels, Columns);
      SF_UNROLL_BY(1)
      for (int first = 0; first < rounds; first += batch) {
        Array<uint4, batch> packs;
        Array<u32, batch> places;
        SF_UNROLL
        for (int i = 0; i < batch; ++i) {
          const int row = (first + i) * down + lane_ / line_granules;
          packs[i] = read(row, lane_ % line_granules);
          places[i] = shuffle((first + i) * down < 32 ? upper : lower, row % 32);
        }
        SF_UNROLL
        for (int i = 0; i < batch; ++i) {
          uint4* const to = reinterpret_cast<uint4*>(result) + places[i];
          if ((places[i] != Phase::no_row) & exists) *to = packs[i];
        }
      }
      warp_barrier();
    });
  }

  SF_DEVICE void drain_elements(const Item& item, const Phase& phase, int first_row) {
    constexpr int parts = (least(Columns, line_elements) + 31) / 32;
    constexpr int batch = Scarce ? 4 : 8;
    const u32 upper = phase.place_of(p_, first_row + lane_);
    const u32 lower = phase.place_of(p_, first_row + 32 + lane_);
    for_each_piece([&](int column) {
      T* const result = static_cast<T*>(p_.result) + item.first_channel + column + lane_;
      const int count = least(item.channels, Columns) - column - lane_;
      const char* const lines = pointer_to(ring_.data()) + lane_ % granule<T> * sizeof(T);
      SF_UNROLL_BY(1)
      for (int first = 0; first < slab_lines; first += batch) {
        Array<T, batch * parts> values;
        SF_UNROLL
        for (int i = 0; i < batch * parts; ++i) {
          values[i] = *reinterpret_cast<const T*>(
              lines + swizzled(first + i / parts, (i % parts * 32 + lane_) / granule<T>));
        }
        SF_UNROLL
        for (int row = 0; row < batch; ++row) {
          const u32 place = shuffle(first < 32 ? upper : lower, first + row);
          SF_UNROLL
          for (int i = 0; i < parts; ++i) {
            if ((place != Phase::no_row) & (32 * i < count))
              (result + place)[32 * i] = values[row * parts + i];
          }
        }
      }
      warp_barrier();
    });
  }

  /// Each lane takes two rows, so that a store covers neighbouring pixels of one plane.
  template <bool Paired>
  SF_DEVICE void drain_planes(const Item& item, const Phase& phase, int first_row) {
    const Array<int, 2> rows{{Paired ? 2 * lane_ : lane_, Paired ? 2 * lane_ + 1 : lane_ + 32}};
    const u32 first = phase.place_of(p_, first_row + rows[0]);
    const u32 second = Paired ? first : phase.place_of(p_, first_row + rows[1]);
    for_each_piece([&](int column) {
      T* const planes = static_cast<T*>(p_.result) + (item.first_channel + column) * a_.plane_step;
      T* upper = planes + first;
      T* lower = planes + second;
      const int count = least(item.channels, Columns) - column;
      const int upper_count = first != Phase::no_row ? count : 0;
      const int lower_count = second != Phase::no_row ? count : 0;
      SF_UNROLL_BY(Scarce ? 2 : 4)
      for (int g = 0; g < line_granules; ++g) {
        const auto a = bit_cast<Array<u32, 4>>(read(rows[0], g));
        const auto b = bit_cast<Array<u32, 4>>(read(rows[1], g));
        SF_UNROLL
        for (int i = 0; i < granule<T>; ++i, upper += a_.plane_step, lower += a_.plane_step) {
          const int plane = g * granule<T> + i;
          if constexpr (Paired) {
            const u32 pair = permute_bytes(a[i / 2], b[i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
            if (plane < upper_count) *reinterpret_cast<u32*>(upper) = pair;
          } else {
            if (plane < upper_count) *upper = bit_cast<Pack<T, granule<T>>>(a)[i];
            if (plane < lower_count) *lower = bit_cast<Pack<T, granule<T>>>(b)[i];
          }
        }
      }
      warp_barrier();
    });
  }

  const PixelArguments& a_;
  const PixelProblem& p_;
  Ring ring_;
  int lane_;
  StagedMoments<T, Columns, Choose<takes_moments, Statistics, ScalarMoments<T>>> moments_;
};

}  // namespace sf
