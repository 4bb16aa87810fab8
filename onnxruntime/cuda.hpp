// What low latency needs of NVIDIA's driver: its pool, pinned memory and graphs.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "runtime/cuda/pools.hpp"
#include "runtime/cuda/recording.hpp"
#include "sailfin/plan.hpp"

namespace sailfin::onnx {

using Memory = std::shared_ptr<void>;

/// All of its work is in the order of one stream. Thread-safe.
class Cuda {
 public:
  /// One of the driver's objects.
  using Owned = std::shared_ptr<void>;

  struct Context {
    Handle handle;
    impl::cuda::Context primary;
  };

  /// Every other function needs one. It makes the context current, and keeps this thread's calls
  /// from spoiling a capture of the program's own. It does nothing for null.
  class Scope {
   public:
    /// After a reset, the driver's objects are gone. That is an error unless they are being freed.
    Scope(const Context* context, bool is_freeing);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    [[nodiscard]] bool is_entered() const { return is_entered_; }

   private:
    bool is_entered_ = false;
    impl::cuda::CaptureMode mode_ = impl::cuda::CaptureMode::relaxed;
  };

  /// The stream must outlive it, and all that it returns.
  Cuda(const Handle& handle, Stream stream);

  static Scope enter(const std::shared_ptr<Cuda>& cuda) {
    return {cuda ? &cuda->context_ : nullptr, false};
  }
  static Scope enter_to_free(const std::shared_ptr<Cuda>& cuda) {
    return {cuda ? &cuda->context_ : nullptr, true};
  }

  [[nodiscard]] bool has_pool() const { return pool_ != nullptr; }
  /// Another stream may use it after a wait for this one.
  [[nodiscard]] Memory borrow(std::size_t bytes) const;
  /// Gives the device what the pool has not lent.
  void trim() const;

  /// Whether the next two are for this host memory: it is pageable, and small.
  [[nodiscard]] bool stages(const void* data, std::size_t bytes) const;
  /// It has read `from` when it returns.
  void upload(void* to, const void* from, std::size_t bytes);
  /// It has written `to` when it returns.
  void download(void* to, const void* from, std::size_t bytes);

  /// An executable graph of that run, none of which has run.
  [[nodiscard]] Owned graph_of(const Plan& plan, std::span<const Binding> bindings,
                               Workspace workspace) const;
  /// One thread at a time may launch a graph.
  void launch(const Owned& graph) const;

 private:
  /// The host fills or empties one piece while the device copies another.
  struct Staging {
    static constexpr std::size_t pieces = 8;
    static constexpr std::size_t piece_bytes = std::size_t{256} << 10U;

    std::mutex mutex;
    Owned pinned;
    std::array<Owned, pieces> copied;  ///< Events.
    std::size_t next = 0;
  };

  template <class Destroy>
  Owned own(void* object, const Destroy& destroy) const;
  void make_pool(impl::cuda::Ordinal device);
  void prepare(Staging& staging) const;
  /// Once its latest copy is done.
  [[nodiscard]] char* piece(const Staging& staging, std::size_t number) const;
  void copy_piece(const Staging& staging, std::size_t number, void* to, const void* from,
                  std::size_t bytes) const;

  const impl::cuda::Timing graphs_{impl::cuda::driver().library};
  const impl::cuda::Nodes nodes_{impl::cuda::driver().library};
  const impl::cuda::Pools pools_{impl::cuda::driver().library};
  Context context_;
  Stream stream_;
  Owned pool_;
  Staging up_;
  Staging down_;  ///< Its own, since a download waits for kernels.
};

}  // namespace sailfin::onnx
