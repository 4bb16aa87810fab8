#include "precompile/resizable_graph.hpp"

#include <nlohmann/json.hpp>
#include <numeric>

namespace sailfin::cli {
namespace {

using Json = nlohmann::json;

std::int64_t product_from(const Dims& extents, std::size_t axis) {
  return std::accumulate(extents.begin() + std::min(std::ssize(extents), std::ptrdiff_t(axis)),
                         extents.end(), std::int64_t{1}, std::multiplies{});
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

/// As a bias does, whatever the batch.
bool is_shared_by_images(const Dims& small, const Dims& large) {
  return small != large &&
         (small.size() < large.size() || (small[0] == 1 && product_from(small, 2) == 1));
}

}  // namespace

/// What each extent of each axis becomes.
class ResizableGraph::Extents {
 public:
  Extents(const Dims& first, Sizes& sizes) : sizes_{sizes} {
    known_[{0, first.empty() ? 1 : first[0]}] = sizes.batch(first.size() > 1 ? first[1] : 1);
  }

  /// Draws those of an image that nothing has settled.
  Dims draw(const Dims& old) {
    for (std::size_t axis = 2; axis < old.size(); ++axis) {
      if (old[axis] > 1 && !known_.contains({axis, old[axis]}))
        known_[{axis, old[axis]}] = sizes_.extent(old[axis]);
    }
    return of(old);
  }

  void settle(const Dims& old, const Dims& now) {
    for (std::size_t axis = 2; axis < old.size(); ++axis) {
      if (old[axis] > 1) known_.try_emplace({axis, old[axis]}, now[axis]);
    }
  }

  /// The longest axis after the first takes up the change in the count of elements, if it can.
  void settle_reshaped(const Dims& old, std::int64_t elements) {
    if (old.size() < 2) return;
    Dims now = of(old);
    const auto axis =
        static_cast<std::size_t>(std::max_element(old.begin() + 1, old.end()) - old.begin());
    now[axis] = 1;
    const std::int64_t others = TensorDesc{.extents = now}.elements();
    if (others > 0 && elements % others == 0)
      known_.try_emplace({axis, old[axis]}, elements / others);
  }

  /// `first_axis` is for extents that broadcast to a higher rank.
  [[nodiscard]] Dims of(Dims extents, std::size_t first_axis = 0) const {
    for (std::size_t i = 0; i < extents.size(); ++i) {
      const auto found = known_.find({first_axis + i, extents[i]});
      if (found != known_.end()) extents[i] = found->second;
    }
    return extents;
  }

