#include "engines/cpu/matrix/moves.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/matrix/moves.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using matrix::line_bytes;
using matrix::Lines;
using matrix::Stride;

constexpr hn::ScalableTag<std::uint8_t> bytes_tag;
constexpr hn::ScalableTag<std::uint32_t> quads_tag;
constexpr hn::ScalableTag<float> floats_tag;
constexpr int64_t vector_bytes = lanes<std::uint8_t>;

template <class T>
HWY_INLINE const T* as(const std::byte* at) {
  return reinterpret_cast<const T*>(at);
}
template <class T>
HWY_INLINE T* as(std::byte* at) {
  return reinterpret_cast<T*>(at);
}

void copy_pixels(const std::byte* from, int64_t step, int64_t pixels, int64_t bytes,
                 std::uint8_t flip, Lines<std::byte> to) {
  const auto flips = hn::Set(bytes_tag, flip);
  const int64_t whole = bytes / line_bytes;
  const int64_t rest = bytes % line_bytes;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const auto* in = as<std::uint8_t>(from + pixel * step);
    auto* out = as<std::uint8_t>(to.at(pixel));
    for (int64_t chunk = 0; chunk < whole; ++chunk, in += line_bytes, out += to.chunk_pitch) {
      for (int64_t at = 0; at < line_bytes; at += vector_bytes)
        hn::Store(hn::Xor(hn::LoadU(bytes_tag, in + at), flips), bytes_tag, out + at);
    }
    for (int64_t at = 0; rest > 0 && at < line_bytes; at += vector_bytes) {
      const auto some = load_lanes(bytes_tag, in + std::min(at, rest),
                                   std::clamp<int64_t>(rest - at, 0, vector_bytes));
      hn::Store(hn::Xor(some, flips), bytes_tag, out + at);
    }
  }
}

void fill_pixels(std::uint8_t value, int64_t pixels, int64_t chunks, Lines<std::byte> to) {
  const auto values = hn::Set(bytes_tag, value);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t at = 0; at < line_bytes; at += vector_bytes)
        hn::Store(values, bytes_tag, as<std::uint8_t>(to.at(pixel, chunk) + at));
    }
  }
}

template <std::size_t Bytes>
void copy_elements(const std::byte* from, std::byte* to, Stride outer, Stride inner) {
  if (inner.count < outer.count) std::swap(outer, inner);
  for (int64_t i = 0; i < outer.count; ++i, from += outer.from, to += outer.to) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.count; ++j)
      std::memcpy(to + j * inner.to, from + j * inner.from, Bytes);
  }
}

#if HWY_TARGET != HWY_SCALAR

/// A vector's blocks of 16 bytes, from every `Side`th row from `row` on.
template <int64_t Side, class D, class Load>
HWY_INLINE hn::Vec<D> gather_blocks(D d, int64_t row, const Load& load) {
  constexpr auto blocks = static_cast<int64_t>(hn::MaxLanes(D{}) / 16);
  if constexpr (blocks == 1) {
    return load(row);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, gather_blocks<Side>(half, row + blocks / 2 * Side, load),
                       gather_blocks<Side>(half, row, load));
  }
}

/// Up to a vector of rows, and 16 bytes of each.
template <class T, bool IsWhole>
HWY_INLINE void transpose_part(const std::byte* from, std::byte* to, Stride rows, Stride columns) {
  constexpr hn::ScalableTag<T> d;
  constexpr hn::Full128<std::uint8_t> block;
  constexpr int64_t size = sizeof(T);
  constexpr int64_t side = 16 / size;
  const auto load = [&](int64_t row) HWY_ATTR {
    if (IsWhole) return hn::LoadU(block, as<std::uint8_t>(from + row * rows.from));
    return load_lanes(block, as<std::uint8_t>(from + std::min(row, rows.count - 1) * rows.from),
                      columns.count * size);
  };
  hn::Vec<hn::ScalableTag<T>> vectors[side];
#pragma GCC unroll 8
  for (int64_t i = 0; i < side; ++i)
    vectors[i] = hn::BitCast(d, gather_blocks<side>(bytes_tag, i, load));
#pragma GCC unroll 3
  for (int64_t round = 1; round < side; round *= 2) {
    hn::Vec<hn::ScalableTag<T>> mixed[side];
#pragma GCC unroll 4
    for (int64_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, vectors[i], vectors[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, vectors[i], vectors[i + side / 2]);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < side; ++i) vectors[i] = mixed[i];
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < side; ++i) {
    if (IsWhole) {
      hn::StoreU(hn::BitCast(bytes_tag, vectors[i]), bytes_tag,
                 as<std::uint8_t>(to + i * columns.to));
    } else if (i < columns.count) {
      store_lanes(bytes_tag, hn::BitCast(bytes_tag, vectors[i]),
                  as<std::uint8_t>(to + i * columns.to), rows.count * size);
    }
  }
}

