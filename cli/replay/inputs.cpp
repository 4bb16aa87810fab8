#include "replay/inputs.hpp"

#include <cmath>
#include <random>
#include <ranges>

namespace sailfin::cli {
namespace {

/// Integers are rounded down.
struct Range {
  double low;
  double high;
};

/// Past the bends of every activation.
constexpr Range any_real{-4, 4};
constexpr Range any_byte{0, 256};

std::optional<Range> range_for(const Outline& outline, const Step& step, const std::string& port) {
  if (port == "variance" || port == "inverse_std" || port == "scale") return Range{0.5, 1.5};
  if (port == "mean" || port == "bias") return Range{-1, 1};
  if (port == "samples") return Range{0, 0.999};
  if (port == "source" && step.attribute("source_kind") == "mask_bytes") return Range{0, 2};
  if (port == "w") {
    // Values then keep their size through a deep network, so that f16 does not overflow.
    const TensorDesc w = outline.desc(step.ports.at(port));
    const double bound =
        std::sqrt(3.0 * static_cast<double>(w.extents[0]) / static_cast<double>(w.elements()));
    return Range{-bound, bound};
  }
  if (port == "indices" && step.kind.starts_with("unpooling")) {
    TensorDesc wide = outline.desc(step.ports.at(step.has("y") ? "y" : "dy"));
    if (step.attribute("index_kind") != "onnx") wide.extents[0] = wide.extents[1] = 1;
    return Range{0, static_cast<double>(wide.elements())};
  }
  return std::nullopt;
}

std::map<Uid, Range> find_ranges(const Outline& outline) {
  std::map<Uid, Range> ranges;
  for (const Step& step : std::views::reverse(outline.steps())) {
    // What a cast or a slice makes a variance of must be positive too.
    const bool passes_on =
        step.kind == "pointwise_forward" || step.kind == "slice" || step.kind == "concatenation";
    const auto wanted = passes_on ? ranges.find(step.ports.at("y")) : ranges.end();
    for (const auto& [port, uid] : step.ports) {
      const auto range = wanted != ranges.end() ? wanted->second : range_for(outline, step, port);
      // Of two uses, the one that allows fewer negative values decides.
      if (range && (!ranges.contains(uid) || range->low > ranges[uid].low)) ranges[uid] = *range;
    }
  }
  return ranges;
}

class Filler {
 public:
  Filler(const Outline& outline, std::uint64_t seed)
      : outline_{outline}, ranges_{find_ranges(outline)}, random_{seed} {}

  Bytes draw(Uid uid) {
    const TensorDesc desc = outline_.desc(uid);
    const Range usual = is_floating(desc.type) ? any_real : any_byte;
    const auto [low, high] = ranges_.contains(uid) ? ranges_.at(uid) : usual;
    const std::size_t size = desc.bytes();
    Bytes bytes;
    bytes.reserve(size);
    while (bytes.size() < size) {
      // The standard's distributions differ between libraries, and a seed should not.
      const double share = static_cast<double>(random_() >> 11U) * 0x1p-53;
      append_value(bytes, desc.type, low + share * (high - low));
    }
    return bytes;
  }

  void set_state(Bytes& state) {
    const std::uint64_t seed = random_();
    detail::check(sailfin_dropout_state_set(state.data(), state.size(), seed, 0));
  }

  /// Indices and norms are valid only as pooling made them.
  void pool_forward(const Step& step, Values& inputs) {
    const auto is_given = [&](const char* port) {
      return step.has(port) && inputs.contains(step.ports.at(port));
    };
    if (!is_given("indices") && !is_given("y")) return;
    const Graph forward = outline_.forward_of(step);
    Values operands;
    for (const Tensor& tensor : forward.inputs()) {
      const Uid uid = tensor.uid();
      operands[uid] = inputs.contains(uid) ? inputs[uid] : draw(uid);
    }
    for (auto& [uid, bytes] : run_reference(forward, operands)) {
      if (inputs.contains(uid)) inputs[uid] = std::move(bytes);
    }
  }

 private:
  const Outline& outline_;
  std::map<Uid, Range> ranges_;
  std::mt19937_64 random_;
};

}  // namespace

Values make_inputs(const Graph& graph, const Outline& outline, std::uint64_t seed) {
  Filler filler{outline, seed};
  Values inputs;
  for (const Tensor& tensor : graph.inputs()) inputs[tensor.uid()] = filler.draw(tensor.uid());
  for (const Step& step : outline.steps()) {
    if (step.is_pooling_backward()) filler.pool_forward(step, inputs);
    if (const std::string kind = step.attribute("source_kind");
        step.has("source") && (kind.empty() || kind.ends_with("state")) &&
        inputs.contains(step.ports.at("source"))) {
      filler.set_state(inputs[step.ports.at("source")]);
    }
    if (step.attribute("accumulate") != "true") continue;
    for (const auto& [port, uid] : step.ports) {
      if (port == "dx" || port == "dw" || port == "dbias") inputs[uid] = filler.draw(uid);
    }
  }
  return inputs;
}

}  // namespace sailfin::cli
