// Loads and stores that widen 16-bit floats, round them back, and stop at the end of a tensor.
// Like Highway's own, this header is read once for each target. A vector may have a single lane.
#if defined(SAILFIN_CPU_SIMD) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_SIMD
#undef SAILFIN_CPU_SIMD
#else
#define SAILFIN_CPU_SIMD
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/half.hpp"
#include "engines/cpu/targets.hpp"
// Only now that the targets are chosen:
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The type that arithmetic on a T is done in.
template <class T>
using Wide = std::conditional_t<std::is_class_v<T>, float, T>;

/// Every target's vectors have a fixed size.
template <class T>
inline constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>{}));

template <class T>
inline constexpr bool has_masked_loads =
    HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4);

/// The first `count` lanes, from 0 to all of them; the rest are zero, and their memory is not read.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, std::int64_t count) {
  const auto size = static_cast<std::size_t>(count);
  if constexpr (has_masked_loads<hn::TFromD<D>>) {
    return hn::MaskedLoad(hn::FirstN(d, size), d, from);
  } else if constexpr (has_masked_loads<std::uint32_t> && sizeof *from == 2 &&
                       hn::MaxLanes(D{}) > 1) {
    // Pairs, and then the last lane: a load from a copy would wait for the copy's stores.
    if (count == 0) return hn::Zero(d);
    const hn::Repartition<std::uint32_t, D> pairs;
    const auto most = load_lanes(pairs, reinterpret_cast<const std::uint32_t*>(from), count / 2);
    const auto is_last = hn::AndNot(hn::FirstN(d, size - 1), hn::FirstN(d, size));
    return hn::Or(hn::BitCast(d, most), hn::IfThenElseZero(is_last, hn::Set(d, from[count - 1])));
  } else {
    hn::TFromD<D> copy[hn::MaxLanes(D{})] = {};
    std::memcpy(copy, from, size * sizeof *from);
    return hn::LoadU(d, copy);
  }
}

template <class D>
HWY_INLINE void store_lanes(D d, hn::Vec<D> values, hn::TFromD<D>* to, std::int64_t count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(values, hn::FirstN(d, static_cast<std::size_t>(count)), d, to);
#else
  // By halves: AVX2's masked store is slower than this on AMD's cores.
  constexpr auto all = static_cast<std::int64_t>(hn::MaxLanes(D{}));
  if (count >= all) return hn::StoreU(values, d, to);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (all > 1) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, values);
    if (count >= all / 2) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, values);
      to += all / 2;
      count -= all / 2;
    }
    if constexpr (all > 2) store_lanes(half, rest, to, count);
  }
#endif
#endif
}

/// The bits of as many 16-bit floats as D has lanes.
template <class D>
using Bits16 = hn::Rebind<std::uint16_t, D>;

template <class T, class D>
HWY_INLINE hn::Vec<D> widen(D d, hn::Vec<Bits16<D>> bits) {
  const hn::RebindToUnsigned<D> du;
  if constexpr (std::is_same_v<T, BFloat>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(du, bits)));
  } else {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
    // Highway's portable conversions lose NaN and infinity.
    const auto high = hn::ShiftLeft<16>(hn::PromoteTo(du, bits));
    const auto shifted = hn::ShiftRight<3>(hn::And(high, hn::Set(du, 0x7FFFFFFFU)));
    // Subnormals come from a subtraction of normal numbers, which no flush-to-zero mode touches.
    const auto normal = hn::BitCast(d, hn::Add(shifted, hn::Set(du, 112U << 23U)));
    const auto least = hn::Set(d, 0x1p-14F);
    auto value =
        hn::IfThenElse(hn::Lt(normal, least), hn::Sub(hn::Add(normal, normal), least), normal);
    value = hn::IfThenElse(hn::Lt(normal, hn::Set(d, 0x1p16F)), value,
                           hn::BitCast(d, hn::Or(shifted, hn::Set(du, 0x7F800000U))));
    return hn::CopySignToAbs(value, hn::BitCast(d, high));
#else
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>{}, bits));
#endif
  }
}

