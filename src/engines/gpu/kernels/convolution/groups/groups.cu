// Convolution in narrow groups on tensor cores, for tensors in either layout. A block keeps some
// channels and walks along the pixels in steps, multiplying one step while it reads the next.
#include "convolution/groups/ring.cuh"
#include "convolution/repair.cuh"

namespace sf {

/// A block takes Parts of each pixel, and no group crosses a Span of slices. A multiprocessor
/// has the registers for Resident blocks.
template <class Element, int Parts, int Span, int WindowRows, int WindowColumns,
          GroupsAccess Source, GroupsAccess Result, bool Spread, int Resident>
struct GroupsShape {
  using T = Element;
  using Part = Choose<sizeof(T) == 4, bf16, T>;
  static constexpr int parts = Parts;
  static constexpr int span = Span;
  static constexpr int window_rows = WindowRows;
  static constexpr int window_columns = WindowColumns;
  static constexpr GroupsAccess source_access = Source;
  static constexpr GroupsAccess result_access = Result;
  static constexpr bool spread = Spread;

  static constexpr int channel_parts = sizeof(T) / sizeof(Part);
  static constexpr int taps = WindowRows * WindowColumns;
  static constexpr int slices = Parts / groups_slice;
  static constexpr int pixel_bytes = groups_pixel_bytes(Parts);
  /// A bound on threads that limits registers as a bound on blocks would.
  static constexpr int resident_threads = Resident * groups_threads;

