// Precompiling finds the kernels of sizes that it did not try.
#include "precompile/precompile.hpp"

#include <gmock/gmock.h>

#include <set>

#include "emulation/recording_gpu.hpp"
#include "precompile/resizable_graph.hpp"
#include "sailfin/sailfin.hpp"
#include "support/gpu_handles.hpp"

namespace sailfin::testing {
namespace {

/// Gives models of one architecture, and collects what they are asked for.
class Models {
 public:
  explicit Models(const char* architecture) : architecture_{architecture} {}

  Handle open(int multiprocessors) {
    return handle_for(gpus_.emplace_back(
        std::make_shared<RecordingGpu>(impl::describe_target(architecture_, multiprocessors))));
  }

  [[nodiscard]] std::set<std::string> kernels() const {
    std::set<std::string> names;
    for (const auto& gpu : gpus_) {
      for (const impl::KernelRequest& request : gpu->requests())
        names.insert(request.instantiation);
    }
    return names;
  }

 private:
  const char* architecture_;
  std::vector<std::shared_ptr<RecordingGpu>> gpus_;
};

class Precompile : public ::testing::TestWithParam<const char*> {};

TEST_P(Precompile, OtherSizesNeedNoOtherKernel) {
  const auto all = cli::load_subjects("", Handle::for_target(GetParam()), {});
  const std::size_t step = std::getenv("SAILFIN_TEST_ALL_LAYERS") != nullptr ? 1 : 41;
  for (std::size_t i = 0; i < all.size(); i += step) {
    Models tried{GetParam()};
    cli::plan_at_all_sizes({all[i]}, [&](int count) { return tried.open(count); }, false);
    Models others{GetParam()};
    for (const int count : {0, 20, 56, 72, 128}) {
      const Handle model = others.open(count);
      for (int draw = 0; draw < 200; ++draw) {
        cli::Sizes sizes{static_cast<std::uint64_t>(1'000'000 * (count + 1) + draw)};
        try {
          all[i].plan(model, {}, &sizes);
        } catch (const Error&) {
          continue;
        }
      }
    }
    EXPECT_FALSE(others.kernels().empty());
    EXPECT_THAT(others.kernels(), ::testing::IsSubsetOf(tried.kernels())) << all[i].title;
  }
}

INSTANTIATE_TEST_SUITE_P(, Precompile, ::testing::Values("sm_80", "sm_90a", "gfx942"),
                         [](const auto& each) { return each.param; });

/// Forward and backward, with weights that are cast, a bias, and a mask of bits.
Graph network(std::int64_t batch, std::int64_t height, std::int64_t width) {
  Graph g;
  const TensorDesc image = TensorDesc::channels_last(DType::bf16, {batch, 8, height, width});
  const Tensor x = g.input("x", image);
  const Tensor w =
      cast(g, g.input("w", TensorDesc::channels_last(DType::f32, {8, 8, 3, 3})), DType::bf16);
  const Convolution conv{.stride = {2, 2}, .pad = {1, 1}};
  const Tensor sum = add(g, conv_fprop(g, x, w, conv), g.input("bias", {DType::bf16, {8, 1, 1}}));
  const Dropout settings{.source = NoiseKind::seed, .save = NoiseKind::mask_bits};
  const auto [kept, mask] = dropout(g, sum, g.input("seed", {DType::i64, {2}}), settings);
  g.output(mask.value());
  const Tensor pooled = pool(g, kept, {.window = {2, 2}, .ceil_mode = true}).y;
  g.output(pool(g, pooled, {.mode = PoolMode::average, .global = true}).y);
  g.output(conv_dgrad(g, kept, w, image, conv));
  g.output(conv_wgrad(g, kept, x, w.desc(), conv).dw);
  return g;
}

TEST(ResizableGraph, IsTheGraphThatWouldBeBuiltAtThatSize) {
  for (const std::int64_t batch : {1, 8}) {
    const cli::ResizableGraph graph{network(batch, 8, 12)};
    int compared = 0;
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
      cli::Sizes sizes{seed};
      const Graph resized = graph.at(sizes);
      const Dims x = resized.inputs().at(0).desc().extents;
      // The strides of an axis of one element are arbitrary.
      if (x[0] == 1 || std::min(x[2], x[3]) < 5) continue;
      const auto theirs = network(x[0], x[2], x[3]).outputs();
      for (std::size_t i = 0; i < theirs.size(); ++i) {
        EXPECT_EQ(resized.outputs().at(i).desc().extents, theirs[i].desc().extents);
        if (i == 1) continue;
        EXPECT_EQ(resized.outputs().at(i).desc().strides, theirs[i].desc().strides);
      }
      ++compared;
    }
    EXPECT_GT(compared, 30);
  }
}

using Builder = Graph (*)(std::int64_t batch, std::int64_t height, std::int64_t width);

Tensor input(Graph& g, const Dims& extents) { return g.input("", {DType::f32, extents}); }

/// The channels go last and come back, around a bias, a number and a scalar.
Graph permuted(std::int64_t n, std::int64_t h, std::int64_t w) {
  Graph g;
  const Tensor x = input(g, {n, h, w, 5});
  const Tensor y =
      conv_fprop(g, permute(g, x, {0, 3, 1, 2}), input(g, {5, 5, 3, 3}), {.pad = {1, 1}});
  const Tensor sum = add(g, add(g, permute(g, y, {0, 2, 3, 1}), input(g, {5})), x);
  g.output(subtract(g, 1, multiply(g, sum, g.input("", TensorDesc::scalar(DType::f32)))));
  return g;
}

Graph reduced(std::int64_t n, std::int64_t h, std::int64_t w) {
  Graph g;
  const Tensor x = input(g, {n, 5, h, w});
  const Tensor mean = reduce(g, x, {Reducer::mean, Dims{2, 3}, true});
  const Tensor gated = multiply(g, x, conv_fprop(g, mean, input(g, {5, 5, 1, 1}), {}));
  const Tensor rows =
      slice(g, concatenate(g, {gated, input(g, {n, 3, h, w})}, 1), {.axis = 2, .step = 2});
  g.output(reduce(g, rows, {Reducer::max, Dims{1}}));
  g.output(sum_to(g, gated, {DType::f32, {5, 1, 1}}));
  g.output(add(g, reshape(g, gated, {DType::f32, {n, 5 * h * w}}), input(g, {n, 5 * h * w})));
  return g;
}

/// Its largest input is not the one that decides the sizes.
Graph decoder(std::int64_t n, std::int64_t h, std::int64_t w) {
  Graph g;
  Tensor y = activate(g, input(g, {n, 5, h, w}), {});
  for (const std::int64_t scale : {2, 4}) {
    y = conv_transpose(g, y, input(g, {5, 5, 2, 2}), {.stride = {2, 2}}, {});
    y = add(g, y, input(g, {n, 5, scale * h, scale * w}));
  }
  g.output(y);
  return g;
}

/// It comes to its widest image last.
Graph gradients(std::int64_t n, std::int64_t h, std::int64_t w) {
  Graph g;
  const Tensor x = input(g, {n, 3, h, w});
  const Convolution conv{.stride = {2, 2}, .pad = {1, 1}};
  const Pooling pooling{.window = {2, 2}, .ceil_mode = true, .indices = IndexKind::pytorch};
  const Dims middle{n, 5, (h + 1) / 2, (w + 1) / 2};
  const Dims narrow{n, 5, (h + 3) / 4, (w + 3) / 4};
  const Tensor mask = g.input("", noise_desc(NoiseKind::mask_bits, {DType::f32, narrow}));
  const Tensor dy = dropout_backward(g, input(g, narrow), mask, {.source = NoiseKind::mask_bits});
  const Tensor dx = pool_backward(g, dy, {.indices = g.input("", {DType::i64, narrow})}, pooling,
                                  TensorDesc{DType::f32, middle});
  const NormParameters saved{.mean = input(g, {5}), .inverse_std = input(g, {5})};
  const Tensor normal = batch_norm_backward(g, activate_backward(g, dx, input(g, middle), {}),
                                            input(g, middle), saved, {true})
                            .dx;
  const Tensor dw = conv_wgrad(g, normal, x, {DType::f32, {5, 3, 3, 3}}, conv).dw;
  g.output(cast(g, dw, DType::bf16));
  return g;
}

Graph upsampled(std::int64_t n, std::int64_t h, std::int64_t w) {
  Graph g;
  const Tensor x = input(g, {n, 5, h, w});
  const Resize doubling{.output = Dims{2 * h, 2 * w}};
  const Tensor sum = add(g, resize(g, x, doubling), input(g, {n, 5, 2 * h, 2 * w}));
  g.output(resize_backward(g, sum, doubling, x.desc()));
  return g;
}

std::vector<Dims> extents_of(const Graph& graph) {
  std::vector<Dims> all;
  for (const auto& tensors : {graph.inputs(), graph.outputs()}) {
    for (const Tensor& tensor : tensors) all.push_back(tensor.desc().extents);
  }
  return all;
}

TEST(ResizableGraph, FollowsEveryKindOfOperation) {
  for (const Builder build : {permuted, reduced, decoder, gradients, upsampled}) {
    for (const auto& [n, h, w] : {std::array{1, 12, 20}, {3, 16, 16}, {5, 7, 9}}) {
      SCOPED_TRACE(build(n, h, w).json());
      const cli::ResizableGraph graph{build(n, h, w)};
      std::set<Dims> sizes_seen;
      for (std::uint64_t seed = 0; seed < 40; ++seed) {
        cli::Sizes sizes{seed};
        const std::vector<Dims> resized = extents_of(graph.at(sizes));
        const Dims& x = resized.front();
        const std::size_t row = build == permuted ? 1 : 2;
        ASSERT_EQ(resized, extents_of(build(x[0], x[row], x[row + 1])));
        sizes_seen.insert({x[row], x[row + 1]});
      }
      EXPECT_GT(sizes_seen.size(), 20);
    }
  }
}

}  // namespace
}  // namespace sailfin::testing
