#pragma once

#include <array>
#include <cstdint>

#include "engines/engine.hpp"
#include "ops/dropout.hpp"

namespace sailfin::impl::reference {

/// Philox4x32-10.
std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key);

/// Whether element i of the noise is kept.
bool keeps(Seed seed, std::uint64_t i, std::uint32_t threshold);

void dropout(const Dropout& dropout, const RunArguments& run);

}  // namespace sailfin::impl::reference
