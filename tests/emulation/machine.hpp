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

// The test program defines these. A call that a GPU would punish ends the launch.

const Place& place();
void barrier(Site site);
unsigned shuffle_xor(unsigned value, int mask, Site site);
/// Copies every lane's bytes to each lane's `all`, in the order of the lanes.
void gather_lanes(void* all, const void* own, Size bytes, Site site);
void check_matrix_row(const void* row, Site site);
void check_global_read(const void* from, Size bytes, Site site);
void start_copy(void* shared, Chunk data, Site site);
void end_copy_group();
void await_copy_groups(unsigned pending);

float widen_f16(unsigned short bits);
unsigned round_f16(float value);

}  // namespace sf::host

#pragma GCC visibility pop
