// The device that a vendor's handle was made for.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "sailfin/plan.hpp"
#include "sailfin/plan_cache.hpp"

namespace sailfin::dropin {

struct Planned;

/// One for each, which all of its handles share.
class Place {
 public:
  explicit Place(Device device) : handle{device}, has_streams{device.kind != DeviceKind::cpu} {}
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  virtual ~Place() = default;

  /// For calls that bring no workspace, or too little. It is ordered on the stream, so handles,
  /// streams and captured graphs never share it.
  virtual void lend_scratch(std::size_t bytes, Stream stream,
                            const std::function<void(Workspace)>& use) const = 0;

  const Handle handle;
  const bool has_streams;
  const PlanCache<std::shared_ptr<const Planned>> plans{64 << 20};
};

/// Tests may ask for handles that compute in host memory. Those have no use for the vendor's
/// library, unless that variable names one.
bool wants_vendors(const char* variable, std::string& why_not);

/// The calling thread's device. Throws if sailfin cannot serve it.
std::shared_ptr<const Place> current_place();

}  // namespace sailfin::dropin
