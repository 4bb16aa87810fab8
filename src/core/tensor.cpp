#include "core/tensor.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

namespace sailfin::impl {
namespace {

/// Axes from the outermost in memory to the innermost.
using AxisOrder = Axes;

AxisOrder logical_order(std::size_t rank) {
  AxisOrder order;
  for (std::size_t axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

AxisOrder memory_order(const Tensor& tensor) {
  AxisOrder order = logical_order(tensor.rank());
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair{-std::abs(tensor.strides[a]), a} < std::pair{-std::abs(tensor.strides[b]), b};
  });
  return order;
}

AxisOrder channels_last_order(std::size_t rank) {
  AxisOrder order = logical_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims packed_strides(const Dims& extents, const AxisOrder& order) {
  Dims strides = extents;
  int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = checked_multiply(stride, std::max<int64_t>(extents[order[i]], 1), "the element count");
  }
  return strides;
}

bool is_packed(const Tensor& tensor, const AxisOrder& order) {
  const Dims packed = packed_strides(tensor.extents, order);
  return std::all_of(order.begin(), order.end(), [&](std::size_t axis) {
    return tensor.extents[axis] <= 1 || tensor.strides[axis] == packed[axis];
  });
}

}  // namespace

Tensor broadcast(Tensor tensor, std::size_t rank) {
  Dims extents;
  Dims strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool exists = axis + tensor.rank() >= rank;
    extents.push_back(exists ? tensor.extents[axis + tensor.rank() - rank] : 1);
    strides.push_back(extents.back() == 1 ? 0 : tensor.strides[axis + tensor.rank() - rank]);
  }
  tensor.extents = extents;
  tensor.strides = strides;
  return tensor;
}

std::optional<Dims> common_extents(const Tensor& a, const Tensor& b) {
  const std::size_t rank = std::max(a.rank(), b.rank());
  Dims extents = broadcast(a, rank).extents;
  const Dims others = broadcast(b, rank).extents;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 1) extents[axis] = others[axis];
    if (others[axis] != 1 && others[axis] != extents[axis]) return std::nullopt;
  }
  return extents;
}

Dims row_major_strides(const Dims& extents) {
  return packed_strides(extents, logical_order(extents.size()));
}

Dims channels_last_strides(const Dims& extents) {
  return packed_strides(extents, channels_last_order(extents.size()));
}

void Tensor::check() const {
  if (strides.size() != rank()) {
    reject("{} strides were given for {} extents", strides.size(), rank());
  }
  if (alignment < size_of(type) || !std::has_single_bit(static_cast<std::uint64_t>(alignment))) {
    reject("alignment is {}; expected a power of two, at least the {} bytes of one {}", alignment,
           size_of(type), sailfin::name(type));
  }
  int64_t packed_bytes = size_of(type);
  int64_t span = 1;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (extents[axis] < 0) reject("extents {} must not be negative", list_text(extents));
    if (strides[axis] == std::numeric_limits<int64_t>::min()) reject("a stride overflows 64 bits");
    const int64_t extent = std::max<int64_t>(extents[axis], 1);
    packed_bytes = checked_multiply(packed_bytes, extent, "the size in bytes");
    const int64_t step = checked_multiply(extent - 1, std::abs(strides[axis]), "an offset");
    span = checked_add(span, step, "an offset");
  }
  checked_multiply(span, size_of(type), "an offset in bytes");
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (const int64_t extent : extents) count *= extent;
  return count;
}

Reach Tensor::reach() const {
  if (elements() == 0) return {};
  if (opaque) return {0, ceil_div(opaque.bytes, size_of(type))};
  Reach reach{.end = 1};
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    (strides[axis] < 0 ? reach.begin : reach.end) += (extents[axis] - 1) * strides[axis];
  }
  return reach;
}

bool Tensor::may_overlap_itself() const {
  if (elements() == 0) return false;
  const AxisOrder order = memory_order(*this);
  int64_t inner_span = 1;
  for (std::size_t i = rank(); i-- > 0;) {
    const int64_t stride = std::abs(strides[order[i]]);
    if (extents[order[i]] > 1 && stride < inner_span) return true;
    inner_span += (extents[order[i]] - 1) * stride;
  }
  return false;
}

bool Tensor::has_layout_of(const Tensor& other) const {
  if (extents != other.extents) return false;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (extents[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool Tensor::is_channels_first() const { return is_packed(*this, logical_order(rank())); }

bool Tensor::is_channels_last() const { return is_packed(*this, channels_last_order(rank())); }

Dims Tensor::strides_like(const Dims& new_extents) const {
  const bool broadcasts = std::find(strides.begin(), strides.end(), 0) != strides.end();
  return broadcasts ? row_major_strides(new_extents)
                    : packed_strides(new_extents, memory_order(*this));
}

std::string Tensor::describe() const {
  std::string label = name.empty() ? text("tensor {}", uid) : text("tensor {} {:?}", uid, name);
  if (inferred) return label;
  return text("{} ({} {})", label, sailfin::name(type), list_text(extents));
}

}  // namespace sailfin::impl
