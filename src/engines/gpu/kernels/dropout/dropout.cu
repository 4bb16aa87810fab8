// Dropout in either direction. An item is what one draw of noise serves.
#include "dropout/input.cuh"
#include "dropout/noise.cuh"

namespace sf {

template <class Index>
struct ItemPlace {
  Index in = 0;
  Index out = 0;
  Index noise = 0;
  Index second = 0;  ///< The item's number along the second axis.
};

template <int Rank, class Index>
SF_DEVICE ItemPlace<Index> place_of(const DropoutArguments& a, Index item) {
  ItemPlace<Index> place;
  SF_UNROLL
  for (int i = 0; i < Rank; ++i) {
    const Index at = i + 1 < Rank ? peel(item, a.axes[i].items) : item;
    place.in += at * static_cast<Index>(a.axes[i].in);
    place.out += at * static_cast<Index>(a.axes[i].out);
    place.noise += at * static_cast<Index>(a.axes[i].noise);
    if (i == 1) place.second = at;
  }
  return place;
}

template <class T, int Lanes, class Keeps>
SF_DEVICE Pack<T, Lanes> scaled(const Pack<T, Lanes>& pack, Wide<T> scale, const Keeps& keeps) {
  Array<Wide<T>, Lanes> values = widen(pack);
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) values[i] *= keeps(i) ? scale : Wide<T>{0};
  return narrow<T, Lanes>(values);
}

/// An item is a pack of adjacent elements, whose noise is adjacent too or, if Shared, one and the
/// same. Only a tensor of a single axis may end within a pack. Saving bits needs whole bytes from
/// neighbouring threads.
template <class T, int Lanes, class Index, int Rank, bool Shared, NoiseForm Source, NoiseForm Saved>
SF_KERNEL(dropout_threads)
void dropout_packs(const DropoutArguments a) {
  await_earlier_kernels();
  constexpr int items_each = dropout_packs_each;
  const Index first =
      static_cast<Index>(block_index()) * (dropout_threads * items_each) + thread_index();
  const Index whole_items = static_cast<Index>(Rank == 1 ? a.extent / Lanes : a.items);
  const T* const in = static_cast<const T*>(a.in);
  T* const out = static_cast<T*>(a.out);
  const auto scale = static_cast<Wide<T>>(a.scale);

  Array<ItemPlace<Index>, items_each> places;
  Array<Pack<T, Lanes>, items_each> packs{};
  SF_UNROLL
  for (int i = 0; i < items_each; ++i) {
    const Index item = first + i * dropout_threads;
    places[i] = place_of<Rank>(a, least<Index>(item, static_cast<Index>(a.items)));
    if (item < whole_items) packs[i] = load_input<Lanes>(in + places[i].in);
  }

  const NoiseReader<Source> reader{a};
  SF_UNROLL
  for (int i = 0; i < items_each; ++i) {
    const Index item = first + i * dropout_threads;
    const ItemPlace<Index> place = places[i];
    u32 bits = 0;
    if (item < whole_items) {
      const auto noise = reader.template read<Shared ? 1 : Lanes>(place.noise);
      const auto keeps = [&](int lane) { return noise.keeps(Shared ? 0 : lane); };
      store_pack(out + place.out, scaled(packs[i], scale, keeps));
      if constexpr (Saved == NoiseForm::bits) bits = bits_of<Lanes>(noise);
    } else if (Rank == 1 && Lanes > 1 && item < static_cast<Index>(a.items)) {
      SF_UNROLL_BY(1)
      for (int lane = 0; lane < static_cast<int>(a.extent % Lanes); ++lane) {
        const bool kept = reader.template read<1>(place.noise + (Shared ? 0 : lane)).keeps(0);
        store_pack(out + place.out + lane,
                   scaled(load_input<1>(in + place.in + lane), scale, [&](int) { return kept; }));
        bits |= kept ? 1U << lane : 0;
      }
    }
    if constexpr (Saved == NoiseForm::bits) {
      bits <<= place.noise & 7;
      SF_UNROLL
      for (int partner = 1; partner * Lanes < 8; partner *= 2) bits |= shuffle_xor(bits, partner);
      if (item < static_cast<Index>(a.items) && (place.noise & 7) == 0) {
        static_cast<u8*>(a.saved)[place.noise >> 3] = static_cast<u8>(bits & a.keeps_any);
      }
    }
  }
}

