#include "core/text.hpp"
#include "engines/cpu/engine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/targets.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

std::int64_t own_target() { return HWY_TARGET; }

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(own_target);

std::string_view dispatched_target() {
  const std::int64_t target = HWY_DYNAMIC_DISPATCH(own_target)();
  if (target == HWY_AVX3) return "AVX-512";
  if (target == HWY_AVX2) return "AVX2";
  return target == HWY_NEON ? "NEON" : "portable";
}

std::string highway_version() { return text("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH); }

std::vector<std::int64_t> runnable_targets() {
  std::vector<std::int64_t> targets;
  std::int64_t rest = (hwy::SupportedTargets() | HWY_STATIC_TARGET) & HWY_TARGETS;
  for (; rest != 0; rest &= rest - 1) targets.push_back(rest & -rest);
  return targets;
}

void force_target(std::int64_t target) {
  hwy::SetSupportedTargetsForTest(target);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

}  // namespace sailfin::impl::cpu
#endif
