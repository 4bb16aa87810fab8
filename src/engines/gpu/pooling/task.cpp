#include "engines/gpu/pooling/task.hpp"

#include <algorithm>

namespace sailfin::impl::gpu {
namespace {

/// Leaves room for a block's or an unrolled loop's overshoot.
constexpr int64_t small_limit = INT32_MAX - (1 << 24);

template <class List>
List without(const List& list, std::size_t position) {
  List result;
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (i != position) result.push_back(list[i]);
  }
  return result;
}

template <class List, class Value>
void insert(List& list, std::size_t position, const Value& value) {
  list.push_back(value);
  std::rotate(list.begin() + position, list.end() - 1, list.end());
}

bool does_nothing(const WindowAxis& axis) { return axis.input == 1 && axis.is_global(); }

}  // namespace

PoolTask::PoolTask(const Pooling& pooling)
    : is_backward{pooling.is_backward()},
      type{pooling.type()},
      mode{pooling.mode},
      p{pooling.p},
      count_pads{pooling.count_pads && !pooling.axes[0].adaptive},
      divisor{pooling.divisor},
      position_indices{pooling.index_kind != IndexKind::compact},
      batch{pooling.batch()},
      channels{pooling.channels()},
      axes{pooling.axes},
      index_steps{pooling.index_steps()} {
  plane_index_step = index_steps.back();
  index_steps = without(index_steps, rank());

  const auto fill = [&](sf::PoolSlot slot, Pooling::Port port) {
    if (pooling.uses(port)) slots.at(slot) = Slot{pooling.tensor(port), {port}};
  };
  fill(sf::source_slot, is_backward ? Pooling::dy : Pooling::x);
  fill(sf::result_slot, is_backward ? Pooling::dx : Pooling::y);
  fill(sf::side_slot, Pooling::indices);
  if (is_backward) {
    fill(sf::side_slot, Pooling::y);
    fill(sf::x_slot, Pooling::x);
  }

  for (std::size_t axis = rank(); axis-- > 0 && rank() > 1;) {
    if (does_nothing(axes[axis])) remove_axis(axis);
  }
  if (std::ranges::all_of(axes, &WindowAxis::is_global)) merge_global_axes();
}

void PoolTask::remove_axis(std::size_t axis) {
  axes = without(axes, axis);
  index_steps = without(index_steps, axis);
  for (auto& slot : slots) {
    if (!slot) continue;
    slot->tensor.extents = without(slot->tensor.extents, 2 + axis);
    slot->tensor.strides = without(slot->tensor.strides, 2 + axis);
  }
}

void PoolTask::insert_unit_axis(std::size_t axis) {
  insert(axes, axis, WindowAxis{});
  insert(index_steps, axis, 0);
  for (auto& slot : slots) {
    if (!slot) continue;
    insert(slot->tensor.extents, 2 + axis, 1);
    insert(slot->tensor.strides, 2 + axis, 0);
  }
}

void PoolTask::merge_global_axes() {
  // As adaptive axes, their extents are run-time arguments: one kernel serves every size.
  for (WindowAxis& axis : axes)
    axis = {.input = axis.input, .window = axis.input, .adaptive = true};
  count_pads = false;

  for (std::size_t inner = rank() - 1; inner > 0; --inner) {
    const int64_t extent = axes[inner].input;
    const bool strides_nest = std::ranges::all_of(slots, [&](const auto& slot) {
      if (!slot || slot->tensor.extents[2 + inner] == 1) return true;
      return slot->tensor.strides[1 + inner] == slot->tensor.strides[2 + inner] * extent;
    });
    if (!strides_nest || index_steps[inner - 1] != index_steps[inner] * extent) continue;
    axes[inner].input = axes[inner].window = axes[inner - 1].input * extent;
    for (auto& slot : slots) {
      if (slot) slot->tensor.extents[2 + inner] *= slot->tensor.extents[1 + inner];
    }
    remove_axis(inner - 1);
  }
}

int64_t PoolTask::window_taps() const {
  int64_t taps = 1;
  for (const WindowAxis& axis : axes) taps *= axis.window;
  return taps;
}

bool PoolTask::selects_pairs(const GpuInfo& gpu) const {
  return selects() && size_of(type) == 2 && !gpu.is_amd() && gpu.lanes == 32 &&
         !gpu.architecture.starts_with("sm_7") && !gpu.architecture.starts_with("sm_8");
}

bool PoolTask::is_channels_first() const {
  return std::ranges::all_of(
      slots, [](const auto& slot) { return !slot || slot->tensor.is_channels_first(); });
}

