#include "runtime/mock_hip.hpp"

#include <elf.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

using namespace sailfin::impl::hip;

namespace {

constexpr Result ok = Result::success;

sailfin::testing::MockHip mock;
CaptureMode capture_mode{};

Result failure(Result result) { return mock.last_error = result; }

template <class T>
Result answer(T* to, std::type_identity_t<T> value) {
  *to = value;
  return ok;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

sailfin::testing::MockHip* mock_state() { return &mock; }

Result hipRuntimeGetVersion(int* version) { return answer(version, 60443482); }
const char* hipGetErrorName(Result) { return "hipErrorMock"; }
const char* hipGetErrorString(Result) { return "the mock said no"; }
Result hipGetLastError() { return std::exchange(mock.last_error, ok); }

Result hipGetDeviceCount(int* count) { return answer(count, 2); }
Result hipGetDevice(int* device) { return answer(device, mock.current_device); }
Result hipSetDevice(int device) { return answer(&mock.current_device, device); }
Result hipGetDevicePropertiesR0600(DeviceProperties* properties, int) {
  std::strcpy(properties->name.data(), "Mock Instinct");
  std::strcpy(properties->architecture.data(), mock.architecture.c_str());
  return ok;
}
Result hipDeviceGetAttribute(int* value, DeviceAttribute which, int) {
  return answer(value, which == DeviceAttribute::warp_size                ? 64
                       : which == DeviceAttribute::multiprocessors        ? 228
                       : which == DeviceAttribute::shared_bytes_per_block ? 65536
                                                                          : 2048);
}

Result hipModuleLoadData(Module* module, const void* image) {
  if (mock.capturing && capture_mode != CaptureMode::relaxed) return failure(Result{900});
  if (static_cast<const Elf64_Ehdr*>(image)->e_machine != EM_AMDGPU)
    return failure(Result::invalid_image);
  return answer(module, const_cast<void*>(image));
}
Result hipModuleUnload(Module) { return Result::success; }
Result hipModuleGetFunction(Function* function, Module module, const char* name) {
  // A kernel's descriptor is among the symbols, which come before the section headers.
  const std::string_view image{static_cast<char*>(module),
                               static_cast<Elf64_Ehdr*>(module)->e_shoff};
  if (image.find(std::string{name} + ".kd") == image.npos) return failure(Result{500});
  return answer(function, module);
}
Result hipModuleLaunchKernel(Function, unsigned blocks, unsigned, unsigned, unsigned threads,
                             unsigned, unsigned, unsigned shared_bytes, Stream stream,
                             void** parameters, void** extra) {
  const auto key = [&](int i) { return std::bit_cast<LaunchKey>(extra[i]); };
  if (parameters != nullptr || key(0) != LaunchKey::arguments ||
      key(2) != LaunchKey::argument_bytes || key(4) != LaunchKey::end)
    return failure(Result{1});
  const auto* arguments = static_cast<const std::byte*>(extra[1]);
  mock.launch = {mock.current_device,
                 stream,
                 {blocks, threads, shared_bytes},
                 {arguments, arguments + *static_cast<std::size_t*>(extra[3])}};
  return failure(mock.launch_result);
}

Result hipThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return ok;
}
Result hipStreamIsCapturing(Stream stream, CaptureStatus* status) {
  if (mock.capturing && stream == nullptr) return failure(Result::stream_capture_implicit);
  return answer(status, CaptureStatus{mock.capturing ? 1U : 0U});
}
Result hipStreamSynchronize(Stream) { return ok; }
Result hipStreamCreate(Stream* stream) { return answer(stream, &mock); }
Result hipStreamDestroy(Stream) { return ok; }

Result hipMalloc(void** data, std::size_t bytes) {
  return bytes > 1 << 30 ? failure(Result::out_of_memory) : answer(data, std::malloc(bytes));
}
Result hipFree(void* data) {
  std::free(data);
  return ok;
}
Result hipHostRegister(void*, std::size_t, unsigned) {
  return mock.capturing && capture_mode != CaptureMode::relaxed ? failure(Result{900}) : ok;
}
Result hipHostGetDevicePointer(void** address, void* host, unsigned) {
  return answer(address, host);
}
Result hipMemcpyAsync(void* to, const void* from, std::size_t bytes, CopyKind, Stream) {
  std::memcpy(to, from, bytes);
  return ok;
}
}
