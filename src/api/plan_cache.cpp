#include "api/plan_cache.hpp"

#include <array>

#include "api/guard.hpp"

namespace sailfin::impl {
namespace {

constexpr auto table =
    std::to_array<AttributeSpec>({{SAILFIN_PLAN_CACHE_CAPACITY, "capacity", ValueForm::integer}});

/// A list's and a map's node.
constexpr std::size_t node_bytes = 160;

const PlanCacheDescriptor& cache_of(sailfin_descriptor cache) {
  return target_of(cache).as<PlanCacheDescriptor>("the cache");
}

std::string_view key_of(const void* key, std::size_t bytes) {
  return {bytes == 0 ? "" : &not_null(static_cast<const char*>(key), "key"), bytes};
}

}  // namespace

PlanCacheDescriptor::PlanCacheDescriptor() : Descriptor{table} {}

void PlanCacheDescriptor::freeze() {
  const int64_t capacity = attributes().integer(SAILFIN_PLAN_CACHE_CAPACITY).value_or(64 << 20);
  if (capacity < 0) reject("capacity is {}; it must not be negative", capacity);
  capacity_ = static_cast<std::size_t>(capacity);
}

Reply PlanCacheDescriptor::report(sailfin_attribute id) const {
  const std::lock_guard lock{mutex_};
  if (id == SAILFIN_PLAN_CACHE_ENTRIES) return integer_reply(entries_.size());
  return id == SAILFIN_PLAN_CACHE_BYTES ? integer_reply(bytes_) : Descriptor::report(id);
}

void PlanCacheDescriptor::find(std::string_view key, void (*use)(void*, void*),
                               void* context) const {
  const std::lock_guard lock{mutex_};
  const auto found = places_.find(key);
  if (found == places_.end()) return;
  entries_.splice(entries_.begin(), entries_, found->second);
  use(context, found->second->value.get());
}

void PlanCacheDescriptor::insert(std::string_view key, Owned value, std::size_t bytes) const {
  Entries outside;
  outside.push_back(
      {std::string{key}, std::move(value), std::min(bytes, capacity_) + key.size() + node_bytes});
  const std::lock_guard lock{mutex_};
  if (!places_.try_emplace(outside.front().key, outside.begin()).second) return;
  entries_.splice(entries_.begin(), outside);
  bytes_ += entries_.front().bytes;
  while (bytes_ > capacity_ && entries_.size() > 1) drop_oldest(outside);
}

void PlanCacheDescriptor::clear() const {
  Entries outside;
  const std::lock_guard lock{mutex_};
  while (!entries_.empty()) drop_oldest(outside);
}

void PlanCacheDescriptor::drop_oldest(Entries& into) const {
  bytes_ -= entries_.back().bytes;
  places_.erase(entries_.back().key);
  into.splice(into.end(), entries_, std::prev(entries_.end()));
}

}  // namespace sailfin::impl

using namespace sailfin::impl;

sailfin_status sailfin_plan_cache_find(sailfin_descriptor cache, const void* key, size_t key_bytes,
                                       void (*use)(void* context, void* entry), void* context) {
  return guard(__func__, nullptr, [&] {
    cache_of(cache).find(key_of(key, key_bytes), not_null(use, "use"), context);
  });
}

sailfin_status sailfin_plan_cache_insert(sailfin_descriptor cache, const void* key,
                                         size_t key_bytes, void* entry, size_t entry_bytes,
                                         void (*release)(void* entry)) {
  return guard(__func__, nullptr, [&] {
    PlanCacheDescriptor::Owned owned{entry, not_null(release, "release")};
    cache_of(cache).insert(key_of(key, key_bytes), std::move(owned), entry_bytes);
  });
}

sailfin_status sailfin_plan_cache_clear(sailfin_descriptor cache) {
  return guard(__func__, nullptr, [&] { cache_of(cache).clear(); });
}
