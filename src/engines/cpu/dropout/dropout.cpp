// Draws keep bits for a short run of the noise, then scales the elements that they belong to.
#include "engines/cpu/dropout/dropout.hpp"

#include "engines/cpu/tiling.hpp"
#include "engines/dropout_axes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/dropout/dropout.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/dropout/keep_bits.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

// A block of a channels-last tensor.
constexpr int64_t block_lanes = 256;
constexpr int64_t block_pixels = 512;
// Lines up to this long are scaled several at a time, by a table of factors.
constexpr int64_t short_line = 64;
constexpr int64_t short_line_of_shared_noise = 256;
constexpr int64_t table_factors = 1024;

template <class T>
class Scaler {
  using W = Wide<T>;
  using Word = hwy::MakeUnsigned<W>;
  static constexpr hn::ScalableTag<W> d{};
  static constexpr hn::ScalableTag<Word> words{};
  static constexpr int64_t width = lanes<W>;

 public:
  Scaler(const Dropout& dropout, const DropoutAxes& axes, const NoiseSource& source)
      : axes_{axes},
        crossing_{source.kind == NoiseKind::mask_bytes ? 0 : crossing_axis(axes)},
        scale_{static_cast<W>(dropout.scale())},
        bits_{source} {}

  void run(const RunArguments& run, const Box& box) {
    visit(box, axes_.size() - 1,
          {static_cast<const T*>(run.ports[Dropout::in]), static_cast<T*>(run.ports[Dropout::out]),
           0});
  }

 private:
  struct Cursor {
    const T* in;
    T* out;
    int64_t noise;

    [[nodiscard]] Cursor moved(const DropoutAxis& axis, int64_t steps) const {
      return {in + steps * axis.in, out + steps * axis.out, noise + steps * axis.noise};
    }
  };

  // NOLINTNEXTLINE(misc-no-recursion): once for each axis.
  void visit(const Box& box, std::size_t axis, Cursor at) {
    at = at.moved(axes_[axis], box[axis].begin);
    const int64_t count = length(box[axis]);
    if (axis == 1 && has_short_lines()) {
      scale_short_lines(at, count);
    } else if (axis > 0) {
      for (int64_t i = 0; i < (axis == crossing_ ? 1 : count); ++i) {
        visit(box, axis - 1, at.moved(axes_[axis], i));
      }
    } else if (crossing_ > 0) {
      scale_block(at, count, length(box[crossing_]));
    } else {
      for (int64_t i = 0; i < count; i += KeepBits::longest) {
        scale_line(at.moved(axes_[0], i), std::min(count - i, KeepBits::longest));
      }
    }
  }

  /// Small planes, or pixels of few channels, that follow one another. No box cuts so short a line.
  [[nodiscard]] bool has_short_lines() const {
    const int64_t line = axes_[0].extent;
    return crossing_ == 0 &&
           line <= (axes_[1].noise == 0 ? short_line_of_shared_noise : short_line) &&
           axes_[0].is_contiguous() && axes_[1].in == line && axes_[1].out == line;
  }

  /// `kept(i)` gives the lanes to keep from element i on.
  template <class Kept>
  HWY_INLINE auto factors_of(const Kept& kept) const {
    return [kept, factor = scale_](int64_t i) HWY_ATTR {
      return hn::IfThenElseZero(hn::RebindMask(d, kept(i)), hn::Set(d, factor));
    };
  }

  template <class Factors>
  static HWY_INLINE void scale(const T* in, T* out, int64_t count, const Factors& factors) {
    constexpr int64_t ahead = 8192 / sizeof(T);
    int64_t i = 0;
    for (; i + width <= count; i += width) {
      store(d, hn::Mul(load(d, in + i), factors(i)), out + i);
      prefetch(in + i, ahead);
      prefetch(out + i, ahead);
    }
    if (i < count) store(d, hn::Mul(load(d, in + i, count - i), factors(i)), out + i, count - i);
  }

