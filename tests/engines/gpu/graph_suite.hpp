// The graphs that the GPU engine is tested on.
#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "emulation/recording_gpu.hpp"
#include "support/function_cases.hpp"
#include "support/gpu_handles.hpp"
#include "support/graph_shapes.hpp"

namespace sailfin::testing {

struct GraphSuite {
  std::vector<GraphCase> cases{};
  PlanOptions options{};

  GraphSuite& add_random(std::uint64_t seed, int count, bool with_anchors) {
    Random random{seed};
    for (int i = 0; i < count; ++i) cases.push_back(random_graph(random, 2 + i % 6, with_anchors));
    return *this;
  }

  GraphSuite& add_layer(const Layer& layer) {
    cases.insert(cases.end(), {residual_layer(layer, false), residual_layer(layer, true),
                               residual_layer_backward(layer), branches(layer)});
    return *this;
  }

  /// The layer's kernel must repair its sums before the chain, or the statistics, take them.
  GraphSuite& add_non_finite(const Layer& layer) {
    cases.push_back(residual_layer(layer, false).plant(INFINITY));
    cases.push_back(residual_layer(layer, true).plant(NAN));
    return *this;
  }

  /// Each of these is one kernel.
  GraphSuite& add_pooling_and_dropout(DType type) {
    const TensorDesc image = TensorDesc::channels_last(type, {2, 16, 9, 8});
    cases.insert(cases.end(),
                 {pooling_between_chains(image, PoolMode::max),
                  pooling_between_chains(image, PoolMode::average),
                  pooling_between_chains(image, PoolMode::average, true),
                  pooling_backward_into_chain(image), dropout_between_chains({type, {3, 20, 24}}),
                  dropout_between_chains(image, {2, 16, 1, 1})});
    return *this;
  }

  [[nodiscard]] std::vector<impl::KernelRequest> kernels(const impl::GpuInfo& info) const {
    const auto recorder = std::make_shared<RecordingGpu>(info);
    for (const GraphCase& each : cases) each.plan(handle_for(recorder), options);
    return recorder->requests();
  }

  void check(const Handle& handle, impl::Gpu& gpu) const {
    gpu.load(kernels(gpu.info()));
    for (const GraphCase& each : cases) {
      if (!::testing::Test::HasFailure()) each.check(handle, options);
    }
  }
};

}  // namespace sailfin::testing
