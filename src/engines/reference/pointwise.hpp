#pragma once

#include "engines/engine.hpp"
#include "ops/concatenation.hpp"
#include "ops/pointwise.hpp"
#include "ops/reduction.hpp"
#include "ops/reshape.hpp"

namespace sailfin::impl::reference {

void pointwise(const Pointwise& operation, const RunArguments& run);
void reduce(const Reduction& operation, const RunArguments& run);
void permute(const Permutation& operation, const RunArguments& run);
void concatenate(const Concatenation& operation, const RunArguments& run);
void reshape(const Reshape& operation, const RunArguments& run);
void slice(const Slice& operation, const RunArguments& run);

}  // namespace sailfin::impl::reference
