// `conv_channels`: depthwise fprop and dgrad of a channels-last tensor, a window at a time. It
// lists no addresses and multiplies little padding, which pays with large windows or few channels.
// A group with a few filters takes a pass for each, and in fprop adds up its channels' lanes last.
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/window_matrix.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

/// A task's weights stay in the second-level cache.
constexpr int64_t most_weights = 32 << 10;

/// The most pixels of y, or dy, that a buffer holds.
constexpr int64_t most_pixels = 256;

/// Of a group.
constexpr int64_t most_filters = 8;

/// A task has a box of the result, and a range of the groups.
template <class W>
class Channels {
 public:
  Channels(const Convolution& conv, const MatrixLoops<W>& loops)
      : operands_{conv},
        loops_{&loops},
        window_{{}, operands_.terms_of(1)},
        depth_{conv.channels() / conv.groups},
        filters_{conv.filters() / conv.groups},
        merges_{!operands_.backward && depth_ * filters_ > 1},
        forward_{forward_axes()},
        slides_{can_slide()},
        task_groups_{groups_of_a_task()},
        width_{round_up(task_groups_ * depth_, loops.registers.lanes)},
        ranges_{ceil_div(conv.groups, task_groups_)},
        folds_{!slides_ && folding_pays()},
        tap_pitch_{folds_ ? conv.channels() : width_},
        pitch_{folds_ ? round_up(live_taps()[3] * tap_pitch_, loops.registers.lanes) : width_},
        result_pitch_{merges_ ? task_groups_ * filters_ : pitch_},
        boxes_{result().extents, box_pixels()},
        pixel_offsets_{multiples_of(pitch_, merges_ ? boxes_.largest().pixels() : 0)},
        depth_starts_{multiples_of(loops.registers.lanes, ceil_div(depth_, loops.registers.lanes))},
        ones_(static_cast<std::size_t>(depth_), 1),
        weights_{scratch.add<W>(filters_ * window_.pixels() * tap_pitch_)},
        source_{scratch.add<W>(width_ * (slides_              ? most_met(boxes_.largest())
                                         : operands_.backward ? most_pixels
                                                              : 0))},
        lane_sums_{scratch.add<W>(std::ssize(pixel_offsets_) * pitch_)},
        results_{scratch.add<W>(in_buffer(boxes_.largest()).pixels() * result_pitch_)} {}

