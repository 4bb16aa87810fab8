// One small library that stands in for both the CUDA driver and NVRTC.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "runtime/cuda/driver.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::testing {

struct MockNvidia {
  // What it pretends.
  int driver_version = 13000;
  int nvrtc_major = 13;
  int capability = 90;
  int devices = 2;
  int old_device = std::getenv("MOCK_OLD_DEVICE_0") != nullptr ? 0 : -1;  ///< This one is sm_61.
  impl::cuda::Result init_result{};
  impl::cuda::Result retain_result{};
  impl::cuda::Result module_result{};
  impl::cuda::Result function_result{};
  impl::cuda::Result attribute_result{};
  impl::cuda::Result launch_result{};
  bool capturing = false;  ///< Loading a module then fails, unless the thread's mode is relaxed.
  bool is_destroyed = false;
  unsigned long long context_id = 1;

  // What it saw.
  int frees = 0;
  int launches = 0;
  int retains = 0;
  int pushes = 0;
  int modules = 0;
  int dynamic_shared_limit = 0;
  std::string options;
  std::string
      timing;  ///< A word for each use of an event, a graph or a pool, and each captured launch.
  unsigned stream_flags = 0;
  struct {
    impl::cuda::Context context;
    impl::cuda::Stream stream;
    impl::LaunchShape shape;
    const void* arguments;
  } launch{};
};

constexpr int mock_static_shared_bytes = 64;
constexpr int mock_shared_bytes_per_block = 101376;

inline std::filesystem::path mock_nvidia_path() {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "mocks/libcuda.so.1";
}

}  // namespace sailfin::testing
