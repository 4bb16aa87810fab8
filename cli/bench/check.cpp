#include "bench/check.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <random>
#include <set>

namespace sailfin::cli {
namespace {

constexpr std::size_t pattern_elements = 262'139;
constexpr std::int64_t least_samples = 4096;
constexpr std::int64_t least_planes = 3;

template <class T>
T load(const Bytes& bytes, std::size_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

template <class T>
void append(Bytes& bytes, T value) {
  const auto raw = std::as_bytes(std::span{&value, 1});
  bytes.insert(bytes.end(), raw.begin(), raw.end());
}

double from_f16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double value = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) value = fraction == 0 ? HUGE_VAL : std::nan("");
  return bits >> 15 != 0 ? -value : value;
}

/// Truncates, which is as random as rounding. The value is within f16's range.
std::uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF));
}

Bytes make_pattern(DType type) {
  std::mt19937_64 random;  // NOLINT(cert-msc*): every run sees the same data
  std::normal_distribution<double> normal;
  Bytes bytes;
  for (std::size_t i = 0; i < pattern_elements; ++i) append_value(bytes, type, normal(random));
  return bytes;
}

double root_mean_square(DType type, const Bytes& values, std::size_t count) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (const double value = element(type, values, i); std::isfinite(value)) sum += value * value;
  }
  return std::sqrt(sum / static_cast<double>(count));
}

}  // namespace

const Bytes& random_pattern(DType type) {
  static std::array<std::once_flag, 4> made;
  static std::array<Bytes, 4> patterns;
  const auto index = static_cast<std::size_t>(type);
  std::call_once(made.at(index), [&] { patterns.at(index) = make_pattern(type); });
  return patterns.at(index);
}

std::vector<std::int64_t> sample_planes(const TensorDesc& tensor) {
  const std::int64_t planes = tensor.extents[0] * tensor.extents[1];
  const std::int64_t size = tensor.elements() / planes;
  const std::int64_t wanted = std::max(least_planes, (least_samples + size - 1) / size);
  std::mt19937_64 random;  // NOLINT(cert-msc*): every run checks the same planes
  std::uniform_int_distribution<std::int64_t> any{0, planes - 1};
  std::set<std::int64_t> chosen{0, planes - 1};
  while (std::ssize(chosen) < std::min(wanted, planes)) chosen.insert(any(random));
  return {chosen.begin(), chosen.end()};
}

Runs runs_of_planes(const TensorDesc& tensor, std::span<const std::int64_t> planes) {
  const std::int64_t channels = tensor.extents[1];
  Runs runs{{}, tensor.elements() / tensor.extents[0] / channels, tensor.strides.back()};
  for (const std::int64_t plane : planes) {
    runs.starts.push_back(plane / channels * tensor.strides[0] +
                          plane % channels * tensor.strides[1]);
  }
  return runs;
}

Bytes InputView::read(const Runs& runs) const {
  const Bytes& pattern = random_pattern(type);
  const auto size = static_cast<std::size_t>(size_of(type));
  Bytes values(static_cast<std::size_t>(runs.elements()) * size);
  std::byte* next = values.data();
  for (const std::int64_t start : runs.starts) {
    for (std::int64_t i = 0; i < runs.length; ++i, next += size) {
      const std::size_t index = offset / size + static_cast<std::size_t>(start + i * runs.step);
      std::memcpy(next, &pattern[index % pattern_elements * size], size);
    }
  }
  return values;
}

double InputView::at(std::int64_t index) const {
  const auto first = offset / static_cast<std::size_t>(size_of(type));
  return element(type, random_pattern(type),
                 (first + static_cast<std::size_t>(index)) % pattern_elements);
}

double element(DType type, const Bytes& bytes, std::size_t index) {
  switch (type) {
    case DType::f16:
      return from_f16(load<std::uint16_t>(bytes, index));
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(bytes, index)} << 16);
    case DType::f32:
      return load<float>(bytes, index);
    case DType::i8:
      return load<std::int8_t>(bytes, index);
    case DType::u8:
      return load<std::uint8_t>(bytes, index);
    case DType::i32:
      return load<std::int32_t>(bytes, index);
    case DType::i64:
      return static_cast<double>(load<std::int64_t>(bytes, index));
    default:
      return load<double>(bytes, index);
  }
}

void append_value(Bytes& bytes, DType type, double value) {
  const auto single = static_cast<float>(value);
  if (type == DType::f16) append(bytes, to_f16(single));
  if (type == DType::bf16) append<std::uint16_t>(bytes, std::bit_cast<std::uint32_t>(single) >> 16);
  if (type == DType::f32) append(bytes, single);
  if (type == DType::f64) append(bytes, value);
  if (size_of(type) == 1) append(bytes, static_cast<std::uint8_t>(value));
  if (type == DType::i32) append(bytes, static_cast<std::int32_t>(value));
  if (type == DType::i64) append(bytes, static_cast<std::int64_t>(value));
}

double rounding_tolerance(DType type) {
  return std::array{0x1p-9, 0x1p-6, 1e-4, 1e-11}.at(static_cast<std::size_t>(type));
}

std::string compare(DType type, const Expected& expected, const Bytes& actual) {
  if (actual == expected.values) return {};
  const auto count = static_cast<std::size_t>(expected.runs.elements());
  const double typical = root_mean_square(type, expected.values, count);
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double want = element(type, expected.values, i);
    const double got = element(type, actual, i);
    const double allowed = expected.tolerance * (std::abs(want) + typical);
    if (got == want || (std::isfinite(want) && std::abs(got - want) <= allowed)) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong == 0) return {};
  const auto length = static_cast<std::size_t>(expected.runs.length);
  const auto position = static_cast<std::int64_t>(first % length);
  return fmt::format(
      "{} of {} sampled values of {} differ from the reference; element {} (position {} of its "
      "plane) is {:.9g}, not {:.9g}",
      wrong, count, expected.name,
      expected.runs.starts[first / length] + position * expected.runs.step, position,
      element(type, actual, first), element(type, expected.values, first));
}

}  // namespace sailfin::cli
