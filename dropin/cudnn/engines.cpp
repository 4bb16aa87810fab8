#include "cudnn/engines.hpp"

#include <algorithm>

#include "cudnn/descriptors.hpp"
#include "cudnn/translation.hpp"

namespace sailfin::dropin::cudnn {
namespace {

using enum Attribute;

void inherit(Node& node, const Node& from) {
  node.served = from.served;
  node.why_not = from.why_not;
  node.allows_tf32 = from.allows_tf32;
}

/// A configuration that NVIDIA's heuristics filled in has no attributes here.
const Node* parent(const Node& node, Attribute attribute) {
  const Node::Value* value = node.find(attribute);
  return value != nullptr && value->nodes.size() == 1 ? value->nodes[0].get() : nullptr;
}

std::shared_ptr<const Node> configuration(const std::shared_ptr<const ServedGraph>& graph,
                                          bool has_tensor_cores, const Node::Nodes& graph_node) {
  Node engine{Kind::engine_descriptor,           true, true, {}, graph, {},
              has_tensor_cores && may_use_tf32()};
  Node config = engine;
  engine.set(engine_global_index, Form::int64, first_engine + (has_tensor_cores ? 0 : 1));
  engine.set({engine_operation_graph, Form::backend_descriptor, {}, graph_node});
  config.kind = Kind::enginecfg_descriptor;
  config.set({enginecfg_engine,
              Form::backend_descriptor,
              {},
              {std::make_shared<Node>(std::move(engine))}});
  return std::make_shared<Node>(std::move(config));
}

std::shared_ptr<const Place> place_at(const Node& node, Attribute handle_attribute) {
  const auto handle = node.one<HandleId>(handle_attribute);
  if (handle == nullptr) return current_place();
  const auto session = find(handle);
  static_cast<void>(session->place());
  return session->served;
}

void finalize_graph(Node& graph) {
  try {
    ServedGraph served = translate(graph);
    if (api().vendors && graph.one<HandleId>(operationgraph_handle) == nullptr)
      leave("the graph has no handle, so it may be for another machine");
    served.place = place_at(graph, operationgraph_handle);
    for (const bool allows_tf32 : {may_use_tf32(), false})
      served.problem(allows_tf32).admit(*served.place);
    graph.served = std::make_shared<const ServedGraph>(std::move(served));
  } catch (const Error& error) {
    if (!api().vendors) throw;
    graph.why_not = error.what();
  }
  try {
    // A program may still name one of NVIDIA's engines, as from a cache.
    graph.is_only_ours = !pass_on();
  } catch (const Failure& failure) {
    if (!graph.served || failure.status / 1000 != static_cast<int>(Code::not_supported) / 1000)
      throw;
    graph.is_only_ours = true;
  }
}

void finalize_engine(Node& engine) {
  if (const Node* graph = parent(engine, engine_operation_graph)) inherit(engine, *graph);
  const auto index = engine.one<std::int64_t>(engine_global_index);
  if (engine.served && index >= first_engine && index < engine_count) {
    engine.is_only_ours = true;
    engine.allows_tf32 = index == first_engine && may_use_tf32();
  } else if (engine.is_only_ours || !api().vendors) {
    static_cast<void>(engine.child(engine_operation_graph, Kind::operationgraph_descriptor));
    leave("the graph has no engine {}", index);
  } else if (std::exchange(engine.served, nullptr)) {
    engine.why_not = "the program chose one of NVIDIA's engines";
  }
}

void load_plan(Node& plan, std::string_view json) {
  SavedPlan saved = SavedPlan::from_json(json);
  saved.graph.place = place_at(plan, execution_plan_handle);
  const auto graph = std::make_shared<const ServedGraph>(std::move(saved.graph));
  plan.set({execution_plan_engine_config,
            Form::backend_descriptor,
            {},
            {configuration(graph, saved.allows_tf32, {})}});
}

/// It takes after the descriptor that it was given.
void finalize_heir(Node& node, Attribute attribute, Kind kind) {
  if (node.is_only_ours || !api().vendors) static_cast<void>(node.child(attribute, kind));
  if (const Node* from = parent(node, attribute)) inherit(node, *from);
  node.is_only_ours |= node.served != nullptr;
}

std::int64_t workspace_of(const Node& node) {
  return static_cast<std::int64_t>(
      node.served->problem(node.allows_tf32).prepare(*node.served->place));
}

void finalize_plan(Node& plan) {
  const Node::Value* json = plan.find(execution_plan_json_representation);
  if (json != nullptr && SavedPlan::is_in(json->bytes)) {
    load_plan(plan, json->bytes);
  } else if (json != nullptr) {
    plan.why_not = "the plan was saved by NVIDIA's library";
    if (!api().vendors) leave("{}", plan.why_not);
  }
  finalize_heir(plan, execution_plan_engine_config, Kind::enginecfg_descriptor);
  // It compiles now, since programs time the first run.
  if (plan.served) plan.set(execution_plan_workspace_size, Form::int64, workspace_of(plan));
}

bool has_tensor_cores(const Node& engine) {
  return engine.one<std::int64_t>(engine_global_index) == first_engine;
}

template <class T>
Node::Value value_of(Attribute attribute, Form form, const T& value) {
  Node holder;
  holder.set(attribute, form, value);
  return holder.values[0];
}

}  // namespace

void finalize(Node& node) {
  if (node.kind == Kind::operationgraph_descriptor) return finalize_graph(node);
  without_fallback([&] {
    if (node.kind == Kind::engine_descriptor) {
      finalize_engine(node);
    } else if (node.kind == Kind::engineheur_descriptor) {
      finalize_heir(node, engineheur_operation_graph, Kind::operationgraph_descriptor);
    } else if (node.kind == Kind::enginecfg_descriptor) {
      finalize_heir(node, enginecfg_engine, Kind::engine_descriptor);
    } else if (node.kind == Kind::execution_plan_descriptor) {
      finalize_plan(node);
    } else if (!api().vendors && node.kind == Kind::variant_pack_descriptor) {
      if (node.list<void*>(variant_pack_data_pointers).size() !=
          node.list<std::int64_t>(variant_pack_unique_ids).size())
        reject("a variant pack needs as many pointers as ids");
    } else if (!api().vendors) {
      check_operand_or_operation(node);
    }
  });
  if (!node.is_only_ours) pass_on();
}

std::optional<Node::Value> computed(const Node& node, Attribute attribute) {
  if (!node.served) return std::nullopt;
  const auto is = [&](Kind kind, Attribute asked) {
    return node.kind == kind && attribute == asked;
  };
  constexpr Kind engine = Kind::engine_descriptor;
  constexpr Kind config = Kind::enginecfg_descriptor;
  if (is(Kind::operationgraph_descriptor, operationgraph_engine_global_count))
    return value_of(attribute, Form::int64, engine_count);
  // None of NVIDIA's are listed beside them, or a program's autotuning would hide sailfin.
  if (is(Kind::engineheur_descriptor, engineheur_results)) {
    const Node::Nodes& graph = node.find(engineheur_operation_graph)->nodes;
    return {{attribute,
             Form::backend_descriptor,
             {},
             {configuration(node.served, true, graph), configuration(node.served, false, graph)}}};
  }
  if (is(engine, engine_numerical_note)) {
    return has_tensor_cores(node) ? value_of(attribute, Form::numerical_note, Note::tensor_core)
                                  : Node::Value{attribute, Form::numerical_note};
  }
  if (is(engine, engine_behavior_note)) return {{attribute, Form::behavior_note}};
  if (is(engine, engine_knob_info) || is(engine, engine_layout_info) ||
      is(config, enginecfg_knob_choices))
    return {{attribute, Form::backend_descriptor}};
  if (is(config, enginecfg_workspace_size))
    return value_of(attribute, Form::int64, workspace_of(node));
  if (is(config, enginecfg_shared_memory_used))
    return value_of(attribute, Form::int32, std::int32_t{0});
  if (is(Kind::execution_plan_descriptor, execution_plan_json_representation))
    return {{attribute, Form::char_, SavedPlan{*node.served, node.allows_tf32}.to_json() + '\0'}};
  return std::nullopt;
}

void execute(const Session& session, const Node& plan, const Node& bindings) {
  if (!bindings.list<std::int64_t>(variant_pack_override_unique_ids).empty())
    leave("the variant pack overrides shapes");
  const auto uids = bindings.list<std::int64_t>(variant_pack_unique_ids);
  const auto given = bindings.list<void*>(variant_pack_data_pointers);
  std::vector<void*> pointers;
  pointers.reserve(plan.served->ports.size());
  for (const ServedGraph::Port& port : plan.served->ports) {
    const auto at =
        static_cast<std::size_t>(std::ranges::find(uids, port.programs_uid) - uids.begin());
    if (at >= std::min(uids.size(), given.size()))
      reject("the variant pack lacks tensor {}", port.programs_uid);
    pointers.push_back(given[at]);
  }
  plan.served->problem(plan.allows_tf32, pointers)
      .run(session, {bindings.one<void*>(variant_pack_workspace),
                     plan.one<std::size_t>(execution_plan_workspace_size)});
}

}  // namespace sailfin::dropin::cudnn
