#include "replay/execution.hpp"

namespace sailfin::cli {

std::int64_t origin_of(const TensorDesc& desc) {
  if (desc.opaque || desc.elements() == 0) return 0;
  std::int64_t below = 0;
  for (std::size_t axis = 0; axis < desc.extents.size(); ++axis)
    below -= (desc.extents[axis] - 1) * std::min<std::int64_t>(desc.strides[axis], 0);
  return below;
}

Execution::Execution(const Handle& handle, Stream stream, const Graph& graph,
                     const PlanOptions& options, const Values& initial)
    : handle_{handle},
      stream_{stream},
      plan_{graph.build(handle, options)},
      workspace_{handle, plan_.workspace_bytes()} {
  fill(workspace_.data(), Bytes(workspace_.bytes(), std::byte{poison_byte}));
  for (const Tensor& tensor : graph.inputs()) bind(tensor, initial);
  for (const Tensor& tensor : graph.outputs()) bind(tensor, initial);
}

void Execution::fill(void* data, const Bytes& values) const {
  handle_.copy(data, values.data(), values.size(), stream_);
  handle_.synchronize(stream_);
}

void Execution::bind(const Tensor& tensor, const Values& initial) {
  const TensorDesc desc = tensor.desc();
  const auto alignment = static_cast<std::size_t>(desc.alignment);
  Buffer buffer{desc.on_host ? Handle{} : handle_, desc.bytes() + 2 * alignment};
  // No better aligned than was promised, so that a kernel which assumes more is found out.
  const auto below = static_cast<std::size_t>(origin_of(desc) * size_of(desc.type));
  const std::size_t skip =
      (alignment - reinterpret_cast<std::uintptr_t>(buffer.data()) - below) % (2 * alignment);
  const std::span used{static_cast<std::byte*>(buffer.data()) + skip, desc.bytes()};
  bindings_.emplace_back(tensor, used.data() + below);
  memory_.emplace(tensor.uid(), Memory{std::move(buffer), used, desc.on_host});

  const auto given = initial.find(tensor.uid());
  if (given == initial.end()) {
    fill(used.data(), Bytes(used.size(), std::byte{poison_byte}));
  } else if (desc.on_host) {
    std::ranges::copy(given->second, used.begin());
  } else {
    fill(used.data(), given->second);
  }
}

Values Execution::results() const {
  run();
  Values values;
  for (const auto& [uid, memory] : memory_) {
    Bytes& bytes = values[uid] = Bytes(memory.used.size());
    if (memory.on_host) {
      std::ranges::copy(memory.used, bytes.begin());
    } else if (!bytes.empty()) {
      handle_.copy(bytes.data(), memory.used.data(), bytes.size(), stream_);
    }
  }
  handle_.synchronize(stream_);
  return values;
}

Values run_reference(const Graph& graph, const Values& initial) {
  return Execution{Handle{}, nullptr, graph, {.engine = Engine::reference}, initial}.results();
}

}  // namespace sailfin::cli
