// Moves boxes of pixels and single elements between tensors and buffers of the type that sums have.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_MOVES) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_MOVES
#undef SAILFIN_CPU_CONVOLUTION_MOVES
#else
#define SAILFIN_CPU_CONVOLUTION_MOVES
#endif

#include "engines/cpu/convolution/addresses.hpp"
#include "engines/cpu/convolution/lookahead.hpp"
#include "engines/cpu/staging.hpp"
#include "engines/engine.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

template <class W>
inline constexpr DType wide_type = std::is_same_v<W, float> ? DType::f32 : DType::f64;

/// Kernel<W> is planned from a Convolution, the threads and any more, and is its own Executable.
template <template <class> class Kernel, class... More>
Offer offer_in_wide_type(const Problem& problem, const More&... more) {
  const auto& conv = problem.as<Convolution>();
  const auto offer = [&](const auto& kernel) {
    return propose({.variant = std::string{kernel.variant()},
                    .workspace_bytes = kernel.workspace_bytes(),
                    .microseconds = kernel.microseconds(),
                    .guarantees = widened_guarantees(conv.type()),
                    .host_bytes = kernel.host_bytes(),
                    .build = [kernel](auto) -> Executable { return kernel; }});
  };
  if (conv.type() != DType::f64)
    return offer(Kernel<float>{conv, *problem.device.threads, more...});
#if HWY_HAVE_FLOAT64
  return offer(Kernel<double>{conv, *problem.device.threads, more...});
#else
  return refuse("this CPU has no f64 vectors");
#endif
}

/// A tensor's data, of any floating-point type whose sums are W.
template <class W>
class Elements {
 public:
  Elements(void* data, DType type) : data_{static_cast<std::byte*>(data)}, type_{type} {}

  void get_all(int64_t offset, int64_t step, W* to, int64_t to_step, int64_t count) const {
    visit(offset, [&](const auto* at) {
      for (int64_t i = 0; i < count; ++i) to[i * to_step] = static_cast<W>(at[i * step]);
    });
  }

  void put(int64_t offset, W value, bool accumulate) const {
    put_all(offset, 0, &value, 0, 1, accumulate);
  }

  void put_all(int64_t offset, int64_t step, const W* from, int64_t from_step, int64_t count,
               bool accumulate) const {
    visit(offset, [&]<class T>(T* at) {
      for (int64_t i = 0; i < count; ++i) {
        const W value =
            accumulate ? from[i * from_step] + static_cast<W>(at[i * step]) : from[i * from_step];
        if constexpr (std::is_class_v<T>) {
          at[i * step] = T::round(value);
        } else {
          at[i * step] = value;
        }
      }
    });
  }

