// Fprop and dgrad. A block keeps its pixels, which lie in one phase, for several slices.
#include "convolution/planes/tile.cuh"

namespace sf {

template <class S>
using TapWeights = Pack<float, planes_tap_floats(S::weights)>;

/// To shared memory, as [slice][chunk][tap][weight].
template <class S>
SF_DEVICE void stage_weights(const PlanesPixelArguments& a, int first_slice, int slices) {
  const auto* const weights = static_cast<const typename S::T*>(a.weights);
  const int count = slices * static_cast<int>(a.chunks.value * a.taps.value) * S::weights;
  SF_UNROLL_BY(4)
  for (int i = static_cast<int>(thread_index()); i < count; i += planes_threads) {
    const int weight = i % S::weights;
    int slice = i / S::weights;
    const int tap = peel(slice, a.taps);
    const int depth = peel(slice, a.chunks) * S::depth + S::source_of(weight) % S::depth;
    int group = (first_slice + slice) * S::results + S::result_of(weight);
    const int column = peel(group, a.group_columns);
    reinterpret_cast<TapWeights<S>*>(shared_memory())[i / S::weights][weight] =
        widen(read_only(weights + (group * a.weight_group_step + column * a.weight_column_step +
                                   depth * a.weight_depth_step + tap * a.weight_tap_step)));
  }
  barrier();
}

/// Calls visit(tap, at) for a phase's taps along the axes from this one on.
template <int Axis, class Visit>
SF_DEVICE void for_each_tap(const PixelProblem& p, const Phase& phase, int tap, Array<int, 3> at,
                            const Visit& visit) {
  if constexpr (Axis == 3) {
    visit(tap, at);
  } else {
    tap += phase.taps[Axis].first_tap;
    at[Axis] = phase.taps[Axis].first_offset;
    SF_UNROLL_BY(1)
    for (int i = 0; i < phase.taps[Axis].count; ++i) {
      for_each_tap<Axis + 1>(p, phase, tap, at, visit);
      tap += p.axes[Axis].tap_step;
      at[Axis] += p.axes[Axis].offset_step;
    }
  }
}

/// One thread's pixels.
template <class S>
class Pixels {
  using T = typename S::T;
  static constexpr int count = planes_thread_pixels;

 public:
  using Sums = Array<Array<float, S::results>, count>;

  SF_DEVICE Pixels(const PlanesPixelArguments& a, const Phase& phase, int block) : a_{a} {
    const auto thread = static_cast<int>(thread_index());
    const int first = (block * planes_threads + thread / lanes * lanes) * count + thread % lanes;
    SF_UNROLL
    for (int i = 0; i < count; ++i) {
      const int pixel = first + i * lanes;
      const StreamPlace corner = StreamPlace{a.problem.stream, pixel}.corner(a.problem.stream);
      corners_[i] = Spot<S>::of(a.layout, corner.at, corner.image);
      places_[i] = phase.place_of(a.problem, pixel);
      if (places_[i] == Phase::no_row) corners_[i].at[2] = far_outside;
    }
  }

  SF_DEVICE Sums start(int channel) const {
    const PixelProblem& p = a_.problem;
    Sums sums{};
    if (p.bias == nullptr) return sums;
    const Channels<T, S::results> bias{static_cast<const T*>(p.bias),
                                       static_cast<u32>(channel * p.bias_step), p.bias_step, true};
    SF_UNROLL
    for (int i = 0; i < count * S::results; ++i)
      sums[i / S::results][i % S::results] = bias[i % S::results];
    return sums;
  }

  SF_DEVICE void add_tap(Sums& sums, int first_source, const Array<int, 3>& at,
                         const TapWeights<S>& weights) const {
    const PlanesTensor& layout = a_.layout;
    auto move = Spot<S>::of(layout, at);
    move.offset += first_source * layout.channel_step;
    Array<Channels<T, S::sources>, count> values;
    SF_UNROLL
    for (int i = 0; i < count; ++i) {
      values[i] = {static_cast<const T*>(a_.source), corners_[i].offset + move.offset,
                   layout.channel_step, corners_[i].allows(move, layout)};
    }
    SF_UNROLL
    for (int w = 0; w < S::weights; ++w) {
      SF_UNROLL
      for (int i = 0; i < count; ++i) {
        float& sum = sums[i][S::result_of(w)];
        sum = multiply_add(values[i][S::source_of(w)], weights[w], sum);
      }
    }
  }

  SF_DEVICE void store(const Sums& sums, int channel) const {
    SF_UNROLL
    for (int i = 0; i < count; ++i) {
      if (places_[i] == Phase::no_row) continue;
      T* to = static_cast<T*>(a_.problem.result) +
              (static_cast<int>(places_[i]) + channel * a_.result_channel_step);
      const int step = a_.result_channel_step;
      Array<float, S::results> values = sums[i];
      if (a_.accumulate) {
        SF_UNROLL
        for (int r = 0; r < S::results; ++r) values[r] += widen(to[r * i64{step}]);
      }
      SF_UNROLL
      for (int r = 0; r < S::results; ++r, to += step) *to = narrow<T, 1>({{values[r]}})[0];
    }
  }

 private:
  static constexpr int far_outside = -(1 << 30);

  const PlanesPixelArguments& a_;
  Array<Spot<S>, count> corners_;
  Array<u32, count> places_;
};

template <class S>
SF_KERNEL(planes_threads)
void planes_fprop_dgrad(const PlanesPixelArguments a) {
  int block = static_cast<int>(block_index());
  const Phase phase{a.problem, peel(block, a.phases)};
  const Pixels<S> pixels{a, phase, peel(block, a.pixel_blocks)};
  const int first_slice = block * a.block_slices;
  const int slices = least(a.block_slices, a.slices - first_slice);
  await_earlier_kernels();
  stage_weights<S>(a, first_slice, slices);

  const auto* weights = reinterpret_cast<const TapWeights<S>*>(shared_memory());
  SF_UNROLL_BY(1)
  for (int slice = first_slice; slice < first_slice + slices; ++slice) {
    const int channel = slice * S::results;
    const int first_source = divide(channel, a.group_columns) * a.problem.group_depth;
    auto sums = pixels.start(channel);
    SF_UNROLL_BY(1)
    for (int depth = 0; depth < a.problem.group_depth; depth += S::depth) {
      for_each_tap<S::first_axis>(a.problem, phase, 0, {}, [&](int tap, const Array<int, 3>& at) {
        pixels.add_tap(sums, first_source + depth, at, weights[tap]);
      });
      weights += a.taps.value;
    }
    pixels.store(sums, channel);
  }
}

}  // namespace sf
