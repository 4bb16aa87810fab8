#include "target.hpp"

#include <malloc.h>

#include "runtime/digest.hpp"

namespace sailfin::onnx {

Target::Target(Handle device, Gpu* gpu, PlanOptions plan_options, bool cuda_graphs)
    : handle{std::move(device)},
      stream{gpu != nullptr ? gpu->stream() : nullptr},
      options{std::move(plan_options)},
      gpu_{gpu},
      cuda_{gpu != nullptr && cuda_graphs ? gpu->share_cuda() : nullptr} {}

Memory Target::allocate(std::size_t bytes) const {
  const auto scope = Cuda::enter(cuda_);
  auto buffer =
      std::make_shared<Buffer>(gpu_ != nullptr ? gpu_->allocate(bytes) : Buffer{handle, bytes});
  return {buffer->data(), [buffer, cuda = cuda_](void*) mutable {
            const auto freeing = Cuda::enter_to_free(cuda);
            buffer.reset();
          }};
}

Memory Target::copy_of(const void* from, std::size_t bytes) const {
  Memory memory = allocate(bytes);
  copy_now(memory.get(), from, bytes);
  return memory;
}

Memory Target::shared_copy_of(std::string_view bytes) {
  const std::lock_guard lock{mutex_};
  std::weak_ptr<void>& known = copies_[impl::digest(bytes)];
  Memory memory = known.lock();
  if (!memory) known = memory = copy_of(bytes.data(), bytes.size());
  return memory;
}

void Target::reclaim() {
  if (freed_bytes_ < std::size_t{1} << 20U) return;
  freed_bytes_ = 0;
  malloc_trim(0);
  if (gpu_ != nullptr) gpu_->free_idle_memory();
}

void Target::run(const Plan& plan, std::span<const Binding> bindings, const Needs& needs) {
  Scratch scratch = take(needs.workspace_bytes);
  const Workspace workspace{scratch.memory.get(), scratch.bytes};
  if (gpu_ != nullptr && needs.has_indices) {
    gpu_->run_checked(plan, bindings, workspace);
  } else if (!needs.replayable ||
             !replays_.launch(*cuda_, plan, *needs.replayable, bindings, workspace)) {
    plan.run(bindings, workspace, stream);
  }
  if (scratch.bytes == 0) return;
  const std::lock_guard lock{mutex_};
  idle_.push_back(std::move(scratch));
}

Target::Scratch Target::take(std::size_t bytes) {
  if (bytes == 0) return {};
  Scratch latest;
  if (const std::lock_guard lock{mutex_}; !idle_.empty()) {
    latest = std::move(idle_.back());
    idle_.pop_back();
  }
  if (latest.bytes >= bytes) return latest;
  latest = {};
  bytes += bytes / 8;
  return {cuda_ && cuda_->has_pool() ? gpu_->borrow(*cuda_, bytes) : allocate(bytes), bytes};
}

void Target::copy_now(void* to, const void* from, std::size_t bytes) const {
  const auto scope = Cuda::enter(cuda_);
  handle.copy(to, from, bytes, stream);
  wait();
}

std::size_t Target::kind_of(std::string signature) {
  const std::lock_guard lock{mutex_};
  return kinds_.try_emplace(std::move(signature), kinds_.size()).first->second;
}

}  // namespace sailfin::onnx
