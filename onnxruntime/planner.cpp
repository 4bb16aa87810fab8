#include "planner.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "operators/operators.hpp"
#include "sailfin/folding.hpp"

namespace sailfin::onnx {
namespace {

std::set<std::int64_t> input_uids(const Graph& graph) {
  std::set<std::int64_t> uids;
  for (const Tensor& input : graph.inputs()) uids.insert(input.uid());
  return uids;
}

InputUids given_among(const std::set<std::int64_t>& uids, const Sources& sources) {
  InputUids inputs;
  for (const auto& [tensor, input] : sources.given) {
    if (uids.contains(tensor.uid())) inputs.emplace_back(tensor.uid(), input);
  }
  return inputs;
}

Store store_numbers(const Sources& sources, const Target& target) {
  Store store;
  if (sources.numbers.empty()) return store;
  std::vector<std::byte> bytes(sources.numbers.size() * alignment);
  auto* base =
      static_cast<std::byte*>(store.buffers.emplace_back(target.allocate(bytes.size())).data());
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
  target.copy_now(base, bytes.data(), bytes.size());
  return store;
}

/// The graph's JSON, with uids counted from 0. They shift when a shape adds or drops an operation.
std::string canonical_text(const Graph& graph) {
  const std::string whole = graph.json();
  const std::string_view json = whole;
  std::string text;
  std::map<std::string_view, std::size_t> numbers;
  bool is_in_ports = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const std::string_view before = json.substr(0, i);
    is_in_ports = before.ends_with(R"("tensors":{)") || (is_in_ports && json[i] != '}');
    if (before.ends_with(is_in_ports ? ":" : R"("uid":)")) {
      const std::string_view uid = json.substr(i, json.find_first_of(",}", i) - i);
      text += std::to_string(numbers.emplace(uid, numbers.size()).first->second);
      i += uid.size() - 1;
    } else {
      text += json[i];
    }
  }
  return text;
}

}  // namespace

std::shared_ptr<const Program> Planner::program_for(const Key& key, ProgramCache& cache) {
  if (auto known = cache.find(*this, key)) return known;
  // Runs of known shapes go on meanwhile.
  const std::lock_guard lock{mutex_};
  if (auto known = cache.find(*this, key)) return known;
  auto made = std::make_shared<const Program>(make_program(key));
  cache.add(*this, made);
  return made;
}

Program Planner::make_program(const Key& key) {
  const Outline& outline = *outline_;
  for (std::size_t i = 0, next = 0; i < arguments_.size(); ++i) {
    if (!outline.inputs[i].is_constant) arguments_[i] = key.varying[next++];
  }

  Builder builder{outline.input_names, arguments_};
  for (const Node& node : outline.nodes) builder.add(node, find_operator(node)->lower);
  Program program{key, {}};
  for (const std::string& name : outline.output_names)
    program.outputs.push_back(name.empty() ? Result{}
                                           : builder.finish(name, key.outputs_are_aligned));
  if (std::ranges::none_of(program.outputs,
                           [](const Result& each) { return each.uid.has_value(); }))
    return program;

  const Sources& sources = builder.sources;
  const std::set<std::int64_t> used = input_uids(builder.graph);
  std::vector<Tensor> constants;
  for (const auto& [tensor, input] : sources.given) {
    if (outline.inputs[input].is_constant && used.contains(tensor.uid()))
      constants.push_back(tensor);
  }
  const Folded folded = fold(builder.graph, constants, target_.handle.device().kind);

  // Folding gives out again the uids of inputs that no operation reads.
  std::set<std::int64_t> read = input_uids(folded.step);
  std::erase_if(read, [&](std::int64_t uid) { return !used.contains(uid); });
  program.workspace_bytes =
      program.plan.emplace(folded.step.build(target_.handle, target_.options)).workspace_bytes();
  program.inputs = given_among(read, sources);
  program.numbers = store_numbers(sources, target_);
  if (folded.setup) {
    program.setup = setup_for(*folded.setup, sources);
    for (const Tensor& output : folded.setup->outputs()) program.folded.push_back(output.uid());
  }
  std::erase_if(program.numbers.bindings,
                [&](const Binding& each) { return !read.contains(each.uid); });
  for (const auto& [uid, node] : sources.noises) {
    if (read.contains(uid))
      program.seeds.emplace_back(uid, static_cast<std::size_t>(node - outline.nodes.data()));
  }
  return program;
}

std::shared_ptr<const Setup> Planner::setup_for(const Graph& graph, const Sources& sources) {
  std::string text = canonical_text(graph);
  if (const auto found = setups_.find(text); found != setups_.end()) {
    if (auto known = found->second.lock()) return known;
  }
  auto made = std::make_shared<const Setup>(Setup{graph, given_among(input_uids(graph), sources)});
  std::erase_if(setups_, [](const auto& entry) { return entry.second.expired(); });
  setups_.insert_or_assign(std::move(text), made);
  return made;
}

Planner& Planners::find(const std::shared_ptr<const Outline>& outline,
                        const std::vector<Argument>& arguments) {
  std::string signature = outline->signature();
  for (const auto& [type, extents, is_aligned, bytes] : arguments) {
    signature += fmt::format("{} {} {} {}\n", name(type), extents, is_aligned, bytes.size());
    signature += bytes;
  }
  const std::lock_guard lock{mutex_};
  return planners_.try_emplace(std::move(signature), outline, arguments, target).first->second;
}

}  // namespace sailfin::onnx
