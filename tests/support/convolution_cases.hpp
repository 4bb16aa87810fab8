// Seeded convolution problems, and the check of any engine against the reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/test_tensor.hpp"

namespace sailfin::testing {

enum class Layout : std::uint8_t {
  channels_first,
  channels_last,
  mixed,  ///< Each tensor by itself: packed either way, or with any strides and alignment.
};

/// Which inputs get a few NaNs and infinities, often at their borders.
enum class Planted : std::uint8_t { none, images, weights };

/// One direction of one layer.
struct ConvolutionCase {
  ConvDirection direction = ConvDirection::fprop;
  TensorDesc x;  ///< Or dx.
  TensorDesc w;  ///< Or dw.
  Convolution convolution{};
  std::optional<TensorDesc> y{};  ///< Or dy. Default: laid out like x. Needed if transposed.
  std::optional<Transposition> transposed{};
  bool bias = false;  ///< In wgrad, its gradient.
  bool packed_weights = false;
  bool exact = true;  ///< Small integers, compared exactly; or else real values.
  std::uint64_t seed = 0;
  Planted planted = Planted::none;
};

/// What random cases are drawn from. The defaults reach every valid kind of problem.
struct ConvolutionKnobs {
  std::vector<DType> types{DType::f16, DType::bf16, DType::f32, DType::f64};
  std::vector<Layout> layouts{Layout::channels_first, Layout::channels_last, Layout::mixed};
  Dims axes{1, 2, 2, 3};
  Dims batches{0, 1, 1, 1, 2, 2, 2, 3, 3, 4};
  Dims groups{1, 1, 1, 2, 3};
  Dims group_channels{1, 2, 3, 5, 8, 17};
  Dims group_filters{1, 2, 3, 5, 8, 19};
  Dims windows{1, 2, 3, 3, 4, 5};
  Dims strides{1, 1, 1, 2, 2, 3};
  Dims dilations{1, 1, 1, 2, 3};
  std::int64_t positions = 150;     ///< Roughly the most that one image has.
  std::int64_t width_multiple = 1;  ///< Of x, whose pads along the width then keep it so in y.
  bool square = false;              ///< The same window, stride and dilation on every axis.
  /// If not: pads beyond the window, auto-padding, true convolution, transposed convolution.
  bool plain_geometry = false;
  /// If not: bias, accumulation, f32 dw.
  bool plain_outputs = false;
};

std::string describe(const ConvolutionCase& problem);

ConvolutionCase random_convolution_case(Random& random, ConvDirection direction,
                                        const ConvolutionKnobs& knobs = {});

/// Throws as a plan would; for asking which kernel a case gets, with options.dry_run.
Plan plan_convolution(const Handle& handle, const ConvolutionCase& problem,
                      const PlanOptions& options = {});

/// That plan, after any that packs its weights.
std::vector<Plan> convolution_plans(const Handle& handle, const ConvolutionCase& problem,
                                    const PlanOptions& options = {});

/// Runs in poisoned buffers with guard bands, the workspace included. Where the whole reference
/// would be slow, it checks that no poison is left and compares a sample, borders included.
void expect_matches_reference(const Handle& handle, const ConvolutionCase& problem,
                              const PlanOptions& options = {});

/// The same with NaN and infinity planted in the images, and then in any weights that it reads.
void expect_non_finite_stays_local(const Handle& handle, ConvolutionCase problem,
                                   const PlanOptions& options = {});

/// The result, then any bias gradient: for comparing runs bit by bit.
std::vector<double> convolution_results(const Handle& handle, const ConvolutionCase& problem,
                                        const PlanOptions& options = {});

}  // namespace sailfin::testing
