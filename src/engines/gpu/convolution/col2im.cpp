// Fprop or dgrad as a GEMM over channels alone, and a sum of overlapping windows. A row of the GEMM
// is one tap of one result channel, so a few channels fill its tiles, and no product meets padding.
// Its columns are the source's pixels, so that the sum reads planes. Images go a few at a time.
#include <algorithm>
#include <utility>

#include "engines/gpu/convolution/gemm.hpp"
#include "engines/gpu/kernels/convolution/hopper/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t most_result_channels = 32;
constexpr int64_t most_turns = 64;

Operand images_of(Operand tensor, int64_t first, int64_t count) {
  const int64_t step = tensor.strides[0] * size_of(tensor.type);
  const int64_t multiples = tensor.alignment | (count < tensor.extents[0] ? step : 0);
  tensor.address.offset += first * step;
  tensor.alignment = multiples & -multiples;
  tensor.extents[0] = count;
  return tensor;
}

class Col2im {
 public:
  Col2im(Steps& steps, const ConvTask& task)
      : steps_{steps},
        task_{task},
        is_dgrad_{task.is(ConvDirection::dgrad)},
        depth_{is_dgrad_ ? task.group_filters : task.group_channels},
        channels_{is_dgrad_ ? task.group_channels : task.group_filters},
        rows_{task.taps() * channels_},
        pitch_{round_up(depth_, depth_multiple())} {}

  Refusal add(std::string_view variant) {
    const bool has_phases =
        std::ranges::max(task_.axes, {}, &WindowAxis::stride).stride <= sf::most_phases;
    if (channels_ > most_result_channels && (!is_dgrad_ || has_phases))
      return "the result has many channels";
    const double image_bytes = static_cast<double>(task_.groups * task_.source().plane()) *
                               static_cast<double>(rows_ * size_of(sum_type(task_.type())));
    const double fitting = std::max(most_partial_bytes / image_bytes, 1.0);
    const int64_t turns = ceil_div(task_.batch(), static_cast<int64_t>(fitting));
    if (turns > most_turns || image_bytes >= 1 << 30) return "its products are too many";

    if (steps_.cannot_win(steps_.memory_cycles(task_.batch()) * image_bytes * 1.5)) return too_slow;

    const Address weights = pack_weights();
    const int64_t kept = steps_.recipe.workspace_bytes;
    int64_t needed = kept;
    const int64_t images = ceil_div(task_.batch(), turns);
    for (int64_t first = 0; first < task_.batch(); first += images) {
      ConvTask part = task_;
      for (Operand* tensor : {&part.x, &part.y})
        *tensor = images_of(*tensor, first, std::min(images, task_.batch() - first));
      steps_.recipe.workspace_bytes = kept;
      steps_.variants.clear();
      if (const Refusal refusal = multiply(part.source(), weights, variant); !refusal.empty())
        return refusal;
      add_up(part);
      needed = std::max(needed, steps_.recipe.workspace_bytes);
    }
    steps_.recipe.workspace_bytes = needed;
    return {};
  }

 private:
  /// TMA reads on into the next group, to the end of a line or of its first quarters.
  [[nodiscard]] int64_t depth_multiple() const {
    const int64_t line = sf::line_bytes / size_of(task_.type());
    return task_.groups == 1 ? granule_of(task_.type()) : depth_ > line ? line : line / 4;
  }

  /// [tap][result channel][group][depth]
  [[nodiscard]] Remap packed_weights() const {
    Remap remap{task_.unflipped_weights()};
    remap.filled = depth_;
    remap.then_axis(is_dgrad_ ? 0 : 1, pitch_).then(task_.groups, {task_.group_filters});
    return remap.then_axis(is_dgrad_ ? 1 : 0, channels_).then_plane();
  }

  Address pack_weights() {
    const auto swapped = is_dgrad_ && task_.groups == 1 && !task_.flipped
                             ? add_filters_innermost(steps_, task_.weights)
                             : std::nullopt;
    if (!swapped) return add_gather(steps_, packed_weights());
    channel_rows_ = swapped->strides[0] / pitch_;
    tap_rows_ = swapped->flat_step().value_or(0) / pitch_;
    return swapped->address;
  }

