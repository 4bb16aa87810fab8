#include "claims.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "crossings.hpp"
#include "operators/operators.hpp"
#include "operators/quantized.hpp"
#include "partition.hpp"
#include "quantization.hpp"
#include "shape_arithmetic.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX Runtime walks the whole graph for each region that it fuses, so only the largest are.
constexpr std::size_t most_fused = 128;

/// A node lowers to fewer than 20 operations, and a graph of the library's holds 100,000.
constexpr std::size_t most_fused_nodes = 5000;

/// On a CPU, with more regions of the layers that ONNX Runtime is tuned for, it is faster alone: it
/// keeps its own layout through the nodes between them.
constexpr std::int64_t most_tuned_regions = 2;

constexpr const char* theirs_is_faster = "ONNX Runtime's own kernel is faster";

/// ONNX Runtime has every operator in f32, and runs f16 as that.
bool has_their_types(const Node& node) {
  const auto is_theirs = [](const Port& port) {
    return port.type == DType::f32 || port.type == DType::f16;
  };
  return is_theirs(node.inputs[0]) && is_theirs(node.outputs[0]);
}

bool is_light(const Node& node) {
  return node.op->weight == Weight::light && has_their_types(node);
}

/// Whether ONNX Runtime's kernel gains more on the CPU than cutting a region in two loses.
bool is_slower(const Node& node) {
  // It lacks most operators in bf16.
  if (node.op->weight == Weight::spare || node.inputs[0].is_bool || !node.outputs[0].is_real())
    return node.type != "MaxPool" && node.inputs[0].type != DType::bf16;
  // A mean is fast as a global pooling, which leaves one value for each channel.
  const Dims kept = node.outputs[0].shape.value_or(Dims{});
  const bool keeps_pixels =
      std::ranges::any_of(kept | std::views::drop(2), [](auto n) { return n != 1; });
  return has_their_types(node) && (node.type == "Erf" || node.type == "ReduceSum" ||
                                   (node.type == "ReduceMean" && keeps_pixels));
}

/// Whether its values are known whenever the shapes are.
bool is_fixed(const Port& port, const std::vector<bool>& is_arithmetic) {
  return port.is_constant || (port.producer && is_arithmetic[*port.producer]);
}

std::vector<std::string> reasons_for(std::span<const Node> nodes,
                                     const std::vector<bool>& is_arithmetic, Terms terms) {
  const std::vector<bool> is_quantized = find_quantized(nodes);
  std::vector<std::string> reasons(nodes.size());
  if (terms.is_on_cpu && terms.can_fuse && is_faster_quantized(nodes)) return reasons;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    reasons[i] = refusal(nodes[i]);
    if (reasons[i].empty() && !is_arithmetic[i]) reasons[i] = device_refusal(nodes[i]);
    if (!terms.is_on_cpu && converts_integers(nodes[i]))
      reasons[i] = "sailfin runs quantized nodes on the CPU only";
    if (!reasons[i].empty() || !terms.can_fall_back) continue;
    if (is_quantized[i]) {
      reasons[i] = "ONNX Runtime runs it with its quantized neighbours";
    } else if (nodes[i].type.starts_with("Conv") && !spatial_axes(nodes[i])) {
      reasons[i] = "nothing in the model says that it has 1 to 3 spatial axes";
    } else if (takes_indices(nodes[i]) && !is_fixed(nodes[i].inputs.at(1), is_arithmetic)) {
      reasons[i] = "each run's indices would need a plan of their own";
    } else if (terms.is_on_cpu && is_slower(nodes[i])) {
      reasons[i] = theirs_is_faster;
    }
  }
  return reasons;
}

