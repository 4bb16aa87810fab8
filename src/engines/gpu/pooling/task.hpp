// A pooling problem as the kernels see it: tensors in slots, and no axis that does nothing.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "engines/gpu/kernels/pooling/arguments.hpp"
#include "engines/gpu/pooling/chains.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::gpu {

struct PoolTask {
  struct Slot {
    Tensor tensor;
    Address address;
  };

  explicit PoolTask(const Pooling& pooling);

  [[nodiscard]] std::size_t rank() const { return axes.size(); }
  [[nodiscard]] int64_t planes() const { return batch * channels; }
  [[nodiscard]] int64_t window_taps() const;
  [[nodiscard]] bool is_global() const {
    return rank() == 1 && axes[0].adaptive && axes[0].is_global();
  }
  [[nodiscard]] bool is_max_norm() const { return mode == PoolMode::lp && std::isinf(p); }
  [[nodiscard]] bool selects() const { return mode == PoolMode::max || is_max_norm(); }
  /// Whether the device compares two of its elements at once.
  [[nodiscard]] bool selects_pairs(const GpuInfo& gpu) const;
  /// A backward pass that has no indices and must find the winners in x.
  [[nodiscard]] bool searches() const { return is_backward && selects() && !slots[sf::side_slot]; }

  /// Whether a slot's tensor is read by windows. The others have the result's extents.
  [[nodiscard]] bool is_source(std::size_t slot) const {
    return slot == sf::source_slot || (slot == sf::side_slot && is_backward);
  }

  [[nodiscard]] bool is_channels_first() const;
  /// Whether neighbouring channels of the tensor on the input's side are neighbours in memory.
  [[nodiscard]] bool has_channels_inside() const;
  /// Whether one access can move so many neighbouring channels of every tensor.
  [[nodiscard]] bool holds_packs(int64_t lanes) const;
  /// Whether every position and tap number fits 32 bits; and every offset too.
  [[nodiscard]] bool has_small_geometry() const;
  [[nodiscard]] bool has_small_offsets() const;

  /// Adds a spatial axis of extent 1.
  void insert_unit_axis(std::size_t axis);

  [[nodiscard]] sf::PoolGeometry geometry(int64_t strip) const;
  [[nodiscard]] std::array<sf::PoolStrides, sf::pool_slots> strides() const;
  [[nodiscard]] Addresses addresses() const;

  /// The size of the reducer's state for one lane.
  [[nodiscard]] int64_t state_bytes(int64_t tap_bytes) const;

  // Template arguments, as kernels spell them.
  [[nodiscard]] std::string reducer(std::string_view tap_type) const;
  [[nodiscard]] std::string gradient_rule(std::string_view tap_type) const;
  [[nodiscard]] std::string_view side_type() const;

  bool is_backward;
  DType type;
  PoolMode mode;
  double p;
  bool count_pads;
  int64_t divisor;
  bool position_indices;
  int64_t batch;
  int64_t channels;
  WindowAxes axes;
  Dims index_steps;  ///< For each axis.
  int64_t plane_index_step = 0;
  std::array<std::optional<Slot>, sf::pool_slots> slots;
  PoolChains chains;

 private:
  void remove_axis(std::size_t axis);
  void merge_global_axes();
};

}  // namespace sailfin::impl::gpu
