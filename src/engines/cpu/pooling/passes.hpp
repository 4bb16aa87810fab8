// What a sweep computes. A pass reads source rows, says how partial results combine, and finishes
// them into a destination row. This header is read once for each target.
#if defined(SAILFIN_CPU_POOLING_PASSES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_POOLING_PASSES
#undef SAILFIN_CPU_POOLING_PASSES
#else
#define SAILFIN_CPU_POOLING_PASSES
#endif

#include <limits>

#include "engines/cpu/pooling/general.hpp"
#include "engines/cpu/pooling/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

template <class W>
struct Partial {
  hn::Vec<hn::ScalableTag<W>> value;
  hn::Vec<hn::ScalableTag<W>> index;  ///< A whole number. Only passes with indices keep it.
};

/// What passes have in common: they add.
template <class Lane>
struct Pass {
  using W = Lane;
  using Vector = hn::Vec<hn::ScalableTag<W>>;
  static constexpr hn::ScalableTag<W> d{};
  static constexpr bool has_indices = false;
  static constexpr bool is_backward = false;

  static HWY_INLINE Vector take(Vector value) { return value; }
  static HWY_INLINE Partial<W> combine(Partial<W> earlier, Partial<W> later) {
    return {hn::Add(earlier.value, later.value), earlier.index};
  }
  static HWY_INLINE void put(Vector value, Row<W> row, int64_t pixel, int64_t lane) {
    W* const to = row.data + pixel * row.step + lane;
    store(d, value, to);
    prefetch(to, row.ahead);
  }
};

/// Reads one tensor and writes another.
template <class W, Pooling::Port From, Pooling::Port To>
struct Stream : Pass<W> {
  explicit Stream(const Tile& given) : tile{given}, from{given, From}, to{given, To} {}

  Row<const W> read(const Place& place, int64_t rows_end) { return from.read(place, rows_end); }
  void flush() { to.flush(); }

  const Tile& tile;
  Rows<W> from;
  Rows<W> to;
};

template <class W, bool OfMagnitudes = false>
struct Max : Stream<W, Pooling::x, Pooling::y> {
  using Stream<W, Pooling::x, Pooling::y>::Stream;
  using typename Pass<W>::Vector;

  static HWY_INLINE Vector take(Vector value) { return OfMagnitudes ? hn::Abs(value) : value; }

  static HWY_INLINE Partial<W> combine(Partial<W> earlier, Partial<W> later) {
    const auto wins = hn::Or(hn::Gt(later.value, earlier.value), hn::IsNaN(later.value));
    return {hn::IfThenElse(wins, later.value, earlier.value),
            hn::IfThenElse(wins, later.index, earlier.index)};
  }

  auto finisher(const Place& place) {
    return [y = this->to.write(place)](Partial<W> best, int64_t pixel, int64_t lane)
               HWY_ATTR { Pass<W>::put(best.value, y, pixel, lane); };
  }
};

template <class W>
class MaxWithIndices : public Max<W> {
 public:
  static constexpr bool has_indices = true;

  explicit MaxWithIndices(const Tile& given) : Max<W>{given}, indices_{given, Pooling::indices} {}

  auto finisher(const Place& place) {
    return [y = this->to.write(place), indices = indices_.write(place)](
               Partial<W> best, int64_t pixel, int64_t lane) HWY_ATTR {
      Pass<W>::put(best.value, y, pixel, lane);
      store(Pass<W>::d, best.index, indices.data + pixel * indices.step + lane);
    };
  }

  void flush() {
    this->to.flush();
    indices_.flush();
    if (this->tile.volume.plane_index_step != 0) add_planes(this->tile.volume, this->tile.box);
  }

 private:
  /// ONNX counts from the start of the tensor, which is more than a lane can hold.
  void add_planes(const Volume& volume, const Box& box) const {
    const View& view = volume.views[Pooling::indices];
    const int64_t image = box[image_axis].begin;
    for (int64_t slice = box[slice_axis].begin; slice < box[slice_axis].end; ++slice) {
      for (int64_t row = box[row_axis].begin; row < box[row_axis].end; ++row) {
        for (int64_t lane = box[lane_axis].begin; lane < box[lane_axis].end; ++lane) {
          int64_t* const line = static_cast<int64_t*>(this->tile.run.ports[Pooling::indices]) +
                                view.offset(image, lane) + view.offset(slice, row, 0);
          for (int64_t pixel = box[pixel_axis].begin; pixel < box[pixel_axis].end; ++pixel) {
            line[pixel * view.pixel_step] +=
                (image * volume.lanes + lane) * volume.plane_index_step;
          }
        }
      }
    }
  }

