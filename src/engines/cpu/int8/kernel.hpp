// The kernels of int8 convolution. Sums are exact, so no way to cut the work changes a result.
#pragma once

#include <memory>

#include "engines/cpu/int8/epilogue.hpp"

namespace sailfin::impl::cpu::int8 {

class Kernel {
 public:
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual void run_task(int64_t task, const Memory& memory) const = 0;

  Layer layer;
  ScratchLayout scratch;
  Epilogue epilogue;
  int64_t tasks = 0;

 protected:
  explicit Kernel(const Problem& problem)
      : layer{problem.as<Convolution>()}, epilogue{problem, scratch} {}

  /// A store that transposes reads a whole vector of pixels, even from the last one on.
  ScratchLayout::Part<float> add_sums(int64_t pixels) {
    return scratch.add<float>((pixels + chain_loops(DType::f32).lanes - 1) * block_filters);
  }
};

/// Any layer but a depthwise one.
std::shared_ptr<const Kernel> make_gemm(const Problem& problem, const InnerProduct& product);
/// How many times faster Winograd is than the widening GEMM, or 0 if it does not suit the layer.
double winograd_gain(const Layer& layer);
std::shared_ptr<const Kernel> make_winograd(const Problem& problem);
std::shared_ptr<const Kernel> make_depthwise(const Problem& problem);

/// Tasks that each take some rows of a matrix product, and some of a group's filters.
struct ProductCut {
  struct Task {
    int64_t group;
    Range rows;
    Range filters;
  };

  /// Parts have at most `most_rows`, in multiples of `granule`.
  ProductCut(const Int8Panels& panels, int64_t all_rows, int64_t most_rows, int64_t granule,
             const Threads& threads);

  [[nodiscard]] int64_t count() const { return groups * row_parts() * filter_parts(); }
  [[nodiscard]] Task operator[](int64_t task) const;

  int64_t groups;
  int64_t rows;
  int64_t filters;
  int64_t part_rows;
  int64_t part_filters;

 private:
  [[nodiscard]] int64_t row_parts() const { return ceil_div(rows, part_rows); }
  [[nodiscard]] int64_t filter_parts() const { return ceil_div(filters, part_filters); }
};

/// Calls multiply(panel, the next one, its column among the sums) for a block's panels, and then
/// finish(Epilogue::Block&), for each block of the task's filters.
template <class Multiply, class Finish>
void for_each_block(const Kernel& kernel, const Memory& memory, const ProductCut::Task& task,
                    const Multiply& multiply, const Finish& finish) {
  const Int8Panels& panels = kernel.layer.panels;
  const int64_t bytes = panels.panel_bytes();
  const std::int8_t* panel =
      memory.weights +
      (task.group * panels.group_panels() + task.filters.begin / Int8Panels::width) * bytes;
  for (int64_t first = task.filters.begin; first < task.filters.end; first += block_filters) {
    const int64_t count = std::min(block_filters, task.filters.end - first);
    for (int64_t column = 0; column < count; column += Int8Panels::width, panel += bytes) {
      const bool is_last = first + column + Int8Panels::width >= task.filters.end;
      multiply(panel, is_last ? panel : panel + bytes, column);
    }
    const int64_t channel = task.group * panels.filters + first;
    Epilogue::Block block{kernel.epilogue, memory, {channel, channel + count}};
    finish(block);
  }
}

}  // namespace sailfin::impl::cpu::int8
