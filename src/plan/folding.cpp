#include "plan/folding.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ops/batch_norm.hpp"
#include "ops/convolution.hpp"
#include "ops/pointwise.hpp"
#include "ops/reshape.hpp"
#include "ops/weight_packing.hpp"
#include "plan/inner_layouts.hpp"
#include "plan/rejoined_slices.hpp"

namespace sailfin::impl {
namespace {

using Operations = std::vector<std::shared_ptr<const Operation>>;

template <class Visit>
void for_each_tensor(std::span<const Operations::value_type> operations, bool outputs,
                     const Visit& visit) {
  for (const auto& operation : operations) {
    for (std::size_t port = 0; port < operation->ports().size(); ++port) {
      if (operation->has(port) && operation->spec().ports[port].is_output() == outputs)
        visit(operation->tensor(port));
    }
  }
}

Attributes with_integer(Attributes attributes, sailfin_attribute id, auto value) {
  const auto wide = static_cast<int64_t>(value);
  attributes.set(*attributes.spec(id), SAILFIN_INT64, 1, &wide);
  return attributes;
}

Attributes pointwise(Function function) {
  return with_integer(Attributes{pointwise_forward_spec.attributes}, SAILFIN_POINTWISE_FUNCTION,
                      function);
}

class Folder {
 public:
  Folder(const Graph& graph, std::span<const int64_t> constant_uids, DeviceKind device)
      : graph_{graph},
        device_{device},
        constants_{constant_uids.begin(), constant_uids.end()},
        readers_(graph.edges().size()),
        last_uid_{graph.edges().back().tensor->uid} {
    for (const int64_t uid : constant_uids) {
      const auto edge = graph.find_edge(uid);
      if (!edge || graph.edges()[*edge].is_written)
        reject("uid {} is a constant, but not an input of the graph", uid);
    }
    for (const auto& operation : graph.operations()) {
      for_each_tensor({&operation, 1}, false, [&](const Tensor& tensor) {
        readers_[graph.edge_of(tensor)].push_back(operation.get());
      });
    }
  }

  Folded run() {
    Operations varying;
    for (const auto& operation : graph_.operations()) {
      if (!is_constant(*operation)) {
        varying.push_back(operation);
        continue;
      }
      setup_.push_back(operation);
      for_each_tensor({&operation, 1}, true,
                      [&](const Tensor& made) { constants_.insert(made.uid); });
    }
    for (const auto& operation : varying) add_to_step(operation);
    return finish();
  }

 private:
  [[nodiscard]] bool is_virtual(const Tensor& tensor) const {
    const auto edge = graph_.find_edge(tensor.uid);
    return edge && graph_.edges()[*edge].is_virtual;
  }

  [[nodiscard]] bool is_constant(const std::optional<Tensor>& tensor) const {
    return !tensor || constants_.contains(tensor->uid);
  }

  [[nodiscard]] bool is_constant(const Operation& operation) const {
    for (std::size_t port = 0; port < operation.ports().size(); ++port) {
      const auto& tensor = operation.ports()[port];
      if (operation.writes(port) ? !is_virtual(*tensor) : !is_constant(tensor)) return false;
    }
    return true;
  }

  void add_to_step(const std::shared_ptr<const Operation>& operation) {
    Ports ports = operation->ports();
    const sailfin_kind kind = operation->spec().kind;
    if (kind == SAILFIN_CONVOLUTION_FPROP || kind == SAILFIN_CONVOLUTION_DGRAD) {
      const auto& convolution = static_cast<const Convolution&>(*operation);
      if (is_constant(convolution.weights()) && !convolution.weights().opaque)
        prepare_weights(convolution, ports);
    }
    if (folded_norms_.contains(operation.get()))
      prepare_parameters(static_cast<const BatchNorm&>(*operation), ports);
    step_.push_back(ports == operation->ports()
                        ? operation
                        : Operation::make(operation->spec(), operation->attributes(), ports));
  }

  // ---- Weights ----

  void prepare_weights(const Convolution& convolution, Ports& ports) {
    const Tensor& weights = convolution.weights();
    if (const BatchNorm* norm = foldable_norm(convolution)) {
      // The step reads none of a folded layer's own parameters.
      if (convolution.has_bias())
        ports[Convolution::bias_port] = cast(convolution.bias(), convolution.type());
      folded_norms_.insert(norm);
    }
    const auto key = std::tuple{weights.uid, convolution.direction, convolution.groups};
    if (!laid_out_.contains(key)) laid_out_[key] = laid_out(weights, convolution);
    ports[Convolution::weights_port] = laid_out_[key];
  }

  [[nodiscard]] const BatchNorm* foldable_norm(const Convolution& convolution) const {
    const auto& readers = readers_[graph_.edge_of(convolution.result())];
    if (!is_virtual(convolution.result()) || readers.size() != 1 ||
        readers[0]->spec().kind != SAILFIN_BATCH_NORM_FORWARD ||
        !is_constant(convolution.ports()[Convolution::bias_port]))
      return nullptr;
    const auto& norm = static_cast<const BatchNorm&>(*readers[0]);
    const auto parameters = std::span{norm.ports()}.first(BatchNorm::y).subspan(BatchNorm::scale);
    const bool is_fixed = std::ranges::all_of(
        parameters, [&](const std::optional<Tensor>& tensor) { return is_constant(tensor); });
    return is_fixed && !norm.training ? &norm : nullptr;
  }

