// Depthwise convolution. A thread keeps one pack of channels' weights in registers and walks down a
// strip of columns, so that it loads each row once.
//
// Step i covers x's rows from i * row stride, counted from the top of the padding, and meets
// y's rows i, i - 1 and so on.
#include "convolution/depthwise_bands.cuh"
#include "convolution/depthwise_weights.cuh"

namespace sf {

/// Staged planes pass through shared memory.
enum class DepthwiseForm { pixels, planes, staged };

/// Columns counts y's. Rows are loaded Ahead steps at a time. One access takes Lanes
/// channels, or in planes a Run of columns; to align those, the left Pad is then a constant.
template <class Element, int Lanes, int WindowRows, int WindowColumns, int RowStride,
          int ColumnStride, int Columns, int Ahead, int Run, int Pad, DepthwiseForm Lies>
struct DepthwiseShape {
  using T = Element;
  using Sums = Array<Wide<T>, Lanes>;
  static constexpr int lanes = Lanes;
  static constexpr bool planar = Lies != DepthwiseForm::pixels;
  static constexpr bool staged = Lies == DepthwiseForm::staged;
  static constexpr int run = Run;
  static constexpr int pad = Pad;
  static constexpr int window_rows = WindowRows;
  static constexpr int window_columns = WindowColumns;
  static constexpr int row_stride = RowStride;
  static constexpr int column_stride = ColumnStride;
  static constexpr int columns = Columns;
  static constexpr int ahead = Ahead;
  static constexpr int open_rows = (WindowRows + RowStride - 1) / RowStride;
  static constexpr int x_columns = (Columns - 1) * ColumnStride + WindowColumns;
  static constexpr int taps = WindowRows * WindowColumns;
  static constexpr int sum_threads = planar ? depthwise_threads : depthwise_sum_threads;
  /// How many steps beyond its loads a kernel brings rows into L2. With more loads in flight, as
  /// most wgrads have, that only costs time.
  template <Direction D>
  static constexpr int prefetched_steps = planar || Ahead > 2 ||
                                                  (D == Direction::wgrad &&
                                                   (RowStride == 1 || Ahead > 1))
                                              ? 0
                                          : D == Direction::dgrad ? 4
                                                                  : 4 / RowStride;
  using Weights = Array<Sums, taps>;
};

template <class W, int Lanes>
SF_DEVICE void add_product(Array<W, Lanes>& sums, const Array<W, Lanes>& a,
                           const Array<W, Lanes>& b) {
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) sums[i] = multiply_add(a[i], b[i], sums[i]);
}

/// A step's rows of x, and their products with the rows of y that are open.
template <class S>
class StepRows {
  static constexpr int count = least(S::row_stride, S::window_rows);

 public:
  template <class Loaded>
  SF_DEVICE explicit StepRows(const Loaded& rows) {
    SF_UNROLL
    for (int i = 0; i < count; ++i) values_[i] = XBand<S>::widened(rows[i]);
  }

  /// Calls visit(tap, q, value) with what each tap reads for column q of y's row `back` steps ago.
  template <class Visit>
  SF_DEVICE void for_each_product(int back, const Visit& visit) const {
    SF_UNROLL
    for (int i = 0; i < count; ++i) {
      const int r = back * S::row_stride + i;
      SF_UNROLL
      for (int q = 0; q < S::columns; ++q) {
        SF_UNROLL
        for (int s = 0; s < S::window_columns; ++s) {
          if (r < S::window_rows)
            visit(r * S::window_columns + s, q, values_[i][q * S::column_stride + s]);
        }
      }
    }
  }

 private:
  Array<Array<typename S::Sums, S::x_columns>, count> values_;
};

/// Also dgrad with a stride of 1, which is the same sum with the weights reversed.
template <class S, class After>
SF_KERNEL(depthwise_threads)
void depthwise_fprop(const DepthwiseArguments a) {
  const Worker<S> worker{a};
  const int channel = worker.channel;
  await_earlier_kernels();
  const LoadingFilters<S> loading{a, worker};

  worker.template for_each_strip<Direction::fprop>(a, [&](const Strip& strip) {
    const Bands<S> bands{a, strip};
    const int begin =
        least(most(bands.first_step_in_x(), strip.first_row), strip.first_row + S::open_rows - 1);
    auto walk = start_walk<S, Direction::fprop>(
        begin, bands.end_step_in_x(), [&](int step) { return bands.load_x(step); },
        [&](int step) { bands.prefetch_x(step, channel); });
    const auto output = output_for<After, S::lanes>(a.epilogue, channel);
    const Filters<S>& filters = loading.finish();
    if (!worker.exists) return;

    Array<Array<typename S::Sums, S::columns>, S::open_rows> sums;
    SF_UNROLL
    for (int i = 0; i < S::open_rows * S::columns; ++i)
      sums[i / S::columns][i % S::columns] = filters.bias;
    const auto open = [&](int j) {
      SF_UNROLL
      for (int q = 0; q < S::columns; ++q)
        sums[j][q] = j > 0 ? sums[most(j - 1, 0)][q] : filters.bias;
    };
    const auto close = [&](int step) {
      bands.y.store(step - (S::open_rows - 1), sums[S::open_rows - 1], output);
    };
    const int below_x = walk.for_each_step([&](int step, const auto& loaded) {
      const StepRows<S> rows{loaded};
      SF_UNROLL
      for (int j = S::open_rows - 1; j >= 0; --j) {
        open(j);
        rows.for_each_product(j, [&](int tap, int q, const auto& value) {
          add_product(sums[j][q], value, filters.weights[tap]);
        });
      }
      close(step);
    });
    SF_UNROLL_BY(1)
    for (int step = below_x; step < bands.end_step(); ++step) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j >= 0; --j) open(j);
      close(step);
    }
  });
}

