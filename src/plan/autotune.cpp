#include "plan/autotune.hpp"

#include <algorithm>

#include "engines/chain.hpp"
#include "engines/cudnn/engine.hpp"
#include "plan/trial.hpp"
#include "runtime/cuda/cudnn.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {
namespace {

constexpr std::string_view format_line = "sailfin tuning 1";

/// All that shapes its code and its traffic. The values of its constants do neither.
std::string describe(const Chain& chain) {
  std::string line = text("{} in {}", chain.variant(), name(chain.compute));
  for (const Tensor& each : chain.operands) {
    line += text(" {}{}/{}/{}", name(each.type), list_text(each.extents), list_text(each.strides),
                 each.alignment);
  }
  for (const Instruction& each : chain.instructions) {
    line += text(" {}:{}:{}:{}{}", static_cast<int>(each.math), each.slot, name(each.type),
                 traits(each.formula.function).name, each.formula.is_gradient ? "'" : "");
    for (const std::size_t argument : each.arguments) line += text(",{}", argument);
  }
  for (const auto* sinks : {&chain.stores, &chain.reductions}) {
    for (const Chain::Sink& each : *sinks) line += text(" {}>{}", each.instruction, each.operand);
  }
  return line;
}

/// Every line of a record but the last, which names the winner.
std::string heading(const Problem& problem, const PlanOptions& options) {
  const Operation& operation = problem.anchor;
  std::string what = operation.describe();
  const std::string label =
      text(" name={:?}", operation.attributes().string(SAILFIN_OPERATION_NAME));
  if (const std::size_t at = what.find(label); at != std::string::npos)
    what.erase(at, label.size());
  what += " alignments";
  for (const auto& tensor : operation.ports()) what += tensor ? text(" {}", tensor->alignment) : "";
  if (problem.before != nullptr) what += " prologue " + describe(*problem.before);
  if (problem.after != nullptr) what += " epilogue " + describe(*problem.after);

  const GpuInfo& gpu = problem.device.gpu->info();
  const bool with_cudnn = options.engine != Engine::gpu && cuda::cudnn_absence().empty();
  return text(
      "{}\n{}, {}, {} multiprocessors\nsailfin {}, cuDNN {}\n{}\nengine={} kernel={:?} "
      "workspace={} tf32={} nondeterminism={}\n",
      format_line, gpu.name, gpu.architecture, gpu.multiprocessors, SAILFIN_VERSION_TEXT,
      with_cudnn ? cudnn::library_version() : "none", what, name(options.engine),
      options.kernel_prefix, options.workspace_limit, options.allow_tf32,
      options.allow_nondeterminism);
}

std::string winner_line(const KernelInfo& kernel) {
  return text("{} {}\n", name(kernel.engine), kernel.name);
}

/// A cuDNN that loads but does not work should fail only the plans that ask for it.
bool is_dispensable(Engine engine, Engine wanted, const Error& error) {
  if (engine != Engine::cudnn || wanted != Engine::automatic) return false;
  log_line(text("autotuning goes on without cuDNN: {}", error.what()));
  return true;
}

std::vector<Selection> candidates_for(const Problem& problem, PlanOptions options,
                                      bool every_variant) {
  std::vector<Selection> all;
  const Engine wanted = options.engine;
  const bool is_nvidia = problem.device.kind == DeviceKind::cuda;
  for (const Engine engine : {Engine::gpu, Engine::cudnn}) {
    if (wanted == Engine::automatic ? engine == Engine::cudnn && !is_nvidia : wanted != engine)
      continue;
    options.engine = engine;
    Problem asked = problem;
    asked.allowed = options.allowances();
    asked.allowed.every_variant = every_variant;
    try {
      std::ranges::move(list_kernels(asked, options), std::back_inserter(all));
    } catch (const Error& error) {
      if (!is_dispensable(engine, wanted, error)) throw;
    }
  }
  return all;
}

std::optional<Selection> recall(const Problem& problem, PlanOptions options,
                                std::string_view line) {
  const std::size_t space = line.find(' ');
  if (space == line.npos || !line.ends_with('\n')) return std::nullopt;
  options.kernel_prefix = line.substr(space + 1, line.size() - space - 2);
  for (Selection& each : candidates_for(problem, options, false)) {
    if (winner_line(each.kernel) != line) continue;
    each.explanation = text("{}\n  took {}: a tuning record names it", problem.anchor.describe(),
                            each.kernel.name);
    return std::move(each);
  }
  return std::nullopt;
}

Selection fastest(const Problem& problem, Engine wanted, std::vector<Selection> all) {
  std::vector<KernelRequest> requests;
  int64_t workspace = 0;
  for (const Selection& each : all) {
    std::ranges::copy(each.candidate.gpu_kernels, std::back_inserter(requests));
    workspace = std::max(workspace, each.candidate.workspace_bytes);
  }
  Gpu& gpu = *problem.device.gpu;
  gpu.load(requests);  // In parallel.
  const Trial trial{problem, workspace};

  std::vector<double> times;
  for (const Selection& each : all) {
    // Building uses a candidate up, and the plan will want the winner's.
    Candidate copy = each.candidate;
    try {
      times.push_back(trial.microseconds(copy.build(gpu.load(copy.gpu_kernels))));
    } catch (const Error& error) {
      if (!is_dispensable(each.kernel.engine, wanted, error)) throw;
      times.push_back(std::numeric_limits<double>::infinity());
    }
  }
  const auto best = static_cast<std::size_t>(std::ranges::min_element(times) - times.begin());
  std::string lines = problem.anchor.describe();
  for (std::size_t i = 0; i < all.size(); ++i) {
    lines += text("\n  {} {}: {:.1f} us", i == best ? "took" : "passed over", all[i].kernel.name,
                  times[i]);
  }
  all[best].explanation = std::move(lines);
  return std::move(all[best]);
}

}  // namespace

Selection autotune_kernel(const Problem& problem, const PlanOptions& options,
                          const KernelCache& records) {
  if (!problem.device.gpu) return select_kernel(problem, options);
  const std::string lines = heading(problem, options);
  if (const auto record = records.find_tuning(lines); record && record->starts_with(lines)) {
    if (auto known = recall(problem, options, std::string_view{*record}.substr(lines.size())))
      return std::move(*known);
  }
  if (options.dry_run) return select_kernel(problem, options);
  if (problem.device.gpu->is_capturing(nullptr))
    fail(Status::not_supported, "autotuning cannot run while a CUDA graph is captured");

  std::vector<Selection> all = candidates_for(problem, options, true);
  if (all.size() < 2) return all.empty() ? select_kernel(problem, options) : std::move(all.front());
  Selection winner = fastest(problem, options.engine, std::move(all));
  records.store_tuning(lines, lines + winner_line(winner.kernel));
  return winner;
}

}  // namespace sailfin::impl
