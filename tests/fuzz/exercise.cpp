#include "fuzz/exercise.hpp"

#include <cstdlib>
#include <cstring>

#include "api/graph_descriptors.hpp"
#include "ops/dropout.hpp"

namespace sailfin::fuzz {
namespace {

constexpr std::int64_t most_elements = 4096;
constexpr std::size_t most_bytes = 1 << 18;
constexpr std::size_t most_workspace_bytes = 64 << 20;

const impl::Graph& checked(sailfin_descriptor graph) {
  return *graph->target->as<impl::GraphDescriptor>("graph").graph();
}

/// Of exactly that size, so that a sanitizer sees a stray access.
class Memory {
 public:
  Memory(std::size_t bytes, std::size_t alignment, int filling) : bytes_{bytes} {
    void* data = nullptr;
    require(posix_memalign(&data, std::max(alignment, sizeof data), bytes) == 0, "there is memory");
    data_.reset(static_cast<char*>(data));
    if (bytes > 0) std::memset(data, filling, bytes);
  }

  [[nodiscard]] char* data() const { return data_.get(); }
  [[nodiscard]] std::string_view bytes() const { return {data(), bytes_}; }

 private:
  std::unique_ptr<char, decltype(&std::free)> data_{nullptr, std::free};
  std::size_t bytes_;
};

std::size_t bytes_before_pointer(const TensorDesc& desc) {
  std::int64_t elements = 0;
  if (desc.elements() == 0 || desc.opaque) return 0;
  for (std::size_t axis = 0; axis < desc.extents.size(); ++axis)
    elements -= std::min<std::int64_t>((desc.extents[axis] - 1) * desc.strides[axis], 0);
  return static_cast<std::size_t>(elements * size_of(desc.type));
}

/// The bytes of all its tensors afterwards.
std::string run(const Graph& graph, const Plan& plan, int workspace_filling) {
  std::vector<Memory> memories;
  std::vector<Binding> bindings;
  for (const std::vector<Tensor>& tensors : {graph.inputs(), graph.outputs()}) {
    for (const Tensor& tensor : tensors) {
      const TensorDesc desc = tensor.desc();
      const auto alignment = static_cast<std::size_t>(desc.alignment);
      const std::size_t before = bytes_before_pointer(desc);
      const std::size_t slack = -before % alignment;
      // That byte makes an ordinary real of every width, and an index that is out of range.
      char* const first =
          memories.emplace_back(slack + desc.bytes(), alignment, 0x3E).data() + slack;
      if (desc.type == DType::u8 && desc.bytes() == SAILFIN_DROPOUT_STATE_BYTES)
        sailfin_dropout_state_set(first, desc.bytes(), 1, 2);
      bindings.emplace_back(tensor, first + before);
    }
  }
  const Memory workspace{plan.workspace_bytes(), 16, workspace_filling};
  const auto all_bytes = [&] {
    std::string bytes;
    for (const Memory& memory : memories) bytes += memory.bytes();
    return bytes;
  };
  const std::string before = all_bytes();
  const bool runs =
      is_accepted([&] { plan.run(bindings, {workspace.data(), plan.workspace_bytes()}); });
  // Unpooling's indices may come from earlier in the same run.
  require(
      runs || all_bytes() == before || std::strstr(sailfin_last_error(), "unpooling") != nullptr,
      "a refused run writes nothing");
  return all_bytes();
}

/// Dropout leaves the rest of such a tensor as it was, and another operation may read that.
bool saves_into_spare_room(const Graph& graph) {
  const detail::Descriptor descriptor = graph.descriptor();
  return std::ranges::any_of(checked(descriptor.get()).operations(), [](const auto& operation) {
    if (operation->spec().kind != SAILFIN_DROPOUT_FORWARD) return false;
    const auto& dropout = static_cast<const impl::Dropout&>(*operation);
    if (!dropout.saved_kind || dropout.saved_kind == NoiseKind::mask_bytes) return false;
    return dropout.tensor(impl::Dropout::saved).elements() >
           (dropout.saves_mask() ? (dropout.noise.elements() + 7) / 8 : 2);
  });
}

void plan_and_run(const Graph& graph, const Handle& handle, PlanOptions options) {
  options.dry_run = handle.device().kind != DeviceKind::cpu || !is_small(graph.descriptor().get());
  is_accepted([&] {
    const Plan plan = graph.build(handle, options);
    static_cast<void>(plan.explain());
    if (options.dry_run || plan.workspace_bytes() > most_workspace_bytes) return;
    require(run(graph, plan, 0) == run(graph, plan, 0xFF) || saves_into_spare_room(graph),
            "a run gives the same bits, whatever the workspace held");
  });
}

}  // namespace

bool is_small(sailfin_descriptor graph) {
  const auto edges = checked(graph).edges();
  return std::ranges::all_of(edges, [](const impl::Graph::Edge& edge) {
    const impl::Tensor& tensor = *edge.tensor;
    std::int64_t elements = 1;
    for (const std::int64_t extent : tensor.extents) elements *= std::max<std::int64_t>(extent, 1);
    const impl::Reach reach = tensor.reach();
    return elements <= most_elements && tensor.alignment <= 4096 &&
           static_cast<std::size_t>(reach.end - reach.begin) <= most_bytes;
  });
}

void exercise(const Graph& graph) {
  static const Handle cpu{Device::cpu(), {.threads = 2}};
  static const std::array targets{Handle::for_target("sm_90a"), Handle::for_target("sm_80"),
                                  Handle::for_target("gfx942")};
  const std::string json = graph.json();
  const bool has_a_next_uid = json.find(std::to_string(INT64_MAX)) == std::string::npos;
  const bool reads = is_accepted(
      [&] { require(Graph::from_json(json).json() == json, "JSON reads back exactly"); });
  require(reads || !has_a_next_uid, std::string{"JSON reads back: "} + sailfin_last_error());
  static_cast<void>(graph.graphviz());

  plan_and_run(graph, cpu, {});
  plan_and_run(graph, cpu, {.engine = Engine::reference});
  for (const Handle& target : targets) plan_and_run(graph, target, {.allow_tf32 = true});

  std::vector<Tensor> constants = graph.inputs();
  constants.erase(constants.begin());
  is_accepted([&] {
    const auto [setup, step] = fold(graph, constants, DeviceKind::cpu);
    if (setup) plan_and_run(*setup, cpu, {});
    plan_and_run(step, cpu, {});
  });
}

}  // namespace sailfin::fuzz