  [[nodiscard]] std::size_t host_bytes() const {
    return (pixel_offsets_.size() + depth_starts_.size()) * sizeof(int64_t) +
           ones_.size() * sizeof(W);
  }
  [[nodiscard]] int64_t tasks() const { return boxes_.count() * ranges_; }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const int64_t range = task / boxes_.count();
    const Range groups = part_of(operands_.conv->groups, task_groups_, range);
    const Box box = boxes_[task % boxes_.count()];
    W* const results = results_(own);
    if (std::exchange(*held(own), range) != range) {
      if (length(groups) * depth_ < tap_pitch_)
        std::fill_n(weights_(own), filters_ * window_.pixels() * tap_pitch_, W{0});
      for (int64_t filter = 0; filter < filters_; ++filter) {
        loops_->read(ports[weights_port], operands_.filter.type, weights_of(groups, filter),
                     weights_in(own, filter));
      }
    }
    // The first pixel starts from the bias, and each copy doubles those that do.
    std::fill_n(results, result_pitch_, W{0});
    operands_.read_bias(*loops_, ports, result_channels(groups), results);
    for (int64_t done = result_pitch_, all = in_buffer(box).pixels() * result_pitch_; done < all;
         done *= 2)
      std::copy_n(results, std::min(done, all - done), results + done);
    const auto add = slides_              ? &Channels::slide
                     : operands_.backward ? &Channels::spread
                                          : &Channels::gather;
    for (int64_t filter = 0; filter < filters_; ++filter)
      (this->*add)(ports, own, box, groups, filter);
    loops_->write(results, result_of(box, groups), ports[operands_.conv->result_port()],
                  result().type, operands_.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const Box box = boxes_.largest();
    const Range groups{0, std::min(task_groups_, operands_.conv->groups)};
    const int64_t channels = length(groups) * depth_;
    Work each_filter = slides_ ? sliding_work() : window_work(channels);
    each_filter.elements += product(2, window_.pixels(), channels) / product(boxes_.count());
    if (merges_) {
      each_filter.add(dot_work(1, box.pixels(), product(depth_starts_.size()), loops_->registers),
                      product(length(groups)));
    }
    return result_of(box, groups).work(loops_->registers).add(each_filter, product(filters_));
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
    const bool reads_apart = operands_.backward && filters_ > 1;
    // Each product loads both of its factors, and in dgrad stores its sum.
    const Four taps = live_taps();
    return Work{
        .multiply_adds =
            product(operands_.backward ? 4 : 3, pixels, taps[1], taps[2], row_vectors(folds_)),
        .vectors = (folds_ ? 2 : 1) * sums + product(2, box.pixels(), pitch_ / registers.lanes),
        .elements = reads_apart ? product(pixels, channels) : 0,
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

  [[nodiscard]] int64_t groups_of_a_task() const {
    if (slides_) return line;
    const int64_t groups = operands_.conv->groups;
    const int64_t fitting = most_weights / (window_.pixels() * depth_ * filters_);
    if (depth_ == 1)
      return even_part(groups, std::min<int64_t>(fitting, 128), loops_->registers.lanes);
    return even_part(groups, std::clamp<int64_t>(512 / depth_, 1, fitting), 1);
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
    return depth_ * filters_ == 1 && std::ranges::none_of(forward_, is_strided) &&
           forward_[2].dilation == 1 && Box{{}, live_taps()}.pixels() >= 64 &&
           result().extents[3] >= 4 && 2 * operands_.x.channels > loops_->registers.lanes &&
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
  void gather(Ports ports, std::byte* own, const Box& box, Range groups, int64_t filter) const {
    const Region region{{{}, operands_.x.extents}, operands_.x.steps, 1, groups.begin * depth_};
    const DType type = operands_.x.type;
    W* const results = merges_ ? lane_sums_(own) : results_(own);
    if (merges_) std::fill_n(results, box.pixels() * pitch_, W{0});
    const int64_t count = length(groups) * depth_;
    for_each_run(box, region, count, [&](Copy windows, int64_t at) {
      if (folds_) windows.axes[0].size *= std::exchange(windows.axes[3], {}).size;
      loops_->add_lane_sums(ports[x_port], type, windows, weights_in(own, filter), results + at);
    });
    // The later half of a folded row's taps joins the earlier, until one is left.
    for (int64_t taps = folds_ ? live_taps()[3] : 1; taps > 1; taps = ceil_div(taps, 2)) {
      const Copy later{
          .buffer_offset = ceil_div(taps, 2) * count,
          .axes = {Copy::Axis{box.pixels(), pitch_, pitch_}, Copy::Axis{taps / 2 * count, 1, 1}}};
      loops_->write(results, later, results, wide_type(type), true);
    }
    const int64_t spare_lanes = round_up(depth_, loops_->registers.lanes) - depth_;
    for (int64_t group = 0; merges_ && group < length(groups); ++group) {
      loops_->add_dots({{ones_.data(), 0},
                        1,
                        results + group * depth_,
                        std::span{pixel_offsets_}.first(box.pixels()),
                        depth_starts_,
                        spare_lanes},
                       {results_(own) + group * filters_ + filter, 0, result_pitch_});
    }
  }

  /// Adds up the windows of a few pixels of a row at a time, over a copy of the source.
  void slide(Ports ports, std::byte* own, const Box& box, Range channels,
             int64_t /*filter*/) const {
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
  void spread(Ports ports, std::byte* own, const Box& box, Range channels, int64_t filter) const {
    const Box all = pixels_over(box, window_, operands_.axes);
    const Boxes parts{all.size, most_pixels};
    const Region region{box, packed_steps(in_buffer(box).size, width_), 1, 0};
    for (int64_t number = 0; number < parts.count(); ++number) {
      Box part = parts[number];
      for (std::size_t i = 0; i < part.begin.size(); ++i) part.begin[i] += all.begin[i];
      // Spare lanes would be slow if they held subnormals.
      if (length(channels) < width_) std::fill_n(source_(own), part.pixels() * width_, W{0});
      Copy dy = Copy::of(operands_.y, part,
                         shifted({0, length(channels)}, channels.begin * filters_ + filter),
                         packed_steps(part.size, width_), 1);
      dy.axes.back().step *= filters_;
      loops_->read(ports[y_port], operands_.y.type, dy, source_(own));
      for_each_run(part, region, length(channels), [&](const Copy& windows, int64_t at) {
        loops_->spread_lanes(source_(own) + at, windows, weights_in(own, filter), results_(own));
      });
    }
  }

  [[nodiscard]] W* weights_in(std::byte* own, int64_t filter) const {
    return weights_(own) + filter * window_.pixels() * tap_pitch_;
  }

  /// Of one filter in each of those groups.
  [[nodiscard]] Copy weights_of(Range groups, int64_t filter) const {
    const int64_t column = operands_.backward ? 0 : filter;
    const Box terms{{operands_.backward ? filter : 0}, operands_.terms_of(depth_)};
    Copy copy = operands_.weights_of(groups.begin, {column, column + 1}, terms,
                                     packed_steps(window_.size, tap_pitch_), 0);
    copy.axes[0].buffer_step = 1;
    copy.axes.back() = {length(groups), operands_.filter.group_step, depth_};
    if (slides_ && operands_.backward) {
      copy.buffer_offset = (window_.pixels() - 1) * tap_pitch_;
      for (std::size_t i = 1; i < window_.size.size(); ++i) copy.axes[i].buffer_step *= -1;
    }
    return copy;
  }

  /// A window's rows of dx would share a few sets of the cache if they were a power of two apart.
  [[nodiscard]] Box in_buffer(Box box) const {
    if (operands_.backward && !slides_ && box.size[3] % 16 == 0) ++box.size[3];
    return box;
  }

  [[nodiscard]] Range result_channels(Range groups) const {
    return {groups.begin * operands_.filter.columns, groups.end * operands_.filter.columns};
  }

  [[nodiscard]] Copy result_of(const Box& box, Range groups) const {
    return Copy::of(result(), box, result_channels(groups),
                    packed_steps(in_buffer(box).size, result_pitch_), 1);
  }

  Operands operands_;
  const MatrixLoops<W>* loops_;
  Box window_;
  int64_t depth_;  ///< A group's channels, of which dgrad has one.
  int64_t filters_;
  bool merges_;  ///< Whether a result is the total of some lanes, and not a lane itself.
  Axes forward_;
  bool slides_;
  int64_t task_groups_;
  int64_t width_;  ///< The most channels that a task has, in whole vectors.
  int64_t ranges_;
  /// A row of the window counts as the channels of one tap, so that any number fills vectors.
  bool folds_;
  int64_t tap_pitch_;
  int64_t pitch_;  ///< Of the lanes' sums.
  int64_t result_pitch_;
  Boxes boxes_;
  std::vector<int64_t> pixel_offsets_, depth_starts_;
  std::vector<W> ones_;
  ScratchLayout::Part<W> weights_, source_, lane_sums_, results_;
};

}  // namespace

Offer offer_channels(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  if (conv.channels() < 2 || conv.x().strides[1] != 1) return refuse("channels are not adjacent");
  const int64_t depth = conv.channels() / conv.groups;
  const int64_t filters = conv.filters() / conv.groups;
  if (filters > most_filters) return refuse("a group has more than 8 filters");
  if (conv.direction == ConvDirection::dgrad && depth > 1)
    return refuse("a group has more than one channel");
  if (product(conv.window_taps(), depth, filters) > most_weights)
    return refuse("a group has more than 2^15 weights");
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    return offer_kernel(conv, Tasks<Channels<W>>{{conv, loops}, &*problem.device.threads});
  });
}

}  // namespace sailfin::impl::cpu
