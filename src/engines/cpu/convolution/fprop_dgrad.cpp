// Fprop and dgrad. A task lists the addresses for a box of the result, then passes over them once
// for each block of weights. Tensors that tiles cannot use as they are go through small buffers.
#include <bit>
#include <memory>
#include <vector>

#include "engines/cpu/convolution/epilogue.hpp"
#include "engines/cpu/convolution/families.hpp"
#include "engines/cpu/convolution/pixel_cut.hpp"
#include "engines/cpu/convolution/work.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/convolution/fprop_dgrad.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/convolution/channel_tiles.hpp"
#include "engines/cpu/convolution/panels.hpp"
#include "engines/cpu/convolution/sliding_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using enum Convolution::Port;

std::optional<WeightPanels> panels_of(const Convolution& conv, const Layer& layer) {
  const WeightPanels panels{conv.weights(), conv.direction, conv.groups};
  return conv.weights().opaque && panels.applies() && layer.path != Path::few_columns
             ? std::optional{panels}
             : std::nullopt;
}

template <class W>
class PixelKernel {
 public:
  PixelKernel(const Convolution& conv, const Threads& threads, const Chain* after)
      : conv_{conv},
        threads_{threads},
        layer_{conv, lanes<W>},
        packed_{panels_of(conv, layer_)},
        cut_{layer_, {lanes<W>, sizeof(W), most_vectors}, threads.count(), packed_.has_value()},
        is_depthwise_{layer_.path == Path::depthwise},
        slides_{layer_.slides()},
        task_columns_{std::min(cut_.task_units, cut_.group_units) * cut_.unit_columns},
        zeros_(static_cast<std::size_t>(std::max(layer_.source.channels, layer_.depth) +
                                        task_columns_)) {
    const bool whole_vectors = (layer_.columns | layer_.result.channels) % lanes<W> == 0;
    if (after != nullptr && whole_vectors) short_chain_ = ShortChain::of(*after, layer_);
    const bool is_plain = layer_.result.is_buffer_of(wide_type<W>) &&
                          layer_.path != Path::few_columns && after == nullptr;
    ends_flush_ = is_plain && !whole_vectors && may_overlap_units();
    // Unfinished sums must not overwrite an addend.
    writes_directly_ = short_chain_ ? cut_.depth_block >= layer_.depth
                                    : is_plain && (whole_vectors || ends_flush_);
    reads_directly_ = layer_.source.is_buffer_of(wide_type<W>) && layer_.path != Path::stem &&
                      (whole_vectors || !is_depthwise_) && !crowds_cache_sets();
    may_read_beyond_pixels_ = is_depthwise_ && layer_.source.is_buffer_of(wide_type<W>) &&
                              (layer_.backward ? conv.y() : conv.x()).is_channels_last();
    source_pitch_ = layer_.path == Path::stem
                        ? layer_.source.channels
                        : spread_pitch<W>(is_depthwise_ ? task_columns_ : cut_.depth_block);
    result_pitch_ = spread_pitch<W>(task_columns_);
    panel_room_ = room_for_weights<W>(layer_, layer_.taps * cut_.depth_block,
                                      is_depthwise_ ? result_pitch_ : cut_.unit_columns);
    const int64_t panels = cut_.keeps_weights && !is_depthwise_
                               ? cut_.task_units * ceil_div(layer_.depth, cut_.depth_block)
                               : 1;

    const Box box = cut_.boxes.largest();
    held_range_ = scratch_.add<int64_t>(1);
    if (slides_) {
      row_addresses_ = {scratch_, layer_, box};
    } else {
      addresses_ = {scratch_, layer_, box, cut_.zones};
    }
    lookahead_ = scratch_.add<const std::byte*>(Lookahead::most_lines);
    bias_ = scratch_.add<W>(room_for<W>(1, task_columns_));
    weights_ = scratch_.add<W>(packed_ ? 0 : panels * panel_room_);
    source_ = scratch_.add<W>(
        reads_directly_ ? 0 : room_for<W>(layer_.most_source_pixels(box), source_pitch_));
    result_ = scratch_.add<W>(writes_directly_ ? 0 : room_for<W>(box.pixels(), result_pitch_));
    if (after != nullptr && !short_chain_)
      epilogue_.emplace(*after, layer_, scratch_, task_columns_);
  }

