#include "runtime/find_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "runtime/modules.hpp"

namespace sailfin::impl {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

void add_toolkit(const fs::path& root, Paths& folders) {
  folders.push_back(root / "lib64");
  folders.push_back(root / "lib");
}

Paths children(const fs::path& folder) {
  Paths paths;
  std::error_code error;
  for (fs::directory_iterator entry{folder, error}; entry != fs::directory_iterator{};
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

/// pip installs into site-packages/nvidia/*/lib, and conda into the lib that holds site-packages.
void add_environment(const fs::path& site_packages, Paths& folders) {
  for (const fs::path& package : children(site_packages / "nvidia")) {
    folders.push_back(package / "lib");
  }
  folders.push_back(site_packages.parent_path().parent_path());
}

void add_surroundings(const fs::path& module, Paths& folders) {
  std::error_code error;
  const fs::path home = fs::canonical(module, error).parent_path();
  if (error) return;
  folders.push_back(home);
  for (fs::path folder = home; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "site-packages" || folder.filename() == "dist-packages") {
      add_environment(folder, folders);
    }
  }
}

/// For a program that was not started by Python, such as the sailfin command.
void add_python_on_path(Paths& folders) {
  const char* path = std::getenv("PATH");
  std::istringstream entries{path == nullptr ? "" : path};
  std::error_code error;
  for (std::string entry; std::getline(entries, entry, ':');) {
    const fs::path python = fs::path{entry} / "python3";
    if (!python.is_absolute() || !fs::exists(python, error)) continue;
    for (const fs::path& version : children(python.parent_path().parent_path() / "lib")) {
      if (version.filename().native().starts_with("python3")) {
        add_environment(version / "site-packages", folders);
      }
    }
    return;
  }
}

/// The loaded files that a vendor's libraries may have been installed beside, ours first.
Paths landmarks() {
  Paths modules;
  link_map* own = nullptr;
  if (Dl_info ignored{}; dladdr1(reinterpret_cast<void*>(&landmarks), &ignored,
                                 reinterpret_cast<void**>(&own), RTLD_DL_LINKMAP) != 0)
    modules.emplace_back(*own->l_name != '\0' ? own->l_name : "/proc/self/exe");
  for (const LoadedModule& module : loaded_modules()) {
    const std::string name = module.path.filename();
    if (name.starts_with("libtorch") || name.starts_with("libcudart") ||
        name.starts_with("libamdhip64"))
      modules.push_back(module.path);
  }
  return modules;
}

Paths search_folders(const char* toolkit_variable, const char* usual_toolkit) {
  // A bare name is for the loader to find, but that may stop at the drop-in.
  Paths folders = loader_path("");
  folders.emplace(folders.begin());
  if (const char* home = std::getenv(toolkit_variable); home != nullptr && *home != '\0') {
    add_toolkit(home, folders);
  }
  add_toolkit(usual_toolkit, folders);
  for (const fs::path& module : landmarks()) add_surroundings(module, folders);
  // What pip installed with us was asked for, whatever else the machine has.
  std::ranges::stable_partition(folders, [](const fs::path& folder) {
    return folder.parent_path().parent_path().parent_path().filename().native().ends_with(
        "-packages");
  });
  add_python_on_path(folders);
  return folders;
}

bool is_vendors(const std::optional<SharedLibrary>& library) {
  return library && library->find("sailfin_is_dropin") == nullptr;
}

/// Where the drop-in has taken the name: the one that was opened by its path, or else the one that
/// the loader would have given those who link it.
std::optional<SharedLibrary> in_this_process(const std::string& name) {
  auto library = SharedLibrary::already_loaded(name);
  if (!library || is_vendors(library)) return library;
  Paths files;
  const std::vector<LoadedModule> modules = loaded_modules();
  for (const LoadedModule& module : modules) {
    if (module.path.filename().native().starts_with(name)) files.push_back(module.path);
  }
  for (const LoadedModule& module : modules) {
    if (std::ranges::count(module.needed, name) == 0) continue;
    for (const fs::path& folder : loader_path(module.path)) files.push_back(folder / name);
  }
  for (const fs::path& file : files) {
    library = SharedLibrary::open(file);
    if (is_vendors(library)) return library;
  }
  return std::nullopt;
}

std::optional<SharedLibrary> find_library(std::span<const std::string> names,
                                          const char* toolkit_variable, const char* usual_toolkit,
                                          std::string& reason) {
  for (const std::string& name : names) {
    if (auto library = in_this_process(name)) return library;
  }
  for (const fs::path& folder : search_folders(toolkit_variable, usual_toolkit)) {
    for (const std::string& name : names) {
      std::string complaint;
      auto library = SharedLibrary::open(folder / name, &complaint);
      if (is_vendors(library)) return library;
      if (std::error_code error; !library && !folder.empty() && fs::exists(folder / name, error))
        reason = complaint;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SharedLibrary> open_vendors_library(const std::string& path, std::string& reason) {
  auto library = SharedLibrary::open(path, &reason);
  if (!library || is_vendors(library)) return library;
  reason = path + " is sailfin's drop-in";
  return std::nullopt;
}

std::optional<SharedLibrary> find_nvidia_library(std::span<const std::string> names,
                                                 std::string& reason) {
  return find_library(names, "CUDA_HOME", "/usr/local/cuda", reason);
}

std::optional<SharedLibrary> find_rocm_library(const std::string& stem, const char* variable,
                                               std::string& reason,
                                               std::initializer_list<const char*> versions) {
  if (const char* path = std::getenv(variable); path != nullptr && *path != '\0')
    return open_vendors_library(path, reason);
  // PyTorch's wheels bring theirs under the bare name. Elsewhere that may be of any version.
  if (auto library = in_this_process(stem + ".so")) return library;
  std::vector<std::string> names;
  reason = stem;
  for (const char* version : versions) {
    reason += (names.empty() ? ".so." : " and .so.") + std::string{version};
    names.push_back(stem + ".so." + version);
  }
  reason += names.size() == 1 ? " was not found" : " were not found";
  return find_library(names, "ROCM_PATH", "/opt/rocm", reason);
}

}  // namespace sailfin::impl
