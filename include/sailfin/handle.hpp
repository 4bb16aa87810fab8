// Devices, handles to them, and their memory.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sailfin/descriptor.hpp"

namespace sailfin {

/// A CUstream or a hipStream_t; null means the default stream, and is all that the CPU has.
using Stream = void*;

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static Device cpu() { return {}; }
  static Device cuda(int index = 0) { return {DeviceKind::cuda, index}; }
  static Device hip(int index = 0) { return {DeviceKind::hip, index}; }
  bool operator==(const Device&) const = default;
};

/// For the CPU only.
struct HandleOptions {
  int threads = 0;  ///< Zero means one per core.
  std::optional<sailfin_parallel_for> parallel_for{};
};

/// Thread-safe. Copies share one handle, and plans keep theirs alive.
class Handle {
 public:
  explicit Handle(Device device = {}, const HandleOptions& options = {})
      : descriptor_{detail::Descriptor::create(SAILFIN_HANDLE)} {
    descriptor_.set(SAILFIN_HANDLE_DEVICE_KIND, device.kind);
    descriptor_.set(SAILFIN_HANDLE_DEVICE_INDEX, device.index);
    descriptor_.set(SAILFIN_HANDLE_THREADS, options.threads);
    if (options.parallel_for) {
      const sailfin_parallel_for* pointer = &*options.parallel_for;
      descriptor_.set(SAILFIN_HANDLE_PARALLEL_FOR, SAILFIN_POINTER, 1,
                      static_cast<const void*>(&pointer));
    }
    descriptor_.finalize();
  }

  /// For a GPU that need not be here, such as "sm_80" or "gfx942". A plan for it leaves its kernels
  /// in the cache, and cannot run. Zero multiprocessors means those of a well-known model.
  static Handle for_target(std::string_view architecture, int multiprocessors = 0) {
    const auto handle = detail::Descriptor::create(SAILFIN_HANDLE);
    handle.set(SAILFIN_HANDLE_TARGET, architecture);
    handle.set(SAILFIN_HANDLE_TARGET_MULTIPROCESSORS, multiprocessors);
    handle.finalize();
    return Handle{handle};
  }

  /// Takes over a finalized handle made through the C interface.
  static Handle adopt(sailfin_descriptor owned) { return Handle{detail::Descriptor{owned}}; }

  [[nodiscard]] Device device() const {
    return {descriptor_.integer<DeviceKind>(SAILFIN_HANDLE_DEVICE_KIND),
            descriptor_.integer<int>(SAILFIN_HANDLE_DEVICE_INDEX)};
  }
  [[nodiscard]] std::string device_name() const {
    return descriptor_.text(SAILFIN_HANDLE_DEVICE_NAME);
  }
  [[nodiscard]] std::string architecture() const {
    return descriptor_.text(SAILFIN_HANDLE_ARCHITECTURE);
  }
  [[nodiscard]] int threads() const { return descriptor_.integer<int>(SAILFIN_HANDLE_THREADS); }
  /// After cudaDeviceReset, it and its plans throw, and new ones work.
  [[nodiscard]] bool was_reset() const {
    return descriptor_.integer<bool>(SAILFIN_HANDLE_WAS_RESET);
  }

  /// Either side may be host or device memory.
  void copy(void* to, const void* from, std::size_t bytes, Stream stream = nullptr) const {
    detail::check(sailfin_copy(descriptor_.get(), to, from, bytes, stream));
  }
  /// Throws if unpooling met an index out of range in that stream.
  void synchronize(Stream stream = nullptr) const {
    detail::check(sailfin_synchronize(descriptor_.get(), stream));
  }

  [[nodiscard]] const detail::Descriptor& descriptor() const { return descriptor_; }

 private:
  explicit Handle(detail::Descriptor finalized) : descriptor_{std::move(finalized)} {}

  detail::Descriptor descriptor_;
};

/// The CPU, then each GPU that can be used. Asking for a handle to any other says why not.
inline std::vector<Device> devices() {
  std::vector<Device> found{Device::cpu()};
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::hip}) {
    std::int64_t count = 0;
    detail::check(sailfin_device_count(static_cast<std::int32_t>(kind), &count));
    for (int index = 0; index < count; ++index) {
      try {
        found.push_back(Handle{{kind, index}}.device());
      } catch (const Error& error) {
        if (error.status() == Status::allocation_failed) throw;
      }
    }
  }
  return found;
}

/// Scratch memory on the plan's device, aligned to 16 bytes. Each concurrent run needs its own.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Uninitialised memory on a handle's device.
class Buffer {
 public:
  Buffer(const Handle& handle, std::size_t bytes) : data_{nullptr, Free{handle}}, bytes_{bytes} {
    void* data = nullptr;
    detail::check(sailfin_allocate(handle.descriptor().get(), bytes, &data));
    data_.reset(data);
  }

  [[nodiscard]] void* data() const { return data_.get(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  operator Workspace() const& { return {data(), bytes_}; }

 private:
  struct Free {
    Handle handle;
    void operator()(void* data) const { sailfin_free(handle.descriptor().get(), data); }
  };

  std::unique_ptr<void, Free> data_;
  std::size_t bytes_;
};

/// A stream of its own on a handle's device.
class OwnedStream {
 public:
  explicit OwnedStream(const Handle& handle) : stream_{nullptr, Destroy{handle}} {
    Stream stream = nullptr;
    detail::check(sailfin_stream_create(handle.descriptor().get(), &stream));
    stream_.reset(stream);
  }

  [[nodiscard]] Stream get() const { return stream_.get(); }

 private:
  struct Destroy {
    Handle handle;
    void operator()(Stream stream) const {
      sailfin_stream_destroy(handle.descriptor().get(), stream);
    }
  };

  std::unique_ptr<void, Destroy> stream_;
};

}  // namespace sailfin
