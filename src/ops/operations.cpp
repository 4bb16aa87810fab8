#include "ops/operations.hpp"

#include "ops/pooling.hpp"

namespace sailfin::impl {

const OperationSpec* find_operation(sailfin_kind kind) {
  for (const OperationSpec* spec : {
           &pooling_forward_spec,
           &pooling_backward_spec,
       }) {
    if (spec->kind == kind) return spec;
  }
  return nullptr;
}

}  // namespace sailfin::impl