  static SF_DEVICE int span_start(int slice) { return slice / Span * Span; }
};

constexpr int groups_warps = groups_threads / lanes;

/// As load_matrices gives them.
using Matrices = Array<u32, 4>;
using MatrixSums = Array<float, 4>;

SF_DEVICE int own_lane() { return static_cast<int>(thread_index() % lanes); }
SF_DEVICE int own_warp() { return static_cast<int>(thread_index() / lanes); }

/// One slice of 16 shared pixels. Its matrices go along the parts first.
template <class S, bool Transposed>
SF_DEVICE Matrices load_slice(const char* pixels, int slice) {
  const int pixel = own_lane() / 16 * 8 + own_lane() % 8;
  const int octet = 2 * slice + own_lane() / 8 % 2;
  Matrices matrices;
  load_matrices<Transposed>(matrices.values, pixels + pixel * S::pixel_bytes + 16 * octet);
  return matrices;
}

template <class T>
SF_DEVICE u16 load_part(const T* from, int part) {
  if constexpr (sizeof(T) == 2)
    return read_only(from).bits;
  else
    return static_cast<u16>(split_in_two(bit_cast<u32>(read_only(from))) >> part % 2 * 16);
}

/// The block-diagonal weights between a slice of the result, a row for each part, and the k-th
/// slice of its span in the source. They pass through `scratch`, because the lanes that need a
/// weight are not neighbours.
template <class S>
SF_DEVICE Array<Matrices, S::taps> load_weights(const GroupsArguments& a, const Split& split,
                                                int slice, int k, char* scratch) {
  static_assert(groups_threads == groups_slice * groups_slice);
  const int row = static_cast<int>(thread_index() / groups_slice);
  const int column = static_cast<int>(thread_index() % groups_slice);
  SF_UNROLL
  for (int i = 0; i < S::slices; ++i) {
    int group = (i * groups_slice + row) / S::channel_parts;
    int source_group = ((S::span_start(i) + k) * groups_slice + column) / S::channel_parts;
    const int result = peel(group, a.width);
    const int source = peel(source_group, a.width);
    const int filter = split.first_channel + group * static_cast<int>(a.width.value);
    const bool wanted = group == source_group && filter < split.end_channel;
    const auto* const window = static_cast<const typename S::T*>(a.weights) +
                               i64{filter} * a.filter_step + result * a.result_weight_step +
                               source * a.source_weight_step;
    SF_UNROLL
    for (int tap = 0; tap < S::taps; ++tap) {
      const int offset = tap / S::window_columns * a.down.weight_step +
                         tap % S::window_columns * a.across.weight_step;
      auto* const to =
          reinterpret_cast<u16*>(scratch + (tap * groups_slice + row) * S::pixel_bytes);
      to[i * groups_slice + column] = wanted ? load_part(window + offset, row) : u16{};
    }
  }
  barrier();
  Array<Matrices, S::taps> weights;
  SF_UNROLL
  for (int tap = 0; tap < S::taps; ++tap)
    weights[tap] = load_slice<S, false>(scratch + tap * groups_slice * S::pixel_bytes, slice);
  barrier();
  return weights;
}

/// What the sums of an octet start from.
template <class S>
SF_DEVICE MatrixSums load_bias(const GroupsArguments& a, const Split& split, int octet) {
  const int channel = split.first_channel + (8 * octet + own_lane() % 4 * 2) / S::channel_parts;
  if (a.bias == nullptr || channel >= split.end_channel) return {};
  const auto* const from = static_cast<const typename S::T*>(a.bias) + channel * a.bias_step;
  const float even = widen(read_only(from));
  const float odd = S::channel_parts == 1 ? widen(read_only(from + a.bias_step)) : 0.0F;
  return {{even, odd, even, odd}};
}

/// One word of the result, from the sums of two neighbouring parts.
template <class T>
SF_DEVICE u32 finish_word(float even, float odd) {
  if constexpr (sizeof(T) == 2)
    return round_pair(even, odd, T{});
  else
    return bit_cast<u32>(even + odd);
}

/// Once the block has stored it.
template <class T>
SF_DEVICE void repair_split(const GroupsArguments& a, const Split& split) {
  const int channels = split.end_channel - split.first_channel;
  SF_UNROLL_BY(1)
  for (int i = static_cast<int>(thread_index()); i < (split.end - split.begin) * channels;
       i += groups_threads) {
    ResultRepair<T>{a.formula}.in_place(split.begin + i / channels,
                                        split.first_channel + i % channels);
  }
}

/// Fprop, and dgrad, which is the same sum with the weights reversed and transposed. A warp
/// makes 16 pixels of one slice at a time.
template <class S>
SF_KERNEL(S::resident_threads)
void groups_fprop_dgrad(const GroupsArguments a) {
  using Part = typename S::Part;
  await_earlier_kernels();
  const Split split{a};
  SourceRing<S> ring{a, split};
  const Chunk<typename S::T, S::parts, S::result_access> result{
      a.result, a.result_layout, split.first_channel, split.end_channel};
  char* const stage = ring.memory_after();
  const int slice = own_warp() % S::slices;
  const Array<MatrixSums, 2> bias{
      {load_bias<S>(a, split, 2 * slice), load_bias<S>(a, split, 2 * slice + 1)}};
  Array<Array<Matrices, S::taps>, S::span> weights;
  SF_UNROLL
  for (int k = 0; k < S::span; ++k) weights[k] = load_weights<S>(a, split, slice, k, ring.memory());

  float probe = 0;
  for (int first = split.begin; first < split.end; first += a.step_pixels) {
    const int end = least(first + a.step_pixels, split.end);
    ring.advance(first, end);
    barrier();
    SF_UNROLL_BY(1)
    for (int at = own_warp() / S::slices * 16; first + at < end;
         at += groups_warps / S::slices * 16) {
      Array<MatrixSums, 2> sums = bias;
      const int pixel = first + at + own_lane() % 16;
      const auto add_tap = [&](int tap, int k, const char* row) {
        const Matrices& w = weights[k][tap];
        Matrices source;
        load_matrices<false>(source.values, row);
        multiply_matrices(sums[0].values, source.values, w[0], w[1], Part{});
        multiply_matrices(sums[1].values, source.values, w[2], w[3], Part{});
      };
      const int octet = 2 * S::span_start(slice) + own_lane() / 16;
      ring.template for_each_tap<S::span>(pixel, pixel < end, octet, add_tap);
      // A source that is not finite leaves no column of its row finite. The lesser part of such an
      // f32 weight is NaN, and these are its two channels' sums for that part.
      probe += sums[0][0] + sums[1][2];
      char* const to =
          stage + (at + own_lane() / 4) * S::pixel_bytes + 32 * slice + own_lane() % 4 * 4;
      SF_UNROLL
      for (int i = 0; i < 4; ++i) {
        *reinterpret_cast<u32*>(to + i % 2 * 8 * S::pixel_bytes + i / 2 * 16) =
            finish_word<typename S::T>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
      }
    }
    barrier();
    result.store(stage, first, end);
  }
  if (barrier_any(!is_finite(probe))) repair_split<typename S::T>(a, split);
}

template <class S>
using WeightSums = Array<Array<MatrixSums, S::taps>, S::span>;

/// Adds up the warps that share an octet and the parts of a channel, and writes the sums that lie
/// within a group.
template <class S>
SF_DEVICE void store_weight_sums(const GroupsArguments& a, const Split& split,
                                 const WeightSums<S>& sums) {
  constexpr int octets = S::parts / 8;
  constexpr int line = S::span * groups_slice;
  constexpr int copy_sums = S::parts * S::taps * line;
  auto* const copies = reinterpret_cast<float*>(shared_memory());  // [copy][dy's part][tap][x's]
  const int octet = own_warp() % octets;
  float* const own =
      copies + own_warp() / octets * copy_sums + octet * 8 % line + own_lane() % 4 * 2;
  SF_UNROLL
  for (int i = 0; i < 2 * S::span * S::taps; ++i) {
    const int eighth = i % (2 * S::span);
    const int tap = i / (2 * S::span);
    const int part = S::span_start(octet / 2) * groups_slice + eighth * 8 + own_lane() / 4;
    const MatrixSums& four = sums[eighth / 2][tap];
    *reinterpret_cast<Pack<float, 2>*>(own + (part * S::taps + tap) *
                                                 line) = {{four[i % 2 * 2], four[i % 2 * 2 + 1]}};
  }
  barrier();

  const auto width = static_cast<int>(a.width.value);
  float* const to = static_cast<float*>(a.weights) +
                    (i64{split.number} * a.channels + split.first_channel) * S::taps * width;
  const int count = (split.end_channel - split.first_channel) * S::taps * width;
  SF_UNROLL_BY(1)
  for (int i = static_cast<int>(thread_index()); i < count; i += groups_threads) {
    int rest = i;
    const int in_group = peel(rest, a.width);
    const int filter = rest / S::taps;
    const int channel = divide(filter, a.width) * width + in_group;
    const float* const from = copies +
                              (filter * S::channel_parts * S::taps + rest % S::taps) * line +
                              channel * S::channel_parts % line;
    constexpr int pairs = S::channel_parts * S::channel_parts;
    float sum = 0;
    SF_UNROLL
    for (int j = 0; j < groups_warps / octets * pairs; ++j)
      sum += from[j / pairs * copy_sums + j % pairs / 2 * S::taps * line + j % pairs % 2];
    to[i] = sum;
  }
}

/// Wgrad, as far as one copy of the sums for each split. A warp multiplies 32 pixels at a time: a
/// span of dy by one octet of x.
template <class S>
SF_KERNEL(S::resident_threads)
void groups_wgrad(const GroupsArguments a) {
  using Part = typename S::Part;
  constexpr int octets = S::parts / 8;
  await_earlier_kernels();
  const Split split{a};
  SourceRing<S> ring{a, split};
  Chunk<typename S::T, S::parts, S::result_access> dy{a.result, a.result_layout,
                                                      split.first_channel, split.end_channel};
  char* const stage = ring.memory_after();
  const int octet = own_warp() % octets;
  WeightSums<S> sums{};

  for (int first = split.begin; first < split.end; first += a.step_pixels) {
    const int end = least(first + a.step_pixels, split.end);
    // The products leave registers for only one chunk, so x and dy take turns to be on their way.
    dy.fetch(first, end);
    dy.deposit(stage, 0, dy.pixels);
    ring.advance(first, end);
    barrier();
    SF_UNROLL_BY(1)
    for (int at = own_warp() / octets * 32; first + at < end; at += groups_warps / octets * 32) {
      Array<Matrices, 2 * S::span> halves;
      SF_UNROLL
      for (int i = 0; i < 2 * S::span; ++i) {
        halves[i] = load_slice<S, true>(stage + (at + i % 2 * 16) * S::pixel_bytes,
                                        S::span_start(octet / 2) + i / 2);
      }
      const int pixel = first + at + own_lane();
      ring.template for_each_tap<1>(pixel, pixel < end, octet, [&](int tap, int, const char* row) {
        Matrices x;
        load_matrices<true>(x.values, row);
        SF_UNROLL
        for (int i = 0; i < 2 * S::span; ++i) {
          multiply_matrices(sums[i / 2][tap].values, halves[i].values, x[i % 2 * 2],
                            x[i % 2 * 2 + 1], Part{});
        }
      });
    }
    barrier();
  }
  store_weight_sums<S>(a, split, sums);
}

}  // namespace sf
