#include "emulation/grid.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "core/error.hpp"
#include "core/half.hpp"
#include "emulation/fiber.hpp"

namespace sailfin::testing {
namespace {

using impl::text;
using sf::host::Chunk;
using sf::host::Site;

std::string site_text(Site site) { return text("{}:{}", site.file, site.line); }

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Scrambled with thread 0 in the middle, which serves a lone block best; forwards; backwards.
std::array<std::vector<unsigned>, 3> thread_orders(unsigned threads) {
  std::vector<unsigned> forwards(threads);
  std::iota(forwards.begin(), forwards.end(), 0U);
  std::vector<unsigned> scrambled = forwards;
  std::shuffle(scrambled.begin() + 1, scrambled.end(), std::minstd_rand{});
  std::swap(scrambled.front(), scrambled[threads / 2]);
  return {scrambled, forwards, {forwards.rbegin(), forwards.rend()}};
}

class Grid;

thread_local Grid* running = nullptr;
thread_local std::deque<Fiber> fibers;  // Kept between launches: mapping stacks is slow.

class Grid {
 public:
  Grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, unsigned lanes,
       const void* arguments)
      : kernel_{kernel},
        arguments_{arguments},
        lanes_{lanes},
        shared_(shape.shared_bytes),
        threads_(shape.threads),
        warps_((shape.threads + lanes - 1) / lanes),
        place_{.thread = 0,
               .block = 0,
               .block_threads = shape.threads,
               .grid_blocks = shape.blocks,
               .shared = shared_.data()} {}

  void run() {
    running = this;
    while (fibers.size() < threads_.size()) fibers.emplace_back([] { serve_launches(); });
    const auto orders = thread_orders(place_.block_threads);
    // Last first, so that a block that overruns into the next one's output has the final word.
    for (place_.block = place_.grid_blocks; place_.block-- > 0;) {
      run_block(orders.at(place_.block % orders.size()));
      if (!fault_.empty()) {
        fibers.clear();  // Some are stuck inside the kernel.
        impl::fail(Status::execution_failed, "block {}: {}", place_.block, fault_);
      }
    }
  }

  // ---- Called by the running thread ----

  [[nodiscard]] const sf::host::Place& place() const { return place_; }

  void barrier(Site site) { wait(block_, site); }

  unsigned shuffle_xor(unsigned value, int mask, Site site) {
    if (static_cast<unsigned>(mask) >= lanes_) stop(site, text("shuffles with the mask {}", mask));
    Thread& self = threads_[place_.thread];
    self.offered = value;
    self.partner = place_.thread ^ static_cast<unsigned>(mask);
    wait(warps_[place_.thread / lanes_], site);
    if (self.partner_missing) {
      stop(site, text("shuffles with thread {}, which has left or never existed", self.partner));
    }
    return self.received;
  }

  void gather_lanes(void* all, const void* own, std::size_t bytes, Site site) {
    Group& warp = warps_[place_.thread / lanes_];
    warp.offers.resize(lanes_ * bytes);
    std::memcpy(&warp.offers[place_.thread % lanes_ * bytes], own, bytes);
    warp.gatherers.push_back(all);
    wait(warp, site);
    if (!warp.was_whole) stop(site, "exchanges values without a whole warp");
  }

  void check_matrix_row(const void* row, Site site) {
    if (address_of(row) % sizeof(Chunk) != 0 || !is_shared(row, sizeof(Chunk)))
      stop(site, "names a row of a matrix that is not 16 aligned shared bytes");
  }

  void check_global_read(const void* from, std::size_t bytes, Site site) {
    if (address_of(from) % bytes != 0) stop(site, text("makes a misaligned {}-byte read", bytes));
    if (is_shared(from, 1)) stop(site, "reads shared memory as if it were global");
  }

  void start_copy(void* to, Chunk data, Site site) {
    if (address_of(to) % sizeof data != 0) stop(site, "copies to a misaligned address");
    if (!is_shared(to, sizeof data)) {
      stop(site, text("copies to outside the {} shared bytes", shared_.size()));
    }
    __asan_poison_memory_region(to, sizeof data);
    Thread& thread = threads_[place_.thread];
    thread.copies.push_back({to, data, thread.copy_groups});
  }

  void end_copy_group() { ++threads_[place_.thread].copy_groups; }

  void await_copy_groups(unsigned pending) {
    Thread& thread = threads_[place_.thread];
    const auto is_due = [&](const Copy& copy) { return copy.group + pending < thread.copy_groups; };
    for (const Copy& copy : thread.copies) {
      if (!is_due(copy)) continue;
      __asan_unpoison_memory_region(copy.to, sizeof copy.data);
      std::memcpy(copy.to, &copy.data, sizeof copy.data);
    }
    std::erase_if(thread.copies, is_due);
  }

 private:
  struct Copy {
    void* to;
    Chunk data;
    unsigned group;
  };

  struct Thread {
    bool live = false;
    unsigned partner = 0;
    unsigned offered = 0;
    unsigned received = 0;
    bool partner_missing = false;
    std::vector<Copy> copies;
    unsigned copy_groups = 0;
  };

  /// Threads that wait for each other: a block at a barrier, or a warp at a shuffle.
  struct Group {
    std::size_t live = 0;
    std::vector<unsigned> waiting;
    Site site{};
    std::vector<char> offers;
    std::vector<void*> gatherers;
    bool was_whole = false;

