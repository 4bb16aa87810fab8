#include "cudnn/served_graph.hpp"

#include <nlohmann/json.hpp>

namespace sailfin::dropin::cudnn {
namespace {

using Json = nlohmann::json;

constexpr std::string_view plan_format = "sailfin cuDNN plan";
constexpr int plan_version = 1;

/// Of an operand, only the alignment is used.
void draw_served(Sketch& sketch, const std::string& json, const bool& allows_tf32, const Dims& uids,
                 const std::vector<Operand>& operands) {
  Json graph = Json::parse(json);
  for (std::size_t i = 0; i < uids.size(); ++i) {
    sketch.ports.push_back({uids[i], operands[i].slot});
    for (Json& tensor : graph.at("tensors")) {
      if (tensor.at("uid") == uids[i] && !tensor.value("on_host", false))
        tensor["alignment"] = operands[i].desc.alignment;
    }
  }
  sketch.graph = Graph::from_json(graph.dump());
  sketch.allows_tf32 = allows_tf32;
}

}  // namespace

Problem ServedGraph::problem(bool allows_tf32, std::span<void* const> pointers) const {
  Dims uids(ports.size());
  std::vector<Operand> operands(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    uids[i] = ports[i].uid;
    if (!pointers.empty()) operands[i].data = pointers[i];
  }
  return Problem{draw_served, json, allows_tf32 || widens, std::move(uids), std::move(operands)};
}

bool SavedPlan::is_in(std::string_view json) {
  return json.find(plan_format) != std::string_view::npos;
}

std::string SavedPlan::to_json() const {
  Json ports = Json::array();
  for (const auto& [programs_uid, uid] : graph.ports) ports.push_back({programs_uid, uid});
  return Json{{"format", plan_format}, {"version", plan_version},
              {"tf32", allows_tf32},   {"widens", graph.widens},
              {"ports", ports},        {"graph", Json::parse(graph.json)}}
      .dump();
}

SavedPlan SavedPlan::from_json(std::string_view json) {
  try {
    const Json saved = Json::parse(json.substr(0, json.find('\0')));
    if (saved.at("format") != plan_format || saved.at("version") != plan_version)
      leave("the plan is not of version {} of sailfin's format", plan_version);
    ServedGraph graph{Graph::from_json(saved.at("graph").dump()).json(), {}, saved.at("widens")};
    for (const Json& port : saved.at("ports")) graph.ports.push_back({port.at(0), port.at(1)});
    return {std::move(graph), saved.at("tf32")};
  } catch (const Json::exception& error) {
    reject("the plan's JSON cannot be read: {}", error.what());
  }
}

}  // namespace sailfin::dropin::cudnn
