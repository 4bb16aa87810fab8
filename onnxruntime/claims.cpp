#include "claims.hpp"

#include <algorithm>
#include <ranges>

#include "operators/operators.hpp"
#include "partition.hpp"
#include "quantization.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX Runtime walks the whole graph for each region that it fuses, so only the largest are.
constexpr std::size_t most_fused = 128;

/// A node lowers to fewer than 20 operations, and a graph of the library's holds 100,000.
constexpr std::size_t most_fused_nodes = 5000;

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
  // A mean is fast as a global pooling, which leaves one value for each channel.
  const Dims kept = node.outputs[0].shape.value_or(Dims{});
  const bool keeps_pixels =
      std::ranges::any_of(kept | std::views::drop(2), [](auto n) { return n != 1; });
  return has_their_types(node) && (node.type == "Erf" || node.type == "ReduceSum" ||
                                   (node.type == "ReduceMean" && keeps_pixels));
}

std::vector<std::string> reasons_for(std::span<const Node> nodes, Terms terms) {
  const std::vector<bool> is_quantized = find_quantized(nodes);
  std::vector<std::string> reasons(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    reasons[i] = refusal(nodes[i]);
    if (!reasons[i].empty() || !terms.can_fall_back) continue;
    if (is_quantized[i]) {
      reasons[i] = "ONNX Runtime runs it with its quantized neighbours";
    } else if (nodes[i].type.starts_with("Conv") && !spatial_axes(nodes[i])) {
      reasons[i] = "nothing in the model says that it has 1 to 3 spatial axes";
    } else if (nodes[i].type == "ReduceMax") {
      reasons[i] = "sailfin would keep a NaN that ONNX Runtime skips";
    } else if (terms.is_on_cpu && is_slower(nodes[i])) {
      reasons[i] = "ONNX Runtime's own kernel is faster";
    }
  }
  return reasons;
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
  Claims claims{{}, {}, reasons_for(nodes, terms)};
  std::vector<bool> is_claimed(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    is_claimed[i] = is_free[i] && claims.reasons[i].empty();
    // A model that a session on a GPU has saved comes with its copies.
    if (is_free[i] && !terms.is_on_cpu && nodes[i].type.starts_with("Memcpy")) {
      claims.single.push_back(i);
      claims.reasons[i].clear();
    }
  }

  // Each region is planned for each new shape. On a GPU even a light one saves two copies.
  const bool leaves_light = terms.can_fall_back && terms.is_on_cpu &&
                            (terms.is_in_subgraph || std::ranges::count(is_claimed, false) > 0);
  const auto is_left = [&](std::size_t i) { return leaves_light && is_light(nodes[i]); };

  std::vector<std::vector<std::size_t>> regions = find_regions(nodes, is_claimed);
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
      } else {
        claims.single.push_back(i);
      }
    }
  }
  return claims;
}

}  // namespace sailfin::onnx
