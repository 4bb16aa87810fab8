#include "constants.hpp"

namespace sailfin::onnx {

Constants::Constants(const Outline& outline, Target& target)
    : target_{target}, is_weights_{find_weights(outline)} {}

void Constants::hold(std::size_t input, Memory memory, std::size_t bytes) {
  held_.emplace(input, Original{std::move(memory), bytes});
  target_.count_freed(bytes);
}

auto Constants::bind(const Program& program, Ort::KernelContext call)
    -> std::shared_ptr<const Bound> {
  auto bound = std::make_shared<Bound>();
  const auto add = [&](std::int64_t uid, const Memory& memory) {
    bound->bindings.emplace_back(uid, bound->memory.emplace_back(memory).get());
  };
  const std::lock_guard lock{mutex_};
  if (program.setup) {
    const auto is_made = [&](const auto& output) { return find(output.second) != nullptr; };
    if (!std::ranges::all_of(program.setup->outputs, is_made)) complete(program, call);
    for (const auto& [uid, recipe] : program.setup->outputs) add(uid, *find(recipe));
  }
  for (const auto& [uid, input] : program.inputs) {
    if (holds(input)) add(uid, original(input));
  }
  target_.reclaim();
  return bound;
}

const Memory* Constants::find(const std::string& recipe) const {
  if (const auto found = lasting_.find(recipe); found != lasting_.end()) return &found->second;
  for (const Results& results : recent_) {
    if (const auto found = results.find(recipe); found != results.end()) return &found->second;
  }
  return nullptr;
}

const Memory& Constants::original(std::size_t input) const {
  const std::optional<Memory>& memory = held_.at(input).memory;
  if (!memory) throw Error{Status::internal_error, "weights are needed in a second layout"};
  return *memory;
}

void Constants::complete(const Program& program, Ort::KernelContext call) {
  const Setup& setup = program.setup.value();
  Results results;
  std::set<std::int64_t> missing;
  for (const auto& [uid, recipe] : setup.outputs) {
    const Memory* known = find(recipe);
    known != nullptr ? void(results.emplace(recipe, *known)) : void(missing.insert(uid));
  }

  const Graph graph = setup.graph_for(missing);
  std::vector<Binding> bindings;
  for (const Tensor& tensor : graph.inputs()) {
    const std::size_t input = setup.inputs.at(tensor.uid());
    bindings.emplace_back(tensor,
                          holds(input) ? original(input).get() : memory_of(call.GetInput(input)));
  }
  std::vector<Memory> written;
  for (const Tensor& tensor : graph.outputs()) {
    bindings.emplace_back(tensor,
                          written.emplace_back(target_.allocate(tensor.desc().bytes())).get());
    results.emplace(setup.outputs.at(tensor.uid()), written.back());
  }
  const Plan plan = graph.build(target_.handle);
  target_.run(plan, bindings, {plan.workspace_bytes(), setup.has_indices});
  target_.wait();

  if (drop_originals(program, graph)) return lasting_.merge(results);
  recent_.push_front(std::move(results));
  if (recent_.size() > most_setups) recent_.pop_back();
}

bool Constants::drop_originals(const Program& program, const Graph& done) {
  bool has_dropped = false;
  for (const Tensor& read : done.inputs()) {
    const std::size_t input = program.setup.value().inputs.at(read.uid());
    if (!is_weights_[input] || !holds(input) ||
        std::ranges::count(std::views::values(program.inputs), input) > 0)
      continue;
    auto& [memory, bytes] = held_.at(input);
    if (!std::exchange(memory, std::nullopt)) continue;
    target_.count_freed(bytes);
    has_dropped = true;
  }
  return has_dropped;
}

}  // namespace sailfin::onnx
