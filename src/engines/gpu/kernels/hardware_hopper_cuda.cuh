// The CUDA form of hardware_hopper.cuh, apart from wgmma. A u32 place is a shared_address.
#pragma once

namespace sf {

// ---- Warps ----

/// True in one lane, always the same. The whole warp calls it. Unlike a test of the lane's number,
/// it tells the compiler that what follows can use the warp's uniform registers.
SF_DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// setmaxnreg. A whole warpgroup calls it.
template <int Count>
SF_DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
SF_DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A barrier among so many threads, in whole warps. Its name is 1 to 15.
SF_DEVICE void named_barrier(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
/// Counts towards one without waiting.
SF_DEVICE void named_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// ---- Shared memory ----

/// stmatrix: the reverse of load_matrices.
SF_DEVICE void store_matrices(u32 row, const u32 (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

SF_DEVICE void store_shared_pair(u32 to, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(first), "f"(second) : "memory");
}

// ---- Clusters. A block's own places count as the cluster's too. ----

/// Among all threads of the cluster, in whole warps. It orders their accesses to shared memory.
SF_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// One that orders only the initialisation of mbarriers, and so does not wait for global memory.
SF_DEVICE void relaxed_cluster_barrier() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
      "barrier.cluster.wait.aligned;" ::
          : "memory");
}

/// The same place in the block of that rank.
SF_DEVICE u32 in_block(u32 place, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(place) : "r"(rank));
  return place;
}

SF_DEVICE Array<float, 4> load_from_block(u32 from) {
  Array<float, 4> v;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3])
               : "r"(from)
               : "memory");
  return v;
}

/// Counts its bytes at a barrier in the same block as its place.
SF_DEVICE void store_to_block(u32 to, u32 barrier, const Array<float, 4>& v) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(to),
      "r"(barrier), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3])
      : "memory");
}

// ---- mbarriers: 8 aligned bytes. A phase ends when all arrivals and expected bytes are in. ----

SF_DEVICE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

SF_DEVICE void mbarrier_arrive(u32 barrier, bool wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
          barrier),
      "r"(u32{wanted})
      : "memory");
}

/// At one in any block of the cluster.
SF_DEVICE void mbarrier_arrive_in_block(u32 barrier, bool wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
          barrier),
      "r"(u32{wanted})
      : "memory");
}

SF_DEVICE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Waits while the current phase has this parity. The first phase is even.
SF_DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra WAIT;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// ---- TMA. Coordinates come innermost first, and a load counts its bytes at the barrier. ----

SF_DEVICE void tma_prefetch_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/// Into the L2 cache. Both are multiples of 16.
SF_DEVICE void prefetch_range(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

/// With bits in `blocks`, it is multicast to the same place and barrier in each block of that rank.
SF_DEVICE void tma_load(u32 to, u32 barrier, const void* map, const Array<int, 4>& at,
                        u16 blocks = 0) {
#define SF_LOAD_BOX(multicast, mask)                                                          \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
      " [%0], [%1, {%3, %4, %5, %6}], [%2]" mask ";" ::"r"(to),                               \
      "l"(map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(blocks)     \
      : "memory")
  if (blocks == 0) SF_LOAD_BOX("", "");
  if (blocks != 0) SF_LOAD_BOX(".multicast::cluster", ", %7");
#undef SF_LOAD_BOX
}

/// The map has so many spatial Axes, and only as many of `at` and `offsets` count.
template <int Axes>
SF_DEVICE void tma_load_im2col(u32 to, u32 barrier, const void* map, int channel,
                               const Array<int, 3>& at, int image, const Array<u16, 3>& offsets,
                               u16 blocks = 0){
#define SF_LOAD_PIXELS(rank, place, tap, multicast, mask)                                 \
  asm volatile("cp.async.bulk.tensor." rank                                               \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" multicast    \
               " [%0], [%1, {%3, " place ", %7}], [%2], {" tap "}" mask ";" ::"r"(to),    \
               "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "r"(at[2]),  \
               "r"(image), "h"(offsets[0]), "h"(offsets[1]), "h"(offsets[2]), "h"(blocks) \
               : "memory")
#define SF_LOAD_IM2COL(axes, ...)                                                 \
  if constexpr (Axes == axes) {                                                   \
    if (blocks == 0) SF_LOAD_PIXELS(__VA_ARGS__, "", "");                         \
    if (blocks != 0) SF_LOAD_PIXELS(__VA_ARGS__, ".multicast::cluster", ", %11"); \
  }
    SF_LOAD_IM2COL(1, "3d", "%4", "%8") SF_LOAD_IM2COL(2, "4d", "%4, %5", "%8, %9")
        SF_LOAD_IM2COL(3, "5d", "%4, %5, %6", "%8, %9, %10")
#undef SF_LOAD_IM2COL
#undef SF_LOAD_PIXELS
}

/// One of the bulk stores that finish_bulk_stores waits for.
SF_DEVICE void tma_store(const void* map, const Array<int, 2>& at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(map),
      "r"(at[0]), "r"(at[1]), "r"(from)
      : "memory");
}

}  // namespace sf
