#include "ops/pooling.hpp"

#include <array>
#include <limits>
#include <utility>

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto mode_names = std::to_array<std::string_view>({"max", "average", "lp"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_POOLING_MODE, "mode", ValueForm::choice, mode_names},
    {SAILFIN_WINDOW_EXTENTS, "window", ValueForm::dims},
    {SAILFIN_WINDOW_STRIDES, "stride", ValueForm::dims},
    {SAILFIN_WINDOW_DILATIONS, "dilation", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_BEFORE, "pad", ValueForm::dims},
    {SAILFIN_WINDOW_PADS_AFTER, "pad_after", ValueForm::dims},
    {SAILFIN_WINDOW_AUTO_PAD, "auto_pad", ValueForm::choice, auto_pad_names},
    {SAILFIN_WINDOW_CEIL_MODE, "ceil_mode", ValueForm::flag},
    {SAILFIN_POOLING_ADAPTIVE_EXTENTS, "adaptive", ValueForm::dims},
    {SAILFIN_POOLING_GLOBAL, "global", ValueForm::flag},
    {SAILFIN_POOLING_COUNT_PADS, "count_pads", ValueForm::flag},
    {SAILFIN_POOLING_DIVISOR, "divisor", ValueForm::integer},
    {SAILFIN_POOLING_P, "p", ValueForm::real},
    {SAILFIN_POOLING_INDEX_KIND, "index_kind", ValueForm::choice, index_kind_names},
});

// In the order of Pooling::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_POOLING_X, "x", input, image},
    {SAILFIN_POOLING_Y, "y", output, image},
    {SAILFIN_POOLING_INDICES, "indices", optional_output, indices},
    {SAILFIN_POOLING_DY, "dy", absent, image},
    {SAILFIN_POOLING_DX, "dx", absent, image},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_POOLING_X, "x", optional_input, image},
    {SAILFIN_POOLING_Y, "y", optional_input, image},
    {SAILFIN_POOLING_INDICES, "indices", optional_input, indices},
    {SAILFIN_POOLING_DY, "dy", input, image},
    {SAILFIN_POOLING_DX, "dx", output, image},
});

}  // namespace

constexpr OperationSpec pooling_forward_spec{SAILFIN_POOLING_FORWARD, "pooling_forward",
                                             forward_ports, attribute_table, check_as<Pooling>};
constexpr OperationSpec pooling_backward_spec{SAILFIN_POOLING_BACKWARD, "pooling_backward",
                                              backward_ports, attribute_table, check_as<Pooling>};

DType compact_index_type(int64_t window_taps) {
  if (window_taps <= 256) return DType::u8;
  return window_taps <= std::numeric_limits<std::int32_t>::max() ? DType::i32 : DType::i64;
}

DType index_type(const WindowAxes& axes, IndexKind kind) {
  const DType compact = compact_index_type(count_taps(axes));
  return kind == IndexKind::compact ? compact : DType::i64;
}

Dims steps_of_indices(const WindowAxes& axes, IndexKind kind) {
  Dims steps;
  for (const WindowAxis& axis : axes) {
    steps.push_back(kind == IndexKind::compact ? axis.window : axis.input);
  }
  int64_t step = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    int64_t& slot = steps[kind == IndexKind::onnx_column_major ? i : axes.size() - 1 - i];
    const int64_t extent = std::exchange(slot, step);
    step *= extent;
  }
  steps.push_back(kind >= IndexKind::onnx ? step : 0);
  return steps;
}

void check_planes(const Tensor& tensor, std::string_view port) {
  if (tensor.rank() < 3 || tensor.rank() > 2 + max_spatial_axes) {
    reject("{} has rank {}; expected N, C and 1 to {} spatial axes", port, tensor.rank(),
           max_spatial_axes);
  }
  if (std::find(tensor.extents.begin() + 1, tensor.extents.end(), 0) != tensor.extents.end()) {
    reject("{} has extents {}; only the batch may be empty", port, list_text(tensor.extents));
  }
}

void check_floating(const Tensor& tensor, std::string_view port) {
  if (!is_floating(tensor.type)) {
    fail(Status::not_supported, "{} has type {}; expected a float", port, name(tensor.type));
  }
}

Dims pooled_extents(const Tensor& input, const WindowAxes& axes) {
  Dims extents{input.extents[0], input.extents[1]};
  for (const WindowAxis& axis : axes) extents.push_back(axis.output);
  return extents;
}

