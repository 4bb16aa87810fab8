// Captures launches in a CUDA graph, and replays them.
#pragma once

#include <functional>

#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"

namespace sailfin::testing {

/// Calls a driver function that only tests need. The arguments must have its exact types.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const impl::cuda::Driver& driver = impl::cuda::driver();
  driver.must(Status::execution_failed,
              impl::cuda::Driver::Call<Arguments...>{driver.library, name}, arguments...);
}

/// On the first GPU. The capture fails if any thread allocates or synchronises during it.
class CapturedGraph {
 public:
  explicit CapturedGraph(const std::function<void(void* stream)>& launch) {
    constexpr unsigned non_blocking = 1;
    constexpr unsigned global_mode = 0;
    gpu_->synchronize(nullptr);
    with_context([&] {
      call_driver("cuStreamCreate", &stream_, non_blocking);
      call_driver("cuStreamBeginCapture_v2", stream_, global_mode);
    });
    launch(stream_);
    with_context([&] {
      void* graph = nullptr;
      call_driver("cuStreamEndCapture", stream_, &graph);
      call_driver("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
      call_driver("cuGraphDestroy", graph);
    });
  }
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph() {
    with_context([&] {
      call_driver("cuGraphExecDestroy", executable_);
      call_driver("cuStreamDestroy_v2", stream_);
    });
  }

  /// Returns when it has finished.
  void replay() const {
    gpu_->synchronize(nullptr);
    with_context([&] { call_driver("cuGraphLaunch", executable_, stream_); });
    gpu_->synchronize(stream_);
  }

 private:
  void with_context(std::function<void()> work) const {
    gpu_->with_context([](void* erased) { (*static_cast<decltype(work)*>(erased))(); }, &work);
  }

  std::shared_ptr<impl::Gpu> gpu_ = impl::open_cuda_device(0);
  void* stream_ = nullptr;
  void* executable_ = nullptr;
};

}  // namespace sailfin::testing
