// Max backward. A task owns a box of dx, and adds to it, in row-major order, the gradient of each
// output whose winner lies there. No element has two writers, and the work does not grow with the
// window.
#include <algorithm>
#include <cstring>
#include <limits>

#include "core/half.hpp"
#include "engines/cpu/pooling/families.hpp"
#include "engines/cpu/pooling/volume.hpp"

namespace sailfin::impl::cpu {
namespace {

/// 16-bit gradients are summed in f32, in a box of at most this many.
constexpr int64_t staged_sums = 24576;

struct Shape {
  Volume volume;
  int64_t pixel_step = 1;  ///< Among the sums: dx's own, or those of a packed box.
  bool staged = false;
  std::array<int64_t, volume_rank> steps{};  ///< Of positions in a plane.
};

// What an index adds to the position of its window's origin, in steps among the sums.

class TapTable {
 public:
  using Index = std::uint8_t;
  static constexpr bool from_origin = true;

  explicit TapTable(const Shape& shape) {
    offsets_.fill(std::numeric_limits<int64_t>::min() / 2);
    const auto& [deep, down, across] = shape.volume.axes;
    std::size_t tap = 0;
    for (int64_t d = 0; d < deep.window; ++d) {
      for (int64_t h = 0; h < down.window; ++h) {
        for (int64_t w = 0; w < across.window; ++w) {
          offsets_[tap++] =
              shape.pixel_step * (d * deep.dilation * shape.steps[0] +
                                  h * down.dilation * shape.steps[1] + w * across.dilation);
        }
      }
    }
  }
  std::uint64_t operator()(Index tap) const { return static_cast<std::uint64_t>(offsets_[tap]); }

 private:
  std::array<int64_t, 256> offsets_{};
};

class TapDigits {
 public:
  using Index = std::int32_t;
  static constexpr bool from_origin = true;

  explicit TapDigits(const Shape& shape) : shape_{shape} {}
  std::uint64_t operator()(int64_t tap) const {
    int64_t offset = 0;
    for (std::size_t i = volume_rank; i-- > 0;) {
      const WindowAxis& axis = shape_.volume.axes[i];
      offset += tap % axis.window * axis.dilation * shape_.steps[i];
      tap /= axis.window;
    }
    return static_cast<std::uint64_t>(offset * shape_.pixel_step);
  }

 private:
  Shape shape_;
};

class Positions {
 public:
  using Index = int64_t;
  static constexpr bool from_origin = false;

  explicit Positions(const Shape& shape) : step_{static_cast<std::uint64_t>(shape.pixel_step)} {}
  std::uint64_t operator()(Index index) const { return static_cast<std::uint64_t>(index) * step_; }

 private:
  std::uint64_t step_;
};

template <class T, class Decoder>
class Scatter {
  using Sum = std::conditional_t<std::is_class_v<T>, float, T>;
  using Index = typename Decoder::Index;

 public:
  Scatter(const Shape& shape, const Decoder& decode, const RunArguments& run, const Box& box)
      : shape_{shape}, volume_{shape.volume}, decode_{decode}, run_{run}, box_{box} {
    for (std::size_t i = 0; i < volume_rank; ++i) {
      const Range range = box[slice_axis + i];
      const WindowAxis& axis = volume_.axes[i];
      outputs_[i] = {axis.outputs_over(range.begin).begin, axis.outputs_over(range.end - 1).end};
      begin_ += range.begin * shape.steps[i];
      positions_ *= length(range);
    }
  }

  void run() const {
    const Range all = box_[lane_axis];
    const int64_t together = volume_.interleaved ? length(all) : 1;
    const View& view = volume_.views[Pooling::dx];
    for (int64_t lane = all.begin; lane < all.end; lane += together) {
      T* const dx = at<T>(Pooling::dx, lane) + begin_ * view.pixel_step;
      if constexpr (std::is_class_v<T>) {
        float sums[staged_sums];
        add_up({lane, lane + together}, sums);
        round(sums, together, dx);
      } else {
        add_up({lane, lane + together}, dx);
      }
    }
  }

 private:
  /// Outputs that are a fixed step apart in every tensor: lanes of a pixel, or pixels of a lane.
  struct Line {
    int64_t count;
    int64_t dy_step;
    int64_t index_step;
    int64_t origin_step;  ///< Of the position among the sums.
    int64_t sum_step;
  };

  template <class Element>
  [[nodiscard]] Element* at(Pooling::Port port, int64_t lane) const {
    return static_cast<Element*>(run_.ports[port]) +
           volume_.views[port].offset(box_[image_axis].begin, lane);
  }

  void round(const float* sums, int64_t lanes, T* dx) const {
    const int64_t step = volume_.views[Pooling::dx].pixel_step;
    const int64_t run = lanes == step ? lanes * positions_ : lanes;
    for (int64_t pixel = 0; pixel < positions_; pixel += run / lanes) {
      for (int64_t i = 0; i < run; ++i) {
        dx[pixel * step + i] = T::narrow(sums[pixel * shape_.pixel_step + i]);
      }
    }
  }

