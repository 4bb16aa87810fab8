#include "engines/gpu/engine.hpp"

namespace sailfin::impl::gpu {

constexpr EngineSpec engine{
    Engine::gpu, true, {}, [](const Device& device) { return device.gpu->info().architecture; }};

}  // namespace sailfin::impl::gpu
