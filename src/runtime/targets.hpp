// GPUs that can be planned for without being here.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/gpu.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl {

/// Products by the card's best matrix instructions, with f32 sums. Zero where it has none.
struct MatrixPeak {
  double f16 = 0;
  double bf16 = 0;
  double tf32 = 0;
  double f32 = 0;

  [[nodiscard]] double of(DType type, bool allows_tf32) const {
    if (type == DType::f32) return allows_tf32 && tf32 != 0 ? tf32 : f32;
    if (type == DType::f16) return f16;
    return type == DType::bf16 ? bf16 : 0;
  }
};

/// What the cost models know of an architecture: one multiprocessor's share, in a cycle, on a
/// typical card. Only Hopper's were measured; the others are from data sheets.
struct GpuRates {
  double megahertz;
  double memory_bytes;
  double f32_products;
  double f64_products;
  double matrix_products;  ///< Of 16 bits, by the best instruction that our kernels use there.
  MatrixPeak peak;
};

/// An architecture that is not listed gets those of a relative, or else of its maker's latest.
const GpuRates& rates_of(const GpuInfo& gpu);

/// Zero multiprocessors means those of a well-known model. Throws Error for an unknown
/// architecture.
GpuInfo describe_target(std::string_view architecture, int multiprocessors = 0);

/// Loading a kernel on it leaves that kernel in the disk cache. All else fails.
std::shared_ptr<Gpu> open_target(GpuInfo info);

}  // namespace sailfin::impl
