#include "bench/speed.hpp"

#include <map>

#include "bench/arena.hpp"
#include "runtime/concurrently.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

/// All that can be done for a case and a pass before the clock starts.
struct Prepared {
  std::unique_ptr<Workload> workload;
  std::optional<Rotation> rotation;
  std::vector<Expected> expected;
  Contender ours;
};

/// An exception becomes the measurement's outcome, so that the other cases go on.
void attempt(Measurement& measurement, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool refused = known != nullptr && known->status() == Status::not_supported;
    measurement.outcome = refused ? Outcome::refused : Outcome::failed;
    measurement.message = error.what();
  }
}

void prepare(const Job& job, SpeedResult& result, Prepared& prepared) {
  attempt(result.ours, [&] {
    prepared.workload = result.of->layer.operation->load(*result.of, result.pass);
    const Rotation rotation{*prepared.workload};
    prepared.ours = prepared.workload->plan(job.handle, job.planning, result.pass);
    prepared.expected = prepared.workload->expect(result.pass, rotation.views(result.of->type));
    if (job.planning.forward.allow_tf32 && result.of->type == DType::f32) {
      for (Expected& each : prepared.expected) each.tolerance = rounding_tolerance(DType::f16);
    }
    prepared.rotation = rotation;
  });
}

class Bench {
 public:
  explicit Bench(const Job& job)
      : job_{job}, rig_{make_rig(job.handle)}, arena_{job.handle, rig_->stream()} {}

  void expect(const Prepared& prepared) {
    if (prepared.rotation) arena_.expect(*prepared.rotation, prepared.ours.scratch_bytes);
  }

  void measure(const Prepared& prepared, SpeedResult& result) {
    if (!prepared.rotation) return;
    std::vector<std::function<double()>> sides;
    attempt(result.ours, [&] {
      const std::vector<Buffers> sets = buffers(prepared, result, prepared.ours);
      find_floor(prepared, sets, result);
      check(prepared, prepared.ours, sets.front(), result.ours);
      if (result.ours.outcome == Outcome::correct)
        sides.push_back(turn_of(prepared, result, prepared.ours, result.ours));
    });
    Contender peer;
    if (job_.with_peer) {
      Measurement& measurement = result.peer.emplace();
      attempt(measurement, [&] {
        peer = plan_peer(*prepared.workload, result.pass);
        check(prepared, peer, buffers(prepared, result, peer).front(), measurement);
        if (peer.rest) peer.rest();
        sides.push_back(turn_of(prepared, result, peer, measurement));
      });
    }
    alternate(sides);
  }

 private:
  std::vector<Buffers> buffers(const Prepared& prepared, const SpeedResult& result,
                               const Contender& contender) {
    std::vector<Buffers> sets =
        arena_.buffers(*prepared.rotation, result.of->type, contender.scratch_bytes);
    for (Buffers& set : sets)
      set.scratch = contender.saves_nothing ? sets.front().scratch : set.scratch;
    return sets;
  }

  [[nodiscard]] Contender plan_peer(const Workload& workload, Pass pass) const {
    if (!job_.on_gpu()) return workload.plan_onednn(job_.handle.threads(), pass);
    const PlanOptions at_best{.engine = Engine::cudnn,
                              .allow_tf32 = job_.planning.forward.allow_tf32,
                              .allow_nondeterminism = true,
                              .autotune = true};
    return workload.plan(job_.handle, {at_best, at_best}, pass);
  }

  /// The measurement gets the median of its turns so far.
  std::function<double()> turn_of(const Prepared& prepared, const SpeedResult& result,
                                  const Contender& contender, Measurement& measurement) {
    return [&, times = std::vector<double>{}]() mutable {
      double round = 0;
      attempt(measurement, [&] {
        const std::vector<Buffers> sets = buffers(prepared, result, contender);
        for (const Buffers& set : sets) {
          if (contender.before) contender.before(set, rig_->stream());
        }
        times.push_back(time(contender.stages, sets));
        measurement.microseconds = median(times);
        round = times.back() * static_cast<double>(sets.size());
        if (job_.details && times.size() == 1 && contender.stages.size() > 1) {
          for (const Stage& stage : contender.stages)
            measurement.stage_microseconds.push_back(time({&stage, 1}, sets));
        }
        if (contender.rest) contender.rest();
      });
      return round;
    };
  }