  void clear(Sum* sums, int64_t lanes, Range positions) const {
    const int64_t step = shape_.pixel_step;
    if (lanes == step) {
      std::fill(sums + positions.begin * step, sums + positions.end * step, Sum{0});
      return;
    }
    for (int64_t i = positions.begin; i < positions.end; ++i) {
      std::fill_n(sums + i * step, lanes, Sum{0});
    }
  }

  /// With one output in a row, a line is a column.
  [[nodiscard]] bool goes_down() const {
    const auto& [deep, down, across] = volume_.axes;
    return !volume_.interleaved && !across.adaptive && !down.adaptive && across.output == 1;
  }

  [[nodiscard]] Line line_of(int64_t lanes) const {
    const View& dy = volume_.views[Pooling::dy];
    const View& indices = volume_.views[Pooling::indices];
    const WindowAxis& across = volume_.axis(pixel_axis);
    if (volume_.interleaved || across.adaptive) {
      return {lanes, dy.lane_step, indices.lane_step, -volume_.plane_index_step * shape_.pixel_step,
              1};
    }
    if (goes_down()) {
      return {length(outputs_[1]), dy.offset(0, 1, 0), indices.offset(0, 1, 0),
              Decoder::from_origin
                  ? volume_.axis(row_axis).stride * shape_.steps[1] * shape_.pixel_step
                  : 0,
              0};
    }
    return {length(outputs_[2]), dy.pixel_step, indices.pixel_step,
            Decoder::from_origin ? across.stride * shape_.pixel_step : 0, 0};
  }

  void add_up(Range lanes, Sum* sums) const {
    const auto& [deep, down, across] = volume_.axes;
    const Line line = line_of(length(lanes));
    const int64_t rows_each = goes_down() ? line.count : 1;
    const int64_t pixels_each = line.sum_step == 0 ? line.count : 1;
    const T* const dy = at<const T>(Pooling::dy, lanes.begin);
    const Index* const indices = at<const Index>(Pooling::indices, lanes.begin);
    const int64_t plane = box_[image_axis].begin * volume_.lanes + lanes.begin;
    // Rows are cleared only just ahead of their first use, which keeps them in the cache.
    const auto clear_rows = [&](Range slices, Range rows) {
      for (int64_t slice = slices.begin; slice < slices.end && length(rows) > 0; ++slice) {
        const auto position = [&](int64_t row) {
          return std::clamp<int64_t>(slice * shape_.steps[0] + row * shape_.steps[1] - begin_, 0,
                                     positions_);
        };
        clear(sums, length(lanes), {position(rows.begin), position(rows.end)});
      }
    };
    Range fresh{0, box_[slice_axis].begin};
    for (int64_t slice = outputs_[0].begin; slice < outputs_[0].end; ++slice) {
      fresh = {fresh.end,
               std::clamp(deep.start(slice) + deep.span(), fresh.end, box_[slice_axis].end)};
      int64_t cleared = 0;
      for (int64_t row = outputs_[1].begin; row < outputs_[1].end; row += rows_each) {
        const int64_t corner =
            deep.start(slice) * shape_.steps[0] + down.start(row) * shape_.steps[1];
        const int64_t reached =
            std::clamp(down.start(row + rows_each - 1) + down.span(), cleared, down.input);
        clear_rows(fresh, {std::exchange(cleared, reached), reached});
        for (int64_t pixel = outputs_[2].begin; pixel < outputs_[2].end; pixel += pixels_each) {
          const int64_t origin = Decoder::from_origin ? corner + across.start(pixel)
                                                      : -plane * volume_.plane_index_step;
          add_line(line, dy + volume_.views[Pooling::dy].offset(slice, row, pixel),
                   indices + volume_.views[Pooling::indices].offset(slice, row, pixel),
                   (origin - begin_) * shape_.pixel_step, sums);
        }
      }
      clear_rows(fresh, {cleared, down.input});
    }
    clear_rows({fresh.end, box_[slice_axis].end}, {0, down.input});
  }

  void add_line(const Line& line, const T* dy, const Index* indices, int64_t origin,
                Sum* sums) const {
    const auto add = [&](Line steps) {
      const auto size = static_cast<std::uint64_t>(positions_ * shape_.pixel_step);
      const Decoder& decode = decode_;
#pragma GCC unroll 4
      for (int64_t i = 0; i < steps.count; ++i) {
        const std::uint64_t offset = static_cast<std::uint64_t>(origin + i * steps.origin_step) +
                                     decode(indices[i * steps.index_step]);
        if (offset < size) {
          (sums + i * steps.sum_step)[offset] += static_cast<Sum>(dy[i * steps.dy_step]);
        }
      }
    };
    // Constant steps save a third of the instructions.
    if (line.dy_step != 1 || line.index_step != 1) return add(line);
    if (line.sum_step == 0) return add({line.count, 1, 1, line.origin_step, 0});
    line.origin_step == 0 ? add({line.count, 1, 1, 0, 1}) : add(line);
  }

