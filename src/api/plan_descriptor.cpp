#include "api/plan_descriptor.hpp"

#include <array>

#include "api/graph_descriptors.hpp"
#include "api/handle_descriptor.hpp"
#include "plan/inner_layouts.hpp"
#include "plan/melted_pads.hpp"
#include "plan/products.hpp"

namespace sailfin::impl {
namespace {

constexpr auto plan_table = std::to_array<AttributeSpec>({
    {SAILFIN_PLAN_ENGINE, "engine", ValueForm::choice, detail::engine_names},
    {SAILFIN_PLAN_KERNEL_NAME, "kernel name", ValueForm::text},
    {SAILFIN_PLAN_WORKSPACE_LIMIT, "workspace limit", ValueForm::integer},
    {SAILFIN_PLAN_DRY_RUN, "dry run", ValueForm::flag},
    {SAILFIN_PLAN_ALLOW_TF32, "allow TF32", ValueForm::flag},
    {SAILFIN_PLAN_ALLOW_NONDETERMINISM, "allow nondeterminism", ValueForm::flag},
    {SAILFIN_PLAN_AUTOTUNE, "autotune", ValueForm::flag},
    {SAILFIN_PLAN_UNFUSED, "unfused", ValueForm::flag},
    {SAILFIN_PLAN_CHOOSE_LAYOUTS, "choose layouts", ValueForm::flag},
});

class KernelDescriptor final : public Descriptor {
 public:
  explicit KernelDescriptor(KernelInfo kernel) : Descriptor{{}}, kernel_{std::move(kernel)} {}

  [[nodiscard]] std::string label() const override { return "kernel"; }

 private:
  void freeze() override {}

  [[nodiscard]] Reply report(sailfin_attribute id) const override {
    switch (id) {
      case SAILFIN_KERNEL_ENGINE:
        return integer_reply(kernel_.engine);
      case SAILFIN_KERNEL_NAME:
        return kernel_.name;
      case SAILFIN_KERNEL_ARCHITECTURE:
        return kernel_.architecture;
      case SAILFIN_KERNEL_MATH_TYPE:
        return integer_reply(kernel_.guarantees.math);
      case SAILFIN_KERNEL_ACCUMULATOR_TYPE:
        return integer_reply(kernel_.guarantees.accumulator);
      case SAILFIN_KERNEL_BIT_STABLE:
        return integer_reply(kernel_.guarantees.bit_stable);
      case SAILFIN_KERNEL_CAPTURE_OBSTACLE:
        return kernel_.guarantees.capture_obstacle;
      case SAILFIN_KERNEL_TF32:
        return integer_reply(kernel_.guarantees.tf32);
      case SAILFIN_KERNEL_MICROSECONDS:
        return std::vector{kernel_.microseconds};
      case SAILFIN_KERNEL_VENDOR_MICROSECONDS:
        return std::vector{kernel_.vendor_microseconds};
      default:
        return Descriptor::report(id);
    }
  }

  KernelInfo kernel_;
};

}  // namespace

PlanDescriptor::PlanDescriptor() : Descriptor{plan_table} {}

void PlanDescriptor::set_other(const Setting& setting) {
  if (setting.id == SAILFIN_PLAN_HANDLE) {
    Link link = setting.link("handle");
    static_cast<void>(link->as<HandleDescriptor>("handle"));
    handle_ = std::move(link);
  } else if (setting.id == SAILFIN_PLAN_GRAPH) {
    Link link = setting.link("graph");
    static_cast<void>(link->as<GraphDescriptor>("graph"));
    graph_ = std::move(link);
  } else {
    Descriptor::set_other(setting);
  }
}

void PlanDescriptor::freeze() {
  if (!handle_) reject("handle is not set");
  if (!graph_) reject("graph is not set");
  PlanOptions options{.engine = attributes().choice<Engine>(SAILFIN_PLAN_ENGINE),
                      .kernel_prefix = std::string{attributes().string(SAILFIN_PLAN_KERNEL_NAME)},
                      .dry_run = attributes().flag(SAILFIN_PLAN_DRY_RUN),
                      .allow_tf32 = attributes().flag(SAILFIN_PLAN_ALLOW_TF32),
                      .allow_nondeterminism = attributes().flag(SAILFIN_PLAN_ALLOW_NONDETERMINISM),
                      .autotune = attributes().flag(SAILFIN_PLAN_AUTOTUNE),
                      .unfused = attributes().flag(SAILFIN_PLAN_UNFUSED)};
  if (const auto limit = attributes().integer(SAILFIN_PLAN_WORKSPACE_LIMIT)) {
    if (*limit < 0) reject("workspace limit is {}; it must not be negative", *limit);
    options.workspace_limit = *limit;
  }
  auto graph = static_cast<const GraphDescriptor&>(*graph_).graph();
  const Device& device = static_cast<const HandleDescriptor&>(*handle_).device();
  if (options.engine != Engine::reference) graph = with_chosen_products(graph, device, options);
  if (!options.unfused && options.engine != Engine::reference) graph = with_melted_pads(graph);
  if (attributes().flag(SAILFIN_PLAN_CHOOSE_LAYOUTS)) graph = with_chosen_layouts(*graph);
  plan_ = std::make_unique<Plan>(std::move(graph), device, std::move(options));
  graph_.reset();  // Its operations' descriptors are as large as the graph itself.
}

Reply PlanDescriptor::report(sailfin_attribute id) const {
  switch (id) {
    case SAILFIN_PLAN_HANDLE:
      return std::vector{handle_};
    case SAILFIN_PLAN_GRAPH:
      return std::vector{GraphDescriptor::finalized(plan_->graph())};
    case SAILFIN_PLAN_WORKSPACE_BYTES:
      return integer_reply(plan_->workspace_bytes());
    case SAILFIN_PLAN_HOST_BYTES:
      return integer_reply(sizeof *this + plan_->host_bytes());
    case SAILFIN_PLAN_EXPLANATION:
      return plan_->explain();
    case SAILFIN_PLAN_KERNELS: {
      std::vector<Link> kernels;
      for (const KernelInfo& kernel : plan_->kernels()) {
        kernels.emplace_back(std::make_shared<KernelDescriptor>(kernel))->finalize();
      }
      return kernels;
    }
    default:
      return Descriptor::report(id);
  }
}

}  // namespace sailfin::impl
