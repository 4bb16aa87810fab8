#include "support/graph_shapes.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sailfin::testing {
namespace {

using Tensors = GraphCase::Tensors;
using Id = std::size_t;

Id activated(GraphCase& c, Id x, const Activation& activation = {}) {
  return c.apply(
      {x}, [=](Graph& g, const Tensors& t) { return Tensors{activate(g, t[0], activation)}; });
}

Id activation_gradient(GraphCase& c, Id dy, Id at, const Activation& activation = {}) {
  return c.apply({dy, at}, [=](Graph& g, const Tensors& t) {
    return Tensors{activate_backward(g, t[0], t[1], activation)};
  });
}

Id added(GraphCase& c, Id a, Id b) {
  return c.apply({a, b}, [](Graph& g, const Tensors& t) { return Tensors{add(g, t[0], t[1])}; });
}

Id joined(GraphCase& c, const GraphCase::Ids& parts, std::int64_t axis = 1) {
  return c.apply(parts,
                 [=](Graph& g, const Tensors& t) { return Tensors{concatenate(g, t, axis)}; });
}

Id per_channel(GraphCase& c, Id x, double least, bool is_wide = true) {
  const DType type = is_wide ? wide_type(c.desc(x).type) : c.desc(x).type;
  return c.input({type, {c.desc(x).extents[1]}}, least, 1.5);
}

/// In training, the saved mean and inverse_std follow the result.
Id normalized(GraphCase& c, Id x, bool training, bool is_wide = true) {
  return c.apply(
      {x, per_channel(c, x, -1, is_wide), per_channel(c, x, -1, is_wide),
       per_channel(c, x, -1, is_wide), per_channel(c, x, 0.5, is_wide)},
      [=](Graph& g, const Tensors& t) {
        const NormResults r = batch_norm(g, t[0], {t[1], t[2], t[3], t[4]}, {training, 1e-2});
        if (!training) return Tensors{r.y};
        return Tensors{r.y, *r.saved_mean, *r.saved_inverse_std, *r.next_mean, *r.next_variance};
      });
}

Id norm_gradient(GraphCase& c, Id dy, Id x, Id mean, Id inverse_std, bool training,
                 bool is_wide = true) {
  return c.apply(
      {dy, x, per_channel(c, x, -1, is_wide), mean, inverse_std}, [=](Graph& g, const Tensors& t) {
        const auto [dx, dscale, dbias] = batch_norm_backward(
            g, t[0], t[1], {.scale = t[2], .mean = t[3], .inverse_std = t[4]}, {training});
        return Tensors{dx, dscale, dbias};
      });
}

Pooling threes(const TensorDesc& x, PoolMode mode, std::int64_t stride) {
  const std::size_t axes = x.extents.size() - 2;
  return {
      .mode = mode, .window = Dims(axes, 3), .stride = Dims(axes, stride), .pad = Dims(axes, 1)};
}

Id pooled(GraphCase& c, Id x, const Pooling& pooling) {
  return c.apply({x},
                 [=](Graph& g, const Tensors& t) { return Tensors{pool(g, t[0], pooling).y}; });
}

/// The source is a seed, or a mask of bytes.
Id dropped(GraphCase& c, Id x, Dropout settings, bool from_mask = false) {
  settings.source = from_mask ? NoiseKind::mask_bytes : NoiseKind::seed;
  const Id source = c.input(noise_desc(settings.source, c.desc(x), settings.noise_shape), 0,
                            from_mask ? 1.9 : 1e9);
  return c.apply({x, source}, [=](Graph& g, const Tensors& t) {
    return Tensors{dropout(g, t[0], t[1], settings).y};
  });
}

Convolution settings_of(const Layer& layer) {
  const std::size_t axes = layer.x.size() - 2;
  return {.stride = Dims(axes, layer.stride),
          .pad = Dims(axes, layer.window / 2),
          .groups = layer.groups};
}

Id weights_of(GraphCase& c, const Layer& layer) {
  Dims extents(layer.x.size(), layer.window);
  extents[0] = layer.filters;
  extents[1] = layer.x[1] / layer.groups;
  const TensorDesc w = TensorDesc::channels_last(layer.type, extents);
  const double size = 1 / std::sqrt(static_cast<double>(w.elements() / layer.filters));
  return c.input(w, -size, size);
}

Id convolved(GraphCase& c, Id x, const Layer& layer) {
  GraphCase::Ids inputs{x, weights_of(c, layer)};
  if (layer.bias) inputs.push_back(c.input({layer.type, {layer.filters}}));
  return c.apply(inputs, [conv = settings_of(layer)](Graph& g, const Tensors& t) {
    return Tensors{
        conv_fprop(g, t[0], t[1], conv, t.size() > 2 ? std::optional{t[2]} : std::nullopt)};
  });
}

Id input_gradient(GraphCase& c, const Layer& layer) {
  Dims extents{layer.x[0], layer.filters};
  for (std::size_t axis = 2; axis < layer.x.size(); ++axis)
    extents.push_back((layer.x[axis] - 1) / layer.stride + 1);
  return c.apply({c.input(TensorDesc::channels_last(layer.type, extents)), weights_of(c, layer)},
                 [=](Graph& g, const Tensors& t) {
                   const TensorDesc dx = TensorDesc::channels_last(layer.type, layer.x);
                   return Tensors{conv_dgrad(g, t[0], t[1], dx, settings_of(layer))};
                 });
}

class RandomGraph {
 public:
  explicit RandomGraph(Random& random)
      : random_{random},
        type_{pick<DType>(random, {DType::f16, DType::bf16, DType::f32, DType::f32, DType::f64})},
        layout_{between(random, 0, 4)} {
    Dims extents{pick<std::int64_t>(random, {0, 1, 1, 2, 2, 2, 3, 3, 5, 5}),
                 pick<std::int64_t>(random, {1, 3, 8, 8, 16, 24})};
    for (auto axes = between(random, 0, 3); axes > 0; --axes)
      extents.push_back(between(random, 1, 8));
    images_.push_back(fresh(type_, extents));
  }

