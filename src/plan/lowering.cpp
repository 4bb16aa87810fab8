#include "plan/lowering.hpp"

#include <algorithm>
#include <ranges>

#include "ops/batch_norm.hpp"
#include "ops/concatenation.hpp"
#include "ops/pointwise.hpp"
#include "ops/reshape.hpp"

namespace sailfin::impl {
namespace {

using Ids = std::vector<std::size_t>;
using Constants = InlineVector<double, 2>;

Math math_of(const Pointwise& operation) {
  if (operation.function == Function::add) return Math::add;
  if (operation.function == Function::multiply) return Math::multiply;
  if (operation.function == Function::cast) return Math::round;
  const Math first = operation.backward ? Math::relu_gradient : Math::relu;
  return static_cast<Math>(static_cast<int>(first) + static_cast<int>(operation.function) -
                           SAILFIN_RELU);
}

class Lowering {
 public:
  Lowering(const Graph& graph, Lowered& lowered)
      : graph_{graph}, values_{lowered.values}, nodes_{lowered.nodes} {}

  /// Outer ones first, so that the parts of an inner one go to where that does.
  void place_parts() {
    for (const auto& operation : std::views::reverse(graph_.operations())) {
      if (operation->spec().kind != SAILFIN_CONCATENATION) continue;
      operation_ = operation;
      for_each_part([&](std::size_t part, Value place) {
        const Tensor& tensor = values_[part].tensor;
        const Tensor nested{.extents = tensor.extents,
                            .strides = place.tensor.strides_like(tensor.extents)};
        if (!is_movable(part) || !tensor.has_layout_of(nested)) return;
        place.tensor.uid = tensor.uid;
        place.tensor.name = tensor.name;
        values_[part] = std::move(place);
      });
    }
  }

  void add(const std::shared_ptr<const Operation>& operation, bool expand) {
    operation_ = operation;
    compute_ = compute_type(*operation);
    switch (expand ? operation->spec().kind : 0) {
      case SAILFIN_POINTWISE_FORWARD:
      case SAILFIN_POINTWISE_BACKWARD:
        return add_pointwise(as<Pointwise>());
      case SAILFIN_SUM:
        return add_node(Node::Kind::sum, {port(Summation::in)}, {port(Summation::out)});
      case SAILFIN_CONCATENATION:
        return add_concatenation();
      case SAILFIN_SLICE:
        return add_slice(as<Slice>());
      case SAILFIN_RESHAPE:
        return add_reshape();
      case SAILFIN_BATCH_NORM_FORWARD:
        return add_norm_forward(as<BatchNorm>());
      case SAILFIN_BATCH_NORM_BACKWARD:
        return add_norm_backward(as<BatchNorm>());
      default:
        return add_anchor();
    }
  }

 private:
  template <class Checked>
  [[nodiscard]] const Checked& as() const {
    return static_cast<const Checked&>(*operation_);
  }

  [[nodiscard]] std::size_t port(std::size_t number) const {
    return operation_->has(number) ? graph_.edge_of(operation_->tensor(number)) : no_value;
  }

  // ---- Values ----

  [[nodiscard]] bool is_movable(std::size_t value) const {
    return values_[value].is_virtual && values_[value].storage == value;
  }

  std::size_t keep(Value value) {
    values_.push_back(std::move(value));
    return values_.size() - 1;
  }

  std::size_t temporary(const Tensor& like) {
    return keep(
        {{.type = compute_, .extents = like.extents, .strides = like.strides_like(like.extents)},
         values_.size()});
  }

  [[nodiscard]] Value part_of(std::size_t whole, std::size_t axis, int64_t start,
                              int64_t count) const {
    Value part = values_[whole];
    part.tensor.extents[axis] = count;
    const int64_t skipped = part.tensor.elements() == 0
                                ? 0
                                : start * part.tensor.strides[axis] * size_of(part.tensor.type);
    const int64_t multiples = part.tensor.alignment | skipped;
    part.tensor.alignment = multiples & -multiples;
    part.offset += skipped;
    return part;
  }

  /// A tensor of batch norm's that is [C], as it broadcasts against x.
  std::size_t per_channel(std::size_t value) {
    if (value == no_value) return no_value;
    Value view = values_[value];
    while (view.tensor.rank() + 1 < operation_->tensor(BatchNorm::x).rank()) {
      view.tensor.extents.push_back(1);
      view.tensor.strides.push_back(1);
    }
    return keep(std::move(view));
  }

  /// The port if it is set and has the compute type, and otherwise a temporary.
  std::size_t wide_per_channel(std::size_t number) {
    if (operation_->has(number) && operation_->tensor(number).type == compute_)
      return per_channel(port(number));
    return per_channel(temporary({.extents = {as<BatchNorm>().channels()}, .strides = {1}}));
  }

