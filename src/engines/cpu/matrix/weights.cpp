#include "engines/cpu/matrix/weights.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/weight_packing.hpp"

namespace sailfin::impl::cpu::matrix {

Weights::Weights(const Convolution& conv, const Layer& layer) : layer_{layer} {
  Tensor weights = conv.weights();
  const int64_t taps = conv.window_taps();
  if (weights.type == DType::i8) {
    format_ = Format::int8_panels;
    panel_step_ = Int8Panels{weights, conv.groups}.panel_bytes();
  } else if (weights.opaque && WeightPanels{weights, conv.direction, conv.groups}.applies()) {
    format_ = Format::widened_panels;
    panel_step_ = taps * layer.depth * line_bytes;
    depth_step = line_bytes;
    for (int64_t tap = 0; tap < taps; ++tap) tap_offsets_.push_back(tap * layer.depth * line_bytes);
  }
  if (format_ != Format::plain) {
    column_step = 4;
    group_step_ = ceil_div(layer.columns, tile_side) * panel_step_;
    return;
  }
  if (weights.opaque) {
    format_ = Format::widened;
    weights.type = DType::f32;
    weights.strides = row_major_strides(weights.extents);
  }
  std::array<int64_t, 5> steps = volume_strides(weights);
  for (int64_t& step : steps) step *= size_of(weights.type);
  const bool backward = conv.direction == ConvDirection::dgrad;
  column_step = steps[backward ? 1 : 0];
  depth_step = steps[backward ? 0 : 1];
  group_step_ = conv.group_filters() * steps[0];
  panel_step_ = tile_side * column_step;
  const auto [deep, high, wide] = conv.volume_axes();
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t row = tap / wide.window;
    tap_offsets_.push_back(row / high.window * steps[2] + row % high.window * steps[3] +
                           tap % wide.window * steps[4]);
  }
  const int64_t step = taps > 1 ? tap_offsets_[1] : depth_step;
  const auto is_uneven = [&](int64_t first, int64_t next) { return next - first != step; };
  if (std::ranges::adjacent_find(tap_offsets_, is_uneven) == tap_offsets_.end()) tap_step = step;
}

int64_t Weights::column_offset(int64_t column) const {
  const int64_t own = column % layer_.columns;
  return column / layer_.columns * group_step_ + own / tile_side * panel_step_ +
         own % tile_side * column_step;
}

int64_t Weights::term_offset(int64_t tap, int64_t channel) const {
  if (format_ == Format::int8_panels) {
    const int64_t term = tap * layer_.depth + channel;
    return term / 4 * line_bytes + term % 4;
  }
  return tap_offsets_[static_cast<std::size_t>(tap)] + channel * depth_step;
}

int64_t Weights::total_offset(int64_t column) const {
  return column_offset(column) + panel_step_ - line_bytes;
}

int64_t Weights::scratch_bytes() const {
  return format_ == Format::plain ? std::ssize(layer_.taps) * step_bytes : 0;
}

class Weights::Packer {
 public:
  Packer(const Weights& weights, const Moves& moves, const std::byte* from, const Part& part,
         std::byte* to)
      : w_{weights},
        layer_{weights.layer_},
        moves_{moves},
        from_{from},
        part_{part},
        to_{to},
        taps_{std::ssize(layer_.taps)},
        columns_{layer_.columns_of(part.group)} {}

  void run(std::byte* scratch) const {
    clear_partial_tiles();
    const bool is_simple = layer_.merged == 1 && layer_.source.folded == 1;
    const bool has_whole_quads = layer_.depth * layer_.source.element_bytes % 4 == 0;
    const bool is_plain = w_.format_ == Format::plain;
    if (is_simple && has_whole_quads &&
        (is_plain ? w_.depth_step == 2 : w_.format_ != Format::widened))
      return by_tiles();
    if (is_simple && is_plain && w_.tap_step) return by_pairs(scratch);
    if (layer_.source.element_bytes == 1) return by_elements<1>();
    by_elements<2>();
  }

 private:
  [[nodiscard]] int64_t number_of(int64_t tap) const {
    return layer_.taps[static_cast<std::size_t>(tap)].number;
  }
  [[nodiscard]] int64_t columns_in(int64_t block) const {
    return std::min(block_side, length(columns_) - block * block_side);
  }
  [[nodiscard]] int64_t terms_in(int64_t chunk) const {
    const int64_t all = length(layer_.channels_of(part_.group)) * layer_.source.folded;
    return std::min(layer_.chunk_terms(), all - chunk * layer_.chunk_terms());
  }
  [[nodiscard]] std::byte* tiles_of(int64_t block, int64_t tap, int64_t chunk) const {
    const int64_t step = step_of(layer_, tap, chunk - part_.chunks.begin, part_.most_chunks);
    return to_ + ((block - part_.blocks.begin) * part_.most_chunks * taps_ + step) * step_bytes;
  }

  void clear_partial_tiles() const {
    for (int64_t block = part_.blocks.begin; block < part_.blocks.end; ++block) {
      const bool is_partial = layer_.merged > 1 || columns_in(block) % tile_side != 0;
      const int64_t last = part_.chunks.end - 1;
      if (!is_partial && terms_in(last) == layer_.chunk_terms()) continue;
      for (int64_t chunk = is_partial ? part_.chunks.begin : last; chunk <= last; ++chunk) {
        for (int64_t tap = 0; tap < taps_; ++tap)
          moves_.fill_pixels(0, block_side, 1, {tiles_of(block, tap, chunk)});
      }
    }
  }

