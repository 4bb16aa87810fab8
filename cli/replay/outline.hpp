// A graph's operations as its JSON gives them, and the smaller graphs that a replay cuts from it.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin::cli {

using Uid = std::int64_t;

/// One operation.
struct Step {
  std::size_t number;
  std::string kind;
  std::map<std::string, Uid> ports;
  std::map<std::string, std::string> attributes;  ///< As text, without quotes.

  [[nodiscard]] bool has(const std::string& port) const { return ports.contains(port); }
  [[nodiscard]] std::string attribute(const std::string& name) const {
    return attributes.contains(name) ? attributes.at(name) : "";
  }
  [[nodiscard]] bool is_pooling_backward() const {
    return kind == "pooling_backward" || kind == "fractional_pooling_backward";
  }
};

class Outline {
 public:
  explicit Outline(const Graph& graph);

  /// Producers first.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  /// Packed weights are described as they were before packing.
  [[nodiscard]] TensorDesc desc(Uid uid) const;
  [[nodiscard]] bool is_packed(Uid uid) const;
  [[nodiscard]] bool is_virtual(Uid uid) const;

  /// With these as outputs too.
  [[nodiscard]] Graph exposing(const std::set<Uid>& uids) const;
  /// As the reference engine runs it: on plain weights, of which packing is a copy.
  [[nodiscard]] Graph alone(const Step& step) const;
  /// The pooling whose results a backward pooling reads.
  [[nodiscard]] Graph forward_of(const Step& step) const;
  /// Packs the weights of a convolution.
  [[nodiscard]] Graph packing_for(const Step& step) const;

 private:
  [[nodiscard]] const nlohmann::json& tensor(Uid uid) const;
  [[nodiscard]] nlohmann::json plain_tensor(Uid uid) const;
  /// A uid that the graph lacks stands for a result that the operation describes.
  [[nodiscard]] Graph graph_of(const nlohmann::json& operation) const;
  [[nodiscard]] Uid free_uid() const { return places_.rbegin()->first + 1; }

  std::shared_ptr<const nlohmann::json> json_;
  std::map<Uid, std::size_t> places_;  ///< In the list of tensors.
  std::vector<Step> steps_;
};

}  // namespace sailfin::cli
