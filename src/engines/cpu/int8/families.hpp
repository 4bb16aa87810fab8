#pragma once

#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// Whether the plan names a kernel for VNNI, AVX512-BF16 or AMX.
bool forces_matrix_instructions(const Problem& problem);
/// Fprop with i8 weights, or with those instructions.
Offer offer_int8_convolution(const Problem& problem);
Offer offer_int8_packing(const Problem& problem);

}  // namespace sailfin::impl::cpu
