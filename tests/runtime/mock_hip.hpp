// A small library that stands in for the HIP runtime. It takes real code objects, and runs nothing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/gpu.hpp"
#include "runtime/hip/runtime.hpp"

namespace sailfin::testing {

struct MockHip {
  // What it pretends.
  std::string architecture = "gfx942:sramecc+:xnack-";
  impl::hip::Result launch_result{};
  bool capturing = false;  ///< Loading a module then fails, unless the thread's mode is relaxed.

  // What it saw.
  int current_device = 0;
  impl::hip::Result last_error{};
  struct {
    int device;
    impl::hip::Stream stream;
    impl::LaunchShape shape;
    std::vector<std::byte> arguments;
  } launch{};
};

inline std::filesystem::path mock_hip_path() {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "mocks/libmock_hip.so";
}

}  // namespace sailfin::testing
