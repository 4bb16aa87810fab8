// Libraries found at run time, so that sailfin loads on a machine that lacks them.
#pragma once

#include <optional>
#include <string>

namespace sailfin::impl {

/// Never unloaded: vendors' libraries keep threads and exit handlers that would outlive their code.
class SharedLibrary {
 public:
  /// A bare name is looked up on the loader's path. `reason` receives the loader's complaint.
  static std::optional<SharedLibrary> open(const std::string& name, std::string* reason = nullptr);
  static std::optional<SharedLibrary> already_loaded(const std::string& name);

  [[nodiscard]] std::string path() const;

  /// Null if the library lacks it.
  [[nodiscard]] void* find(const char* name) const;
  /// Throws Error (not_initialized) if the library lacks it.
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  explicit SharedLibrary(void* handle) : handle_{handle} {}

  void* handle_;
};

template <class Signature>
class LibraryFunction;

/// A function of a SharedLibrary. It keeps its name, for error messages.
template <class Result, class... Parameters>
class LibraryFunction<Result(Parameters...)> {
 public:
  LibraryFunction(const SharedLibrary& library, const char* name)
      : name_{name}, address_{reinterpret_cast<Result (*)(Parameters...)>(library.symbol(name))} {}

  Result operator()(Parameters... arguments) const { return address_(arguments...); }
  [[nodiscard]] const char* name() const { return name_; }

 private:
  const char* name_;
  Result (*address_)(Parameters...);
};

}  // namespace sailfin::impl
