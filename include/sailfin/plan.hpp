#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sailfin/handle.hpp"
#include "sailfin/tensor.hpp"

namespace sailfin {

struct PlanOptions {
  Engine engine = Engine::automatic;
  std::string kernel{};  ///< Take only kernels whose name starts with this.
  std::optional<std::int64_t> workspace_limit{};
  bool dry_run = false;  ///< Choose kernels, or throw why not, but compile nothing. It cannot run.
  bool allow_tf32 = false;            ///< f32 operands may be rounded to 10 bits of fraction.
  bool allow_nondeterminism = false;  ///< Bits may differ from run to run.
  bool autotune = false;  ///< On a GPU: time every candidate, and remember the fastest on disk.
  bool unfused = false;   ///< No kernel serves two operations.
  bool choose_layouts = false;  ///< Virtual tensors may lie otherwise than described.
};

/// Where a tensor's data is for one run.
struct Binding : sailfin_binding {
  Binding() : sailfin_binding{} {}
  Binding(std::int64_t tensor_uid, const void* address)
      : sailfin_binding{tensor_uid, const_cast<void*>(address)} {}
  Binding(const Tensor& tensor, const void* address) : Binding{tensor.uid(), address} {}
};
static_assert(sizeof(Binding) == sizeof(sailfin_binding));

/// A graph made ready for one device. Immutable, so it may run from many threads at once.
class Plan {
 public:
  Plan(const Handle& handle, const detail::Descriptor& graph, const PlanOptions& options)
      : descriptor_{detail::Descriptor::create(SAILFIN_PLAN)} {
    descriptor_.set(SAILFIN_PLAN_HANDLE, handle.descriptor());
    descriptor_.set(SAILFIN_PLAN_GRAPH, graph);
    descriptor_.set_if_given(SAILFIN_PLAN_ENGINE, options.engine);
    descriptor_.set_if_given(SAILFIN_PLAN_KERNEL_NAME, options.kernel);
    descriptor_.set_if_given(SAILFIN_PLAN_WORKSPACE_LIMIT, options.workspace_limit);
    descriptor_.set_if_given(SAILFIN_PLAN_DRY_RUN, options.dry_run);
    descriptor_.set_if_given(SAILFIN_PLAN_ALLOW_TF32, options.allow_tf32);
    descriptor_.set_if_given(SAILFIN_PLAN_ALLOW_NONDETERMINISM, options.allow_nondeterminism);
    descriptor_.set_if_given(SAILFIN_PLAN_AUTOTUNE, options.autotune);
    descriptor_.set_if_given(SAILFIN_PLAN_UNFUSED, options.unfused);
    descriptor_.set_if_given(SAILFIN_PLAN_CHOOSE_LAYOUTS, options.choose_layouts);
    descriptor_.finalize();
  }

  void run(std::span<const Binding> bindings, Workspace workspace = {},
           Stream stream = nullptr) const {
    detail::check(sailfin_run(descriptor_.get(), std::ssize(bindings), bindings.data(),
                              workspace.data, workspace.bytes, stream));
  }
  void run(std::initializer_list<Binding> bindings, Workspace workspace = {},
           Stream stream = nullptr) const {
    run(std::span{bindings.begin(), bindings.size()}, workspace, stream);
  }

  /// As sailfin_add_to_cuda_graph.
  void add_to_cuda_graph(std::span<const Binding> bindings, Workspace workspace,
                         void* graph) const {
    detail::check(sailfin_add_to_cuda_graph(descriptor_.get(), std::ssize(bindings),
                                            bindings.data(), workspace.data, workspace.bytes,
                                            graph));
  }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return descriptor_.integer<std::size_t>(SAILFIN_PLAN_WORKSPACE_BYTES);
  }

  /// About how much host memory it keeps alive, for those who bound a cache of plans.
  [[nodiscard]] std::size_t host_bytes() const {
    return descriptor_.integer<std::size_t>(SAILFIN_PLAN_HOST_BYTES);
  }

