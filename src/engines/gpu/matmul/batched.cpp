// Launches for kernels/matmul/batched.cu.
#include "engines/gpu/matmul/batched.hpp"

#include <cstddef>

#include "engines/gpu/chain/program.hpp"
#include "engines/gpu/kernels/matmul/arguments.hpp"
#include "ops/matmul.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr auto tiles =
    std::to_array<sf::MatmulTile>({{32, 32, 128}, {32, 32, 512}, {64, 64, 128}, {128, 64, 128}});
constexpr int result_pack = 4;

int small(int64_t value) { return static_cast<int>(value); }
double real(int64_t value) { return static_cast<double>(value); }

/// Whether packs along that axis are whole and aligned.
bool has_packs(const Tensor& tensor, std::size_t along, int64_t lanes) {
  int64_t multiples = 0;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis)
    multiples |= axis == along ? 0 : tensor.strides[axis];
  return tensor.strides[along] == 1 && tensor.extents[along] % lanes == 0 &&
         holds_packs(tensor, lanes, multiples);
}

/// The problem's chain, or else one that only stores. Either adds the bias first.
BoundChain epilogue_of(const Problem& problem) {
  const auto& matmul = problem.as<Matmul>();
  BoundChain bound = problem.after != nullptr
                         ? chain_after(problem)
                         : BoundChain{{.extents = matmul.tensor(Matmul::result).extents,
                                       .operands = {matmul.aligned(Matmul::result)},
                                       .instructions = {{Math::result}},
                                       .stores = {{0, 0}}},
                                      Matmul::result};
  if (matmul.has(Matmul::bias)) bound.add_to_result(matmul.aligned(Matmul::bias), {Matmul::bias});
  return bound;
}

struct Factor {
  Factor(const Matmul& matmul, Matmul::Port which)
      : port{which}, tensor{matmul.aligned(which)}, scale{matmul.scale_of(which)} {
    line_axis = tensor.rank() - (which == Matmul::left ? 2 : 1);
    depth_axis = tensor.rank() - (which == Matmul::left ? 1 : 2);
    const auto distance = [&](std::size_t axis) {
      return tensor.strides[axis] == 0 ? INT64_MAX : std::abs(tensor.strides[axis]);
    };
    is_k_major = distance(depth_axis) <= distance(line_axis);
    const int64_t pack = default_alignment / size_of(tensor.type);
    lanes = has_packs(tensor, is_k_major ? depth_axis : line_axis, pack) ? pack : 1;
  }

  [[nodiscard]] int64_t lines() const { return tensor.extents[line_axis]; }
  [[nodiscard]] std::string form() const {
    return text("sf::MatmulForm<{}, {}, {}>", is_k_major, lanes, scale.has_value());
  }
  [[nodiscard]] Address scale_address() const {
    return scale && scale->value != no_value ? Address{static_cast<int>(scale->value)} : Address{};
  }

  Matmul::Port port;
  Tensor tensor;
  std::optional<Term> scale;
  std::size_t line_axis;
  std::size_t depth_axis;
  bool is_k_major;
  int64_t lanes;
};

class BatchedGemm {
 public:
  explicit BatchedGemm(const Problem& problem)
      : gpu_{problem.device.gpu->info()},
        matmul_{problem.as<Matmul>()},
        after_{epilogue_of(problem)},
        factors_{{{matmul_, Matmul::left}, {matmul_, Matmul::right}}},
        size_{small(size_of(factors_[0].tensor.type))} {
    const Chain& chain = after_.chain;
    for (std::size_t axis = chain.extents.size() - 2; axis-- > 0;) {
      if (chain.extents[axis] > 1) batch_axes_.push_back(axis);
    }
    // The result's transpose is a product too, with the operands' places swapped.
    const Tensor& stored = chain.operands[chain.stores.front().operand];
    if (stored.strides[factors_[0].line_axis] == 1) std::swap(factors_[0], factors_[1]);
    const std::size_t columns = factors_[1].line_axis;
    for (std::size_t i = 0; i < chain.operands.size(); ++i) {
      lanes_.steps.at(i) = chain.operands[i].strides[columns];
      lanes_.packed[i] = has_packs(chain.operands[i], columns, result_pack);
    }
    const auto is_packed = [&](const Chain::Sink& store) { return lanes_.packed[store.operand]; };
    lanes_.count = std::ranges::all_of(chain.stores, is_packed) ? result_pack : 1;
  }

