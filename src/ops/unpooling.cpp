#include "ops/unpooling.hpp"

#include <array>
#include <functional>
#include <numeric>
#include <utility>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

// Backward has only the first three.
constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_UNPOOLING_INDEX_KIND, "index_kind", ValueForm::choice, index_kind_names},
    {SAILFIN_UNPOOLING_SKIP_BAD_INDICES, "skip_bad_indices", ValueForm::flag},
    {SAILFIN_WINDOW_EXTENTS, "window", ValueForm::dims},
    {SAILFIN_WINDOW_STRIDES, "stride", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_BEFORE, "pad", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_AFTER, "pad_after", ValueForm::dims},
    {SAILFIN_UNPOOLING_OUTPUT_EXTENTS, "output", ValueForm::dims},
});

// In the order of Unpooling::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_UNPOOLING_X, "x", input, image},
    {SAILFIN_UNPOOLING_INDICES, "indices", input, indices},
    {SAILFIN_UNPOOLING_Y, "y", output, image},
    {SAILFIN_UNPOOLING_DY, "dy", absent, image},
    {SAILFIN_UNPOOLING_DX, "dx", absent, image},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_UNPOOLING_X, "x", absent, image},
    {SAILFIN_UNPOOLING_INDICES, "indices", input, indices},
    {SAILFIN_UNPOOLING_Y, "y", absent, image},
    {SAILFIN_UNPOOLING_DY, "dy", input, image},
    {SAILFIN_UNPOOLING_DX, "dx", output, image},
});

bool spans_tensor(const Attributes& attributes) {
  if (!attributes.has(SAILFIN_UNPOOLING_INDEX_KIND)) return false;
  const auto kind = attributes.choice<IndexKind>(SAILFIN_UNPOOLING_INDEX_KIND);
  if (kind != IndexKind::pytorch && kind != IndexKind::onnx) {
    fail(Status::not_supported, "index_kind is {}; expected pytorch or onnx",
         index_kind_names.at(static_cast<std::size_t>(kind)));
  }
  return kind == IndexKind::onnx;
}

}  // namespace

constexpr OperationSpec unpooling_forward_spec{SAILFIN_UNPOOLING_FORWARD, "unpooling_forward",
                                               forward_ports, attribute_table, check_as<Unpooling>};
constexpr OperationSpec unpooling_backward_spec{SAILFIN_UNPOOLING_BACKWARD, "unpooling_backward",
                                                backward_ports, std::span{attribute_table}.first(3),
                                                check_as<Unpooling>};

int64_t plane_elements(const Tensor& tensor) {
  return std::reduce(tensor.extents.begin() + 2, tensor.extents.end(), int64_t{1},
                     std::multiplies{});
}

PlaneAxes merged_plane_axes(const Tensor& tensor) {
  PlaneAxes axes{PlaneAxis{}};
  for (std::size_t i = tensor.rank(); i-- > 2;) {
    const PlaneAxis axis{tensor.extents[i], tensor.strides[i]};
    PlaneAxis& inner = axes.back();
    if (inner.extent == 1) {
      inner = axis;
    } else if (axis.extent == 1 || axis.stride == inner.stride * inner.extent) {
      inner.extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Unpooling::Unpooling(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      indices_span_tensor{spans_tensor(attributes())},
      skips_bad_indices{attributes().flag(SAILFIN_UNPOOLING_SKIP_BAD_INDICES)} {
  const Tensor& input = tensor(is_backward() ? dy : x);
  check_planes(input, is_backward() ? "dy" : "x");
  check_floating(input, is_backward() ? "dy" : "x");
  if (!is_backward()) {
    expect(indices, DType::i64, input.extents, input);
    expect(y, input.type, unpooled_extents(), input);
    return;
  }
  const Dims& extents = tensor(indices).extents;
  if (extents.size() != input.rank() || extents[0] != input.extents[0] ||
      extents[1] != input.extents[1]) {
    reject("indices has extents {}; expected the rank, batch and channels of dy's {}",
           list_text(extents), list_text(input.extents));
  }
  check_planes(tensor(indices), "indices");
  expect(indices, DType::i64, extents, input);
  expect(dx, input.type, extents, input);
}

Dims Unpooling::unpooled_extents() const {
  const std::size_t rank = pooled().rank() - 2;
  const auto list = [&](sailfin_attribute id, const char* name, int64_t least) {
    return optional_list(attributes(), id, name, rank, least);
  };
  const Dims* output = list(SAILFIN_UNPOOLING_OUTPUT_EXTENTS, "output", 1);
  const Dims* window = list(SAILFIN_WINDOW_EXTENTS, "window", 1);
  if ((output == nullptr) == (window == nullptr)) reject("set exactly one of window and output");
  Dims extents{pooled().extents[0], pooled().extents[1]};
  if (output != nullptr) {
    forbid({SAILFIN_WINDOW_STRIDES, SAILFIN_WINDOW_PADS_BEFORE, SAILFIN_WINDOW_PADS_AFTER},
           "unpooling to given extents");
    for (const int64_t extent : *output) extents.push_back(extent);
    return extents;
  }
  const Dims* strides = list(SAILFIN_WINDOW_STRIDES, "stride", 1);
  const Dims* before = list(SAILFIN_WINDOW_PADS_BEFORE, "pad", 0);
  const Dims* after = list(SAILFIN_WINDOW_PADS_AFTER, "pad_after", 0);
  for (std::size_t i = 0; i < rank; ++i) {
    constexpr const char* what = "the output's extent";
    const int64_t stride = (strides != nullptr ? *strides : *window)[i];
    const int64_t pad = before != nullptr ? (*before)[i] : 0;
    const int64_t pads = checked_add(pad, after != nullptr ? (*after)[i] : pad, what);
    const int64_t padded = checked_add(checked_multiply(pooled().extents[2 + i] - 1, stride, what),
                                       (*window)[i], what);
    if (padded <= pads) {
      reject("spatial axis {} has no output: the windows span {}, and the pads take {}", i, padded,
             pads);
    }
    extents.push_back(padded - pads);
  }
  return extents;
}

int64_t Unpooling::index_limit() const {
  return indices_span_tensor ? unpooled().elements() : plane_elements(unpooled());
}

void Unpooling::reject_index(int64_t number, int64_t index) const {
  Dims place = pooled().extents;
  for (std::size_t axis = place.size(); axis-- > 0;) {
    place[axis] = std::exchange(number, number / place[axis]) % pooled().extents[axis];
  }
  reject("{}: indices{} is {}, which is out of range: {} of {} has {} elements",
         operation_label(spec(), attributes()), list_text(place), index,
         indices_span_tensor ? "the whole" : "a plane", is_backward() ? "dy" : "y", index_limit());
}

}  // namespace sailfin::impl
