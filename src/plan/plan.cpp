#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <memory_resource>

#include "plan/autotune.hpp"
#include "runtime/counters.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {
namespace {

constexpr std::size_t workspace_alignment = 16;
/// A run allocates nothing unless its graph has more tensors than this.
constexpr std::size_t tensors_on_stack = 2048;

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, Device device, PlanOptions options)
    : graph_{std::move(graph)},
      device_{std::move(device)},
      bindings_{*graph_},
      options_{std::move(options)} {
  if (bindings_.virtual_bytes() > options_.workspace_limit) {
    fail(Status::not_supported, "virtual tensors need {} bytes of workspace, and the limit is {}",
         bindings_.virtual_bytes(), options_.workspace_limit);
  }
  options_.workspace_limit -= bindings_.virtual_bytes();

  std::vector<Candidate> candidates;
  int64_t scratch_bytes = 0;
  for (const auto& operation : graph_->operations()) {
    if (operation->writes_nothing()) continue;
    const Problem problem{*operation, device_, options_.allowances()};
    auto [kernel, candidate, explanation] =
        options_.autotune ? autotune_kernel(problem, options_) : select_kernel(problem, options_);
    if (log_enabled() && !options_.dry_run)
      log_line(text("{} -> {}", operation->describe(), kernel.name));
    scratch_bytes = std::max(scratch_bytes, candidate.workspace_bytes);
    steps_.push_back({operation.get(), bindings_.add_step(*operation), {}, std::move(explanation)});
    kernels_.push_back(std::move(kernel));
    candidates.push_back(std::move(candidate));
  }
  workspace_bytes_ = bindings_.virtual_bytes() + scratch_bytes;
  if (!options_.dry_run) build_steps(candidates);
}

void Plan::build_steps(std::span<Candidate> candidates) {
  // One request for the whole graph, so that its kernels compile in parallel.
  std::vector<KernelRequest> requests;
  for (Candidate& candidate : candidates) {
    std::ranges::move(candidate.gpu_kernels, std::back_inserter(requests));
  }
  const auto loaded = requests.empty() ? std::vector<GpuKernel>{} : device_.gpu->load(requests);
  std::span remaining{loaded};
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const std::size_t count = candidates[i].gpu_kernels.size();
    steps_[i].executable = candidates[i].build(remaining.first(count));
    remaining = remaining.subspan(count);
  }
}

void Plan::run(std::span<const sailfin_binding> bindings, void* workspace,
               std::size_t workspace_bytes, void* stream) const {
  if (options_.dry_run) fail(Status::not_initialized, "this plan was made as a dry run");
  if (workspace_bytes_ > 0) {
    const std::size_t given = workspace == nullptr ? 0 : workspace_bytes;
    if (given < static_cast<std::size_t>(workspace_bytes_)) {
      reject("the workspace has {} bytes; the plan needs {}", given, workspace_bytes_);
    }
    if (!is_aligned(workspace, workspace_alignment)) {
      reject("the workspace at {} is not aligned to {} bytes", workspace, workspace_alignment);
    }
  }

  std::array<void*, tensors_on_stack> stack;
  std::pmr::monotonic_buffer_resource arena{static_cast<void*>(stack.data()), sizeof stack};
  std::pmr::vector<void*> addresses(graph_->edges().size(), nullptr, &arena);
  bindings_.resolve(bindings, workspace, addresses);
  for (const Step& step : steps_) check_step(step, addresses, stream);

  void* scratch =
      workspace_bytes_ > 0 ? static_cast<char*>(workspace) + bindings_.virtual_bytes() : nullptr;
  for (const Step& step : steps_) {
    std::array<void*, max_ports> ports{};
    for (std::size_t i = 0; i < step.edges.size(); ++i) {
      if (step.edges[i] != no_edge) ports[i] = addresses[step.edges[i]];
    }
    step.executable({std::span{ports}.first(step.edges.size()), scratch, stream});
  }
  counters::runs.fetch_add(1, std::memory_order_relaxed);
}

void Plan::check_step(const Step& step, std::span<void* const> addresses, void* stream) const {
  const Operation& operation = *step.operation;
  std::array<const void*, max_ports> readable{};
  for (std::size_t port = 0; port < step.edges.size(); ++port) {
    if (step.edges[port] == no_edge) continue;
    const Tensor& tensor = *graph_->edges()[step.edges[port]].tensor;
    if (device_.gpu && !tensor.on_host) continue;
    readable[port] = addresses[step.edges[port]];
    if (device_.gpu && operation.writes(port) && device_.gpu->is_capturing(stream)) {
      fail(Status::not_supported,
           "{} is on the host, where a replayed CUDA graph cannot update it: keep it on the device",
           tensor.describe());
    }
  }
  if (const auto check_data = operation.spec().check_data) check_data(operation, readable);
}

std::string Plan::explain() const {
  std::string lines;
  auto step = steps_.begin();
  for (const auto& operation : graph_->operations()) {
    if (operation->writes_nothing()) {
      lines += operation->describe() + "\n  no kernel: it is empty";
    } else if (const std::string& known = (step++)->explanation; !known.empty()) {
      lines += known;
    } else {
      lines += explain_selection({*operation, device_, options_.allowances()}, options_);
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace sailfin::impl
