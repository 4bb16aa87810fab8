#include "engines/gpu/chain/items.hpp"

namespace sailfin::impl::gpu {

Items::Items(const BoundChain& bound) : chain{bound.chain}, axes{chain} {
  const auto is_packed = [&](std::size_t operand) {
    int64_t multiples = 0;
    for (const auto* some : {&axes.kept, &axes.walked}) {
      for (const ChainAxis& axis : *some)
        multiples |= &axis == &axes.inner() ? 0 : axis.steps.at(operand);
    }
    return axes.inner().steps.at(operand) == 1 &&
           holds_packs(chain.operands[operand], lanes.count, multiples);
  };
  int64_t narrowest = size_of(chain.compute);
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (moves(i) && chain.compute == DType::f32 && bound.copies.count == 0)
      narrowest = std::min(narrowest, size_of(chain.operands[i].type));
  }
  lanes.count = default_alignment / narrowest;
  while (lanes.count > 1 && (axes.inner().extent % lanes.count != 0 || !is_packed(axes.leader) ||
                             (bound.copies.count > 0 && !is_packed(bound.copies.operand))))
    lanes.count /= 2;
  lanes.steps = axes.inner().steps;
  lanes.steady = axes.steady;
  lanes.grouped = axes.grouped;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) lanes.packed[i] = is_packed(i);
  kept = axes.kept_count() / (axes.inner_is_kept ? lanes.count : 1);
  walked = axes.walked_count() / (axes.inner_is_kept ? 1 : lanes.count);
}

std::string Items::template_arguments() const {
  constexpr int64_t limit = int64_t{1} << 30;
  const auto is_small = [](const Tensor& each) {
    return each.reach().end - each.reach().begin < limit;
  };
  const bool has_small_offsets = chain.elements() < limit && axes.kept_count() < limit &&
                                 std::ranges::all_of(chain.operands, is_small);
  return text("{}, {}, {}, {}, {}", lanes.count, has_small_offsets ? "int" : "sf::i64",
              axes.kept.size(), axes.walked.size(), axes.inner_is_kept);
}

void Items::describe_axes(std::span<sf::MapAxis> to) const {
  auto next = to.begin();
  for (const auto* some : {&axes.kept, &axes.walked}) {
    for (const ChainAxis& axis : *some) {
      const bool is_inner = &axis == &axes.inner();
      const int64_t together = is_inner ? lanes.count : 1;
      next->items = divider(std::max<int64_t>(axis.extent / together, 1));
      for (std::size_t i = 0; i < chain.operands.size(); ++i)
        next->steps[i] = is_inner && axes.grouped[i] ? 0 : axis.steps.at(i) * together;
      ++next;
    }
  }
}

}  // namespace sailfin::impl::gpu
