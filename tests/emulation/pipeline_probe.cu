// The least pipelines of TMA, wgmma and clusters, and the mistakes that one can make in them.
#include "hardware_hopper.cuh"
#include "pipeline_probe.hpp"

namespace sf::probe {

enum Mistake {
  none,
  expects_too_much,
  expects_too_little,
  skips_the_load_wait,
  releases_early,
  skips_the_last_wgmma_wait,
  skips_the_fence,
  miscounts_the_barrier,
  reuses_the_staging,
  skips_the_store_wait,
  skips_the_first_meeting,
  skips_the_last_meeting,
};

/// Each step loads lines of bf16, and adds the products of 64 of them with the first few.
template <Mistake M>
SF_KERNEL(160)
void pipeline(const SF_GRID_CONSTANT Arguments a) {
  const u32 filled = shared_address(shared_memory());
  const u32 emptied = filled + 8;
  const u32 slot = filled + 1024;
  const u32 staging = slot + step_lines * 128;
  const u32 thread = thread_index();
  if (thread == 0) {
    mbarrier_init(filled, 1);
    mbarrier_init(emptied, 4);
  }
  barrier();

  if (thread >= 128) {
    for (int step = 0; step < steps && thread == 128; ++step) {
      mbarrier_wait(emptied, step % 2 ^ 1);
      mbarrier_arrive_expecting(
          filled, (step_lines + (M == expects_too_much) - (M == expects_too_little)) * 128);
      tma_load(slot, filled, a.lines, {{0, 0, step, 0}});
    }
    named_barrier(1, 160);
    if (thread != 128) return;
    tma_store(a.result, {{0, 0}}, staging);
    if (M == reuses_the_staging) shared_memory()[staging - filled] ^= 1;
    if (M != skips_the_store_wait) finish_bulk_stores();
    return;
  }

  float sums[columns / 2]{};
  for (int step = 0; step < steps; ++step) {
    if (M != skips_the_load_wait) mbarrier_wait(filled, step % 2);
    begin_multiplies();
    for (int k = 0; k < 4; ++k) {
      multiply<bf16, false, false, columns / 2>(
          sums, describe_lines(slot + first_line * 128 + 32 * k), describe_lines(slot + 32 * k));
    }
    commit_multiplies();
    mbarrier_arrive(emptied, M == releases_early && thread % 32 == 0);
    if (M != skips_the_last_wgmma_wait || step + 1 < steps) await_multiplies<0>();
    mbarrier_arrive(emptied, M != releases_early && thread % 32 == 0);
  }
  for (int i = 0; i < columns / 2; i += 2) {
    const u32 row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
    const u32 byte = i / 4 * 32 + thread % 4 * 8;
    store_shared_pair(staging + row * 128 + (byte ^ row % 8 * 16), sums[i], sums[i + 1]);
  }
  if (M != skips_the_fence) fence_for_bulk_stores();
  if (M != miscounts_the_barrier || thread < 96) named_arrive(1, 160);
}

/// Of two blocks, the second multicasts a step's lines, and sends the first a granule. The first
/// then adds that one to the first granule of the lines in each block.
template <Mistake M>
SF_KERNEL(32)
void pair(const SF_GRID_CONSTANT Arguments a) {
  const u32 filled = shared_address(shared_memory());
  const u32 sent = filled + 16;
  const u32 slot = filled + 1024;
  const u32 rank = block_index() % 2;
  const bool leads = thread_index() == 0;
  if (leads) mbarrier_init(filled, 1);
  if (M != skips_the_first_meeting) cluster_barrier();
  if (leads && rank == 1) {
    tma_load(slot, filled, a.lines, {{0, 0, 0, 0}}, 3);
    store_to_block(in_block(sent, 0), in_block(filled, 0), {{1, 2, 3, 4}});
  }
  if (leads) {
    mbarrier_arrive_expecting(filled, step_lines * 128 + (rank == 0 ? 16 : 0));
    if (M != skips_the_load_wait || rank == 0) mbarrier_wait(filled, 0);
  }
  cluster_barrier();
  for (int i = 0; i < 4 && leads && rank == 0; ++i) {
    a.sums[i] =
        load_from_block(sent)[i] + load_from_block(slot)[i] + load_from_block(in_block(slot, 1))[i];
  }
  if (M != skips_the_last_meeting) cluster_barrier();
}

}  // namespace sf::probe
