#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "core/inline_vector.hpp"
#include "core/integers.hpp"
#include "core/limits.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl {

inline constexpr int64_t default_alignment = 16;

using Dims = InlineVector<int64_t, max_rank>;
using Axes = InlineVector<std::size_t, max_rank>;

/// Element offsets from a tensor's pointer: the lowest, and one past the highest.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Axes are in logical order (N, C, spatial) whatever the layout. Strides may be zero or negative.
struct Tensor {
  int64_t uid = 0;
  std::string name{};
  DType type = DType::f32;
  Dims extents{};
  Dims strides{};
  int64_t alignment = default_alignment;
  bool on_host = false;
  bool inferred = false;  ///< Only named so far: the operation that writes it supplies the rest.
  OpaqueLayout opaque{};  ///< If set, the strides mean nothing.

  bool operator==(const Tensor&) const = default;

  /// Rejects negative extents, a bad alignment, and sizes that overflow.
  void check() const;

  [[nodiscard]] std::size_t rank() const { return extents.size(); }
  [[nodiscard]] int64_t elements() const;
  [[nodiscard]] Reach reach() const;

  /// Whether two elements may share an address.
  [[nodiscard]] bool may_overlap_itself() const;

  /// Whether equal indices have equal offsets in both.
  [[nodiscard]] bool has_layout_of(const Tensor& other) const;

  /// Packed in the order N, C, spatial. The stride of an axis of extent 1 never matters.
  [[nodiscard]] bool is_channels_first() const;
  /// Packed in the order N, spatial, C.
  [[nodiscard]] bool is_channels_last() const;

  /// Packed strides for `new_extents`, with the axes nested as this tensor's are.
  [[nodiscard]] Dims strides_like(const Dims& new_extents) const;

  /// Such as `tensor 3 "image" (f32 [1, 3, 8, 8])`.
  [[nodiscard]] std::string describe() const;
};

/// As NumPy would see it beside a tensor of that rank: axes of extent 1 lead, and have stride 0.
Tensor broadcast(Tensor tensor, std::size_t rank);
/// Nothing if they do not broadcast.
std::optional<Dims> common_extents(const Tensor& a, const Tensor& b);

Dims row_major_strides(const Dims& extents);
Dims channels_last_strides(const Dims& extents);

}  // namespace sailfin::impl
