#include "plan/next_layers.hpp"

#include <algorithm>

#include "ops/operations.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl {
namespace {

constexpr int pyramid_levels = 4;
/// Larger layers are no part of a pyramid, and their multiples might pass a limit.
constexpr int64_t most_pyramid_channels = 4096;
constexpr int64_t most_pyramid_elements = int64_t{1} << 32;

/// Layers that read one image.
class LayersOn {
 public:
  LayersOn(const Convolution& like, const Dims& extents) : like_{like}, extents_{extents} {}

  [[nodiscard]] std::shared_ptr<const Graph> convolution(int64_t filters, int64_t window,
                                                         int64_t stride, int64_t groups) const {
    Attributes attributes = windows(like_.spec(), window, stride);
    set(attributes, SAILFIN_CONVOLUTION_GROUPS, {groups});
    Dims weights{filters, extents_[1] / groups};
    Dims y{extents_[0], filters};
    for (std::size_t axis = 2; axis < extents_.size(); ++axis) {
      weights.push_back(window);
      y.push_back(ceil_div(extents_[axis], stride));
    }
    return graph_of(like_.spec(), attributes,
                    {packed(1, extents_), packed(2, weights), packed(3, y)});
  }

  /// A window of 0 is global.
  [[nodiscard]] std::shared_ptr<const Graph> pooling(PoolMode mode, int64_t window) const {
    const OperationSpec& spec = pooling_forward_spec;
    Attributes attributes = window > 0 ? windows(spec, window, 2) : Attributes{spec.attributes};
    set(attributes, SAILFIN_POOLING_MODE, {static_cast<int64_t>(mode)});
    if (window > 0) {
      set(attributes, SAILFIN_WINDOW_EXTENTS, along_each_axis(window));
    } else {
      set(attributes, SAILFIN_POOLING_GLOBAL, {1});
    }
    return graph_of(spec, attributes, {packed(1, extents_), Tensor{.uid = 2, .inferred = true}});
  }

 private:
  static void set(Attributes& attributes, sailfin_attribute id, const Dims& values) {
    attributes.set(*attributes.spec(id), SAILFIN_INT64, std::ssize(values), values.begin());
  }

  static std::shared_ptr<const Graph> graph_of(const OperationSpec& spec,
                                               const Attributes& attributes, Ports ports) {
    ports.resize(spec.ports.size());
    return std::make_shared<Graph>(std::vector{Operation::make(spec, attributes, std::move(ports))},
                                   std::span<const int64_t>{});
  }

  [[nodiscard]] Dims along_each_axis(int64_t value) const {
    Dims values;
    while (values.size() + 2 < extents_.size()) values.push_back(value);
    return values;
  }

  [[nodiscard]] Attributes windows(const OperationSpec& spec, int64_t window,
                                   int64_t stride) const {
    Attributes attributes{spec.attributes};
    set(attributes, SAILFIN_WINDOW_STRIDES, along_each_axis(stride));
    set(attributes, SAILFIN_WINDOW_PADS_BEFORE, along_each_axis((window - 1) / 2));
    return attributes;
  }

  [[nodiscard]] Tensor packed(int64_t uid, const Dims& extents) const {
    return {.uid = uid,
            .type = like_.type(),
            .extents = extents,
            .strides = like_.y().strides_like(extents)};
  }

  const Convolution& like_;
  Dims extents_;
};

}  // namespace

const Convolution* lone_convolution(const Graph& graph) {
  if (graph.operations().size() != 1) return nullptr;
  const Operation& only = *graph.operations().front();
  const bool convolves = &only.spec() == &convolution_fprop_spec ||
                         traits(only).gradient_of == &convolution_fprop_spec;
  return convolves ? static_cast<const Convolution*>(&only) : nullptr;
}

std::vector<std::shared_ptr<const Graph>> next_layers(const Convolution& first) {
  if (first.y().elements() > most_pyramid_elements) return {};

  std::vector<std::shared_ptr<const Graph>> layers;
  Dims extents = first.y().extents;
  for (int level = 0; level < pyramid_levels && extents[1] <= most_pyramid_channels; ++level) {
    for (std::size_t axis = 2; axis < extents.size(); ++axis)
      extents[axis] = std::max<int64_t>(ceil_div(extents[axis], int64_t{2}), 2);
    const int64_t channels = extents[1];
    const LayersOn on{first, extents};
    for (const int64_t filters : {ceil_div(channels, int64_t{4}), channels, 4 * channels})
      layers.push_back(on.convolution(filters, 1, 1, 1));
    for (const int64_t stride : {1, 2}) {
      layers.push_back(on.convolution(stride * channels, 3, stride, 1));
      layers.push_back(on.convolution(channels, 3, stride, channels));
    }
    if (first.direction == ConvDirection::fprop) {
      for (const PoolMode mode : {PoolMode::max, PoolMode::average}) {
        for (const int64_t window : {2, 3}) layers.push_back(on.pooling(mode, window));
      }
      layers.push_back(on.pooling(PoolMode::average, 0));
    }
    extents[1] *= 2;
  }
  return layers;
}

}  // namespace sailfin::impl