  Rows<W> indices_;
};

/// The divisor of an average is a factor for its row times one for its pixel.
template <class W>
class Divisors {
 public:
  explicit Divisors(const Tile& tile) : tile_{tile} {}

  [[nodiscard]] W of_row(const Place& place) const {
    if (tile_.pooling.divisor != 0) return static_cast<W>(tile_.pooling.divisor);
    return static_cast<W>(count(slice_axis, place.slice) * count(row_axis, place.row));
  }

  const W* of_pixels(Range pixels) {
    if (pixels.begin != known_.begin || pixels.end != known_.end) {
      known_ = pixels;
      for (int64_t i = 0; i < length(pixels); ++i) {
        factors_[i] =
            static_cast<W>(tile_.pooling.divisor != 0 ? 1 : count(pixel_axis, pixels.begin + i));
      }
    }
    return factors_;
  }

 private:
  [[nodiscard]] int64_t count(VolumeAxis which, int64_t output) const {
    const WindowAxis& axis = tile_.volume.axis(which);
    return std::max<int64_t>(
        tile_.pooling.count_pads ? axis.padded_taps(output) : axis.taps(output).count, 1);
  }

  const Tile& tile_;
  Range known_;
  W factors_[most_pixels] = {};
};

template <class W>
class Average : public Stream<W, Pooling::x, Pooling::y> {
 public:
  using Stream<W, Pooling::x, Pooling::y>::Stream;

  auto finisher(const Place& place) {
    return [y = this->to.write(place), row = divisors_.of_row(place),
            pixels = divisors_.of_pixels(place.pixels)](Partial<W> sum, int64_t pixel,
                                                        int64_t lane) HWY_ATTR {
      Pass<W>::put(hn::Div(sum.value, hn::Set(Pass<W>::d, row * pixels[pixel])), y, pixel, lane);
    };
  }

 private:
  Divisors<W> divisors_{this->tile};
};

template <class W>
class AverageBackward : public Stream<W, Pooling::dy, Pooling::dx> {
 public:
  static constexpr bool is_backward = true;
  using Pass<W>::d;

  explicit AverageBackward(const Tile& given) : Stream<W, Pooling::dy, Pooling::dx>{given} {}

  Row<const W> read(const Place& place, int64_t rows_end) {
    const Row<const W> dy = this->from.read(place, rows_end);
    const W row = divisors_.of_row(place);
    const W* const pixels = divisors_.of_pixels(place.pixels);
    const int64_t pitch = this->tile.pitch;
    for (int64_t pixel = 0, count = length(place.pixels); pixel < count; ++pixel) {
      const auto divisor = hn::Set(d, row * pixels[pixel]);
      for (int64_t lane = 0; lane < pitch; lane += lanes<W>) {
        const W* const at = dy.data + pixel * dy.step + lane;
        store(d, hn::Div(load(d, at), divisor), shares_ + pixel * pitch + lane);
        prefetch(at, dy.ahead);
      }
    }
    return {shares_, pitch};
  }

  auto finisher(const Place& place) {
    return [dx = this->to.write(place)](Partial<W> sum, int64_t pixel, int64_t lane)
               HWY_ATTR { Pass<W>::put(sum.value, dx, pixel, lane); };
  }

 private:
  Divisors<W> divisors_{this->tile};
  alignas(64) W shares_[stage_bytes / sizeof(W)];
};

/// The L2 passes do not rescale. Where that could lose range they leave a NaN, and the general
/// kernel computes those elements again.
template <class W, Pooling::Port From, Pooling::Port To>
class Unscaled : public Stream<W, From, To> {
 public:
  using Stream<W, From, To>::Stream;
  using typename Pass<W>::Vector;
  using Pass<W>::d;

