// `conv_rows`: a vector holds neighbouring pixels of one plane, so it is full however few the
// channels and filters are. A box of the source is copied so that every term reads it at a fixed
// offset from the result: with its padding, and with each phase of a stride in a plane of its own.
#include <tuple>
#include <vector>

#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/strips.hpp"
#include "engines/cpu/convolution/weight_sums.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum Convolution::Port;

constexpr int64_t most_phases = 1024;
constexpr int64_t most_held_phases = 8;
constexpr int64_t most_source_elements = 32 << 10;
constexpr int64_t most_result_elements = 48 << 10;

template <class W>
class Rows {
 public:
  Rows(const Convolution& conv, const MatrixLoops<W>& matrix_loops, BoxShape shape)
      : operands{conv}, loops{&matrix_loops} {
    const Filter& filter = operands.filter;
    Four extents{operands.x.extents[0]};
    Four terms{filter.depth};
    for (std::size_t i = 0; i < phases_.size(); ++i) {
      phases_[i] = phases_of(operands.axes[i], operands.backward);
      widest_[i] = phases_[i][0].axis;
      for (const AxisPhase& phase : phases_[i])
        widest_[i].window = std::max({widest_[i].window, phase.axis.window, int64_t{1}});
      extents[i + 1] = widest_[i].output;
      terms[i + 1] = widest_[i].window;
    }
    const int64_t columns = even_part(filter.columns, 24, filter.columns > 24 ? 6 : 1);
    const double share = product(Box{{}, extents}.pixels(), filter.groups) / usual_tasks;
    const double most_pixels = std::min(4096.0, product(most_result_elements / 2 / columns));
    cut.pixels = boxes_of(shape, extents, widest_,
                          static_cast<int64_t>(std::clamp(share, 1024.0, most_pixels)));
    const Box box = cut.pixels.largest();
    for (int64_t most = 1024;; most = cut.terms.largest().pixels() * 3 / 4) {
      cut.terms = {terms, most};
      strips_ = {widest_, box.size, cut.terms.largest().size, loops->registers};
      if (most <= 1 || source_room(cut.terms.largest()) <= most_source_elements) break;
    }
    if (const int64_t stride = operands.axes[2].stride;
        std::ssize(phases_[2]) == stride && stride <= most_held_phases && result().steps[3] == 1)
      held_phases_ = stride;
    cut.columns =
        std::clamp<int64_t>(most_result_elements / held_phases_ / strips_.plane, 1, columns);

    has_sources_steps_ = find_sources_steps();
    // With little to multiply, it waits for memory, and the hardware follows only so many planes.
    if (const Four most = cut.terms.largest().size;
        has_sources_steps_ && columns < 6 && most[0] > 8)
      cut.terms = {terms, 8 * most[1] * most[2] * most[3]};

    const Box block = cut.terms.largest();
    const int64_t row_vectors = ceil_div(box.size[3], registers().lanes);
    // A band's terms must follow one another, and its vectors end before the next band.
    if (block.size[0] * block.size[1] == 1 && row_vectors * registers().lanes <= strips_.lengths[3])
      band_rows_ = ceil_div(8, box.size[0] * box.size[1] * row_vectors);
    if (share_in_bands() > 0.85) band_rows_ = 0;
    has_one_pass_ = conv.direction != ConvDirection::wgrad && band_rows_ == 0 &&
                    cut.terms.count() == 1 && block.pixels() <= depth_slice;

    starts_ = scratch.add<int64_t>(box.pixels());
    offsets_ = scratch.add<int64_t>(block.pixels());
    source_ = scratch.add<W>(source_room(block));
    results_ = scratch.add<W>(held_phases_ * cut.columns * strips_.plane);
    weights_ = scratch.add<W>(cut.columns * block.pixels());
    bias_ = scratch.add<W>(cut.columns);
  }

  [[nodiscard]] std::size_t host_bytes() const {
    return (phases_[0].size() + phases_[1].size() + phases_[2].size()) * sizeof(AxisPhase);
  }

