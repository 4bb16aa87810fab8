// cuDNN's handle for one GPU.
#pragma once

#include <mutex>

#include "runtime/cuda/cudnn.hpp"
#include "runtime/gpu.hpp"

namespace sailfin::impl::cudnn {

using cuda::Cudnn;

/// Never destroyed: making a handle is slow, and destroying one waits for the device.
class Session {
 public:
  static Session& of(Gpu& gpu);

  /// Calls work(handle) with the device current and the handle on `stream`. Calls take turns, since
  /// neither a handle nor one of cuDNN's plans serves two threads at once.
  template <class Work>
  void launch(void* stream, const Work& work) {
    const std::scoped_lock lock{mutex_};
    on_device([&] {
      api_.must(api_.set_stream, handle_, stream);
      work(handle_);
    });
  }

 private:
  explicit Session(Gpu& gpu);

  template <class Work>
  void on_device(Work work) {
    gpu_.with_context([](void* erased) { (*static_cast<Work*>(erased))(); }, &work);
  }

  const Cudnn& api_ = cuda::cudnn();
  Gpu& gpu_;
  std::mutex mutex_;
  Cudnn::Handle handle_ = nullptr;
};

}  // namespace sailfin::impl::cudnn
