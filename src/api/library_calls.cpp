// The C entry points that report on the library and its surroundings.
#include <array>
#include <climits>

#include "api/guard.hpp"
#include "engines/cpu/engine.hpp"
#include "engines/cudnn/engine.hpp"
#include "ops/catalogue.hpp"
#include "runtime/counters.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/hip/hip.hpp"
#include "runtime/kernel_cache.hpp"

using namespace sailfin::impl;

namespace {

const char* keep_until_next_call(std::string_view value) {
  // A plain array outlives every destructor at exit.
  thread_local std::array<char, PATH_MAX> kept{};
  kept.at(value.copy(kept.data(), kept.size() - 1)) = '\0';
  return kept.data();
}

std::string library_version(int32_t library) {
  switch (library) {
    case SAILFIN_LIBRARY_HIGHWAY:
      return cpu::highway_version();
    case SAILFIN_LIBRARY_CUDA_DRIVER:
      return cuda_driver_version();
    case SAILFIN_LIBRARY_NVRTC:
      return nvrtc_version();
    case SAILFIN_LIBRARY_CUDNN:
      return cudnn::library_version();
    case SAILFIN_LIBRARY_HIP:
      return hip_runtime_version();
    case SAILFIN_LIBRARY_HIPRTC:
      return hiprtc_version();
    default:
      reject("there is no library {}", library);
  }
}

int device_count(int32_t kind) {
  if (kind == SAILFIN_DEVICE_CPU) return 1;
  if (kind == SAILFIN_DEVICE_CUDA) return cuda_device_count();
  if (kind == SAILFIN_DEVICE_HIP) return hip_device_count();
  reject("there is no device kind {}", kind);
}

}  // namespace

const char* sailfin_version() { return SAILFIN_VERSION_TEXT; }

sailfin_status sailfin_catalogue(const char** json) {
  return guard(__func__, nullptr, [&] {
    static const std::string* const kept = new std::string{catalogue()};
    not_null(json, "json") = kept->c_str();
  });
}

sailfin_status sailfin_device_count(int32_t device_kind, int64_t* count) {
  return guard(__func__, nullptr, [&] { not_null(count, "count") = device_count(device_kind); });
}

sailfin_status sailfin_library_version(int32_t library, const char** version) {
  return guard(__func__, nullptr, [&] {
    not_null(version, "version") = keep_until_next_call(library_version(library));
  });
}

sailfin_status sailfin_counter(int32_t counter, int64_t* value) {
  return guard(__func__, nullptr, [&] {
    if (counter != SAILFIN_COUNTER_COMPILES && counter != SAILFIN_COUNTER_RUNS) {
      reject("there is no counter {}", counter);
    }
    not_null(value, "value") =
        counter == SAILFIN_COUNTER_RUNS ? counters::runs : counters::compiles;
  });
}

sailfin_status sailfin_cache_usage(const char** directory, int64_t* entries, int64_t* bytes) {
  return guard(__func__, nullptr, [&] {
    const CacheUsage usage = kernel_cache_usage();
    not_null(directory, "directory") = keep_until_next_call(usage.directory);
    not_null(entries, "entries") = usage.entries;
    not_null(bytes, "bytes") = usage.bytes;
  });
}

sailfin_status sailfin_cache_clear() { return guard(__func__, nullptr, clear_kernel_cache); }
