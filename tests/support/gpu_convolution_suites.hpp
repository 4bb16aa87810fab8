// The problems that the GPUs' suites of convolutions draw from.
#pragma once

#include <gmock/gmock.h>

#include "support/convolution_suites.hpp"

namespace sailfin::testing {

using Knobs = ConvolutionKnobs;

/// In each direction, among the problems that a GPU's family takes.
Source forcing(const std::string& family, const Knobs& knobs, bool tf32 = false);

constexpr Run compiled_for_amd{.place = on::gfx942, .may_use = Memory::spills};
constexpr bool with_tf32 = true;

inline Knobs in_types(Knobs knobs, std::vector<DType> types) {
  knobs.types = std::move(types);
  return knobs;
}

/// `change` is given the copy.
Knobs but(Knobs knobs, const auto& change) {
  change(knobs);
  return knobs;
}

inline const std::vector<DType> halves{DType::bf16, DType::f16};

inline const Knobs depthwise{.types = {DType::bf16, DType::f16, DType::f32},
                             .axes = {1, 2, 2, 2},
                             .groups = {8, 10, 24, 72},
                             .group_channels = {1},
                             .group_filters = {1},
                             .windows = {1, 2, 3, 3, 3, 5, 7},
                             .strides = {1, 1, 2},
                             .dilations = {1},
                             .positions = 500};

inline const Knobs stems{.types = halves,
                         .groups = {1},
                         .group_channels = {1, 3, 3, 4, 7},
                         .group_filters = {5, 32, 64},
                         .windows = {1, 3, 4, 7},
                         .strides = {1, 2, 2, 3, 4},
                         .dilations = {1},
                         .positions = 900};

inline const Knobs dense{.types = halves,
                         .layouts = {Layout::channels_last, Layout::channels_last,
                                     Layout::channels_first, Layout::mixed},
                         .groups = {1},
                         .group_channels = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
                         .group_filters = {8, 13, 32, 48, 64, 96, 136, 192, 256, 320},
                         .windows = {1, 2, 3, 3, 3},
                         .strides = {1, 1, 1, 2, 3},
                         .positions = 500};

inline const Knobs grouped = but(dense, [](Knobs& knobs) {
  knobs.groups = {2, 3, 9, 20};
  knobs.group_channels = knobs.group_filters = {1, 2, 3, 4, 16, 24, 72};
  knobs.positions = 200;
});

Suites depthwise_on_gpus();
Suites skinny_on_gpus();
Suites dense_on_gpus();
Suites tiles_on_gpus();
Suites narrow_groups_on_gpus();
Suites convolution_on_hopper();

}  // namespace sailfin::testing
