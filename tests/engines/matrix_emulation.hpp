// VNNI, AVX512-BF16 and AMX in plain loops, after Intel's manual. What would fault fails the test.
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "engines/cpu/matrix/products.hpp"

namespace sailfin::testing::emulation {

using impl::cpu::matrix::TileConfiguration;

/// This thread's.
TileConfiguration& tile_configuration();

/// While it lives, plans take the emulation in place of the hardware.
class EmulatedInstructions {
 public:
  explicit EmulatedInstructions(bool (*are_usable)() = [] { return true; });
  EmulatedInstructions(const EmulatedInstructions&) = delete;
  EmulatedInstructions& operator=(const EmulatedInstructions&) = delete;
  ~EmulatedInstructions() { impl::cpu::matrix::emulate_instructions({}); }

 private:
  std::array<impl::cpu::matrix::Instructions, 4> all_{};
};

/// Its parameter names some instructions, after "emulated_" if they are, or else is the start of
/// another int8 kernel's variant.
class Forced : public ::testing::TestWithParam<std::string> {
 public:
  static std::string name_of(const ::testing::TestParamInfo<std::string>& info) {
    return info.param;
  }

 protected:
  void SetUp() override {
    if (GetParam().starts_with("emulated_")) emulation_.emplace();
    const std::string name = GetParam().substr(is_emulated() ? 9 : 0);
    const bool is_plain = name == "int8_" || name == "int8_gemm";
    kernel = (is_plain ? "conv<" : "conv_matrix<") + name;
    const auto is_usable = [&](const auto& each) { return each.name == name && each.are_usable(); };
    if (!is_plain && std::ranges::none_of(impl::cpu::matrix::all_instructions(), is_usable))
      GTEST_SKIP() << "this CPU cannot run " << name;
  }

  [[nodiscard]] bool is_emulated() const { return emulation_.has_value(); }

  std::string kernel;

 private:
  std::optional<EmulatedInstructions> emulation_;
};

}  // namespace sailfin::testing::emulation
