// Fprop and dgrad. A is a box of the source, and B the weights. Each thread packs those for itself
// and keeps them in its cache for its next box, so that a run wakes the threads once.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "core/half.hpp"
#include "engines/cpu/int8/epilogue.hpp"
#include "engines/cpu/matrix/cuts.hpp"
#include "engines/cpu/matrix/family.hpp"
#include "engines/cpu/matrix/staging.hpp"
#include "engines/cpu/matrix/weights.hpp"

namespace sailfin::impl::cpu::matrix {
namespace {

using enum Convolution::Port;

/// A strip is the sums of two blocks, side by side, which go to the result together.
constexpr int64_t strip_columns = int8::block_filters;
constexpr int64_t strip_sums = block_side * strip_columns;
static_assert(strip_columns == 2 * block_side);

/// Neighbouring results of a strip. Between such runs are the halo's lines, whose sums are junk.
struct Run {
  int64_t strip;  ///< Its first line in the box.
  int64_t row;    ///< In the strip.
  int64_t count;
  int64_t pixel;   ///< The first one's number,
  int64_t offset;  ///< and its bytes into the result.
};

float bf16_at(const std::byte* at) {
  BFloat value;
  std::memcpy(&value, at, sizeof value);
  return static_cast<float>(value);
}

class PixelKernel {
 public:
  PixelKernel(const Problem& problem, const Instructions& instructions)
      : conv_{problem.as<Convolution>()},
        threads_{*problem.device.threads},
        instructions_{instructions},
        moves_{moves()},
        layer_{conv_},
        weights_{conv_, layer_},
        cut_{pixel_cut(layer_, instructions, threads_.count())},
        boxes_{layer_, cut_.box},
        parts_{ceil_div(layer_.blocks(), cut_.blocks)},
        is_int8_{instructions.type == DType::i8},
        is_chained_{problem.is_chained()},
        has_passes_{cut_.chunks < layer_.chunks()},
        steps_(layer_.taps.size() * static_cast<std::size_t>(cut_.chunks)) {
    for (int64_t chunk = 0; chunk < cut_.chunks; ++chunk) {
      chunk_steps_.push_back(static_cast<std::int32_t>(chunk * line_bytes));
      for (int64_t i = 0; const Layer::Tap& tap : layer_.taps) {
        const int64_t line =
            chunk * boxes_.lines + tap.plane * boxes_.plane_lines + boxes_.line_of(tap.shift);
        *(steps_.begin() + step_of(layer_, i++, chunk, cut_.chunks)) =
            static_cast<std::int32_t>(line * line_bytes);
      }
    }
    const int64_t row_strips = ceil_div(cut_.box[3], block_side);
    most_strips_ =
        std::min(ceil_div(boxes_.span(cut_.box), block_side), boxes_.rows() * row_strips);
    const int64_t strips =
        has_passes_ ? std::ssize(layer_.phases) * ceil_div(cut_.blocks, 2) * most_strips_ : 1;
    held_ = scratch_.add<int64_t>(1);
    runs_ = scratch_.add<Run>(boxes_.rows() + most_strips_);
    starts_ = scratch_.add<float>(cut_.blocks * block_side);
    // A chain's store that transposes reads a whole vector of rows, even from the last one on.
    sums_ = scratch_.add<float>(strips * strip_sums + tile_side * strip_columns);
    box_ = scratch_.add<std::byte>(cut_.chunks * boxes_.lines * line_bytes);
    packed_ = scratch_.add<std::byte>(cut_.blocks * std::ssize(steps_) * step_bytes);
    passing_ = scratch_.add<std::byte>(
        std::max(weights_.scratch_bytes(), row_scratch_bytes(layer_.source, boxes_)));
    if (is_chained_ || is_int8_) epilogue_.emplace(problem, scratch_);
    if (is_int8_ && !conv_.weights().opaque) panels_.emplace(conv_.weights(), conv_.groups);
  }

  [[nodiscard]] Candidate candidate() const {
    const bool requantizes = epilogue_ && epilogue_->is_in_registers();
    return {.variant = text("{}{}", instructions_.name, requantizes ? ",requantize" : ""),
            .workspace_bytes =
                threads_.count() * scratch_.bytes() + line_bytes + (panels_ ? panels_->bytes() : 0),
            .microseconds = cut_.microseconds,
            .host_bytes = 8192 + steps_.size() * 4 + layer_.taps.size() * sizeof(Layer::Tap)};
  }

