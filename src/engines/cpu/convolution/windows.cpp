// `conv_windows`: a vector holds neighbouring terms of one window, so it is full however large the
// stride and however few the channels, filters and pixels are. Fprop and wgrad copy windows into
// the rows of a matrix (im2col). Dgrad makes that matrix by a GEMM, and adds its rows up where they
// overlap (col2im).
#include <algorithm>
#include <vector>

#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/weight_sums.hpp"
#include "engines/cpu/convolution/window_matrix.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

/// The first multiples of a step.
std::vector<int64_t> multiples_of(int64_t step, int64_t count) {
  std::vector<int64_t> list(static_cast<std::size_t>(count));
  for (int64_t i = 0; i < count; ++i) list[i] = i * step;
  return list;
}

/// What the three directions share: buffers whose rows hold a block of terms.
template <class W>
class Windows {
 public:
  [[nodiscard]] std::size_t host_bytes() const {
    return (rows_.size() + starts_.size()) * sizeof(int64_t);
  }

  Operands operands;
  const MatrixLoops<W>* loops;
  ProductCut cut;
  ScratchLayout scratch;

 protected:
  Windows(const Convolution& conv, const MatrixLoops<W>& matrix_loops)
      : operands{conv}, loops{&matrix_loops} {}

  /// Once the terms are cut. `b_rows` is the most that a product's second operand has.
  void add_buffers(int64_t pixels, int64_t b_rows) {
    const int64_t terms = cut.terms.largest().pixels();
    pitch_ = odd_pitch(terms, registers());
    rows_ = multiples_of(pitch_, b_rows);
    starts_ = multiples_of(registers().lanes, ceil_div(terms, registers().lanes));
    windows_ = scratch.add<W>(pixels * pitch_);
    offsets_ = scratch.add<int64_t>(pixels);
  }

  [[nodiscard]] const Filter& filter() const { return operands.filter; }
  [[nodiscard]] const Registers& registers() const { return loops->registers; }
  [[nodiscard]] int64_t ranges() const { return ceil_div(filter().columns, cut.columns); }
  [[nodiscard]] int64_t vectors() const { return std::ssize(starts_); }

  [[nodiscard]] WindowMatrix matrix_of(const Box& pixels, const Box& terms) const {
    return {operands.axes, pixels, terms, cut.terms.steps(terms), pitch_};
  }

  [[nodiscard]] Factors<W> factors_of(Matrix<const W> a, int64_t rows, const W* b, int64_t b_rows,
                                      const Box& terms) const {
    return {a, rows, b, std::span{rows_}.first(b_rows),
            std::span{starts_}.first(ceil_div(terms.pixels(), registers().lanes))};
  }

  /// Some channels of y, in a buffer whose order is the tensor's. Returns a row for each channel.
  [[nodiscard]] std::pair<Copy, Matrix<W>> y_in(W* buffer, const Box& pixels,
                                                Range channels) const {
    const bool is_planar = operands.y.channel_step > 1;
    const Matrix<W> matrix{buffer, is_planar ? pixels.pixels() : 1,
                           is_planar ? 1 : length(channels)};
    return {Copy::of(operands.y, pixels, channels, packed_steps(pixels.size, matrix.column_step),
                     matrix.row_step),
            matrix};
  }

  [[nodiscard]] Region all_of_x(int64_t group) const {
    const Image& x = operands.x;
    return {{{}, x.extents}, x.steps, x.channel_step, group * filter().depth};
  }

  /// Zeros what each row's last vector has beyond the terms. Subnormals there would be slow.
  void clear_ends(W* buffer, int64_t rows, const Box& terms) const {
    for (int64_t i = terms.pixels(); i % registers().lanes != 0; ++i) {
      for (int64_t row = 0; row < rows; ++row) buffer[row * pitch_ + i] = 0;
    }
  }

