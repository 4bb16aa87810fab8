// The part of cuda.h that we use, declared here so that building needs no toolkit. A test holds it
// against the real header.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/shared_library.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl::cuda {

using Ordinal = int;
using Address = unsigned long long;
using Context = void*;
using Function = void*;
using Module = void*;
using Stream = void*;

enum class Result : unsigned {
  success = 0,
  out_of_memory = 2,
  invalid_image = 200,
  invalid_context = 201,
  no_binary_for_gpu = 209,
  unsupported_ptx_version = 222,
  invalid_source = 300,
  context_is_destroyed = 709,
  stream_capture_implicit = 906,
};

enum class DeviceAttribute : unsigned {
  warp_size = 10,
  multiprocessors = 16,
  threads_per_multiprocessor = 39,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes_per_multiprocessor = 81,
  shared_bytes_per_block = 97,
};

enum class FunctionAttribute : unsigned { static_shared_bytes = 1, most_dynamic_shared_bytes = 8 };
enum class CaptureMode : unsigned { this_thread = 1, relaxed = 2 };
enum class CaptureStatus : unsigned { none = 0 };

enum class MapType : unsigned { any_16_bits = 1, f32 = 7, tf32 = 11 };
enum class MapInterleave : unsigned { none = 0 };
enum class MapSwizzle : unsigned { of_64_bytes = 2, of_128_bytes = 3 };
enum class MapPromotion : unsigned { to_128_bytes = 2 };
enum class MapFill : unsigned { zeros = 0 };

enum class LaunchAttributeId : unsigned { cluster = 4, starts_early = 6 };

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Version {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Version&) const = default;
};

constexpr unsigned register_for_device = 2;
constexpr unsigned stream_non_blocking = 1;

constexpr int oldest_major_version = 12;

struct Driver {
  template <class... Parameters>
  using Call = LibraryFunction<Result(Parameters...)>;

  SharedLibrary library;
  Call<unsigned> init{library, "cuInit"};
  Call<int*> get_version{library, "cuDriverGetVersion"};
  Call<Result, const char**> error_name{library, "cuGetErrorName"};
  Call<Result, const char**> error_string{library, "cuGetErrorString"};

  Call<int*> device_count{library, "cuDeviceGetCount"};
  Call<Ordinal*, int> device{library, "cuDeviceGet"};
  Call<char*, int, Ordinal> device_name{library, "cuDeviceGetName"};
  Call<int*, DeviceAttribute, Ordinal> device_attribute{library, "cuDeviceGetAttribute"};

  Call<Context*, Ordinal> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Call<Context*> current_context{library, "cuCtxGetCurrent"};
  Call<Context, unsigned long long*> context_id{library, "cuCtxGetId"};
  Call<Context> push_context{library, "cuCtxPushCurrent_v2"};
  Call<Context*> pop_context{library, "cuCtxPopCurrent_v2"};

  Call<Module*, const void*> load_module{library, "cuModuleLoadData"};
  Call<Module> unload_module{library, "cuModuleUnload"};
  Call<Function*, Module, const char*> module_function{library, "cuModuleGetFunction"};
  Call<int*, FunctionAttribute, Function> function_attribute{library, "cuFuncGetAttribute"};
  Call<Function, FunctionAttribute, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Call<const LaunchConfig*, Function, void**, void**> launch{library, "cuLaunchKernelEx"};

  Call<CaptureMode*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Call<Stream, CaptureStatus*> is_capturing{library, "cuStreamIsCapturing"};
  Call<Stream> synchronize{library, "cuStreamSynchronize"};
  Call<Stream*, unsigned> create_stream{library, "cuStreamCreate"};
  Call<Stream> destroy_stream{library, "cuStreamDestroy_v2"};

  Call<Address*, std::size_t> allocate{library, "cuMemAlloc_v2"};
  Call<Address> free{library, "cuMemFree_v2"};
  Call<Address, Address, std::size_t, Stream> copy{library, "cuMemcpyAsync"};
  Call<void*, std::size_t, unsigned> register_host{library, "cuMemHostRegister_v2"};
  Call<Address*, void*, unsigned> host_address{library, "cuMemHostGetDevicePointer_v2"};

  template <class... Shape>
  using Encode = Call<void*, MapType, unsigned, void*, const std::uint64_t*, const std::uint64_t*,
                      Shape..., const unsigned*, MapInterleave, MapSwizzle, MapPromotion, MapFill>;
  Encode<const unsigned*> encode_boxes{library, "cuTensorMapEncodeTiled"};
  Encode<const int*, const int*, unsigned, unsigned> encode_pixels{library,
                                                                   "cuTensorMapEncodeIm2col"};

  /// The newest CUDA that it supports. This does not start the driver.
  [[nodiscard]] Version version() const;

  /// Throws Error with the driver's words. Its status is `status` unless memory ran out.
  [[noreturn]] void raise(Result result, Status status, const std::string& action) const;

  template <class... Parameters, class... Arguments>
  void must(Status status, const Call<Parameters...>& call, Arguments... arguments) const {
    const Result result = call(arguments...);
    if (result != Result::success) raise(result, status, call.name());
  }
};

/// Events and CUDA graphs, by which benchmarks tell the time.
struct Timing {
  SharedLibrary library;
  Driver::Call<void**, unsigned> create_event{library, "cuEventCreate"};
  Driver::Call<void*> destroy_event{library, "cuEventDestroy_v2"};
  Driver::Call<void*, Stream> record_event{library, "cuEventRecord"};
  Driver::Call<void*> await_event{library, "cuEventSynchronize"};
  Driver::Call<float*, void*, void*> elapsed_time{library, "cuEventElapsedTime"};

  Driver::Call<Stream, CaptureMode> begin_capture{library, "cuStreamBeginCapture_v2"};
  Driver::Call<Stream, void**> end_capture{library, "cuStreamEndCapture"};
  Driver::Call<void*> destroy_graph{library, "cuGraphDestroy"};
  Driver::Call<void**, void*, unsigned long long> instantiate{library,
                                                              "cuGraphInstantiateWithFlags"};
  Driver::Call<void*> destroy_executable{library, "cuGraphExecDestroy"};
  Driver::Call<void*, Stream> launch_graph{library, "cuGraphLaunch"};
};

/// Loads the driver without starting it. Throws Error (not_initialized) if there is none.
const Driver& driver();

}  // namespace sailfin::impl::cuda
