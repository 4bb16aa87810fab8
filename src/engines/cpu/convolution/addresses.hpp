// For one box of the result, the address of the source pixel that each tap of each pixel reads.
// Kernels follow these, and so know nothing of strides, dilation, padding or rank.
#pragma once

#include <span>

#include "engines/cpu/convolution/layer.hpp"

namespace sailfin::impl::cpu {

/// Where the pixels of a box are: in a tensor, or packed in a buffer.
template <class T>
struct Grid {
  static Grid in_tensor(T* data, const Image& image) {
    return {data, {{}, image.extents}, image.steps};
  }
  static Grid in_buffer(T* data, const Box& box, int64_t pitch) {
    const int64_t row = box.size[3] * pitch;
    return {data, box, {box.size[1] * box.size[2] * row, box.size[2] * row, row, pitch}};
  }

  T* data;  ///< Of the box's first pixel.
  Box box;
  Four steps;
};

/// Cuts each spatial axis of the result into three zones, so that the outer ones can leave out the
/// taps that meet only padding. They depend on the layer alone, as a result's bits must.
struct Zones {
  /// Nothing unless that saves enough to pay for the shorter lists.
  static std::optional<Zones> of(const Layer& layer);

  /// About the most that a box of this size meets.
  [[nodiscard]] int64_t count_in(const Box& box) const;

  std::array<std::array<int64_t, 4>, max_convolution_axes> bounds{};
};

/// Pixels that the same taps meet: a zone, a phase of a strided dgrad, or else the whole box.
template <class W>
struct Phase {
  int64_t pixels;
  int64_t pitch;  ///< Lists repeat their last pixel up to this length, so that every tile is whole.
  W** results;
  W** outputs;  ///< Where whole sums go, if `results` only holds them meanwhile.
  int64_t taps;
  const int64_t* tap_numbers;          ///< Of their weights.
  const W** sources;                   ///< [tap][pixel]
  InlineVector<int64_t, 4> leaders{};  ///< Taps that read a source pixel before any other does.
};

template <class W>
class Addresses {
 public:
  /// The most pixels that a kernel takes at once.
  static constexpr int64_t most_rows = 8;

  Addresses() = default;
  Addresses(ScratchLayout& layout, const Layer& layer, const Box& largest,
            const std::optional<Zones>& zones = {});

  /// Padding reads `zeros`.
  [[nodiscard]] std::span<const Phase<W>> list(std::byte* scratch, const Layer& layer,
                                               const Box& box, const Grid<const W>& source,
                                               const Grid<W>& result, const W* zeros,
                                               const std::optional<Grid<W>>& output = {}) const;

 private:
  std::optional<Zones> zones_;
  ScratchLayout::Part<Phase<W>> phases_;
  ScratchLayout::Part<W*> results_;
  ScratchLayout::Part<int64_t> tap_numbers_;
  ScratchLayout::Part<const W*> sources_;
};

/// For wgrad: the results that go with each tap's sources.
template <class W>
struct Partners {
  /// Every tap has all of a phase's.
  explicit Partners(const Phase<W>& phase) : results{phase.results} {}
  /// Takes the sources that are `zeros` out of the phase's lists. There must be room for a list as
  /// long as those for each tap, and for its length.
  Partners(const Phase<W>& phase, const W* zeros, W** lists, int64_t* lengths);

  W* const* results;
  int64_t tap_step = 0;
  const int64_t* counts = nullptr;  ///< Null if none was taken out.
};

extern template struct Partners<float>;
extern template struct Partners<double>;
extern template class Addresses<float>;
extern template class Addresses<double>;

}  // namespace sailfin::impl::cpu
