#include "support/graph_cases.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>

namespace sailfin::testing {
namespace {

using Values = GraphCase::Values;

/// Inputs are the tensors that have values. Fills in those of the graph's outputs.
void execute(const Handle& handle, const Graph& graph, const PlanOptions& options,
             const GraphCase::Tensors& tensors, Values& values) {
  const Plan plan = graph.build(handle, options);
  const auto has = [](const GraphCase::Tensors& list, const Tensor& tensor) {
    return std::ranges::count(list, tensor.uid(), &Tensor::uid) > 0;
  };
  const GraphCase::Tensors inputs = graph.inputs();
  const GraphCase::Tensors outputs = graph.outputs();
  std::deque<std::optional<TestTensor>> memory(tensors.size());
  std::vector<Binding> bindings;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Handle place = tensors[i].desc().on_host ? Handle{} : handle;
    if (has(inputs, tensors[i])) memory[i].emplace(place, tensors[i].desc(), values[i]);
    if (has(outputs, tensors[i])) memory[i].emplace(handle, tensors[i].desc());
    if (memory[i]) bindings.emplace_back(tensors[i], memory[i]->data());
  }
  const TestTensor workspace{
      handle, {DType::i64, {static_cast<std::int64_t>(plan.workspace_bytes() + 7) / 8}}};
  plan.run(bindings, {workspace.data(), plan.workspace_bytes()});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (memory[i]) values[i] = memory[i]->values();
  }
  static_cast<void>(workspace.values());  // Checks its guard bands.
}

/// Each value may be off by `own` times itself, and `shared` times the largest.
void expect_near(const std::vector<double>& actual, const std::vector<double>& expected, double own,
                 double shared) {
  double largest = 1;
  for (const double value : expected)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  expect_close(actual, expected,
               [&](std::size_t i) { return own * std::abs(expected[i]) + shared * largest; });
}

}  // namespace

std::size_t GraphCase::input(const TensorDesc& desc, double least, double most) {
  Random random{tensors_.size()};
  std::vector<double> values(static_cast<std::size_t>(desc.elements()));
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution{least, most}(random); });
  return given(desc, std::move(values));
}

std::size_t GraphCase::given(const TensorDesc& desc, std::vector<double> values) {
  tensors_.push_back(graph_.input("", desc));
  inputs_.push_back(std::move(values));
  return tensors_.size() - 1;
}

GraphCase& GraphCase::plant(double value) {
  std::vector<double>& values = inputs_.front();
  values.at(values.size() / 7) = value;
  values.back() = -value;
  return *this;
}

std::size_t GraphCase::apply(const Ids& inputs, const Operation& operation) {
  Tensors given;
  for (const std::size_t id : inputs) given.push_back(tensors_[id]);
  Step step{inputs, {}, operation};
  for (const Tensor& result : operation(graph_, given)) {
    step.outputs.push_back(tensors_.size());
    tensors_.push_back(result);
    inputs_.emplace_back();
  }
  return steps_.emplace_back(std::move(step)).outputs.front();
}

bool GraphCase::is_output(std::size_t id) const {
  const auto reads = [&](const Step& step) { return std::ranges::count(step.inputs, id) > 0; };
  return std::ranges::count(kept_, id) > 0 || std::ranges::none_of(steps_, reads);
}

Graph GraphCase::graph(bool all_outputs) const {
  Graph graph = graph_;
  for (const Step& step : steps_) {
    for (const std::size_t id : step.outputs) {
      if (all_outputs || is_output(id)) graph.output(tensors_[id]);
    }
  }
  return graph;
}

std::vector<std::string> GraphCase::kernels(const Handle& handle, PlanOptions options) const {
  options.dry_run = true;
  std::vector<std::string> names;
  for (const KernelInfo& kernel : graph().build(handle, options).kernels())
    names.push_back(kernel.name);
  return names;
}

void GraphCase::plan(const Handle& handle, const PlanOptions& options) const {
  PlanOptions unfused = options;
  unfused.unfused = true;
  static_cast<void>(graph().build(handle, options));
  static_cast<void>(graph(true).build(handle, unfused));
}

Values GraphCase::run(const Handle& handle, const PlanOptions& options, bool all_outputs) const {
  Values values = inputs_;
  execute(handle, graph(all_outputs), options, tensors_, values);
  return values;
}

void GraphCase::check_step(const Step& step, const Values& values) const {
  Graph alone;
  Tensors tensors;
  Values expected;
  DType widest = DType::f32;
  for (const std::size_t id : step.inputs) {
    tensors.push_back(alone.input("", desc(id)));
    expected.push_back(values[id]);
    if (desc(id).type == DType::f64) widest = DType::f64;
  }
  for (const Tensor& result : step.operation(alone, Tensors{tensors})) {
    tensors.push_back(alone.output(result));
    expected.emplace_back();
  }
  execute(Handle{}, alone, {.engine = Engine::reference}, tensors, expected);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    SCOPED_TRACE(alone.json());
    const std::size_t id = step.outputs[i];
    expect_near(values[id], expected[step.inputs.size() + i], epsilon(desc(id).type),
                64 * epsilon(widest));
  }
}

void GraphCase::check(const Handle& handle, const PlanOptions& options) const {
  PlanOptions unfused = options;
  unfused.unfused = true;
  const Values apart = run(handle, unfused, true);
  for (const Step& step : steps_) check_step(step, apart);

  // Sums may be ordered differently, and a rounding that this flips can spread.
  double coarsest = 0;
  for (const Tensor& tensor : tensors_) {
    const DType type = tensor.desc().type;
    if (is_floating(type))
      coarsest = std::max(coarsest, epsilon(type) * (size_of(type) == 2 ? 2 : 256));
  }
  SCOPED_TRACE(graph().json());
  const Values fused = run(handle, options);
  for (std::size_t id = 0; id < tensors_.size(); ++id) {
    if (!fused[id].empty()) expect_near(fused[id], apart[id], 0, coarsest);
  }
}

/// Only a check needs the unfused graph too, and only the CPU has threads to vary.
Cases cases_of(const Graphs& graphs, const Run& run, const PlanOptions& options) {
  Cases cases;
  for (const GraphCase& graph : graphs) {
    cases.push_back({[=](const Handle& on) { graph.check(on, options); },
                     [=, way = run.place.way](const Handle& on) {
                       if (way == Way::emulated || way == Way::gpu) graph.plan(on, options);
                       return std::vector{graph.graph().build(on, options)};
                     }});
    if (run.place.way == Way::emulated) continue;
    cases.back().results = [=](const Handle& on) {
      std::vector<double> all;
      for (const std::vector<double>& values : graph.run(on, options))
        all.insert(all.end(), values.begin(), values.end());
      return all;
    };
  }
  return cases;
}

}  // namespace sailfin::testing