  // Fprop and dgrad. A task has a box, of every phase, and some columns of a group.

  [[nodiscard]] int64_t tasks() const { return cut.pixels.count() * filter().groups * ranges(); }

  void run_task(Ports ports, std::byte* own, int64_t task) const {
    const Range columns = part_of(filter().columns, cut.columns, task % ranges());
    task /= ranges();
    // Neighbouring tasks share lines of the cache.
    const bool groups_inner = source().channel_step == 1;
    const int64_t group = groups_inner ? task % filter().groups : task / cut.pixels.count();
    const Box box = cut.pixels[groups_inner ? task / filter().groups : task % cut.pixels.count()];
    operands.read_bias(*loops, ports, shifted(columns, group * filter().columns), bias_(own));
    // Spare lanes read what no copy writes, and would be slow if that were subnormal.
    if (!has_sources_steps_) std::fill_n(source_(own), source_room(cut.terms.largest()), W{0});
    for (const AxisPhase& d : phases_[0]) {
      for (const AxisPhase& h : phases_[1]) {
        for (const AxisPhase& w : phases_[2])
          run_phase(ports, own, {&d, &h, &w}, {group, columns, {}, box});
        if (held_phases_ > 1)
          write_interleaved(ports, own, {&d, &h, phases_[2].data()}, {group, columns, {}, box});
      }
    }
  }

  [[nodiscard]] Work task_work() const {
    const Box box = cut.pixels.largest();
    const Box block = cut.terms.largest();
    const Phase first{phases_[0].data(), phases_[1].data(), phases_[2].data()};
    const Products products{0, {0, cut.columns}, block, box};
    const double phases = product(phases_[0].size(), phases_[1].size(), phases_[2].size());
    Work each_block = source_work(block);
    each_block.add(multiply_work(cut.columns, product(block.pixels(), share_in_bands()), vectors(),
                                 registers()));
    // A vector as long as a line of the cache mostly straddles two, and a lone row waits for both.
    if (cut.columns == 1 &&
        registers().lanes * registers().element_bytes == ScratchLayout::line_bytes &&
        block.size[3] > 1)
      each_block.multiply_adds *= 1.75;
    // Weights that are packed or reversed are read one at a time.
    each_block.elements += product(cut.columns, block.pixels());
    Work each_phase = result_work(first, products);
    each_phase.add({.elements = product(vectors()), .setups = product(cut.terms.count() + 2)});
    return Work{.setups = 3}
        .add(each_phase, phases)
        .add(each_block, live_terms() / product(block.pixels()));
  }

  // Wgrad.

  Gradient<W> read_gradient(Ports ports, std::byte* own, const Products& products) const {
    W* const dy = results_(own);
    const int64_t reach = strips_.reach(products.pixels);
    if (const Copy copy = gradient_of(products); lies_in_dy(copy, products.pixels))
      return {{static_cast<const W*>(ports[y_port]) + copy.offset, operands.y.channel_step}, reach};
    const int64_t gapless = reach == products.pixels.pixels() ? reach : 0;
    for (int64_t row = 0; row < length(products.columns); ++row)
      std::fill_n(dy + row * strips_.plane + gapless, reach + registers().lanes - gapless, W{0});
    loops->read(ports[y_port], operands.y.type, gradient_of(products), dy);
    return {{dy, strips_.plane}, reach};
  }

  void multiply_gradient(Ports ports, std::byte* own, const Products& products,
                         const Gradient<W>& dy, Matrix<W> sums) const {
    const auto [x, offsets] = fetch_source(ports, own, operands.axes, products);
    const auto starts = list_starts(own, products.pixels);
    loops->add_dots({dy.values, length(products.columns), x, offsets, starts,
                     starts.back() + registers().lanes - dy.length},
                    sums);
  }

