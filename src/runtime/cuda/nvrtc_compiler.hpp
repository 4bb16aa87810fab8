// Compiles kernels to cubins. It needs no GPU, and loads NVRTC only when it first compiles.
#pragma once

#include <string>

#include "runtime/compiler.hpp"

namespace sailfin::impl::cuda {

class NvrtcCompiler final : public Compiler {
 public:
  [[nodiscard]] std::string options() const override;
  [[nodiscard]] std::string library() const override;
  [[nodiscard]] CompiledKernel compile(const KernelRequest& request,
                                       const std::string& architecture) const override;
};

}  // namespace sailfin::impl::cuda