  /// Whether a product can read those terms of a window without padding where they lie.
  [[nodiscard]] bool reads_in_place(const Box& terms) const {
    // Many filters would read them often, from rows that may share a few sets of the cache.
    if (cut.columns > 4 || size_of(operands.x.type) != sizeof(W) ||
        terms.pixels() % registers().lanes != 0)
      return false;
    const Four steps = cut.terms.steps(terms);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (terms.size[i] == 1) continue;
      if (steps[i] !=
          (i > 0 ? operands.axes[i - 1].dilation * operands.x.steps[i] : operands.x.channel_step))
        return false;
    }
    return true;
  }

  /// The product of `a` and a box's windows, in which padding is zeros.
  Factors<W> with_windows(Matrix<const W> a, Ports ports, std::byte* own,
                          const Products& products) const {
    W* const buffer = windows_(own);
    const int64_t pixels = products.pixels.pixels();
    Factors<W> factors = factors_of(a, length(products.columns), buffer, pixels, products.terms);
    const WindowMatrix matrix = matrix_of(products.pixels, products.terms);
    const Region region = all_of_x(products.group);
    bool is_padded = false;
    for (std::size_t i = 1; i < region.steps.size(); ++i)
      is_padded = is_padded || length(matrix.inner_pixels(region, i)) < products.pixels.size[i];
    if (!is_padded && reads_in_place(products.terms)) {
      int64_t* const offsets = offsets_(own);
      matrix.for_each_copy(region, [&](const Copy& copy) {
        const Copy::Axis run = copy.axes.back();
        int64_t* const first = offsets + copy.buffer_offset / pitch_;
        const int64_t step = run.buffer_step / pitch_;
        for (int64_t i = 0; i < run.size; ++i) first[i * step] = copy.offset + i * run.step;
      });
      factors.b = static_cast<const W*>(ports[x_port]);
      factors.b_rows = {offsets, offsets + pixels};
      return factors;
    }
    // Short rows are quicker to clear whole.
    if (is_padded || products.terms.pixels() < 8 * registers().lanes) {
      std::fill_n(buffer, pixels * pitch_, W{0});
    } else {
      clear_ends(buffer, pixels, products.terms);
    }
    matrix.for_each_copy(region, [&](const Copy& copy) {
      loops->read(ports[x_port], operands.x.type, copy, buffer);
    });
    return factors;
  }

  [[nodiscard]] Work reading_work() const {
    const Box box = cut.pixels.largest();
    Work work = matrix_of(box, cut.terms.largest()).work(all_of_x(0), registers());
    if (!operands.conv->has_padding() && reads_in_place(cut.terms.largest()))
      return {.elements = product(box.pixels()), .lines = work.lines, .setups = work.setups + 3};
    return work.add(
        {.vectors = product(box.pixels(), pitch_ / registers().lanes) / 2, .setups = 3});
  }

  /// Weights that could be packed count as if they were, and are then mostly read one at a time.
  [[nodiscard]] Work weights_work(int64_t rows) const {
    const bool has_panels = filter().groups == 1 || filter().columns >= WeightPanels::least_columns;
    const bool has_runs = operands.backward && operands.x.channel_step == 1 && filter().columns > 1;
    return {.vectors = product(rows, vectors()),
            .elements = has_panels && !has_runs ? product(rows, cut.terms.largest().pixels()) : 0,
            .lines = product(rows, vectors()) / 2,
            .loops = product(rows),
            .setups = 2};
  }

  int64_t pitch_ = 0;
  ScratchLayout::Part<W> windows_;

 private:
  std::vector<int64_t> rows_, starts_;
  ScratchLayout::Part<int64_t> offsets_;
};

/// Fprop and wgrad.
template <class W>
class Gather : public Windows<W> {
  using Base = Windows<W>;
  using Base::filter, Base::registers, Base::pitch_;

 public:
  using Base::cut, Base::loops, Base::operands, Base::scratch;

  Gather(const Convolution& conv, const MatrixLoops<W>& matrix_loops) : Base{conv, matrix_loops} {
    const bool is_wgrad = conv.direction == ConvDirection::wgrad;
    // Weights that few pixels use should not leave the first-level cache.
    const int64_t most = is_wgrad || Box{{}, operands.y.extents}.pixels() > 8 ? 96 : 12;
    cut.columns = even_part(filter().columns, most, filter().columns > most ? 6 : 1);
    cut.terms = {operands.terms_of(filter().depth), is_wgrad && cut.columns > 12 ? 256 : 1024,
                 operands.x.channel_step == 1};
    const int64_t terms = cut.terms.largest().pixels();
    const int64_t elements = cut.columns > 3 ? 48 << 10 : 6 << 10;
    cut.pixels = {operands.y.extents, std::clamp<int64_t>(elements / terms, 24, 384)};
    const int64_t pixels = cut.pixels.largest().pixels();
    this->add_buffers(pixels, pixels);
    y_ = scratch.template add<W>(cut.columns * pixels);
    weights_ = scratch.template add<W>(is_wgrad ? 0 : cut.columns * pitch_);
    bias_ = scratch.template add<W>(cut.columns);
  }

