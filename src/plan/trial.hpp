// Scratch tensors for an anchor and its chains on a GPU, on which its candidates are timed.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engines/engine.hpp"

namespace sailfin::impl {

/// Trials take turns within a process, or each would time the others' kernels too.
class Trial {
 public:
  Trial(const Problem& problem, int64_t workspace_bytes);

  /// For one run in the default stream.
  [[nodiscard]] double microseconds(const Executable& executable) const;

 private:
  void* place(const Tensor& tensor);
  std::byte* allocate(std::size_t bytes, bool on_host);
  void fill(std::byte* data, std::size_t bytes, bool with_reals) const;

  std::scoped_lock<std::mutex> turn_;
  Gpu& gpu_;
  std::vector<std::shared_ptr<void>> owned_;
  std::vector<void*> ports_;
  void* workspace_ = nullptr;
};

}  // namespace sailfin::impl
