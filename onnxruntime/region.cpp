#include "region.hpp"

#include <algorithm>
#include <bit>
#include <random>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

/// A shape or a bound is short. A longer input is cut here, and refused by its node.
constexpr std::int64_t most_host_bytes = 4096;

bool is_aligned(const void* data) { return std::bit_cast<std::uintptr_t>(data) % alignment == 0; }

}  // namespace

Region::Region(Outline outline, Planners& planners)
    : outline_{std::make_shared<const Outline>(std::move(outline))},
      planners_{planners},
      target_{planners.target} {
  for (std::size_t i = 0; i < outline_->nodes.size(); ++i) {
    has_indices_ |= outline_->nodes[i].type == "MaxUnpool";
    if (outline_->nodes[i].type != "Dropout") continue;
    const auto seed = outline_->nodes[i].find<std::int64_t>("seed");
    generators_[i].seed = seed ? static_cast<std::uint64_t>(*seed) : std::random_device{}();
  }
}

void Region::run(const Call& call) {
  target_.in_order(call.stream(), [&] { run_in_order(call); });
}

void Region::run_in_order(const Call& call) {
  std::vector<Argument> varying;
  for (std::size_t i = 0; i < outline_->inputs.size(); ++i) {
    if (!outline_->inputs[i].is_constant) varying.push_back(argument_of(call, i));
  }
  Key key{std::move(varying)};
  Prepared prepared = prepare(call, key);

  std::vector<void*> outputs;
  outputs.reserve(prepared.program->outputs.size());
  for (const auto& [uid, shape] : prepared.program->outputs) {
    const std::size_t i = outputs.size();
    outputs.push_back(outline_->output_names[i].empty() ? nullptr : call.allocate(i, shape));
  }
  key.outputs_are_aligned = std::ranges::all_of(outputs, is_aligned);
  if (!key.outputs_are_aligned) prepared = prepare(call, key);

  const Program& program = *prepared.program;
  if (!program.plan) return;
  std::vector<Binding> bindings = program.numbers.bindings;
  for (std::size_t i = 0; i < program.folded.size(); ++i)
    bindings.emplace_back(program.folded[i], (*prepared.constants)[i].data());
  for (const auto& [uid, input] : program.inputs) bindings.emplace_back(uid, call.data(input));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const auto& uid = program.outputs[i].uid) bindings.emplace_back(*uid, outputs[i]);
  }
  std::vector<Seed> seeds(program.seeds.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    const auto [uid, node] = program.seeds[i];
    Generator& generator = generators_.at(node);
    seeds[i] = {generator.seed, generator.calls++};
    bindings.emplace_back(uid, &seeds[i]);
  }
  launch(*program.plan, bindings, program.workspace_bytes);
}

void Region::launch(const Plan& plan, std::span<const Binding> bindings,
                    std::size_t workspace_bytes) try {
  target_.run(plan, bindings, workspace_bytes, has_indices_);
} catch (const Error& error) {
  throw Error{error.status(), fmt::format("the block that starts at {}, with tensors named as in "
                                          "the first block like it: {}",
                                          outline_->nodes.front().label(), error.what())};
}

Argument Region::argument_of(const Call& call, std::size_t input) const {
  Argument argument{outline_->inputs[input].type, call.extents(input),
                    is_aligned(call.data(input))};
  if (!outline_->inputs[input].is_read_on_host) return argument;
  const std::int64_t bytes = count_of(argument.extents) * size_of(argument.type);
  argument.bytes.resize(static_cast<std::size_t>(std::min(bytes, most_host_bytes)));
  target_.copy_now(argument.bytes.data(), call.data(input), argument.bytes.size());
  return argument;
}

std::vector<Argument> Region::constant_arguments(const Call& call) const {
  std::vector<Argument> arguments(outline_->inputs.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (outline_->inputs[i].is_constant && !outline_->input_names[i].empty())
      arguments[i] = argument_of(call, i);
  }
  return arguments;
}

Region::Prepared Region::prepare(const Call& call, const Key& key) {
  {
    const std::lock_guard lock{latest_mutex_};
    if (latest_.program && latest_.program->key == key) return latest_;
  }
  Prepared prepared{program_for(call, key), nullptr};
  if (prepared.program->setup) prepared.constants = constants_for(call, prepared.program->setup);
  const std::lock_guard lock{latest_mutex_};
  return latest_ = prepared;
}

std::shared_ptr<const Program> Region::program_for(const Call& call, const Key& key) {
  if (planner_ == nullptr) planner_ = &planners_.find(outline_, constant_arguments(call));
  Planner& planner = *planner_;
  try {
    return planner.program_for(key, planners_.programs);
  } catch (const Error&) {
    if (&planner.outline() == outline_.get()) throw;
    // That error names another region's nodes.
    ProgramCache none;
    return Planner{outline_, constant_arguments(call), target_}.program_for(key, none);
  }
}

auto Region::constants_for(const Call& call, const std::shared_ptr<const Setup>& setup)
    -> std::shared_ptr<const Constants> {
  const std::lock_guard lock{constants_mutex_};
  for (const auto& [known, constants] : constants_) {
    if (known == setup) return constants;
  }
  auto made = std::make_shared<Constants>();
  std::vector<Binding> bindings;
  for (const Tensor& output : setup->graph.outputs()) {
    made->push_back(target_.allocate(output.desc().bytes()));
    bindings.emplace_back(output, made->back().data());
  }
  for (const auto& [uid, input] : setup->inputs) bindings.emplace_back(uid, call.data(input));
  const Plan plan = setup->graph.build(target_.handle);
  launch(plan, bindings, plan.workspace_bytes());
  constants_.emplace_front(setup, made);
  if (constants_.size() > most_setups) constants_.pop_back();
  return made;
}

}  // namespace sailfin::onnx