/// With a stride: strips and steps tile the padded x, and no product is with a zero. In
/// planes, strips start after the pad.
template <class S, class After>
SF_KERNEL(depthwise_threads)
void depthwise_dgrad(const DepthwiseArguments a) {
  constexpr int before = (S::window_columns - 1 - S::pad) / S::column_stride;
  constexpr int read = before + S::columns + (S::pad + S::column_stride - 1) / S::column_stride;
  constexpr int written = S::columns * S::column_stride;
  const Worker<S> worker{a};
  const int channel = worker.channel;
  await_earlier_kernels();
  const LoadingFilters<S> loading{a, worker};

  worker.template for_each_strip<Direction::dgrad>(a, [&](const Strip& strip) {
    const int begin = strip.first_row - (S::open_rows - 1);
    const int end = strip.first_row + a.strip_rows;
    const auto x_row = [&](int step) { return step * S::row_stride - a.pad_top; };
    const Band<S, written> dx{strip.x,
                              a.x_image,
                              strip.image,
                              strip.column * written - (a.pad_left - S::pad),
                              x_row(strip.first_row),
                              x_row(end)};
    const Band<S, read, before> dy{
        strip.y, a.y_image, strip.image, strip.column * S::columns - before, begin, end};
    auto walk = start_walk<S, Direction::dgrad>(
        begin, end, [&](int step) { return dy.load(step); },
        [&](int step) { dy.template prefetch_row<S::columns>(step, channel); });
    const auto output = output_for<After, S::lanes>(a.epilogue, channel);
    const Filters<S>& filters = loading.finish();
    if (!worker.exists) return;

    Array<Array<typename S::Sums, read>, S::open_rows> recent{};
    walk.for_each_step([&](int step, const auto& row) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j > 0; --j) recent[j] = recent[j - 1];
      recent[0] = dy.widened(row);
      if (!S::planar && S::open_rows > 2 && step < strip.first_row) return;
      SF_UNROLL
      for (int phase = 0; phase < S::row_stride; ++phase) {
        Array<typename S::Sums, written> sums;
        SF_UNROLL
        for (int w = 0; w < written; ++w) {
          sums[w] = filters.bias;
          SF_UNROLL
          for (int r = phase; r < S::window_rows; r += S::row_stride) {
            SF_UNROLL
            for (int s = (w + S::pad) % S::column_stride; s < S::window_columns;
                 s += S::column_stride) {
              const int column = before + (w + S::pad) / S::column_stride - s / S::column_stride;
              add_product(sums[w], recent[r / S::row_stride][column],
                          filters.weights[r * S::window_columns + s]);
            }
          }
        }
        dx.store(x_row(step) + phase, sums, output);
      }
    });
  });
}

template <class S>
SF_KERNEL(S::sum_threads)
void depthwise_wgrad(const DepthwiseArguments a) {
  const Worker<S> worker{a};
  await_earlier_kernels();
  typename S::Weights sums{};

  worker.template for_each_strip<Direction::wgrad>(a, [&](const Strip& strip) {
    const Bands<S> bands{a, strip};

    struct Loaded {
      decltype(bands.load_x(0)) x_rows;
      typename Band<S, S::columns>::Row dy_row;
    };
    auto walk = start_walk<S, Direction::wgrad>(
        strip.first_row, bands.end_step_in_x(),
        [&](int step) { return Loaded{bands.load_x(step), bands.y.load(step)}; },
        [&](int step) {
          bands.prefetch_x(step, worker.channel);
          bands.y.template prefetch_row<S::columns>(step, worker.channel);
        });
    Array<Array<typename S::Sums, S::columns>, S::open_rows> recent{};
    walk.for_each_step([&](int step, const Loaded& loaded) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j > 0; --j) recent[j] = recent[j - 1];
      recent[0] = bands.y.widened(loaded.dy_row);
      // Small planes and tall windows have enough steps above x to be worth a branch.
      if ((S::staged || (S::open_rows > 5 && S::ahead == 1)) && step < bands.first_step_in_x())
        return;
      const StepRows<S> rows{loaded.x_rows};
      SF_UNROLL
      for (int j = 0; j < S::open_rows; ++j) {
        rows.for_each_product(j, [&](int tap, int q, const auto& value) {
          add_product(sums[tap], value, recent[j][q]);
        });
      }
    });
  });

  if constexpr (S::planar)
    store_plane_sums<S>(a, worker, sums);
  else
    store_pixel_sums<S>(a, worker, sums);
}

}  // namespace sf