  void operator()(const RunArguments& run) const {
    std::byte* const all = ScratchLayout::aligned(run.workspace);
    const void* weights = run.ports[weights_port];
    if (panels_) {
      std::byte* const packed = all + threads_.count() * scratch_.bytes();
      int8::pack_weights(conv_.weights(), *panels_, weights, packed, threads_);
      weights = packed;
    }
    for (int worker = 0; worker < threads_.count(); ++worker)
      *held_(all + worker * scratch_.bytes()) = -1;
    threads_.for_each(tasks(), [&](int64_t task, int worker) {
      ThreadState saved;
      instructions_.enter(saved);
      Task{*this, run.ports, weights, all + worker * scratch_.bytes(), task}.run();
      instructions_.leave(saved);
    });
  }

 private:
  [[nodiscard]] int64_t tasks() const { return layer_.merged_groups() * parts_ * boxes_.count(); }

  class Task {
   public:
    Task(const PixelKernel& kernel, std::span<void* const> ports, const void* weights,
         std::byte* scratch, int64_t number)
        : k_{kernel},
          layer_{kernel.layer_},
          ports_{ports},
          weights_{static_cast<const std::byte*>(weights)},
          scratch_{scratch},
          part_{number / k_.boxes_.count()},
          group_{part_ / k_.parts_},
          region_{&layer_.source,
                  static_cast<const std::byte*>(
                      ports[k_.conv_.direction == ConvDirection::dgrad ? y_port : x_port]),
                  k_.boxes_[number % k_.boxes_.count()],
                  layer_.channels_of(group_),
                  {}} {
      const Range all = layer_.columns_of(group_);
      const int64_t first = part_ % k_.parts_ * k_.cut_.blocks;
      blocks_ = {first, std::min(first + k_.cut_.blocks, layer_.blocks())};
      columns_ = {all.begin + blocks_.begin * block_side,
                  std::min(all.begin + blocks_.end * block_side, all.end)};
    }

    void run() {
      const bool is_new = std::exchange(*k_.held_(scratch_), part_) != part_;
      if (is_new) read_starts();
      for (int64_t chunk = 0; chunk < layer_.chunks(); chunk += k_.cut_.chunks) {
        region_.chunks = {chunk, std::min(chunk + k_.cut_.chunks, layer_.chunks())};
        if (is_new || k_.has_passes_) {
          k_.weights_.pack(k_.moves_, weights_, {group_, blocks_, region_.chunks, k_.cut_.chunks},
                           k_.packed_(scratch_), k_.passing_(scratch_));
        }
        fetch();
        sums_ = k_.sums_(scratch_);
        for (const Layer::Phase& phase : layer_.phases)
          run_phase(phase, region_.chunks.end == layer_.chunks());
      }
    }

   private:
    /// What each column's sums start from: its bias, or what takes the zero point away.
    void read_starts() const {
      if (!has_starts()) return;
      float* const starts = k_.starts_(scratch_);
      std::fill_n(starts, length(blocks_) * block_side, 0.0F);
      for (int64_t column = columns_.begin; column < columns_.end; ++column) {
        float& start = starts[column - columns_.begin];
        if (k_.is_int8_) {
          std::int32_t total = 0;
          std::memcpy(&total, weights_ + k_.weights_.total_offset(column), sizeof total);
          total *= -layer_.source.coding.zero;
          std::memcpy(&start, &total, sizeof start);
        } else {
          start = static_cast<float>(
              static_cast<const BFloat*>(ports_[bias_port])[column * k_.conv_.bias().strides[0]]);
        }
      }
    }

    [[nodiscard]] bool has_starts() const {
      return k_.conv_.has_bias() || layer_.source.coding.zero != 0;
    }

    void fetch() {
      // A tile loads slowly from lines that straddle the cache's, or that crowd its sets.
      const auto own = layer_.taps.size() == 1 ? in_place(region_) : std::nullopt;
      if (own && reinterpret_cast<std::uintptr_t>(own->data) % line_bytes == 0 &&
          own->pitch % line_bytes == 0 && own->pitch % 2048 != 0) {
        a_ = *own;
        steps_ = k_.chunk_steps_;
        return;
      }
      std::byte* const box = k_.box_(scratch_);
      stage(k_.moves_, region_, k_.boxes_, k_.boxes_.lines,
            {box, line_bytes, k_.boxes_.lines * line_bytes}, k_.passing_(scratch_));
      a_ = {box};
      steps_ = k_.steps_;
    }

