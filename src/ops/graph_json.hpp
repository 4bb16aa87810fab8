// Graphs as JSON. docs/graphs.md describes the format.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/graph.hpp"

namespace sailfin::impl {

enum class JsonStyle : std::uint8_t { one_line, line_each };

std::string to_json(const Graph& graph, JsonStyle style);

/// Rejects a wrong text with the place and the cause.
std::shared_ptr<const Graph> from_json(std::string_view json);

}  // namespace sailfin::impl
