// A task copies its pixels' windows into the rows of a matrix, and multiplies that by each panel.
#include <algorithm>

#include "engines/cpu/int8/kernel.hpp"
#include "engines/cpu/tiling.hpp"

namespace sailfin::impl::cpu::int8 {
namespace {

/// The matrix shares the second-level cache with a panel.
constexpr int64_t matrix_bytes = int64_t{256} << 10;

class Gemm final : public Kernel {
 public:
  Gemm(const Problem& problem, const InnerProduct& product)
      : Kernel{problem},
        product_{product},
        loops_{loops()},
        cut_{layer.panels, layer.pixels(),
             std::clamp<int64_t>(matrix_bytes / row_bytes(product), 54, 108), product.tile_rows,
             *problem.device.threads},
        rows_{scratch.add<std::byte>(cut_.part_rows *
                                     std::max(row_bytes(product), row_bytes(loops_.widening)))},
        outliers_{scratch.add<Outlier>(most_outliers(cut_.part_rows))},
        panel_{scratch.add<std::byte>(2 * layer.panels.panel_bytes())},
        sums_{add_sums(cut_.part_rows)} {
    tasks = cut_.count();
  }

  void run_task(int64_t number, const Memory& memory) const override {
    const ProductCut::Task task = cut_[number];
    std::byte* const rows = rows_(memory.scratch);
    float* const sums = sums_(memory.scratch);
    const int64_t count = length(task.rows);
    const InnerProduct* product = &product_;
    const auto gather = [&] {
      loops_.im2col[product->element_bytes == 1 ? 0 : 1](
          layer, memory.x + task.group * layer.panels.channels * layer.strides[1], task.rows, rows,
          row_bytes(*product));
    };
    gather();
    std::span outliers{outliers_(memory.scratch), static_cast<std::size_t>(most_outliers(count))};
    if (product->peel != nullptr) {
      if (const auto found = product->peel(rows, row_bytes(*product), count, outliers)) {
        outliers = outliers.first(*found);
      } else {
        product = &loops_.widening;
        gather();
      }
    }
    for_each_block(
        *this, memory, task,
        [&](const std::int8_t* panel, const std::int8_t* next, int64_t column) {
          product->multiply({rows, row_bytes(*product), count, panel, next, layer.panels.quads(),
                             layer.coding.zero, outliers, panel_(memory.scratch), sums + column});
        },
        [&](Epilogue::Block& block) { block.finish(task.rows, sums); });
  }

 private:
  [[nodiscard]] int64_t row_bytes(const InnerProduct& product) const {
    return 4 * round_up(layer.panels.quads(), product.tile_quads) * product.element_bytes;
  }

  /// With more than one in five, widening is faster.
  [[nodiscard]] int64_t most_outliers(int64_t rows) const {
    return product_.peel != nullptr ? rows * layer.panels.quads() / 10 : 0;
  }

  InnerProduct product_;
  const Loops& loops_;
  ProductCut cut_;
  ScratchLayout::Part<std::byte> rows_;
  ScratchLayout::Part<Outlier> outliers_;
  ScratchLayout::Part<std::byte> panel_;
  ScratchLayout::Part<float> sums_;
};

}  // namespace

std::shared_ptr<const Kernel> make_gemm(const Problem& problem, const InnerProduct& product) {
  return std::make_shared<Gemm>(problem, product);
}

}  // namespace sailfin::impl::cpu::int8