  void flush() {
    this->to.flush();
    if (!doubtful_) return;
    const Tile& task = this->tile;
    for (int64_t lane = task.box[lane_axis].begin; lane < task.box[lane_axis].end; ++lane) {
      recompute_nans(task.pooling, task.run, task.volume.plane_of(task.box, lane));
    }
  }

 protected:
  using Limits = std::numeric_limits<W>;

  HWY_INLINE Vector or_doubt(hn::Mask<hn::ScalableTag<W>> sure, Vector value) {
    if (HWY_LIKELY(hn::AllTrue(d, sure))) return value;
    doubtful_ = true;
    return hn::IfThenElse(sure, value, hn::Set(d, Limits::quiet_NaN()));
  }

 private:
  bool doubtful_ = false;
};

template <class W>
class Norm : public Unscaled<W, Pooling::x, Pooling::y> {
 public:
  using Unscaled<W, Pooling::x, Pooling::y>::Unscaled;
  using typename Pass<W>::Vector;
  using Pass<W>::d;

  /// The second term is lost in any sum that is trusted, but keeps one that underflows from being
  /// 0.
  static HWY_INLINE Vector take(Vector value) {
    return hn::MulAdd(value, value, hn::Min(hn::Abs(value), hn::Set(d, least)));
  }

  auto finisher(const Place& place) {
    return [this, y = this->to.write(place)](Partial<W> sum, int64_t pixel, int64_t lane) HWY_ATTR {
      const auto in_range = hn::And(hn::Gt(sum.value, hn::Set(d, least * W{0x1p50})),
                                    hn::Le(sum.value, hn::Set(d, std::numeric_limits<W>::max())));
      const auto sure = hn::Or(in_range, hn::Eq(sum.value, hn::Zero(d)));
      Pass<W>::put(this->or_doubt(sure, hn::Sqrt(sum.value)), y, pixel, lane);
    };
  }

 private:
  static constexpr W least = std::numeric_limits<W>::min();
};

/// dx is x times the sum of dy / y.
template <class W>
class NormBackward : public Unscaled<W, Pooling::dy, Pooling::dx> {
 public:
  static constexpr bool is_backward = true;
  using Pass<W>::d;

  explicit NormBackward(const Tile& given)
      : Unscaled<W, Pooling::dy, Pooling::dx>{given},
        x_{given, Pooling::x},
        y_{given, Pooling::y} {}

  Row<const W> read(const Place& place, int64_t rows_end) {
    const Row<const W> gradients = this->from.read(place, rows_end);
    const Row<const W> norms = y_.read(place, rows_end);
    const int64_t pitch = this->tile.pitch;
    for (int64_t pixel = 0, count = length(place.pixels); pixel < count; ++pixel) {
      for (int64_t lane = 0; lane < pitch; lane += lanes<W>) {
        const auto dy = load(d, gradients.data + pixel * gradients.step + lane);
        const auto y = load(d, norms.data + pixel * norms.step + lane);
        const auto ratio = hn::IfThenZeroElse(hn::Eq(y, hn::Zero(d)), hn::Div(dy, y));
        const auto sure = hn::Or(hn::Ge(hn::Abs(ratio), hn::Set(d, std::numeric_limits<W>::min())),
                                 hn::Or(hn::Eq(dy, hn::Zero(d)), hn::Eq(y, hn::Zero(d))));
        store(d, this->or_doubt(sure, ratio), ratios_ + pixel * pitch + lane);
      }
    }
    return {ratios_, pitch};
  }

  auto finisher(const Place& place) {
    return [this, x = x_.read(place, this->tile.box[row_axis].end), dx = this->to.write(place)](
               Partial<W> sum, int64_t pixel, int64_t lane) HWY_ATTR {
      const W* const at = x.data + pixel * x.step + lane;
      prefetch(at, x.ahead);
      const auto product = hn::Mul(load(d, at), sum.value);
      const auto sure = hn::Le(hn::Abs(product), hn::Set(d, std::numeric_limits<W>::max()));
      Pass<W>::put(this->or_doubt(sure, product), dx, pixel, lane);
    };
  }

 private:
  Rows<W> x_;
  Rows<W> y_;
  alignas(64) W ratios_[stage_bytes / sizeof(W)];
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
