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
  for (const Chain::Sink& store : chain.stores) {
    if (chain.operands[store.operand].extents == chain.extents) return store.operand;
  }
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
  if (chain.rows || chain.reduced() != nullptr) {
    const Dims& totals = chain.rows ? *chain.rows : chain.reduced()->extents;
    for (std::size_t axis = 0; axis < totals.size(); ++axis) kept[axis] = totals[axis] != 1;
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

/// Those that are longer than 1, innermost in the leader's memory first.
Axes order_of(const Chain& chain, std::size_t leader) {
  Axes order;
  for (std::size_t axis = chain.extents.size(); axis-- > 0;) {
    if (chain.extents[axis] != 1) order.push_back(axis);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    const int64_t stride = chain.operands[leader].strides[axis];
    return stride == 0 ? INT64_MAX : std::abs(stride);
  });
  return order;
}

void arrange(ChainAxes& axes, const Chain& chain, const Axes& order) {
  const std::bitset<max_rank> is_kept = kept_axes(chain);
  axes.inner_is_kept = !order.empty() && is_kept[order[0]];
  for (const std::size_t axis : order) {
    ChainAxis next{chain.extents[axis]};
    for (std::size_t i = 0; i < chain.operands.size(); ++i)
      next.steps.at(i) = chain.operands[i].strides[axis];
    if (is_kept[axis] && axes.group > 1 && axes.kept.size() == 1)
      axes.kept.push_back(next);
    else
      append(is_kept[axis] ? axes.kept : axes.walked, next);
  }
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    const auto is_still = [&](const ChainAxis& axis) { return axis.steps.at(i) == 0; };
    axes.steady[i] =
        chain.is_read(i) && chain.elements() > 0 && std::ranges::all_of(axes.walked, is_still);
  }
  if (axes.kept.empty()) axes.kept.emplace_back();
  if (axes.walked.empty()) axes.walked.emplace_back();
}

/// The grouping's axis then counts groups, and a new last one their members.
Chain with_axis_for_groups(Chain chain, Chain::Grouping grouping) {
  const int64_t whole = chain.extents[grouping.axis];
  const auto split = [&](Dims& extents) {
    const bool has_members = extents[grouping.axis] == whole;
    extents.push_back(has_members ? grouping.width : 1);
    extents[grouping.axis] /= extents.back();
    return has_members;
  };
  split(chain.extents);
  if (chain.rows) split(*chain.rows);
  for (Tensor& operand : chain.operands) {
    operand.strides.push_back(split(operand.extents) ? operand.strides[grouping.axis] : 0);
    operand.strides[grouping.axis] *= operand.extents.back();
  }
  return chain;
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
  const auto grouping = chain.grouping();
  if (!grouping) {
    arrange(*this, chain, order_of(chain, leader));
    return;
  }
  // Groups of a few channels would make a short inner axis, so that stays whole if it can.
  const Axes order = order_of(chain, leader);
  if (!chain.rows && order[0] == grouping->axis) {
    ChainAxes whole = *this;
    whole.group = grouping->width;
    arrange(whole, chain, order);
    bool are_steady = true;
    for (std::size_t i = 0; i < chain.operands.size(); ++i) {
      whole.grouped[i] = chain.grouping(chain.operands[i].extents).has_value();
      are_steady &= !whole.grouped[i] || !chain.is_read(i) || whole.steady[i];
    }
    if (whole.inner_is_kept && are_steady) {
      *this = std::move(whole);
      return;
    }
  }
  const Chain split = with_axis_for_groups(chain, *grouping);
  arrange(*this, split, order_of(split, leader));
}

int64_t ChainAxes::kept_count() const { return count_of(kept); }
int64_t ChainAxes::walked_count() const { return count_of(walked); }

}  // namespace sailfin::impl
