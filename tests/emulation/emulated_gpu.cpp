#include "emulation/emulated_gpu.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <new>

#include "core/error.hpp"
#include "emulation/grid.hpp"
#include "emulation/host_compiler.hpp"
#include "emulation/tensor_maps.hpp"

// GCC 12's sanitizer guesses where a loaded kernel's thread-local storage lies. Now and then it
// guesses wrong, and its leak check crashes.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "intercept_tls_get_addr=0";
}

namespace sailfin::testing {
namespace {

constexpr std::align_val_t allocation_alignment{256};

void check_range(const char* what, std::size_t value, std::size_t least, std::size_t most) {
  if (value < least || value > most) {
    impl::fail(Status::execution_failed, "launched with {} {}, expected {} to {}", value, what,
               least, most);
  }
}

}  // namespace

EmulatedGpu::EmulatedGpu(int lanes, impl::GpuInfo info) : info_{std::move(info)} {
  if (lanes != 32 && lanes != 64) impl::reject("a warp has 32 or 64 lanes, not {}", lanes);
  info_.lanes = lanes;
}

std::vector<impl::GpuKernel> EmulatedGpu::load(std::span<const impl::KernelRequest> requests) {
  const std::scoped_lock lock{mutex_};
  std::vector<impl::KernelRequest> missing;
  for (const impl::KernelRequest& request : requests) {
    if (!loaded_.contains(request)) missing.push_back(request);
  }
  const std::vector<sf::host::Kernel> compiled = host_kernels(missing, info_.lanes);
  for (std::size_t i = 0; i < missing.size(); ++i) {
    loaded_.emplace(missing[i], Loaded{missing[i].instantiation, compiled[i]});
  }
  std::vector<impl::GpuKernel> kernels;
  kernels.reserve(requests.size());
  for (const impl::KernelRequest& request : requests) kernels.push_back({&loaded_.at(request)});
  return kernels;
}

void EmulatedGpu::launch(impl::GpuKernel kernel, impl::LaunchShape shape,
                         std::span<const std::byte> arguments, void*) {
  const auto& [name, code] = *static_cast<const Loaded*>(kernel.function);
  try {
    check_range("bytes of arguments", arguments.size(), code.argument_bytes, code.argument_bytes);
    check_range("blocks", shape.blocks, 1, std::numeric_limits<std::int32_t>::max());
    check_range("threads", shape.threads, 1, code.max_threads);
    check_range("shared bytes", shape.shared_bytes, 0,
                static_cast<std::size_t>(info_.shared_bytes_per_block));
    alignas(128) std::array<std::byte, 4096> aligned{};
    std::ranges::copy(arguments, aligned.begin());
    run_grid(code, shape, info_.lanes, aligned.data(), shape.cluster);
  } catch (const Error& error) {
    impl::fail(error.status(), "{}: {}", name, error.what());
  }
}

void EmulatedGpu::encode_tensor_map(const impl::TensorMapSpec& spec, void* tensor, void* map) {
  encode_map(spec, tensor, map);
}

void* EmulatedGpu::allocate(std::size_t bytes) {
  return bytes == 0 ? nullptr : std::memset(operator new(bytes, allocation_alignment), 0xFF, bytes);
}

void EmulatedGpu::free(void* data) { operator delete(data, allocation_alignment); }

void EmulatedGpu::copy(void* to, const void* from, std::size_t bytes, void*) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace sailfin::testing
