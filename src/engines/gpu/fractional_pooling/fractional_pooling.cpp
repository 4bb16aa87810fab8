// Launches for kernels/fractional_pooling/fractional_pooling.cu.
#include "engines/gpu/fractional_pooling/fractional_pooling.hpp"

#include <algorithm>

#include "engines/gpu/kernels/fractional_pooling/arguments.hpp"
#include "engines/gpu/recipe.hpp"
#include "ops/fractional_pooling.hpp"

namespace sailfin::impl::gpu {
namespace {

using enum FractionalPooling::Port;

constexpr int64_t max_unrolled_taps = 27;

sf::FractionalStrides strides_of(const Tensor& tensor) {
  sf::FractionalStrides strides{tensor.strides[0], tensor.strides[1], {}};
  std::copy(tensor.strides.begin() + 2, tensor.strides.end(), strides.axes);
  return strides;
}

sf::FractionalArguments arguments_for(const FractionalPooling& pooling) {
  const int64_t channels = pooling.unpooled().extents[1];
  const bool channels_inner = has_inner_channels(pooling.unpooled());
  const Dims steps = steps_of_indices(pooling.axes, pooling.index_kind);
  sf::FractionalArguments a{};
  a.unpooled_strides = strides_of(pooling.unpooled());
  a.pooled_strides = strides_of(pooling.pooled());
  if (pooling.has(indices)) a.index_strides = strides_of(pooling.tensor(indices));
  a.sample_strides = strides_of(pooling.tensor(samples));
  for (std::size_t i = 0; i < pooling.axes.size(); ++i) {
    const WindowAxis& axis = pooling.axes[i];
    const int64_t strip =
        pooling.is_backward() ? sf::fractional_backward_strip : sf::fractional_forward_strip;
    const int64_t written = pooling.is_backward() ? axis.input : axis.output;
    const double spacing = window_spacing(axis, pooling.placement_type);
    a.axes[i] = {.items = divider(ceil_div(written, i == 0 ? strip : 1)),
                 .input = axis.input,
                 .output = axis.output,
                 .window = axis.window,
                 .index_step = steps[i],
                 .spacing = spacing,
                 .inverse_spacing = spacing > 0 ? static_cast<float>(1 / spacing) : 0};
  }
  a.inner_channels = divider(channels_inner ? channels : 1);
  a.outer_channels = divider(channels_inner ? 1 : channels);
  a.batch = pooling.unpooled().extents[0];
  a.plane_index_step = steps.back();
  return a;
}

/// A strip may pass the end of the first axis, and its index steps must still fit.
bool fits_32_bits(const FractionalPooling& pooling, const sf::FractionalArguments& a) {
  return has_small_offsets(pooling) && a.axes[0].index_step < INT32_MAX / 32;
}

std::string instantiation(const FractionalPooling& pooling, bool is_small) {
  std::string window;
  if (!pooling.is_backward() && count_taps(pooling.axes) <= max_unrolled_taps) {
    for (const WindowAxis& axis : pooling.axes) window += text(", {}", axis.window);
  }
  return text("sf::fractional_pool{}<{}, sf::FractionalItem<{}, {}, {}, {}>, {}, {}{}>",
              pooling.is_backward() ? "_backward" : "", kernel_type(pooling.type()),
              kernel_type(pooling.tensor(samples).type), kernel_type(pooling.placement_type),
              is_small ? "int" : "sf::i64", pooling.axes.size(),
              pooling.has(indices) ? kernel_type(pooling.tensor(indices).type) : "void",
              pooling.index_kind != IndexKind::compact, window);
}

}  // namespace

Offer offer_fractional_pooling(const Problem& problem) {
  const auto& pooling = problem.as<FractionalPooling>();
  const sf::FractionalArguments arguments = arguments_for(pooling);
  const bool is_small = fits_32_bits(pooling, arguments);
  int64_t threads = pooling.unpooled().extents[0] * pooling.unpooled().extents[1];
  for (std::size_t i = 0; i < pooling.axes.size(); ++i) threads *= arguments.axes[i].items.value;

  Recipe recipe{.variant = is_small ? "i32" : "i64"};
  recipe.launches.push_back(
      {"fractional_pooling/fractional_pooling.cu",
       instantiation(pooling, is_small),
       launch_shape(ceil_div(threads, sf::fractional_threads), sf::fractional_threads),
       argument_bytes(arguments),
       {{pooling.is_backward() ? dx : x}, {pooling.is_backward() ? dy : y}, {indices}, {samples}}});
  return offer_recipe(std::move(recipe), problem, widened_guarantees(pooling.type()));
}

}  // namespace sailfin::impl::gpu
