// The part of hip_runtime_api.h that we use, declared here so that building needs no ROCm. A test
// holds it against the real header and the real library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/shared_library.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl::hip {

using Function = void*;
using Module = void*;
using Stream = void*;

enum class Result : unsigned {
  success = 0,
  out_of_memory = 2,
  invalid_image = 200,
  no_binary_for_gpu = 209,
  stream_capture_implicit = 906,
};

enum class DeviceAttribute : unsigned {
  threads_per_multiprocessor = 57,
  multiprocessors = 63,
  shared_bytes_per_block = 74,
  warp_size = 87,
};

enum class CaptureMode : unsigned { relaxed = 2 };
enum class CaptureStatus : unsigned { none = 0 };
enum class CopyKind : unsigned { by_address = 4 };

constexpr unsigned register_for_device = 2;

/// Among a launch's extra parameters.
enum class LaunchKey : std::uintptr_t { arguments = 1, argument_bytes = 2, end = 3 };

/// No attribute has the architecture. This layout is frozen, as its function's name says.
struct alignas(8) DeviceProperties {
  std::array<char, 256> name;
  std::array<std::byte, 904> between;
  std::array<char, 256> architecture;  ///< Such as "gfx90a:sramecc+:xnack-".
  std::array<std::byte, 56> after;
};

struct Runtime {
  template <class... Parameters>
  using Call = LibraryFunction<Result(Parameters...)>;

  SharedLibrary library;
  Call<int*> get_version{library, "hipRuntimeGetVersion"};
  LibraryFunction<const char*(Result)> error_name{library, "hipGetErrorName"};
  LibraryFunction<const char*(Result)> error_string{library, "hipGetErrorString"};
  Call<> take_last_error{library, "hipGetLastError"};

  Call<int*> device_count{library, "hipGetDeviceCount"};
  Call<DeviceProperties*, int> device_properties{library, "hipGetDevicePropertiesR0600"};
  Call<int*, DeviceAttribute, int> device_attribute{library, "hipDeviceGetAttribute"};
  Call<int*> current_device{library, "hipGetDevice"};
  Call<int> set_device{library, "hipSetDevice"};

  Call<Module*, const void*> load_module{library, "hipModuleLoadData"};
  Call<Module> unload_module{library, "hipModuleUnload"};
  Call<Function*, Module, const char*> module_function{library, "hipModuleGetFunction"};
  /// Blocks and threads along three axes, then shared bytes.
  Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
       void**, void**>
      launch{library, "hipModuleLaunchKernel"};

  Call<CaptureMode*> exchange_capture_mode{library, "hipThreadExchangeStreamCaptureMode"};
  Call<Stream, CaptureStatus*> is_capturing{library, "hipStreamIsCapturing"};
  Call<Stream> synchronize{library, "hipStreamSynchronize"};
  Call<Stream*> create_stream{library, "hipStreamCreate"};
  Call<Stream> destroy_stream{library, "hipStreamDestroy"};

  Call<void**, std::size_t> allocate{library, "hipMalloc"};
  Call<void*> free{library, "hipFree"};
  Call<void*, const void*, std::size_t, CopyKind, Stream> copy{library, "hipMemcpyAsync"};
  Call<void*, std::size_t, unsigned> register_host{library, "hipHostRegister"};
  Call<void**, void*, unsigned> host_address{library, "hipHostGetDevicePointer"};

  /// Throws Error with the runtime's words. Its status is `status` unless memory ran out.
  [[noreturn]] void raise(Result result, Status status, const std::string& action) const;

  template <class... Parameters, class... Arguments>
  void must(Status status, const Call<Parameters...>& call, Arguments... arguments) const {
    const Result result = call(arguments...);
    if (result != Result::success) raise(result, status, call.name());
  }
};

/// Throws Error (not_initialized) if there is none.
const Runtime& runtime();

}  // namespace sailfin::impl::hip
