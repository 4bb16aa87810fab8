// Turns requests into binaries: from memory, else from disk, else from the compiler.
#pragma once

#include <atomic>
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

  /// From memory or disk, or else null.
  Binary cached_binary(const KernelRequest& request, const std::string& architecture);

  /// Loading calls the driver, so a thread of the program's must do it before background work.
  void load_compiler() {
    static_cast<void>(compiler_.library());
    has_compiler_ = true;
  }
  [[nodiscard]] bool has_compiler() const { return has_compiler_; }
  /// Unless a cache holds it by its turn. The Jit must then live for ever.
  void compile_in_background(const KernelRequest& request, const std::string& architecture,
                             double worth);

 private:
  struct Entry {
    [[nodiscard]] std::size_t job() const { return std::hash<const Entry*>{}(this); }

    std::string_view key;
    std::mutex mutex;  ///< Held while compiling, so that other threads wait for the result.
    Binary binary;
    bool fresh = false;
  };

  Entry& entry_for(const KernelRequest& request, const std::string& architecture);
  bool is_needed(Entry& entry);
  void keep(Entry& entry, CompiledKernel kernel);

  const Compiler& compiler_;
  KernelCache cache_;
  std::atomic<bool> has_compiler_ = false;
  std::mutex mutex_;  ///< Guards the two maps.
  std::map<std::pair<const SourceFile*, std::size_t>, std::string> source_digests_;
  std::map<std::string, Entry> entries_;
};

}  // namespace sailfin::impl
