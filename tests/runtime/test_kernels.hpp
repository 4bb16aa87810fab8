// The kernels under kernels/, which test the runtime and the emulator without any engine.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engines/gpu/sources.hpp"
#include "runtime/gpu.hpp"
#include "runtime/kernels/probe_arguments.hpp"

namespace sailfin::testing {

std::span<const impl::SourceFile> embedded_test_kernels();

/// Those, and the wrappers' headers.
inline std::span<const impl::SourceFile> test_kernel_sources() {
  static const std::vector<impl::SourceFile> all = [] {
    std::vector files(embedded_test_kernels().begin(), embedded_test_kernels().end());
    for (const impl::SourceFile& file : impl::gpu::kernel_sources()) {
      if (file.name.starts_with("hardware") || file.name == "scalars.hpp") files.push_back(file);
    }
    return files;
  }();
  return all;
}

inline impl::KernelRequest probe(const std::string& name) {
  return {.sources = test_kernel_sources(), .file = "probes.cu", .instantiation = "sf::" + name};
}

inline impl::GpuKernel load_one(impl::Gpu& gpu, const impl::KernelRequest& request) {
  return gpu.load({&request, 1}).at(0);
}

inline void launch(impl::Gpu& gpu, impl::GpuKernel kernel, impl::LaunchShape shape,
                   const sf::ProbeArguments& arguments, void* stream = nullptr) {
  gpu.launch(kernel, shape, std::as_bytes(std::span{&arguments, 1}), stream);
}

/// An array in a Gpu's memory.
template <class T>
class DeviceArray {
 public:
  DeviceArray(impl::Gpu& gpu, const std::vector<T>& values)
      : gpu_{gpu}, size_{values.size()}, data_{gpu.allocate(size_ * sizeof(T))} {
    gpu.copy(data_, values.data(), size_ * sizeof(T), nullptr);
    gpu.synchronize(nullptr);
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { gpu_.free(data_); }

  [[nodiscard]] unsigned* words() const { return static_cast<unsigned*>(data_); }

  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> values(size_);
    gpu_.copy(values.data(), data_, size_ * sizeof(T), nullptr);
    gpu_.synchronize(nullptr);
    return values;
  }

 private:
  impl::Gpu& gpu_;
  std::size_t size_;
  void* data_;
};

/// Launches a kernel on `input`, and returns its `outputs` values, which start as zeros.
template <class T>
std::vector<T> run_kernel(impl::Gpu& gpu, const impl::KernelRequest& request,
                          impl::LaunchShape shape, const std::vector<T>& input,
                          std::size_t outputs) {
  const DeviceArray<T> in{gpu, input};
  const DeviceArray<T> out{gpu, std::vector<T>(outputs)};
  launch(gpu, load_one(gpu, request), shape, {.in = in.words(), .out = out.words()});
  return out.values();
}

}  // namespace sailfin::testing
