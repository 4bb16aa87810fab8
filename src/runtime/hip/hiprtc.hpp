// The parts of hiprtc.h and amd_comgr.h that we use. Tests hold them against the real header and
// libraries.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runtime/shared_library.hpp"

namespace sailfin::impl::hip {

struct Hiprtc {
  enum class Result : unsigned { success = 0, out_of_memory = 1 };
  using Program = void*;
  using Texts = const char**;

  template <class... Parameters>
  using Call = LibraryFunction<Result(Parameters...)>;

  SharedLibrary library;
  LibraryFunction<const char*(Result)> error_string{library, "hiprtcGetErrorString"};
  Call<Program*, const char*, const char*, int, Texts, Texts> create{library,
                                                                     "hiprtcCreateProgram"};
  Call<Program*> destroy{library, "hiprtcDestroyProgram"};
  Call<Program, const char*> add_name{library, "hiprtcAddNameExpression"};
  Call<Program, int, Texts> compile{library, "hiprtcCompileProgram"};
  Call<Program, const char*, const char**> lowered_name{library, "hiprtcGetLoweredName"};
  Call<Program, std::size_t*> log_size{library, "hiprtcGetProgramLogSize"};
  Call<Program, char*> log{library, "hiprtcGetProgramLog"};
  Call<Program, std::size_t*> image_size{library, "hiprtcGetCodeSize"};
  Call<Program, char*> image{library, "hiprtcGetCode"};

  /// ROCm's, from the file's name: hiprtcVersion gives one number for all releases.
  [[nodiscard]] std::string version() const;

  /// Throws Error: compile_failed, or allocation_failed if memory ran out.
  [[noreturn]] void raise(Result result, const std::string& action,
                          const std::string& details = {}) const;

  template <class... Parameters, class... Arguments>
  void must(const Call<Parameters...>& call, Arguments... arguments) const {
    const Result result = call(arguments...);
    if (result != Result::success) raise(result, call.name());
  }
};

/// The compiler beneath hipRTC.
struct Comgr {
  enum class Result : unsigned { success = 0 };

  SharedLibrary library;
  LibraryFunction<Result(std::size_t*)> target_count{library, "amd_comgr_get_isa_count"};
  LibraryFunction<Result(std::size_t, const char**)> target_name{library, "amd_comgr_get_isa_name"};
};

// These throw Error (compile_failed).

const Hiprtc& hiprtc();

/// Such as "gfx942". Any other would end the process inside hipRTC.
const std::vector<std::string>& hiprtc_targets();

}  // namespace sailfin::impl::hip
