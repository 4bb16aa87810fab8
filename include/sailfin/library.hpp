// Versions, counters and the kernel cache.
#pragma once

#include <cstdint>
#include <string>

#include "sailfin/descriptor.hpp"

namespace sailfin {

inline std::string version() { return sailfin_version(); }

/// JSON that describes every operation and every pointwise function.
inline std::string_view catalogue() {
  const char* json = nullptr;
  detail::check(sailfin_catalogue(&json));
  return json;
}

enum class Library : std::int32_t {
  highway = SAILFIN_LIBRARY_HIGHWAY,
  cuda_driver = SAILFIN_LIBRARY_CUDA_DRIVER,
  nvrtc = SAILFIN_LIBRARY_NVRTC,
  cudnn = SAILFIN_LIBRARY_CUDNN,
  hip = SAILFIN_LIBRARY_HIP,
  hiprtc = SAILFIN_LIBRARY_HIPRTC,
};

/// Loads the library if need be, or throws the reason why it cannot.
inline std::string version(Library library) {
  const char* text = nullptr;
  detail::check(sailfin_library_version(static_cast<std::int32_t>(library), &text));
  return text;
}

/// Totals for this process.
struct Stats {
  std::int64_t compiles = 0;
  std::int64_t runs = 0;
};

inline Stats stats() {
  Stats totals;
  detail::check(sailfin_counter(SAILFIN_COUNTER_COMPILES, &totals.compiles));
  detail::check(sailfin_counter(SAILFIN_COUNTER_RUNS, &totals.runs));
  return totals;
}

struct CacheUsage {
  std::string directory;  ///< Empty when kernels are kept in memory only.
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
};

inline CacheUsage cache_usage() {
  CacheUsage usage;
  const char* directory = nullptr;
  detail::check(sailfin_cache_usage(&directory, &usage.entries, &usage.bytes));
  usage.directory = directory;
  return usage;
}

inline void clear_cache() { detail::check(sailfin_cache_clear()); }

}  // namespace sailfin
