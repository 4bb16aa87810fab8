#pragma once

#include <optional>

#include "api/descriptor.hpp"
#include "runtime/device.hpp"

namespace sailfin::impl {

class HandleDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "a handle";

  HandleDescriptor();
  /// Finalizes to this device, whatever is set: how tests bring a stand-in GPU.
  explicit HandleDescriptor(Device device);

  [[nodiscard]] std::string label() const override { return "handle"; }
  [[nodiscard]] const Device& device() const { return device_; }

 private:
  void set_other(const Setting& setting) override;
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;

  std::optional<sailfin_parallel_for> parallel_for_;
  Device device_;
};

}  // namespace sailfin::impl
