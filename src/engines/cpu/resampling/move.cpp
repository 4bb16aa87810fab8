// Padding and nearest resize, which move elements without looking at them.
#include "engines/cpu/resampling/families.hpp"
#include "engines/cpu/resampling/tiles.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t most_columns = 2048;
/// So that a row is still cached when the next one repeats it.
constexpr int64_t most_row_bytes = 256 << 10;
constexpr int64_t absent = INT64_MIN;

/// The columns whose sources follow one another.
Range unbroken_columns(const sf::PadMap& map) { return {map.origin, map.origin + map.kept}; }
Range unbroken_columns(const sf::ResizeMap& map) {
  return {0, map.filter == sf::ResizeMap::copy ? map.output : 0};
}

/// How many columns from `at` on are known to share its source. Working each one out would take
/// longer than to write it, where a signal with few rows grows many times.
int64_t columns_alike(const sf::PadMap&, int64_t, int64_t, int64_t) { return 1; }
int64_t columns_alike(const sf::ResizeMap& map, int64_t at, int64_t source, int64_t most) {
  if (map.output < 3 * map.input || source == sf::no_source) return 1;
  // Sources never turn back, so those between two that are the same are the same too.
  int64_t count = std::min<int64_t>(most, map.output / map.input);
  while (count > 1 && map.source(at + count - 1) != source) count /= 4;
  return std::max<int64_t>(count, 1);
}

/// How many neighbouring columns each source gives, if that is the same for all; or else 1.
int64_t repeats_of(const sf::PadMap&) { return 1; }
int64_t repeats_of(const sf::ResizeMap& map) {
  const int64_t repeats = map.input > 0 && map.output % map.input == 0 ? map.output / map.input : 1;
  for (int64_t i = 0; repeats > 1 && i < map.input; ++i) {
    if (map.source(i * repeats) != i || map.source((i + 1) * repeats - 1) != i) return 1;
  }
  return repeats;
}

/// In blocks that the compiler makes vectors of.
template <class Word>
void copy_doubled(const Word* from, int64_t count, Word* to) {
  constexpr int64_t block = 16 / sizeof(Word);
  int64_t i = 0;
  for (; i + 2 * block <= count; i += 2 * block) {
    Word once[block];
    Word twice[2 * block];
    std::memcpy(once, from + i / 2, sizeof once);
    for (int64_t k = 0; k < block; ++k) twice[2 * k] = twice[2 * k + 1] = once[k];
    std::memcpy(to + i, twice, sizeof twice);
  }
  for (; i < count; ++i) to[i] = from[i / 2];
}

/// Some columns of a row in which each source is repeated.
template <class Word>
void copy_repeated(const Word* from, int64_t repeats, Range columns, Word* to) {
  constexpr int64_t block = 16 / sizeof(Word);
  const int64_t count = length(columns);
  from += columns.begin / repeats;
  int64_t i = std::min(repeats - columns.begin % repeats, count);
  std::fill_n(to, i, *from++);
  if (repeats == 2) return copy_doubled(from, count - i, to + i);
  // The next source overwrites what a last block has too many.
  for (; i + repeats + block <= count; i += repeats) {
    std::array<Word, block> same;
    same.fill(*from++);
    for (int64_t k = 0; k < repeats; k += block) std::memcpy(to + i + k, same.data(), sizeof same);
  }
  for (; i < count; i += repeats) std::fill_n(to + i, std::min(repeats, count - i), *from++);
}

template <class Word, class Map>
class Tile {
 public:
  Tile(const ResampledAxes<Map>& axes, const Box& box, Word value, int64_t repeats)
      : axes_{&axes},
        rows_{box[row_axis]},
        columns_{length(box[column_axis])},
        channels_{length(box[inner_axis])},
        inner_from_{channels_ > 1 ? axes[inner_axis].from : 1},
        inner_to_{channels_ > 1 ? axes[inner_axis].to : 1},
        column_to_{axes[column_axis].to},
        start_{box[column_axis].begin * column_to_ + box[inner_axis].begin * axes[inner_axis].to},
        value_{value},
        is_dense_{inner_to_ == 1 && (columns_ == 1 || column_to_ == channels_)} {
    const ResampledAxis<Map>& across = axes[column_axis];
    const int64_t first = box[column_axis].begin;
    if (is_dense_ && inner_from_ == 1 && across.from == channels_) {
      const Range unbroken = unbroken_columns(across.map);
      body_ = {std::clamp<int64_t>(unbroken.begin - first, 0, columns_),
               std::clamp<int64_t>(unbroken.end - first, 0, columns_)};
    }
    const int64_t inner = box[inner_axis].begin * axes[inner_axis].from;
    if (is_dense_ && channels_ == 1 && across.from == 1 && repeats > 1) {
      repeats_ = repeats;
      first_ = first;
      offset(0) = inner;
      return;
    }
    for (int64_t i = 0; i < columns_;) {
      const int64_t source = across.map.source(first + i);
      const int64_t count = columns_alike(across.map, first + i, source, columns_ - i);
      std::fill_n(&offset(i), count,
                  source == sf::no_source ? absent : source * across.from + inner);
      has_blanks_ |= source == sf::no_source;
      i = std::max(i == body_.begin ? body_.end : 0, i + count);
    }
  }

