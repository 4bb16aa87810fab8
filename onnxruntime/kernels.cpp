#include "kernels.hpp"

#include "model.hpp"
#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX Runtime lends its threads only through the context of the node that is running.
thread_local const OrtKernelContext* running_context = nullptr;

void run_on_their_threads(void* /*user*/, std::int64_t count, void (*task)(void*, std::int64_t),
                          void* context) {
  auto work = [&](std::size_t i) { task(context, static_cast<std::int64_t>(i)); };
  const auto call = [](void* erased, std::size_t i) { (*static_cast<decltype(work)*>(erased))(i); };
  const Ort::Status status{Ort::GetApi().KernelContext_ParallelFor(
      running_context, call, static_cast<std::size_t>(count), 0, &work)};
  // It fails only before it starts any task.
  for (std::int64_t i = 0; !status.IsOK() && i < count; ++i) task(context, i);
}

OrtStatus* compute(Region& region, OrtKernelContext* context) noexcept {
  running_context = context;
  return guard([&] { region.run(Ort::KernelContext{context}); });
}

struct SingleNode : Implements<OrtKernelImpl, SingleNode> {
  SingleNode(Outline outline, Target& shared)
      : target{&shared}, region{std::move(outline), shared} {
    PrePackWeight = [](OrtKernelImpl* self, const OrtValue* tensor, int input, OrtAllocator*,
                       OrtSharedPrePackedWeightCache*, bool* is_taken) noexcept {
      return guard([&] {
        *is_taken = static_cast<SingleNode*>(self)->take(static_cast<std::size_t>(input),
                                                         Ort::ConstValue{tensor});
      });
    };
    Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
      return compute(static_cast<SingleNode*>(self)->region, context);
    };
  }

  bool take(std::size_t input, Ort::ConstValue value) {
    if (!region.is_weights(input)) return false;
    region.hold(input, value, target->copy_of(memory_of(value), value.GetTensorSizeInBytes()));
    return true;
  }

  Target* target;
  Region region;
};

}  // namespace

sailfin_parallel_for their_threads() { return {run_on_their_threads, nullptr}; }

FusedNode::FusedNode(Outline outline, Target& target)
    : OrtNodeComputeInfo{}, region{std::move(outline), target} {
  ort_version_supported = api_version;
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return compute(static_cast<FusedNode*>(self)->region, context);
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void add_kernels(Ort::KernelRegistry& registry, Target& target) {
  const auto create = [](void* shared, const OrtKernelInfo* node, OrtKernelImpl** made) noexcept {
    return guard([&] {
      *made = std::make_unique<SingleNode>(read_outline(Ort::ConstKernelInfo{node}),
                                           *static_cast<Target*>(shared))
                  .release();
    });
  };
  for (const Operator& each : all_operators()) {
    Ort::KernelDefBuilder kernel;
    kernel.SetOperatorType(std::string{each.type}.c_str())
        .SetDomain("")
        .SetSinceVersion(each.oldest_version, each.newest_version)
        .SetExecutionProvider(provider_name);
    Ort::ThrowOnError(registry.AddKernel(kernel.Build(), create, &target));
  }
}

}  // namespace sailfin::onnx