/// Whether it only matches ONNX Runtime alone, and gains beside convolutions: a view is then no
/// copy, and a product runs the pointwise nodes after it.
bool is_joint(const Node& node) {
  // A channel shuffle moves whole planes there, and single elements in channels-last images.
  if (node.type == "Transpose" && node.list("perm") == Dims{0, 2, 1, 3, 4}) return false;
  constexpr auto types = std::to_array<std::string_view>(
      {"Erf", "MatMul", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"});
  return std::ranges::count(types, node.type) > 0;
}

/// Claims such nodes and shape arithmetic after all, if a convolutional network then stays whole.
void claim_joints(std::span<const Node> nodes, const std::vector<bool>& is_free,
                  const std::vector<bool>& is_arithmetic, std::vector<bool>& is_claimed,
                  std::vector<std::string>& reasons) {
  if (std::ranges::count(reasons, theirs_is_faster) == 0) return;
  std::vector<bool> is_wanted = is_claimed;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (is_free[i] && reasons[i] == theirs_is_faster)
      is_wanted[i] = is_arithmetic[i] || is_joint(nodes[i]);
  }
  std::vector<std::vector<std::size_t>> regions = find_regions(nodes, is_wanted, is_arithmetic);
  const auto convolves = [&](std::size_t i) { return nodes[i].type.starts_with("Conv"); };
  std::erase_if(regions,
                [&](const auto& region) { return std::ranges::none_of(region, convolves); });
  if (std::ssize(regions) > most_tuned_regions) return;
  for (const std::size_t i : std::views::join(regions)) {
    is_claimed[i] = true;
    reasons[i].clear();
  }
}

/// Shape arithmetic is worth having only between a region's tensors and a region's nodes. Elsewhere
/// its values would go through the device for nothing.
void drop_idle_arithmetic(std::span<const Node> nodes, std::vector<bool>& is_claimed,
                          std::vector<std::string>& reasons) {
  const auto drop_unless = [&](std::size_t i, bool is_useful) {
    if (!is_claimed[i] || is_useful || device_refusal(nodes[i]).empty()) return;
    is_claimed[i] = false;
    reasons[i] = "it is shape arithmetic that sailfin has no use for";
  };
  const auto is_ours = [&](const Port& input) {
    return input.producer && is_claimed[*input.producer];
  };
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const bool measures_input = reads_only_shape(nodes[i]) && !nodes[i].inputs[0].producer;
    drop_unless(i, measures_input || std::ranges::any_of(nodes[i].inputs, is_ours));
  }
  std::vector<bool> is_read(nodes.size());
  for (std::size_t i = nodes.size(); i-- > 0;) {
    // ONNX Runtime would fetch the whole tensor for its shape.
    drop_unless(i, is_read[i] || (reads_only_shape(nodes[i]) && is_ours(nodes[i].inputs[0])));
    for (const Port& input : nodes[i].inputs) {
      if (input.producer && is_claimed[i]) is_read[*input.producer] = true;
    }
  }
}

/// Drops the regions of a network that the nodes which fall back cut too often. Any with a type or
/// a convolution that ONNX Runtime is not tuned for stay.
void drop_fragments(std::span<const Node> nodes, std::vector<std::vector<std::size_t>>& regions,
                    std::vector<std::string>& reasons) {
  const auto is_tuned = [&](std::size_t i) {
    const Node& node = nodes[i];
    return (node.type == "Gemm" || (node.type == "Conv" && spatial_axes(node) == 2)) &&
           node.inputs[0].type == DType::f32;
  };
  const auto has_tuned = [&](const auto& region) { return std::ranges::any_of(region, is_tuned); };
  if (std::ranges::count_if(regions, has_tuned) <= most_tuned_regions) return;
  const auto gains = [&](std::size_t i) {
    return !has_their_types(nodes[i]) || (nodes[i].type.starts_with("Conv") && !is_tuned(i));
  };
  for (std::vector<std::size_t>& region : regions) {
    if (std::ranges::any_of(region, gains)) continue;
    for (const std::size_t i : std::exchange(region, {}))
      reasons[i] = "ONNX Runtime alone is faster than so many regions";
  }
}

