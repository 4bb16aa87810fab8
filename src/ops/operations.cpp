#include "ops/operations.hpp"

#include <algorithm>
#include <array>

#include "ops/batch_norm.hpp"
#include "ops/concatenation.hpp"
#include "ops/convolution.hpp"
#include "ops/dropout.hpp"
#include "ops/fractional_pooling.hpp"
#include "ops/matmul.hpp"
#include "ops/norm.hpp"
#include "ops/padding.hpp"
#include "ops/pointwise.hpp"
#include "ops/pooling.hpp"
#include "ops/reduction.hpp"
#include "ops/reshape.hpp"
#include "ops/resize.hpp"
#include "ops/softmax.hpp"
#include "ops/unpooling.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl {
namespace {

using enum Layouts;

template <class Checked, auto Member = &Checked::decompose>
void lower(const Operation& operation, Lowering& lowering) {
  (static_cast<const Checked&>(operation).*Member)(lowering);
}

constexpr std::nullptr_t anchor = nullptr;
constexpr std::nullptr_t none = nullptr;
constexpr bool prologue = true;

// clang-format off
constexpr auto table = std::to_array<OperationTraits>({
    // The operation                    The gradient of                   Layouts    Runs as
    {&pooling_forward_spec,             none,                             needs_one, anchor, prologue},
    {&pooling_backward_spec,            &pooling_forward_spec,            needs_one, anchor},
    {&fractional_pooling_forward_spec,  none,                             needs_one, anchor},
    {&fractional_pooling_backward_spec, &fractional_pooling_forward_spec, needs_one, anchor},
    {&unpooling_forward_spec,           none,                             needs_one, anchor},
    {&unpooling_backward_spec,          &unpooling_forward_spec,          needs_one, anchor},
    {&resize_forward_spec,              none,                             needs_one, anchor},
    {&resize_backward_spec,             &resize_forward_spec,             needs_one, anchor},
    {&padding_forward_spec,             none,                             needs_one, anchor},
    {&padding_backward_spec,            &padding_forward_spec,            needs_one, anchor},
    {&dropout_forward_spec,             none,                             needs_one, anchor, prologue},
    {&dropout_backward_spec,            &dropout_forward_spec,            needs_one, anchor, prologue},
    {&convolution_fprop_spec,           none,                             converts,  anchor},
    {&convolution_dgrad_spec,           &convolution_fprop_spec,          converts,  anchor},
    {&convolution_wgrad_spec,           &convolution_fprop_spec,          converts,  anchor},
    {&weight_packing_spec,              none,                             unrelated, anchor},
    {&matmul_spec,                      none,                             unrelated, anchor},
    {&pointwise_forward_spec,           none,                             keeps,     lower<Pointwise>},
    {&pointwise_backward_spec,          &pointwise_forward_spec,          keeps,     lower<Pointwise>},
    {&sum_spec,                         none,                             keeps,     lower<Reduction>},
    {&reduction_spec,                   none,                             keeps,     lower<Reduction>},
    {&concatenation_spec,               none,                             keeps,     lower<Concatenation>,
     !prologue, lower<Concatenation, &Concatenation::place_parts>},
    {&slice_spec,                       none,                             keeps,     lower<Slice>},
    {&reshape_spec,                     none,                             unrelated, lower<Reshape>},
    {&permutation_spec,                 none,                             unrelated, lower<Permutation>},
    {&batch_norm_forward_spec,          none,                             keeps,     lower<BatchNorm>},
    {&batch_norm_backward_spec,         &batch_norm_forward_spec,         keeps,     lower<BatchNorm>},
    {&norm_forward_spec,                none,                             keeps,     lower<Norm>},
    {&norm_backward_spec,               &norm_forward_spec,               keeps,     lower<Norm>},
    {&softmax_forward_spec,             none,                             keeps,     lower<Softmax>},
    {&softmax_backward_spec,            &softmax_forward_spec,            keeps,     lower<Softmax>},
});
// clang-format on

}  // namespace

std::span<const OperationTraits> all_operations() { return table; }

const OperationTraits* find_operation(sailfin_kind kind) {
  const auto* found =
      std::ranges::find(table, kind, [](const auto& row) { return row.spec->kind; });
  return found == table.end() ? nullptr : found;
}

}  // namespace sailfin::impl
