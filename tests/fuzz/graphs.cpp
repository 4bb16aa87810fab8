// A seeded case's graph, altered in the ways that the catalogue allows.
#include "fuzz/graphs.hpp"

#include <nlohmann/json.hpp>

#include "fuzz/exercise.hpp"
#include "fuzz/targets.hpp"
#include "support/registry.hpp"

namespace sailfin::fuzz {
namespace {

using Json = nlohmann::json;
using Uid = std::int64_t;

const Json& catalogued(const char* list) {
  static const Json all = Json::parse(catalogue());
  return all.at(list);
}

const Json& row_of(const Json& operation) {
  return catalogued("operations").at(operation.at("kind").get<std::string>());
}

Graph seeded_graph(Choices& choose) {
  static const std::vector<testing::Entry> entries = testing::entries(testing::Way::fuzzed);
  static const Handle cpu{Device::cpu(), {.threads = 1}};
  const testing::Entry& entry = choose.among(entries);
  std::uint64_t seed = 0;
  for (int i = 0; i < 3; ++i) seed = seed * 256 + choose.below(256);
  testing::Random random{seed};
  return testing::graph_of(choose.among(choose.among(entry.draw(random, cpu)).plans(cpu)));
}

/// One change to a graph's JSON.
class Change {
 public:
  Change(const Graph& graph, Choices& choose) : json_(Json::parse(graph.json())), choose_{choose} {
    for (Json& operation : json_["operations"]) operation.emplace("attributes", Json::object());
  }

