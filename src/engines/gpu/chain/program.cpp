#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {
namespace {

static_assert(Chain::most_operands == sf::chain_operands &&
              Chain::most_constants == sf::chain_constants);

std::string staged_type(const Chain& chain, const Lanes& lanes, std::size_t slot) {
  int64_t bytes_before = 0;
  for (std::size_t i = 0; i < slot; ++i) {
    if (lanes.staged[i] && lanes.resident[i] == lanes.resident[slot])
      bytes_before += lanes.count * size_of(chain.operands[i].type);
  }
  return text("sf::Staged<{}, {}, {}, {}>", kernel_type(chain.operands[slot].type), slot,
              bytes_before / default_alignment, lanes.resident[slot]);
}

class Speller {
 public:
  Speller(const BoundChain& bound, const Lanes& lanes)
      : bound_{bound}, chain_{bound.chain}, lanes_{lanes}, numbers_(chain_.instructions.size()) {}

  std::string spell() {
    const InstructionSet steady = steady_instructions(chain_, lanes_.steady);
    const std::string early = instructions(steady);
    std::string late = instructions(~steady);
    for (const Chain::Sink& store : chain_.stores)
      append(late, text("sf::Write<{}, {}>", operand(store.operand), numbers_[store.instruction]));
    for (std::size_t i = 0; i < chain_.reductions.size(); ++i)
      append(late, text("sf::Reduce<{}, {}, sf::Merging::{}>", i,
                        numbers_[chain_.reductions[i].instruction],
                        chain_.reducer == Reducer::max ? "max" : "sum"));
    if (chain_.moments)
      append(late, text("sf::Reduce<0, {}, sf::Merging::moments>",
                        numbers_[chain_.moments->instruction]));
    return text("sf::Program<{}, sf::Steps<{}>, sf::Steps<{}>>", kernel_type(chain_.compute), early,
                late);
  }

 private:
  static void append(std::string& list, const std::string& step) {
    list += (list.empty() ? "" : ", ") + step;
  }

  std::string instructions(const InstructionSet& which) {
    std::string list;
    for (std::size_t i = 0; i < numbers_.size(); ++i) {
      if (!which[i]) continue;
      append(list, step(chain_.instructions[i]));
      numbers_[i] = count_++;
    }
    return list;
  }

  [[nodiscard]] std::string operand(std::size_t slot) const {
    // One form serves every single lane. It must heed the step: an epilogue starts at any lane.
    const std::string_view form = bound_.copies.count > 0 && bound_.copies.operand == slot
                                      ? "summed"
                                  : lanes_.count == 1          ? "gathered"
                                  : lanes_.packed[slot]        ? "packed"
                                  : lanes_.steps.at(slot) == 0 ? "repeated"
                                                               : "gathered";
    return text("{}, {}, sf::Form::{}", kernel_type(chain_.operands[slot].type), slot, form);
  }

  [[nodiscard]] std::string own_read(std::size_t slot) const {
    if (lanes_.staged[slot]) return staged_type(chain_, lanes_, slot);
    return text("sf::Grouped<{}, {}>", kernel_type(chain_.operands[slot].type), slot);
  }

  [[nodiscard]] std::string step(const Instruction& instruction) const {
    std::string arguments;
    for (const std::size_t argument : instruction.arguments)
      arguments += text(", {}", numbers_[argument]);
    switch (instruction.math) {
      case Math::read:
        if (!bound_.noise.form.empty() && bound_.noise.operand == instruction.slot)
          return text("sf::Factors<{}, {}>", operand(instruction.slot), bound_.noise.form);
        if (const Tensor& scalar = chain_.operands[instruction.slot]; scalar.on_host)
          return text("sf::Scalar<{}, {}>", kernel_type(scalar.type), instruction.slot);
        if (lanes_.grouped[instruction.slot] || lanes_.staged[instruction.slot])
          return own_read(instruction.slot);
        return text("sf::{}<{}>", lanes_.per_image[instruction.slot] ? "PerImage" : "Read",
                    operand(instruction.slot));
      case Math::constant:
        return text("sf::Constant<{}>", instruction.slot);
      case Math::result:
        return "sf::Result";
      case Math::total:
        return text("sf::RowTotal<{}>", instruction.slot);
      case Math::round:
        return text("sf::Round<{}{}>", kernel_type(instruction.type), arguments);
      case Math::formula:
        break;
    }
    return text("sf::Apply<sf::math::{}_{}{}>", traits(instruction.formula.function).name,
                instruction.formula.is_gradient ? "gradient" : "function", arguments);
  }