  [[nodiscard]] std::string_view variant() const { return layer_.path_name(); }
  [[nodiscard]] double microseconds() const {
    return pixel_work(layer_, {lanes<W>, sizeof(W), most_vectors}).microseconds();
  }
  [[nodiscard]] std::size_t host_bytes() const { return sizeof *this + zeros_.size() * sizeof(W); }
  [[nodiscard]] int64_t workspace_bytes() const {
    return threads_.count() * scratch_.bytes() + ScratchLayout::line_bytes;
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    for (int worker = 0; worker < threads_.count(); ++worker)
      *held_range_(all + worker * scratch_.bytes()) = -1;
    threads_.for_each(cut_.tasks(), [&](int64_t task, int worker) {
      Task{*this, run.ports, all + worker * scratch_.bytes(), cut_.boxes[task % cut_.boxes.count()]}
          .run(task / cut_.boxes.count());
    });
  }

 private:
  /// Parts of pixels that are a power of two apart would push each other out between taps.
  [[nodiscard]] bool crowds_cache_sets() const {
    constexpr int64_t period = 2048 / sizeof(W);
    return !is_depthwise_ && layer_.taps > 1 && cut_.depth_block < layer_.depth &&
           layer_.source.steps[3] % period == 0;
  }

  /// Whether a group's last unit may compute again some columns of the one before: in one pass,
  /// from weights that it arranges itself, and in the same task.
  [[nodiscard]] bool may_overlap_units() const {
    const bool share_a_task = layer_.groups == 1 ? (cut_.group_units - 1) % cut_.task_units > 0
                                                 : cut_.task_units % cut_.group_units == 0;
    return !is_depthwise_ && layer_.path != Path::narrow_groups && !conv_.accumulates() &&
           cut_.depth_block >= layer_.depth && !packed_ && cut_.group_units > 1 && share_a_task;
  }

  /// A depthwise layer's last vector may end in the next pixels, if the tensor has any.
  [[nodiscard]] bool reads_in_place(const Box& box) const {
    return reads_directly_ ||
           (may_read_beyond_pixels_ && layer_.source.elements_after(box) >= lanes<W>);
  }

  class Task {
   public:
    Task(const PixelKernel& kernel, std::span<void* const> ports, std::byte* scratch,
         const Box& box)
        : k_{kernel},
          layer_{kernel.layer_},
          ports_{ports},
          scratch_{scratch},
          box_{box},
          source_box_{layer_.source_of(box)},
          reads_directly_{kernel.reads_in_place(source_box_)},
          source_{ports[layer_.backward ? y_port : x_port]},
          result_{ports[layer_.backward ? x_port : y_port]},
          next_panel_{k_.weights_(scratch)},
          lookahead_{k_.lookahead_(scratch)} {
      const Grid<W> output = k_.short_chain_
                                 ? prepare_finish(*k_.short_chain_)
                                 : Grid<W>::in_tensor(static_cast<W*>(result_), layer_.result);
      const auto sources =
          reads_directly_
              ? Grid<const W>::in_tensor(static_cast<const W*>(source_), layer_.source)
              : Grid<const W>::in_buffer(k_.source_(scratch), source_box_, k_.source_pitch_);
      const auto results = k_.writes_directly_
                               ? output
                               : Grid<W>::in_buffer(k_.result_(scratch), box, k_.result_pitch_);
      const auto outputs = finish_ && !k_.writes_directly_ ? std::optional{output} : std::nullopt;
      const W* const zeros = k_.zeros_.data();
      if (k_.slides_) {
        rows_ = k_.row_addresses_.list(scratch, layer_, box, sources, results, zeros, outputs);
      } else {
        phases_ = k_.addresses_.list(scratch, layer_, box, sources, results, zeros, outputs);
      }
    }

