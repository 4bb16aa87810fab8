#include "engines/chain_passes.hpp"

#include <algorithm>

namespace sailfin::impl {
namespace {

using Numbers = std::vector<std::size_t>;

/// Adds a total to the pass if it can, and returns its place among the pass's.
std::optional<std::size_t> join(Chain& pass, Total total, std::size_t terms) {
  if (total == Total::mean || total == Total::variance) {
    if (pass.reductions.empty() && !pass.moments)
      pass.moments = Chain::Moments{terms, 0, false, 0, 0};
    if (!pass.moments || pass.moments->instruction != terms) return std::nullopt;
    return total == Total::mean ? 0 : 1;
  }
  const Reducer reducer = total == Total::max ? Reducer::max : Reducer::sum;
  if (pass.moments || pass.reductions.size() == Chain::most_reductions ||
      (!pass.reductions.empty() && pass.reducer != reducer))
    return std::nullopt;
  pass.reducer = reducer;
  pass.reductions.push_back({terms, pass.reductions.size()});
  return pass.reductions.size() - 1;
}

/// Gives the pass those instructions that its sinks need.
void fill(Chain& pass, const std::vector<Instruction>& all) {
  std::vector<std::size_t*> sinks;
  for (auto* some : {&pass.stores, &pass.reductions}) {
    std::ranges::transform(*some, std::back_inserter(sinks),
                           [](Chain::Sink& sink) { return &sink.instruction; });
  }
  if (pass.moments) sinks.push_back(&pass.moments->instruction);
  std::vector<bool> is_needed(all.size());
  for (const std::size_t* sink : sinks) is_needed[*sink] = true;
  for (std::size_t i = all.size(); i-- > 0;) {
    for (const std::size_t argument : all[i].arguments)
      is_needed[argument] = is_needed[argument] || is_needed[i];
  }
  Numbers numbers(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!is_needed[i]) continue;
    numbers[i] = pass.instructions.size();
    for (std::size_t& argument : pass.instructions.emplace_back(all[i]).arguments)
      argument = numbers[argument];
  }
  for (std::size_t* sink : sinks) *sink = numbers[*sink];
}

}  // namespace

ChainPasses::ChainPasses(const Chain& chain) {
  const Chain blank{chain.extents, chain.compute, chain.operands, chain.constants};
  std::vector<Instruction> all = chain.instructions;
  Numbers ready(all.size());  // The first pass that can work each out.
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const std::size_t argument : all[i].arguments)
      ready[i] = std::max(ready[i], ready[argument]);
    if (all[i].math != Math::total) continue;
    std::optional<std::size_t> place;
    while (!place) {
      if (ready[i] == reducing.size()) reducing.push_back(blank);
      place = join(reducing[ready[i]++], static_cast<Total>(all[i].slot), all[i].arguments[0]);
    }
    all[i] = {.math = Math::total, .slot = *place};
  }

  Numbers firsts;
  for (Chain& pass : reducing) {
    firsts.push_back(totals);
    if (pass.moments) pass.moments->first_operand = totals;
    for (Chain::Sink& sink : pass.reductions) sink.operand += totals;
    totals += pass.moments ? 2 : pass.reductions.size();
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].math == Math::total) all[i].slot += firsts[ready[i] - 1];
  }

  last = per_row = blank;
  last.reductions = chain.reductions;
  for (const Chain::Sink& store : chain.stores)
    (chain.operands[store.operand].extents == chain.extents ? last : per_row)
        .stores.push_back(store);
  for (Chain& pass : reducing) fill(pass, all);
  fill(last, all);
  fill(per_row, all);
}

}  // namespace sailfin::impl
