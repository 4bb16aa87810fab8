#include "replay/outline.hpp"

#include <set>

#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

const Json& catalogued(const std::string& kind) {
  static const Json operations = Json::parse(catalogue()).at("operations");
  return operations.at(kind);
}

Step make_step(const std::string& kind, const Json& attributes, const Json& ports) {
  return Step{Json{{"kind", kind}, {"attributes", attributes}, {"tensors", ports}}};
}

}  // namespace

Step::Step(const Json& operation)
    : kind{operation.at("kind")},
      attributes(operation.value("attributes", Json::object())),
      is_anchor{catalogued(kind).at("anchor")},
      gradient_of{catalogued(kind).value("gradient_of", "")} {
  for (const bool is_output : {false, true}) {
    const Json& known = catalogued(kind).at(is_output ? "outputs" : "inputs");
    for (const auto& [name, uid] : operation.at("tensors").items()) {
      if (known.contains(name)) ports.push_back({name, uid, known[name].at("role"), is_output});
    }
  }
}

const Port* Step::find(std::string_view port) const {
  const auto found = std::ranges::find(ports, port, &Port::name);
  return found == ports.end() ? nullptr : &*found;
}

Outline::Outline(const Graph& graph) : json_(Json::parse(graph.json())) {
  for (const Json& tensor : json_.at("tensors")) {
    const Uid uid = tensor.at("uid");
    const auto& names = detail::type_names;
    const auto type =
        std::ranges::find(names, tensor.at("type").get<std::string>()) - names.begin();
    const TensorDesc desc{static_cast<DType>(type), tensor.at("extents"), tensor.at("strides")};
    tensors_[uid] = tensor;
    descs_[uid] = is_packed(uid) ? TensorDesc::channels_first(desc.type, desc.extents) : desc;
  }
  for (const Json& operation : json_.at("operations")) steps_.emplace_back(operation);
  free_uid_ = tensors_.rbegin()->first + 1;
}

const Port* Outline::largest_image_in(const Step& step) const {
  const Port* largest = nullptr;
  const auto size = [&](const Port& port) {
    return std::pair{desc(port.uid).elements(), desc(port.uid).extents.size()};
  };
  for (const Port& port : step.ports) {
    if (!port.is_output && port.role == "image" &&
        (largest == nullptr || size(port) > size(*largest)))
      largest = &port;
  }
  return largest;
}

Json Outline::plain_tensor(Uid uid) const {
  if (!tensors_.contains(uid)) return {{"uid", uid}};
  Json plain = tensors_.at(uid);
  plain.erase("virtual");
  if (plain.erase("opaque_layout") != 0) plain.erase("strides");
  return plain;
}

Graph Outline::exposed() const {
  Json json = json_;
  for (Json& tensor : json["tensors"]) tensor.erase("virtual");
  return Graph::from_json(json.dump());
}

Graph Outline::graph_of(const Step& step, const auto& describe) const {
  Json json{{"format", json_.at("format")}, {"version", json_.at("version")}};
  Json operation{{"kind", step.kind}, {"attributes", step.attributes}};
  std::set<Uid> listed;
  for (const Port& port : step.ports) {
    operation["tensors"][port.name] = port.uid;
    if (listed.insert(port.uid).second) json["tensors"].push_back(describe(port));
  }
  json["operations"].push_back(operation);
  return Graph::from_json(json.dump());
}

Graph Outline::alone(const Step& step) const {
  const auto plain = [&](const Port& port) { return plain_tensor(port.uid); };
  const Uid result = step.ports.back().uid;
  if (!tensors_.contains(result) || !is_packed(result)) return graph_of(step, plain);
  return graph_of(make_step("pointwise_forward", {{"function", "cast"}},
                            {{"x", step.ports.front().uid}, {"y", result}}),
                  plain);
}

Graph Outline::inferred(const Step& step, const Shapes& inputs) const {
  const Port* image = largest_image_in(step);
  return graph_of(step, [&](const Port& port) {
    if (port.is_output) return Json{{"uid", port.uid}};
    Json tensor = plain_tensor(port.uid);
    if (inputs.contains(port.uid)) {
      tensor["extents"] = inputs.at(port.uid);
      tensor.erase("strides");
    }
    // Their gradient may be wider than they are.
    if (port.role == "weights" && image != nullptr) tensor["type"] = name(desc(image->uid).type);
    return tensor;
  });
}

std::optional<Step> Outline::forward_of(const Step& step) const try {
  if (step.gradient_of.empty()) return std::nullopt;
  Json ports;
  for (const auto& [name, spec] : catalogued(step.gradient_of).at("inputs").items()) {
    const Port* port = step.find(name) != nullptr ? step.find(name) : step.find("d" + name);
    // Values for each channel may mean something else there, and decide no shape.
    if (port != nullptr && (spec.at("required") || port->role != "channels"))
      ports[name] = port->uid;
  }
  for (const auto& [name, spec] : catalogued(step.gradient_of).at("outputs").items()) {
    if (const Port* port = step.find(name); port != nullptr || spec.at("required"))
      ports[name] = port != nullptr ? port->uid : free_uid_ + std::ssize(ports);
  }
  Step forward = make_step(step.gradient_of, step.attributes, ports);
  forward.attributes.erase("accumulate");
  static_cast<void>(inferred(forward, {}));
  return forward;
} catch (const Error&) {
  return std::nullopt;
}

Graph Outline::packing_for(const Step& step, Uid weights) const {
  const Json attributes{{"direction", step.gradient_of.empty() ? "fprop" : "dgrad"},
                        {"groups", step.attributes.value("groups", 1)}};
  return alone(make_step("weight_packing", attributes, {{"w", weights}, {"packed", free_uid_}}));
}

}  // namespace sailfin::cli
