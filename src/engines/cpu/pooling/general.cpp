#include "engines/cpu/pooling/general.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "core/half.hpp"
#include "engines/cpu/tiling.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t gradient_tile = 4096;

using Point = std::array<int64_t, max_rank>;

/// Visits the points of a box in row-major order, `steps` apart along each axis.
template <class Visit>
void for_each_point(const Box& box, const Point& steps, std::size_t rank, const Visit& visit) {
  Point at{};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (length(box[axis]) <= 0) return;
    at[axis] = box[axis].begin;
  }
  for (std::size_t axis = rank; axis > 0;) {
    visit(at);
    for (axis = rank; axis > 0 && (at[axis - 1] += steps[axis - 1]) >= box[axis - 1].end; --axis) {
      at[axis - 1] = box[axis - 1].begin;
    }
  }
}

/// Adds in fixed blocks, so that a long window loses little.
class BlockedSum {
 public:
  void add(double value) {
    block_ += value;
    if (++count_ % 1024 == 0) total_ += std::exchange(block_, 0);
  }
  [[nodiscard]] double total() const { return total_ + block_; }

 private:
  double total_ = 0;
  double block_ = 0;
  std::uint64_t count_ = 0;
};

double sign(double value) { return std::isnan(value) ? value : std::copysign(1.0, value); }

template <class T>
class Kernel {
 public:
  Kernel(const Pooling& pooling, const RunArguments& run)
      : pooling_{pooling},
        run_{run},
        rank_{pooling.unpooled().rank()},
        steps_{pooling.index_steps()} {
    ones_.fill(1);
    dilations_ = ones_;
    for (std::size_t i = 2; i < rank_; ++i) dilations_[i] = axis(i).dilation;
  }

  void forward(const Box& outputs) const {
    for_each_point(outputs, ones_, rank_, [&](const Point& output) {
      const Box taps = taps_of(output);
      if (pooling_.mode == PoolMode::max) return store_winner(output, winner(taps));
      store(Pooling::y, output,
            pooling_.mode == PoolMode::lp ? norm(taps) : sum(taps) / divisor(output));
    });
  }

  /// Every window that reaches the box adds its part, in row-major order.
  void backward(const Box& inputs) const {
    std::array<double, gradient_tile> sums;
    const auto sum_at = [&](const Point& at) -> double& {
      int64_t slot = 0;
      for (std::size_t i = 0; i < rank_; ++i) {
        slot = slot * length(inputs[i]) + at[i] - inputs[i].begin;
      }
      return sums[static_cast<std::size_t>(slot)];
    };
    Box outputs = inputs;
    for (std::size_t i = 2; i < rank_; ++i) {
      outputs[i] = {axis(i).outputs_over(inputs[i].begin).begin,
                    axis(i).outputs_over(inputs[i].end - 1).end};
    }
    for_each_point(inputs, ones_, rank_, [&](const Point& at) { sum_at(at) = 0; });
    for_each_point(outputs, ones_, rank_,
                   [&](const Point& output) { spread(output, inputs, sum_at); });
    for_each_point(inputs, ones_, rank_,
                   [&](const Point& at) { store(Pooling::dx, at, sum_at(at)); });
  }

  void recompute_nans(const Box& box) const {
    const bool is_backward = pooling_.is_backward();
    for_each_point(box, ones_, rank_, [&](const Point& at) {
      if (!std::isnan(load(is_backward ? Pooling::dx : Pooling::y, at))) return;
      Box one;
      for (std::size_t i = 0; i < rank_; ++i) one[i] = {at[i], at[i] + 1};
      is_backward ? backward(one) : forward(one);
    });
  }

 private:
  [[nodiscard]] const WindowAxis& axis(std::size_t i) const { return pooling_.axes[i - 2]; }

  template <class Element>
  [[nodiscard]] Element& element(Pooling::Port port, const Point& at) const {
    const Dims& strides = pooling_.tensor(port).strides;
    int64_t offset = 0;
    for (std::size_t i = 0; i < rank_; ++i) offset += at[i] * strides[i];
    return static_cast<Element*>(run_.ports[port])[offset];
  }

  [[nodiscard]] double load(Pooling::Port port, const Point& at) const {
    return static_cast<std::conditional_t<std::is_class_v<T>, float, double>>(element<T>(port, at));
  }

