// A chain with totals. A block copies some rows to shared memory, and a team of threads makes a few
// passes over each: those that reduce it, and then one that stores. A thread only ever reads what
// it copied itself, so nothing but merging needs a barrier.
#include "chain/place.cuh"
#include "chain/program.cuh"
#include "chain/reductions.cuh"

namespace sf {

/// An item is in chunks of 16 bytes, and the block's threads have one chunk side by side.
template <class T, int Slot, int FirstChunk>
struct Staged : Read<T, Slot, Form::packed> {
  template <int Lanes>
  static constexpr int chunks = Lanes * sizeof(T) / access_bytes;

  template <int Lanes, class Place>
  static SF_DEVICE void start(const ChainArguments& a, const Place& place) {
    const T* const from = address_of<T, Slot, Form::packed>(a, place);
    SF_UNROLL
    for (int i = 0; i < chunks<Lanes>; ++i)
      start_copy(place.chunk(FirstChunk + i), from + i * (Lanes / chunks<Lanes>));
  }

  template <int Lanes, class Place>
  static SF_DEVICE void load(Loaded<Lanes>& loaded, const ChainArguments&, const Place& place) {
    SF_UNROLL
    for (int i = 0; i < chunks<Lanes>; ++i) {
      const Pack<u32, 4> words =
          *reinterpret_cast<const Pack<u32, 4>*>(place.chunk(FirstChunk + i));
      SF_UNROLL
      for (int word = 0; word < 4; ++word) loaded[4 * i + word] = words[word];
    }
  }
};

template <int Number>
struct RowTotal : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    typename Run::Vector values;
    SF_UNROLL
    for (int i = 0; i < Run::lanes; ++i) values[i] = run.place.total(Number, i);
    return values;
  }
};

/// The threads whose indices differ only in these bits.
struct ThreadBits {
  int first;
  int count;

  SF_DEVICE int mask() const { return ((1 << count) - 1) << first; }
  SF_DEVICE int member() const { return (static_cast<int>(thread_index()) & mask()) >> first; }

  /// They all get the same bits. The whole block must call it, with room for a Part for each
  /// thread.
  template <class Part>
  SF_DEVICE Part merge(Part part, char* room) const {
    if (count == 0) return part;
    const auto thread = static_cast<int>(thread_index());
    const int leader = thread & ~mask();
    const int end = 1 << (first + count);
    for (int bit = 1 << first; bit < least(end, lanes); bit *= 2)
      part.merge(each_word(part, [&](u32 word) { return shuffle_xor(word, bit); }));
    if (end <= lanes)
      return each_word(part, [&](u32 word) { return shuffle(word, leader % lanes); });

    Part* const parts = reinterpret_cast<Part*>(room);
    barrier();
    if ((thread & mask()) % lanes == 0) parts[thread] = part;
    barrier();
    part = parts[leader];
    const int step = most(1 << first, lanes);
    SF_UNROLL_BY(1)
    for (int other = step; other < end; other += step) part.merge(parts[leader + other]);
    return part;
  }

 private:
  template <class Part, class Change>
  static SF_DEVICE Part each_word(const Part& part, const Change& change) {
    auto words = bit_cast<Array<u32, sizeof(Part) / 4>>(part);
    SF_UNROLL
    for (u32& word : words.values) word = change(word);
    return bit_cast<Part>(words);
  }
};

/// One thread's work. If the last pass sums over rows, a thread has SummedItems items of each.
template <class W, class Copies, class Reducing, class Last, class PerRow, int Count, int Lanes,
          class Index, int KeptRank, int WalkedRank, bool InnerIsKept, int SummedItems>
class RowWork;

template <class W, class... Copies, class... Reducing, class Last, class PerRow, int Count,
          int Lanes, class Index, int KeptRank, int WalkedRank, bool InnerIsKept, int SummedItems>
