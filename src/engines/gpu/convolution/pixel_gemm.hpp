// The order in which a GEMM walks pixels and taps, and where fprop's or dgrad's result goes.
#pragma once

#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {

struct StreamAxis {
  int64_t extent = 1;
  int64_t corner = 0;
  int64_t stride = 1;
  int64_t reach = 0;  ///< The largest offset of a tap from the corner.
};

struct Stream {
  /// A pixel for each of y's, placed in x.
  static Stream of_windows(const ConvTask& task);

  [[nodiscard]] int64_t pixels() const;
  [[nodiscard]] sf::PixelStream arguments() const;

  /// Lengthens rows, so that taps along them can be shifts within one load.
  [[nodiscard]] Stream with_halo() const;

  int rank;
  int64_t images;
  std::array<StreamAxis, max_convolution_axes> axes{};
};

/// How a kernel writes the result.
struct Writing {
  int64_t tile_columns;
  int64_t splits;
  bool accumulates = false;  ///< Whether it can add to a result that has granules.
  bool elements = false;     ///< Whether it can write one that has not.
};

class PixelGemm {
 public:
  explicit PixelGemm(const ConvTask& of);

  [[nodiscard]] int64_t column_tiles(int64_t tile_columns) const {
    return task.groups * ceil_div(columns, tile_columns);
  }
  /// Of one split.
  [[nodiscard]] int64_t partial_bytes() const;
  [[nodiscard]] bool result_has_granules() const;

  /// Places the walked pixels in a tensor, in units of so many elements.
  void describe_result(const Stream& walked, const Operand& tensor, int64_t unit);
  /// Completes `problem` for the result itself, or for a stand-in in the workspace.
  void open_result(Steps& steps, const Stream& walked, const Writing& writing);
  /// Makes places in the open result count pixels, as an epilogue does.
  void number_pixels();
  /// After the kernel: copies or adds up any stand-in.
  void close_result(Steps& steps) const;
  [[nodiscard]] Address bias() const {
    return task.bias && !problem.partial ? task.bias->address : Address{};
  }

  const ConvTask& task;
  const Operand& source;
  const Operand& result;
  int64_t depth;    ///< Source channels in a group.
  int64_t columns;  ///< Result channels in a group.
  int64_t pitch;    ///< Result channels in whole granules.
  Stream stream;
  int64_t phases = 1;
  sf::PixelProblem problem{};
  Operand written{};
  bool writes_elements = false;
  bool meets_fillers = task.meets_fillers;
};

}  // namespace sailfin::impl::gpu
