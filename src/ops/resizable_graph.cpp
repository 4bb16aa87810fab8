#include "ops/resizable_graph.hpp"

#include <list>
#include <map>
#include <numeric>

#include "ops/dropout.hpp"
#include "ops/operations.hpp"

namespace sailfin::impl {
namespace {

int64_t product(const Dims& extents) {
  int64_t count = 1;
  for (const int64_t extent : extents) count = checked_multiply(count, extent, "the element count");
  return count;
}

Dims spatial(const Dims& extents) {
  return Dims{std::span{extents}.subspan(std::min<std::size_t>(extents.size(), 2))};
}

/// The axes nest as they did, and gaps keep their proportion.
Dims strides_for(const Tensor& old, const Dims& extents) {
  std::vector<std::size_t> order(extents.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    return axis == 0 && old.extents[0] == 1 ? INT64_MAX : std::abs(old.strides[axis]);
  });
  Dims strides = old.strides;
  double old_span = 1;
  double span = 1;
  for (const std::size_t axis : order) {
    if (old.strides[axis] == 0 && old.extents[axis] > 1) continue;
    const auto old_stride = static_cast<double>(std::abs(old.strides[axis]));
    const double gap = old.extents[axis] > 1 ? std::max(old_stride / old_span, 1.0) : 1;
    // Sizes that do not fit are refused when the tensor is checked.
    const double stride = std::min(std::ceil(span * gap), 0x1p62);
    strides[axis] = static_cast<int64_t>(old.strides[axis] < 0 ? -stride : stride);
    span = stride * static_cast<double>(extents[axis]);
    if (old.extents[axis] > 1) old_span = old_stride * static_cast<double>(old.extents[axis]);
  }
  return strides;
}

/// What `own` becomes when another tensor goes from `old` to `now`. Axes that agreed go on
/// agreeing: those that broadcasting lines up, and then any others in their order.
Dims follow(Dims own, const Dims& old, const Dims& now) {
  const bool is_rearranged = product(own) == product(old);
  int64_t* end = own.end();
  std::list<std::size_t> free(old.size());
  std::iota(free.begin(), free.end(), 0);
  for (; end != own.begin() && !free.empty(); --end, free.pop_back()) {
    if (end[-1] == old[free.back()]) {
      end[-1] = now[free.back()];
    } else if (end[-1] != 1 || is_rearranged) {
      break;
    }
  }
  int64_t* longest = nullptr;
  for (int64_t& extent : std::span{own.begin(), end}) {
    const auto axis = std::ranges::find(free, extent, [&](std::size_t each) { return old[each]; });
    if (axis != free.end()) {
      extent = now[*axis];
      free.erase(axis);
    } else if (longest == nullptr || extent > *longest) {
      longest = &extent;
    }
  }
  // As in flattening, the longest of the rest takes up the change in the count of elements.
  if (is_rearranged && longest != nullptr && product(own) != 0) {
    *longest = 1;
    *longest = product(now) / product(own);
  }
  return own;
}

struct Port {
  const PortSpec& spec;
  const Tensor& tensor;
};

/// Those that are set, inputs first.
std::vector<Port> ports_of(const Operation& operation) {
  std::vector<Port> ports;
  for (const bool is_output : {false, true}) {
    for (std::size_t i = 0; i < operation.ports().size(); ++i) {
      const PortSpec& spec = operation.spec().ports[i];
      if (operation.has(i) && spec.is_output() == is_output)
        ports.push_back({spec, operation.tensor(i)});
    }
  }
  return ports;
}

/// Null if it reads none.
const Tensor* largest_image_in(const Operation& operation) {
  const Tensor* largest = nullptr;
  const auto size = [](const Tensor& tensor) {
    return std::pair{tensor.elements(), tensor.rank()};
  };
  for (const auto& [spec, tensor] : ports_of(operation)) {
    if (!spec.is_output() && spec.role == PortRole::image &&
        (largest == nullptr || size(tensor) > size(*largest)))
      largest = &tensor;
  }
  return largest;
}

/// With results that the operation's checks describe. Throws Error if the inputs do not fit, or do
/// not decide the results.
std::shared_ptr<const Operation> with_inferred_results(const OperationSpec& spec,
                                                       const Attributes& attributes, Ports ports) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (std::optional<Tensor>& tensor = ports[i]; tensor && spec.ports[i].is_output())
      tensor = Tensor{.uid = tensor->uid, .inferred = true};
  }
  return Operation::make(spec, attributes, std::move(ports));
}

