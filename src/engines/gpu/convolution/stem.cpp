// An image of a few channels fills little of a 128-byte line, so it is folded first.
//
// For fprop and wgrad, a folded pixel holds one stride of rows, and a whole row of the window is
// then one run of memory: the kernels read it as the channels of overlapping pixels. Dgrad is an
// fprop from dy whose filters are all positions within one stride, unfolded afterwards.
#include <algorithm>
#include <numeric>

#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/gemm.hpp"
#include "engines/gpu/kernels/convolution/hopper/arguments.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t most_channels = 7;
constexpr int64_t most_folded_elements = 64;

class Stem {
 public:
  Stem(Steps& steps, const ConvTask& task)
      : steps_{steps},
        task_{task},
        down_{task.axes[1]},
        across_{task.axes[2]},
        granule_{granule_of(task.type())},
        pitch_{round_up(task.group_channels,
                        granule_ / std::gcd(granule_, down_.stride * across_.stride))},
        row_taps_{ceil_div(down_.window, down_.stride)} {}

  [[nodiscard]] int64_t block_elements() const { return down_.stride * across_.stride * pitch_; }

  Refusal add_fprop_or_wgrad(std::string_view variant) {
    const int64_t pixel = down_.stride * pitch_;
    // TMA is slow to fill the rest of a line with zeros, so the window is widened.
    int64_t window_columns = round_up(across_.window, granule_ / std::gcd(granule_, pixel));
    const int64_t needed = window_columns * pixel;
    const int64_t line = sf::line_bytes / size_of(task_.type());
    const int64_t filled =
        needed <= line / 2 && task_.is(ConvDirection::fprop) ? line / 2 : round_up(needed, line);
    if (task_.units == Units::hopper && filled % pixel == 0) window_columns = filled / pixel;
    const int64_t columns =
        round_up((across_.output - 1) * across_.stride + window_columns, across_.stride);
    const int64_t rows = down_.output + row_taps_ - 1;
    const Operand folded = steps_.allocate(
        task_.type(), {task_.batch(), pixel, task_.axes[0].input, rows, columns}, pixel);
    add_fold(folded, false);

    ConvTask inner = task_;
    inner.group_channels = window_columns * pixel;
    inner.meets_fillers |= window_columns > across_.window || down_.window % down_.stride != 0;
    inner.x = folded;
    inner.x.extents[1] = inner.group_channels;
    inner.x.extents[4] = across_.output;
    inner.x.strides[4] *= across_.stride;
    inner.axes[1] = {.input = rows, .output = down_.output, .window = row_taps_};
    inner.axes[2] = {.input = across_.output, .output = across_.output};

    Remap weights{task_.unflipped_weights()};
    weights.then_axis(1, pitch_).then_axis(3, down_.stride).then_axis(4, window_columns);
    weights.then(row_taps_, {0, 0, 0, down_.stride})
        .then_axis(2, task_.axes[0].window)
        .then_axis(0, task_.group_filters);
    if (task_.is(ConvDirection::fprop)) {
      use_packed_weights(inner, add_gather(steps_, weights));
      return add_fprop_dgrad_gemm(steps_, inner, variant);
    }
    inner.y = readable(steps_, task_, inner.y);
    Partials partials{};
    const Refusal refusal = add_wgrad_gemm(steps_, inner, variant, partials);
    if (refusal.empty()) add_scatter(steps_, weights, partials, task_.accumulate);
    return refusal;
  }

  Refusal add_dgrad(std::string_view variant) {
    if (task_.spatial_rank > 2 || task_.bias || task_.accumulate) {
      return "its dgrad has no third axis, bias or accumulation";
    }
    const int64_t column_taps = ceil_div(across_.window, across_.stride);
    const auto folded_axis = [](const WindowAxis& axis, int64_t taps) {
      return WindowAxis{.input = axis.output,
                        .output = ceil_div(axis.input + axis.pad_before, axis.stride),
                        .window = taps,
                        .pad_before = taps - 1};
    };
    ConvTask inner = task_;
    inner.direction = ConvDirection::fprop;
    inner.axes[1] = folded_axis(down_, row_taps_);
    inner.axes[2] = folded_axis(across_, column_taps);
    inner.group_channels = task_.group_filters;
    inner.group_filters = block_elements();
    inner.x = readable(steps_, task_, task_.y);
    inner.y = steps_.allocate(
        task_.type(),
        {task_.batch(), block_elements(), 1, inner.axes[1].output, inner.axes[2].output},
        block_elements());

    const int64_t filters = round_up(task_.group_filters, granule_);
    Remap weights{task_.unflipped_weights()};
    weights.origin = {0, 0, 0, (row_taps_ - 1) * down_.stride, (column_taps - 1) * across_.stride};
    weights.then_axis(0, filters)
        .then(column_taps, {0, 0, 0, 0, -across_.stride})
        .then(row_taps_, {0, 0, 0, -down_.stride});
    weights.then_axis(1, pitch_).then_axis(4, across_.stride).then_axis(3, down_.stride);
    use_packed_weights(inner, add_gather(steps_, weights));
    const Refusal refusal = add_fprop_dgrad_gemm(steps_, inner, variant);
    add_fold(inner.y, true);
    return refusal;
  }

 private:
  void add_fold(const Operand& folded, bool unfold) {
    sf::FoldArguments a{};
    std::ranges::copy(task_.x.strides, a.strides);
    a.height = static_cast<int>(down_.input);
    a.width = static_cast<int>(across_.input);
    a.pad_top = static_cast<int>(down_.pad_before);
    a.pad_left = static_cast<int>(across_.pad_before);
    a.columns = divider(folded.extents[4]);
    a.rows = divider(folded.extents[3]);
    a.slices = divider(folded.extents[2]);
    a.pixels = static_cast<int>(task_.batch() * folded.plane());
    steps_.cycles +=
        steps_.memory_cycles((task_.x.elements() + folded.elements()) * size_of(task_.type()));
    const std::string shape = text("{}, {}, {}, {}", kernel_type(task_.type()),
                                   task_.group_channels, pitch_, down_.stride);
    steps_.add(
        "convolution/stem.cu",
        unfold ? text("sf::unfold<{}, {}>", shape, across_.stride) : text("sf::fold<{}>", shape),
        launch_shape(ceil_div(a.pixels * (unfold ? across_.stride : 1), sf::conv_threads),
                     sf::conv_threads),
        a, {folded.address, task_.x.address});
    if (unfold) bind_formula(steps_, offsetof(sf::FoldArguments, formula));
  }

  Steps& steps_;
  const ConvTask& task_;
  const WindowAxis& down_;
  const WindowAxis& across_;
  int64_t granule_;
  int64_t pitch_;  ///< Channels, padded until one stride of pixels is a multiple of 16 bytes.
  int64_t row_taps_;
};

}  // namespace

Refusal add_stem(Steps& steps, ConvTask task, std::string_view variant) {
  if (task.groups != 1 || task.group_channels > most_channels) return "the input has many channels";
  if (const Refusal refusal = take_best_units(steps.gpu, task); !refusal.empty()) return refusal;
  if (!task.small || task.axes[1].dilation > 1 || task.axes[2].dilation > 1) {
    return "the window is dilated, or the tensors need 64-bit offsets";
  }
  Stem stem{steps, task};
  if (stem.block_elements() > most_folded_elements)
    return "one stride of pixels is more than a line";
  return task.is(ConvDirection::dgrad) ? stem.add_dgrad(variant) : stem.add_fprop_or_wgrad(variant);
}

}  // namespace sailfin::impl::gpu
