// The backend interface's functions. Each descriptor has a twin in NVIDIA's library, if that is
// there, which checks what is set. Who serves a graph is decided as it is finalized.
#include <algorithm>

#include "cudnn/descriptors.hpp"
#include "cudnn/engines.hpp"
#include "cudnn/served_graph.hpp"

namespace sailfin::dropin::cudnn {
namespace {

/// Others share a finalized node, so filling a descriptor replaces its node.
struct Holder {
  std::shared_ptr<Node> node;
};
using NodeId = Id<Holder>*;

[[noreturn]] void end_with(Code code, std::string message) {
  throw Failure{static_cast<int>(code), std::move(message)};
}

/// A kernel cache is accepted, and never read.
bool is_known(Kind kind) {
  if (kind == Kind::kernel_cache_descriptor) return true;
  return is_within(kind, Kind::tensor_descriptor) && kind != Kind{6} && kind != Kind{9} &&
         kind != Kind{14};
}

std::shared_ptr<const Node> finalized(NodeId id, Kind kind) {
  std::shared_ptr<const Node> node = find(id)->node;
  if (node->kind != kind || !node->is_final)
    reject("a descriptor should be a finalized one of type {}", static_cast<int>(kind));
  return node;
}

void create_node(Kind kind, NodeId* id) {
  need(id);
  const bool has_twin = pass_on();
  if (!has_twin && !is_known(kind))
    leave("sailfin has no descriptors of type {}", static_cast<int>(kind));
  *id = keep(has_twin ? *id : nullptr, Holder{std::make_shared<Node>(Node{kind})});
}

void initialize_node(NodeId id) {
  const auto holder = find(id);
  pass_on();
  holder->node = std::make_shared<Node>(Node{holder->node->kind});
}

void check_value(const Node& node, const Node::Value& value, std::int64_t count) {
  if (node.is_final) refuse("the descriptor is finalized");
  const AttributeSpec* spec = spec_of(value.attribute);
  // An attribute that sailfin does not know is judged with the graph.
  if (spec == nullptr) return;
  const int number = static_cast<int>(value.attribute);
  if (spec->kind != node.kind) refuse(text("the descriptor has no attribute {}", number));
  if (value.form != spec->form && (spec->form != Form::float_ || value.form != Form::double_))
    end_with(Code::bad_param_attribute_type,
             text("attribute {} is of type {}", number, static_cast<int>(spec->form)));
  if (!spec->is_list && count != 1)
    refuse(text("attribute {} has one value, not {}", number, count));
}

bool is_only_ours(const Node::Value& value) {
  if (value.attribute == Attribute::execution_plan_json_representation)
    return SavedPlan::is_in(value.bytes);
  if (value.attribute == Attribute::engine_global_index) {
    const Node engine{.values = {value}};
    return engine.one<std::int64_t>(value.attribute) >= first_engine;
  }
  return std::ranges::any_of(value.nodes,
                             [](const auto& node) { return node && node->is_only_ours; });
}

void set_attribute(NodeId id, Attribute attribute, Form form, std::int64_t count,
                   const void* values) {
  const std::shared_ptr<Node> node = find(id)->node;
  if (count < 0 || count > INT32_MAX) refuse(text("a count of {} is out of range", count));
  if (count > 0) need(values);
  Node::Value value{attribute, form};
  if (form == Form::backend_descriptor) {
    for (NodeId child :
         std::span{static_cast<const NodeId*>(values), static_cast<std::size_t>(count)}) {
      std::shared_ptr<const Node> held = find(child)->node;
      value.nodes.push_back(held->is_final ? std::move(held) : nullptr);
    }
  } else if (count > 0 && is_known(node->kind)) {
    value.bytes.assign(static_cast<const char*>(values),
                       static_cast<std::size_t>(count) * size_of(form));
  }
  const bool stays_here = is_only_ours(value);
  if (stays_here || node->is_only_ours || !pass_on()) check_value(*node, value, count);
  node->is_only_ours |= stays_here;
  // NVIDIA's library lets a variant pack be set again.
  if (node->is_final && node->kind != Kind::variant_pack_descriptor) return;
  node->set(std::move(value));
}

void finalize_node(NodeId id) {
  const std::shared_ptr<Node> node = find(id)->node;
  if (!node->is_final)
    finalize(*node);
  else if (node->is_only_ours || !pass_on())
    refuse("the descriptor is finalized already");
  node->is_final = true;
}

/// Of the descriptors that NVIDIA's library filled in, we know only why it has their graph.
void get_from_twin(const Node& node, Form form, std::int64_t capacity, const std::int64_t* count,
                   void* values) {
  pass_on();
  if (form != Form::backend_descriptor || values == nullptr) return;
  const std::int64_t filled = count != nullptr ? std::min(capacity, *count) : capacity;
  for (std::int64_t i = 0; i < filled; ++i) {
    const auto holder = find(static_cast<NodeId*>(values)[i]);
    holder->node = std::make_shared<Node>(
        Node{.kind = holder->node->kind, .is_final = true, .why_not = node.why_not});
  }
}

void get_attribute(NodeId id, Attribute attribute, Form form, std::int64_t capacity,
                   std::int64_t* count, void* values) {
  const std::shared_ptr<const Node> node = find(id)->node;
  std::optional<Node::Value> value;
  if (node->is_final) without_fallback([&] { value = computed(*node, attribute); });
  if (!value && !node->is_only_ours && api().vendors)
    return get_from_twin(*node, form, capacity, count, values);

  if (!node->is_final) end_with(Code::not_initialized, "the descriptor is not finalized");
  if (const Node::Value* set = node->find(attribute); set != nullptr && !value) value = *set;
  if (!value) refuse(text("the descriptor has no attribute {}", static_cast<int>(attribute)));
  if (form != value->form)
    end_with(Code::bad_param_attribute_type,
             text("the attribute is of type {}", static_cast<int>(value->form)));
  if (values == nullptr) need(count);
  const auto held =
      static_cast<std::int64_t>(value->nodes.size() + value->bytes.size() / size_of(form));
  const std::int64_t given = values == nullptr ? held : std::clamp<std::int64_t>(capacity, 0, held);
  if (count != nullptr) *count = given;
  if (values == nullptr) return;
  value->bytes.copy(static_cast<char*>(values), static_cast<std::size_t>(given) * size_of(form));
  for (std::int64_t i = 0; i < given && form == Form::backend_descriptor; ++i) {
    const auto holder = find(static_cast<NodeId*>(values)[i]);
    const auto& source = value->nodes[i];
    if (!source || source->kind != holder->node->kind)
      refuse("a descriptor to fill is of the wrong type");
    holder->node = std::make_shared<Node>(*source);
    holder->node->is_only_ours = true;
  }
}

void execute_plan(HandleId handle, NodeId plan_id, NodeId bindings_id) {
  const auto session = find(handle);
  const auto plan = finalized(plan_id, Kind::execution_plan_descriptor);
  const auto bindings = finalized(bindings_id, Kind::variant_pack_descriptor);
  if (!plan->served)
    return forward(plan->why_not.empty() ? "NVIDIA's library made the plan" : plan->why_not);
  without_fallback([&] { execute(*session, *plan, *bindings); });
}

void get_plan_bytes(HandleId, NodeId plan_id, NodeId, std::size_t* bytes) {
  need(bytes);
  const auto plan = finalized(plan_id, Kind::execution_plan_descriptor);
  if (!plan->served) return forward(plan->why_not);
  *bytes = plan->one<std::size_t>(Attribute::execution_plan_workspace_size);
}

/// No engine of sailfin's has the note that programs look for first.
void edit_cuda_graph(HandleId, NodeId plan_id, NodeId, void*) {
  const auto plan = finalized(plan_id, Kind::execution_plan_descriptor);
  if (!plan->served) return forward(plan->why_not);
  end_with(Code::not_supported, "capture the stream instead");
}

}  // namespace

Functions backend_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnBackendCreateDescriptor, answers, create_node),
      SAILFIN_IMPLEMENT(cudnnBackendDestroyDescriptor, answers, destroy<Holder>),
      SAILFIN_IMPLEMENT(cudnnBackendInitialize, answers, initialize_node),
      SAILFIN_IMPLEMENT(cudnnBackendSetAttribute, answers, set_attribute),
      SAILFIN_IMPLEMENT(cudnnBackendFinalize, answers, finalize_node),
      SAILFIN_IMPLEMENT(cudnnBackendGetAttribute, answers, get_attribute),
      SAILFIN_IMPLEMENT(cudnnBackendExecute, computes, execute_plan),
      SAILFIN_IMPLEMENT(cudnnBackendPopulateCudaGraph, computes, edit_cuda_graph),
      SAILFIN_IMPLEMENT(cudnnBackendUpdateCudaGraph, computes, edit_cuda_graph),
      SAILFIN_IMPLEMENT(cudnnGetExecutionPlanWorkspaceSize, answers, get_plan_bytes),
  };
}

}  // namespace sailfin::dropin::cudnn
