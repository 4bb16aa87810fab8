// Every plane has windows of its own, so planes are pooled one at a time, a row at a time. Where
// channels share cache lines, a tile holds all of those channels and is small enough to stay
// cached.
#include "engines/cpu/pooling/fractional.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <ranges>
#include <type_traits>
#include <vector>

#include "core/half.hpp"
#include "engines/cpu/tiling.hpp"
#include "ops/fractional_pooling.hpp"

namespace sailfin::impl::cpu {
namespace {

using enum FractionalPooling::Port;

constexpr int64_t max_taps = int64_t{1} << 24;
constexpr int64_t tile_elements = 4096;
constexpr int64_t line_length = 256;  ///< Windows of a row that are placed at once.
constexpr std::size_t batch = 8;      ///< Windows that are searched in step, for the vectoriser.

using Point = std::array<int64_t, max_spatial_axes>;

template <class T>
using Wide = std::conditional_t<std::is_class_v<T>, float, T>;

/// Visits each row of a box: the points of all its spatial axes but the last.
template <class Visit>
void for_each_row(const Box& box, std::size_t last, const Visit& visit) {
  Point at{};
  for (std::size_t i = 0; i < last; ++i) {
    if (length(box[2 + i]) <= 0) return;
    at[i] = box[2 + i].begin;
  }
  for (;;) {
    visit(at);
    std::size_t i = last;
    for (; i > 0 && ++at[i - 1] == box[1 + i].end; --i) at[i - 1] = box[1 + i].begin;
    if (i == 0) return;
  }
}

template <class Visit>
void with_index_type(DType type, const Visit& visit) {
  type == DType::u8    ? visit(std::uint8_t{})
  : type == DType::i32 ? visit(std::int32_t{})
                       : visit(int64_t{});
}

/// One plane of a tensor.
template <class T>
struct Plane {
  Plane(const Tensor& tensor, void* data, int64_t n, int64_t c)
      : strides{&tensor.strides[2]},
        last{tensor.rank() - 3},
        step{strides[last]},
        origin{static_cast<T*>(data) + n * tensor.strides[0] + c * tensor.strides[1]} {}

  [[nodiscard]] T* row(const Point& at) const {
    int64_t offset = 0;
    for (std::size_t i = 0; i < last; ++i) offset += at[i] * strides[i];
    return origin + offset;
  }

  const int64_t* strides;
  std::size_t last;
  int64_t step;  ///< Along a row.
  T* origin;
};

/// From a window's first tap to one of the others.
struct Tap {
  int64_t offset;
  int64_t index;
};

/// Some neighbouring windows of one row.
struct Line {
  Range outputs;
  std::array<int64_t, line_length> starts;  ///< The last is repeated to fill a batch.
};

class Kernel {
 public:
  Kernel(const FractionalPooling& pooling, const Threads& threads)
      : pooling_{&pooling},
        threads_{&threads},
        last_{pooling.axes.size() - 1},
        steps_{steps_of_indices(pooling.axes, pooling.index_kind)},
        counts_positions_{pooling.index_kind == IndexKind::compact ? 0 : 1},
        tiles_{cut(pooling), tile_elements} {
    if (pooling.is_backward()) return;
    Box window;
    for (std::size_t i = 0; i <= last_; ++i) window[2 + i] = {0, pooling.axes[i].window};
    for_each_row(window, last_ + 1, [&](const Point& at) {
      Tap& tap = taps_.emplace_back();
      for (std::size_t i = 0; i <= last_; ++i) {
        tap.offset += at[i] * pooling.unpooled().strides[2 + i];
        tap.index += at[i] * steps_[i];
      }
    });
  }