  // ---- Nodes ----

  void add_node(Node::Kind kind, Ids inputs, Ids outputs, Math math = Math::round,
                const Constants& constants = {}) {
    nodes_.push_back(
        {kind, operation_, std::move(inputs), std::move(outputs), compute_, math, constants});
  }

  void assign(std::size_t result, Math math, Ids inputs, const Constants& constants = {}) {
    add_node(Node::Kind::formula, std::move(inputs), {result}, math, constants);
  }

  /// The first input has the result's extents.
  std::size_t apply(Math math, Ids inputs, const Constants& constants = {}) {
    const std::size_t result = temporary(values_[inputs.front()].tensor);
    assign(result, math, std::move(inputs), constants);
    return result;
  }

  void add_anchor() {
    Node node{.kind = Node::Kind::anchor, .operation = operation_, .compute = compute_};
    bool has_moved = false;
    for (std::size_t i = 0; i < operation_->ports().size(); ++i) {
      if (!operation_->has(i)) continue;
      (operation_->spec().ports[i].is_output() ? node.outputs : node.inputs).push_back(port(i));
      has_moved |= values_[port(i)].storage != port(i);
    }
    if (has_moved) {
      Ports ports = operation_->ports();
      for (std::size_t i = 0; i < ports.size(); ++i) {
        if (!ports[i]) continue;
        // Packing supplies its own result.
        ports[i] = ports[i]->opaque && operation_->writes(i)
                       ? Tensor{.uid = ports[i]->uid, .inferred = true}
                       : values_[port(i)].tensor;
      }
      node.operation =
          Operation::make(operation_->spec(), operation_->attributes(), std::move(ports));
    }
    nodes_.push_back(std::move(node));
  }

  void add_pointwise(const Pointwise& operation) {
    Ids inputs{port(Pointwise::first)};
    if (operation.has(Pointwise::second)) inputs.push_back(port(Pointwise::second));
    Constants constants;
    if (operation.function == Function::clip) constants = {operation.low, operation.high};
    if (operation.function == Function::leaky_relu) constants = {operation.slope};
    assign(port(Pointwise::result), math_of(operation), std::move(inputs), constants);
  }

  /// Calls visit(part, its place in the whole).
  template <class Visit>
  void for_each_part(const Visit& visit) {
    const auto& operation = as<Concatenation>();
    int64_t start = 0;
    for (std::size_t i = 0; i < operation.parts; ++i) {
      const int64_t count = operation.tensor(i).extents[operation.axis];
      visit(port(i), part_of(port(Concatenation::whole), operation.axis, start, count));
      start += count;
    }
  }

  void add_concatenation() {
    for_each_part([&](std::size_t part, Value place) {
      if (values_[part].storage == place.storage && values_[part].offset == place.offset) return;
      assign(keep(std::move(place)), Math::round, {part});
    });
  }

  /// The result becomes the view, or a copy of it if it has a place already.
  void take_view(std::size_t result, Value view) {
    if (!is_movable(result)) return assign(result, Math::round, {keep(std::move(view))});
    view.tensor.uid = values_[result].tensor.uid;
    view.tensor.name = values_[result].tensor.name;
    values_[result] = std::move(view);
  }

  void add_slice(const Slice& operation) {
    take_view(port(Slice::part), part_of(port(Slice::whole), operation.axis, operation.start,
                                         operation.tensor(Slice::part).extents[operation.axis]));
  }

  [[nodiscard]] std::optional<Value> reshaped(std::size_t value, const Dims& extents) const {
    Value view = values_[value];
    const std::optional<Dims> strides = reshaped_strides(view.tensor, extents);
    if (!strides) return std::nullopt;
    view.tensor.extents = extents;
    view.tensor.strides = *strides;
    return view;
  }

  void add_reshape() {
    const std::size_t x = port(Reshape::in);
    const std::size_t y = port(Reshape::out);
    const Dims from = values_[x].tensor.extents;
    const Dims to = values_[y].tensor.extents;
    // Where y must be written anyway, x's formula can do that without being stored itself.
    const std::optional<Value> view = reshaped(x, to);
    const std::optional<Value> place = reshaped(y, from);
    if (view && (is_movable(y) || !place)) return take_view(y, *view);
    if (place) return assign(keep(*place), Math::round, {x});

    const DType type = values_[x].tensor.type;
    const std::size_t copy =
        keep({{.type = type, .extents = from, .strides = row_major_strides(from)}, values_.size()});
    assign(copy, Math::round, {x});
    take_view(y, {{.type = type, .extents = to, .strides = row_major_strides(to)}, copy});
  }

