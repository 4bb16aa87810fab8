#pragma once

#include "core/lowering.hpp"

namespace sailfin::impl {

extern const OperationSpec concatenation_spec;
extern const OperationSpec slice_spec;

/// Its first `parts` ports are the parts.
class Concatenation : public Operation {
 public:
  static constexpr std::size_t whole = SAILFIN_CONCATENATION_MOST_PARTS;

  explicit Concatenation(Operation&& unchecked);
  /// Before any operation is decomposed: moves virtual parts to their places in the whole.
  void place_parts(Lowering& lowering) const;
  void decompose(Lowering& lowering) const;

  std::size_t axis;
  std::size_t parts = 0;

 private:
  [[nodiscard]] Value place_of(std::size_t part, Lowering& lowering) const;
};

class Slice : public Operation {
 public:
  enum Port : std::uint8_t { whole, part };

  explicit Slice(Operation&& unchecked);
  void decompose(Lowering& lowering) const;

  std::size_t axis;
  int64_t start;
  int64_t step;
};

}  // namespace sailfin::impl
