#include "runtime/jit.hpp"

#include <chrono>

#include "core/text.hpp"
#include "runtime/background.hpp"
#include "runtime/concurrently.hpp"
#include "runtime/counters.hpp"
#include "runtime/digest.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {

std::vector<Jit::Binary> Jit::binaries(std::span<const KernelRequest> requests,
                                       const std::string& architecture) {
  std::vector<Binary> found(requests.size());
  std::vector<std::size_t> misses;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    found[i] = cached_binary(requests[i], architecture);
    if (!found[i]) misses.push_back(i);
  }
  concurrently(misses.size(), [&](std::size_t miss) {
    const KernelRequest& request = requests[misses[miss]];
    Background::get().take_over(entry_for(request, architecture).job());
    const Binary shared = cached_binary(request, architecture);
    found[misses[miss]] = shared ? shared : fresh_binary(request, architecture);
  });
  return found;
}

Jit::Binary Jit::fresh_binary(const KernelRequest& request, const std::string& architecture) {
  Entry& entry = entry_for(request, architecture);
  const std::scoped_lock lock{entry.mutex};
  if (entry.fresh) return entry.binary;

  const auto start = std::chrono::steady_clock::now();
  CompiledKernel kernel = compiler_.compile(request, architecture);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  ++counters::compiles;
  log_line(text("compiled {} for {} with {} in {:.0f} ms: {} registers, {} bytes spilled",
                request.instantiation, architecture, kernel.compiler, took.count(),
                kernel.registers, kernel.spill_bytes));
  kernel.is_on_disk = cache_.store(entry.key, kernel);
  entry.binary = std::make_shared<CompiledKernel>(std::move(kernel));
  entry.fresh = true;
  return entry.binary;
}

Jit::Binary Jit::cached_binary(const KernelRequest& request, const std::string& architecture) {
  Entry& entry = entry_for(request, architecture);
  const std::scoped_lock lock{entry.mutex};
  if (entry.binary) return entry.binary;
  if (std::optional<CompiledKernel> kernel = cache_.find(entry.key)) {
    entry.binary = std::make_shared<CompiledKernel>(std::move(*kernel));
  }
  return entry.binary;
}

void Jit::compile_in_background(const KernelRequest& request, const std::string& architecture,
                                double worth) {
  Entry& entry = entry_for(request, architecture);
  Background::get().add(entry.job(), worth, [=, this, &entry](CompilerProcess& process) {
    if (!is_needed(entry)) return;
    keep(entry, process.compile(compiler_, request, architecture));
    log_line(text("compiled {} for {} in the background", request.instantiation, architecture));
  });
}

/// Whoever holds an entry will fill it.
bool Jit::is_needed(Entry& entry) {
  const std::unique_lock lock{entry.mutex, std::try_to_lock};
  return lock && !entry.binary && !cache_.find(entry.key);
}

/// In memory only if the disk will not have it, since it may never be asked for.
void Jit::keep(Entry& entry, CompiledKernel kernel) {
  if (cache_.store(entry.key, kernel)) return;
  const std::unique_lock lock{entry.mutex, std::try_to_lock};
  if (lock && !entry.binary) entry.binary = std::make_shared<CompiledKernel>(std::move(kernel));
}

Jit::Entry& Jit::entry_for(const KernelRequest& request, const std::string& architecture) {
  const std::scoped_lock lock{mutex_};
  std::string& sources = source_digests_[{request.sources.data(), request.sources.size()}];
  if (sources.empty()) {
    for (const SourceFile& file : request.sources)
      sources = digest(text("{}{}{}", sources, digest(file.text), file.name));
  }
  const auto [entry, created] =
      entries_.try_emplace(text("{}\n{}\n{}\n{}\n{}", sources, request.file, request.instantiation,
                                architecture, compiler_.options()));
  if (created) entry->second.key = entry->first;
  return entry->second;
}

}  // namespace sailfin::impl
