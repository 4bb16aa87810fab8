// Wgrad. A is a box of dy, transposed, and B that of x. A quad holds a line of the box's first half
// and the same line of its second, so that every tap is a whole number of B's lines.
#include <algorithm>
#include <cmath>
#include <memory>

#include "core/half.hpp"
#include "engines/cpu/matrix/cuts.hpp"
#include "engines/cpu/matrix/family.hpp"
#include "engines/cpu/matrix/staging.hpp"
#include "engines/cpu/matrix/weights.hpp"
#include "engines/cpu/scratch.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu::matrix {
namespace {

using enum Convolution::Port;

constexpr int64_t bias_sums = block_side * tile_side;
/// Of a block, in a task that adds up the splits.
constexpr int64_t summed_rows = 8;

/// The sums of some blocks and chunks, each as [filter][tap][term], and those of the bias gradient.
struct Sums {
  [[nodiscard]] float* of(int64_t block, int64_t chunk) const {
    return data + (block - first_block) * block_pitch + bias_sums +
           (chunk - first_chunk) * chunk_pitch;
  }
  [[nodiscard]] float* of_bias(int64_t block) const {
    return data + (block - first_block) * block_pitch;
  }

  float* data;
  int64_t block_pitch;
  int64_t chunk_pitch;
  int64_t first_block = 0;
  int64_t first_chunk = 0;
};

/// One sum by the formula, which has no terms for padding.
float sum_by_formula(const Convolution& conv, std::span<void* const> ports, int64_t filter,
                     int64_t channel, int64_t tap) {
  const auto axes = conv.volume_axes();
  const auto x_steps = volume_strides(conv.x());
  const auto y_steps = volume_strides(conv.y());
  int64_t x_offset = channel * x_steps[1];
  std::array<Range, 3> outputs;
  std::array<int64_t, 3> steps{};
  if (conv.flipped) tap = conv.window_taps() - 1 - tap;
  for (std::size_t i = axes.size(); i-- > 0; tap /= axes[i].window) {
    const int64_t first = axes[i].start(0) + tap % axes[i].window * axes[i].dilation;
    outputs[i] = Image::Axis{axes[i].input, 0, axes[i].stride}.places_inside(first, axes[i].output);
    steps[i] = axes[i].stride * x_steps[i + 2];
    x_offset += first * x_steps[i + 2];
  }
  const auto* const x = static_cast<const BFloat*>(ports[x_port]);
  const auto* const dy = static_cast<const BFloat*>(ports[y_port]) + filter * y_steps[1];
  double sum = 0;
  for (int64_t n = 0; n < conv.batch(); ++n) {
    for (int64_t d = outputs[0].begin; d < outputs[0].end; ++d) {
      for (int64_t h = outputs[1].begin; h < outputs[1].end; ++h) {
        const int64_t x_row = x_offset + n * x_steps[0] + d * steps[0] + h * steps[1];
        const int64_t y_row = n * y_steps[0] + d * y_steps[2] + h * y_steps[3];
        for (int64_t w = outputs[2].begin; w < outputs[2].end; ++w) {
          sum += static_cast<float>(x[x_row + w * steps[2]]) *
                 static_cast<float>(dy[y_row + w * y_steps[4]]);
          if (std::isnan(sum)) return NAN;
        }
      }
    }
  }
  return static_cast<float>(sum);
}

class WeightKernel {
 public:
  WeightKernel(const Problem& problem, const Instructions& instructions)
      : conv_{problem.as<Convolution>()},
        threads_{*problem.device.threads},
        instructions_{instructions},
        moves_{moves()},
        layer_{conv_},
        weights_{conv_, layer_},
        cut_{weight_cut(layer_, instructions, threads_.count())},
        boxes_{layer_, cut_.box},
        taps_{std::ssize(layer_.taps)},
        most_half_{half_of(cut_.box)},
        reach_{boxes_.line_of({layer_.source.axes[0].halo, layer_.source.axes[1].halo,
                               layer_.source.axes[2].halo, layer_.source.axes[3].halo})},
        b_gap_{(layer_.source.planes() * (most_half_ + reach_) | 1) * line_bytes},
        dy_lines_{2 * most_half_ + 1} {
    for (int64_t step = 0; step < most_half_ / tile_side; ++step)
      steps_.push_back(static_cast<std::int32_t>(step * step_bytes));
    // A store may read a block's columns from any one on.
    sums_ = scratch_.add<float>(
        cut_.splits > 1 ? 0 : cut_.blocks * block_pitch(cut_.chunks) + block_side);
    copy_ = scratch_.add<std::byte>(std::max(cut_.chunks * boxes_.lines, cut_.blocks * dy_lines_) *
                                    line_bytes);
    a_ = scratch_.add<std::byte>(cut_.blocks * std::ssize(steps_) * step_bytes);
    b_ = scratch_.add<std::byte>(cut_.chunks * 2 * b_gap_);
    passing_ =
        scratch_.add<std::byte>(std::max({step_bytes, row_scratch_bytes(layer_.source, boxes_),
                                          row_scratch_bytes(layer_.result, boxes_)}));
  }

