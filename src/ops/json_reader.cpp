#include "ops/json_reader.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace sailfin::impl {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t max_keys = 64;
constexpr std::size_t max_part_values = 1024;
/// An escape takes six bytes for one of a name's.
constexpr std::size_t max_token_bytes = 8 * max_name_bytes;

/// What the parser reads. That keeps every byte since its last value, and quotes them in a message,
/// so it is given one byte of each run of white space, and no endless token.
class Source {
 public:
  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = char;

    char operator*() const { return source->text_[source->next_]; }
    Iterator& operator++() {
      source->advance();
      return *this;
    }
    bool operator==(const Iterator& /*end*/) const { return source->next_ == source->text_.size(); }

    Source* source;
  };

  explicit Source(std::string_view text) : text_{text} {}

  void end_token() { token_bytes_ = 0; }
  /// Just after the last byte that the parser took.
  [[nodiscard]] const char* here() const { return text_.data() + taken_; }

  /// Of a position as the parser counts it, at or near the last byte that it took.
  [[nodiscard]] std::string line_and_column(std::size_t position) const {
    const std::size_t end = position > given_ ? text_.size() + 1 : taken_ - (given_ - position);
    const std::string_view before = text_.substr(0, end);
    return text("line {}, column {}", std::ranges::count(before, '\n') + 1,
                end - (before.rfind('\n') + 1));
  }

 private:
  static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

  void advance() {
    const char c = text_[next_];
    taken_ = ++next_;
    ++given_;
    if (++token_bytes_ > max_token_bytes)
      reject("{}: a string or a number has over {} bytes", line_and_column(given_),
             max_token_bytes);
    // The parser would stop there, and drop the rest.
    if (c == '\0') reject("byte {} of the text is zero; expected UTF-8 JSON", taken_);
    while (!in_string_ && is_space(c) && next_ < text_.size() && is_space(text_[next_])) ++next_;
    if (c == '"' && !is_escaped_) in_string_ = !in_string_;
    is_escaped_ = c == '\\' && !is_escaped_;
  }

  std::string_view text_;
  std::size_t next_ = 0;
  std::size_t taken_ = 0;
  std::size_t given_ = 0;  ///< Bytes, without those that were left out.
  std::size_t token_bytes_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

/// Builds what the parser finds, refuses what that would let through, and says where it is.
class Reader final : public Json::json_sax_t {
 public:
  Reader(Source& source, Json& root, std::span<const std::string_view> lists,
         const std::function<void(const JsonItem&)>& take)
      : source_{source}, root_{root}, lists_{lists}, take_{take} {}

  bool null() override { return scalar(nullptr); }
  bool boolean(bool value) override { return scalar(value); }
  bool number_integer(number_integer_t value) override { return scalar(value); }
  bool number_unsigned(number_unsigned_t value) override { return scalar(value); }
  bool number_float(double value, const string_t& /*text*/) override { return scalar(value); }
  bool string(string_t& value) override { return scalar(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*count*/) override { return enter(Json::object()); }
  bool start_array(std::size_t /*count*/) override { return enter(Json::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    source_.end_token();
    Level& level = levels_.back();
    level.key = key;
    if (level.value->contains(key)) reject("{} is given twice", path());
    if (level.value->size() == max_keys) reject("{} has more than {} keys", path(1), max_keys);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view cause = error.what();
    // These come after the parser's code for the error, or after its own line and column.
    if (dynamic_cast<const Json::parse_error*>(&error) == nullptr)
      reject("{}: {}", path(), cause.substr(cause.find("] ") + 2));
    reject("parse error at {}{}", source_.line_and_column(position),
           cause.substr(cause.find(": ")));
  }

 private:
  struct Level {
    Json* value;
    const char* begin;
    bool is_list;
    std::size_t items = 0;
    std::string key{};
  };

  [[nodiscard]] bool is_in_list() const { return levels_.size() > 1 && levels_[1].is_list; }

  Json& add(Json value) {
    source_.end_token();
    if (levels_.empty()) return root_ = std::move(value);
    if (++(is_in_list() ? item_values_ : root_values_) > max_part_values) {
      const std::size_t depth = is_in_list() ? 2 : root_.is_object() ? 1 : 0;
      reject("{} has more values than any part of a graph", path(levels_.size() - depth));
    }
    Json& parent = *levels_.back().value;
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    return parent[levels_.back().key] = std::move(value);
  }

  bool scalar(Json value) {
    add(std::move(value));
    return finish({});
  }

  bool enter(Json empty) {
    if (levels_.size() == max_json_nesting)
      reject("{} nests more than {} deep", path(), max_json_nesting);
    const bool is_list =
        levels_.size() == 1 && empty.is_array() && std::ranges::count(lists_, levels_[0].key) > 0;
    Json& added = add(std::move(empty));
    levels_.push_back({&added, source_.here() - 1, is_list});
    return true;
  }

  bool leave() {
    const std::string_view text{levels_.back().begin, source_.here()};
    levels_.pop_back();
    return finish(text);
  }

  bool finish(std::string_view text) {
    if (levels_.empty()) return true;
    Level& level = levels_.back();
    if (level.is_list) {
      take_({root_, levels_[0].key, level.items, level.value->back(), text});
      level.value->clear();
      item_values_ = 0;
    }
    ++level.items;
    return true;
  }

  /// To the current value, or that many levels above it.
  [[nodiscard]] std::string path(std::size_t above = 0) const {
    std::string path;
    for (std::size_t i = 0; i + above < levels_.size(); ++i) {
      const Level& level = levels_[i];
      path =
          level.value->is_array() ? text("{}[{}]", path, level.items) : json_path(path, level.key);
    }
    return path.empty() ? "the text" : path;
  }

  Source& source_;
  Json& root_;
  std::span<const std::string_view> lists_;
  const std::function<void(const JsonItem&)>& take_;
  std::vector<Level> levels_;
  std::size_t root_values_ = 0;
  std::size_t item_values_ = 0;
};

}  // namespace

Json read_json(std::string_view json, std::span<const std::string_view> lists,
               const std::function<void(const JsonItem&)>& take) {
  if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF"))
    reject("the text is UTF-16; expected UTF-8");
  Source source{json};
  Json root;
  Reader reader{source, root, lists, take};
  Json::sax_parse(Source::Iterator{&source}, Source::Iterator{&source}, &reader);
  return root;
}

std::string json_path(std::string_view parent, std::string_view key) {
  const bool is_word = !key.empty() && std::ranges::all_of(key, [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 || c == '_');
  });
  return text("{}{}{}", parent, parent.empty() ? "" : ".",
              is_word ? std::string{key} : text("{:?}", key));
}

}  // namespace sailfin::impl
