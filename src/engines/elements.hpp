// Tensors of any type and strides, seen as arrays of doubles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "core/half.hpp"
#include "core/tensor.hpp"

namespace sailfin::impl {

/// Calls `visit` with a pointer of the right element type.
template <class Visit>
decltype(auto) with_elements(DType type, void* data, Visit visit) {
  switch (type) {
    case DType::f16:
      return visit(static_cast<Half*>(data));
    case DType::bf16:
      return visit(static_cast<BFloat*>(data));
    case DType::f32:
      return visit(static_cast<float*>(data));
    case DType::f64:
      return visit(static_cast<double*>(data));
    case DType::i8:
      return visit(static_cast<std::int8_t*>(data));
    case DType::u8:
      return visit(static_cast<std::uint8_t*>(data));
    case DType::i32:
      return visit(static_cast<std::int32_t*>(data));
    case DType::i64:
      return visit(static_cast<std::int64_t*>(data));
  }
  __builtin_unreachable();
}

inline double load(DType type, void* data, int64_t offset) {
  return with_elements(type, data, [&]<class T>(T* elements) {
    if constexpr (std::is_class_v<T>) {
      return double{static_cast<float>(elements[offset])};
    } else {
      return static_cast<double>(elements[offset]);
    }
  });
}

/// Rounds once. An integer type saturates, so minus infinity becomes its lowest value.
inline void store(DType type, void* data, int64_t offset, double value) {
  with_elements(type, data, [&]<class T>(T* elements) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_class_v<T>) {
      elements[offset] = T::round(value);
    } else if constexpr (std::is_integral_v<T>) {
      const bool above = value >= static_cast<double>(Limits::max());
      elements[offset] =
          above ? Limits::max() : static_cast<T>(std::max<double>(value, Limits::lowest()));
    } else {
      elements[offset] = static_cast<T>(value);
    }
  });
}

inline int64_t dot(std::span<const int64_t> index, std::span<const int64_t> steps) {
  int64_t sum = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) sum += index[axis] * steps[axis];
  return sum;
}

class Elements {
 public:
  Elements(const Tensor& tensor, void* data) : tensor_{&tensor}, data_{data} {}

  double operator[](const Dims& index) const {
    return load(tensor_->type, data_, dot(index, tensor_->strides));
  }
  void set(const Dims& index, double value) const {
    store(tensor_->type, data_, dot(index, tensor_->strides), value);
  }

 private:
  const Tensor* tensor_;
  void* data_;
};

/// Visits every index below `extents` in row-major order.
template <class Visit>
void for_each_index(const Dims& extents, Visit visit) {
  if (std::find(extents.begin(), extents.end(), 0) != extents.end()) return;
  Dims index = extents;
  std::fill(index.begin(), index.end(), 0);
  for (;;) {
    visit(std::as_const(index));
    std::size_t axis = extents.size();
    while (axis > 0 && ++index[axis - 1] == extents[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}

}  // namespace sailfin::impl
