// Convolution as an implicit GEMM on any GPU. A loader copies granules of both operands through a
// few stages of shared memory, a Tile multiplies them, and an epilogue takes its sums.
#include "convolution/tiled/epilogue.cuh"
#include "convolution/tiled/loaders.cuh"
#include "convolution/tiled/scalar_tile.cuh"

namespace sf {

struct PixelJob {
  Phase phase;
  Item item;
};

/// Neighbouring blocks read the same pixels, so that L2 has them.
template <class Tile>
SF_DEVICE PixelJob job_of(const TiledPixelArguments& a, u32 block) {
  auto number = static_cast<int>(block);
  const Phase phase{a.problem, peel(number, a.all_phases)};
  const int split = peel(number, a.problem.splits);
  return {phase, {a.problem, number, split, Tile::rows, Tile::columns}};
}

/// Rows are pixels, and columns are the result's channels.
template <class Tile, class Bounds, class Epilogue>
SF_KERNEL(Tile::threads, (Epilogue::needs_registers ? 1 : Tile::resident))
void tiled_fprop_dgrad(const TiledPixelArguments a) {
  Tile tile;
  {
    const auto [phase, item] = job_of<Tile>(a, block_index());
    PixelLoader<Tile, Bounds> loader{a, item, phase};
    await_earlier_kernels();
    multiply_steps(tile, loader, loader.steps());
  }

  // The shuffle hides that this is the same job, which would hold registers throughout the loop.
  const auto [phase, item] = job_of<Tile>(a, shuffle(block_index() + thread_index() % lanes, 0));
  Epilogue::run(a, item, phase, tile);
}

/// Rows are the taps' channels, and columns are filters. Neighbouring blocks share a split of K.
template <class Tile, class Bounds>
SF_KERNEL(Tile::threads, Tile::resident)
void tiled_wgrad(const TiledWgradArguments a) {
  int split = static_cast<int>(block_index());
  const int first_row = peel(split, a.row_tiles) * Tile::rows;
  const int first_column = peel(split, a.column_tiles) * Tile::columns;
  const int group = peel(split, a.groups);
  const int begin = split * a.split_steps * Tile::depth;
  const int end = least(begin + a.split_steps * Tile::depth, a.pixels);
  WgradLoader<Tile, Bounds> loader{a, group, first_row, first_column, begin, end};
  await_earlier_kernels();

  Tile tile;
  multiply_steps(tile, loader, (end - begin + Tile::depth - 1) / Tile::depth);

  const i64 first_filter = (split * a.groups.value + group) * a.group_filters + first_column;
  store_columns(
      static_cast<Wide<typename Tile::T>*>(a.partials) + first_filter * a.rows + first_row, a.rows,
      a.rows - first_row, a.group_filters - first_column, tile);
}

}  // namespace sf
