// All the vector code of `conv_rows`, `conv_windows` and `conv_channels`: products and strided
// copies.
#pragma once

#include <span>

#include "engines/cpu/convolution/copy.hpp"
#include "engines/cpu/convolution/product_tiles.hpp"

namespace sailfin::impl::cpu {

/// Steps are in elements.
template <class W>
struct Matrix {
  W* data;
  int64_t row_step;
  int64_t column_step = 1;
};

/// The operands of a product. b's rows may lie anywhere, and overlap. Each is the vectors that
/// begin `starts` into it.
template <class W>
struct Factors {
  Matrix<const W> a;
  int64_t rows;  ///< Of a, and of the result.
  const W* b;
  std::span<const int64_t> b_rows;
  std::span<const int64_t> starts;
  int64_t spare_lanes = 0;  ///< Of the last of those, which are no part of the product.
};

/// Their sums and sources, and a weight, fill 16 registers.
inline constexpr int most_sliding_pixels = 7;

template <class W>
struct MatrixLoops {
  /// For the target that plans use now. Null if it has no vectors of W.
  static const MatrixLoops* dispatched();

  Registers registers;
  /// c = a b. Its rows have their vectors where b's do, and start from one of `first` each, or
  /// from what they hold if that is null.
  void (*multiply)(const Factors<W>&, Matrix<W> c, Matrix<const W> first);
  /// c += a bᵀ, where a's rows have their vectors where b's do. It reads no spare lane.
  void (*add_dots)(const Factors<W>&, Matrix<W> c);
  /// c += a b, with a column of c for each lane, and the bits that add_dots() gives with bᵀ. a has
  /// up to `few_pixels` rows, without gaps, and b has whole panels.
  void (*add_turned_dots)(const Factors<W>&, Matrix<W> c);
  /// Likewise for any a, with the bits that multiply() gives.
  void (*add_products)(const Factors<W>&, Matrix<W> c);
  void (*read)(void* tensor, DType, const Copy&, W* buffer);
  void (*write)(W* buffer, const Copy&, void* tensor, DType, bool accumulate);
  /// For a copy that is already in loop order.
  void (*add_scaled)(const W* buffer, W factor, const Copy&, W* tensor);
  /// Adds each channel's sum of x times `weights` to whole vectors of `results`. The copy's axes
  /// are channels, three of taps whose buffer is the weights, and pixels whose buffer is the
  /// results.
  void (*add_lane_sums)(void* x, DType, const Copy&, const W* weights, W* results);
  /// Its adjoint, in whole vectors.
  void (*spread_lanes)(const W* dy, const Copy&, const W* weights, W* dx);
  /// add_lane_sums() of whole vectors, for up to `most_sliding_pixels` whose windows are a tap
  /// apart. Along a row, each pixel and each tap has one line of the cache.
  void (*slide_lanes)(const W* x, const Copy&, const W* weights, W* results);
  bool (*has_nan)(const W* values, int64_t count);  ///< Of whole vectors.
};

extern template struct MatrixLoops<float>;
extern template struct MatrixLoops<double>;

}  // namespace sailfin::impl::cpu
