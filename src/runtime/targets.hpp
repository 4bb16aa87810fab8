// GPUs that can be planned for without being here.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

/// What the cost models know of an architecture: one multiprocessor's share, in a cycle, on a
/// typical card. Only Hopper's were measured; the others are from data sheets.
struct GpuRates {
  double megahertz;
  double memory_bytes;
  double f32_products;
  double f64_products;
  double matrix_products;  ///< Of 16 bits, by the best instruction that our kernels use there.
};

/// An architecture that is too new gets those of its maker's latest.
const GpuRates& rates_of(const GpuInfo& gpu);

/// Zero multiprocessors means those of a well-known model. Throws Error for an unknown
/// architecture.
GpuInfo describe_target(std::string_view architecture, int multiprocessors = 0);

/// Loading a kernel on it leaves that kernel in the disk cache. All else fails.
std::shared_ptr<Gpu> open_target(GpuInfo info);

}  // namespace sailfin::impl
