// Depthwise convolution. A thread keeps one pack of channels' weights in registers and walks down a
// strip of columns, so that it loads each row once.
//
// Step i covers x's rows from i * row stride, counted from the top of the padding, and meets
// y's rows i, i - 1 and so on.
#include "chain/program.cuh"
#include "convolution/depthwise_workers.cuh"
#include "team.cuh"

namespace sf {

/// Columns counts y's. Rows are loaded Ahead steps at a time. One access takes Lanes
/// channels, or in planes a Run of columns; to align those, the left Pad is then a constant.
/// Staged planes pass through shared memory.
template <class Element, int Lanes, int WindowRows, int WindowColumns, int RowStride,
          int ColumnStride, int Columns, int Ahead, int Run, int Pad, bool Staged>
struct DepthwiseShape {
  using T = Element;
  using Sums = Array<Wide<T>, Lanes>;
  static constexpr int lanes = Lanes;
  static constexpr bool planar = Lanes == 1;
  static constexpr bool staged = Staged;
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
  using Weights = Array<Array<Sums, WindowColumns>, WindowRows>;
};

template <class W, int Lanes>
SF_DEVICE void add_product(Array<W, Lanes>& sums, const Array<W, Lanes>& a,
                           const Array<W, Lanes>& b) {
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) sums[i] = multiply_add(a[i], b[i], sums[i]);
}

/// Some adjacent columns of an image, with zeros outside it. The first is Lead before a whole run.
template <class S, int Count, int Lead = 0>
class Band {
  using T = typename S::T;
  static constexpr int skipped = (S::run - Lead % S::run) % S::run;
  static constexpr int accesses = (skipped + Count + S::run - 1) / S::run;
  static constexpr int width = S::lanes * S::run;

 public:
  /// As words: the compiler would take packs apart as they arrive, and so wait for them.
  using Loaded = Words<T, width>;
  using Row = Array<Loaded, accesses>;

  SF_DEVICE Band(void* start, const DepthwiseImage& image, int number, int left)
      : image_{image},
        number_{number},
        left_{left - skipped},
        origin_{static_cast<T*>(start) + i64{left_} * (S::planar ? 1 : image.column_step)} {}

  /// Small planes have many steps that lie wholly in the padding, and these are worth a branch.
  SF_DEVICE bool can_skip(int first_row, int rows) const {
    return S::staged && !within(first_row + rows - 1, image_.rows + rows - 1);
  }

  SF_DEVICE Row load(int row, bool wanted) const {
    wanted &= within(row, image_.rows);
    const T* const start = origin_ + row * image_.row_step;
    Row packs{};
    SF_UNROLL
    for (int i = 0; i < accesses; ++i) {
      const auto* const from = reinterpret_cast<const Loaded*>(start + offset_of(i));
      if (wanted & has(i)) packs[i] = S::staged ? *from : read_only(from);
    }
    return packs;
  }

  /// Through a chain, which is not for planes.
  template <class Output>
  SF_DEVICE void store(int row, bool wanted, const Array<typename S::Sums, Count>& sums,
                       const Output& output) const {
    const int first = (number_ * image_.rows + row) * image_.columns + left_;
    Array<typename Output::Loads, Count> loads{};
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (wanted & has(i)) output.load(loads[i], first + i);
    }
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (wanted & has(i)) output.finish(loads[i], first + i, sums[i]);
    }
  }

  SF_DEVICE void store(int row, bool wanted, const Array<typename S::Sums, Count>& sums,
                       NoChain) const {
    T* const start = origin_ + row * image_.row_step;
    SF_UNROLL
    for (int i = 0; i < accesses; ++i) {
      Array<Wide<T>, width> values;
      SF_UNROLL
      for (int j = 0; j < width; ++j) values[j] = sums[i * S::run + j / S::lanes][j % S::lanes];
      const auto pack = narrow<T, width>(values);
      T* const to = start + offset_of(i);
      if (wanted & has(i)) store_pack(to, pack);
    }
  }

  static SF_DEVICE Array<typename S::Sums, Count> widened(const Row& row) {
    Array<typename S::Sums, Count> values;
    SF_UNROLL
    for (int i = 0; i < Count; ++i) {
      const auto all = widen(bit_cast<Pack<T, width>>(row[(skipped + i) / S::run]));
      SF_UNROLL
      for (int j = 0; j < S::lanes; ++j) values[i][j] = all[(skipped + i) % S::run * S::lanes + j];
    }
    return values;
  }

 private:
  SF_DEVICE bool has(int access) const { return within(left_ + access * S::run, image_.columns); }
  SF_DEVICE int offset_of(int access) const {
    return access * (S::planar ? S::run : image_.column_step);
  }

  const DepthwiseImage& image_;
  int number_;
  int left_;
  T* origin_;
};

template <class S>
using XBand = Band<S, S::x_columns, S::pad>;

