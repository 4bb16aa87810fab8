#include "check/samples.hpp"

#include "sailfin/sailfin.hpp"

namespace sailfin::cli {
namespace {

using enum DType;

constexpr auto first = TensorDesc::channels_first;
constexpr auto last = TensorDesc::channels_last;

Tensor gradient_of(Graph& graph, const Tensor& y) { return graph.input("dy", y.desc()); }

Graph pooling(const TensorDesc& image, const Pooling& pooling) {
  Graph graph;
  const auto [y, indices] = pool(graph, graph.input("x", image), pooling);
  if (indices) graph.output(*indices);
  const Tensor dy = gradient_of(graph, graph.output(y));
  graph.output(pool_backward(graph, dy, {.indices = indices}, pooling, image));
  return graph;
}

Graph pooling_forward(const TensorDesc& image, const Pooling& pooling) {
  Graph graph;
  const auto [y, indices] = pool(graph, graph.input("x", image), pooling);
  graph.output(y);
  if (indices) graph.output(*indices);
  return graph;
}

/// Without indices, it has to find the winners again.
Graph max_pooling_backward(const TensorDesc& image, const Pooling& pooling) {
  Graph forward;
  const auto [y, indices] = pool(forward, forward.input("x", image), pooling);
  Graph graph;
  const Tensor saved = indices ? graph.input("indices", indices->desc()) : graph.input("x", image);
  const Tensor dy = gradient_of(graph, y);
  graph.output(indices ? pool_backward(graph, dy, {.indices = saved}, pooling, image)
                       : pool_backward(graph, dy, {.x = saved}, pooling, image));
  return graph;
}

Graph fractional_pooling(const TensorDesc& image) {
  const FractionalPooling pooling{{2, 2}, {7, 5}, IndexKind::compact};
  Graph graph;
  const Tensor places = graph.input("samples", {f32, {image.extents[0], image.extents[1], 2}});
  const auto [y, indices] = fractional_pool(graph, graph.input("x", image), places, pooling);
  const Tensor dy = gradient_of(graph, graph.output(y));
  graph.output(
      fractional_pool_backward(graph, dy, places, graph.output(indices.value()), pooling, image));
  return graph;
}

Graph unpooling(const TensorDesc& image) {
  const Unpooling unpooling{.window = {2, 2}};
  Graph graph;
  const Tensor indices = graph.input("indices", {i64, image.extents, image.strides});
  const Tensor y = graph.output(unpool(graph, graph.input("x", image), indices, unpooling));
  graph.output(unpool_backward(graph, gradient_of(graph, y), indices, unpooling));
  return graph;
}

Graph resizing(const TensorDesc& image, const Resize& settings) {
  Graph graph;
  const Tensor y = graph.output(resize(graph, graph.input("x", image), settings));
  graph.output(resize_backward(graph, gradient_of(graph, y), settings, image));
  return graph;
}

Graph padding(const TensorDesc& image, const Padding& settings) {
  Graph graph;
  const Tensor y = graph.output(pad(graph, graph.input("x", image), settings));
  graph.output(pad_backward(graph, gradient_of(graph, y), settings));
  return graph;
}

Graph dropping(const TensorDesc& image) {
  const Dropout settings{.p = 0.3, .source = NoiseKind::seed};
  Graph graph;
  const Tensor seed = graph.input("seed", noise_desc(NoiseKind::seed, image));
  const Tensor y = graph.output(dropout(graph, graph.input("x", image), seed, settings).y);
  graph.output(dropout_backward(graph, gradient_of(graph, y), seed, settings));
  return graph;
}

Graph convolution(const TensorDesc& image, const Dims& filters, const Convolution& conv,
                  std::optional<ConvDirection> without = {}) {
  Graph graph;
  const Tensor x = graph.input("x", image);
  const Tensor w = graph.input("w", last(image.type, filters));
  const Tensor dy = gradient_of(graph, graph.output(conv_fprop(graph, x, w, conv)));
  if (without != ConvDirection::dgrad) graph.output(conv_dgrad(graph, dy, w, image, conv));
  if (without == ConvDirection::wgrad) return graph;
  const auto [dw, dbias] = conv_wgrad(graph, dy, x, w.desc(), conv, true);
  graph.output(dw);
  graph.output(dbias.value());
  return graph;
}

Graph attention(const TensorDesc& heads) {
  Graph graph;
  const Tensor x = graph.input("x", heads);
  const Tensor scores = matmul(graph, multiply(graph, x, 0.125), permute(graph, x, {0, 2, 1}));
  graph.output(matmul(graph, softmax(graph, scores), x));
  return graph;
}

/// With f32 weights, as under autocast.
Graph residual_block(const TensorDesc& image, bool training) {
  const std::int64_t channels = image.extents[1];
  Graph graph;
  const auto row = [&](const char* name) { return graph.input(name, {f32, {channels}}); };
  const auto weights = [&](std::int64_t side) {
    return cast(graph, graph.input("w", last(f32, {channels, channels, side, side})), image.type);
  };
  const Tensor x = graph.input("x", image);
  const Tensor sums = graph.output(conv_fprop(graph, x, weights(3), {.pad = {1, 1}}));
  const NormResults normal = batch_norm(
      graph, sums, {row("scale"), row("bias"), row("mean"), row("variance")}, {training});
  const Tensor y = graph.output(activate(graph, add(graph, normal.y, x), {Function::relu}));
  graph.output(activate(graph, conv_fprop(graph, y, weights(1), {}), {Function::silu}));
  return graph;
}

Graph normalization_backward(const TensorDesc& image) {
  Graph graph;
  const auto row = [&](const char* name) { return graph.input(name, {f32, {image.extents[1]}}); };
  const Tensor x = graph.input("x", image);
  const Tensor dy = activate_backward(graph, gradient_of(graph, x), x, {Function::gelu});
  const NormGradients gradients = batch_norm_backward(
      graph, dy, x, {.scale = row("scale"), .mean = row("mean"), .inverse_std = row("spread")},
      {.training = true});
  for (const Tensor& each : {gradients.dx, gradients.dscale, gradients.dbias}) graph.output(each);
  return graph;
}

Graph norm_and_softmax(const TensorDesc& image, const Norm& settings) {
  Graph graph;
  const Tensor x = graph.input("x", image);
  const Tensor scale = graph.input("scale", {f32, {image.extents[1], 1, 1}});
  const NormResults normal = norm(graph, x, {scale}, settings);
  const Tensor y = graph.output(softmax(graph, normal.y));
  const NormParameters saved{
      .scale = scale, .mean = normal.saved_mean, .inverse_std = normal.saved_inverse_std};
  const NormGradients gradients = norm_backward(graph, gradient_of(graph, y), x, saved, settings);
  for (const Tensor& each : {gradients.dx, gradients.dscale}) graph.output(each);
  return graph;
}

Graph int8_convolution(const Dims& image, const Dims& filters, const Convolution& conv) {
  Graph graph;
  const Tensor x = graph.input("x", last(u8, image));
  graph.output(conv_int8(graph, x, 3, graph.input("w", last(i8, filters)), conv));
  return graph;
}

}  // namespace

std::vector<Sample> samples() {
  const Dims image{2, 16, 21, 18};
  const Dims deep{2, 72, 11, 10};
  const Dims photo{2, 3, 40, 48};
  const Dims square{80, 72, 3, 3};
  const Pooling threes{
      .window = {3, 3}, .stride = {2, 2}, .pad = {1, 1}, .indices = IndexKind::compact};
  const Pooling adaptive{.mode = PoolMode::average, .adaptive = {4, 5}};
  const Pooling four_axes{.mode = PoolMode::average, .window = {2, 2, 2, 2}};
  const Pooling sparse{.mode = PoolMode::average, .window = {2, 2}, .stride = {9, 9}};
  const Resize mirror{.mode = ResizeMode::linear,
                      .output = {9, 11},
                      .coordinates = Coordinates::crop_and_resize,
                      .crop_starts = {0, 1},
                      .crop_ends = {1, 0}};
  const Pooling nines{
      .window = {9, 9}, .stride = {1, 1}, .pad = {4, 4}, .indices = IndexKind::compact};
  const Convolution same{.pad = {1, 1}};
  const Convolution halving{.stride = {2, 2}, .pad = {1, 1}};
  const Convolution depthwise{.pad = {1, 1}, .groups = 16};
  const Convolution four_groups{.pad = {1, 1}, .groups = 4};
  return {
      {"Global pooling",
       pooling(first(f16, {8, 64, 7, 7}), {.mode = PoolMode::average, .global = true}),
       "pool_planes"},
      {"Max pooling, channels-first", pooling(first(bf16, image), threes), "pool_slide_staged"},
      {"Max pooling, channels-last", pooling(last(f16, image), threes), "pool_slide_direct"},
      {"Adaptive pooling, channels-first", pooling(first(f32, image), adaptive),
       "pool_scan_staged"},
      {"Adaptive pooling, channels-last", pooling(last(bf16, image), adaptive), "pool_scan_direct"},
      {"Pooling along four axes", pooling(first(f64, {2, 3, 4, 5, 4, 6}), four_axes),
       "pool_general"},
      {"Max pooling without indices", max_pooling_backward(last(f32, image), {.window = {3, 3}}),
       "pool_recompute"},
      {"Pooling with a large stride", pooling(first(f32, {2, 1, 300, 310}), sparse)},
      {"Large max pooling", pooling_forward(first(bf16, image), nines), "pool_separable"},
      {"Large max pooling, backward", max_pooling_backward(last(f32, image), nines),
       "pool_scatter"},
      {"Max pooling in bands", pooling(first(f16, image), nines), "pool_bands"},
      {"Fractional pooling", fractional_pooling(first(f32, image))},
      {"Unpooling", unpooling(first(f16, image))},
      {"Nearest resize", resizing(last(bf16, image), {.scales = {2, 2}})},
      {"Cubic resize", resizing(first(f16, photo), {ResizeMode::cubic, {50, 72}})},
      {"Linear resize", resizing(first(bf16, photo), {ResizeMode::linear, {80, 96}})},
      {"Crop and resize", resizing(first(f32, image), mirror), "resize_general"},
      {"Padding", padding(first(bf16, image), {.before = {0, 0, 2, 2}, .border = Border::reflect})},
      {"Dropout, channels-first", dropping(first(f16, image)), "dropout_packs"},
      {"Dropout, channels-last", dropping(last(f32, {2, 64, 16, 16})), "dropout_tiles"},
      {"Squeeze-excite", convolution(last(bf16, {8, 120, 1, 1}), {30, 120, 1, 1}, {}),
       "conv_skinny"},
      {"Stem", convolution(last(bf16, photo), {32, 3, 7, 7}, {.stride = {2, 2}, .pad = {3, 3}}),
       "conv_stem"},
      {"Patches", convolution(first(f16, photo), {32, 3, 8, 8}, {.stride = {8, 8}}),
       "conv_patches"},
      {"Im2col",
       convolution(first(bf16, photo), {32, 3, 3, 3}, {.dilation = {2, 2}}, ConvDirection::dgrad),
       "conv_im2col"},
      {"Col2im", convolution(last(f16, image), {2, 16, 5, 5}, {}, ConvDirection::wgrad),
       "conv_col2im"},
      {"Odd groups", convolution(last(f16, {2, 38, 9, 9}), {22, 19, 3, 3}, {.groups = 2}),
       "conv_padded_groups"},
      {"Sliding windows", convolution(first(f32, photo), {3, 1, 5, 5}, {.groups = 3}),
       "conv_general<sliding"},
      {"Depthwise, channels-last", convolution(last(bf16, image), {16, 1, 3, 3}, depthwise),
       "conv_depthwise"},
      {"Depthwise, channels-first", convolution(first(f32, image), {16, 1, 3, 3}, depthwise),
       "conv_depthwise"},
      {"Depthwise, small planes", convolution(first(f32, {3, 16, 7, 7}), {16, 1, 3, 3}, depthwise),
       "conv_depthwise<staged"},
      {"Depthwise, large windows", convolution(last(f32, {1, 16, 96, 96}), {16, 1, 32, 32},
                                               {.stride = {16, 16}, .groups = 16})},
      {"Narrow groups, channels-last", convolution(last(bf16, image), {16, 4, 3, 3}, four_groups),
       "conv_groups", true},
      {"Narrow groups, channels-first", convolution(first(f16, image), {16, 4, 3, 3}, four_groups),
       "conv_groups", true},
      {"Narrow groups, TF32", convolution(first(f32, image), {16, 4, 3, 3}, four_groups),
       "conv_groups", true, true},
      {"Narrow groups, f32", convolution(first(f32, image), {16, 4, 3, 3}, four_groups),
       "conv_planes"},
      {"Hopper convolution", convolution(last(bf16, deep), square, halving), "conv_hopper", true},
      {"Hopper convolution, TF32", convolution(last(f32, deep), square, same, ConvDirection::wgrad),
       "conv_hopper", true, true},
      {"Tensor-core convolution", convolution(last(f16, deep), square, halving), "conv_mma", true},
      {"Tensor-core convolution, TF32", convolution(last(f32, deep), square, same), "conv_mma",
       true, true},
      {"Tiled convolution", convolution(first(f32, deep), square, halving), "conv_tiled"},
      {"General convolution",
       convolution(first(f64, image), {6, 8, 2, 3}, {.dilation = {2, 1}, .groups = 2}),
       "conv_general"},
      {"Attention", attention({f16, {3, 49, 32}}), "matmul_mma", true},
      {"Fused block, inference", residual_block(last(f16, image), false)},
      {"Fused block, training", residual_block(last(bf16, image), true)},
      {"Batch norm, backward", normalization_backward(first(f32, image))},
      {"Layer norm and softmax", norm_and_softmax(last(bf16, image), {.axes = Dims{1}})},
      {"Group norm and softmax", norm_and_softmax(first(f32, image), {.groups = 4})},
  };
}

std::vector<Sample> samples_for(DeviceKind kind) {
  std::vector<Sample> all = samples();
  if (kind != DeviceKind::cpu) return all;
  const Dims image{2, 72, 11, 10};
  const Dims square{80, 72, 3, 3};
  const Convolution halving{.stride = {2, 2}, .pad = {1, 1}};
  all.push_back({"Int8 convolution", int8_convolution(image, square, halving)});
  all.push_back(
      {"Int8 convolution, depthwise", int8_convolution(image, {72, 1, 3, 3}, {.groups = 72})});
  all.push_back({.title = "AMX or VNNI, int8",
                 .graph = int8_convolution(image, square, halving),
                 .cpu_kernel = "conv_matrix"});
  all.push_back({.title = "AMX or AVX512-BF16, bf16",
                 .graph = convolution(last(bf16, image), square, halving),
                 .cpu_kernel = "conv_matrix"});
  return all;
}

}  // namespace sailfin::cli
