#include "replays.hpp"

#include <atomic>
#include <bit>

#include "runtime/log.hpp"

namespace sailfin::onnx {

std::optional<Replayable> Replayable::of(const Graph& graph, const Plan& plan) {
  static std::atomic<std::uint64_t> count{0};
  // A graph would repeat the value that it was made with, such as a dropout's seed.
  const auto is_on_host = [](const Tensor& input) { return input.desc().on_host; };
  if (std::ranges::any_of(graph.inputs(), is_on_host)) return std::nullopt;
  const std::size_t kernels = plan.kernels().size();
  return kernels > 1 ? std::optional{Replayable{count++, kernels}} : std::nullopt;
}

bool Replays::launch(Cuda& cuda, const Plan& plan, Replayable replayable,
                     std::span<const Binding> bindings, Workspace workspace) const {
  const std::array head{replayable.serial, std::bit_cast<std::uint64_t>(workspace.data)};
  std::string key{reinterpret_cast<const char*>(head.data()), sizeof head};
  key.append(reinterpret_cast<const char*>(bindings.data()), bindings.size_bytes());
  const std::shared_ptr<Entry> entry = entries_.find(key).value_or(nullptr);
  if (!entry) {
    entries_.insert(key, std::make_shared<Entry>(), replayable.kernels * kernel_bytes);
    return false;
  }

  const std::lock_guard lock{entry->mutex};
  // The driver may lack the memory. Each try comes twice as late.
  if (!entry->graph && std::has_single_bit(++entry->repeats)) {
    try {
      entry->graph = cuda.graph_of(plan, bindings, workspace);
    } catch (const Error& error) {
      impl::log_line(std::string{"a run is launched without a CUDA graph: "} + error.what());
    }
  }
  if (entry->graph) cuda.launch(entry->graph);
  return entry->graph != nullptr;
}

}  // namespace sailfin::onnx
