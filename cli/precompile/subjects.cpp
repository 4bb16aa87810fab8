#include "precompile/subjects.hpp"

#include <cmath>
#include <fstream>
#include <set>

#include "bench/job.hpp"
#include "files.hpp"
#include "precompile/resizable_graph.hpp"

namespace sailfin::cli {
namespace {

Case resized(Case given, Sizes& sizes) {
  const Dims old = given.layer.x;
  Dims& x = given.layer.x;
  x[0] = sizes.batch(x[0], x.size() > 1 ? x[1] : 1);
  // The channels of these norms are the last axis.
  const std::string kind = given.layer.find<std::string>("kind").value_or("");
  const std::size_t first_spatial = kind == "layer" || kind == "rms" ? 1 : 2;
  Dims size = given.layer.dims("size");
  for (std::size_t i = 0; i + 2 < x.size(); ++i) {
    const std::size_t axis = first_spatial + i;
    x[axis] = sizes.extent(old[axis]);
    if (i < size.size())
      size[i] = static_cast<std::int64_t>(
          std::ceil(static_cast<double>(size[i]) * static_cast<double>(x[axis]) /
                    static_cast<double>(old[axis])));
  }
  if (!size.empty()) given.layer.fields["size"] = size;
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

Subject subject_of(const std::string& title, std::string_view json) try {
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

constexpr std::string_view graph_start = R"({"format":"sailfin graph")";

/// The distinct graphs that SAILFIN_LOG=graphs wrote among other lines.
class Log {
 public:
  explicit Log(std::string file) : file_{std::move(file)} {}

  void read(std::string_view lines) {
    for (std::size_t begin = 0; begin < lines.size(); ++number_) {
      const std::size_t end = std::min(lines.find('\n', begin), lines.size());
      const std::string_view line = lines.substr(begin, end - begin);
      for (std::size_t at = 0; (at = line.find(graph_start, at)) != line.npos;
           at = line.find('\r', at))
        read_graph(line.substr(at));
      begin = end + 1;
    }
  }

  /// None if it is no such log.
  std::vector<Subject> subjects;

 private:
  /// From a graph's start. A progress bar may share its line, and returns to the start of that.
  void read_graph(std::string_view line) {
    line = line.substr(0, line.find('\r'));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    // A graph of many lines starts so too. In a log, it is one that was cut short.
    if (!line.ends_with("]}")) {
      if (cut_short_ == 0) cut_short_ = number_;
    } else if (!seen_.contains(line)) {
      subjects.push_back(subject_of(fmt::format("{}, line {}", file_, number_), line));
      seen_.emplace(line);
    }
    if (cut_short_ != 0 && !subjects.empty())
      fail("{}, line {}: its graph is not whole", file_, cut_short_);
  }

  std::string file_;
  std::size_t number_ = 1;
  std::size_t cut_short_ = 0;
  std::set<std::string, std::less<>> seen_;
};

}  // namespace

std::vector<Subject> load_subjects(const std::string& file, const Handle& target,
                                   BenchOptions selection) {
  // Only a log may be longer than a graph, and is then read in parts.
  std::ifstream stream{file, std::ios::binary};
  std::string text;
  Log log{file};
  read_beyond(most_graph_bytes, stream, text);
  const bool is_long = text.size() > most_graph_bytes;
  while (text.size() > most_graph_bytes) {
    const std::size_t whole_lines = text.rfind('\n') + 1;
    if (whole_lines == 0) fail("{} has a line of over {} MiB", file, most_graph_bytes >> 20U);
    log.read(std::string_view{text}.substr(0, whole_lines));
    text.erase(0, whole_lines);
    read_beyond(most_graph_bytes, stream, text);
  }
  log.read(text);
  std::vector<Subject> subjects = std::move(log.subjects);
  if (!subjects.empty()) return subjects;
  if (is_long) fail("{} logs no graph, and a graph may have {} MiB", file, most_graph_bytes >> 20U);
  const std::size_t start =
      text.find_first_not_of(" \t\r\n", text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  if (start != std::string::npos && text[start] != '[') return {subject_of(file, text)};

  selection.suite = file;
  selection.no_peers = true;
  const Job job{target, selection};
  for (const auto& [each, pass] : job.runs()) subjects.push_back(subject_of(*each, pass));
  return subjects;
}

}  // namespace sailfin::cli
