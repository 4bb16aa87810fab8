// Between an image of a few channels and a padded copy whose pixels each hold a small block of its
// own: [row][column][channel, up to Pitch].
#include "convolution/arguments.hpp"
#include "convolution/repair.cuh"

namespace sf {

/// A thread for each folded pixel, which is one column wide.
template <class T, int Channels, int Pitch, int Rows>
SF_KERNEL(conv_threads)
void fold(const FoldArguments a) {
  await_earlier_kernels();
  constexpr int size = Rows * Pitch;
  constexpr int lanes = least<int>(size & -size, access_bytes / sizeof(T));
  int image = static_cast<int>(block_index()) * conv_threads + static_cast<int>(thread_index());
  if (image >= a.pixels) return;
  T* const folded = static_cast<T*>(a.folded) + i64{image} * size;
  const int column = peel(image, a.columns) - a.pad_left;
  const int top = peel(image, a.rows) * Rows - a.pad_top;
  const int slice = peel(image, a.slices);
  const int corner =
      image * a.strides[0] + slice * a.strides[2] + top * a.strides[3] + column * a.strides[4];

  Array<Pack<T, lanes>, size / lanes> packs{};
  SF_UNROLL
  for (int i = 0; i < size; ++i) {
    const int channel = i % Pitch;
    const int row = i / Pitch;
    const T* const at =
        static_cast<const T*>(a.image) + (corner + channel * a.strides[1] + row * a.strides[3]);
    if ((channel < Channels) & within(top + row, a.height) & within(column, a.width)) {
      packs[i / lanes][i % lanes] = read_only(at);
    }
  }
  SF_UNROLL
  for (int i = 0; i < size / lanes; ++i) store_pack(folded + i * lanes, packs[i]);
}

/// A thread for each column of the image within one folded row.
template <class T, int Channels, int Pitch, int Rows, int Columns>
SF_KERNEL(conv_threads)
void unfold(const FoldArguments a) {
  await_earlier_kernels();
  constexpr int lanes = Pitch & -Pitch;
  int image = static_cast<int>(block_index()) * conv_threads + static_cast<int>(thread_index());
  if (image >= a.pixels * Columns) return;
  const int in_block = image % Columns;
  image /= Columns;
  const T* const folded =
      static_cast<const T*>(a.folded) + (i64{image} * Rows * Columns + in_block) * Pitch;
  const int column = peel(image, a.columns) * Columns + in_block - a.pad_left;
  const int top = peel(image, a.rows) * Rows - a.pad_top;
  const int corner = image * a.strides[0] + top * a.strides[3] + column * a.strides[4];

  Array<Pack<T, lanes>, Rows * Pitch / lanes> packs;
  SF_UNROLL
  for (int i = 0; i < Rows * Pitch; i += lanes) {
    packs[i / lanes] = load_pack<lanes>(folded + i / Pitch * Columns * Pitch + i % Pitch);
  }
  SF_UNROLL
  for (int i = 0; i < Rows * Pitch; ++i) {
    const int channel = i % Pitch;
    const int row = i / Pitch;
    T* const at = static_cast<T*>(a.image) + (corner + channel * a.strides[1] + row * a.strides[3]);
    if ((channel < Channels) & within(top + row, a.height) & within(column, a.width)) {
      *at = packs[i / lanes][i % lanes];
    }
  }

  // A dy that is not finite leaves nothing finite in a folded pixel, so one element tells.
  if (is_finite(widen(packs[0][0])) || !within(column, a.width)) return;
  SF_UNROLL_BY(1)
  for (int i = 0; i < Rows * Channels; ++i) {
    if (const int row = top + i / Channels; within(row, a.height))
      ResultRepair<T>{a.formula}.in_place((image * a.height + row) * a.width + column,
                                          i % Channels);
  }
}

}  // namespace sf
