// All that the JIT knows of a run-time compiler, whoever made it.
#pragma once

#include <string>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

struct CompiledKernel {
  std::string compiler{};  ///< Such as "NVRTC 13.0".
  std::string symbol{};    ///< The kernel's name inside the image.
  std::string image{};     ///< What the driver loads.
  bool is_on_disk = false;

  // What the compiler reported, which the disk cache drops. Numbers are for one thread, or else -1.
  std::string log{};
  int registers = -1;
  int spill_bytes = -1;
  int stack_bytes = -1;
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

  /// The path of the vendor's library, which this loads. Throws Error.
  [[nodiscard]] virtual std::string library() const = 0;

  /// Throws Error.
  [[nodiscard]] virtual CompiledKernel compile(const KernelRequest& request,
                                               const std::string& architecture) const = 0;
};

}  // namespace sailfin::impl
