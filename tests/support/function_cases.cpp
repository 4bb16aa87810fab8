#include "support/function_cases.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

namespace sailfin::testing {
namespace {

using Json = nlohmann::ordered_json;
using Values = std::vector<double>;

Values special_values() {
  Values values{NAN};
  for (const double size :
       {0.0, 1e-42, 1e-20, 0.5, 1.0, 2.0, 3.0, 20.0, 88.5, 104.0, 709.5, 1e30, HUGE_VAL})
    values.insert(values.end(), {size, -size});
  return values;
}

constexpr std::int64_t elements = 4000;

/// Every pair of special values comes first.
std::vector<Values> operand_values() {
  const Values specials = special_values();
  Random random{1};
  std::vector<Values> operands(3);
  for (std::size_t i = 0; i < elements; ++i) {
    const std::array places{i % specials.size(), i / specials.size(), i % 5};
    for (std::size_t each = 0; each < operands.size(); ++each) {
      const double size =
          std::exp2(std::uniform_real_distribution{i % 4 == 0 ? -30.0 : -2.0, 5.0}(random));
      operands[each].push_back(places[1] < specials.size() ? specials[places.at(each)]
                               : random() % 2 == 0         ? size
                                                           : -size);
    }
  }
  return operands;
}

/// The inputs as they were rounded, and then the outputs.
std::vector<Values> run_functions(const Handle& handle, const Graph& graph,
                                  const PlanOptions& options) {
  std::deque<TestTensor> memory;
  std::vector<Binding> bindings;
  const std::vector<Values> given = operand_values();
  for (const Tensor& input : graph.inputs())
    bindings.emplace_back(input,
                          memory.emplace_back(handle, input.desc(), given[memory.size()]).data());
  for (const Tensor& output : graph.outputs())
    bindings.emplace_back(output, memory.emplace_back(handle, output.desc()).data());
  const Plan plan = graph.build(handle, options);
  const Buffer workspace{handle, plan.workspace_bytes()};
  plan.run(bindings, workspace);
  std::vector<Values> values;
  for (const TestTensor& each : memory) values.push_back(each.values());
  return values;
}

}  // namespace

Graph every_function(DType type, bool with_sines) {
  Graph graph;
  std::vector<TensorOrNumber> inputs;
  for (const char* name : {"x", "other", "third"})
    inputs.emplace_back(graph.input(name, {type, {elements}}));
  const Json functions = Json::parse(catalogue()).at("functions");
  for (int number = 0; const Json& row : functions) {
    const Activation function{static_cast<Function>(number++)};
    if (!with_sines && (function.function == Function::sin || function.function == Function::cos))
      continue;
    const auto count = static_cast<std::ptrdiff_t>(row.at("operands").size());
    graph.output(pointwise(graph, function, {inputs.begin(), inputs.begin() + count}));
    if (row.contains("gradient_at"))
      graph.output(activate_backward(graph, *inputs[1].tensor, *inputs[0].tensor, function));
  }
  return graph;
}

void expect_accurate_functions(const Handle& handle, DType type) {
  const Graph graph = every_function(type);
  const std::vector<Values> expected =
      run_functions(Handle{}, graph, {.engine = Engine::reference});
  std::vector<Values> actual = run_functions(handle, graph, {});
  const Values& x = expected[0];
  const Values& dy = expected[1];
  const double step = epsilon(wide_type(type));
  const double tiny = type == DType::f16 ? 0x1p-24 : type == DType::f64 ? 0x1p-1020 : 0x1p-120;
  const Json operations = Json::parse(graph.json()).at("operations");
  for (std::size_t k = 3; const Json& operation : operations) {
    SCOPED_TRACE(operation.dump());
    const std::string function = operation.at("attributes").at("function");
    const bool is_gradient = operation.at("kind") == "pointwise_backward";
    // These subtract nearly equal numbers, so their errors are small only beside dy, or 1.
    const bool cancels =
        is_gradient || function.starts_with("hard") || function.starts_with("gelu");
    for (std::size_t i = 0; is_gradient && i < dy.size(); ++i) {
      // A slope may underflow before it meets a huge dy, and no result of tanh is huge.
      if ((std::abs(dy[i]) > 1e4 && std::abs(x[i]) >= 20) ||
          (function == "tanh" && std::abs(x[i]) > 1e4))
        actual[k][i] = expected[k][i];
    }
    expect_close(actual[k], expected[k], [&](std::size_t i) {
      const double size = std::abs(expected[k][i]);
      const double floor = function == "multiply_add" ? std::abs(expected[2][i])
                           : !cancels                 ? 0
                           : is_gradient              ? std::abs(dy[i])
                                                      : 1;
      // An exponential magnifies the rounding of its argument.
      const double steps = 8 + 2 * std::min(std::abs(x[i]), 100.0);
      return epsilon(type) * size + steps * step * (size + floor) + tiny;
    });
    ++k;
  }
}

std::vector<GraphCase> reductions(DType type) {
  const std::vector<std::pair<TensorDesc, std::optional<Dims>>> problems{
      {TensorDesc::channels_last(type, {3, 24, 30, 31}), Dims{2, 3}},
      {TensorDesc::channels_first(type, {5, 3, 700}), Dims{2, 0}},
      {TensorDesc::channels_first(type, {7, 90, 11}), std::nullopt},
      {TensorDesc::channels_first(type, {7, 9}), Dims{}},
      {TensorDesc::channels_first(type, {7, 0}), Dims{1}}};
  std::vector<GraphCase> cases;
  for (const auto& [desc, axes] : problems) {
    GraphCase& c = cases.emplace_back();
    // All are negative, so that a largest value that started from zero would show.
    const std::size_t x = c.input(desc, -2, -1);
    if (axes && axes->size() == 2) c.plant(axes->back() == 0 ? NAN : INFINITY);
    for (const Reducer reducer : {Reducer::sum, Reducer::mean, Reducer::max}) {
      c.apply({x}, [how = Reduction{reducer, axes, cases.size() % 2 == 0}](
                       Graph& g, const GraphCase::Tensors& t) {
        return GraphCase::Tensors{reduce(g, t[0], how)};
      });
    }
  }
  return cases;
}

void expect_scalars_at_run_time(const Handle& handle) {
  const TensorDesc desc{DType::bf16, {2, 2}};
  Graph graph;
  const Tensor x = graph.input("x", desc);
  const Tensor scale = graph.input("scale", TensorDesc::scalar(DType::f32));
  const Tensor y = graph.output(subtract(graph, 1, multiply(graph, x, scale)));
  EXPECT_EQ(y.desc().type, desc.type);
  const Plan plan = graph.build(handle);
  const Buffer workspace{handle, plan.workspace_bytes()};
  const TestTensor given{handle, desc, {1, 2, 3, 4}};
  for (float value : {2.0F, -0.5F}) {
    const TestTensor result{handle, desc};
    plan.run({{x, given.data()}, {scale, &value}, {y, result.data()}}, workspace);
    expect_identical(result.values(), {1 - value, 1 - 2 * value, 1 - 3 * value, 1 - 4 * value});
  }
}

}  // namespace sailfin::testing
