#include "check/check.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>

#include "info.hpp"
#include "replay/trial.hpp"
#include "runtime/concurrently.hpp"

namespace sailfin::cli {
namespace {

std::string families_of(const Plan& plan) {
  std::set<std::string> families;
  for (const KernelInfo& kernel : plan.kernels())
    families.insert(kernel.name.substr(0, kernel.name.find('<')));
  return fmt::format("{}", fmt::join(families, ", "));
}

void compile_in_parallel(const Handle& handle, const std::vector<Sample>& all) {
  impl::concurrently(all.size(), [&](std::size_t i) {
    try {
      static_cast<void>(all[i].graph.build(handle, all[i].options_for(handle)));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its check reports it.
    }
  });
}

int count_faults(Device device) try {
  fmt::print("\nChecking {}\n", device_text(device));
  const Handle handle{device};
  const std::vector<Sample> all = samples_for(device.kind);
  compile_in_parallel(handle, all);
  int faults = 0;
  for (const Sample& sample : all) {
    // If a kernel hangs or crashes, its line says which.
    fmt::print("  {:<34}", sample.title);
    static_cast<void>(std::fflush(stdout));
    const auto [outcome, text] = check_sample(handle, sample);
    fmt::print("{:<9}{}\n", std::array{"ok", "skipped", "FAILED"}.at(outcome), text);
    faults += outcome == Finding::wrong ? 1 : 0;
  }
  return faults;
} catch (const Error& error) {
  fmt::print("  FAILED: {}\n", error.what());
  return 1;
}

}  // namespace

Finding check_sample(const Handle& handle, const Sample& sample) try {
  const Trial trial{handle, nullptr, sample.graph, sample.options_for(handle), 0};
  const Values seen = trial.execution().results();
  if (const Verdict verdict = trial.verdict_on(seen); !verdict.faults.empty())
    return {Finding::wrong, verdict.faults.front()};
  if (trial.execution().results() != seen) return {Finding::wrong, "a second run gave other bits"};
  return {Finding::correct, families_of(trial.execution().plan())};
} catch (const Error& error) {
  const bool is_optional = sample.needs_tensor_cores || !sample.cpu_kernel.empty();
  if (error.status() == Status::not_supported && is_optional)
    return {Finding::skipped, "this device lacks its instructions"};
  return {Finding::wrong, error.what()};
}

bool check_devices() {
  int faults = 0;
  for (const Device device : devices()) faults += count_faults(device);
  if (faults == 0) {
    fmt::print("\nEvery result matches the reference\n");
  } else {
    fmt::print("\nFailed checks: {}\n", faults);
  }
  return faults == 0;
}

}  // namespace sailfin::cli