/// Calls use(i, load(i, i < end)) for whole batches of steps, loading each during the one before.
/// With no branch inside a batch, sums pass from row to row without a copy.
template <int Batch, class Load, class Use>
SF_DEVICE void for_each_step(int begin, int end, const Load& load, const Use& use) {
  Array<decltype(load(0, true)), Batch> next;
  SF_UNROLL
  for (int i = 0; i < Batch; ++i) next[i] = load(begin + i, begin + i < end);
  SF_UNROLL_BY(1)
  for (int step = begin; step < end; step += Batch) {
    const auto loaded = next;
    SF_UNROLL
    for (int i = 0; i < Batch; ++i) next[i] = load(step + Batch + i, step + Batch + i < end);
    SF_UNROLL
    for (int i = 0; i < Batch; ++i) use(step + i, loaded[i]);
  }
}

template <class S>
SF_DEVICE typename S::Sums load_channels(const void* data, int channel, int step, int offset = 0) {
  typename S::Sums values;
  SF_UNROLL
  for (int i = 0; i < S::lanes; ++i) {
    values[i] =
        widen(read_only(static_cast<const typename S::T*>(data) + (channel + i) * step + offset));
  }
  return values;
}

template <class S>
SF_DEVICE typename S::Weights load_weights(const DepthwiseArguments& a, int channel) {
  typename S::Weights weights;
  SF_UNROLL
  for (int r = 0; r < S::window_rows; ++r) {
    SF_UNROLL
    for (int s = 0; s < S::window_columns; ++s) {
      weights[r][s] = load_channels<S>(a.weights, channel, a.weight_steps[0],
                                       r * a.weight_steps[1] + s * a.weight_steps[2]);
    }
  }
  return weights;
}

template <class S>
SF_DEVICE typename S::Sums load_bias(const DepthwiseArguments& a, int channel) {
  return a.bias != nullptr ? load_channels<S>(a.bias, channel, a.bias_step) : typename S::Sums{};
}

/// x's rows of one step.
template <class S>
SF_DEVICE auto load_x_rows(const XBand<S>& band, int first_row, bool wanted) {
  Array<typename XBand<S>::Row, least(S::row_stride, S::window_rows)> rows;
  SF_UNROLL
  for (int i = 0; i < least(S::row_stride, S::window_rows); ++i)
    rows[i] = band.load(first_row + i, wanted);
  return rows;
}

/// Calls visit(r, s, q, value) with what tap (r, s) of y's column q reads in a step's rows.
template <class S, class Rows, class Visit>
SF_DEVICE void for_each_product(const Rows& rows, const Visit& visit) {
  SF_UNROLL
  for (int r = 0; r < S::window_rows; ++r) {
    const auto values = XBand<S>::widened(rows[r % S::row_stride]);
    SF_UNROLL
    for (int q = 0; q < S::columns; ++q) {
      SF_UNROLL
      for (int s = 0; s < S::window_columns; ++s) visit(r, s, q, values[q * S::column_stride + s]);
    }
  }
}

/// Also dgrad with a stride of 1, which is the same sum with the weights reversed.
template <class S, class After>
SF_KERNEL(depthwise_threads)
void depthwise_fprop(const DepthwiseArguments a) {
  await_earlier_kernels();
  const Worker<S> worker{a};
  const int channel = worker.channel;
  const auto weights = load_weights<S>(a, channel);
  const auto bias = load_bias<S>(a, channel);
  const auto output = output_for<After, S::lanes>(a.epilogue, channel);

  worker.template for_each_strip<Direction::fprop>(a, [&](const Strip& strip) {
    const int left = strip.column * S::columns;
    const XBand<S> x{strip.x, a.x_image, strip.image, left * S::column_stride - a.pad_left};
    const Band<S, S::columns> y{strip.y, a.y_image, strip.image, left};
    const int end = least(strip.first_row + a.strip_rows, a.y_image.rows) + S::open_rows - 1;

    Array<Array<typename S::Sums, S::columns>, S::open_rows> sums{};
    const auto load = [&](int step, bool wanted) {
      return load_x_rows<S>(x, step * S::row_stride - a.pad_top, wanted);
    };
    for_each_step<S::ahead>(strip.first_row, end, load, [&](int step, const auto& rows) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j >= 0; --j) {
        SF_UNROLL
        for (int q = 0; q < S::columns; ++q) sums[j][q] = j > 0 ? sums[most(j - 1, 0)][q] : bias;
      }
      if (!x.can_skip(step * S::row_stride - a.pad_top, S::row_stride)) {
        for_each_product<S>(rows, [&](int r, int s, int q, const auto& value) {
          add_product(sums[r / S::row_stride][q], value, weights[r][s]);
        });
      }
      const int finished = step - (S::open_rows - 1);
      y.store(finished, finished >= strip.first_row && step < end, sums[S::open_rows - 1], output);
    });
  });
}