/// Rounds to nearest, ties to even. NaN stays NaN.
template <class T, class D>
HWY_INLINE hn::Vec<Bits16<D>> narrow([[maybe_unused]] D d, hn::Vec<D> values) {
  const hn::RebindToUnsigned<D> du;
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(du, values);
  if constexpr (std::is_same_v<T, BFloat>) {
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1U));
    const auto rounded = hn::IfThenElse(hn::RebindMask(du, hn::Eq(values, values)),
                                        hn::Add(hn::Add(bits, odd), hn::Set(du, 0x7FFFU)),
                                        hn::Or(bits, hn::Set(du, 0x400000U)));
    return hn::DemoteTo(Bits16<D>{}, hn::BitCast(di, hn::ShiftRight<16>(rounded)));
  } else {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
    // Adding 2^13 times the value's power of two rounds it to 11 bits, left at the sum's low end.
    const auto size = hn::Min(hn::Abs(values), hn::Set(d, 0x1p16F));
    const auto power = hn::And(hn::Max(size, hn::Set(d, 0x1p-14F)), hn::Inf(d));
    const auto big = hn::Mul(power, hn::Set(d, 0x1p13F));
    const auto steps = hn::Sub(hn::BitCast(du, hn::Add(size, big)), hn::BitCast(du, big));
    const auto exponent =
        hn::Sub(hn::ShiftRight<13>(hn::BitCast(du, power)), hn::Set(du, 113U << 10U));
    const auto code = hn::IfThenElse(hn::RebindMask(du, hn::Eq(values, values)),
                                     hn::Add(exponent, steps), hn::Set(du, 0x7E00U));
    const auto sign = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 0x8000U));
    return hn::DemoteTo(Bits16<D>{}, hn::BitCast(di, hn::Or(code, sign)));
#else
    return hn::BitCast(Bits16<D>{}, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>{}, values));
#endif
  }
}

/// Asks for the memory `ahead` elements on, which need not exist.
template <class T>
HWY_INLINE void prefetch(const T* at, std::int64_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(  // NOLINT(performance-no-int-to-ptr)
      reinterpret_cast<std::uintptr_t>(at) + static_cast<std::uintptr_t>(ahead) * sizeof(T)));
}

/// Min and Max give their second argument there, unless the first wins.
inline constexpr bool is_x86 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// These three keep a NaN, and the sign of a zero.
template <class V>
HWY_INLINE V raised(V x, V low) {
  return is_x86 ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x);
}
template <class V>
HWY_INLINE V lowered(V x, V high) {
  return is_x86 ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}
template <class V>
HWY_INLINE V clamp(V x, V low, V high) {
  return lowered(raised(x, low), high);
}

/// A whole vector, or its first `count` lanes.
template <class D, class... Count>
HWY_INLINE hn::Vec<D> load_plain(D d, const hn::TFromD<D>* from, Count... count) {
  if constexpr (sizeof...(count) == 0) {
    return hn::LoadU(d, from);
  } else {
    return load_lanes(d, from, count...);
  }
}

template <class D, class... Count>
HWY_INLINE void store_plain(D d, hn::Vec<D> values, hn::TFromD<D>* to, Count... count) {
  if constexpr (sizeof...(count) == 0) {
    hn::StoreU(values, d, to);
  } else {
    store_lanes(d, values, to, count...);
  }
}

// D's lanes are Wide<T>, or floats that hold integers exactly. Pointers need only be aligned to the
// element. With a count, only that many lanes are moved.

template <class D, class T, class... Count>
HWY_INLINE hn::Vec<D> load(D d, const T* from, Count... count) {
  if constexpr (std::is_class_v<T>) {
    return widen<T>(d, load_plain(Bits16<D>{}, &from->bits, count...));
  } else if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return load_plain(d, from, count...);
  } else {
    const auto bytes = load_plain(hn::Rebind<T, D>{}, from, count...);
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>{}, bytes));
  }
}

template <class D, class T, class... Count>
HWY_INLINE void store(D d, hn::Vec<D> values, T* to, Count... count) {
  const hn::Rebind<std::int32_t, D> di;
  if constexpr (std::is_class_v<T>) {
    store_plain(Bits16<D>{}, narrow<T>(d, values), &to->bits, count...);
  } else if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    store_plain(d, values, to, count...);
  } else if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    store(di, hn::DemoteTo(di, values), to, count...);
  } else if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    store(di, hn::ConvertTo(di, values), to, count...);
  } else if constexpr (sizeof(T) == 1) {
    const hn::Rebind<T, D> bytes;
    store_plain(bytes, hn::DemoteTo(bytes, values), to, count...);
  } else {
    constexpr auto all = static_cast<std::int64_t>(hn::MaxLanes(D{}));
    std::int32_t words[all];
    hn::StoreU(values, d, words);
    std::copy_n(words, std::min({all, std::int64_t{count}...}), to);
  }
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
