#include "engines/cudnn/engine.hpp"

#include <array>

#include "engines/cudnn/convolution.hpp"
#include "engines/cudnn/pooling.hpp"
#include "runtime/cuda/cudnn.hpp"

namespace sailfin::impl::cudnn {
namespace {

constexpr auto families = std::to_array<Family>({
    {"cudnn_pool", SAILFIN_POOLING_FORWARD, offer_pooling},
    {"cudnn_pool", SAILFIN_POOLING_BACKWARD, offer_pooling},
    {"cudnn_conv", SAILFIN_CONVOLUTION_FPROP, offer_convolution},
    {"cudnn_conv", SAILFIN_CONVOLUTION_DGRAD, offer_convolution},
    {"cudnn_conv", SAILFIN_CONVOLUTION_WGRAD, offer_convolution},
});

std::string architecture(const Device& device) { return device.gpu->info().architecture; }

}  // namespace

constexpr EngineSpec engine{Engine::cudnn, true, families, architecture};

std::string library_version() { return cuda::cudnn().version(); }

}  // namespace sailfin::impl::cudnn
