#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/plan.hpp"

namespace sailfin {

/// Operations joined by tensors. Each operation's header has a function that adds it to a graph,
/// checks it, and returns its results with their shapes; none of that needs a device.
class Graph {
 public:
  Graph() = default;
  explicit Graph(const detail::Descriptor& finalized)
      : next_uid_{finalized.integer(SAILFIN_GRAPH_FREE_UID)},
        operations_{finalized.descriptors(SAILFIN_GRAPH_OPERATIONS)},
        checked_{finalized} {
    const Dims uids = finalized.integers(SAILFIN_GRAPH_VIRTUAL_UIDS);
    virtual_uids_.insert(uids.begin(), uids.end());
  }

  Tensor input(std::string_view name, const TensorDesc& desc) { return {next_uid_++, name, &desc}; }

  /// Results that are not marked as outputs are virtual: they live in the workspace.
  Tensor output(const Tensor& result) {
    const auto is_it = [&](const Tensor& other) { return other.uid() == result.uid(); };
    if (virtual_uids_.erase(result.uid()) == 0 &&
        (operations_.empty() || std::ranges::none_of(outputs(), is_it))) {
      throw Error{Status::bad_argument, "graph: tensor " + std::to_string(result.uid()) +
                                            " cannot be an output, since no operation writes it"};
    }
    checked_.reset();
    return result;
  }

  [[nodiscard]] Plan build(const Handle& handle, const PlanOptions& options = {}) const {
    return {handle, descriptor(), options};
  }

  /// The tensors that a run binds, in the order of their uids.
  [[nodiscard]] std::vector<Tensor> inputs() const { return tensors(SAILFIN_GRAPH_INPUTS); }
  [[nodiscard]] std::vector<Tensor> outputs() const { return tensors(SAILFIN_GRAPH_OUTPUTS); }

  [[nodiscard]] std::string graphviz() const { return descriptor().text(SAILFIN_GRAPH_DRAWING); }
  [[nodiscard]] std::string json() const { return descriptor().text(SAILFIN_GRAPH_JSON); }

  static Graph from_json(std::string_view json) {
    const auto loaded = detail::Descriptor::create(SAILFIN_GRAPH);
    loaded.set(SAILFIN_GRAPH_JSON, json);
    loaded.finalize();
    return Graph{loaded};
  }

  /// Checks the graph as it stands.
  [[nodiscard]] detail::Descriptor descriptor() const {
    if (checked_) return *checked_;
    std::vector<sailfin_descriptor> operations;
    operations.reserve(operations_.size());
    for (const detail::Descriptor& operation : operations_) operations.push_back(operation.get());
    auto graph = detail::Descriptor::create(SAILFIN_GRAPH);
    graph.set(SAILFIN_GRAPH_OPERATIONS, SAILFIN_DESCRIPTOR, operations.size(),
              static_cast<const void*>(operations.data()));
    graph.set_if_given(SAILFIN_GRAPH_VIRTUAL_UIDS,
                       Dims(virtual_uids_.begin(), virtual_uids_.end()));
    graph.finalize();
    return graph;
  }

  /// One operation on its way into a graph; for the operations' headers.
  class Node : public detail::Descriptor {
   public:
    Node(Graph& graph, sailfin_kind kind) : Descriptor{create(kind)}, graph_{&graph} {}

    void read(sailfin_attribute port, const std::optional<Tensor>& tensor) const {
      if (tensor) set(port, tensor->descriptor());
    }

    /// With no description, the result is packed in the layout of the operation's input.
    void write(sailfin_attribute port, std::string_view name,
               const std::optional<TensorDesc>& desc) {
      const Tensor result{graph_->next_uid_++, name, desc ? &*desc : nullptr};
      set(port, result.descriptor());
      result_uids_.push_back(result.uid());
    }

    /// Checks the operation. If that throws, the graph is as it was.
    void add() const {
      finalize();
      graph_->checked_.reset();
      graph_->operations_.push_back(*this);
      graph_->virtual_uids_.insert(result_uids_.begin(), result_uids_.end());
    }

    [[nodiscard]] Tensor result(sailfin_attribute port) const {
      sailfin_descriptor tensor = nullptr;
      detail::check(
          sailfin_get(get(), port, SAILFIN_DESCRIPTOR, 1, nullptr, static_cast<void*>(&tensor)));
      return Tensor{Descriptor{tensor}};
    }

    /// Adds an operation that has one result, and returns that.
    Tensor add_writing(sailfin_attribute port, std::string_view name,
                       const std::optional<TensorDesc>& desc) {
      write(port, name, desc);
      add();
      return result(port);
    }

   private:
    Graph* graph_;
    std::vector<std::int64_t> result_uids_;
  };

 private:
  [[nodiscard]] std::vector<Tensor> tensors(sailfin_attribute which) const {
    const std::vector<detail::Descriptor> found = descriptor().descriptors(which);
    return std::vector<Tensor>(found.begin(), found.end());
  }

  std::int64_t next_uid_ = 1;
  std::vector<detail::Descriptor> operations_;
  std::set<std::int64_t> virtual_uids_;
  std::optional<detail::Descriptor> checked_;  ///< What it was made from, until it changes.
};

}  // namespace sailfin
