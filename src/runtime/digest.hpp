#pragma once

#include <string>
#include <string_view>

namespace sailfin::impl {

inline constexpr std::size_t digest_length = 32;

/// XXH3's 128 bits in hexadecimal, as `xxh128sum` prints them. It detects accidents, not attacks.
std::string digest(std::string_view bytes);

}  // namespace sailfin::impl
