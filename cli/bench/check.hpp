// Random inputs that the host can read without the device, and the comparison of sampled outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "sailfin/tensor.hpp"

namespace sailfin::cli {

using Bytes = std::vector<std::byte>;

/// Every byte of an output starts as this, which makes a NaN of every float type.
inline constexpr unsigned char poison_byte = 0xFF;

/// Normal values, the same in every run. Input memory holds them over and over; their count is
/// prime, so that the repeats line up with no tensor's rows.
const Bytes& random_pattern(DType type);

/// Runs of equally spaced elements of a tensor.
struct Runs {
  std::vector<std::int64_t> starts;
  std::int64_t length = 0;
  std::int64_t step = 0;

  [[nodiscard]] std::int64_t elements() const { return std::ssize(starts) * length; }
};

/// Planes (n * C + c) of a packed tensor: the first, the last, and enough others for 4,096 values.
std::vector<std::int64_t> sample_planes(const TensorDesc& tensor);

/// The tensor is packed, with channels first or last.
Runs runs_of_planes(const TensorDesc& tensor, std::span<const std::int64_t> planes);

/// An input, as the host knows it.
struct InputView {
  DType type;
  std::size_t offset;  ///< In bytes, from the start of input memory.
  const Bytes* pattern = &random_pattern(type);

  [[nodiscard]] Bytes read(const Runs& runs) const;
  [[nodiscard]] double at(std::int64_t index) const;
};

struct Expected {
  std::string name;
  Runs runs;
  Bytes values;
  double tolerance = 0;  ///< Relative to each value's size plus the typical size.
};

double element(DType type, const Bytes& bytes, std::size_t index);

void append_value(Bytes& bytes, DType type, double value);

/// For a result that is summed in f32 or better, and rounded once.
double rounding_tolerance(DType type);

/// Describes the differences; empty if there are none.
std::string compare(DType type, const Expected& expected, const Bytes& actual);

}  // namespace sailfin::cli
