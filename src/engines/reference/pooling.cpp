#include "engines/reference/pooling.hpp"

#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Tap {
  Dims at;        ///< Its index in the input.
  int64_t index;  ///< Its name, in the operation's index kind.
};

double sign(double value) { return std::isnan(value) ? value : (value > 0) - (value < 0); }

/// The window of one output element.
class Window {
 public:
  Window(const Pooling& pooling, const RunArguments& run, const Dims& output)
      : pooling_{pooling}, run_{run}, output_{output} {}

  [[nodiscard]] Elements port(Pooling::Port port) const {
    return {pooling_.tensor(port), run_.ports[port]};
  }

  /// Visits the taps that fall inside the input, in row-major order.
  template <class Visit>
  void for_each_tap(Visit visit) const {
    const WindowAxes& axes = pooling_.axes;
    const Dims steps = pooling_.index_steps();
    InlineVector<Taps, max_spatial_axes> taps;
    Dims counts;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      taps.push_back(axes[i].taps(output_[2 + i]));
      counts.push_back(taps[i].count);
    }
    for_each_index(counts, [&](const Dims& step) {
      Tap tap{output_, (output_[0] * pooling_.channels() + output_[1]) * steps.back()};
      for (std::size_t i = 0; i < axes.size(); ++i) {
        tap.at[2 + i] = taps[i].position + step[i] * axes[i].dilation;
        const bool compact = pooling_.index_kind == IndexKind::compact;
        tap.index += steps[i] * (compact ? taps[i].first + step[i] : tap.at[2 + i]);
      }
      visit(tap);
    });
  }

  /// The first of the largest values (or magnitudes), or else the last NaN.
  [[nodiscard]] std::optional<Tap> winner() const {
    std::optional<Tap> winner;
    double best = 0;
    for_each_tap([&](const Tap& tap) {
      const double x = port(Pooling::x)[tap.at];
      const double value = pooling_.mode == PoolMode::lp ? std::abs(x) : x;
      if (winner && !(value > best) && !std::isnan(value)) return;
      winner = tap;
      best = value;
    });
    return winner;
  }

  [[nodiscard]] double divisor() const {
    if (pooling_.divisor != 0) return static_cast<double>(pooling_.divisor);
    int64_t count = 1;
    for (std::size_t i = 0; i < pooling_.axes.size(); ++i) {
      const WindowAxis& axis = pooling_.axes[i];
      const int64_t o = output_[2 + i];
      count *= pooling_.count_pads ? axis.padded_taps(o) : axis.taps(o).count;
    }
    return static_cast<double>(std::max<int64_t>(count, 1));
  }

  [[nodiscard]] double average() const {
    double sum = 0;
    for_each_tap([&](const Tap& tap) { sum += port(Pooling::x)[tap.at]; });
    return sum / divisor();
  }

  [[nodiscard]] double norm() const {
    const auto largest = winner();
    const double scale = largest ? std::abs(port(Pooling::x)[largest->at]) : 0;
    if (pooling_.is_max_norm() || scale == 0 || !std::isfinite(scale)) return scale;
    double sum = 0;
    for_each_tap([&](const Tap& tap) {
      sum += std::pow(std::abs(port(Pooling::x)[tap.at]) / scale, pooling_.p);
    });
    return scale * std::pow(sum, 1 / pooling_.p);
  }

  /// Calls add(input index, gradient) for each tap that receives any of this output's dy.
  template <class Add>
  void spread_gradient(Add add) const {
    const double dy = port(Pooling::dy)[output_];
    if (pooling_.mode == PoolMode::average) {
      const double share = dy / divisor();
      for_each_tap([&](const Tap& tap) { add(tap.at, share); });
    } else if (pooling_.has(Pooling::indices)) {
      const double index = port(Pooling::indices)[output_];
      for_each_tap([&](const Tap& tap) {
        if (static_cast<double>(tap.index) == index) add(tap.at, dy);
      });
    } else if (pooling_.mode == PoolMode::max) {
      if (const auto tap = winner()) add(tap->at, dy);
    } else if (pooling_.is_max_norm()) {
      const auto tap = winner();
      const double x = tap ? port(Pooling::x)[tap->at] : 0;
      if (tap && x != 0) add(tap->at, dy * sign(x));
    } else {
      const double y = port(Pooling::y)[output_];
      for_each_tap([&](const Tap& tap) {
        const double x = port(Pooling::x)[tap.at];
        if (x == 0 || y == 0) return;
        add(tap.at, dy * sign(x) * std::pow(std::abs(x) / y, pooling_.p - 1));
      });
    }
  }

 private:
  const Pooling& pooling_;
  const RunArguments& run_;
  const Dims& output_;
};

}  // namespace

void pool_forward(const Pooling& pooling, const RunArguments& run) {
  for_each_index(pooling.pooled().extents, [&](const Dims& output) {
    const Window window{pooling, run, output};
    const Elements y = window.port(Pooling::y);
    if (pooling.mode != PoolMode::max) {
      y.set(output, pooling.mode == PoolMode::average ? window.average() : window.norm());
      return;
    }
    const auto winner = window.winner();
    y.set(output, winner ? window.port(Pooling::x)[winner->at] : -infinity);
    if (!pooling.has(Pooling::indices)) return;
    // A compact index may have no room for -1. In an empty window, tap 0 matches nothing either.
    const int64_t none = pooling.index_kind == IndexKind::compact ? 0 : -1;
    window.port(Pooling::indices).set(output, static_cast<double>(winner ? winner->index : none));
  });
}

void pool_backward(const Pooling& pooling, const RunArguments& run) {
  const Dims& extents = pooling.unpooled().extents;
  const Dims steps = row_major_strides(extents);
  std::vector<double> sums(static_cast<std::size_t>(pooling.unpooled().elements()));
  const auto sum_at = [&](const Dims& at) -> double& {
    return sums[static_cast<std::size_t>(dot(at, steps))];
  };
  for_each_index(pooling.pooled().extents, [&](const Dims& output) {
    Window{pooling, run, output}.spread_gradient(
        [&](const Dims& at, double gradient) { sum_at(at) += gradient; });
  });
  const Elements dx{pooling.unpooled(), run.ports[Pooling::dx]};
  for_each_index(extents, [&](const Dims& at) { dx.set(at, sum_at(at)); });
}

}  // namespace sailfin::impl::reference
