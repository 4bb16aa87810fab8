// `conv_windows`: a vector holds neighbouring terms of one window, so it is full however large the
// stride and however few the channels, filters and pixels are. Fprop and wgrad copy windows into
// the rows of a matrix (im2col). Dgrad makes that matrix by a GEMM, and adds its rows up where they
// overlap (col2im).
#pragma once

#include <algorithm>
#include <vector>

#include "engines/cpu/convolution/weight_sums.hpp"
#include "engines/cpu/convolution/window_matrix.hpp"

namespace sailfin::impl::cpu {

/// What the three directions share: buffers whose rows hold a block of terms.
template <class W>
class Windows {
 public:
  [[nodiscard]] std::size_t host_bytes() const {
    return (rows_.size() + starts_.size() + weight_rows_.size() + panel_starts_.size()) *
           sizeof(int64_t);
  }

  Operands operands;
  const MatrixLoops<W>* loops;
  ProductCut cut;
  ScratchLayout scratch;

 protected:
  Windows(const Convolution& conv, const MatrixLoops<W>& matrix_loops)
      : operands{conv}, loops{&matrix_loops} {}

  /// A copy of the weights would then take longer than the products do.
  [[nodiscard]] bool has_few_pixels() const {
    return Box{{}, operands.y.extents}.pixels() <= few_pixels;
  }

  /// Whether a product can read those weights where they lie. `among` leaves out the rows' axis.
  [[nodiscard]] bool lie_in_rows(const Copy& weights, Range among) const {
    return !operands.panels && size_of(filter().type) == sizeof(W) &&
           weights.is_laid_out_alike(among);
  }

  /// Where each vector of a task's columns is in packed weights, from the first.
  void list_panel_starts() {
    if (!operands.panels) return;
    const int64_t width = operands.panels->panel_columns();
    for (int64_t i = 0; i < cut.columns; i += registers().lanes)
      panel_starts_.push_back(i / width * operands.panel_step() + i % width);
  }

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

  [[nodiscard]] Factors<W> factors_of(Matrix<const W> a, int64_t rows, const W* b,
                                      std::span<const int64_t> b_rows, int64_t length) const {
    return {a,
            rows,
            b,
            b_rows,
            std::span{starts_}.first(ceil_div(length, registers().lanes)),
            round_up(length, registers().lanes) - length};
  }
  /// With a b that is a buffer.
  [[nodiscard]] Factors<W> factors_of(Matrix<const W> a, int64_t rows, const W* b, int64_t b_rows,
                                      const Box& terms) const {
    return factors_of(a, rows, b, std::span{rows_}.first(b_rows), terms.pixels());
  }
  /// With a b that is some columns of packed weights.
  [[nodiscard]] Factors<W> with_panels(Matrix<const W> a, int64_t rows, const W* b,
                                       std::span<const int64_t> b_rows, int64_t columns) const {
    return {a,
            rows,
            b,
            b_rows,
            std::span{panel_starts_}.first(ceil_div(columns, registers().lanes)),
            round_up(columns, registers().lanes) - columns};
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
    if (cut.columns > 4 || size_of(operands.x.type) != sizeof(W)) return false;
    // Wgrad's product reads whole vectors.
    if (operands.conv->direction == ConvDirection::wgrad && terms.pixels() % registers().lanes != 0)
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
      factors.b = static_cast<const W*>(ports[Convolution::x_port]);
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
      loops->read(ports[Convolution::x_port], operands.x.type, copy, buffer);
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

  /// Of those that are multiplied where they lie.
  [[nodiscard]] Work streaming_work(int64_t rows) const {
    const double weights = product(rows, cut.terms.largest().pixels());
    return {.lines = product(weights, size_of(operands.x.type)) / ScratchLayout::line_bytes,
            .setups = 2};
  }

  int64_t pitch_ = 0;
  std::vector<int64_t> weight_rows_;  ///< Of weights that are not copied.
  ScratchLayout::Part<W> windows_;

 private:
  std::vector<int64_t> rows_, starts_, panel_starts_;
  ScratchLayout::Part<int64_t> offsets_;
};

}  // namespace sailfin::impl::cpu
