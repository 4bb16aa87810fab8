#include "array.hpp"

#include <cmath>
#include <cstring>

#include "ort.hpp"

namespace sailfin::onnx {
namespace {

/// Calls use(a zero of that type).
void with_type(DType type, const auto& use) {
  switch (type) {
    case DType::f16:
      return use(Ort::Float16_t{});
    case DType::bf16:
      return use(Ort::BFloat16_t{});
    case DType::f32:
      return use(float{});
    case DType::f64:
      return use(double{});
    case DType::i8:
      return use(std::int8_t{});
    case DType::u8:
      return use(std::uint8_t{});
    case DType::i32:
      return use(std::int32_t{});
    case DType::i64:
      return use(std::int64_t{});
  }
}

/// An integer is cut toward zero, and wraps.
template <class T>
T element_from(Number value) {
  if constexpr (std::is_class_v<T>) {
    return T{static_cast<float>(value)};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(std::abs(value) < 0x1p127L ? static_cast<__int128_t>(value) : INT64_MIN);
  } else {
    return static_cast<T>(value);
  }
}

/// The values at those strides.
Array strided(const Array& from, const Dims& shape, const Dims& strides) {
  Array to{shape, std::vector<Number>(count_of(shape))};
  for (std::int64_t i = 0; i < std::ssize(to.values); ++i) {
    std::int64_t offset = 0;
    for (std::int64_t axis = std::ssize(shape), rest = i; axis-- > 0; rest /= shape[axis])
      offset += rest % shape[axis] * strides[axis];
    to.values[i] = from.values[offset];
  }
  return to;
}

}  // namespace

Array Array::from(DType type, Dims shape, std::string_view bytes) {
  Array array{std::move(shape)};
  with_type(type, [&]<class T>(T element) {
    for (; !bytes.empty(); bytes.remove_prefix(sizeof element)) {
      std::memcpy(static_cast<void*>(&element), bytes.data(), sizeof element);
      array.values.push_back(
          static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(element));
    }
  });
  return array;
}

std::string Array::bytes(DType type) const {
  std::string all;
  with_type(type, [&]<class T>(T element) {
    for (const Number value : values) {
      element = element_from<T>(value);
      all.append(reinterpret_cast<const char*>(&element), sizeof element);
    }
  });
  return all;
}

Dims Array::integers() const {
  Dims all(values.size());
  std::ranges::transform(values, all.begin(), element_from<std::int64_t>);
  return all;
}

Array Array::taken(std::size_t axis, const Dims& places) const {
  const Dims parts = around(shape, axis);
  Array to{shape};
  to.shape[axis] = std::ssize(places);
  for (std::int64_t outer = 0; outer < parts[0]; ++outer) {
    for (const std::int64_t place : places) {
      const auto first = values.begin() + (outer * parts[1] + place) * parts[2];
      to.values.insert(to.values.end(), first, first + parts[2]);
    }
  }
  return to;
}

Array Array::permuted(const Dims& axes) const {
  Dims to;
  Dims strides;
  for (const std::int64_t axis : axes) {
    to.push_back(shape[axis]);
    strides.push_back(around(shape, axis)[2]);
  }
  return strided(*this, to, strides);
}

Array Array::expanded(const Dims& to) const {
  Dims strides(to.size() - shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(shape[axis] == 1 ? 0 : around(shape, axis)[2]);
  return strided(*this, to, strides);
}

Dims broadcast(Dims shape, const Dims& other) {
  const Dims given = shape;
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  std::transform(other.rbegin(), other.rend(), shape.rbegin(), shape.rbegin(),
                 [&](std::int64_t theirs, std::int64_t own) {
                   if (theirs < 0 || (own != theirs && own != 1 && theirs != 1))
                     reject("shapes {} and {} do not broadcast", given, other);
                   return own == 1 ? theirs : own;
                 });
  return shape;
}

}  // namespace sailfin::onnx
