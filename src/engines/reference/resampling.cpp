#include "engines/reference/resampling.hpp"

#include <cmath>
#include <cstring>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

struct Tap {
  int64_t index;
  double weight = 1;
};
using Taps = std::vector<Tap>;
/// For each axis, and each of y's positions along it.
using AllTaps = std::vector<std::vector<Taps>>;

/// Where y's elements lie in x. Each step is rounded as the convention's own code rounds it.
class Positions {
 public:
  Positions(const Resize& resize, const Resize::Axis& axis)
      : resize_{&resize},
        axis_{axis},
        in_{r(static_cast<double>(axis.input))},
        out_{r(static_cast<double>(axis.output))},
        scale_{r(axis.scale.value_or(out_ / in_))},
        step_{r(axis.scale ? 1 / *axis.scale : in_ / out_)} {
    if (is_pytorch() && resize.coordinates == Coordinates::align_corners)
      step_ = out_ > 1 ? r(r(in_ - 1) / r(out_ - 1)) : 0;
  }

  /// Of x's elements for each of y's.
  [[nodiscard]] double step() const { return is_pytorch() ? step_ : 1 / scale_; }

  double operator()(int64_t index) const {
    const double i = r(static_cast<double>(index));
    const double centre = scaled(r(i + 0.5));
    switch (resize_->coordinates) {
      case Coordinates::half_pixel:
        break;
      case Coordinates::half_pixel_symmetric:
        return r(r(in_ / 2 * r(1 - r(out_ / r(scale_ * in_)))) - 0.5 + (i + 0.5) / scale_);
      case Coordinates::pytorch_half_pixel:
        if (out_ == 1) return 0;
        break;
      case Coordinates::align_corners:
        if (!is_pytorch()) return out_ > 1 ? r(r(i * r(in_ - 1)) / r(out_ - 1)) : 0;
        if (!resize_->antialias) return scaled(i);
        break;
      case Coordinates::asymmetric:
        return scaled(i);
      case Coordinates::crop_and_resize:
        return cropped(i, r(axis_.crop_start), r(axis_.crop_end), r(in_ - 1));
      case Coordinates::tf_half_pixel_for_nn:
        return centre;
    }
    return r(centre - 0.5);
  }

 private:
  [[nodiscard]] bool is_pytorch() const { return resize_->convention == Convention::pytorch; }
  [[nodiscard]] double r(double x) const {
    return resize_->position_type() == DType::f32 ? static_cast<float>(x) : x;
  }
  [[nodiscard]] double scaled(double x) const { return r(is_pytorch() ? x * step_ : x / scale_); }
  [[nodiscard]] double cropped(double i, double start, double end, double last) const {
    if (out_ == 1) return r(0.5 * r(start + end) * last);
    return r(r(start * last) + r(r(r(i * r(end - start)) * last) / r(out_ - 1)));
  }

  const Resize* resize_;
  Resize::Axis axis_;
  double in_;
  double out_;
  double scale_;
  double step_;
};

double nearest(const Resize& resize, double position) {
  const double tie_width = resize.convention == Convention::onnx ? 1e-6 : 0;
  const bool is_tie = std::abs(position - std::floor(position) - 0.5) <= tie_width;
  if (resize.rounding == Rounding::down || (is_tie && resize.rounding == Rounding::half_down))
    return std::floor(position);
  return resize.rounding == Rounding::up || is_tie ? std::ceil(position) : std::round(position);
}

