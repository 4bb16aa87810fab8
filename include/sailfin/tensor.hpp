#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "sailfin/descriptor.hpp"

namespace sailfin {

using Dims = std::vector<std::int64_t>;

/// A tensor's type and layout. Axes are in the order N, C, spatial, however they lie in memory.
struct TensorDesc {
  DType type = DType::f32;
  Dims extents{};
  Dims strides{};               ///< In elements; may be negative. Empty means packed row-major.
  std::int64_t alignment = 16;  ///< Of its pointer, in bytes. Less may choose a slower kernel.
  bool on_host = false;         ///< In host memory whatever the device. Few operands may be.
  OpaqueLayout opaque{};        ///< Set on packed weights, whose strides mean nothing.

  /// One number in host memory, which a run reads as it launches. Pointwise operations take it.
  static TensorDesc scalar(DType type) { return {type, {}, {}, size_of(type), true}; }

  static TensorDesc channels_first(DType type, Dims extents) {
    return TensorDesc{type}.packed(std::move(extents), [](std::size_t axis) { return axis; });
  }
  static TensorDesc channels_last(DType type, Dims extents) {
    return TensorDesc{type}.packed(std::move(extents),
                                   [](std::size_t axis) { return axis == 1 ? SIZE_MAX : axis; });
  }

  /// With no gaps, and the axes nested as this tensor's are.
  [[nodiscard]] TensorDesc packed() const {
    const bool has_order = strides.size() == extents.size() && std::ranges::count(strides, 0) == 0;
    return packed(extents, [&](std::size_t axis) {
      return has_order ? SIZE_MAX - magnitude(strides[axis]) : axis;
    });
  }

  [[nodiscard]] std::int64_t elements() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : extents) count = multiply(count, extent);
    return count;
  }

  /// From its lowest address to its highest.
  [[nodiscard]] std::size_t bytes() const {
    if (opaque) return static_cast<std::size_t>(opaque.bytes);
    auto span = static_cast<std::size_t>(elements());
    if (span != 0 && strides.size() == extents.size()) {
      span = 1;
      for (std::size_t axis = 0; axis < strides.size(); ++axis) {
        span += magnitude(multiply(extents[axis] - 1, strides[axis]));
        if (span > INT64_MAX) throw overflow();
      }
    }
    return static_cast<std::size_t>(multiply(static_cast<std::int64_t>(span), size_of(type)));
  }

  bool operator==(const TensorDesc&) const = default;

 private:
  static Error overflow() { return {Status::bad_argument, "tensor: its size overflows 64 bits"}; }

  static std::int64_t multiply(std::int64_t a, std::int64_t b) {
    std::int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) throw overflow();
    return product;
  }

  static std::size_t magnitude(std::int64_t value) {
    return value < 0 ? -static_cast<std::size_t>(value) : static_cast<std::size_t>(value);
  }

  /// The axis with the greatest depth is innermost; among equals, the last.
  template <class Depth>
  [[nodiscard]] TensorDesc packed(Dims new_extents, Depth depth) const {
    Dims steps(new_extents.size(), 1);
    for (std::size_t outer = 0; outer < steps.size(); ++outer) {
      for (std::size_t inner = 0; inner < steps.size(); ++inner) {
        if (std::pair{depth(inner), inner} <= std::pair{depth(outer), outer}) continue;
        steps[outer] = multiply(steps[outer], std::max<std::int64_t>(new_extents[inner], 1));
      }
    }
    return {type, std::move(new_extents), std::move(steps)};
  }
};

/// A tensor of one graph.
class Tensor {
 public:
  /// With no description, the operation that writes it supplies one.
  Tensor(std::int64_t uid, std::string_view name, const TensorDesc* desc)
      : uid_{uid}, descriptor_{detail::Descriptor::create(SAILFIN_TENSOR)} {
    descriptor_.set(SAILFIN_TENSOR_UID, uid);
    descriptor_.set_if_given(SAILFIN_TENSOR_NAME, name);
    if (desc != nullptr) {
      descriptor_.set(SAILFIN_TENSOR_TYPE, desc->type);
      descriptor_.set(SAILFIN_TENSOR_EXTENTS, desc->extents);
      descriptor_.set_if_given(SAILFIN_TENSOR_STRIDES, desc->strides);
      descriptor_.set(SAILFIN_TENSOR_ALIGNMENT, desc->alignment);
      descriptor_.set_if_given(SAILFIN_TENSOR_ON_HOST, desc->on_host);
      if (const OpaqueLayout& opaque = desc->opaque) {
        descriptor_.set(SAILFIN_TENSOR_OPAQUE_LAYOUT, Dims{opaque.format, opaque.bytes});
      }
    }
    descriptor_.finalize();
  }

  explicit Tensor(detail::Descriptor finalized)
      : uid_{finalized.integer(SAILFIN_TENSOR_UID)}, descriptor_{std::move(finalized)} {}

  [[nodiscard]] std::int64_t uid() const { return uid_; }

  [[nodiscard]] TensorDesc desc() const {
    const Dims opaque = descriptor_.integers(SAILFIN_TENSOR_OPAQUE_LAYOUT);
    return {descriptor_.integer<DType>(SAILFIN_TENSOR_TYPE),
            descriptor_.integers(SAILFIN_TENSOR_EXTENTS),
            descriptor_.integers(SAILFIN_TENSOR_STRIDES),
            descriptor_.integer(SAILFIN_TENSOR_ALIGNMENT),
            descriptor_.integer<bool>(SAILFIN_TENSOR_ON_HOST),
            opaque.empty() ? OpaqueLayout{} : OpaqueLayout{opaque[0], opaque[1]}};
  }

  [[nodiscard]] const detail::Descriptor& descriptor() const { return descriptor_; }

 private:
  std::int64_t uid_;
  detail::Descriptor descriptor_;
};

}  // namespace sailfin
