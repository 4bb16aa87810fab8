#include "ops/graph_json.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "ops/json_syntax.hpp"
#include "ops/operations.hpp"

namespace sailfin::impl {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::span<const std::string_view>;

constexpr std::string_view format_name = "sailfin graph";
constexpr int64_t format_version = 1;

// ---- Writing ----

Json list_of(const Dims& values) { return std::vector(values.begin(), values.end()); }

Json describe(const Graph::Edge& edge) {
  const Tensor& tensor = *edge.tensor;
  Json json{{"uid", tensor.uid}};
  if (!tensor.name.empty()) json["name"] = tensor.name;
  json["type"] = name(tensor.type);
  json["extents"] = list_of(tensor.extents);
  json["strides"] = list_of(tensor.strides);
  if (tensor.alignment != default_alignment) json["alignment"] = tensor.alignment;
  if (tensor.opaque) json["opaque_layout"] = {tensor.opaque.format, tensor.opaque.bytes};
  if (tensor.on_host) json["on_host"] = true;
  if (edge.is_virtual) json["virtual"] = true;
  return json;
}

Json describe(const AttributeSpec& spec, const Attributes::Value& value) {
  if (const auto* string = std::get_if<std::string>(&value)) return *string;
  if (const auto* real = std::get_if<double>(&value))
    return std::isfinite(*real) ? Json(*real) : Json(text("{}", *real));
  const Dims& values = std::get<Dims>(value);
  if (spec.form == ValueForm::dims) return list_of(values);
  if (spec.form == ValueForm::choice) return spec.choices[static_cast<std::size_t>(values[0])];
  return spec.form == ValueForm::flag ? Json(values[0] != 0) : Json(values[0]);
}

Json describe(const Operation& operation) {
  Json json{{"kind", operation.spec().name}};
  for (const AttributeSpec& spec : operation.spec().attributes) {
    if (const auto* value = operation.attributes().find(spec.id))
      json["attributes"][spec.name] = describe(spec, *value);
  }
  for (std::size_t port = 0; port < operation.ports().size(); ++port) {
    if (operation.has(port))
      json["tensors"][operation.spec().ports[port].name] = operation.tensor(port).uid;
  }
  return json;
}

// ---- Reading ----

/// A part of the text, which knows where it is.
class Place {
 public:
  Place(const Json& json, std::string path) : json_{&json}, path_{std::move(path)} {}

  /// Prefixes any refusal with this place.
  template <class Work>
  decltype(auto) blame(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      fail(error.status(), "{}: {}", path_, error.what());
    }
  }

  [[noreturn]] void expected(std::string_view what) const {
    const bool is_short = json_->is_primitive() || json_->empty();
    reject("{} is {}; expected {}", path_.empty() ? "the text" : path_,
           is_short ? json_->dump() : text("an {}", json_->type_name()), what);
  }

  /// An object, with no keys but these.
  void expect_keys(Names known) const {
    if (!json_->is_object()) expected("an object");
    for (const auto& item : json_->items()) {
      if (std::ranges::count(known, item.key()) == 0)
        reject("{} is unknown; expected {}", path_of(item.key()), one_of(known));
    }
  }

  [[nodiscard]] std::optional<Place> find(std::string_view key) const {
    if (!json_->is_object()) expected("an object");
    const auto found = json_->find(key);
    return found == json_->end() ? std::nullopt : std::optional{Place{*found, path_of(key)}};
  }

  Place operator[](std::string_view key) const {
    const std::optional<Place> found = find(key);
    if (!found) reject("{} is missing", path_of(key));
    return *found;
  }

  [[nodiscard]] std::vector<Place> items(std::size_t most) const {
    if (!json_->is_array()) expected("an array");
    if (json_->size() > most)
      reject("{} has {} items; the limit is {}", path_, json_->size(), most);
    std::vector<Place> places;
    for (const Json& item : *json_) places.emplace_back(item, text("{}[{}]", path_, places.size()));
    return places;
  }

  [[nodiscard]] int64_t integer() const {
    if (json_->is_number_float()) {
      const auto real = json_->get<double>();
      if (real == std::floor(real) && std::abs(real) < 0x1p53) return static_cast<int64_t>(real);
    }
    if (!json_->is_number_integer() ||
        (json_->is_number_unsigned() && json_->get<std::uint64_t>() > INT64_MAX))
      expected("an integer of 64 bits");
    return json_->get<int64_t>();
  }