  /// Every result leaves through here.
  void store(Pooling::Port port, const Point& at, double value) const {
    if constexpr (std::is_class_v<T>) {
      element<T>(port, at) = T::round(value);
    } else if constexpr (std::is_integral_v<T>) {
      element<T>(port, at) = static_cast<T>(std::max<double>(value, std::numeric_limits<T>::min()));
    } else {
      element<T>(port, at) = static_cast<T>(value);
    }
  }

  template <class Visit>
  void with_index(const Point& output, const Visit& visit) const {
    const DType type = pooling_.tensor(Pooling::indices).type;
    if (type == DType::u8) return visit(element<std::uint8_t>(Pooling::indices, output));
    if (type == DType::i32) return visit(element<std::int32_t>(Pooling::indices, output));
    visit(element<int64_t>(Pooling::indices, output));
  }

  /// The part of the input that holds a window's valid taps.
  [[nodiscard]] Box taps_of(const Point& output) const {
    Box box{{{output[0], output[0] + 1}, {output[1], output[1] + 1}}};
    for (std::size_t i = 2; i < rank_; ++i) {
      const Taps taps = axis(i).taps(output[i]);
      box[i] = {taps.position, taps.position + (taps.count - 1) * dilations_[i] + 1};
    }
    return box;
  }

  [[nodiscard]] Box taps_within(Box taps, const Box& inputs) const {
    for (std::size_t i = 2; i < rank_; ++i) {
      taps[i].begin +=
          round_up(std::max<int64_t>(inputs[i].begin - taps[i].begin, 0), dilations_[i]);
      taps[i].end = std::min(taps[i].end, inputs[i].end);
    }
    return taps;
  }

  template <class Visit>
  void for_each_tap(const Box& taps, const Visit& visit) const {
    for_each_point(taps, dilations_, rank_, visit);
  }

  [[nodiscard]] int64_t index_of(const Point& tap, const Point& output) const {
    const bool compact = pooling_.index_kind == IndexKind::compact;
    int64_t index = (tap[0] * pooling_.channels() + tap[1]) * steps_.back();
    for (std::size_t i = 2; i < rank_; ++i) {
      index +=
          steps_[i - 2] * (compact ? (tap[i] - axis(i).start(output[i])) / dilations_[i] : tap[i]);
    }
    return index;
  }

  [[nodiscard]] std::optional<Point> winner(const Box& taps) const {
    std::optional<Point> winner;
    double best = 0;
    for_each_tap(taps, [&](const Point& tap) {
      const double x = load(Pooling::x, tap);
      const double value = pooling_.mode == PoolMode::lp ? std::abs(x) : x;
      if (winner && !(value > best) && !std::isnan(value)) return;
      winner = tap;
      best = value;
    });
    return winner;
  }

  void store_winner(const Point& output, const std::optional<Point>& tap) const {
    store(Pooling::y, output,
          tap ? load(Pooling::x, *tap) : -std::numeric_limits<double>::infinity());
    if (!pooling_.has(Pooling::indices)) return;
    const int64_t none = pooling_.index_kind == IndexKind::compact ? 0 : -1;
    with_index(output, [&]<class Index>(Index& index) {
      index = static_cast<Index>(tap ? index_of(*tap, output) : none);
    });
  }

  [[nodiscard]] double sum(const Box& taps) const {
    BlockedSum sum;
    for_each_tap(taps, [&](const Point& tap) { sum.add(load(Pooling::x, tap)); });
    return sum.total();
  }

  [[nodiscard]] double divisor(const Point& output) const {
    if (pooling_.divisor != 0) return static_cast<double>(pooling_.divisor);
    int64_t count = 1;
    for (std::size_t i = 2; i < rank_; ++i) {
      count *= pooling_.count_pads ? axis(i).padded_taps(output[i]) : axis(i).taps(output[i]).count;
    }
    return static_cast<double>(std::max<int64_t>(count, 1));
  }

  [[nodiscard]] double norm(const Box& taps) const {
    const auto largest = winner(taps);
    const double scale = largest ? std::abs(load(Pooling::x, *largest)) : 0;
    if (pooling_.is_max_norm() || scale == 0 || !std::isfinite(scale)) return scale;
    BlockedSum sum;
    for_each_tap(taps, [&](const Point& tap) {
      sum.add(std::pow(std::abs(load(Pooling::x, tap)) / scale, pooling_.p));
    });
    return scale * std::pow(sum.total(), 1 / pooling_.p);
  }

