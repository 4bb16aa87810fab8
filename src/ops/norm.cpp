#include "ops/norm.hpp"

#include <array>
#include <cmath>
#include <utility>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_NORM_AXES, "axes", ValueForm::dims},
    {SAILFIN_NORM_GROUPS, "groups", ValueForm::integer},
    {SAILFIN_NORM_RMS, "rms", ValueForm::flag},
    {SAILFIN_NORM_EPSILON, "epsilon", ValueForm::real},
});

// In the order of Norm::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_NORM_X, "x", input, image},
    {SAILFIN_NORM_SCALE, "scale", optional_input, channels},
    {SAILFIN_NORM_MEAN, "mean", optional_output, image},
    {SAILFIN_NORM_INVERSE_STD, "inverse_std", optional_output, image},
    {SAILFIN_NORM_BIAS, "bias", optional_input, channels},
    {SAILFIN_NORM_Y, "y", output, image, SAILFIN_NORM_X},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    forward_ports[Norm::x],
    forward_ports[Norm::scale],
    {SAILFIN_NORM_MEAN, "mean", optional_input, image},
    {SAILFIN_NORM_INVERSE_STD, "inverse_std", input, image},
    {SAILFIN_NORM_DY, "dy", input, image},
    {SAILFIN_NORM_DX, "dx", optional_output, image, SAILFIN_NORM_DY},
    {SAILFIN_NORM_DSCALE, "dscale", optional_output, channels},
    {SAILFIN_NORM_DBIAS, "dbias", optional_output, channels},
});

/// Sums of fewer terms are not worth keeping for further sums.
constexpr int64_t shortest_shared_sum = 16;
/// The CPU pays for each short row in each pass, and keeping them saves a pass.
constexpr int64_t shortest_shared_sum_on_cpu = 4;

class Decomposer {
  using enum Norm::Port;
  using enum Function;

 public:
  Decomposer(const Norm& norm, Lowering& lowering)
      : norm_{norm},
        to_{lowering},
        data_{norm.tensor(x)},
        share_{1 / std::max(static_cast<double>(norm.count()), 1.0)} {}

  void forward() {
    std::size_t centred = to_.port(x);
    const std::size_t spread = wide_statistic(inverse_std);
    if (norm_.rms) {
      const std::size_t squares = sum(to_.apply(multiply, {centred, centred}), norm_.statistics);
      to_.assign(spread, {rsqrt}, {to_.apply(multiply_add, {squares, share_, norm_.epsilon})});
    } else {
      const std::size_t centre = wide_statistic(mean);
      to_.add({Node::Kind::moments, {centred}, {centre, spread}, {}, {norm_.epsilon, 0.0}});
      narrow_statistic(mean, centre);
      // Subtracting first keeps y accurate when the mean dwarfs the spread.
      centred = to_.apply(subtract, {centred, centre});
    }
    narrow_statistic(inverse_std, spread);
    Terms terms{centred, scaled(spread)};
    if (norm_.has(bias)) terms.push_back(to_.port(bias));
    to_.assign(to_.port(y), {norm_.has(bias) ? multiply_add : multiply}, terms);
  }

  void backward() {
    const std::size_t centred =
        norm_.rms ? to_.port(x) : to_.apply(subtract, {to_.port(x), to_.port(mean)});
    const Dims shared = shared_sums();
    shared == data_.extents ? backward_by_element(centred) : backward_by_sums(centred, shared);
  }

 private:
  void backward_by_element(std::size_t centred) {
    const std::size_t normal = to_.apply(multiply, {centred, to_.port(inverse_std)});
    std::size_t gradient = scaled(to_.port(dy));
    const std::size_t slope = minus_mean(to_.apply(multiply, {gradient, normal}));
    if (!norm_.rms) gradient = to_.apply(add, {gradient, minus_mean(gradient)});
    gradient = to_.apply(multiply_add, {normal, slope, gradient});
    write_sum(dscale, to_.apply(multiply, {to_.port(dy), normal}));
    write_sum(dbias, to_.port(dy));
    if (norm_.has(dx)) to_.assign(to_.port(dx), {multiply}, {gradient, to_.port(inverse_std)});
  }

