#include "engines/reference/dropout.hpp"

#include <algorithm>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

std::uint32_t low(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
std::uint32_t high(std::uint64_t value) { return low(value >> 32U); }

void save_mask(const Dropout& dropout, Seed seed, std::uint8_t* mask) {
  const bool as_bits = dropout.saved_kind == NoiseKind::mask_bits;
  if (as_bits) std::fill_n(mask, ceil_div(dropout.noise.elements(), 8), 0);
  for_each_index(dropout.noise.extents, [&](const Dims& at) {
    const auto i = static_cast<std::uint64_t>(dot(at, dropout.noise.strides));
    const unsigned keep = keeps(seed, i, dropout.threshold()) ? 1 : 0;
    if (as_bits) {
      mask[i / 8] |= keep << i % 8;
    } else {
      mask[dot(at, dropout.tensor(Dropout::saved).strides)] = keep;
    }
  });
}

}  // namespace

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(b) ^ counter[1] ^ key[0], low(b), high(a) ^ counter[3] ^ key[1], low(a)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

bool keeps(Seed seed, std::uint64_t i, std::uint32_t threshold) {
  const auto words = philox({low(i / 8), high(i / 8), low(seed.offset), high(seed.offset)},
                            {low(seed.seed), high(seed.seed)});
  return (words[i / 2 % 4] >> (16 * (i % 2)) & 0xFFFFU) >= threshold;
}

void dropout(const Dropout& dropout, const RunArguments& run) {
  const Seed seed = dropout.read_seed(run.ports);
  const auto* mask = static_cast<const std::uint8_t*>(run.ports[Dropout::source]);
  const bool from_bytes = dropout.source_kind == NoiseKind::mask_bytes;
  const Dims steps =
      dropout.broadcast_strides(from_bytes ? dropout.tensor(Dropout::source) : dropout.noise);
  const auto is_kept = [&](int64_t i) {
    if (from_bytes) return mask[i] != 0;
    if (dropout.source_kind == NoiseKind::mask_bits) return (mask[i / 8] >> i % 8 & 1) != 0;
    return keeps(seed, static_cast<std::uint64_t>(i), dropout.threshold());
  };
  // The scale and the product are rounded to f32 for the narrower types, on every engine alike.
  const auto computed = [&](double value) {
    return dropout.type() == DType::f64 ? value : double{static_cast<float>(value)};
  };

  const Elements in{dropout.tensor(Dropout::in), run.ports[Dropout::in]};
  const Elements out{dropout.tensor(Dropout::out), run.ports[Dropout::out]};
  for_each_index(dropout.tensor(Dropout::in).extents, [&](const Dims& at) {
    out.set(at, computed(in[at] * (is_kept(dot(at, steps)) ? computed(dropout.scale()) : 0)));
  });
  if (dropout.saves_mask()) {
    save_mask(dropout, seed, static_cast<std::uint8_t*>(run.ports[Dropout::saved]));
  }
  dropout.save_seed(run.ports);
  dropout.advance_state(run.ports);
}

}  // namespace sailfin::impl::reference
