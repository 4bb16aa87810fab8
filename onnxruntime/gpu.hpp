// A GPU as ONNX Runtime needs it: memory, copies and a stream.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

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

  /// Made at first use, since that starts the device.
  Stream stream();
  void wait() { handle_.synchronize(stream()); }
  /// For the program's own streams too.
  void wait_for_all();

  /// Launches work in its stream, as if in `given`, which may be another provider's or null.
  void in_order(Stream given, const auto& work) {
    if (given == nullptr || given == stream()) return work();
    handle_.synchronize(given);
    work();
    wait();
  }

  /// Runs a plan that may meet a bad index, and waits. The error goes to the next call in the
  /// plan's stream, so that is one that no other thread is using.
  void run_checked(const Plan& plan, std::span<const Binding> bindings, Workspace workspace);

  /// A copy within the device is left running only if `given` is its own stream.
  void copy(OrtValue* to, const OrtValue* from, Stream given);

  /// Outside the pool, which gives up its idle blocks if there is no other room.
  Buffer allocate(std::size_t bytes);
  void free_idle_memory();

  // ONNX Runtime releases what these return.
  OrtSyncStreamImpl* new_stream();
  static OrtDataTransferImpl* new_transfer(std::list<Gpu>& gpus);

  /// The kernels of the nodes that ONNX Runtime puts between a CPU node and one of ours.
  void add_copy_kernels(Ort::KernelRegistry& registry);

 private:
  void* take(std::size_t bytes);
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
  std::multimap<std::size_t, Buffer> idle_;
  std::unordered_map<void*, Buffer> lent_;
};

}  // namespace sailfin::onnx