  /// All but two products for each element are then worked out once for each sum.
  void backward_by_sums(std::size_t centred, const Dims& shared) {
    const std::size_t spread = to_.port(inverse_std);
    const auto times_spread = [&](std::size_t value) {
      return to_.apply(multiply, {value, spread});
    };
    const std::size_t plain = sum(to_.port(dy), shared);
    const std::size_t weighted =
        times_spread(sum(to_.apply(multiply, {to_.port(dy), centred}), shared));
    const std::size_t slope = times_spread(times_spread(minus_mean(scaled(weighted))));
    Terms direct{to_.port(dy), scaled(spread)};
    if (!norm_.rms) direct.push_back(times_spread(minus_mean(scaled(plain))));
    write_sum(dscale, weighted);
    write_sum(dbias, plain);
    if (!norm_.has(dx)) return;
    to_.assign(to_.port(dx), {multiply_add},
               {centred, slope, to_.apply(norm_.rms ? multiply : multiply_add, direct)});
  }

  std::size_t minus_mean(std::size_t terms) {
    return to_.apply(multiply, {sum(terms, norm_.statistics), -share_});
  }

  [[nodiscard]] Dims extents_of(std::size_t value) const {
    return broadcast(to_[value].tensor, data_.rank()).extents;
  }

  std::size_t temporary(const Dims& extents) {
    return to_.temporary(norm_.wide_type(), extents, data_.strides_like(extents));
  }

  /// The port if it can be, and otherwise a temporary.
  std::size_t wide_statistic(Norm::Port port) {
    const bool is_wide = norm_.has(port) && norm_.tensor(port).type == norm_.wide_type();
    return is_wide ? to_.port(port) : temporary(norm_.statistics);
  }

  void narrow_statistic(Norm::Port port, std::size_t wide) {
    if (norm_.has(port) && to_.port(port) != wide) to_.copy(to_.port(port), wide);
  }

  std::size_t scaled(std::size_t value) {
    if (!norm_.has(scale)) return value;
    Dims extents = extents_of(value);
    const Dims others = extents_of(to_.port(scale));
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (others[axis] != 1) extents[axis] = others[axis];
    }
    const std::size_t product = temporary(extents);
    to_.assign(product, {multiply}, {value, to_.port(scale)});
    return product;
  }

  std::size_t sum(std::size_t terms, const Dims& extents) {
    if (extents_of(terms) == extents) return terms;
    const std::size_t total = temporary(extents);
    to_.reduce(total, Reducer::sum, terms);
    return total;
  }

  void write_sum(Norm::Port port, std::size_t terms) {
    if (!norm_.has(port)) return;
    Value view = to_[to_.port(port)];
    view.tensor = broadcast(view.tensor, data_.rank());
    if (view.tensor.extents == extents_of(terms)) return to_.copy(to_.keep(std::move(view)), terms);
    to_.reduce(to_.port(port), Reducer::sum, terms);
  }

  /// The extents of sums that dx, dscale and dbias all follow from: for an image, each channel's.
  [[nodiscard]] Dims shared_sums() const {
    Dims extents = data_.extents;
    int64_t terms = 1;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const auto varies = [&](Norm::Port port) {
        return norm_.has(port) && extents_of(to_.port(port))[axis] != 1;
      };
      if (norm_.statistics[axis] == 1 && !varies(scale) && !varies(dscale) && !varies(dbias))
        terms *= std::exchange(extents[axis], 1);
    }
    const int64_t least = to_.is_for_cpu() ? shortest_shared_sum_on_cpu : shortest_shared_sum;
    return terms >= least ? extents : data_.extents;
  }

  const Norm& norm_;
  Lowering& to_;
  const Tensor& data_;
  double share_;  ///< Of one value in a mean.
};

}  // namespace

constexpr OperationSpec norm_forward_spec{SAILFIN_NORM_FORWARD, "norm_forward", forward_ports,
                                          attribute_table, check_as<Norm>};
constexpr OperationSpec norm_backward_spec{SAILFIN_NORM_BACKWARD, "norm_backward", backward_ports,
                                           attribute_table, check_as<Norm>};