  GraphCase grow(int operations, bool with_anchors, bool with_norms) && {
    for (int i = 0; i < operations; ++i) {
      const Id x = chance(3) ? pick(random_, images_) : images_.back();
      const int kinds = with_anchors && c_.desc(x).extents.size() > 2 ? 22 : 14;
      images_.push_back(with_norms && chance(2) ? over_rows(x)
                                                : next(x, between(random_, 0, kinds)));
      if (chance(6)) c_.keep(images_.back());
    }
    return std::move(c_);
  }

 private:
  bool chance(int one_in) { return between(random_, 1, one_in) == 1; }

  TensorDesc laid_out(DType type, const Dims& extents) {
    const std::int64_t layout = layout_ == 4 ? between(random_, 1, 4) : layout_;
    if (layout == 4) return random_strides(random_, type, extents);
    return layout == 3 ? TensorDesc::channels_first(type, extents)
                       : TensorDesc::channels_last(type, extents);
  }

  Id fresh(DType type, const Dims& extents) { return c_.input(laid_out(type, extents)); }

  /// An earlier tensor if one fits, or else a new input.
  Id like(const TensorDesc& desc) {
    const Id old = pick(random_, images_);
    return c_.desc(old).extents == desc.extents && c_.desc(old).type == desc.type
               ? old
               : fresh(desc.type, desc.extents);
  }

  Dims shrunk(Dims extents) {
    for (std::int64_t& extent : extents) extent = chance(2) ? 1 : extent;
    if (chance(3))
      extents.erase(extents.begin(), extents.begin() + between(random_, 1, std::ssize(extents)));
    return extents;
  }

  Activation activation() {
    using enum Function;
    Activation chosen{
        pick<Function>(random_, {relu, clip, leaky_relu, sigmoid, tanh, silu, gelu, gelu_tanh,
                                 hard_swish, hard_sigmoid, elu, softplus, mish})};
    if (chosen.function == Function::clip) chosen = {Function::clip, -0.5, 1.25};
    if (chosen.function == Function::leaky_relu) chosen.slope = 0.2;
    return chosen;
  }

