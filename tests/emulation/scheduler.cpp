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

Scheduler::Scheduler(std::function<void()> kernel, const sf::host::Place& place, unsigned lanes)
    : kernel_{std::move(kernel)},
      place_{place},
      lanes_{lanes},
      orders_{thread_orders(place.block_threads)},
      threads_(place.block_threads),
      warps_((place.block_threads + lanes - 1) / lanes) {
  for (Warp& warp : warps_) warp.brought.resize(lanes);
  while (fibers.size() < threads_.size()) fibers.emplace_back([] { serve_launches(); });
}

std::string Scheduler::run_block(unsigned block, const std::function<bool()>& idle) {
  serving = this;
  place_.block = block;
  named_ = {};
  const std::vector<unsigned>& order = orders_.at(block % orders_.size());
  block_.live = threads_.size();
  for (const unsigned index : order) ++warps_[index / lanes_].live;

  ready_.assign(order.rbegin(), order.rend());
  while (block_.live > 0 && fault_.empty()) {
    if (ready_.empty()) {
      if (!idle()) fault_ = describe_deadlock();
      continue;
    }
    place_.thread = ready_.back();
    ready_.pop_back();
    fibers[thread()].resume();
    if (Warp& warp = warps_[thread() / lanes_]; warp.is_complete()) {
      warp.has_work = true;
      wake(warp.waiting);
    }
    if (block_.is_complete()) wake(block_.waiting);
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
    fault_ = text("thread {} at {} {}", thread(), site_text(threads_[thread()].site), fault.what);
  }
  // As on a GPU, nobody waits for a thread that has returned.
  Warp& warp = warps_[thread() / lanes_];
  warp.brought[thread() % lanes_] = nullptr;
  threads_[thread()].awaited = nullptr;
  --warp.live;
  --block_.live;
}

void Scheduler::barrier() { wait(block_, "barrier", 0); }

void Scheduler::named_barrier(unsigned name, unsigned threads, bool waits) {
  if (name == 0 || name >= named_.size() || threads % lanes_ != 0)
    throw Fault{text("names barrier {} for {} threads", name, threads)};
  // A warp arrives as one.
  const bool counts = !meet_whole(this).empty();
  NamedBarrier& named = named_.at(name);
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
  wait(warp, "the rest of warp", thread() / lanes_);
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
      throw Fault{text("waits while thread {} waits at {}", group.waiting[0], site_text(first))};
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

std::string Scheduler::describe_waits(unsigned warp) const {
  std::map<std::string, int> counts;
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    const auto& [site, awaited, which] = threads_[i];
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
    all += text("\n  warp {}: {}", warp, describe_waits(warp));
  return all;
}

}  // namespace sailfin::testing
