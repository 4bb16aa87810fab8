#include "engines/cudnn/engine.hpp"

namespace sailfin::impl::cudnn {

constexpr EngineSpec engine{
    Engine::cudnn, true, {}, [](const Device& device) { return device.gpu->info().architecture; }};

std::string library_version() {
  fail(Status::not_supported, "sailfin was built without cuDNN's headers");
}

}  // namespace sailfin::impl::cudnn
