// Between contiguous planes and packed pixels, a square tile at a time.
#include "convolution/arguments.hpp"
#include "pack.cuh"

namespace sf {

/// Planes move in packs of PlaneLanes, and pixels in packs of 16 bytes.
template <class T, int PlaneLanes, bool ToPlanes>
SF_DEVICE void transpose_tile(const TransposeArguments& a) {
  constexpr int side = transpose_side;
  constexpr int pixel_lanes = access_bytes / sizeof(T);
  int image = static_cast<int>(block_index());
  const int first_channel = peel(image, a.channel_tiles) * side;
  const i64 first_pixel = i64{peel(image, a.pixel_tiles)} * side;
  const int pixels = static_cast<int>(least<i64>(a.pixels - first_pixel, side));
  T* const planar = static_cast<T*>(a.planar) + image * a.image_step +
                    first_channel * a.channel_step + first_pixel;
  T* const interleaved =
      static_cast<T*>(a.interleaved) + (image * a.pixels + first_pixel) * a.pitch + first_channel;
  // Each pack of channels has its pixels in other banks.
  const auto slot = [](int channel, int pixel) {
    return reinterpret_cast<T*>(shared_memory()) + channel * side +
           (pixel ^ (channel / pixel_lanes * pixel_lanes));
  };

  const auto move_planes = [&] {
    constexpr int across = side / PlaneLanes;
    constexpr int down = transpose_threads / across;
    // More loads in flight would take the registers that wide packs need for more blocks.
    constexpr int batch = least(side / down, 8);
    const int pixel = static_cast<int>(thread_index()) % across * PlaneLanes;
    SF_UNROLL_BY(1)
    for (int first = static_cast<int>(thread_index()) / across; first < side;
         first += batch * down) {
      Array<Pack<T, PlaneLanes>, batch> packs;
      SF_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int channel = first + i * down;
        const bool inside = pixel < pixels && first_channel + channel < a.channels;
        T* const at = planar + channel * a.channel_step + pixel;
        if constexpr (ToPlanes) {
          using Moved = Words<T, PlaneLanes>;
          if (inside)
            *reinterpret_cast<Moved*>(at) = *reinterpret_cast<Moved*>(slot(channel, pixel));
        } else {
          packs[i] = load_pack<PlaneLanes>(at, inside);
        }
      }
      SF_UNROLL
      for (int i = 0; i < (ToPlanes ? 0 : batch); ++i)
        store_pack(slot(first + i * down, pixel), packs[i]);
    }
  };

  const auto move_pixels = [&] {
    constexpr int across = side / pixel_lanes;
    constexpr int rounds = side * across / transpose_threads;
    const int channel = static_cast<int>(thread_index()) % across * pixel_lanes;
    Array<Pack<T, pixel_lanes>, rounds> packs;
    SF_UNROLL
    for (int i = 0; i < rounds; ++i) {
      const int pixel =
          static_cast<int>(thread_index()) / across + i * (transpose_threads / across);
      const bool inside = pixel < pixels && first_channel + channel < a.pitch;
      T* const at = interleaved + i64{pixel} * a.pitch + channel;
      if constexpr (ToPlanes) {
        packs[i] = load_pack<pixel_lanes>(at, inside);
      } else {
        SF_UNROLL
        for (int lane = 0; lane < pixel_lanes; ++lane)
          packs[i][lane] = *slot(channel + lane, pixel);
        if (inside) store_pack(at, packs[i]);
      }
    }
    SF_UNROLL
    for (int i = 0; i < (ToPlanes ? rounds : 0); ++i) {
      const int pixel =
          static_cast<int>(thread_index()) / across + i * (transpose_threads / across);
      SF_UNROLL
      for (int lane = 0; lane < pixel_lanes; ++lane) *slot(channel + lane, pixel) = packs[i][lane];
    }
  };

  ToPlanes ? move_pixels() : move_planes();
  barrier();
  ToPlanes ? move_planes() : move_pixels();
}

/// One kernel has every width, so that a new image size needs no compile.
template <class T, bool ToPlanes>
SF_KERNEL(transpose_threads)
void transpose(const TransposeArguments a) {
  await_earlier_kernels();
  constexpr int widest = access_bytes / sizeof(T);
  if (a.plane_lanes >= widest) return transpose_tile<T, widest, ToPlanes>(a);
  if (a.plane_lanes >= widest / 2) return transpose_tile<T, widest / 2, ToPlanes>(a);
  transpose_tile<T, 1, ToPlanes>(a);
}

}  // namespace sf
