#include "core/lowering.hpp"

namespace sailfin::impl {

Value Value::part(std::size_t axis, int64_t start, int64_t count, int64_t step) const {
  Value view = *this;
  view.tensor.extents[axis] = count;
  if (view.tensor.elements() == 0) return view;
  const int64_t skipped = start * tensor.strides[axis] * size_of(tensor.type);
  const int64_t multiples = tensor.alignment | skipped;
  view.tensor.alignment = multiples & -multiples;
  view.offset += skipped;
  if (count > 1) view.tensor.strides[axis] *= step;
  view.is_shuffled |= step < 0;
  return view;
}

Lowering::Lowering(const Graph& graph, std::shared_ptr<const Operation> operation,
                   std::vector<Value>& values, std::vector<Node>& nodes, bool for_cpu)
    : graph_{graph},
      operation_{std::move(operation)},
      values_{values},
      nodes_{nodes},
      for_cpu_{for_cpu} {}

std::size_t Lowering::port(std::size_t number) const {
  return operation_->has(number) ? graph_.edge_of(operation_->tensor(number)) : no_value;
}

bool Lowering::is_movable(std::size_t value) const {
  return values_[value].is_virtual && values_[value].storage == value;
}

std::size_t Lowering::keep(Value view) {
  values_.push_back(std::move(view));
  return values_.size() - 1;
}

std::size_t Lowering::temporary(DType type, const Dims& extents, const Dims& strides) {
  return keep({{.type = type, .extents = extents, .strides = strides}, values_.size()});
}

std::size_t Lowering::apply(Function function, const Terms& terms) {
  const Tensor& like = values_[terms[0].value].tensor;
  const std::size_t result =
      temporary(operation_->compute_type(), like.extents, like.strides_like(like.extents));
  assign(result, {function}, terms);
  return result;
}

void Lowering::assign(std::size_t result, Formula formula, const Terms& terms) {
  Node node{Node::Kind::formula, {}, {result}, formula, terms};
  for (const Term& term : terms) {
    if (term.value != no_value) node.inputs.push_back(term.value);
  }
  add(std::move(node));
}

void Lowering::reduce(std::size_t result, Reducer reducer, std::size_t terms) {
  add({.kind = Node::Kind::reduction, .inputs = {terms}, .outputs = {result}, .reducer = reducer});
}

void Lowering::add(Node node) {
  if (!node.operation) node.operation = operation_;
  node.compute = operation_->compute_type();
  nodes_.push_back(std::move(node));
}

void Lowering::take_view(std::size_t result, Value view) {
  if (!is_movable(result)) return copy(result, keep(std::move(view)));
  view.tensor.uid = values_[result].tensor.uid;
  view.tensor.name = values_[result].tensor.name;
  values_[result] = std::move(view);
}

}  // namespace sailfin::impl