  /// Leaves the convolution's epilogue a mean, one factor and a bias, in the type that it computes
  /// in. Scaled weights could overflow or underflow, and their rounding swamps x - mean if the mean
  /// is large.
  void prepare_parameters(const BatchNorm& norm, Ports& ports) {
    using enum BatchNorm::Port;
    for (const BatchNorm::Port port : {scale, mean, variance, inverse_std, bias}) {
      if (norm.has(port)) ports[port] = cast(norm.tensor(port), norm.wide_type());
    }
    // The factor is what the norm makes of a 1, with no mean or bias.
    Ports of_one = ports;
    of_one[x] = reshaped(filled(norm, 1), {1, norm.channels()});
    of_one[mean] = filled(norm, 0);
    of_one[bias] = std::nullopt;
    of_one[y] = new_tensor(norm.wide_type(), {1, norm.channels()});
    ports[inverse_std] = reshaped(
        add_to_setup(norm.spec(), norm.attributes(), std::move(of_one), y), {norm.channels()});
    ports[scale] = ports[variance] = std::nullopt;
  }

  Tensor laid_out(const Tensor& weights, const Convolution& convolution) {
    if (device_ == DeviceKind::cpu) {
      Attributes attributes{weight_packing_spec.attributes};
      attributes = with_integer(attributes, SAILFIN_WEIGHT_PACKING_GROUPS, convolution.groups);
      attributes =
          with_integer(attributes, SAILFIN_WEIGHT_PACKING_DIRECTION, convolution.direction);
      return add_to_setup(weight_packing_spec, attributes,
                          {weights, Tensor{.uid = new_uid(), .inferred = true}}, 1);
    }
    if (weights.is_channels_last()) return weights;
    Tensor copy = new_tensor(weights.type, weights.extents);
    copy.strides = channels_last_strides(copy.extents);
    return add_to_setup(pointwise_forward_spec, pointwise(Function::cast), {weights, {}, {}, copy},
                        Pointwise::result);
  }

  // ---- Operations on constants ----

  int64_t new_uid() { return last_uid_ = checked_add(last_uid_, 1, "the next uid"); }

  Tensor new_tensor(DType type, const Dims& extents) {
    return {
        .uid = new_uid(), .type = type, .extents = extents, .strides = row_major_strides(extents)};
  }

  Tensor add_to_setup(const OperationSpec& spec, Attributes attributes, Ports ports,
                      std::size_t result_port) {
    setup_.push_back(Operation::make(spec, std::move(attributes), std::move(ports)));
    const Tensor& result = setup_.back()->tensor(result_port);
    constants_.insert(result.uid);
    return result;
  }

  Tensor reshaped(const Tensor& x, const Dims& extents) {
    return add_to_setup(reshape_spec, Attributes{reshape_spec.attributes},
                        {x, new_tensor(x.type, extents)}, Reshape::out);
  }

  Tensor cast(const Tensor& x, DType type) {
    return add_to_setup(pointwise_forward_spec, pointwise(Function::cast),
                        {x, {}, {}, new_tensor(type, x.extents)}, Pointwise::result);
  }

  /// One for each channel. No operation makes a tensor from nothing, so this selects by the mean.
  Tensor filled(const BatchNorm& norm, double value) {
    Attributes attributes = pointwise(Function::where);
    for (const auto id : {SAILFIN_POINTWISE_OTHER_NUMBER, SAILFIN_POINTWISE_THIRD_NUMBER})
      attributes.set(*attributes.spec(id), SAILFIN_DOUBLE, 1, &value);
    return add_to_setup(
        pointwise_forward_spec, attributes,
        {norm.tensor(BatchNorm::mean), {}, {}, new_tensor(norm.wide_type(), {norm.channels()})},
        Pointwise::result);
  }

  Folded finish() {
    std::set<int64_t> read_by_step;
    for_each_tensor(step_, false, [&](const Tensor& tensor) { read_by_step.insert(tensor.uid); });
    std::vector<int64_t> setup_virtuals;
    for_each_tensor(setup_, true, [&](const Tensor& tensor) {
      if (!read_by_step.contains(tensor.uid)) setup_virtuals.push_back(tensor.uid);
    });
    std::vector<int64_t> step_virtuals;
    for_each_tensor(step_, true, [&](const Tensor& tensor) {
      if (is_virtual(tensor)) step_virtuals.push_back(tensor.uid);
    });
    if (step_.empty()) reject("the graph has no outputs");
    return {setup_.empty() ? nullptr : std::make_shared<Graph>(std::move(setup_), setup_virtuals),
            std::make_shared<Graph>(std::move(step_), step_virtuals)};
  }

  const Graph& graph_;
  DeviceKind device_;
  std::set<int64_t> constants_;
  std::vector<std::vector<const Operation*>> readers_;  ///< For each edge.
  int64_t last_uid_;
  std::set<const Operation*> folded_norms_;
  std::map<std::tuple<int64_t, ConvDirection, int64_t>, Tensor> laid_out_;
  Operations setup_;
  Operations step_;
};

}  // namespace

Folded fold(const Graph& graph, std::span<const int64_t> constant_uids, DeviceKind device) {
  std::shared_ptr<const Graph> chosen = with_chosen_layouts(graph);
  if (device == DeviceKind::cpu) chosen = with_rejoined_slices(*chosen);
  return Folder{*chosen, constant_uids, device}.run();
}

}  // namespace sailfin::impl
