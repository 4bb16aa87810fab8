#include "replay/verdict.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cfloat>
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

double count(const TensorDesc& desc) { return std::max(static_cast<double>(desc.elements()), 1.0); }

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
  [[nodiscard]] bool is_seen(Uid uid) const { return !outline_.is_packed(uid); }

  void follow(const Step& step) {
    const Graph graph = outline_.alone(step);
    const Values uncancelled = on_magnitudes(step, graph);
    for (auto& [uid, bytes] : run_reference(graph, values_)) values_[uid] = std::move(bytes);
    Drift before;
    for (const Port& port : step.ports) {
      const Drift& drift = drifts_[port.uid];
      const bool rounds_to_tf32 =
          strictness_.tf32 && (port.role == "weights" || step.kind == "matmul");
      before = {std::max({before.coarsest, drift.coarsest,
                          rounds_to_tf32 ? rounding_tolerance(DType::f16) : 0}),
                std::max(before.roundings, drift.roundings)};
    }
    for (const Port& port : step.ports) {
      if (!port.is_output || !is_seen(port.uid)) continue;
      Drift drift;
      if (const DType type = outline_.desc(port.uid).type; is_floating(type))
        drift = {std::max(before.coarsest, rounding_tolerance(type)), before.roundings + 1};
      compare_result(step, port, drift.tolerance() * strictness_.tolerance,
                     typical_size(step, port, uncancelled));
      values_[port.uid] = seen_.at(port.uid);
      // The run that stored it may have summed in another order than the one that did not.
      if (outline_.is_virtual(port.uid)) drifts_[port.uid] = drift;
    }
  }

  /// How many elements of the step's image there are for each of this result's, if it may be a sum
  /// of them. Random weights leave nothing to cancel but by chance.
  [[nodiscard]] double terms_of(const Step& step, const Port& result) const {
    const Port* image = outline_.largest_image_in(step);
    const auto mixes = [&](const Port& port) {
      return port.role == "weights" && (!port.is_output || &port == &result);
    };
    if (!result.is_output || image == nullptr || std::ranges::any_of(step.ports, mixes)) return 1;
    return count(outline_.desc(image->uid)) / count(outline_.desc(result.uid));
  }

  /// Its results had its images no signs. None unless it may sum them.
  [[nodiscard]] Values on_magnitudes(const Step& step, const Graph& graph) const {
    if (std::ranges::none_of(step.ports,
                             [&](const Port& port) { return terms_of(step, port) > 1; }))
      return {};
    Values inputs;
    for (const Port& port : step.ports) {
      if (port.is_output) continue;
      Bytes& bytes = inputs[port.uid] = values_.at(port.uid);
      const DType type = outline_.desc(port.uid).type;
      if (port.role != "image" || !is_floating(type)) continue;
      const auto size = static_cast<std::size_t>(size_of(type));
      for (std::size_t top = size - 1; top < bytes.size(); top += size)
        bytes[top] &= std::byte{0x7F};
    }
    return run_reference(graph, inputs);
  }

  /// A result's root mean square; for a sum, at least what it would be had nothing cancelled.
  [[nodiscard]] double typical_size(const Step& step, const Port& port,
                                    const Values& uncancelled) const {
    const TensorDesc& desc = outline_.desc(port.uid);
    double squares = sum_of_squares(desc, values_.at(port.uid));
    if (const double terms = terms_of(step, port); terms > 1)
      squares = std::max(squares, sum_of_squares(desc, uncancelled.at(port.uid)) / terms);
    // Below its normal numbers, f16 has a fixed step.
    return std::max(std::sqrt(squares / count(desc)), desc.type == DType::f16 ? 0x1p-14 : 0);
  }

  void compare_result(const Step& step, const Port& port, double tolerance, double typical) {
    const Uid uid = port.uid;
    const TensorDesc& desc = outline_.desc(uid);
    const Bytes& expected = values_.at(uid);
    const Bytes& actual = seen_.at(uid);
    const double overflow = desc.type == DType::f16   ? 0x1p16
                            : desc.type == DType::f64 ? DBL_MAX
                                                      : 0x1p128;
    std::int64_t wrong = 0;
    std::string first;
    for_each_element(desc, [&](const Dims& at, std::size_t place) {
      const double want = element(desc.type, expected, place);
      const double got = element(desc.type, actual, place);
      if (got == want || (std::isnan(got) && std::isnan(want))) return;
      // A last bit may also decide whether a result overflows.
      const double bounded = std::clamp(want, -overflow, overflow);
      const double share = std::abs(std::clamp(got, -overflow, overflow) - bounded) /
                           (tolerance * (std::abs(bounded) + typical));
      if (share <= 1) {
        verdict_.worst = std::max(verdict_.worst, share);
      } else if (wrong++ == 0) {
        first = fmt::format("[{}] is {:.9g}, not {:.9g}", fmt::join(at, ", "), got, want);
      }
    });
    verdict_.values += desc.elements();
    if (wrong == 0) return;
    verdict_.faults.push_back(fmt::format(
        "{} of {} (tensor {}): {} of {} values differ from the reference; the one at {}", port.name,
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

Verdict judge(const Outline& outline, Values inputs, const Values& seen, Strictness strictness) {
  return Judge{outline, std::move(inputs), seen, strictness}.run();
}

}  // namespace sailfin::cli
