// sailfin._core: the C++ frontend as the Python package needs it. _core.pyi describes it.
#include "bindings.hpp"

NB_MODULE(_core, core) {
  using namespace sailfin::python;
  // The plan cache lives until the process ends.
  nb::set_leak_warnings(false);
  bind_library(core);
  bind_graph(core);
  bind_arrays(core);
  bind_plan_cache(core);
  bind_libtorch(core);
  bind_torch_launch(core);
  bind_torch_overrides(core);
  bind_torch_threads(core);
}
