#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/operation.hpp"

namespace sailfin::impl {

/// Checked operations, joined by the uids of their tensors.
class Graph {
 public:
  struct Edge {
    const Tensor* tensor;  ///< Owned by one of the operations.
    bool is_written = false;
    bool is_virtual = false;
  };

  Graph(std::vector<std::shared_ptr<const Operation>> operations,
        std::span<const int64_t> virtual_uids);

  /// Producers before their consumers, and otherwise as given.
  [[nodiscard]] std::span<const std::shared_ptr<const Operation>> operations() const {
    return operations_;
  }

  /// One for each uid, sorted by it.
  [[nodiscard]] std::span<const Edge> edges() const { return edges_; }
  [[nodiscard]] std::vector<int64_t> virtual_uids() const;
  [[nodiscard]] std::optional<std::size_t> find_edge(int64_t uid) const;
  /// For a tensor of one of the operations.
  [[nodiscard]] std::size_t edge_of(const Tensor& tensor) const;

 private:
  void collect_edges();
  void mark_virtual(std::span<const int64_t> uids);
  void sort_operations();

  std::vector<std::shared_ptr<const Operation>> operations_;
  std::vector<Edge> edges_;
};

}  // namespace sailfin::impl
