#include "engines/reference/pointwise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engines/elements.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl::reference {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double gelu_cubic = 0.044715;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }
double normal_below(double x) { return std::erfc(-x / sqrt2) / 2; }
/// (1 + tanh(u)) / 2, which is sigmoid(2u).
double tanh_below(double x) {
  return sigmoid(2 * sqrt2 * inv_sqrtpi * (x + gelu_cubic * x * x * x));
}

double truth(bool value) { return value ? 1 : 0; }

struct Results {
  double y;
  double dx = NAN;
};

/// x is an activation's y where its gradient is taken there. Then come operands or parameters.
// NOLINTNEXTLINE(readability-function-cognitive-complexity): a flat list of cases
Results evaluate(Function function, double dy, double x, double b, double c) {
  switch (function) {
    case Function::cast:
      return {x};
    case Function::add:
      return {x + b};
    case Function::subtract:
      return {x - b};
    case Function::multiply:
      return {x * b};
    case Function::divide:
      return {x / b};
    case Function::multiply_add:
      return {std::fma(x, b, c)};
    case Function::pow:
      return {std::pow(x, b)};
    case Function::minimum:
      return {std::isunordered(x, b) ? x + b : std::min(x, b)};
    case Function::maximum:
      return {std::isunordered(x, b) ? x + b : std::max(x, b)};
    case Function::abs:
      return {std::abs(x)};
    case Function::exp:
      return {std::exp(x)};
    case Function::log:
      return {std::log(x)};
    case Function::sqrt:
      return {std::sqrt(x)};
    case Function::rsqrt:
      return {1 / std::sqrt(x)};
    case Function::erf:
      return {std::erf(x)};
    case Function::sin:
      return {std::sin(x)};
    case Function::cos:
      return {std::cos(x)};
    case Function::floor:
      return {std::floor(x)};
    case Function::ceil:
      return {std::ceil(x)};
    case Function::round:
      return {std::nearbyint(x)};
    case Function::equal:
      return {truth(x == b)};
    case Function::not_equal:
      return {truth(x != b)};
    case Function::less:
      return {truth(x < b)};
    case Function::less_equal:
      return {truth(x <= b)};
    case Function::greater:
      return {truth(x > b)};
    case Function::greater_equal:
      return {truth(x >= b)};
    case Function::where:
      return {x != 0 ? b : c};
    case Function::relu:
      return {x < 0 ? 0 : x, x <= 0 ? 0 : dy};
    case Function::clip:
      return {std::clamp(x, b, c), x <= b || x >= c ? 0 : dy};
    case Function::leaky_relu:
    case Function::prelu:
      return x > 0 ? Results{x, dy} : Results{x * b, dy * b};
    case Function::elu:
      return x > 0 ? Results{x, dy} : Results{b * std::expm1(x), dy * b * std::exp(x)};
    case Function::sigmoid:
      return {sigmoid(x), dy * x * (1 - x)};
    case Function::tanh:
      return {std::tanh(x), dy * (1 - x * x)};
    case Function::hard_sigmoid:
      return {std::clamp(x * b + c, 0.0, 1.0), x * b + c > 0 && x * b + c < 1 ? dy * b : 0};
    case Function::hard_swish:
      return {x * std::clamp(x + 3, 0.0, 6.0) / 6, x <= -3 ? 0 : x >= 3 ? dy : dy * (x / 3 + 0.5)};
    case Function::silu:
      return {x * sigmoid(x), dy * sigmoid(x) * (1 + x * sigmoid(-x))};
    case Function::gelu:
      return {x * normal_below(x),
              dy * (normal_below(x) + x * std::exp(-x * x / 2) * inv_sqrtpi / sqrt2)};
    case Function::gelu_tanh: {
      const double steepness = 2 * sqrt2 * inv_sqrtpi * (1 + 3 * gelu_cubic * x * x);
      const double bend = std::isinf(x) ? 0 : x * tanh_below(-x) * steepness;
      return {x * tanh_below(x), dy * tanh_below(x) * (1 + bend)};
    }
    case Function::softplus:
      return x * b > c ? Results{x, dy} : Results{softplus(x * b) / b, dy * sigmoid(x * b)};
    case Function::mish: {
      const double gate = std::tanh(softplus(x));
      return {x * gate, dy * (gate + (gate == 1 ? 0 : x * sigmoid(x) * (1 - gate * gate)))};
    }
  }
  __builtin_unreachable();
}

}  // namespace

void pointwise(const Pointwise& operation, const RunArguments& run) {
  const Tensor& result = operation.tensor(Pointwise::result);
  const auto [function, is_gradient] = operation.formula;
  std::array<Tensor, Pointwise::result> operands;
  for (std::size_t port = 0; port < operands.size(); ++port) {
    if (operation.has(port)) operands.at(port) = broadcast(operation.tensor(port), result.rank());
  }
  // Numbers and integers are held in the compute type, as a bound is in a clipped y.
  const bool is_wide = operation.compute_type() == DType::f64;
  for_each_index(result.extents, [&](const Dims& at) {
    std::array<double, most_function_arguments> given{};
    for (std::size_t i = is_gradient ? 0 : 1; const auto& [port, number] : operation.terms) {
      const double value =
          port != no_value ? Elements{operands.at(port), run.ports[port]}[at] : number;
      given.at(i++) = is_wide ? value : double{static_cast<float>(value)};
    }
    const auto [y, dx] = evaluate(function, given[0], given[1], given[2], given[3]);
    double value = is_gradient ? dx : y;
    if (is_8_bit(result.type)) value = std::isnan(value) ? -HUGE_VAL : std::nearbyint(value);
    Elements{result, run.ports[Pointwise::result]}.set(at, value);
  });
}

void reduce(const Reduction& operation, const RunArguments& run) {
  const Tensor& x = operation.tensor(Reduction::in);
  const Tensor y = operation.with_axes_kept(operation.tensor(Reduction::out));
  Tensor reduced = x;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (y.extents[axis] != 1) reduced.extents[axis] = 1;
  }
  const bool is_max = operation.reducer == Reducer::max;
  for_each_index(y.extents, [&](const Dims& to) {
    double total = is_max ? -HUGE_VAL : 0;
    for_each_index(reduced.extents, [&](const Dims& from) {
      const int64_t offset = dot(to, x.strides) + dot(from, x.strides);
      const double term = load(x.type, run.ports[Reduction::in], offset);
      total = evaluate(is_max ? Function::maximum : Function::add, 0, total, term, 0).y;
    });
    if (operation.reducer == Reducer::mean) total /= static_cast<double>(reduced.elements());
    Elements{y, run.ports[Reduction::out]}.set(to, total);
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

void permute(const Permutation& operation, const RunArguments& run) {
  const Elements x{operation.tensor(Permutation::in), run.ports[Permutation::in]};
  const Tensor& y = operation.tensor(Permutation::out);
  for_each_index(y.extents, [&](const Dims& to) {
    Dims from = to;
    for (std::size_t axis = 0; axis < to.size(); ++axis) from[operation.axes[axis]] = to[axis];
    Elements{y, run.ports[Permutation::out]}.set(to, x[from]);
  });
}

void slice(const Slice& operation, const RunArguments& run) {
  const Elements whole{operation.tensor(Slice::whole), run.ports[Slice::whole]};
  const Tensor& part = operation.tensor(Slice::part);
  for_each_index(part.extents, [&](const Dims& to) {
    Dims from = to;
    from[operation.axis] = operation.start + to[operation.axis] * operation.step;
    Elements{part, run.ports[Slice::part]}.set(to, whole[from]);
  });
}

}  // namespace sailfin::impl::reference
