// Launches that become the nodes of a CUDA graph. Stream capture would do, but while it lasts CUDA
// fails any thread's wait for the whole device.
#pragma once

#include "runtime/cuda/driver.hpp"

namespace sailfin::impl::cuda {

struct KernelNode {
  Function function;
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  void** parameters;
  std::array<void*, 3> unused{};
};

/// As it is, it lets a kernel start early.
struct Edge {
  std::uint8_t from_port = 1;
  std::uint8_t to_port = 0;
  std::uint8_t type = 1;
  std::array<std::uint8_t, 5> unused{};
};

struct Nodes {
  SharedLibrary library;
  Driver::Call<void**, unsigned> create_graph{library, "cuGraphCreate"};
  Driver::Call<void**, void*, void* const*, std::size_t, const KernelNode*> add_kernel{
      library, "cuGraphAddKernelNode_v2"};
  Driver::Call<void*, LaunchAttributeId, const void*> set_attribute{
      library, "cuGraphKernelNodeSetAttribute"};
};

/// Only the drivers that start kernels early have it.
struct Edges {
  SharedLibrary library;
  Driver::Call<void*, void* const*, void* const*, const Edge*, std::size_t> add{
      library, "cuGraphAddDependencies_v2"};
};

/// While it lives, this thread's launches join the graph, each after the last, and do not run.
class Recording {
 public:
  explicit Recording(void* graph);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Null if there is none.
  static Recording* current();

  void add(const LaunchConfig& config, Function function, void** parameters);

 private:
  Nodes nodes_{driver().library};
  void* graph_;
  void* last_ = nullptr;
};

}  // namespace sailfin::impl::cuda
