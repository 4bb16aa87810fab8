#include "engines/reference/convolution.hpp"

#include <cmath>

#include "engines/elements.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl::reference {
namespace {

using enum Convolution::Port;

/// The elements of a tensor from one index onwards, along one axis.
struct Line {
  Convolution::Port port;
  const Dims& first;
  std::size_t axis;
};

class Formulas {
 public:
  Formulas(const Convolution& convolution, std::span<void* const> ports)
      : conv_{convolution}, ports_{ports} {
    for (const WindowAxis& axis : conv_.axes) {
      window_.push_back(axis.window);
      outputs_.push_back(axis.output);
    }
  }

  /// y[n, m, o] = sum over t and j of x[n, c, i] * w[m, j, t]
  [[nodiscard]] Sum fprop(const Dims& y) const {
    Sum sum;
    Dims x = y;
    Dims w = y;
    x[1] = first_channel(y[1]);
    w[0] = y[1];
    w[1] = 0;
    for_each_index(window_, [&](const Dims& taps) {
      std::copy(taps.begin(), taps.end(), w.begin() + 2);
      if (!find_x(y, w, x)) return;
      add_products(sum, {x_port, x, 1}, {weights_port, w, 1}, conv_.group_channels());
    });
    return sum;
  }

  /// dx[n, c, i] = sum over t and m of dy[n, m, o] * w[m, j, t]
  [[nodiscard]] Sum dgrad(const Dims& dx) const {
    Sum sum;
    Dims dy = dx;
    Dims w = dx;
    dy[1] = w[0] = dx[1] / conv_.group_channels() * conv_.group_filters();
    w[1] = dx[1] % conv_.group_channels();
    for_each_index(window_, [&](const Dims& taps) {
      std::copy(taps.begin(), taps.end(), w.begin() + 2);
      if (!find_y(dx, w, dy)) return;
      add_products(sum, {y_port, dy, 1}, {weights_port, w, 0}, conv_.group_filters());
    });
    return sum;
  }

  /// dw[m, j, t] = sum over o and n of dy[n, m, o] * x[n, c, i]
  [[nodiscard]] Sum wgrad(const Dims& dw) const {
    Sum sum;
    Dims dy = dw;
    Dims x = dw;
    dy[0] = x[0] = 0;
    dy[1] = dw[0];
    x[1] = first_channel(dw[0]) + dw[1];
    for_each_index(outputs_, [&](const Dims& outputs) {
      std::copy(outputs.begin(), outputs.end(), dy.begin() + 2);
      if (!find_x(dy, dw, x)) return;
      add_products(sum, {y_port, dy, 0}, {x_port, x, 0}, conv_.batch());
    });
    return sum;
  }

 private:
  [[nodiscard]] int64_t first_channel(int64_t filter) const {
    return filter / conv_.group_filters() * conv_.group_channels();
  }

  /// How far from its window's start the weight at `index` acts.
  [[nodiscard]] int64_t reach(const WindowAxis& axis, int64_t index) const {
    return (conv_.flipped ? axis.window - 1 - index : index) * axis.dilation;
  }

  // Each fills in the position that meets the other two, or returns false if there is none.

  bool find_x(const Dims& y, const Dims& weight, Dims& x) const {
    for (std::size_t i = 2; i < x.size(); ++i) {
      const WindowAxis& axis = conv_.axes[i - 2];
      x[i] = axis.start(y[i]) + reach(axis, weight[i]);
      if (x[i] < 0 || x[i] >= axis.input) return false;
    }
    return true;
  }

  bool find_y(const Dims& x, const Dims& weight, Dims& y) const {
    for (std::size_t i = 2; i < x.size(); ++i) {
      const WindowAxis& axis = conv_.axes[i - 2];
      const int64_t start = x[i] + axis.pad_before - reach(axis, weight[i]);
      y[i] = start / axis.stride;
      if (start < 0 || start % axis.stride != 0 || y[i] >= axis.output) return false;
    }
    return true;
  }

  void add_products(Sum& sum, const Line& a, const Line& b, int64_t count) const {
    const Dims& a_strides = conv_.tensor(a.port).strides;
    const Dims& b_strides = conv_.tensor(b.port).strides;
    const int64_t a_first = dot(a.first, a_strides);
    const int64_t b_first = dot(b.first, b_strides);
    if (is_8_bit(conv_.type())) {
      const int zero = zero_point_of(conv_);
      for (int64_t i = 0; i < count; ++i) {
        sum.add((load(conv_.type(), ports_[a.port], a_first + i * a_strides[a.axis]) - zero) *
                load(DType::i8, ports_[b.port], b_first + i * b_strides[b.axis]));
      }
      return;
    }
    with_elements(conv_.type(), ports_[a.port], [&]<class T>(T* a_elements) {
      using Wide = std::conditional_t<std::is_class_v<T>, float, double>;
      const auto* b_elements = static_cast<const T*>(ports_[b.port]);
      for (int64_t i = 0; i < count; ++i) {
        sum.add(double{static_cast<Wide>(a_elements[a_first + i * a_strides[a.axis]])} *
                static_cast<Wide>(b_elements[b_first + i * b_strides[b.axis]]));
      }
    });
  }

  const Convolution& conv_;
  std::span<void* const> ports_;
  Dims window_;
  Dims outputs_;
};

}  // namespace

void Sum::add(double term) {
  value += term;
  magnitude += std::abs(term);
  ++terms;
}

Sum convolution_element(const Convolution& convolution, std::span<void* const> ports,
                        const Dims& at) {
  const Formulas formulas{convolution, ports};
  if (convolution.direction == ConvDirection::wgrad) return formulas.wgrad(at);
  Sum sum = convolution.direction == ConvDirection::fprop ? formulas.fprop(at) : formulas.dgrad(at);
  if (convolution.has_bias()) sum.add(Elements{convolution.bias(), ports[bias_port]}[{at[1]}]);
  return sum;
}

Sum bias_gradient_element(const Convolution& convolution, std::span<void* const> ports,
                          int64_t filter) {
  const Elements upstream{convolution.y(), ports[y_port]};
  Dims one_filter = convolution.y().extents;
  one_filter[1] = 1;
  Sum sum;
  for_each_index(one_filter, [&](Dims at) {
    at[1] = filter;
    sum.add(upstream[at]);
  });
  return sum;
}

void convolve(const Convolution& convolution, const RunArguments& run) {
  const auto write = [&](Convolution::Port port, auto element) {
    const Elements result{convolution.tensor(port), run.ports[port]};
    for_each_index(convolution.tensor(port).extents, [&](const Dims& at) {
      result.set(at, element(at).value + (convolution.accumulates() ? result[at] : 0));
    });
  };
  write(convolution.result_port(),
        [&](const Dims& at) { return convolution_element(convolution, run.ports, at); });
  if (convolution.writes(bias_port)) {
    write(bias_port,
          [&](const Dims& at) { return bias_gradient_element(convolution, run.ports, at[0]); });
  }
}

}  // namespace sailfin::impl::reference
