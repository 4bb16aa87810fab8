#include "ops/catalogue.hpp"

#include <nlohmann/json.hpp>

#include "ops/operations.hpp"

namespace sailfin::impl {

// NOLINTBEGIN(modernize-avoid-c-arrays)
NLOHMANN_JSON_SERIALIZE_ENUM(PortRole, {{PortRole::image, "image"},
                                        {PortRole::indices, "indices"},
                                        {PortRole::weights, "weights"},
                                        {PortRole::channels, "channels"},
                                        {PortRole::noise, "noise"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ValueForm, {{ValueForm::flag, "flag"},
                                         {ValueForm::integer, "integer"},
                                         {ValueForm::choice, "choice"},
                                         {ValueForm::dims, "integers"},
                                         {ValueForm::real, "real"},
                                         {ValueForm::reals, "reals"},
                                         {ValueForm::text, "text"}})
// NOLINTEND(modernize-avoid-c-arrays)

namespace {

using Json = nlohmann::ordered_json;

Json catalogue_entry(const OperationTraits& operation) {
  Json json{{"id", operation.spec->kind}, {"anchor", operation.is_anchor()}};
  if (operation.gradient_of != nullptr) json["gradient_of"] = operation.gradient_of->name;
  for (const PortSpec& port : operation.spec->ports) {
    if (port.use == PortUse::absent) continue;
    json[port.is_output() ? "outputs" : "inputs"][port.name] = {
        {"id", port.id}, {"role", port.role}, {"required", port.is_required()}};
  }
  for (const auto& [id, name, form, choices] : operation.spec->attributes) {
    Json& attribute = json["attributes"][name] = {{"id", id}, {"form", form}};
    if (!choices.empty()) attribute["choices"] = choices;
  }
  return json;
}

Json catalogue_entry(Function function) {
  Json json{{"operands", Json::array()}, {"parameters", Json::array()}};
  const FunctionTraits row = traits(function);
  for (const FunctionArgument& argument : row.arguments())
    json[argument.usual ? "parameters" : "operands"].push_back(argument.name);
  if (const std::string_view at = gradient_point(function); !at.empty()) json["gradient_at"] = at;
  return json;
}

}  // namespace

std::string catalogue() {
  Json json;
  for (const OperationTraits& each : all_operations())
    json["operations"][each.spec->name] = catalogue_entry(each);
  for (int value = 0; const std::string_view name : function_names)
    json["functions"][name] = catalogue_entry(static_cast<Function>(value++));
  return json.dump();
}

}  // namespace sailfin::impl
