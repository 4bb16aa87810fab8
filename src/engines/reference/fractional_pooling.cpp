#include "engines/reference/fractional_pooling.hpp"

#include <cmath>
#include <optional>
#include <vector>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

using enum FractionalPooling::Port;

/// Calls visit(input index, its name in the operation's index kind) in row-major order.
template <class Visit>
void for_each_tap(const FractionalPooling& pooling, const RunArguments& run, const Dims& output,
                  Visit visit) {
  const Elements drawn{pooling.tensor(samples), run.ports[samples]};
  const Dims steps = steps_of_indices(pooling.axes, pooling.index_kind);
  Dims starts;
  Dims window;
  for (std::size_t i = 0; i < pooling.axes.size(); ++i) {
    const double sample = drawn[{output[0], output[1], static_cast<int64_t>(i)}];
    starts.push_back(WindowStarts{pooling.axes[i], sample, pooling.placement_type}[output[2 + i]]);
    window.push_back(pooling.axes[i].window);
  }
  for_each_index(window, [&](const Dims& tap) {
    Dims at = output;
    int64_t index = (output[0] * pooling.unpooled().extents[1] + output[1]) * steps.back();
    for (std::size_t i = 0; i < window.size(); ++i) {
      at[2 + i] = starts[i] + tap[i];
      index += steps[i] * (pooling.index_kind == IndexKind::compact ? tap[i] : at[2 + i]);
    }
    visit(at, static_cast<double>(index));
  });
}

}  // namespace

void fractional_pool_forward(const FractionalPooling& pooling, const RunArguments& run) {
  const auto port = [&](std::size_t i) { return Elements{pooling.tensor(i), run.ports[i]}; };
  for_each_index(pooling.pooled().extents, [&](const Dims& output) {
    std::optional<double> best;
    for_each_tap(pooling, run, output, [&](const Dims& at, double index) {
      const double value = port(x)[at];
      if (best && !(value > *best) && !std::isnan(value)) return;
      best = value;
      port(y).set(output, value);
      if (pooling.has(indices)) port(indices).set(output, index);
    });
  });
}

void fractional_pool_backward(const FractionalPooling& pooling, const RunArguments& run) {
  const auto port = [&](std::size_t i) { return Elements{pooling.tensor(i), run.ports[i]}; };
  const Dims steps = row_major_strides(pooling.unpooled().extents);
  std::vector<double> sums(static_cast<std::size_t>(pooling.unpooled().elements()));
  const auto sum_at = [&](const Dims& at) -> double& {
    return sums[static_cast<std::size_t>(dot(at, steps))];
  };
  for_each_index(pooling.pooled().extents, [&](const Dims& output) {
    for_each_tap(pooling, run, output, [&](const Dims& at, double index) {
      if (index == port(indices)[output]) sum_at(at) += port(dy)[output];
    });
  });
  for_each_index(pooling.unpooled().extents, [&](const Dims& at) { port(dx).set(at, sum_at(at)); });
}

}  // namespace sailfin::impl::reference