  template <class T>
  void run(const RunArguments& run) const {
    // Scalar work costs as much as many vectorised values.
    const int64_t share = std::max<int64_t>(task_elements(*threads_, tiles_.count(), 16384), 1);
    threads_->for_each(ceil_div(tiles_.count(), share), [&](int64_t task) {
      for (int64_t i = task * share; i < std::min((task + 1) * share, tiles_.count()); ++i) {
        const Box box = tiles_[i];
        for (int64_t n = box[0].begin; n < box[0].end; ++n) {
          for (int64_t c = box[1].begin; c < box[1].end; ++c) {
            const Job job{&run, n, c, place(run, n, c)};
            pooling_->is_backward() ? backward<T>(job, box) : forward<T>(job, box);
          }
        }
      }
    });
  }

 private:
  using Starts = std::array<WindowStarts, max_spatial_axes>;
  struct Job {
    const RunArguments* run;
    int64_t n;
    int64_t c;
    Starts starts;
  };

  /// Whatever the thread count, so that sums keep their order.
  static Cuts cut(const FractionalPooling& pooling) {
    const Tensor& written = pooling.is_backward() ? pooling.unpooled() : pooling.pooled();
    const bool interleaved = has_inner_channels(pooling.unpooled());
    Cuts cuts{{0, written.extents[0]}, {1, written.extents[1], interleaved ? 16 : 1}};
    for (std::size_t i = 2; i < written.rank(); ++i) cuts.push_back({i, written.extents[i]});
    cuts.back().longest = interleaved ? 32 : line_length;
    return cuts;
  }

  template <class T>
  [[nodiscard]] Plane<T> plane(const Job& job, FractionalPooling::Port port) const {
    return {pooling_->tensor(port), job.run->ports[port], job.n, job.c};
  }

  [[nodiscard]] Starts place(const RunArguments& run, int64_t n, int64_t c) const {
    const Tensor& drawn = pooling_->tensor(samples);
    Starts starts;
    for (std::size_t i = 0; i <= last_; ++i) {
      const auto read = [&]<class Sample>(Sample) -> double {
        const Plane<Sample> values{drawn, run.ports[samples], n, c};
        return static_cast<Wide<Sample>>(values.origin[static_cast<int64_t>(i) * values.step]);
      };
      const double sample = drawn.type == DType::f32   ? read(float{})
                            : drawn.type == DType::f64 ? read(double{})
                            : drawn.type == DType::f16 ? read(Half{})
                                                       : read(BFloat{});
      starts[i] = {pooling_->axes[i], sample, pooling_->placement_type};
    }
    return starts;
  }

  /// Calls visit(line, the row of outputs, its windows' corner, the index of that corner).
  template <class Visit>
  void for_each_line(const Job& job, const Box& outputs, const Visit& visit) const {
    const int64_t plane_index = (job.n * pooling_->unpooled().extents[1] + job.c) * steps_.back();
    const Range columns = outputs[2 + last_];
    Line line;
    for (int64_t begin = columns.begin; begin < columns.end; begin += line_length) {
      line.outputs = {begin, std::min(begin + line_length, columns.end)};
      for (int64_t j = 0; j < round_up(length(line.outputs), batch); ++j) {
        line.starts[j] =
            begin + j < columns.end ? job.starts[last_][begin + j] : line.starts[j - 1];
      }
      for_each_row(outputs, last_, [&](const Point& row) {
        Point corner{};
        int64_t index = plane_index;
        for (std::size_t i = 0; i < last_; ++i) {
          corner[i] = job.starts[i][row[i]];
          index += corner[i] * steps_[i] * counts_positions_;
        }
        visit(line, row, corner, index);
      });
    }
  }