  [[nodiscard]] Work gradient_work() const {
    const Box block = cut.terms.largest();
    Work work = source_work(block);
    const Copy dy = gradient_of({0, {0, cut.columns}, block, cut.pixels.largest()});
    if (lies_in_dy(dy, cut.pixels.largest())) {
      work.lines += dy.work(registers()).lines;
    } else {
      work.add(dy.work(registers()));
      work.vectors += product(cut.columns, strips_.plane / registers().lanes) / 2;
    }
    work.elements += product(vectors());
    return work.add(dot_work(cut.columns, block.pixels(), product(vectors()), registers()));
  }

  Operands operands;
  const MatrixLoops<W>* loops;
  ProductCut cut;
  ScratchLayout scratch;

 private:
  using Phase = std::array<const AxisPhase*, max_convolution_axes>;

  [[nodiscard]] const Filter& filter() const { return operands.filter; }
  [[nodiscard]] const Registers& registers() const { return loops->registers; }
  [[nodiscard]] const Image& source() const { return operands.backward ? operands.y : operands.x; }
  [[nodiscard]] const Image& result() const { return operands.backward ? operands.x : operands.y; }
  [[nodiscard]] int64_t ranges() const { return ceil_div(filter().columns, cut.columns); }
  [[nodiscard]] int64_t source_room(const Box& terms) const {
    return terms.size[0] * strips_.strip_steps[0];
  }

  /// The part of a box that a phase has.
  [[nodiscard]] static Box clipped(Box box, const Phase& phase) {
    for (std::size_t i = 1; i < box.size.size(); ++i)
      box.size[i] = std::min(box.size[i], phase[i - 1]->axis.output - box.begin[i]);
    return box;
  }

  /// Whether a box's last vector ends with it, by overlapping the one before.
  [[nodiscard]] bool ends_flush(const Box& box) const {
    return has_one_pass_ && strips_.reach(box) >= registers().lanes;
  }

  /// Whether the tensor can stand for a box's buffer.
  [[nodiscard]] bool lies_in_result(const Copy& copy, const Box& box) const {
    return size_of(result().type) == sizeof(W) && !operands.conv->accumulates() &&
           held_phases_ == 1 && ends_flush(box) && strips_.reach(box) == box.pixels() &&
           copy.is_laid_out_alike({0, 4});
  }

  void run_phase(Ports ports, std::byte* own, const Phase& phase, Products products) const {
    const Axes axes{phase[0]->axis, phase[1]->axis, phase[2]->axis};
    const Box box = products.pixels = clipped(products.pixels, phase);
    if (box.pixels() == 0) return;
    const Copy copy = result_of(phase, products);
    void* const tensor = ports[operands.conv->result_port()];
    const bool is_in_place = lies_in_result(copy, box);
    const int64_t held = phase[2]->first_result % held_phases_;
    const Matrix<W> results =
        is_in_place ? Matrix<W>{static_cast<W*>(tensor) + copy.offset, result().channel_step}
                    : Matrix<W>{results_(own) + held * cut.columns * strips_.plane, strips_.plane};
    Matrix<const W> first{bias_(own), 1};
    Factors<W> factors{
        {weights_(own), 0}, length(products.columns), source_(own), {}, list_starts(own, box)};
    for (int64_t block = 0; block < cut.terms.count(); ++block) {
      products.terms = clip_terms(cut.terms[block], box, axes);
      if (products.terms.pixels() == 0) continue;
      std::tie(factors.b, factors.b_rows) = fetch_source(ports, own, axes, products);
      operands.read_weights(*loops, ports, weights_of(phase, products), products.columns,
                            weights_(own));
      factors.a.row_step = products.terms.pixels();
      if (band_rows_ > 0) {
        multiply_bands(own, axes, products, factors, results.data, std::exchange(first, {}));
      } else {
        loops->multiply(factors, results, std::exchange(first, {}));
      }
    }
    if (first.data != nullptr) loops->multiply(factors, results, first);
    if (!is_in_place && held_phases_ == 1)
      loops->write(results.data, copy, tensor, result().type, operands.conv->accumulates());
  }

