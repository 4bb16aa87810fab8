// What every family of convolution kernels shares.
#include <algorithm>

#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

/// To start a kernel and drain it.
constexpr double launch_cycles = 3500;

/// No family is likely to do much better than this. Kernels come nearer to the rate of memory than
/// to that of the best units.
double near_floor_cycles(const Steps& steps, ConvTask task) {
  if (!take_best_units(steps.gpu, task).empty()) task.units = Units::scalar;
  const double memory =
      steps.memory_cycles(task.moved_bytes() + task.weights.elements() * size_of(task.type()));
  return 2.5 * launch_cycles +
         std::max(1.8 * memory,
                  2.5 * steps.product_cycles(task.products(), task.type(), task.units));
}

/// Also reports the variants that the family chose among.
Offer offer_variant(const Problem& problem, ConvFamily family, std::string_view variant,
                    std::vector<std::string>& variants) {
  ConvTask task{problem.as<Convolution>()};
  if (task.batch() == 0 && family != add_general) return refuse("the batch is empty");
  task.allows_tf32 = problem.allowed.tf32;
  std::optional<Operand> bias_gradient;
  if (task.is(ConvDirection::wgrad) && family != add_skinny) std::swap(bias_gradient, task.bias);

  Steps steps{problem.device.gpu->info(), task};
  steps.workspace_limit = problem.allowed.workspace_bytes;
  steps.cycles_to_beat = problem.allowed.microseconds * steps.rates.megahertz - launch_cycles;
  if (steps.cannot_win(steps.memory_cycles(task.y.elements() * size_of(task.type()))))
    return refuse(too_slow);
  steps.lists_variants = problem.allowed.every_variant;
  steps.may_defer = problem.allowed.kernel_prefix.empty() && !problem.allowed.every_variant;
  if (const Chain* after = problem.after) {
    if (task.accumulate || after->compute != DType::f32) return refuse("it takes only f32 chains");
    BoundChain bound = chain_after(problem);
    if (only_takes_moments(*after)) task.result().address = bound.addresses[0];
    steps.after = {std::move(bound), task.result()};
  }
  if (const Refusal refusal = family(steps, task, variant); !refusal.empty())
    return refuse(refusal);
  if (steps.after && !steps.has_run_chain) return refuse("it cannot run this chain");
  if (bias_gradient) add_bias_gradient(steps, task, *bias_gradient);
  int64_t most_workspace = 64'000'000;
  for (const Operand& tensor : {task.x, task.weights, task.y})
    most_workspace += tensor.elements() * size_of(tensor.type);
  if (steps.recipe.workspace_bytes > most_workspace && family != add_general) {
    return refuse("its workspace would be more than the three tensors and 64 MB");
  }
  Guarantees guarantees = widened_guarantees(task.type());
  guarantees.tf32 = steps.rounds_to_tf32;
  variants = std::move(steps.variants);
  const double cycles =
      steps.cycles + launch_cycles * static_cast<double>(steps.recipe.launches.size());
  Offer offer = offer_recipe(std::move(steps.recipe), problem, guarantees);
  for (Candidate& candidate : offer.candidates) {
    candidate.microseconds = cycles / steps.rates.megahertz;
    candidate.is_near_floor = cycles < near_floor_cycles(steps, task);
  }
  return offer;
}

}  // namespace

Offer offer_convolution(const Problem& problem, ConvFamily family) {
  const std::string_view wanted = problem.allowed.kernel_prefix;
  const std::size_t bracket = wanted.find('<');
  std::vector<std::string> variants;
  Offer offer = offer_variant(problem, family,
                              bracket == wanted.npos ? "" : wanted.substr(bracket + 1), variants);
  if (!problem.allowed.every_variant || offer.candidates.empty()) return offer;
  for (const std::string& variant : std::vector{variants}) {
    if (variant == offer.candidates.front().variant) continue;
    std::ranges::move(offer_variant(problem, family, variant + ">", variants).candidates,
                      std::back_inserter(offer.candidates));
  }
  return offer;
}

}  // namespace sailfin::impl::gpu
