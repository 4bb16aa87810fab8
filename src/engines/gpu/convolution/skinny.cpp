// Launches for kernels/convolution/skinny.cu.
#include "engines/gpu/kernels/convolution/skinny.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>

#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

/// A tensor of a pointwise layer, whose axes but the second count as one.
struct SkinnyMatrix {
  explicit SkinnyMatrix(const Operand& tensor)
      : address{tensor.address},
        rows{narrowed(tensor.extents[0] * tensor.plane()), narrowed(tensor.strides[0]), 0},
        columns{narrowed(tensor.extents[1]), narrowed(tensor.strides[1]), 0} {
    if (tensor.plane() == 1) return;
    rows.step = narrowed(tensor.flat_step().value_or(0));
    if (tensor.extents[0] > 1) rows.leap = narrowed(tensor.strides[0] - tensor.plane() * rows.step);
  }

  [[nodiscard]] SkinnyMatrix transposed() const {
    SkinnyMatrix other = *this;
    std::swap(other.rows, other.columns);
    return other;
  }

  /// Whether the elements of a column lie nearer together than those of a row.
  [[nodiscard]] bool is_column_major() const {
    return columns.extent == 1 || (rows.extent > 1 && std::abs(rows.step) < std::abs(columns.step));
  }

  Address address;
  sf::SkinnyAxis rows;
  sf::SkinnyAxis columns;
};

std::array<SkinnyMatrix, 2> skinny_factors(const ConvTask& task) {
  const SkinnyMatrix x{task.x};
  const SkinnyMatrix weights{task.weights};
  const SkinnyMatrix y{task.y};
  if (task.is(ConvDirection::fprop)) return {x, weights};
  if (task.is(ConvDirection::dgrad)) return {y, weights.transposed()};
  return {y.transposed(), x.transposed()};
}

struct SkinnyTile {
  std::array<int, 2> bits;  ///< Of its rows and columns.
  int thread_bits;

  [[nodiscard]] int square_bits() const { return bits[0] + bits[1] - 2 * sf::skinny_side_bits; }
  [[nodiscard]] int slice_bits() const { return thread_bits - square_bits(); }
  [[nodiscard]] std::string name() const {
    return text("{}x{}x{}", 1 << bits[0], 1 << bits[1], 1 << slice_bits());
  }
};

/// C = A B^T.
class SkinnyGemm {
 public:
  SkinnyGemm(const Steps& steps, const ConvTask& task, const Operand& result)
      : steps_{steps},
        factors_{skinny_factors(task)},
        result_{result},
        size_{size_of(task.type())},
        sum_size_{size_of(sum_type(task.type()))},
        columns_{result_.columns.extent + (task.is(ConvDirection::wgrad) && task.bias ? 1 : 0)} {}

  /// Those that can hold all of K, and are not much larger than the result.
  [[nodiscard]] std::vector<SkinnyTile> tiles() const {
    const auto most_bits = [](int64_t extent) {
      return std::clamp(bits_below(2 * extent - 1), sf::skinny_side_bits, 7);
    };
    std::vector<SkinnyTile> tiles;
    for (int threads = 7; 1 << threads <= sf::skinny_threads; ++threads) {
      for (int rows = sf::skinny_side_bits; rows <= most_bits(result_.rows.extent); ++rows) {
        for (int columns = sf::skinny_side_bits; columns <= most_bits(columns_); ++columns) {
          if (const SkinnyTile tile{{rows, columns}, threads}; fits(tile)) tiles.push_back(tile);
        }
      }
    }
    return tiles;
  }