  /// Where quads, or their halves, are there already. It reads in the order of memory.
  void by_tiles() const {
    const int64_t size = layer_.source.element_bytes;
    const int64_t each = layer_.chunk_terms();
    const int64_t end = std::min(part_.blocks.end * block_side, length(columns_));
    for (int64_t column = part_.blocks.begin * block_side; column < end; column += tile_side) {
      const std::byte* const panel = from_ + w_.column_offset(columns_.begin + column);
      const Stride columns{std::min(tile_side, end - column), w_.column_step, 4};
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t chunk = part_.chunks.begin; chunk < part_.chunks.end; ++chunk) {
          const std::byte* const from = panel + w_.term_offset(number_of(tap), chunk * each);
          std::byte* const to =
              tiles_of(column / block_side, tap, chunk) + column % block_side * line_bytes;
          const int64_t quads = std::min(each, layer_.depth - chunk * each) * size / 4;
          if (w_.format_ == Format::plain)
            moves_.copy(4, from, to, columns, {quads, 4, line_bytes});
          else if (w_.format_ == Format::widened_panels)
            moves_.pair_widened(from, quads, to);
          else
            moves_.copy_pixels(from, line_bytes, quads, line_bytes, 0, {to});
        }
      }
    }
  }

  /// From lines of a block's columns, which it gathers first unless they are there already.
  void by_pairs(std::byte* scratch) const {
    const int64_t tap_step = w_.tap_step.value_or(0);
    for (int64_t chunk = part_.chunks.begin; chunk < part_.chunks.end; ++chunk) {
      const int64_t terms = terms_in(chunk);
      for (int64_t block = part_.blocks.begin; block < part_.blocks.end; ++block) {
        const std::byte* from = from_ + w_.column_offset(columns_.begin + block * block_side) +
                                chunk * block_side * w_.depth_step;
        Stride depth{terms, w_.depth_step, taps_ * line_bytes};
        Stride taps{taps_, tap_step, line_bytes};
        const Stride columns{columns_in(block), w_.column_step, 2};
        const bool is_whole = terms % 2 == 0 && columns.count == block_side;
        if (!is_whole || columns.from != 2) {
          if (!is_whole) moves_.fill_pixels(0, block_side * taps_, 1, {scratch});
          gather(from, depth, taps, columns, scratch);
          from = scratch;
          depth.from = depth.to;
          taps.from = taps.to;
        }
        for (int64_t tap = 0; tap < taps_; ++tap) {
          moves_.pair(from + number_of(tap) * taps.from, depth.from, 2 * depth.from,
                      ceil_div(terms, 2), tiles_of(block, tap, chunk), tile_bytes);
        }
      }
    }
  }

  void gather(const std::byte* from, Stride depth, Stride taps, Stride columns,
              std::byte* to) const {
    if (depth.from == taps.count * taps.from)
      return moves_.copy(2, from, to, columns, {depth.count * taps.count, taps.from, taps.to});
    for (int64_t i = 0; i < depth.count; ++i)
      moves_.copy(2, from + i * depth.from, to + i * depth.to, columns, taps);
  }

  template <int64_t Size>
  void by_elements() const {
    // A bf16 is the high half of its f32.
    const bool is_widened = Size == 2 && w_.format_ != Format::plain;
    const std::byte* const from = from_ + (is_widened ? 2 : 0);
    for (int64_t block = part_.blocks.begin; block < part_.blocks.end; ++block) {
      std::array<int64_t, block_side> columns{};
      for (int64_t i = 0; i < columns_in(block); ++i)
        *(columns.begin() + i) = w_.column_offset(columns_.begin + block * block_side + i);
      for (int64_t chunk = part_.chunks.begin; chunk < part_.chunks.end; ++chunk) {
        for (int64_t i = 0, terms = terms_in(chunk); i < terms; ++i) {
          // A term is past whole groups if they are merged, and whole taps if they are folded.
          const int64_t past = (chunk * layer_.chunk_terms() + i) / layer_.depth;
          const int64_t channel = (chunk * layer_.chunk_terms() + i) % layer_.depth;
          const Range own = layer_.merged > 1
                                ? Range{past * layer_.columns, (past + 1) * layer_.columns}
                                : Range{0, columns_in(block)};
          for (int64_t tap = 0; tap < taps_; ++tap) {
            const std::byte* const term =
                from + w_.term_offset(number_of(tap) + past * layer_.folded_tap_step, channel);
            std::byte* const line =
                tiles_of(block, tap, chunk) + i * Size / 4 * line_bytes + i * Size % 4;
            for (auto j = static_cast<std::size_t>(own.begin); std::cmp_less(j, own.end); ++j) {
              std::memcpy(line + j / tile_side * tile_bytes + j % tile_side * 4, term + columns[j],
                          Size);
            }
          }
        }
      }
    }
  }

  const Weights& w_;
  const Layer& layer_;
  const Moves& moves_;
  const std::byte* from_;
  const Part& part_;
  std::byte* to_;
  int64_t taps_;
  Range columns_;
};

void Weights::pack(const Moves& moves, const std::byte* from, const Part& part, std::byte* to,
                   std::byte* scratch) const {
  Packer{*this, moves, from, part, to}.run(scratch);
}

}  // namespace sailfin::impl::cpu::matrix