  void read(int64_t offset, const Run& run, W* buffer) const {
    if (!has_short_planes(run))
      return visit(offset, [&]<class T>(T* at) { movers<T>(run).read(at, run, buffer); });
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, buffer += run.pitch) {
      store(hn::ScalableTag<W>{}, hn::Zero(hn::ScalableTag<W>{}),
            buffer + (run.lanes - 1) / lanes<W> * lanes<W>);
      get_all(offset + pixel * run.pixel_step, run.lane_step, buffer, 1, run.lanes);
    }
  }
  void write(const W* buffer, const Run& run, int64_t offset) const {
    if (!has_short_planes(run))
      return visit(offset, [&]<class T>(T* at) { movers<T>(run).write(buffer, run, at); });
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel, buffer += run.pitch)
      put_all(offset + pixel * run.pixel_step, run.lane_step, buffer, 1, run.lanes, false);
  }

  /// Fills a row of a stem's buffer, whose pixels are not padded to whole vectors.
  void read_tightly(int64_t offset, const Run& run, W* buffer) const {
    if (run.lane_step == 1 && run.pixel_step == run.lanes)
      return read(offset, {1, run.pixels * run.lanes, 0, 1, 0}, buffer);
    visit(offset, [&](const auto* at) HWY_ATTR {
      const hn::ScalableTag<W> d;
      int64_t first = 0;
      for (; run.lanes == 3 && run.pixel_step == 1 && first + lanes<W> <= run.pixels;
           first += lanes<W>) {
        const auto plane = [&](int64_t lane)
                               HWY_ATTR { return load(d, at + lane * run.lane_step + first); };
        hn::StoreInterleaved3(plane(0), plane(1), plane(2), d, buffer + 3 * first);
      }
      for (int64_t lane = 0; lane < run.lanes; ++lane) {
        for (int64_t pixel = first; pixel < run.pixels; ++pixel) {
          buffer[pixel * run.lanes + lane] =
              static_cast<W>(at[pixel * run.pixel_step + lane * run.lane_step]);
        }
      }
    });
  }

  void announce(int64_t offset, const Run& run, Lookahead& lookahead) const {
    const int64_t size = size_of(type_);
    if (run.lane_step == 1)
      return lookahead.add(data_ + offset * size, run.lanes * size, run.pixels,
                           run.pixel_step * size);
    if (run.pixel_step == 1)
      lookahead.add(data_ + offset * size, run.pixels * size, run.lanes, run.lane_step * size);
  }

 private:
  /// Transposing them would move mostly spare lanes.
  [[nodiscard]] bool has_short_planes(const Run& run) const {
    return type_ == wide_type<W> && run.lane_step != 1 && 2 * run.pixels <= lanes<W> &&
           run.pixels <= 5 && run.lanes > 0;
  }

  template <class T>
  static Movers<W> movers(const Run& run) {
    View view;
    view.lane_step = run.lane_step;
    view.pixel_step = run.pixel_step;
    return movers_of<W, T>(view);
  }

  template <class Visit>
  void visit(int64_t offset, const Visit& use) const {
    if constexpr (std::is_same_v<W, float>) {
      if (type_ == DType::f16) return use(reinterpret_cast<Half*>(data_) + offset);
      if (type_ == DType::bf16) return use(reinterpret_cast<BFloat*>(data_) + offset);
    }
    use(reinterpret_cast<W*>(data_) + offset);
  }

  std::byte* data_;
  DType type_;
};

/// Calls visit(offset in the tensor, pixels before it in the box, run) for some channels of a box.
/// Rows that follow one another in the tensor make one run, if they may be joined.
template <class Visit>
void for_each_run(const Image& image, const Box& box, Range channels, int64_t pitch, bool may_join,
                  const Visit& visit) {
  if (box.pixels() == 0) return;
  const auto [size, step] =
      may_join ? image.joined(box.size) : Image::Runs{box.size, image.steps[3]};
  const Run run{size[3], channels.end - channels.begin, step, image.channel_step, pitch};
  int64_t origin = channels.begin * image.channel_step;
  for (std::size_t axis = 0; axis < size.size(); ++axis)
    origin += box.begin[axis] * image.steps[axis];
  int64_t pixel = 0;
  for (int64_t n = 0; n < size[0]; ++n) {
    for (int64_t d = 0; d < size[1]; ++d) {
      for (int64_t h = 0; h < size[2]; ++h, pixel += size[3]) {
        visit(origin + n * image.steps[0] + d * image.steps[1] + h * image.steps[2], pixel, run);
      }
    }
  }
}

/// The elements that a buffer needs for moves of this many pixels, which may overshoot.
template <class W>
int64_t room_for(int64_t pixels, int64_t pitch) {
  return (pixels + lanes<W>)*pitch + 4 * lanes<W>;
}

/// An odd number of cache lines, so that one channel of successive pixels lands in every set.
template <class W>
int64_t spread_pitch(int64_t channels) {
  constexpr int64_t line = ScratchLayout::line_bytes / sizeof(W);
  return channels < line ? round_up(channels, lanes<W>) : (ceil_div(channels, line) | 1) * line;
}

template <class W>
void read_box(const Elements<W>& tensor, const Image& image, const Box& box, Range channels,
              W* buffer, int64_t pitch) {
  for_each_run(image, box, channels, pitch, true,
               [&](int64_t offset, int64_t pixel, const Run& run) {
                 tensor.read(offset, run, buffer + pixel * pitch);
               });
}

template <class W>
void write_box(const W* buffer, int64_t pitch, const Elements<W>& tensor, const Image& image,
               const Box& box, Range channels) {
  for_each_run(image, box, channels, pitch, true,
               [&](int64_t offset, int64_t pixel, const Run& run) {
                 tensor.write(buffer + pixel * pitch, run, offset);
               });
}

