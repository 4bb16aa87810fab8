#pragma once

#include "engines/cpu/matrix/instructions.hpp"
#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

/// bf16 in any direction, and int8, on AMX, AVX512-BF16 or VNNI.
Offer offer_matrix(const Problem& problem);

namespace matrix {

Candidate fprop_or_dgrad(const Problem& problem, const Instructions& instructions);
Candidate wgrad(const Problem& problem, const Instructions& instructions);

}  // namespace matrix
}  // namespace sailfin::impl::cpu
