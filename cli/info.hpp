// What this machine offers: the info and cache commands.
#pragma once

#include <string>
#include <vector>

#include "sailfin/handle.hpp"

namespace sailfin::cli {

struct LibraryStatus {
  std::string name;
  bool found = false;
  std::string text;  ///< Its version, or why it is missing.
};

std::vector<LibraryStatus> libraries();

/// "cpu" or "cuda:0".
std::string device_text(Device device);

void print_info();
void print_cache();

}  // namespace sailfin::cli