  void run(const Word* source, Word* result) {
    const int64_t channels = channels_;
    const Word value = value_;
    const auto fill = [=, step = inner_to_](Word* to) {
      for (int64_t i = 0; i < channels; ++i) to[i * step] = value;
    };
    if (channels == 1) {
      run(
          source, result, [](const Word* from, Word* to) { *to = *from; },
          [=](Word* to) { *to = value; });
    } else if (inner_from_ == 1 && inner_to_ == 1) {
      run(source, result, [=](const Word* from, Word* to) { copy_run(from, channels, to); }, fill);
    } else {
      const auto copy = [&](const Word* from, Word* to) {
        for (int64_t i = 0; i < channels; ++i) to[i * inner_to_] = from[i * inner_from_];
      };
      run(source, result, copy, fill);
    }
  }

 private:
  int64_t& offset(int64_t column) { return offsets_[static_cast<std::size_t>(column)]; }

  [[nodiscard]] int64_t slice_offset(const RowCursor<Map>& cursor) const {
    int64_t sum = 0;
    for (std::size_t i = slice_axis; i < axes_->size(); ++i) {
      const int64_t source = (*axes_)[i].map.source(cursor[i]);
      if (source == sf::no_source) return absent;
      sum += source * (*axes_)[i].from;
    }
    return sum;
  }

  /// Rows may be short, so what each needs is in local variables.
  void run(const Word* source, Word* result, const auto& copy, const auto& fill) {
    const ResampledAxis<Map> down = (*axes_)[row_axis];
    const int64_t step = column_to_;
    const int64_t columns = columns_;
    const Range body = body_;
    const bool has_blanks = has_blanks_;
    const int64_t body_size = length(body) * channels_;
    const auto gather = [&](const Word* from, Word* to, int64_t begin, int64_t end) {
      for (; has_blanks && begin < end; ++begin)
        offset(begin) == absent ? fill(to + begin * step)
                                : copy(from + offset(begin), to + begin * step);
      for (; begin < end; ++begin) copy(from + offset(begin), to + begin * step);
    };
    RowCursor cursor{*axes_, rows_.begin};
    for (int64_t left = length(rows_); left > 0;) {
      const int64_t slice = slice_offset(cursor);
      const int64_t first = cursor[row_axis];
      const int64_t count = std::min(left, down.extent - first);
      Word* to = result + cursor.to() + start_;
      int64_t last = absent;
      for (int64_t at = first; at < first + count; ++at, to += down.to) {
        const int64_t row = slice == absent ? sf::no_source : down.map.source(at);
        if (row == last && is_dense_) {
          copy_run(to - down.to, columns * channels_, to);
        } else if (row == sf::no_source) {
          for (int64_t i = 0; i < columns; ++i) fill(to + i * step);
        } else if (repeats_ > 1) {
          copy_repeated(source + slice + row * down.from + offset(0), repeats_,
                        {first_, first_ + columns}, to);
        } else {
          const Word* from = source + slice + row * down.from;
          gather(from, to, 0, body.begin);
          if (body_size > 0) copy_run(from + offset(body.begin), body_size, to + body.begin * step);
          gather(from, to, body.end, columns);
        }
        last = row;
      }
      left -= count;
      cursor.advance(count);
    }
  }

  const ResampledAxes<Map>* axes_;
  Range rows_;
  int64_t columns_;
  int64_t channels_;
  int64_t inner_from_;
  int64_t inner_to_;
  int64_t column_to_;
  int64_t start_;
  Word value_;
  bool is_dense_;
  bool has_blanks_ = false;
  int64_t repeats_ = 1;  ///< If more, only the row itself has an offset,
  int64_t first_ = 0;    ///< and columns start here.
  Range body_{};         ///< Columns that one call copies. Only the first of them has an offset.
  std::array<int64_t, most_columns> offsets_;
};

template <class Word, class Map>
Offer propose_move(const Resampling& operation, const ResampledAxes<Map>& axes,
                   const Threads& threads) {
  constexpr int64_t row_room = most_row_bytes / sizeof(Word);
  const int64_t channels = std::min(axes[inner_axis].extent, row_room);
  const Tiling tiles =
      tiles_of(axes, threads, std::min(row_room / channels, most_columns), channels, 1);
  const Word value = std::bit_cast<std::array<Word, 8 / sizeof(Word)>>(value_bytes(operation))[0];
  const auto build = [&threads, axes, tiles, value](std::span<const GpuKernel>) {
    return
        [=, &threads, repeats = repeats_of(axes[column_axis].map)](const RunArguments& arguments) {
          threads.for_each(tiles.count(), [&](int64_t task) {
            Tile<Word, Map>{axes, tiles[task], value, repeats}.run(
                static_cast<const Word*>(arguments.ports[Resampling::source_port]),
                static_cast<Word*>(arguments.ports[Resampling::result_port]));
          });
        };
  };
  return propose({.guarantees = {operation.type(), operation.type()},
                  .host_bytes = sizeof build + sizeof(int64_t),
                  .build = build});
}

template <class Checked>
Offer offer_move(const Problem& problem) {
  const auto& operation = problem.as<Checked>();
  if (!operation.only_moves()) return refuse("its results are sums");
  const Threads& threads = *problem.device.threads;
  if (auto small = small_planes(operation, threads)) return propose(std::move(*small));
  const auto axes = resampled_axes(operation);
  switch (size_of(operation.type())) {
    case 1:
      return propose_move<std::uint8_t>(operation, axes, threads);
    case 2:
      return propose_move<std::uint16_t>(operation, axes, threads);
    case 4:
      return propose_move<std::uint32_t>(operation, axes, threads);
    default:
      return propose_move<std::uint64_t>(operation, axes, threads);
  }
}

}  // namespace

Offer offer_padding(const Problem& problem) { return offer_move<Padding>(problem); }

Offer offer_resize_nearest(const Problem& problem) { return offer_move<Resize>(problem); }

}  // namespace sailfin::impl::cpu
