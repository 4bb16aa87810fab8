// The part of nvrtc.h that we use. A test holds it against the real header.
#pragma once

#include <cstddef>

#include "runtime/cuda/driver.hpp"
#include "runtime/shared_library.hpp"

namespace sailfin::impl::cuda {

struct Nvrtc {
  enum class Result : unsigned { success = 0, out_of_memory = 1 };
  using Program = void*;
  using Texts = const char* const*;

  template <class... Parameters>
  using Call = LibraryFunction<Result(Parameters...)>;

  SharedLibrary library;
  LibraryFunction<const char*(Result)> error_string{library, "nvrtcGetErrorString"};
  Call<int*, int*> get_version{library, "nvrtcVersion"};
  Call<int*> architecture_count{library, "nvrtcGetNumSupportedArchs"};
  Call<int*> architectures{library, "nvrtcGetSupportedArchs"};

  Call<Program*, const char*, const char*, int, Texts, Texts> create{library, "nvrtcCreateProgram"};
  Call<Program*> destroy{library, "nvrtcDestroyProgram"};
  Call<Program, const char*> add_name{library, "nvrtcAddNameExpression"};
  Call<Program, int, Texts> compile{library, "nvrtcCompileProgram"};
  Call<Program, const char*, const char**> lowered_name{library, "nvrtcGetLoweredName"};
  Call<Program, std::size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Call<Program, char*> log{library, "nvrtcGetProgramLog"};
  Call<Program, std::size_t*> image_size{library, "nvrtcGetCUBINSize"};
  Call<Program, char*> image{library, "nvrtcGetCUBIN"};

  [[nodiscard]] Version version() const;

  /// Throws Error: compile_failed, or allocation_failed if memory ran out.
  [[noreturn]] void raise(Result result, const std::string& action,
                          const std::string& details = {}) const;

  template <class... Parameters, class... Arguments>
  void must(const Call<Parameters...>& call, Arguments... arguments) const {
    const Result result = call(arguments...);
    if (result != Result::success) raise(result, call.name());
  }
};

/// Loads an NVRTC that suits the driver, if there is a driver. Throws Error (compile_failed).
const Nvrtc& nvrtc();

}  // namespace sailfin::impl::cuda
