// The chain that follows a convolution, and the kernels that can run it.
#pragma once

#include "engines/gpu/chain/program.hpp"
#include "engines/gpu/convolution/pixel_gemm.hpp"
#include "engines/gpu/convolution/remap.hpp"

namespace sailfin::impl::gpu {

/// A chain for a kernel whose lanes are channels, and that numbers the result's pixels.
class Epilogue {
 public:
  /// Nothing unless the steps have a chain, `result` is its input, and every operand has one value
  /// for each channel, one for each image and channel, or evenly spaced pixels. Any moments are the
  /// caller's to take.
  static std::optional<Epilogue> of(const Steps& steps, const Operand& result, int64_t lanes,
                                    bool takes_moments = false);

  /// If there is one, the GEMM then numbers its result's pixels.
  static std::optional<Epilogue> of(const Steps& steps, PixelGemm& gemm, int64_t lanes,
                                    bool takes_moments = false);

  static std::string type_of(const std::optional<Epilogue>& epilogue) {
    return epilogue ? program_type(*epilogue->bound_, epilogue->lanes_) : "sf::NoChain";
  }

  [[nodiscard]] const sf::EpilogueArguments& arguments() const { return arguments_; }
  /// For the latest launch, whose arguments have those at this offset.
  void bind(Steps& steps, std::size_t offset) const;

 private:
  const BoundChain* bound_ = nullptr;
  Lanes lanes_;
  sf::EpilogueArguments arguments_{};
};

/// Whether all that the chain does is store the anchor's result and take each channel's moments.
bool only_takes_moments(const Chain& chain);

/// The steps' chain, if `result` is its input and it takes moments of values of that type.
const BoundChain* moments_after(const Steps& steps, const Operand& result);

/// Runs any chain of the steps' on the sum of those partials, if they stand for its input. Returns
/// whether it did.
bool add_chain_on_partials(Steps& steps, const Operand& result, const Operand& partial,
                           int64_t copies, const std::optional<Operand>& bias);

}  // namespace sailfin::impl::gpu
