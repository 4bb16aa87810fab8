#include "claims.hpp"

#include <algorithm>

#include "operators/operators.hpp"
#include "partition.hpp"
#include "quantization.hpp"

namespace sailfin::onnx {
namespace {

/// ONNX Runtime walks the whole graph for each region that it fuses, so only the largest are.
constexpr std::size_t most_fused = 128;

/// A node lowers to fewer than 20 operations, and a graph of the library's holds 100,000.
constexpr std::size_t most_fused_nodes = 5000;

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
    }
  }
  return reasons;
}

}  // namespace

Claims choose_claims(std::span<const Node> nodes, const std::vector<bool>& is_free, Terms terms) {
  Claims claims{{}, {}, reasons_for(nodes, terms)};
  std::vector<bool> is_claimed(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i)
    is_claimed[i] = is_free[i] && claims.reasons[i].empty();

  // Each region is planned for each new shape. On a GPU even a light one saves two copies.
  const bool leaves_light = terms.can_fall_back && terms.is_on_cpu &&
                            (terms.is_in_subgraph || std::ranges::count(is_claimed, false) > 0);
  const auto is_left = [&](std::size_t i) { return leaves_light && is_light(nodes[i]); };

  std::vector<std::vector<std::size_t>> regions = find_regions(nodes, is_claimed);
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
