// PyTorch's functions, found in the loaded library so that none is linked. They need no GIL.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "bindings.hpp"

namespace sailfin::python {

/// A c10::TensorImpl. An at::Tensor is a counted pointer to one, and a stable handle points to it.
using Body = void*;
/// The bits of a c10::DispatchKeySet.
using Keys = std::uint64_t;

struct ReleaseTensor {
  void operator()(Body* handle) const;
};
using OwnedTensor = std::unique_ptr<Body, ReleaseTensor>;

struct Libtorch {
  struct Symbol {
    void* address;
    template <class Result, class... Parameters>
    using Function = Result (*)(Parameters...);
    template <class Result, class... Parameters>
    operator Function<Result, Parameters...>() const {
      return reinterpret_cast<Function<Result, Parameters...>>(address);
    }
  };
  /// An at::Tensor. With a destructor, it is returned as that is.
  struct Returned {
    Body body;
    ~Returned() {}  // NOLINT(modernize-use-equals-default)
  };
  struct Device {
    std::int8_t is_cuda, index;
  };
  using Integers = std::span<const std::int64_t>;
  using Code = std::optional<std::int8_t>;
  using Allocate = Returned (*)(Integers shape, Integers strides, Code type, Code layout,
                                std::optional<Device>, std::optional<bool> pinned);
  template <class Result>
  using Getter = int (*)(const Body*, Result*);

  [[nodiscard]] Symbol find(const std::string& name, bool is_required = true) const;
  [[nodiscard]] Keys keys_of(Body body) const { return static_cast<Keys*>(body)[keys_place]; }
  /// The settings by which PyTorch picks a kernel, and so the precision and strides of its results.
  [[nodiscard]] std::array<int, 7> switches() const;

  void* library;
  /// Those of a dense CPU or CUDA tensor that nothing wraps or watches.
  Keys plain;
  std::size_t keys_place = 0;

  // The stable C interface. A status of 0 is success.
  Getter<std::int32_t> type = find("aoti_torch_get_dtype");
  Getter<std::int32_t> device_index = find("aoti_torch_get_device_index");
  Getter<std::int64_t> rank = find("aoti_torch_get_dim");
  Getter<std::int64_t> elements = find("aoti_torch_get_numel");
  Getter<std::int64_t*> shape = find("aoti_torch_get_sizes");
  Getter<std::int64_t*> strides = find("aoti_torch_get_strides");
  Getter<void*> data = find("aoti_torch_get_data_ptr");
  int (*release)(Body*) = find("aoti_torch_delete_tensor_object");
  int (*threads)(int*) = find("torch_get_num_threads");
  bool (*is_grad_enabled)() = find("aoti_torch_grad_mode_is_enabled");
  int (*cuda_stream)(std::int32_t, void**) = find("aoti_torch_get_current_cuda_stream", false);

  // What that lacks, or gives only with its exceptions lost. A mangled name fixes the parameters.
  static constexpr const char* allocation =
      "EN3c108ArrayRefIlEES3_St8optionalINS1_10ScalarTypeEES4_INS1_6LayoutEES4_INS1_6DeviceEES4_"
      "IbE";
  Allocate empty_cpu = find(std::string{"_ZN2at6detail17empty_strided_cpu"} + allocation);
  Allocate empty_cuda = find(std::string{"_ZN2at6detail18empty_strided_cuda"} + allocation, false);
  void (*copy)(const Body* to, const Body* from,
               bool is_async) = find("_ZN2at4_ops5copy_4callERNS_6TensorERKS2_b");
  Body undefined = find("_ZN3c1019UndefinedTensorImpl10_singletonE").address;
  bool (*requires_grad)(Body) = find("_ZNK3c1010TensorImpl13requires_gradEv");
  const Body* (*tangent)(Body, std::uint64_t level, const Body* self) =
      find("_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE");
  void* const* (*tracer)() = find("_ZN5torch3jit6tracer15getTracingStateEv");
  void* (*context)() = find("_ZN2at13globalContextEv");
  bool (*uses_mkldnn)(void*) = find("_ZNK2at7Context17userEnabledMkldnnEv");
  bool (*uses_nnpack)(void*) = find("_ZNK2at7Context17userEnabledNNPACKEv");
  bool (*uses_cudnn)(void*) = find("_ZNK2at7Context16userEnabledCuDNNEv");
  std::uint8_t (*depthwise_kernel)(void*) = find("_ZNK2at7Context20cudnnDepthwiseKernelEv", false);
  std::uint8_t (*precision)(void*, int backend, int operation) =
      find("_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE");

  // These two need the GIL.
  PyObject* (*wrap)(const Body*) = find("_Z16THPVariable_WrapRKN2at10TensorBaseE");
  void (*raise_in_python)(const std::exception_ptr&) =
      find("_ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE");
};

/// Null until sailfin.torch is imported. Never destroyed, since the interpreter may end first.
inline const Libtorch* libtorch = nullptr;

/// For a torch.Tensor. Call with the GIL.
Body body_of(nb::handle tensor);

}  // namespace sailfin::python
