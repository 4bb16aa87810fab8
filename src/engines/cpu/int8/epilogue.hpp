// Runs a chain on sums while they are still in their buffer. The matrix kernels use it too.
#pragma once

#include "engines/cpu/chain/interpreter.hpp"
#include "engines/cpu/int8/loops.hpp"
#include "engines/cpu/scratch.hpp"

namespace sailfin::impl::cpu::int8 {

class Epilogue {
 public:
  /// Without a chain it stores the sums, and its one port is y.
  Epilogue(const Problem& problem, ScratchLayout& layout);

  [[nodiscard]] bool is_in_registers() const { return requantization_.has_value(); }

  /// One thread's use of it, for up to block_filters channels.
  class Block {
   public:
    Block(const Epilogue& epilogue, const Memory& memory, Range channels);

    /// For every `step`th of those pixels.
    void finish(Range pixels, float* sums, int64_t step = 1);

   private:
    void locate(int64_t pixel, int64_t step);
    void spread(const Requantization::Parameter& parameter, float* to) const;

    const Epilogue& k_;
    std::span<void* const> ports_;
    Range channels_;
    const Requantization* requantization_ = nullptr;
    Interpreter::Run run_;
    Patches patches_;
    std::array<float, block_filters> factors_;
    std::array<float, block_filters> biases_;
  };

 private:
  const Loops* loops_;
  Chain chain_;
  std::vector<ChainAxis> axes_;  ///< Of the pixels: innermost first, and merged where they can be.
  std::optional<Requantization> requantization_;
  Interpreter interpreter_;
  ScratchLayout::Part<std::byte> scratch_;
};

}  // namespace sailfin::impl::cpu::int8
