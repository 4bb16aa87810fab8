#include "core/graph.hpp"

#include <algorithm>
#include <functional>
#include <queue>

namespace sailfin::impl {
namespace {

int64_t uid_of(const Graph::Edge& edge) { return edge.tensor->uid; }

template <class Visit>
void for_each_tensor(const Operation& operation, Visit visit) {
  for (std::size_t port = 0; port < operation.ports().size(); ++port) {
    if (operation.has(port))
      visit(operation.tensor(port), operation.spec().ports[port].is_output());
  }
}

/// An operation that never got its inputs may only follow a cycle, but going back from it ends in
/// one.
const Tensor& tensor_in_cycle(const Graph& graph, std::span<const std::size_t> unwritten_inputs) {
  const auto operations = graph.operations();
  std::vector<const Operation*> stuck_writer(graph.edges().size());
  std::size_t edge = 0;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    for_each_tensor(*operations[i], [&](const Tensor& tensor, bool is_output) {
      if (!is_output || unwritten_inputs[i] == 0) return;
      edge = graph.edge_of(tensor);
      stuck_writer[edge] = operations[i].get();
    });
  }
  for (std::size_t step = 0; step < operations.size(); ++step) {
    for_each_tensor(*stuck_writer[edge], [&](const Tensor& tensor, bool is_output) {
      const std::size_t earlier = graph.edge_of(tensor);
      if (!is_output && stuck_writer[earlier] != nullptr) edge = earlier;
    });
  }
  return *graph.edges()[edge].tensor;
}

}  // namespace

Graph::Graph(std::vector<std::shared_ptr<const Operation>> operations,
             std::span<const int64_t> virtual_uids)
    : operations_{std::move(operations)} {
  if (operations_.empty()) reject("it has no operations");
  if (operations_.size() > max_operations)
    reject("it has {} operations; the limit is {}", operations_.size(), max_operations);
  collect_edges();
  mark_virtual(virtual_uids);
  sort_operations();
}

std::vector<int64_t> Graph::virtual_uids() const {
  std::vector<int64_t> uids;
  for (const Edge& edge : edges_) {
    if (edge.is_virtual) uids.push_back(edge.tensor->uid);
  }
  return uids;
}

std::optional<std::size_t> Graph::find_edge(int64_t uid) const {
  const auto found = std::ranges::lower_bound(edges_, uid, {}, uid_of);
  if (found == edges_.end() || uid_of(*found) != uid) return std::nullopt;
  return found - edges_.begin();
}

std::size_t Graph::edge_of(const Tensor& tensor) const {
  return static_cast<std::size_t>(std::ranges::lower_bound(edges_, tensor.uid, {}, uid_of) -
                                  edges_.begin());
}

void Graph::collect_edges() {
  std::vector<Edge> uses;
  for (const auto& operation : operations_) {
    for_each_tensor(*operation, [&](const Tensor& tensor, bool is_output) {
      uses.push_back({.tensor = &tensor, .is_written = is_output});
    });
  }
  std::ranges::sort(uses, {}, uid_of);
  edges_.reserve(uses.size());
  for (const Edge& use : uses) {
    if (edges_.empty() || uid_of(edges_.back()) != uid_of(use)) {
      edges_.push_back(use);
      continue;
    }
    Edge& edge = edges_.back();
    if (*edge.tensor != *use.tensor) {
      reject("two different tensors have one uid: {} with strides {} and {} with strides {}",
             edge.tensor->describe(), list_text(edge.tensor->strides), use.tensor->describe(),
             list_text(use.tensor->strides));
    }
    if (edge.is_written && use.is_written) reject("{} is written twice", edge.tensor->describe());
    edge.is_written |= use.is_written;
  }
}

void Graph::mark_virtual(std::span<const int64_t> uids) {
  for (const int64_t uid : uids) {
    const auto edge = find_edge(uid);
    if (!edge || !edges_[*edge].is_written) {
      reject("uid {} is virtual, but no operation writes it", uid);
    }
    edges_[*edge].is_virtual = true;
  }
  for (const auto& operation : operations_) {
    if (!operation->accumulates()) continue;
    for_each_tensor(*operation, [&](const Tensor& tensor, bool is_output) {
      if (is_output && edges_[edge_of(tensor)].is_virtual) {
        reject("{} is virtual, so it holds nothing to accumulate into", tensor.describe());
      }
    });
  }
}

void Graph::sort_operations() {
  std::vector<std::vector<std::size_t>> readers(edges_.size());
  std::vector<std::size_t> unwritten_inputs(operations_.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < operations_.size(); ++i) {
    for_each_tensor(*operations_[i], [&](const Tensor& tensor, bool is_output) {
      if (is_output || !edges_[edge_of(tensor)].is_written) return;
      readers[edge_of(tensor)].push_back(i);
      ++unwritten_inputs[i];
    });
    if (unwritten_inputs[i] == 0) ready.push(i);
  }

  std::vector<std::shared_ptr<const Operation>> sorted;
  while (!ready.empty()) {
    sorted.push_back(operations_[ready.top()]);
    ready.pop();
    for_each_tensor(*sorted.back(), [&](const Tensor& tensor, bool is_output) {
      if (!is_output) return;
      for (const std::size_t reader : readers[edge_of(tensor)]) {
        if (--unwritten_inputs[reader] == 0) ready.push(reader);
      }
    });
  }
  if (sorted.size() < operations_.size()) {
    reject("it has a cycle: {} is computed from itself",
           tensor_in_cycle(*this, unwritten_inputs).describe());
  }
  operations_ = std::move(sorted);
}

}  // namespace sailfin::impl