bool PoolTask::has_channels_inside() const {
  const auto& unpooled = slots[is_backward ? sf::result_slot : sf::source_slot];
  return unpooled && channels > 1 && unpooled->tensor.strides[1] == 1;
}

bool PoolTask::holds_packs(int64_t lanes) const {
  constexpr int64_t access_bytes = 16;
  return std::ranges::all_of(slots, [&](const auto& slot) {
    if (!slot) return true;
    const Tensor& tensor = slot->tensor;
    if (tensor.extents[1] % lanes != 0 || tensor.strides[1] != 1) return false;
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (axis != 1 && tensor.extents[axis] > 1 && tensor.strides[axis] % lanes != 0) return false;
    }
    return tensor.alignment >= std::min(lanes * size_of(tensor.type), access_bytes);
  });
}

bool PoolTask::has_small_geometry() const {
  int64_t plane = 1;
  for (const WindowAxis& axis : axes) {
    constexpr int64_t unrolled = 64;
    const int64_t padded = axis.input + axis.pad_before + axis.pad_after;
    if (std::max({padded, axis.span(), axis.dilation}) > small_limit / 2) return false;
    if (axis.stride > small_limit / 2 / unrolled) return false;
    if (axis.adaptive && axis.input + 1 > small_limit / (axis.output + 1)) return false;
    plane *= axis.input;
  }
  return plane <= small_limit && window_taps() <= small_limit / 2;
}

bool PoolTask::has_small_offsets() const {
  return std::ranges::all_of(slots, [](const auto& slot) {
    if (!slot) return true;
    const Reach reach = slot->tensor.reach();
    return std::max(reach.end - reach.begin, slot->tensor.elements()) <= small_limit;
  });
}

sf::PoolGeometry PoolTask::geometry(int64_t strip) const {
  sf::PoolGeometry geometry{.axes = {},
                            .plane_index_step = plane_index_step,
                            .p = p,
                            .divisor = static_cast<double>(divisor),
                            .strip = static_cast<int>(strip),

                            .count_pads = count_pads,
                            .position_indices = position_indices};
  for (std::size_t i = 0; i < rank(); ++i) {
    const WindowAxis& axis = axes[i];
    geometry.axes[i] = {divider(axis.input),         divider(axis.output), divider(axis.stride),
                        divider(axis.dilation),      divider(axis.window), axis.pad_before,
                        axis.input + axis.pad_after, index_steps[i]};
  }
  return geometry;
}

std::array<sf::PoolStrides, sf::pool_slots> PoolTask::strides() const {
  std::array<sf::PoolStrides, sf::pool_slots> all{};
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const auto& slot = slots.at(i);
    if (!slot) continue;
    const Dims& steps = slot->tensor.strides;
    all.at(i) = {steps[0], steps[1], {}};
    std::copy(steps.begin() + 2, steps.end(), all.at(i).axes);
  }
  return all;
}

Addresses PoolTask::addresses() const {
  Addresses result;
  for (const auto& slot : slots) result.push_back(slot ? slot->address : Address{});
  return result;
}

int64_t PoolTask::state_bytes(int64_t tap_bytes) const {
  const int64_t number = std::max<int64_t>(size_of(type), 4);
  if (selects()) return 2 * std::max(number, tap_bytes);
  return number * (mode == PoolMode::average || p == 1 ? 1 : p == 2 ? 3 : 2);
}

std::string PoolTask::reducer(std::string_view tap_type) const {
  const std::string_view element = kernel_type(type);
  if (selects()) return text("sf::MaxReducer<{}, {}, {}>", element, tap_type, is_max_norm());
  if (mode == PoolMode::average || p == 1) {
    return text("sf::SumReducer<{}, {}>", element, mode == PoolMode::lp);
  }
  return text("sf::{}Reducer<{}>", p == 2 ? "Squares" : "Powers", element);
}

std::string PoolTask::gradient_rule(std::string_view tap_type) const {
  const std::string_view element = kernel_type(type);
  if (selects()) {
    return text("sf::MaxGradient<{}, {}, {}>", element, searches() ? tap_type : side_type(),
                is_max_norm());
  }
  if (mode == PoolMode::average) return text("sf::AverageGradient<{}>", element);
  return text("sf::NormGradient<{}, {}>", element, p == 1 || p == 2 ? static_cast<int>(p) : 0);
}

std::string_view PoolTask::side_type() const {
  const auto& side = slots[sf::side_slot];
  return side ? kernel_type(side->tensor.type) : "sf::Unused";
}

}  // namespace sailfin::impl::gpu
