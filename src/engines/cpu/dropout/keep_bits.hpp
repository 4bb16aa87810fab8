// Which elements are kept, as bits in the order of the noise. This header is read once for each
// target.
#if defined(SAILFIN_CPU_KEEP_BITS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_KEEP_BITS
#undef SAILFIN_CPU_KEEP_BITS
#else
#define SAILFIN_CPU_KEEP_BITS
#endif

#include "core/window.hpp"
#include "engines/cpu/simd.hpp"
#include "ops/dropout.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

/// Independent chains of multiplications, which hide each other's latency.
inline constexpr int64_t philox_chains = 4;
/// One block of Philox decides the eight elements of one byte.
inline constexpr int64_t batch_bytes = philox_chains * lanes<std::uint64_t>;

/// Philox4x32-10 for blocks `first` and on, with each 32-bit word in the low half of a 64-bit lane.
inline void draw_batch(Seed seed, std::uint32_t threshold, int64_t first, std::uint8_t* bits) {
  const hn::ScalableTag<std::uint64_t> d;
  constexpr int64_t width = lanes<std::uint64_t>;
  const auto multiply = [&](auto words, std::uint32_t by) HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(d, (hn::GetLane(words) & 0xFFFFFFFFU) * by);
#else
    const hn::ScalableTag<std::uint32_t> halves;
    return hn::MulEven(hn::BitCast(halves, words), hn::Set(halves, by));
#endif
  };
  // Interleaving the results takes the even lanes first, so they get the first blocks.
  const auto lane = hn::Iota(d, 0);
  const auto order =
      hn::Add(hn::ShiftRight<1>(lane),
              hn::IfThenElseZero(hn::TestBit(lane, hn::Set(d, 1)), hn::Set(d, width / 2)));
  hn::Vec<hn::ScalableTag<std::uint64_t>> words[philox_chains][4];
#pragma GCC unroll 4
  for (int64_t chain = 0; chain < philox_chains; ++chain) {
    auto* const c = words[chain];
    c[0] = hn::Add(order, hn::Set(d, static_cast<std::uint64_t>(first + chain * width)));
    c[1] = hn::ShiftRight<32>(c[0]);
    c[2] = hn::Set(d, seed.offset);
    c[3] = hn::Set(d, seed.offset >> 32U);
  }
  auto key0 = hn::Set(d, seed.seed);
  auto key1 = hn::Set(d, seed.seed >> 32U);
  for (int round = 0; round < 10; ++round) {
#pragma GCC unroll 4
    for (auto& c : words) {
      const auto a = multiply(c[0], 0xD2511F53);
      const auto b = multiply(c[2], 0xCD9E8D57);
      c[0] = hn::Xor(hn::ShiftRight<32>(b), hn::Xor(c[1], key0));
      c[2] = hn::Xor(hn::ShiftRight<32>(a), hn::Xor(c[3], key1));
      c[1] = b;
      c[3] = a;
    }
    key0 = hn::Add(key0, hn::Set(d, 0x9E3779B9));
    key1 = hn::Add(key1, hn::Set(d, 0xBB67AE85));
  }
#pragma GCC unroll 4
  for (const auto& c : words) {
    const auto join = [&](auto low, auto high) HWY_ATTR {
      return hn::Or(hn::And(low, hn::Set(d, 0xFFFFFFFFU)), hn::ShiftLeft<32>(high));
    };
    const auto front = join(c[0], c[1]);
    const auto back = join(c[2], c[3]);
#if HWY_TARGET == HWY_SCALAR
    unsigned byte = 0;
    for (unsigned i = 0; i < 8; ++i) {
      byte |= (hn::GetLane(i < 4 ? front : back) >> (16 * (i % 4)) & 0xFFFFU) >= threshold ? 1U << i
                                                                                           : 0;
    }
    *bits++ = static_cast<std::uint8_t>(byte);
#else
    const hn::ScalableTag<std::uint16_t> draws;
    const auto least = hn::Set(draws, static_cast<std::uint16_t>(threshold));
    for (const auto blocks :
         {hn::InterleaveLower(d, front, back), hn::InterleaveUpper(d, front, back)}) {
      std::uint8_t kept[8];
      hn::StoreMaskBits(draws, hn::Not(hn::Lt(hn::BitCast(draws, blocks), least)), kept);
      std::memcpy(bits, kept, width / 2);
      bits += width / 2;
    }
#endif
  }
}

/// Writes whole batches.
inline void draw_bits(Seed seed, std::uint32_t threshold, int64_t first, int64_t bytes,
                      std::uint8_t* bits) {
  if (threshold > 0xFFFF) {
    std::fill_n(bits, round_up(bytes, batch_bytes), 0);
    return;
  }
  for (int64_t at = 0; at < bytes; at += batch_bytes) {
    draw_batch(seed, threshold, first + at, bits + at);
  }
}

/// Where a run's bits come from.
struct NoiseSource {
  NoiseKind kind;
  const std::uint8_t* mask;
  int64_t mask_bytes;  ///< Of a mask of bits.
  Seed seed;
  std::uint32_t threshold;
};

/// A run of bits that need not start a byte.
struct BitRun {
  const std::uint8_t* bytes;
  int64_t first;

  /// The 32 bits from `at` on.
  [[nodiscard]] HWY_INLINE std::uint32_t word(int64_t at) const {
    const auto bit = static_cast<std::uint64_t>(first + at);
    std::uint64_t window = 0;
    std::memcpy(&window, bytes + bit / 8, sizeof window);
    return static_cast<std::uint32_t>(window >> bit % 8);
  }
};

/// Keeps the last run, since short ones tend to follow each other.
class KeepBits {
 public:
  static constexpr int64_t longest = 2048;

  explicit KeepBits(const NoiseSource& source) : source_{source} {}

  /// Elements of the noise from `first` on. Only a mask of bytes may have another step than 1.
  BitRun find(int64_t first, int64_t count, int64_t step = 1) {
    if (source_.kind == NoiseKind::mask_bytes) return pack(source_.mask + first, count, step);
    if (first < held_.begin * 8 || first + count > held_.end * 8) {
      const int64_t bytes = round_up(ceil_div(first % 8 + count, 8), batch_bytes);
      held_ = {first / 8, first / 8 + bytes};
      if (source_.kind == NoiseKind::mask_bits) {
        std::copy_n(source_.mask + held_.begin, std::min(bytes, source_.mask_bytes - held_.begin),
                    bits_);
      } else {
        draw_bits(source_.seed, source_.threshold, held_.begin, bytes, bits_);
      }
    }
    return {bits_, first - held_.begin * 8};
  }

 private:
  BitRun pack(const std::uint8_t* mask, int64_t count, int64_t step) {
    const hn::ScalableTag<std::uint8_t> d;
    constexpr int64_t width = lanes<std::uint8_t>;
    int64_t at = 0;
    for (; width >= 8 && step == 1 && at + width <= count; at += width) {
      hn::StoreMaskBits(d, hn::Not(hn::Eq(hn::LoadU(d, mask + at), hn::Zero(d))), bits_ + at / 8);
    }
    std::fill(bits_ + at / 8, bits_ + ceil_div(count, 8), 0);
    for (; at < count; ++at) bits_[at / 8] |= (mask[at * step] != 0 ? 1U : 0U) << at % 8;
    return {bits_, 0};
  }

  const NoiseSource& source_;
  Range held_;  ///< In bytes.
  std::uint8_t bits_[longest / 8 + batch_bytes + 8] = {};
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
