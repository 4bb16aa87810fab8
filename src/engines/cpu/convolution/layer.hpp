// A convolution as the CPU's kernels see it: each result pixel has columns, and sums over taps and
// the depth of the source pixels that they meet. Wgrad sees its fprop, with dy as the result.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "engines/cpu/scratch.hpp"
#include "ops/convolution.hpp"

namespace sailfin::impl::cpu {

/// For the axes N, D, H and W.
using Four = std::array<int64_t, 4>;

struct Box {
  Four begin{};
  Four size{};

  [[nodiscard]] int64_t pixels() const { return size[0] * size[1] * size[2] * size[3]; }
};

/// Cuts some extents into boxes of at most about `most_pixels`, with rows as long as they can be.
class Boxes {
 public:
  Boxes() = default;
  Boxes(const Four& extents, int64_t most_pixels, const Four& multiples = {1, 1, 1, 1});

  [[nodiscard]] int64_t count() const { return counts_[0] * counts_[1] * counts_[2] * counts_[3]; }
  [[nodiscard]] Box largest() const { return {{}, size_}; }
  [[nodiscard]] Box operator[](int64_t number) const;

 private:
  Four extents_{};
  Four size_{};
  Four counts_{};
};

/// Steps are in elements.
struct Image {
  explicit Image(const Tensor& tensor);

  /// Whether a kernel can use its memory as it would a buffer of that type.
  [[nodiscard]] bool is_buffer_of(DType wide) const { return type == wide && channel_step == 1; }
  /// Of a tensor that is packed channels-last: how many elements follow a box's last pixel.
  [[nodiscard]] int64_t elements_after(const Box& box) const;
  /// With all pixels of an image in one row, if they are evenly spaced.
  [[nodiscard]] std::optional<Image> flattened() const;

  struct Runs {
    Four size;
    int64_t step;  ///< Along the last axis.
  };
  /// A box of that size, with rows that follow one another as one.
  [[nodiscard]] Runs joined(Four size) const;

  DType type;
  Four extents{1, 1, 1, 1};
  Four steps{};
  int64_t channels;
  int64_t channel_step;
};

/// Weights as [group][column][depth][tap]. Steps are in elements.
struct Filter {
  Filter(const Tensor& weights, bool backward, int64_t group_count);

  [[nodiscard]] int64_t tap_offset(int64_t tap) const {
    if (tap_step) return tap * *tap_step;
    return tap % window[2] * window_steps[2] + tap / window[2] % window[1] * window_steps[1] +
           tap / window[2] / window[1] * window_steps[0];
  }
  [[nodiscard]] int64_t offset(int64_t group, int64_t column, int64_t at_depth) const {
    return group * group_step + column * column_step + at_depth * depth_step;
  }

  DType type;
  int64_t groups;
  int64_t columns;
  int64_t depth;
  int64_t taps = 1;
  int64_t group_step;
  int64_t column_step;
  int64_t depth_step;
  std::array<int64_t, 3> window{1, 1, 1};
  std::array<int64_t, 3> window_steps{};
  std::optional<int64_t> tap_step;  ///< If it is the same throughout.
};

enum class Path : std::uint8_t {
  dense,
  pointwise,
  stem,           ///< Few channels: a whole row of the window counts as one tap's depth.
  narrow_groups,  ///< Several count as one that fills a vector, with block-diagonal weights.
  few_columns,    ///< Neighbouring pixels of a row count as one that fills a vector.
  /// One group, where each column meets only its own channel. With a depth above 1, it meets that
  /// many neighbours: see `has_small_groups`.
  depthwise,
};

/// Of a depthwise tile that slides. Its sums, and the weights of as many taps, fit 16 registers.
inline constexpr int sliding_pixels = 7;

struct Layer {
  /// `lanes` is how many columns a vector has.
  Layer(const Convolution& convolution, int64_t lanes);

  [[nodiscard]] std::string_view path_name() const;

  /// Groups with as many columns as depth, a power of two, lie side by side in a vector's lanes.
  [[nodiscard]] bool has_small_groups() const { return path == Path::depthwise && depth > 1; }

  /// Whether it is depthwise, with windows that share most of their sources along a row.
  [[nodiscard]] bool slides() const;

  /// Whether some pixels of x lie between the windows.
  [[nodiscard]] bool skips_pixels() const;

  /// Whether windows along an axis of Four run from the source to the result.
  [[nodiscard]] bool spreads(std::size_t axis) const {
    return backward && axis > 0 && (axis < 3 || path != Path::few_columns);
  }

  /// What a box of the result reads. Only a stem's includes any padding, and only along its rows.
  [[nodiscard]] Box source_of(const Box& box) const;
  [[nodiscard]] Box without_padding(Box read) const;
  /// At least the pixels that any box of this size reads.
  [[nodiscard]] int64_t most_source_pixels(const Box& box) const;

  /// The source's channels that those of a buffer come from.
  [[nodiscard]] Range unrepeated(Range channels) const {
    return {channels.begin / multiplier, ceil_div(channels.end, multiplier)};
  }

  /// The last of the merged groups may be short.
  [[nodiscard]] int64_t columns_in(int64_t group) const {
    return std::min(columns, result.channels - group * columns);
  }
  [[nodiscard]] int64_t depth_in(int64_t group) const {
    return path == Path::narrow_groups ? std::min(depth, source.channels - group * depth) : depth;
  }

  /// One tap's weights for one column: zeros, but for some of the depth.
  struct Strand {
    Range depth;
    int64_t offset = 0;  ///< In the filter, of the first of those.
  };
  /// For the groups, columns and taps below, with narrow groups or few columns.
  [[nodiscard]] Strand strand(int64_t group, int64_t column, int64_t tap) const;

  bool backward;
  bool flipped;
  Image source;
  Image result;
  Filter filter;
  std::array<WindowAxis, max_convolution_axes> axes;
  Path path = Path::dense;
  // As the path counts them.
  int64_t groups;
  int64_t columns;
  int64_t depth;
  int64_t taps;
  /// With few columns: the result's pixels in one of `result`, and how they were before that.
  int64_t folded = 1;
  Image unfolded = result;
  WindowAxis unfolded_row = axes[2];
  /// In a depthwise wgrad: so many neighbouring columns meet one channel, which a buffer repeats.
  int64_t multiplier = 1;

 private:
  void fold_row(int64_t pixels);
};

}  // namespace sailfin::impl::cpu
