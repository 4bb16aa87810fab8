// The ways to run a pooling task. Each is one kernel family.
#pragma once

#include "engines/gpu/pooling/task.hpp"

namespace sailfin::impl::gpu {

struct PoolWay {
  Recipe recipe;
  double microseconds = 0;  ///< Modelled.
};

inline PoolWay no_way(std::string_view refusal) { return {no_recipe(refusal)}; }

using PoolFamily = PoolWay (*)(PoolTask, const GpuInfo&);

PoolWay pool_planes(PoolTask task, const GpuInfo& gpu);
PoolWay pool_slide_staged(PoolTask task, const GpuInfo& gpu);
PoolWay pool_slide_direct(PoolTask task, const GpuInfo& gpu);
PoolWay pool_scan_staged(PoolTask task, const GpuInfo& gpu);
PoolWay pool_scan_direct(PoolTask task, const GpuInfo& gpu);
PoolWay pool_bands(PoolTask task, const GpuInfo& gpu);
PoolWay pool_separable(PoolTask task, const GpuInfo& gpu);
PoolWay pool_scatter(PoolTask task, const GpuInfo& gpu);
PoolWay pool_recompute(PoolTask task, const GpuInfo& gpu);
/// Takes every task, and needs no workspace.
PoolWay pool_general(PoolTask task, const GpuInfo& gpu);

}  // namespace sailfin::impl::gpu
