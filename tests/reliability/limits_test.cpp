// Each stated limit admits what is at it, and refuses what is beyond.
#include <gmock/gmock.h>

#include "runtime/fails_with.hpp"
#include "sailfin/sailfin.hpp"

namespace sailfin::testing {
namespace {

auto refused(const std::string& pattern) { return fails_with(Status::bad_argument, pattern); }

auto reading(std::string json) {
  return [json = std::move(json)] { Graph::from_json(json); };
}

std::string repeated(const std::string& part, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += part;
  return whole;
}

TEST(Limits, Rank) {
  EXPECT_NO_THROW(Graph{}.input("x", {DType::f32, Dims(8, 1)}));
  EXPECT_THAT([] { Graph{}.input("x", {DType::f32, Dims(9, 1)}); }, refused("the limit is 8"));
}

TEST(Limits, TensorsAndWindows) {
  constexpr std::int64_t mebi = 1 << 20;
  const auto pooling = [](TensorDesc x, Pooling settings) {
    return [=] { PoolingPlan{Handle{}, x, settings}; };
  };
  EXPECT_NO_THROW(pooling({DType::f32, {1, 1, mebi, mebi}}, {.window = {2, 2}})());
  EXPECT_THAT(pooling({DType::f32, {2, 1, mebi, mebi}}, {.window = {2, 2}}),
              refused("x has extents .*the limit is 2.40"));
  EXPECT_THAT(pooling({DType::f32, {0, 2, mebi, mebi}}, {.window = {2, 2}}),
              refused("the limit is 2.40"));
  EXPECT_THAT(pooling({DType::f32, {1, 1, 2}, {17 * mebi * mebi, 1, 1}}, {.window = {2}}),
              refused("the limit on an offset is 2.44"));
  EXPECT_THAT(pooling({DType::f32, {1, 1, 2, 2}}, {.window = {2, 2}, .stride = {mebi, mebi + 1}}),
              refused("positions; the limit is 2.40"));

  const auto convolution = [](std::int64_t channels) {
    return [=] {
      ConvolutionPlan{Handle{}, {DType::f32, {1, channels, 1}}, {DType::f32, {1, channels, 1}}, {}};
    };
  };
  EXPECT_NO_THROW(convolution(16 * mebi)());
  EXPECT_THAT(convolution(16 * mebi + 1), refused("16777217 channels and 1 taps; the limit"));
}

TEST(Limits, Names) {
  EXPECT_NO_THROW(Graph{}.input(std::string(4096, 'x'), {}));
  const std::string name(4097, 'x');
  EXPECT_THAT([&] { Graph{}.input(name, {}); }, refused("the limit is 4096"));
  EXPECT_THAT(
      reading(
          R"({"format":"sailfin graph","version":1,"operations":[],"tensors":[{"uid":1,"name":")" +
          name + "\"}]}"),
      refused("tensors.0..name: it has 4097 bytes; the limit is 4096"));
}

TEST(Limits, TheLongestNameMayBeAllEscapesAmidAnyWhiteSpace) {
  Graph graph;
  const Tensor x = graph.input(std::string(4093, '\1') + "\"  ", {DType::f32, {1}});
  graph.output(add(graph, x, x));
  std::string spaced;
  for (const char c : graph.json())
    spaced += c == ':' ? ":" + repeated(" \r\n\t", 10'000) : std::string{c};
  EXPECT_EQ(Graph::from_json(spaced).json(), graph.json());
}

TEST(Limits, Operations) {
  Graph graph;
  const Tensor x = graph.input("x", {DType::f32, {1}});
  Tensor sum = x;
  for (int i = 0; i < 100'000; ++i) sum = add(graph, sum, x);
  graph.output(sum);
  const Handle cpu;
  const Plan plan = graph.build(cpu);
  alignas(16) const float one = 1;
  alignas(16) float result = 0;
  const Buffer workspace{cpu, plan.workspace_bytes()};
  plan.run({{x, &one}, {sum, &result}}, workspace);
  EXPECT_EQ(result, 100'001);

  add(graph, sum, x);
  EXPECT_THAT([&] { static_cast<void>(graph.build(cpu)); },
              refused("100001 values; the limit is 100000"));
  EXPECT_THAT(reading(R"({"format":"sailfin graph","version":1,"tensors":[],"operations":[)" +
                      repeated(R"({"kind":"sum","tensors":{}},)", 100'001)),
              refused("operations has more than 100000 items"));
}

TEST(Limits, JsonSizeIsRefusedUnread) {
  const auto graph = detail::Descriptor::create(SAILFIN_GRAPH);
  EXPECT_THAT([&] { graph.set(SAILFIN_GRAPH_JSON, SAILFIN_TEXT, (256 << 20) + 1, "{"); },
              refused("the limit is 268435456"));
}

TEST(Limits, JsonStructure) {
  EXPECT_THAT(reading(repeated("[", 1'000'000)), refused("nests more than 16 deep"));
  EXPECT_THAT(reading(R"({"tensors":[)" + repeated(R"({"uid":0},)", 1'600'001)),
              refused("tensors has more than 1600000 items"));
  std::string keys = "{";
  for (int i = 0; i < 65; ++i) keys += "\"k" + std::to_string(i) + "\":0,";
  EXPECT_THAT(reading(keys), refused("the text has more than 64 keys"));
  EXPECT_THAT(reading("[" + repeated("1", 32'769)), refused("a number has over 32768 bytes"));
  EXPECT_THAT(reading({"{}\0{", 4}), refused("byte 3 of the text is zero"));
}

}  // namespace
}  // namespace sailfin::testing