Norm::Norm(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      backward{&spec() == &norm_backward_spec},
      rms{attributes().flag(SAILFIN_NORM_RMS)},
      epsilon{attributes().real(SAILFIN_NORM_EPSILON).value_or(1e-5)} {
  if (!std::isfinite(epsilon) || epsilon < 0) reject("epsilon is {}; expected 0 or more", epsilon);
  expect_floating();
  find_rows();
  if (rms && has(mean)) reject("RMS norm has no mean");
  if (backward && !rms && !has(mean)) reject("mean is not set");

  const Tensor& data = tensor(x);
  const Tensor packed{.extents = statistics, .strides = row_major_strides(statistics)};
  for (const Port port : {mean, inverse_std}) {
    expect_extents(port, wide_type(), statistics, packed);
    expect_narrow_or_wide(port);
  }
  const auto expect_parameter = [&](Port port) {
    if (!has(port)) return;
    if (tensor(port).inferred) {
      const Tensor usual = usual_parameter();
      expect(port, usual.type, usual.extents, usual);
    }
    expect_narrow_or_wide(port);
    if (common_extents(data, tensor(port)) == data.extents) return;
    reject("{} has extents {}, which do not broadcast to x's {}", spec().ports[port].name,
           list_text(tensor(port).extents), list_text(data.extents));
  };
  expect_parameter(scale);
  if (!backward) {
    expect_parameter(bias);
    expect(y, data.type, data.extents, data);
    return;
  }
  for (const Port port : {dy, dx}) expect(port, data.type, data.extents, data);
  for (const Port port : {dscale, dbias}) expect_parameter(port);
  if (has(scale)) expect_extents(dscale, wide_type(), tensor(scale).extents, data);
  if (!has(dx) && !has(dscale) && !has(dbias)) reject("none of dx, dscale and dbias is set");
}

void Norm::decompose(Lowering& lowering) const {
  Decomposer decomposer{*this, lowering};
  backward ? decomposer.backward() : decomposer.forward();
}

void Norm::find_rows() {
  const Dims& extents = tensor(x).extents;
  const std::optional<int64_t> groups = attributes().integer(SAILFIN_NORM_GROUPS);
  if (extents.empty()) reject("x has no axes");
  statistics = row = extents;
  std::ranges::fill(row, 1);
  if (groups) {
    // Kernels may give the groups an axis of their own.
    if (extents.size() < 2 || extents.size() == max_rank)
      reject("x has {} axes; with groups, expected 2 to {}", extents.size(), max_rank - 1);
    if (*groups < 1 || *groups > extents[1] || extents[1] % *groups != 0)
      reject("groups is {}; expected a divisor of x's {} channels", *groups, extents[1]);
    statistics[1] = *groups;
    row[1] = extents[1] / *groups;
  }
  Axes axes;
  if (attributes().has(SAILFIN_NORM_AXES)) {
    axes = listed_axes(SAILFIN_NORM_AXES, x);
  } else {
    for (std::size_t axis = groups ? 2 : extents.size() - 1; axis < extents.size(); ++axis)
      axes.push_back(axis);
  }
  for (const std::size_t axis : axes) {
    if (groups && axis == 1) reject("axes has 1, which the groups divide");
    std::swap(statistics[axis], row[axis]);
  }
}

Tensor Norm::usual_parameter() const {
  Dims extents;
  if (has(scale)) {
    extents = tensor(scale).extents;
  } else if (attributes().has(SAILFIN_NORM_GROUPS)) {
    extents = {tensor(x).extents[1]};
    while (extents.size() + 1 < row.size()) extents.push_back(1);
  } else {
    for (const int64_t extent : row) {
      if (extent != 1 || !extents.empty()) extents.push_back(extent);
    }
  }
  return {.type = has(scale) ? tensor(scale).type : wide_type(),
          .extents = extents,
          .strides = row_major_strides(extents)};
}

void Norm::expect_narrow_or_wide(Port port) const {
  if (!has(port) || tensor(port).type == tensor(x).type || tensor(port).type == wide_type()) return;
  reject("{} has type {}; expected x's {}{}", spec().ports[port].name, name(tensor(port).type),
         name(tensor(x).type), tensor(x).type == wide_type() ? "" : " or f32");
}

}  // namespace sailfin::impl