  [[nodiscard]] std::string_view refusal() const {
    if (batch_axes_.size() > sf::matmul_batch_axes) return "its batch has over four axes";
    if (after_.chain.operands.size() > sf::matmul_chain_operands) return "it cannot run this chain";
    const bool is_small = std::max(after_.chain.elements(), matmul_.depth()) <= 1 << 30;
    return is_small ? "" : "it has over 2^30 results or terms";
  }

  /// Checked against an H200.
  [[nodiscard]] double microseconds(const sf::MatmulTile& tile) const {
    constexpr double launch = 1200;
    constexpr double latency = 700;  // Of a step's loads.
    const GpuRates& rates = rates_of(gpu_);
    const double busy = block_cycles(tile);
    const int64_t turns = ceil_div(blocks(tile), gpu_.multiprocessors);
    // One of a multiprocessor's two blocks works while the other waits.
    const double work =
        std::max(real(turns) * busy, real(ceil_div(turns, 2)) * (busy + steps(tile) * latency));
    const double bandwidth = rates.memory_bytes * gpu_.multiprocessors / size_;
    const double results = real(after_.chain.elements());
    const double memory =
        results + real(factors_[0].tensor.elements() + factors_[1].tensor.elements());
    // Each block reads its lines from L2, which is about twice as fast.
    const double cached = results + real(blocks(tile)) * real(matmul_.depth()) *
                                        real(std::min<int64_t>(tile.rows, factors_[0].lines()) +
                                             std::min<int64_t>(tile.columns, factors_[1].lines()));
    const double moving = std::max(1.25 * memory, 0.55 * cached) / bandwidth;
    return (launch + std::max(work, moving) + 0.1 * std::min(work, moving)) / rates.megahertz;
  }

  [[nodiscard]] Recipe recipe(const sf::MatmulTile& tile) const {
    // The sums take the place of the operands.
    const int shared_bytes =
        std::max(tile.staged_bytes(tile.rows, factors_[0].is_k_major, size_) +
                     tile.staged_bytes(tile.columns, factors_[1].is_k_major, size_),
                 tile.slices() * tile.rows * tile.sums_pitch() * int{sizeof(float)});
    Launch launch{
        "matmul/batched.cu",
        text("sf::batched_gemm<{}, sf::MatmulShape<{}, {}, {}>, {}, {}, {}, {}>",
             kernel_type(factors_[0].tensor.type), tile.rows, tile.columns, tile.depth_bytes,
             factors_[0].form(), factors_[1].form(), lanes_.count, program_type(after_, lanes_)),
        launch_shape(blocks(tile), sf::matmul_threads, shared_bytes),
        argument_bytes(arguments(tile)),
        {Address{factors_[0].port}, Address{factors_[1].port}, factors_[0].scale_address(),
         factors_[1].scale_address()}};
    bind_operands(launch, after_, offsetof(sf::MatmulArguments, chain));
    return {.variant = text("{}x{}x{}", tile.rows, tile.columns, tile.depth_bytes / size_),
            .launches = {std::move(launch)}};
  }

 private:
  [[nodiscard]] double steps(const sf::MatmulTile& tile) const {
    return real(ceil_div(matmul_.depth() * size_, tile.depth_bytes));
  }