  /// Adds one output's gradient to those of its taps that lie in `inputs`.
  template <class SumAt>
  void spread(const Point& output, const Box& inputs, const SumAt& sum_at) const {
    const double dy = load(Pooling::dy, output);
    const Box all_taps = taps_of(output);
    const Box taps = taps_within(all_taps, inputs);
    if (pooling_.mode == PoolMode::average) {
      const double share = dy / divisor(output);
      for_each_tap(taps, [&](const Point& tap) { sum_at(tap) += share; });
    } else if (pooling_.has(Pooling::indices)) {
      int64_t saved = 0;
      with_index(output, [&](auto index) { saved = index; });
      for_each_tap(taps, [&](const Point& tap) {
        if (index_of(tap, output) == saved) sum_at(tap) += dy;
      });
    } else if (pooling_.uses(Pooling::y)) {
      const double y = load(Pooling::y, output);
      for_each_tap(taps, [&](const Point& tap) {
        const double x = load(Pooling::x, tap);
        if (x == 0 || y == 0) return;
        sum_at(tap) += dy * sign(x) * std::pow(std::abs(x) / y, pooling_.p - 1);
      });
    } else if (const auto tap = winner(all_taps)) {
      for (std::size_t i = 2; i < rank_; ++i) {
        if ((*tap)[i] < inputs[i].begin || (*tap)[i] >= inputs[i].end) return;
      }
      const double x = pooling_.mode == PoolMode::max ? 1 : load(Pooling::x, *tap);
      if (x != 0) sum_at(*tap) += dy * sign(x);
    }
  }

  const Pooling& pooling_;
  const RunArguments& run_;
  std::size_t rank_;
  Dims steps_;
  Point ones_{};
  Point dilations_{};
};

Tiling tile(const Pooling& pooling, const Threads& threads) {
  const Tensor& written = pooling.is_backward() ? pooling.unpooled() : pooling.pooled();
  Cuts cuts;
  for (std::size_t i = 0; i < written.rank(); ++i) cuts.push_back({i, written.extents[i]});
  // A scalar tap costs as much as many vectorised ones.
  const double cost = 32 * static_cast<double>(pooling.is_backward() ? 1 : pooling.window_taps());
  const int64_t elements = task_elements(threads, written.elements(), cost);
  return {cuts, pooling.is_backward() ? std::min(elements, gradient_tile) : elements};
}

template <class T>
Executable build(const Pooling& pooling, const Threads& threads) {
  return [&pooling, &threads, tiles = tile(pooling, threads)](const RunArguments& run) {
    const Kernel<T> kernel{pooling, run};
    threads.for_each(tiles.count(), [&](int64_t task) {
      if constexpr (!std::is_integral_v<T>) {
        if (pooling.is_backward()) return kernel.backward(tiles[task]);
      }
      kernel.forward(tiles[task]);
    });
  };
}

}  // namespace

void recompute_nans(const Pooling& pooling, const RunArguments& run, const Box& box) {
  if (pooling.type() == DType::f16) return Kernel<Half>{pooling, run}.recompute_nans(box);
  if (pooling.type() == DType::bf16) return Kernel<BFloat>{pooling, run}.recompute_nans(box);
  if (pooling.type() == DType::f32) return Kernel<float>{pooling, run}.recompute_nans(box);
  Kernel<double>{pooling, run}.recompute_nans(box);
}

Offer offer_general_pooling(const Problem& problem) {
  // In the order of DType.
  static constexpr std::array builders{build<Half>,   build<BFloat>,      build<float>,
                                       build<double>, build<std::int8_t>, build<std::uint8_t>};
  const auto& pooling = problem.as<Pooling>();
  const Threads& threads = *problem.device.threads;
  return propose({.guarantees = {.math = DType::f64, .accumulator = DType::f64},
                  .build = [&pooling, &threads](std::span<const GpuKernel>) {
                    return builders.at(static_cast<std::size_t>(pooling.type()))(pooling, threads);
                  }});
}

}  // namespace sailfin::impl::cpu
