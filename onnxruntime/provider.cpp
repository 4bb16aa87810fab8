#include "provider.hpp"

#include <cstdio>
#include <cstdlib>

#include "model.hpp"
#include "operators/operators.hpp"
#include "partition.hpp"
#include "region.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX Runtime lends its threads only through the context of the node that is running.
thread_local const OrtKernelContext* running_context = nullptr;

void run_on_their_threads(void* /*user*/, std::int64_t count, void (*task)(void*, std::int64_t),
                          void* context) {
  auto work = [&](std::size_t i) { task(context, static_cast<std::int64_t>(i)); };
  const auto call = [](void* erased, std::size_t i) { (*static_cast<decltype(work)*>(erased))(i); };
  const Ort::Status status{Ort::GetApi().KernelContext_ParallelFor(
      running_context, call, static_cast<std::size_t>(count), 0, &work)};
  // It fails only before it starts any task.
  for (std::int64_t i = 0; !status.IsOK() && i < count; ++i) task(context, i);
}

class KernelCall final : public Call {
 public:
  explicit KernelCall(OrtKernelContext* context) : context_{context} { running_context = context; }

  [[nodiscard]] Dims extents(std::size_t input) const override {
    return context_.GetInput(input).GetTensorTypeAndShapeInfo().GetShape();
  }
  [[nodiscard]] const void* data(std::size_t input) const override {
    return memory_of(context_.GetInput(input));
  }
  [[nodiscard]] void* allocate(std::size_t output, const Dims& extents) const override {
    return memory_of(Ort::ConstValue{context_.GetOutput(output, extents)});
  }

 private:
  Ort::KernelContext context_;
};

struct FusedNode : OrtNodeComputeInfo {
  FusedNode(Outline outline, Planners& planners)
      : OrtNodeComputeInfo{},
        region{std::move(outline), planners},
        stream{planners.target().stream} {
    ort_version_supported = api_version;
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = self;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return guard([&] { static_cast<FusedNode*>(self)->run(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  void run(OrtKernelContext* context) {
    Stream given = Ort::KernelContext{context}.GetGPUComputeStream();
    if (given != nullptr && given != stream)
      reject("this run was given a stream that is not sailfin's own");
    region.run(KernelCall{context});
  }

  Region region;
  Stream stream;
};

bool is_set(Ort::ConstSessionOptions options, const char* key) {
  const std::string value = options.HasConfigEntry(key) ? options.GetConfigEntry(key) : "0";
  if (value != "0" && value != "1") reject("{} is \"{}\"; expected 0 or 1", key, value);
  return value == "1";
}

}  // namespace

Provider::Provider(Gpu* gpu, Ort::ConstSessionOptions options, const OrtLogger* logger)
    : OrtEp{},
      target_{gpu != nullptr
                  ? gpu->handle
                  : Handle{Device::cpu(), {.parallel_for = {{run_on_their_threads, nullptr}}}},
              gpu,
              {.allow_tf32 = is_set(options, "ep.sailfinexecutionprovider.allow_tf32")}},
      kernels_{gpu != nullptr ? gpu->copy_kernels() : Ort::KernelRegistry{nullptr}},
      logger_{logger},
      can_fall_back_{!is_set(options, "session.disable_cpu_ep_fallback")} {
  ort_version_supported = api_version;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guard([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph{graph}, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return guard([&] {
      std::vector<std::unique_ptr<FusedNode>> made;
      made.reserve(count);
      for (std::size_t i = 0; i < count; ++i) {
        made.push_back(std::make_unique<FusedNode>(
            read_outline(Ort::ConstGraph{graphs[i]}, Ort::ConstNode{fused[i]}),
            static_cast<Provider*>(self)->planners_));
      }
      for (std::size_t i = 0; i < count; ++i) compiled[i] = made[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(compiled[i]);
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** kernels) noexcept -> OrtStatus* {
    *kernels = static_cast<Provider*>(self)->kernels_;
    return nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const {
  const std::vector<Ort::ConstNode> theirs = sorted_nodes(graph);
  std::vector<Node> nodes;
  std::vector<bool> is_claimed;
  for (const Ort::ConstNode& node : theirs) {
    nodes.push_back(read_node(node));
    const char* owner = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
    const bool is_free = owner == nullptr || *owner == '\0';
    const std::string reason = refusal(nodes.back());
    if (is_free && !reason.empty()) log_refusal(nodes.back(), reason);
    is_claimed.push_back(is_free && reason.empty());
  }

  // Each region is planned for each new shape. On a GPU even a light one saves two copies.
  const bool leaves_light_regions = can_fall_back_ && target_.handle.device() == Device::cpu() &&
                                    std::ranges::count(is_claimed, false) > 0;
  const OrtNodeFusionOptions options{api_version, false};
  for (const std::vector<std::size_t>& region : find_regions(nodes, is_claimed)) {
    if (leaves_light_regions &&
        std::ranges::all_of(region, [&](std::size_t i) { return is_light(nodes[i]); })) {
      for (const std::size_t i : region)
        log_refusal(nodes[i], "it is joined to no node that sailfin makes faster");
      continue;
    }
    std::vector<const OrtNode*> members;
    members.reserve(region.size());
    for (const std::size_t i : region) members.push_back(theirs[i]);
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(),
                                                                        members.size(), &options));
  }
}

void Provider::log_refusal(const Node& node, const std::string& reason) const {
  const std::string line = fmt::format("{} falls back: {}", node.label(), reason);
  const OrtLoggingLevel level = can_fall_back_ ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING;
  ORT_CXX_LOG_NOEXCEPT(logger_, level, line.c_str());
  const char* wanted = std::getenv("SAILFIN_LOG");
  if (wanted != nullptr && *wanted != '\0' && std::string_view{wanted} != "0")
    fmt::print(stderr, "sailfin: {}\n", line);
}

}  // namespace sailfin::onnx
