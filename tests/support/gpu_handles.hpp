#pragma once

#include <memory>
#include <utility>

#include "api/handle_descriptor.hpp"
#include "sailfin/handle.hpp"

/// Skips the test, saying why, on a machine with no GPU.
#define SAILFIN_NEED_GPU() \
  if (::sailfin::devices().size() < 2) GTEST_SKIP() << "this machine has no GPU"

namespace sailfin::testing {

/// A handle whose device is a stand-in, such as an EmulatedGpu or a RecordingGpu.
inline Handle handle_for(std::shared_ptr<impl::Gpu> gpu) {
  auto handle = std::make_shared<impl::HandleDescriptor>(
      impl::Device{.kind = DeviceKind::cuda, .gpu = std::move(gpu)});
  handle->finalize();
  return Handle::adopt(new sailfin_descriptor_s{std::move(handle)});
}

}  // namespace sailfin::testing
