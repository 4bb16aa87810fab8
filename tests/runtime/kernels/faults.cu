// Kernels with one planted fault each, for the emulator to find.
#include "hardware.cuh"
#include "probe_arguments.hpp"

namespace sf::faults {

struct Words {
  u32 values[4];
};
struct alignas(16) AlignedWords : Words {};

SF_DEVICE u32* shared_words() { return reinterpret_cast<u32*>(shared_memory()); }

SF_KERNEL(256) void misaligned_read(ProbeArguments a) {
  a.out[0] = read_only(reinterpret_cast<const Words*>(a.in + 1)).values[0];
}

template <class T, int From, int To>
SF_KERNEL(256)
void misaligned_move(ProbeArguments a) {
  const T value = *reinterpret_cast<const T*>(a.in + From);
  *reinterpret_cast<T*>(a.out + To) = value;
}

SF_KERNEL(256) void misaligned_copy_source(ProbeArguments a) {
  start_copy(shared_words(), a.in + 1);
}
SF_KERNEL(256) void misaligned_copy_target(ProbeArguments a) {
  start_copy(shared_words() + 1, a.in);
}

SF_KERNEL(256) void copy_past_shared(ProbeArguments a) {
  start_copy(shared_words() + block_threads(), a.in);
}

#if SF_HOST_LANES == 32
/// Lanes from Absent on leave first.
template <int Offset, int Absent>
SF_KERNEL(256)
void matrix_rows(ProbeArguments) {
  if (thread_index() >= Absent) return;
  u32 words[4];
  load_matrices<false>(words, shared_memory() + Offset);
}
#endif

SF_KERNEL(256) void store_past_shared(ProbeArguments) { shared_words()[thread_index() + 1] = 0; }

SF_KERNEL(256) void read_past_global(ProbeArguments a) {
  a.out[0] = read_only(a.in + block_threads() * grid_blocks());
}

SF_KERNEL(256) void read_only_of_shared(ProbeArguments a) { a.out[0] = read_only(shared_words()); }

SF_KERNEL(256) void unwritten_shared(ProbeArguments a) {
  a.out[block_index() * block_threads() + thread_index()] = shared_words()[thread_index()];
  shared_words()[thread_index()] = 0;
}

SF_KERNEL(256) void unfinished_copy(ProbeArguments a) {
  if (thread_index() == 0) start_copy(shared_words(), a.in);
  barrier();
  if (thread_index() == 1) finish_copies();
  a.out[thread_index()] = shared_words()[0];
}

SF_KERNEL(256) void divergent_barrier(ProbeArguments) {
  if (thread_index() < 64) barrier();
  barrier();
}

SF_KERNEL(256) void divergent_shuffle(ProbeArguments) {
  if (thread_index() < 2) shuffle_xor(0, 1);
  barrier();
}

SF_KERNEL(256) void shuffle_after_return(ProbeArguments) {
  if (thread_index() != 5) shuffle_xor(0, 1);
}

SF_KERNEL(256) void shuffle_past_warp(ProbeArguments) { shuffle_xor(0, lanes); }

/// Thread `Writer` hands 1 to thread `Reader`, with only a shuffle where a barrier belongs.
template <u32 Writer, u32 Reader>
SF_KERNEL(256)
void missing_barrier(ProbeArguments a) {
  if (thread_index() == Writer) shared_words()[0] = 1;
  if (Writer / lanes != Reader / lanes) shuffle_xor(0, 1);
  if (thread_index() == Reader) a.out[block_index()] = shared_words()[0];
}

}  // namespace sf::faults
