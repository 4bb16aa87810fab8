#include "emulation/shared_memory.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>

#include "emulation/scheduler.hpp"

namespace sailfin::testing {

using impl::text;

std::string describe_address(unsigned address) {
  const unsigned rank = rank_of(address);
  return text("{}{}", offset_of(address), rank == 0 ? "" : text(" of rank {}", rank));
}

SharedMemory::SharedMemory(std::size_t bytes, unsigned blocks, unsigned threads)
    : bytes_(blocks, std::vector<char>(bytes)),
      block_granules_{(bytes + granule_bytes - 1) / granule_bytes},
      writes_(blocks * block_granules_),
      fences_(std::size_t{blocks} * threads) {}

void SharedMemory::reset(char garbage) {
  for (std::vector<char>& block : bytes_) {
    __asan_unpoison_memory_region(block.data(), block.size());
    std::ranges::fill(block, garbage);
  }
  std::ranges::fill(writes_, Write{});
  std::ranges::fill(fences_, 0);
  now_ = 0;
}

bool SharedMemory::contains(const void* pointer) const {
  const auto number = [](const void* of) { return reinterpret_cast<std::uintptr_t>(of); };
  return std::ranges::any_of(bytes_, [&](const std::vector<char>& block) {
    return number(pointer) - number(block.data()) < block.size();
  });
}

char* SharedMemory::at(unsigned address, unsigned bytes, unsigned alignment, const char* deed) {
  const unsigned offset = offset_of(address);
  if (rank_of(address) >= bytes_.size() || std::size_t{offset} + bytes > bytes_[0].size())
    throw Fault{text("{} {}, outside the {} shared bytes", deed, describe_address(address),
                     bytes_[0].size())};
  if ((address & (alignment - 1)) != 0)
    throw Fault{text("{} a misaligned address: {} is no multiple of {}", deed, offset, alignment)};
  return &bytes_[rank_of(address)][offset];
}

const char* SharedMemory::read(unsigned address) {
  const char* const granule = at(address, granule_bytes, granule_bytes, "reads");
  if (is_filling(address))
    throw Fault{text("reads shared byte {}, which a copy is filling", describe_address(address))};
  return granule;
}

const char* SharedMemory::read_async(unsigned address, Time since) {
  const char* const granule = read(address);
  const auto [time, thread] = writes_[granule_of(address)];
  if (time > since) {
    throw Fault{
        text("reads shared byte {}, which was written after it began", describe_address(address))};
  }
  if (thread != no_thread && fences_[thread] < time) {
    throw Fault{
        text("reads shared byte {}, which thread {} wrote with no fence for the async proxy",
             describe_address(address), thread)};
  }
  return granule;
}

void SharedMemory::write(unsigned address, const void* from, unsigned bytes, unsigned thread) {
  char* const to = at(address, bytes, bytes, "writes");
  if (is_filling(address))
    throw Fault{text("writes shared byte {}, which a copy is filling", describe_address(address))};
  std::memcpy(to, from, bytes);
  writes_[granule_of(address)] = {++now_, thread};
}

void SharedMemory::start_filling(unsigned address, unsigned bytes) {
  __asan_poison_memory_region(at(address, bytes, granule_bytes, "copies to"), bytes);
  std::fill_n(&writes_[granule_of(address)], bytes / granule_bytes, Write{not_yet});
}

bool SharedMemory::is_filling(unsigned address) const {
  return writes_[granule_of(address)].time == not_yet;
}

void SharedMemory::fill(unsigned address, const void* from, unsigned thread) {
  char* const to = &bytes_[rank_of(address)][offset_of(address)];
  __asan_unpoison_memory_region(to, granule_bytes);
  std::memcpy(to, from, granule_bytes);
  writes_[granule_of(address)] = {++now_, thread};
}

}  // namespace sailfin::testing
