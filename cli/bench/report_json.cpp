#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/report.hpp"
#include "info.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// Grows when a key goes or changes its meaning; new keys do not count.
constexpr int format_version = 1;

OrderedJson or_null(std::optional<double> value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

/// As a suite spells it, with the batch that ran.
OrderedJson describe(const Layer& layer) {
  OrderedJson entry{{"name", layer.name}, {"x", layer.x}};
  for (const auto& [key, value] : layer.fields) {
    const auto* number = std::get_if<double>(&value);
    entry[key] = number != nullptr && std::isinf(*number)
                     ? OrderedJson("inf")
                     : std::visit([](const auto& held) { return OrderedJson(held); }, value);
  }
  return entry;
}

OrderedJson describe(const Case& of, Pass pass) {
  return {{"operation", of.layer.operation->name},
          {"layer", describe(of.layer)},
          {"type", name(of.type)},
          {"layout", name(of.layout)},
          {"pass", name(pass)}};
}

OrderedJson describe(const Measurement& measurement) {
  OrderedJson entry{{"outcome", name(measurement.outcome)},
                    {"us", or_null(measurement.microseconds)},
                    {"kernels", measurement.kernels}};
  if (!measurement.stage_microseconds.empty()) entry["stage_us"] = measurement.stage_microseconds;
  if (!measurement.message.empty()) entry["message"] = measurement.message;
  return entry;
}

std::string document(const Job& job, const char* key, OrderedJson entries) {
  OrderedJson versions{{"sailfin", version()}};
  for (const LibraryStatus& library : libraries()) {
    if (library.found) versions[library.name] = library.text;
  }
  const OrderedJson whole{{"format", format_version},
                          {"hardware",
                           {{"device", device_text(job.handle.device())},
                            {"name", job.handle.device_name()},
                            {"architecture", job.handle.architecture()},
                            {"threads", job.handle.threads()}}},
                          {"versions", versions},
                          {"engine", name(job.planning.forward.engine)},
                          {"tf32", job.planning.forward.allow_tf32},
                          {"autotune", job.planning.forward.autotune},
                          {key, std::move(entries)}};
  return whole.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

}  // namespace

std::string json(const Job& job, std::span<const SpeedResult> results) {
  OrderedJson entries = OrderedJson::array();
  for (const SpeedResult& result : results) {
    OrderedJson& entry = entries.emplace_back(describe(*result.of, result.pass));
    entry["floor_us"] = or_null(result.floor_microseconds);
    entry["copy_us"] = or_null(result.copy_microseconds);
    entry["sailfin"] = describe(result.ours);
    entry["peers"] = OrderedJson::object();
    if (result.peer) entry["peers"][std::string{job.peer_name()}] = describe(*result.peer);
  }
  return document(job, "results", std::move(entries));
}

std::string json(const Job& job, std::span<const OverheadResult> results) {
  OrderedJson entries = OrderedJson::array();
  for (const OverheadResult& result : results) {
    OrderedJson& entry = entries.emplace_back(describe(*result.of, result.pass));
    if (!result.failure.empty()) {
      entry["failure"] = result.failure;
      continue;
    }
    entry["shapes"] = overhead_shapes;
    entry["kernels"] = result.kernels;
    entry["plan_us"] = result.plan_microseconds;
    entry["launch_us"] = or_null(result.launch_microseconds);
  }
  return document(job, "overhead", std::move(entries));
}

}  // namespace sailfin::cli
