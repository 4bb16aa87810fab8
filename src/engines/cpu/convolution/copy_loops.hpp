// The copies of MatrixLoops, between tensors and buffers.
// This header is read once for each target.
#if defined(SAILFIN_CPU_CONVOLUTION_COPY_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CONVOLUTION_COPY_LOOPS
#undef SAILFIN_CPU_CONVOLUTION_COPY_LOOPS
#else
#define SAILFIN_CPU_CONVOLUTION_COPY_LOOPS
#endif

#include "engines/cpu/convolution/matrix_loops.hpp"
#include "engines/cpu/convolution/tiles.hpp"
#include "engines/cpu/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

enum class Move : std::uint8_t { read, write, add };

/// One vector, or the first `count` lanes of one.
template <Move How, class W, class T, class... Count>
HWY_INLINE void move_vector(T* tensor, W* buffer, Count... count) {
  const hn::ScalableTag<W> d;
  if constexpr (How == Move::read) {
    store(d, load(d, tensor, count...), buffer, count...);
  } else if constexpr (How == Move::write) {
    store(d, load(d, buffer, count...), tensor, count...);
  } else {
    store(d, load(d, buffer, count...) + load(d, tensor, count...), tensor, count...);
  }
}

template <Move How, class W, class T>
HWY_INLINE void move_run(T* tensor, W* buffer, Copy::Axis run, bool in_vectors) {
  if (in_vectors) {
    int64_t i = 0;
    for (; i + lanes<W> <= run.size; i += lanes<W>) move_vector<How>(tensor + i, buffer + i);
    if (i == run.size) return;
    if (How == Move::add || i == 0) return move_vector<How>(tensor + i, buffer + i, run.size - i);
    return move_vector<How>(tensor + run.size - lanes<W>, buffer + run.size - lanes<W>);
  }
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  if (How == Move::read && run.step == 2 && run.buffer_step == 1) {
    const hn::ScalableTag<W> d;
    // Nothing need follow the last element.
    for (; done + lanes<W> < run.size; done += lanes<W>) {
      const T* const pairs = tensor + 2 * done;
      store(d, hn::ConcatEven(d, load(d, pairs + lanes<W>), load(d, pairs)), buffer + done);
    }
  }
#endif
#pragma GCC unroll 2
  for (int64_t i = done; i < run.size; ++i) {
    T& element = tensor[i * run.step];
    W& value = buffer[i * run.buffer_step];
    if constexpr (How == Move::read) {
      value = static_cast<W>(element);
    } else if constexpr (std::is_class_v<T>) {
      element = T::round(How == Move::add ? value + static_cast<W>(element) : value);
    } else {
      element = How == Move::add ? value + element : value;
    }
  }
}

template <Move How, class W, class T>
HWY_NOINLINE HWY_FLATTEN void move_elements(T* tensor, W* buffer, const Copy& copy) {
  const Copy::Axis run = copy.axes.back();
  const bool in_vectors = copy.moves_vectors();
  copy.for_each_run([&](int64_t there, int64_t here) HWY_ATTR {
    move_run<How>(tensor + there, buffer + here, run, in_vectors);
  });
}

/// Between a vector of pixels, which have `Count` values each and no gaps, and as many planes.
template <bool ToPlanes, int Count, class W>
HWY_INLINE void transpose_few(W* pixels, W* planes, int64_t step) {
  const hn::ScalableTag<W> d;
  hn::Vec<hn::ScalableTag<W>> rows[Count];
  if constexpr (ToPlanes) {
    if constexpr (Count == 2) hn::LoadInterleaved2(d, pixels, rows[0], rows[1]);
    if constexpr (Count == 3) hn::LoadInterleaved3(d, pixels, rows[0], rows[1], rows[2]);
    SAILFIN_UNROLL
    for (int i = 0; i < Count; ++i) hn::StoreU(rows[i], d, planes + i * step);
  } else {
    SAILFIN_UNROLL
    for (int i = 0; i < Count; ++i) rows[i] = hn::LoadU(d, planes + i * step);
    if constexpr (Count == 2) hn::StoreInterleaved2(rows[0], rows[1], d, pixels);
    if constexpr (Count == 3) hn::StoreInterleaved3(rows[0], rows[1], rows[2], d, pixels);
  }
}

/// Likewise for `block_side` values of pixels that are `pitch` apart.
template <bool ToPlanes, class W>
HWY_INLINE void transpose_block(W* pixels, int64_t pitch, W* planes, int64_t step) {
  const hn::ScalableTag<W> d;
  constexpr int64_t side = block_side<W>;
  hn::Vec<hn::ScalableTag<W>> rows[side];
  SAILFIN_UNROLL
  for (int64_t i = 0; i < side; ++i)
    rows[i] = ToPlanes ? load_blocks(d, pixels + i * pitch, side * pitch)
                       : hn::LoadU(d, planes + i * step);
  transpose_blocks(d, rows);
  SAILFIN_UNROLL
  for (int64_t i = 0; i < side; ++i) {
    if constexpr (ToPlanes) {
      hn::StoreU(rows[i], d, planes + i * step);
    } else {
      store_blocks(d, rows[i], pixels + i * pitch, side * pitch);
    }
  }
}

