#include "engines/cpu/engine.hpp"

#include <hwy/highway.h>

#include <array>

#include "engines/cpu/pooling/general.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr auto families = std::to_array<Family>({
    {"pool_general", SAILFIN_POOLING_FORWARD, offer_general_pooling},
    {"pool_backward_general", SAILFIN_POOLING_BACKWARD, offer_general_pooling},
});

std::string architecture(const Device& /*device*/) { return hwy::TargetName(HWY_TARGET); }

}  // namespace

constexpr EngineSpec engine{Engine::cpu, false, families, architecture};

std::string highway_version() { return text("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH); }

}  // namespace sailfin::impl::cpu
