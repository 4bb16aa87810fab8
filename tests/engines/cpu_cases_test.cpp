// The registry's cases on the CPU engine, on every SIMD target that this machine can run.
#include "support/registry.hpp"
#include "support/simd_targets.hpp"

namespace sailfin::testing {
namespace {

class CpuCases : public ::testing::TestWithParam<Entry> {};

TEST_P(CpuCases, Pass) {
  Random random = GetParam().run.random();
  std::size_t target = 0;
  for_each_simd_target([&] {
    // A case meets another number of threads on each target.
    std::size_t turn = target++;
    for (const Case& each : GetParam().draw(random, Handle{})) {
      if (HasFailure()) return;
      ++turn;
      each.check(with_threads(std::array{1, 2, 3, 5, 7}[turn % 5]));
      if (!each.results) continue;
      expect_identical(each.results(with_threads(std::array{2, 7, 7, 64}[turn % 4])),
                       each.results(with_threads(1)));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, CpuCases, ::testing::ValuesIn(entries(Way::cpu)),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::testing
