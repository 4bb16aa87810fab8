// Wgrad. A task takes one box of x and dy after another, in place or through buffers, and adds
// their products to its block's sums. A second pass adds up the splits, in order.
#include <algorithm>
#include <vector>

#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/weight_cut.hpp"
#include "engines/cpu/convolution/work.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/convolution/wgrad.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/convolution/panels.hpp"
#include "engines/cpu/convolution/weight_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using enum Convolution::Port;

/// Enough to pay for taking it out of the lists.
bool has_much_padding(const Layer& layer) {
  return layer.path == Path::dense && layer.depth * layer.columns >= 2048 &&
         std::ranges::any_of(
             layer.axes, [](const WindowAxis& axis) { return axis.pad_before > axis.input / 32; });
}

/// A block's sums have, for each group, a BlockLayout and then a row for the bias gradient.
template <class W>
class WeightKernel {
  using Block = WeightCut::Block;
  using Ports = std::span<void* const>;

 public:
  WeightKernel(const Convolution& conv, const Threads& threads)
      : conv_{conv},
        threads_{threads},
        layer_{conv, lanes<W>},
        cut_{layer_, registers, threads.count()},
        is_depthwise_{layer_.path == Path::depthwise},
        x_suits_tiles_{WeightCut::x_suits_tiles(layer_, registers)},
        dy_suits_tiles_{cut_.dy_suits_tiles(layer_, registers) &&
                        (is_depthwise_ || conv.y().is_channels_last())},
        reads_x_directly_{x_suits_tiles_ && ends_with_its_channels()},
        reads_dy_directly_{dy_suits_tiles_ &&
                           (layer_.columns | layer_.result.channels) % lanes<W> == 0},
        skips_padding_{has_much_padding(layer_)},
        multiplies_padding_{conv.has_padding() && !skips_padding_},
        layout_{layer_, cut_.block_depth, spread_pitch<W>(cut_.block_columns)},
        bias_row_{layer_.taps * cut_.block_depth * layout_.pitch},
        group_step_{bias_row_ + layout_.pitch},
        block_room_{
            round_up(room_for_weights<W>(layer_, cut_.block_groups * group_step_ / layout_.pitch,
                                         layout_.pitch),
                     ScratchLayout::line_bytes)},
        dy_pitch_{spread_pitch<W>(cut_.block_groups * cut_.block_columns)},
        x_pitch_{is_depthwise_ ? dy_pitch_
                 : layer_.path == Path::stem
                     ? layer_.source.channels
                     : spread_pitch<W>(cut_.block_groups * cut_.block_depth)},
        zeros_(static_cast<std::size_t>(std::max({layer_.source.channels, layer_.depth, x_pitch_}) +
                                        spare_depth)) {
    const Box box = cut_.boxes.largest();
    addresses_ = {scratch_, layer_, box};
    partners_ = scratch_.add<W*>(skips_padding_ ? layer_.taps * box.pixels() : 0);
    partner_counts_ = scratch_.add<int64_t>(skips_padding_ ? layer_.taps : 0);
    lookahead_ = scratch_.add<const std::byte*>(Lookahead::most_lines);
    is_cleared_ = scratch_.add<bool>(2);
    x_ = scratch_.add<W>(reads_x_directly_
                             ? 0
                             : room_for<W>(layer_.most_source_pixels(box), x_pitch_) + spare_depth);
    dy_ = scratch_.add<W>(reads_dy_directly_ ? 0 : room_for<W>(box.pixels(), dy_pitch_));
    own_sums_ = scratch_.add<W>(cut_.splits == 1 ? block_room_ : 0);
  }

