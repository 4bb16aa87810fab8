#include "engines/gpu/engine.hpp"

#include <array>

#include "engines/gpu/chain/casts.hpp"
#include "engines/gpu/chain/map.hpp"
#include "engines/gpu/chain/rows.hpp"
#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/dropout/dropout.hpp"
#include "engines/gpu/fractional_pooling/fractional_pooling.hpp"
#include "engines/gpu/matmul/batched.hpp"
#include "engines/gpu/pooling/cost.hpp"
#include "engines/gpu/pooling/recipes.hpp"
#include "engines/gpu/resampling/families.hpp"
#include "engines/gpu/unpooling/unpooling.hpp"

namespace sailfin::impl::gpu {
namespace {

template <PoolFamily Make>
Offer pool(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  PoolTask task{pooling};
  task.chains = PoolChains{problem};
  const GpuInfo& gpu = problem.device.gpu->info();
  // Past 32-bit offsets the direct kernels are further compiles, which only a cliff is worth.
  const double near_floor = (task.has_small_offsets() ? 1.25 : 8) * floor_microseconds(task, gpu);
  auto [recipe, microseconds] = Make(std::move(task), gpu);
  Offer offer = offer_recipe(std::move(recipe), problem, widened_guarantees(pooling.type()));
  for (Candidate& candidate : offer.candidates) {
    candidate.microseconds = microseconds;
    candidate.is_near_floor = microseconds < near_floor;
  }
  return offer;
}

template <ConvFamily Add>
Offer convolve(const Problem& problem) {
  return offer_convolution(problem, Add);
}

constexpr auto families = std::to_array<Family>({
    {"pool_planes", SAILFIN_POOLING_FORWARD, pool<pool_planes>},
    {"pool_slide_staged", SAILFIN_POOLING_FORWARD, pool<pool_slide_staged>},
    {"pool_slide_direct", SAILFIN_POOLING_FORWARD, pool<pool_slide_direct>, false, true},
    {"pool_bands", SAILFIN_POOLING_FORWARD, pool<pool_bands>},
    {"pool_separable", SAILFIN_POOLING_FORWARD, pool<pool_separable>},
    {"pool_scan_staged", SAILFIN_POOLING_FORWARD, pool<pool_scan_staged>},
    {"pool_scan_direct", SAILFIN_POOLING_FORWARD, pool<pool_scan_direct>, false, true},
    {"pool_general", SAILFIN_POOLING_FORWARD, pool<pool_general>},

    {"pool_recompute", SAILFIN_POOLING_BACKWARD, pool<pool_recompute>},
    {"pool_planes", SAILFIN_POOLING_BACKWARD, pool<pool_planes>},
    {"pool_slide_staged", SAILFIN_POOLING_BACKWARD, pool<pool_slide_staged>},
    {"pool_slide_direct", SAILFIN_POOLING_BACKWARD, pool<pool_slide_direct>, false, true},
    {"pool_separable", SAILFIN_POOLING_BACKWARD, pool<pool_separable>},
    {"pool_scan_staged", SAILFIN_POOLING_BACKWARD, pool<pool_scan_staged>},
    {"pool_scan_direct", SAILFIN_POOLING_BACKWARD, pool<pool_scan_direct>, false, true},
    {"pool_scatter", SAILFIN_POOLING_BACKWARD, pool<pool_scatter>},
    {"pool_bands", SAILFIN_POOLING_BACKWARD, pool<pool_bands>},
    {"pool_general", SAILFIN_POOLING_BACKWARD, pool<pool_general>},

    {"fractional_pool", SAILFIN_FRACTIONAL_POOLING_FORWARD, offer_fractional_pooling},
    {"fractional_pool_backward", SAILFIN_FRACTIONAL_POOLING_BACKWARD, offer_fractional_pooling},
    {"unpool", SAILFIN_UNPOOLING_FORWARD, offer_unpooling},
    {"unpool_backward", SAILFIN_UNPOOLING_BACKWARD, offer_unpooling},

    {"resize_nearest", SAILFIN_RESIZE_FORWARD, offer_resize_nearest},
    {"resize_grow", SAILFIN_RESIZE_FORWARD, offer_resize_grow},
    {"resize_walk", SAILFIN_RESIZE_FORWARD, offer_resize_walk},
    {"resize_staged", SAILFIN_RESIZE_FORWARD, offer_resize_staged},
    {"resize_general", SAILFIN_RESIZE_FORWARD, offer_resize_general},
    {"resize_walk", SAILFIN_RESIZE_BACKWARD, offer_resize_walk},
    {"resize_staged", SAILFIN_RESIZE_BACKWARD, offer_resize_staged},
    {"resize_general", SAILFIN_RESIZE_BACKWARD, offer_resize_general},
    {"pad", SAILFIN_PADDING_FORWARD, offer_padding},
    {"pad_backward", SAILFIN_PADDING_BACKWARD, offer_padding},

    {"dropout_tiles", SAILFIN_DROPOUT_FORWARD, offer_dropout_tiles},
    {"dropout_packs", SAILFIN_DROPOUT_FORWARD, offer_dropout_packs, false, true},
    {"dropout_tiles", SAILFIN_DROPOUT_BACKWARD, offer_dropout_tiles},
    {"dropout_packs", SAILFIN_DROPOUT_BACKWARD, offer_dropout_packs, false, true},

    {"matmul_mma", SAILFIN_MATMUL, offer_batched_matmul, false, true},

    {"conv_skinny", SAILFIN_CONVOLUTION_FPROP, convolve<add_skinny>, false, true},
    {"conv_stem", SAILFIN_CONVOLUTION_FPROP, convolve<add_stem>, false, true},
    {"conv_depthwise", SAILFIN_CONVOLUTION_FPROP, convolve<add_depthwise>, false, true},
    {"conv_groups", SAILFIN_CONVOLUTION_FPROP, convolve<add_groups>},
    {"conv_planes", SAILFIN_CONVOLUTION_FPROP, convolve<add_planes>},
    {"conv_hopper", SAILFIN_CONVOLUTION_FPROP, convolve<add_hopper>, false, true},
    {"conv_mma", SAILFIN_CONVOLUTION_FPROP, convolve<add_mma>, false, true},
    {"conv_tiled", SAILFIN_CONVOLUTION_FPROP, convolve<add_tiled>, false, true},
    {"conv_patches", SAILFIN_CONVOLUTION_FPROP, convolve<add_patches>, false, true},
    {"conv_im2col", SAILFIN_CONVOLUTION_FPROP, convolve<add_im2col>, false, true},
    {"conv_col2im", SAILFIN_CONVOLUTION_FPROP, convolve<add_col2im>},
    {"conv_padded_groups", SAILFIN_CONVOLUTION_FPROP, convolve<add_padded_groups>},
    {"conv_general", SAILFIN_CONVOLUTION_FPROP, convolve<add_general>},
    {"conv_skinny", SAILFIN_CONVOLUTION_DGRAD, convolve<add_skinny>, false, true},
    {"conv_stem", SAILFIN_CONVOLUTION_DGRAD, convolve<add_stem>, false, true},
    {"conv_depthwise", SAILFIN_CONVOLUTION_DGRAD, convolve<add_depthwise>, false, true},
    {"conv_groups", SAILFIN_CONVOLUTION_DGRAD, convolve<add_groups>},
    {"conv_planes", SAILFIN_CONVOLUTION_DGRAD, convolve<add_planes>},
    {"conv_hopper", SAILFIN_CONVOLUTION_DGRAD, convolve<add_hopper>, false, true},
    {"conv_mma", SAILFIN_CONVOLUTION_DGRAD, convolve<add_mma>, false, true},
    {"conv_tiled", SAILFIN_CONVOLUTION_DGRAD, convolve<add_tiled>, false, true},
    {"conv_patches", SAILFIN_CONVOLUTION_DGRAD, convolve<add_patches>},
    {"conv_col2im", SAILFIN_CONVOLUTION_DGRAD, convolve<add_col2im>},
    {"conv_padded_groups", SAILFIN_CONVOLUTION_DGRAD, convolve<add_padded_groups>},
    {"conv_general", SAILFIN_CONVOLUTION_DGRAD, convolve<add_general>},
    {"conv_skinny", SAILFIN_CONVOLUTION_WGRAD, convolve<add_skinny>},
    {"conv_stem", SAILFIN_CONVOLUTION_WGRAD, convolve<add_stem>},
    {"conv_depthwise", SAILFIN_CONVOLUTION_WGRAD, convolve<add_depthwise>},
    {"conv_groups", SAILFIN_CONVOLUTION_WGRAD, convolve<add_groups>},
    {"conv_planes", SAILFIN_CONVOLUTION_WGRAD, convolve<add_planes>},
    {"conv_hopper", SAILFIN_CONVOLUTION_WGRAD, convolve<add_hopper>},
    {"conv_mma", SAILFIN_CONVOLUTION_WGRAD, convolve<add_mma>},
    {"conv_tiled", SAILFIN_CONVOLUTION_WGRAD, convolve<add_tiled>},
    {"conv_patches", SAILFIN_CONVOLUTION_WGRAD, convolve<add_patches>},
    {"conv_im2col", SAILFIN_CONVOLUTION_WGRAD, convolve<add_im2col>},
    {"conv_padded_groups", SAILFIN_CONVOLUTION_WGRAD, convolve<add_padded_groups>},
    {"conv_general", SAILFIN_CONVOLUTION_WGRAD, convolve<add_general>},
});

std::string architecture(const Device& device) { return device.gpu->info().architecture; }

}  // namespace

constexpr EngineSpec engine{Engine::gpu, true,      families,  architecture,
                            run_chain,   run_casts, takes_rows};

}  // namespace sailfin::impl::gpu
