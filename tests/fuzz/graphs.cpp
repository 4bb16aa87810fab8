#include "fuzz/graphs.hpp"

#include <numeric>

#include "core/functions.hpp"
#include "fuzz/exercise.hpp"
#include "fuzz/targets.hpp"

namespace sailfin::fuzz {
namespace {

/// Each step applies an operation to an earlier tensor, and perhaps its gradient too.
class Builder {
 public:
  explicit Builder(Choices& choose) : choose_{choose} {}

  Graph build() && {
    constexpr std::array steps{&Builder::add_pooling,   &Builder::add_convolution,
                               &Builder::add_pointwise, &Builder::add_transposed_convolution,
                               &Builder::add_dropout,   &Builder::add_batch_norm,
                               &Builder::add_view,      &Builder::add_fractional_pooling};
    Dims extents{choose_.usually_within(1, 2), choose_.usually_within(1, 20)};
    for (const std::int64_t extent : list(choose_.among(std::array{2, 1, 2, 3, 2, 0, 5}), 1, 12))
      extents.push_back(extent);
    tensors_.push_back(
        input(static_cast<DType>(choose_.below(choose_.one_in(16) ? 8 : 4)), extents));
    for (std::size_t count = 1 + choose_.below(5); count > 0; --count) {
      const Tensor x = choose_.one_in(4) ? choose_.among(tensors_) : tensors_.back();
      is_accepted([&] { (this->*choose_.among(steps))(x, x.desc()); });
    }
    graph_.output(tensors_.back());
    return std::move(graph_);
  }

 private:
  Dims list(std::size_t count, int least, int most) {
    Dims values(count);
    for (std::int64_t& value : values) value = choose_.usually_within(least, most);
    return values;
  }

  static std::size_t spatial_axes(const TensorDesc& x) {
    return std::max<std::size_t>(x.extents.size(), 2) - 2;
  }
  static std::int64_t channels(const TensorDesc& x) {
    return x.extents.size() > 1 ? x.extents[1] : 1;
  }

  Dims perhaps(const TensorDesc& x, int least, int most) {
    return choose_.one_in(2) ? list(spatial_axes(x), least, most) : Dims{};
  }

  TensorDesc layout(DType type, const Dims& extents) {
    TensorDesc desc = choose_.one_in(2) ? TensorDesc::channels_last(type, extents)
                                        : TensorDesc::channels_first(type, extents);
    if (choose_.one_in(8)) desc.alignment = size_of(type);
    if (extents.empty() || !choose_.one_in(6)) return desc;
    std::int64_t& stride = choose_.among(desc.strides);
    stride =
        choose_.one_in(4) ? choose_.wild() : (stride % 4096) * (std::int64_t(choose_.below(4)) - 1);
    return desc;
  }

  Tensor input(DType type, const Dims& extents) {
    return graph_.input(choose_.one_in(8) ? choose_.text() : "", layout(type, extents));
  }

  Tensor keep(const Tensor& result) {
    if (choose_.one_in(3)) graph_.output(result);
    return tensors_.emplace_back(result);
  }

  Tensor gradient_of(const Tensor& y) {
    return choose_.one_in(2) ? y : input(y.desc().type, y.desc().extents);
  }

  template <class Window>
  Window window_for(const TensorDesc& x) {
    Window window;
    window.stride = perhaps(x, 1, 3);
    if (choose_.one_in(3)) window.dilation = perhaps(x, 1, 3);
    if (choose_.one_in(8)) {
      window.auto_pad = static_cast<AutoPad>(choose_.below(4));
    } else {
      window.pad = perhaps(x, 0, 3);
      if (choose_.one_in(4)) window.pad_after = perhaps(x, 0, 3);
    }
    if (choose_.one_in(8)) window.name = choose_.text();
    return window;
  }

  /// Wild values seldom agree by chance, so this makes a vast window that fits its pads.
  void widen(Pooling& pooling) {
    const std::int64_t vast = choose_.wild() / 2;
    std::ranges::fill(pooling.window, vast);
    pooling.pad = pooling.pad_after = pooling.stride = pooling.window;
    if (choose_.one_in(2))
      pooling.dilation = std::exchange(pooling.window, Dims(pooling.pad.size(), 2));
  }

