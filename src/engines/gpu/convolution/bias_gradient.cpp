// Launches for kernels/convolution/bias_gradient.cu.
#include <algorithm>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {

void add_bias_gradient(Steps& steps, const ConvTask& task, const Operand& gradient) {
  sf::BiasArguments a{};
  a.filters = task.y.extents[1];
  const int64_t multiples = task.y.channel_lanes() | a.filters;
  const bool interleaved = task.y.strides[1] == 1;
  const int64_t lanes = interleaved ? multiples & -multiples : 1;
  const int64_t across = interleaved ? 8 : 1;
  const int64_t columns = ceil_div(a.filters, lanes * across);
  const DType type = sum_type(task.type());
  const int64_t pixels = std::max<int64_t>(task.batch() * task.y.plane(), 1);
  const auto wanted = std::min<int64_t>(resident_threads(steps.gpu) / sf::conv_threads / columns,
                                        most_partial_bytes / (a.filters * size_of(type)));
  a.split_pixels =
      round_up(ceil_div(pixels, std::max<int64_t>(wanted, 1)), sf::conv_threads / across * 4);
  a.splits = ceil_div(pixels, a.split_pixels);
  const Partials partials{steps.allocate(a.splits * a.filters * size_of(type)), type, a.splits};
  steps.cycles += steps.memory_cycles(task.y.elements() * size_of(task.type()));
  steps.add(
      "convolution/bias_gradient.cu",
      text("sf::bias_gradient<{}, {}, {}, {}>", kernel_type(task.type()), lanes, across,
           index_type(task.small)),
      launch_shape(columns * a.splits, sf::conv_threads, sf::conv_threads * lanes * size_of(type)),
      a, {partials.address});
  bind_formula(steps, offsetof(sf::BiasArguments, formula));
  add_scatter(steps, Remap{gradient}.then_axis(1, a.filters), partials, task.accumulate);
}

}  // namespace sailfin::impl::gpu
