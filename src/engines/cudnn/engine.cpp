#include "engines/cudnn/engine.hpp"

#include <array>

#include "engines/cudnn/pooling.hpp"
#include "runtime/cuda/cudnn.hpp"

namespace sailfin::impl::cudnn {
namespace {

constexpr auto families = std::to_array<Family>({
    {"cudnn_pool", SAILFIN_POOLING_FORWARD, offer_pooling},
    {"cudnn_pool", SAILFIN_POOLING_BACKWARD, offer_pooling},
});

std::string architecture(const Device& device) { return device.gpu->info().architecture; }

}  // namespace

constexpr EngineSpec engine{Engine::cudnn, true, families, architecture};

std::string library_version() { return cuda::cudnn().version(); }

}  // namespace sailfin::impl::cudnn
