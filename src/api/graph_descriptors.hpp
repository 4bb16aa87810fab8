// The descriptors that state a problem: tensors, operations and the graph. None needs a device.
#pragma once

#include <mutex>

#include "api/descriptor.hpp"
#include "core/graph.hpp"

namespace sailfin::impl {

class TensorDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "a tensor";

  TensorDescriptor();
  static Link finalized(const Tensor& tensor);

  [[nodiscard]] std::string label() const override;
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;

  Tensor tensor_;
  bool given_whole_ = false;
};

class OperationDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "an operation";

  explicit OperationDescriptor(const OperationSpec& spec);
  explicit OperationDescriptor(std::shared_ptr<const Operation> checked);

  [[nodiscard]] std::string label() const override;
  [[nodiscard]] const std::shared_ptr<const Operation>& operation() const { return operation_; }

 private:
  void set_other(const Setting& setting) override;
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;
  [[nodiscard]] std::optional<std::size_t> find_port(sailfin_attribute id) const;

  const OperationSpec* spec_;
  Ports ports_;
  std::shared_ptr<const Operation> operation_;
};

class GraphDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "a graph";

  GraphDescriptor() : Descriptor{{}} {}
  static Link finalized(std::shared_ptr<const Graph> graph);

  [[nodiscard]] std::string label() const override { return "graph"; }
  [[nodiscard]] const std::shared_ptr<const Graph>& graph() const { return graph_; }

 private:
  void set_other(const Setting& setting) override;
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;

  void take(std::shared_ptr<const Graph> graph);
  [[nodiscard]] std::vector<Link> bound_tensors(bool written) const;

  std::vector<Link> operations_;
  std::vector<int64_t> virtual_uids_;
  std::optional<std::string> json_;
  std::shared_ptr<const Graph> graph_;

  // A caller asks twice: for the length, and then for the text.
  mutable std::mutex written_mutex_;
  mutable std::string written_json_;
};

}  // namespace sailfin::impl
