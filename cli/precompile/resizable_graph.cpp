#include "precompile/resizable_graph.hpp"

#include <list>
#include <numeric>
#include <set>

namespace sailfin::cli {
namespace {

std::int64_t product(const Dims& extents) { return TensorDesc{.extents = extents}.elements(); }

Dims spatial(const Dims& extents) {
  return {extents.begin() + std::min<std::ptrdiff_t>(std::ssize(extents), 2), extents.end()};
}

Shapes results_of(const Graph& graph) {
  Shapes shapes;
  for (const Tensor& tensor : graph.outputs()) shapes[tensor.uid()] = tensor.desc().extents;
  return shapes;
}

/// The axes nest as they did, and gaps keep their proportion.
Dims strides_for(const TensorDesc& old, const Dims& extents) {
  std::vector<std::size_t> order(extents.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    return axis == 0 && old.extents[0] == 1 ? INT64_MAX : std::abs(old.strides[axis]);
  });
  Dims strides(extents.size());
  double old_span = 1;
  double span = 1;
  for (const std::size_t axis : order) {
    if (old.strides[axis] == 0 && old.extents[axis] > 1) continue;
    const auto old_stride = static_cast<double>(std::abs(old.strides[axis]));
    const double gap = old.extents[axis] > 1 ? std::max(old_stride / old_span, 1.0) : 1;
    // Sizes that do not fit are refused when the graph is read.
    const double stride = std::min(std::ceil(span * gap), 0x1p62);
    strides[axis] = static_cast<std::int64_t>(old.strides[axis] < 0 ? -stride : stride);
    span = stride * static_cast<double>(extents[axis]);
    if (old.extents[axis] > 1) old_span = old_stride * static_cast<double>(old.extents[axis]);
  }
  return strides;
}

/// What `own` becomes when another tensor goes from `old` to `now`. Axes that agreed go on
/// agreeing: those that broadcasting lines up, and then any others in their order.
Dims follow(Dims own, const Dims& old, const Dims& now) {
  const bool is_rearranged = product(own) == product(old);
  auto end = own.end();
  std::list<std::size_t> free(old.size());
  std::iota(free.begin(), free.end(), 0);
  for (; end != own.begin() && !free.empty(); --end, free.pop_back()) {
    if (end[-1] == old[free.back()]) {
      end[-1] = now[free.back()];
    } else if (end[-1] != 1 || is_rearranged) {
      break;
    }
  }
  std::int64_t* longest = nullptr;
  for (std::int64_t& extent : std::span{own.begin(), end}) {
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

}  // namespace

class ResizableGraph::Resizing {
 public:
  Resizing(const ResizableGraph& graph, Sizes& sizes)
      : outline_{graph.outline_}, json_(outline_.json()), sizes_{sizes} {
    for (const Rule& rule : graph.rules_) pending_.push_back(&rule);
    for (const Step& step : outline_.steps()) {
      for (const Port& port : step.ports) {
        if (port.role == "weights" || port.role == "channels") now_[port.uid] = old(port.uid);
      }
    }
  }

  Graph run() && {
    while (!pending_.empty()) {
      if (pending_.remove_if([&](const Rule* rule) { return apply(*rule); }) == 0)
        draw(std::ranges::max(pending_, {}, &Rule::priority)->image);
    }
    for (Json& tensor : json_["tensors"]) {
      const Uid uid = tensor.at("uid");
      if (!now_.contains(uid) || now_.at(uid) == old(uid)) continue;
      tensor["extents"] = now_.at(uid);
      tensor["strides"] = strides_for(outline_.desc(uid), now_.at(uid));
    }
    return Graph::from_json(json_.dump());
  }

 private:
  [[nodiscard]] const Dims& old(Uid uid) const { return outline_.desc(uid).extents; }

  /// Images that no operation connects yet share the extents that they shared before.
  void draw(Uid uid) {
    Dims& extents = now_[uid] = old(uid);
    if (extents.size() < 2) return;
    if (extents_.empty()) extents_[{0, extents[0]}] = sizes_.batch(extents[1]);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const std::pair key{axis, extents[axis]};
      if (axis >= 2 && extents[axis] > 1 && !extents_.contains(key))
        extents_[key] = sizes_.extent(extents[axis]);
      if (extents_.contains(key)) extents[axis] = extents_.at(key);
    }
  }

  /// False if it must wait for a size.
  bool apply(const Rule& rule) {
    const Step& step = outline_.steps()[rule.step];
    const Dims& image = old(rule.image);
    const auto leader = std::ranges::find_if(step.ports, [&](const Port& port) {
      const bool is_alike =
          step.is_anchor ? old(port.uid) == image : product(old(port.uid)) == product(image);
      return port.role == "image" && is_alike && now_.contains(port.uid);
    });
    if (leader == step.ports.end()) return false;
    now_.try_emplace(rule.image, follow(image, old(leader->uid), now_.at(leader->uid)));

    Step forward = rule.forward;
    resize_noise(rule, forward);
    for (const Port& port : forward.ports) {
      if (!port.is_output) follow_image(rule, port);
    }
    if (!rule.results.empty()) infer(rule, forward);
    for (const Port& port : step.ports) follow_image(rule, port);
    return true;
  }

  void follow_image(const Rule& rule, const Port& port) {
    const Dims& own = old(port.uid);
    const Dims& image = old(rule.image);
    // As a bias does, whatever the batch.
    const bool serves_all = own.size() == image.size() && product(own) < product(image) &&
                            own[0] == 1 && product(spatial(own)) == 1 && port.role == "image";
    const bool is_seed = port.role == "noise" && own.size() == 1;
    now_.try_emplace(port.uid,
                     serves_all || is_seed ? own : follow(own, image, now_.at(rule.image)));
  }

  /// Dropout's has a shape of its own, which a mask of bits does not show.
  void resize_noise(const Rule& rule, Step& forward) {
    Dims noise = now_.at(rule.image);
    if (forward.attributes.contains("noise_shape")) {
      noise = follow(forward.attributes["noise_shape"], old(rule.image), noise);
      json_["operations"][rule.step]["attributes"]["noise_shape"] = noise;
      forward.attributes["noise_shape"] = noise;
    }
    if (forward.attributes.value("source_kind", "") == "mask_bits")
      now_.try_emplace(forward.find("source")->uid, Dims{(product(noise) + 7) / 8});
  }

  /// A gradient such as dy has the extents of the result that it belongs to.
  void infer(const Rule& rule, const Step& forward) {
    for (const auto& [uid, extents] : results_of(outline_.inferred(forward, now_))) {
      const Dims& before = rule.results.at(uid);
      for (const Port& port : outline_.steps()[rule.step].ports) {
        if (port.uid == uid || old(port.uid) == before) now_.try_emplace(port.uid, extents);
      }
      for (std::size_t axis = 2; axis < before.size() && !extents_.empty(); ++axis) {
        if (before[axis] > 1) extents_.try_emplace({axis, before[axis]}, extents[axis]);
      }
    }
  }

  const Outline& outline_;
  Json json_;
  Sizes& sizes_;
  std::list<const Rule*> pending_;
  Shapes now_;
  std::map<std::pair<std::size_t, std::int64_t>, std::int64_t>
      extents_;  ///< By axis and old extent.
};

ResizableGraph::ResizableGraph(const Graph& graph) : outline_{graph} {
  std::set<Dims> derived;
  for (std::size_t i = 0; i < outline_.steps().size(); ++i) {
    const Step forward = outline_.forward_of(outline_.steps()[i]).value_or(outline_.steps()[i]);
    const Port* image = outline_.largest_image_in(forward);
    if (image == nullptr) continue;
    Rule& rule = rules_.emplace_back(Rule{i, forward, image->uid});
    try {
      rule.results = results_of(outline_.inferred(forward, {}));
    } catch (const Error&) {
      continue;
    }
    const Dims& own = outline_.desc(rule.image).extents;
    for (const auto& [uid, result] : rule.results) {
      if (spatial(result) != spatial(own) && (forward.is_anchor || product(result) != product(own)))
        derived.insert(spatial(result));
    }
  }
  // Only an anchor says which axes are spatial, and no operation gives an input from its result.
  for (Rule& rule : rules_) {
    const Dims& own = outline_.desc(rule.image).extents;
    rule.priority = {!derived.contains(spatial(own)), rule.forward.is_anchor, product(spatial(own)),
                     product(own)};
  }
}

Graph ResizableGraph::at(Sizes& sizes) const { return Resizing{*this, sizes}.run(); }

}  // namespace sailfin::cli
