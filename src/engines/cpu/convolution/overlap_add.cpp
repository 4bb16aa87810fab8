// Dgrad of `conv_windows`.
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/windows.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

/// A task has some channels of a box of dx, and takes the pixels of dy whose windows meet
/// that, so no two tasks add to one element.
template <class W>
class OverlapAdd : public Windows<W> {
  using Base = Windows<W>;
  using Base::filter, Base::registers, Base::pitch_;

 public:
  using Base::cut, Base::loops, Base::operands, Base::scratch;

  OverlapAdd(const Convolution& conv, const MatrixLoops<W>& matrix_loops)
      : Base{conv, matrix_loops},
        channels_inner_{operands.x.channel_step == 1},
        scales_{filter().depth == 1 && filter().taps * filter().columns >= 64},
        streams_{this->has_few_pixels() && filter().depth > 1 &&
                 filter().columns * filter().taps >= 16},
        most_pixels_{
            streams_ ? few_pixels
                     : std::clamp<int64_t>(cached_elements() / 2 / filter().depth / 6, 2, 16) * 6} {
    cut_terms();

    // A task packs its weights, so it should use them for many pixels of dy.
    const double all = product(Box{{}, operands.x.extents}.pixels());
    const double per_pixel =
        all / product(std::max<int64_t>(Box{{}, operands.y.extents}.pixels(), 1));
    const double share = product(all, filter().groups, this->ranges()) / usual_tasks;
    const double usual = std::min(std::max(share, 4096.0), product((64 << 10) / cut.columns));
    const double pixels =
        std::min(std::max(usual, 96 * per_pixel), product((256 << 10) / cut.columns));
    cut.pixels = {operands.x.extents, static_cast<int64_t>(pixels)};

    const int64_t weight_rows = streams_ ? streamed_rows : filter().depth;
    this->add_buffers(scales_ ? 0 : most_pixels_, weight_rows);
    if (streams_) {
      this->weight_rows_ = multiples_of(filter().depth_step, filter().depth);
      this->list_panel_starts();
    }
    dy_ = scratch.template add<W>(most_pixels_ * filter().depth);
    weights_ = scratch.template add<W>(weight_rows * pitch_);
    dx_ = scratch.template add<W>(cut.columns * cut.pixels.largest().pixels());
  }

  [[nodiscard]] int64_t tasks() const {
    return cut.pixels.count() * filter().groups * this->ranges();
  }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const int64_t units = filter().groups * this->ranges();
    const int64_t group = task % units / this->ranges();
    const Range columns = part_of(filter().columns, cut.columns, task % this->ranges());
    const Range channels = shifted(columns, group * filter().columns);
    const Region region = region_of(cut.pixels[task / units], length(columns));
    const Copy result = result_of(region, channels);
    const bool is_in_place = lies_in_dx(result);
    W* const dx = is_in_place ? static_cast<W*>(ports[x_port]) + result.offset : dx_(own);
    if (operands.conv->has_bias()) {
      Copy each = operands.bias_of(channels);
      each.axes[0].buffer_step = region.channel_step;
      each.axes[1] = {region.box.pixels(), 0, region.steps[3]};
      loops->read(ports[bias_port], operands.conv->bias().type, each, dx);
    } else {
      std::fill_n(dx, region.box.pixels() * length(columns), W{0});
    }
    for (int64_t block = 0; block < cut.terms.count(); ++block) {
      Box terms = cut.terms[block];
      terms.size[0] = std::min(terms.size[0], length(columns) - terms.begin[0]);
      if (terms.size[0] > 0) add_block(ports, own, {group, columns, terms, {}}, region, dx);
    }
    if (!is_in_place)
      loops->write(dx, result, ports[x_port], operands.x.type, operands.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const Region region = region_of(cut.pixels.largest(), cut.columns);
    const Box terms = cut.terms.largest();
    // What a block meets on average, and the share of blocks that meet anything.
    Four met = region.box.size;
    double share = 1;
    for (std::size_t i = 1; i < met.size(); ++i) {
      const WindowAxis& axis = operands.axes[i - 1];
      const int64_t span = (terms.size[i] - 1) * axis.dilation;
      const double all = product(std::min(met[i] + span, axis.input)) / product(axis.input);
      const double outputs =
          std::min(product(axis.output, all), product(met[i] + span) / product(axis.stride));
      met[i] = static_cast<int64_t>(std::ceil(outputs));
      share *= outputs / product(met[i]);
    }
    const Boxes boxes{met, most_pixels_};
    const Box box = boxes.largest();
    // Rows are read, and written again.
    Work each_box =
        Work{}.add(this->matrix_of(box, terms).work(region, registers()), scales_ ? 1 : 1.5);
    each_box.add(this->y_in(nullptr, box, {0, filter().depth}).first.work(registers()));
    each_box.add(scales_ ? Work{.loops = product(4, box.pixels())}
                         : multiply_work(box.pixels(), product(filter().depth), this->vectors(),
                                         registers()));
    const Work each_block =
        (streams_ ? this->streaming_work(filter().depth) : this->weights_work(filter().depth))
            .add(each_box, product(boxes.count()));
    return result_of(region, {0, cut.columns})
        .work(registers())
        .add({.vectors = product(region.box.pixels(), cut.columns) / product(registers().lanes),
              .setups = product(cut.terms.count() + 3)})
        .add(each_block, product(cut.terms.count(), share));
  }

