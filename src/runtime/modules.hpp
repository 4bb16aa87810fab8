// What the dynamic loader knows of this process.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sailfin::impl {

struct LoadedModule {
  std::filesystem::path path;  ///< Empty for the program.
  std::vector<std::string> needed;
};

/// The program first.
std::vector<LoadedModule> loaded_modules();

/// Where the loader looks for that module's libraries: RPATH, LD_LIBRARY_PATH and the system's.
std::vector<std::filesystem::path> loader_path(const std::filesystem::path& module);

}  // namespace sailfin::impl
