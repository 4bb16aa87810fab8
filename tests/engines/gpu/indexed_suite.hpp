// The problems of fractional pooling and unpooling that the GPU engine is tested on.
#pragma once

#include <gtest/gtest.h>

#include "emulation/recording_gpu.hpp"
#include "support/gpu_handles.hpp"
#include "support/indexed_cases.hpp"

namespace sailfin::testing {

struct IndexedSuite {
  std::vector<FractionalCase> fractional = fractional_layers();
  std::vector<UnpoolingCase> unpooling = unpooling_layers();

  IndexedSuite(std::uint64_t seed, int random_problems) {
    Random random{seed};
    for (int i = 0; i < random_problems; ++i) {
      fractional.push_back(random_fractional_case(random));
      unpooling.push_back(random_unpooling_case(random));
    }
    // A stride that no element uses still calls for the kernels with 64-bit offsets.
    const auto far = [](TensorDesc desc) {
      desc.strides[0] = std::int64_t{1} << 40;
      return desc;
    };
    fractional.push_back({far(TensorDesc::channels_first(DType::f32, {1, 3, 20, 17})),
                          {DType::f32, {1, 3, 2}},
                          {{2, 3}, {13, 11}, IndexKind::onnx}});
    for (const IndexKind kind : {IndexKind::pytorch, IndexKind::onnx}) {
      unpooling.push_back({far(TensorDesc::channels_last(DType::f32, {1, 12, 20, 17})),
                           {.output = {40, 34}, .indices = kind}});
    }
  }

  [[nodiscard]] std::vector<impl::KernelRequest> kernels(const impl::GpuInfo& info) const {
    const auto recorder = std::make_shared<RecordingGpu>(info);
    for (const auto& problem : fractional) plan_for(handle_for(recorder), problem);
    for (const auto& problem : unpooling) plan_for(handle_for(recorder), problem);
    return recorder->requests();
  }

  void check(const Handle& handle, impl::Gpu& gpu) const {
    gpu.load(kernels(gpu.info()));
    for (const auto& problem : fractional) expect_matches_reference(handle, problem);
    for (const auto& problem : unpooling) expect_matches_reference(handle, problem);
  }
};

}  // namespace sailfin::testing