  void add_pooling(const Tensor& x, const TensorDesc& desc) {
    Pooling pooling;
    if (choose_.one_in(6)) {
      pooling.adaptive = perhaps(desc, 1, 14);
      pooling.global = pooling.adaptive.empty();
    } else {
      pooling = window_for<Pooling>(desc);
      pooling.window = list(spatial_axes(desc), 1, 4);
      pooling.ceil_mode = choose_.one_in(3);
      if (choose_.one_in(24)) widen(pooling);
    }
    pooling.mode = static_cast<PoolMode>(choose_.below(3));
    if (pooling.mode == PoolMode::max && choose_.one_in(2))
      pooling.indices = static_cast<IndexKind>(choose_.below(4));
    if (pooling.mode == PoolMode::average) pooling.count_pads = choose_.one_in(3);
    if (pooling.mode == PoolMode::average && choose_.one_in(6)) pooling.divisor = choose_.wild();
    if (pooling.mode == PoolMode::lp && choose_.one_in(2)) pooling.p = 4 * choose_.real();
    auto [y, indices] = pool(graph_, x, pooling);
    keep(y);
    if (indices && choose_.one_in(3)) indices = input(indices->desc().type, y.desc().extents);
    if (indices && choose_.one_in(2)) {
      const Unpooling unpooling{.output = list(spatial_axes(desc), 1, 12),
                                .indices = *pooling.indices,
                                .skip_bad_indices = !choose_.one_in(4)};
      const Tensor spread = keep(unpool(graph_, y, *indices, unpooling));
      if (choose_.one_in(2)) keep(unpool_backward(graph_, spread, *indices, unpooling));
    } else if (choose_.one_in(2)) {
      PoolingSaved saved{.indices = indices};
      if (!indices && pooling.mode != PoolMode::average) saved.x = x;
      if (pooling.mode == PoolMode::lp) saved.y = y;
      keep(pool_backward(graph_, gradient_of(y), saved, pooling, layout(desc.type, desc.extents)));
    }
  }

  void add_fractional_pooling(const Tensor& x, const TensorDesc& desc) {
    const std::size_t axes = spatial_axes(desc);
    const FractionalPooling pooling{list(axes, 1, 3), list(axes, 1, 4),
                                    static_cast<IndexKind>(choose_.below(4))};
    if (axes == 0) return;
    const Tensor samples = input(DType::f32, {desc.extents[0], channels(desc), std::int64_t(axes)});
    const auto [y, indices] = fractional_pool(graph_, x, samples, pooling);
    keep(y);
    if (choose_.one_in(2)) return;
    const Tensor given =
        choose_.one_in(3) ? input(indices->desc().type, y.desc().extents) : *indices;
    keep(fractional_pool_backward(graph_, gradient_of(y), samples, given, pooling, desc.packed()));
  }

  Convolution convolution_for(const TensorDesc& x) {
    auto conv = window_for<Convolution>(x);
    conv.groups = choose_.among(Dims{1, 1, 1, channels(x), 2, choose_.usually_within(1, 5)});
    conv.mode = static_cast<ConvMode>(choose_.one_in(6));
    return conv;
  }

  Tensor weights(const TensorDesc& x, std::int64_t first, std::int64_t second) {
    Dims extents = list(spatial_axes(x), 1, 4);
    extents.insert(extents.begin(), {first, second});
    return input(x.type, extents);
  }

  void add_convolution(const Tensor& x, const TensorDesc& desc) {
    const Convolution conv = convolution_for(desc);
    const std::int64_t groups = std::max<std::int64_t>(conv.groups, 1);
    const std::int64_t filters = groups > 1 ? groups : choose_.usually_within(1, 40);
    const Tensor w = weights(desc, filters, channels(desc) / groups);
    std::optional<Tensor> bias;
    if (choose_.one_in(3)) bias = input(desc.type, {filters});
    const Tensor used = choose_.one_in(6) ? pack_weights(graph_, w, groups) : w;
    const Tensor dy = gradient_of(keep(conv_fprop(graph_, x, used, conv, bias)));
    if (choose_.one_in(2))
      graph_.output(conv_wgrad(graph_, dy, x, w.desc().packed(), conv, choose_.one_in(2)).dw);
    if (choose_.one_in(2)) keep(conv_dgrad(graph_, dy, w, layout(desc.type, desc.extents), conv));
  }

  void add_transposed_convolution(const Tensor& x, const TensorDesc& desc) {
    const Convolution conv = convolution_for(desc);
    const Tensor w = weights(desc, channels(desc), choose_.usually_within(1, 9));
    const Transposition sizes{perhaps(desc, 0, 1),
                              choose_.one_in(4) ? perhaps(desc, 1, 30) : Dims{}};
    keep(conv_transpose(graph_, x, w, conv, sizes));
  }

  Dims broadcast_from(Dims extents) {
    for (std::int64_t& extent : extents) extent = choose_.one_in(3) ? 1 : extent;
    if (!extents.empty() && choose_.one_in(4)) extents.erase(extents.begin());
    return extents;
  }

