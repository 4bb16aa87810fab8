#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>

#include "ops/graph_json.hpp"
#include "ops/quantization.hpp"
#include "plan/autotune.hpp"
#include "plan/casts.hpp"
#include "plan/host_bytes.hpp"
#include "plan/other_sizes.hpp"
#include "runtime/counters.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {
namespace {

constexpr std::size_t workspace_alignment = 16;
/// A run allocates nothing unless its graph has more tensors than this.
constexpr std::size_t tensors_on_stack = 2048;

std::vector<std::vector<Use>> list_uses(std::span<const Stage> stages, const Graph& graph,
                                        const Lowered& lowered) {
  std::vector<std::vector<Use>> uses;
  uses.reserve(stages.size());
  for (const Stage& stage : stages) uses.push_back(uses_of(stage, graph, lowered));
  return uses;
}

bool is_empty(const Stage& stage) {
  return stage.anchor != nullptr && stage.anchor->operation->writes_nothing();
}

/// The operations that its chains do some of.
std::string describe_chains(const Stage& stage, std::string_view between = "\n  with ") {
  std::string line;
  const auto add = [&](const BuiltChain& built) {
    for (const Operation* operation : built.operations)
      line += text("{}{}", line.empty() ? "" : between, operation->describe());
  };
  if (stage.before) add(*stage.before);
  if (stage.chain) add(*stage.chain);
  for (const BuiltCast& each : stage.casts) add(each.built);
  return line;
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, Device device, PlanOptions options)
    : graph_{std::move(graph)},
      device_{std::move(device)},
      options_{std::move(options)},
      lowered_{*graph_, runs_chains(device_, options_), !options_.unfused, !device_.gpu},
      stages_{cut()},
      uses_{list_uses(stages_, *graph_, lowered_)},
      bindings_{*graph_, lowered_, uses_} {
  if (log_has_graphs() && !options_.dry_run) log_plainly(to_json(*graph_, JsonStyle::one_line));
  if (bindings_.virtual_bytes() > options_.workspace_limit) {
    fail(Status::not_supported, "virtual tensors need {} bytes of workspace, and the limit is {}",
         bindings_.virtual_bytes(), options_.workspace_limit);
  }
  options_.workspace_limit -= bindings_.virtual_bytes();

  std::vector<Candidate> candidates;
  workspace_bytes_ = bindings_.virtual_bytes();
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    const Stage& stage = stages_[i];
    if (is_empty(stage)) continue;
    auto [kernel, candidate, explanation] = select(stage);
    if (log_enabled() && !options_.dry_run) {
      log_line(text("{} -> {}",
                    stage.anchor != nullptr ? stage.anchor->operation->describe()
                                            : describe_chains(stage, ", with "),
                    kernel.name));
    }
    const int64_t offset = bindings_.scratch_offset(i);
    workspace_bytes_ = std::max(workspace_bytes_, offset + candidate.workspace_bytes);
    steps_.push_back({&stage, uses_[i], offset, {}, std::move(explanation)});
    kernels_.push_back(std::move(kernel));
    std::ranges::move(candidate.gpu_kernels, std::back_inserter(unloaded_));
    candidates.push_back(std::move(candidate));
  }
  if (!options_.dry_run) build_steps(candidates);
}

std::vector<Stage> Plan::cut() const {
  for (const auto& operation : graph_->operations()) {
    if (device_.gpu && is_quantized(*operation))
      fail(Status::not_supported, "only the CPU takes integers in {}", operation->describe());
  }
  std::vector<Stage> stages = partition(lowered_, !options_.unfused, [this](const Stage& stage) {
    if (stage.anchor == nullptr && stage.chain) {
      const Engine native = device_.gpu ? Engine::gpu : Engine::cpu;
      return find_engine(native).takes_rows(stage.chain->chain, device_);
    }
    return takes_chain(problem_of(stage), options_);
  });
  if (!batches_casts(device_, options_)) return stages;
  return batch_casts(std::move(stages), *graph_, lowered_);
}

Problem Plan::problem_of(const Stage& stage) const {
  return {*stage.anchor->operation, device_, options_.allowances(),
          stage.chain ? &stage.chain->chain : nullptr,
          stage.before ? &stage.before->chain : nullptr};
}

