#include "api/folding_descriptor.hpp"

#include <array>

#include "api/graph_descriptors.hpp"
#include "plan/melted_pads.hpp"
#include "plan/products.hpp"

namespace sailfin::impl {
namespace {

constexpr auto folding_table = std::to_array<AttributeSpec>(
    {{SAILFIN_FOLDING_DEVICE_KIND, "device kind", ValueForm::choice, detail::device_kind_names}});

std::vector<Link> links_to(const std::shared_ptr<const Graph>& graph) {
  if (!graph) return {};
  return {GraphDescriptor::finalized(graph)};
}

}  // namespace

FoldingDescriptor::FoldingDescriptor() : Descriptor{folding_table} {}

void FoldingDescriptor::set_other(const Setting& setting) {
  if (setting.id == SAILFIN_FOLDING_GRAPH) {
    Link link = setting.link("graph");
    static_cast<void>(link->as<GraphDescriptor>("graph"));
    graph_ = std::move(link);
  } else if (setting.id == SAILFIN_FOLDING_CONSTANT_UIDS) {
    constant_uids_ = setting.uids("constant uids");
  } else {
    Descriptor::set_other(setting);
  }
}

void FoldingDescriptor::freeze() {
  if (!graph_) reject("graph is not set");
  const auto graph = static_cast<const GraphDescriptor&>(*graph_).graph();
  const auto device = attributes().choice<DeviceKind>(SAILFIN_FOLDING_DEVICE_KIND);
  folded_ = fold(*with_melted_pads(with_weights_in_convolutions(graph, constant_uids_, device)),
                 constant_uids_, device);
}

Reply FoldingDescriptor::report(sailfin_attribute id) const {
  switch (id) {
    case SAILFIN_FOLDING_GRAPH:
      return std::vector{graph_};
    case SAILFIN_FOLDING_CONSTANT_UIDS:
      return constant_uids_;
    case SAILFIN_FOLDING_SETUP:
      return links_to(folded_.setup);
    case SAILFIN_FOLDING_STEP:
      return links_to(folded_.step);
    default:
      return Descriptor::report(id);
  }
}

}  // namespace sailfin::impl