  const BoundChain& bound_;
  const Chain& chain_;
  const Lanes& lanes_;
  std::vector<int> numbers_;  ///< Of each instruction among the steps.
  int count_ = 0;
};

}  // namespace

BoundChain::BoundChain(Chain unbound, std::size_t first_port) : chain{std::move(unbound)} {
  for (std::size_t i = 0; i < chain.operands.size(); ++i)
    addresses.push_back({static_cast<int>(first_port + i)});
}

std::size_t BoundChain::add(const Instruction& instruction) {
  chain.instructions.push_back(instruction);
  return chain.instructions.size() - 1;
}

std::size_t BoundChain::add(const Tensor& operand, Address address) {
  chain.operands.push_back(operand);
  addresses.push_back(address);
  return addresses.size() - 1;
}

void BoundChain::append(const BoundChain& next) {
  const std::size_t instructions = chain.instructions.size() - 1;
  const std::size_t operands = chain.operands.size();
  for (Instruction each : std::span{next.chain.instructions}.subspan(1)) {
    for (std::size_t& argument : each.arguments) argument += instructions;
    each.slot += each.math == Math::constant ? chain.constants.size() : operands;
    add(each);
  }
  for (const auto& [instruction, operand] : next.chain.stores)
    chain.stores.push_back({instructions + instruction, operands + operand});
  for (const auto& [instruction, operand] : next.chain.reductions)
    chain.reductions.push_back({instructions + instruction, operands + operand});
  chain.reducer = next.chain.reducer;
  chain.moments = next.chain.moments;
  if (chain.moments) {
    chain.moments->instruction += instructions;
    chain.moments->first_operand += operands;
  }
  for (std::size_t i = 0; i < next.addresses.size(); ++i)
    add(next.chain.operands[i], next.addresses[i]);
  std::ranges::copy(next.chain.constants, std::back_inserter(chain.constants));
}

void BoundChain::read_result(const Tensor& tensor, Address address) {
  chain.instructions.front() = {.math = Math::read, .slot = add(tensor, address)};
}

void BoundChain::add_to_result(const Tensor& tensor, Address address) {
  const Instruction result =
      std::exchange(chain.instructions.front(), Instruction::of(Function::add, {}));
  const auto renumber = [](std::size_t& instruction) { instruction += 2; };
  for (Instruction& each : chain.instructions) std::ranges::for_each(each.arguments, renumber);
  for (Chain::Sink& store : chain.stores) renumber(store.instruction);
  for (Chain::Sink& sink : chain.reductions) renumber(sink.instruction);
  if (chain.moments) renumber(chain.moments->instruction);
  chain.instructions.front().arguments = {0, 1};
  chain.instructions.insert(chain.instructions.begin(),
                            {result, {.math = Math::read, .slot = add(tensor, address)}});
}

BoundChain chain_after(const Problem& problem) {
  return {*problem.after, problem.anchor.ports().size()};
}

BoundChain chain_before(const Problem& problem) {
  return {*problem.before, problem.anchor.ports().size() +
                               (problem.after != nullptr ? problem.after->operands.size() : 0)};
}

bool holds_packs(const Tensor& operand, int64_t lanes, int64_t multiples) {
  const int64_t bytes = std::min<int64_t>(lanes * size_of(operand.type), default_alignment);
  return (operand.alignment | multiples * size_of(operand.type)) % bytes == 0;
}

std::string staged_steps(const Chain& chain, const Lanes& lanes) {
  std::string list;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    if (lanes.staged[i]) list += (list.empty() ? "" : ", ") + staged_type(chain, lanes, i);
  }
  return list;
}

std::string program_type(const BoundChain& bound, const Lanes& lanes) {
  return Speller{bound, lanes}.spell();
}

sf::ChainConstant chain_constant(double value) { return {value, static_cast<float>(value)}; }

sf::ChainArguments chain_arguments(const BoundChain& bound, const Lanes& lanes) {
  sf::ChainArguments a{};
  std::ranges::copy(lanes.steps, a.lane_steps);
  std::ranges::transform(bound.chain.constants, a.constants, chain_constant);
  a.noise = bound.noise.arguments;
  a.copy_step = bound.copies.step;
  a.copies = static_cast<int>(bound.copies.count);
  return a;
}

void bind_operands(Launch& launch, const BoundChain& bound, std::size_t offset) {
  for (std::size_t i = 0; i < bound.addresses.size(); ++i) {
    const Tensor& operand = bound.chain.operands[i];
    launch.pointers.push_back(
        {bound.addresses[i], offset + i * sizeof(void*),
         operand.on_host ? static_cast<std::size_t>(size_of(operand.type)) : 0});
  }
}

}  // namespace sailfin::impl::gpu