  [[nodiscard]] Candidate candidate() const {
    const int64_t shared = cut_.splits > 1 ? cut_.splits * split_sums() + block_side : 0;
    return {.variant = std::string{instructions_.name},
            .workspace_bytes = threads_.count() * scratch_.bytes() + 4 * shared + line_bytes,
            .microseconds = cut_.microseconds,
            .host_bytes = 2048 + layer_.taps.size() * sizeof(Layer::Tap)};
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    auto* const shared = reinterpret_cast<float*>(all + threads_.count() * scratch_.bytes());
    const int64_t block_parts = ceil_div(layer_.blocks(), cut_.blocks);
    const int64_t chunk_parts = ceil_div(layer_.chunks(), cut_.chunks);
    const int64_t groups = layer_.merged_groups();
    threads_.for_each(cut_.splits * groups * block_parts * chunk_parts, [&](int64_t task,
                                                                            int worker) {
      const auto next = [&](int64_t count) { return std::exchange(task, task / count) % count; };
      const int64_t chunk = next(chunk_parts) * cut_.chunks;
      const int64_t block = next(block_parts) * cut_.blocks;
      const Part part{next(groups),
                      {block, std::min(block + cut_.blocks, layer_.blocks())},
                      {chunk, std::min(chunk + cut_.chunks, layer_.chunks())}};
      std::byte* const scratch = all + worker * scratch_.bytes();
      if (cut_.splits > 1)
        return sum_split(run.ports, part, task, shared_sums(shared, task, part.group), scratch);
      const Sums sums{sums_(scratch), block_pitch(cut_.chunks), chunk_pitch(), block, chunk};
      sum_split(run.ports, part, 0, sums, scratch);
      for (int64_t i = part.blocks.begin; i < part.blocks.end; ++i) {
        for (int64_t j = part.chunks.begin; j < part.chunks.end; ++j)
          finish(run.ports, {part.group, i, j, {0, block_side}}, sums);
      }
    });
    if (cut_.splits > 1) add_splits(run.ports, shared);
  }

 private:
  /// Of a merged group's weights.
  struct Part {
    int64_t group;
    Range blocks;
    Range chunks;
  };

  /// Some filters of one block and chunk.
  struct Piece {
    int64_t group;
    int64_t block;
    int64_t chunk;
    Range rows;
  };

