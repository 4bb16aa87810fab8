// Writes WeightPanels. It runs once for a model, so plain loops serve every target.
#include <algorithm>

#include "core/half.hpp"
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/layer.hpp"
#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu {
namespace {

template <class T, class W>
void pack(const WeightPacking& packing, const Threads& threads, std::span<void* const> ports) {
  const Tensor& weights = packing.tensor(WeightPacking::w);
  const WeightPanels panels{weights, packing.direction, packing.groups};
  // Row-major order is that of fprop's panels, were they one column wide and their taps innermost.
  const Filter filter{weights, panels.applies() && packing.direction == ConvDirection::dgrad,
                      packing.groups};
  const int64_t width = panels.applies() ? panels.panel_columns() : 1;
  const int64_t tap_step = panels.applies() ? filter.depth * width : 1;
  const int64_t depth_step = panels.applies() ? width : filter.taps;
  const int64_t group_panels = ceil_div(filter.columns, width);
  threads.for_each(filter.groups * group_panels, [&](int64_t panel) {
    const int64_t first = panel % group_panels * width;
    const T* const from = static_cast<const T*>(ports[WeightPacking::w]);
    W* const to =
        static_cast<W*>(ports[WeightPacking::packed]) + panel * filter.taps * filter.depth * width;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      for (int64_t k = 0; k < filter.depth; ++k) {
        const int64_t offset =
            filter.offset(panel / group_panels, first, k) + filter.tap_offset(tap);
        for (int64_t i = 0; i < width; ++i) {
          to[tap * tap_step + k * depth_step + i] =
              first + i < filter.columns ? static_cast<W>(from[offset + i * filter.column_step])
                                         : 0;
        }
      }
    }
  });
}

}  // namespace

Offer offer_weight_packing(const Problem& problem) {
  const auto& packing = problem.as<WeightPacking>();
  const DType type = packing.tensor(WeightPacking::w).type;
  const auto function =
      std::array{pack<Half, float>, pack<BFloat, float>, pack<float, float>, pack<double, double>}
          .at(static_cast<std::size_t>(type));
  return propose(
      {.guarantees = widened_guarantees(type),
       .build = [&packing, &threads = *problem.device.threads, function](auto) -> Executable {
         return [&packing, &threads, function](const RunArguments& run) {
           function(packing, threads, run.ports);
         };
       }});
}

}  // namespace sailfin::impl::cpu