class RowWork<W, Steps<Copies...>, Steps<Reducing...>, Last, PerRow, Count, Lanes, Index, KeptRank,
              WalkedRank, InnerIsKept, SummedItems> {
  static constexpr int row_lanes = InnerIsKept ? Lanes : 1;  ///< Rows in one item.
  static constexpr int column_lanes = Lanes / row_lanes;
  static constexpr int chunks = (0 + ... + Copies::template chunks<Lanes>);
  using Position = MapPlace<RowArguments, Index, KeptRank + WalkedRank>;
  using Vector = Array<W, Lanes>;

  struct Place : Position {
    SF_DEVICE char* chunk(int number) const {
      return staged + number * static_cast<int>(block_threads()) * access_bytes;
    }
    SF_DEVICE W total(int number, int lane) const { return totals[number][lane % row_lanes]; }

    char* staged;
    const Array<Array<W, row_lanes>, Count>& totals;
  };

  /// The thread's share of a tile.
  struct Row {
    Position origin;
    int end;  ///< Of its items; zero past the last row.
    char* staged;
  };

 public:
  SF_DEVICE explicit RowWork(const RowArguments& a)
      : a_{a},
        team_{InnerIsKept ? a.across_bits : 0, a.team_bits},
        across_{InnerIsKept ? 0 : a.team_bits, a.across_bits} {}

  SF_DEVICE void run() {
    if constexpr (SummedItems > 0) {
      run_with_sums();
    } else {
      const Row row = row_of(static_cast<Index>(block_index()), 0);
      start_copies(row);
      reduce<0, 0, Reducing...>(row);
      if constexpr (!same_type<Last, NoChain>)
        walk<Last>(prepared<Last>(row), row, [](int, bool, int, const Vector&) {});
    }
  }

 private:
  SF_DEVICE Row row_of(Index tile, int stage) const {
    const Index kept = (tile << a_.across_bits) + across_.member();
    const bool exists = kept < static_cast<Index>(a_.kept_items);
    return {Position{a_, {}}.template with<0, KeptRank>(exists ? kept : 0),
            exists ? a_.walked_items : 0,
            shared_memory() + stage * (a_.exchange_offset / 2) + thread_index() * access_bytes};
  }

  SF_DEVICE int item(int i) const { return team_.member() + (i << a_.team_bits); }

  SF_DEVICE Place place(const Row& row, int i) const {
    return {row.origin.template with<KeptRank, WalkedRank>(item(i)),
            row.staged + i * chunks * static_cast<int>(block_threads()) * access_bytes, totals_};
  }

  SF_DEVICE void start_copies(const Row& row) const {
    if constexpr (chunks > 0) {
      SF_UNROLL_BY(1)
      for (int i = 0; item(i) < row.end; ++i)
        (Copies::template start<Lanes>(a_.chain, place(row, i)), ...);
    }
    end_copy_group();
  }

  template <class Pass>
  SF_DEVICE auto prepared(const Row& row) const {
    typename Pass::template On<Lanes> runner;
    runner.prepare(a_.chain, Place{row.origin, nullptr, totals_});
    return runner;
  }

  /// Calls take(place in its batch, whether that is the first, reduction, values).
  template <class Pass, class Runner, class Take>
  SF_DEVICE void walk(const Runner& runner, const Row& row, const Take& take) const {
    // What is not staged comes from further away, so more of it is loaded at once.
    constexpr int batch = SummedItems > 0 ? 1 : chunks > 0 ? 2 : 4;
    const auto take_batch = [&](int first) {
      Array<typename Runner::Loads, batch> loads{};
      SF_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (i == 0 || item(first + i) < row.end)
          Runner::load(loads[i], a_.chain, place(row, first + i));
      }
      SF_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (i > 0 && item(first + i) >= row.end) break;
        runner.finish(
            loads[i], a_.chain, place(row, first + i), {},
            [&](int number, const Vector& values) { take(first, i == 0, number, values); });
      }
    };
    if constexpr (same_type<Pass, Last> && SummedItems > 0) {
      SF_UNROLL
      for (int i = 0; i < SummedItems; ++i) {
        if (item(i) < row.end) take_batch(i);
      }
    } else {
      SF_UNROLL_BY(1)
      for (int first = 0; item(first) < row.end; first += batch) take_batch(first);
    }
  }

  /// Runs these passes, and stores what a row has one of. The latest copies may be a later row's.
  template <int PendingCopies, int First, class Pass, class... Later>
  SF_DEVICE void reduce(const Row& row) {
    constexpr bool takes_moments = Pass::template does<Merging::moments>;
    const auto runner = prepared<Pass>(row);
    if constexpr (First == 0) await_copy_groups<PendingCopies>();
    Choose<takes_moments, OpenMoments<W, row_lanes>,
           Totals<W, Pass::reductions, row_lanes, Pass::template does<Merging::max>>>
        open{};
    walk<Pass>(runner, row, [&](int, bool starts_batch, int number, const Vector& values) {
      if constexpr (InnerIsKept) {
        open.add(number, values, starts_batch);
      } else {
        SF_UNROLL
        for (int i = 0; i < Lanes; ++i) open.add(number, {{values[i]}}, starts_batch && i == 0);
      }
    });

    const auto all = team_.merge(open.closed(), shared_memory() + a_.exchange_offset);
    if constexpr (takes_moments) {
      totals_[First] = all.mean;
      const W share = quotient(W{1}, most(all.count, W{1}));
      SF_UNROLL
      for (int i = 0; i < row_lanes; ++i) totals_[First + 1][i] = all.squares[i] * share;
    } else {
      SF_UNROLL
      for (int i = 0; i < Pass::reductions; ++i) totals_[First + i] = all.totals[i];
    }

    if constexpr (sizeof...(Later) > 0) {
      reduce<PendingCopies, First + (takes_moments ? 2 : Pass::reductions), Later...>(row);
    } else if constexpr (!same_type<PerRow, NoChain>) {
      if (team_.member() == 0 && row.end > 0) store_per_row({row.origin, nullptr, totals_});
    }
  }

  SF_DEVICE void store_per_row(const Place& at) const {
    using Runner = typename PerRow::template On<row_lanes>;
    Runner runner;
    runner.prepare(a_.chain, at);
    typename Runner::Loads loads;
    Runner::load(loads, a_.chain, at);
    runner.finish(loads, a_.chain, at, {});
  }

  /// The block takes tiles in turn, and each thread keeps to the same columns.
  SF_DEVICE void run_with_sums() {
    using Sums = Totals<W, Last::reductions, column_lanes, false>;
    Array<Sums, SummedItems> sums;
    const auto tiles = static_cast<Index>(((a_.kept_items - 1) >> a_.across_bits) + 1);
    const auto blocks = static_cast<Index>(grid_blocks());
    auto tile = static_cast<Index>(block_index());
    start_copies(row_of(tile, 0));
    SF_UNROLL_BY(1)
    for (int stage = 0; tile < tiles; tile += blocks, stage = 1 - stage) {
      start_copies(row_of(tile + blocks, 1 - stage));
      const Row row = row_of(tile, stage);
      reduce<1, 0, Reducing...>(row);
      walk<Last>(prepared<Last>(row), row, [&](int i, bool, int number, const Vector& values) {
        SF_UNROLL
        for (int lane = 0; lane < Lanes; ++lane)
          sums[i].totals[number][lane % column_lanes] += values[lane];
      });
    }

    SF_UNROLL
    for (int i = 0; i < SummedItems; ++i) {
      const Sums all = across_.merge(sums[i], shared_memory() + a_.exchange_offset);
      if (across_.member() > 0 || item(i) >= a_.walked_items) continue;
      SF_UNROLL
      for (int number = 0; number < Last::reductions; ++number) {
        const i64 first =
            (i64{block_index()} * Last::reductions + number) * a_.walked_items + item(i);
        store_pack(static_cast<W*>(a_.partials) + first * column_lanes,
                   narrow_to<W>(all.totals[number]));
      }
    }
  }

  const RowArguments& a_;
  ThreadBits team_;
  ThreadBits across_;
  Array<Array<W, row_lanes>, Count> totals_;
};

template <class Work>
SF_KERNEL(row_threads)
void chain_rows(const RowArguments a) {
  await_earlier_kernels();
  Work{a}.run();
}

}  // namespace sf