  [[nodiscard]] int64_t half_of(const Four& size) const {
    return round_up(boxes_.span(size), block_side) / 2;
  }
  [[nodiscard]] int64_t row_pitch() const { return taps_ * block_side; }
  [[nodiscard]] int64_t chunk_pitch() const { return block_side * row_pitch(); }
  [[nodiscard]] int64_t block_pitch(int64_t chunks) const {
    return bias_sums + chunks * chunk_pitch();
  }
  [[nodiscard]] int64_t split_sums() const {
    return layer_.merged_groups() * layer_.blocks() * block_pitch(layer_.chunks());
  }
  [[nodiscard]] Sums shared_sums(float* all, int64_t split, int64_t group) const {
    const int64_t pitch = block_pitch(layer_.chunks());
    return {all + split * split_sums() + group * layer_.blocks() * pitch, pitch, chunk_pitch()};
  }

  void sum_split(std::span<void* const> ports, const Part& part, int64_t split, const Sums& sums,
                 std::byte* scratch) const {
    const int64_t first = split * boxes_.count() / cut_.splits;
    const int64_t end = (split + 1) * boxes_.count() / cut_.splits;
    ThreadState saved;
    instructions_.enter(saved);
    for (int64_t number = first; number < end; ++number) {
      const Box box = boxes_[number];
      const int64_t half = half_of(box.size);
      const auto* const x = static_cast<const std::byte*>(ports[x_port]);
      const auto* const dy = static_cast<const std::byte*>(ports[y_port]);
      prepare_b({&layer_.source, x, box, layer_.channels_of(part.group), part.chunks}, half,
                scratch);
      prepare_a({&layer_.result, dy, box, layer_.columns_of(part.group), part.blocks}, half,
                scratch);
      multiply(part, half, number > first, sums, scratch);
    }
    instructions_.leave(saved);
  }

  [[nodiscard]] Lines<const std::byte> fetch(const Region& region, int64_t half, int64_t lines,
                                             std::byte* scratch) const {
    if (const auto own = in_place(region); own && region.box.size[3] == 2 * half) return *own;
    stage(moves_, region, boxes_, lines, {copy_(scratch), line_bytes, lines * line_bytes},
          passing_(scratch));
    return {copy_(scratch), line_bytes, lines * line_bytes};
  }

  void prepare_b(const Region& x, int64_t half, std::byte* scratch) const {
    const Lines from = fetch(x, half, boxes_.lines, scratch);
    for (int64_t chunk = 0; chunk < length(x.chunks); ++chunk) {
      for (int64_t plane = 0; plane < layer_.source.planes(); ++plane) {
        moves_.pair(from.at(plane * boxes_.plane_lines, chunk), half * from.pitch, from.pitch,
                    half + reach_, b_of(scratch, chunk, plane), b_gap_);
      }
    }
  }

  void prepare_a(const Region& dy, int64_t half, std::byte* scratch) const {
    const Lines from = fetch(dy, half, dy_lines_, scratch);
    std::byte* const pairs = passing_(scratch);
    for (int64_t step = 0; step < half / tile_side; ++step) {
      for (int64_t block = 0; block < length(dy.chunks); ++block) {
        moves_.pair(from.at(step * tile_side, block), half * from.pitch, from.pitch, tile_side,
                    pairs, tile_bytes);
        for (const int64_t tile : {int64_t{0}, tile_bytes}) {
          moves_.copy(4, pairs + tile, a_of(scratch, block) + step * step_bytes + tile,
                      {tile_side, line_bytes, 4}, {tile_side, 4, line_bytes});
        }
      }
    }
  }

  [[nodiscard]] std::byte* a_of(std::byte* scratch, int64_t block) const {
    return a_(scratch) + block * std::ssize(steps_) * step_bytes;
  }
  [[nodiscard]] std::byte* b_of(std::byte* scratch, int64_t chunk, int64_t plane) const {
    return b_(scratch) + 2 * chunk * b_gap_ + plane * (most_half_ + reach_) * line_bytes;
  }