  [[nodiscard]] int64_t tasks() const {
    return cut.pixels.count() * filter().groups * this->ranges();
  }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const int64_t rest = task / cut.pixels.count();
    Products products{rest / this->ranges(),
                      part_of(filter().columns, cut.columns, rest % this->ranges()),
                      {},
                      cut.pixels[task % cut.pixels.count()]};
    const int64_t rows = length(products.columns);
    const int64_t pixels = products.pixels.pixels();
    const Range channels = shifted(products.columns, products.group * filter().columns);
    const auto [result, sums] = this->y_in(y_(own), products.pixels, channels);
    operands.read_bias(*loops, ports, channels, bias_(own));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < pixels; ++i)
        sums.data[row * sums.row_step + i * sums.column_step] = bias_(own)[row];
    }
    W* const weights = weights_(own);
    for (int64_t block = 0; block < cut.terms.count(); ++block) {
      const Box& terms = products.terms =
          clip_terms(cut.terms[block], products.pixels, operands.axes);
      if (terms.pixels() == 0) continue;
      this->clear_ends(weights, rows, terms);
      operands.read_weights(*loops, ports,
                            operands.weights_of(products.group, products.columns, terms,
                                                cut.terms.steps(terms), pitch_),
                            products.columns, weights);
      loops->add_dots(this->with_windows({weights, pitch_}, ports, own, products), sums);
    }
    loops->write(sums.data, result, ports[y_port], operands.y.type, operands.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const int64_t pixels = cut.pixels.largest().pixels();
    Work each_block = this->reading_work().add(this->weights_work(cut.columns));
    each_block.add(dot_work(cut.columns, pixels, product(this->vectors()), registers()));
    return y_work()
        .add({.elements = product(cut.columns, pixels), .setups = 3})
        .add(each_block, product(cut.terms.count()));
  }

  Gradient<W> read_gradient(Ports ports, std::byte* own, const Products& products) const {
    const auto [copy, dy] = this->y_in(
        y_(own), products.pixels, shifted(products.columns, products.group * filter().columns));
    loops->read(ports[y_port], operands.y.type, copy, dy.data);
    return {{dy.data, dy.row_step, dy.column_step}, products.pixels.pixels()};
  }

  void multiply_gradient(Ports ports, std::byte* own, const Products& products,
                         const Gradient<W>& dy, Matrix<W> sums) const {
    loops->multiply(this->with_windows(dy.values, ports, own, products), sums, {});
  }

  [[nodiscard]] Work gradient_work() const {
    const double pixels = product(cut.pixels.largest().pixels());
    return this->reading_work().add(y_work()).add(
        multiply_work(cut.columns, pixels, this->vectors(), registers()));
  }

 private:
  [[nodiscard]] Work y_work() const {
    return this->y_in(nullptr, cut.pixels.largest(), {0, cut.columns}).first.work(registers());
  }

  ScratchLayout::Part<W> y_, weights_, bias_;
};

