// Which global memory a TMA instruction copies, by the rules of the driver and of PTX.
#pragma once

#include <vector>

#include "emulation/machine.hpp"
#include "runtime/tensor_map.hpp"

namespace sailfin::testing {

/// Lines that follow each other in shared memory.
struct Transfer {
  /// Only these of its bytes lie within the tensor.
  struct Line {
    char* global = nullptr;  ///< Of the first of them.
    unsigned begin = 0;
    unsigned end = 0;
  };

  [[nodiscard]] unsigned bytes() const { return line_bytes * static_cast<unsigned>(lines.size()); }

  unsigned line_bytes = 0;
  unsigned swizzle = 16;  ///< Its span, which at 16 moves nothing.
  bool rounds_to_tf32 = false;
  std::vector<Line> lines{};
};

/// Throws Error (execution_failed) where the driver would refuse.
void encode_map(const impl::TensorMapSpec& spec, void* tensor, void* map);

/// Throws a Fault where the instruction would trap.
Transfer transfer_for(const sf::host::TensorPlace& place);

}  // namespace sailfin::testing