  void multiply(const Part& part, int64_t half, bool resumes, const Sums& sums,
                std::byte* scratch) const {
    const auto steps = static_cast<std::size_t>(half / tile_side);
    const int64_t filters = length(layer_.columns_of(part.group));
    const int64_t terms = length(layer_.channels_of(part.group)) * layer_.source.folded;
    for (int64_t block = part.blocks.begin; block < part.blocks.end; ++block) {
      const auto add = [&](const void* b, int64_t b_step, int64_t columns, float* to,
                           int64_t pitch) {
        instructions_.multiply({std::min(block_side, filters - block * block_side),
                                columns,
                                a_of(scratch, block - part.blocks.begin),
                                line_bytes,
                                {steps_.data(), steps},
                                static_cast<const std::byte*>(b),
                                b_step,
                                b_gap_,
                                resumes ? to : nullptr,
                                4 * pitch,
                                to,
                                4 * pitch});
      };
      for (int64_t chunk = part.chunks.begin; chunk < part.chunks.end; ++chunk) {
        for (int64_t i = 0; const Layer::Tap& tap : layer_.taps) {
          add(b_of(scratch, chunk - part.chunks.begin, tap.plane) +
                  boxes_.line_of(tap.shift) * line_bytes,
              tile_bytes, std::min(block_side, terms - chunk * block_side),
              sums.of(block, chunk) + i++ * block_side, row_pitch());
        }
      }
      if (conv_.has_bias() && part.chunks.begin == 0)
        add(ones.data(), 0, 1, sums.of_bias(block), tile_side);
    }
  }

  void add_splits(std::span<void* const> ports, float* shared) const {
    constexpr int64_t pieces = block_side / summed_rows;
    const int64_t tasks = layer_.merged_groups() * layer_.blocks() * layer_.chunks() * pieces;
    threads_.for_each(tasks, [&](int64_t task) {
      const auto next = [&](int64_t count) { return std::exchange(task, task / count) % count; };
      const int64_t row = next(pieces) * summed_rows;
      const int64_t chunk = next(layer_.chunks());
      const int64_t block = next(layer_.blocks());
      const Sums sums = shared_sums(shared, 0, task);
      const auto add = [&](float* to, int64_t pitch) {
        for (int64_t split = 1; split < cut_.splits; ++split)
          moves_.add(to + split * split_sums() + row * pitch, summed_rows * pitch,
                     to + row * pitch);
      };
      add(sums.of(block, chunk), row_pitch());
      if (conv_.has_bias() && chunk == 0) add(sums.of_bias(block), tile_side);
      finish(ports, {task, block, chunk, {row, row + summed_rows}}, sums);
    });
  }

