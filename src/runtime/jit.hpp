// Turns requests into binaries: from memory, else from disk, else from the compiler.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/compiler.hpp"
#include "runtime/kernel_cache.hpp"

namespace sailfin::impl {

/// Thread-safe, and needs no device. It compiles each kernel once; a failure is tried again.
class Jit {
 public:
  using Binary = std::shared_ptr<const CompiledKernel>;

  Jit(const Compiler& compiler, KernelCache cache)
      : compiler_{compiler}, cache_{std::move(cache)} {}

  /// One for each request. Those that no cache holds compile in parallel.
  std::vector<Binary> binaries(std::span<const KernelRequest> requests,
                               const std::string& architecture);

  /// A binary from this process's own compiler, in place of any that was found on disk.
  Binary fresh_binary(const KernelRequest& request, const std::string& architecture);

 private:
  struct Entry {
    std::string_view key;
    std::mutex mutex;  ///< Held while compiling, so that other threads wait for the result.
    Binary binary;
    bool fresh = false;
  };

  Entry& entry_for(const KernelRequest& request, const std::string& architecture);
  Binary cached_binary(const KernelRequest& request, const std::string& architecture);

  const Compiler& compiler_;
  KernelCache cache_;
  std::mutex mutex_;  ///< Guards the two maps.
  std::map<std::pair<const SourceFile*, std::size_t>, std::string> source_digests_;
  std::map<std::string, Entry> entries_;
};

}  // namespace sailfin::impl
