// Layers, from a suite's JSON or from flags.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/layer.hpp"

namespace sailfin::cli {

/// A built-in suite by its name, all of them if that is empty, or else a file.
std::vector<Layer> load_suite(const std::string& suite);

/// Keys are the names of fields, and lists are separated by commas.
Layer layer_from_flags(const std::map<std::string, std::string>& flags);

}  // namespace sailfin::cli
