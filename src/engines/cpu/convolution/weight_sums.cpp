#include "engines/cpu/convolution/weight_sums.hpp"

#include "core/half.hpp"

namespace sailfin::impl::cpu {
namespace {

/// Of the two elements that a copy pairs: x is its tensor, and dy its buffer.
template <class T>
double sum_of_products(const void* x, const void* dy, const Copy& pairs) {
  const auto value = [](const void* data, int64_t offset) -> double {
    using Wide = std::conditional_t<std::is_class_v<T>, float, T>;
    return static_cast<Wide>(static_cast<const T*>(data)[offset]);
  };
  const auto& [n, d, h, w, channel] = pairs.axes;
  double sum = 0;
  for (int64_t line = 0; line < n.size * d.size * h.size; ++line) {
    const int64_t i = line / h.size / d.size;
    const int64_t j = line / h.size % d.size;
    const int64_t k = line % h.size;
    const int64_t left = pairs.offset + i * n.step + j * d.step + k * h.step;
    const int64_t right =
        pairs.buffer_offset + i * n.buffer_step + j * d.buffer_step + k * h.buffer_step;
    for (int64_t l = 0; l < w.size; ++l) {
      sum += value(x, left + l * w.step) * value(dy, right + l * w.buffer_step);
      if (std::isnan(sum)) return sum;
    }
  }
  return sum;
}

}  // namespace

double plain_weight_gradient(const Operands& operands, Ports ports, int64_t group, int64_t filter,
                             const Four& term, const Box& pixels) {
  const Image& x = operands.x;
  const Image& y = operands.y;
  Copy pairs{.offset = (group * operands.filter.depth + term[0]) * x.channel_step,
             .buffer_offset = (group * operands.filter.columns + filter) * y.channel_step};
  for (std::size_t i = 0; i < term.size(); ++i) {
    const WindowAxis axis = i > 0 ? operands.axes[i - 1] : WindowAxis{.input = x.extents[0]};
    const int64_t origin = i > 0 ? term[i] * axis.dilation - axis.pad_before : 0;
    const Range inside =
        multiples_in({-origin, axis.input - origin}, axis.stride, range_of(pixels, i));
    if (length(inside) == 0) return 0;
    pairs.offset += (origin + inside.begin * axis.stride) * x.steps[i];
    pairs.buffer_offset += inside.begin * y.steps[i];
    pairs.axes[i] = {length(inside), length(inside) > 1 ? axis.stride * x.steps[i] : 0, y.steps[i]};
  }
  const auto sum = x.type == DType::f16    ? sum_of_products<Half>
                   : x.type == DType::bf16 ? sum_of_products<BFloat>
                   : x.type == DType::f32  ? sum_of_products<float>
                                           : sum_of_products<double>;
  return sum(ports[Convolution::x_port], ports[Convolution::y_port], pairs);
}

}  // namespace sailfin::impl::cpu