 private:
  /// Of weights that few pixels use. The hardware follows this many streams of memory at once.
  static constexpr int64_t streamed_rows = 16;

  /// CPUs with wider tiles have larger caches.
  [[nodiscard]] int64_t cached_elements() const { return (32 << 10) * registers().most_vectors; }

  void cut_terms() {
    const int64_t taps = filter().taps;
    // A block's weights stay in the second-level cache, unless they are used once.
    int64_t most_terms = scales_ ? 1024
                         : streams_
                             ? 512
                             : std::clamp<int64_t>(cached_elements() / filter().depth, 64, 512);
    if (streams_ && (channels_inner_ || taps <= 64)) {
      // Whole panels, and one run of each filter in a block.
      const int64_t run = std::clamp<int64_t>(
          filter().groups * filter().columns * (channels_inner_ ? 1 : taps) / usual_tasks, 128,
          512);
      const int64_t channels = even_part(filter().columns, channels_inner_ ? run : run / taps, 16);
      cut.columns = std::min(channels, filter().columns);
      if (!channels_inner_) most_terms = cut.columns * taps;
      if (channels_inner_ && cut.columns < filter().columns) most_terms = cut.columns;
    } else {
      const int64_t channels = std::max<int64_t>(most_terms / taps, channels_inner_ ? 32 : 1);
      cut.columns = even_part(filter().columns, channels, 1);
    }
    cut.terms = {operands.terms_of(cut.columns), most_terms, channels_inner_};
  }

  [[nodiscard]] Region region_of(const Box& box, int64_t channels) const {
    return {box, packed_steps(box.size, channels_inner_ ? channels : 1),
            channels_inner_ ? 1 : box.pixels(), 0};
  }

  [[nodiscard]] Copy result_of(const Region& region, Range channels) const {
    return Copy::of(operands.x, region.box, channels, region.steps, region.channel_step);
  }

  /// Whether dx can stand for a region's buffer.
  [[nodiscard]] bool lies_in_dx(const Copy& result) const {
    return size_of(operands.x.type) == sizeof(W) && !operands.conv->accumulates() &&
           result.is_laid_out_alike();
  }

  /// Of some of a group's filters. The terms' channels are the filter's columns here, and its depth
  /// is the matrix's rows.
  [[nodiscard]] Copy weights_of(const Products& products, Range filters) const {
    Box rows = products.terms;
    rows.begin[0] = filters.begin;
    rows.size[0] = length(filters);
    Four steps = cut.terms.steps(products.terms);
    const int64_t column_step = std::exchange(steps[0], pitch_);
    return operands.weights_of(products.group, columns_of(products), rows, steps, column_step);
  }

  [[nodiscard]] static Range columns_of(const Products& products) {
    return shifted(range_of(products.terms, 0), products.columns.begin);
  }

  void read_weights(Ports ports, const Products& products, Range filters, W* buffer) const {
    this->clear_ends(buffer, length(filters), products.terms);
    operands.read_weights(*loops, ports, weights_of(products, filters), columns_of(products),
                          buffer);
  }

