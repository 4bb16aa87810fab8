// One session's execution provider: it claims nodes, and runs them as regions.
#pragma once

#include "initializers.hpp"
#include "target.hpp"

namespace sailfin::onnx {

/// The table of ONNX Runtime 1.25, whichever headers built the plugin.
struct ProviderTable : OrtEp {
#if ORT_API_VERSION < 25
  // NOLINTBEGIN(readability-identifier-naming)
  OrtStatus* (*Sync)(OrtEp*) noexcept;
  void (*CreateProfiler)();
  // NOLINTEND(readability-identifier-naming)
#endif
};

class Provider : public ProviderTable {
 public:
  /// A null `gpu` means the CPU.
  Provider(Gpu* gpu, Ort::ConstSessionOptions options, const OrtLogger* logger, Version version);

  /// A line for each node that fell back, in this thread's latest session.
  static const std::string& latest_refusals();

 private:
  void add_waits();
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  void compile(std::span<const OrtGraph*> graphs, const OrtNode** fused,
               OrtNodeComputeInfo** compiled);
  void note_refusal(const Node& node, const std::string& reason, bool is_new);

  Gpu* gpu_;
  Target target_;
  Ort::KernelRegistry kernels_;
  Replacements replacements_;
  Ort::Logger logger_;
  Version version_;
  bool can_fall_back_;
  bool may_fuse_;
  bool saves_context_;
  bool has_fused_ = false;
  bool has_warned_ = false;
  std::set<std::string> between_;  ///< The operators that fall back between regions, in any graph.
  std::string refusals_;           ///< Of this pass over the model, which ends with its main graph.
};

}  // namespace sailfin::onnx
