// Random numbers, made of the bits of dropout's masks.
#include <cmath>
#include <numbers>

#include "operators/operators.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/dropout.hpp"

namespace sailfin::onnx {
namespace {

int significant_bits(DType type) {
  if (type == DType::f16) return 11;
  if (type == DType::bf16) return 8;
  return type == DType::f32 ? FLT_MANT_DIG : DBL_MANT_DIG;
}

/// Values from 0 to just below 1, which that type holds exactly.
Tensor uniform_draws(Builder& builder, DType type, std::int64_t count) {
  // Dropout doubles each bit's worth that it keeps.
  const int bits = significant_bits(type);
  Array halves;
  for (int bit = 0; bit < bits; ++bit) halves.values.push_back(std::ldexp(0.25, -bit));
  const Tensor all = builder.literal(halves, {DType::bf16, {bits, count}, {1, 0}});
  const Tensor kept = dropout(builder.graph, all, builder.noise(), {.source = NoiseKind::seed},
                              {.y = TensorDesc{DType::bf16, {bits, count}}})
                          .y;
  return reduce(builder.graph, builder.converted(kept, wide_type(type)), {Reducer::sum, Dims{0}});
}

Tensor random_uniform(Builder& builder, const Node& node, DType type, std::int64_t count) {
  const double low = node.real("low");
  return pointwise(builder.graph, {Function::multiply_add},
                   {uniform_draws(builder, type, count), node.real("high") - low, low});
}

/// Box and Muller's transform makes two of each pair of draws.
Tensor random_normal(Builder& builder, const Node& node, DType type, std::int64_t count) {
  Graph& graph = builder.graph;
  const std::int64_t pairs = (count + 1) / 2;
  const Tensor draws = uniform_draws(builder, wide_type(type), 2 * pairs);
  const Tensor chance = subtract(graph, 1, slice(graph, draws, {0, 0, pairs}));
  const Tensor square = multiply(graph, activate(graph, chance, {Function::log}), -2);
  const Tensor radius = activate(graph, square, {Function::sqrt});
  const Tensor angle =
      multiply(graph, slice(graph, draws, {0, pairs, pairs}), 2 * std::numbers::pi);
  const std::vector both{multiply(graph, radius, activate(graph, angle, {Function::cos})),
                         multiply(graph, radius, activate(graph, angle, {Function::sin}))};
  const Tensor unit = slice(graph, concatenate(graph, both, 0), {0, 0, count});
  return pointwise(graph, {Function::multiply_add}, {unit, node.real("scale"), node.real("mean")});
}

template <Tensor (*Draw)(Builder&, const Node&, DType, std::int64_t)>
void lower_random(Builder& builder, const Node& node) {
  const Dims shape = builder.shape(0);
  const DType type = node.outputs[0].held_type();
  const std::int64_t count = count_of(shape);
  builder.set_output(0, count == 0 ? builder.zeros(type, shape) : Draw(builder, node, type, count),
                     shape);
}

std::string seed_refusal(const Node& node) {
  return node.attributes.contains("seed") ? "its seed asks for ONNX Runtime's own numbers" : "";
}

}  // namespace

std::vector<Operator> random_operators() {
  using enum Weight;
  const std::vector<Attribute> all{{"high"}, {"low"}, {"mean"}, {"scale"}, {"seed"}};
  return {
      {"RandomNormalLike", 1, 22, lower_random<random_normal>, all, spare, SIZE_MAX, seed_refusal},
      {"RandomUniformLike", 1, 22, lower_random<random_uniform>, all, spare, SIZE_MAX,
       seed_refusal},
  };
}

}  // namespace sailfin::onnx