  [[nodiscard]] std::string_view variant() const { return layer_.path_name(); }
  [[nodiscard]] double microseconds() const {
    return weight_work(layer_, registers).microseconds();
  }
  [[nodiscard]] std::size_t host_bytes() const { return sizeof *this + zeros_.size() * sizeof(W); }
  [[nodiscard]] int64_t workspace_bytes() const {
    const int64_t shared = cut_.splits == 1 ? 0 : cut_.splits * cut_.blocks() * block_room_;
    return threads_.count() * scratch_.bytes() + shared * size_of(wide_type<W>) +
           ScratchLayout::line_bytes;
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    W* const shared = reinterpret_cast<W*>(all + threads_.count() * scratch_.bytes());
    const int64_t blocks = cut_.blocks();
    // The second pass takes this much of a block's depth at a time.
    const int64_t slice_depth = layer_.path == Path::stem ? cut_.block_depth : 16;
    const int64_t slices = ceil_div(cut_.block_depth, slice_depth);
    for (int worker = 0; worker < threads_.count(); ++worker)
      std::fill_n(is_cleared_(all + worker * scratch_.bytes()), 2, false);
    threads_.for_each(blocks * cut_.splits, [&](int64_t task, int worker) {
      std::byte* const scratch = all + worker * scratch_.bytes();
      const Block block = cut_.block(layer_, task % blocks);
      W* const sums = cut_.splits == 1 ? own_sums_(scratch) : shared + task * block_room_;
      std::fill_n(sums, block_room_, W{0});
      const int64_t split = task / blocks;
      const int64_t end = cut_.boxes.count() * (split + 1) / cut_.splits;
      for (int64_t box = cut_.boxes.count() * split / cut_.splits; box < end; ++box) {
        const Padding<W> padding{layer_, cut_.boxes[box], zeros_.data()};
        const Phase<W> phase = fetch(run.ports, scratch, block, padding.box);
        Lookahead lookahead{lookahead_(scratch)};
        if (box + 1 < end) announce_inputs(run.ports, block, box + 1, lookahead);
        if (box + 1 == end && cut_.splits == 1) announce_result(run.ports, block, lookahead);
        add_box(phase, partners_of(phase, scratch), multiplies_padding_ ? &padding : nullptr, block,
                sums, lookahead);
      }
      if (cut_.splits == 1) finish(run.ports, block, {0, cut_.block_depth}, sums);
    });
    if (cut_.splits == 1) return;
    threads_.for_each(blocks * cut_.block_groups * slices, [&](int64_t task) {
      const int64_t first = task % slices * slice_depth;
      const int64_t group = task / slices % cut_.block_groups;
      const int64_t number = task / slices / cut_.block_groups;
      Block block = cut_.block(layer_, number);
      block.groups.begin += group;
      block.groups.end = std::min(block.groups.begin + 1, block.groups.end);
      finish(run.ports, block, {first, first + slice_depth},
             shared + number * block_room_ + group * group_step_);
    });
  }

 private:
  static constexpr Registers registers{lanes<W>, sizeof(W), most_vectors};

  /// Whether no tile reads beyond them in x.
  [[nodiscard]] bool ends_with_its_channels() const {
    if (is_depthwise_) return layer_.columns % lanes<W> == 0;
    return (layer_.depth | cut_.block_depth | layer_.source.channels) % even_depth == 0;
  }

  [[nodiscard]] bool has_spare_places() const {
    return layer_.path == Path::narrow_groups || layer_.columns % lanes<W> != 0 ||
           (!is_depthwise_ && layer_.depth % even_depth != 0);
  }

  /// Spare rows and lanes read what no copy writes, and would be slow if that were subnormal.
  void clear_once(bool& is_cleared, W* begin, W* end) const {
    if (has_spare_places() && !std::exchange(is_cleared, true)) std::fill(begin, end, W{0});
  }

  /// Whether the tensor goes on far enough after those channels for a tile's spare rows and lanes.
  [[nodiscard]] static bool may_read_beyond(const Tensor& tensor, const Image& image,
                                            const Box& box, Range channels) {
    return image.elements_after(box) + image.channels - channels.end >=
               std::max(lanes<W>, spare_depth) &&
           tensor.is_channels_last();
  }

  /// What exists of a block's part of one group.
  [[nodiscard]] WeightBlock part_of(const Block& block, int64_t group) const {
    return {group,
            {block.columns.begin, std::min(block.columns.end, layer_.columns_in(group))},
            {block.depth.begin, std::min(block.depth.end, layer_.depth_in(group))}};
  }

