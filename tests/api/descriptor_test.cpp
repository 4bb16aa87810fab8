// The life cycle of a descriptor, as a C caller sees it.
#include <gmock/gmock.h>

#include <array>

#include "runtime/fails_with.hpp"
#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

using detail::Descriptor;
constexpr auto bad = Status::bad_argument;

Descriptor tensor(std::int64_t uid, const Dims& extents) {
  auto made = Descriptor::create(SAILFIN_TENSOR);
  made.set(SAILFIN_TENSOR_UID, uid);
  made.set(SAILFIN_TENSOR_TYPE, DType::f32);
  made.set(SAILFIN_TENSOR_EXTENTS, extents);
  return made;
}

TEST(Descriptor, IsSetBeforeFinalizingAndReadAfter) {
  const Descriptor x = tensor(1, {2, 3});
  EXPECT_THAT([&] { return x.integer(SAILFIN_TENSOR_UID); },
              fails_with(Status::not_initialized, "finalize"));
  x.finalize();
  EXPECT_THAT([&] { x.set(SAILFIN_TENSOR_UID, 2); }, fails_with(bad, "after finalize"));
  EXPECT_EQ(x.integer(SAILFIN_TENSOR_UID), 1);
  EXPECT_EQ(x.integers(SAILFIN_TENSOR_STRIDES), (Dims{3, 1}));
}

TEST(Descriptor, AShortCapacityTruncates) {
  const Descriptor x = tensor(1, {2, 3, 4});
  x.finalize();
  Dims values{-1, -1, -1};
  std::int64_t count = 0;
  EXPECT_EQ(sailfin_get(x.get(), SAILFIN_TENSOR_EXTENTS, SAILFIN_INT64, 2, &count, values.data()),
            SAILFIN_SUCCESS);
  EXPECT_EQ(count, 3);
  EXPECT_EQ(values, (Dims{2, 3, -1}));
}

TEST(Descriptor, CanBeCorrectedAfterAFailure) {
  const Descriptor x = tensor(1, {2, -3});
  EXPECT_THAT([&] { x.finalize(); }, fails_with(bad, "-3"));
  x.set(SAILFIN_TENSOR_EXTENTS, Dims{2, 3});
  x.finalize();
  EXPECT_EQ(x.integers(SAILFIN_TENSOR_EXTENTS), (Dims{2, 3}));
}

TEST(Descriptor, RefusesWhatIsNotItsOwn) {
  const Descriptor x = tensor(1, {2});
  EXPECT_THAT([&] { x.set(SAILFIN_POOLING_MODE, 0); }, fails_with(bad, "SAILFIN_POOLING_MODE is"));
  EXPECT_THAT([&] { x.set(9999, 0); }, fails_with(bad, "attribute 9999"));
  EXPECT_THAT([&] { x.set(SAILFIN_TENSOR_UID, 1.5); }, fails_with(bad, "INT64"));
  EXPECT_THAT([&] { x.set(SAILFIN_TENSOR_TYPE, 99); }, fails_with(bad, "99"));
  EXPECT_THAT([&] { x.set(SAILFIN_TENSOR_EXTENTS, Dims(9, 1)); }, ::testing::Throws<Error>());
  EXPECT_THAT([] { Descriptor::create(77); }, fails_with(bad, "77"));
  const auto pooling = Descriptor::create(SAILFIN_POOLING_FORWARD);
  EXPECT_THAT([&] { pooling.set(SAILFIN_POOLING_X, x); }, ::testing::Throws<Error>());
  EXPECT_THAT([&] { pooling.finalize(); }, fails_with(bad, "x is not set"));
}

TEST(Descriptor, NullPointersAreErrors) {
  const Descriptor x = tensor(1, {2});
  EXPECT_EQ(sailfin_create(SAILFIN_TENSOR, nullptr), SAILFIN_BAD_ARGUMENT);
  EXPECT_EQ(sailfin_finalize(nullptr), SAILFIN_BAD_ARGUMENT);
  EXPECT_EQ(sailfin_set(x.get(), SAILFIN_TENSOR_UID, SAILFIN_INT64, 1, nullptr),
            SAILFIN_BAD_ARGUMENT);
  EXPECT_EQ(sailfin_run(nullptr, 0, nullptr, nullptr, 0, nullptr), SAILFIN_BAD_ARGUMENT);
  EXPECT_THAT(sailfin_last_error(), ::testing::HasSubstr("null"));
  sailfin_destroy(nullptr);
}

TEST(Descriptor, TwoTensorsCannotShareAUid) {
  const auto pooling = Descriptor::create(SAILFIN_POOLING_FORWARD);
  for (const auto& [port, extent] : {std::pair{SAILFIN_POOLING_X, 4}, {SAILFIN_POOLING_Y, 2}}) {
    const Descriptor each = tensor(7, {1, 1, extent});
    each.finalize();
    pooling.set(port, each);
  }
  pooling.set(SAILFIN_WINDOW_EXTENTS, Dims{2});
  const auto make_graph = [&] {
    pooling.finalize();
    const auto graph = Descriptor::create(SAILFIN_GRAPH);
    graph.set(SAILFIN_GRAPH_OPERATIONS, pooling);
    graph.finalize();
  };
  EXPECT_THAT(make_graph, fails_with(bad, "7"));
}

TEST(Handle, TheCpuWorksAfterAFailure) {
  EXPECT_THAT([] { Handle{Device::cuda(99)}; }, ::testing::Throws<Error>());
  const Handle cpu;
  EXPECT_THAT([&] { (Buffer{cpu, std::size_t{1} << 60U}); },
              fails_with(Status::allocation_failed, "bytes"));
  EXPECT_NE((Buffer{cpu, 64}.data()), nullptr);
}

}  // namespace
}  // namespace sailfin::testing
