// Dropout of a packed tensor, with any extents, order of axes and broadcast.
//
// A block takes a box of the tensor. In memory that is one or more strips, each of which a team
// of threads moves as aligned packs, and element by element at their ends. In the noise it is some
// runs, which it draws once, into a flag of one byte for each element in shared memory.
//
// A strip consists of rows, each of the fewest axes that are as long as a pack, so a pack lies in
// two rows at most. A table says where each row's flags start.
#include "dropout/box_arguments.hpp"
#include "dropout/input.cuh"
#include "dropout/noise.cuh"

namespace sf {

template <class Index>
struct BoxPlace {
  Index element = 0;
  int flag = 0;
};

template <class Index>
SF_DEVICE BoxPlace<Index> place_in(const BoxAxes& axes, int item) {
  BoxPlace<Index> place;
  const auto move = [&](const BoxAxes::Axis& axis, int steps) {
    place.element += steps * static_cast<Index>(axis.elements);
    place.flag += steps * axis.flags;
  };
  SF_UNROLL_BY(1)
  for (int i = 0; i < axes.inner_count; ++i) move(axes.inner[i], peel(item, axes.inner[i].items));
  move(axes.last, item);
  return place;
}

/// The strip that this thread works on.
template <class Index>
struct Strip {
  Index start = 0;
  Index box_noise = 0;
  int flags;   ///< From the box's first flag.
  int length;  ///< Zero if there is none.
  int member;  ///< The thread's number in the team.

  SF_DEVICE explicit Strip(const BoxArguments& a) {
    int block = static_cast<int>(block_index());
    const auto enter = [&](const GridAxis& axis) {
      const Index at = peel(block, axis.boxes);
      start += at * static_cast<Index>(axis.memory);
      box_noise += at * static_cast<Index>(axis.noise);
      return at;
    };
    const auto clip = [](int size, i64 all, Index at) {
      return static_cast<int>(least<Index>(size, static_cast<Index>(all) - at * size));
    };
    length = clip(a.strip_length, a.all_length, enter(a.grid[0]));
    const int strips = clip(a.strips, a.all_strips, enter(a.grid[1]));
    SF_UNROLL_BY(1)
    for (int i = 2; i < a.grid_rank; ++i) enter(a.grid[i]);

    int number = thread_index();
    member = peel(number, a.team);
    if (number >= strips) number = length = 0;
    const BoxPlace<Index> place = place_in<Index>(a.across, number);
    start += place.element;
    flags = place.flag;
  }
};

/// The flags of eight elements of the noise, from `first` on, in two words.
template <NoiseForm Source, NoiseForm Saved, class Index>
SF_DEVICE Pack<u32, 2> draw_flags(const BoxArguments& a, const NoiseReader<Source>& reader,
                                  Index first) {
  const auto highest = static_cast<Index>(a.highest_noise);
  Pack<u32, 2> flags{};
  if constexpr (Source == NoiseForm::bytes) {
    SF_UNROLL
    for (int i = 0; i < 8; ++i) {
      const Index at = most(least<Index>(first + i, highest), static_cast<Index>(a.lowest_noise));
      if (reader.template read<1>(at).keeps(0)) flags[i / 4] |= 1U << i % 4 * 8;
    }
  } else if constexpr (Source == NoiseForm::bits) {
    const u32 bits = reader.template read<8>(least(first, highest)).bits;
    flags = {{(bits & 15) * 0x204081 & 0x01010101, (bits >> 4) * 0x204081 & 0x01010101}};
  } else {
    const Draws draws = reader.template read<8>(first);
    SF_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (draws.keeps(i)) flags[i / 4] |= 1U << i % 4 * 8;
    }
    // Boxes that share a draw write the same byte.
    if (Saved == NoiseForm::bits && first <= highest) {
      const u32 bits = (flags[0] + (flags[1] << 4)) * 0x01020408 >> 24;
      const u32 in_noise = (2U << least<Index>(highest - first, 7)) - 1;
      static_cast<u8*>(a.common.saved)[first >> 3] =
          static_cast<u8>(bits & in_noise & a.common.keeps_any);
    }
  }
  return flags;
}