  /// Of one column, with all the phases of its rows in place of channels. `phase` is the first.
  [[nodiscard]] Copy interleaved_result_of(const Phase& phase, const Products& products) const {
    Copy copy = result_of(phase, products);
    copy.axes.back() = {held_phases_, 1, cut.columns * strips_.plane};
    return copy;
  }

  void write_interleaved(Ports ports, std::byte* own, const Phase& phase, Products products) const {
    const Box box = products.pixels = clipped(products.pixels, phase);
    if (box.pixels() == 0) return;
    const auto write = [&](Copy copy) {
      for (int64_t column = 0; column < length(products.columns); ++column) {
        loops->write(results_(own) + column * strips_.plane, copy, ports[x_port], result().type,
                     operands.conv->accumulates());
        copy.offset += result().channel_step;
      }
    };
    Copy copy = interleaved_result_of(phase, products);
    // A row may end before its last phase.
    if (const int64_t missing = range_of(box, 3).end * held_phases_ - result().extents[3];
        missing > 0) {
      const int64_t whole = --copy.axes[3].size;
      Copy last{copy.offset + whole * held_phases_, whole, copy.axes};
      last.axes[3] = {};
      last.axes.back().size -= missing;
      write(last);
    }
    write(copy);
  }

  /// Of a window that is tall beside the image, each band of rows takes only the taps that meet it.
  void multiply_bands(std::byte* own, const Axes& axes, const Products& products,
                      const Factors<W>& whole, W* results, Matrix<const W> first) const {
    const Box& box = products.pixels;
    for (int64_t row = 0; row < box.size[2]; row += band_rows_) {
      Box band = box;
      band.begin[2] += row;
      band.size[2] = std::min(band_rows_, box.size[2] - row);
      const Box live = clip_terms(products.terms, band, axes);
      const int64_t skipped = (live.begin[2] - products.terms.begin[2]) * live.size[3];
      Factors<W> factors = whole;
      factors.a.data += skipped;
      factors.b += row * strips_.steps[2];
      factors.b_rows = whole.b_rows.subspan(skipped, live.pixels());
      factors.starts = list_starts(own, band);
      loops->multiply(factors, {results + row * strips_.steps[2], strips_.plane}, first);
    }
  }

  /// The share of a block's rows of taps that a band meets, on average.
  [[nodiscard]] double share_in_bands() const {
    const WindowAxis& axis = widest_[1];
    const int64_t rows = cut.pixels.largest().size[2];
    const auto met = [&](int64_t band) {
      return product(
          std::min(((band - 1) * axis.stride + axis.input - 1) / axis.dilation + 1, axis.window));
    };
    return band_rows_ > 0 ? met(band_rows_) / met(rows) : 1;
  }

  [[nodiscard]] Copy weights_of(const Phase& phase, const Products& products) const {
    Box terms = products.terms;
    for (std::size_t i = 1; i < terms.size.size(); ++i)
      terms.begin[i] = phase[i - 1]->first_tap + terms.begin[i] * phase[i - 1]->tap_step;
    Copy copy = operands.weights_of(products.group, products.columns, terms,
                                    packed_steps(terms.size), terms.pixels());
    for (std::size_t i = 1; i < terms.size.size(); ++i)
      copy.axes[i].step *= terms.size[i] > 1 ? phase[i - 1]->tap_step : 0;
    return copy;
  }

  [[nodiscard]] Copy result_of(const Phase& phase, const Products& products) const {
    Box box = products.pixels;
    for (std::size_t i = 1; i < box.size.size(); ++i)
      box.begin[i] = phase[i - 1]->first_result + box.begin[i] * phase[i - 1]->result_step;
    Copy copy =
        Copy::of(result(), box, shifted(products.columns, products.group * filter().columns),
                 strips_.steps, strips_.plane);
    for (std::size_t i = 1; i < box.size.size(); ++i)
      copy.axes[i].step *= box.size[i] > 1 ? phase[i - 1]->result_step : 0;
    return copy;
  }