  /// Of x and of dy.
  [[nodiscard]] std::pair<Range, Range> channels_of(const Block& block) const {
    const WeightBlock last = part_of(block, block.groups.end - 1);
    const Range filters{block.groups.begin * layer_.columns + block.columns.begin,
                        last.group * layer_.columns + last.columns.end};
    const Range channels{block.groups.begin * layer_.depth + block.depth.begin,
                         last.group * layer_.depth + last.depth.end};
    return {is_depthwise_ ? filters : channels, filters};
  }

  void announce_inputs(Ports ports, const Block& block, int64_t number,
                       Lookahead& lookahead) const {
    const Box box = cut_.boxes[number];
    const auto [channels, filters] = channels_of(block);
    announce_box<W>({ports[y_port], layer_.result.type}, layer_.result, box, filters, lookahead);
    Box source = layer_.without_padding(layer_.source_of(box));
    if (box.begin[2] > 0 && box.size[3] == layer_.result.extents[3]) {
      // The box before has read the upper rows.
      const Box above = layer_.source_of(cut_.boxes[number - 1]);
      const int64_t known =
          std::clamp<int64_t>(above.begin[2] + above.size[2] - source.begin[2], 0, source.size[2]);
      source.begin[2] += known;
      source.size[2] -= known;
    }
    const bool is_stem = layer_.path == Path::stem;
    announce_box<W>({ports[x_port], layer_.source.type}, layer_.source, source,
                    is_stem ? Range{0, layer_.source.channels} : layer_.unrepeated(channels),
                    lookahead);
  }

  void announce_result(Ports ports, const Block& block, Lookahead& lookahead) const {
    const Elements<W> dw{ports[weights_port], layer_.filter.type};
    for (int64_t group = block.groups.begin; layout_.has_runs && group < block.groups.end;
         ++group) {
      for_each_weight_run(layer_, part_of(block, group), layout_,
                          [&](int64_t offset, int64_t /*at*/, const Run& run) {
                            dw.announce(offset, run, lookahead);
                          });
    }
  }

  [[nodiscard]] Phase<W> fetch(Ports ports, std::byte* scratch, const Block& block,
                               const Box& box) const {
    const auto [channels, filters] = channels_of(block);
    auto x = Grid<const W>::in_buffer(x_(scratch), layer_.source_of(box), x_pitch_);
    if (reads_x_directly_ ||
        (x_suits_tiles_ && may_read_beyond(conv_.x(), layer_.source, x.box, channels))) {
      x = Grid<const W>::in_tensor(static_cast<const W*>(ports[x_port]) + channels.begin,
                                   layer_.source);
    } else if (channels.begin < channels.end) {
      clear_once(is_cleared_(scratch)[0], x_(scratch), dy_(scratch));
      read_source(layer_, {ports[x_port], layer_.source.type}, x.box, channels, x_(scratch),
                  x_pitch_);
    }
    auto dy = Grid<W>::in_buffer(dy_(scratch), box, dy_pitch_);
    if (reads_dy_directly_ ||
        (dy_suits_tiles_ && may_read_beyond(conv_.y(), layer_.result, box, filters))) {
      dy = Grid<W>::in_tensor(static_cast<W*>(ports[y_port]) + filters.begin, layer_.result);
    } else {
      clear_once(is_cleared_(scratch)[1], dy_(scratch), own_sums_(scratch));
      read_box({ports[y_port], layer_.result.type}, layer_.result, box, filters, dy.data,
               dy_pitch_);
    }
    return addresses_.list(scratch, layer_, box, x, dy, zeros_.data())[0];
  }

  [[nodiscard]] Partners<W> partners_of(const Phase<W>& phase, std::byte* scratch) const {
    if (!skips_padding_) return Partners<W>{phase};
    return {phase, zeros_.data(), partners_(scratch), partner_counts_(scratch)};
  }

