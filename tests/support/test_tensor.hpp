// Tensors for tests: any strides, poisoned, and fenced by guard bands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "sailfin/sailfin.hpp"

namespace sailfin::testing {

using Random = std::mt19937_64;

inline std::int64_t between(Random& random, std::int64_t least, std::int64_t most) {
  return least + static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(most - least + 1));
}

template <class T>
T pick(Random& random, const std::vector<T>& choices) {
  return choices[random() % choices.size()];
}

/// Permuted axes, gaps and reversed axes, aligned only to the element.
TensorDesc random_strides(Random& random, DType type, const Dims& extents);

/// Every byte starts as poison, which reads as NaN in each floating-point type. The pointer is
/// aligned as the description promises and no further.
class TestTensor {
 public:
  TestTensor(const Handle& handle, const TensorDesc& desc);
  TestTensor(const Handle& handle, const TensorDesc& desc, const std::vector<double>& values);
  TestTensor(const TestTensor&) = delete;
  TestTensor& operator=(const TestTensor&) = delete;
  ~TestTensor();

  [[nodiscard]] void* data() const;

  /// In row-major order. Fails the test if a guard band or a gap between elements was written.
  [[nodiscard]] std::vector<double> values() const;

  /// Whether every byte is still poison.
  [[nodiscard]] bool untouched() const;

 private:
  [[nodiscard]] std::vector<std::byte> download() const;
  void fence_guards(bool on) const;

  Handle handle_;
  TensorDesc desc_;
  std::size_t origin_;  ///< Bytes before data().
  std::size_t begin_;   ///< Bytes before the lowest element.
  Buffer buffer_;
};

/// The distance from 1 to the next value of the type.
double epsilon(DType type);

/// Equal in value and in the sign of zero; any NaN equals any other.
void expect_identical(const std::vector<double>& actual, const std::vector<double>& expected);

/// Non-finite values must match, and each of the rest be within its own tolerance.
void expect_close(const std::vector<double>& actual, const std::vector<double>& expected,
                  const std::function<double(std::size_t)>& tolerance);

}  // namespace sailfin::testing
