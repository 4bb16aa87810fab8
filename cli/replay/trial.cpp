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
    for (const Port& port : step.ports) {
      if (!outline_.is_packed(port.uid) || !inputs_.contains(port.uid)) continue;
      const Graph packing = outline_.packing_for(step, port.uid);
      values[port.uid] = Execution{handle_, stream_, packing, {}, inputs_}.results().at(
          packing.outputs()[0].uid());
    }
  }
  return values;
}

Verdict Trial::verdict_on(Values seen, double tolerance) const {
  // No tolerance covers what a last bit can decide: a maximum, a branch, or the sign under a root.
  // So the reference goes on from the device's virtual tensors too.
  if (seen.size() < outline_.json().at("tensors").size())
    seen.merge(Execution{handle_, stream_, outline_.exposed(), options_, initial_}.results());
  return judge(outline_, inputs_, seen, {tolerance, options_.allow_tf32});
}

}  // namespace sailfin::cli
