#include "runtime/modules.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <span>

namespace sailfin::impl {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr)
std::vector<std::string> needed_by(const dl_phdr_info& module) {
  const std::span segments{module.dlpi_phdr, module.dlpi_phnum};
  const auto dynamic = std::ranges::find(segments, PT_DYNAMIC, &ElfW(Phdr)::p_type);
  if (dynamic == segments.end()) return {};
  const auto* entries = reinterpret_cast<const ElfW(Dyn)*>(module.dlpi_addr + dynamic->p_vaddr);
  ElfW(Addr) strings = 0;
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
  }
  // The loader relocates it only where it may write.
  if (strings < module.dlpi_addr) strings += module.dlpi_addr;
  std::vector<std::string> names;
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED)
      names.emplace_back(reinterpret_cast<const char*>(strings + entry->d_un.d_val));
  }
  return names;
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

std::vector<LoadedModule> loaded_modules() {
  std::vector<LoadedModule> found;
  const auto visit = [](dl_phdr_info* module, std::size_t, void* all) {
    static_cast<decltype(found)*>(all)->push_back({module->dlpi_name, needed_by(*module)});
    return 0;
  };
  dl_iterate_phdr(visit, &found);
  return found;
}

std::vector<std::filesystem::path> loader_path(const std::filesystem::path& module) {
  void* handle = dlopen(module.empty() ? nullptr : module.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo size{};
  if (handle == nullptr || dlinfo(handle, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> room(size.dls_size / sizeof size + 1, size);
  if (dlinfo(handle, RTLD_DI_SERINFO, room.data()) != 0) return {};
  std::vector<std::filesystem::path> folders;
  for (const Dl_serpath& each : std::span{&room[0].dls_serpath[0], size.dls_cnt})
    folders.emplace_back(each.dls_name);
  return folders;
}

}  // namespace sailfin::impl
