// The dropout problems that the GPU engine is tested on.
#pragma once

#include <gtest/gtest.h>

#include "emulation/recording_gpu.hpp"
#include "support/dropout_cases.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {

struct DropoutSuite {
  std::vector<DropoutCase> cases = dropout_layers();

  DropoutSuite(std::uint64_t seed, int random_problems) {
    Random random{seed};
    for (int i = 0; i < random_problems; ++i) cases.push_back(random_dropout_case(random));
  }

  [[nodiscard]] std::vector<impl::KernelRequest> kernels(const impl::GpuInfo& info) const {
    const auto recorder = std::make_shared<RecordingGpu>(info);
    for (const auto& each : cases)
      DropoutPlan{handle_for(recorder), each.x, each.dropout, each.options};
    return recorder->requests();
  }

  void check(const Handle& handle, impl::Gpu& gpu) const {
    gpu.load(kernels(gpu.info()));
    for (const auto& problem : cases) expect_matches_reference(handle, problem);
    expect_state_continues(handle);
  }
};

}  // namespace sailfin::testing
