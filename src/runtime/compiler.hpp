// All that the JIT knows of a run-time compiler, whoever made it.
#pragma once

#include <string>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

struct CompiledKernel {
  std::string compiler{};  ///< Such as "NVRTC 13.0".
  std::string symbol{};    ///< The kernel's name inside the image.
  std::string image{};     ///< What the driver loads.
  std::string log{};       ///< The compiler's remarks. The disk cache drops them.
};

/// Thread-safe.
class Compiler {
 public:
  Compiler() = default;
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  virtual ~Compiler() = default;

  /// The options that shape the code. Known even where the compiler is not installed.
  [[nodiscard]] virtual std::string options() const = 0;

  /// Throws Error.
  [[nodiscard]] virtual CompiledKernel compile(const KernelRequest& request,
                                               const std::string& architecture) const = 0;
};

}  // namespace sailfin::impl