  /// How long one block keeps a multiprocessor busy, mostly with its shared memory.
  [[nodiscard]] double block_cycles(const sf::MatmulTile& tile) const {
    constexpr double setup = 500;
    constexpr double shared_bytes = 128;  // In a cycle.
    const std::array<double, 2> lines{real(tile.rows), real(tile.columns)};
    // Each line is written once, and read by a row or a column of warps.
    double moves =
        (3 * lines[0] + (1 + tile.warps_down()) * lines[1]) * tile.depth_bytes / shared_bytes;
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      const Factor& factor = factors_.at(i);
      moves += lines.at(i) * tile.depth_bytes / size_ *
               (0.08 / real(factor.lanes) + (factor.scale ? 0.02 : 0));
    }
    const double results = lines[0] * lines[1];
    const double products =
        results * tile.depth_bytes / 2 / std::min(rates_of(gpu_).matrix_products, 1024.0);
    return setup + steps(tile) * std::max(moves, 1.2 * products) +
           results * (8 * tile.slices() / shared_bytes + 0.1 / real(lanes_.count));
  }

  [[nodiscard]] int64_t blocks(const sf::MatmulTile& tile) const {
    return after_.chain.elements() / (factors_[0].lines() * factors_[1].lines()) *
           ceil_div(factors_[0].lines(), tile.rows) * ceil_div(factors_[1].lines(), tile.columns);
  }

  [[nodiscard]] sf::MatmulArguments arguments(const sf::MatmulTile& tile) const {
    sf::MatmulArguments a{};
    const auto set_batch_steps = [&](const Tensor& tensor, sf::i64* steps) {
      for (const std::size_t axis : batch_axes_) *steps++ = tensor.strides[axis];
    };
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      const Factor& factor = factors_.at(i);
      a.operands[i] = {.line_step = factor.tensor.strides[factor.line_axis],
                       .depth_step = factor.tensor.strides[factor.depth_axis],
                       .batch_steps = {},
                       .lines = small(factor.lines()),
                       .scale = factor.scale ? static_cast<float>(factor.scale->constant) : 1};
      set_batch_steps(factor.tensor, a.operands[i].batch_steps);
    }
    a.depth = small(matmul_.depth());
    a.row_tiles = divider(ceil_div(factors_[0].lines(), tile.rows));
    a.column_tiles = divider(ceil_div(factors_[1].lines(), tile.columns));
    for (std::size_t i = 0; i < sf::matmul_batch_axes; ++i)
      a.batch[i] = divider(i < batch_axes_.size() ? after_.chain.extents[batch_axes_[i]] : 1);
    for (std::size_t i = 0; i < after_.chain.operands.size(); ++i) {
      const Tensor& operand = after_.chain.operands[i];
      set_batch_steps(operand, a.chain_steps[i]);
      a.chain_steps[i][sf::matmul_batch_axes] = operand.strides[factors_[0].line_axis];
    }
    a.chain = chain_arguments(after_, lanes_);
    return a;
  }

  const GpuInfo& gpu_;
  const Matmul& matmul_;
  BoundChain after_;
  std::array<Factor, 2> factors_;  ///< For the kernel's rows, and its columns.
  int size_;
  Axes batch_axes_;  ///< Innermost first.
  Lanes lanes_;
};

}  // namespace

Offer offer_batched_matmul(const Problem& problem) {
  const auto& matmul = problem.as<Matmul>();
  const GpuInfo& gpu = problem.device.gpu->info();
  const DType type = matmul.tensor(Matmul::result).type;
  if (gpu.is_amd() || gpu.architecture == "sm_75") return refuse("it needs sm_80 or later");
  if (type == DType::f64) return refuse("it has no f64 form");
  if (type == DType::f32 && !problem.allowed.tf32) return refuse("TF32 is not allowed");
  if (const Chain* after = problem.after;
      after != nullptr && (after->compute != DType::f32 || after->reduced() != nullptr))
    return refuse("it cannot run this chain");
  const BatchedGemm gemm{problem};
  if (!gemm.refusal().empty()) return refuse(gemm.refusal());

  Guarantees guarantees = widened_guarantees(type);
  guarantees.tf32 = type == DType::f32;
  Offer offer;
  for (const sf::MatmulTile& tile : tiles) {
    offer.candidates.push_back(candidate_for(gemm.recipe(tile), problem.device, guarantees));
    offer.candidates.back().microseconds = gemm.microseconds(tile);
  }
  std::ranges::stable_sort(offer.candidates, {}, &Candidate::microseconds);
  return offer;
}

}  // namespace sailfin::impl::gpu
