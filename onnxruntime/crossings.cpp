#include "crossings.hpp"

#include "operators/operators.hpp"
#include "partition.hpp"
#include "shape_arithmetic.hpp"

namespace sailfin::onnx {
namespace {

/// Light work on fewer elements takes the host less time than a copy takes to start and end.
constexpr double least_large_elements = 65536;

bool needs_gpu(const Node& node) {
  double elements = 1;
  for (const std::int64_t extent : node.outputs[0].shape.value_or(Dims{}))
    elements *= extent < 0 ? 1 : static_cast<double>(extent);
  return node.op->weight == Weight::heavy || node.type == "MatMul" || node.type == "Einsum" ||
         elements >= least_large_elements;
}

Groups connected(std::span<const Node> nodes, const std::vector<bool>& is_member) {
  Groups groups{nodes.size()};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Port& input : nodes[i].inputs) {
      if (input.producer && is_member[i] && is_member[*input.producer])
        groups.join(*input.producer, i);
    }
  }
  return groups;
}

/// The names of the values that pass between an island and the nodes on one side.
struct Traffic {
  std::set<std::string_view> in;
  std::set<std::string_view> out;
};

}  // namespace

void drop_islands(std::span<const Node> nodes, const std::vector<bool>& is_arithmetic,
                  std::vector<bool>& is_claimed, std::vector<std::string>& reasons) {
  std::vector<bool> is_light(nodes.size());
  for (const auto& region : find_regions(nodes, is_claimed, is_arithmetic)) {
    const bool is_needed = std::ranges::any_of(region, [&](auto i) { return needs_gpu(nodes[i]); });
    for (const std::size_t i : region) is_light[i] = !is_needed;
  }
  Groups islands = connected(nodes, is_light);

  std::map<std::size_t, Traffic> with_host;
  std::map<std::size_t, Traffic> with_gpu;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Port& input : nodes[i].inputs) {
      if (!input.producer || is_light[i] == is_light[*input.producer]) continue;
      const std::size_t from = *input.producer;
      auto& side = is_claimed[is_light[i] ? from : i] ? with_gpu : with_host;
      (is_light[i] ? side[islands.of(i)].in : side[islands.of(from)].out).insert(input.name);
    }
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!is_light[i]) continue;
    const Traffic& host = with_host[islands.of(i)];
    const Traffic& gpu = with_gpu[islands.of(i)];
    if (host.in.empty() || host.out.empty() ||
        host.in.size() + host.out.size() <= gpu.in.size() + gpu.out.size())
      continue;
    is_claimed[i] = false;
    reasons[i] = "it is light work between nodes that fall back";
  }
}

std::set<std::string> operators_between(std::span<const Node> nodes,
                                        const std::vector<bool>& is_claimed,
                                        const std::vector<bool>& could_claim) {
  std::vector<bool> follows = is_claimed;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Port& input : nodes[i].inputs) {
      if (input.producer && follows[*input.producer] && !reads_only_shape(nodes[*input.producer]))
        follows[i] = true;
    }
  }
  std::set<std::string> types;
  std::vector<bool> leads = is_claimed;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (!leads[i]) continue;
    if (follows[i] && !could_claim[i]) types.insert(nodes[i].type);
    for (const Port& input : nodes[i].inputs) {
      if (input.producer) leads[*input.producer] = true;
    }
  }
  return types;
}

}  // namespace sailfin::onnx
