// Pooling's layers, its plans and its reference values.
#include "sailfin/pooling.hpp"

#include <cmath>

#include "bench/onednn.hpp"
#include "bench/operation.hpp"

namespace sailfin::cli {
namespace {

constexpr auto fields = std::to_array<Field>({
    {"mode", Field::choice, "Pooling: max, avg, lp, adaptive_max or adaptive_avg"},
    {"x", Field::dims, "The input's extents, such as 32,64,56,56"},
    {"window", Field::dims, "One for each spatial axis, like the lists below"},
    {"stride", Field::dims, "Default: the window"},
    {"pad", Field::dims, "Default: 0"},
    {"dilation", Field::dims, "Default: 1"},
    {"ceil", Field::flag, "Round the output's extents up"},
    {"count_pad", Field::flag, "avg: pads count in the divisor"},
    {"p_norm", Field::number, "lp: above 0, or inf (default: 2)"},
    {"out", Field::dims, "Adaptive: the output's spatial extents"},
});

// Places in Buffers' lists.
constexpr std::size_t x = 0, dy = 1;
constexpr std::size_t y = 0, dx = 1;

Pooling pooling_of(const Layer& layer) {
  const std::string mode = layer.find<std::string>("mode").value_or("");
  const bool adaptive = mode == "adaptive_max" || mode == "adaptive_avg";
  if (!adaptive && mode != "max" && mode != "avg" && mode != "lp") {
    fail("mode is \"{}\"; expected max, avg, lp, adaptive_max or adaptive_avg", mode);
  }
  if (const char* needed = adaptive ? "out" : "window"; layer.dims(needed).empty()) {
    fail("mode {} needs {}", mode, needed);
  }
  return {.mode = mode == "lp"            ? PoolMode::lp
                  : mode.ends_with("max") ? PoolMode::max
                                          : PoolMode::average,
          .window = layer.dims("window"),
          .stride = layer.dims("stride"),
          .pad = layer.dims("pad"),
          .dilation = layer.dims("dilation"),
          .ceil_mode = layer.flag("ceil"),
          .adaptive = layer.dims("out"),
          .count_pads = layer.flag("count_pad"),
          .p = layer.find<double>("p_norm")};
}

/// Training saves each window's winner, except with cuDNN, which looks for it again.
Pooling for_pass(Pooling pooling, Pass pass, Engine engine) {
  if (pooling.mode == PoolMode::max && pass == Pass::forward_backward && engine != Engine::cudnn) {
    pooling.indices = IndexKind::compact;
  }
  return pooling;
}

Passes directions(Pass pass) { return pass == Pass::forward ? Passes::forward : Passes::both; }

class PoolingWorkload : public Workload {
 public:
  explicit PoolingWorkload(const Case& given)
      : pooling_{pooling_of(given.layer)}, x_{given.tensor(given.layer.x)} {
    Graph graph;
    y_ = given.tensor(pool(graph, graph.input("x", x_), pooling_).y.desc().extents);
  }

  [[nodiscard]] std::vector<TensorDesc> inputs() const override { return {x_, y_}; }
  [[nodiscard]] std::vector<TensorDesc> outputs() const override { return {y_, x_}; }
  [[nodiscard]] std::size_t floor_bytes() const override { return x_.bytes() + y_.bytes(); }

