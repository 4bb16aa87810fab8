// What the benchmark needs to know of an operation. Each has a file, and a line in operations().
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bench/check.hpp"
#include "bench/layer.hpp"
#include "sailfin/plan.hpp"

namespace sailfin::cli {

enum class Layout : std::uint8_t { channels_first, channels_last };
inline constexpr auto layout_names = std::to_array<std::string_view>({"first", "last"});

/// Forward alone is inference: it saves nothing for backward.
enum class Pass : std::uint8_t { forward, forward_backward, dgrad, wgrad };
inline constexpr auto pass_names =
    std::to_array<std::string_view>({"forward", "forward+backward", "dgrad", "wgrad"});

constexpr std::string_view name(Layout layout) {
  return layout_names.at(static_cast<std::size_t>(layout));
}
constexpr std::string_view name(Pass pass) { return pass_names.at(static_cast<std::size_t>(pass)); }

struct Case {
  Layer layer;
  DType type;
  Layout layout;

  [[nodiscard]] TensorDesc tensor(const Dims& extents) const {
    return layout == Layout::channels_last ? TensorDesc::channels_last(type, extents)
                                           : TensorDesc::channels_first(type, extents);
  }
  [[nodiscard]] bool has(Pass pass) const;
  [[nodiscard]] std::string title() const {
    return fmt::format("{} {} {}", layer.name, name(type), name(layout));
  }
};

/// One of the sets of memory that a measurement rotates over.
struct Buffers {
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  std::byte* scratch = nullptr;
};

/// Rounds a size up, so that what follows it is aligned as a framework's allocator would.
constexpr std::size_t padded(std::size_t bytes) { return (bytes + 511) / 512 * 512; }

/// One direction of a pass.
struct Stage {
  std::string kernel;
  std::function<void(const Buffers&, Stream)> run;
};

/// One library's way to run a pass.
struct Contender {
  std::vector<Stage> stages{};
  std::size_t scratch_bytes = 0;  ///< Workspace, and whatever one stage saves for the next.
  std::function<void()> rest{};   ///< Stops its threads from spinning against the next one's.
  bool saves_nothing = false;     ///< So every set uses one workspace, as the peers' own do.
  /// Not timed: from the inputs to the form that the stages read, and from theirs to the outputs.
  std::function<void(const Buffers&, Stream)> before{}, after{};
};

/// How sailfin plans each direction.
struct Planning {
  PlanOptions forward{};
  PlanOptions backward{};
};

/// A case whose shapes are checked. It may be used from several threads.
class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  /// In the order of Buffers' lists, for the longest pass.
  [[nodiscard]] virtual std::vector<TensorDesc> inputs() const = 0;
  [[nodiscard]] virtual std::vector<TensorDesc> outputs() const = 0;

  /// What each stage must read and write at the least.
  [[nodiscard]] virtual std::size_t floor_bytes() const = 0;
  /// How many times that much the backward stage must.
  [[nodiscard]] virtual double backward_copies() const { return 1; }
  /// The multiply-adds that it cannot do without, where they may outlast the copy.
  [[nodiscard]] virtual double floor_products() const { return 0; }

  /// Samples of each output that the pass writes, from the reference engine.
  [[nodiscard]] virtual std::vector<Expected> expect(Pass, std::span<const InputView>) const = 0;

  /// These throw Error (not_supported) to refuse.
  [[nodiscard]] virtual Contender plan(const Handle&, const Planning&, Pass) const = 0;
  [[nodiscard]] virtual Contender plan_onednn(int threads, Pass) const = 0;
};

struct Operation {
  std::string_view name;             ///< Also its built-in suite's.
  std::span<const Field> fields;     ///< A layer that has the first belongs to this operation.
  std::span<const DType> gpu_types;  ///< The default; the CPU's is f32.
  std::span<const Pass> passes;
  std::span<const std::string_view> quick_layers;
  std::unique_ptr<Workload> (*load)(const Case&, Pass);
  /// Returns a call that makes the plan that a user would, and does nothing else.
  std::function<void()> (*planner)(const Handle&, const Case&, const PlanOptions&, Pass);
  /// Where operations share their first field, the values of it that mean this one.
  std::span<const std::string_view> kinds{};
};

inline bool Case::has(Pass pass) const {
  return std::ranges::count(layer.operation->passes, pass) != 0;
}

extern const Operation norm_operation;
extern const Operation resize_operation;
extern const Operation pooling_operation;
extern const Operation dropout_operation;
extern const Operation convolution_operation;

inline constexpr std::array forward_and_both{Pass::forward, Pass::forward_backward};

inline std::span<const Operation* const> operations() {
  // A resize has a mode too, so kinds come first.
  static constexpr std::array all{&norm_operation, &resize_operation, &pooling_operation,
                                  &dropout_operation, &convolution_operation};
  return all;
}

inline std::string kernel_names(const Plan& plan) {
  std::string names;
  for (const KernelInfo& kernel : plan.kernels()) {
    names += (names.empty() ? "" : " + ") + kernel.name;
  }
  return names;
}

}  // namespace sailfin::cli
