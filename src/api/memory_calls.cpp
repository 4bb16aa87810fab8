// The C entry points that give a program memory and streams on a handle's device.
#include <cstdlib>
#include <cstring>

#include "api/guard.hpp"
#include "api/handle_descriptor.hpp"

using namespace sailfin::impl;

namespace {

constexpr std::size_t cache_line = 64;

/// Null for the CPU.
Gpu* gpu_of(sailfin_descriptor handle) {
  return target_of(handle).as<HandleDescriptor>("the handle").device().gpu.get();
}

}  // namespace

sailfin_status sailfin_allocate(sailfin_descriptor handle, size_t bytes, void** data) {
  return guard(__func__, nullptr, [&] {
    not_null(data, "data") = nullptr;
    Gpu* gpu = gpu_of(handle);
    if (bytes == 0) return;
    if (gpu != nullptr) {
      *data = gpu->allocate(bytes);
    } else if (posix_memalign(data, cache_line, bytes) != 0) {
      fail(sailfin::Status::allocation_failed, "out of host memory: {} bytes were asked for",
           bytes);
    }
  });
}

sailfin_status sailfin_free(sailfin_descriptor handle, void* data) {
  return guard(__func__, nullptr, [&] {
    Gpu* gpu = gpu_of(handle);
    if (gpu == nullptr) {
      std::free(data);
    } else if (data != nullptr) {
      gpu->free(data);
    }
  });
}

sailfin_status sailfin_copy(sailfin_descriptor handle, void* to, const void* from, size_t bytes,
                            void* stream) {
  return guard(__func__, nullptr, [&] {
    Gpu* gpu = gpu_of(handle);
    if (bytes == 0) return;
    if (to == nullptr || from == nullptr) reject("a pointer is null");
    if (gpu != nullptr) {
      gpu->copy(to, from, bytes, stream);
    } else {
      std::memmove(to, from, bytes);
    }
  });
}

sailfin_status sailfin_synchronize(sailfin_descriptor handle, void* stream) {
  return guard(__func__, nullptr, [&] {
    if (Gpu* gpu = gpu_of(handle)) gpu->bad_indices().wait_and_report(stream);
  });
}

sailfin_status sailfin_stream_create(sailfin_descriptor handle, void** stream) {
  return guard(__func__, nullptr, [&] {
    not_null(stream, "stream") = nullptr;
    if (Gpu* gpu = gpu_of(handle)) *stream = gpu->create_stream();
  });
}

sailfin_status sailfin_stream_destroy(sailfin_descriptor handle, void* stream) {
  return guard(__func__, nullptr, [&] {
    Gpu* gpu = gpu_of(handle);
    if (gpu != nullptr && stream != nullptr) gpu->destroy_stream(stream);
  });
}