/// The last part along each axis overlaps the one before it, if there is one.
template <class T, bool IsWhole>
HWY_NOINLINE void transpose(const std::byte* from, std::byte* to, Stride rows, Stride columns) {
  constexpr int64_t size = sizeof(T);
  const Stride some_rows{IsWhole ? lanes<T> : std::min(rows.count, lanes<T>), rows.from, size};
  const Stride some_columns{IsWhole ? 16 / size : std::min(columns.count, 16 / size), size,
                            columns.to};
  for (int64_t i = 0; i < rows.count; i += some_rows.count) {
    const int64_t row = std::min(i, rows.count - some_rows.count);
    for (int64_t j = 0; j < columns.count; j += some_columns.count) {
      const int64_t column = std::min(j, columns.count - some_columns.count);
      transpose_part<T, IsWhole>(from + row * rows.from + column * size,
                                 to + column * columns.to + row * size, some_rows, some_columns);
    }
  }
}

#endif

template <class T>
void copy_as(const std::byte* from, std::byte* to, Stride outer, Stride inner) {
  constexpr int64_t size = sizeof(T);
  if (outer.from == size) std::swap(outer, inner);
  if (inner.from == size && inner.to == size && inner.count * size >= 16) {
    for (int64_t i = 0; i < outer.count; ++i) {
      std::memcpy(to + i * outer.to, from + i * outer.from,
                  static_cast<std::size_t>(inner.count * size));
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (size > 1) {
    if (inner.from == size && outer.to == size && std::min(outer.count, inner.count) >= 4) {
      const bool is_whole = outer.count >= lanes<T> && inner.count * size >= 16;
      return (is_whole ? transpose<T, true> : transpose<T, false>)(from, to, outer, inner);
    }
  }
#endif
  copy_elements<sizeof(T)>(from, to, outer, inner);
}

void copy(int64_t element_bytes, const void* from, void* to, Stride outer, Stride inner) {
  (element_bytes == 1   ? copy_as<std::uint8_t>
   : element_bytes == 2 ? copy_as<std::uint16_t>
                        : copy_as<std::uint32_t>)(static_cast<const std::byte*>(from),
                                                  static_cast<std::byte*>(to), outer, inner);
}

void pair(const std::byte* from, int64_t distance, int64_t step, int64_t count, std::byte* to,
          int64_t gap) {
  constexpr hn::Rebind<std::uint16_t, decltype(quads_tag)> halves;
  for (int64_t line = 0; line < count; ++line, from += step, to += line_bytes) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < matrix::block_side; i += lanes<std::uint32_t>) {
      const auto wide = [&](const std::byte* at) HWY_ATTR {
        return hn::PromoteTo(quads_tag, hn::LoadU(halves, as<std::uint16_t>(at) + i));
      };
      hn::Store(hn::Or(wide(from), hn::ShiftLeft<16>(wide(from + distance))), quads_tag,
                as<std::uint32_t>(to + i / matrix::tile_side * gap) + i % matrix::tile_side);
    }
  }
}

void pair_widened(const std::byte* from, int64_t count, std::byte* to) {
  for (int64_t line = 0; line < count; ++line, from += 2 * line_bytes, to += line_bytes) {
    for (int64_t i = 0; i < matrix::tile_side; i += lanes<std::uint32_t>) {
      const auto first = hn::LoadU(quads_tag, as<std::uint32_t>(from) + i);
      const auto second = hn::LoadU(quads_tag, as<std::uint32_t>(from + line_bytes) + i);
      hn::Store(hn::Or(hn::ShiftRight<16>(first), second), quads_tag, as<std::uint32_t>(to) + i);
    }
  }
}

void to_floats(float* sums, int64_t count) {
  constexpr hn::RebindToSigned<decltype(floats_tag)> integers;
  for (int64_t i = 0; i < count; i += lanes<float>) {
    hn::Store(hn::ConvertTo(floats_tag, hn::BitCast(integers, hn::Load(floats_tag, sums + i))),
              floats_tag, sums + i);
  }
}

void add(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += lanes<float>)
    hn::Store(hn::Load(floats_tag, to + i) + hn::Load(floats_tag, from + i), floats_tag, to + i);
}

bool has_nan(const float* sums, int64_t step, int64_t rows, int64_t columns) {
  auto are_numbers = hn::FirstN(floats_tag, lanes<float>);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += lanes<float>) {
      const auto values = hn::Load(floats_tag, sums + row * step + i);
      are_numbers = hn::And(are_numbers, hn::Eq(values, values));
    }
  }
  return !hn::AllTrue(floats_tag, are_numbers);
}

constexpr matrix::Moves all_moves{copy_pixels,  fill_pixels, copy, pair,
                                  pair_widened, to_floats,   add,  has_nan};

}  // namespace

const matrix::Moves* matrix_moves() { return &all_moves; }

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(matrix_moves);

const matrix::Moves& matrix::moves() { return *HWY_DYNAMIC_DISPATCH(matrix_moves)(); }

}  // namespace sailfin::impl::cpu
#endif
