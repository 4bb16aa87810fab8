#include "engines/cpu/engine.hpp"

#include <array>

#include "engines/cpu/chain/map.hpp"
#include "engines/cpu/chain/rows.hpp"
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/dropout/dropout.hpp"
#include "engines/cpu/int8/families.hpp"
#include "engines/cpu/matrix/family.hpp"
#include "engines/cpu/pooling/families.hpp"
#include "engines/cpu/pooling/fractional.hpp"
#include "engines/cpu/pooling/general.hpp"
#include "engines/cpu/pooling/unpooling.hpp"
#include "engines/cpu/resampling/families.hpp"
#include "engines/cpu/targets.hpp"

namespace sailfin::impl::cpu {
namespace {

Offer refuse_integers(const Problem& /*problem*/) { return refuse("it takes no integers"); }

/// By the type of the first input.
template <auto ForFloats, auto ForIntegers = refuse_integers>
Offer typed(const Problem& problem) {
  return is_floating(problem.anchor.tensor(0).type) ? ForFloats(problem) : ForIntegers(problem);
}

constexpr auto families = std::to_array<Family>({
    {"pool_planes", SAILFIN_POOLING_FORWARD, offer_plane_average},
    {"pool_direct", SAILFIN_POOLING_FORWARD, offer_direct},
    {"pool_sweep", SAILFIN_POOLING_FORWARD, offer_sweep},
    {"pool_general", SAILFIN_POOLING_FORWARD, offer_general_pooling},
    {"pool_backward_planes", SAILFIN_POOLING_BACKWARD, offer_plane_average},
    {"pool_backward_direct", SAILFIN_POOLING_BACKWARD, offer_direct},
    {"pool_backward_sweep", SAILFIN_POOLING_BACKWARD, offer_sweep},
    {"pool_backward_scatter", SAILFIN_POOLING_BACKWARD, offer_scatter},
    {"pool_backward_recompute", SAILFIN_POOLING_BACKWARD, offer_recompute},
    {"pool_backward_general", SAILFIN_POOLING_BACKWARD, offer_general_pooling},

    {"fractional_pool", SAILFIN_FRACTIONAL_POOLING_FORWARD, offer_fractional_pooling},
    {"fractional_pool_backward", SAILFIN_FRACTIONAL_POOLING_BACKWARD, offer_fractional_pooling},
    {"unpool", SAILFIN_UNPOOLING_FORWARD, offer_unpooling},
    {"unpool_backward", SAILFIN_UNPOOLING_BACKWARD, offer_unpooling},

    {"resize_nearest", SAILFIN_RESIZE_FORWARD, offer_resize_nearest},
    {"resize", SAILFIN_RESIZE_FORWARD, offer_resize},
    {"resize", SAILFIN_RESIZE_BACKWARD, offer_resize},
    {"pad", SAILFIN_PADDING_FORWARD, offer_padding},
    {"pad", SAILFIN_PADDING_BACKWARD, offer_padding},
    {"pad_backward", SAILFIN_PADDING_BACKWARD, offer_padding_backward},

    {"dropout", SAILFIN_DROPOUT_FORWARD, offer_dropout},
    {"dropout", SAILFIN_DROPOUT_BACKWARD, offer_dropout},

    {"conv", SAILFIN_CONVOLUTION_FPROP, typed<offer_convolution, offer_int8_convolution>, true,
     true},
    {"conv_rows", SAILFIN_CONVOLUTION_FPROP, typed<offer_rows>, true},
    {"conv_windows", SAILFIN_CONVOLUTION_FPROP, typed<offer_windows>, true},
    {"conv_channels", SAILFIN_CONVOLUTION_FPROP, typed<offer_channels>, true},
    {"conv_matrix", SAILFIN_CONVOLUTION_FPROP, offer_matrix, true, true},
    {"conv", SAILFIN_CONVOLUTION_DGRAD, offer_convolution, true, true},
    {"conv_rows", SAILFIN_CONVOLUTION_DGRAD, offer_rows, true},
    {"conv_windows", SAILFIN_CONVOLUTION_DGRAD, offer_windows, true},
    {"conv_channels", SAILFIN_CONVOLUTION_DGRAD, offer_channels, true},
    {"conv_matrix", SAILFIN_CONVOLUTION_DGRAD, offer_matrix, true, true},
    {"conv_weights", SAILFIN_CONVOLUTION_WGRAD, offer_wgrad},
    {"conv_rows", SAILFIN_CONVOLUTION_WGRAD, offer_rows},
    {"conv_windows", SAILFIN_CONVOLUTION_WGRAD, offer_windows},
    {"conv_matrix", SAILFIN_CONVOLUTION_WGRAD, offer_matrix},
    {"pack_weights", SAILFIN_WEIGHT_PACKING, typed<offer_weight_packing, offer_int8_packing>},
});

std::string architecture(const Device& /*device*/) { return std::string{dispatched_target()}; }

}  // namespace

constexpr EngineSpec engine{Engine::cpu, false,   families,  architecture,
                            run_chain,   nullptr, takes_rows};

}  // namespace sailfin::impl::cpu
