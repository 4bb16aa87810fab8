// Compiles kernels to cubins. It needs no GPU, and loads NVRTC only when it first compiles.
#pragma once

#include <string>
#include <vector>

#include "runtime/compiler.hpp"

namespace sailfin::impl::cuda {

class NvrtcCompiler final : public Compiler {
 public:
  explicit NvrtcCompiler(std::vector<std::string> extra_options = {});

  [[nodiscard]] std::string options() const override;
  [[nodiscard]] CompiledKernel compile(const KernelRequest& request,
                                       const std::string& architecture) const override;

 private:
  std::vector<std::string> options_;
};

}  // namespace sailfin::impl::cuda
