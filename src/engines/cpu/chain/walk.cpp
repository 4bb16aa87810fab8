#include "engines/cpu/chain/walk.hpp"

#include <bit>

#include "engines/cpu/scratch.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t block_elements = least_task_elements;
constexpr int64_t most_block_rows = 256;
/// With fewer elements, a tile's own work outweighs passing through memory in order.
constexpr int64_t smallest_tile = 256;
/// It bounds the terms that are summed in f32.
constexpr int64_t widest_tile = 4096;
/// So that a transposed operand's cache lines are used whole.
constexpr int64_t transposed_rows = 32;

/// A pass that leaves out some operands may merge more of them.
std::vector<ChainAxis> walked_axes(const Chain& chain, const ChainAxes& axes, int64_t block,
                                   bool sums_across) {
  std::vector<ChainAxis> walked{axes.walked[0]};
  for (const ChainAxis& outer : std::span{axes.walked}.subspan(1)) {
    ChainAxis& last = walked.back();
    bool continues = true;
    for (std::size_t i = 0; i < chain.operands.size(); ++i)
      continues &= last.steps.at(i) * last.extent == outer.steps.at(i) || !chain.is_visited(i);
    if (continues)
      last.extent *= outer.extent;
    else
      walked.push_back(outer);
  }
  if (sums_across) return walked;
  if (axes.inner_is_kept) prefer_tall_tiles(walked, block);
  if (!axes.inner_is_kept && block == 1)
    prefer_tall_tiles(std::span{walked}.subspan(1), walked[0].extent);
  return walked;
}

/// Towards zero, and odd unless it is exact. Rounding that to 16 bits is like rounding just once.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const unsigned is_beyond = std::abs(double{nearest}) > std::abs(value) ? 1 : 0;
  const unsigned is_inexact = double{nearest} != value ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<unsigned>(nearest) - is_beyond) | is_inexact);
}

}  // namespace

void prefer_tall_tiles(std::span<ChainAxis> axes, int64_t columns) {
  if (!axes.empty() && axes[0].extent * columns < smallest_tile)
    std::ranges::swap(axes[0], *std::ranges::max_element(axes, {}, &ChainAxis::extent));
}

bool is_transposed(const Chain& chain, const ChainAxes& axes, const ChainAxis& along) {
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (along.steps.at(i) == 1 && std::abs(axes.inner().steps.at(i)) > 1) return true;
  }
  return false;
}

int64_t block_rows(const Chain& chain, const ChainAxes& axes, int64_t elements) {
  const auto fitting = [](int64_t extent, int64_t each, int64_t least) {
    const int64_t rows = block_elements / std::max<int64_t>(each, 1);
    return even_part(std::max<int64_t>(extent, 1), std::clamp(rows, least, most_block_rows), 1);
  };
  const ChainAxis& kept = axes.kept[0];
  if (is_transposed(chain, axes, kept)) return fitting(kept.extent, elements, transposed_rows);
  const int64_t rows = fitting(kept.extent, elements, 1);
  // With just one, tiles take their rows from the second walked axis.
  const bool has_taller_tiles =
      axes.walked.size() > 1 && fitting(axes.walked[1].extent, axes.walked[0].extent, 1) > rows;
  return has_taller_tiles ? 1 : rows;
}

void store_all(const double* values, int64_t count, DType type, void* to, int64_t step) {
  with_elements(type, to, [&]<class T>(T* elements) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_class_v<T>)
        elements[i * step] = T::narrow(rounded_to_odd(values[i]));
      else if constexpr (std::is_floating_point_v<T>)
        elements[i * step] = static_cast<T>(values[i]);
      else
        store(type, to, i * step, values[i]);
    }
  });
}