Pooling::Pooling(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      mode{attributes().choice<PoolMode>(SAILFIN_POOLING_MODE)},
      count_pads{attributes().flag(SAILFIN_POOLING_COUNT_PADS)},
      divisor{attributes().integer(SAILFIN_POOLING_DIVISOR).value_or(0)},
      p{attributes().real(SAILFIN_POOLING_P).value_or(2)},
      index_kind{attributes().choice<IndexKind>(SAILFIN_POOLING_INDEX_KIND)} {
  if (is_backward() && has(x)) expect(dx, tensor(x).type, tensor(x).extents, tensor(x));
  check_input();
  read_axes();
  check_mode();
  check_ports();
}

void Pooling::check_input() const {
  const Tensor& input = unpooled();
  const char* port = is_backward() ? "dx" : "x";
  if (input.inferred) reject("dx needs a type and extents when x is not set");
  check_planes(input, port);
  const bool picks_bytes = size_of(input.type) == 1 && mode == PoolMode::max && !is_backward();
  if (!is_floating(input.type) && !picks_bytes) {
    fail(Status::not_supported, "{} has type {}; expected a float, or i8 or u8 for max forward",
         port, name(input.type));
  }
}

void Pooling::read_axes() {
  const Dims* window = attributes().dims(SAILFIN_WINDOW_EXTENTS);
  const Dims* adaptive = attributes().dims(SAILFIN_POOLING_ADAPTIVE_EXTENTS);
  const bool global = attributes().flag(SAILFIN_POOLING_GLOBAL);
  if (std::ranges::count(std::array{window != nullptr, adaptive != nullptr, global}, true) != 1) {
    reject("set exactly one of window, adaptive and global");
  }
  const auto spatial = std::span{unpooled().extents}.subspan(2);
  if (window != nullptr) {
    axes = sliding_axes(spatial, *window, *window, attributes());
    return;
  }
  forbid({SAILFIN_WINDOW_STRIDES, SAILFIN_WINDOW_DILATIONS, SAILFIN_WINDOW_PADS_BEFORE,
          SAILFIN_WINDOW_PADS_AFTER, SAILFIN_WINDOW_AUTO_PAD, SAILFIN_WINDOW_CEIL_MODE},
         "adaptive or global pooling");
  Dims ones;
  while (ones.size() < spatial.size()) ones.push_back(1);
  axes = adaptive_axes(spatial, global ? ones : *adaptive);
}

void Pooling::check_mode() const {
  const std::string_view context = mode == PoolMode::max       ? "max pooling"
                                   : mode == PoolMode::average ? "average pooling"
                                                               : "Lp pooling";
  if (mode != PoolMode::average) {
    forbid({SAILFIN_POOLING_COUNT_PADS, SAILFIN_POOLING_DIVISOR}, context);
  }
  if (mode != PoolMode::lp) forbid({SAILFIN_POOLING_P}, context);
  if (mode != PoolMode::max && has(indices)) reject("{} has no indices", context);
  if (!has(indices)) forbid({SAILFIN_POOLING_INDEX_KIND}, "pooling without indices");
  if (attributes().has(SAILFIN_POOLING_DIVISOR) && divisor == 0) reject("divisor must not be 0");
  if (std::isnan(p) || p <= 0) reject("p is {}; it must be above 0", p);
}

void Pooling::check_ports() {
  const Dims extents = pooled_extents(unpooled(), axes);
  expect(y, type(), extents, unpooled());
  expect(dy, type(), extents, unpooled());
  expect(indices, index_type(axes, index_kind), extents, pooled());

  if (uses(x) && !has(x)) {
    reject("{}", mode == PoolMode::max ? "max backward needs indices or x" : "Lp backward needs x");
  }
  if (uses(y) && !has(y)) reject("Lp backward needs y");
}

bool Pooling::uses(Port port) const {
  if (!is_backward()) return has(port);
  if (port == x) return mode == PoolMode::lp || (mode == PoolMode::max && !has(indices));
  if (port == y) return mode == PoolMode::lp && !is_max_norm();
  return has(port);
}

int64_t Pooling::window_taps() const { return count_taps(axes); }

Dims Pooling::index_steps() const { return steps_of_indices(axes, index_kind); }

}  // namespace sailfin::impl
