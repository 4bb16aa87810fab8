// A 128-bit hash (FNV-1a) that is the same on every machine. It detects accidents, not attacks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/text.hpp"

namespace sailfin::impl {

class Digest {
 public:
  static constexpr std::size_t hex_length = 32;

  /// Each part's length counts too, so ("ab", "c") and ("a", "bc") differ.
  Digest& add(std::string_view part) {
    const std::uint64_t length = part.size();
    for (int shift = 0; shift < 64; shift += 8) mix(static_cast<unsigned char>(length >> shift));
    for (const char byte : part) mix(static_cast<unsigned char>(byte));
    return *this;
  }

  [[nodiscard]] std::string hex() const {
    return text("{:016x}{:016x}", static_cast<std::uint64_t>(state_ >> 64),
                static_cast<std::uint64_t>(state_));
  }

 private:
  using Word = __uint128_t;

  void mix(unsigned char byte) { state_ = (state_ ^ byte) * (Word{1} << 88 | 0x13B); }

  Word state_ = Word{0x6C62272E07BB0142} << 64 | 0x62B821756295C58D;
};

}  // namespace sailfin::impl
