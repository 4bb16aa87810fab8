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

/// The counts keep different lists of arguments from giving one key.
void append(std::string& key, const Argument& argument) {
  const Dims& extents = argument.extents;
  const std::array counts{extents.size(), argument.bytes.size(), std::size_t{argument.is_aligned}};
  key.append(reinterpret_cast<const char*>(counts.data()), sizeof counts);
  key.append(reinterpret_cast<const char*>(extents.data()), std::span{extents}.size_bytes());
  key += argument.bytes;
}

/// How much of an input the graph may depend on.
std::size_t host_bytes(const Outline::Input& input, const Dims& extents) {
  if (!input.is_read_on_host) return 0;
  const std::int64_t bytes = count_of(extents) * size_of(input.type);
  return static_cast<std::size_t>(input.is_read_whole ? bytes : std::min(bytes, most_host_bytes));
}

}  // namespace

Region::Region(Outline outline, Target& target)
    : outline_{std::move(outline)},
      target_{target},
      constants_{outline_, target},
      arguments_(outline_.inputs.size()) {
  for (std::size_t i = 0; i < outline_.nodes.size(); ++i) {
    if (!draws_noise(outline_.nodes[i])) continue;
    const auto seed = outline_.nodes[i].find<std::int64_t>("seed");
    generators_[i].seed = seed ? static_cast<std::uint64_t>(*seed) : std::random_device{}();
  }
}

void Region::hold(std::size_t input, Ort::ConstValue value, Memory copy) {
  Argument& argument = arguments_[input] = {value.GetTensorTypeAndShapeInfo().GetShape()};
  if (const std::size_t bytes = host_bytes(outline_.inputs[input], argument.extents); bytes > 0)
    argument.bytes.assign(static_cast<const char*>(memory_of(value)), bytes);
  constants_.hold(input, std::move(copy), value.GetTensorSizeInBytes());
}

void Region::naming_block(const auto& work) const try { work(); } catch (const Error& error) {
  throw Error{error.status(), fmt::format("the block that starts at {}, with tensors named as in "
                                          "the first block like it: {}",
                                          outline_.nodes.front().label(), error.what())};
}

void Region::run(Ort::KernelContext call) {
  target_.in_order(call.GetGPUComputeStream(), [&] { run_in_order(call); });
}

void Region::run_in_order(Ort::KernelContext call) {
  Prepared prepared = prepare(call, true);
  std::vector<void*> outputs(outline_.output_names.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outline_.output_names[i].empty())
      outputs[i] = memory_of(call.GetOutput(i, prepared.program->outputs[i].shape));
  }
  if (!std::ranges::all_of(outputs, is_aligned)) prepared = prepare(call, false);

  const Program& program = *prepared.program;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const auto& known = program.outputs[i].literal)
      target_.handle.copy(outputs[i], program.address_of(*known), known->bytes, target_.stream);
  }
  if (!program.plan) return;
  std::vector<Binding> bindings = prepared.constants->bindings;
  for (const auto& [uid, input] : program.inputs) {
    if (!constants_.holds(input)) bindings.emplace_back(uid, memory_of(call.GetInput(input)));
  }
  for (const auto& [uid, literal] : program.literals)
    bindings.emplace_back(uid, program.address_of(literal));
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
  naming_block([&] { target_.run(*program.plan, bindings, program.needs); });
}

Argument Region::argument_of(Ort::KernelContext call, std::size_t input) const {
  const Ort::ConstValue value = call.GetInput(input);
  const void* data = memory_of(value);
  Argument argument{value.GetTensorTypeAndShapeInfo().GetShape(), is_aligned(data)};
  if (!outline_.inputs[input].is_read_on_host) return argument;
  argument.bytes.resize(host_bytes(outline_.inputs[input], argument.extents));
  target_.copy_now(argument.bytes.data(), data, argument.bytes.size());
  return argument;
}

Region::Prepared Region::prepare(Ort::KernelContext call, bool outputs_are_aligned) {
  std::vector<std::pair<std::size_t, Argument>> varying;
  std::string key = outputs_are_aligned ? "aligned" : "unaligned";
  for (std::size_t i = 0; i < outline_.inputs.size(); ++i) {
    if (!outline_.inputs[i].is_constant)
      append(key, varying.emplace_back(i, argument_of(call, i)).second);
  }
  {
    const std::lock_guard lock{latest_mutex_};
    if (key == latest_key_) return latest_;
    if (kind_.empty()) read_constants(call);
  }

  Prepared prepared{target_.programs.find(kind_ + key).value_or(nullptr), nullptr};
  if (!prepared.program) {
    // Runs of known shapes go on meanwhile, and one that waited may find its own made.
    const std::lock_guard lock{planning_mutex_};
    prepared.program = target_.programs.find(kind_ + key).value_or(nullptr);
    if (!prepared.program) {
      for (auto& [i, argument] : varying) arguments_[i] = std::move(argument);
      prepared.program =
          std::make_shared<const Program>(outline_, arguments_, outputs_are_aligned, target_);
      target_.programs.insert(kind_ + key, prepared.program, prepared.program->bytes());
    }
  }
  naming_block([&] { prepared.constants = constants_.bind(*prepared.program, call); });
  const std::lock_guard lock{latest_mutex_};
  latest_key_ = std::move(key);
  return latest_ = prepared;
}

void Region::read_constants(Ort::KernelContext call) {
  std::string signature = outline_.signature();
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (!outline_.inputs[i].is_constant || outline_.inputs[i].name.empty()) continue;
    if (!constants_.holds(i)) arguments_[i] = argument_of(call, i);
    append(signature, arguments_[i]);
  }
  kind_ = std::to_string(target_.kind_of(std::move(signature)));
}

}  // namespace sailfin::onnx
