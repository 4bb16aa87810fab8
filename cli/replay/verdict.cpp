#include "replay/verdict.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace sailfin::cli {
namespace {

/// Calls visit(indices, place in the tensor's Values) for each element.
template <class Visit>
void for_each_element(const TensorDesc& desc, const Visit& visit) {
  Dims at(desc.extents.size());
  std::int64_t place = origin_of(desc);
  for (std::int64_t left = desc.elements(); left > 0; --left) {
    visit(at, static_cast<std::size_t>(place));
    for (std::size_t axis = at.size(); axis-- > 0;) {
      place += desc.strides[axis];
      if (++at[axis] < desc.extents[axis]) break;
      place -= std::exchange(at[axis], 0) * desc.strides[axis];
    }
  }
}

double sum_of_squares(const TensorDesc& desc, const Bytes& bytes) {
  double sum = 0;
  for_each_element(desc, [&](const Dims&, std::size_t place) {
    if (const double value = element(desc.type, bytes, place); std::isfinite(value))
      sum += value * value;
  });
  return sum;
}

/// How far the reference's value of a tensor may be from the device's.
struct Drift {
  double coarsest = 0;  ///< The tolerance of the narrowest type on the way to it.
  int roundings = 0;    ///< Along the longest way.

  [[nodiscard]] double tolerance() const { return coarsest * std::sqrt(roundings); }
};

class Judge {
 public:
  Judge(const Outline& outline, Values inputs, const Values& seen, Strictness strictness)
      : outline_{outline}, values_{std::move(inputs)}, seen_{seen}, strictness_{strictness} {}

  Verdict run() && {
    for (const Step& step : outline_.steps()) follow(step);
    // What is left is inputs, of which only a dropout state may have changed.
    for (const auto& [uid, bytes] : values_) {
      if (is_seen(uid) && bytes != seen_.at(uid))
        verdict_.faults.push_back(
            fmt::format("input tensor {} is not as the reference left it", uid));
    }
    return std::move(verdict_);
  }

 private:
  [[nodiscard]] bool is_seen(Uid uid) const {
    return seen_.contains(uid) && !outline_.is_packed(uid);
  }

  void follow(const Step& step) {
    const Graph graph = outline_.alone(step);
    for (auto& [uid, bytes] : run_reference(graph, values_)) values_[uid] = std::move(bytes);
    Drift before;
    if (strictness_.tf32 && step.kind.starts_with("convolution"))
      before.coarsest = rounding_tolerance(DType::f16);
    for (const Tensor& input : graph.inputs()) {
      const Drift& drift = drifts_[input.uid()];
      before = {std::max(before.coarsest, drift.coarsest),
                std::max(before.roundings, drift.roundings)};
    }
    for (const auto& [port, uid] : step.ports) {
      if (std::ranges::count(graph.outputs(), uid, &Tensor::uid) == 0) continue;
      Drift drift;
      if (const DType type = outline_.desc(uid).type; is_floating(type))
        drift = {std::max(before.coarsest, rounding_tolerance(type)), before.roundings + 1};
      if (is_seen(uid)) {
        compare_result(step, port, drift.tolerance() * strictness_.tolerance);
        values_[uid] = seen_.at(uid);
      } else {
        drifts_[uid] = drift;
      }
    }
  }

  /// A result's root mean square; for a sum, at least what it would be had nothing cancelled.
  [[nodiscard]] double typical_size(const Step& step, const std::string& port) const {
    const auto squares = [&](const std::string& of) {
      return sum_of_squares(outline_.desc(step.ports.at(of)), values_.at(step.ports.at(of)));
    };
    const auto count = [&](const std::string& of) {
      return std::max(static_cast<double>(outline_.desc(step.ports.at(of)).elements()), 1.0);
    };
    double uncancelled = 0;
    if (step.kind == "sum") uncancelled = squares("x");
    if (port == "dbias" || port == "dscale") uncancelled = squares("dy");
    if (port == "saved_mean" || (port == "y" && step.attribute("mode") == "average"))
      uncancelled = squares("x") * std::pow(count(port) / count("x"), 2);
    return std::sqrt(std::max(squares(port), uncancelled) / count(port));
  }

  void compare_result(const Step& step, const std::string& port, double tolerance) {
    const Uid uid = step.ports.at(port);
    const TensorDesc desc = outline_.desc(uid);
    const Bytes& expected = values_.at(uid);
    const Bytes& actual = seen_.at(uid);
    // Below its normal numbers, f16 has a fixed step.
    const double typical =
        std::max(typical_size(step, port), desc.type == DType::f16 ? 0x1p-14 : 0);
    std::int64_t wrong = 0;
    std::string first;
    for_each_element(desc, [&](const Dims& at, std::size_t place) {
      const double want = element(desc.type, expected, place);
      const double got = element(desc.type, actual, place);
      if (got == want || (std::isnan(got) && std::isnan(want))) return;
      const double share = std::abs(got - want) / (tolerance * (std::abs(want) + typical));
      if (share <= 1) {
        verdict_.worst = std::max(verdict_.worst, share);
      } else if (wrong++ == 0) {
        first = fmt::format("[{}] is {:.9g}, not {:.9g}", fmt::join(at, ", "), got, want);
      }
    });
    verdict_.values += desc.elements();
    if (wrong == 0) return;
    verdict_.faults.push_back(fmt::format(
        "{} of {} (tensor {}): {} of {} values differ from the reference; the one at {}", port,
        step.kind, uid, wrong, desc.elements(), first));
  }

  const Outline& outline_;
  Values values_;
  const Values& seen_;
  Strictness strictness_;
  std::map<Uid, Drift> drifts_;
  Verdict verdict_;
};

}  // namespace

std::set<Uid> find_deciding_tensors(const Outline& outline) {
  std::set<Uid> uids;
  for (const Step& step : outline.steps()) {
    const bool picks = step.kind == "pooling_backward" ||
                       (step.has("indices") && !step.kind.starts_with("unpooling"));
    for (const auto& [port, uid] : step.ports) {
      const bool decides = port == "at" || port == "samples" || (port == "x" && picks);
      if (decides && outline.is_virtual(uid)) uids.insert(uid);
    }
  }
  return uids;
}

Verdict judge(const Outline& outline, Values inputs, const Values& seen, Strictness strictness) {
  return Judge{outline, std::move(inputs), seen, strictness}.run();
}

}  // namespace sailfin::cli