  /// The winning tap of each of a batch of windows.
  template <class T>
  void search(const T* row, const int64_t* starts, int64_t step, std::int32_t* winners) const {
    std::array<const T*, batch> corners{};
    std::array<Wide<T>, batch> best{};
    std::array<std::int32_t, batch> winner{};
    for (std::size_t j = 0; j < batch; ++j) corners[j] = row + starts[j] * step;
    best.fill(-std::numeric_limits<Wide<T>>::infinity());
    for (std::int32_t t = 0; t < std::ssize(taps_); ++t) {
      const int64_t offset = taps_[t].offset;
      std::array<Wide<T>, batch> values;
#pragma GCC unroll 8
      for (std::size_t j = 0; j < batch; ++j) values[j] = static_cast<Wide<T>>(corners[j][offset]);
      for (std::size_t j = 0; j < batch; ++j) {
        const std::int32_t wins = -(int{values[j] > best[j]} | int{std::isnan(values[j])});
        winner[j] ^= (winner[j] ^ t) & wins;
        // After a NaN only another NaN can win.
        const Wide<T> rival =
            std::isnan(values[j]) ? std::numeric_limits<Wide<T>>::infinity() : values[j];
        best[j] = best[j] > rival ? best[j] : rival;
      }
    }
    std::ranges::copy(winner, winners);
  }

  template <class T>
  void forward(const Job& job, const Box& outputs) const {
    const auto input = plane<const T>(job, x);
    const auto output = plane<T>(job, y);
    const int64_t index_step = steps_[last_] * counts_positions_;
    const auto pool = [&](const Line& line, const Point& row, const Point& corner, int64_t index) {
      const int64_t count = length(line.outputs);
      const T* from = input.row(corner);
      std::array<std::int32_t, line_length> winners;
      for (int64_t j = 0; j < count; j += batch) {
        search(from, &line.starts[j], input.step, &winners[j]);
      }
      T* to = output.row(row) + line.outputs.begin * output.step;
      for (int64_t j = 0; j < count; ++j) {
        to[j * output.step] = from[line.starts[j] * input.step + taps_[winners[j]].offset];
      }
      if (!pooling_->has(indices)) return;
      with_index_type(pooling_->tensor(indices).type, [&]<class Index>(Index) {
        const auto saved = plane<Index>(job, indices);
        Index* slots = saved.row(row) + line.outputs.begin * saved.step;
        const Tap* taps = taps_.data();
        for (int64_t j = 0; j < count; ++j) {
          slots[j * saved.step] =
              static_cast<Index>(index + line.starts[j] * index_step + taps[winners[j]].index);
        }
      });
    };
    for_each_line(job, outputs, pool);
  }

  [[nodiscard]] Box outputs_over(const Job& job, const Box& inputs) const {
    Box outputs{};
    for (std::size_t i = 0; i <= last_; ++i) {
      const WindowAxis& axis = pooling_->axes[i];
      const auto starting_below = [&](int64_t limit) {
        if (limit <= 0 || limit > axis.input - axis.window) return limit <= 0 ? 0 : axis.output;
        return *std::ranges::partition_point(std::views::iota(int64_t{0}, axis.output),
                                             [&](int64_t o) { return job.starts[i][o] < limit; });
      };
      outputs[2 + i] = {starting_below(inputs[2 + i].begin - axis.window + 1),
                        starting_below(inputs[2 + i].end)};
    }
    return outputs;
  }

  /// Adds to one row's sums the gradients of those windows of a line whose index is in that row.
  /// `index` is what the row's first position, or each window's first tap in it, would have.
  template <class Sum, class Index>
  void spread(const Line& line, const Sum* upstream, const Index* saved, int64_t saved_step,
              int64_t index, Range columns, Sum* sums) const {
    const auto window = static_cast<std::uint64_t>(pooling_->axes[last_].window);
    const auto width = static_cast<std::uint64_t>(length(columns));
    const auto step = static_cast<std::uint64_t>(steps_[last_]);
    const auto counts_positions = static_cast<std::uint64_t>(counts_positions_);
    std::array<Sum, batch> discarded{};
    for (int64_t j = 0; j < length(line.outputs); ++j) {
      const auto start = static_cast<std::uint64_t>(line.starts[j]);
      auto tap = static_cast<std::uint64_t>(saved[j * saved_step]) - index;
      if (step != 1) tap = tap % step == 0 ? tap / step : UINT64_MAX;
      tap -= start * counts_positions;
      const std::uint64_t column = start + tap - columns.begin;
      // Chosen without a branch, which would be mispredicted half of the time.
      const std::array targets{&discarded[j % batch], sums + std::min(column, width)};
      *targets[(tap < window) & (column < width)] += upstream[j];
    }
  }

