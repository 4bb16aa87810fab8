// Every operation, with what the planner asks about it.
#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

/// What an operation makes of its images' layouts.
enum class Layouts : std::uint8_t {
  converts,   ///< It changes one for free.
  needs_one,  ///< Its kernels are slow unless all have the same.
  keeps,      ///< It is fastest if they have.
  unrelated,
};

struct OperationTraits {
  using Step = void (*)(const Operation&, Lowering&);

  [[nodiscard]] bool is_anchor() const { return decompose == nullptr; }

  const OperationSpec* spec;
  const OperationSpec* gradient_of;
  Layouts layouts;
  Step decompose;
  bool takes_prologue = false;  ///< An anchor's kernels can work out its first input as they go.
  Step place_inputs = nullptr;  ///< Before any operation is decomposed, and last ones first.
};

std::span<const OperationTraits> all_operations();

/// Null if `kind` is not an operation.
const OperationTraits* find_operation(sailfin_kind kind);

inline const OperationTraits& traits(const Operation& operation) {
  return *find_operation(operation.spec().kind);
}

}  // namespace sailfin::impl
