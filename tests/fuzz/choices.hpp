// Turns a fuzzer's bytes into decisions. Zeros, and the end of the bytes, give ordinary values.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace sailfin::fuzz {

using Bytes = std::span<const std::uint8_t>;

inline Bytes bytes_of(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

/// The same every time.
inline std::vector<std::string> noise(std::size_t count, std::size_t bytes) {
  std::mt19937 random;
  std::vector texts(count, std::string(bytes, '\0'));
  for (std::string& text : texts) std::ranges::generate(text, std::ref(random));
  return texts;
}

class Choices {
 public:
  explicit Choices(Bytes bytes) : rest_{bytes} {}

  [[nodiscard]] bool is_spent() const { return rest_.empty(); }

  /// For a count of up to 256.
  std::size_t below(std::size_t count) {
    if (rest_.empty()) return 0;
    const std::uint8_t byte = rest_.front();
    rest_ = rest_.subspan(1);
    return byte % count;
  }

  bool one_in(std::size_t count) { return below(count) == count - 1; }

  decltype(auto) among(auto&& list) { return list[below(std::size(list))]; }

  /// Near zero, or near plus or minus a power of two.
  std::int64_t wild() {
    const std::uint64_t power = one_in(3) ? 0 : std::uint64_t{1} << below(64);
    const std::uint64_t value = power + below(5) - 2;
    return static_cast<std::int64_t>(one_in(8) ? -value : value);
  }

  /// Now and then it is not.
  std::int64_t usually_within(int least, int most) {
    return one_in(48) ? wild() : least + static_cast<std::int64_t>(below(most - least + 1));
  }

  double real() {
    constexpr std::array odd{0.0,   -0.0, 1.0,   -1.0,     2.0,       1e-320,
                             1e-40, 1e40, 1e308, HUGE_VAL, -HUGE_VAL, double{NAN}};
    return one_in(6) ? among(odd) : static_cast<double>(1 + below(255)) / 256;
  }

  std::string text() {
    constexpr std::array parts{"x",    "\"",   "\\", "\n",    "/",   "é",
                               "\xFF", "&lt;", "{}", "sm_80", "conv"};
    std::string text;
    for (std::size_t count = below(4); count > 0; --count) text += among(parts);
    return text;
  }

 private:
  Bytes rest_;
};

}  // namespace sailfin::fuzz