/// A draw's first element has none of these bits.
template <NoiseForm Source>
constexpr int within_draw = Source == NoiseForm::bytes ? 0 : 7;

/// Of the box whose noise starts at `origin`. Its first draw is then aligned.
template <NoiseForm Source, class Index>
SF_DEVICE int first_flag(Index origin) {
  return box_flags_start + box_margin + static_cast<int>(origin & within_draw<Source>);
}

/// Fills shared memory for the box whose noise starts at `origin`.
template <int Lanes, bool Periodic, NoiseForm Source, NoiseForm Saved, class Index>
SF_DEVICE void prepare_flags(const BoxArguments& a, const NoiseReader<Source>& reader,
                             Index origin) {
  char* const shared = shared_memory();
  const int thread = thread_index();
  const int threads = block_threads();
  const int base = first_flag<Source>(origin);
  if (Periodic && thread < Lanes * Lanes) {
    reinterpret_cast<int*>(shared)[thread] =
        place_in<Index>(a.columns, thread / Lanes + thread % Lanes).flag;
  }
  SF_UNROLL_BY(1)
  for (int row = thread; row <= a.row_count; row += threads) {
    reinterpret_cast<int*>(shared + a.rows_start)[row] = base + place_in<Index>(a.rows, row).flag;
  }
  SF_UNROLL_BY(1)
  for (int item = thread; item < a.run_members; item += threads) {
    int run = item;
    const int member = peel(run, a.run_team);
    const BoxPlace<Index> place = place_in<Index>(a.runs, run);
    const Index start = origin + place.element;
    int along = 8 * member - static_cast<int>(start & within_draw<Source>);
    const int step = 8 * static_cast<int>(a.run_team.value);
    // There is room for every member's first draw, and a test before it would spill registers.
    SF_UNROLL_BY(1)
    do {
      const auto flags = draw_flags<Source, Saved>(a, reader, start + along);
      const int at = base + place.flag + along;
      if ((at & 7) == 0) {
        *reinterpret_cast<Pack<u32, 2>*>(shared + at) = flags;
      } else {
        SF_UNROLL
        for (int i = 0; i < 8; ++i) shared[at + i] = static_cast<char>(flags[i / 4] >> i % 4 * 8);
      }
      along += step;
    } while (along < a.run_length);
  }
}

/// Where the flags of Count elements are, which are `along` from the start of a strip. If Periodic,
/// rows have several axes, and a table has the pattern of a pack's flags for each place in the
/// period.
template <int Lanes, bool Periodic, int Count>
SF_DEVICE Pack<int, Count> find_flags(const BoxArguments& a, int strip_flags, int along) {
  const char* const shared = shared_memory();
  const int step = a.columns.last.flags;
  int row = along;
  int column = peel(row, a.row_length);
  const int left = static_cast<int>(a.row_length.value) - column;
  Pack<int, Count> places;
  if constexpr (Periodic) {
    places = *reinterpret_cast<const Pack<int, Count>*>(reinterpret_cast<const int*>(shared) +
                                                        peel(column, a.period) * Lanes);
  } else {
    SF_UNROLL
    for (int i = 0; i < Count; ++i) places[i] = i * step;
  }
  const int* const starts = reinterpret_cast<const int*>(shared + a.rows_start) + row;
  const int past_start = strip_flags + column * step;
  const int here = starts[0] + past_start;
  const int next = starts[1] + past_start - static_cast<int>(a.columns.last.items.value) * step;
  SF_UNROLL
  for (int i = 0; i < Count; ++i) places[i] += i == 0 || i < left ? here : next;
  return places;
}