  [[nodiscard]] Copy gradient_of(const Products& products) const {
    return Copy::of(operands.y, products.pixels,
                    shifted(products.columns, products.group * filter().columns), strips_.steps,
                    strips_.plane);
  }

  /// Whether dy can stand for a box's buffer. Many terms would read its unaligned rows too often.
  [[nodiscard]] bool lies_in_dy(const Copy& gradient, const Box& box) const {
    return size_of(operands.y.type) == sizeof(W) && strips_.reach(box) == box.pixels() &&
           gradient.is_laid_out_alike({0, 4}) && cut.terms.largest().pixels() <= 16;
  }

  /// What the source has of one strip along each axis.
  [[nodiscard]] Copy strip_of(const Axes& axes, const Products& products, const Four& strip) const {
    const Box& terms = products.terms;
    Box read = products.pixels;
    int64_t buffer_offset = 0;
    for (std::size_t i = 1; i < strip.size(); ++i) {
      const WindowAxis& axis = axes[i - 1];
      const int64_t origin =
          axis.start(read.begin[i]) + (terms.begin[i] + strip[i]) * axis.dilation;
      const int64_t wanted =
          read.size[i] + (terms.size[i] - 1 - strip[i]) / strips_.periods[i] * strips_.jumps[i];
      const Range inside = multiples_in({-origin, axis.input - origin}, axis.stride, {0, wanted});
      if (length(inside) == 0) return Copy::nothing();
      read.begin[i] = origin + inside.begin * axis.stride;
      read.size[i] = length(inside);
      buffer_offset += strip[i] * strips_.strip_steps[i] + inside.begin * strips_.steps[i];
    }
    Copy copy =
        Copy::of(source(), read, shifted(range_of(terms, 0), products.group * filter().depth),
                 strips_.steps, strips_.strip_steps[0]);
    copy.buffer_offset = buffer_offset;
    for (std::size_t i = 1; i < strip.size(); ++i)
      copy.axes[i].step *= read.size[i] > 1 ? axes[i - 1].stride : 0;
    return copy;
  }

  /// Whether a box's part of each of the source's planes is laid out as its one strip would be.
  [[nodiscard]] bool find_sources_steps() const {
    const Tensor& tensor = operands.backward ? operands.conv->y() : operands.conv->x();
    if (size_of(tensor.type) != sizeof(W) || !tensor.is_channels_first()) return false;
    for (std::size_t i = 0; i < strips_.steps.size(); ++i) {
      if (strips_.periods[i] > 1) return false;
      if (strips_.lengths[i] == 1) continue;
      if (strips_.steps[i] != source().steps[i] || (i > 0 && widest_[i - 1].stride > 1))
        return false;
    }
    return true;
  }

  /// Returns the first term's source, and where each term's is from there.
  std::pair<const W*, std::span<const int64_t>> fetch_source(Ports ports, std::byte* own,
                                                             const Axes& axes,
                                                             const Products& products) const {
    const Box& terms = products.terms;
    bool is_padded = false;
    for (std::size_t i = 1; i < terms.size.size(); ++i) {
      const WindowAxis& axis = axes[i - 1];
      const Range outputs = range_of(products.pixels, i);
      const Range taps = range_of(terms, i);
      is_padded = is_padded || axis.start(outputs.begin) + taps.begin * axis.dilation < 0 ||
                  axis.start(outputs.end - 1) + (taps.end - 1) * axis.dilation >= axis.input;
    }
    if (has_sources_steps_ && !is_padded) {
      const int64_t first = strip_of(axes, products, {}).offset;
      const auto offsets = list_offsets(own, terms, source().channel_step);
      // The last vector must end within the tensor.
      const int64_t overrun = ends_flush(products.pixels) ? 0 : registers().lanes;
      if (first + offsets.back() + strips_.reach(products.pixels) + overrun <=
          Box{{}, source().extents}.pixels() * source().channels)
        return {static_cast<const W*>(ports[operands.backward ? y_port : x_port]) + first, offsets};
    }
    // Vectors also read between a box's rows, and wgrad adds their lanes up.
    if (is_padded || has_sources_steps_ || operands.conv->direction == ConvDirection::wgrad)
      std::fill_n(source_(own), source_room(terms), W{0});
    read_strips(ports, own, axes, products);
    return {source_(own), list_offsets(own, terms, strips_.strip_steps[0])};
  }

