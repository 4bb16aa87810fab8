#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "api/descriptor.hpp"

namespace sailfin::impl {

/// Entries are released outside the lock, since that runs the caller's code.
class PlanCacheDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "a plan cache";
  using Owned = std::unique_ptr<void, void (*)(void*)>;

  PlanCacheDescriptor();

  [[nodiscard]] std::string label() const override { return "plan cache"; }

  void find(std::string_view key, void (*use)(void*, void*), void* context) const;
  void insert(std::string_view key, Owned value, std::size_t bytes) const;
  void clear() const;

 private:
  struct Entry {
    std::string key;
    Owned value;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;

  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;
  void drop_oldest(Entries& into) const;

  std::size_t capacity_ = 0;
  mutable std::mutex mutex_;
  mutable Entries entries_;  ///< The most recently used first.
  mutable std::unordered_map<std::string_view, Entries::iterator> places_;
  mutable std::size_t bytes_ = 0;
};

}  // namespace sailfin::impl
