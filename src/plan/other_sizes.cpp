#include "plan/other_sizes.hpp"

#include <algorithm>

#include "ops/resizable_graph.hpp"
#include "plan/next_layers.hpp"
#include "plan/plan.hpp"
#include "runtime/background.hpp"
#include "runtime/jit_gpu.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl {
namespace {

/// A graph is tried at as many sizes as keep the operations planned within this.
constexpr std::size_t most_operations_planned = 16384;
constexpr std::size_t most_sizes = 1024;
/// Guesses at the next layers are for a machine with cores to spare.
constexpr int fewest_threads_to_guess = 7;
constexpr std::size_t guessed_sizes = 32;

/// The same for a layer at any size.
std::size_t identity_of(const Graph& graph, const Gpu& gpu, const PlanOptions& options) {
  std::size_t hash = std::hash<std::string>{}(gpu.info().name + options.kernel_prefix);
  const auto add = [&](auto value) { hash = hash * 1'000'003 + static_cast<std::size_t>(value); };
  add(options.allow_tf32);
  add(options.allow_nondeterminism);
  add(options.unfused);
  for (const auto& operation : graph.operations()) {
    add(operation->spec().kind);
    for (const AttributeSpec& each : operation->spec().attributes) {
      // Other numbers, such as a resize's output, may change with the size.
      const bool counts = each.form == ValueForm::flag || each.form == ValueForm::choice ||
                          each.id == SAILFIN_WINDOW_EXTENTS || each.id == SAILFIN_WINDOW_STRIDES ||
                          each.id == SAILFIN_WINDOW_DILATIONS;
      const Dims* values = counts ? operation->attributes().dims(each.id) : nullptr;
      for (const int64_t value : values != nullptr ? *values : Dims{0}) add(value);
    }
    for (std::size_t port = 0; port < operation->ports().size(); ++port) {
      if (!operation->has(port)) continue;
      const Tensor& tensor = operation->tensor(port);
      const bool are_weights = operation->spec().ports[port].role == PortRole::weights;
      add(port);
      add(tensor.type);
      add(tensor.alignment);
      for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
        add(are_weights || axis == 1 ? tensor.extents[axis] : 0);
        add(tensor.strides[axis] == 1);
      }
    }
  }
  return hash;
}

/// Each kernel is worth `weight` for each graph that needs it.
void queue_kernels(std::size_t count, const auto& graph_at, double weight, const Device& target,
                   const PlanOptions& options, Jit& jit) {
  KernelMap<double> shares;
  for (std::size_t i = 0; i < count; ++i) {
    try {
      const Plan plan{graph_at(i), target, options};
      for (const KernelRequest& request : plan.unloaded_kernels()) shares[request] += weight;
    } catch (const Error&) {
      continue;  // Nobody can run that size.
    }
  }
  for (const auto& [request, share] : shares)
    jit.compile_in_background(request, target.gpu->info().architecture, share);
}

void queue_other_sizes(const std::shared_ptr<const Graph>& graph, const Device& target,
                       const PlanOptions& options, Jit& jit) {
  const std::size_t count =
      std::min(most_sizes, most_operations_planned / graph->operations().size());
  if (count == 0) return;
  const ResizableGraph resizable{graph};
  const auto at = [&](std::size_t seed) {
    Sizes sizes = Sizes::likely(seed);
    return resizable.at(sizes);
  };
  queue_kernels(count, at, 1 / static_cast<double>(count), target, options, jit);
}

/// At this size first, so that those start at once. All the guesses together are worth less than
/// one size of a layer that the program has.
void queue_next_layers(const std::shared_ptr<const Graph>& graph, const Device& target,
                       const PlanOptions& options, Jit& jit) {
  const auto queue = [&](const Graph& first, double share) {
    const auto layers = next_layers(*lone_convolution(first));
    const double weight = share / static_cast<double>(2 * most_sizes * (layers.size() + 1));
    queue_kernels(
        layers.size(), [&](std::size_t i) { return layers[i]; }, weight, target, options, jit);
  };
  queue(*graph, 1);
  const ResizableGraph resizable{graph};
  for (std::size_t seed = 0; seed < guessed_sizes; ++seed) {
    try {
      Sizes sizes = Sizes::likely(seed);
      queue(*resizable.at(sizes), 1.0 / guessed_sizes);
    } catch (const Error&) {
      continue;
    }
  }
}

}  // namespace

void prepare_other_sizes(const std::shared_ptr<const Graph>& graph, const Device& device,
                         const PlanOptions& options, std::span<const KernelRequest> own) {
  auto* const gpu = dynamic_cast<JitGpu*>(device.gpu.get());
  // Autotuning compiles every candidate anyway.
  if (gpu == nullptr || !gpu->is_present() || options.autotune || options.engine == Engine::cudnn)
    return;
  Background& background = Background::get();
  if (!background.is_on()) return;
  const auto lacking = std::ranges::find_if(own, [&](auto& each) { return !gpu->has(each); });
  if (lacking != own.end()) gpu->jit().load_compiler();
  if (!gpu->jit().has_compiler()) return;

  std::size_t key = identity_of(*graph, *gpu, options);
  // A size that was not foreseen has neighbours that were not either.
  if (lacking != own.end() && background.knows(key)) key ^= RequestHash{}(*lacking);
  if (background.knows(key)) return;
  PlanOptions dry = options;
  dry.dry_run = true;
  // On a target, planning cannot reach the device.
  const Device target{.kind = device.kind, .gpu = open_target(gpu->info())};
  const auto add = [&](std::size_t job, auto queue) {
    background.add(job, std::numeric_limits<double>::infinity(),
                   [=, &jit = gpu->jit()](CompilerProcess&) { queue(graph, target, dry, jit); });
  };
  add(key, queue_other_sizes);
  const Convolution* layer = lone_convolution(*graph);
  if (layer == nullptr || lacking == own.end() ||
      background.most_threads() < fewest_threads_to_guess)
    return;
  // One guess serves every network of a sort.
  const Tensor& y = layer->y();
  add(std::hash<std::string>{}(text("{} {} {} {} {} {}", gpu->info().name, layer->spec().name,
                                    name(y.type), y.rank(), y.strides[1] == 1, options.allow_tf32)),
      queue_next_layers);
}

}  // namespace sailfin::impl
