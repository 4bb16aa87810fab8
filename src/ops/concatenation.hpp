#pragma once

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec concatenation_spec;
extern const OperationSpec slice_spec;

/// Its first `parts` ports are the parts.
class Concatenation : public Operation {
 public:
  static constexpr std::size_t whole = SAILFIN_CONCATENATION_MOST_PARTS;

  explicit Concatenation(Operation&& unchecked);

  std::size_t axis;
  std::size_t parts = 0;
};

class Slice : public Operation {
 public:
  enum Port : std::uint8_t { whole, part };

  explicit Slice(Operation&& unchecked);

  std::size_t axis;
  int64_t start;
};

}  // namespace sailfin::impl