  void read_strips(Ports ports, std::byte* own, const Axes& axes, const Products& products) const {
    const Four& taps = products.terms.size;
    for (int64_t d = 0; d < std::min(taps[1], strips_.periods[1]); ++d) {
      for (int64_t h = 0; h < std::min(taps[2], strips_.periods[2]); ++h) {
        for (int64_t w = 0; w < std::min(taps[3], strips_.periods[3]); ++w) {
          loops->read(ports[operands.backward ? y_port : x_port], source().type,
                      strip_of(axes, products, {0, d, h, w}), source_(own));
        }
      }
    }
  }

  std::span<const int64_t> list_offsets(std::byte* own, const Box& terms,
                                        int64_t channel_step) const {
    int64_t* const offsets = offsets_(own);
    offsets[0] = 0;
    int64_t count = 1;
    for (std::size_t i = terms.size.size(); i-- > 0; count *= terms.size[i]) {
      const int64_t period = i > 0 ? strips_.periods[i] : terms.size[0];
      const int64_t strip_step = i > 0 ? strips_.strip_steps[i] : channel_step;
      for (int64_t tap = 1; tap < terms.size[i]; ++tap) {
        const int64_t* const before = offsets + (tap < period ? tap - 1 : tap - period) * count;
        const int64_t by = tap < period ? strip_step : strips_.jumps[i] * strips_.steps[i];
        for (int64_t j = 0; j < count; ++j) offsets[tap * count + j] = before[j] + by;
      }
    }
    return {offsets, offsets + count};
  }

  /// The fewest vectors that cover a box. One may hold the ends of several rows.
  std::span<const int64_t> list_starts(std::byte* own, const Box& box) const {
    int64_t* last = starts_(own);
    const int64_t lanes = registers().lanes;
    const Four steps = strips_.steps;
    const Four size = box.size;
    int64_t start = 0;
    for (int64_t n = 0; n < size[0]; ++n) {
      for (int64_t d = 0; d < size[1]; ++d) {
        for (int64_t h = 0; h < size[2]; ++h) {
          const int64_t row = n * steps[0] + d * steps[1] + h * steps[2];
          for (start = std::max(start, row); start < row + size[3]; start += lanes) *last++ = start;
        }
      }
    }
    if (ends_flush(box)) last[-1] = std::min(last[-1], strips_.reach(box) - lanes);
    return {starts_(own), last};
  }

  /// About as many as list_starts() gives for the largest box.
  [[nodiscard]] int64_t vectors() const {
    Box part{{}, {1, 1, 1, 1}};
    int64_t count = 1;
    for (std::size_t i = part.size.size(); i-- > 0;) {
      part.size[i] = cut.pixels.largest().size[i];
      count = std::min(count * part.size[i], ceil_div(strips_.reach(part), registers().lanes));
    }
    return count;
  }

  /// That a box in the middle meets, in all phases together.
  [[nodiscard]] double live_terms() const {
    double terms = product(filter().depth);
    for (std::size_t i = 0; i < phases_.size(); ++i) {
      const int64_t reach = (cut.pixels.largest().size[i + 1] - 1) * widest_[i].stride;
      const int64_t most = (widest_[i].input - 1 + reach) / widest_[i].dilation + 1;
      int64_t taps = 0;
      for (const AxisPhase& phase : phases_[i]) taps += std::min(phase.axis.window, most);
      terms *= product(taps);
    }
    return terms;
  }

