#pragma once

#include "api/descriptor.hpp"
#include "plan/folding.hpp"

namespace sailfin::impl {

class FoldingDescriptor final : public Descriptor {
 public:
  FoldingDescriptor();

  [[nodiscard]] std::string label() const override { return "folding"; }

 private:
  void set_other(const Setting& setting) override;
  void freeze() override;
  [[nodiscard]] Reply report(sailfin_attribute id) const override;

  Link graph_;
  std::vector<int64_t> constant_uids_;
  Folded folded_;
};

}  // namespace sailfin::impl