 private:
  Sizes& sizes_;
  std::map<std::pair<std::size_t, std::int64_t>, std::int64_t> known_;
};

ResizableGraph::ResizableGraph(const Graph& graph)
    : json_{std::make_shared<Json>(Json::parse(graph.json()))},
      outline_{std::make_shared<Outline>(graph)} {
  for (const Step& step : outline_->steps()) {
    if (step.kind.starts_with("convolution") || step.kind.starts_with("pooling")) {
      windows_.push_back({&step, step.ports.at(step.has("dx") ? "dx" : "x"),
                          step.ports.at(step.has("dy") ? "dy" : "y")});
    }
  }
  std::ranges::stable_sort(windows_, std::greater{}, [&](const Window& window) {
    return product_from(outline_->desc(window.wide).extents, 2);
  });
  fix_weights();
  fix_what_images_share();
  std::int64_t most = -1;
  for (const Json& tensor : json_->at("tensors")) {
    const Uid uid = tensor.at("uid");
    const std::int64_t elements = fixed_.contains(uid) ? 0 : outline_->desc(uid).elements();
    if (elements > std::exchange(most, std::max(most, elements))) largest_ = uid;
  }
}

void ResizableGraph::fix_weights() {
  for (const Step& step : outline_->steps()) {
    for (const char* port : {"w", "dw", "packed"}) {
      if (step.has(port)) fixed_.insert(step.ports.at(port));
    }
  }
  // What weights are made from, and what is made from their gradients.
  for (std::size_t before = 0; before != fixed_.size();) {
    before = fixed_.size();
    for (const Step& step : outline_->steps()) {
      const auto is_fixed = [&](const auto& port) { return fixed_.contains(port.second); };
      if (step.kind.starts_with("convolution") || std::ranges::none_of(step.ports, is_fixed))
        continue;
      for (const auto& [port, uid] : step.ports) fixed_.insert(uid);
    }
  }
}

void ResizableGraph::fix_what_images_share() {
  std::set<Uid> results;
  for (const Step& step : outline_->steps()) {
    const bool broadcasts = step.kind == "pointwise_forward" || step.kind == "sum";
    for (const auto& [port, uid] : step.ports) {
      const Dims extents = outline_->desc(uid).extents;
      const Dims whole = broadcasts
                             ? outline_->desc(step.ports.at(step.kind == "sum" ? "x" : "y")).extents
                             : extents;
      if (extents.size() < 2 || (!results.contains(uid) && is_shared_by_images(extents, whole)))
        fixed_.insert(uid);
    }
    if (step.has("y")) results.insert(step.ports.at("y"));
  }
}

Dims ResizableGraph::narrow_extents(const Window& window, const Dims& wide) const {
  const Step& step = *window.step;
  Json attributes = json_->at("operations").at(step.number).value("attributes", Json::object());
  for (const char* key : {"accumulate", "transposed", "output_padding", "output", "index_kind"})
    attributes.erase(key);
  const std::string_view type = name(outline_->desc(window.wide).type);
  Json tensors{{{"uid", 1}, {"type", type}, {"extents", wide}}, {{"uid", 2}}};
  Json ports{{"x", 1}, {"y", 2}};
  const bool convolves = step.kind.starts_with("convolution");
  if (convolves) {
    const Dims w = outline_->desc(step.ports.at(step.has("w") ? "w" : "dw")).extents;
    tensors.push_back({{"uid", 3}, {"type", type}, {"extents", w}});
    ports["w"] = 3;
  }
  Json forward{
      {"format", json_->at("format")}, {"version", json_->at("version")}, {"tensors", tensors}};
  forward["operations"].push_back({{"kind", convolves ? "convolution_fprop" : "pooling_forward"},
                                   {"attributes", attributes},
                                   {"tensors", ports}});
  return Graph::from_json(forward.dump()).outputs().at(0).desc().extents;
}

Graph ResizableGraph::at(Sizes& sizes) const {
  const Dims first = outline_->desc(windows_.empty() ? largest_ : windows_.front().wide).extents;
  Extents extents{first, sizes};
  extents.draw(first);
  std::map<Uid, Dims> settled;
  for (const Window& window : windows_) {
    const Dims wide =
        settled.try_emplace(window.wide, extents.draw(outline_->desc(window.wide).extents))
            .first->second;
    const Dims narrow = narrow_extents(window, wide);
    extents.settle(outline_->desc(window.narrow).extents, narrow);
    for (const char* port : {"y", "dy", "indices"}) {
      if (window.step->has(port)) settled.try_emplace(window.step->ports.at(port), narrow);
    }
  }

  Json json = *json_;
  for (const Step& step : outline_->steps()) {
    if (step.kind == "reshape" && !fixed_.contains(step.ports.at("y"))) {
      const TensorDesc x{.extents = extents.of(outline_->desc(step.ports.at("x")).extents)};
      extents.settle_reshaped(outline_->desc(step.ports.at("y")).extents, x.elements());
    }
    if (!step.kind.starts_with("dropout")) continue;
    const Dims data = outline_->desc(step.ports.at(step.has("x") ? "x" : "dy")).extents;
    Json& attributes = json["operations"][step.number]["attributes"];
    const Dims old = attributes.value("noise_shape", data);
    const Dims noise = data.size() < 2 ? old : extents.of(old, data.size() - old.size());
    if (attributes.contains("noise_shape")) attributes["noise_shape"] = noise;
    for (const std::string port : {"source", "saved"}) {
      if (step.attribute(port + "_kind") == "mask_bits")
        settled[step.ports.at(port)] = {(TensorDesc{.extents = noise}.elements() + 7) / 8};
    }
  }
  for (Json& tensor : json["tensors"]) {
    const Uid uid = tensor.at("uid");
    if (fixed_.contains(uid) && !settled.contains(uid)) continue;
    const TensorDesc old = outline_->desc(uid);
    const Dims now = settled.contains(uid) ? settled.at(uid) : extents.of(old.extents);
    tensor["extents"] = now;
    tensor["strides"] = strides_for(old, now);
  }
  return Graph::from_json(json.dump());
}

}  // namespace sailfin::cli
