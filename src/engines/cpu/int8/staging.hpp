// Copies of x for each kernel. It is a part of loops.cpp, which reads it once for each target,
// after products.hpp.

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

using int8::Coding;

template <class D>
HWY_INLINE hn::Vec<D> load_unsigned(D d, const std::uint8_t* from, Coding coding) {
  const hn::Rebind<std::uint8_t, D> bytes;
  const auto flipped = hn::Xor(hn::LoadU(bytes, from), hn::Set(bytes, coding.flip));
  if constexpr (sizeof(hn::TFromD<D>) == 1)
    return flipped;
  else
    return hn::PromoteTo(d, flipped);
}

/// What is taken from an unsigned byte: its zero point, unless it stays a byte.
template <class T>
HWY_INLINE T origin_of(Coding coding) {
  return sizeof(T) == 1 ? 0 : coding.zero;
}

/// Runs of `length` elements, which are `step` apart in x and `pitch` apart in the copy.
struct Runs {
  int64_t count;
  int64_t length;
  int64_t step;
  int64_t pitch;
};

/// A run's last vector overlaps the one before it. False if there is not even one.
template <std::size_t Most, class T>
HWY_INLINE bool copy_vectors(const std::uint8_t* from, Runs runs, Coding coding, T* to) {
  constexpr hn::CappedTag<T, Most> d;
  constexpr int64_t width = hn::MaxLanes(d);
  if (runs.length < width) return false;
  const auto origin = hn::Set(d, origin_of<T>(coding));
  const auto copy = [&](int64_t at) HWY_ATTR {
    if constexpr (std::is_same_v<T, float>) {
      const auto wide = load_unsigned(hn::RebindToSigned<decltype(d)>{}, from + at, coding);
      hn::StoreU(hn::ConvertTo(d, wide) - origin, d, to + at);
    } else {
      hn::StoreU(load_unsigned(d, from + at, coding) - origin, d, to + at);
    }
  };
  for (int64_t run = 0; run < runs.count; ++run, from += runs.step, to += runs.pitch) {
    for (int64_t at = 0; at + width < runs.length; at += width) copy(at);
    copy(runs.length - width);
  }
  return true;
}

template <class T>
HWY_NOINLINE void copy_runs(const int8::Layer& layer, const std::uint8_t* from, Runs runs, T* to) {
  const Coding coding = layer.coding;
  const int64_t step = layer.strides[1];
  if (step == 1 && (copy_vectors<32 / sizeof(T)>(from, runs, coding, to) ||
                    copy_vectors<8>(from, runs, coding, to)))
    return;
  for (int64_t i = 0; i < runs.length; ++i) {
    for (int64_t run = 0; run < runs.count; ++run) {
      const auto value = static_cast<T>(from[run * runs.step + i * step] ^ coding.flip);
      to[run * runs.pitch + i] = static_cast<T>(value - origin_of<T>(coding));
    }
  }
}

/// The outputs for which positions `first` to `last` of the window lie inside x.
HWY_INLINE Range outputs_inside(const WindowAxis& axis, int64_t first, int64_t last, Range among) {
  const auto reaching = [&](int64_t position) {
    const int64_t distance = position + axis.pad_before;
    return std::clamp(axis.stride == 1 ? distance : ceil_div(distance, axis.stride), among.begin,
                      among.end);
  };
  const int64_t begin = reaching(-first);
  return {begin, std::max(begin, reaching(axis.input - last))};
}

/// Of a tap from its window's start.
HWY_INLINE int64_t reach_of(const int8::Layer& layer, const WindowAxis& axis, int64_t tap) {
  return (layer.flipped ? axis.window - 1 - tap : tap) * axis.dilation;
}

