// A roofline, with the shares of it that cuDNN reaches on Hopper. MIOpen's share is a guess.
#include "plan/vendor_time.hpp"

#include <algorithm>

#include "ops/convolution.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl {
namespace {

constexpr double cudnn_share_of_peak = 0.55;
constexpr double miopen_share_of_peak = 0.35;
constexpr double share_of_bandwidth = 0.7;
constexpr double launch_microseconds = 4;
/// A library pads channels and filters to this for its tiles.
constexpr int64_t tile_step = 32;
/// It copies an image that is not channels-last, with a multiple of this many bytes in a pixel.
constexpr int64_t granule_bytes = 16;

bool is_convolution(const Operation& operation) {
  const sailfin_kind kind = operation.spec().kind;
  return kind == SAILFIN_CONVOLUTION_FPROP || kind == SAILFIN_CONVOLUTION_DGRAD ||
         kind == SAILFIN_CONVOLUTION_WGRAD;
}

/// Stems, heads, depthwise layers and small groups, where cuDNN is at 5% to 29% of the floor.
bool is_narrow(const Convolution& layer) {
  return std::min(layer.group_channels(), layer.group_filters()) <
         (layer.groups > 1 ? tile_step : 8);
}

double padded_products(const Convolution& layer) {
  const int64_t pixels = layer.y().elements() / layer.filters();
  return static_cast<double>(pixels) * static_cast<double>(layer.window_taps() * layer.groups) *
         static_cast<double>(round_up(layer.group_channels(), tile_step)) *
         static_cast<double>(round_up(layer.group_filters(), tile_step));
}

double bytes_of(const Tensor& tensor) {
  return static_cast<double>(tensor.elements()) * static_cast<double>(size_of(tensor.type));
}

}  // namespace

double vendor_microseconds(const Problem& problem) {
  if (!problem.device.gpu || !is_convolution(problem.anchor)) return 0;
  const GpuInfo& gpu = problem.device.gpu->info();
  const GpuRates& rates = rates_of(gpu);
  const auto& layer = problem.as<Convolution>();
  const double peak = rates.peak.of(layer.type(), problem.allowed.tf32);
  if (gpu.architecture == "sm_90a" || peak == 0 || is_narrow(layer)) return 0;

  const double cycles = rates.megahertz * gpu.multiprocessors;  // In a microsecond.
  const double bandwidth = rates.memory_bytes * cycles;
  const double share = gpu.is_amd() ? miopen_share_of_peak : cudnn_share_of_peak;
  const double bytes = bytes_of(layer.x()) + bytes_of(layer.weights()) + bytes_of(layer.y());
  double time = launch_microseconds + std::max(padded_products(layer) / (share * peak * cycles),
                                               bytes / (share_of_bandwidth * bandwidth));
  const auto add_pass = [&](double moved) { time += launch_microseconds + moved / bandwidth; };
  for (const Tensor* image : {&layer.x(), &layer.y()}) {
    if (!image->is_channels_last() || image->extents[1] * size_of(image->type) % granule_bytes != 0)
      add_pass(2 * bytes_of(*image));
  }
  // A framework adds the bias, or sums its gradient, in a kernel of its own.
  if (layer.has_bias()) {
    add_pass(layer.direction == ConvDirection::wgrad ? bytes_of(layer.y())
                                                     : 2 * bytes_of(layer.result()));
  }
  return time;
}

}  // namespace sailfin::impl
