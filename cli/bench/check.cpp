#include "bench/check.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "engines/elements.hpp"

namespace sailfin::cli {
namespace {

constexpr std::size_t pattern_elements = 262'139;
constexpr std::int64_t least_samples = 4096;
constexpr std::int64_t least_planes = 3;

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
  static std::mutex mutex;
  static std::map<DType, Bytes> patterns;
  const std::scoped_lock lock{mutex};
  Bytes& pattern = patterns[type];
  if (pattern.empty()) pattern = make_pattern(type);
  return pattern;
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
  const auto size = static_cast<std::size_t>(size_of(type));
  Bytes values(static_cast<std::size_t>(runs.elements()) * size);
  std::byte* next = values.data();
  for (const std::int64_t start : runs.starts) {
    for (std::int64_t i = 0; i < runs.length; ++i, next += size) {
      const std::size_t index = offset / size + static_cast<std::size_t>(start + i * runs.step);
      std::memcpy(next, &(*pattern)[index % pattern_elements * size], size);
    }
  }
  return values;
}

double InputView::at(std::int64_t index) const {
  const auto first = offset / static_cast<std::size_t>(size_of(type));
  return element(type, *pattern, (first + static_cast<std::size_t>(index)) % pattern_elements);
}

double element(DType type, const Bytes& bytes, std::size_t index) {
  return impl::load(type, const_cast<std::byte*>(bytes.data()), static_cast<std::int64_t>(index));
}

void append_value(Bytes& bytes, DType type, double value) {
  const auto size = static_cast<std::size_t>(size_of(type));
  bytes.resize(bytes.size() + size);
  impl::store(type, &bytes[bytes.size() - size], 0, value);
}

double rounding_tolerance(DType type) {
  using enum DType;
  // clang-format off
  switch (type) {
    case f16:  return 0x1p-9;
    case bf16: return 0x1p-6;
    case f32:  return 1e-4;
    case f64:  return 1e-11;
    case i8: case u8: case i32: case i64: break;
  }
  // clang-format on
  return 0;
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
