// One session's execution provider: it claims nodes, and runs them as regions.
#pragma once

#include "gpu.hpp"
#include "node.hpp"
#include "planner.hpp"

namespace sailfin::onnx {

class Provider : public OrtEp {
 public:
  /// A null `gpu` means the CPU.
  Provider(Gpu* gpu, Ort::ConstSessionOptions options, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const;
  void log_refusal(const Node& node, const std::string& reason) const;

  Target target_;
  Planners planners_{target_};
  Ort::KernelRegistry kernels_;
  Ort::Logger logger_;
  bool can_fall_back_;
};

}  // namespace sailfin::onnx
