// The border between kernels compiled for the host and the test program that runs them. Like the
// kernels, it includes no standard header.
#pragma once

#pragma GCC visibility push(default)

namespace sf::host {

using Size = decltype(sizeof(0));

/// What a compiled kernel tells the emulator.
struct Kernel {
  void (*run)(const void* arguments);
  Size argument_bytes;
  unsigned max_threads;
};

struct Place {
  unsigned thread;
  unsigned block;
  unsigned block_threads;
  unsigned grid_blocks;
  unsigned rank;  ///< Of the block in its cluster.
  char* shared;
};

/// Where a kernel made a call.
struct Site {
  const char* file;
  int line;
};

/// The unit of start_copy.
struct Chunk {
  unsigned long long low;
  unsigned long long high;
};

/// The shared_address of a launch's first shared byte. A GPU keeps those before it for itself.
constexpr unsigned shared_origin = 1024;
/// From this bit up, a shared_address has its block's rank.
constexpr unsigned rank_shift = 24;

/// Where a TMA instruction starts.
struct TensorPlace {
  const void* map;
  int rank;
  bool is_im2col;
  int at[5];
  unsigned short offsets[3];
};

enum class Format : unsigned char { f16, bf16, tf32 };

/// One thread's part in the instruction.
struct Wgmma {
  float* sums;
  unsigned long long left;
  unsigned long long right;
  unsigned columns;
  Format format;
  bool left_across;
  bool right_across;
};

// The test program defines these. A call that a GPU would punish ends the launch.

const Place& place();
void barrier(Site site);
void cluster_barrier(Site site);
void warp_barrier(Site site);
void named_barrier(unsigned name, unsigned threads, bool waits, Site site);
unsigned shuffle(unsigned value, unsigned lane, Site site);
unsigned long long ballot(bool yes, Site site);

void check_global_read(const void* from, Size bytes, Site site);
void store_shared(unsigned to, const void* from, unsigned bytes, Site site);
unsigned in_block(unsigned address, unsigned rank);
Chunk load_from_block(unsigned from, Site site);
void store_to_block(unsigned to, unsigned barrier, Chunk data, Site site);
void fence_async_proxy();
void start_copy(unsigned to, Chunk data, Site site);
void end_copy_group();
void await_copy_groups(unsigned pending);

void mbarrier_init(unsigned barrier, unsigned arrivals, Site site);
void mbarrier_arrive(unsigned barrier, unsigned arrivals, unsigned expected_bytes, Site site);
void mbarrier_wait(unsigned barrier, unsigned parity, Site site);
void bulk_load(unsigned to, unsigned barrier, const void* global, unsigned bytes, Site site);
void bulk_store(void* global, unsigned from, unsigned bytes, Site site);
void tma_load(unsigned to, unsigned barrier, const TensorPlace& from, unsigned blocks, Site site);
void tma_store(const TensorPlace& to, unsigned from, Site site);
void finish_bulk_stores(Site site);

void load_matrices(unsigned* words, unsigned row, bool transposed, Site site);
void store_matrices(unsigned row, const unsigned* words, Site site);
void multiply_matrices(float* sums, const unsigned* left, const unsigned* right, Format format,
                       Site site);
void start_wgmma(const Wgmma& wgmma, Site site);
void commit_wgmmas();
void await_wgmmas(unsigned pending, Site site);

float widen_f16(unsigned short bits);
unsigned round_f16(float value);
unsigned round_tf32(float value);

}  // namespace sf::host

#pragma GCC visibility pop