  /// Planes are pooled one by one, so a few of them make a small problem of their own.
  [[nodiscard]] std::vector<Expected> expect(Pass pass,
                                             std::span<const InputView> views) const override {
    const std::vector<std::int64_t> planes = sample_planes(y_.elements() < x_.elements() ? y_ : x_);
    TensorDesc sample{x_.type, x_.extents, {}, size_of(x_.type)};
    sample.extents[0] = std::ssize(planes);
    sample.extents[1] = 1;
    const PoolingPlan reference{Handle{Device::cpu(), {.threads = 1}},
                                sample,
                                pooling_,
                                {.passes = directions(pass), .plan = {Engine::reference}}};

    const double rounding = rounding_tolerance(x_.type);
    std::vector<Expected> expected{{"y", runs_of_planes(y_, planes), Bytes(reference.y().bytes()),
                                    pooling_.mode == PoolMode::max ? 0 : rounding}};
    const Bytes x_values = views[x].read(runs_of_planes(x_, planes));
    reference.forward({.x = x_values.data(), .y = expected[y].values.data()});
    if (pass == Pass::forward) return expected;

    // Lp's gradient raises y, and so its rounding error, to the power p - 1.
    const double p = pooling_.p.value_or(2);
    const double growth = std::isfinite(p) ? std::max(1.0, p - 1) : 1;
    expected.push_back(
        {"dx", runs_of_planes(x_, planes), Bytes(sample.bytes()), rounding * growth});
    const Bytes dy_values = views[dy].read(expected[y].runs);
    reference.backward({.x = x_values.data(),
                        .y = expected[y].values.data(),
                        .dy = dy_values.data(),
                        .dx = expected[dx].values.data()});
    return expected;
  }

  [[nodiscard]] Contender plan(const Handle& handle, const Planning& planning,
                               Pass pass) const override {
    const Pooling pooling = for_pass(pooling_, pass, planning.forward.engine);
    const PoolingLayouts layouts{.y = y_, .dx = x_};
    const PoolingPlan forward{handle, x_, pooling, {Passes::forward, layouts, planning.forward}};
    // Scratch holds the indices, then the workspace.
    const std::size_t saved =
        padded(forward.indices().value_or(TensorDesc{.extents = {0}}).bytes());
    std::size_t room = forward.workspace_bytes();
    const auto run_forward = [forward, saved, room](const Buffers& at, Stream stream) {
      void* const indices = forward.indices() ? at.scratch : nullptr;
      forward.forward({at.inputs[x], at.outputs[y], indices}, {at.scratch + saved, room}, stream);
    };
    Contender contender{{{kernel_names(forward.forward_plan()), run_forward}}, saved + room};
    if (pass == Pass::forward) return contender;

    const PoolingPlan backward{handle, x_, pooling, {Passes::backward, layouts, planning.backward}};
    room = std::max(room, backward.workspace_bytes());
    const auto run_backward = [backward, saved, room](const Buffers& at, Stream stream) {
      const void* const indices = backward.indices() ? at.scratch : nullptr;
      backward.backward({at.inputs[x], at.outputs[y], indices, at.inputs[dy], at.outputs[dx]},
                        {at.scratch + saved, room}, stream);
    };
    contender.stages.push_back({kernel_names(backward.backward_plan()), run_backward});
    contender.scratch_bytes = saved + room;
    return contender;
  }

  [[nodiscard]] Contender plan_onednn(int threads, Pass pass) const override {
    return onednn_pooling(x_, y_, pooling_, threads, pass);
  }

 private:
  Pooling pooling_;
  TensorDesc x_;
  TensorDesc y_;
};

std::unique_ptr<Workload> load(const Case& given, Pass /*pass*/) {
  return std::make_unique<PoolingWorkload>(given);
}

std::function<void()> planner(const Handle& handle, const Case& given, const PlanOptions& options,
                              Pass pass) {
  return [handle, input = given.tensor(given.layer.x),
          pooling = for_pass(pooling_of(given.layer), pass, options.engine),
          all = PoolingPlan::Options{.passes = directions(pass), .plan = options}] {
    const PoolingPlan plan{handle, input, pooling, all};
  };
}

constexpr std::array gpu_types{DType::bf16, DType::f32};
constexpr auto quick_layers = std::to_array<std::string_view>(
    {"resnet_stem", "vgg_pool4", "poolformer_mixer", "resnet_head"});

}  // namespace

constexpr Operation pooling_operation{"pooling",    fields, gpu_types, forward_and_both,
                                      quick_layers, load,   planner};

}  // namespace sailfin::cli
