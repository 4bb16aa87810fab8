// How a GPU, real or emulated, reports an index that unpooling finds out of range.
#pragma once

#include "runtime/fails_with.hpp"
#include "runtime/gpu.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {

/// Unpooling whose indices are all zero, but for the last.
struct LastIndex {
  LastIndex(const Handle& handle, const TensorDesc& desc, const Unpooling& unpooling, double last)
      : plan{handle, desc, unpooling},
        x{handle, desc},
        y{handle, plan.y()},
        indices{handle, plan.indices(), ending_in(last, desc)},
        workspace{handle, plan.workspace_bytes()} {}

  static std::vector<double> ending_in(double last, const TensorDesc& desc) {
    std::vector<double> values(static_cast<std::size_t>(desc.elements()));
    values.back() = last;
    return values;
  }

  void forward(Stream stream = nullptr) const {
    plan.forward({x.data(), indices.data(), y.data()}, workspace, stream);
  }
  void backward(Stream stream = nullptr) const {
    plan.backward({indices.data(), y.data(), x.data()}, workspace, stream);
  }

  UnpoolingPlan plan;
  TestTensor x;
  TestTensor y;
  TestTensor indices;
  Buffer workspace;
};

/// By each kernel that reads indices. The streams are two of the handle's.
inline void expect_bad_indices_reported(const Handle& handle, impl::Gpu& gpu, Stream own,
                                        Stream other) {
  const TensorDesc x{DType::f32, {2, 3, 50}};
  for (const IndexKind kind : {IndexKind::pytorch, IndexKind::onnx}) {
    const Unpooling unpooling{.window = {2}, .indices = kind};
    const std::int64_t limit = kind == IndexKind::onnx ? 600 : 100;
    const LastIndex good{handle, x, unpooling, static_cast<double>(limit - 1)};
    for (const std::int64_t index : {limit, std::int64_t{-1}, std::int64_t{1} << 32}) {
      const LastIndex bad{handle, x, unpooling, static_cast<double>(index)};
      const auto reported = fails_with(
          Status::bad_argument, "index " + std::to_string(index) + ", which is out of range");
      for (const auto run : {&LastIndex::forward, &LastIndex::backward}) {
        (bad.*run)(own);
        (good.*run)(other);
        EXPECT_NO_THROW(handle.synchronize(other));
        EXPECT_THAT([&] { handle.synchronize(own); }, reported);
        EXPECT_NO_THROW(handle.synchronize(own));
      }
      bad.forward(own);
      EXPECT_THAT([&] { handle.synchronize(); }, reported);

      // For a program that waits by other means.
      bad.forward(own);
      gpu.synchronize(own);
      EXPECT_THAT([&] { good.forward(own); }, reported);
      good.forward(own);
      EXPECT_NO_THROW(handle.synchronize());
    }
    const LastIndex skipped{
        handle, x, {.window = {2}, .indices = kind, .skip_bad_indices = true}, -1};
    skipped.forward(own);
    skipped.backward(own);
    EXPECT_NO_THROW(handle.synchronize(own));
  }
}

}  // namespace sailfin::testing
