#include "engines/cpu/int8/epilogue.hpp"

#include <algorithm>

#include "engines/cpu/tiling.hpp"

namespace sailfin::impl::cpu::int8 {
namespace {

Chain chain_of(const Problem& problem) {
  if (problem.after != nullptr) return *problem.after;
  const Tensor& y = problem.as<Convolution>().y();
  return {
      .extents = y.extents, .operands = {y}, .instructions = {{Math::result}}, .stores = {{0, 0}}};
}

std::vector<ChainAxis> pixel_axes(const Chain& chain) {
  std::vector<ChainAxis> axes;
  for (std::size_t number = chain.extents.size(); number-- > 0;) {
    if (number == 1 || chain.extents[number] == 1) continue;
    ChainAxis axis{chain.extents[number]};
    bool continues = !axes.empty();
    for (std::size_t i = 0; i < chain.operands.size(); ++i) {
      axis.steps.at(i) = chain.operands[i].strides[number];
      continues = continues && axis.steps.at(i) == axes.back().extent * axes.back().steps.at(i);
    }
    if (continues)
      axes.back().extent *= axis.extent;
    else
      axes.push_back(axis);
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

OperandSet steady_operands(const Chain& chain, std::span<const ChainAxis> axes) {
  OperandSet steady;
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    steady[i] = chain.is_read(i) &&
                std::ranges::all_of(axes, [&](const auto& axis) { return axis.steps.at(i) == 0; });
  }
  return steady;
}

}  // namespace

Epilogue::Epilogue(const Problem& problem, ScratchLayout& layout)
    : loops_{&loops()},
      chain_{chain_of(problem)},
      axes_{pixel_axes(chain_)},
      requantization_{loops_->requantize != nullptr ? Requantization::of(chain_) : std::nullopt},
      interpreter_{chain_, steady_operands(chain_, axes_), block_filters},
      scratch_{layout.add<std::byte>(interpreter_.scratch_bytes())} {}

Epilogue::Block::Block(const Epilogue& epilogue, const Memory& memory, Range channels)
    : k_{epilogue},
      ports_{memory.chain_ports},
      channels_{channels},
      run_{k_.interpreter_, k_.scratch_(memory.scratch)} {
  locate(0, 1);
  if (k_.requantization_ && length(channels) % Requantization::granule == 0) {
    requantization_ = &*k_.requantization_;
    spread(requantization_->factor, factors_.data());
    spread(requantization_->bias, biases_.data());
  } else {
    run_.prepare(patches_, length(channels));
  }
}

void Epilogue::Block::spread(const Requantization::Parameter& parameter, float* to) const {
  const Patch* const patch = parameter.operand ? &patches_[*parameter.operand] : nullptr;
  const float* const from = patch != nullptr ? static_cast<float*>(patch->data) : &parameter.number;
  const int64_t step = patch != nullptr ? patch->column_step : 0;
  if (step == 1) return void(std::copy_n(from, length(channels_), to));
  for (int64_t i = 0; i < length(channels_); ++i) to[i] = from[i * step];
}

void Epilogue::Block::locate(int64_t pixel, int64_t step) {
  const std::size_t count = k_.chain_.operands.size();
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor& operand = k_.chain_.operands[i];
    int64_t offset = channels_.begin * operand.strides[1];
    int64_t rest = pixel;
    for (const ChainAxis& axis : std::span{k_.axes_}.first(k_.axes_.size() - 1)) {
      offset += rest % axis.extent * axis.steps[i];
      rest /= axis.extent;
    }
    offset += rest * k_.axes_.back().steps[i];
    patches_[i] = {static_cast<std::byte*>(ports_[i]) + offset * size_of(operand.type),
                   step * k_.axes_[0].steps[i], operand.strides[1]};
  }
}

void Epilogue::Block::finish(Range pixels, float* sums, int64_t step) {
  const int64_t line = k_.axes_[0].extent;
  for (int64_t pixel = pixels.begin, rows = 0; pixel < pixels.end; pixel += rows * step) {
    locate(pixel, step);
    rows = std::min(pixels.end - pixel, line - pixel % line);
    if (step > 1) rows = ceil_div(rows, step);
    if (const Requantization* const steps = requantization_) {
      const Patch& to = patches_[steps->output];
      const Patch& other = patches_[steps->residual.value_or(steps->output)];
      k_.loops_->requantize(
          *steps, {sums, factors_.data(), biases_.data(), static_cast<std::uint8_t*>(other.data),
                   other.row_step, static_cast<std::uint8_t*>(to.data), to.row_step, rows,
                   length(channels_)});
    } else {
      rows = std::min(rows, k_.interpreter_.most_rows());
      run_.finish(patches_, {rows, length(channels_)}, {sums, block_filters});
    }
    sums += rows * block_filters;
  }
}

}  // namespace sailfin::impl::cpu::int8
