// A chain with totals. A block copies some rows to shared memory, and a team of threads makes a few
// passes over each: those that reduce it, and then one that stores. A thread only ever reads what
// it copied itself, so nothing but merging needs a barrier.
#include "chain/place.cuh"
#include "chain/program.cuh"
#include "chain/reductions.cuh"

namespace sf {

/// An item is in chunks of 16 bytes, and the block's threads have one chunk side by side. A
/// Resident operand is the same for every row, and is copied once.
template <class T, int Slot, int FirstChunk, bool Resident>
struct Staged : Read<T, Slot, Form::packed> {
  static constexpr bool is_resident = Resident;
  template <int Lanes>
  static constexpr int chunks = Lanes * sizeof(T) / access_bytes;

  template <int Lanes, class Place>
  static SF_DEVICE void start(const ChainArguments& a, const Place& place) {
    const T* const from = address_of<T, Slot, Form::packed>(a, place);
    SF_UNROLL
    for (int i = 0; i < chunks<Lanes>; ++i)
      start_copy(place.chunk(Resident, FirstChunk + i), from + i * (Lanes / chunks<Lanes>));
  }

  template <int Lanes, class Place>
  static SF_DEVICE void load(Loaded<Lanes>& loaded, const ChainArguments&, const Place& place) {
    SF_UNROLL
    for (int i = 0; i < chunks<Lanes>; ++i) {
      const Pack<u32, 4> words =
          *reinterpret_cast<const Pack<u32, 4>*>(place.chunk(Resident, FirstChunk + i));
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
template <int First, int Count>
struct ThreadBits {
  static constexpr int size = 1 << Count;
  static constexpr int mask = (size - 1) << First;

  static SF_DEVICE int member() { return (static_cast<int>(thread_index()) & mask) >> First; }

  /// They all get the same bits. The whole block must call it, with room for a Part for each
  /// thread.
  template <class Part>
  static SF_DEVICE Part merge(Part part, char* room) {
    constexpr int end = size << First;
    const auto thread = static_cast<int>(thread_index());
    const int leader = thread & ~mask;
    SF_UNROLL
    for (int bit = 1 << First; bit < least(end, lanes); bit *= 2)
      part.merge(each_word(part, [&](u32 word) { return shuffle_xor(word, bit); }));
    if constexpr (Count > 0 && end > lanes) {
      constexpr int step = most(1 << First, lanes);
      Part* const parts = reinterpret_cast<Part*>(room);
      barrier();
      if ((thread & mask & (lanes - 1)) == 0) parts[thread] = part;
      barrier();
      part = parts[leader];
      SF_UNROLL_BY(1)
      for (int other = step; other < end; other += step) part.merge(parts[leader + other]);
    } else if constexpr (Count > 0 && !Part::commutes) {
      part = each_word(part, [&](u32 word) { return shuffle(word, leader & (lanes - 1)); });
    }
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

/// A block has 2^AcrossBits kept items, each with a team of 2^TeamBits threads. If the last pass
/// sums over rows, a thread has SummedItems items of each.
template <int Lanes, class Offset, int KeptRank, int WalkedRank, bool InnerIsKept, int AcrossBits,
          int TeamBits, int SummedItems>
struct RowShape {
  using Index = Offset;
  using Position = MapPlace<RowArguments, Index, KeptRank + WalkedRank>;
  using Team = ThreadBits<InnerIsKept ? AcrossBits : 0, TeamBits>;
  using Across = ThreadBits<InnerIsKept ? 0 : TeamBits, AcrossBits>;

  static constexpr int item_lanes = Lanes;
  static constexpr int row_lanes = InnerIsKept ? Lanes : 1;  ///< Rows in one item.
  static constexpr int kept_rank = KeptRank;
  static constexpr int walked_rank = WalkedRank;
  static constexpr int summed_items = SummedItems;
  static constexpr int threads = Team::size * Across::size;
};

/// One thread's work. The passes leave Count totals.
template <class Shape, class Copies, class Reducing, class Last, class PerRow, int Count>
class RowWork;

template <class Shape, class... Copies, class FirstPass, class... LaterPasses, class Last,
          class PerRow, int Count>
class RowWork<Shape, Steps<Copies...>, Steps<FirstPass, LaterPasses...>, Last, PerRow, Count> {
  using W = typename FirstPass::W;
  using Index = typename Shape::Index;
  using Position = typename Shape::Position;
  using Team = typename Shape::Team;
  using Across = typename Shape::Across;
  static constexpr int item_lanes = Shape::item_lanes;
  static constexpr int row_lanes = Shape::row_lanes;
  static constexpr int column_lanes = item_lanes / row_lanes;
  template <bool Resident>
  static constexpr int chunks =
      (0 + ... + (Copies::is_resident == Resident ? Copies::template chunks<item_lanes> : 0));
  static constexpr int chunk_step = Shape::threads * access_bytes;
  using Vector = Array<W, item_lanes>;

  struct Place : Position {
    SF_DEVICE char* chunk(bool is_resident, int number) const {
      return (is_resident ? resident : staged) + number * chunk_step;
    }
    SF_DEVICE W total(int number, int lane) const { return totals[number][lane % row_lanes]; }

    const Array<Array<W, row_lanes>, Count>& totals;
    char* staged = nullptr;
    char* resident = nullptr;
  };

  /// The thread's share of a tile.
  struct Row {
    Position origin;
    int end;  ///< Of its items; zero past the last row.
    char* staged;
  };

 public:
  SF_DEVICE explicit RowWork(const RowArguments& a) : a_{a} {}

  /// Parameters are likely to have left the cache, and earlier kernels need not end first.
  SF_DEVICE void prefetch_residents() const {
    const Row row = row_of(0, 0);
    const auto visit = [](const void* input) { prefetch(input); };
    if (item(0) < row.end)
      ((Copies::is_resident ? Copies::visit_input(a_.chain, place(row, 0), visit) : void()), ...);
  }

  SF_DEVICE void run() {
    if constexpr (Shape::summed_items > 0) {
      // Each thread keeps to the same columns.
      Array<Totals<W, Last::reductions, column_lanes, false>, Shape::summed_items> sums;
      take_tiles([&](int i, bool, int number, const Vector& values) {
        SF_UNROLL
        for (int lane = 0; lane < item_lanes; ++lane)
          sums[i].totals[number][lane % column_lanes] += values[lane];
      });
      SF_UNROLL
      for (int i = 0; i < Shape::summed_items; ++i)
        store_partials(Across::merge(sums[i], exchange()), item(i));
    } else {
      take_tiles([](int, bool, int, const Vector&) {});
    }
  }

 private:
  /// The next tile is on its way meanwhile.
  template <class Take>
  SF_DEVICE void take_tiles(const Take& take) {
    const auto blocks = static_cast<Index>(grid_blocks());
    auto tile = static_cast<Index>(block_index());
    start_copies<true>(row_of(tile, 0));
    auto next = prepared<FirstPass>(started(row_of(tile, 0)));
    SF_UNROLL_BY(1)
    for (int stage = 0; tile < static_cast<Index>(a_.tiles); tile += blocks, stage = 1 - stage) {
      const auto runner = next;
      next = prepared<FirstPass>(started(row_of(tile + blocks, 1 - stage)));
      await_copy_groups<1>();
      const Row row = row_of(tile, stage);
      reduce<0, FirstPass, LaterPasses...>(runner, row);
      if constexpr (!same_type<PerRow, NoChain>) {
        if (Team::member() == 0 && row.end > 0) store_per_row({row.origin, totals_});
      }
      if constexpr (!same_type<Last, NoChain>)
        walk<Shape::summed_items>(prepared<Last>(row), row, take);
    }
  }

  SF_DEVICE Row row_of(Index tile, int stage) const {
    const Index kept = tile * Across::size + Across::member();
    const bool exists = kept < static_cast<Index>(a_.kept_items);
    return {Position{a_, {}}.template with<0, Shape::kept_rank>(exists ? kept : 0),
            exists ? a_.walked_items : 0,
            shared_memory() + stage * a_.stage_bytes + thread_index() * access_bytes};
  }

  SF_DEVICE char* exchange() const { return shared_memory() + a_.exchange_offset; }

  static SF_DEVICE int item(int i) { return Team::member() + i * Team::size; }

  SF_DEVICE Place place(const Row& row, int i) const {
    return {row.origin.template with<Shape::kept_rank, Shape::walked_rank>(item(i)), totals_,
            row.staged + i * chunks<false> * chunk_step,
            shared_memory() + a_.resident_offset + thread_index() * access_bytes +
                i * chunks<true> * chunk_step};
  }

  template <bool Resident>
  SF_DEVICE void start_copies(const Row& row) const {
    if constexpr (chunks<Resident> > 0) {
      SF_UNROLL_BY(1)
      for (int i = 0; item(i) < row.end; ++i) {
        ((Copies::is_resident == Resident
              ? Copies::template start<item_lanes>(a_.chain, place(row, i))
              : void()),
         ...);
      }
    }
  }

  SF_DEVICE Row started(const Row& row) const {
    start_copies<false>(row);
    end_copy_group();
    return row;
  }

  template <class Pass>
  SF_DEVICE auto prepared(const Row& row) const {
    typename Pass::template On<item_lanes> runner{};
    runner.prepare(a_.chain, Place{row.origin, totals_});
    return runner;
  }

  /// Calls take(the item's number if there is a Fixed count, whether a batch starts, reduction,
  /// values).
  template <int Fixed, class Runner, class Take>
  SF_DEVICE void walk(const Runner& runner, const Row& row, const Take& take) const {
    // What is not staged comes from further away, so more of it is loaded at once.
    constexpr int batch = chunks<false> > 0 || Fixed > 0 ? 1 : item_lanes == 1 ? 8 : 4;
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
    if constexpr (Fixed > 0) {
      SF_UNROLL
      for (int i = 0; i < Fixed; ++i) {
        if (item(i) < row.end) take_batch(i);
      }
    } else {
      SF_UNROLL_BY(1)
      for (int first = 0; item(first) < row.end; first += batch) take_batch(first);
    }
  }

  /// Runs these passes, whose totals are numbered from First.
  template <int First, class Pass, class... Later, class Runner>
  SF_DEVICE void reduce(const Runner& runner, const Row& row) {
    constexpr bool takes_moments = Pass::template does<Merging::moments>;
    Choose<takes_moments, OpenMoments<W, row_lanes>,
           Totals<W, Pass::reductions, row_lanes, Pass::template does<Merging::max>>>
        open{};
    walk<0>(runner, row, [&](int, bool starts_batch, int number, const Vector& values) {
      if constexpr (column_lanes == 1) {
        open.add(number, values, starts_batch);
      } else {
        SF_UNROLL
        for (int i = 0; i < item_lanes; ++i)
          open.add(number, {{values[i]}}, starts_batch && i == 0);
      }
    });

    const auto all = Team::merge(open.closed(), exchange());
    if constexpr (takes_moments) {
      totals_[First] = all.mean;
      const W share = reciprocal(most(all.count, W{1}));
      SF_UNROLL
      for (int i = 0; i < row_lanes; ++i) totals_[First + 1][i] = all.squares[i] * share;
    } else {
      SF_UNROLL
      for (int i = 0; i < Pass::reductions; ++i) totals_[First + i] = all.totals[i];
    }
    if constexpr (sizeof...(Later) > 0)
      go_on<First + (takes_moments ? 2 : Pass::reductions), Later...>(row);
  }

  template <int First, class Pass, class... Later>
  SF_DEVICE void go_on(const Row& row) {
    reduce<First, Pass, Later...>(prepared<Pass>(row), row);
  }

  SF_DEVICE void store_per_row(const Place& at) const {
    using Runner = typename PerRow::template On<row_lanes>;
    Runner runner;
    runner.prepare(a_.chain, at);
    typename Runner::Loads loads;
    Runner::load(loads, a_.chain, at);
    runner.finish(loads, a_.chain, at, {});
  }

  template <class Sums>
  SF_DEVICE void store_partials(const Sums& sums, int column) const {
    if (Across::member() > 0 || column >= a_.walked_items) return;
    SF_UNROLL
    for (int i = 0; i < Sums::quantities; ++i) {
      const i64 first = (i64{block_index()} * Sums::quantities + i) * a_.walked_items + column;
      store_pack(static_cast<W*>(a_.partials) + first * column_lanes, narrow_to<W>(sums.totals[i]));
    }
  }

  const RowArguments& a_;
  Array<Array<W, row_lanes>, Count> totals_;
};

template <class Shape, class Copies, class Reducing, class Last, class PerRow, int Count>
SF_KERNEL(row_threads)
void chain_rows(const RowArguments a) {
  RowWork<Shape, Copies, Reducing, Last, PerRow, Count> work{a};
  work.prefetch_residents();
  await_earlier_kernels();
  work.run();
}

}  // namespace sf