template <class T, int Count>
SF_DEVICE Pack<T, Count> dropped(const Pack<T, Count>& pack, const Pack<int, Count>& places,
                                 Wide<T> scale) {
  using Word = Choose<sizeof(Wide<T>) == 4, u32, u64>;
  Array<Wide<T>, Count> values = widen(pack);
  SF_UNROLL
  for (int i = 0; i < Count; ++i) {
    const auto flag = static_cast<u8>(shared_memory()[places[i]]);
    // One instruction, where a choice takes two.
    values[i] *= bit_cast<Wide<T>>(flag * bit_cast<Word>(scale));
  }
  return narrow<T, Count>(values);
}

template <class T, int Lanes, class Index, bool Periodic, NoiseForm Source, NoiseForm Saved>
SF_KERNEL(box_most_threads, sizeof(Index) == 4 ? 3 : 1)
void dropout_boxes(const BoxArguments a) {
  const Strip<Index> strip{a};
  const T* const in = static_cast<const T*>(a.common.in);
  T* const out = static_cast<T*>(a.common.out);
  const auto team = static_cast<int>(a.team.value);

  const int first = strip.member * Lanes - static_cast<int>(strip.start & a.line_mask);
  const auto for_each_pack = [&](const auto& visit) {
    SF_UNROLL
    for (int i = 0; i < box_packs_each; ++i) {
      const int along = first + i * team * Lanes;
      if (along > strip.length - Lanes) break;
      if (i > 0 || along >= 0) visit(i, along);
    }
  };

  await_earlier_kernels();
  const NoiseReader<Source> reader{a.common};
  Array<Words<T, Lanes>, box_packs_each> packs;
  for_each_pack([&](int i, int along) {
    packs[i] = bit_cast<Words<T, Lanes>>(load_input<Lanes>(in + (strip.start + along)));
  });

  // The loads are under way meanwhile.
  prepare_flags<Lanes, Periodic, Source, Saved>(a, reader, strip.box_noise);

  // The elements before the first whole pack, and those after the last. Drawing left no registers
  // for them.
  constexpr int ends_each = (2 * Lanes + box_least_team - 1) / box_least_team;
  const int head = least(static_cast<int>(-strip.start & (Lanes - 1)), strip.length);
  const int whole = (strip.length - head) & -Lanes;
  const auto for_each_end = [&](const auto& visit) {
    SF_UNROLL
    for (int i = 0; i < ends_each; ++i) {
      const int number = strip.member + i * team;
      if (number >= strip.length - whole) break;
      visit(i, number < head ? number : number + whole);
    }
  };
  Array<Words<T, 1>, ends_each> ends;
  for_each_end([&](int i, int along) {
    ends[i] = bit_cast<Words<T, 1>>(load_input<1>(in + (strip.start + along)));
  });
  barrier();

  const auto scale = static_cast<Wide<T>>(a.common.scale);
  const auto finish = [&](const auto& pack, const auto& places, int along) {
    store_pack(out + (strip.start + along), dropped(pack, places, scale));
  };
  if (!Periodic && a.row_count == 1) {
    // Flags are evenly spaced, which saves a third of the instructions.
    const int row = first_flag<Source>(strip.box_noise) + strip.flags;
    for_each_pack([&](int i, int along) {
      Pack<int, Lanes> places;
      SF_UNROLL
      for (int lane = 0; lane < Lanes; ++lane)
        places[lane] = row + (along + lane) * a.columns.last.flags;
      finish(bit_cast<Pack<T, Lanes>>(packs[i]), places, along);
    });
  } else {
    for_each_pack([&](int i, int along) {
      finish(bit_cast<Pack<T, Lanes>>(packs[i]),
             find_flags<Lanes, Periodic, Lanes>(a, strip.flags, along), along);
    });
  }
  for_each_end([&](int i, int along) {
    finish(bit_cast<Pack<T, 1>>(ends[i]), find_flags<Lanes, Periodic, 1>(a, strip.flags, along),
           along);
  });
}

}  // namespace sf
