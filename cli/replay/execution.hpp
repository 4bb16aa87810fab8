// A plan, with memory on its device for every tensor that it binds.
#pragma once

#include "bench/check.hpp"
#include "replay/outline.hpp"

namespace sailfin::cli {

/// Each tensor's memory, from its lowest address to its highest.
using Values = std::map<Uid, Bytes>;

/// How many elements lie below the one whose indices are all zero.
std::int64_t origin_of(const TensorDesc& desc);

class Execution {
 public:
  /// Tensors that `initial` lacks, and the workspace, start poisoned.
  Execution(const Handle& handle, Stream stream, const Graph& graph, const PlanOptions& options,
            const Values& initial);

  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// On a GPU it only launches.
  void run() const { plan_.run(bindings_, workspace_, stream_); }

  /// Runs, and returns what every bound tensor then holds.
  [[nodiscard]] Values results() const;

 private:
  struct Memory {
    Buffer buffer;
    std::span<std::byte> used;
    bool on_host;
  };

  void bind(const Tensor& tensor, const Values& initial);
  void fill(void* data, const Bytes& values) const;

  Handle handle_;
  Stream stream_;
  Plan plan_;
  Buffer workspace_;
  std::map<Uid, Memory> memory_;
  std::vector<Binding> bindings_;
};

Values run_reference(const Graph& graph, const Values& initial);

}  // namespace sailfin::cli