    /// A strip starts at the first result that no earlier one has.
    [[nodiscard]] std::span<const Run> list_runs(const Layer::Phase& phase) const {
      const Box& box = region_.box;
      Four size{};
      Four pixel_steps{};
      Four steps{};
      Run corner{-block_side, 0, 0, 0, 0};
      for (std::size_t i = 0; i < size.size(); ++i) {
        const Image::Axis& axis = layer_.result.axes[i];
        const int64_t spread = layer_.spreads[i];
        const int64_t position = box.begin[i] * spread + phase.offset[i];
        size[i] = std::min(box.size[i], ceil_div(axis.extent - position, spread));
        pixel_steps[i] = spread * layer_.pixel_steps[i];
        steps[i] = spread * axis.step;
        corner.pixel += position * layer_.pixel_steps[i];
        corner.offset += position * axis.step;
      }
      Run* const runs = k_.runs_(scratch_);
      Run* end = runs;
      const auto add_row = [&](Four place) {
        const auto distance = [&](const Four& by) {
          return place[0] * by[0] + place[1] * by[1] + place[2] * by[2] + place[3] * by[3];
        };
        while (place[3] < size[3]) {
          const int64_t line = distance(k_.boxes_.pitches);
          if (line >= corner.strip + block_side) corner.strip = line;
          const int64_t row = line - corner.strip;
          const int64_t count = std::min(size[3] - place[3], block_side - row);
          *end++ = {corner.strip, row, count, corner.pixel + distance(pixel_steps),
                    corner.offset + distance(steps)};
          place[3] += count;
        }
      };
      for (int64_t d = 0; d < size[0]; ++d) {
        for (int64_t h = 0; h < size[1]; ++h) {
          for (int64_t n = 0; n < size[2]; ++n) add_row({d, h, n, 0});
        }
      }
      return {runs, end};
    }

    /// The runs of the first strip.
    static std::span<const Run> strip_of(std::span<const Run> runs) {
      return {runs.begin(), std::ranges::find_if(
                                runs, [&](const Run& run) { return run.strip != runs[0].strip; })};
    }

    void run_phase(const Layer::Phase& phase, bool is_last) {
      const std::span<const Run> runs = list_runs(phase);
      for (int64_t first = columns_.begin; first < columns_.end; first += strip_columns) {
        const Range columns{first, std::min(first + strip_columns, columns_.end)};
        std::optional<int8::Epilogue::Block> chain;
        if (is_last && k_.epilogue_) {
          const auto operands =
              ports_.subspan(k_.is_chained_ ? k_.conv_.ports().size() : std::size_t{y_port});
          chain.emplace(*k_.epilogue_, int8::Memory{{}, {}, operands, scratch_}, columns);
        }
        for (std::span rest = runs; !rest.empty();) {
          const std::span<const Run> strip = strip_of(rest);
          rest = rest.subspan(strip.size());
          if (is_last && !chain && layer_.result.is_planar() && !rest.empty())
            prefetch_planes(strip_of(rest).back(), columns);
          const int64_t rows = strip.back().row + strip.back().count;
          for (int64_t column = first; column < columns.end; column += block_side)
            multiply(phase, strip[0].strip, rows, {column, columns.end}, sums_ + (column - first));
          if (is_last && k_.is_int8_) k_.moves_.to_floats(sums_, rows * strip_columns);
          if (is_last) finish(strip, columns, chain);
          if (k_.has_passes_) sums_ += strip_sums;
        }
      }
    }

    void multiply(const Layer::Phase& phase, int64_t line, int64_t rows, Range columns,
                  float* sums) {
      const int64_t own = columns.begin - columns_.begin;
      const int64_t step = phase.taps.begin * k_.cut_.chunks;
      const auto steps = static_cast<std::size_t>(length(phase.taps) * length(region_.chunks));
      const bool resumes = region_.chunks.begin > 0;
      const float* const starts = has_starts() ? k_.starts_(scratch_) + own : nullptr;
      const Product product{.rows = rows,
                            .columns = std::min(length(columns), block_side),
                            .a = a_.at(line),
                            .a_pitch = a_.pitch,
                            .a_offsets = {steps_.begin() + step, steps},
                            .b = k_.packed_(scratch_) +
                                 (own / block_side * std::ssize(k_.steps_) + step) * step_bytes,
                            .b_step = step_bytes,
                            .b_gap = tile_bytes,
                            .starts = resumes ? sums : starts,
                            .starts_pitch = resumes ? 4 * strip_columns : 0,
                            .sums = sums,
                            .sums_pitch = 4 * strip_columns};
      k_.instructions_.multiply(product);
      if (layer_.merged > 1 && !k_.is_int8_ &&
          k_.moves_.has_nan(sums, strip_columns, rows, product.columns))
        repair(product);
    }