  Id next(Id x, std::int64_t kind) {
    const TensorDesc desc = c_.desc(x);
    const auto axis = between(random_, 0, std::ssize(desc.extents) - 1);
    const std::int64_t extent = desc.extents[static_cast<std::size_t>(axis)];
    switch (kind) {
      case 0:
        return activated(c_, x, activation());
      case 1:
        return activation_gradient(c_, x, like(desc), activation());
      case 2:
        return added(c_, x, like(desc));
      case 3:
        return added(c_, fresh(chance(2) ? desc.type : DType::f32, shrunk(desc.extents)), x);
      case 4:
        return c_.apply(
            {x, chance(2) ? like(desc) : fresh(desc.type, shrunk(desc.extents))},
            [](Graph& g, const Tensors& t) { return Tensors{multiply(g, t[0], t[1])}; });
      case 5:
        return c_.apply({x}, [y = laid_out(chance(2) ? type_ : DType::f32, desc.extents)](
                                 Graph& g, const Tensors& t) { return Tensors{cast(g, t[0], y)}; });
      case 6:
        return normalized(c_, x, chance(2), !chance(4));
      case 7:
        return norm_gradient(c_, x, like(desc), per_channel(c_, x, -1), per_channel(c_, x, 0.5),
                             !chance(3), !chance(4));
      case 8:
        return joined(c_,
                      chance(2) ? GraphCase::Ids{x, like(desc)}
                                : GraphCase::Ids{like(desc), activated(c_, x), x},
                      axis);
      case 9: {
        const Slice range =
            chance(2) ? Slice{axis, extent / 3, (extent + 1) / 2}
                      : Slice{axis, extent / 2, {}, pick<std::int64_t>(random_, {-2, -1, 2})};
        return c_.apply({x},
                        [=](Graph& g, const Tensors& t) { return Tensors{slice(g, t[0], range)}; });
      }
      case 10: {
        const Id total =
            c_.apply({x}, [y = laid_out(wide_type(desc.type), shrunk(desc.extents))](
                              Graph& g, const Tensors& t) { return Tensors{sum_to(g, t[0], y)}; });
        return chance(2) ? activated(c_, x) : added(c_, x, activated(c_, total, {Function::tanh}));
      }
      case 11: {
        Dims noise = desc.extents;
        noise.back() = chance(3) ? 1 : noise.back();
        return dropped(c_, x, {.p = 0.3, .noise_shape = noise}, chance(4));
      }
      case 12:
        return with_number(x);
      case 13: {
        Dims axes(desc.extents.size());
        std::iota(axes.begin(), axes.end(), 0);
        if (desc.elements() > 0) std::ranges::shuffle(axes, random_);
        // The channels stay, since batch norm's own rounding grows where they have few values.
        std::swap(axes[1], *std::ranges::find(axes, 1));
        return c_.apply(
            {x}, [=](Graph& g, const Tensors& t) { return Tensors{permute(g, t[0], axes)}; });
      }
      case 14: {
        const Reduction how{chance(2) ? Reducer::max : Reducer::mean, Dims{axis},
                            axis > 0 || chance(2)};
        return added(c_, x, c_.apply({x}, [=](Graph& g, const Tensors& t) {
          return Tensors{reduce(g, t[0], how)};
        }));
      }
      case 15:
        return pooled(
            c_, x,
            threes(desc, chance(2) ? PoolMode::max : PoolMode::average, between(random_, 1, 2)));
      case 16:
        return pooling_gradient(x);
      case 17: {
        Dims extents = desc.extents;
        std::swap(extents[chance(2) ? 1 : 2], extents.back());
        return c_.apply({x}, [y = laid_out(desc.type, extents)](Graph& g, const Tensors& t) {
          return Tensors{reshape(g, t[0], y)};
        });
      }
      case 18:
      case 19:
        return convolution_gradients(x);
      default:
        return convolved(c_, x, layer_for(desc));
    }
  }

