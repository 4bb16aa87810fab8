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
constexpr Range positive{0.5, 1.5};

constexpr Range any_byte(DType type) {
  return type == DType::i8 ? Range{-128, 128} : Range{0, 256};
}

/// Whether it is a function, such as a logarithm or a quotient, that has no value at 0 or below.
bool needs_positive_operands(const Outline& outline, const Step& step) {
  if (!step.attributes.contains("function")) return false;
  const auto has_no_value_at = [&](double operand) {
    Shapes shapes;
    Values values;
    for (const Port& port : step.ports) {
      if (port.is_output || !shapes.emplace(port.uid, Dims{}).second) continue;
      append_value(values[port.uid], outline.desc(port.uid).type, operand);
    }
    const Graph graph = outline.inferred(step, shapes);
    const Tensor result = graph.outputs().front();
    return !std::isfinite(
        element(result.desc().type, run_reference(graph, values).at(result.uid()), 0));
  };
  return has_no_value_at(0) || has_no_value_at(-0.5);
}

/// Within the image that has other extents than they do.
Range range_of_indices(const Outline& outline, const Step& step, const TensorDesc& indices) {
  TensorDesc addressed = indices;
  for (const Port& port : step.ports) {
    if (port.role == "image" && outline.desc(port.uid).extents != indices.extents)
      addressed = outline.desc(port.uid);
  }
  if (step.attributes.value("index_kind", "") != "onnx")
    addressed.extents[0] = addressed.extents[1] = 1;
  return {0, static_cast<double>(addressed.elements())};
}

std::optional<Range> range_for(const Outline& outline, const Step& step, const Port& port) {
  const TensorDesc& desc = outline.desc(port.uid);
  // A value for each channel may be a variance.
  if (port.role == "channels" || port.name == "inverse_std") return positive;
  if (port.role == "indices") return range_of_indices(outline, step, desc);
  if (port.role == "noise" && is_floating(desc.type)) return Range{0, 0.99};
  if (port.role == "noise" && step.attributes.value("source_kind", "") == "mask_bytes")
    return Range{0, 2};
  if (port.role != "weights") return std::nullopt;
  // Values then keep their size through a deep network, so that f16 does not overflow.
  const double bound =
      std::sqrt(3.0 * static_cast<double>(desc.extents[0]) / static_cast<double>(desc.elements()));
  return Range{-bound, bound};
}

std::map<Uid, Range> find_ranges(const Outline& outline) {
  std::map<Uid, Range> ranges;
  for (const Step& step : std::views::reverse(outline.steps())) {
    // What a cast or a slice makes a variance of must be positive too.
    std::optional<Range> wanted;
    if (const Uid result = step.ports.back().uid; !step.is_anchor && ranges.contains(result))
      wanted = ranges.at(result);
    if (needs_positive_operands(outline, step)) wanted = positive;
    for (const Port& port : step.ports) {
      const auto range = port.role == "image" && port.name != "inverse_std"
                             ? wanted
                             : range_for(outline, step, port);
      // Of two uses, the one that allows fewer negative values decides.
      if (!port.is_output && range &&
          (!ranges.contains(port.uid) || range->low > ranges[port.uid].low))
        ranges[port.uid] = *range;
    }
  }
  return ranges;
}

class Filler {
 public:
  Filler(const Outline& outline, std::uint64_t seed)
      : outline_{outline}, ranges_{find_ranges(outline)}, random_{seed} {}

  Bytes draw(Uid uid) {
    const TensorDesc& desc = outline_.desc(uid);
    const Range usual = is_floating(desc.type) ? any_real : any_byte(desc.type);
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

  void complete(const Step& step, Values& inputs) {
    for (const Port& port : step.ports) {
      if (port.is_output && step.attributes.value("accumulate", false))
        inputs[port.uid] = draw(port.uid);
      const bool is_state = port.role == "noise" && outline_.desc(port.uid).type == DType::u8 &&
                            step.attributes.value("source_kind", "state").ends_with("state");
      if (is_state && !port.is_output && inputs.contains(port.uid)) {
        Bytes& state = inputs[port.uid];
        detail::check(sailfin_dropout_state_set(state.data(), state.size(), random_(), 0));
      }
    }
    if (const std::optional<Step> forward = outline_.forward_of(step)) run(*forward, inputs);
  }

 private:
  /// What a gradient reads of its forward pass, such as indices, is valid only as that made it.
  void run(const Step& forward, Values& inputs) {
    const auto is_wanted = [&](const Port& port) {
      return port.is_output && inputs.contains(port.uid);
    };
    if (std::ranges::none_of(forward.ports, is_wanted)) return;
    Values operands;
    for (const Port& port : forward.ports) {
      if (!port.is_output)
        operands[port.uid] = inputs.contains(port.uid) ? inputs[port.uid] : draw(port.uid);
    }
    for (auto& [uid, bytes] : run_reference(outline_.alone(forward), operands)) {
      if (inputs.contains(uid)) inputs[uid] = std::move(bytes);
    }
  }

  const Outline& outline_;
  std::map<Uid, Range> ranges_;
  std::mt19937_64 random_;
};

}  // namespace

Values make_inputs(const Graph& graph, const Outline& outline, std::uint64_t seed) {
  Filler filler{outline, seed};
  Values inputs;
  for (const Tensor& tensor : graph.inputs()) inputs[tensor.uid()] = filler.draw(tensor.uid());
  for (const Step& step : outline.steps()) filler.complete(step, inputs);
  return inputs;
}

}  // namespace sailfin::cli