  /// Beyond those of a launch. Fitted on an H200, where its typical error is 8%.
  [[nodiscard]] double cycles(const SkinnyTile& tile) const {
    constexpr int64_t sector_bytes = 32;
    constexpr int64_t registers = 80;
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    const int64_t threads = 1 << tile.thread_bits;
    const int64_t depth = factors_[0].columns.extent;
    double loads = 0;
    // Of a block. Those of the result count if each store has its own.
    double sectors = result_.is_column_major() ? real(1 << (tile.bits[0] + tile.bits[1])) : 0;
    for (std::size_t i = 0; i < 2; ++i) {
      const sf::SkinnyFactor f = factor(tile, i);
      const int64_t run = factors_.at(i).is_column_major() ? 1 << f.tile_bits : f.depth_threads;
      loads += f.loads;
      sectors += real(std::min(1 << f.tile_bits, f.lines.extent) * depth) /
                 real(std::min(run, sector_bytes / size_));
    }
    const int64_t turns = ceil_div(blocks(tile), steps_.gpu.multiprocessors);
    const int64_t resident =
        std::clamp<int64_t>(steps_.gpu.shared_bytes_per_multiprocessor / shared_bytes(tile), 1,
                            registers_per_multiprocessor / registers / threads);
    const double waits =
        real(ceil_div(turns, resident)) * (1700 + 15 * loads) + 1.2 * real(threads);
    const double products = size_ == 8 ? steps_.rates.f64_products : steps_.rates.f32_products;
    const double issue = (115 + 12 * loads) / steps_.rates.f32_products +
                         23 * real(ceil_div(depth, 1 << tile.slice_bits())) / products;
    const int64_t elements =
        (result_.rows.extent + columns_) * depth + result_.rows.extent * columns_;
    constexpr double saved = 2450;  // Of what every launch is taken to cost.
    return waits + real(turns) * (real(threads) * issue + 0.63 * sectors) +
           0.76 * steps_.memory_cycles(elements * size_) - saved;
  }

  [[nodiscard]] sf::SkinnyArguments arguments(const SkinnyTile& tile) const {
    sf::SkinnyArguments a{};
    a.factors[0] = factor(tile, 0);
    a.factors[1] = factor(tile, 1);
    a.factors[1].staged_offset = a.factors[0].loads * a.factors[0].staged_step;
    a.result_rows = result_.rows;
    a.column_step = result_.columns.step;
    a.slice_bits = tile.slice_bits();
    a.column_tiles = divider(ceil_div(columns_, 1 << tile.bits[1]));
    return a;
  }

  [[nodiscard]] LaunchShape shape(const SkinnyTile& tile) const {
    return launch_shape(blocks(tile), 1 << tile.thread_bits, shared_bytes(tile));
  }

  [[nodiscard]] Address address(std::size_t which) const { return factors_.at(which).address; }

 private:
  [[nodiscard]] sf::SkinnyFactor factor(const SkinnyTile& tile, std::size_t which) const {
    const SkinnyMatrix& matrix = factors_.at(which);
    const int bits = tile.bits.at(which);
    const int depth_bits = tile.thread_bits - bits;
    const bool is_across = matrix.is_column_major();
    // Threads that stage along K would otherwise meet in a few banks.
    const int pitch =
        (1 << bits) + (is_across || bits == sf::skinny_side_bits ? 0 : sf::skinny_side);
    return {.lines = matrix.rows,
            .depth = matrix.columns,
            .tile_bits = bits,
            .line_shift = is_across ? 0 : depth_bits,
            .depth_shift = is_across ? bits : 0,
            .depth_threads = 1 << depth_bits,
            .loads = narrowed(
                round_up(ceil_div(matrix.columns.extent, 1 << depth_bits), sf::skinny_batch)),
            .staged_step = pitch << depth_bits,
            .staged_offset = 0,
            .pitch = pitch};
  }

  [[nodiscard]] bool fits(const SkinnyTile& tile) const {
    const int most_loads = size_ == 8 ? sf::skinny_loads<8> : sf::skinny_loads<4>;
    return tile.slice_bits() >= 0 &&
           std::max(factor(tile, 0).loads, factor(tile, 1).loads) <= most_loads &&
           shared_bytes(tile) <= steps_.gpu.shared_bytes_per_block;
  }

  [[nodiscard]] int64_t blocks(const SkinnyTile& tile) const {
    return ceil_div(result_.rows.extent, 1 << tile.bits[0]) * ceil_div(columns_, 1 << tile.bits[1]);
  }

  /// The threads' sums take the place of the factors.
  [[nodiscard]] int64_t shared_bytes(const SkinnyTile& tile) const {
    int64_t staged = 0;
    for (const sf::SkinnyFactor& each : {factor(tile, 0), factor(tile, 1)})
      staged += size_ * each.loads * each.staged_step;
    return std::max(staged, sum_size_ << (tile.thread_bits + 2 * sf::skinny_side_bits));
  }

  const Steps& steps_;
  std::array<SkinnyMatrix, 2> factors_;
  SkinnyMatrix result_;
  int64_t size_;
  int64_t sum_size_;
  int64_t columns_;  ///< With one for any bias gradient.
};

