// Between an image of a few channels and a padded copy whose pixels each hold a small block of its
// own: [row][column][channel, up to Pitch].
#include "convolution/arguments.hpp"
#include "pack.cuh"

namespace sf {

template <class T, int Channels, int Pitch, int Rows, int Columns, bool Unfold>
SF_KERNEL(conv_threads)
void fold(const FoldArguments a) {
  constexpr int size = Rows * Columns * Pitch;
  constexpr int lanes = least<int>(size & -size, access_bytes / sizeof(T));
  int image = static_cast<int>(block_index()) * conv_threads + static_cast<int>(thread_index());
  if (image >= a.pixels) return;
  T* const folded = static_cast<T*>(a.folded) + i64{image} * size;
  const int left = peel(image, a.columns) * Columns - a.pad_left;
  const int top = peel(image, a.rows) * Rows - a.pad_top;
  const int slice = peel(image, a.slices);
  T* const corner = static_cast<T*>(a.image) + image * a.strides[0] + slice * a.strides[2] +
                    top * a.strides[3] + left * a.strides[4];

  Array<Pack<T, lanes>, size / lanes> packs{};
  SF_UNROLL
  for (int i = 0; i < (Unfold ? size / lanes : 0); ++i)
    packs[i] = load_pack<lanes>(folded + i * lanes);
  SF_UNROLL
  for (int i = 0; i < size; ++i) {
    const int channel = i % Pitch;
    const int column = i / Pitch % Columns;
    const int row = i / Pitch / Columns;
    if (channel >= Channels || !within(top + row, a.height) || !within(left + column, a.width))
      continue;
    T* const at = corner + channel * a.strides[1] + row * a.strides[3] + column * a.strides[4];
    if constexpr (Unfold) {
      *at = packs[i / lanes][i % lanes];
    } else {
      packs[i / lanes][i % lanes] = read_only(at);
    }
  }
  SF_UNROLL
  for (int i = 0; i < (Unfold ? 0 : size / lanes); ++i) store_pack(folded + i * lanes, packs[i]);
}

}  // namespace sf