/// One row of taps, for some outputs of a line. If that row is all padding, it has no x.
template <class T>
void copy_taps(const int8::Layer& layer, const std::uint8_t* x, Range outputs, T* to,
               int64_t pitch) {
  const WindowAxis& axis = layer.axes[2];
  const int64_t channels = layer.panels.channels;
  const auto at = [&](int64_t output) { return to + (output - outputs.begin) * pitch; };
  const auto copy = [&](Range some, int64_t tap, int64_t taps) HWY_ATTR {
    if (some.begin == some.end) return;
    const int64_t w = some.begin * axis.stride - axis.pad_before + reach_of(layer, axis, tap);
    copy_runs(layer, x + w * layer.strides[4],
              {some.end - some.begin, taps * channels, axis.stride * layer.strides[4], pitch},
              at(some.begin) + tap * channels);
  };
  const auto tap_by_tap = [&](Range some) HWY_ATTR {
    const auto padding = static_cast<T>(layer.coding.zero - origin_of<T>(layer.coding));
    for (int64_t tap = 0; tap < axis.window && some.begin < some.end; ++tap) {
      const int64_t reach = reach_of(layer, axis, tap);
      const Range inside =
          x != nullptr ? outputs_inside(axis, reach, reach, some) : Range{some.end, some.end};
      copy(inside, tap, 1);
      for (const Range side : {Range{some.begin, inside.begin}, Range{inside.end, some.end}}) {
        for (int64_t output = side.begin; output < side.end; ++output)
          std::fill_n(at(output) + tap * channels, channels, padding);
      }
    }
  };
  const bool taps_adjoin = axis.dilation * layer.strides[4] == channels * layer.strides[1];
  if (x == nullptr || layer.flipped || !taps_adjoin) return tap_by_tap(outputs);
  const Range whole = outputs_inside(axis, 0, axis.span() - 1, outputs);
  tap_by_tap({outputs.begin, whole.begin});
  copy(whole, 0, axis.window);
  tap_by_tap({whole.end, outputs.end});
}

template <class T>
void im2col(const int8::Layer& layer, const std::uint8_t* x, Range pixels, std::byte* rows,
            int64_t row_bytes) {
  const auto& [depth, height, width] = layer.axes;
  const int64_t pitch = row_bytes / int64_t{sizeof(T)};
  // The copies then overwrite all of these zeros but those that end a row.
  const int64_t used = layer.panels.taps * layer.panels.channels * int64_t{sizeof(T)};
  for (int64_t at = used == row_bytes ? used : used / 4 * 4; at < row_bytes; at += 4) {
    for (int64_t row = 0; row < pixels.end - pixels.begin; ++row)
      std::memset(rows + row * row_bytes + at, 0, 4);
  }
  for (int64_t pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
    const int64_t line = pixel / width.output;
    const int64_t first = pixel % width.output;
    const int64_t plane = line / height.output;
    count = std::min(pixels.end - pixel, width.output - first);
    T* to = reinterpret_cast<T*>(rows) + (pixel - pixels.begin) * pitch;
    for (int64_t i = 0; i < depth.window; ++i) {
      const int64_t d = depth.start(plane % depth.output) + reach_of(layer, depth, i);
      for (int64_t j = 0; j < height.window; ++j, to += width.window * layer.panels.channels) {
        const int64_t h = height.start(line % height.output) + reach_of(layer, height, j);
        const bool is_inside = d >= 0 && d < depth.input && h >= 0 && h < height.input;
        copy_taps(layer,
                  is_inside ? x + plane / depth.output * layer.strides[0] + d * layer.strides[2] +
                                  h * layer.strides[3]
                            : nullptr,
                  {first, first + count}, to, pitch);
      }
    }
  }
}

void stage(const int8::Layer& layer, const std::uint8_t* x, int64_t pixels, int64_t channels,
           float* box, int64_t pitch) {
  // What the scratch held might be subnormal, and so slow.
  if (channels % panel_width != 0) std::fill_n(box, pixels * pitch, 0.0F);
  copy_runs(layer, x, {pixels, channels, layer.strides[4], pitch}, box);
}

void transform_tile(const std::uint8_t* const* corners, Coding coding, const int8::Tiles& given,
                    int64_t tile) {
  const int8::Tiles tiles = given;
  const auto along = [](auto a, auto b, auto c, auto d, auto* out) HWY_ATTR {
    out[0] = a - c;
    out[1] = b + c;
    out[2] = c - b;
    out[3] = b - d;
  };
  for (int64_t c = 0; c < tiles.channels; c += short_lanes) {
    const auto x = [&](int i) HWY_ATTR { return load_unsigned(shorts, corners[i] + c, coding); };
    hn::Vec<Shorts> columns[4][4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) along(x(j), x(4 + j), x(8 + j), x(12 + j), columns[j]);
    std::int16_t* const to = tiles.data + tile * tiles.channels + c;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      hn::Vec<Shorts> row[4];
      along(columns[0][i], columns[1][i], columns[2][i], columns[3][i], row);
      // The zero point cancels in every other one.
      if (i == 1) row[1] = row[1] - hn::Set(shorts, static_cast<std::int16_t>(4 * coding.zero));
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j)
        hn::Store(row[j], shorts, to + (4 * i + j) * tiles.matrix_pitch());
    }
  }
}

}  // namespace
}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
