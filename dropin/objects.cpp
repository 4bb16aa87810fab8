#include "objects.hpp"

#include <cstdint>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "call.hpp"

namespace sailfin::dropin::detail {
namespace {

/// Older ones reach the vendor's library, which cannot tell that they were destroyed.
constexpr std::size_t remembered_deaths = 4096;

struct Objects {
  struct Entry {
    std::shared_ptr<void> object;  ///< Null once destroyed.
    const std::type_info* type = nullptr;
    std::size_t deaths = 0;  ///< Of this address, among those remembered.
  };

  /// Null for one that may be the vendor's own.
  Entry* entry(const void* id, const std::type_info& type) {
    if (id == nullptr) refuse("a handle or descriptor is null");
    const auto found = entries.find(id);
    if (found == entries.end() && api().vendors) return nullptr;
    if (found == entries.end() || !found->second.object)
      refuse("a handle or descriptor was destroyed, or never created");
    if (*found->second.type != type) refuse("a handle or descriptor is of the wrong kind");
    return &found->second;
  }

  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
  std::deque<const void*> deaths;
  std::uintptr_t last_id = 0x5a11f000;
};

Objects& objects() {
  // Never destroyed: programs destroy descriptors during their exit.
  static Objects& all = *new Objects;
  return all;
}

}  // namespace

void* add_object(void* id, std::shared_ptr<void> object, const std::type_info& type) {
  Objects& all = objects();
  const std::scoped_lock lock{all.mutex};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a number is never reused, as an address would be.
  if (id == nullptr) id = reinterpret_cast<void*>(all.last_id += 16);
  Objects::Entry& entry = all.entries[id];
  entry.object = std::move(object);
  entry.type = &type;
  return id;
}

std::shared_ptr<void> find_object(const void* id, const std::type_info& type) {
  Objects& all = objects();
  const std::scoped_lock lock{all.mutex};
  if (const auto* entry = all.entry(id, type)) return entry->object;
  leave("a handle or descriptor was made by calling {} directly", api().name);
}

void remove_object(const void* id, const std::type_info& type) {
  Objects& all = objects();
  std::shared_ptr<void> freed_after_the_lock;
  const std::scoped_lock lock{all.mutex};
  auto* entry = all.entry(id, type);
  if (entry == nullptr) return;
  freed_after_the_lock.swap(entry->object);
  all.deaths.push_back(id);
  ++entry->deaths;
  if (all.deaths.size() <= remembered_deaths) return;
  const auto oldest = all.entries.find(all.deaths.front());
  if (--oldest->second.deaths == 0 && !oldest->second.object) all.entries.erase(oldest);
  all.deaths.pop_front();
}

void check_alive(const void* id, const std::type_info& type) {
  Objects& all = objects();
  const std::scoped_lock lock{all.mutex};
  all.entry(id, type);
}

}  // namespace sailfin::dropin::detail
