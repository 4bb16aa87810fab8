#include "engines/reference/engine.hpp"

#include <array>

#include "engines/reference/batch_norm.hpp"
#include "engines/reference/convolution.hpp"
#include "engines/reference/dropout.hpp"
#include "engines/reference/fractional_pooling.hpp"
#include "engines/reference/matmul.hpp"
#include "engines/reference/norm.hpp"
#include "engines/reference/pointwise.hpp"
#include "engines/reference/pooling.hpp"
#include "engines/reference/resampling.hpp"
#include "engines/reference/unpooling.hpp"

namespace sailfin::impl::reference {
namespace {

template <class Checked, void (*Loop)(const Checked&, const RunArguments&)>
Offer offer(const Problem& problem) {
  const auto& operation = problem.as<Checked>();
  return propose({.guarantees = {.math = DType::f64, .accumulator = DType::f64},
                  .build = [&operation](std::span<const GpuKernel>) -> Executable {
                    return [&operation](const RunArguments& run) { Loop(operation, run); };
                  }});
}

constexpr auto families = std::to_array<Family>({
    {"pool_loops", SAILFIN_POOLING_FORWARD, offer<Pooling, pool_forward>},
    {"pool_backward_loops", SAILFIN_POOLING_BACKWARD, offer<Pooling, pool_backward>},
    {"fractional_pool_loops", SAILFIN_FRACTIONAL_POOLING_FORWARD,
     offer<FractionalPooling, fractional_pool_forward>},
    {"fractional_pool_backward_loops", SAILFIN_FRACTIONAL_POOLING_BACKWARD,
     offer<FractionalPooling, fractional_pool_backward>},
    {"unpool_loops", SAILFIN_UNPOOLING_FORWARD, offer<Unpooling, unpool_forward>},
    {"unpool_backward_loops", SAILFIN_UNPOOLING_BACKWARD, offer<Unpooling, unpool_backward>},
    {"resize_loops", SAILFIN_RESIZE_FORWARD, offer<Resize, resize>},
    {"resize_loops", SAILFIN_RESIZE_BACKWARD, offer<Resize, resize>},
    {"pad_loops", SAILFIN_PADDING_FORWARD, offer<Padding, pad>},
    {"pad_loops", SAILFIN_PADDING_BACKWARD, offer<Padding, pad>},
    {"dropout_loops", SAILFIN_DROPOUT_FORWARD, offer<Dropout, dropout>},
    {"dropout_loops", SAILFIN_DROPOUT_BACKWARD, offer<Dropout, dropout>},
    {"conv_fprop_loops", SAILFIN_CONVOLUTION_FPROP, offer<Convolution, convolve>},
    {"conv_dgrad_loops", SAILFIN_CONVOLUTION_DGRAD, offer<Convolution, convolve>},
    {"conv_wgrad_loops", SAILFIN_CONVOLUTION_WGRAD, offer<Convolution, convolve>},
    {"matmul_loops", SAILFIN_MATMUL, offer<Matmul, multiply>},
    {"pointwise_loops", SAILFIN_POINTWISE_FORWARD, offer<Pointwise, pointwise>},
    {"pointwise_loops", SAILFIN_POINTWISE_BACKWARD, offer<Pointwise, pointwise>},
    {"sum_loops", SAILFIN_SUM, offer<Reduction, reduce>},
    {"reduction_loops", SAILFIN_REDUCTION, offer<Reduction, reduce>},
    {"permutation_loops", SAILFIN_PERMUTATION, offer<Permutation, permute>},
    {"concatenation_loops", SAILFIN_CONCATENATION, offer<Concatenation, concatenate>},
    {"reshape_loops", SAILFIN_RESHAPE, offer<Reshape, reshape>},
    {"slice_loops", SAILFIN_SLICE, offer<Slice, slice>},
    {"batch_norm_loops", SAILFIN_BATCH_NORM_FORWARD, offer<BatchNorm, batch_norm>},
    {"batch_norm_loops", SAILFIN_BATCH_NORM_BACKWARD, offer<BatchNorm, batch_norm>},
    {"norm_loops", SAILFIN_NORM_FORWARD, offer<Norm, normalize>},
    {"norm_loops", SAILFIN_NORM_BACKWARD, offer<Norm, normalize>},
    {"softmax_loops", SAILFIN_SOFTMAX_FORWARD, offer<Softmax, softmax>},
    {"softmax_loops", SAILFIN_SOFTMAX_BACKWARD, offer<Softmax, softmax>},
});

std::string architecture(const Device& /*device*/) { return "scalar"; }

}  // namespace

constexpr EngineSpec engine{Engine::reference, false, families, architecture};

}  // namespace sailfin::impl::reference
