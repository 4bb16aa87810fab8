// What the library reads from files.
#include <fstream>

#include "fuzz/exercise.hpp"
#include "fuzz/graphs.hpp"
#include "fuzz/targets.hpp"
#include "runtime/digest.hpp"
#include "runtime/kernel_cache.hpp"
#include "support/temporary_folder.hpp"

namespace sailfin::fuzz {
namespace {

namespace fs = std::filesystem;

std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct OneEntryCache {
  OneEntryCache() {
    cache.store(key, {.compiler = "NVRTC 13.0", .symbol = "_Z1k", .image = "\177ELF\n\377"});
    entry = fs::directory_iterator { folder.path() } -> path();
  }

  [[nodiscard]] std::string read() const {
    std::ifstream file{entry};
    return {std::istreambuf_iterator<char>{file}, {}};
  }

  testing::TemporaryFolder folder;
  impl::KernelCache cache{folder.path()};
  std::string key = "key";
  fs::path entry;
};

}  // namespace

void graph_json(Bytes bytes) {
  std::optional<Graph> graph;
  if (is_accepted([&] { graph = Graph::from_json(as_text(bytes)); })) exercise(*graph);
}

std::vector<std::string> graph_json_seeds() {
  std::vector<std::string> seeds;
  for (const std::string& text : noise(250, 256)) {
    Choices choose{bytes_of(text)};
    seeds.push_back(chosen_graph(choose).json());
  }
  return seeds;
}

void cache_entry(Bytes bytes) {
  static const OneEntryCache held;
  // As it is, and as the body of an entry whose checksum is right.
  const std::string_view given = as_text(bytes);
  const std::string body{given.substr(std::min<std::size_t>(given.size(), 50))};
  for (const std::string& content :
       {std::string{given},
        "sailfin kernel 2\n" + impl::digest(held.key + "\n" + body) + "\n" + body}) {
    std::ofstream{held.entry} << content;
    const auto kernel = held.cache.find(held.key);
    if (!kernel) continue;
    held.cache.store(held.key, *kernel);
    require(held.read().starts_with(content.substr(0, 17)) && content.ends_with(kernel->image),
            "an entry gives the image that it holds");
    require(held.cache.find(held.key).value().image == kernel->image, "an entry reads back");
  }
}

std::vector<std::string> cache_entry_seeds() { return {OneEntryCache{}.read()}; }

void dropout_state(Bytes bytes) {
  static const Handle cpu;
  static const DropoutPlan plan{cpu, {DType::f32, {4}}, {}, {.passes = Passes::forward}};
  DropoutState restored{cpu, {1, 2}};
  const bool is_state = is_accepted([&] { restored.restore(std::as_bytes(bytes)); });
  require(is_state ? std::ranges::equal(restored.save(),
                                        std::as_bytes(bytes).first(SAILFIN_DROPOUT_STATE_BYTES))
                   : restored.get() == Seed{1, 2},
          "restoring takes all of a state, or none of it");

  // A run reads a state where it lies.
  const Buffer raw{cpu, bytes.size()};
  cpu.copy(raw.data(), bytes.data(), bytes.size());
  alignas(16) std::array<float, 4> x{1, 1, 1, 1};
  const bool runs = is_accepted([&] { plan.forward({x.data(), x.data(), raw}); });
  require(runs == is_state, "a run takes the states that restoring does");
  for (const float y : x)
    require(runs ? y == 0 || y == 2 : y == 1, "a run drops, keeps or refuses");
}

std::vector<std::string> dropout_state_seeds() {
  const DropoutState::Saved saved = DropoutState{Handle{}, {42, UINT64_MAX}}.save();
  return {{reinterpret_cast<const char*>(saved.data()), saved.size()}};
}

}  // namespace sailfin::fuzz