template <class W>
void announce_box(const Elements<W>& tensor, const Image& image, const Box& box, Range channels,
                  Lookahead& lookahead) {
  for_each_run(image, box, channels, 0, true,
               [&](int64_t offset, int64_t /*pixel*/, const Run& run) {
                 tensor.announce(offset, run, lookahead);
               });
}

/// For a result with few columns: calls visit(offset, step, offset in the buffer, count) for each
/// column of each row of a box.
template <class Visit>
void for_each_unfolded(const Layer& layer, const Box& box, int64_t pitch, const Visit& visit) {
  const Image& image = layer.unfolded;
  Box real = box;
  real.begin[3] *= layer.folded;
  real.size[3] = std::min(box.size[3] * layer.folded, image.extents[3] - real.begin[3]);
  int64_t row = 0;
  for_each_run(image, real, {0, image.channels}, pitch, false,
               [&](int64_t offset, int64_t /*pixel*/, const Run& run) {
                 for (int64_t column = 0; column < layer.columns; ++column) {
                   const int64_t first = column / run.lanes;
                   visit(offset + first * run.pixel_step + column % run.lanes * run.lane_step,
                         layer.folded * run.pixel_step, row + column,
                         ceil_div(run.pixels - first, layer.folded));
                 }
                 row += box.size[3] * pitch;
               });
}

/// Each pixel of the buffer starts with the channels that those columns meet. From the last vector
/// to the first, nothing is overwritten before it is read.
template <class W>
void repeat_channels(W* buffer, int64_t pixels, int64_t pitch, Range columns, int64_t multiplier) {
  const hn::ScalableTag<W> d;
  const hn::RebindToSigned<decltype(d)> numbers;
  for (int64_t vector = ceil_div(columns.end - columns.begin, lanes<W>); vector-- > 0;) {
    const auto channel_of = [&](int64_t lane) {
      const int64_t column = std::min(columns.begin + vector * lanes<W> + lane, columns.end - 1);
      return column / multiplier - columns.begin / multiplier;
    };
    // A vector that was stored whole is quickest to load.
    const int64_t first = channel_of(0) / lanes<W> == channel_of(lanes<W> - 1) / lanes<W>
                              ? channel_of(0) / lanes<W> * lanes<W>
                              : channel_of(0);
    hn::TFromD<decltype(numbers)> places[lanes<W>];
    for (int lane = 0; lane < lanes<W>; ++lane)
      places[lane] = static_cast<int>(channel_of(lane) - first);
    const auto indices = hn::IndicesFromVec(d, hn::LoadU(numbers, places));
    for (W* at = buffer; at < buffer + pixels * pitch; at += pitch)
      hn::StoreU(hn::TableLookupLanes(hn::LoadU(d, at + first), indices), d,
                 at + vector * lanes<W>);
  }
}

/// `box` is from Layer::source_of. A stem's pitch is its channels, all of which it reads.
template <class W>
void read_source(const Layer& layer, const Elements<W>& tensor, const Box& box, Range channels,
                 W* buffer, int64_t pitch) {
  if (layer.path != Path::stem) {
    read_box(tensor, layer.source, box, layer.unrepeated(channels), buffer, pitch);
    if (layer.multiplier > 1)
      repeat_channels(buffer, box.pixels(), pitch, channels, layer.multiplier);
    return;
  }
  const int64_t width = box.size[3];
  const Box inside = layer.without_padding(box);
  const int64_t before = inside.begin[3] - box.begin[3];
  if (inside.size[3] == 0) std::fill_n(buffer, box.pixels() * pitch, W{0});
  for_each_run(layer.source, inside, {0, pitch}, pitch, false,
               [&](int64_t offset, int64_t /*pixel*/, const Run& run) {
                 std::fill_n(buffer, before * pitch, W{0});
                 tensor.read_tightly(offset, run, buffer + before * pitch);
                 std::fill(buffer + (before + run.pixels) * pitch, buffer + width * pitch, W{0});
                 buffer += width * pitch;
               });
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