    /// Works each NaN out again, without the zeros that stand for other groups' weights.
    void repair(const Product& p) const {
      for (int64_t i = 0; i < p.rows * p.columns; ++i) {
        const int64_t row = i / p.columns;
        const int64_t column = i % p.columns;
        float& sum = static_cast<float*>(p.sums)[row * strip_columns + column];
        if (!std::isnan(sum)) continue;
        sum = p.starts != nullptr ? static_cast<const float*>(p.starts)[column] : 0;
        const std::byte* b = p.b + column / tile_side * p.b_gap + column % tile_side * 4;
        const int64_t first = column / layer_.columns * layer_.depth;
        for (const int64_t offset : p.a_offsets) {
          for (int64_t term = first; term < first + layer_.depth && !std::isnan(sum); ++term) {
            sum += bf16_at(p.a + offset + row * p.a_pitch + 2 * term) *
                   bf16_at(b + term / 2 * line_bytes + term % 2 * 2);
          }
          b += p.b_step;
        }
      }
    }

    [[nodiscard]] std::byte* result_of(const Run& run, int64_t column) const {
      return static_cast<std::byte*>(ports_[k_.conv_.result_port()]) + run.offset +
             column * layer_.result.channel_step;
    }
    [[nodiscard]] int64_t result_step() const {
      return layer_.spreads[3] * layer_.result.axes[3].step;
    }

    /// The planes are more streams than the processor follows.
    void prefetch_planes(const Run& run, Range columns) const {
      const std::byte* const last = result_of(run, columns.begin) + (run.count - 1) * result_step();
      for (int64_t i = 0; i < length(columns); ++i)
        __builtin_prefetch(last + i * layer_.result.channel_step, 0, 2);
    }

    void finish(std::span<const Run> strip, Range columns,
                std::optional<int8::Epilogue::Block>& chain) const {
      for (const Run& run : strip) {
        float* const sums = sums_ + run.row * strip_columns;
        if (chain) {
          const int64_t step = layer_.spreads[3];
          chain->finish({run.pixel, run.pixel + run.count * step}, sums, step);
        } else {
          store(k_.moves_, k_.instructions_, sums, DType::bf16, result_of(run, columns.begin),
                {run.count, 4 * strip_columns, result_step()},
                {length(columns), 4, layer_.result.channel_step});
        }
      }
    }

    const PixelKernel& k_;
    const Layer& layer_;
    std::span<void* const> ports_;
    const std::byte* weights_;
    std::byte* scratch_;
    int64_t part_;  ///< Of the weights, counted through all groups.
    int64_t group_;
    Region region_;
    Range blocks_;
    Range columns_;
    Lines<const std::byte> a_{};
    std::span<const std::int32_t> steps_;
    float* sums_ = nullptr;  ///< The strip's.
  };

  const Convolution& conv_;
  const Threads& threads_;
  Instructions instructions_;
  const Moves& moves_;
  Layer layer_;
  Weights weights_;
  Cut cut_;
  Boxes boxes_;
  int64_t parts_;  ///< Of a merged group's blocks.
  bool is_int8_;
  bool is_chained_;
  /// Whether a box's chunks come a few at a time. All of its sums then wait in the scratch.
  bool has_passes_;
  int64_t most_strips_;
  std::vector<std::int32_t> steps_;        ///< A's offsets in a copy of a box,
  std::vector<std::int32_t> chunk_steps_;  ///< and in the source itself.
  std::optional<int8::Epilogue> epilogue_;
  std::optional<Int8Panels> panels_;  ///< If each run has to make them.

  ScratchLayout scratch_;
  ScratchLayout::Part<int64_t> held_;  ///< The part of the weights that the worker packed last.
  ScratchLayout::Part<Run> runs_;
  ScratchLayout::Part<float> starts_, sums_;
  ScratchLayout::Part<std::byte> box_, packed_, passing_;
};

}  // namespace

Candidate fprop_or_dgrad(const Problem& problem, const Instructions& instructions) {
  const auto kernel = std::make_shared<const PixelKernel>(problem, instructions);
  Candidate candidate = kernel->candidate();
  candidate.build = [kernel](auto) -> Executable {
    return [kernel](const RunArguments& run) { (*kernel)(run); };
  };
  return candidate;
}

}  // namespace sailfin::impl::cpu::matrix
