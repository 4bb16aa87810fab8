// A chain as kernels/chain/program.cuh takes it: a type, and arguments.
#pragma once

#include "engines/chain_axes.hpp"
#include "engines/gpu/kernels/chain/arguments.hpp"
#include "engines/gpu/recipe.hpp"

namespace sailfin::impl::gpu {

/// A chain, and where a run finds its operands.
struct BoundChain {
  BoundChain(Chain unbound, std::size_t first_port);

  /// These return the number of what they add.
  std::size_t add(const Instruction& instruction);
  std::size_t add(const Tensor& operand, Address address);
  /// Goes on with another chain, whose result is the latest instruction.
  void append(const BoundChain& next);

  /// Reads the anchor's result from memory instead.
  void read_result(const Tensor& tensor, Address address);
  void add_to_result(const Tensor& tensor, Address address);

  Chain chain;
  std::vector<Address> addresses;
  /// If there are copies, the operand is their sum.
  struct {
    std::size_t operand = 0;
    int64_t count = 0;
    int64_t step = 0;
  } copies;
  /// If it has a form, reading the operand gives dropout's factors.
  struct {
    std::size_t operand = 0;
    std::string_view form{};
    sf::ChainNoise arguments{};
  } noise;
};

/// The problem must have that chain.
BoundChain chain_after(const Problem& problem);
BoundChain chain_before(const Problem& problem);

/// How a kernel sees each operand.
struct Lanes {
  int64_t count = 1;
  std::array<int64_t, Chain::most_operands> steps{};
  OperandSet packed{};  ///< Their lanes are adjacent, and aligned as a pack is.
  OperandSet steady{};
  OperandSet grouped{};    ///< Several lanes share each element.
  OperandSet staged{};     ///< They wait in shared memory.
  OperandSet resident{};   ///< Of those, the ones that are the same for every row.
  OperandSet per_image{};  ///< In a convolution's result, an image's pixels share each element.
};

/// Whether that many lanes, at a multiple of `multiples` elements, make an aligned pack.
bool holds_packs(const Tensor& operand, int64_t lanes, int64_t multiples);

std::string program_type(const BoundChain& bound, const Lanes& lanes);
/// The steps that read staged operands.
std::string staged_steps(const Chain& chain, const Lanes& lanes);
sf::ChainArguments chain_arguments(const BoundChain& bound, const Lanes& lanes);
sf::ChainConstant chain_constant(double value);

/// For chain arguments at that offset among the launch's.
void bind_operands(Launch& launch, const BoundChain& bound, std::size_t offset);

}  // namespace sailfin::impl::gpu