double filter(const Resize& resize, double distance) {
  const double d = std::abs(distance);
  const double a = resize.cubic_a;
  if (resize.mode == ResizeMode::linear) return std::max(1 - d, 0.0);
  if (d < 1) return (d - 1) * ((a + 2) * d * d - d - 1);
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

Taps resize_taps(const Resize& resize, const Resize::Axis& axis, int64_t index) {
  if (axis.is_copied) return {{index}};
  const Positions positions{resize, axis};
  const auto last = static_cast<double>(axis.input - 1);
  double position = positions(index);
  if (resize.coordinates == Coordinates::crop_and_resize && (position < 0 || position > last))
    return {};
  if (resize.mode == ResizeMode::nearest)
    return {{static_cast<int64_t>(std::clamp(nearest(resize, position), 0.0, last))}};

  const double widening = resize.antialias ? std::max(positions.step(), 1.0) : 1;
  const double reach = (resize.mode == ResizeMode::linear ? 1 : 2) * widening;
  const double room = resize.mode == ResizeMode::linear && !resize.antialias ? 0 : reach + 1;
  position = std::clamp(position, -room, last + room);
  const double base = widening == 1 ? std::floor(position) : position;
  Taps taps;
  double total = 0;
  for (auto i = static_cast<int64_t>(std::floor(base - reach)) + 1;
       static_cast<double>(i) <= base + reach; ++i) {
    const int64_t inside = std::clamp<int64_t>(i, 0, axis.input - 1);
    if (inside != i && resize.excludes_outside) continue;
    if (taps.empty() || taps.back().index != inside) taps.push_back({inside, 0});
    const double weight = filter(resize, (static_cast<double>(i) - position) / widening);
    taps.back().weight += weight;
    total += weight;
  }
  for (Tap& tap : taps) tap.weight /= total != 0 ? total : 1;
  return taps;
}

Taps padding_taps(Border border, const Padding::Axis& axis, int64_t index) {
  const int64_t i = index - axis.before - axis.first;
  const auto modulo = [&](int64_t period) { return i - floor_div(i, period) * period; };
  if (i >= 0 && i < axis.kept) return {{axis.first + i}};
  if (border == Border::constant) return {};
  if (border == Border::replicate || axis.kept == 1)
    return {{axis.first + (i < 0 ? 0 : axis.kept - 1)}};
  if (border == Border::circular) return {{axis.first + modulo(axis.kept)}};
  const int64_t last = axis.kept - 1;
  return {{axis.first + last - std::abs(modulo(2 * last) - last)}};
}

/// Calls visit(x's index, weight) for each tap of one element of y. Returns whether it has any.
bool for_each_tap(const AllTaps& taps, const Dims& at, const auto& visit) {
  Dims counts;
  for (std::size_t axis = 0; axis < at.size(); ++axis)
    counts.push_back(std::ssize(taps[axis][static_cast<std::size_t>(at[axis])]));
  for_each_index(counts, [&](const Dims& choice) {
    Dims from;
    double weight = 1;
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      const Tap& tap =
          taps[axis][static_cast<std::size_t>(at[axis])][static_cast<std::size_t>(choice[axis])];
      from.push_back(tap.index);
      weight *= tap.weight;
    }
    visit(from, weight);
  });
  return std::ranges::count(counts, 0) == 0;
}

void backward(const Resampling& operation, const AllTaps& taps, const RunArguments& run) {
  const Elements dy{operation.source(), run.ports[Resampling::source_port]};
  const Elements dx{operation.result(), run.ports[Resampling::result_port]};
  const Dims steps = row_major_strides(operation.result().extents);
  std::vector<double> sums(static_cast<std::size_t>(operation.result().elements()));
  const auto sum_at = [&](const Dims& at) -> double& {
    return sums[static_cast<std::size_t>(dot(at, steps))];
  };
  for_each_index(operation.source().extents, [&](const Dims& at) {
    for_each_tap(taps, at, [&](const Dims& to, double weight) { sum_at(to) += weight * dy[at]; });
  });
  for_each_index(operation.result().extents, [&](const Dims& at) { dx.set(at, sum_at(at)); });
}

void forward(const Resampling& operation, const AllTaps& taps, bool keeps_bits,
             const RunArguments& run) {
  const Elements x{operation.source(), run.ports[Resampling::source_port]};
  const Elements y{operation.result(), run.ports[Resampling::result_port]};
  const int64_t bytes = size_of(operation.type());
  const auto address = [&](Resampling::Port port, const Dims& at) {
    return static_cast<char*>(run.ports[port]) + dot(at, operation.tensor(port).strides) * bytes;
  };
  for_each_index(operation.result().extents, [&](const Dims& at) {
    double sum = 0;
    const bool has_taps = for_each_tap(taps, at, [&](const Dims& from, double weight) {
      if (!keeps_bits) {
        sum += weight * x[from];
        return;
      }
      std::memcpy(address(Resampling::result_port, at), address(Resampling::source_port, from),
                  static_cast<std::size_t>(bytes));
    });
    if (!has_taps || !keeps_bits) y.set(at, has_taps ? sum : operation.value);
  });
}

void resample(const Resampling& operation, bool keeps_bits, const RunArguments& run,
              const auto& taps_at) {
  const Dims& extents = (operation.is_backward ? operation.source() : operation.result()).extents;
  AllTaps taps(extents.size());
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    for (int64_t i = 0; i < extents[axis]; ++i) taps[axis].push_back(taps_at(axis, i));
  }
  if (operation.is_backward) return backward(operation, taps, run);
  forward(operation, taps, keeps_bits, run);
}

}  // namespace

void resize(const Resize& resize, const RunArguments& run) {
  resample(resize, resize.mode == ResizeMode::nearest, run, [&](std::size_t axis, int64_t i) {
    return axis < 2 ? Taps{{i}} : resize_taps(resize, resize.axes[axis - 2], i);
  });
}

void pad(const Padding& padding, const RunArguments& run) {
  resample(padding, true, run, [&](std::size_t axis, int64_t i) {
    return padding_taps(padding.border, padding.axes[axis], i);
  });
}

}  // namespace sailfin::impl::reference
