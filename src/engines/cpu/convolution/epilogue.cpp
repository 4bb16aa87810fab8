#include "engines/cpu/convolution/epilogue.hpp"

#include <algorithm>
#include <cmath>

namespace sailfin::impl::cpu {
namespace {

OperandSet per_channel_operands(const Chain& chain) {
  OperandSet steady;
  for (std::size_t i = 0; i < chain.operands.size(); ++i)
    steady[i] = Image{chain.operands[i]}.steps == Four{};
  return steady;
}

/// Those that come before the first that cannot be flattened along with the result.
std::vector<Image> images_of(const Chain& chain, const Layer& layer) {
  std::vector<Image> images;
  for (Tensor operand : chain.operands) {
    operand.extents = chain.extents;
    std::optional<Image> image{operand};
    if (image->extents != layer.result.extents) image = image->flattened();
    if (!image) break;
    images.push_back(*image);
  }
  return images;
}

/// Takes steps off a chain, from its last to the anchor's result.
class Peeler {
 public:
  Peeler(const Chain& chain, std::span<const Image> images)
      : chain_{chain}, images_{images}, at_{chain.stores.back().instruction} {}

  [[nodiscard]] bool is_at(std::size_t instruction) const { return at_ == instruction; }
  [[nodiscard]] bool is_done() const { return value().math == Math::result; }

  /// A sum or a product with an operand that has those steps.
  std::optional<std::size_t> take(Function function, const Four& steps) {
    if (!value().is(function)) return std::nullopt;
    for (const std::size_t other : {1, 0}) {
      const auto operand = operand_at(other, steps);
      if (!operand || (other == 0 && function == Function::subtract)) continue;
      at_ = value().arguments[1 - other];
      return operand;
    }
    return std::nullopt;
  }

  void take_activation(ShortChain& found) {
    using enum ShortChain::Activation;
    const Instruction& step = value();
    const auto constant = [&](std::size_t i) { return chain_.constants[argument(i).slot]; };
    if (step.is(Function::relu)) {
      found.activation = clip;
      found.parameters = {0, INFINITY};
    } else if (step.is(Function::clip)) {
      found.activation = clip;
      found.parameters = {constant(1), constant(2)};
    } else if (step.is(Function::leaky_relu)) {
      found.activation = leaky_relu;
      found.parameters = {constant(1)};
    } else if (step.math == Math::formula && step.arguments.size() == 1) {
      found.activation = step.is(Function::hard_swish) ? hard_swish : other;
      found.formula = chain_loops(chain_.compute).formula(step);
    } else {
      return;
    }
    at_ = step.arguments[0];
  }

  ShortChain::Scaling take_scaling() {
    ShortChain::Scaling scaling{.factor = take(Function::multiply, {})};
    if (!scaling.factor && value().is(Function::multiply_add) && operand_at(1, {}) &&
        operand_at(2, {})) {
      scaling = {.factor = operand_at(1, {}), .bias = operand_at(2, {})};
      at_ = value().arguments[0];
    }
    scaling.subtracts = value().is(Function::subtract);
    scaling.shift = take(scaling.subtracts ? Function::subtract : Function::add, {});
    return scaling;
  }

 private:
  [[nodiscard]] const Instruction& value() const { return chain_.instructions[at_]; }
  [[nodiscard]] const Instruction& argument(std::size_t i) const {
    return chain_.instructions[value().arguments[i]];
  }

  /// The operand that an argument reads, if tiles can read it in place and it has these steps.
  [[nodiscard]] std::optional<std::size_t> operand_at(std::size_t i, const Four& steps) const {
    const Instruction& read = argument(i);
    if (read.math != Math::read) return std::nullopt;
    const Image& image = images_[read.slot];
    return image.is_buffer_of(chain_.compute) && image.steps == steps ? std::optional{read.slot}
                                                                      : std::nullopt;
  }

  const Chain& chain_;
  std::span<const Image> images_;
  std::size_t at_;
};

}  // namespace

std::optional<ShortChain> ShortChain::of(const Chain& chain, const Layer& layer) {
  const std::vector<Image> images = images_of(chain, layer);
  ShortChain found{images[chain.stores.back().operand], chain.stores.back().operand};
  const auto is_plain = [&](const Chain::Sink& store) {
    const Image& image = images[store.operand];
    return image.is_buffer_of(chain.compute) && image.steps == found.image.steps;
  };
  if (!std::ranges::all_of(chain.stores, is_plain) || chain.stores.size() > 2) return std::nullopt;

  Peeler steps{chain, images};
  if (chain.stores.size() == 1) found.addend = steps.take(Function::add, found.image.steps);
  steps.take_activation(found);
  found.adds_last = found.addend.has_value();
  if (chain.stores.size() == 2) {
    if (!steps.is_at(chain.stores[0].instruction)) return std::nullopt;
    found.before_activation = chain.stores[0].operand;
  }
  if (!found.addend) found.addend = steps.take(Function::add, found.image.steps);
  found.scaling = steps.take_scaling();
  return steps.is_done() ? std::optional{found} : std::nullopt;
}

bool Epilogue::fits(const Chain& chain, const Layer& layer) {
  return layer.path != Path::few_columns && chain.reduced() == nullptr &&
         images_of(chain, layer).size() == chain.operands.size();
}

Epilogue::Epilogue(const Chain& chain, const Layer& layer, ScratchLayout& layout,
                   int64_t most_channels)
    : chain_{&chain},
      images_{images_of(chain, layer)},
      most_columns_{std::min<int64_t>(most_channels, 64)},
      interpreter_{chain, per_channel_operands(chain), most_columns_},
      scratch_{layout.add<std::byte>(interpreter_.scratch_bytes())} {}

void Epilogue::run(std::span<void* const> ports, std::byte* scratch, const Box& box, Range channels,
                   const Rows& result) const {
  // Rows of the box that follow one another in every operand are taken as one.
  Four size = box.size;
  for (const std::size_t axis : {2, 1, 0}) {
    const auto continues = [&](const Image& image) {
      return image.steps[axis] == size[3] * image.steps[3];
    };
    if (size[axis] > 1 && !std::ranges::all_of(images_, continues)) break;
    size[3] *= std::exchange(size[axis], 1);
  }
  Interpreter::Run run{interpreter_, scratch_(scratch)};
  Patches patches;
  for (int64_t channel = channels.begin; channel < channels.end; channel += most_columns_) {
    const int64_t columns = std::min(most_columns_, channels.end - channel);
    for (int64_t pixel = 0, rows = 0; pixel < box.pixels(); pixel += rows) {
      const int64_t line = pixel / size[3];
      const Four at{line / size[2] / size[1], line / size[2] % size[1], line % size[2],
                    pixel % size[3]};
      rows = std::min(interpreter_.most_rows(), size[3] - at[3]);
      for (std::size_t i = 0; i < images_.size(); ++i) {
        const Image& image = images_[i];
        int64_t offset = channel * image.channel_step;
        for (std::size_t axis = 0; axis < at.size(); ++axis)
          offset += (box.begin[axis] + at[axis]) * image.steps[axis];
        patches[i] = {static_cast<std::byte*>(ports[i]) + offset * size_of(image.type),
                      image.steps[3], image.channel_step};
      }
      if (pixel == 0) run.prepare(patches, columns);
      const int64_t first = pixel * result.pitch + channel - channels.begin;
      run.finish(
          patches, {rows, columns},
          {static_cast<std::byte*>(result.data) + first * size_of(chain_->compute), result.pitch});
    }
  }
}

}  // namespace sailfin::impl::cpu
