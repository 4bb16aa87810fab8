// Wgrad for `conv_rows` and `conv_windows`. A task adds up the products of one box of dy after
// another, for some filters and a block of terms. A second pass adds up the splits, in order.
#pragma once

#include <cmath>

#include "engines/cpu/convolution/operands.hpp"

namespace sailfin::impl::cpu {

/// How a family cuts the work.
struct ProductCut {
  Boxes pixels;
  TermBlocks terms;
  int64_t columns = 1;  ///< The most that a task has.
};

/// Some of a group's columns, which are filters but in dgrad, with some terms and some pixels.
struct Products {
  int64_t group;
  Range columns;
  Box terms;
  Box pixels;
};

/// A box of dy in a buffer, with a row for each filter. It may hold zeros between the pixels.
template <class W>
struct Gradient {
  Matrix<const W> values;
  int64_t length;
};

/// One sum by the formula, which has no fillers. It stops at the first NaN.
double plain_weight_gradient(const Operands& operands, Ports ports, int64_t group, int64_t filter,
                             const Four& term, const Box& pixels);

/// A Family has `operands`, `loops`, `cut` and `scratch`. Its read_gradient() fills a buffer, and
/// its multiply_gradient() then writes a row of sums for each filter.
template <class W, class Family>
class WeightSums {
 public:
  WeightSums(Family family, const Threads& threads)
      : family_{std::move(family)},
        threads_{&threads},
        ranges_{ceil_div(filter().columns, cut().columns)},
        blocks_{filter().groups * ranges_ * cut().terms.count()},
        splits_{std::max<int64_t>(std::min(usual_tasks / blocks_, cut().pixels.count()), 1)},
        pitch_{round_up(cut().terms.largest().pixels(), loops().registers.lanes)},
        room_{odd_pitch(cut().columns * (pitch_ + 1), loops().registers)},
        scratch_{family_.scratch},
        box_sums_{scratch_.add<W>(room_)},
        own_sums_{scratch_.add<W>(splits_ == 1 ? room_ : 0)} {}

  [[nodiscard]] std::size_t host_bytes() const { return sizeof *this + family_.host_bytes(); }
  [[nodiscard]] int64_t workspace_bytes() const {
    const int64_t shared = splits_ == 1 ? 0 : splits_ * blocks_ * room_;
    return threads_->count() * scratch_.bytes() + shared * loops().registers.element_bytes +
           ScratchLayout::line_bytes;
  }

  [[nodiscard]] Work work() const {
    const double vectors = product(room_ / loops().registers.lanes);
    Work block = result_of(products_of(0)).work(loops().registers);
    block.vectors += product(2, vectors, splits_);
    block.add(family_.gradient_work().add({.vectors = 3 * vectors, .setups = 3}),
              product(cut().pixels.count()));
    return Work{}.add(block, product(blocks_));
  }

  void operator()(const RunArguments& run) const {
    W* const shared = reinterpret_cast<W*>(ScratchLayout::aligned(run.workspace) +
                                           threads_->count() * scratch_.bytes());
    for_each_task(*threads_, blocks_ * splits_, run, scratch_, [&](int64_t task, std::byte* own) {
      Products products = products_of(task % blocks_);
      W* const sums = splits_ == 1 ? own_sums_(own) : shared + task * room_;
      std::fill_n(sums, room_, W{0});
      const int64_t split = task / blocks_;
      const int64_t boxes = cut().pixels.count();
      for (int64_t box = boxes * split / splits_; box < boxes * (split + 1) / splits_; ++box) {
        products.pixels = cut().pixels[box];
        add_box(run.ports, own, products, sums);
      }
      if (splits_ == 1) finish(run.ports, products, sums);
    });
    threads_->for_each(splits_ == 1 ? 0 : blocks_, [&](int64_t block) {
      W* const sums = shared + block * room_;
      for (int64_t split = 1; split < splits_; ++split)
        add(sums + split * blocks_ * room_, room_, sums);
      finish(run.ports, products_of(block), sums);
    });
  }

