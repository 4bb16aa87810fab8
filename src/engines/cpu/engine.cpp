#include "engines/cpu/engine.hpp"

#include <hwy/highway.h>

namespace sailfin::impl::cpu {

constexpr EngineSpec engine{Engine::cpu, false, {}, [](const Device&) -> std::string {
                              return hwy::TargetName(HWY_TARGET);
                            }};

std::string highway_version() { return text("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH); }

}  // namespace sailfin::impl::cpu
