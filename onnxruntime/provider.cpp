#include "provider.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "claims.hpp"
#include "kernels.hpp"
#include "model.hpp"

namespace sailfin::onnx {
namespace {

thread_local std::string refusals_of_thread;

bool is_set(Ort::ConstSessionOptions options, const char* key, const char* usual = "0") {
  const std::string value = options.GetConfigEntryOrDefault(key, usual);
  if (value != "0" && value != "1") reject("{} is \"{}\"; expected 0 or 1", key, value);
  return value == "1";
}

std::string_view owner_of(Ort::ConstNode node) {
  const char* owner = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
  return owner == nullptr ? "" : owner;
}

Provider& provider_of(OrtEp* self) { return *static_cast<Provider*>(self); }

/// Gives the region those that its fused node lacks.
void take_constants(Region& region, Ort::ConstGraph graph, Ort::ConstNode fused, Target& target) {
  const std::size_t given = fused.GetInputs().size();
  for (const Ort::ConstValueInfo& constant : constants_read_by(graph.GetNodes())) {
    const std::size_t input = region.outline().input_numbers.at(constant.GetName());
    if (input < given) continue;
    Ort::ConstValue value{nullptr};
    Ort::ThrowOnError(constant.GetInitializer(value).release());
    const std::string_view bytes{static_cast<const char*>(memory_of(value)),
                                 value.GetTensorSizeInBytes()};
    region.hold(input, value, target.shared_copy_of(bytes));
  }
}

}  // namespace

Provider::Provider(Gpu* gpu, Ort::ConstSessionOptions options, const OrtLogger* logger,
                   Version version)
    : ProviderTable{},
      gpu_{gpu},
      target_{
          gpu != nullptr ? gpu->handle() : Handle{Device::cpu(), {.parallel_for = their_threads()}},
          gpu,
          {.allow_tf32 = is_set(options, "ep.sailfinexecutionprovider.allow_tf32")},
          is_set(options, "ep.sailfinexecutionprovider.cuda_graphs", "1")},
      replacements_{options},
      logger_{logger},
      version_{version},
      can_fall_back_{!is_set(options, "session.disable_cpu_ep_fallback")},
      may_fuse_{is_set(options, "ep.sailfinexecutionprovider.fuse", "1")},
      saves_context_{options.GetConfigEntryOrDefault("ep.context_enable", "0") == "1"} {
  refusals_of_thread.clear();
  ort_version_supported = version < Version{1, 25, 0} ? api_version : 25;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guard([&] { provider_of(self).claim(Ort::ConstGraph{graph}, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return guard([&] { provider_of(self).compile({graphs, count}, fused, compiled); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(compiled[i]);
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** kernels) noexcept -> OrtStatus* {
    *kernels = provider_of(self).kernels_;
    return nullptr;
  };
  add_kernels(kernels_, target_);
  if (gpu == nullptr) return;
  gpu->add_copy_kernels(kernels_);
  add_waits();
}

const std::string& Provider::latest_refusals() { return refusals_of_thread; }

void Provider::add_waits() {
  if (version_ >= Version{1, 25, 0}) {
    Sync = [](OrtEp* self) noexcept {
      return guard([&] { provider_of(self).gpu_->wait_for_all(); });
    };
    // The allocator, which a run calls first, could not say what is wrong.
    OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
      return guard([&] { provider_of(self).gpu_->check_cuda(); });
    };
    return;
  }
  // A binding's synchronize_inputs and synchronize_outputs reach no plugin, so each run does both.
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return guard([&] { provider_of(self).gpu_->wait_for_all(); });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool) noexcept {
    return guard([&] { provider_of(self).gpu_->wait(); });
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  const std::vector<Ort::ConstNode> theirs = sorted_nodes(graph);
  const std::vector<Node> nodes = read_nodes(theirs);
  std::vector<bool> is_free(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) is_free[i] = owner_of(theirs[i]).empty();

  const bool is_in_subgraph = graph.GetParentNode() != nullptr;
  // Older releases name fused nodes from 0 in each graph and pass, and then find them in conflict.
  const bool can_fuse =
      may_fuse_ && (version_ >= Version{1, 24, 4} || (!is_in_subgraph && !has_fused_));
  const Claims claims =
      choose_claims(nodes, is_free, {can_fall_back_, gpu_ == nullptr, is_in_subgraph, can_fuse});

  const OrtEpApi& api = Ort::GetEpApi();
  for (const std::vector<std::size_t>& region : claims.fused) {
    std::vector<Ort::ConstNode> own;
    own.reserve(region.size());
    for (const std::size_t i : region) own.push_back(theirs[i]);
    const std::vector<const OrtNode*> members{own.begin(), own.end()};
    const bool takes_constants = std::ranges::all_of(constants_read_by(own), [&](const auto& each) {
      return !replacements_.has(each) && is_readable(each);
    });
    const OrtNodeFusionOptions options{api_version, takes_constants};
    Ort::ThrowOnError(
        api.EpGraphSupportInfo_AddNodesToFuse(support, members.data(), members.size(), &options));
  }
  for (const std::size_t i : claims.single)
    Ort::ThrowOnError(api.EpGraphSupportInfo_AddSingleNode(support, theirs[i]));

  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!claims.reasons[i].empty() && owner_of(theirs[i]) != provider_name)
      note_refusal(nodes[i], claims.reasons[i], is_free[i]);
  }
  between_.insert(claims.between.begin(), claims.between.end());
  if (is_in_subgraph) return;
  refusals_of_thread = std::exchange(refusals_, {});
  if (can_fall_back_ && !between_.empty() && !std::exchange(has_warned_, true)) {
    const std::string line = fmt::format(
        "tensors go from the GPU to the host and back, which is slow, for nodes that sailfin "
        "leaves "
        "to ONNX Runtime: {}. SAILFIN_LOG=1 says why.",
        fmt::join(between_, ", "));
    ORT_CXX_LOG_NOEXCEPT(logger_, ORT_LOGGING_LEVEL_WARNING, line.c_str());
  }
}

void Provider::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused,
                       OrtNodeComputeInfo** compiled) {
  if (saves_context_) {
    throw Error{Status::not_supported,
                "sailfin writes no EP context model, since it plans a region only when a run gives "
                "its shapes. Its kernel cache keeps what it compiles: load the original model."};
  }
  std::vector<std::unique_ptr<FusedNode>> made;
  made.reserve(graphs.size());
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    made.push_back(std::make_unique<FusedNode>(
        read_outline(Ort::ConstGraph{graphs[i]}, Ort::ConstNode{fused[i]}), target_));
    take_constants(made.back()->region, Ort::ConstGraph{graphs[i]}, Ort::ConstNode{fused[i]},
                   target_);
  }
  for (std::size_t i = 0; i < graphs.size(); ++i) compiled[i] = made[i].release();
  has_fused_ = true;
}

void Provider::note_refusal(const Node& node, const std::string& reason, bool is_new) {
  refusals_ += fmt::format("{}: {}\n", node.label(), reason);
  if (!is_new) return;
  const std::string line = fmt::format("{} falls back: {}", node.label(), reason);
  const OrtLoggingLevel level = can_fall_back_ ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING;
  ORT_CXX_LOG_NOEXCEPT(logger_, level, line.c_str());
  const char* wanted = std::getenv("SAILFIN_LOG");
  if (wanted != nullptr && *wanted != '\0' && std::string_view{wanted} != "0")
    fmt::print(stderr, "sailfin: {}\n", line);
}

}  // namespace sailfin::onnx