  /// A norm or softmax, and perhaps its gradient. A large epsilon keeps it from magnifying errors.
  Id over_rows(Id x) {
    const TensorDesc desc = c_.desc(x);
    const auto axis = between(random_, 0, std::ssize(desc.extents) - 1);
    if (chance(4)) {
      return c_.apply(
          {x}, [=](Graph& g, const Tensors& t) { return Tensors{softmax(g, t[0], {axis})}; });
    }
    Norm settings{.rms = chance(3), .epsilon = 1};
    if (desc.extents[1] > 0 && chance(2))
      settings.groups = std::gcd(desc.extents[1], pick<std::int64_t>(random_, {2, 4, 24}));
    else
      settings.axes = Dims{axis};
    const Id scale = c_.input(laid_out(desc.type, shrunk(desc.extents)), -1, 1);
    const Id y = c_.apply({x, scale}, [=](Graph& g, const Tensors& t) {
      const NormResults r = norm(g, t[0], {t[1]}, settings);
      Tensors results{r.y, *r.saved_inverse_std};
      if (r.saved_mean) results.push_back(*r.saved_mean);
      return results;
    });
    if (chance(2)) return y;
    GraphCase::Ids inputs{chance(2) ? y : like(desc), x, scale, y + 1};
    if (!settings.rms) inputs.push_back(y + 2);
    return c_.apply(inputs, [=](Graph& g, const Tensors& t) {
      NormParameters saved{.scale = t[2], .inverse_std = t[3]};
      if (!settings.rms) saved.mean = t[4];
      const NormGradients d = norm_backward(g, t[0], t[1], saved, settings);
      return Tensors{d.dx, d.dscale};
    });
  }

  /// The number is part of the graph, or comes with each run.
  Id with_number(Id x) {
    using enum Function;
    const Activation function{pick<Function>(random_, {subtract, divide, minimum, maximum, prelu})};
    GraphCase::Ids inputs{x};
    if (chance(2)) inputs.push_back(c_.input(TensorDesc::scalar(c_.desc(x).type), 0.5, 2));
    return c_.apply(inputs, [=](Graph& g, const Tensors& t) {
      return Tensors{pointwise(g, function, {t[0], t.size() > 1 ? TensorOrNumber{t[1]} : 0.7})};
    });
  }

  Layer layer_for(const TensorDesc& x) {
    const std::int64_t groups = chance(3) ? x.extents[1] : 1;
    return {x.type,
            x.extents,
            groups > 1 ? groups : pick<std::int64_t>(random_, {5, 8, 16}),
            chance(2) ? 1 : 3,
            chance(4) ? 2 : 1,
            groups,
            chance(2)};
  }

  /// Indices come from an input, since rounding could turn a near tie in a result.
  Id pooling_gradient(Id x) {
    const TensorDesc desc = c_.desc(x);
    Pooling pooling = threes(desc, chance(2) ? PoolMode::max : PoolMode::average, 1);
    GraphCase::Ids inputs{x};
    if (pooling.mode == PoolMode::max) {
      pooling.indices = chance(2) ? IndexKind::compact : IndexKind::pytorch;
      const Id y = c_.apply({fresh(desc.type, desc.extents)}, [=](Graph& g, const Tensors& t) {
        const PoolingResults results = pool(g, t[0], pooling);
        return Tensors{results.y, *results.indices};
      });
      inputs.push_back(y + 1);
    }
    return c_.apply(
        inputs, [=, dx = laid_out(desc.type, desc.extents)](Graph& g, const Tensors& t) {
          const PoolingSaved saved{.indices = t.size() > 1 ? std::optional{t[1]} : std::nullopt};
          return Tensors{pool_backward(g, t[0], saved, pooling, dx)};
        });
  }

  /// Of a layer that reads x, and takes its own result for dy. Returns dx.
  Id convolution_gradients(Id x) {
    const TensorDesc desc = c_.desc(x);
    const Layer layer = layer_for(desc);
    const Id dy = convolved(c_, x, layer);
    const Id w = weights_of(c_, layer);
    c_.apply({dy, x}, [=, dw = c_.desc(w)](Graph& g, const Tensors& t) {
      return Tensors{conv_wgrad(g, t[0], t[1], dw, settings_of(layer)).dw};
    });
    return c_.apply({dy, w},
                    [=, dx = laid_out(desc.type, desc.extents)](Graph& g, const Tensors& t) {
                      return Tensors{conv_dgrad(g, t[0], t[1], dx, settings_of(layer))};
                    });
  }

  Random& random_;
  DType type_;
  std::int64_t layout_;
  GraphCase c_;
  GraphCase::Ids images_;
};

}  // namespace

GraphCase random_graph(Random& random, int operations, bool with_anchors, bool with_norms) {
  return RandomGraph{random}.grow(operations, with_anchors, with_norms);
}

GraphCase residual_layer(const Layer& layer, bool training) {
  GraphCase c;
  const Id y = normalized(
      c, convolved(c, c.input(TensorDesc::channels_last(layer.type, layer.x)), layer), training);
  activated(c, added(c, y, c.input(c.desc(y))));
  return c;
}

