// Runs a chain on one tile after another, an instruction at a time, in buffers that stay in cache.
#pragma once

#include "engines/chain_axes.hpp"
#include "engines/cpu/chain/loops.hpp"

namespace sailfin::impl::cpu {

using Patches = std::array<Patch, Chain::most_operands>;

class Interpreter {
 public:
  /// Steady operands are the same in every row, and level ones in every column. The chain must
  /// outlive it.
  Interpreter(const Chain& chain, const OperandSet& steady, int64_t most_columns,
              const OperandSet& level = {});

  /// As many as keep its buffers in the first-level cache.
  [[nodiscard]] int64_t most_rows() const { return most_rows_; }
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  [[nodiscard]] const ChainLoops& loops() const { return *loops_; }

  /// One thread's use of it. The scratch is aligned to a cache line.
  class Run {
   public:
    Run(const Interpreter& interpreter, std::byte* scratch) : k_{interpreter}, scratch_{scratch} {}

    /// Works out what is steady, for all later tiles.
    void prepare(const Patches& patches, int64_t columns);
    /// Works out the rest, and stores. `result` is the anchor's.
    void finish(const Patches& patches, TileShape shape, const Rows& result = {}) {
      compute(patches, shape, result);
      store(patches, shape);
    }
    /// The same in two steps. Values can be reduced between them.
    void compute(const Patches& patches, TileShape shape, const Rows& result = {});
    void store(const Patches& patches, TileShape shape);

    [[nodiscard]] const Rows& values(std::size_t instruction) const {
      return values_.at(instruction);
    }

   private:
    void execute(std::size_t number, const Patches& patches, TileShape shape);
    void apply(std::size_t number, const Rows& to, TileShape shape);
    [[nodiscard]] bool lies_as_rows(std::size_t operand, const Patch& patch, TileShape shape) const;

    const Interpreter& k_;
    std::byte* scratch_;
    std::array<Rows, Chain::most_instructions> values_;
  };

 private:
  const Chain* chain_;
  const ChainLoops* loops_;
  InstructionSet steady_;
  InstructionSet level_;
  int64_t pitch_;
  int64_t most_rows_;
  std::vector<int64_t> offsets_;  ///< Of each instruction's buffer.
  int64_t scratch_bytes_ = 0;
  std::size_t before_stores_;  ///< Instructions. Any one after them writes straight to its operand.
};

}  // namespace sailfin::impl::cpu