  [[nodiscard]] Dims dims() const {
    if (json_->size() > max_rank) expected(text("at most {} integers", max_rank));
    Dims values;
    for (const Place& item : items(max_rank)) values.push_back(item.integer());
    return values;
  }

  [[nodiscard]] bool flag() const {
    if (!json_->is_boolean()) expected("true or false");
    return json_->get<bool>();
  }

  [[nodiscard]] double real() const {
    if (json_->is_number()) return json_->get<double>();
    if (*json_ != "inf" && *json_ != "-inf") expected(R"(a number, "inf" or "-inf")");
    return *json_ == "inf" ? HUGE_VAL : -HUGE_VAL;
  }

  [[nodiscard]] const std::string& string() const {
    if (!json_->is_string()) expected("a string");
    return json_->get_ref<const std::string&>();
  }

  [[nodiscard]] std::size_t choice(Names names) const {
    const auto found = json_->is_string() ? std::ranges::find(names, string()) : names.end();
    if (found == names.end()) expected(one_of(names));
    return static_cast<std::size_t>(found - names.begin());
  }

 private:
  static std::string one_of(Names names) {
    std::string all;
    for (const std::string_view each : names)
      all += text("{}{}", all.empty() ? "one of " : ", ", each);
    return all;
  }

  [[nodiscard]] std::string path_of(std::string_view key) const { return json_path(path_, key); }

  const Json* json_;
  std::string path_;
};

Json parse(std::string_view json) {
  check_json_syntax(json);
  return Json::parse(json);
}

/// Without a type and extents, it is a result that its operation describes.
Tensor read_tensor(const Place& place) {
  place.expect_keys(
      std::to_array<std::string_view>({"uid", "name", "type", "extents", "strides", "alignment",
                                       "opaque_layout", "on_host", "virtual"}));
  Tensor tensor{.uid = place["uid"].integer()};
  if (const auto name = place.find("name")) {
    tensor.name = name->string();
    if (tensor.name.size() > max_name_bytes)
      name->blame(
          [&] { reject("it has {} bytes; the limit is {}", tensor.name.size(), max_name_bytes); });
  }
  if (const auto alignment = place.find("alignment")) tensor.alignment = alignment->integer();
  if (const auto on_host = place.find("on_host")) tensor.on_host = on_host->flag();
  tensor.inferred = !place.find("type") && !place.find("extents") && !place.find("strides") &&
                    !place.find("opaque_layout");
  if (tensor.inferred) return tensor;
  tensor.type = static_cast<DType>(place["type"].choice(detail::type_names));
  tensor.extents = place["extents"].dims();
  const auto strides = place.find("strides");
  tensor.strides =
      strides ? strides->dims() : place.blame([&] { return row_major_strides(tensor.extents); });
  if (const auto opaque = place.find("opaque_layout")) {
    const Dims values = opaque->dims();
    if (values.size() != 2 || std::ranges::min(values) < 1) opaque->expected("a format and a size");
    tensor.opaque = {values[0], values[1]};
  }
  place.blame([&] { tensor.check(); });
  return tensor;
}

void read_attribute(Attributes& attributes, const AttributeSpec& spec, const Place& place) {
  const auto set = [&](const auto& values) {
    place.blame([&] {
      attributes.set(spec, spec.value_type(), std::ssize(values), std::to_address(values.begin()));
    });
  };
  switch (spec.form) {
    case ValueForm::text:
      return set(std::span{place.string().c_str(), place.string().size()});
    case ValueForm::real:
      return set(std::array{place.real()});
    case ValueForm::dims:
      return set(place.dims());
    case ValueForm::flag:
      return set(Dims{place.flag() ? 1 : 0});
    case ValueForm::choice:
      return set(Dims{static_cast<int64_t>(place.choice(spec.choices))});
    default:
      return set(Dims{place.integer()});
  }
}

template <class Specs, class Name>
std::vector<std::string_view> names_in(const Specs& specs, const Name& name) {
  std::vector<std::string_view> names;
  names.reserve(std::size(specs));
  for (const auto& spec : specs) names.push_back(std::invoke(name, spec));
  return names;
}

