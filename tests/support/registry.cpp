#include "support/registry.hpp"

#include <gtest/gtest.h>

#include "emulation/recording_gpu.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {

std::vector<Entry> entries(Way way) {
  std::vector<Entry> all;
  for (const auto suites : {pooling_suites, indexed_suites, dropout_suites, convolution_suites,
                            graph_suites, matmul_suites, norm_suites, resampling_suites}) {
    for (const auto& [name, source, runs] : suites()) {
      for (const Run& run : runs) {
        for (std::size_t part = 0; run.place.way == way && part < run.parts; ++part) {
          const std::string number = run.parts == 1 ? "" : "_" + std::to_string(part);
          all.push_back({name + "_" + run.place.name + number, source, run, part});
        }
      }
    }
  }
  return all;
}

Cases Entry::draw(Random& random, const Handle& planner) const {
  const Cases all = source(random, run, planner);
  // Neighbours tend to share kernels.
  const auto start = [&](std::size_t of) {
    return all.begin() + static_cast<std::ptrdiff_t>(all.size() * of / run.parts);
  };
  return {start(part), start(part + 1)};
}

impl::GpuInfo Place::info() const {
  impl::GpuInfo info = impl::describe_target(architecture, multiprocessors);
  if (lanes != 0) info.lanes = lanes;
  if (is_tiny) {
    info.threads_per_multiprocessor = 64;
    info.shared_bytes_per_multiprocessor = 8 << 10;
  }
  return info;
}

Drawn::Drawn(const Entry& entry, const impl::GpuInfo& info) {
  Random random = entry.run.random();
  cases = entry.draw(random, handle_for(std::make_shared<RecordingGpu>(info)));
  EXPECT_FALSE(cases.empty());
  const auto recorder = std::make_shared<RecordingGpu>(info);
  for (const Case& each : cases) each.plans(handle_for(recorder));
  kernels = recorder->requests();
}

void Drawn::check(const Handle& handle, impl::Gpu& gpu) const {
  gpu.load(kernels);
  for (const Case& each : cases) {
    each.check(handle);
    if (each.results) expect_identical(each.results(handle), each.results(handle));
  }
}

Graph graph_of(const Plan& plan) {
  // A plan is its descriptor, and only the C ABI reads the graph back.
  static_assert(std::is_standard_layout_v<Plan> && sizeof(Plan) == sizeof(detail::Descriptor));
  const auto& descriptor = reinterpret_cast<const detail::Descriptor&>(plan);
  return Graph{descriptor.descriptors(SAILFIN_PLAN_GRAPH).at(0)};
}

}  // namespace sailfin::testing