Refusal check_skinny(const ConvTask& task) {
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.window == 1 && axis.pad_before == 0 && axis.input == axis.output &&
           (axis.stride == 1 || axis.input == 1);
  };
  if (task.groups > 1 || !std::ranges::all_of(task.axes, is_pointwise))
    return "it is not pointwise with one group";
  if (!task.x.flat_step() || !task.y.flat_step()) return "an image's pixels are not evenly spaced";
  if (task.products() > 5e7) return "it has over 50 million products";
  return task.small ? "" : "the tensors need 64-bit offsets";
}

/// The modelled time of the best GEMM, with what its further launches take to start.
double gemm_cycles(const Steps& steps, ConvTask task) {
  if (!take_best_units(steps.gpu, task).empty()) return std::numeric_limits<double>::infinity();
  Steps trial{steps.gpu, steps.stated};
  trial.workspace_limit = steps.workspace_limit;
  trial.cycles_to_beat = std::numeric_limits<double>::infinity();
  const ConvFamily family = task.units == Units::hopper ? add_hopper
                            : task.units == Units::mma  ? add_mma
                                                        : add_tiled;
  const bool sums_bias = task.is(ConvDirection::wgrad) && std::exchange(task.bias, {}).has_value();
  if (!family(trial, task, "").empty()) return std::numeric_limits<double>::infinity();
  constexpr double launch = 2600;      // It starts while the one before it runs.
  constexpr double cold_start = 1200;  // What their models leave out, measured on an H200.
  return cold_start + trial.cycles +
         launch * static_cast<double>(std::ssize(trial.recipe.launches) - 1 + (sums_bias ? 2 : 0));
}

}  // namespace

Refusal add_skinny(Steps& steps, ConvTask task, std::string_view variant) {
  if (const Refusal refusal = check_skinny(task); !refusal.empty()) return refusal;
  // In channels-first, its GEMM's tiles, transposes and splits are eight compiles already.
  if (steps.may_defer && task.is(ConvDirection::dgrad) && task.weights.elements() >= 1 << 18)
    return "it would be one compile too many for so wide a dgrad";
  const bool is_wgrad = task.is(ConvDirection::wgrad);
  const Operand result = is_wgrad ? task.weights : task.result();
  const SkinnyGemm gemm{steps, task, result};
  std::vector<std::pair<double, SkinnyTile>> ranked;
  for (const SkinnyTile& tile : gemm.tiles()) ranked.emplace_back(gemm.cycles(tile), tile);
  if (ranked.empty()) return "its sums are too long";
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
  if (steps.may_defer && gemm_cycles(steps, task) < ranked[0].first)
    return "a GEMM with larger tiles is faster";
  constexpr std::size_t most_variants = 12;
  std::optional<std::pair<double, SkinnyTile>> chosen;
  for (const auto& each : ranked) {
    if (steps.variants.size() == most_variants) break;
    if (steps.considers(each.second.name(), variant) && !chosen) chosen = each;
  }
  if (!chosen) return "it has no such tile for these tensors";
  const auto& [cycles, tile] = *chosen;

  sf::SkinnyArguments a = gemm.arguments(tile);
  a.bias_step = task.bias ? narrowed(task.bias->strides[1]) : 0;
  a.plane = divider(task.x.plane());
  a.stores_packs = result.channel_lanes() * size_of(result.type) >=
                   std::min(sf::skinny_side * size_of(result.type), default_alignment);
  a.accumulate = task.accumulate;
  const auto epilogue = Epilogue::of(steps, result, 1);
  if (epilogue) a.epilogue = epilogue->arguments();
  const Address bias = task.bias ? task.bias->address : Address{};
  steps.recipe.variant = tile.name();
  steps.cycles += cycles;
  steps.add(
      "convolution/skinny.cu",
      text("sf::skinny_gemm<{}, {}, {}, {}>", kernel_type(task.type()), kernel_type(result.type),
           a.factors[0].depth.leap != 0 || a.factors[1].depth.leap != 0,
           Epilogue::type_of(epilogue)),
      gemm.shape(tile), a,
      {gemm.address(0), gemm.address(1), result.address, is_wgrad ? Address{} : bias,
       is_wgrad ? bias : Address{}});
  if (epilogue) epilogue->bind(steps, offsetof(sf::SkinnyArguments, epilogue));
  return {};
}

}  // namespace sailfin::impl::gpu
