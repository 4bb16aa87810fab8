#include "engines/gpu/convolution/epilogue.hpp"

#include "engines/gpu/chain/map.hpp"

namespace sailfin::impl::gpu {
namespace {

/// The chain, unless a family has made `result` stand for something else.
const BoundChain* chain_for(const Steps& steps, const Operand& result) {
  return steps.after && steps.after->result == result ? &steps.after->chain : nullptr;
}

/// The distance from one pixel to the next, across rows and images.
std::optional<int64_t> pixel_step(const Tensor& operand, const Dims& extents) {
  std::optional<int64_t> step;
  int64_t inner = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    if (axis == 1 || extents[axis] == 1) continue;
    if (step && operand.strides[axis] != *step * inner) return std::nullopt;
    step = step.value_or(operand.strides[axis]);
    inner *= extents[axis];
  }
  return step.value_or(0);
}

bool is_per_image(const Tensor& operand) {
  return operand.elements() == operand.extents[0] * operand.extents[1];
}

/// With the chain's rank.
Tensor tensor_of(const Operand& operand, const Chain& chain) {
  Tensor tensor{.type = operand.type, .alignment = operand.alignment};
  const std::size_t rank = chain.extents.size();
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = i < 2 ? i : sf::conv_rank - rank + i;
    tensor.extents.push_back(operand.extents.at(axis));
    tensor.strides.push_back(operand.extents.at(axis) > 1 ? operand.strides.at(axis) : 0);
  }
  return tensor;
}

}  // namespace

std::optional<Epilogue> Epilogue::of(const Steps& steps, const Operand& result, int64_t lanes,
                                     bool takes_moments) {
  Epilogue epilogue;
  epilogue.bound_ = chain_for(steps, result);
  if (epilogue.bound_ == nullptr ||
      (epilogue.bound_->chain.reduced() != nullptr && !takes_moments) ||
      result.extents[1] % lanes != 0)
    return std::nullopt;
  const Chain& chain = epilogue.bound_->chain;
  epilogue.lanes_.count = lanes;
  int64_t streams = 0;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    const Tensor& operand = chain.operands[i];
    if (!chain.is_visited(i)) continue;
    std::optional<int64_t> step = pixel_step(operand, chain.extents);
    epilogue.lanes_.per_image[i] = !step && chain.is_read(i) && is_per_image(operand);
    if (epilogue.lanes_.per_image[i]) step = operand.strides[0];
    if (!step || *step < 0 || *step > INT32_MAX) return std::nullopt;
    epilogue.lanes_.steps.at(i) = operand.strides[1];
    epilogue.lanes_.steady[i] = *step == 0 && chain.is_read(i);
    epilogue.lanes_.packed[i] = operand.strides[1] == 1 && holds_packs(operand, lanes, *step);
    if (!epilogue.lanes_.steady[i] && !epilogue.lanes_.packed[i]) return std::nullopt;
    if (!epilogue.lanes_.steady[i] && chain.is_read(i)) streams += size_of(operand.type);
    epilogue.arguments_.outer_steps[i] = static_cast<sf::u32>(*step);
  }
  // More would not fit in the registers that the sums leave.
  if (streams > 2 * size_of(result.type) || epilogue.lanes_.steady.count() > 8) return std::nullopt;
  epilogue.arguments_.image_pixels = divider(result.plane());
  epilogue.arguments_.chain = chain_arguments(*epilogue.bound_, epilogue.lanes_);
  return epilogue;
}

std::optional<Epilogue> Epilogue::of(const Steps& steps, PixelGemm& gemm, int64_t lanes,
                                     bool takes_moments) {
  if (!gemm.result_has_granules()) return std::nullopt;
  auto epilogue = of(steps, gemm.written, lanes, takes_moments);
  if (epilogue) gemm.number_pixels();
  return epilogue;
}

void Epilogue::bind(Steps& steps, std::size_t offset) const {
  bind_operands(steps.recipe.launches.back(), *bound_, offset);
  steps.has_run_chain = true;
}

bool only_takes_moments(const Chain& chain) {
  // The result is rounded at most once, to the type that it is stored in.
  const auto& steps = chain.instructions;
  return chain.moments && chain.stores.size() == 1 && chain.stores[0].instruction == 0 &&
         chain.stores[0].operand == 0 &&
         steps.size() == (size_of(chain.operands[0].type) == 2 ? 2U : 1U) &&
         chain.moments->instruction == steps.size() - 1 &&
         (steps.size() == 1 || steps[1].math == Math::round);
}

const BoundChain* moments_after(const Steps& steps, const Operand& result) {
  const BoundChain* const after = chain_for(steps, result);
  if (after == nullptr) return nullptr;
  const Chain& chain = after->chain;
  if (!chain.moments) return nullptr;
  const Instruction& taken = chain.instructions[chain.moments->instruction];
  const bool is_rounded = taken.math == Math::round && taken.type == result.type;
  return is_rounded || result.type == chain.compute ? after : nullptr;
}

bool add_chain_on_partials(Steps& steps, const Operand& result, const Operand& partial,
                           int64_t copies, const std::optional<Operand>& bias) {
  const BoundChain* const after = chain_for(steps, result);
  if (after == nullptr) return false;
  BoundChain bound = *after;
  bound.copies = {bound.chain.operands.size(), copies, partial.extents[0] * partial.strides[0]};
  bound.read_result(tensor_of(partial, bound.chain), partial.address);
  if (bias) bound.add_to_result(tensor_of(*bias, bound.chain), bias->address);
  add_map(steps.recipe, steps.gpu, bound);
  steps.has_run_chain = true;
  return true;
}

}  // namespace sailfin::impl::gpu
