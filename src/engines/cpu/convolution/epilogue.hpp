// Runs a chain on a box of a convolution's result while that is still in its buffer.
#pragma once

#include "engines/cpu/chain/interpreter.hpp"
#include "engines/cpu/convolution/layer.hpp"

namespace sailfin::impl::cpu {

/// A chain that tiles run as they store their sums: a step for each channel, a sum with a tensor,
/// and an activation. Any may be missing. Tensors are the chain's operands, and the images among
/// them share one layout.
struct ShortChain {
  /// (x +- shift) * factor + bias, with one of each for a channel, as a folded batch norm has.
  struct Scaling {
    std::optional<std::size_t> shift{};
    bool subtracts = false;
    std::optional<std::size_t> factor{};
    std::optional<std::size_t> bias{};  ///< Only with a factor.
  };

  enum class Activation : std::uint8_t { none, clip, leaky_relu, hard_swish, other };

  static std::optional<ShortChain> of(const Chain& chain, const Layer& layer);

  Image image;
  std::size_t output;
  Scaling scaling{};
  std::optional<std::size_t> addend{};
  bool adds_last = false;                          ///< After the activation.
  std::optional<std::size_t> before_activation{};  ///< A second output.
  Activation activation = Activation::none;
  std::array<double, 2> parameters{};
  ValueLoop formula = nullptr;  ///< Any other function of one value.
};

class Epilogue {
 public:
  /// Whether the chain's operands can be seen as the layer sees its result.
  static bool fits(const Chain& chain, const Layer& layer);

  Epilogue(const Chain& chain, const Layer& layer, ScratchLayout& layout, int64_t most_channels);

  /// `ports` are the chain's own.
  void run(std::span<void* const> ports, std::byte* scratch, const Box& box, Range channels,
           const Rows& result) const;

 private:
  const Chain* chain_;
  std::vector<Image> images_;  ///< For each operand.
  int64_t most_columns_;
  Interpreter interpreter_;
  ScratchLayout::Part<std::byte> scratch_;
};

}  // namespace sailfin::impl::cpu