  /// Throws Error if the library refuses it.
  Graph make() && {
    constexpr std::array changes{
        &Change::set_attribute, &Change::set_attribute, &Change::resize_input,
        &Change::resize_input,  &Change::widen_window,  &Change::lay_out,
        &Change::add_gradient,  &Change::add_function,  &Change::rewire};
    (this->*choose_.among(changes))(choose_.among(json_["operations"]));
    return Graph::from_json(json_.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

 private:
  Json& tensor(Uid uid) {
    return *std::ranges::find(json_["tensors"].get_ref<Json::array_t&>(), uid,
                              [](const Json& each) { return each.at("uid").get<Uid>(); });
  }

  /// The name of one of its ports.
  std::string any_port(const Json& operation, const char* side) {
    std::vector<std::string> names;
    for (const auto& [name, uid] : operation.at("tensors").items()) {
      if (row_of(operation).at(side).contains(name)) names.push_back(name);
    }
    return choose_.among(names);
  }

  Json::const_iterator any_item(const Json& object) {
    return std::next(object.begin(), static_cast<std::ptrdiff_t>(choose_.below(object.size())));
  }

  Uid add_tensor(Json like) {
    Uid uid = 0;
    for (const Json& each : json_["tensors"]) uid = std::max(uid, each.at("uid").get<Uid>() + 1);
    like["uid"] = uid;
    like.erase("virtual");
    json_["tensors"].push_back(like);
    return uid;
  }

  /// So that a change of shape can stay valid. Gradients and reshapes need theirs described.
  void let_results_follow() {
    if (choose_.one_in(8)) return;
    for (const Json& operation : json_["operations"]) {
      const Json& row = row_of(operation);
      if (row.contains("gradient_of") || row.at("attributes").size() == 1) continue;
      for (const auto& [name, uid] : operation.at("tensors").items()) {
        for (const char* key : {"type", "extents", "strides", "opaque_layout"}) {
          if (row.at("outputs").contains(name)) tensor(uid).erase(key);
        }
      }
    }
  }

  Json real() {
    const double value = choose_.real() * choose_.among(std::array{1, 1, 4, -1});
    return std::isinf(value) ? Json(value > 0 ? "inf" : "-inf") : Json(value);
  }

  void set_attribute(Json& operation) {
    const auto attribute = any_item(row_of(operation).at("attributes"));
    const std::string form = attribute->at("form");
    Json& value = operation["attributes"][attribute.key()];
    if (form == "flag") value = choose_.one_in(2);
    if (form == "integer") value = choose_.usually_within(-2, 5);
    if (form == "real") value = real();
    if (form == "reals") {
      value = Json::array();
      for (auto count = choose_.below(4); count > 0; --count) value.push_back(real());
    }
    if (form == "text") value = choose_.text();
    if (form == "choice") value = choose_.among(attribute->at("choices"));
    if (form == "integers") {
      const std::size_t rank = tensor(operation["tensors"].front()).at("extents").size();
      if (value.empty()) value = Dims(std::max<std::size_t>(rank, 3) - 2, 1);
      choose_.among(value) = choose_.one_in(4) ? choose_.wild() : choose_.usually_within(0, 12);
    }
    if (choose_.one_in(8)) operation["attributes"].erase(attribute.key());
    let_results_follow();
  }

  /// Wild values seldom agree by chance, so this makes a vast window that fits its pads.
  void widen_window(Json& operation) {
    const std::int64_t vast = choose_.wild() / 2;
    const std::string spared = choose_.one_in(2) ? "dilation" : "window";
    for (const auto& [name, value] : operation["attributes"].items()) {
      if (value.is_array())
        value = Dims(value.size(), name == spared ? choose_.below(2) + 1 : vast);
    }
    let_results_follow();
  }

  /// Along with every other tensor that has the same extent there.
  void resize_input(Json& operation) {
    const Dims extents = tensor(operation["tensors"][any_port(operation, "inputs")])["extents"];
    if (extents.empty()) return;
    const std::size_t axis = choose_.below(extents.size());
    const std::int64_t extent = choose_.one_in(3) ? choose_.wild() : choose_.usually_within(0, 12);
    for (Json& each : json_["tensors"]) {
      if (axis >= each["extents"].size() || each["extents"][axis] != extents[axis]) continue;
      each["extents"][axis] = extent;
      each.erase("strides");
    }
    let_results_follow();
  }

  void lay_out(Json& operation) {
    Json& chosen = tensor(*any_item(operation["tensors"]));
    if (choose_.one_in(8)) chosen["type"] = choose_.among(detail::type_names);
    if (choose_.one_in(4)) chosen["name"] = choose_.text();
    if (choose_.one_in(4)) chosen["alignment"] = choose_.usually_within(0, 8);
    if (choose_.one_in(8)) chosen["on_host"] = true;
    if (choose_.one_in(4)) chosen["virtual"] = !chosen.contains("virtual");
    if (chosen["strides"].empty() || choose_.one_in(4)) return;
    Json& stride = choose_.among(chosen["strides"]);
    stride = choose_.one_in(4)
                 ? choose_.wild()
                 : stride.get<std::int64_t>() % 4096 * (choose_.usually_within(-1, 2) % 4);
  }

  /// Each result stands for its own gradient.
  void add_gradient(Json& operation) {
    std::vector<std::string> kinds;
    for (const auto& [kind, row] : catalogued("operations").items()) {
      if (row.value("gradient_of", Json{}) == operation["kind"]) kinds.push_back(kind);
    }
    if (kinds.empty()) return;
    const Json ports = operation["tensors"];
    Json gradient{{"kind", choose_.among(kinds)}};
    const Json& row = row_of(gradient);
    for (const auto& [name, value] : operation["attributes"].items()) {
      if (row.at("attributes").contains(name) && !choose_.one_in(16))
        gradient["attributes"][name] = value;
    }
    for (const auto& [name, port] : row.at("inputs").items()) {
      const std::string own = ports.contains(name) ? name : name.substr(1);
      if (port.at("required") || (ports.contains(own) && !choose_.one_in(4)))
        gradient["tensors"][name] = ports.value(own, ports.front());
    }
    for (const auto& [name, port] : row.at("outputs").items()) {
      if (ports.contains(name.substr(1)))
        gradient["tensors"][name] = add_tensor(tensor(ports[name.substr(1)]));
    }
    if (!gradient.contains("tensors")) return;
    json_["operations"].push_back(gradient);
  }

  /// After a result or before an input, where it may be fused.
  void add_function(Json& operation) {
    const auto function = any_item(catalogued("functions"));
    const bool is_before = choose_.one_in(2);
    Json& port = operation["tensors"][any_port(operation, is_before ? "inputs" : "outputs")];
    const Uid x = port;
    const Uid y = add_tensor(choose_.one_in(4) ? tensor(x) : Json::object());
    Json added{{"kind", "pointwise_forward"},
               {"attributes", {{"function", function.key()}}},
               {"tensors", {{"y", y}}}};
    for (const std::string name : function->at("parameters")) {
      if (choose_.one_in(2)) added["attributes"][name] = real();
    }
    const Json& operands = function->at("operands");
    const std::string own = choose_.among(operands);
    for (const std::string name : operands) {
      if (name != own && choose_.one_in(4)) {
        added["attributes"][name] = real();
      } else {
        added["tensors"][name] = name == own ? x : operand_for(tensor(x));
      }
    }
    if (!choose_.one_in(4)) tensor(is_before ? y : x)["virtual"] = true;
    Json& operations = json_["operations"];
    if (is_before) port = y;
    const std::ptrdiff_t place = &operation - &operations.front() + (is_before ? 0 : 1);
    operations.insert(operations.begin() + place, added);
  }

  /// Any tensor, a scalar, or a new input that broadcasts.
  Uid operand_for(const Json& x) {
    if (choose_.one_in(4)) return choose_.among(json_["tensors"]).at("uid");
    Json operand{
        {"type", choose_.one_in(4) ? Json(detail::type_names[choose_.below(4)]) : x.at("type")}};
    Dims extents = x.at("extents");
    for (std::int64_t& extent : extents) extent = choose_.one_in(3) ? 1 : extent;
    if (!extents.empty() && choose_.one_in(4)) extents.erase(extents.begin());
    if (choose_.one_in(4)) operand["on_host"] = true;
    operand["extents"] = operand.contains("on_host") ? Dims{} : extents;
    return add_tensor(operand);
  }

  /// Any port, whether it was set or not, to a new tensor or to any other.
  void rewire(Json& operation) {
    const auto port = any_item(row_of(operation).at(choose_.one_in(3) ? "outputs" : "inputs"));
    const Json other = choose_.among(json_["tensors"]);
    const Uid uid = choose_.one_in(2) ? other.at("uid").get<Uid>()
                                      : add_tensor(choose_.one_in(4) ? Json::object() : other);
    const Json old = std::exchange(operation["tensors"][port.key()], uid);
    const auto uses_old = [&](const Json& each) {
      return std::ranges::count(each.at("tensors"), old) > 0;
    };
    if (std::ranges::none_of(json_["operations"], uses_old))
      std::erase_if(json_["tensors"].get_ref<Json::array_t&>(),
                    [&](const Json& each) { return each.at("uid") == old; });
    let_results_follow();
  }

  Json json_;
  Choices& choose_;
};

}  // namespace

Graph chosen_graph(Choices& choose) {
  Graph graph = seeded_graph(choose);
  for (std::size_t count = choose.below(7); count > 0; --count)
    is_accepted([&] { graph = Change{graph, choose}.make(); });
  return graph;
}

void graphs(Bytes bytes) {
  Choices choose{bytes};
  exercise(chosen_graph(choose));
}

}  // namespace sailfin::fuzz
