#include "emulation/scheduler.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "emulation/fiber.hpp"

namespace sailfin::testing {
namespace {

using impl::text;
using sf::host::Site;

std::string site_text(Site site) { return text("{}:{}", site.file, site.line); }

/// Scrambled with thread 0 in the middle, which serves a lone block best; forwards; backwards.
std::array<std::vector<unsigned>, 3> thread_orders(unsigned threads) {
  std::vector<unsigned> forwards(threads);
  std::iota(forwards.begin(), forwards.end(), 0U);
  std::vector<unsigned> scrambled = forwards;
  std::shuffle(scrambled.begin() + 1, scrambled.end(), std::minstd_rand{});
  std::swap(scrambled.front(), scrambled[threads / 2]);
  return {scrambled, forwards, {forwards.rbegin(), forwards.rend()}};
}

thread_local Scheduler* serving = nullptr;
thread_local std::deque<Fiber> fibers;  // Kept between launches: mapping stacks is slow.

}  // namespace

Scheduler::Scheduler(std::function<void()> kernel, std::span<const sf::host::Place> blocks,
                     unsigned lanes)
    : kernel_{std::move(kernel)}, lanes_{lanes}, blocks_(blocks.size()) {
  for (sf::host::Place place : blocks) {
    for (; place.thread < place.block_threads; ++place.thread) threads_.push_back({place});
  }
  orders_ = thread_orders(static_cast<unsigned>(threads()));
  warps_.resize((threads() + lanes - 1) / lanes);
  for (Warp& warp : warps_) warp.brought.resize(lanes);
  while (fibers.size() < threads_.size()) fibers.emplace_back([] { serve_launches(); });
}

std::string Scheduler::run_cluster(unsigned number, const std::function<bool()>& idle) {
  serving = this;
  has_met_ = false;
  cluster_.live = threads();
  for (Block& block : blocks_) block.named = {};
  const std::vector<unsigned>& order = orders_.at(number % orders_.size());
  for (const unsigned index : order) {
    sf::host::Place& own = threads_[index].place;
    own.block = number * static_cast<unsigned>(blocks_.size()) + own.rank;
    ++blocks_[own.rank].live;
    ++warps_[index / lanes_].live;
  }

  ready_.assign(order.rbegin(), order.rend());
  while (cluster_.live > 0 && fault_.empty()) {
    if (ready_.empty()) {
      if (!idle()) fault_ = describe_deadlock();
      continue;
    }
    running_ = ready_.back();
    ready_.pop_back();
    fibers[thread()].resume();
    if (Warp& warp = warps_[thread() / lanes_]; warp.is_complete()) {
      warp.has_work = true;
      wake(warp.waiting);
    }
    if (Block& block = blocks_[place().rank]; block.is_complete()) wake(block.waiting);
    if (cluster_.is_complete()) wake(cluster_.waiting);
  }
  // Some are stuck inside the kernel, which is why a thread that waits may own no memory.
  if (!fault_.empty()) fibers.clear();
  return fault_;
}

void Scheduler::serve_launches() {
  for (;;) {
    serving->run_thread();
    fibers[serving->thread()].pause();
  }
}

void Scheduler::run_thread() {
  try {
    kernel_();
  } catch (const Fault& fault) {
    fault_ = text("thread {}{} at {} {}", place().thread, describe_rank(thread()),
                  site_text(threads_[thread()].site), fault.what);
  }
  // As on a GPU, nobody waits for a thread that has returned.
  Warp& warp = warps_[thread() / lanes_];
  warp.brought[thread() % lanes_] = nullptr;
  threads_[thread()].awaited = nullptr;
  --warp.live;
  --blocks_[place().rank].live;
  --cluster_.live;
}

void Scheduler::check_reach(unsigned rank) const {
  if (rank == place().rank) return;
  if (rank >= blocks_.size())
    throw Fault{text("names rank {} in a cluster of {}", rank, blocks_.size())};
  if (!has_met_) throw Fault{text("touches rank {} before any cluster barrier", rank)};
  if (blocks_[rank].live == 0) throw Fault{text("touches rank {}, which has ended", rank)};
}

void Scheduler::barrier() { wait(blocks_[place().rank], "barrier", 0); }

void Scheduler::cluster_barrier() {
  meet_whole(this);
  sleep(cluster_.waiting, "cluster barrier", 0);
  has_met_ = true;
}

void Scheduler::named_barrier(unsigned name, unsigned threads, bool waits) {
  if (name == 0 || name >= 16 || threads % lanes_ != 0)
    throw Fault{text("names barrier {} for {} threads", name, threads)};
  // A warp arrives as one.
  const bool counts = !meet_whole(this).empty();
  NamedBarrier& named = blocks_[place().rank].named.at(name);
  if (counts && named.arrived > 0 && named.expected != threads)
    throw Fault{text("expects {} threads where others expect {}", threads, named.expected)};
  if (counts) {
    named.expected = threads;
    named.arrived += lanes_;
    if (named.arrived == threads) {
      named.arrived = 0;
      wake(named.waiting);
    } else if (waits) {
      sleep(named.waiting, "barrier", name);
    }
  }
  meet(this);
}

std::span<void* const> Scheduler::meet(void* own) {
  Warp& warp = warps_[thread() / lanes_];
  warp.brought[thread() % lanes_] = own;
  wait(warp, "the rest of warp", place().thread / lanes_);
  return std::exchange(warp.has_work, false) ? warp.brought : std::span<void* const>{};
}

std::span<void* const> Scheduler::meet_whole(void* own) {
  const std::span<void* const> all = meet(own);
  if (std::ranges::count(all, nullptr) > 0) throw Fault{"exchanges values without a whole warp"};
  return all;
}

void Scheduler::wait(Group& group, const char* what, unsigned which) {
  if (!group.waiting.empty()) {
    const Site own = threads_[thread()].site;
    const Site first = threads_[group.waiting[0]].site;
    if (own.line != first.line ||
        (own.file != first.file && std::string_view{own.file} != first.file))
      throw Fault{text("waits while thread {} waits at {}", threads_[group.waiting[0]].place.thread,
                       site_text(first))};
  }
  sleep(group.waiting, what, which);
}

void Scheduler::sleep(Sleepers& among, const char* what, unsigned which) {
  threads_[thread()].awaited = what;
  threads_[thread()].which = which;
  among.push_back(thread());
  fibers[thread()].pause();
}

void Scheduler::wake(Sleepers& sleepers) {
  ready_.insert(ready_.end(), sleepers.rbegin(), sleepers.rend());
  sleepers.clear();
}

void Scheduler::give_way(Sleepers& sleepers) {
  if (sleepers.empty()) return;
  ready_.push_back(thread());
  wake(sleepers);
  fibers[thread()].pause();
}

std::string Scheduler::describe_rank(unsigned thread) const {
  return blocks_.size() > 1 ? text(" of rank {}", threads_[thread].place.rank) : "";
}

std::string Scheduler::describe_waits(unsigned warp) const {
  std::map<std::string, int> counts;
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    const auto& [own, site, awaited, which] = threads_[i];
    if (i / lanes_ == warp && awaited != nullptr)
      ++counts[text("{} {} at {}", awaited, which, site_text(site))];
  }
  std::string all;
  for (const auto& [what, count] : counts)
    all += text("{}{} lanes wait for {}", all.empty() ? "" : "; ", count, what);
  return all.empty() ? "has left" : all;
}

std::string Scheduler::describe_deadlock() const {
  std::string all = "deadlock";
  for (unsigned warp = 0; warp < warps_.size(); ++warp)
    all += text("\n  warp {}{}: {}", threads_[std::size_t{warp} * lanes_].place.thread / lanes_,
                describe_rank(warp * lanes_), describe_waits(warp));
  return all;
}

}  // namespace sailfin::testing