  void scale_line(Cursor at, int64_t count) {
    const DropoutAxis& axis = axes_[0];
    if (axis.is_contiguous()) return scale_packed(at, count);
    T values[KeepBits::longest];
    for (int64_t i = 0; i < count; ++i) values[i] = at.in[i * axis.in];
    scale_packed({values, values, at.noise}, count);
    for (int64_t i = 0; i < count; ++i) at.out[i * axis.out] = values[i];
  }

  /// Calls use(factors) for a line's elements from that place in the noise on.
  template <class Use>
  HWY_INLINE void with_factors(int64_t noise, int64_t count, const Use& use) {
    const int64_t step = axes_[0].noise;
    if (step == 0) {
      const auto all = hn::TestBit(hn::Set(words, bits_.find(noise, 1).word(0)), hn::Set(words, 1));
      return use(factors_of([&](int64_t) HWY_ATTR { return all; }));
    }
    const BitRun bits = bits_.find(noise, count, step);
    const auto own_bit = hn::Shl(hn::Set(words, 1), hn::Iota(words, 0));
    use(factors_of([&](int64_t i)
                       HWY_ATTR { return hn::TestBit(hn::Set(words, bits.word(i)), own_bit); }));
  }

  HWY_FLATTEN void scale_packed(Cursor at, int64_t count) {
    with_factors(at.noise, count,
                 [&](const auto& factors) HWY_ATTR { scale(at.in, at.out, count, factors); });
  }

  HWY_FLATTEN void scale_short_lines(Cursor at, int64_t lines) {
    const int64_t count = axes_[0].extent;
    const int64_t step = axes_[1].noise;
    // Lines that share their noise share the table, so a short one costs less.
    const int64_t together = std::min(table_factors / count, step == 0 ? width : lines);
    W table[table_factors + width];
    for (int64_t first = 0; first < lines; first += together) {
      const Cursor run = at.moved(axes_[1], first);
      const int64_t taken = std::min(together, lines - first);
      for (int64_t line = 0; line < taken && (step != 0 || first == 0); ++line) {
        with_factors(run.noise + line * step, count, [&](const auto& factors) HWY_ATTR {
          for (int64_t i = 0; i < count; i += width) store(d, factors(i), table + line * count + i);
        });
      }
      scale(run.in, run.out, taken * count, [&](int64_t i) HWY_ATTR { return load(d, table + i); });
    }
  }

  /// A word holds 32 pixels of one lane, so each pixel tests the same bit of adjacent words.
  HWY_FLATTEN void scale_block(Cursor at, int64_t count, int64_t pixels) {
    Word kept[block_pixels / 32][block_lanes];
    for (int64_t lane = 0; lane < round_up(count, width); ++lane) {
      const BitRun bits = bits_.find(at.noise + std::min(lane, count - 1) * axes_[0].noise, pixels);
      for (int64_t pixel = 0; pixel < pixels; pixel += 32)
        kept[pixel / 32][lane] = bits.word(pixel);
    }
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const Cursor line = at.moved(axes_[crossing_], pixel);
      const auto bit = hn::Set(words, Word{1} << pixel % 32);
      scale(line.in, line.out, count, factors_of([&](int64_t lane) HWY_ATTR {
              return hn::TestBit(hn::LoadU(words, &kept[pixel / 32][lane]), bit);
            }));
    }
  }

  const DropoutAxes& axes_;
  std::size_t crossing_;
  W scale_;
  KeepBits bits_;
};

void save_mask(const Dropout& dropout, const NoiseSource& source, Range range, std::uint8_t* mask) {
  KeepBits bits{source};
  const Tensor& saved = dropout.tensor(Dropout::saved);
  for (int64_t first = range.begin; first < range.end; first += KeepBits::longest) {
    const int64_t count = std::min(range.end - first, KeepBits::longest);
    const BitRun run = bits.find(first, count);
    if (dropout.saved_kind == NoiseKind::mask_bits) {
      std::copy_n(run.bytes + run.first / 8, ceil_div(count, 8), mask + first / 8);
      if (count % 8 != 0) mask[(first + count) / 8] &= (1U << count % 8) - 1;
      continue;
    }
    const int64_t row = saved.rank() > 0 ? saved.extents.back() : 1;
    const int64_t step = saved.rank() > 0 ? saved.strides.back() : 0;
    for (int64_t i = 0; i < count;) {
      int64_t offset = 0;
      int64_t rest = first + i;
      for (std::size_t axis = saved.rank(); axis-- > 0; rest /= saved.extents[axis]) {
        offset += rest % saved.extents[axis] * saved.strides[axis];
      }
      for (const int64_t end = std::min(count, i + row - (first + i) % row); i < end; ++i) {
        mask[std::exchange(offset, offset + step)] = run.word(i) & 1U;
      }
    }
  }
}