/// Which axes a tile spans, and how far.
struct Walk::Cut {
  Cut(const Chain& chain, const ChainAxes& axes, int64_t block, bool sums_across)
      : walked{walked_axes(chain, axes, block, sums_across)},
        columns_are_kept{axes.inner_is_kept},
        rows_are_kept{!columns_are_kept && (block > 1 || sums_across)},
        columns{axes.inner_is_kept ? axes.kept[0] : walked[0]},
        rows{columns_are_kept    ? walked[0]
             : rows_are_kept     ? axes.kept[0]
             : walked.size() > 1 ? walked[1]
                                 : ChainAxis{}},
        program{chain, layout(chain, columns_are_kept == sums_across)} {
    const int64_t room =
        program.has_large_buffers() ? Interpreter::buffered_elements : least_task_elements;
    const auto part = [](const ChainAxis& axis, int64_t most, int64_t multiple) {
      const int64_t extent = std::max<int64_t>(axis.extent, 1);
      return std::min(even_part(extent, most, multiple), extent);
    };
    const int64_t least_rows = rows_are_kept                      ? block
                               : is_transposed(chain, axes, rows) ? part(rows, transposed_rows, 1)
                                                                  : 1;
    tile.columns =
        columns_are_kept ? block : part(columns, std::min(room / least_rows, widest_tile), 16);
    tile.rows = rows_are_kept ? block : part(rows, room / round_up(tile.columns, 16), 1);
  }

  [[nodiscard]] TileLayout layout(const Chain& chain, bool sums_along_rows) const {
    TileLayout known{.sums_along_rows = sums_along_rows};
    for (std::size_t i = 0; i < chain.operands.size(); ++i) {
      known.level[i] = columns.steps.at(i) == 0;
      known.packed[i] = columns.steps.at(i) == 1;
      // Nothing is saved by hoisting a row out of a tile that has only one.
      known.steady[i] = rows.extent > 1 ? rows.steps.at(i) == 0 : known.level[i];
      known.fixed[i] =
          std::ranges::all_of(walked, [&](const ChainAxis& axis) { return axis.steps.at(i) == 0; });
    }
    return known;
  }

  std::vector<ChainAxis> walked;
  bool columns_are_kept;
  bool rows_are_kept;
  ChainAxis columns;
  ChainAxis rows;
  Program program;
  TileShape tile{};
};

Walk::Walk(const Chain& chain, const ChainAxes& axes, int64_t block, bool sums_across)
    : Walk{chain, {chain, axes, block, sums_across}, sums_across} {}

Walk::Walk(const Chain& chain, Cut&& cut, bool sums_across)
    : operands_{chain.operands.size()},
      columns_are_kept_{cut.columns_are_kept},
      rows_are_kept_{cut.rows_are_kept},
      sums_across_{sums_across},
      interpreter_{std::move(cut.program), cut.tile},
      grid_{chain, std::move(cut.walked),
            columns_are_kept_ ? std::array{cut.tile.rows, int64_t{1}}
                              : std::array{cut.tile.columns, rows_are_kept_ ? 1 : cut.tile.rows}} {
  for (std::size_t i = 0; i < operands_; ++i)
    patches_[i] = {nullptr, cut.rows.steps.at(i), cut.columns.steps.at(i)};
}

void Walk::take_in_runs(const OperandSet& operands, int64_t run) {
  for (std::size_t i = 0; i < operands_; ++i) patches_[i].run = operands[i] ? run : 1;
}

std::size_t Walk::host_bytes() const {
  return grid_.host_bytes() +
         interpreter_.program().steps.capacity() * (sizeof(Step) + sizeof(int64_t));
}

int64_t Walk::run(const Pointers& start, int64_t block, Range tiles, std::byte* scratch,
                  Totals totals) const {
  Interpreter::Run run{interpreter_, scratch};
  Patches patches = patches_;
  Pointers at;
  totals.row_step = rows_are_kept_ || sums_across_ ? 1 : 0;
  int64_t places = 0;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const auto [first, second] = grid_.locate(tile, start, at);
    for (std::size_t i = 0; i < operands_; ++i) patches[i].data = at[i];
    const TileShape shape = columns_are_kept_ ? TileShape{first, block}
                                              : TileShape{rows_are_kept_ ? block : second, first};
    if (tile == tiles.begin) run.prepare(patches, shape.columns, shape.rows);
    totals.is_first = tile == tiles.begin && totals.origins != nullptr;
    run.finish(patches, shape, {}, totals);
    places += first * second;
    if (sums_across_) totals.data += first;
  }
  return places;
}

}  // namespace sailfin::impl::cpu
