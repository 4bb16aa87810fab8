#include "replay/outline.hpp"

#include <nlohmann/json.hpp>

namespace sailfin::cli {

using Json = nlohmann::json;

Outline::Outline(const Graph& graph) : json_{std::make_shared<Json>(Json::parse(graph.json()))} {
  for (const Json& each : json_->at("tensors")) places_.emplace(each.at("uid"), places_.size());
  for (const Json& operation : json_->at("operations")) {
    Step step{steps_.size(), operation.at("kind"), operation.at("tensors"), {}};
    const Json attributes = operation.value("attributes", Json::object());
    for (const auto& [name, value] : attributes.items())
      step.attributes[name] = value.is_string() ? value.get<std::string>() : value.dump();
    steps_.push_back(std::move(step));
  }
}

const Json& Outline::tensor(Uid uid) const { return json_->at("tensors").at(places_.at(uid)); }

bool Outline::is_packed(Uid uid) const { return tensor(uid).contains("opaque_layout"); }

bool Outline::is_virtual(Uid uid) const { return tensor(uid).contains("virtual"); }

Json Outline::plain_tensor(Uid uid) const {
  Json plain = tensor(uid);
  plain.erase("virtual");
  if (plain.erase("opaque_layout") != 0) plain.erase("strides");
  return plain;
}

TensorDesc Outline::desc(Uid uid) const {
  const Json& given = tensor(uid);
  const auto& names = detail::type_names;
  const auto type = std::ranges::find(names, given.at("type").get<std::string>()) - names.begin();
  const TensorDesc desc{static_cast<DType>(type), given.at("extents"), given.at("strides")};
  return is_packed(uid) ? TensorDesc::channels_first(desc.type, desc.extents) : desc;
}

Graph Outline::exposing(const std::set<Uid>& uids) const {
  Json json = *json_;
  for (const Uid uid : uids) json["tensors"][places_.at(uid)].erase("virtual");
  return Graph::from_json(json.dump());
}

Graph Outline::graph_of(const Json& operation) const {
  Json json{{"format", json_->at("format")}, {"version", json_->at("version")}};
  json["operations"].push_back(operation);
  std::set<Uid> uids;
  for (const Json& uid : operation.at("tensors")) uids.insert(uid.get<Uid>());
  for (const Uid uid : uids)
    json["tensors"].push_back(places_.contains(uid) ? plain_tensor(uid) : Json{{"uid", uid}});
  return Graph::from_json(json.dump());
}

Graph Outline::alone(const Step& step) const {
  if (step.kind != "weight_packing") return graph_of(json_->at("operations").at(step.number));
  return graph_of({{"kind", "pointwise_forward"},
                   {"attributes", {{"function", "cast"}}},
                   {"tensors", {{"x", step.ports.at("w")}, {"y", step.ports.at("packed")}}}});
}

Graph Outline::forward_of(const Step& step) const {
  Json operation = json_->at("operations").at(step.number);
  operation["kind"] = step.has("samples") ? "fractional_pooling_forward" : "pooling_forward";
  Json& ports = operation["tensors"];
  ports.emplace("x", step.ports.at("dx"));
  ports.emplace("y", free_uid());
  ports.erase("dx");
  ports.erase("dy");
  return graph_of(operation);
}

Graph Outline::packing_for(const Step& step) const {
  const Json& convolution = json_->at("operations").at(step.number);
  return graph_of(
      {{"kind", "weight_packing"},
       {"attributes",
        {{"direction", step.has("dx") ? "dgrad" : "fprop"},
         {"groups", convolution.value("attributes", Json::object()).value("groups", 1)}}},
       {"tensors", {{"w", step.ports.at("w")}, {"packed", free_uid()}}}});
}

}  // namespace sailfin::cli
