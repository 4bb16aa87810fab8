// A task stages a padded box of x for some channels, in f32. That holds these sums exactly, and
// has the only multiply-add that keeps each channel in its lane.
#include <algorithm>

#include "engines/cpu/int8/kernel.hpp"
#include "engines/cpu/tiling.hpp"

namespace sailfin::impl::cpu::int8 {
namespace {

constexpr int64_t most_box_pixels = 512;
constexpr int64_t most_columns = 30;

/// One axis of a box. It holds a run of x's positions, or each window's taps if those are fewer.
struct Side {
  Side(const WindowAxis& of, int64_t outputs)
      : axis{of},
        part{even_part(of.output, outputs, 1)},
        is_dense{(part - 1) * of.stride + of.span() <= part * of.window} {}

  [[nodiscard]] int64_t output_step() const { return is_dense ? axis.stride : axis.window; }
  [[nodiscard]] int64_t tap_step() const { return is_dense ? axis.dilation : 1; }
  [[nodiscard]] int64_t extent(int64_t outputs) const {
    return (outputs - 1) * output_step() + (axis.window - 1) * tap_step() + 1;
  }
  [[nodiscard]] int64_t extent() const { return extent(part); }
  [[nodiscard]] int64_t parts() const { return ceil_div(axis.output, part); }
  [[nodiscard]] Range outputs(int64_t number) const {
    return {number * part, std::min((number + 1) * part, axis.output)};
  }
  /// In x, of a place in the box of those outputs.
  [[nodiscard]] int64_t position(Range outputs, int64_t place) const {
    if (is_dense) return axis.start(outputs.begin) + place;
    return axis.start(outputs.begin + place / axis.window) + place % axis.window * axis.dilation;
  }
  [[nodiscard]] bool holds(int64_t position) const {
    return position >= 0 && position < axis.input;
  }

  WindowAxis axis;
  int64_t part;  ///< The most outputs of a box.
  bool is_dense;
};

class Depthwise final : public Kernel {
 public:
  explicit Depthwise(const Problem& problem)
      : Kernel{problem},
        loops_{loops()},
        pitch_{even_part(layer.panels.groups, block_filters, Int8Panels::width)},
        planes_{layer.axes[0], 1},
        columns_{layer.axes[2], most_columns},
        rows_{layer.axes[1], most_rows(*problem.device.threads)},
        box_{scratch.add<float>(planes_.extent() * rows_.extent() * columns_.extent() * pitch_)},
        weights_{scratch.add<float>(layer.panels.taps * block_filters)},
        sums_{add_sums(columns_.part)} {
    tasks = other_parts() * rows_.parts();
    for (int64_t tap = 0; tap < layer.panels.taps; ++tap) {
      const int64_t line = tap / columns_.axis.window;
      taps_.push_back(offset(line / rows_.axis.window * planes_.tap_step(),
                             line % rows_.axis.window * rows_.tap_step(),
                             tap % columns_.axis.window * columns_.tap_step()));
    }
    if (layer.flipped) std::ranges::reverse(taps_);
  }

  void run_task(int64_t task, const Memory& memory) const override {
    const auto next = [&](int64_t parts) { return std::exchange(task, task / parts) % parts; };
    const int64_t first = next(ceil_div(layer.panels.groups, pitch_)) * pitch_;
    const int64_t channels = std::min(pitch_, layer.panels.groups - first);
    const Range columns = columns_.outputs(next(columns_.parts()));
    const Range rows = rows_.outputs(next(rows_.parts()));
    const Range plane = planes_.outputs(next(planes_.parts()));

    float* const box = box_(memory.scratch);
    const std::uint8_t* const x = memory.x + task * layer.strides[0] + first * layer.strides[1];
    for (int64_t i = 0; i < planes_.extent(); ++i) {
      for (int64_t j = 0; j < rows_.extent(length(rows)); ++j) {
        const int64_t d = planes_.position(plane, i);
        const int64_t h = rows_.position(rows, j);
        const bool is_inside = planes_.holds(d) && rows_.holds(h);
        stage(is_inside ? x + d * layer.strides[2] + h * layer.strides[3] : nullptr, columns,
              channels, box + offset(i, j, 0));
      }
    }
    float* const weights = weights_(memory.scratch);
    for (int64_t tap = 0; tap < layer.panels.taps; ++tap) {
      const std::int8_t* const from =
          memory.weights + tap * round_up(layer.panels.groups, Int8Panels::width) + first;
      for (int64_t c = 0; c < channels; c += Int8Panels::width)
        std::copy_n(from + c, Int8Panels::width, weights + tap * block_filters + c);
    }

    Epilogue::Block block{epilogue, memory, {first, first + channels}};
    float* const sums = sums_(memory.scratch);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      loops_.depthwise({box + offset(0, (row - rows.begin) * rows_.output_step(), 0),
                        columns_.output_step() * pitch_, taps_, weights, length(columns), channels,
                        sums});
      const int64_t line = (task * planes_.axis.output + plane.begin) * rows_.axis.output + row;
      const int64_t pixel = line * columns_.axis.output;
      block.finish({pixel + columns.begin, pixel + columns.end}, sums);
    }
  }

 private:
  [[nodiscard]] int64_t other_parts() const {
    return layer.batch * ceil_div(layer.panels.groups, pitch_) * planes_.parts() * columns_.parts();
  }

  [[nodiscard]] int64_t most_rows(const Threads& threads) const {
    const WindowAxis& axis = layer.axes[1];
    const int64_t fitting = most_box_pixels / (planes_.extent() * columns_.extent() * axis.stride);
    const int64_t shared = ceil_div(axis.output * other_parts(), 2 * threads.count() - 1);
    return std::max<int64_t>(std::min(fitting, shared), 2);
  }

  [[nodiscard]] int64_t offset(int64_t plane, int64_t row, int64_t column) const {
    return ((plane * rows_.extent() + row) * columns_.extent() + column) * pitch_;
  }

  /// A row that is all padding has no x.
  void stage(const std::uint8_t* x, Range columns, int64_t channels, float* to) const {
    const int64_t extent = columns_.extent(length(columns));
    for (int64_t place = 0, count = 0; place < extent; place += count) {
      const int64_t w = columns_.position(columns, place);
      count = 1;
      if (x == nullptr || !columns_.holds(w)) {
        if (x == nullptr) count = extent;
        std::fill_n(to + place * pitch_, count * pitch_, 0.0F);
        continue;
      }
      if (columns_.is_dense) count = std::min(extent - place, columns_.axis.input - w);
      loops_.stage(layer, x + w * layer.strides[4], count, channels, to + place * pitch_, pitch_);
    }
  }

  const Loops& loops_;
  int64_t pitch_;  ///< The channels of a box.
  Side planes_;
  Side columns_;
  Side rows_;
  ScratchLayout::Part<float> box_;
  ScratchLayout::Part<float> weights_;
  ScratchLayout::Part<float> sums_;
  std::vector<int64_t> taps_;
};

}  // namespace

std::shared_ptr<const Kernel> make_depthwise(const Problem& problem) {
  return std::make_shared<Depthwise>(problem);
}

}  // namespace sailfin::impl::cpu::int8
