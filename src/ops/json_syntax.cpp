#include "ops/json_syntax.hpp"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace sailfin::impl {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_keys = 64;

/// Follows the parser, to refuse what it would let through and to say where it is.
class Trail final : public Json::json_sax_t {
 public:
  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(double /*value*/, const string_t& /*text*/) override { return count_value(); }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(std::size_t /*count*/) override { return enter(false); }
  bool start_array(std::size_t /*count*/) override { return enter(true); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    std::vector<std::string>& keys = levels_.back().keys;
    keys.push_back(key);
    if (std::ranges::count(keys, key) > 1) reject("{} is given twice", path());
    if (keys.size() > max_keys) reject("{} has more than {} keys", path(1), max_keys);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);  // The parser's code for it.
    // Those name the line and the column.
    if (dynamic_cast<const Json::parse_error*>(&error) != nullptr) reject("{}", cause);
    reject("{}: {}", path(), cause);
  }

 private:
  struct Level {
    bool is_array = false;
    std::size_t items = 0;
    std::vector<std::string> keys{};
  };

  bool enter(bool is_array) {
    if (levels_.size() == max_json_nesting)
      reject("{} nests more than {} deep", path(), max_json_nesting);
    levels_.push_back({.is_array = is_array});
    return true;
  }

  bool leave() {
    levels_.pop_back();
    return count_value();
  }

  bool count_value() {
    if (!levels_.empty() && ++levels_.back().items > max_tensors)
      reject("{} has more than {} items", path(1), max_tensors);
    return true;
  }

  /// To the current value, or that many levels above it.
  [[nodiscard]] std::string path(std::size_t above = 0) const {
    std::string path;
    for (std::size_t i = 0; i + above < levels_.size(); ++i) {
      const Level& level = levels_[i];
      if (level.is_array) path += text("[{}]", level.items);
      if (!level.keys.empty()) path = json_path(path, level.keys.back());
    }
    return path.empty() ? "the text" : path;
  }

  std::vector<Level> levels_;
};

}  // namespace

void check_json_syntax(std::string_view json) {
  if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF"))
    reject("the text is UTF-16; expected UTF-8");
  // The parser would stop there, and drop the rest.
  if (const std::size_t at = json.find('\0'); at != std::string_view::npos)
    reject("byte {} of the text is zero; expected UTF-8 JSON", at + 1);
  Trail trail;
  Json::sax_parse(json, &trail);
}

std::string json_path(std::string_view parent, std::string_view key) {
  const bool is_word = !key.empty() && std::ranges::all_of(key, [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 || c == '_');
  });
  return text("{}{}{}", parent, parent.empty() ? "" : ".",
              is_word ? std::string{key} : text("{:?}", key));
}

}  // namespace sailfin::impl
