// Launches for kernels/convolution/general.cu.
#include <algorithm>

#include "engines/gpu/convolution/product.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr std::string_view general_file = "convolution/general.cu";

std::string_view direction_of(const ConvTask& task) {
  constexpr auto names = std::to_array<std::string_view>(
      {"sf::Direction::fprop", "sf::Direction::dgrad", "sf::Direction::wgrad"});
  return names.at(static_cast<std::size_t>(task.direction));
}

sf::ConvArguments arguments_for(const ConvTask& task) {
  sf::ConvArguments a{};
  std::ranges::copy(task.wide.strides, a.wide_strides);
  std::ranges::copy(task.unflipped_weights().strides, a.weight_strides);
  std::ranges::copy(task.narrow.strides, a.narrow_strides);
  a.bias_step = task.bias ? task.bias->strides[1] : 0;
  for (std::size_t i = 0; i < task.axes.size(); ++i) {
    const WindowAxis& axis = task.axes[i];
    a.axes[i] = {divider(axis.input),  divider(axis.output), divider(axis.window),
                 divider(axis.stride), axis.dilation,        axis.pad_before};
  }
  a.group_channels = divider(task.group_channels);
  a.group_filters = divider(task.group_filters);
  a.filters = task.narrow.extents[1];
  a.pixels = task.batch() * task.narrow.plane();
  a.shares = 1;
  a.accumulate = task.accumulate;
  return a;
}

Addresses addresses_of(const ConvTask& task) {
  return {task.wide.address, task.unflipped_weights().address, task.narrow.address,
          task.bias ? task.bias->address : Address{}};
}

/// Cuts the pixels into about `wanted` shares of whole granules, and makes room for their sums.
Partials share_pixels(Steps& steps, sf::ConvArguments& a, int64_t wanted, int64_t granule,
                      int64_t elements, DType type) {
  const int64_t bytes = elements * size_of(sum_type(type));
  wanted = std::max<int64_t>(std::min(wanted, most_partial_bytes / bytes), 1);
  a.share_pixels = round_up(ceil_div(std::max<int64_t>(a.pixels, 1), wanted), granule);
  a.shares = std::max<int64_t>(ceil_div(a.pixels, a.share_pixels), 1);
  return {steps.allocate(a.shares * bytes), sum_type(type), a.shares};
}

void add_weight_sums(Steps& steps, const ConvTask& task, const Partials& partials) {
  add_scatter(steps, Remap::interleaved(task.unflipped_weights(), task.group_channels), partials,
              task.accumulate);
}

}  // namespace

Refusal add_general(Steps& steps, ConvTask task, std::string_view /*variant*/) {
  sf::ConvArguments a = arguments_for(task);
  if (task.is(ConvDirection::wgrad)) {
    a.results = task.weights.elements();
    constexpr int64_t longest_sum = 4096;
    const int64_t wanted =
        std::max<int64_t>(ceil_div(resident_threads(steps.gpu), a.results), a.pixels / longest_sum);
    const Partials partials = share_pixels(steps, a, wanted, 32, a.results, task.type());
    steps.add(general_file,
              text("sf::wgrad_general<{}, {}>", kernel_type(task.type()), index_type(task.small)),
              launch_shape(ceil_div(a.results * a.shares, sf::conv_threads), sf::conv_threads), a,
              {task.wide.address, partials.address, task.narrow.address});
    add_weight_sums(steps, task, partials);
    return {};
  }
  const Operand& result = task.result();
  const bool interleaved = std::abs(result.strides[1]) < std::abs(result.strides[4]);
  a.results = result.elements();
  a.inner_channels = divider(interleaved ? result.extents[1] : 1);
  a.outer_channels = divider(interleaved ? 1 : result.extents[1]);
  steps.add(general_file,
            text("sf::conv_general<{}, {}, {}>", kernel_type(task.type()), index_type(task.small),
                 direction_of(task)),
            launch_shape(ceil_div(a.results, sf::conv_threads), sf::conv_threads), a,
            addresses_of(task));
  return {};
}

void add_bias_gradient(Steps& steps, const ConvTask& task, const Operand& gradient) {
  sf::ConvArguments a = arguments_for(task);
  const int64_t multiples = task.narrow.channel_lanes() | a.filters;
  const bool interleaved = task.narrow.strides[1] == 1;
  const int64_t lanes = interleaved ? multiples & -multiples : 1;
  const int64_t across = interleaved ? 8 : 1;
  const int64_t columns = ceil_div(a.filters, lanes * across);
  const Partials partials =
      share_pixels(steps, a, resident_threads(steps.gpu) / sf::conv_threads / columns,
                   sf::conv_threads / across * 4, a.filters, task.type());
  steps.add(general_file,
            text("sf::bias_gradient<{}, {}, {}, {}>", kernel_type(task.type()), lanes, across,
                 index_type(task.small)),
            launch_shape(columns * a.shares, sf::conv_threads,
                         sf::conv_threads * lanes * size_of(partials.type)),
            a, {{}, {}, task.narrow.address, partials.address});
  add_scatter(steps, Remap{gradient}.then_axis(1, a.filters), partials, task.accumulate);
}

}  // namespace sailfin::impl::gpu
