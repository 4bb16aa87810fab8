#include "support/test_tensor.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engines/elements.hpp"

// Present when the program is linked with AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sailfin::testing {
namespace {

constexpr std::size_t guard_bytes = 256;
constexpr std::byte poison{0xFF};

impl::Dims strides_of(const TensorDesc& desc) {
  return desc.strides.empty() ? impl::row_major_strides(impl::Dims{desc.extents})
                              : impl::Dims{desc.strides};
}

/// Calls visit(element) in row-major order. Tensors for a GPU have tens of millions.
template <class Visit>
void for_each_element(const TensorDesc& desc, std::byte* origin, Visit visit) {
  const impl::Dims strides = strides_of(desc);
  impl::Dims rows{desc.extents};
  const std::int64_t length = rows.empty() ? 1 : std::exchange(rows.back(), 1);
  const std::int64_t step = rows.empty() ? 0 : strides.back();
  impl::with_elements(desc.type, origin, [&](auto* elements) {
    impl::for_each_index(rows, [&](const impl::Dims& row) {
      auto* const first = elements + impl::dot(row, strides);
      for (std::int64_t i = 0; i < length; ++i) visit(first[i * step]);
    });
  });
}

std::size_t bytes_below_origin(const TensorDesc& desc) {
  const impl::Dims strides = strides_of(desc);
  std::int64_t below = 0;
  for (std::size_t axis = 0; desc.elements() > 0 && axis < strides.size(); ++axis)
    below -= (desc.extents[axis] - 1) * std::min<std::int64_t>(strides[axis], 0);
  return static_cast<std::size_t>(below * size_of(desc.type));
}

bool is_all_poison(const std::vector<std::byte>& bytes) {
  return bytes[0] == poison && std::memcmp(&bytes[0], &bytes[1], bytes.size() - 1) == 0;
}

std::size_t just_aligned(std::size_t least, std::int64_t alignment) {
  const auto step = static_cast<std::size_t>(alignment);
  return (least + 63) / 64 * 64 + step;
}

void compare(const std::vector<double>& actual, const std::vector<double>& expected,
             const auto& agrees) {
  ASSERT_EQ(actual.size(), expected.size());
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!(std::isnan(expected[i]) ? std::isnan(actual[i]) : agrees(i))) wrong.push_back(i);
  }
  if (wrong.empty()) return;
  ADD_FAILURE() << wrong.size() << " of " << actual.size() << " differ; element " << wrong[0]
                << " is " << actual[wrong[0]] << ", not " << expected[wrong[0]];
}

}  // namespace

TensorDesc random_strides(Random& random, DType type, const Dims& extents) {
  std::vector<std::size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Dims strides(extents.size());
  std::int64_t stride = between(random, 1, 2);
  for (const std::size_t axis : order) {
    strides[axis] = between(random, 0, 4) == 0 ? -stride : stride;
    stride = stride * std::max<std::int64_t>(extents[axis], 1) + between(random, 0, 1);
  }
  return {type, extents, strides, size_of(type)};
}

TestTensor::TestTensor(const Handle& handle, const TensorDesc& desc)
    : TestTensor{handle, desc, {}} {}

TestTensor::TestTensor(const Handle& handle, const TensorDesc& desc,
                       const std::vector<double>& values)
    : handle_{handle},
      desc_{desc},
      origin_{just_aligned(guard_bytes + bytes_below_origin(desc), desc.alignment)},
      begin_{origin_ - bytes_below_origin(desc)},
      buffer_{handle, begin_ + desc.bytes() + guard_bytes} {
  std::vector<std::byte> image(buffer_.bytes(), poison);
  if (std::ssize(values) > desc.elements()) throw std::out_of_range{"there are too many values"};
  for_each_element(desc_, &image[origin_], [&, next = values.begin()]<class T>(T& element) mutable {
    if (next == values.end()) return;
    const double value = *next++;
    if constexpr (std::is_class_v<T>) {
      const auto single = static_cast<float>(value);
      element = single == value ? T::narrow(single) : T::round(value);
    } else {
      impl::store(desc_.type, &element, 0, value);
    }
  });
  handle_.copy(buffer_.data(), image.data(), image.size());
  handle_.synchronize();
  fence_guards(true);
}

TestTensor::~TestTensor() { fence_guards(false); }

void* TestTensor::data() const { return static_cast<std::byte*>(buffer_.data()) + origin_; }

void TestTensor::fence_guards(bool on) const {
  const auto mark = on ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  if (mark == nullptr) return;
  const auto* base = static_cast<const std::byte*>(buffer_.data());
  mark(base, begin_);
  mark(base + begin_ + desc_.bytes(), guard_bytes);
}

std::vector<std::byte> TestTensor::download() const {
  std::vector<std::byte> image(buffer_.bytes());
  fence_guards(false);
  handle_.copy(image.data(), buffer_.data(), image.size());
  handle_.synchronize();
  fence_guards(true);
  return image;
}

bool TestTensor::untouched() const { return is_all_poison(download()); }

std::vector<double> TestTensor::values() const {
  std::vector<std::byte> image = download();
  std::vector<double> values;
  values.reserve(static_cast<std::size_t>(desc_.elements()));
  for_each_element(desc_, &image[origin_], [&]<class T>(const T& element) {
    values.push_back(static_cast<std::conditional_t<std::is_class_v<T>, float, double>>(element));
  });
  for_each_element(desc_, &image[origin_],
                   [](auto& element) { std::memset(&element, 0xFF, sizeof element); });
  EXPECT_TRUE(is_all_poison(image)) << "memory outside the tensor was written";
  return values;
}

double epsilon(DType type) {
  switch (type) {
    case DType::f16:
      return 0x1p-10;
    case DType::bf16:
      return 0x1p-7;
    case DType::f32:
      return 0x1p-23;
    case DType::f64:
      return 0x1p-52;
    default:
      return 0;
  }
}

void expect_identical(const std::vector<double>& actual, const std::vector<double>& expected) {
  compare(actual, expected, [&](std::size_t i) {
    return actual[i] == expected[i] && std::signbit(actual[i]) == std::signbit(expected[i]);
  });
}

void expect_close(const std::vector<double>& actual, const std::vector<double>& expected,
                  const std::function<double(std::size_t)>& tolerance) {
  compare(actual, expected, [&](std::size_t i) {
    if (actual[i] == expected[i]) return true;
    return std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= tolerance(i);
  });
}

}  // namespace sailfin::testing
