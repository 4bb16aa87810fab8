#include "bench/overhead.hpp"

#include <random>
#include <set>

#include "bench/arena.hpp"
#include "runtime/concurrently.hpp"

namespace sailfin::cli {
namespace {

constexpr std::size_t timed_shapes = 50;
constexpr int launch_rounds = 5;
/// Few enough that the driver's queue never fills and makes the host wait.
constexpr int launches = 100;

/// The batch and each spatial extent lie between 1 and twice the layer's own.
std::vector<Case> random_shapes(const Case& given) {
  std::mt19937_64 random;  // NOLINT(cert-msc*): every run tries the same shapes
  std::vector<Case> shapes;
  while (shapes.size() < overhead_shapes) {
    Case shape = given;
    for (std::size_t axis = 0; axis < shape.layer.x.size(); ++axis) {
      std::int64_t& extent = shape.layer.x[axis];
      if (axis != 1) extent = std::uniform_int_distribution<std::int64_t>{1, 2 * extent}(random);
    }
    try {
      given.layer.operation->load(shape, Pass::forward);
      shapes.push_back(std::move(shape));
    } catch (const Error& error) {
      // The image is smaller than the window: draw another.
      if (error.status() != Status::bad_argument) throw;
    }
  }
  return shapes;
}

/// Lists the kernels, loads those of the shapes to be timed, and returns their planners.
std::vector<std::function<void()>> survey(const Job& job, OverheadResult& result) {
  const Operation& operation = *result.of->layer.operation;
  Planning dry = job.planning;
  dry.forward.dry_run = dry.backward.dry_run = true;
  std::vector<std::set<std::string>> seen;
  std::vector<std::function<void()>> planners;
  for (const Case& shape : random_shapes(*result.of)) {
    const std::vector<Stage> stages =
        operation.load(shape, result.pass)->plan(job.handle, dry, result.pass).stages;
    seen.resize(stages.size());
    for (std::size_t i = 0; i < stages.size(); ++i) seen[i].insert(stages[i].kernel);
    if (planners.size() == timed_shapes) continue;
    planners.push_back(operation.planner(job.handle, shape, job.planning.forward, result.pass));
    planners.back()();
  }
  for (const auto& names : seen) result.kernels.emplace_back(names.begin(), names.end());
  return planners;
}

/// With a batch of one, since only the host is timed.
double time_launch(const Job& job, Rig& rig, Arena& arena, const OverheadResult& result) {
  Case small = *result.of;
  small.layer.x[0] = 1;
  const auto workload = small.layer.operation->load(small, result.pass);
  const Contender ours = workload->plan(job.handle, job.planning, result.pass);
  const Buffers set = arena.buffers(Rotation{*workload}, small.type, ours.scratch_bytes).front();
  std::vector<double> times;
  for (int round = 0; round < launch_rounds; ++round) {
    times.push_back(host_microseconds([&, stream = rig.stream()] {
      for (int i = 0; i < launches; ++i) {
        for (const Stage& stage : ours.stages) stage.run(set, stream);
      }
    }));
    job.handle.synchronize(rig.stream());
  }
  return median(times) / launches / static_cast<double>(ours.stages.size());
}

void attempt(OverheadResult& result, const std::function<void()>& work) {
  try {
    if (result.failure.empty()) work();
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
}

}  // namespace

std::vector<OverheadResult> measure_overhead(const Job& job) {
  std::vector<OverheadResult> results = job.runs<OverheadResult>();
  fmt::print(stderr, "Planning {} shapes for each of {} cases on {}\n", overhead_shapes,
             job.cases.size(), job.handle.device_name());
  std::vector<std::vector<std::function<void()>>> planners(results.size());
  impl::concurrently(results.size(), [&](std::size_t i) {
    attempt(results[i], [&] { planners[i] = survey(job, results[i]); });
  });

  const std::unique_ptr<Rig> rig = make_rig(job.handle);
  Arena arena{job.handle, rig->stream()};
  for (std::size_t i = 0; i < results.size(); ++i) {
    OverheadResult& result = results[i];
    fmt::print(stderr, "[{}/{}] {} {}\n", i + 1, results.size(), result.of->title(),
               name(result.pass));
    attempt(result, [&] {
      std::vector<double> times;
      for (const auto& plan : planners[i]) times.push_back(host_microseconds(plan));
      result.plan_microseconds = median(times);
      if (job.on_gpu()) result.launch_microseconds = time_launch(job, *rig, arena, result);
    });
  }
  return results;
}

}  // namespace sailfin::cli
