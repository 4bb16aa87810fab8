#include "support/convolution_laws.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;

Values small_integers(Random& random, const TensorDesc& desc) {
  Values values(static_cast<std::size_t>(desc.elements()));
  for (double& value : values) value = static_cast<double>(between(random, -1, 1));
  return values;
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Convolution from_onnx(const nlohmann::json& attributes) {
  const Dims pads = attributes.value("pads", Dims{});
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  const bool same = attributes.value("auto_pad", "") == "SAME_UPPER";
  return {.stride = attributes.value("strides", Dims{}),
          .pad = {pads.begin(), middle},
          .pad_after = {middle, pads.end()},
          .dilation = attributes.value("dilations", Dims{}),
          .auto_pad = same ? AutoPad::same_upper : AutoPad::none,
          .groups = attributes.value("group", 1)};
}

}  // namespace

void expect_adjoint(const Handle& handle, const ConvolutionCase& problem,
                    const PlanOptions& options) {
  Random random{problem.seed};
  SCOPED_TRACE(describe(problem));
  const ConvolutionPlan plan{
      handle, problem.x, problem.w, problem.convolution, {.bias = true, .plan = options}};
  const TensorDesc per_filter{problem.x.type, {problem.w.extents[0]}};
  const TestTensor x{handle, problem.x, small_integers(random, problem.x)};
  const TestTensor w{handle, problem.w, small_integers(random, problem.w)};
  const TestTensor bias{handle, per_filter, small_integers(random, per_filter)};
  const TestTensor dy{handle, plan.y(), small_integers(random, plan.y())};
  const TestTensor y{handle, plan.y()};
  const TestTensor dx{handle, plan.dx()};
  const TestTensor dw{handle, plan.dw()};
  const TestTensor dbias{handle, per_filter};
  const Buffer workspace{handle, plan.workspace_bytes()};
  plan.fprop({.x = x.data(), .w = w.data(), .bias = bias.data(), .y = y.data()}, workspace);
  plan.dgrad({.dy = dy.data(), .w = w.data(), .dx = dx.data()}, workspace);
  plan.wgrad({.dy = dy.data(), .x = x.data(), .dw = dw.data(), .dbias = dbias.data()}, workspace);
  const double product = dot(dy.values(), y.values()) - dot(dbias.values(), bias.values());
  EXPECT_EQ(dot(dx.values(), x.values()), product);
  EXPECT_EQ(dot(dw.values(), w.values()), product);
}

void expect_onnx_edges_pass(const Handle& handle, const PlanOptions& options) {
  int checked = 0;
  for (const auto& edge : nlohmann::json::parse(std::ifstream{"tests/data/onnx_edges.json"})) {
    if (edge["op"] != "Conv" && edge["op"] != "ConvTranspose") continue;
    SCOPED_TRACE(edge["name"].get<std::string>());
    Graph graph;
    std::vector<Tensor> inputs;
    std::vector<std::unique_ptr<TestTensor>> data;
    std::vector<Binding> bindings;
    for (const auto& input : edge["inputs"]) {
      const TensorDesc desc{DType::f32, input["shape"].get<Dims>()};
      inputs.push_back(graph.input(input["name"].get<std::string>(), desc));
      data.push_back(std::make_unique<TestTensor>(handle, desc, input["data"].get<Values>()));
      bindings.emplace_back(inputs.back(), data.back()->data());
    }
    const auto& attributes = edge["attributes"];
    const Transposition transposition{attributes.value("output_padding", Dims{}),
                                      attributes.value("output_shape", Dims{})};
    const Convolution conv = from_onnx(attributes);
    const Tensor y =
        graph.output(edge["op"] == "Conv" ? conv_fprop(graph, inputs[0], inputs[1], conv, inputs[2])
                                          : conv_transpose(graph, inputs[0], inputs[1], conv,
                                                           transposition, inputs[2]));
    EXPECT_EQ(y.desc().extents, edge["outputs"][0]["shape"].get<Dims>());
    const TestTensor result{handle, y.desc()};
    bindings.emplace_back(y, result.data());
    const Plan plan = graph.build(handle, options);
    plan.run(bindings, Buffer{handle, plan.workspace_bytes()});
    EXPECT_EQ(result.values(), edge["outputs"][0]["data"].get<Values>());
    ++checked;
  }
  EXPECT_EQ(checked, 3);
}

}  // namespace sailfin::testing
