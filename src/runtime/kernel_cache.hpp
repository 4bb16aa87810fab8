// Compiled kernels and tuning records on disk, shared by any number of processes. docs/caches.md
// gives the format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/compiler.hpp"

namespace sailfin::impl {

struct CacheUsage {
  std::string directory;  ///< Empty when kernels are kept in memory only.
  std::int64_t entries;
  std::int64_t bytes;
};

/// Trouble with the disk is never an error: a damaged entry is a miss, a failed write is dropped.
class KernelCache {
 public:
  static constexpr std::int64_t default_limit_bytes = 1'000'000'000;

  /// With an empty directory it holds nothing. The limit is on kernels alone.
  explicit KernelCache(std::string directory, std::int64_t limit_bytes = default_limit_bytes);

  /// In the first of SAILFIN_CACHE_DIR, XDG_CACHE_HOME and ~/.cache that exists or can be made.
  /// Throws Error if SAILFIN_CACHE_LIMIT_MB is not a size.
  static KernelCache from_environment();

  [[nodiscard]] std::optional<CompiledKernel> find(std::string_view key) const;
  /// Evicts those that were used longest ago. False if it cannot write, or has no room for all
  /// that has been used since it was opened.
  bool store(std::string_view key, const CompiledKernel& kernel) const;  // NOLINT(*-nodiscard)

  [[nodiscard]] std::optional<std::string> find_tuning(std::string_view key) const;
  void store_tuning(std::string_view key, std::string_view record) const;

  [[nodiscard]] CacheUsage usage() const;

  /// Deletes entries, records and unfinished writes, and no other file. Throws Error if one
  /// remains.
  void clear() const;

 private:
  struct Ledger;

  [[nodiscard]] std::string path_of(std::string_view key, std::string_view suffix) const;
  [[nodiscard]] bool keep_within_limit(std::int64_t added_bytes) const;

  std::string directory_;
  std::int64_t limit_bytes_;
  std::shared_ptr<Ledger> ledger_;
};

/// This process's cache, chosen at first use.
const KernelCache& kernel_cache();

inline CacheUsage kernel_cache_usage() { return kernel_cache().usage(); }
inline void clear_kernel_cache() { kernel_cache().clear(); }

}  // namespace sailfin::impl
