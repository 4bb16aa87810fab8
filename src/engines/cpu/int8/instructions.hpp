// The inner products of VNNI, AVX512-BF16 and AMX. None has run on hardware, so a plan takes one
// only if it is forced by name.
#pragma once

#include "engines/cpu/int8/loops.hpp"

namespace sailfin::impl::cpu::int8 {

struct MatrixInstructions {
  InnerProduct product;
  bool takes_bf16;  ///< In place of integers.
  /// Whether this process can run them. It may ask the kernel for permission.
  bool (*are_usable)();
};

std::span<const MatrixInstructions> matrix_instructions();

/// For tests: plans made from now on have these, or the hardware's again if there are none.
void emulate_matrix_instructions(std::span<const MatrixInstructions> emulated);

}  // namespace sailfin::impl::cpu::int8
