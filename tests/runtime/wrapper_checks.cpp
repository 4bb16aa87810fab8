#include "runtime/wrapper_checks.hpp"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "core/half.hpp"
#include "core/text.hpp"
#include "runtime/test_kernels.hpp"

namespace sailfin::testing {
namespace {

using impl::BFloat;
using impl::Half;

template <class Format>
float widen(unsigned bits) {
  return static_cast<float>(Format{static_cast<std::uint16_t>(bits)});
}

bool same_value(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<unsigned>(a) == std::bit_cast<unsigned>(b);
}

template <class Format>
bool is_rounded_pair(unsigned pair, unsigned low, unsigned high) {
  const auto rounded = [](unsigned bits) {
    return static_cast<float>(Format::round(std::bit_cast<float>(bits)));
  };
  return same_value(widen<Format>(pair), rounded(low)) &&
         same_value(widen<Format>(pair >> 16), rounded(high));
}

template <class Format>
unsigned greater_or_nan(unsigned x, unsigned y) {
  unsigned mask = 0;
  for (const int shift : {0, 16}) {
    const float a = widen<Format>(x >> shift);
    if (std::isnan(a) || a > widen<Format>(y >> shift)) mask |= 0xFFFFU << shift;
  }
  return mask;
}

unsigned permuted(unsigned low, unsigned high, unsigned selector) {
  const auto bytes = std::bit_cast<std::array<std::uint8_t, 8>>(std::array{low, high});
  return std::bit_cast<unsigned>(std::array{bytes.at(selector & 7), bytes.at(selector >> 4 & 7),
                                            bytes.at(selector >> 8 & 7), bytes.at(selector >> 12)});
}

/// Each half is as often a zero, an infinity, a NaN or a tie as it is anything else.
unsigned awkward_word(std::mt19937& random) {
  static constexpr std::array special{0x0000U, 0x8000U, 0x0001U, 0x1000U, 0x3000U, 0x7C00U,
                                      0xFC00U, 0x7E00U, 0x7F80U, 0xFF80U, 0x7FC0U, 0x477FU};
  const auto half = [&]() -> unsigned {
    return random() % 2 == 0 ? special.at(random() % special.size()) : random() & 0xFFFFU;
  };
  const unsigned low = half();
  return low | half() << 16;
}

template <class T>
void check_arithmetic(impl::Gpu& gpu, const std::string& type) {
  constexpr std::size_t threads = 256;
  std::mt19937 random{7};
  std::vector<T> input(2 * threads);
  for (T& value : input) value = std::uniform_real_distribution<T>{0.25, 4}(random);
  input[0] = 0;
  const std::vector<T> output = run_kernel(gpu, probe("arithmetic_wrappers<" + type + ">"),
                                           {1, threads, 0}, input, 5 * threads);
  for (std::size_t i = 0; i < threads; ++i) {
    const T x = input[2 * i];
    const T y = input[2 * i + 1];
    const std::array<T, 5> expected{x, std::fma(x, y, -(x * y)), x / y, std::sqrt(x),
                                    std::pow(x, y)};
    for (std::size_t k = 0; k < expected.size(); ++k) {
      const T tolerance = k < 2 ? 0 : 32 * std::numeric_limits<T>::epsilon() * expected.at(k);
      ASSERT_NEAR(output[5 * i + k], expected.at(k), tolerance) << k << " of " << x << ", " << y;
    }
  }
}

}  // namespace

void check_threads_and_shared_memory(impl::Gpu& gpu) {
  constexpr unsigned blocks = 7;
  std::vector<unsigned> input(std::size_t{blocks} * 1024);
  std::iota(input.begin(), input.end(), 0U);

  const auto sums = run_kernel(gpu, probe("block_sum<256>"), {blocks, 256, 32}, input, blocks);
  for (unsigned block = 0; block < blocks; ++block) {
    EXPECT_EQ(sums[block], block * 256 * 256 + 255 * 256 / 2);
  }

  // The tile lies at the very end of the most shared memory that a block may have.
  const auto shared = static_cast<unsigned>(gpu.info().shared_bytes_per_block);
  EXPECT_EQ(run_kernel(gpu, probe(impl::text("reverse<{}>", shared - 4096)), {blocks, 1024, shared},
                       input, input.size()),
            std::vector(input.rbegin(), input.rend()));
}

void check_bit_wrappers(impl::Gpu& gpu) {
  constexpr unsigned blocks = 64;
  constexpr std::size_t threads = std::size_t{blocks} * 256;
  std::mt19937 random{5};
  std::vector<unsigned> input;
  for (std::size_t i = 0; i < threads; ++i) {
    input.insert(input.end(), {awkward_word(random), awkward_word(random),
                               static_cast<unsigned>(random() & 0x7777U)});
  }
  const auto output = run_kernel(gpu, probe("bit_wrappers"), {blocks, 256, 0}, input, 8 * threads);
  for (std::size_t i = 0; i < threads; ++i) {
    const unsigned x = input[3 * i];
    const unsigned y = input[3 * i + 1];
    const unsigned* out = &output[8 * i];
    SCOPED_TRACE(impl::text("x = {:#x}, y = {:#x}", x, y));
    ASSERT_EQ(out[0], std::uint64_t{x} * y >> 32);
    ASSERT_EQ(out[1], permuted(x, y, input[3 * i + 2]));
    ASSERT_TRUE(same_value(std::bit_cast<float>(out[2]), widen<Half>(x)));
    ASSERT_TRUE(is_rounded_pair<Half>(out[3], x, y));
    ASSERT_TRUE(is_rounded_pair<BFloat>(out[4], x, y));
    if (const bool has_pairs = out[5] != 0; !has_pairs) continue;
    ASSERT_EQ(out[6], greater_or_nan<Half>(x, y));
    ASSERT_EQ(out[7], greater_or_nan<BFloat>(x, y));
  }
}

void check_arithmetic_wrappers(impl::Gpu& gpu) {
  check_arithmetic<float>(gpu, "float");
  check_arithmetic<double>(gpu, "double");
}

}  // namespace sailfin::testing
