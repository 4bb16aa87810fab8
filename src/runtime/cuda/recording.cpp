#include "runtime/cuda/recording.hpp"

#include <algorithm>
#include <span>

namespace sailfin::impl::cuda {
namespace {

thread_local Recording* recording = nullptr;

}  // namespace

Recording::Recording(void* graph) : graph_{graph} { recording = this; }

Recording::~Recording() { recording = nullptr; }

Recording* Recording::current() { return recording; }

void Recording::add(const LaunchConfig& config, Function function, void** parameters) {
  const auto must = [](const auto& call, auto... arguments) {
    driver().must(Status::execution_failed, call, arguments...);
  };
  const auto is_early = [](const LaunchAttribute& attribute) {
    return attribute.id == LaunchAttributeId::starts_early;
  };
  const std::span attributes{config.attributes, config.attribute_count};
  const bool overlaps = last_ != nullptr && std::ranges::any_of(attributes, is_early);
  const std::size_t awaited = last_ != nullptr && !overlaps ? 1 : 0;
  const KernelNode kernel{function, config.blocks, config.threads, config.shared_bytes, parameters};
  void* node = nullptr;
  must(nodes_.add_kernel, &node, graph_, awaited > 0 ? &last_ : nullptr, awaited, &kernel);
  for (const LaunchAttribute& attribute : attributes) {
    if (!is_early(attribute))
      must(nodes_.set_attribute, node, attribute.id, attribute.value.data());
  }
  if (overlaps) {
    static const Edges edges{driver().library};
    const Edge early;
    must(edges.add, graph_, &last_, &node, &early, std::size_t{1});
  }
  last_ = node;
}

}  // namespace sailfin::impl::cuda