/// Without a vector's worth of adjacent lanes, it is cheaper to follow the noise and gather.
DropoutAxes axes_for(const Dropout& dropout) {
  DropoutAxes axes = dropout_axes(dropout);
  if (dropout.source_kind == NoiseKind::mask_bytes || axes[0].noise <= 1) return axes;
  if (crossing_axis(axes) > 0 && axes[0].extent > 4) return axes;
  std::iter_swap(axes.begin(), std::ranges::find(axes, 1, &DropoutAxis::noise));
  return axes;
}

template <class T>
Executable build(const Dropout& dropout, const Threads& threads) {
  const DropoutAxes axes = axes_for(dropout);
  const std::size_t crossing =
      dropout.source_kind == NoiseKind::mask_bytes ? 0 : crossing_axis(axes);
  Cuts cuts;
  for (std::size_t i = axes.size(); i-- > 0;) {
    cuts.push_back({i, axes[i].extent, i == 0 ? 256 : 1});
    if (crossing > 0 && i == 0) cuts.back().longest = block_lanes;
    if (crossing > 0 && i == crossing) cuts.back() = {i, axes[i].extent, 256, block_pixels};
  }
  const Tiling tiles{cuts, task_elements(threads, dropout.tensor(Dropout::in).elements(), 2)};
  const int64_t noise = dropout.noise.elements();
  const Tiling pieces{{{0, dropout.saves_mask() ? noise : 0, KeepBits::longest}},
                      task_elements(threads, noise, 0.5)};

  return [&dropout, &threads, axes, tiles, pieces, noise](const RunArguments& run) {
    NoiseSource source{dropout.source_kind, static_cast<std::uint8_t*>(run.ports[Dropout::source]),
                       ceil_div(noise, 8), dropout.read_seed(run.ports), dropout.threshold()};
    auto* const saved = static_cast<std::uint8_t*>(run.ports[Dropout::saved]);
    threads.for_each(pieces.count(),
                     [&](int64_t task) { save_mask(dropout, source, pieces[task][0], saved); });
    if (dropout.saved_kind == NoiseKind::mask_bits) {
      source.kind = NoiseKind::mask_bits;
      source.mask = saved;
    }
    threads.for_each(tiles.count(), [&](int64_t task) HWY_ATTR {
      Scaler<T>{dropout, axes, source}.run(run, tiles[task]);
    });
    dropout.save_seed(run.ports);
    dropout.advance_state(run.ports);
  };
}

}  // namespace

auto dropout_builder(DType type) -> decltype(&build<float>) {
#if HWY_HAVE_FLOAT64
  if (type == DType::f64) return build<double>;
#endif
  if (type == DType::f16) return build<Half>;
  if (type == DType::bf16) return build<BFloat>;
  return type == DType::f32 ? build<float> : nullptr;
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(dropout_builder);

Offer offer_dropout(const Problem& problem) {
  const auto& dropout = problem.as<Dropout>();
  const auto build = HWY_DYNAMIC_DISPATCH(dropout_builder)(dropout.type());
  if (build == nullptr) return refuse("this CPU has no f64 vectors");
  return propose({.guarantees = widened_guarantees(dropout.type()),
                  .build = [&dropout, &threads = *problem.device.threads, build](
                               std::span<const GpuKernel>) { return build(dropout, threads); }});
}

}  // namespace sailfin::impl::cpu
#endif
