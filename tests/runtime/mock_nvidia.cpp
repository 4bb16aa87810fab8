#include "runtime/mock_nvidia.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "runtime/cuda/nvrtc.hpp"
#include "runtime/cuda/recording.hpp"

using namespace sailfin::impl::cuda;
using namespace sailfin::testing;

namespace {

constexpr Result ok = Result::success;
constexpr Result invalid_context = Result::invalid_context;
constexpr Result capture_unsupported{900};
constexpr Nvrtc::Result compiled = Nvrtc::Result::success;
constexpr std::array known_architectures{75, 80, 89, 90, 100, 101, 120};

MockNvidia mock;
std::array<char, 8> primary_contexts;
thread_local std::vector<Context> context_stack;
thread_local CaptureMode capture_mode{};

Context current() { return context_stack.empty() ? nullptr : context_stack.back(); }
Result needs_context() { return current() == nullptr ? invalid_context : ok; }

template <class T, class Status = Result>
Status answer(T* to, std::type_identity_t<T> value, Status status = ok) {
  *to = value;
  return status;
}

Result note(const char* word) {
  (mock.timing += word) += ' ';
  return needs_context();
}

int attribute(DeviceAttribute which, Ordinal device) {
  const int capability = device == mock.old_device ? 61 : mock.capability;
  switch (which) {
    case DeviceAttribute::warp_size:
      return 32;
    case DeviceAttribute::multiprocessors:
      return 58;
    case DeviceAttribute::threads_per_multiprocessor:
      return 1536;
    case DeviceAttribute::capability_major:
      return capability / 10;
    case DeviceAttribute::capability_minor:
      return capability % 10;
    case DeviceAttribute::shared_bytes_per_multiprocessor:
      return 102400;
    case DeviceAttribute::shared_bytes_per_block:
      return mock_shared_bytes_per_block;
  }
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

MockNvidia* mock_state() { return &mock; }

// For tests in Python.
void mock_pretend(int capability) { mock.capability = capability; }
int mock_retains() { return mock.retains; }
void mock_capture() { mock.capturing = true; }
const char* mock_timing() { return mock.timing.c_str(); }
Context mock_launch_context() { return mock.launch.context; }
Stream mock_launch_stream() { return mock.launch.stream; }

// ---- The driver ----

Result cuInit(unsigned) { return mock.init_result; }
Result cuDriverGetVersion(int* version) { return answer(version, mock.driver_version); }
Result cuGetErrorName(Result, const char** name) { return answer(name, "CUDA_ERROR_MOCK"); }
Result cuGetErrorString(Result, const char** text) { return answer(text, "the mock said no"); }

Result cuDeviceGetCount(int* count) { return answer(count, mock.devices); }
Result cuDeviceGet(Ordinal* device, int index) { return answer(device, index); }
Result cuDeviceGetName(char* name, int size, Ordinal) {
  std::strncpy(name, "Mock GPU", static_cast<std::size_t>(size));
  return ok;
}
Result cuDeviceGetAttribute(int* value, DeviceAttribute which, Ordinal device) {
  return answer(value, attribute(which, device));
}

Result cuDevicePrimaryCtxRetain(Context* context, Ordinal device) {
  ++mock.retains;
  mock.is_destroyed = false;
  return answer(context, &primary_contexts.at(static_cast<std::size_t>(device)),
                mock.retain_result);
}
/// A context keeps its address, and has a new id once it is retained.
Result cuDevicePrimaryCtxReset_v2(Ordinal) {
  mock.is_destroyed = true;
  ++mock.context_id;
  return ok;
}
Result cuCtxGetCurrent(Context* context) { return answer(context, current()); }
Result cuDevicePrimaryCtxGetState(Ordinal, unsigned*, int* is_active) {
  return answer(is_active, mock.retains > 0 ? 1 : 0);
}
Result cuCtxGetDevice(Ordinal* device) {
  // Any other context is on the first device.
  const auto* found =
      std::ranges::find(primary_contexts, current(), [](char& each) -> Context { return &each; });
  return answer(device,
                static_cast<Ordinal>((found - primary_contexts.begin()) % primary_contexts.size()),
                needs_context());
}
Result cuCtxGetId(Context, unsigned long long* id) {
  return mock.is_destroyed ? Result::context_is_destroyed : answer(id, mock.context_id);
}
Result cuCtxPushCurrent_v2(Context context) {
  ++mock.pushes;
  context_stack.push_back(context);
  return ok;
}
Result cuCtxPopCurrent_v2(Context* context) {
  *context = current();
  context_stack.pop_back();
  return ok;
}

/// An image is one byte: the major version of the NVRTC that made it.
Result cuModuleLoadData(Module* module, const void* image) {
  if (mock.capturing && capture_mode != CaptureMode::relaxed) return capture_unsupported;
  if (*static_cast<const char*>(image) > mock.driver_version / 1000) return Result::invalid_image;
  if (mock.module_result != ok) return mock.module_result;
  ++mock.modules;
  return answer(module, current(), needs_context());
}
Result cuModuleUnload(Module) {
  --mock.modules;
  return ok;
}
Result cuModuleGetFunction(Function* function, Module module, const char*) {
  return answer(function, module, mock.function_result);
}
Result cuFuncGetAttribute(int* value, FunctionAttribute, Function) {
  return answer(value, mock_static_shared_bytes);
}
Result cuFuncSetAttribute(Function, FunctionAttribute, int value) {
  return answer(&mock.dynamic_shared_limit, value, mock.attribute_result);
}
Result cuLaunchKernelEx(const LaunchConfig* config, Function function, void** parameters, void**) {
  ++mock.launches;
  if (mock.capturing) note("launch");
  mock.launch = {
      current(),
      config->stream,
      {config->blocks[0], config->threads[0], config->shared_bytes, config->attribute_count > 0},
      *parameters};
  return function == current() ? mock.launch_result : invalid_context;
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return ok;
}
Result cuStreamIsCapturing(Stream stream, CaptureStatus* status) {
  if (mock.capturing && stream == nullptr) return Result::stream_capture_implicit;
  return answer(status, CaptureStatus{mock.capturing}, needs_context());
}
Result cuStreamSynchronize(Stream) { return needs_context(); }
Result cuStreamCreate(Stream* stream, unsigned flags) {
  mock.stream_flags = flags;
  return answer(stream, &mock, needs_context());
}
Result cuStreamDestroy_v2(Stream) { return needs_context(); }

Result cuEventCreate(void** event, unsigned) { return answer(event, &mock, needs_context()); }
Result cuEventDestroy_v2(void*) { return needs_context(); }
Result cuEventRecord(void*, Stream) { return note("record"); }
Result cuEventSynchronize(void*) { return note("await"); }
/// The nth call gives n * n milliseconds.
Result cuEventElapsedTime(float* milliseconds, void*, void*) {
  static float calls = 0;
  ++calls;
  return answer(milliseconds, calls * calls);
}
Result cuStreamBeginCapture_v2(Stream, CaptureMode) {
  mock.capturing = true;
  return note("begin");
}
Result cuStreamEndCapture(Stream, void** graph) {
  mock.capturing = false;
  return answer(graph, &mock, note("end"));
}
Result cuGraphCreate(void** graph, unsigned) { return answer(graph, &mock); }
Result cuGraphAddKernelNode_v2(void** node, void*, void* const*, std::size_t awaited,
                               const KernelNode*) {
  return answer(node, &mock, note(awaited > 0 ? "after" : "kernel"));
}
Result cuGraphKernelNodeSetAttribute(void*, LaunchAttributeId, const void*) {
  return note("cluster");
}
Result cuGraphAddDependencies_v2(void*, void* const*, void* const*, const Edge*, std::size_t) {
  return note("early");
}
Result cuGraphDestroy(void*) { return note("destroy"); }
Result cuGraphInstantiateWithFlags(void** executable, void*, unsigned long long) {
  return answer(executable, &mock, needs_context());
}
Result cuGraphExecDestroy(void*) { return note("destroy"); }
Result cuGraphLaunch(void*, Stream) { return note("replay"); }

Result cuMemAlloc_v2(Address* address, std::size_t bytes) {
  static std::atomic<Address> next = 0;
  return answer(address, next += 1 << 20,
                bytes > 1 << 20 ? Result::out_of_memory : needs_context());
}
Result cuMemFree_v2(Address) {
  ++mock.frees;
  return needs_context();
}
Result cuMemPoolCreate(void** pool, const void*) { return answer(pool, &mock, needs_context()); }
Result cuMemPoolSetAttribute(void*, int, void*) { return ok; }
Result cuMemAllocFromPoolAsync(Address* address, std::size_t, void*, Stream stream) {
  if (mock.capturing && capture_mode != CaptureMode::relaxed) return capture_unsupported;
  return answer(address, Address{1} << 40,
                note(stream != nullptr ? "borrow" : "borrow by default"));
}
Result cuMemFreeAsync(Address, Stream stream) {
  return note(stream != nullptr ? "return" : "return by default");
}
Result cuMemHostRegister_v2(void*, std::size_t, unsigned) {
  if (mock.capturing && capture_mode != CaptureMode::relaxed) return capture_unsupported;
  return needs_context();
}
Result cuMemHostGetDevicePointer_v2(Address* address, void* host, unsigned) {
  return answer(address, reinterpret_cast<Address>(host), needs_context());
}

/// A map has every bit set.
Result cuTensorMapEncodeTiled(void* map) {
  std::memset(map, 0xFF, sailfin::impl::tensor_map_bytes);
  return ok;
}
Result cuTensorMapEncodeIm2col(void* map) { return cuTensorMapEncodeTiled(map); }

Result cuMemcpyAsync(Address, Address, std::size_t, Stream) { return needs_context(); }

// Only the ONNX Runtime plugin calls these, and its tests have a driver of their own.
Result cuMemPoolDestroy() { return ok; }
Result cuMemPoolTrimTo() { return ok; }
Result cuMemHostAlloc() { return ok; }
Result cuMemFreeHost() { return ok; }
Result cuPointerGetAttributes() { return ok; }

// ---- NVRTC ----

using Program = Nvrtc::Program;

const char* nvrtcGetErrorString(Nvrtc::Result) { return "NVRTC_ERROR_MOCK"; }
Nvrtc::Result nvrtcVersion(int* major, int* minor) {
  *major = mock.nvrtc_major;
  return answer(minor, 1, compiled);
}
Nvrtc::Result nvrtcGetNumSupportedArchs(int* count) {
  return answer(count, known_architectures.size(), compiled);
}
Nvrtc::Result nvrtcGetSupportedArchs(int* list) {
  std::ranges::copy(known_architectures, list);
  return compiled;
}
Nvrtc::Result nvrtcCreateProgram(Program* program, const char*, const char*, int, Nvrtc::Texts,
                                 Nvrtc::Texts) {
  return answer(program, &mock, compiled);
}
Nvrtc::Result nvrtcDestroyProgram(Program*) { return compiled; }
Nvrtc::Result nvrtcAddNameExpression(Program, const char*) { return compiled; }
Nvrtc::Result nvrtcCompileProgram(Program, int count, Nvrtc::Texts options) {
  for (const char* option : std::span{options, options + count}) (mock.options += option) += ' ';
  return compiled;
}
Nvrtc::Result nvrtcGetLoweredName(Program, const char*, const char** name) {
  return answer(name, "lowered", compiled);
}
Nvrtc::Result nvrtcGetProgramLogSize(Program, std::size_t* size) {
  return answer(size, 1, compiled);
}
Nvrtc::Result nvrtcGetProgramLog(Program, char* log) { return answer(log, '\0', compiled); }
Nvrtc::Result nvrtcGetCUBINSize(Program, std::size_t* size) { return answer(size, 1, compiled); }
Nvrtc::Result nvrtcGetCUBIN(Program, char* image) {
  return answer(image, static_cast<char>(mock.nvrtc_major), compiled);
}

}  // extern "C"
#pragma GCC visibility pop
