#include "engines/gpu/convolution/task.hpp"

#include <algorithm>

namespace sailfin::impl::gpu {
namespace {

Operand operand_of(const Convolution& convolution, Convolution::Port port) {
  const Tensor& tensor = convolution.tensor(port);
  Operand operand{.address = {port}, .type = tensor.type, .alignment = tensor.alignment};
  for (std::size_t i = 0; i < tensor.rank(); ++i) {
    const std::size_t axis = tensor.rank() == 1 ? 1 : i < 2 ? i : sf::conv_rank - tensor.rank() + i;
    operand.extents.at(axis) = tensor.extents[i];
    operand.strides.at(axis) = tensor.extents[i] > 1 ? tensor.strides[i] : 0;
  }
  return operand;
}

}  // namespace

Operand Operand::interleaved(DType type, const Five& extents, int64_t pitch) {
  Operand operand{.type = type, .extents = extents};
  operand.strides[1] = 1;
  for (const std::size_t axis : {4, 3, 2, 0}) {
    operand.strides.at(axis) = pitch;
    pitch *= extents.at(axis);
  }
  return operand;
}

int64_t Operand::reach() const {
  int64_t span = 1;
  for (std::size_t i = 0; i < extents.size(); ++i) span += (extents[i] - 1) * std::abs(strides[i]);
  return span;
}

int64_t Operand::granule(std::initializer_list<std::size_t> except) const {
  int64_t multiples = (default_alignment | alignment) / size_of(type);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] > 1 && std::ranges::count(except, axis) == 0) multiples |= strides[axis];
  }
  return multiples & -multiples;
}

int64_t Operand::channel_lanes() const {
  return strides[1] == 1 || extents[1] == 1 ? granule({1}) : 0;
}

std::optional<int64_t> Operand::flat_step() const {
  std::optional<int64_t> step;
  int64_t inner = 1;
  for (const std::size_t axis : {4, 3, 2}) {
    if (extents[axis] == 1) continue;
    if (step && strides[axis] != *step * inner) return std::nullopt;
    step = step.value_or(strides[axis]);
    inner *= extents[axis];
  }
  return step.value_or(0);
}

Operand Operand::reversed() const {
  Operand other = *this;
  for (std::size_t axis = 2; axis < extents.size(); ++axis) {
    other.address.offset += (extents[axis] - 1) * strides[axis] * size_of(type);
    other.strides[axis] = -strides[axis];
  }
  if (other.address.offset != 0) other.alignment = size_of(type);
  return other;
}

ConvTask::ConvTask(const Convolution& convolution)
    : direction{convolution.direction},
      x{operand_of(convolution, Convolution::x_port)},
      weights{operand_of(convolution, Convolution::weights_port)},
      y{operand_of(convolution, Convolution::y_port)},
      axes{convolution.volume_axes()},
      spatial_rank{static_cast<int>(convolution.axes.size())},
      groups{convolution.groups},
      group_channels{convolution.group_channels()},
      group_filters{convolution.group_filters()},
      flipped{convolution.flipped},
      meets_fillers{is(ConvDirection::wgrad) && (groups > 1 || convolution.has_padding())},
      accumulate{convolution.accumulates()},
      small{has_small_offsets(convolution)} {
  if (convolution.has_bias()) bias = operand_of(convolution, Convolution::bias_port);
  for (const WindowAxis& axis : axes) {
    constexpr int64_t limit = 1 << 28;
    small = small && axis.stride < limit / axis.output && axis.span() < limit &&
            axis.pad_before < limit;
  }
}

double ConvTask::products() const {
  auto count = static_cast<double>(y.elements()) * static_cast<double>(group_channels);
  for (const WindowAxis& axis : axes)
    count *= static_cast<double>(std::min(axis.window, ceil_div(axis.input, axis.dilation)));
  return count;
}

int64_t ConvTask::moved_bytes() const {
  constexpr int64_t sector_bytes = 32;
  int64_t elements = x.extents[0] * x.extents[1];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t apart = std::max<int64_t>(std::abs(x.strides.at(2 + i)), 1) * size_of(type());
    const int64_t read = axes[i].output * (axes[i].window + sector_bytes / apart);
    elements *= is(ConvDirection::dgrad) ? axes[i].input : std::min(axes[i].input, read);
  }
  return (elements + y.elements()) * size_of(type());
}

double Steps::memory_cycles(int64_t bytes) const {
  return static_cast<double>(bytes) / (rates.memory_bytes * gpu.multiprocessors);
}

double Steps::memory_cycles(const ConvTask& task) const {
  return memory_cycles((task.x.elements() + task.y.elements()) * size_of(task.type()));
}

double Steps::product_cycles(double products, DType type, Units units) const {
  const double rate = units != Units::scalar ? rates.matrix_products / (type == DType::f32 ? 2 : 1)
                      : type == DType::f64   ? rates.f64_products
                                             : rates.f32_products;
  return products / (rate * gpu.multiprocessors);
}

double Steps::issue_cycles(double instructions) const {
  return product_cycles(instructions, DType::f32, Units::scalar);
}

bool Steps::considers(std::string name, std::string_view wanted) {
  if (!wanted.empty() && !(name + ">").starts_with(wanted)) return false;
  variants.push_back(std::move(name));
  return true;
}

Address Steps::allocate(int64_t bytes) {
  constexpr int64_t alignment = 256;
  const int64_t offset = round_up(recipe.workspace_bytes, alignment);
  recipe.workspace_bytes = offset + bytes;
  return {Address::workspace, offset};
}

Operand Steps::allocate(DType type, const Five& extents, int64_t pitch) {
  Operand operand = Operand::interleaved(type, extents, pitch);
  operand.address = allocate(extents[0] * operand.strides[0] * size_of(type));
  return operand;
}

}  // namespace sailfin::impl::gpu