Selection Plan::select(const Stage& stage) const {
  if (!stage.casts.empty()) {
    std::vector<Cast> casts(stage.casts.size());
    std::ranges::transform(stage.casts, casts.begin(), &BuiltCast::cast);
    return select_casts(casts, device_);
  }
  if (stage.anchor == nullptr && stage.chain)
    return select_chain(stage.chain->chain, device_, options_);
  return options_.autotune ? autotune_kernel(problem_of(stage), options_)
                           : select_kernel(problem_of(stage), options_);
}

void Plan::build_steps(std::span<Candidate> candidates) {
  // One request for the whole graph, so that its kernels compile in parallel.
  const std::vector<KernelRequest> requests = std::exchange(unloaded_, {});
  if (!requests.empty()) prepare_other_sizes(graph_, device_, options_, requests);
  const auto loaded = requests.empty() ? std::vector<GpuKernel>{} : device_.gpu->load(requests);
  std::span remaining{loaded};
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const std::size_t count = candidates[i].gpu_kernels.size();
    steps_[i].executable = candidates[i].build(remaining.first(count));
    executable_bytes_ += candidates[i].host_bytes;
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

  std::array<void*, 2 * tensors_on_stack> stack;
  std::pmr::monotonic_buffer_resource arena{static_cast<void*>(stack.data()), sizeof stack};
  std::pmr::vector<void*> addresses(graph_->edges().size(), nullptr, &arena);
  std::pmr::vector<std::size_t> room(addresses.size(), &arena);
  bindings_.resolve(bindings, addresses, room);
  for (const Step& step : steps_) check_step(step, addresses, stream);
  if (device_.gpu) device_.gpu->bad_indices().report_if_found(stream);

  for (const Step& step : steps_) {
    std::array<void*, max_stage_ports> ports;
    std::ranges::transform(step.uses, ports.begin(), [&](const Use& use) {
      return bindings_.address_of(use, addresses, workspace);
    });
    void* scratch =
        workspace_bytes_ > 0 ? static_cast<char*>(workspace) + step.scratch_offset : nullptr;
    step.executable({std::span{ports}.first(step.uses.size()), scratch, stream});
  }
  counters::runs.fetch_add(1, std::memory_order_relaxed);
}

void Plan::check_step(const Step& step, std::span<void* const> addresses, void* stream) const {
  if (step.stage->anchor == nullptr) return;
  const Operation& operation = *step.stage->anchor->operation;
  std::array<const void*, max_ports> readable{};
  for (std::size_t port = 0; port < operation.ports().size(); ++port) {
    const Use& use = step.uses[port];
    if (use.value == no_value) continue;
    const Tensor& tensor = operation.tensor(port);
    if (device_.gpu && !tensor.on_host) continue;
    if (bindings_.is_given(use.value))
      readable[port] = bindings_.address_of(use, addresses, nullptr);
    if (device_.gpu && operation.writes(port) && device_.gpu->is_capturing(stream)) {
      fail(Status::not_supported,
           "{} is on the host, where a replayed CUDA graph cannot update it: keep it on the device",
           tensor.describe());
    }
  }
  if (const auto check_data = operation.spec().check_data) check_data(operation, readable);
}

std::size_t Plan::host_bytes() const {
  std::size_t bytes = sizeof *this + executable_bytes_ + impl::host_bytes(*graph_) +
                      impl::host_bytes(lowered_) + impl::host_bytes(stages_) +
                      impl::host_bytes(steps_) + impl::host_bytes(kernels_) +
                      lowered_.values.size() * sizeof(Lifetime) + stages_.size() * sizeof(int64_t);
  for (const Stage& stage : stages_) bytes += impl::host_bytes(stage);
  for (const std::vector<Use>& uses : uses_) bytes += impl::host_bytes(uses);
  for (const Step& step : steps_) bytes += step.explanation.size();
  return bytes;
}

std::string Plan::explain() const {
  std::string lines;
  std::size_t step = 0;
  for (const Stage& stage : stages_) {
    if (is_empty(stage)) {
      lines += stage.anchor->operation->describe() + "\n  no kernel: it is empty\n";
      continue;
    }
    const std::string& known = steps_[step].explanation;
    if (stage.anchor == nullptr) {
      lines += text("{}\n  took {}", describe_chains(stage), kernels_[step].name);
    } else {
      lines += known.empty() ? explain_selection(problem_of(stage), options_) : known;
      if (stage.chain || stage.before) lines += "\n  with " + describe_chains(stage);
    }
    ++step;
    lines += '\n';
  }
  return lines;
}

}  // namespace sailfin::impl
