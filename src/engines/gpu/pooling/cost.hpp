// A rough model of a pooling kernel's time, by which the families are ranked. It must follow from
// the shape alone: alignment may not change the family, and with it the order of a sum.
#pragma once

#include "engines/gpu/pooling/task.hpp"

namespace sailfin::impl::gpu {

struct PoolCost {
  double bytes;
  double instructions;  ///< Summed over all threads.
  double cycles;        ///< Of latency, however idle the device is.

  [[nodiscard]] double microseconds(const GpuInfo& gpu) const;
};

/// How many blocks each multiprocessor runs one after the other.
double waves(int64_t blocks, int64_t threads, int64_t shared_bytes, const GpuInfo& gpu);

/// The bytes of the tensors that a kernel reads by windows, and of the others.
double source_bytes(const PoolTask& task);
double result_bytes(const PoolTask& task);

/// The share of the sources' bytes that memory must deliver, when strides skip the rest.
double touched_share(const PoolTask& task);

/// The time of that traffic alone, which no kernel is modelled to beat.
double floor_microseconds(const PoolTask& task, const GpuInfo& gpu);

}  // namespace sailfin::impl::gpu
