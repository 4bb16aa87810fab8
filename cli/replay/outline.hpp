// A graph's operations as its JSON and the library's catalogue describe them, and the smaller
// graphs that can be cut from it.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/graph.hpp"

namespace sailfin::cli {

using Json = nlohmann::json;
using Uid = std::int64_t;
using Shapes = std::map<Uid, Dims>;

struct Port {
  std::string name;
  Uid uid;
  std::string role;  ///< The catalogue's: image, indices, weights, channels or noise.
  bool is_output;
};

/// One operation.
struct Step {
  /// From an item of a graph's operations.
  explicit Step(const Json& operation);

  /// Null if it is not set.
  [[nodiscard]] const Port* find(std::string_view port) const;

  std::string kind;
  Json attributes;
  std::vector<Port> ports;  ///< Inputs first.
  bool is_anchor;
  std::string gradient_of;  ///< A kind, or empty.
};

class Outline {
 public:
  explicit Outline(const Graph& graph);

  [[nodiscard]] const Json& json() const { return json_; }
  /// Producers first.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  /// Packed weights are described as they were before packing.
  [[nodiscard]] const TensorDesc& desc(Uid uid) const { return descs_.at(uid); }
  [[nodiscard]] bool is_packed(Uid uid) const { return tensors_.at(uid).contains("opaque_layout"); }
  [[nodiscard]] bool is_virtual(Uid uid) const { return tensors_.at(uid).contains("virtual"); }
  /// Null if it reads none.
  [[nodiscard]] const Port* largest_image_in(const Step& step) const;

  /// With every virtual tensor as an output.
  [[nodiscard]] Graph exposed() const;
  /// As the reference engine runs it: on plain weights, of which packing is a copy.
  [[nodiscard]] Graph alone(const Step& step) const;
  /// The same with other extents for some inputs, and results that the library describes. Throws
  /// Error if they do not fit, or do not decide the results.
  [[nodiscard]] Graph inferred(const Step& step, const Shapes& inputs) const;
  /// The operation that it is the gradient of, with dx in place of x. Results that the gradient
  /// does not read have uids of their own. None if the library refuses that.
  [[nodiscard]] std::optional<Step> forward_of(const Step& step) const;
  /// Packs the weights of a convolution.
  [[nodiscard]] Graph packing_for(const Step& step, Uid weights) const;

 private:
  [[nodiscard]] Json plain_tensor(Uid uid) const;
  [[nodiscard]] Graph graph_of(const Step& step, const auto& describe) const;

  Json json_;
  std::map<Uid, Json> tensors_;
  std::map<Uid, TensorDesc> descs_;
  std::vector<Step> steps_;
  Uid free_uid_;
};

}  // namespace sailfin::cli
