#include "plan/occupancy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace sailfin::testing {
namespace {

TEST(Occupancy, GivesTheLowestBytesThatAreFreeThroughout) {
  std::mt19937 random;
  for (std::size_t stages = 1; stages < 40; ++stages) {
    impl::Occupancy occupancy{stages};
    std::vector<std::string> taken(stages, std::string(600, '.'));
    for (int claim = 0; claim < 60; ++claim) {
      const std::size_t first = random() % stages;
      const std::size_t last = first + random() % (1 + random() % (stages - first));
      const std::size_t bytes = 1 + random() % 9;
      std::string ever(600, '.');
      for (std::size_t stage = first; stage <= last; ++stage)
        std::ranges::transform(ever, taken[stage], ever.begin(), std::ranges::max);
      const std::size_t lowest = ever.find(std::string(bytes, '.'));
      ASSERT_EQ(occupancy.claim(first, last, static_cast<std::int64_t>(bytes)), lowest);
      for (std::size_t stage = first; stage <= last; ++stage)
        taken[stage].replace(lowest, bytes, bytes, 'x');
    }
  }
}

}  // namespace
}  // namespace sailfin::testing
