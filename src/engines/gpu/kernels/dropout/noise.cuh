// The noise of eight adjacent elements, in each of its forms. `keeps(i)` wants a constant.
#pragma once

#include "dropout/arguments.hpp"
#include "pack.cuh"

namespace sf {

/// Sixteen random bits for each element.
struct Draws {
  Array<u32, 4> words;
  u32 least;

  SF_DEVICE bool keeps(int i) const {
    return (i % 2 == 0 ? words[i / 2] << 16 : words[i / 2]) >= least;
  }

  /// Brings element `first`, a multiple of Lanes, to the front.
  template <int Lanes>
  SF_DEVICE void skip(u32 first) {
    if (Lanes <= 4 && (first & 4) != 0) {
      words[0] = words[2];
      words[1] = words[3];
    }
    if (Lanes <= 2 && (first & 2) != 0) words[0] = words[1];
    if (Lanes == 1 && (first & 1) != 0) words[0] >>= 16;
  }
};

struct Bits {
  u32 bits;

  SF_DEVICE bool keeps(int i) const { return (bits >> i & 1) != 0; }
};

template <int Lanes>
struct Bytes {
  Pack<u8, Lanes> bytes;

  SF_DEVICE bool keeps(int i) const { return bytes[i] != 0; }
};

template <int Lanes, class Noise>
SF_DEVICE u32 bits_of(const Noise& noise) {
  u32 bits = 0;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) bits |= noise.keeps(i) ? 1U << i : 0;
  return bits;
}

template <NoiseForm Form>
class NoiseReader {
 public:
  SF_DEVICE NoiseReader(const void* source, u64 seed, u64 offset, u32 least_draw)
      : mask_{static_cast<const u8*>(source)}, seed_{seed}, offset_{offset}, least_{least_draw} {
    if (Form == NoiseForm::seed && source != nullptr) {
      seed_ = read_only(static_cast<const u64*>(source));
      offset_ = read_only(static_cast<const u64*>(source) + 1);
    }
  }
  SF_DEVICE explicit NoiseReader(const DropoutArguments& a)
      : NoiseReader{a.source, a.seed, a.offset, a.least_draw} {}

  /// The elements from `first`, a multiple of Lanes, on.
  template <int Lanes, class Index>
  SF_DEVICE auto read(Index first) const {
    if constexpr (Form == NoiseForm::seed) {
      Draws draws{philox(first >> 3), least_};
      draws.skip<Lanes>(static_cast<u32>(first));
      return draws;
    } else if constexpr (Form == NoiseForm::bits) {
      return Bits{static_cast<u32>(read_only(mask_ + (first >> 3))) >> (Lanes < 8 ? first & 7 : 0)};
    } else {
      return Bytes<Lanes>{load_pack<Lanes>(mask_ + first)};
    }
  }

 private:
  /// Philox4x32-10.
  template <class Index>
  SF_DEVICE Array<u32, 4> philox(Index block) const {
    const u32 high = sizeof(Index) == 4 ? 0 : static_cast<u32>(static_cast<u64>(block) >> 32);
    Array<u32, 4> c{{static_cast<u32>(block), high, static_cast<u32>(offset_),
                     static_cast<u32>(offset_ >> 32)}};
    SF_UNROLL
    for (u32 round = 0; round < 10; ++round) {
      // As 64-bit products, each costs an addition of zero inside a loop.
      constexpr u32 a = 0xD2511F53;
      constexpr u32 b = 0xCD9E8D57;
      c = {{multiply_high(b, c[2]) ^ c[1] ^ (static_cast<u32>(seed_) + round * 0x9E3779B9),
            b * c[2],
            multiply_high(a, c[0]) ^ c[3] ^ (static_cast<u32>(seed_ >> 32) + round * 0xBB67AE85),
            a * c[0]}};
    }
    return c;
  }

  const u8* mask_;
  u64 seed_;
  u64 offset_;
  u32 least_;
};

}  // namespace sf
