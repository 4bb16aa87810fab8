// Launches for kernels/chain/finish.cu.
#include "engines/gpu/chain/finish.hpp"

#include <cstddef>

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t partial_alignment = 256;
/// Leaves a block enough elements to read whole sectors.
constexpr int most_team_bits = 6;

std::vector<std::size_t> operands_of(const Chain& chain) {
  std::vector<std::size_t> operands(chain.reductions.size());
  std::ranges::transform(chain.reductions, operands.begin(), &Chain::Sink::operand);
  if (const auto& moments = chain.moments) {
    for (std::size_t i = 0; i < (moments->has_running ? 6U : 2U); ++i)
      operands.push_back(moments->first_operand + i);
  }
  return operands;
}

}  // namespace

void add_finish(Recipe& recipe, const BoundChain& bound, int64_t splits, std::size_t offset) {
  ChainAxes axes{bound.chain};
  const bool merges_groups = axes.grouped[operands_of(bound.chain).front()];
  add_finish(recipe, bound, splits, offset, std::move(axes.kept), merges_groups ? axes.group : 1);
}

void add_finish(Recipe& recipe, const BoundChain& bound, int64_t splits, std::size_t offset,
                std::vector<ChainAxis> axes, int64_t group) {
  const Chain& chain = bound.chain;
  const int64_t elements = chain.reduced()->elements();
  axes.front().extent /= group;
  const int64_t part_bytes =
      (chain.moments ? 3 : std::ssize(chain.reductions)) * size_of(chain.compute);
  const Address partials{Address::workspace, round_up(recipe.workspace_bytes, partial_alignment)};
  recipe.workspace_bytes = partials.offset + splits * elements * group * part_bytes;
  recipe.launches.back().pointers.push_back({partials, offset});

  const std::vector<std::size_t> operands = operands_of(chain);
  sf::FinishArguments a{};
  if (chain.moments) {
    a.epsilon = chain_constant(chain.moments->epsilon);
    a.momentum = chain_constant(chain.moments->momentum);
  }
  a.divisor = chain_constant(chain.divisor());
  a.elements = elements;
  a.group = divider(group);
  a.splits = static_cast<int>(splits);
  a.team_bits = std::min(bits_below(splits * group / 2), most_team_bits);
  a.rank = static_cast<int>(axes.size());
  a.operand_count = static_cast<int>(operands.size());
  std::vector<PointerSlot> pointers;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    a.operands[i].type = static_cast<sf::FloatType>(chain.operands[operands[i]].type);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      a.extents[axis] = divider(axes[axis].extent);
      a.operands[i].steps[axis] = axes[axis].steps.at(operands[i]);
    }
    pointers.push_back({bound.addresses[operands[i]],
                        offsetof(sf::FinishArguments, operands) + i * sizeof(sf::FinishOperand)});
  }
  const std::string_view wide = kernel_type(chain.compute);
  recipe.launches.push_back(
      {.file = "chain/finish.cu",
       .instantiation = chain.moments ? text("sf::finish_moments<{}>", wide)
                                      : text("sf::finish_reductions<{}, {}, {}>", wide,
                                             operands.size(), chain.reducer == Reducer::max),
       .shape = launch_shape(ceil_div(a.elements << a.team_bits, sf::finish_threads),
                             sf::finish_threads, sf::finish_threads * part_bytes),
       .arguments = argument_bytes(a),
       .addresses = {partials},
       .pointers = std::move(pointers)});
}

}  // namespace sailfin::impl::gpu