  std::size_t given_inverse_std(const BatchNorm& norm) {
    if (norm.has(BatchNorm::inverse_std)) return per_channel(port(BatchNorm::inverse_std));
    return apply(Math::inverse_root,
                 {apply(Math::add, {per_channel(port(BatchNorm::variance))}, {norm.epsilon})});
  }

  std::size_t scaled(std::size_t inverse_std) {
    const std::size_t scale = per_channel(port(BatchNorm::scale));
    return scale == no_value ? inverse_std : apply(Math::multiply, {inverse_std, scale});
  }

  void add_norm_forward(const BatchNorm& norm) {
    using enum BatchNorm::Port;
    const std::size_t centre =
        norm.training ? wide_per_channel(saved_mean) : per_channel(port(mean));
    const std::size_t spread =
        norm.training ? wide_per_channel(saved_inverse_std) : given_inverse_std(norm);
    if (norm.training) {
      Ids inputs{port(x)};
      Ids outputs{centre, spread};
      if (norm.has(mean)) {
        inputs.insert(inputs.end(), {per_channel(port(mean)), per_channel(port(variance))});
        outputs.insert(outputs.end(),
                       {per_channel(port(next_mean)), per_channel(port(next_variance))});
      }
      add_node(Node::Kind::moments, std::move(inputs), std::move(outputs), Math::round,
               {norm.epsilon, norm.momentum});
    }
    // Subtracting first keeps y accurate when the mean dwarfs the spread.
    Ids terms{apply(Math::subtract, {port(x), centre}), scaled(spread)};
    if (norm.has(bias)) terms.push_back(per_channel(port(bias)));
    assign(port(y), norm.has(bias) ? Math::multiply_and_add : Math::multiply, std::move(terms));
  }

  void add_norm_backward(const BatchNorm& norm) {
    using enum BatchNorm::Port;
    const auto sum = [&](std::size_t terms, BatchNorm::Port to) {
      const std::size_t total = wide_per_channel(to);
      add_node(Node::Kind::sum, {terms}, {total});
      if (norm.has(to) && norm.tensor(to).type != compute_)
        assign(per_channel(port(to)), Math::round, {total});
      return total;
    };
    const std::size_t spread = given_inverse_std(norm);
    const std::size_t normal =
        apply(Math::multiply, {apply(Math::subtract, {port(x), per_channel(port(mean))}), spread});
    const std::size_t plain = sum(port(dy), dbias);
    const std::size_t weighted = sum(apply(Math::multiply, {port(dy), normal}), dscale);
    if (!norm.has(dx)) return;
    std::size_t gradient = port(dy);
    if (norm.training) {
      const Constants share{-1 / std::max(static_cast<double>(norm.count()), 1.0)};
      gradient = apply(Math::add, {gradient, apply(Math::multiply, {plain}, share)});
      gradient = apply(Math::multiply_and_add,
                       {normal, apply(Math::multiply, {weighted}, share), gradient});
    }
    assign(port(dx), Math::multiply, {gradient, scaled(spread)});
  }

  const Graph& graph_;
  std::vector<Value>& values_;
  std::vector<Node>& nodes_;
  std::shared_ptr<const Operation> operation_;
  DType compute_ = DType::f32;
};

/// Anchors stay, since one may advance a state.
void drop_unused_nodes(Lowered& lowered) {
  std::vector<bool> is_read(lowered.values.size());
  const auto matters = [&](std::size_t value) {
    const std::size_t storage = lowered.values[value].storage;
    return is_read[storage] || !lowered.values[storage].is_virtual;
  };
  for (Node& node : std::views::reverse(lowered.nodes)) {
    if (node.kind == Node::Kind::anchor || std::ranges::any_of(node.outputs, matters)) {
      for (const std::size_t input : node.inputs) is_read[lowered.values[input].storage] = true;
    } else {
      node.operation = nullptr;
    }
  }
  std::erase_if(lowered.nodes, [](const Node& node) { return node.operation == nullptr; });
}

}  // namespace

Lowered::Lowered(const Graph& graph, bool expand) : edges{graph.edges().size()} {
  values.reserve(edges);
  for (const Graph::Edge& edge : graph.edges()) {
    if (edge.is_virtual && edge.tensor->alignment > default_alignment) {
      reject("{} is virtual, so its alignment can be at most {}", edge.tensor->describe(),
             default_alignment);
    }
    values.push_back({*edge.tensor, values.size(), 0, edge.is_virtual});
  }
  Lowering lowering{graph, *this};
  if (expand) lowering.place_parts();
  for (const auto& operation : graph.operations()) lowering.add(operation, expand);
  drop_unused_nodes(*this);
}

}  // namespace sailfin::impl
