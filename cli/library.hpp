// Libraries opened at run time, so that the command starts on a machine that lacks them.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "error.hpp"

namespace sailfin::cli {

/// Never closed: drivers and OpenMP keep threads that would outlive their code.
class LoadedLibrary {
 public:
  /// Takes the first that opens.
  explicit LoadedLibrary(std::initializer_list<const char*> names) {
    std::string reason;
    for (const char* name : names) {
      handle_ = dlopen(name, RTLD_NOW);
      // conda's libraries may need conda's libstdc++, which cannot share a namespace with ours.
      if (handle_ == nullptr) handle_ = dlmopen(LM_ID_NEWLM, name, RTLD_NOW);
      if (handle_ != nullptr) return;
      reason += fmt::format("{}{}", reason.empty() ? "" : "; ", dlerror());
    }
    fail("{}", reason);
  }

  /// Looks in its dependencies too. Null if there is no such function.
  template <class Signature>
  [[nodiscard]] Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(dlsym(handle_, name));
  }

  template <class Signature>
  [[nodiscard]] Signature* require(const char* name) const {
    if (auto* function = find<Signature>(name)) return function;
    fail("the installed library has no {}", name);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace sailfin::cli
