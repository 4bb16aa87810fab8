#include "core/drawing.hpp"

namespace sailfin::impl {
namespace {

std::string quoted(std::string_view label) {
  std::string result = "\"";
  for (const char c : label) {
    if (c == '"' || c == '\\') result += '\\';
    result += c;
    if (c == '&') result += "amp;";  // Graphviz reads HTML's entities in every label.
  }
  return result + '"';
}

}  // namespace

std::string draw(const Graph& graph) {
  const auto edges = graph.edges();
  std::string lines = "digraph sailfin {\n";
  std::vector<std::string> sources(edges.size());
  for (std::size_t i = 0; i < edges.size(); ++i) {
    if (edges[i].is_virtual) continue;
    sources[i] = text("tensor{}", i);
    lines += text("  {} [label={}];\n", sources[i], quoted(edges[i].tensor->describe()));
  }
  for (std::size_t number = 0; const auto& operation : graph.operations()) {
    const std::string node = text("operation{}", number++);
    lines += text("  {} [shape=box, label={}];\n", node,
                  quoted(std::string{operation->spec().name} + operation->attributes().describe()));
    for (std::size_t port = 0; port < operation->ports().size(); ++port) {
      if (!operation->has(port)) continue;
      const Tensor& tensor = operation->tensor(port);
      const std::size_t edge = graph.edge_of(tensor);
      const PortSpec& spec = operation->spec().ports[port];
      if (!spec.is_output()) {
        const std::string shape =
            edges[edge].is_virtual ? text(": {} {}", name(tensor.type), list_text(tensor.extents))
                                   : "";
        lines += text("  {} -> {} [label=\"{}{}\"];\n", sources[edge], node, spec.name, shape);
      } else if (edges[edge].is_virtual) {
        sources[edge] = node;
      } else {
        lines += text("  {} -> {} [label=\"{}\"];\n", node, sources[edge], spec.name);
      }
    }
  }
  return lines + "}\n";
}

}  // namespace sailfin::impl
