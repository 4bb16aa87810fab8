// A GPU as ONNX Runtime needs it: memory, copies and a stream.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ort.hpp"
#include "sailfin/handle.hpp"

namespace sailfin::onnx {

/// It has one stream, so freed memory may be handed out again at once.
class Gpu : public OrtAllocator {
 public:
  explicit Gpu(Device device);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() = default;

  [[nodiscard]] std::uint32_t vendor_id() const { return vendor_id_; }
  [[nodiscard]] const char* vendor_name() const;
  [[nodiscard]] const OrtMemoryInfo* memory() const { return memory_; }
  [[nodiscard]] bool owns(const OrtMemoryDevice* place) const;

  /// Made at first use, since that starts the device.
  Stream stream();
  /// A copy within the device may be left running unless `wait` is set.
  void copy(OrtValue* to, const OrtValue* from, bool wait);

  /// Outside the pool, which gives up its idle blocks if there is no other room.
  Buffer allocate(std::size_t bytes);
  void free_idle_memory();

  // ONNX Runtime releases what these return.
  OrtSyncStreamImpl* new_stream();
  static OrtDataTransferImpl* new_transfer(std::vector<Gpu*> gpus);

  /// The kernels of the nodes that ONNX Runtime puts between a CPU node and one of ours.
  Ort::KernelRegistry copy_kernels();

  const Handle handle;

 private:
  void* take(std::size_t bytes);
  void give_back(void* data);

  std::uint32_t vendor_id_;
  std::uint32_t index_;
  Ort::MemoryInfo memory_;
  std::once_flag has_stream_;
  std::optional<OwnedStream> stream_;
  std::mutex mutex_;
  std::multimap<std::size_t, Buffer> idle_;
  std::unordered_map<void*, Buffer> lent_;
};

}  // namespace sailfin::onnx