  /// As the filters of a pointwise layer: [group][pixel][depth].
  Operand as_filters(const ConvTask& gemm, Operand source) {
    const int64_t pixels = source.extents[0] * source.plane();
    if (task_.groups > 1) {
      Remap remap{source};
      remap.filled = depth_;
      remap.then_axis(1, pitch_).then_plane().then_axis(0, source.extents[0]);
      return {add_gather(steps_, remap.then(task_.groups, {0, depth_})),
              source.type,
              {task_.groups * pixels, pitch_, 1, 1, 1},
              {pitch_, 1}};
    }
    const int64_t step = source.plane() == 1 ? source.strides[0] : source.flat_step().value_or(0);
    const bool is_flat =
        step > 0 && (source.extents[0] == 1 || source.strides[0] == step * source.plane());
    const Operand lines =
        is_flat ? readable(steps_, gemm, source) : add_interleaving(steps_, source);
    return {lines.address,
            source.type,
            {pixels, depth_, 1, 1, 1},
            {lines == source && is_flat ? step : pitch_, 1}};
  }

  /// Leaves [row][group][pixel] in Steps::sums.
  Refusal multiply(const Operand& source, Address weights, std::string_view variant) {
    const DType type = task_.type();
    const int64_t pixels = source.extents[0] * source.plane();
    group_step_ = round_up(pixels, granule_of(type));
    ConvTask gemm = task_;
    gemm.direction = ConvDirection::fprop;
    gemm.axes = {WindowAxis{}, WindowAxis{}, WindowAxis{.input = rows_, .output = rows_}};
    gemm.spatial_rank = 1;
    gemm.group_channels = pitch_;
    gemm.group_filters = pixels;
    gemm.x =
        Operand::interleaved(type, {1, task_.groups * pitch_, 1, 1, rows_}, task_.groups * pitch_);
    gemm.x.address = weights;
    gemm.y = Operand::interleaved(type, {1, task_.groups * group_step_, 1, 1, rows_},
                                  task_.groups * group_step_);
    gemm.weights = Operand::interleaved(type, {task_.groups * pixels, pitch_, 1, 1, 1}, pitch_);
    gemm.bias.reset();
    gemm.flipped = gemm.accumulate = false;
    gemm.keeps_sums = true;
    if (const Refusal refusal = take_best_units(steps_.gpu, gemm); !refusal.empty()) return refusal;
    gemm.weights = as_filters(gemm, source);
    // The GEMM's model leaves out its filters and the reading of its sums.
    steps_.cycles += steps_.memory_cycles(gemm.weights.elements() * size_of(type) +
                                          gemm.y.elements() * size_of(sum_type(type)));
    return add_fprop_dgrad_gemm(steps_, gemm, variant);
  }

  void add_up(ConvTask part) {
    const Partials& sums = steps_.sums;
    const int64_t row_step = task_.groups * group_step_;
    Operand& products = part.source();
    Five extents = products.extents;
    extents[1] = task_.groups * sums.copies;
    products = Operand::interleaved(sums.type, extents, 1);
    products.address = sums.address;
    products.strides[1] = rows_ * row_step;
    (is_dgrad_ ? part.group_filters : part.group_channels) = sums.copies;
    part.weights = Operand::interleaved(sums.type, part.weights.extents, tap_rows_ * row_step);
    part.weights.strides[is_dgrad_ ? 1 : 0] = channel_rows_ * row_step;
    part.weights.strides[is_dgrad_ ? 0 : 1] = 0;
    part.flipped = false;
    add_overlap_sums(steps_, part, group_step_);
  }

  Steps& steps_;
  ConvTask task_;
  bool is_dgrad_;
  int64_t depth_;     ///< Source channels in a group.
  int64_t channels_;  ///< Result channels in a group.
  int64_t rows_;
  int64_t pitch_;             ///< The depth, with its padding.
  int64_t channel_rows_ = 1;  ///< From one result channel's row to the next's, and one tap's.
  int64_t tap_rows_ = channels_;
  int64_t group_step_ = 0;
};

}  // namespace

Refusal add_col2im(Steps& steps, ConvTask task, std::string_view variant) {
  if (!task.small) return "the tensors need 64-bit offsets";
  return Col2im{steps, task}.add(variant);
}

}  // namespace sailfin::impl::gpu