GraphCase folded_layer(const Layer& layer, bool norm_has_bias) {
  GraphCase c;
  const Id sums = convolved(c, c.input(TensorDesc::channels_last(layer.type, layer.x)), layer);
  GraphCase::Ids inputs{sums, per_channel(c, sums, -1), per_channel(c, sums, 0.5)};
  if (norm_has_bias) inputs.push_back(per_channel(c, sums, -1));
  const Id y = c.apply(inputs, [](Graph& g, const Tensors& t) {
    NormParameters parameters{.mean = t[1], .inverse_std = t[2]};
    if (t.size() > 3) parameters.bias = t[3];
    return Tensors{batch_norm(g, t[0], parameters, {}).y};
  });
  activated(c, added(c, y, c.input(c.desc(y))));
  return c;
}

GraphCase shifted_layer(const Layer& layer) {
  GraphCase c;
  Id y = convolved(c, c.input(TensorDesc::channels_last(layer.type, layer.x)), layer);
  TensorDesc spaced{layer.type, {1, layer.filters, 1, 1}};
  spaced.strides = {0, 2, 0, 0};
  for (const TensorDesc& shift : {TensorDesc{layer.type, {1}}, spaced})
    y = added(c, y, c.input(shift));
  return c;
}

GraphCase group_norm_layer(const Layer& layer, std::int64_t groups, Addend addend) {
  GraphCase c;
  Id sums = convolved(c, c.input(TensorDesc::channels_last(layer.type, layer.x)), layer);
  Dims extents = c.desc(sums).extents;
  if (addend == Addend::embedding) std::fill(extents.begin() + 2, extents.end(), 1);
  if (addend != Addend::none)
    sums = added(c, sums, c.input(TensorDesc::channels_last(layer.type, extents)));
  const Id y = c.apply({sums}, [=](Graph& g, const Tensors& t) {
    return Tensors{norm(g, t[0], {}, {.groups = groups}).y};
  });
  activated(c, y, {Function::silu});
  return c;
}

GraphCase sum_of_branches(const Layer& layer, int count) {
  GraphCase c;
  const Id x = c.input(TensorDesc::channels_last(layer.type, layer.x));
  Id sum = convolved(c, x, layer);
  for (int i = 1; i < count; ++i) sum = added(c, sum, convolved(c, x, layer));
  return c;
}

GraphCase activated_sum(const Layer& layer, bool is_backward, const Activation& activation,
                        bool keeps_sum) {
  GraphCase c;
  const Id y = is_backward
                   ? input_gradient(c, layer)
                   : convolved(c, c.input(TensorDesc::channels_last(layer.type, layer.x)), layer);
  const Id sum = added(c, c.input(c.desc(y)), y);
  if (keeps_sum) c.keep(sum);
  activated(c, sum, activation);
  return c;
}

GraphCase residual_layer_backward(const Layer& layer) {
  GraphCase c;
  const TensorDesc image = TensorDesc::channels_last(layer.type, layer.x);
  const Id dx = input_gradient(c, layer);
  const Id sum = added(c, dx, c.input(image));
  const Id gradient = activation_gradient(c, sum, c.input(image));
  c.keep(gradient);
  const Id x = c.input(image);
  const Id mean = per_channel(c, x, -1);
  norm_gradient(c, gradient, x, mean, per_channel(c, x, 0.5), true);
  return c;
}

GraphCase branches(const Layer& layer) {
  GraphCase c;
  const Id x = c.input(TensorDesc::channels_last(layer.type, layer.x));
  const Id first = activated(c, convolved(c, x, layer));
  joined(c, {first, activated(c, convolved(c, x, layer), {Function::silu})});
  return c;
}

GraphCase pooling_between_chains(const TensorDesc& x, PoolMode mode, bool is_global) {
  GraphCase c;
  const Id image = c.input(x);
  const Pooling global{.mode = mode, .window = Dims(x.extents.begin() + 2, x.extents.end())};
  const Id y =
      pooled(c, activated(c, normalized(c, image, false)), is_global ? global : threes(x, mode, 2));
  activated(c, added(c, y, c.input(c.desc(y))), {Function::hard_swish});
  return c;
}