  void add_pointwise(const Tensor& x, const TensorDesc& desc) {
    const auto type = choose_.one_in(4) ? static_cast<DType>(choose_.below(4)) : desc.type;
    Activation activation{static_cast<Function>(choose_.below(impl::function_names.size()))};
    if (activation.function == Function::clip)
      activation.low = -choose_.real(), activation.high = choose_.real();
    if (activation.function == Function::leaky_relu) activation.slope = choose_.real();
    if (activation.function == Function::cast) {
      keep(choose_.one_in(2) ? cast(graph_, x, layout(type, desc.extents))
                             : sum_to(graph_, x, layout(type, broadcast_from(desc.extents))));
    } else if (choose_.one_in(3) && !impl::gradient_point(activation.function).empty()) {
      keep(activate_backward(graph_, gradient_of(x), x, activation));
    } else {
      std::vector<TensorOrNumber> operands{x};
      const impl::FunctionTraits row = impl::traits(activation.function);
      for (const impl::FunctionArgument& argument : row.arguments().subspan(1)) {
        if (argument.usual) continue;
        operands.push_back(choose_.one_in(4)   ? TensorOrNumber{choose_.real()}
                           : choose_.one_in(4) ? graph_.input("", TensorDesc::scalar(type))
                           : choose_.one_in(2) ? choose_.among(tensors_)
                                               : input(type, broadcast_from(desc.extents)));
      }
      std::swap(operands[0], choose_.among(operands));
      keep(pointwise(graph_, activation, operands));
    }
  }

  void add_dropout(const Tensor& x, const TensorDesc& desc) {
    Dropout settings{.p = choose_.real(), .source = static_cast<NoiseKind>(choose_.below(5))};
    if (choose_.one_in(3)) settings.noise_shape = broadcast_from(desc.extents);
    if (choose_.one_in(2)) settings.save = static_cast<NoiseKind>(2 + choose_.below(3));
    const Tensor source = graph_.input("", noise_desc(settings.source, desc, settings.noise_shape));
    const auto [y, saved] = dropout(graph_, x, source, settings);
    keep(y);
    if (choose_.one_in(2))
      keep(dropout_backward(graph_, gradient_of(y), saved.value_or(source), settings));
  }

  void add_batch_norm(const Tensor& x, const TensorDesc& desc) {
    const BatchNorm norm{choose_.one_in(2), choose_.real(), choose_.real()};
    const DType type = size_of(desc.type) == 2 && choose_.one_in(2) ? DType::f32 : desc.type;
    const auto parameter = [&](bool is_given) {
      return is_given ? std::optional{input(type, {channels(desc)})} : std::nullopt;
    };
    const bool tracks = !norm.training || choose_.one_in(2);
    NormParameters given{parameter(choose_.one_in(2)), parameter(choose_.one_in(2)),
                         parameter(tracks), parameter(tracks)};
    const NormResults results = batch_norm(graph_, x, given, norm);
    keep(results.y);
    if (choose_.one_in(2)) return;
    if (norm.training)
      given = {.scale = given.scale,
               .mean = results.saved_mean,
               .inverse_std = results.saved_inverse_std};
    const NormGradients gradients =
        batch_norm_backward(graph_, gradient_of(results.y), x, given, norm);
    graph_.output(gradients.dscale);
    keep(gradients.dx);
  }

  void add_view(const Tensor& x, const TensorDesc& desc) {
    const std::int64_t axis = choose_.usually_within(0, static_cast<int>(spatial_axes(desc)) + 1);
    if (choose_.one_in(3)) {
      Dims extents = desc.extents;
      if (extents.size() > 1) std::swap(extents.back(), choose_.among(extents));
      keep(reshape(graph_, x,
                   layout(desc.type, choose_.one_in(4) ? Dims{desc.elements()} : extents)));
    } else if (choose_.one_in(3)) {
      Dims axes(desc.extents.size());
      std::iota(axes.begin(), axes.end(), 0);
      if (!axes.empty()) std::swap(axes.back(), choose_.among(axes));
      keep(choose_.one_in(2)
               ? permute(graph_, x, axes)
               : reduce(graph_, x,
                        {static_cast<Reducer>(choose_.below(3)), Dims{axis}, choose_.one_in(2)}));
    } else if (choose_.one_in(2)) {
      keep(slice(graph_, x,
                 {axis, choose_.usually_within(0, 2), choose_.usually_within(0, 4),
                  choose_.one_in(2) ? 1 : choose_.usually_within(-2, 3)}));
    } else {
      std::vector parts(1 + choose_.below(choose_.one_in(8) ? 12 : 2), x);
      parts.push_back(choose_.one_in(2) ? choose_.among(tensors_) : input(desc.type, desc.extents));
      keep(concatenate(graph_, parts, axis));
    }
  }

  Choices& choose_;
  Graph graph_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::optional<Graph> chosen_graph(Choices& choose) {
  std::optional<Graph> graph;
  is_accepted([&] {
    Graph built = Builder{choose}.build();
    static_cast<void>(built.descriptor());
    graph = std::move(built);
  });
  return graph;
}

void graphs(Bytes bytes) {
  Choices choose{bytes};
  if (const std::optional<Graph> graph = chosen_graph(choose)) exercise(*graph);
}

}  // namespace sailfin::fuzz
