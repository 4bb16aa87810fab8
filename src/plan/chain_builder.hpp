// Gathers the formulas behind some results into one chain.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "engines/chain.hpp"
#include "plan/lowering.hpp"

namespace sailfin::impl {

struct BuiltChain {
  /// Whether kernels can run it.
  [[nodiscard]] bool is_valid() const;

  Chain chain;
  std::vector<std::size_t> values{};           ///< For each operand.
  std::vector<const Operation*> operations{};  ///< That it does some of.
  bool has_mixed_reductions = false;
};

class ChainBuilder {
 public:
  /// The node to work a value out by, or null to read it.
  using Formulas = std::function<const Node*(std::size_t value)>;

  ChainBuilder(const Lowered& lowered, const Dims& extents, DType compute, Formulas formulas);

  /// The value then comes from an anchor, and goes to memory only if `stored`.
  void take_result(std::size_t value, bool stored);
  /// Reductions to these extents then become totals, which later formulas can use.
  void take_rows(const Tensor& totals);
  /// Makes the chain write the node's outputs.
  void add(const Node& root);

  BuiltChain finish() &&;

 private:
  std::size_t emit(const Instruction& instruction, DType exact_in);
  std::size_t operand(std::size_t value);
  std::size_t constant(double value);
  std::size_t unrounded(const Node& node);
  [[nodiscard]] bool is_total(const Node& node) const;
  std::size_t total(const Node& node, std::size_t value);
  std::size_t rounded(std::size_t instruction, DType type);
  std::size_t evaluate(std::size_t value);
  std::size_t evaluate_unrounded(std::size_t value);
  void note(const Node& node);

  const Lowered& lowered_;
  Formulas formulas_;
  BuiltChain built_;
  Chain& chain_ = built_.chain;
  std::vector<DType> exact_in_;  ///< For each instruction, a type that holds its values.
  std::vector<std::pair<std::size_t, std::size_t>>
      known_;  ///< Values, and their instructions before rounding.
  std::pair<std::size_t, std::size_t> result_{no_value, 0};
};

}  // namespace sailfin::impl
