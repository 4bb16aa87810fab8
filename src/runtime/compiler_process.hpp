// A compiler in another process. A thread would not do for work that nobody waits for: NVRTC makes
// threads take turns, and its locks and static objects would survive neither a fork nor an exit.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <string>

#include "runtime/compiler.hpp"

namespace sailfin::impl {

/// The process starts at the first compile, and ends with this object or with the program.
class CompilerProcess {
 public:
  explicit CompilerProcess(std::string program) : program_{std::move(program)} {}
  CompilerProcess(const CompilerProcess&) = delete;
  CompilerProcess& operator=(const CompilerProcess&) = delete;
  ~CompilerProcess() { stop(); }

  /// What `compiler` would give, less its report. Throws Error.
  CompiledKernel compile(const Compiler& compiler, const KernelRequest& request,
                         const std::string& architecture);

  /// For any thread. Zero while there is no process.
  [[nodiscard]] std::chrono::nanoseconds processor_time() const;

 private:
  void start();
  void stop();

  std::string program_;
  std::atomic<pid_t> id_ = 0;
  int socket_ = -1;
};

/// The other process's part: answers requests until the socket closes.
void serve_compiles(int socket);

}  // namespace sailfin::impl