/// Channels-last: an item is a pack of lanes (the first axis) by some pixels (the second), so that
/// a draw, which runs along the pixels, still serves eight elements. Where planes start within a
/// draw, an item takes 24 pixels out of four.
template <class T, int Lanes, class Index, int Rank, int Pixels, NoiseForm Source, NoiseForm Saved>
SF_KERNEL(dropout_threads)
void dropout_tiles(const DropoutArguments a) {
  await_earlier_kernels();
  const Index item = static_cast<Index>(block_index()) * dropout_threads + thread_index();
  if (item >= static_cast<Index>(a.items)) return;
  const ItemPlace<Index> place = place_of<Rank>(a, item);
  const int pixels =
      Pixels == 8 ? 8 : least<Index>(static_cast<Index>(a.extent) - place.second * Pixels, Pixels);
  const T* const in = static_cast<const T*>(a.in) + place.in;
  T* const out = static_cast<T*>(a.out) + place.out;
  const auto scale = static_cast<Wide<T>>(a.scale);

  Array<Pack<T, Lanes>, 8> packs;
  const auto load_from = [&](int first) {
    SF_UNROLL
    for (int i = 0; i < 8; ++i) {
      packs[i] =
          load_input<Lanes>(in + least(first + i, pixels - 1) * static_cast<Index>(a.pixel_in));
    }
  };
  const auto store_from = [&](int first, const auto& noise) {
    SF_UNROLL
    for (int i = 0; i < 8; ++i) {
      const auto pack = scaled(packs[i], scale, [&](int lane) { return noise[lane].keeps(i); });
      if (first + i < pixels) store_pack(out + (first + i) * static_cast<Index>(a.pixel_out), pack);
    }
  };

  load_from(0);
  const NoiseReader<Source> reader{a};
  Array<Choose<Pixels == 8 && Source == NoiseForm::seed, Draws, Bits>, Lanes> noise;
  SF_UNROLL
  for (int lane = 0; lane < Lanes; ++lane) {
    const Index first = place.noise + lane * static_cast<Index>(a.lane_noise);
    if constexpr (Pixels == 8) {
      noise[lane] = reader.template read<8>(first);
      if constexpr (Saved == NoiseForm::bits) {
        static_cast<u8*>(a.saved)[first >> 3] =
            static_cast<u8>(bits_of<8>(noise[lane]) & a.keeps_any);
      }
    } else {
      const int skipped = static_cast<int>(first & 7);
      u32 bits = 0;
      SF_UNROLL_BY(1)
      for (int at = 0; at < skipped + pixels; at += 8) {
        bits |= bits_of<8>(reader.template read<8>(first - skipped + at)) << at;
      }
      noise[lane] = {bits >> skipped};
    }
  }
  store_from(0, noise);
  if constexpr (Pixels > 8) {
    for (int first = 8; first < pixels; first += 8) {
      load_from(first);
      SF_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) noise[lane].bits >>= 8;
      store_from(first, noise);
    }
  }
}

/// Writes a mask by itself: a thread takes eight elements of the noise. Bytes go where the axes'
/// `out` steps say.
template <class Index, int Rank, NoiseForm Saved>
SF_KERNEL(dropout_threads)
void dropout_mask(const DropoutArguments a) {
  await_earlier_kernels();
  const Index first = (static_cast<Index>(block_index()) * dropout_threads + thread_index()) * 8;
  const auto count = static_cast<int>(least<Index>(static_cast<Index>(a.extent) - first, 8));
  if (count <= 0) return;
  const u32 bits = bits_of<8>(NoiseReader<NoiseForm::seed>{a}.read<8>(first)) & a.keeps_any;
  u8* const mask = static_cast<u8*>(a.saved);
  if constexpr (Saved == NoiseForm::bits) {
    mask[first >> 3] = static_cast<u8>(bits & ((1U << count) - 1));
  } else {
    for (int i = 0; i < count; ++i) mask[place_of<Rank>(a, first + i).out] = bits >> i & 1;
  }
}

/// One thread, after all that read the state.
template <bool Advance>
SF_KERNEL(dropout_threads)
void dropout_state(const DropoutArguments a) {
  await_earlier_kernels();
  u64* const state = static_cast<u64*>(a.source);
  if (u64* const saved = static_cast<u64*>(a.saved)) {
    saved[0] = state != nullptr ? state[0] : a.seed;
    saved[1] = state != nullptr ? state[1] : a.offset;
  }
  if constexpr (Advance) ++state[1];
}

}  // namespace sf
