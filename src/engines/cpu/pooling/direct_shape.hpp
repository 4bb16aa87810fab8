// The geometry of direct pooling. A task lists some windows, and then takes each of its planes.
#pragma once

#include <span>

#include "engines/cpu/pooling/volume.hpp"
#include "engines/engine.hpp"

namespace sailfin::impl::cpu {

struct DirectShape {
  /// Offsets within a plane of each tensor, and an index.
  struct Place {
    int64_t unpooled;
    int64_t pooled;
    int64_t indices;
    int64_t index;

    Place& operator+=(const Place& by) {
      return *this = {unpooled + by.unpooled, pooled + by.pooled, indices + by.indices,
                      index + by.index};
    }
  };
  /// It stands for a run of like windows along a row.
  struct Window {
    Place place;  ///< Of its first valid tap.
    std::array<int64_t, volume_rank> taps;
    double divisor;
    int64_t count;
  };
  struct Kernels {
    using Pool = void (*)(const DirectShape&, const RunArguments&, std::span<const Window>,
                          int64_t image, Range lanes);

    Pool by_planes;
    Pool by_channels;  ///< A vector of them at a time.
    int64_t lanes;
  };

  /// Empty if it can run the problem.
  static std::string_view objection(const Pooling& pooling);

  DirectShape(const Pooling& given, const Kernels& given_kernels);

  /// Clearly, and whatever the number of threads, since their sums differ.
  [[nodiscard]] bool beats_a_sweep() const;
  [[nodiscard]] Tiling tile(const Threads& threads) const;
  void run(const RunArguments& arguments, const Box& box) const;

  const Pooling* pooling;
  Volume volume;
  Pooling::Port unpooled;
  Pooling::Port pooled;
  const Kernels* kernels;
  std::array<int64_t, volume_rank> tap_steps{};
  std::array<int64_t, volume_rank> index_steps{};
  Range whole_windows{};  ///< Along a row: those that have all their taps.
  Place window_step{};    ///< From one of them to the next.
  bool has_vectors_along_rows = false;
  bool deals_taps = false;  ///< Those vectors are dealt out from whole ones, of a stride of 3 or 4.
  bool has_vectors_of_channels = false;

 private:
  [[nodiscard]] double vectors_of_planes() const;
  [[nodiscard]] double own_time() const;
  [[nodiscard]] double sweep_time() const;
  [[nodiscard]] Window along(VolumeAxis which, int64_t output, Window window) const;
  void clear(const RunArguments& arguments, const Box& box) const;
};

}  // namespace sailfin::impl::cpu
