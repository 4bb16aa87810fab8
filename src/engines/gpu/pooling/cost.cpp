#include "engines/gpu/pooling/cost.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/targets.hpp"

namespace sailfin::impl::gpu {
namespace {

double bytes_of(const PoolTask& task, bool of_sources) {
  double bytes = 0;
  for (std::size_t i = 0; i < task.slots.size(); ++i) {
    const auto& slot = task.slots.at(i);
    if (slot && task.is_source(i) == of_sources)
      bytes += static_cast<double>(slot->tensor.elements() * size_of(slot->tensor.type));
  }
  return bytes;
}

}  // namespace

double PoolCost::microseconds(const GpuInfo& gpu) const {
  constexpr double issue_slots_used = 0.7;
  constexpr double launch = 1;
  const GpuRates& rates = rates_of(gpu);
  return launch +
         std::hypot(bytes / (rates.memory_bytes * gpu.multiprocessors),
                    instructions / (issue_slots_used * rates.f32_products * gpu.multiprocessors),
                    cycles) /
             rates.megahertz;
}

double waves(int64_t blocks, int64_t threads, int64_t shared_bytes, const GpuInfo& gpu) {
  constexpr int64_t reserved_bytes = 1024;
  // Registers run out at about half of the threads.
  const int64_t resident = std::max<int64_t>(
      std::min(gpu.shared_bytes_per_multiprocessor / (shared_bytes + reserved_bytes),
               gpu.threads_per_multiprocessor / 2 / threads),
      1);
  return static_cast<double>(ceil_div(blocks, resident * gpu.multiprocessors));
}

double source_bytes(const PoolTask& task) { return bytes_of(task, true); }
double result_bytes(const PoolTask& task) { return bytes_of(task, false); }

double touched_share(const PoolTask& task) {
  constexpr double burst_bytes = 64;
  const auto& x = task.slots[sf::source_slot];
  if (!x || task.is_backward || task.axes[0].adaptive) return 1;
  double share = 1;
  for (std::size_t i = 0; i < task.rank(); ++i) {
    const WindowAxis& axis = task.axes[i];
    const int64_t step = std::abs(x->tensor.strides[2 + i]) * size_of(task.type);
    const double burst = burst_bytes / static_cast<double>(std::max<int64_t>(step, 1));
    const double each = std::min(static_cast<double>(axis.span()) + burst,
                                 static_cast<double>(axis.window) * (1 + burst));
    share *=
        std::min(each * static_cast<double>(axis.output) / static_cast<double>(axis.input), 1.0);
  }
  return share;
}

double floor_microseconds(const PoolTask& task, const GpuInfo& gpu) {
  return PoolCost{source_bytes(task) * touched_share(task) + result_bytes(task), 0, 0}.microseconds(
      gpu);
}

}  // namespace sailfin::impl::gpu
