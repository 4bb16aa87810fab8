#include <fmt/format.h>

#include <cmath>
#include <map>

#include "bench/report.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

using Row = std::vector<std::string>;
using Figure = std::optional<double>;

/// `alignments` has a < or a > for each column.
std::string render(const std::vector<Row>& rows, std::string_view alignments) {
  std::vector<std::size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string gap(widths[i] - row[i].size(), ' ');
      line += (alignments[i] == '<' ? row[i] + gap : gap + row[i]) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string decimal(Figure value) { return value ? fmt::format("{:.1f}", *value) : "-"; }
std::string percent(Figure value) { return value ? fmt::format("{:.0f}%", 100 * *value) : "-"; }
std::string times(Figure value) { return value ? fmt::format("{:.2f}x", *value) : "-"; }

std::string heading(const Job& job) {
  return fmt::format("sailfin {} on {} ({}{})\n", version(), job.handle.device_name(),
                     job.handle.architecture(),
                     job.on_gpu() ? "" : fmt::format(", {} threads", job.handle.threads()));
}

Row identity(const Case& of) {
  return {of.layer.name, std::string{name(of.type)}, std::string{name(of.layout)}};
}

Row operator+(Row left, const Row& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class Summary {
 public:
  void add(Figure value, const Case& of) {
    if (!value) return;
    log_sum_ += std::log(*value);
    ++count_;
    if (worst_ && *worst_ <= *value) return;
    worst_ = value;
    worst_layer_ = of.layer.name;
  }

  /// The geometric mean, the worst, and the layer that has it.
  [[nodiscard]] Row cells(std::string (*format)(Figure)) const {
    return {format(count_ == 0 ? Figure{} : std::exp(log_sum_ / count_)), format(worst_),
            worst_layer_};
  }

 private:
  double log_sum_ = 0;
  int count_ = 0;
  Figure worst_;
  std::string worst_layer_;
};

std::string details(const Measurement& measurement) {
  Row stages = measurement.kernels;
  for (std::size_t i = 0; i < measurement.stage_microseconds.size(); ++i) {
    stages[i] += fmt::format(" {:.1f} us", measurement.stage_microseconds[i]);
  }
  return fmt::format("{}", fmt::join(stages, "; "));
}

std::string time_cell(const Measurement& measurement) {
  if (!measurement.microseconds) return std::string{name(measurement.outcome)};
  return (measurement.outcome == Outcome::correct ? "" : "*") + decimal(measurement.microseconds);
}

std::string cases_table(const Job& job, std::span<const SpeedResult> results, Pass pass) {
  const std::string peer{job.peer_name()};
  const auto peer_cells = [&](const Row& cells) { return job.with_peer ? cells : Row(2); };
  std::vector<Row> rows{
      Row{std::string{name(pass)}, "type", "channels", "floor us", "sailfin us", "of floor"} +
      peer_cells({peer + " us", "speedup"}) + Row{job.details ? "kernels" : ""}};
  for (const SpeedResult& result : results) {
    if (result.pass != pass) continue;
    rows.push_back(
        identity(*result.of) +
        Row{decimal(result.floor_microseconds), time_cell(result.ours),
            percent(result.share_of_floor())} +
        peer_cells({result.peer ? time_cell(*result.peer) : "-", times(result.speedup())}) +
        Row{job.details ? details(result.ours) : ""});
  }
  return render(rows, "<<<>>>>><");
}

std::string summary_table(const Job& job, std::span<const SpeedResult> results) {
  std::vector<Row> rows{{"geometric means", "", "of floor", "worst", ""}};
  if (job.with_peer) rows[0] = rows[0] + Row{fmt::format("vs {}", job.peer_name()), "worst", ""};
  for (const Pass pass : job.passes) {
    std::map<std::string, std::pair<Summary, Summary>> groups;
    for (const SpeedResult& result : results) {
      if (result.pass != pass) continue;
      const Case& of = *result.of;
      for (const auto& group :
           {std::string{"all"}, fmt::format("{} {}", name(of.type), name(of.layout))}) {
        groups[group].first.add(result.share_of_floor(), of);
        groups[group].second.add(result.speedup(), of);
      }
    }
    if (groups.size() == 2) groups.erase("all");
    for (const auto& [group, summaries] : groups) {
      rows.push_back(Row{std::string{name(pass)}, group} + summaries.first.cells(percent) +
                     (job.with_peer ? summaries.second.cells(times) : Row{}));
    }
  }
  return render(rows, "<<>><>><");
}

std::string notes(const Job& job, std::span<const SpeedResult> results) {
  std::string text;
  for (const SpeedResult& result : results) {
    const std::string title = fmt::format("{} {}", result.of->title(), name(result.pass));
    if (const Measurement& ours = result.ours; ours.outcome != Outcome::correct) {
      text += fmt::format("{}: {}: {}\n", title, name(ours.outcome), ours.message);
    }
    const auto& peer = result.peer;
    if (peer && (peer->outcome == Outcome::wrong || peer->outcome == Outcome::failed)) {
      text += fmt::format("* {} on {}: {}\n", job.peer_name(), title, peer->message);
    }
  }
  return text.empty() ? "Every result matches the reference.\n" : text;
}

}  // namespace

std::string table(const Job& job, std::span<const SpeedResult> results) {
  Row parts{heading(job) +
            "The floor is the time of a copy that moves as many bytes, or of a convolution's\n"
            "products at the device's peak if that is more.\n"};
  for (const Pass pass : job.passes) parts.push_back(cases_table(job, results, pass));
  if (job.cases.size() > 1) parts.push_back(summary_table(job, results));
  parts.push_back(notes(job, results));
  return fmt::format("{}", fmt::join(parts, "\n"));
}

std::string table(const Job& job, std::span<const OverheadResult> results) {
  Row parts{heading(job) + fmt::format("Kernels are counted for each direction over {} random "
                                       "batch and image sizes.\n",
                                       overhead_shapes)};
  for (const Pass pass : job.passes) {
    std::vector<Row> rows{
        {std::string{name(pass)}, "type", "channels", "plan us", "launch us", "kernels", ""}};
    Figure most_plan;
    Figure most_launch;
    std::size_t most_kernels = 0;
    for (const OverheadResult& result : results) {
      if (result.pass != pass) continue;
      if (!result.failure.empty()) {
        rows.push_back(identity(*result.of) + Row{"-", "-", "-", result.failure});
        continue;
      }
      std::vector<std::size_t> counts;
      Row names;
      for (const Row& stage : result.kernels) {
        most_kernels = std::max(most_kernels, counts.emplace_back(stage.size()));
        if (job.details) names = names + stage;
      }
      most_plan = std::max(most_plan, Figure{result.plan_microseconds});
      most_launch = std::max(most_launch, result.launch_microseconds);
      rows.push_back(identity(*result.of) + Row{decimal(result.plan_microseconds),
                                                decimal(result.launch_microseconds),
                                                fmt::format("{}", fmt::join(counts, " + ")),
                                                fmt::format("{}", fmt::join(names, "; "))});
    }
    rows.push_back(
        {"worst", "", "", decimal(most_plan), decimal(most_launch), std::to_string(most_kernels)});
    parts.push_back(render(rows, "<<<>>><"));
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

}  // namespace sailfin::cli
