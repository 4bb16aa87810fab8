#include "precompile/subjects.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "bench/job.hpp"
#include "precompile/resizable_graph.hpp"

namespace sailfin::cli {
namespace {

Case resized(Case given, Sizes& sizes) {
  const Dims old = given.layer.x;
  Dims& x = given.layer.x;
  x[0] = sizes.batch(x.size() > 1 ? x[1] : 1);
  for (std::size_t axis = 2; axis < x.size(); ++axis) x[axis] = sizes.extent(old[axis]);
  if (Dims noise = given.layer.dims("noise_shape"); !noise.empty()) {
    const std::size_t first = x.size() - noise.size();
    for (std::size_t i = 0; i < noise.size(); ++i) {
      if (noise[i] == old[first + i]) noise[i] = x[first + i];
    }
    given.layer.fields["noise_shape"] = noise;
  }
  return given;
}

Subject subject_of(const Case& given, Pass pass) {
  return {fmt::format("{} {}", given.title(), name(pass)),
          [=](const Handle& handle, const PlanOptions& options, Sizes* sizes) {
            const auto workload = given.layer.operation->load(
                sizes != nullptr ? resized(given, *sizes) : given, pass);
            std::string names;
            for (const auto& stage : workload->plan(handle, {options, options}, pass).stages)
              names += stage.kernel;
            return names;
          }};
}

Subject subject_of(const std::string& title, const std::string& json) try {
  const Graph own = Graph::from_json(json);
  return {title, [own, graph = ResizableGraph{own}](const Handle& handle,
                                                    const PlanOptions& options, Sizes* sizes) {
            const Plan plan = (sizes != nullptr ? graph.at(*sizes) : own).build(handle, options);
            std::string names;
            for (const KernelInfo& kernel : plan.kernels()) names += kernel.name;
            return names;
          }};
} catch (const Error& error) {
  fail("{}: {}", title, error.what());
}

/// The distinct graphs that SAILFIN_LOG=graphs wrote among other lines; none if it is no such log.
std::vector<Subject> logged_graphs(const std::string& file, const std::string& text) {
  std::map<std::string, int> numbers;
  bool has_whole_graph = false;
  std::istringstream lines{text};
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    // A progress bar may have begun the line.
    const std::size_t start = line.find(R"({"format":"sailfin graph")");
    if (start == std::string::npos) continue;
    line.erase(0, start);
    if (line.ends_with('\r')) line.pop_back();
    has_whole_graph |= line.ends_with("]}");
    numbers.try_emplace(line, number);
  }
  if (!has_whole_graph) return {};
  std::vector<Subject> subjects;
  subjects.reserve(numbers.size());
  for (const auto& [json, number] : numbers)
    subjects.push_back(subject_of(fmt::format("{}, line {}", file, number), json));
  return subjects;
}

std::string text_of(const std::string& file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) return {};
  std::ifstream stream{file, std::ios::binary};
  std::string text{std::istreambuf_iterator<char>{stream}, {}};
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace

std::vector<Subject> load_subjects(const std::string& file, const Handle& target,
                                   BenchOptions selection) {
  const std::string text = text_of(file);
  std::vector<Subject> subjects = logged_graphs(file, text);
  if (!subjects.empty()) return subjects;
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start != std::string::npos && text[start] != '[') return {subject_of(file, text)};

  selection.suite = file;
  selection.no_peers = true;
  const Job job{target, selection};
  for (const Case& each : job.cases) {
    for (const Pass pass : job.passes) {
      if (each.has(pass)) subjects.push_back(subject_of(each, pass));
    }
  }
  return subjects;
}

}  // namespace sailfin::cli
