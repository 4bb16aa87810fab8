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

/// The operand that an instruction reads, if tiles can read it in place and it has these steps.
std::optional<std::size_t> operand_at(const Chain& chain, std::span<const Image> images,
                                      std::size_t instruction, const Four& steps) {
  const Instruction& read = chain.instructions[instruction];
  if (read.math != Math::read) return std::nullopt;
  const Image& image = images[read.slot];
  return image.is_buffer_of(chain.compute) && image.steps == steps ? std::optional{read.slot}
                                                                   : std::nullopt;
}

/// If that is what an instruction makes of the anchor's result.
std::optional<ShortChain::Norm> norm_at(const Chain& chain, std::span<const Image> images,
                                        const Instruction& product) {
  if (!product.is(Function::multiply) && !product.is(Function::multiply_add)) return std::nullopt;
  const Instruction& centred = chain.instructions[product.arguments[0]];
  if (!centred.is(Function::subtract) ||
      chain.instructions[centred.arguments[0]].math != Math::result)
    return std::nullopt;
  const auto mean = operand_at(chain, images, centred.arguments[1], {});
  const auto factor = operand_at(chain, images, product.arguments[1], {});
  if (!mean || !factor) return std::nullopt;
  if (product.is(Function::multiply)) return {{*mean, *factor}};
  const auto bias = operand_at(chain, images, product.arguments[2], {});
  return bias ? std::optional{ShortChain::Norm{*mean, *factor, bias}} : std::nullopt;
}

}  // namespace

std::optional<ShortChain> ShortChain::of(const Chain& chain, const Layer& layer) {
  const std::vector<Image> images = images_of(chain, layer);
  ShortChain found{images[chain.stores.back().operand], chain.stores.back().operand};
  const auto is_plain = [&](const Chain::Sink& store) {
    const Image& image = images[store.operand];
    return image.is_buffer_of(chain.compute) && image.steps == found.image.steps;
  };
  if (!std::ranges::all_of(chain.stores, is_plain) || chain.stores.size() > 2) return std::nullopt;

  const Instruction* value = &chain.instructions[chain.stores.back().instruction];
  const auto argument = [&](std::size_t i) { return &chain.instructions[value->arguments[i]]; };
  const auto constant = [&](std::size_t i) { return chain.constants[argument(i)->slot]; };
  if (value->is(Function::relu)) found.bounds = {0, INFINITY};
  if (value->is(Function::clip)) found.bounds = {constant(1), constant(2)};
  if (value->is(Function::leaky_relu)) found.slope = constant(1);
  if (found.bounds || found.slope) value = argument(0);

  if (chain.stores.size() == 2) {
    if (&chain.instructions[chain.stores[0].instruction] != value) return std::nullopt;
    found.before_activation = chain.stores[0].operand;
  }
  if (value->is(Function::add)) {
    const std::size_t other = argument(1)->math == Math::read ? 1 : 0;
    found.addend = operand_at(chain, images, value->arguments[other], found.image.steps);
    if (!found.addend) return std::nullopt;
    value = argument(1 - other);
  }
  found.norm = norm_at(chain, images, *value);
  return found.norm || value->math == Math::result ? std::optional{found} : std::nullopt;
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
