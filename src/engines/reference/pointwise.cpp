#include "engines/reference/pointwise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double gelu_cubic = 0.044715;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double normal_below(double x) { return std::erfc(-x / sqrt2) / 2; }
/// (1 + tanh(u)) / 2, which is sigmoid(2u).
double tanh_below(double x) {
  return sigmoid(2 * sqrt2 * inv_sqrtpi * (x + gelu_cubic * x * x * x));
}

double forward(const Pointwise& operation, double x, double other) {
  switch (operation.function) {
    case Function::add:
      return x + other;
    case Function::multiply:
      return x * other;
    case Function::cast:
      return x;
    case Function::relu:
      return x < 0 ? 0 : x;
    case Function::clip:
      return std::clamp(x, operation.low, operation.high);
    case Function::leaky_relu:
      return x > 0 ? x : x * operation.slope;
    case Function::sigmoid:
      return sigmoid(x);
    case Function::tanh:
      return std::tanh(x);
    case Function::silu:
      return x * sigmoid(x);
    case Function::gelu:
      return x * normal_below(x);
    case Function::gelu_tanh:
      return x * tanh_below(x);
    default:
      return x * std::clamp(x + 3, 0.0, 6.0) / 6;
  }
}

double backward(const Pointwise& operation, double dy, double at) {
  switch (operation.function) {
    case Function::relu:
      return at <= 0 ? 0 : dy;
    case Function::clip: {
      // A clipped y holds the bound as the compute type has it.
      const auto bound = [&](double value) {
        return compute_type(operation) == DType::f64 ? value : double{static_cast<float>(value)};
      };
      return at <= bound(operation.low) || at >= bound(operation.high) ? 0 : dy;
    }
    case Function::leaky_relu:
      return at > 0 ? dy : dy * operation.slope;
    case Function::sigmoid:
      return dy * at * (1 - at);
    case Function::tanh:
      return dy * (1 - at * at);
    case Function::silu:
      return dy * sigmoid(at) * (1 + at * sigmoid(-at));
    case Function::gelu:
      return dy * (normal_below(at) + at * std::exp(-at * at / 2) * inv_sqrtpi / sqrt2);
    case Function::gelu_tanh: {
      const double steepness = 2 * sqrt2 * inv_sqrtpi * (1 + 3 * gelu_cubic * at * at);
      return dy * tanh_below(at) * (1 + at * tanh_below(-at) * steepness);
    }
    default:
      return at <= -3 ? 0 : at >= 3 ? dy : dy * (at / 3 + 0.5);
  }
}

}  // namespace

void pointwise(const Pointwise& operation, const RunArguments& run) {
  const Tensor& result = operation.tensor(Pointwise::result);
  const auto second = operation.has(Pointwise::second) ? Pointwise::second : Pointwise::first;
  const Tensor a = broadcast(operation.tensor(Pointwise::first), result.rank());
  const Tensor b = broadcast(operation.tensor(second), result.rank());
  for_each_index(result.extents, [&](const Dims& at) {
    const double value = (operation.backward ? backward : forward)(
        operation, Elements{a, run.ports[Pointwise::first]}[at],
        Elements{b, run.ports[second]}[at]);
    Elements{result, run.ports[Pointwise::result]}.set(at, value);
  });
}

void sum(const Summation& operation, const RunArguments& run) {
  const Tensor& x = operation.tensor(Summation::in);
  const Tensor y = broadcast(operation.tensor(Summation::out), x.rank());
  Dims summed = x.extents;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (y.extents[axis] != 1) summed[axis] = 1;
  }
  for_each_index(y.extents, [&](const Dims& to) {
    double total = 0;
    for_each_index(summed, [&](const Dims& from) {
      total += load(x.type, run.ports[Summation::in], dot(to, x.strides) + dot(from, x.strides));
    });
    Elements{y, run.ports[Summation::out]}.set(to, total);
  });
}

void concatenate(const Concatenation& operation, const RunArguments& run) {
  const Elements whole{operation.tensor(Concatenation::whole), run.ports[Concatenation::whole]};
  int64_t start = 0;
  for (std::size_t port = 0; port < operation.parts; ++port) {
    const Tensor& part = operation.tensor(port);
    for_each_index(part.extents, [&](const Dims& from) {
      Dims to = from;
      to[operation.axis] += start;
      whole.set(to, Elements{part, run.ports[port]}[from]);
    });
    start += part.extents[operation.axis];
  }
}

void reshape(const Reshape& operation, const RunArguments& run) {
  const Tensor& x = operation.tensor(Reshape::in);
  const Tensor& y = operation.tensor(Reshape::out);
  const Dims x_order = row_major_strides(x.extents);
  const Dims y_order = row_major_strides(y.extents);
  for_each_index(y.extents, [&](const Dims& to) {
    Dims from = x.extents;
    for (std::size_t axis = 0; axis < x.rank(); ++axis)
      from[axis] = dot(to, y_order) / x_order[axis] % x.extents[axis];
    Elements{y, run.ports[Reshape::out]}.set(to, Elements{x, run.ports[Reshape::in]}[from]);
  });
}

void slice(const Slice& operation, const RunArguments& run) {
  const Elements whole{operation.tensor(Slice::whole), run.ports[Slice::whole]};
  const Tensor& part = operation.tensor(Slice::part);
  for_each_index(part.extents, [&](const Dims& to) {
    Dims from = to;
    from[operation.axis] += operation.start;
    Elements{part, run.ports[Slice::part]}.set(to, whole[from]);
  });
}

}  // namespace sailfin::impl::reference
