// A convolution as the GPU's kernels see it, and the list of launches that runs it. Adapters turn
// one task into another whose tensors suit a kernel.
#pragma once

#include <array>
#include <optional>

#include "engines/gpu/chain/program.hpp"
#include "engines/gpu/kernels/convolution/arguments.hpp"
#include "engines/gpu/recipe.hpp"
#include "ops/convolution.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl::gpu {

using Five = std::array<int64_t, sf::conv_rank>;

/// Axes are N, C, D, H, W, or filter, channel, D, H, W. Those that the tensor lacks have extent 1.
struct Operand {
  Address address{};
  DType type = DType::f32;
  Five extents{1, 1, 1, 1, 1};
  Five strides{};
  int64_t alignment = default_alignment;

  /// Packed with channels innermost, each pixel padded to `pitch` of them.
  static Operand interleaved(DType type, const Five& extents, int64_t pitch);

  [[nodiscard]] int64_t plane() const { return extents[2] * extents[3] * extents[4]; }
  [[nodiscard]] int64_t elements() const { return extents[0] * extents[1] * plane(); }
  /// Elements from its lowest address to its highest.
  [[nodiscard]] int64_t reach() const;

  /// The largest power of two of elements, up to 16 bytes, that the address and the strides of
  /// every axis but these are multiples of.
  [[nodiscard]] int64_t granule(std::initializer_list<std::size_t> except) const;
  /// How many adjacent channels can move together, or 0 if channels are not adjacent.
  [[nodiscard]] int64_t channel_lanes() const;
  /// The step from one spatial position to the next, if it is the same throughout.
  [[nodiscard]] std::optional<int64_t> flat_step() const;

  /// With the spatial axes reversed.
  [[nodiscard]] Operand reversed() const;

  bool operator==(const Operand&) const = default;
};

/// What multiplies in a GEMM. Tensor cores take f32 as TF32.
enum class Units : std::uint8_t { scalar, mma, hopper };

struct ConvTask {
  explicit ConvTask(const Convolution& convolution);

  [[nodiscard]] bool is(ConvDirection which) const { return direction == which; }
  [[nodiscard]] DType type() const { return x.type; }
  [[nodiscard]] int64_t batch() const { return x.extents[0]; }
  [[nodiscard]] int64_t taps() const { return axes[0].window * axes[1].window * axes[2].window; }
  /// Those of the formula, but for most that lie over padding.
  [[nodiscard]] double products() const;
  /// Of both images, but for the rows and sectors of x that a stride skips.
  [[nodiscard]] int64_t moved_bytes() const;
  /// Whether x's channels are apart, and so y's unless it has one pixel.
  [[nodiscard]] bool has_planes() const {
    return x.channel_lanes() == 0 && (y.channel_lanes() == 0 || y.plane() == 1);
  }
  /// The weights as a cross-correlation reads them.
  [[nodiscard]] Operand unflipped_weights() const { return flipped ? weights.reversed() : weights; }

  // For fprop and dgrad.
  [[nodiscard]] Operand& source() { return is(ConvDirection::fprop) ? x : y; }
  [[nodiscard]] Operand& result() { return is(ConvDirection::fprop) ? y : x; }

  ConvDirection direction;
  Operand x;
  Operand weights;
  Operand y;
  std::optional<Operand> bias;  ///< Along the second axis.
  std::array<WindowAxis, max_convolution_axes> axes;
  int spatial_rank;
  int64_t groups;  ///< The last may lack some of its channels and filters.
  int64_t group_channels;
  int64_t group_filters;
  bool flipped;
  bool weights_transposed = false;  ///< Their first two axes are swapped.
  bool weights_are_packed = false;  ///< Wgrad may write its sums straight to them.
  bool diagonal = false;  ///< A group is 64 square, and its weights are zero outside blocks of 16.
  bool planar = false;    ///< The window has one tap, and the GEMM reads planes where they lie.
  /// Whether kernels multiply its inputs by zeros that the formula lacks, so that NaNs need repair.
  bool meets_fillers;
  bool keeps_sums = false;  ///< A GEMM leaves its result unrounded, as Steps::sums.
  Units units = Units::scalar;
  bool allows_tf32 = false;
  bool accumulate;
  bool small;  ///< Every offset into the original tensors has room to spare in 32 bits.
};

/// Packed copies of a result, to be added up.
struct Partials {
  Address address;
  DType type;
  int64_t copies = 1;
  bool met_fillers = false;  ///< Only if they add up to the stated result.
};

class Steps {
 public:
  Steps(const GpuInfo& target, const ConvTask& task)
      : gpu{target}, rates{rates_of(target)}, stated{task} {}

  Address allocate(int64_t bytes);
  /// A packed tensor in the workspace.
  Operand allocate(DType type, const Five& extents, int64_t pitch);

  template <class Arguments>
  Launch& add(std::string_view file, std::string kernel, LaunchShape shape,
              const Arguments& arguments, const Addresses& addresses) {
    return recipe.launches.emplace_back(
        Launch{file, std::move(kernel), shape, argument_bytes(arguments), addresses});
  }

  // Cycles that the whole device takes for so much, at best.
  [[nodiscard]] double memory_cycles(int64_t bytes) const;
  /// To read or write both images.
  [[nodiscard]] double memory_cycles(const ConvTask& task) const;
  [[nodiscard]] double product_cycles(double products, DType type, Units units) const;
  /// For work that takes one multiprocessor so long.
  [[nodiscard]] double shared_out(double work) const { return work / gpu.multiprocessors; }
  /// For instructions of one lane each.
  [[nodiscard]] double issue_cycles(double instructions) const;

  /// Whether the launches so far, and so many more cycles, lose to another family.
  [[nodiscard]] bool cannot_win(double more) const { return cycles + more > cycles_to_beat; }

  /// Notes a variant, and returns whether its name starts with what is wanted.
  bool considers(std::string name, std::string_view wanted);

  /// Only notes one. Names are slow to make, and few callers want them.
  template <class Name>
  void note_variant(const Name& name) {
    if (lists_variants) variants.push_back(name());
  }

  const GpuInfo& gpu;
  const GpuRates& rates;
  ConvTask stated;  ///< Before any adapter changed it.
  Recipe recipe;
  double cycles = 0;  ///< Modelled, for the launches so far, without what each takes to start.
  double cycles_to_beat = 0;
  Partials sums{};
  std::vector<std::string> variants;
  bool lists_variants = false;
  bool rounds_to_tf32 = false;
  int64_t workspace_limit = 0;
  /// Whether a family may refuse a task because a later one is faster.
  bool may_defer = false;

  /// A chain that the result must go through, in place of being stored.
  struct After {
    BoundChain chain;
    Operand result;
  };
  std::optional<After> after;
  bool has_run_chain = false;
};

inline constexpr int64_t registers_per_multiprocessor = 65536;

inline int narrowed(int64_t value) { return static_cast<int>(value); }

inline DType sum_type(DType type) { return widened_guarantees(type).accumulator; }

inline std::string_view index_type(bool small) { return small ? "int" : "sf::i64"; }

}  // namespace sailfin::impl::gpu
