#include "ops/operations.hpp"

#include <algorithm>
#include <array>

#include "ops/batch_norm.hpp"
#include "ops/concatenation.hpp"
#include "ops/convolution.hpp"
#include "ops/dropout.hpp"
#include "ops/fractional_pooling.hpp"
#include "ops/pointwise.hpp"
#include "ops/pooling.hpp"
#include "ops/reshape.hpp"
#include "ops/unpooling.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl {

std::span<const OperationSpec* const> all_operations() {
  static constexpr std::array specs{
      &pooling_forward_spec,
      &pooling_backward_spec,
      &fractional_pooling_forward_spec,
      &fractional_pooling_backward_spec,
      &unpooling_forward_spec,
      &unpooling_backward_spec,
      &dropout_forward_spec,
      &dropout_backward_spec,
      &convolution_fprop_spec,
      &convolution_dgrad_spec,
      &convolution_wgrad_spec,
      &weight_packing_spec,
      &pointwise_forward_spec,
      &pointwise_backward_spec,
      &sum_spec,
      &concatenation_spec,
      &slice_spec,
      &reshape_spec,
      &batch_norm_forward_spec,
      &batch_norm_backward_spec,
  };
  return specs;
}

const OperationSpec* find_operation(sailfin_kind kind) {
  const auto found = std::ranges::find(all_operations(), kind, &OperationSpec::kind);
  return found == all_operations().end() ? nullptr : *found;
}

}  // namespace sailfin::impl
