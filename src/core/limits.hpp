// What a problem may ask for. docs/c-and-cpp.md states these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sailfin::impl {

inline constexpr std::size_t max_rank = 8;

// Far beyond any memory, these leave kernels and their planners room to work in 64 bits unchecked.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 40;
inline constexpr std::int64_t max_offset = std::int64_t{1} << 44;
inline constexpr std::int64_t max_convolution_extent = std::int64_t{1} << 24;

inline constexpr std::size_t max_name_bytes = 4096;
inline constexpr std::size_t max_operations = 100'000;
inline constexpr std::size_t max_tensors = 16 * max_operations;
inline constexpr std::size_t max_json_bytes = std::size_t{256} << 20U;
inline constexpr std::size_t max_json_nesting = 16;

}  // namespace sailfin::impl
