// Borrows the OpenMP runtime that PyTorch has loaded. Threads of our own would compete with its
// workers, which spin for a while after every operator.
#include "libtorch.hpp"

namespace sailfin::python {
namespace {

/// GNU's entry points, which LLVM's and Intel's runtimes export too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads,
                   unsigned flags) = libtorch->find("GOMP_parallel", false);
  int (*thread_number)() = libtorch->find("omp_get_thread_num", false);
  int (*team_size)() = libtorch->find("omp_get_num_threads", false);
};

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

Handle torch_cpu_handle(int threads) {
  static OpenMp openmp;
  HandleOptions options{.threads = threads};
  // With one thread, as in a forked DataLoader worker, OpenMP is never entered.
  if (openmp.parallel != nullptr && threads > 1) options.parallel_for = {run_on_team, &openmp};
  return Handle{Device::cpu(), options};
}

}  // namespace

void bind_torch_threads(nb::module_& core) { core.def("torch_cpu_handle", torch_cpu_handle); }

}  // namespace sailfin::python
