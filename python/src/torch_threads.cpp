// Borrows the OpenMP runtime that PyTorch has loaded. Threads of our own would compete with its
// workers, which spin for a while after every operator.
#include <dlfcn.h>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

/// GNU's entry points, which LLVM's and Intel's runtimes export too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
  int (*team_size)() = nullptr;
};

/// Searches a loaded library and those that it depends on.
std::optional<OpenMp> find_openmp(const std::string& library) {
  void* loaded = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (loaded == nullptr) return std::nullopt;
  const auto find = [loaded]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(loaded, symbol));
    return function != nullptr;
  };
  OpenMp openmp;
  const bool complete = find(openmp.parallel, "GOMP_parallel") &&
                        find(openmp.thread_number, "omp_get_thread_num") &&
                        find(openmp.team_size, "omp_get_num_threads");
  return complete ? std::optional{openmp} : std::nullopt;
}

void run_on_team(void* user, std::int64_t count, void (*task)(void*, std::int64_t), void* context) {
  const auto& openmp = *static_cast<const OpenMp*>(user);
  auto share = [&] {
    for (std::int64_t i = openmp.thread_number(); i < count; i += openmp.team_size()) {
      task(context, i);
    }
  };
  // Always PyTorch's whole team: libgomp ends the threads that a smaller one leaves out.
  openmp.parallel([](void* body) { (*static_cast<decltype(share)*>(body))(); }, &share, 0, 0);
}

Handle torch_cpu_handle(int threads, const std::string& torch_library) {
  static std::optional<OpenMp> openmp = find_openmp(torch_library);
  HandleOptions options{.threads = threads};
  // With one thread, as in a forked DataLoader worker, OpenMP is never entered.
  if (openmp && threads > 1) options.parallel_for = {run_on_team, &*openmp};
  return Handle{Device::cpu(), options};
}

}  // namespace

void bind_torch_threads(nb::module_& core) { core.def("torch_cpu_handle", torch_cpu_handle); }

}  // namespace sailfin::python