Attributes forward_attributes(const OperationSpec& forward, const Attributes& given) {
  Attributes attributes{forward.attributes};
  for (const AttributeSpec& each : forward.attributes) {
    const Attributes::Value* value = given.find(each.id);
    if (value == nullptr || each.name == "accumulate") continue;
    std::visit(
        [&]<class Held>(const Held& held) {
          if constexpr (std::is_same_v<Held, double>) {
            attributes.set(each, each.value_type(), 1, &held);
          } else {
            attributes.set(each, each.value_type(), std::ssize(held), std::span{held}.data());
          }
        },
        *value);
  }
  return attributes;
}

/// Results that the gradient does not read get uids from `free_uid` on. Null if it is no gradient,
/// or the checks refuse that.
std::shared_ptr<const Operation> forward_of(const Operation& gradient, int64_t free_uid) try {
  const OperationSpec* forward = traits(gradient).gradient_of;
  if (forward == nullptr) return nullptr;
  const auto find = [given = ports_of(gradient)](std::string_view name) -> std::optional<Tensor> {
    const auto port = std::ranges::find(given, name, [](Port each) { return each.spec.name; });
    return port == given.end() ? std::nullopt : std::optional{port->tensor};
  };
  const Tensor* image = largest_image_in(gradient);
  Ports ports;
  for (const PortSpec& spec : forward->ports) {
    std::optional<Tensor>& tensor = ports.emplace_back();
    // Values for each channel may mean something else there, and decide no shape.
    if (spec.use == PortUse::absent ||
        (spec.use == PortUse::optional_input && spec.role == PortRole::channels))
      continue;
    tensor = find(spec.name);
    if (!tensor && spec.use == PortUse::output) tensor = Tensor{.uid = free_uid++};
    if (!tensor && !spec.is_output()) tensor = find(text("d{}", spec.name));
    if (!tensor || spec.role != PortRole::weights || image == nullptr) continue;
    // They may be packed for the gradient, and their own gradient may be wider than they are.
    tensor = Tensor{.uid = tensor->uid,
                    .type = image->type,
                    .extents = tensor->extents,
                    .strides = row_major_strides(tensor->extents)};
  }
  return with_inferred_results(*forward, forward_attributes(*forward, gradient.attributes()),
                               std::move(ports));
} catch (const Error&) {
  return nullptr;
}

/// Dropout's noise and a resize's result may have shapes of their own, which follow the image's.
Attributes resized_attributes(const Operation& operation, const Dims& old, const Dims& now) {
  Attributes attributes = operation.attributes();
  const auto set = [&](sailfin_attribute id, const Dims& shape) {
    attributes.set(*attributes.spec(id), SAILFIN_INT64, std::ssize(shape), shape.begin());
  };
  if (const Dims* noise = attributes.dims(SAILFIN_DROPOUT_NOISE_SHAPE))
    set(SAILFIN_DROPOUT_NOISE_SHAPE, follow(*noise, old, now));
  if (const Dims* given = attributes.dims(SAILFIN_RESIZE_OUTPUT_EXTENTS)) {
    Dims output = *given;
    for (std::size_t i = output.size(), axis = old.size(); i-- > 0 && axis-- > 0;) {
      if (old[axis] > 0)
        output[i] = ceil_div(checked_multiply(output[i], now[axis], "an extent"), old[axis]);
    }
    set(SAILFIN_RESIZE_OUTPUT_EXTENTS, output);
  }
  return attributes;
}

}  // namespace