  void find_floor(const Prepared& prepared, std::span<const Buffers> sets, SpeedResult& result) {
    const auto stages = static_cast<double>(prepared.ours.stages.size());
    const double copies = 1 + (stages - 1) * prepared.workload->backward_copies();
    const double copy = copies * time_copy(*prepared.rotation, sets);
    result.floor_microseconds = result.copy_microseconds = copy;
    if (const double products = stages * prepared.workload->floor_products(); products > 0) {
      const double rate = rig_->product_rate(result.of->type, job_.planning.forward.allow_tf32);
      result.floor_microseconds = std::max(copy, products / rate);
    }
  }

  double time_copy(const Rotation& rotation, std::span<const Buffers> sets) {
    if (!copies_.contains(rotation.copy_bytes)) {
      std::vector<Copy> copies;
      for (const Buffers& set : sets) copies.push_back({set.outputs.front(), set.inputs.front()});
      // The first round also faults in the pages.
      const double round = rig_->time_copies(copies, rotation.copy_bytes);
      copies_[rotation.copy_bytes] = round / static_cast<double>(sets.size());
    }
    return copies_[rotation.copy_bytes];
  }

  void check(const Prepared& prepared, const Contender& contender, const Buffers& set,
             Measurement& measurement) {
    const std::vector<TensorDesc> outputs = prepared.workload->outputs();
    const std::size_t written = prepared.expected.size();
    for (std::size_t i = 0; i < written; ++i) rig_->poison(set.outputs[i], outputs[i].bytes());
    if (contender.scratch_bytes != 0) rig_->poison(set.scratch, contender.scratch_bytes);
    for (const Stage& stage : contender.stages) measurement.kernels.push_back(stage.kernel);
    if (contender.before) contender.before(set, rig_->stream());
    for (const Stage& stage : contender.stages) stage.run(set, rig_->stream());
    if (contender.after) contender.after(set, rig_->stream());
    for (std::size_t i = 0; i < written && measurement.message.empty(); ++i) {
      measurement.message = find_fault(*rig_, set.outputs[i], outputs[i], prepared.expected[i]);
    }
    if (!measurement.message.empty()) measurement.outcome = Outcome::wrong;
  }

  /// A stage goes through every set before the next starts, as in a network, so that backward
  /// finds nothing of its forward in a cache.
  double time(std::span<const Stage> stages, std::span<const Buffers> sets) {
    const auto round = [&, stream = rig_->stream()] {
      for (const Stage& stage : stages) {
        for (const Buffers& set : sets) stage.run(set, stream);
      }
    };
    return rig_->time(round) / static_cast<double>(sets.size());
  }

  const Job& job_;
  std::unique_ptr<Rig> rig_;
  Arena arena_;
  std::map<std::size_t, double> copies_;
};

std::string progress(const SpeedResult& result) {
  const auto share = result.share_of_floor();
  if (!share) return std::string{name(result.ours.outcome)};
  return fmt::format("{:.1f} us, {:.0f}% of the floor", result.ours.microseconds.value_or(0),
                     100 * *share);
}

}  // namespace

std::vector<SpeedResult> measure_speed(const Job& job) {
  std::vector<SpeedResult> results = job.runs<SpeedResult>();
  fmt::print(stderr, "Planning {} cases on {}\n", job.cases.size(), job.handle.device_name());
  Bench bench{job};
  std::vector<Prepared> prepared(results.size());
  const double planning = host_microseconds([&] {
    impl::concurrently(results.size(),
                       [&](std::size_t i) { prepare(job, results[i], prepared[i]); });
  });
  fmt::print(stderr, "Planned in {:.1f} s, with {} compiles\n", planning / 1e6, stats().compiles);

  for (const Prepared& each : prepared) bench.expect(each);
  for (std::size_t i = 0; i < results.size(); ++i) {
    SpeedResult& result = results[i];
    fmt::print(stderr, "[{}/{}] {} {}: ", i + 1, results.size(), result.of->title(),
               name(result.pass));
    bench.measure(prepared[i], result);
    fmt::print(stderr, "{}\n", progress(result));
  }
  return results;
}

bool succeeded(std::span<const SpeedResult> results) {
  const auto count = [&](Outcome outcome) {
    return std::ranges::count(results, outcome, [](const auto& each) { return each.ours.outcome; });
  };
  return count(Outcome::correct) > 0 && count(Outcome::wrong) + count(Outcome::failed) == 0;
}

}  // namespace sailfin::cli