/// With a stride: strips and steps tile the padded x, and no product is with a zero. In
/// planes, strips start after the pad.
template <class S, class After>
SF_KERNEL(depthwise_threads)
void depthwise_dgrad(const DepthwiseArguments a) {
  await_earlier_kernels();
  constexpr int before = (S::window_columns - 1 - S::pad) / S::column_stride;
  constexpr int read = before + S::columns + (S::pad + S::column_stride - 1) / S::column_stride;
  constexpr int written = S::columns * S::column_stride;
  const Worker<S> worker{a};
  const int channel = worker.channel;
  const auto weights = load_weights<S>(a, channel);
  const auto bias = load_bias<S>(a, channel);
  const auto output = output_for<After, S::lanes>(a.epilogue, channel);

  worker.template for_each_strip<Direction::dgrad>(a, [&](const Strip& strip) {
    const Band<S, written> dx{strip.x, a.x_image, strip.image,
                              strip.column * written - (a.pad_left - S::pad)};
    const Band<S, read, before> dy{strip.y, a.y_image, strip.image,
                                   strip.column * S::columns - before};

    Array<Array<typename S::Sums, read>, S::open_rows> recent{};
    const auto load = [&](int step, bool wanted) { return dy.load(step, wanted); };
    const auto use = [&](int step, const auto& row) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j > 0; --j) recent[j] = recent[j - 1];
      recent[0] = dy.widened(row);
      SF_UNROLL
      for (int phase = 0; phase < S::row_stride; ++phase) {
        const int x_row = step * S::row_stride + phase - a.pad_top;
        const bool wanted =
            within(step - strip.first_row, a.strip_rows) & within(x_row, a.x_image.rows);
        Array<typename S::Sums, written> sums;
        SF_UNROLL
        for (int w = 0; w < written; ++w) {
          sums[w] = bias;
          SF_UNROLL
          for (int r = phase; r < S::window_rows; r += S::row_stride) {
            SF_UNROLL
            for (int s = (w + S::pad) % S::column_stride; s < S::window_columns;
                 s += S::column_stride) {
              const int column = before + (w + S::pad) / S::column_stride - s / S::column_stride;
              add_product(sums[w], recent[r / S::row_stride][column], weights[r][s]);
            }
          }
        }
        dx.store(x_row, wanted, sums, output);
      }
    };
    for_each_step<S::ahead>(strip.first_row - (S::open_rows - 1), strip.first_row + a.strip_rows,
                            load, use);
  });
}

template <class S>
SF_KERNEL(depthwise_threads)
void depthwise_wgrad(const DepthwiseArguments a) {
  await_earlier_kernels();
  const Worker<S> worker{a};
  const int channel = worker.channel;
  typename S::Weights sums{};

  worker.template for_each_strip<Direction::wgrad>(a, [&](const Strip& strip) {
    const int left = strip.column * S::columns;
    const XBand<S> x{strip.x, a.x_image, strip.image, left * S::column_stride - a.pad_left};
    const Band<S, S::columns> dy{strip.y, a.y_image, strip.image, left};
    const int last = least(strip.first_row + a.strip_rows, a.y_image.rows) - 1;

    struct Loaded {
      decltype(load_x_rows<S>(x, 0, true)) x_rows;
      typename Band<S, S::columns>::Row dy_row;
    };
    const auto load = [&](int step, bool wanted) {
      return Loaded{load_x_rows<S>(x, step * S::row_stride - a.pad_top, wanted),
                    dy.load(step, step <= last)};
    };
    Array<Array<typename S::Sums, S::columns>, S::open_rows> recent{};
    const auto use = [&](int step, const Loaded& rows) {
      SF_UNROLL
      for (int j = S::open_rows - 1; j > 0; --j) recent[j] = recent[j - 1];
      recent[0] = dy.widened(rows.dy_row);
      if (x.can_skip(step * S::row_stride - a.pad_top, S::row_stride)) return;
      for_each_product<S>(rows.x_rows, [&](int r, int s, int q, const auto& value) {
        add_product(sums[r][s], value, recent[r / S::row_stride][q]);
      });
    };
    for_each_step<S::ahead>(strip.first_row, last + S::open_rows, load, use);
  });

  using W = Wide<typename S::T>;
  const i64 channels = a.packs.value * S::lanes;
  const int team = worker.number >> a.team_bits;
  const bool stores = worker.exists && team << a.team_bits == worker.number;
  W* to =
      static_cast<W*>(a.weights) + team * channels * (S::window_rows * S::window_columns) + channel;
  SF_UNROLL
  for (int r = 0; r < S::window_rows; ++r) {
    SF_UNROLL
    for (int s = 0; s < S::window_columns; ++s, to += channels) {
      if constexpr (S::planar) sums[r][s] = merge_lanes(AddLanes{}, sums[r][s], a.team_bits);
      if (stores) store_pack(to, narrow<W, S::lanes>(sums[r][s]));
    }
  }
}

}  // namespace sf