class ResizableGraph::Resizing {
 public:
  Resizing(const ResizableGraph& graph, Sizes& sizes) : graph_{*graph.graph_}, sizes_{sizes} {
    for (const Rule& rule : graph.rules_) {
      pending_.push_back(&rule);
      images_[rule.operation] = rule.image;
    }
    for (const auto& operation : graph_.operations()) {
      for (const auto& [spec, tensor] : ports_of(*operation)) {
        if (spec.role == PortRole::weights || spec.role == PortRole::channels)
          now_[tensor.uid] = tensor.extents;
      }
    }
  }

  std::shared_ptr<const Graph> run() && {
    while (!pending_.empty()) {
      if (pending_.remove_if([&](const Rule* rule) { return apply(*rule); }) > 0) continue;
      const Rule* first = std::ranges::max(pending_, {}, &Rule::priority);
      if (now_.contains(first->image->uid)) reject("its sizes do not follow from one another");
      draw(*first->image);
    }
    std::vector<std::shared_ptr<const Operation>> operations;
    for (const auto& operation : graph_.operations()) {
      const Tensor* image = images_[operation.get()];
      operations.push_back(Operation::make(
          operation->spec(),
          image != nullptr ? resized_attributes(*operation, image->extents, extents_of(*image))
                           : operation->attributes(),
          resized_ports(*operation)));
    }
    return std::make_shared<Graph>(std::move(operations), graph_.virtual_uids());
  }

 private:
  [[nodiscard]] const Dims& extents_of(const Tensor& tensor) const {
    const auto found = now_.find(tensor.uid);
    return found == now_.end() ? tensor.extents : found->second;
  }

  [[nodiscard]] Ports resized_ports(const Operation& operation) const {
    Ports ports = operation.ports();
    for (std::optional<Tensor>& tensor : ports) {
      if (!tensor || extents_of(*tensor) == tensor->extents) continue;
      tensor->strides = strides_for(*tensor, extents_of(*tensor));
      tensor->extents = extents_of(*tensor);
      tensor->check();
    }
    return ports;
  }

