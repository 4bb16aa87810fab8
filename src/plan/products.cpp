#include "plan/products.hpp"

#include <cmath>
#include <map>
#include <set>

#include "ops/matmul.hpp"
#include "ops/matmul_as_convolution.hpp"
#include "ops/pointwise.hpp"
#include "ops/reshape.hpp"
#include "plan/lowering.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl {
namespace {

/// Not a linear layer, whose b is one matrix.
bool is_batched_product(const Operation& operation) {
  if (operation.spec().kind != SAILFIN_MATMUL) return false;
  const Tensor& b = operation.tensor(Matmul::right);
  return b.rank() > 2 && is_floating(b.type) && b.elements() > 0 && !operation.writes_nothing();
}

/// Infinite if no kernel takes it.
double modelled_microseconds(const Operation& anchor, const Device& device,
                             const PlanOptions& options) {
  const std::vector<Selection> all = list_kernels({anchor, device, options.allowances()}, options);
  return all.empty() ? std::numeric_limits<double>::infinity() : all[0].candidate.microseconds;
}

/// With a pass over each operand that must be scaled or copied first.
double microseconds_as_convolution(const Matmul& matmul, const Device& device,
                                   const PlanOptions& options) {
  const GpuInfo& gpu = device.gpu->info();
  const GpuRates& rates = rates_of(gpu);
  const auto pass = [&](const Tensor& tensor) {
    constexpr double launch = 1.5;
    return launch + 2 * static_cast<double>(tensor.elements() * size_of(tensor.type)) /
                        (rates.memory_bytes * rates.megahertz * gpu.multiprocessors);
  };
  double total = 0;
  Ports ports{matmul.ports().begin(), matmul.ports().begin() + std::ssize(matmul_spec.ports)};
  for (const Matmul::Port port : {Matmul::left, Matmul::right}) {
    if (!matmul.scale_of(port)) continue;
    Tensor scaled = matmul.tensor(port);
    total += pass(scaled);
    scaled.strides = row_major_strides(scaled.extents);
    ports[port] = scaled;
  }
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (std::optional<Tensor>& tensor = ports[port]) tensor->uid = static_cast<int64_t>(port);
  }
  const auto alone = std::make_shared<Graph>(
      std::vector{Operation::make(matmul_spec, Attributes{matmul_spec.attributes}, ports)},
      std::span<const int64_t>{});
  const auto converted = with_matmuls_as_convolutions(alone, {});
  const Lowered lowered{*converted, true, false};
  for (const Node& node : lowered.nodes) {
    if (node.operation->spec().kind == SAILFIN_CONVOLUTION_FPROP)
      return total + modelled_microseconds(*node.operation, device, options);
    total += pass(lowered.values[node.outputs.front()].tensor);
  }
  return total;
}

/// Lays out the virtual result of a product, or of functions of that, as the permutation that reads
/// it orders the axes. A reshape after that, as when attention's heads are joined, is then a view.
std::shared_ptr<const Graph> with_results_permuted(const Graph& graph) {
  std::set<int64_t> results;
  std::map<int64_t, Dims> strides;
  const auto is_result = [&](const std::optional<Tensor>& tensor) {
    return tensor && results.contains(tensor->uid);
  };
  for (const auto& operation : graph.operations()) {
    const OperationSpec* spec = &operation->spec();
    if (spec == &matmul_spec) results.insert(operation->tensor(Matmul::result).uid);
    if (spec == &pointwise_forward_spec && std::ranges::any_of(operation->ports(), is_result))
      results.insert(operation->tensor(Pointwise::result).uid);
    if (spec != &permutation_spec || !is_result(operation->ports()[Reshape::in])) continue;
    const Tensor& x = operation->tensor(Reshape::in);
    const Axes& axes = static_cast<const Permutation&>(*operation).axes;
    // The kernel's stores run along a row or a column.
    if (!graph.edges()[graph.edge_of(x)].is_virtual || axes.back() + 2 < axes.size()) continue;
    const Dims packed = row_major_strides(operation->tensor(Reshape::out).extents);
    Dims& wanted = strides[x.uid] = packed;
    for (std::size_t i = 0; i < axes.size(); ++i) wanted[axes[i]] = packed[i];
  }
  std::vector<std::shared_ptr<const Operation>> operations;
  for (const auto& operation : graph.operations()) {
    Ports ports = operation->ports();
    for (std::optional<Tensor>& tensor : ports) {
      if (tensor && strides.contains(tensor->uid)) tensor->strides = strides.at(tensor->uid);
    }
    operations.push_back(ports == operation->ports()
                             ? operation
                             : Operation::make(operation->spec(), operation->attributes(), ports));
  }
  return std::make_shared<Graph>(std::move(operations), graph.virtual_uids());
}

}  // namespace

std::shared_ptr<const Graph> with_weights_in_convolutions(std::shared_ptr<const Graph> graph,
                                                          std::span<const int64_t> constant_uids,
                                                          DeviceKind device) {
  std::set<int64_t> constants{constant_uids.begin(), constant_uids.end()};
  std::set<int64_t> kept;
  for (const auto& operation : graph->operations()) {
    const auto varies = [&](std::size_t port) {
      return operation->has(port) && !constants.contains(operation->tensor(port).uid);
    };
    if (device != DeviceKind::cpu && is_batched_product(*operation) && varies(Matmul::right))
      kept.insert(operation->tensor(Matmul::result).uid);
    bool is_constant = true;
    for (std::size_t port = 0; port < operation->ports().size(); ++port)
      is_constant &= operation->writes(port) || !varies(port);
    for (const std::optional<Tensor>& tensor : operation->ports()) {
      if (tensor && is_constant) constants.insert(tensor->uid);
    }
  }
  return with_matmuls_as_convolutions(std::move(graph), kept);
}

std::shared_ptr<const Graph> with_chosen_products(std::shared_ptr<const Graph> graph,
                                                  const Device& device,
                                                  const PlanOptions& options) {
  const auto is_batched = [](const auto& operation) { return is_batched_product(*operation); };
  if (!device.gpu || std::ranges::none_of(graph->operations(), is_batched))
    return with_matmuls_as_convolutions(std::move(graph), {});
  std::set<int64_t> kept;
  // Only lowering tells where the operands lie.
  const Lowered lowered{*graph, true, !options.unfused};
  for (const Node& node : lowered.nodes) {
    if (!is_batched_product(*node.operation)) continue;
    const auto& matmul = static_cast<const Matmul&>(*node.operation);
    const double own = modelled_microseconds(matmul, device, options);
    if (std::isfinite(own) && own < microseconds_as_convolution(matmul, device, options))
      kept.insert(matmul.tensor(Matmul::result).uid);
  }
  graph = with_matmuls_as_convolutions(std::move(graph), kept);
  return kept.empty() ? graph : with_results_permuted(*graph);
}

}  // namespace sailfin::impl
