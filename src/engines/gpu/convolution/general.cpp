// Launches for kernels/convolution/general.cu.
#include <algorithm>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

void launch(Steps& steps, std::string kernel, LaunchShape shape, const sf::GeneralArguments& a,
            Address partials = {}) {
  steps.add("convolution/general.cu", std::move(kernel), shape, a, {partials});
  bind_formula(steps, offsetof(sf::GeneralArguments, formula));
}

int64_t pixels_of(const ConvTask& task) { return task.batch() * task.y.plane(); }

/// Cuts the pixels into about `wanted` splits of whole granules, and makes room for their sums.
Partials split_pixels(Steps& steps, sf::GeneralArguments& a, int64_t wanted, int64_t granule,
                      int64_t elements) {
  const DType type = steps.stated.type();
  const int64_t pixels = pixels_of(steps.stated);
  const int64_t bytes = elements * size_of(sum_type(type));
  wanted = std::max<int64_t>(std::min(wanted, most_partial_bytes / bytes), 1);
  a.split_pixels = round_up(ceil_div(std::max<int64_t>(pixels, 1), wanted), granule);
  a.splits = std::max<int64_t>(ceil_div(pixels, a.split_pixels), 1);
  return {steps.allocate(a.splits * bytes), sum_type(type), a.splits};
}

void add_weight_sums(Steps& steps, const ConvTask& task, const Partials& partials) {
  add_scatter(steps, Remap::interleaved(task.unflipped_weights(), task.group_channels), partials,
              task.accumulate);
}

}  // namespace

Refusal add_general(Steps& steps, ConvTask task, std::string_view /*variant*/) {
  sf::GeneralArguments a{};
  if (task.is(ConvDirection::wgrad)) {
    a.results = task.weights.elements();
    constexpr int64_t longest_sum = 4096;
    const int64_t wanted = std::max<int64_t>(ceil_div(resident_threads(steps.gpu), a.results),
                                             pixels_of(task) / longest_sum);
    const Partials partials = split_pixels(steps, a, wanted, 32, a.results);
    launch(steps,
           text("sf::wgrad_general<{}, {}>", kernel_type(task.type()), index_type(task.small)),
           launch_shape(ceil_div(a.results * a.splits, sf::conv_threads), sf::conv_threads), a,
           partials.address);
    add_weight_sums(steps, task, partials);
    return {};
  }
  const Operand& result = task.result();
  const bool interleaved = std::abs(result.strides[1]) < std::abs(result.strides[4]);
  a.results = result.elements();
  a.inner_channels = divider(interleaved ? result.extents[1] : 1);
  a.outer_channels = divider(interleaved ? 1 : result.extents[1]);
  launch(steps, text("sf::conv_general<{}, {}>", kernel_type(task.type()), index_type(task.small)),
         launch_shape(ceil_div(a.results, sf::conv_threads), sf::conv_threads), a);
  return {};
}

void add_bias_gradient(Steps& steps, const ConvTask& task, const Operand& gradient) {
  sf::GeneralArguments a{};
  a.filters = task.y.extents[1];
  const int64_t multiples = task.y.channel_lanes() | a.filters;
  const bool interleaved = task.y.strides[1] == 1;
  const int64_t lanes = interleaved ? multiples & -multiples : 1;
  const int64_t across = interleaved ? 8 : 1;
  const int64_t columns = ceil_div(a.filters, lanes * across);
  const Partials partials =
      split_pixels(steps, a, resident_threads(steps.gpu) / sf::conv_threads / columns,
                   sf::conv_threads / across * 4, a.filters);
  launch(steps,
         text("sf::bias_gradient<{}, {}, {}, {}>", kernel_type(task.type()), lanes, across,
              index_type(task.small)),
         launch_shape(columns * a.splits, sf::conv_threads,
                      sf::conv_threads * lanes * size_of(partials.type)),
         a, partials.address);
  add_scatter(steps, Remap{gradient}.then_axis(1, a.filters), partials, task.accumulate);
}

}  // namespace sailfin::impl::gpu
