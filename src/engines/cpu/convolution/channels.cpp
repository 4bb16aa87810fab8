// `conv_channels`: depthwise fprop and dgrad of a channels-last tensor, a window at a time. It
// lists no addresses and multiplies no padding, which pays where a few vectors of channels have
// large windows.
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/window_matrix.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

/// A task's weights stay in the second-level cache.
constexpr int64_t most_weights = 32 << 10;

/// The most pixels of y, or dy, that a buffer holds.
constexpr int64_t most_pixels = 256;

/// A task has a box of the result, and a range of the groups.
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
        boxes_{result().extents, box_pixels()},
        weights_{scratch.add<W>(window_.pixels() * width_)},
        dy_{scratch.add<W>(operands_.backward ? most_pixels * width_ : 0)},
        results_{scratch.add<W>(boxes_.largest().pixels() * width_)} {}

  [[nodiscard]] static std::size_t host_bytes() { return 0; }
  [[nodiscard]] int64_t tasks() const { return boxes_.count() * ranges_; }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const Range channels = part_of(operands_.x.channels, width_, task % ranges_);
    const Box box = boxes_[task / ranges_];
    W* const weights = weights_(own);
    W* const results = results_(own);
    if (length(channels) < width_) std::fill_n(weights, window_.pixels() * width_, W{0});
    loops_->read(ports[weights_port], operands_.filter.type, weights_of(channels), weights);
    // The first pixel starts from the bias, and each copy doubles those that do.
    std::fill_n(results, width_, W{0});
    operands_.read_bias(*loops_, ports, channels, results);
    for (int64_t done = width_, all = box.pixels() * width_; done < all; done *= 2)
      std::copy_n(results, std::min(done, all - done), results + done);
    if (operands_.backward) {
      spread(ports, own, box, channels);
    } else {
      for_each_run(
          box, region_of(channels), length(channels), [&](const Copy& windows, int64_t at) {
            loops_->add_lane_sums(ports[x_port], operands_.x.type, windows, weights, results + at);
          });
    }
    loops_->write(results, result_of(box, channels), ports[operands_.conv->result_port()],
                  result().type, operands_.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const Registers& registers = loops_->registers;
    const Box box = boxes_.largest();
    const Range channels{0, std::min(width_, operands_.x.channels)};
    const double pixels = product(Box{{}, operands_.y.extents}.pixels()) / product(boxes_.count());
    const double sums = product(pixels, width_ / registers.lanes);
    const Four& taps = window_.size;
    double met = product(pixels, length(channels), registers.element_bytes);
    // Windows at the ends of a row have runs of their own.
    double runs = pixels / product(operands_.axes[2].output);
    for (const WindowAxis& axis : operands_.axes) {
      if (!operands_.backward) met *= product(std::min(axis.stride, axis.window));
      if (axis.output > 1)
        runs = pixels * std::min(1.0, product(1 + 2 * ceil_div(axis.pad_before, axis.stride)) /
                                          product(axis.output));
    }
    // Each product loads both of its factors, and in dgrad stores its sum.
    return Work{.multiply_adds = product(operands_.backward ? 4 : 3, sums, window_.pixels()),
                .vectors = sums + product(2, box.pixels(), width_ / registers.lanes),
                .elements = product(window_.pixels(), length(channels)),
                .lines = 2 * met / ScratchLayout::line_bytes,
                .loops = product(sums, 1 + taps[1] * taps[2]),
                .setups = 6 + 2 * runs}
        .add(result_of(box, channels).work(registers));
  }

  ScratchLayout scratch;

 private:
  [[nodiscard]] const Image& result() const {
    return operands_.backward ? operands_.x : operands_.y;
  }

  [[nodiscard]] int64_t box_pixels() const {
    const int64_t share = Box{{}, result().extents}.pixels() / ceil_div(usual_tasks, ranges_);
    return operands_.backward ? std::clamp<int64_t>(share, 512, (64 << 10) / width_)
                              : std::clamp<int64_t>(share, 64, most_pixels);
  }

  /// Calls visit(copy, where its first pixel is in a buffer of the box) for each run of windows.
  template <class Visit>
  void for_each_run(const Box& pixels, const Region& region, int64_t channels,
                    const Visit& visit) const {
    const WindowMatrix matrix{operands_.axes, pixels, window_, packed_steps(window_.size, width_),
                              window_.pixels() * width_};
    matrix.for_each_copy(region, [&](Copy windows) {
      if (windows.axes[0].size == 0) return;
      const int64_t at = windows.buffer_offset / matrix.pitch * width_;
      windows.buffer_offset %= matrix.pitch;
      windows.axes[0].size = channels;
      windows.axes.back().buffer_step /= window_.pixels();
      visit(windows, at);
    });
  }

  /// Adds to a box of dx what it has of each window.
  void spread(Ports ports, std::byte* own, const Box& box, Range channels) const {
    const Box all = pixels_over(box, window_, operands_.axes);
    const Boxes parts{all.size, most_pixels};
    const Region region{box, packed_steps(box.size, width_), 1, 0};
    for (int64_t number = 0; number < parts.count(); ++number) {
      Box part = parts[number];
      for (std::size_t i = 0; i < part.begin.size(); ++i) part.begin[i] += all.begin[i];
      loops_->read(ports[y_port], operands_.y.type,
                   Copy::of(operands_.y, part, channels, packed_steps(part.size, width_), 1),
                   dy_(own));
      for_each_run(part, region, length(channels), [&](const Copy& windows, int64_t at) {
        loops_->spread_lanes(dy_(own) + at, windows, weights_(own), results_(own));
      });
    }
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
    return Copy::of(result(), box, channels, packed_steps(box.size, width_), 1);
  }

  Operands operands_;
  const MatrixLoops<W>* loops_;
  Box window_;
  int64_t width_;  ///< The most channels that a task has, in whole vectors.
  int64_t ranges_;
  Boxes boxes_;
  ScratchLayout::Part<W> weights_, dy_, results_;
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