    [[nodiscard]] bool complete() const { return live > 0 && waiting.size() == live; }
  };

  [[noreturn]] static void serve_launches() {
    for (;;) {
      running->kernel_.run(running->arguments_);
      running->leave();
    }
  }

  void run_block(const std::vector<unsigned>& order) {
    // NaN in every floating-point format, or else huge, for the kernels that pass over a NaN.
    __asan_unpoison_memory_region(shared_.data(), shared_.size());
    std::ranges::fill(shared_, place_.block % 2 == 0 ? '\xFF' : '\x7B');
    block_.live = threads_.size();
    for (const unsigned thread : order) {
      threads_[thread].live = true;
      threads_[thread].copies.clear();
      ++warps_[thread / lanes_].live;
    }

    ready_.assign(order.rbegin(), order.rend());
    while (!ready_.empty() && fault_.empty()) {
      place_.thread = ready_.back();
      ready_.pop_back();
      fibers[place_.thread].resume();
      if (Group& warp = warps_[place_.thread / lanes_]; warp.complete()) {
        exchange(warp);
        release(warp);
      }
      if (block_.complete()) release(block_);
    }
    if (fault_.empty() && block_.live > 0) fault_ = describe_deadlock();
  }

  void exchange(Group& warp) {
    for (void* all : warp.gatherers) std::memcpy(all, warp.offers.data(), warp.offers.size());
    warp.was_whole = warp.gatherers.size() == lanes_;
    warp.gatherers.clear();
    for (const unsigned index : warp.waiting) {
      Thread& thread = threads_[index];
      thread.partner_missing = thread.partner >= threads_.size() || !threads_[thread.partner].live;
      if (!thread.partner_missing) thread.received = threads_[thread.partner].offered;
    }
  }

  void release(Group& group) {
    ready_.insert(ready_.end(), group.waiting.rbegin(), group.waiting.rend());
    group.waiting.clear();
  }

  [[nodiscard]] std::string describe_deadlock() const {
    const Group& warp =
        *std::ranges::find_if(warps_, [](const Group& each) { return !each.waiting.empty(); });
    return text("not every lane reaches the shuffle at {}: some wait at the barrier at {}",
                site_text(warp.site), site_text(block_.site));
  }

  void wait(Group& group, Site site) {
    if (group.waiting.empty()) group.site = site;
    if (site.line != group.site.line ||
        (site.file != group.site.file && std::string_view{site.file} != group.site.file)) {
      stop(site,
           text("waits while thread {} waits at {}", group.waiting[0], site_text(group.site)));
    }
    group.waiting.push_back(place_.thread);
    fibers[place_.thread].pause();
  }

  /// As on a GPU, nobody waits for a thread that has returned.
  void leave() {
    threads_[place_.thread].live = false;
    --block_.live;
    --warps_[place_.thread / lanes_].live;
    fibers[place_.thread].pause();
  }

  /// The fiber is never resumed, so nothing on its stack may own memory.
  [[noreturn]] void stop(Site site, std::string&& what) {
    fault_ = text("thread {} at {} {}", place_.thread, site_text(site), what);
    std::string{}.swap(what);
    fibers[place_.thread].pause();
    std::abort();
  }

  [[nodiscard]] bool is_shared(const void* pointer, std::size_t bytes) const {
    const std::uintptr_t offset = address_of(pointer) - address_of(shared_.data());
    return offset < shared_.size() && bytes <= shared_.size() - offset;
  }

  const sf::host::Kernel& kernel_;
  const void* arguments_;
  unsigned lanes_;
  std::vector<char> shared_;  ///< Of the exact size, so that AddressSanitizer guards its ends.
  std::vector<Thread> threads_;
  std::vector<Group> warps_;
  Group block_;
  std::vector<unsigned> ready_;  ///< The last runs next.
  sf::host::Place place_;
  std::string fault_;
};

}  // namespace

void run_grid(const sf::host::Kernel& kernel, impl::LaunchShape shape, int lanes,
              const void* arguments) {
  Grid{kernel, shape, static_cast<unsigned>(lanes), arguments}.run();
}

}  // namespace sailfin::testing

namespace sf::host {

using sailfin::impl::Half;
using sailfin::testing::running;

const Place& place() { return running->place(); }
void barrier(Site site) { running->barrier(site); }
void start_copy(void* shared, Chunk data, Site site) { running->start_copy(shared, data, site); }
void end_copy_group() { running->end_copy_group(); }
void await_copy_groups(unsigned pending) { running->await_copy_groups(pending); }

unsigned shuffle_xor(unsigned value, int mask, Site site) {
  return running->shuffle_xor(value, mask, site);
}

void gather_lanes(void* all, const void* own, Size bytes, Site site) {
  running->gather_lanes(all, own, bytes, site);
}

void check_matrix_row(const void* row, Site site) { running->check_matrix_row(row, site); }

void check_global_read(const void* from, Size bytes, Site site) {
  running->check_global_read(from, bytes, site);
}

float widen_f16(unsigned short bits) { return static_cast<float>(Half{bits}); }
unsigned round_f16(float value) { return std::isnan(value) ? 0x7FFFU : Half::round(value).bits; }

}  // namespace sf::host