  /// Images that no operation connects yet share the extents that they shared before.
  void draw(const Tensor& image) {
    Dims& extents = now_[image.uid] = image.extents;
    if (extents.size() < 2) return;
    if (extents_.empty()) extents_[{0, extents[0]}] = sizes_.batch(extents[0], extents[1]);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const std::pair key{axis, extents[axis]};
      if (axis >= 2 && extents[axis] > 1 && !extents_.contains(key))
        extents_[key] = sizes_.extent(extents[axis]);
      if (extents_.contains(key)) extents[axis] = extents_.at(key);
    }
  }

  /// False if it must wait for a size.
  bool apply(const Rule& rule) {
    const std::vector<Port> ports = ports_of(*rule.operation);
    const Dims& image = rule.image->extents;
    const auto leader = std::ranges::find_if(ports, [&](const Port& port) {
      const bool is_alike = traits(*rule.operation).is_anchor()
                                ? port.tensor.extents == image
                                : port.tensor.elements() == product(image);
      return port.spec.role == PortRole::image && is_alike && now_.contains(port.tensor.uid);
    });
    if (leader == ports.end()) return false;
    now_.try_emplace(rule.image->uid,
                     follow(image, leader->tensor.extents, extents_of(leader->tensor)));

    const Attributes attributes = resized_attributes(*rule.forward, image, extents_of(*rule.image));
    if (attributes.choice<NoiseKind>(SAILFIN_DROPOUT_SOURCE_KIND) == NoiseKind::mask_bits) {
      const Dims* noise = attributes.dims(SAILFIN_DROPOUT_NOISE_SHAPE);
      const int64_t bits = product(noise != nullptr ? *noise : extents_of(*rule.image));
      now_.try_emplace(rule.forward->tensor(Dropout::source).uid, Dims{(bits + 7) / 8});
    }
    for (const Port& port : ports_of(*rule.forward)) {
      if (!port.spec.is_output()) follow_image(*rule.image, port);
    }
    if (rule.infers_results) infer(rule, attributes, ports);
    for (const Port& port : ports) follow_image(*rule.image, port);
    return true;
  }

  void follow_image(const Tensor& image, const Port& port) {
    const Dims& own = port.tensor.extents;
    // As a bias does, whatever the batch.
    const bool serves_all = own.size() == image.rank() && product(own) < image.elements() &&
                            own[0] == 1 && product(spatial(own)) == 1 &&
                            port.spec.role == PortRole::image;
    const bool is_seed = port.spec.role == PortRole::noise && own.size() == 1;
    now_.try_emplace(port.tensor.uid,
                     serves_all || is_seed ? own : follow(own, image.extents, extents_of(image)));
  }

  /// A gradient such as dy has the extents of the result that it belongs to.
  void infer(const Rule& rule, const Attributes& attributes, std::span<const Port> ports) {
    const Operation& forward = *rule.forward;
    const auto resized = with_inferred_results(forward.spec(), attributes, resized_ports(forward));
    for (std::size_t i = 0; i < forward.ports().size(); ++i) {
      if (!forward.has(i) || !forward.spec().ports[i].is_output()) continue;
      const Tensor& before = forward.tensor(i);
      const Dims& extents = resized->tensor(i).extents;
      for (const auto& [spec, tensor] : ports) {
        if (tensor.uid == before.uid || tensor.extents == before.extents)
          now_.try_emplace(tensor.uid, extents);
      }
      for (std::size_t axis = 2; axis < before.rank() && !extents_.empty(); ++axis) {
        if (before.extents[axis] > 1)
          extents_.try_emplace({axis, before.extents[axis]}, extents[axis]);
      }
    }
  }

  const Graph& graph_;
  Sizes& sizes_;
  std::list<const Rule*> pending_;
  std::map<const Operation*, const Tensor*> images_;
  std::map<int64_t, Dims> now_;                                 ///< By uid.
  std::map<std::pair<std::size_t, int64_t>, int64_t> extents_;  ///< By axis and old extent.
};

ResizableGraph::ResizableGraph(std::shared_ptr<const Graph> graph) : graph_{std::move(graph)} {
  // Uids may be any numbers at all.
  int64_t free_uid = 0;
  for (const Graph::Edge& edge : graph_->edges()) {
    if (edge.tensor->uid >= free_uid && edge.tensor->uid < free_uid + int64_t{max_ports})
      free_uid = edge.tensor->uid + 1;
  }
  std::vector<Dims> derived;
  for (const auto& operation : graph_->operations()) {
    std::shared_ptr<const Operation> forward = forward_of(*operation, free_uid);
    if (!forward) forward = operation;
    const Tensor* image = largest_image_in(*forward);
    if (image == nullptr) continue;
    Rule& rule = rules_.emplace_back(Rule{operation.get(), forward, image, false});
    try {
      rule.forward =
          with_inferred_results(forward->spec(), forward->attributes(), forward->ports());
    } catch (const Error&) {
      continue;
    }
    rule.image = largest_image_in(*rule.forward);
    rule.infers_results = true;
    for (const auto& [spec, result] : ports_of(*rule.forward)) {
      if (spec.is_output() && spatial(result.extents) != spatial(image->extents) &&
          (traits(*forward).is_anchor() || result.elements() != image->elements()))
        derived.push_back(spatial(result.extents));
    }
  }
  // Only an anchor says which axes are spatial, and no operation gives an input from its result.
  for (Rule& rule : rules_) {
    const Dims own = spatial(rule.image->extents);
    rule.priority = {std::ranges::count(derived, own) == 0, traits(*rule.forward).is_anchor(),
                     product(own), rule.image->elements()};
  }
}

std::shared_ptr<const Graph> ResizableGraph::at(Sizes& sizes) const {
  return Resizing{*this, sizes}.run();
}

}  // namespace sailfin::impl
