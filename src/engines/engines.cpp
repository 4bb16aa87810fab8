#include "engines/cpu/engine.hpp"
#include "engines/cudnn/engine.hpp"
#include "engines/engine.hpp"
#include "engines/gpu/engine.hpp"
#include "engines/reference/engine.hpp"

namespace sailfin::impl {

const EngineSpec& find_engine(Engine id) {
  for (const EngineSpec* engine :
       {&reference::engine, &cpu::engine, &gpu::engine, &cudnn::engine}) {
    if (engine->id == id) return *engine;
  }
  fail(Status::internal_error, "there is no engine named {}", name(id));
}

}  // namespace sailfin::impl
