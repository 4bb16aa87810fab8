#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

std::span<const OperationSpec* const> all_operations();

/// Null if `kind` is not an operation.
const OperationSpec* find_operation(sailfin_kind kind);

}  // namespace sailfin::impl
