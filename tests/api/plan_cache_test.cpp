#include <gmock/gmock.h>

#include <memory>
#include <thread>

#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

using Entry = std::shared_ptr<int>;

TEST(PlanCache, DropsTheLeastRecentlyUsed) {
  const PlanCache<Entry> cache{25'000};
  const Entry second = std::make_shared<int>(2);
  cache.insert("a", std::make_shared<int>(1), 10'000);
  cache.insert("b", second, 10'000);
  EXPECT_EQ(*cache.find("a").value(), 1);
  cache.insert("c", std::make_shared<int>(3), 10'000);
  EXPECT_FALSE(cache.find("b"));
  EXPECT_EQ(second.use_count(), 1);
  EXPECT_TRUE(cache.find("a") && cache.find("c"));
  EXPECT_THAT(cache.bytes(), ::testing::AllOf(::testing::Ge(20'000), ::testing::Le(25'000)));

  cache.insert("", second, SIZE_MAX);
  EXPECT_EQ(cache.size(), 1U);
  EXPECT_EQ(cache.find(""), second);
  cache.clear();
  EXPECT_EQ(second.use_count(), 1);
  EXPECT_EQ(cache.bytes(), 0U);
}

TEST(PlanCache, KeepsTheFirstEntryOfAKeyAndMayBeUsedWhileReleasing) {
  const PlanCache<Entry> cache{1000};
  std::size_t seen = 0;
  cache.insert("a", std::make_shared<int>(1), 0);
  cache.insert("a", Entry{nullptr, [&](int*) { seen = cache.size(); }}, 0);
  EXPECT_EQ(seen, 1U);
  EXPECT_EQ(*cache.find("a").value(), 1);
}

TEST(PlanCache, ServesManyThreads) {
  const PlanCache<Entry> cache{5000};
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int i = 0; i < 5000; ++i) {
        const int number = i * i % 37;
        const auto found = cache.find(std::to_string(number));
        if (!found) cache.insert(std::to_string(number), std::make_shared<int>(number), 100);
        ASSERT_TRUE(!found || **found == number);
      }
    });
  }
}

TEST(PlanCache, ARefusedEntryIsReleased) {
  int released = 0;
  EXPECT_EQ(sailfin_plan_cache_insert(nullptr, "a", 1, &released, 0,
                                      [](void* count) { ++*static_cast<int*>(count); }),
            SAILFIN_BAD_ARGUMENT);
  EXPECT_EQ(released, 1);
}

}  // namespace
}  // namespace sailfin::testing
