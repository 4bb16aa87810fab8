// Fprop and wgrad of `conv_windows`.
#include "engines/cpu/convolution/windows.hpp"

#include "engines/cpu/convolution/families.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

template <class W>
class Gather : public Windows<W> {
  using Base = Windows<W>;
  using Base::filter, Base::registers, Base::pitch_;

 public:
  using Base::cut, Base::loops, Base::operands, Base::scratch;

  /// Only a layer that streams its weights is cut for `threads`, which then change no bit.
  Gather(const Convolution& conv, const MatrixLoops<W>& matrix_loops, int64_t threads = usual_tasks)
      : Base{conv, matrix_loops} {
    const bool is_wgrad = conv.direction == ConvDirection::wgrad;
    streams_ = !is_wgrad && this->has_few_pixels() && filter().columns > 4;
    cut.columns = std::min(most_columns(threads), filter().columns);
    cut.terms = {operands.terms_of(filter().depth), is_wgrad && cut.columns > 12 ? 256 : 1024,
                 operands.x.channel_step == 1};
    const int64_t terms = cut.terms.largest().pixels();
    const int64_t elements = cut.columns > 3 ? 48 << 10 : 6 << 10;
    int64_t most_pixels = std::clamp<int64_t>(elements / terms, 24, 384);
    if (is_wgrad) most_pixels = std::min(most_pixels, (36 << 10) / cut.columns);
    // Windows that need no buffer stream from memory best in long stretches.
    if (cut.terms.count() == 1 && !conv.has_padding() &&
        this->reads_in_place(cut.terms.largest())) {
      const int64_t all = Box{{}, operands.y.extents}.pixels();
      most_pixels =
          std::max(most_pixels, std::min({all / usual_tasks, (64 << 10) / terms, int64_t{1024}}));
    }
    cut.pixels = {operands.y.extents, most_pixels};
    const int64_t pixels = cut.pixels.largest().pixels();
    this->add_buffers(pixels, streams_ ? copied_rows : pixels);
    if (streams_) {
      this->weight_rows_ = multiples_of(filter().column_step, cut.columns);
      this->list_panel_starts();
    }
    y_ = scratch.template add<W>(cut.columns * pixels);
    weights_ =
        scratch.template add<W>(is_wgrad ? 0 : (streams_ ? copied_rows : cut.columns) * pitch_);
    term_offsets_ = scratch.template add<int64_t>(streams_ ? terms : 0);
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
    const W* const bias = bias_(own);
    if (sums.column_step == 1) {
      for (int64_t row = 0; row < rows; ++row)
        std::fill_n(sums.data + row * pixels, pixels, bias[row]);
    } else {
      // Each copy doubles the pixels that have it.
      std::copy_n(bias, rows, sums.data);
      for (int64_t done = rows, all = rows * pixels; done < all; done *= 2)
        std::copy_n(sums.data, std::min(done, all - done), sums.data + done);
    }
    W* const weights = weights_(own);
    for (int64_t block = 0; block < cut.terms.count(); ++block) {
      const Box& terms = products.terms =
          clip_terms(cut.terms[block], products.pixels, operands.axes);
      if (terms.pixels() == 0) continue;
      if (streams_) {
        stream_weights(ports, own, products, {sums.data, sums.column_step, sums.row_step});
        continue;
      }
      operands.read_weights(*loops, ports, weights_of(products), products.columns, weights);
      loops->add_dots(this->with_windows({weights, pitch_}, ports, own, products), sums);
    }
    loops->write(sums.data, result, ports[y_port], operands.y.type, operands.conv->accumulates());
  }

  [[nodiscard]] Work task_work() const {
    const int64_t pixels = cut.pixels.largest().pixels();
    const double vectors = product(this->vectors());
    Work each_block = this->reading_work();
    if (streams_) {
      each_block.add(this->streaming_work(cut.columns));
      each_block.add(dot_work(pixels, cut.columns, vectors, registers()));
    } else {
      each_block.add(this->weights_work(cut.columns));
      each_block.add(dot_work(cut.columns, pixels, vectors, registers()));
    }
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
  /// Weights that few pixels use, if they need a copy, should not leave the first-level cache.
  static constexpr int64_t copied_rows = 8;

  [[nodiscard]] int64_t most_columns(int64_t threads) const {
    const int64_t all = filter().columns;
    // Each task gathers the windows for itself.
    if (streams_)
      return even_part(all, std::clamp<int64_t>(all * filter().groups / threads, 64, 512), 32);
    // With few terms, wgrad waits for dy, which streams best in whole pixels.
    const bool takes_pixels = operands.conv->direction == ConvDirection::wgrad &&
                              operands.y.channel_step == 1 && filter().depth * filter().taps <= 8;
    const int64_t most = takes_pixels ? 576 : 96;
    return even_part(all, most, all > most ? 6 : 1);
  }

  [[nodiscard]] Copy weights_of(const Products& products) const {
    return operands.weights_of(products.group, products.columns, products.terms,
                               cut.terms.steps(products.terms), pitch_);
  }

  /// Adds a block's products to sums that have a row for each pixel.
  void stream_weights(Ports ports, std::byte* own, Products products, Matrix<W> sums) const {
    const Matrix<const W> windows{this->with_windows({}, ports, own, products).b, pitch_};
    const int64_t pixels = products.pixels.pixels();
    const int64_t terms = products.terms.pixels();
    const Range columns = products.columns;
    const Copy all = weights_of(products);
    const auto first = [&] { return static_cast<const W*>(ports[weights_port]) + all.offset; };
    if (operands.panels) {
      int64_t* const offsets = term_offsets_(own);
      Copy column = all;
      column.axes.back() = {};
      column.in_loop_order().list_offsets(offsets);
      return loops->add_turned_dots(
          this->with_panels(windows, pixels, first(), {offsets, offsets + terms}, length(columns)),
          sums);
    }
    if (this->lie_in_rows(all, {0, 4})) {
      const auto rows = std::span{this->weight_rows_}.first(length(columns));
      return loops->add_dots(this->factors_of(windows, pixels, first(), rows, terms), sums);
    }
    for (int64_t i = 0; i < ceil_div(length(columns), copied_rows); ++i) {
      const Range rows = part_of(length(columns), copied_rows, i);
      products.columns = shifted(rows, columns.begin);
      operands.read_weights(*loops, ports, weights_of(products), products.columns, weights_(own));
      loops->add_dots(
          this->factors_of(windows, pixels, weights_(own), length(rows), products.terms),
          {sums.data + rows.begin * sums.column_step, sums.row_step, sums.column_step});
    }
  }

  [[nodiscard]] Work y_work() const {
    return this->y_in(nullptr, cut.pixels.largest(), {0, cut.columns}).first.work(registers());
  }

  bool streams_;  ///< Fprop of few pixels and many filters.
  ScratchLayout::Part<W> y_, weights_, bias_;
  ScratchLayout::Part<int64_t> term_offsets_;
};

}  // namespace

Offer offer_windows(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  if (conv.direction == ConvDirection::dgrad) return offer_overlap_add(problem);
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    const Threads& threads = *problem.device.threads;
    if (conv.direction == ConvDirection::wgrad)
      return offer_kernel(conv, WeightSums<W, Gather<W>>{{conv, loops}, threads});
    return offer_kernel(conv, Tasks<Gather<W>>{{conv, loops, threads.count()}, &threads},
                        Tasks<Gather<W>>{{conv, loops}, &threads}.work());
  });
}

}  // namespace sailfin::impl::cpu
