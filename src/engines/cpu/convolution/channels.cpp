// `conv_channels`: depthwise fprop and dgrad of a channels-last tensor, a window at a time. It
// lists no addresses and multiplies little padding, which pays with large windows or few channels.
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
        forward_{forward_axes()},
        slides_{can_slide()},
        width_{slides_
                   ? line
                   : even_part(conv.groups, std::min<int64_t>(most_weights / window_.pixels(), 128),
                               loops.registers.lanes)},
        ranges_{ceil_div(conv.groups, width_)},
        folds_{!slides_ && folding_pays()},
        tap_pitch_{folds_ ? conv.groups : width_},
        pitch_{folds_ ? round_up(live_taps()[3] * conv.groups, loops.registers.lanes) : width_},
        boxes_{result().extents, box_pixels()},
        weights_{scratch.add<W>(window_.pixels() * tap_pitch_)},
        source_{scratch.add<W>(width_ * (slides_              ? most_met(boxes_.largest())
                                         : operands_.backward ? most_pixels
                                                              : 0))},
        results_{scratch.add<W>(boxes_.largest().pixels() * pitch_)} {}

  [[nodiscard]] static std::size_t host_bytes() { return 0; }
  [[nodiscard]] int64_t tasks() const { return boxes_.count() * ranges_; }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const int64_t range = task / boxes_.count();
    const Range channels = part_of(operands_.x.channels, width_, range);
    const Box box = boxes_[task % boxes_.count()];
    W* const results = results_(own);
    if (std::exchange(*held(own), range) != range) {
      if (length(channels) < tap_pitch_)
        std::fill_n(weights_(own), window_.pixels() * tap_pitch_, W{0});
      loops_->read(ports[weights_port], operands_.filter.type, weights_of(channels), weights_(own));
    }
    // The first pixel starts from the bias, and each copy doubles those that do.
    std::fill_n(results, pitch_, W{0});
    operands_.read_bias(*loops_, ports, channels, results);
    for (int64_t done = pitch_, all = box.pixels() * pitch_; done < all; done *= 2)
      std::copy_n(results, std::min(done, all - done), results + done);
    const auto add = slides_              ? &Channels::slide
                     : operands_.backward ? &Channels::spread
                                          : &Channels::gather;
    (this->*add)(ports, own, box, channels);
    loops_->write(results, result_of(box, channels), ports[operands_.conv->result_port()],
                  result().type, operands_.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const Registers& registers = loops_->registers;
    const Box box = boxes_.largest();
    const Range channels{0, std::min(width_, operands_.x.channels)};
    const Work weights{.elements = product(2, window_.pixels(), length(channels)) /
                                   product(boxes_.count())};
    return (slides_ ? sliding_work() : window_work(length(channels)))
        .add(weights)
        .add(result_of(box, channels).work(registers));
  }

  ScratchLayout scratch;
  ScratchLayout::Part<int64_t> held = scratch.add<int64_t>(1);  ///< Whose weights it read last.

 private:
  static constexpr int64_t line = ScratchLayout::line_bytes / sizeof(W);

  [[nodiscard]] Work sliding_work() const {
    const Box box = boxes_.largest();
    const int64_t vectors = ceil_div(std::min(line, operands_.x.channels), loops_->registers.lanes);
    const int64_t tile = even_part(box.size[3], most_sliding_pixels, 1);
    const double tiles = product(box.pixels() / box.size[3], ceil_div(box.size[3], tile));
    const Four taps = live_taps();
    const double rows = product(tiles, vectors, taps[1], taps[2]);
    const double met = product(most_met(box));
    return {.multiply_adds = product(rows, std::min(taps[3] + tile - 1, window_.size[3]),
                                     std::max<int64_t>(tile + 2, 8)),
            .vectors = product(2, met, vectors),
            .lines = 2 * met,
            .loops = rows,
            .setups = 6 + 2 * tiles};
  }

  [[nodiscard]] Work window_work(int64_t channels) const {
    const Registers& registers = loops_->registers;
    const Box box = boxes_.largest();
    const double pixels = product(Box{{}, operands_.y.extents}.pixels()) / product(boxes_.count());
    const double sums = product(pixels, pitch_ / registers.lanes);
    double met = product(pixels, channels, registers.element_bytes);
    // Windows at the ends of a row have runs of their own.
    double runs = pixels / product(operands_.axes[2].output);
    for (const WindowAxis& axis : operands_.axes) {
      if (!operands_.backward) met *= product(std::min(axis.stride, axis.window));
      if (axis.output > 1)
        runs = pixels * std::min(1.0, product(1 + 2 * ceil_div(axis.pad_before, axis.stride)) /
                                          product(axis.output));
    }
    const double tile =
        operands_.backward ? 1 : product(std::min<int64_t>(pitch_ / registers.lanes, 2));
    // Each product loads both of its factors, and in dgrad stores its sum.
    const Four taps = live_taps();
    return Work{
        .multiply_adds =
            product(operands_.backward ? 4 : 3, pixels, taps[1], taps[2], row_vectors(folds_)),
        .vectors = (folds_ ? 2 : 1) * sums + product(2, box.pixels(), pitch_ / registers.lanes),
        .lines = 2 * met / ScratchLayout::line_bytes,
        .loops = product(sums, folds_ ? 2 * taps[1] : 1 + taps[1] * taps[2]) / tile +
                 (folds_ ? 4 * pixels : 0),
        .setups = 6 + 2 * runs};
  }

  [[nodiscard]] const Image& source() const {
    return operands_.backward ? operands_.y : operands_.x;
  }
  [[nodiscard]] const Image& result() const {
    return operands_.backward ? operands_.x : operands_.y;
  }

  [[nodiscard]] int64_t box_pixels() const {
    const int64_t share = Box{{}, result().extents}.pixels() / ceil_div(usual_tasks, ranges_);
    return operands_.backward && !slides_
               ? std::clamp<int64_t>(share, 512, (64 << 10) / width_)
               : std::min(std::clamp<int64_t>(share, 64, most_pixels), most_weights / pitch_);
  }

  /// At most those that a window has within x.
  [[nodiscard]] Four live_taps() const {
    Four taps = window_.size;
    for (std::size_t i = 1; i < taps.size(); ++i)
      taps[i] = std::min(taps[i], ceil_div(operands_.x.extents[i], operands_.axes[i - 1].dilation));
    return taps;
  }

  /// Without strides, dgrad is an fprop of dy with reversed windows.
  [[nodiscard]] Axes forward_axes() const {
    Axes axes = operands_.axes;
    for (WindowAxis& axis : axes) {
      if (!operands_.backward) break;
      std::swap(axis.input, axis.output);
      axis.pad_before = axis.span() - 1 - axis.pad_before;
    }
    return axes;
  }

  /// What the windows of a box span of the source, and of the padding along its rows.
  [[nodiscard]] Box met_by(Box box) const {
    for (std::size_t i = 1; i < box.size.size(); ++i) {
      const WindowAxis& axis = forward_[i - 1];
      const int64_t end = axis.start(box.begin[i] + box.size[i] - 1) + axis.span();
      box.begin[i] = axis.start(box.begin[i]);
      box.size[i] = end - box.begin[i];
      if (i < 3) box = inside_source(box, i);
    }
    return box;
  }

  [[nodiscard]] Box inside_source(Box box, std::size_t axis) const {
    const Range range = multiples_in(range_of(box, axis), 1, {0, source().extents[axis]});
    box.begin[axis] = range.begin;
    box.size[axis] = length(range);
    return box;
  }

  [[nodiscard]] int64_t most_met(Box box) const {
    for (std::size_t i = 1; i < box.size.size(); ++i) {
      const WindowAxis& axis = forward_[i - 1];
      box.size[i] = (box.size[i] - 1) * axis.stride + axis.span();
      if (i < 3) box.size[i] = std::min(box.size[i], axis.input);
    }
    return box.pixels();
  }

  /// A copy of the source pays if many taps read each pixel, and its channels fill a vector.
  [[nodiscard]] bool can_slide() const {
    const auto is_strided = [](const WindowAxis& axis) { return axis.stride > 1; };
    return std::ranges::none_of(forward_, is_strided) && forward_[2].dilation == 1 &&
           Box{{}, live_taps()}.pixels() >= 64 && result().extents[3] >= 4 &&
           2 * operands_.x.channels > loops_->registers.lanes &&
           most_met(Boxes{result().extents, most_pixels}.largest()) * line <= 8 * most_weights;
  }

  /// The products that a row of a window takes.
  [[nodiscard]] int64_t row_vectors(bool folded) const {
    const int64_t lanes = loops_->registers.lanes;
    const int64_t row = live_taps()[3];
    return folded ? ceil_div(row * operands_.x.channels, lanes) : row * width_ / lanes;
  }

  [[nodiscard]] bool folding_pays() const {
    const Image& x = operands_.x;
    const Four taps = live_taps();
    if (operands_.backward || ranges_ > 1 || x.steps[3] != x.channels ||
        operands_.axes[2].dilation > 1 || taps[3] * x.channels > 2048)
      return false;
    const int64_t rows = taps[1] * taps[2];
    return (rows + 4) * row_vectors(true) + 8 < rows * row_vectors(false);
  }

  /// Calls visit(copy, where its first pixel is in a buffer of the box) for each run of windows.
  template <class Visit>
  void for_each_run(const Box& pixels, const Region& region, int64_t channels,
                    const Visit& visit) const {
    const WindowMatrix matrix{operands_.axes, pixels, window_,
                              packed_steps(window_.size, tap_pitch_),
                              window_.pixels() * tap_pitch_};
    matrix.for_each_copy(region, [&](Copy windows) {
      if (windows.axes[0].size == 0) return;
      const int64_t at = windows.buffer_offset / matrix.pitch * pitch_;
      windows.buffer_offset %= matrix.pitch;
      windows.axes[0].size = channels;
      int64_t& pixel_step = windows.axes.back().buffer_step;
      pixel_step = pixel_step / matrix.pitch * pitch_;
      visit(windows, at);
    });
  }

  /// Adds up each window of a box of y.
  void gather(Ports ports, std::byte* own, const Box& box, Range channels) const {
    const Region region{{{}, operands_.x.extents}, operands_.x.steps, 1, channels.begin};
    const DType type = operands_.x.type;
    W* const results = results_(own);
    const int64_t count = length(channels);
    for_each_run(box, region, count, [&](Copy windows, int64_t at) {
      if (folds_) windows.axes[0].size *= std::exchange(windows.axes[3], {}).size;
      loops_->add_lane_sums(ports[x_port], type, windows, weights_(own), results + at);
    });
    // The later half of a folded row's taps joins the earlier, until one is left.
    for (int64_t taps = folds_ ? live_taps()[3] : 1; taps > 1; taps = ceil_div(taps, 2)) {
      const Copy later{
          .buffer_offset = ceil_div(taps, 2) * count,
          .axes = {Copy::Axis{box.pixels(), pitch_, pitch_}, Copy::Axis{taps / 2 * count, 1, 1}}};
      loops_->write(results, later, results, wide_type(type), true);
    }
  }

  /// Adds up the windows of a few pixels of a row at a time, over a copy of the source.
  void slide(Ports ports, std::byte* own, const Box& box, Range channels) const {
    const Box met = met_by(box);
    const Box inside = inside_source(met, 3);
    if (inside.pixels() == 0) return;
    const Four steps = packed_steps(met.size, line);
    Copy copy = Copy::of(source(), inside, channels, steps, 1);
    copy.buffer_offset = (inside.begin[3] - met.begin[3]) * line;
    std::fill_n(source_(own), met.pixels() * line, W{0});
    loops_->read(ports[operands_.backward ? y_port : x_port], source().type, copy, source_(own));

    const Four tap_steps = packed_steps(window_.size, line);
    const Boxes tiles{box.size, std::min<int64_t>(box.size[3], most_sliding_pixels)};
    W* results = results_(own);
    for (int64_t number = 0; number < tiles.count(); ++number) {
      Box tile = tiles[number];
      for (std::size_t i = 0; i < tile.begin.size(); ++i) tile.begin[i] += box.begin[i];
      const Box taps = clip_terms(window_, tile, forward_);
      Copy windows{.offset = (tile.begin[0] - met.begin[0]) * steps[0]};
      windows.axes[0].size = length(channels);
      windows.axes.back().size = tile.size[3];
      for (std::size_t i = 1; i < steps.size(); ++i) {
        const WindowAxis& axis = forward_[i - 1];
        windows.offset +=
            (axis.start(tile.begin[i]) + taps.begin[i] * axis.dilation - met.begin[i]) * steps[i];
        windows.buffer_offset += taps.begin[i] * tap_steps[i];
        windows.axes[i] = {taps.size[i], taps.size[i] > 1 ? axis.dilation * steps[i] : 0,
                           tap_steps[i]};
      }
      if (taps.pixels() > 0) loops_->slide_lanes(source_(own), windows, weights_(own), results);
      results += tile.size[3] * line;
    }
  }

  /// Adds to a box of dx what it has of each window.
  void spread(Ports ports, std::byte* own, const Box& box, Range channels) const {
    const Box all = pixels_over(box, window_, operands_.axes);
    const Boxes parts{all.size, most_pixels};
    const Region region{box, packed_steps(box.size, width_), 1, 0};
    for (int64_t number = 0; number < parts.count(); ++number) {
      Box part = parts[number];
      for (std::size_t i = 0; i < part.begin.size(); ++i) part.begin[i] += all.begin[i];
      // Spare lanes would be slow if they held subnormals.
      if (length(channels) < width_) std::fill_n(source_(own), part.pixels() * width_, W{0});
      loops_->read(ports[y_port], operands_.y.type,
                   Copy::of(operands_.y, part, channels, packed_steps(part.size, width_), 1),
                   source_(own));
      for_each_run(part, region, length(channels), [&](const Copy& windows, int64_t at) {
        loops_->spread_lanes(source_(own) + at, windows, weights_(own), results_(own));
      });
    }
  }

  [[nodiscard]] Copy weights_of(Range groups) const {
    Copy copy = operands_.weights_of(groups.begin, {0, 1}, window_,
                                     packed_steps(window_.size, tap_pitch_), 0);
    copy.axes.back() = {length(groups), operands_.filter.group_step, 1};
    if (slides_ && operands_.backward) {
      copy.buffer_offset = (window_.pixels() - 1) * tap_pitch_;
      for (std::size_t i = 1; i < window_.size.size(); ++i) copy.axes[i].buffer_step *= -1;
    }
    return copy;
  }

  [[nodiscard]] Copy result_of(const Box& box, Range channels) const {
    return Copy::of(result(), box, channels, packed_steps(box.size, pitch_), 1);
  }

  Operands operands_;
  const MatrixLoops<W>* loops_;
  Box window_;
  Axes forward_;
  bool slides_;
  int64_t width_;  ///< The most channels that a task has, in whole vectors.
  int64_t ranges_;
  /// A row of the window counts as the channels of one tap, so that any number fills vectors.
  bool folds_;
  int64_t tap_pitch_;
  int64_t pitch_;  ///< Of results.
  Boxes boxes_;
  ScratchLayout::Part<W> weights_, source_, results_;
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
