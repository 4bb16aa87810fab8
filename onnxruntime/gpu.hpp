// A GPU as ONNX Runtime needs it: memory, copies and a stream.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "cuda.hpp"
#include "ort.hpp"
#include "sailfin/plan.hpp"

namespace sailfin::onnx {

/// It has one stream, so freed memory may be handed out again at once.
class Gpu : public OrtAllocator {
 public:
  explicit Gpu(Device device);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() { Ort::GetEpApi().ReleaseHardwareDevice(hardware_); }

  /// ONNX Runtime's own search finds no GPU in some containers.
  [[nodiscard]] const OrtHardwareDevice* hardware() const { return hardware_; }
  [[nodiscard]] const OrtMemoryInfo* memory() const { return memory_; }
  [[nodiscard]] bool owns(const OrtMemoryDevice* place) const;

  [[nodiscard]] const Handle& handle() const { return handle_; }

  /// Throws if no session could run, and starts afresh if the device was reset.
  void prepare_session();

  /// Null unless NVIDIA's. While anyone keeps it, tensors and their copies go through it.
  std::shared_ptr<Cuda> share_cuda();

  /// Throws if the device was reset while that was kept.
  void check_cuda() { std::ignore = Cuda::enter(cuda()); }

  /// Made at first use, since that starts the device.
  Stream stream();
  void wait();
  /// For the program's own streams too.
  void wait_for_all();

  /// Launches work in its stream, as if in `given`, which may be another provider's or null.
  void in_order(Stream given, const auto& work) {
    const auto scope = Cuda::enter(cuda());
    if (given == nullptr || given == stream()) return work();
    handle_.synchronize(given);
    work();
    wait();
  }

  /// Runs a plan that may meet a bad index, and waits. The error goes to the next call in the
  /// plan's stream, so that is one that no other thread is using.
  void run_checked(const Plan& plan, std::span<const Binding> bindings, Workspace workspace);

  /// It is left running only if `given` is its own stream, and it is done with ONNX Runtime's host
  /// memory.
  void copy(OrtValue* to, const OrtValue* from, Stream given);

  // Idle memory is given up if these find no other room.
  Buffer allocate(std::size_t bytes);
  Memory borrow(const Cuda& cuda, std::size_t bytes);
  void free_idle_memory();

  // ONNX Runtime releases what these return.
  OrtSyncStreamImpl* new_stream();
  static OrtDataTransferImpl* new_transfer(std::list<Gpu>& gpus);

  /// The kernels of the nodes that ONNX Runtime puts between a CPU node and one of ours.
  void add_copy_kernels(Ort::KernelRegistry& registry);

 private:
  std::shared_ptr<Cuda> cuda();
  /// For a tensor that work in `user` will be the first to use. Null is any stream.
  void* take(std::size_t bytes, Stream user);
  void give_back(void* data);

  Handle handle_;
  std::uint32_t vendor_id_;
  std::uint32_t index_;
  Ort::MemoryInfo memory_;
  OrtHardwareDevice* hardware_ = nullptr;

  std::mutex checking_mutex_;
  std::optional<OwnedStream> checking_stream_;

  std::mutex mutex_;
  std::optional<OwnedStream> stream_;
  std::weak_ptr<Cuda> cuda_;
  std::unordered_map<void*, Memory> borrowed_;  ///< From the driver's pool.
  std::multimap<std::size_t, Buffer> idle_;
  std::unordered_map<void*, Buffer> lent_;
};

}  // namespace sailfin::onnx
