// Running out of host memory, and not using it up.
#include <gmock/gmock.h>

#include "reliability/counted_heap.hpp"
#include "reliability/small_network.hpp"

namespace sailfin::testing {
namespace {

TEST(OutOfMemory, AnyAllocationMayFailAndLeavesNothingBehind) {
  const Handle cpu{Device::cpu(), {.threads = 1}};
  const Handle target = Handle::for_target("sm_90a");
  const auto work = [&] {
    const SmallNetwork network{5, 5};
    const Folded folded = fold(network.graph, std::array{network.w}, DeviceKind::cpu);
    static_cast<void>(folded.step.build(cpu).explain());
    static_cast<void>(network.graph.build(target, {.dry_run = true}).kernels());
    return network.is_computed_by(network.graph.build(cpu));
  };
  ASSERT_TRUE(work());
  const std::int64_t held = heap_bytes_held();
  std::int64_t successes = 0;
  for (bool has_failed = true; has_failed; ++successes) {
    const FailingAllocation failing{successes};
    try {
      ASSERT_TRUE(work());
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), Status::allocation_failed) << error.what();
    } catch (const std::bad_alloc&) {
      continue;  // The frontend's own.
    }
    has_failed = failing.has_happened();
  }
  EXPECT_GT(successes, 100);
  EXPECT_EQ(heap_bytes_held(), held);
}

TEST(OutOfMemory, TheSameDescriptorCanBeFinalizedAgain) {
  const SmallNetwork network{5, 5};
  const auto folding = detail::Descriptor::create(SAILFIN_FOLDING);
  folding.set(SAILFIN_FOLDING_GRAPH, network.graph.descriptor());
  std::int64_t successes = 0;
  for (sailfin_status status = SAILFIN_ALLOCATION_FAILED; status != SAILFIN_SUCCESS; ++successes) {
    ASSERT_EQ(status, SAILFIN_ALLOCATION_FAILED);
    const FailingAllocation failing{successes};
    status = sailfin_finalize(folding.get());
  }
  EXPECT_GT(successes, 5);
  const Graph step{folding.descriptors(SAILFIN_FOLDING_STEP).at(0)};
  EXPECT_TRUE(network.is_computed_by(step.build(Handle{})));
}

TEST(Memory, StaysFlatOverAHundredThousandNewShapes) {
  const Handle cpu;
  const Handle target = Handle::for_target("sm_90a");
  std::int64_t held = 0;
  for (int i = 0; i < 100'000; ++i) {
    if (i == 1000) held = heap_bytes_held();
    const SmallNetwork network{1 + i % 400, 1 + i / 400};
    static_cast<void>(i % 4 == 0 ? network.graph.build(target, {.dry_run = true})
                                 : network.graph.build(cpu));
  }
  EXPECT_EQ(heap_bytes_held(), held);
}

}  // namespace
}  // namespace sailfin::testing
