// It runs once for a model, so plain loops serve every target.
#include <algorithm>
#include <cstring>

#include "engines/cpu/int8/families.hpp"
#include "engines/cpu/int8/layer.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu {
namespace int8 {
namespace {

/// Calls visit(term, weight) for each of one filter's weights.
template <class Visit>
void for_each_term(const Tensor& weights, const std::int8_t* filter, const Visit& visit) {
  const std::array<int64_t, 5> steps = volume_strides(weights);
  std::array<int64_t, 3> window{1, 1, 1};
  std::copy_backward(weights.extents.begin() + 2, weights.extents.end(), window.end());
  const int64_t channels = weights.extents[1];
  for (int64_t tap = 0; tap < window[0] * window[1] * window[2]; ++tap) {
    const std::int8_t* const first = filter + tap / window[2] / window[1] * steps[2] +
                                     tap / window[2] % window[1] * steps[3] +
                                     tap % window[2] * steps[4];
    for (int64_t c = 0; c < channels; ++c) visit(tap * channels + c, first[c * steps[1]]);
  }
}

}  // namespace

void pack_weights(const Tensor& weights, const Int8Panels& panels, const void* from, void* to,
                  const Threads& threads) {
  constexpr int64_t width = Int8Panels::width;
  const auto filter = [&](int64_t number) {
    return static_cast<const std::int8_t*>(from) + number * weights.strides[0];
  };
  auto* const packed = static_cast<std::int8_t*>(to);
  if (panels.is_depthwise()) {
    const int64_t pitch = round_up(panels.groups, width);
    std::fill_n(packed, panels.bytes(), 0);
    for (int64_t c = 0; c < panels.groups; ++c) {
      for_each_term(weights, filter(c),
                    [&](int64_t tap, std::int8_t weight) { packed[tap * pitch + c] = weight; });
    }
    return;
  }
  threads.for_each(panels.groups * panels.group_panels(), [&](int64_t number) {
    std::int8_t* const panel = packed + number * panels.panel_bytes();
    std::fill_n(panel, panels.panel_bytes(), 0);
    const int64_t group = number / panels.group_panels();
    const int64_t first = number % panels.group_panels() * width;
    for (int64_t i = 0; i < std::min(width, panels.filters - first); ++i) {
      int64_t total = 0;
      for_each_term(weights, filter(group * panels.filters + first + i),
                    [&](int64_t term, std::int8_t weight) {
                      panel[(term & -4) * width + 4 * i + (term & 3)] = weight;
                      total += weight;
                    });
      const auto sum = static_cast<std::int32_t>(total);
      std::memcpy(panel + panels.quads() * Int8Panels::quad_bytes + 4 * i, &sum, sizeof sum);
    }
  });
}

}  // namespace int8

Offer offer_int8_packing(const Problem& problem) {
  const auto& packing = problem.as<WeightPacking>();
  return propose({.guarantees = {.math = DType::i8, .accumulator = DType::i32},
                  .build = [&packing, &threads = *problem.device.threads](auto) -> Executable {
                    return [&packing, &threads](const RunArguments& run) {
                      const Tensor& weights = packing.tensor(WeightPacking::w);
                      int8::pack_weights(weights, {weights, packing.groups},
                                         run.ports[WeightPacking::w],
                                         run.ports[WeightPacking::packed], threads);
                    };
                  }});
}

}  // namespace sailfin::impl::cpu
