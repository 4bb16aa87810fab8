// The two Hopper kernels, for tasks whose inputs the copy engine can read.
#pragma once

#include "engines/gpu/convolution/families.hpp"
#include "engines/gpu/convolution/remap.hpp"
#include "engines/gpu/kernels/hopper/arguments.hpp"

namespace sailfin::impl::gpu {

/// Elements in 16 bytes: every stride that the copy engine follows is a multiple of it.
inline constexpr int64_t copy_granule = 8;
inline constexpr int64_t most_partial_bytes = 48 << 20;

/// Of the device, the type and the sizes.
Refusal refuse_hopper(const GpuInfo& gpu, const ConvTask& task);

bool is_copyable(const Operand& tensor);

/// The tensor itself, or a packed copy of it.
Operand copyable(Steps& steps, const Operand& tensor);

/// Weights in the workspace as the task's groups want them: [filter][tap][channel], with
/// channels padded to the granule.
void use_packed_weights(ConvTask& task, Address packed);

/// Fprop or dgrad. The source and the weights must be copyable; the result may have any strides.
Refusal add_pixel_product(Steps& steps, ConvTask task, std::string_view variant);

/// Wgrad, as far as its partial sums: in the form of packed weights.
Refusal add_weight_product(Steps& steps, const ConvTask& task, std::string_view variant,
                           Partials& partials);

// ---- What both are made of ----

/// Each warpgroup multiplies some slabs of rows by all of the columns.
struct Tile {
  int64_t warpgroups;
  int64_t slabs;
  int64_t columns;

  [[nodiscard]] int64_t rows() const { return warpgroups * slabs * sf::slab_lines; }
  [[nodiscard]] int64_t column_blocks() const { return ceil_div(columns, sf::line_elements); }
  [[nodiscard]] int64_t threads() const { return (warpgroups + 1) * sf::warpgroup_threads; }
  [[nodiscard]] std::string name() const { return text("{}x{}", rows(), columns); }

  /// For one line of every row, of which `depth` sixteens hold channels, while the copy engine
  /// writes this many bytes. Narrow tiles wait for shared memory rather than the tensor cores.
  [[nodiscard]] double cycles(int64_t depth, double copied_bytes) const;
};

using Tiles = InlineVector<Tile, 6>;

/// The few that suit this many columns, so that a layer needs few compiles at any size.
Tiles tiles_for(int64_t columns, std::string_view variant);

/// One axis of the pixels that the copy engine walks.
struct StreamAxis {
  int64_t extent = 1;
  int64_t corner = 0;
  int64_t stride = 1;
  int64_t reach = 0;  ///< The largest offset of a tap from the corner.
};

struct Stream {
  /// Whether the copy engine can express it.
  [[nodiscard]] bool fits(const Operand& tensor) const;
  [[nodiscard]] int64_t pixels() const;
  [[nodiscard]] sf::PixelStream arguments() const;
  [[nodiscard]] TensorMapSpec map(const Operand& tensor, int64_t pixels_each,
                                  int64_t line_bytes = sf::line_bytes) const;

  /// Lengthens rows, so that taps along them can be shifts within one load.
  [[nodiscard]] Stream with_halo() const;

  int rank;
  int64_t images;
  std::array<StreamAxis, max_convolution_axes> axes{};
};

/// Cycles that adding up partial sums of this many bytes costs, both writing and reading them.
double summing_cycles(int64_t bytes);

/// An H100's, for the whole device.
inline constexpr double memory_bytes_per_cycle = 1650;

}  // namespace sailfin::impl::gpu
