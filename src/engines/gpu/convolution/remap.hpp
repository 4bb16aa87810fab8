// Launches that move tensors into and out of the forms that kernels want.
#pragma once

#include "engines/gpu/convolution/task.hpp"

namespace sailfin::impl::gpu {

/// A packed array, described by what each of its axes adds to a tensor's coordinates.
struct Remap {
  struct Digit {
    int64_t extent = 1;
    Five moves{};
  };

  explicit Remap(const Operand& of) : tensor{of} {}
  /// As Operand::interleaved.
  static Remap interleaved(const Operand& of, int64_t pitch);

  /// Adds an axis outside the earlier ones.
  Remap& then(int64_t extent, const Five& moves);
  Remap& then_axis(std::size_t axis, int64_t extent);
  Remap& then_plane();

  [[nodiscard]] int64_t elements() const;

  Operand tensor;
  Five origin{};
  int64_t filled = INT64_MAX;  ///< The rest of the innermost axis lies outside the tensor.
  InlineVector<Digit, sf::remap_max_digits> digits;
};

/// Returns where the packed array is.
Address add_gather(Steps& steps, const Remap& remap);

void add_scatter(Steps& steps, const Remap& remap, const Partials& partials, bool accumulate,
                 const std::optional<Operand>& bias = {});

/// A packed copy with channels innermost, padded with zeros to a multiple of 16 bytes.
Operand add_interleaving(Steps& steps, const Operand& tensor);

/// A copy of one group's weights with their first two axes swapped, and filters innermost. The
/// other axes keep their order, so that it moves whole tiles. Nothing if they have gaps.
std::optional<Operand> add_filters_innermost(Steps& steps, const Operand& weights);

/// The form of add_interleaving, not yet written. add_deinterleaving then copies it to the tensor.
Operand allocate_interleaved(Steps& steps, const Operand& tensor);
void add_deinterleaving(Steps& steps, const Operand& packed, const Operand& tensor);

}  // namespace sailfin::impl::gpu