 private:
  [[nodiscard]] const Operands& operands() const { return family_.operands; }
  [[nodiscard]] const Filter& filter() const { return operands().filter; }
  [[nodiscard]] const ProductCut& cut() const { return family_.cut; }
  [[nodiscard]] const MatrixLoops<W>& loops() const { return *family_.loops; }

  [[nodiscard]] Products products_of(int64_t block) const {
    const int64_t count = cut().terms.count();
    return {block / count / ranges_,
            part_of(filter().columns, cut().columns, block / count % ranges_),
            cut().terms[block % count],
            {}};
  }

  [[nodiscard]] Copy result_of(const Products& products) const {
    return operands().weights_of(products.group, products.columns, products.terms,
                                 cut().terms.steps(products.terms), pitch_);
  }

  /// The bias gradient follows the rows of the sums.
  [[nodiscard]] W* bias_in(W* sums, const Products& products) const {
    const bool sums_bias = operands().conv->has_bias() && products.terms.begin == Four{};
    return sums_bias ? sums + cut().columns * pitch_ : nullptr;
  }

  void add(W* values, int64_t count, W* to) const {
    loops().write(values, {.axes = {Copy::Axis{count, 1, 1}}}, to,
                  wide_type(operands().conv->type()), true);
  }

  void add_box(Ports ports, std::byte* own, const Products& products, W* sums) const {
    const int64_t rows = length(products.columns);
    const bool is_padding =
        clip_terms(products.terms, products.pixels, operands().axes).pixels() == 0;
    W* const bias = bias_in(sums, products);
    if (is_padding && bias == nullptr) return;
    const Gradient<W> dy = family_.read_gradient(ports, own, products);
    W* const box_sums = box_sums_(own);
    if (bias != nullptr) {
      std::fill_n(box_sums, rows, W{0});
      for (int64_t i = 0; i < dy.length; ++i) {
        for (int64_t row = 0; row < rows; ++row)
          box_sums[row] += dy.values.data[row * dy.values.row_step + i * dy.values.column_step];
      }
      add(box_sums, rows, bias);
    }
    if (is_padding) return;
    std::fill_n(box_sums, rows * pitch_, W{0});
    family_.multiply_gradient(ports, own, products, dy, {box_sums, pitch_});
    if (loops().has_nan(box_sums, rows * pitch_)) redo_nans(ports, products, box_sums, sums);
    add(box_sums, rows * pitch_, sums);
  }

  /// A filler times an infinity or a NaN is NaN, so any other sum is right.
  void redo_nans(Ports ports, const Products& products, W* box_sums, const W* sums) const {
    const Box& terms = products.terms;
    const Four steps = cut().terms.steps(terms);
    for (int64_t row = 0; row < length(products.columns); ++row) {
      for (int64_t column = 0; column < terms.pixels(); ++column) {
        const int64_t at = row * pitch_ + column;
        // Nothing changes a NaN, and a diverged model has little else.
        if (!std::isnan(box_sums[at]) || std::isnan(sums[at])) continue;
        Four term = terms.begin;
        for (std::size_t i = 0; i < term.size(); ++i) term[i] += column / steps[i] % terms.size[i];
        box_sums[at] = static_cast<W>(plain_weight_gradient(operands(), ports, products.group,
                                                            products.columns.begin + row, term,
                                                            products.pixels));
      }
    }
  }

  void finish(Ports ports, const Products& products, W* sums) const {
    const Convolution& conv = *operands().conv;
    loops().write(sums, result_of(products), ports[Convolution::weights_port], filter().type,
                  conv.accumulates());
    if (W* const bias = bias_in(sums, products)) {
      const Range channels = shifted(products.columns, products.group * filter().columns);
      loops().write(bias, operands().bias_of(channels), ports[Convolution::bias_port],
                    conv.bias().type, conv.accumulates());
    }
  }

  Family family_;
  const Threads* threads_;
  int64_t ranges_;  ///< Of filters, in a group.
  int64_t blocks_;
  int64_t splits_;
  int64_t pitch_;
  int64_t room_;  ///< For a block's sums.
  ScratchLayout scratch_;
  ScratchLayout::Part<W> box_sums_, own_sums_;
};

}  // namespace sailfin::impl::cpu
