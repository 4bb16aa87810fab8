#include "ops/graph_json.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "ops/json_reader.hpp"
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

Json number(double real) {
  if (std::isnan(real)) return "nan";
  return std::isfinite(real) ? Json(real) : Json(text("{}", real));
}

Json describe(const AttributeSpec& spec, const Attributes::Value& value) {
  if (const auto* string = std::get_if<std::string>(&value)) return *string;
  if (const auto* real = std::get_if<double>(&value)) return number(*real);
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    Json list = Json::array();
    for (const double real : *reals) list.push_back(number(real));
    return list;
  }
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

/// A part of the text, which can say where it is. Its parent and its key must outlive it.
class Place {
 public:
  explicit Place(const Json& json, std::string_view key = {}, std::optional<std::size_t> item = {},
                 const Place* parent = nullptr)
      : json_{&json}, key_{key}, item_{item}, parent_{parent} {}

  /// Prefixes any refusal with this place.
  template <class Work>
  decltype(auto) blame(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      fail(error.status(), "{}: {}", path(), error.what());
    }
  }

  [[noreturn]] void expected(std::string_view what) const {
    const bool is_short = json_->is_primitive() || json_->empty();
    reject("{} is {}; expected {}", path().empty() ? "the text" : path(),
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
    return found == json_->end() ? std::nullopt
                                 : std::optional{Place{*found, found.key(), {}, this}};
  }

  Place operator[](std::string_view key) const {
    const std::optional<Place> found = find(key);
    if (!found) reject("{} is missing", path_of(key));
    return *found;
  }

  void expect_array() const {
    if (!json_->is_array()) expected("an array");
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
    expect_array();
    Dims values;
    for (const Json& item : *json_)
      values.push_back(Place{item, {}, values.size(), this}.integer());
    return values;
  }

  [[nodiscard]] bool flag() const {
    if (!json_->is_boolean()) expected("true or false");
    return json_->get<bool>();
  }

  [[nodiscard]] double real() const {
    if (json_->is_number()) return json_->get<double>();
    if (*json_ == "nan") return std::nan("");
    if (*json_ != "inf" && *json_ != "-inf") expected(R"(a number, "inf" or "-inf")");
    return *json_ == "inf" ? HUGE_VAL : -HUGE_VAL;
  }

  [[nodiscard]] std::vector<double> reals() const {
    if (json_->size() > max_rank) expected(text("at most {} numbers", max_rank));
    expect_array();
    std::vector<double> values;
    for (const Json& item : *json_) values.push_back(Place{item, {}, values.size(), this}.real());
    return values;
  }

  [[nodiscard]] const std::string& string() const {
    if (!json_->is_string()) expected("a string");
    return json_->get_ref<const std::string&>();
  }

  [[nodiscard]] std::size_t choice(Names names) const {
    const auto is_it = [&](std::string_view name) {
      return json_->is_string() && detail::same_but_for_case(name, string());
    };
    const auto found = std::ranges::find_if(names, is_it);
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

  [[nodiscard]] std::string path() const {
    std::string path = parent_ != nullptr ? parent_->path() : "";
    if (!key_.empty()) path = json_path(path, key_);
    return item_ ? text("{}[{}]", path, *item_) : path;
  }
  [[nodiscard]] std::string path_of(std::string_view key) const { return json_path(path(), key); }

  const Json* json_;
  std::string_view key_;
  std::optional<std::size_t> item_;
  const Place* parent_;
};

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
    case ValueForm::reals:
      return set(place.reals());
    case ValueForm::dims:
      return set(place.dims());
    case ValueForm::flag:
      return set(Dims{place.flag() ? 1 : 0});
    case ValueForm::choice:
      return set(Dims{static_cast<int64_t>(place.choice(spec.choices))});
    case ValueForm::integer:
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

/// What an operation says without its tensors.
struct Settings {
  const OperationSpec& spec;
  Attributes attributes;
  std::vector<std::optional<int64_t>> uids;  ///< For each port.
};

Settings read_settings(const Place& place) {
  place.expect_keys(std::to_array<std::string_view>({"kind", "attributes", "tensors"}));
  const auto kinds = names_in(all_operations(), [](const auto& row) { return row.spec->name; });
  const OperationSpec& spec = *all_operations()[place["kind"].choice(kinds)].spec;
  Settings settings{spec, Attributes{spec.attributes}, {}};
  if (const auto given = place.find("attributes")) {
    given->expect_keys(names_in(spec.attributes, &AttributeSpec::name));
    for (const AttributeSpec& attribute : spec.attributes) {
      if (const auto value = given->find(attribute.name))
        read_attribute(settings.attributes, attribute, *value);
    }
  }
  std::vector<PortSpec> present{spec.ports.begin(), spec.ports.end()};
  std::erase_if(present, [](const PortSpec& port) { return port.use == PortUse::absent; });
  const Place ports = place["tensors"];
  ports.expect_keys(names_in(present, &PortSpec::name));
  for (const PortSpec& port : spec.ports) {
    const auto uid = port.use == PortUse::absent ? std::nullopt : ports.find(port.name);
    settings.uids.push_back(uid ? std::optional{uid->integer()} : std::nullopt);
  }
  return settings;
}

/// The listed tensors. One is only its text until an operation uses it, which keeps junk small.
class Tensors {
 public:
  void add(const Place& place, std::string_view text) {
    const int64_t uid = read_tensor(place).uid;
    if (const auto flag = place.find("virtual"); flag && flag->flag()) virtual_uids.push_back(uid);
    listed_.push_back({uid, listed_.size(), text});
  }

  /// After the last has been added.
  void sort() {
    std::ranges::sort(listed_, {},
                      [](const Listed& each) { return std::pair{each.uid, each.number}; });
    const auto twin = std::ranges::adjacent_find(listed_, {}, &Listed::uid);
    if (twin != listed_.end()) twin[1].expected("one that no earlier tensor has");
  }

  /// Null if none has that uid.
  Tensor* use(int64_t uid) {
    if (const auto known = used_.find(uid); known != used_.end()) return &known->second;
    const auto found = std::ranges::lower_bound(listed_, uid, {}, &Listed::uid);
    if (found == listed_.end() || found->uid != uid) return nullptr;
    return &(used_[uid] = read_tensor(Place{read_json(found->text)}));
  }

  void expect_all_used() const {
    for (const Listed& each : listed_) {
      if (!used_.contains(each.uid)) each.expected("one that an operation uses");
    }
  }

  std::vector<int64_t> virtual_uids;

 private:
  struct Listed {
    [[noreturn]] void expected(std::string_view what) const {
      reject("tensors[{}].uid is {}; expected {}", number, uid, what);
    }

    int64_t uid;
    std::size_t number;
    std::string_view text;
  };

  std::vector<Listed> listed_;
  std::map<int64_t, Tensor> used_;
};

/// Completes the tensors that it writes.
std::shared_ptr<const Operation> read_operation(const Place& place, Tensors& tensors) {
  Settings settings = read_settings(place);
  const OperationSpec& spec = settings.spec;
  Ports ports(spec.ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::optional<int64_t> uid = settings.uids[i];
    if (!uid) continue;
    const Tensor* found = tensors.use(*uid);
    if (found == nullptr)
      place["tensors"][spec.ports[i].name].expected("the uid of one of the tensors");
    ports[i] = *found;
    // Packing takes no description of its result, so the one given is compared afterwards.
    if (spec.kind == SAILFIN_WEIGHT_PACKING && spec.ports[i].is_output())
      ports[i] = {.uid = found->uid,
                  .name = found->name,
                  .alignment = found->alignment,
                  .on_host = found->on_host,
                  .inferred = true};
  }
  auto operation = place.blame(
      [&] { return Operation::make(spec, std::move(settings.attributes), std::move(ports)); });
  for (std::size_t i = 0; i < spec.ports.size(); ++i) {
    if (!operation->has(i)) continue;
    const Tensor& made = operation->tensor(i);
    Tensor& listed = *tensors.use(made.uid);
    if (listed.inferred) listed = made;
    if (listed != made) {
      place["tensors"][spec.ports[i].name].expected(
          text("a tensor with only a uid, or {}", describe(Graph::Edge{.tensor = &made}).dump()));
    }
  }
  return operation;
}

/// Of the keys that it has so far.
void check_heading(const Place& root) {
  if (const auto format = root.find("format"); format && format->string() != format_name)
    format->expected(text("{:?}", format_name));
  if (const auto version = root.find("version"); version && version->integer() != format_version)
    version->expected(text("{}, the only one that this sailfin reads", format_version));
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
  // Each item is checked as it is read, and read again when all have passed.
  Tensors tensors;
  std::vector<std::string_view> nodes;
  const auto take = [&](const JsonItem& item) {
    if (item.number == 0) check_heading(Place{item.root});
    const bool is_tensor = item.list == "tensors";
    if (const std::size_t most = is_tensor ? max_tensors : max_operations; item.number == most)
      reject("{} has more than {} items", item.list, most);
    const Place place{item.value, item.list, item.number};
    if (is_tensor) return tensors.add(place, item.text);
    read_settings(place);
    nodes.push_back(item.text);
  };
  constexpr auto keys =
      std::to_array<std::string_view>({"format", "version", "tensors", "operations"});
  const Json parsed = read_json(json, std::span{keys}.last(2), take);
  const Place root{parsed};
  check_heading(root);
  for (const std::string_view key : std::span{keys}.first(2)) root[key];
  root.expect_keys(keys);
  for (const std::string_view key : std::span{keys}.last(2)) root[key].expect_array();

  tensors.sort();
  std::vector<std::shared_ptr<const Operation>> operations;
  operations.reserve(nodes.size());
  for (const std::string_view node : nodes) {
    operations.push_back(
        read_operation(Place{read_json(node), "operations", operations.size()}, tensors));
  }
  auto graph = std::make_shared<const Graph>(std::move(operations), tensors.virtual_uids);
  tensors.expect_all_used();
  return graph;
}

}  // namespace sailfin::impl
