// The problems that the GPU engine is checked on, whether it runs on a GPU or in emulation.
#pragma once

#include <vector>

#include "runtime/gpu.hpp"
#include "support/pooling_cases.hpp"

namespace sailfin::testing {

struct GpuPoolingCase {
  PoolingCase problem;
  PlanOptions options{};
};
using GpuPoolingSuite = std::vector<GpuPoolingCase>;

/// The windows of common networks, `sizes` times each, in both layouts and a spread of types.
GpuPoolingSuite common_layers(std::uint64_t seed, int sizes);

/// One in four is forced onto the general kernel.
GpuPoolingSuite random_geometry(std::uint64_t seed, int count);

/// Few, long windows, which teams and several blocks share.
GpuPoolingSuite long_windows();

/// The kernels that a device would run for them.
std::vector<impl::KernelRequest> kernels_of(const GpuPoolingSuite& suite,
                                            const impl::GpuInfo& info);

/// Compiles all their kernels in one batch, then checks each against the reference.
void check_suite(const Handle& handle, impl::Gpu& gpu, const GpuPoolingSuite& suite);

}  // namespace sailfin::testing