  [[nodiscard]] Work result_work(const Phase& phase, const Products& products) const {
    const Copy copy = result_of(phase, products);
    if (lies_in_result(copy, products.pixels)) return {.lines = copy.work(registers()).lines};
    const Work buffering{.vectors = product(cut.columns, vectors())};
    if (held_phases_ == 1) return copy.work(registers()).add(buffering);
    return Work{buffering}.add(interleaved_result_of(phase, products).work(registers()),
                               product(cut.columns) / product(held_phases_));
  }

  [[nodiscard]] Work source_work(const Box& block) const {
    const bool is_padded = operands.backward ? filter().taps > 1 : operands.conv->has_padding();
    if (has_sources_steps_ && !is_padded) {
      return {.elements = product(block.pixels()),
              .lines = product(source_room(block), registers().element_bytes) /
                       ScratchLayout::line_bytes,
              .setups = 3};
    }
    Box read{{}, strips_.lengths};
    for (std::size_t i = 1; i < read.size.size(); ++i)
      read.size[i] = std::min(read.size[i], ceil_div(widest_[i - 1].input, widest_[i - 1].stride));
    Copy copy = Copy::of(source(), read, range_of(block, 0), strips_.steps, strips_.strip_steps[0]);
    for (std::size_t i = 1; i < read.size.size(); ++i)
      copy.axes[i].step *= read.size[i] > 1 ? widest_[i - 1].stride : 0;
    Work reading = copy.work(registers());
    // Every other element comes from two vectors at a time.
    if (const Copy::Axis run = copy.in_loop_order().axes.back();
        run.step == 2 && run.buffer_step == 1) {
      const double vectors = reading.loops * product((run.size - 1) / registers().lanes);
      reading.add({.vectors = 2 * vectors, .elements = -vectors * product(registers().lanes)});
    }
    return Work{.vectors = product(source_room(block) / registers().lanes) / 2,
                .elements = product(block.pixels()),
                .setups = 3}
        .add(reading.add({.setups = 1}), product(Box{{}, strips_.periods}.pixels()));
  }

  std::array<std::vector<AxisPhase>, max_convolution_axes> phases_;
  Axes widest_;  ///< With the most results and taps that any phase has.
  Strips strips_;
  bool has_sources_steps_ = false;
  bool has_one_pass_ = false;  ///< No sum is stored and loaded again.
  int64_t held_phases_ = 1;    ///< Along a row: those that are written together, in whole vectors.
  int64_t band_rows_ = 0;      ///< If boxes are multiplied in bands.
  ScratchLayout::Part<int64_t> starts_, offsets_;
  ScratchLayout::Part<W> source_, results_, weights_, bias_;
};

}  // namespace

Offer offer_rows(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  double phases = 1;
  for (const WindowAxis& axis : conv.axes) phases *= product(std::min(axis.stride, axis.input));
  if (conv.direction == ConvDirection::dgrad && phases > most_phases)
    return refuse("its strides make more than 1024 phases");
  return offer_with_loops(problem, [&]<class W>(const MatrixLoops<W>& loops) {
    const Threads& threads = *problem.device.threads;
    const auto offer_best = [&](const auto& make) {
      auto best = make(BoxShape::long_rows);
      for (const BoxShape shape : {BoxShape::one_image, BoxShape::thick}) {
        auto other = make(shape);
        if (other.work().microseconds() < best.work().microseconds()) best = std::move(other);
      }
      return offer_kernel(conv, std::move(best));
    };
    if (conv.direction == ConvDirection::wgrad) {
      return offer_best(
          [&](BoxShape shape) { return WeightSums<W, Rows<W>>{{conv, loops, shape}, threads}; });
    }
    return offer_best(
        [&](BoxShape shape) { return Tasks<Rows<W>>{{conv, loops, shape}, &threads}; });
  });
}

}  // namespace sailfin::impl::cpu
