#include "bench/bench.hpp"

#include <fstream>

#include "bench/report.hpp"

namespace sailfin::cli {
namespace {

void write_file(const std::string& path, const std::string& text, std::ios::openmode mode) {
  std::ofstream file{path, mode};
  if (!(file << text << std::flush)) fail("cannot write {}", path);
}

template <class Result>
void report(const BenchOptions& options, const Job& job, const std::vector<Result>& results) {
  const bool wants_json = options.json || !options.output.empty();
  const std::string document = wants_json ? json(job, results) : "";
  fmt::print("{}", options.json ? document : table(job, results));
  if (!options.output.empty()) write_file(options.output, document, std::ios::trunc);
}

}  // namespace

bool run_bench(const BenchOptions& options) {
  const Job job{options};
  // Finds a bad path before the measurements are made, and keeps what the file holds until then.
  if (!options.output.empty()) write_file(options.output, "", std::ios::app);
  if (options.overhead) {
    const std::vector<OverheadResult> results = measure_overhead(job);
    report(options, job, results);
    return std::ranges::all_of(results, [](const auto& result) { return result.failure.empty(); });
  }
  const std::vector<SpeedResult> results = measure_speed(job);
  report(options, job, results);
  return succeeded(results);
}

}  // namespace sailfin::cli
