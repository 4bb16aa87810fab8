#include "bench/suite.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "bench/operation.hpp"
#include "files.hpp"

namespace sailfin::cli {
namespace {

using Json = nlohmann::json;

/// Millions of layers, which would take months.
constexpr std::size_t most_suite_bytes = std::size_t{256} << 20U;
/// A layer has a few lists of a few numbers.
constexpr int most_values_in_a_layer = 1000;

struct BuiltIn {
  std::string_view name;
  std::string_view text;
};

constexpr auto built_in = std::to_array<BuiltIn>({
#include "suites.inc"
});

constexpr auto form_names = std::to_array<std::string_view>(
    {"a list of whole numbers", "true or false", "a number", "text", "text"});

/// The operation whose first field is among the keys, and that has the kind if it has any.
template <class Keys>
const Operation& recognise(const Keys& keys, bool as_flags) {
  std::string wanted;
  std::vector<std::string_view> kinds;
  for (const Operation* operation : operations()) {
    const std::string key{operation->fields.front().name};
    if (!keys.contains(key)) {
      wanted += fmt::format("{}{} (for {})", wanted.empty() ? "" : " or ",
                            as_flags ? flag_for(key) : key, operation->name);
    } else if (operation->kinds.empty()) {
      if (kinds.empty()) return *operation;
    } else {
      const Json& given = keys.at(key);
      if (given.is_string() && std::ranges::count(operation->kinds, lower_case(given)) != 0)
        return *operation;
      kinds.insert(kinds.end(), operation->kinds.begin(), operation->kinds.end());
    }
  }
  if (!kinds.empty()) fail("kind must be one of {}", fmt::join(kinds, ", "));
  fail("{} is missing", wanted);
}

const Field& find_field(const Operation& operation, std::string_view key) {
  const auto field = std::ranges::find(operation.fields, key, &Field::name);
  if (field == operation.fields.end()) fail("{} has no field \"{}\"", operation.name, key);
  return *field;
}

bool is_int64(const Json& value) {
  if (value.is_number_float()) {
    const auto real = value.get<double>();
    return real == std::floor(real) && std::abs(real) < 0x1p53;
  }
  return value.is_number_unsigned()
             ? value.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max()
             : value.is_number_integer();
}

std::optional<Layer::Value> convert(Field::Form form, const Json& value) {
  if (form == Field::dims && value.is_array() &&
      std::all_of(value.begin(), value.end(), is_int64)) {
    return value.get<Dims>();
  }
  if (form == Field::flag && value.is_boolean()) return value.get<bool>();
  if (form == Field::number && value.is_number()) return value.get<double>();
  if (!value.is_string()) return std::nullopt;
  const auto& text = value.get_ref<const std::string&>();
  if (form == Field::text) return text;
  if (form == Field::choice) return lower_case(text);
  if (form == Field::number && lower_case(text) == "inf") return HUGE_VAL;
  return std::nullopt;
}

void take_input(Layer& layer, std::string_view spelling) {
  layer.x = layer.dims("x");
  layer.fields.erase("x");
  if (layer.x.empty()) fail("{} is missing", spelling);
  if (std::ranges::min(layer.x) < 1) fail("every extent of {} must be at least 1", spelling);
}

Layer parse_layer(const Json& entry) {
  if (!entry.contains("name") || !entry["name"].is_string()) fail("it needs a name, as text");
  Layer layer{&recognise(entry, false), entry["name"].get<std::string>()};
  for (const auto& [key, value] : entry.items()) {
    if (key == "name") continue;
    const Field& field = find_field(*layer.operation, key);
    const auto converted = convert(field.form, value);
    if (!converted) fail("{} must be {}", key, form_names.at(field.form));
    layer.fields[key] = *converted;
  }
  take_input(layer, "x");
  return layer;
}

/// Takes each layer as it ends, so that junk is refused before it fills memory.
std::vector<Layer> parse_suite(std::string_view text, std::string_view origin) {
  using Event = Json::parse_event_t;
  std::vector<Layer> layers;
  std::set<std::string> names;
  std::set<std::string> keys;
  int values = 0;
  const auto take = [&](int depth, Event event, const Json& parsed) {
    if (depth > 1) {
      if (++values > most_values_in_a_layer) fail("it has over {} values", most_values_in_a_layer);
      if (depth == 2 && event == Event::key && !keys.insert(parsed).second)
        fail("{:.100} is given twice", parsed.dump());
    } else if (event == Event::object_end) {
      Layer layer = parse_layer(parsed);
      if (!names.insert(layer.name).second) fail("an earlier layer is also named {}", layer.name);
      layers.push_back(std::move(layer));
      keys.clear();
      values = 0;
    } else if (event != Event::object_start) {
      fail("it is not an object");
    }
  };
  try {
    const Json nothing = Json::parse(text, [&](int depth, Event event, Json& parsed) {
      if (depth == 0) {
        if (event != Event::array_start && layers.empty())
          fail("{} must hold a list of layers", origin);
        return true;
      }
      try {
        take(depth, event, parsed);
      } catch (const std::runtime_error& error) {
        fail("{}, layer {}: {}", origin, layers.size() + 1, error.what());
      }
      return depth > 1 || event == Event::object_start;
    });
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("{} is not JSON: {:.500}", origin, reason.substr(reason.find(' ') + 1));
  }
  return layers;
}

}  // namespace

std::vector<Layer> load_suite(const std::string& suite) {
  std::vector<Layer> layers;
  std::string names;
  for (const auto& [name, text] : built_in) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
    const bool is_meant = suite == name || (lower_case(suite) == name && !std::ifstream{suite});
    if (!suite.empty() && !is_meant) continue;
    std::ranges::move(parse_suite(text, name), std::back_inserter(layers));
  }
  if (!layers.empty()) return layers;

  std::ifstream file{suite, std::ios::binary};
  if (!file || std::filesystem::is_directory(suite)) {
    fail("{} is neither a built-in suite ({}) nor a readable file", suite, names);
  }
  std::string text;
  read_beyond(most_suite_bytes, file, text);
  if (text.size() > most_suite_bytes)
    fail("{} is too long: a suite may have {} MiB", suite, most_suite_bytes >> 20U);
  return parse_suite(text, suite);
}

Layer layer_from_flags(const std::map<std::string, std::string>& flags) {
  Layer layer{&recognise(flags, true)};
  layer.name = layer.operation->name;
  for (const auto& [key, text] : flags) {
    const Field& field = find_field(*layer.operation, key);
    const Json parsed =
        Json::parse(field.form == Field::dims ? "[" + text + "]" : text, nullptr, false);
    auto converted = convert(field.form, parsed);
    if (!converted) converted = convert(field.form, Json(text));
    if (!converted)
      fail("{} must be {}, not \"{}\"", flag_for(key), form_names.at(field.form), text);
    layer.fields[key] = *converted;
  }
  take_input(layer, "--x");
  return layer;
}

}  // namespace sailfin::cli
