#include "replay/trial.hpp"

#include "replay/inputs.hpp"

namespace sailfin::cli {

Trial::Trial(Handle handle, Stream stream, const Graph& graph, PlanOptions options,
             std::uint64_t seed)
    : handle_{std::move(handle)},
      stream_{stream},
      options_{std::move(options)},
      outline_{graph},
      inputs_{make_inputs(graph, outline_, seed)},
      initial_{values_for_device()},
      execution_{handle_, stream, graph, options_, initial_} {}

Values Trial::values_for_device() const {
  Values values = inputs_;
  for (const Step& step : outline_.steps()) {
    if (!step.has("w")) continue;
    const Uid w = step.ports.at("w");
    if (!outline_.is_packed(w) || !inputs_.contains(w)) continue;
    const Graph packing = outline_.packing_for(step);
    values[w] =
        Execution{handle_, stream_, packing, {}, inputs_}.results().at(packing.outputs()[0].uid());
  }
  return values;
}

Verdict Trial::verdict_on(Values seen, double tolerance) const {
  if (const std::set<Uid> deciding = find_deciding_tensors(outline_); !deciding.empty())
    seen.merge(
        Execution{handle_, stream_, outline_.exposing(deciding), options_, initial_}.results());
  return judge(outline_, inputs_, seen, {tolerance, options_.allow_tf32});
}

}  // namespace sailfin::cli
