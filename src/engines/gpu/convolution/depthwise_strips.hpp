// How a depthwise layer is cut into strips, and shared out among threads.
#pragma once

#include "engines/gpu/convolution/task.hpp"

namespace sailfin::impl::gpu {

/// What one thread holds, as sf::DepthwiseShape. Its weights and sums must fit its registers.
struct DepthwiseShape {
  enum Form : std::uint8_t { pixels, planes, staged };

  Form form;
  int64_t lanes;
  int64_t columns;
  int64_t ahead;
  int64_t run = 1;

  [[nodiscard]] bool is_planar() const { return form != pixels; }
  /// Whether it reads rows of planes from the tensor itself, in aligned runs.
  [[nodiscard]] bool reads_runs() const { return form == planes; }
  [[nodiscard]] std::string_view form_name() const {
    return form == pixels ? "pixels" : form == planes ? "planes" : "staged";
  }
  [[nodiscard]] std::string name() const {
    return reads_runs() ? text("planes{}", run) : std::string{form_name()};
  }
  [[nodiscard]] bool must_copy(const Operand& tensor) const {
    return !is_planar() && tensor.channel_lanes() < lanes;
  }
};

/// The two axes that the kernels walk.
struct DepthwiseWalk {
  DepthwiseWalk(const ConvTask& task, const DepthwiseShape& shape);

  [[nodiscard]] sf::DepthwiseImage image_of(const Operand& tensor) const;

  WindowAxis down;
  WindowAxis across;
  int64_t images;
  std::size_t down_axis = 3;
  std::size_t across_axis = 4;
};

struct DepthwiseStrips {
  sf::DepthwiseArguments arguments;
  LaunchShape launch;
  int64_t teams;  ///< Each leaves a copy of wgrad's sums.
};

/// Whether both tensors' planes are packed and adjacent, and shared memory holds a few of them.
bool can_stage_planes(const GpuInfo& gpu, const ConvTask& task);

DepthwiseStrips cut_strips(const GpuInfo& gpu, const ConvTask& task, const DepthwiseShape& shape,
                           const DepthwiseWalk& walk);

}  // namespace sailfin::impl::gpu
