#include "ops/operations.hpp"

#include "ops/convolution.hpp"
#include "ops/dropout.hpp"
#include "ops/fractional_pooling.hpp"
#include "ops/pooling.hpp"
#include "ops/unpooling.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl {

const OperationSpec* find_operation(sailfin_kind kind) {
  for (const OperationSpec* spec : {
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
       }) {
    if (spec->kind == kind) return spec;
  }
  return nullptr;
}

}  // namespace sailfin::impl
