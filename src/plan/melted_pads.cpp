#include "plan/melted_pads.hpp"

#include <map>

#include "ops/convolution.hpp"
#include "ops/operations.hpp"
#include "ops/padding.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using Link = std::shared_ptr<const Operation>;

bool is_padding(const Link& operation) {
  return &operation->spec() == &padding_forward_spec ||
         &operation->spec() == &padding_backward_spec;
}

bool is_convolution(const Operation& operation) {
  return &operation.spec() == &convolution_fprop_spec ||
         traits(operation).gradient_of == &convolution_fprop_spec;
}

/// The convolution with `inner` as its x or dx, where it had that with `padding` around it. Null
/// if it cannot do the padding itself.
Link absorbing(const Operation& operation, const Padding& padding, const Tensor& inner) {
  const auto& convolution = static_cast<const Convolution&>(operation);
  if (operation.attributes().flag(SAILFIN_CONVOLUTION_TRANSPOSED) || inner.elements() == 0 ||
      padding.border != Border::constant)
    return nullptr;
  // A forward pass that crops is also how the gradient of a pad is written.
  const bool is_dgrad = convolution.direction == ConvDirection::dgrad;
  const int64_t sign = is_dgrad && !padding.is_backward ? -1 : 1;
  if (!is_dgrad && (padding.is_backward || padding.value != zero_point_of(operation)))
    return nullptr;
  Dims before;
  Dims after;
  for (std::size_t i = 0; i < padding.axes.size(); ++i) {
    const auto [least, most] =
        std::minmax({sign * padding.axes[i].before, sign * padding.axes[i].after});
    if (least < 0 || (i < 2 && most > 0)) return nullptr;
    if (i < 2) continue;
    const WindowAxis& axis = convolution.axes[i - 2];
    before.push_back(axis.pad_before + sign * padding.axes[i].before);
    after.push_back(axis.pad_after + sign * padding.axes[i].after);
    // Fast kernels expect every window to meet the image.
    if (most > 0 && std::max(before.back(), after.back()) >= axis.span()) return nullptr;
  }
  Attributes attributes = operation.attributes();
  const auto set = [&](sailfin_attribute id, const Dims& values) {
    attributes.set(*attributes.spec(id), SAILFIN_INT64, std::ssize(values), values.begin());
  };
  set(SAILFIN_WINDOW_AUTO_PAD, {SAILFIN_PAD_EXPLICIT});
  set(SAILFIN_WINDOW_PADS_BEFORE, before);
  set(SAILFIN_WINDOW_PADS_AFTER, after);
  Ports ports = operation.ports();
  ports[Convolution::x_port] = inner;
  return Operation::make(operation.spec(), std::move(attributes), std::move(ports));
}

class Melter {
 public:
  explicit Melter(const Graph& graph)
      : graph_{graph},
        operations_{graph.operations().begin(), graph.operations().end()},
        virtual_uids_{graph.virtual_uids()} {
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      const Ports& ports = operations_[i]->ports();
      for (std::size_t port = 0; port < ports.size(); ++port) {
        if (const auto& tensor = ports[port]) uses_[tensor->uid].push_back({i, port});
      }
    }
  }

  /// Null if nothing melts.
  std::shared_ptr<const Graph> run() {
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      if (is_padding(operations_[i]) &&
          (melt(i, Resampling::result_port) || melt(i, Resampling::source_port)))
        operations_[i] = nullptr;
    }
    if (std::erase(operations_, nullptr) == 0) return nullptr;
    std::erase_if(virtual_uids_, [&](int64_t uid) { return !uses_.contains(uid); });
    return std::make_shared<Graph>(std::move(operations_), virtual_uids_);
  }

 private:
  struct Use {
    std::size_t operation;
    std::size_t port;
  };

  /// The tensor at that port of the padding goes, if every other use of it is a convolution's x.
  bool melt(std::size_t number, Resampling::Port outer_port) {
    const auto& padding = static_cast<const Padding&>(*operations_[number]);
    const Tensor& outer = padding.tensor(outer_port);
    const bool is_written = outer_port == Resampling::source_port;
    if (!graph_.edges()[graph_.edge_of(outer)].is_virtual) return false;
    std::vector<std::pair<std::size_t, Link>> changes;
    for (const auto [user, port] : uses_[outer.uid]) {
      if (user == number) continue;
      const Operation& operation = *graph_.operations()[user];
      if (!is_convolution(operation) || port != Convolution::x_port ||
          operation.writes(port) != is_written)
        return false;
      changes.emplace_back(
          user, absorbing(operation, padding, is_written ? padding.result() : padding.source()));
      if (changes.back().second == nullptr) return false;
    }
    if (changes.empty()) return false;
    for (auto& [user, changed] : changes) operations_[user] = std::move(changed);
    uses_.erase(outer.uid);
    return true;
  }

  const Graph& graph_;
  std::vector<Link> operations_;
  std::vector<int64_t> virtual_uids_;
  std::map<int64_t, std::vector<Use>> uses_;  ///< In the given graph, by uid.
};

}  // namespace

std::shared_ptr<const Graph> with_melted_pads(std::shared_ptr<const Graph> graph) {
  if (std::ranges::none_of(graph->operations(), is_padding)) return graph;
  const std::shared_ptr<const Graph> melted = Melter{*graph}.run();
  return melted != nullptr ? melted : graph;
}

}  // namespace sailfin::impl
