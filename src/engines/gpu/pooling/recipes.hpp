// The ways to run a pooling task. Each is one kernel family.
#pragma once

#include "engines/gpu/pooling/task.hpp"

namespace sailfin::impl::gpu {

using PoolRecipe = Recipe (*)(PoolTask, const GpuInfo&);

Recipe pool_planes(PoolTask task, const GpuInfo& gpu);
Recipe pool_slide_staged(PoolTask task, const GpuInfo& gpu);
Recipe pool_slide_direct(PoolTask task, const GpuInfo& gpu);
Recipe pool_scan_staged(PoolTask task, const GpuInfo& gpu);
Recipe pool_scan_direct(PoolTask task, const GpuInfo& gpu);
Recipe pool_recompute(PoolTask task, const GpuInfo& gpu);
/// Takes every task, and needs no workspace.
Recipe pool_general(PoolTask task, const GpuInfo& gpu);

}  // namespace sailfin::impl::gpu