/// Dgrad. A task has some channels of a box of dx, and takes the pixels of dy whose windows meet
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
        most_pixels_{std::clamp<int64_t>((32 << 10) / filter().depth / 6, 2, 16) * 6} {
    // A block's weights stay in the second-level cache.
    const int64_t most_terms =
        scales_ ? 1024 : std::clamp<int64_t>((64 << 10) / filter().depth, 64, 512);
    const int64_t channels =
        std::max<int64_t>(most_terms / filter().taps, channels_inner_ ? 32 : 1);
    cut.columns = even_part(filter().columns, channels, 1);
    cut.terms = {operands.terms_of(cut.columns), most_terms, channels_inner_};

    // A task packs its weights, so it should use them for many pixels of dy.
    const double all = product(Box{{}, operands.x.extents}.pixels());
    const double per_pixel =
        all / product(std::max<int64_t>(Box{{}, operands.y.extents}.pixels(), 1));
    const double share = product(all, filter().groups, this->ranges()) / usual_tasks;
    const double usual = std::min(std::max(share, 4096.0), product((64 << 10) / cut.columns));
    const double pixels =
        std::min(std::max(usual, 96 * per_pixel), product((256 << 10) / cut.columns));
    cut.pixels = {operands.x.extents, static_cast<int64_t>(pixels)};

    this->add_buffers(scales_ ? 0 : most_pixels_, filter().depth);
    dy_ = scratch.template add<W>(most_pixels_ * filter().depth);
    weights_ = scratch.template add<W>(filter().depth * pitch_);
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
        this->weights_work(filter().depth).add(each_box, product(boxes.count()));
    return result_of(region, {0, cut.columns})
        .work(registers())
        .add({.vectors = product(region.box.pixels(), cut.columns) / product(registers().lanes),
              .setups = product(cut.terms.count() + 3)})
        .add(each_block, product(cut.terms.count(), share));
  }

 private:
  [[nodiscard]] Region region_of(const Box& box, int64_t channels) const {
    return {box, packed_steps(box.size, channels_inner_ ? channels : 1),
            channels_inner_ ? 1 : box.pixels(), 0};
  }

  [[nodiscard]] Copy result_of(const Region& region, Range channels) const {
    return Copy::of(operands.x, region.box, channels, region.steps, region.channel_step);
  }

  /// Whether dx can stand for a region's buffer.
  [[nodiscard]] bool lies_in_dx(const Copy& result) const {
    const auto is_same = [](const Copy::Axis& axis) {
      return axis.size == 1 || axis.step == axis.buffer_step;
    };
    return size_of(operands.x.type) == sizeof(W) && !operands.conv->accumulates() &&
           std::ranges::all_of(result.axes, is_same);
  }

  void add_block(Ports ports, std::byte* own, const Products& products, const Region& region,
                 W* dx) const {
    const int64_t group = products.group;
    const Box& terms = products.terms;
    const Box all = pixels_over(region.box, terms, operands.axes);
    if (all.pixels() == 0) return;
    // The terms' channels are the filter's columns here, and its depth is the matrix's rows.
    const Range columns = shifted(range_of(terms, 0), products.columns.begin);
    Box rows = terms;
    rows.begin[0] = 0;
    rows.size[0] = filter().depth;
    Four steps = cut.terms.steps(terms);
    const int64_t column_step = std::exchange(steps[0], pitch_);
    W* const weights = weights_(own);
    this->clear_ends(weights, filter().depth, terms);
    operands.read_weights(*loops, ports,
                          operands.weights_of(group, columns, rows, steps, column_step), columns,
                          weights);

    W* const windows = this->windows_(own);
    const W zero = 0;
    const Boxes boxes{all.size, most_pixels_};
    for (int64_t number = 0; number < boxes.count(); ++number) {
      Box box = boxes[number];
      for (std::size_t i = 0; i < box.begin.size(); ++i) box.begin[i] += all.begin[i];
      const auto [copy, dy] =
          this->y_in(dy_(own), box, shifted({0, filter().depth}, group * filter().depth));
      loops->read(ports[y_port], operands.y.type, copy, dy.data);
      if (scales_) {
        add_scaled(this->matrix_of(box, terms), region, weights, dy.data, dx);
        continue;
      }
      loops->multiply(this->factors_of({dy.data, dy.column_step, dy.row_step}, box.pixels(),
                                       weights, filter().depth, terms),
                      {windows, pitch_}, {&zero, 0});
      this->matrix_of(box, terms).for_each_copy(region, [&](const Copy& each) {
        loops->write(windows, each, dx, wide_type(operands.x.type), true);
      });
    }
  }

  void add_scaled(const WindowMatrix& matrix, const Region& region, const W* weights, const W* dy,
                  W* dx) const {
    matrix.for_each_copy(region, [&](Copy each) {
      const Copy::Axis pixels = std::exchange(each.axes.back(), {});
      const W* const factors = dy + each.buffer_offset / pitch_;
      const int64_t step = pixels.buffer_step / pitch_;
      each.buffer_offset %= pitch_;
      const Copy window = each.in_loop_order();
      for (int64_t i = 0; i < pixels.size; ++i)
        loops->add_scaled(weights, factors[i * step], window, dx + i * pixels.step);
    });
  }

  bool channels_inner_;
  /// With one filter, a window is the weights times one value, and needs no matrix.
  bool scales_;
  int64_t most_pixels_;  ///< Of dy, in one product.
  ScratchLayout::Part<W> dy_, weights_, dx_;
};

}  // namespace

Offer offer_windows(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    const Threads& threads = *problem.device.threads;
    if (conv.direction == ConvDirection::wgrad)
      return offer_kernel(conv, WeightSums<W, Gather<W>>{{conv, loops}, threads});
    if (conv.direction == ConvDirection::dgrad)
      return offer_kernel(conv, Tasks<OverlapAdd<W>>{{conv, loops}, &threads});
    return offer_kernel(conv, Tasks<Gather<W>>{{conv, loops}, &threads});
  });
}

}  // namespace sailfin::impl::cpu
