#include "region.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>
#include <set>

#include "operators/operators.hpp"
#include "sailfin/folding.hpp"

namespace sailfin::onnx {
namespace {

constexpr std::size_t alignment = 16;
/// A shape or a bound is short. A longer input is refused by its node, which sees no values.
constexpr std::int64_t most_host_bytes = 4096;

bool is_aligned(const void* data) { return std::bit_cast<std::uintptr_t>(data) % alignment == 0; }

std::set<std::int64_t> input_uids(const Graph& graph) {
  std::set<std::int64_t> uids;
  for (const Tensor& input : graph.inputs()) uids.insert(input.uid());
  return uids;
}

}  // namespace

struct Region::Program {
  Plan plan;
  std::size_t workspace_bytes = plan.workspace_bytes();
  std::vector<std::pair<std::int64_t, std::size_t>> inputs{};  ///< A uid, and the call's input.
  std::vector<std::pair<std::int64_t, Dims>> outputs{};
  std::vector<Sources::Noise> noises{};
  std::vector<Binding> stored{};
  Store numbers{};
  std::shared_ptr<const Store> setup{};
};

Region::Region(Outline outline, Target& target) : outline_{std::move(outline)}, target_{target} {
  for (const Node& node : outline_.nodes) {
    if (node.type != "Dropout") continue;
    const auto seed = node.find<std::int64_t>("seed");
    generators_[&node].seed = seed ? static_cast<std::uint64_t>(*seed) : std::random_device{}();
  }
}

void Region::run(const Call& call) {
  Key key;
  for (std::size_t i = 0; i < outline_.inputs.size(); ++i) {
    if (!outline_.inputs[i].is_constant) key.varying.push_back(argument_of(call, i));
  }
  std::shared_ptr<const Program> program = find_program(call, key);

  std::vector<void*> outputs;
  outputs.reserve(program->outputs.size());
  for (const auto& [uid, extents] : program->outputs)
    outputs.push_back(call.allocate(outputs.size(), extents));
  key.outputs_are_aligned = std::ranges::all_of(outputs, is_aligned);
  if (!key.outputs_are_aligned) program = find_program(call, key);

  std::vector<Binding> bindings = program->stored;
  for (const auto& [uid, input] : program->inputs) bindings.emplace_back(uid, call.data(input));
  for (std::size_t i = 0; i < outputs.size(); ++i)
    bindings.emplace_back(program->outputs[i].first, outputs[i]);
  std::vector<Seed> seeds(program->noises.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    Generator& generator = generators_.at(program->noises[i].node);
    seeds[i] = {generator.seed, generator.calls++};
    bindings.emplace_back(program->noises[i].uid, &seeds[i]);
  }
  target_.run(program->plan, bindings, program->workspace_bytes);
}

Argument Region::argument_of(const Call& call, std::size_t input) const {
  Argument argument{outline_.inputs[input].type, call.extents(input), is_aligned(call.data(input))};
  if (!outline_.inputs[input].is_read_on_host) return argument;
  const std::int64_t bytes = count_of(argument.extents) * size_of(argument.type);
  argument.bytes.resize(static_cast<std::size_t>(std::min(bytes, most_host_bytes)));
  target_.copy_now(argument.bytes.data(), call.data(input), argument.bytes.size());
  return argument;
}

std::shared_ptr<const Region::Program> Region::find_program(const Call& call, const Key& key) {
  const auto find = [&]() -> std::shared_ptr<const Program> {
    const std::lock_guard lock{programs_mutex_};
    const auto found =
        std::ranges::find_if(programs_, [&](const auto& entry) { return entry.first == key; });
    if (found == programs_.end()) return nullptr;
    programs_.splice(programs_.begin(), programs_, found);
    return found->second;
  };
  if (auto known = find()) return known;

  // Runs of known shapes go on meanwhile.
  const std::lock_guard making{making_mutex_};
  if (auto known = find()) return known;
  auto made = make_program(call, key);
  const std::lock_guard lock{programs_mutex_};
  programs_.emplace_front(key, made);
  if (programs_.size() > most_programs) programs_.pop_back();
  return made;
}

std::shared_ptr<const Region::Program> Region::make_program(const Call& call, const Key& key) {
  for (std::size_t i = arguments_.size(); i < outline_.inputs.size(); ++i)
    arguments_.push_back(outline_.inputs[i].is_constant ? argument_of(call, i) : Argument{});
  for (std::size_t i = 0, next = 0; i < arguments_.size(); ++i) {
    if (!outline_.inputs[i].is_constant) arguments_[i] = key.varying[next++];
  }

  Builder builder{outline_.input_names, arguments_};
  for (const Node& node : outline_.nodes) builder.add(node, find_operator(node)->lower);
  std::vector<std::pair<std::int64_t, Dims>> outputs;
  for (const std::string& name : outline_.output_names) {
    const Tensor output = builder.finish(name, key.outputs_are_aligned);
    outputs.emplace_back(output.uid(), output.desc().extents);
  }

  const Sources& sources = builder.sources;
  const std::set<std::int64_t> used = input_uids(builder.graph);
  std::vector<Tensor> constants;
  for (const auto& [tensor, input] : sources.given) {
    if (outline_.inputs[input].is_constant && used.contains(tensor.uid()))
      constants.push_back(tensor);
  }
  const Folded folded = fold(builder.graph, constants, target_.handle.device().kind);

  Program program{.plan = folded.step.build(target_.handle, target_.options),
                  .outputs = std::move(outputs),
                  .noises = sources.noises,
                  .numbers = store_numbers(sources)};
  program.stored = program.numbers.bindings;
  if (folded.setup) {
    program.setup = run_setup(call, *folded.setup, sources);
    std::ranges::copy(program.setup->bindings, std::back_inserter(program.stored));
  }
  const std::set<std::int64_t> read = input_uids(folded.step);
  std::erase_if(program.stored, [&](const Binding& each) { return !read.contains(each.uid); });
  for (const auto& [tensor, input] : sources.given) {
    if (read.contains(tensor.uid())) program.inputs.emplace_back(tensor.uid(), input);
  }
  return std::make_shared<Program>(std::move(program));
}

std::shared_ptr<const Region::Store> Region::run_setup(const Call& call, const Graph& setup,
                                                       const Sources& sources) {
  std::string json = setup.json();
  if (const auto found = setups_.find(json); found != setups_.end()) {
    if (auto known = found->second.lock()) return known;
  }
  auto store = std::make_shared<Store>();
  for (const Tensor& output : setup.outputs()) {
    store->buffers.push_back(target_.allocate(output.desc().bytes()));
    store->bindings.emplace_back(output, store->buffers.back().data());
  }
  std::vector<Binding> bindings = store->bindings;
  const std::set<std::int64_t> read = input_uids(setup);
  for (const auto& [tensor, input] : sources.given) {
    if (read.contains(tensor.uid())) bindings.emplace_back(tensor, call.data(input));
  }
  const Plan plan = setup.build(target_.handle);
  target_.run(plan, bindings, plan.workspace_bytes());

  std::erase_if(setups_, [](const auto& entry) { return entry.second.expired(); });
  setups_.emplace(std::move(json), store);
  return store;
}

Region::Store Region::store_numbers(const Sources& sources) const {
  Store store;
  if (sources.numbers.empty()) return store;
  std::vector<std::byte> bytes(sources.numbers.size() * alignment);
  auto* base =
      static_cast<std::byte*>(store.buffers.emplace_back(target_.allocate(bytes.size())).data());
  for (std::size_t offset = 0; const auto& [tensor, value] : sources.numbers) {
    const auto narrow = static_cast<float>(value);
    if (tensor.desc().type == DType::f64) {
      std::memcpy(&bytes[offset], &value, sizeof value);
    } else {
      std::memcpy(&bytes[offset], &narrow, sizeof narrow);
    }
    store.bindings.emplace_back(tensor, base + offset);
    offset += alignment;
  }
  target_.copy_now(base, bytes.data(), bytes.size());
  return store;
}

}  // namespace sailfin::onnx
