#include "emulation/grid.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "core/half.hpp"
#include "emulation/async_copies.hpp"
#include "emulation/tensor_cores.hpp"

namespace sailfin::testing {
namespace {

struct Multiprocessor {
  Multiprocessor(std::function<void()> kernel, impl::LaunchShape shape, unsigned lanes)
      : shared{shape.shared_bytes, shape.threads},
        scheduler{std::move(kernel),
                  {.thread = 0,
                   .block = 0,
                   .block_threads = shape.threads,
                   .grid_blocks = shape.blocks,
                   .shared = shared.data()},
                  lanes} {}

  /// Returns what went wrong, if anything.
  std::string run_block(unsigned block) {
    // NaN in every floating-point format, or else huge, for the kernels that pass over a NaN.
    shared.reset(block % 2 == 0 ? '\xFF' : '\x7B');
    copies.reset();
    tensor_cores.reset();
    const std::string fault = scheduler.run_block(block, [&] { return copies.land_a_load(); });
    return fault.empty() ? copies.describe_unfinished() : fault + copies.describe_mbarriers();
  }

  SharedMemory shared;
  Scheduler scheduler;
  AsyncCopies copies{scheduler, shared};
  TensorCores tensor_cores{scheduler, shared};
};

thread_local Multiprocessor* running = nullptr;

Multiprocessor& at(sf::host::Site site) {
  running->scheduler.reach(site);
  return *running;
}

Transfer bulk_transfer(const void* global, unsigned bytes) {
  if ((reinterpret_cast<std::uintptr_t>(global) | bytes) % granule_bytes != 0)
    throw Fault{"makes a bulk copy that is not of whole, aligned granules"};
  return {.line_bytes = bytes,
          .lines = {{static_cast<char*>(const_cast<void*>(global)), 0, bytes}}};
}

}  // namespace

void run_grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, int lanes,
              const void* arguments) {
  Multiprocessor multiprocessor{[&] { kernel.run(arguments); }, shape,
                                static_cast<unsigned>(lanes)};
  running = &multiprocessor;
  // Last first, so that a block that overruns into the next one's output has the final word.
  for (unsigned block = shape.blocks; block-- > 0;) {
    if (const std::string fault = multiprocessor.run_block(block); !fault.empty())
      impl::fail(Status::execution_failed, "block {}: {}", block, fault);
  }
}

}  // namespace sailfin::testing

namespace sf::host {

using sailfin::impl::Half;
using sailfin::impl::text;
using sailfin::testing::at;
using sailfin::testing::bulk_transfer;
using sailfin::testing::Fault;
using sailfin::testing::running;
using sailfin::testing::transfer_for;

// ---- Threads ----

const Place& place() { return running->scheduler.place(); }
void barrier(Site site) { at(site).scheduler.barrier(); }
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
  at(site).shared.write(to, from, bytes, place().thread);
}

void fence_async_proxy() { running->shared.fence(place().thread); }

void start_copy(unsigned to, Chunk data, Site site) { at(site).copies.start_copy(to, data); }
void end_copy_group() { running->copies.end_copy_group(); }
void await_copy_groups(unsigned pending) { running->copies.await_copy_groups(pending); }

void mbarrier_init(unsigned barrier, unsigned arrivals, Site site) {
  at(site).copies.init_mbarrier(barrier, arrivals);
}

void mbarrier_arrive(unsigned barrier, unsigned arrivals, unsigned expected_bytes, Site site) {
  at(site).copies.arrive(barrier, arrivals, expected_bytes);
}

void mbarrier_wait(unsigned barrier, unsigned parity, Site site) {
  at(site).copies.await_phase(barrier, parity);
}

void bulk_load(unsigned to, unsigned barrier, const void* global, unsigned bytes, Site site) {
  at(site).copies.start_load(to, barrier, bulk_transfer(global, bytes));
}

void bulk_store(void* global, unsigned from, unsigned bytes, Site site) {
  at(site).copies.start_store(from, bulk_transfer(global, bytes));
}

void tma_load(unsigned to, unsigned barrier, const TensorPlace& from, Site site) {
  at(site).copies.start_load(to, barrier, transfer_for(from));
}

void tma_store(const TensorPlace& to, unsigned from, Site site) {
  auto& copies = at(site).copies;
  if (std::ranges::min(to.at) < 0) throw Fault{"stores a box with a negative coordinate"};
  copies.start_store(from, transfer_for(to));
}

void finish_bulk_stores(Site site) { at(site).copies.finish_stores(); }

// ---- Tensor cores ----

void load_matrices(unsigned* words, unsigned row, bool transposed, Site site) {
  at(site).tensor_cores.load_matrices(words, row, transposed);
}

void store_matrices(unsigned row, const unsigned* words, Site site) {
  at(site).tensor_cores.store_matrices(row, words);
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
