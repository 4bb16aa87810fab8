// 3x3 layers by Winograd's F(2x2, 3x3), which takes 16 products where a GEMM takes 36. With the
// weights' transform doubled along each axis, all of it is in integers, and so exact.
#include <algorithm>

#include "engines/cpu/int8/kernel.hpp"
#include "engines/cpu/tiling.hpp"

namespace sailfin::impl::cpu::int8 {
namespace {

/// It works out four times each sum.
constexpr int64_t most_channels = most_int8_terms / 4 / 9;
constexpr int64_t tiles_bytes = int64_t{256} << 10;

int64_t count_tiles(const Layer& layer) {
  return layer.batch * ceil_div(layer.axes[1].output, 2) * ceil_div(layer.axes[2].output, 2);
}

bool suits(const Layer& layer) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.window == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const WindowAxis& depth = layer.axes[0];
  const int64_t channels = layer.panels.channels;
  return is_plain(layer.axes[1]) && is_plain(layer.axes[2]) && depth.output == 1 &&
         depth.is_global() && depth.window == 1 && !layer.flipped && layer.strides[1] == 1 &&
         channels % 16 == 0 && channels <= most_channels;
}

class Winograd final : public Kernel {
 public:
  explicit Winograd(const Problem& problem)
      : Kernel{problem},
        loops_{loops()},
        channels_{layer.panels.channels},
        across_{ceil_div(layer.axes[2].output, 2)},
        down_{ceil_div(layer.axes[1].output, 2)},
        padding_(static_cast<std::size_t>(channels_), layer.coding.zero ^ layer.coding.flip),
        cut_{layer.panels, count_tiles(layer),
             std::clamp<int64_t>(tiles_bytes / (2 * tile_products * channels_), 30, 54),
             loops_.widening.tile_rows, *problem.device.threads},
        tiles_{scratch.add<std::int16_t>(tile_products *
                                         Tiles{nullptr, cut_.part_rows, channels_}.matrix_pitch())},
        products_{scratch.add<std::byte>(winograd_scratch_bytes(cut_.part_rows, channels_))},
        sums_{add_sums(4 * cut_.part_rows)} {
    tasks = cut_.count();
  }

  void run_task(int64_t number, const Memory& memory) const override {
    const ProductCut::Task task = cut_[number];
    const Tiles tiles{tiles_(memory.scratch), length(task.rows), channels_};
    for (int64_t i = 0; i < tiles.count; ++i) {
      loops_.transform_tile(corners(memory.x + task.group * channels_, task.rows.begin + i).data(),
                            layer.coding, tiles, i);
    }
    float* const sums = sums_(memory.scratch);
    for_each_block(
        *this, memory, task,
        [&](const std::int8_t* panel, const std::int8_t* next, int64_t column) {
          loops_.multiply_tiles(tiles, panel, next, products_(memory.scratch), sums + column);
        },
        [&](Epilogue::Block& block) { finish(block, task.rows, sums); });
  }

 private:
  [[nodiscard]] std::array<const std::uint8_t*, 16> corners(const std::uint8_t* x,
                                                            int64_t tile) const {
    const int64_t top = layer.axes[1].start(tile / across_ % down_ * 2);
    const int64_t left = layer.axes[2].start(tile % across_ * 2);
    x += tile / across_ / down_ * layer.strides[0];
    std::array<const std::uint8_t*, 16> pixels;
    const std::uint8_t** next = pixels.data();
    for (int64_t h = top; h < top + 4; ++h) {
      for (int64_t w = left; w < left + 4; ++w) {
        const bool is_inside =
            h >= 0 && h < layer.axes[1].input && w >= 0 && w < layer.axes[2].input;
        *next++ = is_inside ? x + h * layer.strides[3] + w * layer.strides[4] : padding_.data();
      }
    }
    return pixels;
  }

  void finish(Epilogue::Block& block, Range tiles, float* sums) const {
    const int64_t height = layer.axes[1].output;
    const int64_t width = layer.axes[2].output;
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      count = std::min(tiles.end - tile, across_ - tile % across_);
      const int64_t top = tile / across_ % down_ * 2;
      const int64_t left = tile % across_ * 2;
      for (int64_t row = 0; row < 2 && top + row < height; ++row) {
        const int64_t first = (tile / across_ / down_ * height + top + row) * width + left;
        block.finish({first, first + std::min(2 * count, width - left)},
                     sums + 2 * (row * length(tiles) + tile - tiles.begin) * block_filters);
      }
    }
  }

  const Loops& loops_;
  int64_t channels_;
  int64_t across_;  ///< Tiles in an image, as is the next.
  int64_t down_;
  std::vector<std::uint8_t> padding_;  ///< One pixel of it.
  ProductCut cut_;
  ScratchLayout::Part<std::int16_t> tiles_;
  ScratchLayout::Part<std::byte> products_;
  ScratchLayout::Part<float> sums_;
};

}  // namespace

double winograd_gain(const Layer& layer) {
  // A panel's transform costs as much as three tiles do.
  return suits(layer) ? static_cast<double>(9 * layer.pixels()) /
                            static_cast<double>(tile_products * (count_tiles(layer) + 3))
                      : 0;
}

std::shared_ptr<const Kernel> make_winograd(const Problem& problem) {
  return std::make_shared<Winograd>(problem);
}

}  // namespace sailfin::impl::cpu::int8