    void run(int64_t range) {
      const PixelCut& cut = k_.cut_;
      has_weights_ = std::exchange(*k_.held_range_(scratch_), range) == range && cut.keeps_weights;
      const int64_t end = std::min((range + 1) * cut.task_units, layer_.groups * cut.group_units);
      for (int64_t unit = range * cut.task_units; unit < end;) {
        const int64_t group = unit / cut.group_units;
        const int64_t first = unit % cut.group_units;
        const int64_t units = std::min(end - unit, cut.group_units - first);
        run_group(group, {first * cut.unit_columns,
                          std::min((first + units) * cut.unit_columns, layer_.columns_in(group))});
        unit += units;
      }
    }

   private:
    /// Returns where its output is.
    Grid<W> prepare_finish(const ShortChain& chain) {
      const std::span<void* const> operands = ports_.subspan(k_.conv_.ports().size());
      const auto distance_to = [&](std::size_t operand) {
        return std::bit_cast<std::uintptr_t>(operands[operand]) -
               std::bit_cast<std::uintptr_t>(operands[chain.output]);
      };
      const auto values_of = [&](const std::optional<std::size_t>& operand) {
        return operand ? static_cast<const W*>(operands[*operand]) : nullptr;
      };
      const ShortChain::Scaling& scaling = chain.scaling;
      finish_ = {
          .shift = values_of(scaling.shift),
          .shift_sign = scaling.subtracts ? W{-1} : W{1},
          .factor = values_of(scaling.factor),
          .bias = values_of(scaling.bias),
          .adds_last = chain.adds_last,
          .has_prelude = scaling.shift || scaling.factor || chain.before_activation ||
                         (chain.addend && !chain.adds_last),
          .activation = chain.activation,
          .parameters = {static_cast<W>(chain.parameters[0]), static_cast<W>(chain.parameters[1])},
          .formula = chain.formula};
      if (chain.addend) finish_->addend = distance_to(*chain.addend);
      if (chain.before_activation)
        finish_->before_activation = distance_to(*chain.before_activation);
      return Grid<W>::in_tensor(static_cast<W*>(operands[chain.output]), chain.image);
    }

    void run_group(int64_t group, Range columns) {
      const Elements<W> result{result_, layer_.result.type};
      const Range channels{group * layer_.columns + columns.begin,
                           group * layer_.columns + columns.end};
      const bool is_folded = layer_.path == Path::few_columns;
      const bool accumulates = k_.conv_.accumulates() && !is_folded;
      if (accumulates && !k_.writes_directly_)
        read_box(result, layer_.result, box_, channels, k_.result_(scratch_), k_.result_pitch_);
      const int64_t first_column = k_.writes_directly_ ? channels.begin : 0;
      const W* const bias = read_bias(channels);
      if (accumulates && k_.conv_.has_bias())
        add_to_results(bias, first_column, columns.end - columns.begin);

      const int64_t width = k_.is_depthwise_ ? k_.task_columns_ : k_.cut_.unit_columns;
      for (int64_t k = 0; k < layer_.depth_in(group); k += k_.cut_.depth_block) {
        const Range depth{k, std::min(k + k_.cut_.depth_block, layer_.depth_in(group))};
        const int64_t origin = fetch(
            k_.is_depthwise_ ? channels
                             : Range{group * layer_.depth + k, group * layer_.depth + depth.end});
        for (int64_t next = columns.begin; next < columns.end; next += width) {
          const int64_t end = std::min(next + width, columns.end);
          const int64_t vectors = ceil_div(end - next, lanes<W>);
          const int64_t column = k_.ends_flush_ ? end - vectors * lanes<W> : next;
          const WeightBlock block{group, {column, end}, depth};
          const Pass<W> pass{panel(block, columns, vectors),
                             {origin, origin + depth.end - k},
                             k_.cut_.depth_slice,
                             first_column + column - columns.begin,
                             vectors,
                             k > 0 || accumulates ? nullptr : bias + (column - columns.begin),
                             finish_ && depth.end == layer_.depth_in(group) ? &*finish_ : nullptr,
                             channels.begin + column - columns.begin};
          announce_after(block, columns);
          multiply(pass);
        }
      }
      if (is_folded) {
        for_each_unfolded(layer_, box_, k_.result_pitch_,
                          [&](int64_t offset, int64_t step, int64_t at, int64_t count) {
                            result.put_all(offset, step, k_.result_(scratch_) + at,
                                           k_.result_pitch_, count, k_.conv_.accumulates());
                          });
      } else if (const auto& epilogue = k_.epilogue_) {
        epilogue->run(ports_.subspan(k_.conv_.ports().size()), scratch_, box_, channels,
                      {k_.result_(scratch_), k_.result_pitch_});
      } else if (!k_.writes_directly_ && !finish_) {
        write_box(k_.result_(scratch_), k_.result_pitch_, result, layer_.result, box_, channels);
      }
    }

