// Runs a chain on one tile after another, a step at a time, in buffers that stay in cache.
#pragma once

#include "engines/cpu/chain/program.hpp"

namespace sailfin::impl::cpu {

using Patches = std::array<Patch, Chain::most_operands>;

/// What a chain's reductions add to, each `pitch` after the one before. The rest is as in Sums.
struct Totals {
  double* data = nullptr;
  int64_t pitch = 0;
  double* origins = nullptr;
  int64_t row_step = 0;
  bool is_first = false;
};

class Interpreter {
 public:
  /// A tile of this many elements keeps its buffers in the first-level cache.
  static constexpr int64_t buffered_elements = 4096;

  Interpreter(Program program, TileShape largest);
  /// For tiles of pixels by channels, in which steady operands have a value for each channel.
  Interpreter(const Chain& chain, const OperandSet& steady, int64_t most_columns);

  [[nodiscard]] int64_t most_rows() const { return largest_.rows; }
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  [[nodiscard]] const Program& program() const { return program_; }

  /// One thread's use of it. The scratch is aligned to a cache line.
  class Run {
   public:
    Run(const Interpreter& interpreter, std::byte* scratch)
        : k_{interpreter}, scratch_{scratch}, values_{reinterpret_cast<Rows*>(scratch)} {}

    /// Works out what is fixed, for all later tiles.
    void prepare(const Patches& patches, int64_t columns, int64_t rows = 1);
    /// Works out the rest, reduces and stores. `result` is the anchor's.
    void finish(const Patches& patches, TileShape shape, const Rows& result = {},
                const Totals& totals = {});

   private:
    void compute(std::size_t number, const Patches& patches, TileShape shape, const Totals& totals);

    const Interpreter& k_;
    std::byte* scratch_;
    Rows* values_;  ///< For each step.
  };

 private:
  Program program_;
  const ChainLoops* loops_;
  TileShape largest_;
  int64_t pitch_;
  std::vector<int64_t> offsets_;  ///< Of each step's buffer.
  int64_t scratch_bytes_;
};

}  // namespace sailfin::impl::cpu
