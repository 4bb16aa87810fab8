#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "sailfin/descriptor.hpp"

namespace sailfin {

/// What a program keeps for each problem, such as a plan and its results' shapes, under a key of
/// its own making. The least recently used go first. Thread-safe.
template <class Entry>
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity_bytes)
      : descriptor_{detail::Descriptor::create(SAILFIN_PLAN_CACHE)} {
    descriptor_.set(SAILFIN_PLAN_CACHE_CAPACITY, capacity_bytes);
    descriptor_.finalize();
  }

  /// A copy, which is made under the cache's lock.
  [[nodiscard]] std::optional<Entry> find(std::string_view key) const {
    std::optional<Entry> found;
    const auto copy = [](void* to, void* entry) {
      static_cast<std::optional<Entry>*>(to)->emplace(*static_cast<const Entry*>(entry));
    };
    detail::check(sailfin_plan_cache_find(descriptor_.get(), key.data(), key.size(), copy, &found));
    return found;
  }

  /// `bytes` is what it keeps alive: mostly its plans' host_bytes().
  void insert(std::string_view key, Entry entry, std::size_t bytes) const {
    detail::check(sailfin_plan_cache_insert(descriptor_.get(), key.data(), key.size(),
                                            new Entry{std::move(entry)}, bytes,
                                            [](void* kept) { delete static_cast<Entry*>(kept); }));
  }

  void clear() const { detail::check(sailfin_plan_cache_clear(descriptor_.get())); }

  [[nodiscard]] std::size_t size() const {
    return descriptor_.integer<std::size_t>(SAILFIN_PLAN_CACHE_ENTRIES);
  }
  [[nodiscard]] std::size_t bytes() const {
    return descriptor_.integer<std::size_t>(SAILFIN_PLAN_CACHE_BYTES);
  }

 private:
  detail::Descriptor descriptor_;
};

}  // namespace sailfin
