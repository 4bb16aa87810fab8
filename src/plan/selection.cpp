#include "plan/selection.hpp"

#include <limits>
#include <utility>

#include "plan/vendor_time.hpp"

namespace sailfin::impl {
namespace {

const EngineSpec& engine_for(const Device& device, Engine wanted) {
  const bool on_gpu = device.kind != DeviceKind::cpu;
  const Engine native = on_gpu ? Engine::gpu : Engine::cpu;
  const EngineSpec& engine = find_engine(wanted == Engine::automatic ? native : wanted);
  if (engine.runs_on_gpu != on_gpu ||
      (engine.id == Engine::cudnn && device.kind != DeviceKind::cuda)) {
    fail(Status::not_supported, "the {} engine does not run on a {} handle", name(engine.id),
         name(device.kind));
  }
  return engine;
}

std::string kernel_name(const Family& family, const Candidate& candidate) {
  if (candidate.variant.empty()) return std::string{family.name};
  return text("{}<{}>", family.name, candidate.variant);
}

Offer ask(const Family& family, const Problem& problem) {
  if (!family.reads_packed_weights && problem.anchor.reads_opaque_layout()) {
    return refuse("it does not read packed weights");
  }
  if (!family.takes_chain && problem.is_chained()) return refuse("it takes no chain");
  return family.offer(problem);
}

/// Why the options rule a candidate out; empty if they do not.
std::string objection(const std::string& name, const Candidate& candidate,
                      const PlanOptions& options) {
  if (!name.starts_with(options.kernel_prefix)) {
    return text("its name does not start with {:?}", options.kernel_prefix);
  }
  if (candidate.guarantees.tf32 && !options.allow_tf32) return "TF32 is not allowed";
  if (candidate.workspace_bytes > options.workspace_limit) {
    return text("it needs {} bytes of workspace, and the limit is {}", candidate.workspace_bytes,
                options.workspace_limit);
  }
  return {};
}

/// What a later candidate must beat. A model is not exact, and each family that a layer uses at
/// some size costs compiles, so a near tie goes to the earlier one, and above all to the first.
double microseconds_to_beat(const Candidate& leader, bool is_first) {
  if (leader.is_near_floor) return 0;
  return is_first ? (leader.microseconds - 5) / 1.25 : leader.microseconds / 1.1;
}

bool ends_search(const Candidate& best) { return best.microseconds == 0 || best.is_near_floor; }

/// The best first.
std::vector<Selection> ranked_kernels(Problem problem, const PlanOptions& options, bool wants_all) {
  const EngineSpec& engine = engine_for(problem.device, options.engine);
  const double vendor = engine.id == Engine::gpu ? vendor_microseconds(problem) : 0;
  std::vector<Selection> found;
  double to_beat = std::numeric_limits<double>::infinity();
  for (const Family& family : engine.families) {
    if (family.operation != problem.anchor.spec().kind) continue;
    if (!wants_all && !found.empty() && ends_search(found[0].candidate)) break;
    if (!wants_all) problem.allowed.microseconds = to_beat;
    for (Offer offer = ask(family, problem); Candidate & candidate : offer.candidates) {
      std::string name = kernel_name(family, candidate);
      if (!objection(name, candidate, options).empty()) continue;
      found.push_back({{engine.id, std::move(name), engine.architecture(problem.device),
                        candidate.guarantees, candidate.microseconds, vendor},
                       std::move(candidate)});
      if (found.back().candidate.microseconds >= to_beat) continue;
      if (found.size() > 1) std::swap(found[0], found.back());
      to_beat = microseconds_to_beat(found[0].candidate, found.size() == 1);
    }
  }
  return found;
}

Selection chain_selection(const EngineSpec& engine, const Device& device, Candidate candidate) {
  return {{engine.id, text("chain<{}>", candidate.variant), engine.architecture(device),
           candidate.guarantees},
          std::move(candidate)};
}

}  // namespace

Selection select_kernel(const Problem& problem, const PlanOptions& options) {
  std::vector<Selection> found = ranked_kernels(problem, options, false);
  if (!found.empty()) return std::move(found.front());
  fail(Status::not_supported, "the {} engine has no kernel for {}",
       name(engine_for(problem.device, options.engine).id), explain_selection(problem, options));
}

bool takes_chain(const Problem& problem, const PlanOptions& options) {
  const auto family_for = [&](const Problem& each) {
    const std::vector<Selection> found = ranked_kernels(each, options, false);
    return found.empty() ? "" : found[0].kernel.name.substr(0, found[0].kernel.name.find('<'));
  };
  const std::string family = family_for(problem);
  return !family.empty() && family == family_for({problem.anchor, problem.device, problem.allowed});
}

bool runs_chains(const Device& device, const PlanOptions& options) {
  return engine_for(device, options.engine).id != Engine::reference;
}

Selection select_chain(const Chain& chain, const Device& device, const PlanOptions& options) {
  const EngineSpec& engine = engine_for(device, Engine::automatic);
  Selection selection = chain_selection(engine, device, engine.run_chain(chain, device));
  if (selection.candidate.workspace_bytes > options.workspace_limit) {
    fail(Status::not_supported, "{} needs {} bytes of workspace, and the limit leaves {}",
         selection.kernel.name, selection.candidate.workspace_bytes, options.workspace_limit);
  }
  return selection;
}

bool batches_casts(const Device& device, const PlanOptions& options) {
  return !options.unfused && engine_for(device, Engine::automatic).run_casts != nullptr;
}

Selection select_casts(std::span<const Cast> casts, const Device& device) {
  const EngineSpec& engine = engine_for(device, Engine::automatic);
  return chain_selection(engine, device, engine.run_casts(casts, device));
}

std::vector<Selection> list_kernels(const Problem& problem, const PlanOptions& options) {
  return ranked_kernels(problem, options, true);
}

std::string explain_selection(const Problem& problem, const PlanOptions& options) {
  std::string lines = problem.anchor.describe();
  const std::vector<Selection> ranked = ranked_kernels(problem, options, false);
  for (const Family& family : engine_for(problem.device, options.engine).families) {
    if (family.operation != problem.anchor.spec().kind) continue;
    const Offer offer = ask(family, problem);
    if (offer.candidates.empty()) lines += text("\n  refused {}: {}", family.name, offer.refusal);
    for (const Candidate& candidate : offer.candidates) {
      const std::string name = kernel_name(family, candidate);
      const double time = candidate.microseconds;
      if (const std::string why = objection(name, candidate, options); !why.empty()) {
        lines += text("\n  refused {}: {}", name, why);
      } else if (const bool won = name == ranked.front().kernel.name; time > 0) {
        lines += text("\n  {} {}: modelled at {:.1f} us", won ? "took" : "passed over", name, time);
      } else {
        lines += won ? text("\n  took {}: it is the first that fits", name)
                     : text("\n  passed over {}: it ranks lower", name);
      }
    }
  }
  if (!ranked.empty() && ranked.front().kernel.vendor_microseconds > 0) {
    lines += text("\n  the vendor's library is modelled at {:.1f} us",
                  ranked.front().kernel.vendor_microseconds);
  }
  return lines;
}

}  // namespace sailfin::impl
