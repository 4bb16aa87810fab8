#include "emulation/grid.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "core/half.hpp"
#include "emulation/async_copies.hpp"
#include "emulation/tensor_cores.hpp"

namespace sailfin::testing {
namespace {

std::vector<sf::host::Place> first_places(SharedMemory& shared, impl::LaunchShape shape,
                                          unsigned blocks) {
  std::vector<sf::host::Place> places;
  places.reserve(blocks);
  for (unsigned rank = 0; rank < blocks; ++rank)
    places.push_back({0, rank, shape.threads, shape.blocks, rank, shared.data(rank)});
  return places;
}

/// Most have one block.
struct Cluster {
  Cluster(std::function<void()> kernel, impl::LaunchShape shape, unsigned blocks, unsigned lanes)
      : shared{shape.shared_bytes, blocks, shape.threads},
        scheduler{std::move(kernel), first_places(shared, shape, blocks), lanes} {}

  /// Returns what went wrong, if anything.
  std::string run(unsigned number) {
    // NaN in every floating-point format, or else huge, for the kernels that pass over a NaN.
    shared.reset(number % 2 == 0 ? '\xFF' : '\x7B');
    copies.reset(number % 2 != 0);
    tensor_cores.reset();
    const std::string fault = scheduler.run_cluster(number, [&] { return copies.land_a_load(); });
    return fault.empty() ? copies.describe_unfinished() : fault + copies.describe_mbarriers();
  }

  SharedMemory shared;
  Scheduler scheduler;
  AsyncCopies copies{scheduler, shared};
  TensorCores tensor_cores{scheduler, shared};
};

thread_local Cluster* running = nullptr;

Cluster& at(sf::host::Site site) {
  running->scheduler.reach(site);
  return *running;
}

// These check an address, and so must come after `at`.

unsigned in_own_block(unsigned address) {
  if (rank_of(address) != running->scheduler.place().rank)
    throw Fault{impl::text("needs an address in its own block, not in rank {}", rank_of(address))};
  return address;
}

unsigned in_cluster(unsigned address) {
  running->scheduler.check_reach(rank_of(address));
  return address;
}

Transfer bulk_transfer(const void* global, unsigned bytes) {
  if ((reinterpret_cast<std::uintptr_t>(global) | bytes) % granule_bytes != 0)
    throw Fault{"makes a bulk copy that is not of whole, aligned granules"};
  return {.line_bytes = bytes,
          .lines = {{static_cast<char*>(const_cast<void*>(global)), 0, bytes}}};
}

}  // namespace

void run_grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, int lanes,
              const void* arguments, unsigned cluster) {
  if (cluster == 0 || cluster > 8 || shape.blocks % cluster != 0 ||
      (cluster > 1 && shape.threads % lanes != 0)) {
    impl::fail(Status::execution_failed, "launched {} blocks of {} threads in clusters of {}",
               shape.blocks, shape.threads, cluster);
  }
  Cluster machine{[&] { kernel.run(arguments); }, shape, cluster, static_cast<unsigned>(lanes)};
  running = &machine;
  // Last first, so that a block that overruns into the next one's output has the final word.
  for (unsigned number = shape.blocks / cluster; number-- > 0;) {
    if (const std::string fault = machine.run(number); !fault.empty())
      impl::fail(Status::execution_failed, "{} {}: {}", cluster > 1 ? "cluster" : "block", number,
                 fault);
  }
}

}  // namespace sailfin::testing

