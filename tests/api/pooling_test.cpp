// What pooling refuses, and ONNX's edge cases on every device.
#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/fails_with.hpp"
#include "support/gpu_handles.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {
namespace {

using Json = nlohmann::json;
using Values = std::vector<double>;

TEST(PoolingChecks, NameTheCause) {
  const auto expect = [](const char* cause, const Pooling& pooling,
                         const TensorDesc& x = {DType::f32, {2, 3, 8, 8}},
                         const PoolingLayouts& layouts = {}) {
    EXPECT_THAT([&] { PoolingPlan(Handle{}, x, pooling, {.layouts = layouts}); },
                fails_with(Status::bad_argument, cause));
  };
  const Pooling plain{.window = {2, 2}};
  const TensorDesc image{DType::f32, {2, 3, 8, 8}};
  constexpr std::int64_t huge = std::int64_t{1} << 62;
  expect("window", {.window = {0, 2}});
  expect("window", {.window = {2}});
  expect("stride", {.window = {2, 2}, .stride = {1, -1}});
  expect("dilation", {.window = {2, 2}, .dilation = {0, 1}});
  expect("pad", {.window = {2, 2}, .pad = {-1, 0}});
  expect("has no output", {.window = {9, 2}});
  expect("overflows", {.window = {3, 2}, .dilation = {huge, 1}});
  expect("exactly one", {.window = {2, 2}, .global = true});
  expect("above 0", {.mode = PoolMode::lp, .window = {2, 2}, .p = 0});
  expect("divisor", {.mode = PoolMode::average, .window = {2, 2}, .divisor = 0});
  expect("rank 2", plain, {DType::f32, {8, 8}});
  expect("only the batch", plain, {DType::f32, {2, 0, 8, 8}});
  expect("overflows", plain, {DType::f32, {huge, 3, 8, 8}});
  expect("f16", plain, image, {.y = TensorDesc{DType::f16, {2, 3, 4, 4}}});
  expect("4, 5", plain, image, {.y = TensorDesc{DType::f32, {2, 3, 4, 5}}});
  expect("overlap", plain, image, {.y = TensorDesc{DType::f32, {2, 3, 4, 4}, {48, 16, 1, 1}}});
}

Values values_of(const Json& tensor) {
  Values values;
  for (const Json& value : tensor.value("data", Json::array())) {
    values.push_back(value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>());
  }
  const TensorDesc desc{DType::f32, tensor["shape"].get<Dims>()};
  values.resize(static_cast<std::size_t>(desc.elements()), tensor.value("fill", 0.0));
  return values;
}

Pooling pooling_of(const Json& edge) {
  const Json& attributes = edge["attributes"];
  const auto op = edge["op"].get<std::string>();
  const Dims pads = attributes.value("pads", Dims{});
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  const Dims window = attributes.value("kernel_shape", Dims{});
  const std::string automatic = attributes.value("auto_pad", "");
  Pooling pooling{.mode = op == "MaxPool"  ? PoolMode::max
                          : op == "LpPool" ? PoolMode::lp
                                           : PoolMode::average,
                  .window = window,
                  .stride = attributes.value("strides", Dims(window.size(), 1)),
                  .pad = {pads.begin(), middle},
                  .pad_after = {middle, pads.end()},
                  .dilation = attributes.value("dilations", Dims{}),
                  .auto_pad = automatic == "SAME_UPPER" ? AutoPad::same_upper : AutoPad::none,
                  .ceil_mode = attributes.value("ceil_mode", 0) != 0,
                  .global = op.starts_with("Global"),
                  .count_pads = attributes.value("count_include_pad", 0) != 0};
  if (attributes.contains("p")) pooling.p = attributes["p"].get<double>();
  if (edge.value("outputs", Json::array()).size() == 2) {
    pooling.indices =
        attributes.value("storage_order", 0) != 0 ? IndexKind::onnx_column_major : IndexKind::onnx;
  }
  return pooling;
}

void expect_edges(const Handle& handle, Engine engine) {
  int checked = 0;
  for (const Json& edge : Json::parse(std::ifstream{"tests/data/onnx_edges.json"})) {
    if (!edge["op"].get<std::string>().ends_with("Pool")) continue;
    SCOPED_TRACE(edge["name"].get<std::string>());
    ++checked;
    const Json& input = edge["inputs"][0];
    const TensorDesc desc{input["dtype"] == "float16" ? DType::f16 : DType::f32,
                          input["shape"].get<Dims>()};
    const auto make = [&] {
      return PoolingPlan{
          handle, desc, pooling_of(edge), {.passes = Passes::forward, .plan = {engine}}};
    };
    if (edge.contains("error")) {
      EXPECT_THAT(make, fails_with(Status::bad_argument, edge["error"].get<std::string>()));
      continue;
    }
    const PoolingPlan plan = make();
    const TestTensor x{handle, desc, values_of(input)};
    const TestTensor y{handle, plan.y()};
    const TestTensor indices{handle, plan.indices().value_or(TensorDesc{DType::i64, {0}})};
    plan.forward({x.data(), y.data(), plan.indices() ? indices.data() : nullptr},
                 Buffer{handle, plan.workspace_bytes()});
    const Values expected = values_of(edge["outputs"][0]);
    EXPECT_EQ(plan.y().extents, edge["outputs"][0]["shape"].get<Dims>());
    expect_close(y.values(), expected, [&](std::size_t i) {
      return edge["atol"].get<double>() + edge["rtol"].get<double>() * std::abs(expected[i]);
    });
    if (plan.indices()) {
      EXPECT_EQ(indices.values(), values_of(edge["outputs"][1]));
    }
  }
  EXPECT_EQ(checked, 11);
}

TEST(OnnxPoolingEdges, OnTheReference) { expect_edges(Handle{}, Engine::reference); }

TEST(OnnxPoolingEdges, OnTheCpu) { expect_edges(Handle{}, Engine::cpu); }

TEST(OnnxPoolingEdges, OnTheGpu) {
  SAILFIN_NEED_GPU();
  expect_edges(Handle{Device::cuda()}, Engine::gpu);
}

}  // namespace
}  // namespace sailfin::testing
