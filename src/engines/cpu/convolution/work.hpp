// The model that ranks convolution's families. It counts one thread's work whatever the number of
// threads and the form of the weights, since the family decides a result's bits.
#pragma once

#include "engines/cpu/convolution/pixel_cut.hpp"

namespace sailfin::impl::cpu {

/// Counts are not whole, and their products may pass 64 bits.
template <class... Counts>
constexpr double product(Counts... counts) {
  return (static_cast<double>(counts) * ...);
}

/// Up to this many pixels of y, `conv_windows` multiplies weights where they lie, packed or not.
inline constexpr int64_t few_pixels = 16;

struct Work {
  double multiply_adds = 0;  ///< Of vectors, with fillers and with a tile's idle places.
  double vectors = 0;        ///< Moved, or cleared.
  double elements = 0;       ///< Moved one at a time, as are addresses.
  double lines = 0;          ///< Of the cache, that the moves meet in tensors.
  double loops = 0;          ///< Innermost ones that start.
  double setups = 0;         ///< Of a list or a nest of loops.

  Work& add(const Work& more, double times = 1);

  [[nodiscard]] double microseconds() const;
};

/// Of the register tiles: `conv` in fprop and dgrad, and `conv_weights` in wgrad.
Work pixel_work(const Layer& layer, const Registers& registers);
Work weight_work(const Layer& layer, const Registers& registers);

}  // namespace sailfin::impl::cpu