  void add_box(const Phase<W>& phase, const Partners<W>& partners, const Padding<W>* padding,
               const Block& block, W* sums, Lookahead& lookahead) const {
    const int64_t tiles =
        cut_.block_groups * ceil_div(cut_.block_columns, cut_.unit_columns) * layer_.taps;
    lookahead.spread_over(tiles *
                          ceil_div(cut_.block_depth * cut_.unit_columns, sum_registers * lanes<W>));
    for (int64_t i = 0; i < block.groups.end - block.groups.begin; ++i, sums += group_step_) {
      const WeightBlock part = part_of(block, block.groups.begin + i);
      const int64_t columns = part.columns.end - part.columns.begin;
      const int64_t first_column = i * layer_.columns;
      const Range depth{i * layer_.depth, i * layer_.depth + part.depth.end - part.depth.begin};
      if (conv_.has_bias() && block.depth.begin == 0)
        add_results(phase, first_column, ceil_div(columns, lanes<W>), sums + bias_row_);
      const int64_t width = is_depthwise_ ? columns : cut_.unit_columns;
      for (int64_t column = 0; column < columns; column += width) {
        const Gradients<W> gradients{
            sums + column, layout_.tap_step,      layout_.depth_step,
            depth,         first_column + column, std::min(width, columns - column),
            padding};
        is_depthwise_ ? multiply_taps(phase, gradients, lookahead)
                      : multiply_weights(phase, partners, gradients, lookahead);
      }
    }
  }

  /// Adds a row of every later split to the first one's.
  void add_splits(W* row) const {
    const hn::ScalableTag<W> d;
    const int64_t split_step = cut_.blocks() * block_room_;
    for (int64_t i = 0; cut_.splits > 1 && i < cut_.block_columns; i += lanes<W>) {
      auto sum = hn::LoadU(d, row + i);
      for (int64_t split = 1; split < cut_.splits; ++split)
        sum = hn::Add(sum, hn::LoadU(d, row + split * split_step + i));
      hn::StoreU(sum, d, row + i);
    }
  }

  void finish(Ports ports, const Block& block, Range slice, W* sums) const {
    const Elements<W> dw{ports[weights_port], layer_.filter.type};
    for (int64_t group = block.groups.begin; group < block.groups.end;
         ++group, sums += group_step_) {
      WeightBlock part = part_of(block, group);
      part.depth = {part.depth.begin + slice.begin,
                    std::min(part.depth.begin + slice.end, part.depth.end)};
      if (part.depth.begin >= part.depth.end) continue;
      W* const rows = sums + slice.begin * layout_.depth_step;
      for (int64_t tap = 0; tap < layer_.taps; ++tap) {
        for (int64_t k = 0; k < part.depth.end - part.depth.begin; ++k)
          add_splits(rows + tap * layout_.tap_step + k * layout_.depth_step);
      }
      write_weights(rows, layer_, part, layout_, dw, conv_.accumulates());
      if (conv_.has_bias() && part.depth.begin == 0) finish_bias(ports, part, sums + bias_row_);
    }
  }

  void finish_bias(Ports ports, const WeightBlock& part, W* row) const {
    add_splits(row);
    const Elements<W> dbias{ports[bias_port], conv_.bias().type};
    for (int64_t column = part.columns.begin; column < part.columns.end; ++column) {
      dbias.put((part.group * layer_.columns + column) * conv_.bias().strides[0], *row++,
                conv_.accumulates());
    }
  }

  const Convolution& conv_;
  const Threads& threads_;
  Layer layer_;
  WeightCut cut_;
  bool is_depthwise_;
  bool x_suits_tiles_;
  bool dy_suits_tiles_;
  bool reads_x_directly_;  ///< In every box, as is dy in the next.
  bool reads_dy_directly_;
  bool skips_padding_;
  bool multiplies_padding_;
  BlockLayout layout_;
  int64_t bias_row_;
  int64_t group_step_;
  int64_t block_room_;
  int64_t dy_pitch_;
  int64_t x_pitch_;
  std::vector<W> zeros_;

  ScratchLayout scratch_;
  Addresses<W> addresses_;
  ScratchLayout::Part<W*> partners_;
  ScratchLayout::Part<int64_t> partner_counts_;
  ScratchLayout::Part<const std::byte*> lookahead_;
  ScratchLayout::Part<bool> is_cleared_;      ///< For each of the next two.
  ScratchLayout::Part<W> x_, dy_, own_sums_;  ///< In that order.
};

}  // namespace

Offer offer_weights(const Problem& problem) { return offer_in_wide_type<WeightKernel>(problem); }

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(offer_weights);

Offer offer_wgrad(const Problem& problem) { return HWY_DYNAMIC_DISPATCH(offer_weights)(problem); }

}  // namespace sailfin::impl::cpu
#endif
