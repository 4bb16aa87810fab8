// A short run of each fuzz target, on the same inputs every time.
#include <gtest/gtest.h>

#include "fuzz/graphs.hpp"
#include "fuzz/targets.hpp"

namespace sailfin::fuzz {
namespace {

void run_on(void (*target)(Bytes), const std::vector<std::string>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    ASSERT_NO_THROW(target(bytes_of(inputs[i]))) << "input " << i;
}

/// Replaces a number, flips a bit, repeats a stretch or cuts the end off.
void damage(std::string& text, Choices& choose) {
  const std::size_t at = (choose.below(256) * 256 + choose.below(256)) % text.size();
  const std::size_t digits = text.find_first_of("0123456789", at);
  if (digits != std::string::npos && !choose.one_in(4)) {
    const std::int64_t value = choose.one_in(2) ? choose.wild() : choose.usually_within(0, 9);
    text.replace(digits, text.find_first_not_of("0123456789", digits) - digits,
                 std::to_string(value));
  } else if (!choose.one_in(3)) {
    text[at] = static_cast<char>(text[at] ^ (1 << choose.below(8)));
  } else if (choose.one_in(2)) {
    text.insert(at, text.substr(at, choose.below(64)));
  } else {
    text.resize(at + 1);
  }
}

std::vector<std::string> damaged(const std::vector<std::string>& seeds, std::size_t count) {
  std::vector<std::string> texts;
  for (const std::string& choices : noise(count, 64)) {
    Choices choose{bytes_of(choices)};
    std::string& text = texts.emplace_back(seeds[texts.size() % seeds.size()]);
    for (std::size_t blows = choose.below(3); blows > 0; --blows) damage(text, choose);
  }
  return texts;
}

TEST(Fuzz, CCalls) { run_on(c_calls, c_calls_seeds()); }
TEST(Fuzz, Graphs) { run_on(graphs, graphs_seeds()); }
TEST(Fuzz, GraphJson) { run_on(graph_json, damaged(graph_json_seeds(), 3000)); }
TEST(Fuzz, CacheEntries) { run_on(cache_entry, damaged(cache_entry_seeds(), 1000)); }
TEST(Fuzz, DropoutStates) { run_on(dropout_state, damaged(dropout_state_seeds(), 3000)); }

TEST(Fuzz, ChangesAreOftenValid) {
  int changed = 0;
  for (std::string text : noise(200, 256)) {
    Choices all{bytes_of(text)};
    const std::string json = chosen_graph(all).json();
    text.resize(6);  // Enough for the case alone.
    Choices few{bytes_of(text)};
    changed += json != chosen_graph(few).json() ? 1 : 0;
  }
  EXPECT_GT(changed, 100);
}

}  // namespace
}  // namespace sailfin::fuzz