namespace sf::host {

using sailfin::impl::Half;
using sailfin::impl::text;
using namespace sailfin::testing;

// ---- Threads ----

const Place& place() { return running->scheduler.place(); }
void barrier(Site site) { at(site).scheduler.barrier(); }
void cluster_barrier(Site site) { at(site).scheduler.cluster_barrier(); }
void warp_barrier(Site site) { at(site).scheduler.meet(nullptr); }

void named_barrier(unsigned name, unsigned threads, bool waits, Site site) {
  at(site).scheduler.named_barrier(name, threads, waits);
}

unsigned shuffle(unsigned value, unsigned lane, Site site) {
  struct Own {
    unsigned value;
    unsigned lane;
    std::optional<unsigned> received;
  } own{value, lane, {}};
  const auto warp = at(site).scheduler.meet(&own);
  for (void* brought : warp) {
    Own* const each = static_cast<Own*>(brought);
    if (each != nullptr && each->lane < warp.size() && warp[each->lane] != nullptr)
      each->received = static_cast<Own*>(warp[each->lane])->value;
  }
  if (!own.received)
    throw Fault{text("shuffles with lane {}, which has left or never existed", lane)};
  return *own.received;
}

unsigned long long ballot(bool yes, Site site) {
  unsigned long long own = yes ? 1 : 0;
  const auto warp = at(site).scheduler.meet_whole(&own);
  unsigned long long all = 0;
  for (Size i = 0; i < warp.size(); ++i) all |= *static_cast<unsigned long long*>(warp[i]) << i;
  for (void* each : warp) *static_cast<unsigned long long*>(each) = all;
  return own;
}

// ---- Memory ----

void check_global_read(const void* from, Size bytes, Site site) {
  if (at(site).shared.contains(from)) throw Fault{"reads shared memory as if it were global"};
  if (reinterpret_cast<std::uintptr_t>(from) % bytes != 0)
    throw Fault{text("makes a misaligned {}-byte read", bytes)};
}

void store_shared(unsigned to, const void* from, unsigned bytes, Site site) {
  at(site).shared.write(in_own_block(to), from, bytes, running->scheduler.thread());
}

unsigned in_block(unsigned address, unsigned rank) { return at_rank(address, rank); }

Chunk load_from_block(unsigned from, Site site) {
  Chunk data{};
  std::memcpy(&data, at(site).shared.read(in_cluster(from)), sizeof data);
  return data;
}

void store_to_block(unsigned to, unsigned barrier, Chunk data, Site site) {
  at(site).copies.send(in_cluster(to), barrier, data);
}

void fence_async_proxy() { running->shared.fence(running->scheduler.thread()); }

void start_copy(unsigned to, Chunk data, Site site) {
  at(site).copies.start_copy(in_own_block(to), data);
}
void end_copy_group() { running->copies.end_copy_group(); }
void await_copy_groups(unsigned pending) { running->copies.await_copy_groups(pending); }

void mbarrier_init(unsigned barrier, unsigned arrivals, Site site) {
  at(site).copies.init_mbarrier(in_own_block(barrier), arrivals);
}

void mbarrier_arrive(unsigned barrier, unsigned arrivals, unsigned expected_bytes, Site site) {
  at(site).copies.arrive(expected_bytes > 0 ? in_own_block(barrier) : in_cluster(barrier), arrivals,
                         expected_bytes);
}

void mbarrier_wait(unsigned barrier, unsigned parity, Site site) {
  at(site).copies.await_phase(in_own_block(barrier), parity);
}

void bulk_load(unsigned to, unsigned barrier, const void* global, unsigned bytes, Site site) {
  at(site).copies.start_load(in_cluster(to), barrier, bulk_transfer(global, bytes));
}

void bulk_store(void* global, unsigned from, unsigned bytes, Site site) {
  at(site).copies.start_store(in_own_block(from), bulk_transfer(global, bytes));
}

void tma_load(unsigned to, unsigned barrier, const TensorPlace& from, unsigned blocks, Site site) {
  AsyncCopies& copies = at(site).copies;
  const Transfer transfer = transfer_for(from);
  if (blocks == 0) copies.start_load(in_cluster(to), barrier, transfer);
  for (; blocks != 0; blocks &= blocks - 1) {
    const auto rank = static_cast<unsigned>(std::countr_zero(blocks));
    copies.start_load(in_cluster(at_rank(to, rank)), at_rank(barrier, rank), transfer);
  }
}

void tma_store(const TensorPlace& to, unsigned from, Site site) {
  auto& copies = at(site).copies;
  if (std::ranges::min(to.at) < 0) throw Fault{"stores a box with a negative coordinate"};
  copies.start_store(in_own_block(from), transfer_for(to));
}

void finish_bulk_stores(Site site) { at(site).copies.finish_stores(); }

// ---- Tensor cores ----

void load_matrices(unsigned* words, unsigned row, bool transposed, Site site) {
  at(site).tensor_cores.load_matrices(words, in_own_block(row), transposed);
}

void store_matrices(unsigned row, const unsigned* words, Site site) {
  at(site).tensor_cores.store_matrices(in_own_block(row), words);
}

void multiply_matrices(float* sums, const unsigned* left, const unsigned* right, Format format,
                       Site site) {
  at(site).tensor_cores.multiply_matrices(sums, left, right, format);
}

void start_wgmma(const Wgmma& wgmma, Site site) { at(site).tensor_cores.start_wgmma(wgmma); }
void commit_wgmmas() { running->tensor_cores.commit_wgmmas(); }
void await_wgmmas(unsigned pending, Site site) { at(site).tensor_cores.await_wgmmas(pending); }

// ---- Formats ----

float widen_f16(unsigned short bits) { return static_cast<float>(Half{bits}); }
unsigned round_f16(float value) { return std::isnan(value) ? 0x7FFFU : Half::round(value).bits; }

unsigned round_tf32(float value) {
  const auto bits = std::bit_cast<unsigned>(value);
  return (std::isnan(value) ? 0x7FFFFFFFU : bits + 0xFFFU + (bits >> 13U & 1U)) & ~0x1FFFU;
}

}  // namespace sf::host
