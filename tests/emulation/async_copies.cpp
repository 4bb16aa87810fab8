#include "emulation/async_copies.hpp"

#include <sanitizer/asan_interface.h>

#include <bit>
#include <cstring>

namespace sailfin::testing {
namespace {

using impl::text;

constexpr unsigned mbarrier_bytes = 8;
/// Of arrivals, and of bytes.
constexpr unsigned most_in_a_phase = (1U << 20U) - 1;

unsigned alignment_for(const Transfer& transfer) {
  return transfer.swizzle == granule_bytes ? granule_bytes : 128;
}

}  // namespace

void AsyncCopies::reset(bool serves_last_rank_first) {
  serves_last_rank_first_ = serves_last_rank_first;
  for (Thread& thread : threads_) thread.copies.clear();
  mbarriers_.clear();
}

// ---- cp.async ----

void AsyncCopies::start_copy(unsigned to, sf::host::Chunk data) {
  shared_.start_filling(to, sizeof data);
  own().copies.push_back({to, data, own().groups});
}

void AsyncCopies::await_copy_groups(unsigned pending) {
  Thread& thread = own();
  const auto is_due = [&](const Copy& copy) { return copy.group + pending < thread.groups; };
  for (const Copy& copy : thread.copies) {
    if (is_due(copy)) shared_.fill(copy.to, &copy.data, scheduler_.thread());
  }
  std::erase_if(thread.copies, is_due);
}

// ---- mbarriers ----

bool AsyncCopies::Mbarrier::try_next_phase() {
  if (missing > 0 || bytes != 0) return false;
  missing = arrivals;
  ++phase;
  return true;
}

AsyncCopies::Mbarrier& AsyncCopies::mbarrier(unsigned address) {
  const auto found = mbarriers_.find(address);
  if (found == mbarriers_.end())
    throw Fault{text("uses mbarrier {}, which was never initialised", describe_address(address))};
  return found->second;
}

void AsyncCopies::init_mbarrier(unsigned address, unsigned arrivals) {
  if (arrivals == 0 || arrivals > most_in_a_phase)
    throw Fault{text("makes an mbarrier for {} arrivals", arrivals)};
  __asan_poison_memory_region(
      shared_.at(address, mbarrier_bytes, mbarrier_bytes, "puts an mbarrier at"), mbarrier_bytes);
  if (!mbarriers_.try_emplace(address, Mbarrier{arrivals, arrivals}).second)
    throw Fault{text("initialises mbarrier {} again", describe_address(address))};
}

void AsyncCopies::arrive(unsigned address, unsigned arrivals, unsigned expected_bytes) {
  Mbarrier& barrier = mbarrier(address);
  barrier.bytes += expected_bytes;
  if (arrivals > barrier.missing || barrier.bytes > most_in_a_phase) {
    throw Fault{text("overruns phase {} of mbarrier {}, which awaits {} bytes", barrier.phase,
                     describe_address(address), barrier.bytes)};
  }
  barrier.missing -= arrivals;
  // If this hands a slot back too soon, it is then refilled too soon.
  if (barrier.try_next_phase()) scheduler_.give_way(barrier.waiting);
}

void AsyncCopies::await_phase(unsigned address, unsigned parity) {
  if (parity > 1) throw Fault{text("waits for the parity {}", parity)};
  Mbarrier& barrier = mbarrier(address);
  while (barrier.phase % 2 == parity)
    scheduler_.sleep(barrier.waiting, "mbarrier", offset_of(address));
}

std::string AsyncCopies::describe_mbarriers() const {
  std::string all;
  for (const auto& [address, barrier] : mbarriers_) {
    if (barrier.waiting.empty()) continue;
    all += text("\n  mbarrier {}: phase {} lacks {} of {} arrivals, and {} bytes",
                describe_address(address), barrier.phase, barrier.missing, barrier.arrivals,
                barrier.bytes);
  }
  return all;
}

// ---- TMA ----

void AsyncCopies::start_load(unsigned to, unsigned barrier, Transfer transfer) {
  if (rank_of(to) != rank_of(barrier)) throw Fault{"copies to one block, and counts in another"};
  const unsigned bytes = transfer.bytes();
  shared_.at(to, bytes, alignment_for(transfer), "copies to");
  if (const auto next = mbarriers_.lower_bound(to);
      next != mbarriers_.end() && next->first < to + bytes)
    throw Fault{text("copies over mbarrier {}", describe_address(next->first))};
  for (unsigned at = to; at < to + bytes; at += granule_bytes) {
    if (shared_.is_filling(at))
      throw Fault{text("copies to shared byte {}, which a copy is filling", describe_address(at))};
  }
  shared_.start_filling(to, bytes);
  mbarrier(barrier).loads.push_back({to, std::move(transfer)});
}

void AsyncCopies::send(unsigned to, unsigned barrier, sf::host::Chunk data) {
  start_load(to, barrier, {.line_bytes = sizeof data, .lines = std::vector<Transfer::Line>(1)});
  mbarrier(barrier).loads.back().sent = data;
}

bool AsyncCopies::land_a_load() {
  Mbarrier* served = nullptr;
  for (auto& [address, barrier] : mbarriers_) {
    if (barrier.waiting.empty() || barrier.loads.empty()) continue;
    if (served == nullptr || serves_last_rank_first_) served = &barrier;
  }
  if (served == nullptr) return false;
  land(served->loads.front());
  served->bytes -= served->loads.front().transfer.bytes();
  served->loads.pop_front();
  if (served->try_next_phase()) scheduler_.wake(served->waiting);
  return true;
}

void AsyncCopies::land(const Load& load) {
  if (load.sent) return shared_.fill(load.to, &*load.sent);
  const Transfer& transfer = load.transfer;
  std::vector<float> words(transfer.bytes() / sizeof(float));
  char* const data = reinterpret_cast<char*>(words.data());
  char* line = data;
  for (const auto& [global, begin, end] : transfer.lines) {
    if (begin < end) std::memcpy(line + begin, global, end - begin);
    line += transfer.line_bytes;
  }
  if (transfer.rounds_to_tf32) {
    for (float& word : words) word = std::bit_cast<float>(sf::host::round_tf32(word));
  }
  for (unsigned at = 0; at < transfer.bytes(); at += granule_bytes)
    shared_.fill(swizzled(load.to + at, transfer.swizzle), data + at);
}

std::vector<char> AsyncCopies::read(unsigned from, const Transfer& transfer,
                                    SharedMemory::Time since) {
  std::vector<char> data(transfer.bytes());
  for (unsigned at = 0; at < data.size(); at += granule_bytes) {
    std::memcpy(&data[at], shared_.read_async(swizzled(from + at, transfer.swizzle), since),
                granule_bytes);
  }
  return data;
}

void AsyncCopies::start_store(unsigned from, Transfer transfer) {
  shared_.at(from, transfer.bytes(), alignment_for(transfer), "copies from");
  std::vector<char> data = read(from, transfer, shared_.now());
  own().stores.push_back({from, std::move(transfer), shared_.now(), std::move(data)});
}

void AsyncCopies::finish_stores() {
  for (const auto& [from, transfer, start, data] : own().stores) {
    if (read(from, transfer, start) != data)
      throw Fault{
          text("stores from shared byte {}, which changed meanwhile", describe_address(from))};
    const char* line = data.data();
    for (const auto& [global, begin, end] : transfer.lines) {
      if (begin < end) std::memcpy(global, line + begin, end - begin);
      line += transfer.line_bytes;
    }
  }
  own().stores.clear();
}

std::string AsyncCopies::describe_unfinished() const {
  for (const auto& [address, barrier] : mbarriers_) {
    if (!barrier.loads.empty())
      return text("ends before a load for mbarrier {} has landed", describe_address(address));
  }
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    if (!threads_[i].stores.empty()) return text("ends before thread {}'s bulk store is read", i);
  }
  return {};
}

}  // namespace sailfin::testing
