// No operation goes untested.
#include "support/registry.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "emulation/recording_gpu.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

std::set<std::string> kinds_without_cases(Way way) {
  std::set<std::string> kinds;
  const auto all = nlohmann::json::parse(catalogue());
  for (const auto& [kind, row] : all.at("operations").items()) kinds.insert(kind);
  for (Entry entry : entries(way)) {
    const bool is_cpu = way == Way::cpu || way == Way::fuzzed;
    const Handle planner = is_cpu ? Handle{}
                                  : handle_for(std::make_shared<RecordingGpu>(
                                        way == Way::gpu ? h100_info() : entry.run.place.info()));
    Random random = entry.run.random();
    entry.run.count = way == Way::fuzzed ? 100 : std::min(entry.run.count, 100);
    for (const Case& each : entry.draw(random, planner)) {
      for (const Plan& plan : each.plans(planner)) {
        const std::string json = graph_of(plan).json();
        std::erase_if(kinds, [&](const std::string& kind) {
          return json.find(R"("kind":")" + kind + '"') != json.npos;
        });
      }
    }
  }
  return kinds;
}

TEST(Registry, HasCasesOfEveryOperationForEveryEngine) {
  EXPECT_THAT(kinds_without_cases(Way::cpu), ::testing::IsEmpty());
  EXPECT_THAT(kinds_without_cases(Way::fuzzed), ::testing::IsEmpty());
  // Only the CPU packs weights.
  EXPECT_THAT(kinds_without_cases(Way::emulated), ::testing::ElementsAre("weight_packing"));
  EXPECT_THAT(kinds_without_cases(Way::gpu), ::testing::ElementsAre("weight_packing"));
}

}  // namespace
}  // namespace sailfin::testing
