// The C entry points that make, read and run descriptors.
#include <algorithm>

#include "api/folding_descriptor.hpp"
#include "api/graph_descriptors.hpp"
#include "api/guard.hpp"
#include "api/handle_descriptor.hpp"
#include "api/plan_cache.hpp"
#include "api/plan_descriptor.hpp"
#include "ops/operations.hpp"
#include "runtime/cuda/recording.hpp"

using namespace sailfin::impl;

namespace {

Link make_descriptor(sailfin_kind kind) {
  switch (kind) {
    case SAILFIN_HANDLE:
      return std::make_shared<HandleDescriptor>();
    case SAILFIN_TENSOR:
      return std::make_shared<TensorDescriptor>();
    case SAILFIN_GRAPH:
      return std::make_shared<GraphDescriptor>();
    case SAILFIN_PLAN:
      return std::make_shared<PlanDescriptor>();
    case SAILFIN_FOLDING:
      return std::make_shared<FoldingDescriptor>();
    case SAILFIN_PLAN_CACHE:
      return std::make_shared<PlanCacheDescriptor>();
    default:
      const OperationTraits* found = find_operation(kind);
      if (found == nullptr) reject("{} is not a kind of descriptor that can be created", kind);
      return std::make_shared<OperationDescriptor>(*found->spec);
  }
}

template <class Values>
void copy_out(const Values& from, int64_t count, void* to) {
  std::copy_n(from.begin(), count, static_cast<typename Values::value_type*>(to));
}

void copy_out(const std::vector<Link>& from, int64_t count, void* to) {
  // All are made before any is handed over, so that a failure leaks none.
  std::vector<std::unique_ptr<sailfin_descriptor_s>> references;
  for (const Link& link : std::span{from}.first(static_cast<std::size_t>(count))) {
    references.push_back(std::make_unique<sailfin_descriptor_s>(sailfin_descriptor_s{link}));
  }
  std::ranges::transform(references, static_cast<sailfin_descriptor*>(to),
                         [](auto& reference) { return reference.release(); });
}

const Plan& plan_of(sailfin_descriptor plan) {
  return target_of(plan).as<PlanDescriptor>("the plan").plan();
}

std::span<const sailfin_binding> bindings_of(int64_t count, const sailfin_binding* bindings) {
  if (count < 0) reject("count is {}; it must not be negative", count);
  if (count > 0 && bindings == nullptr) reject("bindings is null");
  return {bindings, static_cast<std::size_t>(count)};
}

}  // namespace

sailfin_status sailfin_create(sailfin_kind kind, sailfin_descriptor* descriptor) {
  return guard(__func__, nullptr, [&] {
    not_null(descriptor, "descriptor") = nullptr;
    *descriptor = new sailfin_descriptor_s{make_descriptor(kind)};
  });
}

sailfin_status sailfin_set(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t count, const void* values) {
  return guard(__func__, descriptor,
               [&] { target_of(descriptor).set({attribute, type, count, values}); });
}

sailfin_status sailfin_finalize(sailfin_descriptor descriptor) {
  return guard(__func__, descriptor, [&] { target_of(descriptor).finalize(); });
}

sailfin_status sailfin_get(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t capacity, int64_t* count,
                           void* values) {
  return guard(__func__, descriptor, [&] {
    if (capacity < 0) reject("capacity is {}; it must not be negative", capacity);
    if (capacity > 0 && values == nullptr) reject("values is null");
    const auto deliver = [&](const auto& reply) {
      copy_out(reply, std::min<int64_t>(capacity, std::ssize(reply)), values);
      if (count != nullptr) *count = std::ssize(reply);
    };
    std::visit(deliver, target_of(descriptor).get(attribute, type));
  });
}

void sailfin_destroy(sailfin_descriptor descriptor) { delete descriptor; }

sailfin_status sailfin_run(sailfin_descriptor plan, int64_t count, const sailfin_binding* bindings,
                           void* workspace, size_t workspace_bytes, void* stream) {
  return guard(__func__, nullptr, [&] {
    const auto bound = bindings_of(count, bindings);
    plan_of(plan).run(bound, workspace, workspace_bytes, stream);
  });
}

sailfin_status sailfin_add_to_cuda_graph(sailfin_descriptor plan, int64_t count,
                                         const sailfin_binding* bindings, void* workspace,
                                         size_t workspace_bytes, void* graph) {
  return guard(__func__, nullptr, [&] {
    const auto bound = bindings_of(count, bindings);
    const Plan& planned = plan_of(plan);
    if (graph == nullptr) reject("graph is null");
    if (planned.device().kind != sailfin::DeviceKind::cuda)
      reject("the plan is not for a CUDA device");
    const cuda::Recording recording{graph};
    planned.run(bound, workspace, workspace_bytes, nullptr);
  });
}
