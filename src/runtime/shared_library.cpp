#include "runtime/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "core/error.hpp"

namespace sailfin::impl {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name, std::string* reason) {
  if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) return SharedLibrary{handle};
  const char* complaint = dlerror();
  if (reason != nullptr && complaint != nullptr) *reason = complaint;
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::already_loaded(const std::string& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return SharedLibrary{handle};
  return std::nullopt;
}

std::string SharedLibrary::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::find(const char* name) const { return dlsym(handle_, name); }

void* SharedLibrary::symbol(const char* name) const {
  void* address = find(name);
  if (address == nullptr) fail(Status::not_initialized, "{} has no function {}", path(), name);
  return address;
}

}  // namespace sailfin::impl
