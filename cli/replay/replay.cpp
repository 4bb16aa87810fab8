#include "replay/replay.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>

#include "bench/job.hpp"
#include "bench/rig.hpp"
#include "files.hpp"
#include "replay/trial.hpp"

namespace sailfin::cli {
namespace {

Graph load_graph(const std::string& path) {
  const bool is_piped = path == "-";
  try {
    std::ifstream file;
    if (!is_piped) file.open(path, std::ios::binary);
    std::istream& stream = is_piped ? std::cin : file;
    if (!stream) fail("{}", std::strerror(errno));
    std::string json;
    read_beyond(most_graph_bytes, stream, json);
    if (stream.bad()) fail("{}", std::strerror(errno));
    if (json.size() > most_graph_bytes) fail("a graph may have {} MiB", most_graph_bytes >> 20U);
    return Graph::from_json(json);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", is_piped ? "standard input" : path, error.what());
  }
}

void print_time(Rig& rig, const Execution& execution) {
  try {
    fmt::print("A run takes {:.1f} us\n", rig.time([&] { execution.run(); }));
  } catch (const Error& error) {
    // A GPU's clock needs a plan that a CUDA graph can hold.
    if (error.status() != Status::not_supported) throw;
    fmt::print("It cannot be timed: {}\n", error.what());
  }
}

}  // namespace

void run_replay(const ReplayOptions& options) {
  const Graph graph = load_graph(options.file);
  if (options.draw) return fmt::print("{}", graph.graphviz());
  if (graph.outputs().empty()) fail("every result of the graph is virtual, so nothing comes of it");

  const PlanOptions planning{.engine = parse_engine(options.engine),
                             .allow_tf32 = options.tf32,
                             .unfused = options.unfused};
  const Handle handle = open_device(options.device, planning.engine, options.threads);
  const std::unique_ptr<Rig> rig = make_rig(handle);
  const Trial trial{handle, rig->stream(), graph, planning, options.seed};
  const Execution& execution = trial.execution();
  const Plan& plan = execution.plan();
  fmt::print("{}\nOn {}: operations {}, kernels {}, workspace {} bytes\n", plan.explain(),
             handle.device_name(), trial.outline().steps().size(), plan.kernels().size(),
             plan.workspace_bytes());
  // The cut should be there to read if a kernel crashes, and while the reference takes its time.
  static_cast<void>(std::fflush(stdout));
  Values seen = execution.results();
  print_time(*rig, execution);
  static_cast<void>(std::fflush(stdout));
  if (options.no_check) return;

  const Verdict verdict = trial.verdict_on(std::move(seen), options.tolerance);
  if (!verdict.faults.empty()) fail("{}", fmt::join(verdict.faults, "\nsailfin: "));
  if (verdict.values == 0)
    return fmt::print("It has no values to compare: they are empty or packed\n");
  fmt::print("All {} values match the reference; the worst uses {:.0f}% of its tolerance\n",
             verdict.values, 100 * verdict.worst);
}

}  // namespace sailfin::cli
