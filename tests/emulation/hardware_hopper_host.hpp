// The host form of hardware_hopper.cuh. The CUDA forms document each name.
#pragma once

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace sf {

static_assert(lanes == 32);

// ---- Warps ----

inline bool is_elected() { return thread_index() % lanes == 0; }

template <int Count>
void lower_registers() {}
template <int Count>
void raise_registers() {}

inline void named_barrier(int name, int threads, host::Site site = host::caller()) {
  host::named_barrier(name, threads, true, site);
}

inline void named_arrive(int name, int threads, host::Site site = host::caller()) {
  host::named_barrier(name, threads, false, site);
}

// ---- Shared memory ----

inline void store_matrices(u32 row, const u32 (&words)[4], host::Site site = host::caller()) {
  host::store_matrices(row, words, site);
}

inline void store_shared_pair(u32 to, float first, float second, host::Site site = host::caller()) {
  const float pair[] = {first, second};
  host::store_shared(to, pair, sizeof pair, site);
}

// ---- Clusters ----

inline void cluster_barrier(host::Site site = host::caller()) { host::cluster_barrier(site); }

inline void relaxed_cluster_barrier(host::Site site = host::caller()) {
  host::cluster_barrier(site);
}

inline u32 in_block(u32 place, int rank) { return host::in_block(place, rank); }

inline Array<float, 4> load_from_block(u32 from, host::Site site = host::caller()) {
  return bit_cast<Array<float, 4>>(host::load_from_block(from, site));
}

inline void store_to_block(u32 to, u32 barrier, const Array<float, 4>& values,
                           host::Site site = host::caller()) {
  host::store_to_block(to, barrier, bit_cast<host::Chunk>(values), site);
}

// ---- mbarriers ----

inline void mbarrier_init(u32 barrier, u32 arrivals, host::Site site = host::caller()) {
  host::mbarrier_init(barrier, arrivals, site);
}

inline void mbarrier_arrive(u32 barrier, bool wanted, host::Site site = host::caller()) {
  if (wanted) host::mbarrier_arrive(barrier, 1, 0, site);
}

inline void mbarrier_arrive_in_block(u32 barrier, bool wanted, host::Site site = host::caller()) {
  mbarrier_arrive(barrier, wanted, site);
}

inline void mbarrier_arrive_expecting(u32 barrier, u32 bytes, host::Site site = host::caller()) {
  host::mbarrier_arrive(barrier, 1, bytes, site);
}

inline void mbarrier_wait(u32 barrier, u32 parity, host::Site site = host::caller()) {
  host::mbarrier_wait(barrier, parity, site);
}

// ---- TMA ----

namespace host {

template <int Rank>
TensorPlace box_at(const void* map, const Array<int, Rank>& at) {
  TensorPlace place{.map = map, .rank = Rank};
  for (int i = 0; i < Rank; ++i) place.at[i] = at[i];
  return place;
}

}  // namespace host

inline void tma_prefetch_map(const void*) {}

inline void prefetch_range(const void* from, u32 bytes, host::Site site = host::caller()) {
  host::check_global_read(from, 16, site);
  host::check_global_read(static_cast<const char*>(from) + bytes, 16, site);
}

template <int Rank = 4>
void tma_load(u32 to, u32 barrier, const void* map, const Array<int, Rank>& at, u16 blocks = 0,
              host::Site site = host::caller()) {
  host::tma_load(to, barrier, host::box_at(map, at), blocks, site);
}

template <int Axes>
void tma_load_im2col(u32 to, u32 barrier, const void* map, int channel, const Array<int, 3>& at,
                     int image, const Array<u16, 3>& offsets, u16 blocks = 0,
                     host::Site site = host::caller()) {
  host::TensorPlace from{map, Axes + 2, true, {channel}, {offsets[0], offsets[1], offsets[2]}};
  for (int i = 0; i < Axes; ++i) from.at[1 + i] = at[i];
  from.at[1 + Axes] = image;
  host::tma_load(to, barrier, from, blocks, site);
}

template <int Rank = 2>
void tma_store(const void* map, const Array<int, Rank>& at, u32 from,
               host::Site site = host::caller()) {
  host::tma_store(host::box_at(map, at), from, site);
}

// ---- wgmma ----

inline void begin_multiplies() {}
inline void commit_multiplies() { host::commit_wgmmas(); }

template <int Pending>
void await_multiplies(host::Site site = host::caller()) {
  host::await_wgmmas(Pending, site);
}

template <class Sums>
void pin(Sums&) {}

template <class T, bool LeftAcross, bool RightAcross, int Count>
void multiply(float* sums, u64 left, u64 right, host::Site site = host::caller()) {
  static_assert(Count % 4 == 0 && Count >= 4 && Count <= 128);
  static_assert(sizeof(T) == 2 || !(LeftAcross || RightAcross));
  host::start_wgmma({sums, left, right, 2 * Count, host::format_of(T{}), LeftAcross, RightAcross},
                    site);
}

}  // namespace sf