/// Completes the tensors that it writes.
std::shared_ptr<const Operation> read_operation(const Place& place,
                                                std::map<int64_t, Tensor>& tensors) {
  place.expect_keys(std::to_array<std::string_view>({"kind", "attributes", "tensors"}));
  const OperationSpec& spec =
      *all_operations()[place["kind"].choice(names_in(all_operations(), &OperationSpec::name))];
  Attributes attributes{spec.attributes};
  if (const auto given = place.find("attributes")) {
    given->expect_keys(names_in(spec.attributes, &AttributeSpec::name));
    for (const AttributeSpec& attribute : spec.attributes) {
      if (const auto value = given->find(attribute.name))
        read_attribute(attributes, attribute, *value);
    }
  }
  std::vector<PortSpec> present{spec.ports.begin(), spec.ports.end()};
  std::erase_if(present, [](const PortSpec& port) { return port.use == PortUse::absent; });
  place["tensors"].expect_keys(names_in(present, &PortSpec::name));
  Ports ports(spec.ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const auto uid = place["tensors"].find(spec.ports[i].name);
    if (!uid || spec.ports[i].use == PortUse::absent) continue;
    const auto found = tensors.find(uid->integer());
    if (found == tensors.end()) uid->expected("the uid of one of the tensors");
    ports[i] = found->second;
    // Packing takes no description of its result, so the one given is compared afterwards.
    if (spec.kind == SAILFIN_WEIGHT_PACKING && spec.ports[i].is_output())
      ports[i] = {.uid = found->first,
                  .name = found->second.name,
                  .alignment = found->second.alignment,
                  .on_host = found->second.on_host,
                  .inferred = true};
  }
  auto operation =
      place.blame([&] { return Operation::make(spec, std::move(attributes), std::move(ports)); });
  for (std::size_t i = 0; i < spec.ports.size(); ++i) {
    if (!operation->has(i)) continue;
    const Tensor& made = operation->tensor(i);
    Tensor& listed = tensors[made.uid];
    if (listed.inferred) listed = made;
    if (listed != made) {
      place["tensors"][spec.ports[i].name].expected(
          text("a tensor with only a uid, or {}", describe(Graph::Edge{.tensor = &made}).dump()));
    }
  }
  return operation;
}

}  // namespace

std::string to_json(const Graph& graph, JsonStyle style) {
  const std::string_view next = style == JsonStyle::one_line ? "" : "\n";
  const auto array_of = [&](const auto& items, const auto& json_of) {
    std::string lines;
    for (const auto& item : items)
      lines += text("{}{}{}", lines.empty() ? "" : ",", next,
                    json_of(item).dump(-1, ' ', false, Json::error_handler_t::replace));
    return text("[{}{}]", lines, next);
  };
  return text(
      R"({{"format":"{0}","version":{1},{2}"tensors":{3},{2}"operations":{4}}}{2})", format_name,
      format_version, next,
      array_of(graph.edges(), [](const Graph::Edge& edge) { return describe(edge); }),
      array_of(graph.operations(), [](const auto& operation) { return describe(*operation); }));
}

std::shared_ptr<const Graph> from_json(std::string_view json) {
  const Json parsed = parse(json);
  const Place root{parsed, ""};
  if (root["format"].string() != format_name) root["format"].expected(text("{:?}", format_name));
  if (root["version"].integer() != format_version)
    root["version"].expected(text("{}, the only one that this sailfin reads", format_version));
  root.expect_keys(std::to_array<std::string_view>({"format", "version", "tensors", "operations"}));

  std::map<int64_t, Tensor> tensors;
  std::vector<int64_t> virtual_uids;
  const std::vector<Place> listed = root["tensors"].items(max_tensors);
  const std::vector<Place> nodes = root["operations"].items(max_operations);
  for (const Place& place : listed) {
    const Tensor tensor = read_tensor(place);
    if (!tensors.emplace(tensor.uid, tensor).second)
      place["uid"].expected("one that no earlier tensor has");
    if (const auto flag = place.find("virtual"); flag && flag->flag())
      virtual_uids.push_back(tensor.uid);
  }
  std::vector<std::shared_ptr<const Operation>> operations;
  operations.reserve(nodes.size());
  for (const Place& place : nodes) operations.push_back(read_operation(place, tensors));
  auto graph = std::make_shared<const Graph>(std::move(operations), virtual_uids);
  for (const Place& place : listed) {
    if (!graph->find_edge(place["uid"].integer()))
      place["uid"].expected("one that an operation uses");
  }
  return graph;
}

}  // namespace sailfin::impl