/// It goes through the tensor in order. The last vector or block overlaps the one before it.
template <bool ToPlanes, class W>
HWY_NOINLINE HWY_FLATTEN void transpose(W* tensor, W* buffer, const Transposition& given) {
  const Transposition t = given;
  constexpr int64_t side = block_side<W>;
  constexpr int64_t line = ScratchLayout::line_bytes / sizeof(W);
  const bool are_long = !t.tensor_has_planes && t.pitch >= line;
  t.outer.for_each_run([&](int64_t there, int64_t here) HWY_ATTR {
    W* const pixels = t.tensor_has_planes ? buffer + here : tensor + there;
    W* const planes = t.tensor_has_planes ? tensor + there : buffer + here;
    const auto for_each_vector = [&](const auto& visit) HWY_ATTR {
      for (int64_t i = 0; i < t.pixels; i += lanes<W>) visit(std::min(i, t.pixels - lanes<W>));
    };
    if (t.planes < side) {
      return for_each_vector([&](int64_t i) HWY_ATTR {
        t.planes == 2 ? transpose_few<ToPlanes, 2>(pixels + 2 * i, planes + i, t.plane_step)
                      : transpose_few<ToPlanes, 3>(pixels + 3 * i, planes + i, t.plane_step);
      });
    }
    const int64_t together = t.tensor_has_planes ? side : t.planes;
    for (int64_t first = 0; first < t.planes; first += together) {
      for_each_vector([&](int64_t i) HWY_ATTR {
        for (int64_t next = first; next < first + together; next += side) {
          const int64_t plane = std::min(next, t.planes - side);
          // The hardware does not follow long pixels that are taken side by side.
          if (are_long && next % line == 0) {
            SAILFIN_UNROLL
            for (int64_t j = 0; j < lanes<W>; ++j) prefetch(pixels + plane, (i + j + 16) * t.pitch);
          }
          transpose_block<ToPlanes>(pixels + i * t.pitch + plane, t.pitch,
                                    planes + plane * t.plane_step + i, t.plane_step);
        }
      });
    }
  });
}

template <class W>
HWY_FLATTEN void add_scaled(const W* buffer, W factor, const Copy& copy, W* tensor) {
  const hn::ScalableTag<W> d;
  const auto factors = hn::Set(d, factor);
  const Copy::Axis run = copy.axes.back();
  const int64_t in_vectors = copy.moves_vectors() ? run.size / lanes<W> * lanes<W> : 0;
  copy.for_each_run([&](int64_t there, int64_t here) HWY_ATTR {
    W* const to = tensor + there;
    const W* const from = buffer + here;
    int64_t i = 0;
    for (; i < in_vectors; i += lanes<W>)
      store(d, hn::MulAdd(load(d, from + i), factors, load(d, to + i)), to + i);
    for (; i < run.size; ++i) to[i * run.step] += factor * from[i * run.buffer_step];
  });
}

/// Calls use(the tensor's elements), for any type whose sums are W.
template <class W, class Use>
void with_elements(void* tensor, DType type, const Use& use) {
  if constexpr (std::is_same_v<W, float>) {
    if (type == DType::f16) return use(static_cast<Half*>(tensor));
    if (type == DType::bf16) return use(static_cast<BFloat*>(tensor));
  }
  use(static_cast<W*>(tensor));
}

template <Move How, class W>
void move(void* tensor, DType type, const Copy& copy, W* buffer) {
  const Copy ordered = copy.in_loop_order();
  if (How != Move::add && !ordered.moves_vectors() && size_of(type) == sizeof(W)) {
    if (const auto t = Transposition::of(ordered, {lanes<W>, sizeof(W), most_vectors})) {
      const bool to_planes = t->tensor_has_planes == (How == Move::write);
      return (to_planes ? transpose<true, W> : transpose<false, W>)(static_cast<W*>(tensor), buffer,
                                                                    *t);
    }
  }
  with_elements<W>(tensor, type,
                   [&](auto* elements) { move_elements<How>(elements, buffer, ordered); });
}

template <class W>
void write(W* buffer, const Copy& copy, void* tensor, DType type, bool accumulate) {
  (accumulate ? move<Move::add, W> : move<Move::write, W>)(tensor, type, copy, buffer);
}

template <class W>
bool has_nan(const W* values, int64_t count) {
  const hn::ScalableTag<W> d;
  auto found = hn::FirstN(d, 0);
  for (int64_t i = 0; i < count; i += lanes<W>)
    found = hn::Or(found, hn::IsNaN(hn::LoadU(d, values + i)));
  return !hn::AllFalse(d, found);
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