GraphCase pooling_backward_into_chain(const TensorDesc& x) {
  GraphCase c;
  const Id dx = c.apply({c.input(x)}, [=](Graph& g, const Tensors& t) {
    return Tensors{pool_backward(g, t[0], {}, threes(x, PoolMode::average, 1), x)};
  });
  added(c, dx, c.input(x));
  return c;
}

GraphCase dropout_between_chains(const TensorDesc& x, const Dims& noise_shape) {
  GraphCase c;
  const Id image = c.input(x);
  const Id y = dropped(c, added(c, image, c.input({x.type, {x.extents.back()}})),
                       {.p = 0.2, .noise_shape = noise_shape});
  added(c, y, c.input(x));
  return c;
}

GraphCase casts(int count, DType from, DType to) {
  GraphCase c;
  for (std::int64_t i = 0; i < count; ++i) {
    const Dims extents{1 + i * i % 23, 3 + i % 30, 3, 3};
    c.apply({c.input(TensorDesc::channels_last(from, extents))}, [=](Graph& g, const Tensors& t) {
      return Tensors{cast(g, t[0], TensorDesc::channels_last(to, extents))};
    });
  }
  return c;
}

GraphCase normalization(const TensorDesc& x) {
  GraphCase c;
  const Id image = c.input(x);
  const Id y = normalized(c, image, true);
  c.keep(y + 1);
  c.keep(y + 2);
  norm_gradient(c, activation_gradient(c, c.input(x), y), image, y + 1, y + 2, true);
  return c;
}

void expect_dropout_in_place(const Handle& handle) {
  const TensorDesc desc{DType::f32, {3, 20, 24}};
  std::vector<double> values(static_cast<std::size_t>(desc.elements()));
  std::iota(values.begin(), values.end(), 1);
  for (const int chains : {0, 1, 2, 3}) {
    Graph graph;
    const Dropout settings{.p = 0.5, .source = NoiseKind::seed};
    const Tensor x = graph.input("x", desc);
    const Tensor seed = graph.input("seed", noise_desc(settings.source, desc, {}));
    Tensor y = dropout(graph, chains % 2 == 1 ? add(graph, x, x) : x, seed, settings).y;
    y = graph.output(chains / 2 == 1 ? add(graph, y, x) : y);
    const Plan plan = graph.build(handle);

    const TestTensor both{handle, desc, values};
    const TestTensor apart{handle, desc};
    const TestTensor state{handle, seed.desc(), {7, 0}};
    const Buffer workspace{handle, plan.workspace_bytes()};
    for (const TestTensor* result : {&apart, &both})
      plan.run({{x, both.data()}, {seed, state.data()}, {y, result->data()}}, workspace);
    expect_identical(both.values(), apart.values());
  }
}

void expect_accurate_statistics_after(const Handle& handle, DType type,
                                      const PlanOptions& options) {
  GraphCase c;
  const Id x = c.input(TensorDesc::channels_last(type, {9, 16, 50, 50}));
  const Id w = c.input(TensorDesc::channels_last(type, {16, 16, 1, 1}));
  const Id y = c.apply({x, w, c.input({type, {16}}, 900, 1000)}, [](Graph& g, const Tensors& t) {
    return Tensors{conv_fprop(g, t[0], t[1], {}, t[2])};
  });
  const Id inverse_std = normalized(c, y, true) + 2;
  EXPECT_EQ(c.kernels(handle, options).size(), 2U);
  PlanOptions unfused = options;
  unfused.unfused = true;
  expect_close(c.run(handle, options)[inverse_std], c.run(handle, unfused)[inverse_std],
               [](std::size_t) { return 1e-5; });
}

void expect_accurate_statistics(const Handle& handle, const TensorDesc& x) {
  GraphCase c;
  const Id y = normalized(c, c.input(x, 5999, 6001), true);
  const GraphCase::Values expected = c.run(Handle{}, {.engine = Engine::reference});
  const GraphCase::Values actual = c.run(handle);
  // The mean's last place is 2^-11.
  expect_close(actual[y], expected[y], [](std::size_t) { return 0x1p-8; });
  expect_close(actual[y + 1], expected[y + 1], [](std::size_t) { return 0x1p-10; });
  expect_close(actual[y + 2], expected[y + 2], [](std::size_t) { return 1e-4; });
}

}  // namespace sailfin::testing
