#include "engines/gpu/dropout/chained.hpp"

#include "ops/dropout.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Its last instruction is dropout's input.
BoundChain input_of(const Problem& problem) {
  const Tensor& in = problem.anchor.tensor(Dropout::in);
  if (problem.before == nullptr) {
    BoundChain bound{{in.extents, wide_type(in.type)}, 0};
    bound.add({.math = Math::read, .slot = bound.add(broadcast(in, in.rank()), {Dropout::in})});
    return bound;
  }
  BoundChain bound = chain_before(problem);
  bound.add({.math = Math::round,
             .arguments = {bound.chain.stores.front().instruction},
             .type = in.type});
  bound.chain.stores.clear();
  return bound;
}

/// An element has 16 random bits.
Tensor noise_of(const Dropout& dropout) {
  const bool has_bytes = dropout.source_kind == NoiseKind::mask_bytes;
  const Tensor& places = has_bytes ? dropout.tensor(Dropout::source) : dropout.noise;
  return {.type = DType::f16,
          .extents = dropout.noise.extents,
          .strides = dropout.broadcast_strides(places),
          .alignment = has_bytes ? 2 * places.alignment : default_alignment};
}

}  // namespace

std::optional<BoundChain> dropout_as_chain(const Problem& problem, Address source) {
  const auto& dropout = problem.as<Dropout>();
  BoundChain bound = input_of(problem);
  bound.noise.operand = bound.add(noise_of(dropout), source);
  const std::size_t factors = bound.add({.math = Math::read, .slot = bound.noise.operand});
  const std::size_t result = bound.add(Instruction::of(Function::multiply, {factors - 1, factors}));
  if (problem.after != nullptr) {
    bound.append(chain_after(problem));
  } else {
    const Tensor& out = dropout.tensor(Dropout::out);
    bound.chain.stores.push_back({result, bound.add(broadcast(out, out.rank()), {Dropout::out})});
  }
  const Chain& chain = bound.chain;
  const bool fits = chain.operands.size() <= Chain::most_operands &&
                    chain.constants.size() <= Chain::most_constants &&
                    chain.instructions.size() <= Chain::most_instructions;
  return fits ? std::optional{std::move(bound)} : std::nullopt;
}

}  // namespace sailfin::impl::gpu