  /// In the order that they run. An empty problem has none.
  [[nodiscard]] std::vector<KernelInfo> kernels() const {
    std::vector<KernelInfo> kernels;
    for (const detail::Descriptor& kernel : descriptor_.descriptors(SAILFIN_PLAN_KERNELS)) {
      const auto real = [&kernel](sailfin_attribute id) {
        double value = 0;
        detail::check(sailfin_get(kernel.get(), id, SAILFIN_DOUBLE, 1, nullptr, &value));
        return value;
      };
      kernels.push_back({kernel.integer<Engine>(SAILFIN_KERNEL_ENGINE),
                         kernel.text(SAILFIN_KERNEL_NAME),
                         kernel.text(SAILFIN_KERNEL_ARCHITECTURE),
                         {kernel.integer<DType>(SAILFIN_KERNEL_MATH_TYPE),
                          kernel.integer<DType>(SAILFIN_KERNEL_ACCUMULATOR_TYPE),
                          kernel.integer<bool>(SAILFIN_KERNEL_BIT_STABLE),
                          kernel.text(SAILFIN_KERNEL_CAPTURE_OBSTACLE),
                          kernel.integer<bool>(SAILFIN_KERNEL_TF32)},
                         real(SAILFIN_KERNEL_MICROSECONDS),
                         real(SAILFIN_KERNEL_VENDOR_MICROSECONDS)});
    }
    return kernels;
  }

  /// How the graph is cut into kernels; for each, every candidate and why it was taken or refused.
  [[nodiscard]] std::string explain() const { return descriptor_.text(SAILFIN_PLAN_EXPLANATION); }

 private:
  detail::Descriptor descriptor_;
};

/// The directions that an operation's own plan prepares, and so compiles.
enum class Passes : std::uint8_t { both, forward, backward };

namespace detail {

/// A tensor of an operation's own plan. One that may be absent names the option that adds it.
struct Port {
  Port() = default;
  Port(const Tensor& given) : tensor{given} {}
  Port(std::optional<Tensor> given, const char* name = "", const char* option = "")
      : tensor{std::move(given)}, label{name}, needs{option} {}

  std::optional<Tensor> tensor;
  const char* label = "";
  const char* needs = "";
};

/// A plan for one operation, whose pointers arrive in a fixed order.
template <std::size_t Ports>
struct Pass {
  /// A pointer in the place of an absent tensor is refused, since it would be dropped.
  void run(const std::array<const void*, Ports>& data, Workspace workspace, Stream stream) const {
    std::array<Binding, Ports> bindings{};
    std::size_t count = 0;
    for (std::size_t i = 0; i < Ports; ++i) {
      const auto& [tensor, label, needs] = ports[i];
      if (tensor) {
        bindings[count++] = {*tensor, data[i]};
      } else if (data[i] != nullptr) {
        throw Error{Status::bad_argument,
                    std::string{label} + " is given, but the plan was made without " + needs};
      }
    }
    plan.run(std::span{bindings}.first(count), workspace, stream);
  }

  Plan plan;
  std::array<Port, Ports> ports;
};

template <std::size_t Ports>
const Pass<Ports>& planned(const std::optional<Pass<Ports>>& pass, const char* direction) {
  if (!pass) throw Error{Status::not_initialized, std::string{direction} + " was not planned"};
  return *pass;
}

/// What the plan of one operation offers besides running.
template <std::size_t ForwardPorts, std::size_t BackwardPorts>
class TwoPasses {
 public:
  /// Enough for either direction.
  [[nodiscard]] std::size_t workspace_bytes() const {
    return std::max(forward_ ? forward_->plan.workspace_bytes() : 0,
                    backward_ ? backward_->plan.workspace_bytes() : 0);
  }

  /// For each direction's kernels, guarantees and explanation.
  [[nodiscard]] const Plan& forward_plan() const { return forward_pass().plan; }
  [[nodiscard]] const Plan& backward_plan() const { return backward_pass().plan; }

 protected:
  void set_forward(Plan plan, std::array<Port, ForwardPorts> ports) {
    forward_ = Pass<ForwardPorts>{std::move(plan), std::move(ports)};
  }
  void set_backward(Plan plan, std::array<Port, BackwardPorts> ports) {
    backward_ = Pass<BackwardPorts>{std::move(plan), std::move(ports)};
  }
  [[nodiscard]] const auto& forward_pass() const { return planned(forward_, "forward"); }
  [[nodiscard]] const auto& backward_pass() const { return planned(backward_, "backward"); }

 private:
  std::optional<Pass<ForwardPorts>> forward_;
  std::optional<Pass<BackwardPorts>> backward_;
};

}  // namespace detail
}  // namespace sailfin