    /// Makes those channels of the source readable, and returns the first one's offset.
    [[nodiscard]] int64_t fetch(Range channels) const {
      if (reads_directly_) return channels.begin;
      read_source(layer_, {source_, layer_.source.type}, source_box_, channels,
                  k_.source_(scratch_), k_.source_pitch_);
      return 0;
    }

    [[nodiscard]] const W* read_bias(Range channels) const {
      if (!k_.conv_.has_bias()) return k_.zeros_.data();
      const int64_t step = k_.conv_.bias().strides[0];
      const Elements<W> bias{ports_[bias_port], k_.conv_.bias().type};
      W* const values = k_.bias_(scratch_);
      // A folded row has all channels once for each of its pixels.
      const int64_t count = (channels.end - channels.begin) / layer_.folded;
      for (int64_t pixel = 0; pixel < layer_.folded; ++pixel)
        bias.get_all(channels.begin * step, step, values + pixel * count, 1, count);
      return values;
    }

    void add_to_results(const W* values, int64_t first, int64_t count) const {
      const auto add = [&](const auto& some) {
        for (int64_t pixel = 0; pixel < some.pixels; ++pixel) {
          for (int64_t i = 0; i < count; ++i) some.results[pixel][first + i] += values[i];
        }
      };
      std::ranges::for_each(phases_, add);
      std::ranges::for_each(rows_.all, add);
    }

    /// Within the task's columns, or else the first of the task that has those after them.
    [[nodiscard]] WeightBlock block_after(WeightBlock block, Range columns) const {
      const auto from = [](int64_t begin, int64_t size, int64_t end) {
        return Range{begin, std::min(begin + size, end)};
      };
      const PixelCut& cut = k_.cut_;
      if (block.columns.end < columns.end)
        return {block.group, from(block.columns.end, cut.unit_columns, columns.end), block.depth};
      if (block.depth.end < layer_.depth) {
        return {block.group, from(columns.begin, cut.unit_columns, columns.end),
                from(block.depth.end, cut.depth_block, layer_.depth)};
      }
      return {
          block.group, from(columns.end, cut.unit_columns, layer_.columns), {0, cut.depth_block}};
    }

    Panel<W> panel(const WeightBlock& block, Range columns, int64_t vectors) {
      if (k_.packed_) {
        const WeightBlock next = block_after(block, columns);
        const bool is_cold = !has_weights_ && next.columns.begin < next.columns.end;
        return packed_panel(static_cast<const W*>(ports_[weights_port]), *k_.packed_, layer_, block,
                            is_cold ? std::optional{next} : std::nullopt);
      }
      const BlockLayout layout{layer_, block.depth.end - block.depth.begin,
                               k_.is_depthwise_ ? k_.result_pitch_ : vectors * lanes<W>};
      W* const buffer = next_panel_;
      if (k_.cut_.keeps_weights) next_panel_ += k_.panel_room_;
      if (!has_weights_)
        read_weights(layer_, {ports_[weights_port], layer_.filter.type}, block, layout, buffer);
      return panel_in(buffer, layout);
    }