  const Shape& shape_;
  const Volume& volume_;
  const Decoder& decode_;
  const RunArguments& run_;
  const Box& box_;
  std::array<Range, volume_rank> outputs_{};
  int64_t begin_ = 0;  ///< The box is a range of positions.
  int64_t positions_ = 1;
};

/// Boxes are whole along the inner axes and one deep along the outer ones.
Tiling tile(Shape& shape, const Threads& threads) {
  constexpr int64_t staged_lanes = 32;
  constexpr int64_t cache_line_lanes = 16;
  const Volume& volume = shape.volume;
  const int64_t plane = volume.axes[0].input * shape.steps[0];
  const int64_t elements = task_elements(threads, volume.images * volume.lanes * plane, 2);

  int64_t lanes = volume.interleaved ? volume.lanes : 1;
  if (shape.staged) lanes = shape.pixel_step = std::min(lanes, staged_lanes);
  // A box that is thinner than a few windows would visit most outputs several times.
  std::size_t outermost = 0;
  while (outermost + 1 < volume_rank && volume.axes[outermost].input == 1) ++outermost;
  const WindowAxis& outer = volume.axes[outermost];
  const int64_t windows = outer.adaptive || outer.span() > outer.stride ? 3 : 1;
  const int64_t thick = std::min(windows * outer.span() * shape.steps[outermost], plane);
  if (elements < lanes * thick) {
    lanes = std::min(lanes, round_up(ceil_div(elements, thick), cache_line_lanes));
  }
  int64_t room = std::max(elements / lanes, thick);
  if (shape.staged) room = std::min(room, staged_sums / shape.pixel_step);

  Cuts cuts{{image_axis, volume.images, 1, 1},
            {lane_axis, volume.lanes, lanes,
             volume.interleaved ? lanes : std::max<int64_t>(elements / plane, 1)}};
  for (std::size_t i = 0; i < volume_rank; ++i) {
    const int64_t longest = std::max<int64_t>(room / shape.steps[i], 1);
    const int64_t stride = volume.axes[i].stride;
    cuts.push_back({slice_axis + i, volume.axes[i].input, stride <= longest ? stride : 1, longest});
  }
  return {cuts, std::numeric_limits<int64_t>::max()};
}

template <class T, class Decoder>
Executable build(Shape shape, const Threads& threads) {
  const Tiling tiles = tile(shape, threads);
  return [shape, tiles, &threads, decode = Decoder{shape}](const RunArguments& run) {
    threads.for_each(tiles.count(), [&](int64_t task) {
      const Box box = tiles[task];
      Scatter<T, Decoder>{shape, decode, run, box}.run();
    });
  };
}

template <class T>
Executable build_for_type(const Shape& shape, const Threads& threads) {
  const DType indices = shape.volume.views[Pooling::indices].type;
  if (indices == DType::u8) return build<T, TapTable>(shape, threads);
  return indices == DType::i32 ? build<T, TapDigits>(shape, threads)
                               : build<T, Positions>(shape, threads);
}

}  // namespace

Offer offer_scatter(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (!pooling.has(Pooling::indices)) return refuse("there are no indices");
  if (pooling.axes.size() > volume_rank) return refuse("it has at most three spatial axes");
  if (pooling.index_kind == IndexKind::onnx_column_major) return refuse("indices are column-major");
  if (pooling.window_taps() > std::numeric_limits<std::int32_t>::max()) {
    return refuse("the window has 2^31 taps or more");
  }
  for (const WindowAxis& axis : pooling.axes) {
    if (axis.has_empty_window()) return refuse("a window has no valid tap");
  }
  Shape shape{.volume = Volume{pooling}, .staged = size_of(pooling.type()) == 2};
  const View& dx = shape.volume.views[Pooling::dx];
  if (!dx.flat || dx.pixel_step <= 0) return refuse("dx has gaps between its rows");
  shape.pixel_step = dx.pixel_step;
  const int64_t row = shape.volume.axis(pixel_axis).input;
  shape.steps = {shape.volume.axis(row_axis).input * row, row, 1};

  // In the order of DType.
  static constexpr std::array builders{build_for_type<Half>, build_for_type<BFloat>,
                                       build_for_type<float>, build_for_type<double>};
  return propose({.guarantees = widened_guarantees(pooling.type()),
                  .build = [shape, &threads = *problem.device.threads,
                            build = builders.at(static_cast<std::size_t>(pooling.type()))](
                               std::span<const GpuKernel>) { return build(shape, threads); }});
}

}  // namespace sailfin::impl::cpu
