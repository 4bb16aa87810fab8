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

/// Hides what a number is. Whatever follows from it is then worked out again after the main loop,
/// and holds no registers during it.
SF_DEVICE u32 afresh(u32 number) { return shuffle(number + thread_index() % lanes, 0); }

/// Rows are pixels, and columns are the result's channels.
template <class Tile, class Bounds, class Epilogue>
SF_KERNEL(Tile::threads, (Epilogue::needs_registers ? 1 : Tile::resident))
void tiled_fprop_dgrad(const TiledPixelArguments a) {
  Tile tile;
  PixelLoader<Tile, Bounds> loader{a};
  const auto start = [&](u32 job) {
    const auto [phase, item] = job_of<Tile>(a, job);
    loader.start(item, phase);
    await_earlier_kernels();
    fill_stages<Tile>(loader);
  };
  const auto finish = [&](u32 job) {
    const auto [phase, item] = job_of<Tile>(a, afresh(job));
    Epilogue::run(a, item, phase, tile);
  };
  if constexpr (Epilogue::overlaps) {
    // A persistent block stores each tile while the next one's first steps load.
    SF_UNROLL_BY(1)
    for (u32 job = block_index();; job += grid_blocks()) {
      if (job < a.jobs) start(job);
      if (job >= grid_blocks()) finish(job - grid_blocks());
      if (job >= a.jobs) return;
      multiply_steps(tile, loader, loader.steps());
    }
  } else {
    start(block_index());
    multiply_steps(tile, loader, loader.steps());
    finish(block_index());
  }
}

/// The part of a block's share of wgrad that starts at one of all the tiles' steps.
template <class Tile>
struct WgradJob {
  SF_DEVICE WgradJob(const TiledWgradArguments& a, int step) : group{step} {
    const int first_step = peel(group, a.tile_steps);
    const int share = divide(step, a.block_steps);
    const int left_in_share = (share + 1) * static_cast<int>(a.block_steps.value) - step;
    const int left_in_tile = static_cast<int>(a.tile_steps.value) - first_step;
    split = share - divide(step - first_step, a.block_steps);
    steps = least(left_in_share, left_in_tile);
    ends_tile = left_in_tile <= left_in_share;
    ends_share = left_in_share <= left_in_tile || step + steps == a.all_steps;
    first_pixel = first_step * Tile::depth;
    first_row = peel(group, a.row_tiles) * Tile::rows;
    first_column = peel(group, a.column_tiles) * Tile::columns;
  }

  int group;
  int first_row;
  int first_column;
  int first_pixel;
  int steps;
  int split;
  bool ends_tile;
  bool ends_share;
};

/// Rows are the taps' channels, and columns are filters. Shares that divide a tile's steps make
/// split-K, and others stream-K.
template <class Tile, class Bounds>
SF_KERNEL(Tile::threads, Tile::resident)
void tiled_wgrad(const TiledWgradArguments a) {
  auto rest = static_cast<int>(block_index());
  const int first_share = peel(rest, a.interleaved) * a.splits;
  SF_UNROLL_BY(1)
  for (int step = (first_share + rest) * static_cast<int>(a.block_steps.value);;) {
    WgradJob<Tile> job{a, step};
    WgradLoader<Tile, Bounds> loader{a,
                                     job.group,
                                     job.first_row,
                                     job.first_column,
                                     job.first_pixel,
                                     least(job.first_pixel + job.steps * Tile::depth, a.pixels)};
    await_earlier_kernels();
    fill_stages<Tile>(loader);
    Tile tile;
    multiply_steps(tile, loader, job.steps);

    job = {a, static_cast<int>(afresh(step))};
    const auto copy = [&](int split) {
      const i64 filter = (i64{split} * a.groups + job.group) * a.group_filters + job.first_column;
      return PartialTile<Tile>{
          static_cast<Wide<typename Tile::T>*>(a.partials) + filter * a.rows + job.first_row,
          a.rows, a.rows - job.first_row, a.group_filters - job.first_column};
    };
    copy(job.split).store(tile);
    // A tile that fewer blocks share has zeros for its other splits.
    SF_UNROLL_BY(1)
    for (int split = job.split + 1; job.ends_tile && split < a.splits; ++split) copy(split).clear();
    if (job.ends_share) return;
    step += job.steps;
  }
}

}  // namespace sf