  template <class T>
  void backward(const Job& job, const Box& inputs) const {
    const Range columns = inputs[2 + last_];
    const auto upstream = plane<const T>(job, dy);
    std::array<Wide<T>, tile_elements> sums;
    const auto sums_of = [&](const Point& row) {
      int64_t slot = 0;
      for (std::size_t i = 0; i < last_; ++i) {
        slot = slot * length(inputs[2 + i]) + row[i] - inputs[2 + i].begin;
      }
      return sums.data() + slot * length(columns);
    };
    int64_t size = 1;
    for (std::size_t i = 0; i <= last_; ++i) size *= length(inputs[2 + i]);
    std::fill_n(sums.begin(), size, 0);

    const auto add = [&](const Line& line, const Point& row, const Point& corner, int64_t index) {
      std::array<Wide<T>, line_length> values;
      const T* from = upstream.row(row) + line.outputs.begin * upstream.step;
      for (int64_t j = 0; j < length(line.outputs); ++j) {
        values[j] = static_cast<Wide<T>>(from[j * upstream.step]);
      }
      Box covered;
      for (std::size_t i = 0; i < last_; ++i) {
        covered[2 + i] = {std::max(corner[i], inputs[2 + i].begin),
                          std::min(corner[i] + pooling_->axes[i].window, inputs[2 + i].end)};
      }
      with_index_type(pooling_->tensor(indices).type, [&]<class Index>(Index) {
        const auto saved = plane<const Index>(job, indices);
        const Index* slots = saved.row(row) + line.outputs.begin * saved.step;
        for_each_row(covered, last_, [&](const Point& at) {
          int64_t row_index = index;
          for (std::size_t i = 0; i < last_; ++i) row_index += (at[i] - corner[i]) * steps_[i];
          spread(line, values.data(), slots, saved.step, row_index, columns, sums_of(at));
        });
      });
    };
    for_each_line(job, outputs_over(job, inputs), add);

    const auto gradient = plane<T>(job, dx);
    for_each_row(inputs, last_, [&](const Point& row) {
      const Wide<T>* from = sums_of(row);
      T* to = gradient.row(row) + columns.begin * gradient.step;
      if constexpr (std::is_class_v<T>) {
        for (int64_t j = 0; j < length(columns); ++j) to[j * gradient.step] = T::narrow(from[j]);
      } else if (gradient.step == 1) {
        std::copy_n(from, length(columns), to);
      } else {
        for (int64_t j = 0; j < length(columns); ++j) to[j * gradient.step] = from[j];
      }
    });
  }

  const FractionalPooling* pooling_;
  const Threads* threads_;
  std::size_t last_;  ///< The last spatial axis.
  Dims steps_;
  int64_t counts_positions_;  ///< 0 if indices count taps from the window's corner, else 1.
  Tiling tiles_;
  std::vector<Tap> taps_;
};

}  // namespace

Offer offer_fractional_pooling(const Problem& problem) {
  const auto& pooling = problem.as<FractionalPooling>();
  if (count_taps(pooling.axes) > max_taps) return refuse("the window has more than 2^24 taps");
  const auto build =
      [&pooling, threads = problem.device.threads.get()](std::span<const GpuKernel>) -> Executable {
    // In the order of DType.
    constexpr std::array runners{&Kernel::run<Half>, &Kernel::run<BFloat>, &Kernel::run<float>,
                                 &Kernel::run<double>};
    return std::bind_front(runners.at(static_cast<std::size_t>(pooling.type())),
                           Kernel{pooling, *threads});
  };
  const auto taps = static_cast<std::size_t>(count_taps(pooling.axes));
  return propose({.guarantees = widened_guarantees(pooling.type()),
                  .host_bytes = sizeof(Kernel) + taps * sizeof(Tap),
                  .build = build});
}

}  // namespace sailfin::impl::cpu