  void finish(std::span<void* const> ports, Piece piece, const Sums& sums) const {
    const Range all = layer_.columns_of(piece.group);
    const int64_t first = all.begin + piece.block * block_side;
    const Range filters{first + piece.rows.begin, std::min(first + piece.rows.end, all.end)};
    if (length(filters) <= 0) return;
    for (int64_t filter = filters.begin;
         conv_.has_bias() && piece.chunk == 0 && filter < filters.end; ++filter) {
      put(conv_.bias().type, ports[bias_port], filter * conv_.bias().strides[0],
          sums.of_bias(piece.block)[(filter - first) * tile_side]);
    }

    const float* const from = sums.of(piece.block, piece.chunk) + piece.rows.begin * row_pitch();
    const int64_t terms =
        std::min(block_side, length(layer_.channels_of(piece.group)) * layer_.source.folded -
                                 piece.chunk * block_side);
    const bool has_fillers = conv_.window_taps() > 1 || conv_.has_padding();
    if (conv_.accumulates() || layer_.source.folded > 1 || !weights_.tap_step ||
        (has_fillers && moves_.has_nan(from, block_side, length(filters) * taps_, terms)))
      return finish_singly(ports, filters, piece.chunk, terms, from, has_fillers);

    const DType type = conv_.weights().type;
    const auto to = [&](int64_t filter, int64_t tap) {
      return static_cast<std::byte*>(ports[weights_port]) + weights_.column_offset(filter) +
             weights_.term_offset(tap, piece.chunk * block_side);
    };
    if (layer_.merged == 1 && (taps_ == 1 || weights_.depth_step == size_of(type))) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        store(moves_, instructions_, from + tap * block_side, type, to(filters.begin, tap),
              {length(filters), 4 * row_pitch(), weights_.column_step},
              {terms, 4, weights_.depth_step});
      }
      return;
    }
    for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
      const Range own = terms_of(filter, terms);
      store(moves_, instructions_, from + (filter - filters.begin) * row_pitch() + own.begin, type,
            to(filter, 0), {taps_, 4 * block_side, *weights_.tap_step},
            {length(own), 4, weights_.depth_step});
    }
  }

  /// Those of a chunk's that are in the filter's own group.
  [[nodiscard]] Range terms_of(int64_t filter, int64_t terms) const {
    if (layer_.merged == 1) return {0, terms};
    const int64_t first = filter / layer_.columns % layer_.merged * layer_.depth;
    return {first, first + layer_.depth};
  }

  /// A NaN may come from a zero that stands for padding, or for the halo's dy.
  void finish_singly(std::span<void* const> ports, Range filters, int64_t chunk, int64_t terms,
                     const float* from, bool has_fillers) const {
    const DType type = conv_.weights().type;
    for (int64_t filter = filters.begin; filter < filters.end; ++filter, from += row_pitch()) {
      const Range own = terms_of(filter, terms);
      const int64_t offset = weights_.column_offset(filter);
      for (int64_t term = own.begin; term < own.end; ++term) {
        const int64_t past = (chunk * block_side + term) / layer_.depth;
        const int64_t channel = (chunk * block_side + term) % layer_.depth;
        for (int64_t i = 0; const Layer::Tap& tap : layer_.taps) {
          const int64_t number = tap.number + past * layer_.folded_tap_step;
          float sum = from[i++ * block_side + term];
          if (has_fillers && std::isnan(sum)) {
            sum = sum_by_formula(conv_, ports, filter,
                                 filter / layer_.columns * layer_.depth + channel, number);
          }
          put(type,
              static_cast<std::byte*>(ports[weights_port]) + offset +
                  weights_.term_offset(number, channel),
              0, sum);
        }
      }
    }
  }

  void put(DType type, void* data, int64_t offset, float sum) const {
    if (conv_.accumulates()) sum += static_cast<float>(impl::load(type, data, offset));
    impl::store(type, data, offset, sum);
  }

  /// A tile of B, by which the bias gradient is one more product.
  alignas(line_bytes) static constexpr auto ones = [] {
    std::array<std::uint16_t, tile_bytes / 2> all{};
    all.fill(0x3F80);
    return all;
  }();

  const Convolution& conv_;
  const Threads& threads_;
  Instructions instructions_;
  const Moves& moves_;
  Layer layer_;
  Weights weights_;
  Cut cut_;
  Boxes boxes_;
  int64_t taps_;
  int64_t most_half_;  ///< In lines, as is the next.
  int64_t reach_;      ///< Of the furthest tap.
  int64_t b_gap_;
  int64_t dy_lines_;
  std::vector<std::int32_t> steps_;  ///< A's offsets.

  ScratchLayout scratch_;
  ScratchLayout::Part<float> sums_;
  ScratchLayout::Part<std::byte> copy_, a_, b_, passing_;
};

}  // namespace

Candidate wgrad(const Problem& problem, const Instructions& instructions) {
  const auto kernel = std::make_shared<const WeightKernel>(problem, instructions);
  Candidate candidate = kernel->candidate();
  candidate.build = [kernel](auto) -> Executable {
    return [kernel](const RunArguments& run) { (*kernel)(run); };
  };
  return candidate;
}

}  // namespace sailfin::impl::cpu::matrix
