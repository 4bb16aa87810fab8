#include "engines/gpu/pooling/chains.hpp"

#include <cstring>

#include "engines/gpu/kernels/pooling/arguments.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::gpu {
namespace {

/// More would not fit in the registers that a walker leaves.
constexpr std::size_t most_streams = 2;
constexpr std::size_t most_instructions = 20;

}  // namespace

PoolChains::PoolChains(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (problem.before != nullptr) {
    BoundChain bound = chain_before(problem);
    // What it would store is handed to the kernel, as the terms of a sum are.
    std::swap(bound.chain.stores, bound.chain.reductions);
    sides_[0] = {std::move(bound), pooling.tensor(Pooling::x),
                 offsetof(sf::PoolDirectArguments, before)};
  }
  if (problem.after != nullptr) {
    sides_[1] = {chain_after(problem),
                 pooling.tensor(pooling.is_backward() ? Pooling::dx : Pooling::y),
                 offsetof(sf::PoolDirectArguments, after)};
  }
}

std::optional<Lanes> PoolChains::Side::seen(int64_t count) const {
  const Chain& chain = bound.chain;
  Lanes lanes{count};
  std::size_t streams = 0;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (!chain.is_visited(i)) continue;
    const Tensor& operand = chain.operands[i];
    bool follows = true;
    int64_t multiples = 0;
    for (std::size_t axis = 2; axis < tensor.rank(); ++axis) {
      follows &= tensor.extents[axis] == 1 || operand.strides[axis] == tensor.strides[axis];
      multiples |= operand.strides[axis];
    }
    lanes.steps.at(i) = operand.strides[1];
    lanes.steady[i] = multiples == 0 && chain.is_read(i);
    lanes.packed[i] =
        operand.strides[1] == 1 && holds_packs(operand, count, multiples | operand.strides[0]);
    if (operand.strides[0] < 0 || operand.reach().end - operand.reach().begin >= 1 << 30)
      return std::nullopt;
    if (lanes.steady[i]) continue;
    if (!follows || (!lanes.packed[i] && count > 1)) return std::nullopt;
    if (chain.is_read(i)) ++streams;
  }
  if (streams > most_streams || chain.instructions.size() > most_instructions) return std::nullopt;
  return lanes;
}

bool PoolChains::suit(int64_t lanes) const {
  if (const auto& after = sides_[1]; after && after->bound.chain.reduced() != nullptr) return false;
  return std::ranges::all_of(sides_, [&](const auto& side) { return !side || side->seen(lanes); });
}

std::string PoolChains::types(int64_t lanes) const {
  const auto type = [&](const std::optional<Side>& side) {
    return side ? program_type(side->bound, side->seen(lanes).value_or(Lanes{})) : "sf::NoChain";
  };
  return text("{}, {}", type(sides_[0]), type(sides_[1]));
}

void PoolChains::bind(Launch& launch, int64_t lanes) const {
  for (const std::optional<Side>& side : sides_) {
    if (!side) continue;
    sf::EpilogueArguments a{
        chain_arguments(side->bound, side->seen(lanes).value_or(Lanes{})), {}, {}};
    std::ranges::transform(side->bound.chain.operands, a.outer_steps, [](const Tensor& operand) {
      return static_cast<sf::u32>(operand.strides[0]);
    });
    std::memcpy(&launch.arguments[side->offset], &a, sizeof a);
    bind_operands(launch, side->bound, side->offset);
  }
}

}  // namespace sailfin::impl::gpu