  /// Makes a block's windows from `dy`, which has a row for each pixel.
  void stream_weights(Ports ports, std::byte* own, const Products& products,
                      Matrix<const W> dy) const {
    const int64_t pixels = products.pixels.pixels();
    const int64_t depth = filter().depth;
    W* const windows = this->windows_(own);
    std::fill_n(windows, pixels * pitch_, W{0});
    const auto* const tensor = static_cast<const W*>(ports[weights_port]);
    const std::span<const int64_t> rows{this->weight_rows_};
    const Copy taps = weights_of(products, {0, 1});
    if (operands.panels && columns_of(products).begin % operands.panels->panel_columns() == 0 &&
        2 * products.terms.size[0] >= registers().lanes) {
      const Copy::Axis columns = taps.axes.back();
      return taps.for_each_run([&](int64_t there, int64_t here) {
        loops->add_products(this->with_panels(dy, pixels, tensor + there, rows, columns.size),
                            {windows + here, pitch_, columns.buffer_step});
      });
    }
    // A row's last vector may end in the next row, so the last filter's is copied.
    const Tensor& weights = operands.conv->weights();
    const bool is_in_place = this->lie_in_rows(taps, {1, 5}) &&
                             filter().depth_step >= registers().lanes &&
                             (weights.is_channels_first() || weights.is_channels_last());
    const int64_t in_place = is_in_place ? depth - 1 : 0;
    for (Range some{0, 0}; some.end < depth;) {
      some = {some.end, std::min(some.end + streamed_rows, some.end < in_place ? in_place : depth)};
      const Matrix<const W> a{dy.data + some.begin * dy.column_step, dy.row_step, dy.column_step};
      Factors<W> factors = this->factors_of(a, pixels, weights_(own), length(some), products.terms);
      if (some.begin < in_place) {
        factors.b = tensor + taps.offset;
        factors.b_rows = rows.subspan(some.begin, length(some));
      } else {
        read_weights(ports, products, some, weights_(own));
      }
      loops->multiply(factors, {windows, pitch_}, {});
    }
  }

  /// With a row for each pixel. A copy pays only if many tiles would read it from planes, or
  /// from a few sets of the cache.
  Matrix<const W> fetch_dy(Ports ports, std::byte* own, const Box& box, int64_t group) const {
    const Image& y = operands.y;
    const auto [copy, dy] =
        this->y_in(dy_(own), box, shifted({0, filter().depth}, group * filter().depth));
    const auto [size, step] = y.joined(box.size);
    const bool is_crowded =
        (step * size_of(y.type)) % 1024 == 0 || (y.channel_step * size_of(y.type)) % 1024 == 0;
    if (copy.is_wide && size[3] == box.pixels() && !is_crowded &&
        (y.channel_step == 1 || this->vectors() <= 2 * registers().most_vectors))
      return {static_cast<const W*>(ports[y_port]) + copy.offset, step, y.channel_step};
    loops->read(ports[y_port], y.type, copy, dy.data);
    return {dy.data, dy.column_step, dy.row_step};
  }

  void add_block(Ports ports, std::byte* own, const Products& products, const Region& region,
                 W* dx) const {
    const int64_t group = products.group;
    const Box& terms = products.terms;
    const Box all = pixels_over(region.box, terms, operands.axes);
    if (all.pixels() == 0) return;
    W* const weights = weights_(own);
    if (!streams_) read_weights(ports, products, {0, filter().depth}, weights);

    W* const windows = this->windows_(own);
    const W zero = 0;
    const Boxes boxes{all.size, most_pixels_};
    for (int64_t number = 0; number < boxes.count(); ++number) {
      Box box = boxes[number];
      for (std::size_t i = 0; i < box.begin.size(); ++i) box.begin[i] += all.begin[i];
      const Matrix<const W> rows = fetch_dy(ports, own, box, group);
      if (scales_) {
        add_scaled(this->matrix_of(box, terms), region, weights, rows, dx);
        continue;
      }
      if (streams_) {
        stream_weights(ports, own, {group, products.columns, terms, box}, rows);
      } else {
        loops->multiply(this->factors_of(rows, box.pixels(), weights, filter().depth, terms),
                        {windows, pitch_}, {&zero, 0});
      }
      this->matrix_of(box, terms).for_each_copy(region, [&](const Copy& each) {
        loops->write(windows, each, dx, wide_type(operands.x.type), true);
      });
    }
  }

  void add_scaled(const WindowMatrix& matrix, const Region& region, const W* weights,
                  Matrix<const W> dy, W* dx) const {
    matrix.for_each_copy(region, [&](Copy each) {
      const Copy::Axis pixels = std::exchange(each.axes.back(), {});
      const W* const factors = dy.data + each.buffer_offset / pitch_ * dy.row_step;
      const int64_t step = pixels.buffer_step / pitch_ * dy.row_step;
      each.buffer_offset %= pitch_;
      const Copy window = each.in_loop_order();
      for (int64_t i = 0; i < pixels.size; ++i)
        loops->add_scaled(weights, factors[i * step], window, dx + i * pixels.step);
    });
  }

  bool channels_inner_;
  /// With one filter, a window is the weights times one value, and needs no matrix.
  bool scales_;
  bool streams_;
  int64_t most_pixels_;  ///< Of dy, in one product.
  ScratchLayout::Part<W> dy_, weights_, dx_;
};

}  // namespace

Offer offer_overlap_add(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    return offer_kernel(conv, Tasks<OverlapAdd<W>>{{conv, loops}, &*problem.device.threads});
  });
}

}  // namespace sailfin::impl::cpu
