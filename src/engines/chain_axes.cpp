#include "engines/chain_axes.hpp"

#include <algorithm>
#include <cstdlib>

namespace sailfin::impl {
namespace {

/// A walk that is shorter would not repay what is worked out for it.
constexpr int64_t shortest_walk = 16;

/// Not counting those that a stride of 0 repeats.
int64_t distinct_elements(const Tensor& tensor) {
  int64_t count = 1;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis)
    count *= tensor.strides[axis] == 0 ? 1 : tensor.extents[axis];
  return count;
}

/// What is stored if anything is, since scattered writes cost more than scattered reads.
std::size_t leader_of(const Chain& chain) {
  if (!chain.stores.empty()) return chain.stores.front().operand;
  std::size_t leader = 0;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (chain.is_read(i) &&
        (!chain.is_read(leader) ||
         distinct_elements(chain.operands[i]) > distinct_elements(chain.operands[leader])))
      leader = i;
  }
  return leader;
}

std::bitset<max_rank> kept_axes(const Chain& chain) {
  std::bitset<max_rank> kept;
  if (const Tensor* reduced = chain.reduced()) {
    for (std::size_t axis = 0; axis < reduced->rank(); ++axis)
      kept[axis] = reduced->extents[axis] != 1;
    return kept;
  }
  for (const Tensor& operand : chain.operands) {
    std::bitset<max_rank> more = kept;
    int64_t walk = 1;
    for (std::size_t axis = 0; axis < operand.rank(); ++axis) {
      if (operand.strides[axis] != 0) more.set(axis);
      if (!more[axis]) walk *= chain.extents[axis];
    }
    if (walk >= shortest_walk) kept = more;
  }
  return kept;
}

void append(std::vector<ChainAxis>& axes, const ChainAxis& outer) {
  const auto continues = [&](int64_t inner_step, int64_t outer_step) {
    return inner_step * axes.back().extent == outer_step;
  };
  if (!axes.empty() && std::ranges::equal(axes.back().steps, outer.steps, continues)) {
    axes.back().extent *= outer.extent;
  } else {
    axes.push_back(outer);
  }
}

int64_t count_of(const std::vector<ChainAxis>& axes) {
  int64_t count = 1;
  for (const ChainAxis& axis : axes) count *= axis.extent;
  return count;
}

}  // namespace

InstructionSet steady_instructions(const Chain& chain, const OperandSet& steady_operands) {
  InstructionSet steady;
  for (std::size_t i = 0; i < chain.instructions.size(); ++i) {
    const Instruction& each = chain.instructions[i];
    steady[i] = each.math == Math::read
                    ? steady_operands[each.slot]
                    : each.math != Math::result &&
                          std::ranges::all_of(each.arguments, [&](std::size_t argument) {
                            return steady[argument];
                          });
  }
  return steady;
}

ChainAxes::ChainAxes(const Chain& chain) : leader{leader_of(chain)} {
  std::vector<std::size_t> order;
  for (std::size_t axis = chain.extents.size(); axis-- > 0;) {
    if (chain.extents[axis] != 1) order.push_back(axis);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    const int64_t stride = chain.operands[leader].strides[axis];
    return stride == 0 ? INT64_MAX : std::abs(stride);
  });
  const std::bitset<max_rank> is_kept = kept_axes(chain);
  inner_is_kept = !order.empty() && is_kept[order.front()];
  for (const std::size_t axis : order) {
    ChainAxis next{chain.extents[axis]};
    for (std::size_t i = 0; i < chain.operands.size(); ++i)
      next.steps.at(i) = chain.operands[i].strides[axis];
    append(is_kept[axis] ? kept : walked, next);
  }
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    steady[i] =
        chain.is_read(i) && chain.elements() > 0 &&
        std::ranges::all_of(walked, [&](const ChainAxis& axis) { return axis.steps.at(i) == 0; });
  }
  if (kept.empty()) kept.emplace_back();
  if (walked.empty()) walked.emplace_back();
}

int64_t ChainAxes::kept_count() const { return count_of(kept); }
int64_t ChainAxes::walked_count() const { return count_of(walked); }

}  // namespace sailfin::impl
