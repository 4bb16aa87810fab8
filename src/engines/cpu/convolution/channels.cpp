// `conv_channels`: depthwise fprop of a channels-last tensor, a window at a time. It lists no
// addresses and multiplies no padding, which pays where a few vectors of channels have large
// windows.
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/window_matrix.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

/// A task's weights stay in the second-level cache.
constexpr int64_t most_weights = 32 << 10;

/// A task has a box of pixels, and a range of the groups.
template <class W>
class Channels {
 public:
  Channels(const Convolution& conv, const MatrixLoops<W>& loops)
      : operands_{conv},
        loops_{&loops},
        window_{{}, operands_.terms_of(1)},
        width_{even_part(conv.groups, std::min<int64_t>(most_weights / window_.pixels(), 128),
                         loops.registers.lanes)},
        ranges_{ceil_div(conv.groups, width_)},
        boxes_{operands_.y.extents, std::clamp<int64_t>(Box{{}, operands_.y.extents}.pixels() /
                                                            ceil_div(usual_tasks, ranges_),
                                                        64, 256)},
        weights_{scratch.add<W>(window_.pixels() * width_)},
        bias_{scratch.add<W>(width_)},
        results_{scratch.add<W>(boxes_.largest().pixels() * width_)} {}

  [[nodiscard]] static std::size_t host_bytes() { return 0; }
  [[nodiscard]] int64_t tasks() const { return boxes_.count() * ranges_; }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const Range channels = part_of(operands_.x.channels, width_, task % ranges_);
    const Box box = boxes_[task / ranges_];
    W* const weights = weights_(own);
    W* const bias = bias_(own);
    W* const results = results_(own);
    if (length(channels) < width_) std::fill_n(weights, window_.pixels() * width_, W{0});
    loops_->read(ports[weights_port], operands_.filter.type, weights_of(channels), weights);
    operands_.read_bias(*loops_, ports, channels, bias);
    for (int64_t pixel = 0; pixel < box.pixels(); ++pixel)
      std::copy_n(bias, length(channels), results + pixel * width_);

    const WindowMatrix matrix = matrix_of(box);
    matrix.for_each_copy(region_of(channels), [&](Copy windows) {
      if (windows.axes[0].size == 0) return;
      W* const first = results + windows.buffer_offset / matrix.pitch * width_;
      windows.buffer_offset %= matrix.pitch;
      windows.axes[0].size = length(channels);
      windows.axes.back().buffer_step /= window_.pixels();
      loops_->add_lane_sums(ports[x_port], operands_.x.type, windows, weights, first);
    });
    loops_->write(results, result_of(box, channels), ports[y_port], operands_.y.type,
                  operands_.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const Registers& registers = loops_->registers;
    const Box box = boxes_.largest();
    const Range channels{0, std::min(width_, operands_.x.channels)};
    const double sums = product(box.pixels(), width_ / registers.lanes);
    const Four& taps = window_.size;
    double met = product(box.pixels(), length(channels), registers.element_bytes);
    for (const WindowAxis& axis : operands_.axes)
      met *= product(std::min(axis.stride, axis.window));
    // Each product loads both of its factors.
    return Work{.multiply_adds = product(3, sums, window_.pixels()),
                .vectors = 2 * sums,
                .elements = product(window_.pixels(), length(channels)),
                .lines = 2 * met / ScratchLayout::line_bytes,
                .loops = product(sums, 1 + taps[1] * taps[2]),
                .setups = 4 + matrix_of(box).work(region_of(channels), registers).setups}
        .add(result_of(box, channels).work(registers));
  }

  ScratchLayout scratch;

 private:
  [[nodiscard]] WindowMatrix matrix_of(const Box& box) const {
    return {operands_.axes, box, window_, packed_steps(window_.size, width_),
            window_.pixels() * width_};
  }

  [[nodiscard]] Region region_of(Range channels) const {
    return {{{}, operands_.x.extents}, operands_.x.steps, 1, channels.begin};
  }

  [[nodiscard]] Copy weights_of(Range groups) const {
    Copy copy =
        operands_.weights_of(groups.begin, {0, 1}, window_, packed_steps(window_.size, width_), 0);
    copy.axes.back() = {length(groups), operands_.filter.group_step, 1};
    return copy;
  }

  [[nodiscard]] Copy result_of(const Box& box, Range channels) const {
    return Copy::of(operands_.y, box, channels, packed_steps(box.size, width_), 1);
  }

  Operands operands_;
  const MatrixLoops<W>* loops_;
  Box window_;
  int64_t width_;  ///< The most channels that a task has, in whole vectors.
  int64_t ranges_;
  Boxes boxes_;
  ScratchLayout::Part<W> weights_, bias_, results_;
};

}  // namespace

Offer offer_channels(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  if (conv.groups == 1 || conv.channels() != conv.groups || conv.filters() != conv.groups)
    return refuse("it is not depthwise");
  if (conv.x().strides[1] != 1) return refuse("channels are not adjacent");
  if (conv.window_taps() > most_weights) return refuse("the window has more than 2^15 taps");
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    return offer_kernel(conv, Tasks<Channels<W>>{{conv, loops}, &*problem.device.threads});
  });
}

}  // namespace sailfin::impl::cpu