/// Drops the light nodes that would only give a region one more output to transpose: those that it
/// does not read, and whose inputs leave it anyway. GELU's division before Erf is one.
void drop_spurs(std::span<const Node> nodes, std::vector<std::vector<std::size_t>>& regions,
                std::vector<std::string>& reasons) {
  std::vector<std::size_t> homes(nodes.size(), SIZE_MAX);
  for (std::size_t region = 0; region < regions.size(); ++region) {
    for (const std::size_t i : regions[region]) homes[i] = region;
  }
  std::vector<bool> is_read_inside(nodes.size());
  std::vector<bool> is_read_outside(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Port& input : nodes[i].inputs) {
      if (const auto from = input.producer)
        (homes[*from] == homes[i] ? is_read_inside : is_read_outside)[*from] = true;
    }
  }
  const auto is_spur = [&](std::size_t i) {
    return is_light(nodes[i]) && !is_read_inside[i] &&
           std::ranges::all_of(nodes[i].inputs, [&](const Port& input) {
             return !input.producer || is_read_outside[*input.producer];
           });
  };
  for (std::vector<std::size_t>& region : regions) {
    for (const std::size_t i : region | std::views::filter(is_spur))
      reasons[i] = "nothing that it could be fused with reads it";
    std::erase_if(region, is_spur);
  }
}

}  // namespace

Claims choose_claims(std::span<const Node> nodes, const std::vector<bool>& is_free, Terms terms) {
  const std::vector<bool> is_arithmetic = find_shape_arithmetic(nodes);
  Claims claims{.reasons = reasons_for(nodes, is_arithmetic, terms)};
  std::vector<bool> is_claimed(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    is_claimed[i] = is_free[i] && claims.reasons[i].empty();
    // A model that a session on a GPU has saved comes with its copies.
    if (is_free[i] && !terms.is_on_cpu && nodes[i].type.starts_with("Memcpy")) {
      claims.single.push_back(i);
      claims.reasons[i].clear();
    }
  }
  const std::vector<bool> could_claim = is_claimed;
  if (terms.can_fall_back && !terms.is_on_cpu) {
    drop_idle_arithmetic(nodes, is_claimed, claims.reasons);
    drop_islands(nodes, is_arithmetic, is_claimed, claims.reasons);
  }
  if (terms.can_fuse) claim_joints(nodes, is_free, is_arithmetic, is_claimed, claims.reasons);
  if (terms.can_fall_back) drop_idle_arithmetic(nodes, is_claimed, claims.reasons);

  // Each region is planned for each new shape. On a GPU even a light one saves two copies.
  const bool leaves_light = terms.can_fall_back && terms.is_on_cpu &&
                            (terms.is_in_subgraph || std::ranges::count(is_claimed, false) > 0);
  // Nor are a few bools worth a journey to a GPU, as a loop's condition would make each time.
  const auto is_left = [&](std::size_t i) {
    const Node& node = nodes[i];
    if (terms.can_fall_back && node.inputs[0].is_bool && node.outputs[0].is_bool) return true;
    // A softmax is slower than ONNX Runtime's even where it is the whole model.
    const bool is_slow = terms.can_fall_back && terms.is_on_cpu && node.type.ends_with("Softmax");
    return (leaves_light || is_slow) && is_light(node);
  };

  std::vector<std::vector<std::size_t>> regions = find_regions(nodes, is_claimed, is_arithmetic);
  if (leaves_light) drop_fragments(nodes, regions, claims.reasons);
  if (leaves_light) drop_spurs(nodes, regions, claims.reasons);
  std::ranges::stable_sort(regions, std::greater{}, std::ranges::size);
  for (std::vector<std::size_t>& region : regions) {
    if (terms.can_fuse && claims.fused.size() < most_fused && region.size() <= most_fused_nodes &&
        !std::ranges::all_of(region, is_left)) {
      claims.fused.push_back(std::move(region));
      continue;
    }
    for (const std::size_t i : region) {
      if (is_left(i)) {
        claims.reasons[i] = "it is joined to no node that sailfin makes faster";
        is_claimed[i] = false;
      } else {
        claims.single.push_back(i);
      }
    }
  }
  if (!terms.is_on_cpu) claims.between = operators_between(nodes, is_claimed, could_claim);
  return claims;
}

}  // namespace sailfin::onnx