    /// The next block's weights, and its source if that is not this one's.
    void announce_after(const WeightBlock& current, Range columns) {
      lookahead_.clear();
      const BlockLayout layout{layer_, 0, 0};
      const WeightBlock block = block_after(current, columns);
      if (!layout.has_runs || k_.is_depthwise_ || block.columns.begin >= columns.end) return;
      // With one tap, the prefetcher of the hardware follows a source that is read in place.
      if (block.depth.begin > current.depth.begin && (layer_.taps > 1 || !reads_directly_)) {
        const int64_t first = block.group * layer_.depth;
        announce_box<W>({source_, layer_.source.type}, layer_.source, source_box_,
                        {first + block.depth.begin, first + block.depth.end}, lookahead_);
      }
      if (!has_weights_ && !k_.packed_) {
        const Elements<W> weights{ports_[weights_port], layer_.filter.type};
        for_each_weight_run(layer_, block, layout,
                            [&](int64_t offset, int64_t /*at*/, const Run& run) {
                              weights.announce(offset, run, lookahead_);
                            });
      }
      int64_t steps = 0;
      for (const Phase<W>& phase : phases_)
        steps += ceil_div(phase.pixels, Addresses<W>::most_rows) * phase.taps;
      const int64_t slices = ceil_div(current.depth.end - current.depth.begin, k_.cut_.depth_slice);
      lookahead_.spread_over(steps * slices);
    }

    void multiply(Pass<W> pass) {
      if (k_.slides_) return slide_rows(rows_, pass);
      const auto next_offsets = pass.weights.next_offsets;
      const int64_t most_taps =
          k_.cut_.zones ? std::ranges::max_element(phases_, {}, &Phase<W>::taps)->taps : 0;
      for (const Phase<W>& phase : phases_) {
        if (k_.is_depthwise_) {
          multiply_channels(phase, pass);
        } else if (phase.taps > 0 || pass.start != nullptr || pass.finish != nullptr) {
          // A zone with every tap has the most time to ask for the next weights.
          pass.weights.next_offsets = phase.taps < most_taps ? std::nullopt : next_offsets;
          with_constant<most_vectors>(pass.vectors, [&](auto vectors) {
            multiply_pixels<W, vectors>(phase, pass, lookahead_);
          });
        }
      }
    }

    const PixelKernel& k_;
    const Layer& layer_;
    std::span<void* const> ports_;
    std::byte* scratch_;
    Box box_;
    Box source_box_;
    bool reads_directly_;
    void* source_;
    void* result_;
    W* next_panel_;
    Lookahead lookahead_;
    std::span<const Phase<W>> phases_;
    ResultRows<W> rows_{};  ///< In their place, if the layer slides.
    std::optional<Finish<W>> finish_;
    bool has_weights_ = false;
  };

  const Convolution& conv_;
  const Threads& threads_;
  Layer layer_;
  std::optional<WeightPanels> packed_;
  PixelCut cut_;
  bool is_depthwise_;
  bool slides_;
  int64_t task_columns_;  ///< The most that a task has of one group.
  std::vector<W> zeros_;
  bool reads_directly_;
  bool may_read_beyond_pixels_;
  bool ends_flush_;  ///< A group's last vector ends with its columns, by starting early.
  bool writes_directly_;
  int64_t source_pitch_;
  int64_t result_pitch_;
  int64_t panel_room_;

  ScratchLayout scratch_;
  ScratchLayout::Part<int64_t> held_range_;  ///< Whose weights the worker read last.
  Addresses<W> addresses_;
  RowAddresses<W> row_addresses_;
  ScratchLayout::Part<const std::byte*> lookahead_;
  ScratchLayout::Part<W> bias_, weights_, source_, result_;
  std::optional<ShortChain> short_chain_;
  std::optional<Epilogue> epilogue_;  ///< For any other chain.
};

}  // namespace

Offer offer_pixels(const Problem& problem) {
  if (const Chain* after = problem.after) {
    const auto& conv = problem.as<Convolution>();
    const Layer layer{conv, conv.type() == DType::f64 ? lanes<double> : lanes<float>};
    if (conv.accumulates() || !Epilogue::fits(*after, layer))
      return refuse("it cannot run this chain");
  }
  return offer_in_wide_type<PixelKernel>(problem, problem.after);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(offer_pixels);

Offer offer_convolution(const Problem& problem) {
  return HWY_DYNAMIC_DISPATCH(offer_pixels)(problem);
}

}  // namespace sailfin::impl::cpu
#endif
