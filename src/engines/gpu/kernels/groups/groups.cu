// Convolution in narrow groups, for 16-bit tensors in either layout. A block keeps some channels
// and walks along the pixels in steps, multiplying one step while it reads the next.
#include "groups/ring.cuh"

namespace sf {

template <class Element, int Channels, int WindowRows, int WindowColumns, GroupsAccess Source,
          GroupsAccess Result, bool Spread>
struct GroupsShape {
  using T = Element;
  static constexpr int channels = Channels;
  static constexpr int window_rows = WindowRows;
  static constexpr int window_columns = WindowColumns;
  static constexpr GroupsAccess source_access = Source;
  static constexpr GroupsAccess result_access = Result;
  static constexpr bool spread = Spread;

  static constexpr int taps = WindowRows * WindowColumns;
  static constexpr int slices = Channels / groups_slice;
  static constexpr int pixel_bytes = groups_pixel_bytes(Channels);
  /// A bound on threads that limits registers as a bound on blocks would.
  static constexpr int resident_threads = groups_resident_blocks(taps) * groups_threads;
};

constexpr int groups_warps = groups_threads / lanes;

/// As load_matrices gives them.
using Matrices = Array<u32, 4>;
using MatrixSums = Array<float, 4>;

SF_DEVICE int own_lane() { return static_cast<int>(thread_index() % lanes); }
SF_DEVICE int own_warp() { return static_cast<int>(thread_index() / lanes); }

/// One slice of 16 shared pixels. Its matrices go along the channels first.
template <class S, bool Transposed>
SF_DEVICE Matrices load_slice(const char* pixels, int slice) {
  const int pixel = own_lane() / 16 * 8 + own_lane() % 8;
  const int octet = 2 * slice + own_lane() / 8 % 2;
  Matrices matrices;
  load_matrices<Transposed>(matrices.values, pixels + pixel * S::pixel_bytes + 16 * octet);
  return matrices;
}

/// A slice's block-diagonal weights, with a row for each channel of the result. They pass through
/// `scratch`, because the lanes that need a weight are not neighbours.
template <class S>
SF_DEVICE Array<Matrices, S::taps> load_weights(const GroupsArguments& a, int first_channel,
                                                int slice, char* scratch) {
  static_assert(groups_threads == groups_slice * groups_slice);
  const int row = static_cast<int>(thread_index() / groups_slice);
  const int column = static_cast<int>(thread_index() % groups_slice);
  const int group = row >> a.width_bits << a.width_bits;
  SF_UNROLL
  for (int i = 0; i < S::slices; ++i) {
    const int filter = first_channel + i * groups_slice + group;
    const bool wanted = (row ^ column) >> a.width_bits == 0 && filter < a.channels;
    const u16* const window = static_cast<const u16*>(a.weights) + i64{filter} * a.filter_step +
                              (row - group) * a.result_weight_step +
                              i64{column - group} * a.source_weight_step;
    SF_UNROLL
    for (int tap = 0; tap < S::taps; ++tap) {
      const int offset = tap / S::window_columns * a.down.weight_step +
                         tap % S::window_columns * a.across.weight_step;
      auto* const to =
          reinterpret_cast<u16*>(scratch + (tap * groups_slice + row) * S::pixel_bytes);
      to[i * groups_slice + column] = wanted ? read_only(window + offset) : u16{};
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

/// What the sums of an octet of channels start from.
template <class S>
SF_DEVICE MatrixSums load_bias(const GroupsArguments& a, int first_channel) {
  if (a.bias == nullptr || first_channel >= a.channels) return {};
  const auto* const from = static_cast<const typename S::T*>(a.bias) +
                           (first_channel + own_lane() % 4 * 2) * a.bias_step;
  const float even = widen(read_only(from));
  const float odd = widen(read_only(from + a.bias_step));
  return {{even, odd, even, odd}};
}

/// Fprop, and dgrad, which is the same sum with the weights reversed and transposed. A warp
/// multiplies 16 pixels of one slice at a time.
template <class S>
SF_KERNEL(S::resident_threads)
void groups_pixels(const GroupsArguments a) {
  using T = typename S::T;
  await_earlier_kernels();
  const Share<S::channels> share{a};
  SourceRing<S> ring{a, share};
  const Chunk<S::channels, S::result_access> result{a.result, a.result_layout, share.first_channel,
                                                    a.channels};
  char* const stage = ring.memory_after();
  const int slice = own_warp() % S::slices;
  const int channel = share.first_channel + slice * groups_slice;
  const Array<MatrixSums, 2> bias{{load_bias<S>(a, channel), load_bias<S>(a, channel + 8)}};
  const auto weights = load_weights<S>(a, share.first_channel, slice, ring.memory());

  for (int first = share.begin; first < share.end; first += a.step_pixels) {
    const int end = least(first + a.step_pixels, share.end);
    ring.advance(first, end);
    barrier();
    SF_UNROLL_BY(1)
    for (int at = own_warp() / S::slices * 16; first + at < end;
         at += groups_warps / S::slices * 16) {
      Array<MatrixSums, 2> sums = bias;
      const int pixel = first + at + own_lane() % 16;
      ring.for_each_tap(
          pixel, pixel < end, 2 * slice + own_lane() / 16, [&](int tap, const char* row) {
            Matrices source;
            load_matrices<false>(source.values, row);
            multiply_matrices(sums[0].values, source.values, weights[tap][0], weights[tap][1], T{});
            multiply_matrices(sums[1].values, source.values, weights[tap][2], weights[tap][3], T{});
          });
      char* const to =
          stage + (at + own_lane() / 4) * S::pixel_bytes + 32 * slice + own_lane() % 4 * 4;
      SF_UNROLL
      for (int i = 0; i < 4; ++i) {
        *reinterpret_cast<u32*>(to + i % 2 * 8 * S::pixel_bytes + i / 2 * 16) =
            round_pair(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1], T{});
      }
    }
    barrier();
    result.store(stage, first, end);
  }
}

/// Adds up the warps that share an octet, and writes the sums that lie within a group.
template <class S>
SF_DEVICE void store_weight_sums(const GroupsArguments& a, const Share<S::channels>& share,
                                 const Array<MatrixSums, S::taps>& sums) {
  constexpr int octets = S::channels / 8;
  constexpr int copy_sums = S::channels * S::taps * groups_slice;
  auto* const copies = reinterpret_cast<float*>(shared_memory());  // [copy][filter][tap][channel]
  const int octet = own_warp() % octets;
  float* const own = copies + own_warp() / octets * copy_sums + octet % 2 * 8 + own_lane() % 4 * 2;
  SF_UNROLL
  for (int i = 0; i < 2 * S::taps; ++i) {
    const int filter = octet / 2 * groups_slice + i % 2 * 8 + own_lane() / 4;
    *reinterpret_cast<Pack<float, 2>*>(own + (filter * S::taps + i / 2) * groups_slice) = {
        {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]}};
  }
  barrier();

  const int filter_sums = S::taps << a.width_bits;
  float* const to = static_cast<float*>(a.weights) +
                    (i64{share.number} * a.channels + share.first_channel) * filter_sums;
  const int count = least(S::channels, a.channels - share.first_channel) * filter_sums;
  SF_UNROLL_BY(1)
  for (int i = static_cast<int>(thread_index()); i < count; i += groups_threads) {
    const int line = i >> a.width_bits;
    const int group = line / S::taps % groups_slice >> a.width_bits;
    const float* const from = copies + line * groups_slice + i + ((group - line) << a.width_bits);
    float sum = 0;
    SF_UNROLL
    for (int copy = 0; copy < groups_warps / octets; ++copy) sum += from[copy * copy_sums];
    to[i] = sum;
  }
}

/// Wgrad, as far as one copy of the sums for each share. A warp multiplies 32 pixels at a time: a
/// slice of dy by one octet of x.
template <class S>
SF_KERNEL(S::resident_threads)
void groups_weights(const GroupsArguments a) {
  using T = typename S::T;
  constexpr int octets = S::channels / 8;
  await_earlier_kernels();
  const Share<S::channels> share{a};
  SourceRing<S> ring{a, share};
  Chunk<S::channels, S::result_access> dy{a.result, a.result_layout, share.first_channel,
                                          a.channels};
  char* const stage = ring.memory_after();
  const int octet = own_warp() % octets;
  Array<MatrixSums, S::taps> sums{};

  for (int first = share.begin; first < share.end; first += a.step_pixels) {
    const int end = least(first + a.step_pixels, share.end);
    // The products leave registers for only one chunk, so x and dy take turns to be on their way.
    dy.fetch(first, end);
    dy.deposit(stage, 0, dy.pixels);
    ring.advance(first, end);
    barrier();
    SF_UNROLL_BY(1)
    for (int at = own_warp() / octets * 32; first + at < end; at += groups_warps / octets * 32) {
      const Matrices early = load_slice<S, true>(stage + at * S::pixel_bytes, octet / 2);
      const Matrices late = load_slice<S, true>(stage + (at + 16) * S::pixel_bytes, octet / 2);
      const int pixel = first + at + own_lane();
      ring.for_each_tap(pixel, pixel < end, octet, [&](int tap, const char* row) {
        Matrices x;
        load_matrices<true>(x.values, row);
        multiply_matrices(sums[tap].values, early.values, x[0], x[1], T{});
        multiply_matrices(sums[tap].values, late.values, x[2], x[3], T{});
      });
    }
    barrier();
  }
  store_weight_sums<S>(a, share, sums);
}

}  // namespace sf
