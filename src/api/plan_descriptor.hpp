#pragma once

#include "api/descriptor.hpp"
#include "plan/plan.hpp"

namespace sailfin::impl {

class PlanDescriptor final : public Descriptor {
 public:
  static constexpr std::string_view noun = "a plan";

  PlanDescriptor();

  [[nodiscard]] std::string label() const override { return "plan"; }
  [[nodiscard]] const Plan& plan() const { return *plan_; }

 private:
  void set_other(const Setting& setting) override;
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;

  Link handle_;
  Link graph_;  ///< Until it is finalized.
  std::unique_ptr<const Plan> plan_;
};

}  // namespace sailfin::impl
