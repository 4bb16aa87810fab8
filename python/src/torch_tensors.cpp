#include "torch_tensors.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "torch_names.hpp"

namespace sailfin::python {
namespace {

/// Each takes the address of an at::Tensor, which is one pointer, and returns 0 if it succeeds.
struct StableCalls {
  template <class Result>
  using Getter = std::int32_t (*)(void** tensor, Result*);

  template <class Result>
  Getter<Result> find(const std::string& what) const {
    const std::string name = "aoti_torch_get_" + what;
    void* const symbol = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
    if (symbol == nullptr) throw std::runtime_error{"this PyTorch has no " + name};
    return reinterpret_cast<Getter<Result>>(symbol);
  }

  void* library =
      dlopen(nb::cast<std::string>(torch_names().torch.attr("_C").attr("__file__")).c_str(),
             RTLD_NOW | RTLD_NOLOAD);
  Getter<std::int32_t> type = find<std::int32_t>("dtype");
  Getter<std::int32_t> device_type = find<std::int32_t>("device_type");
  Getter<std::int32_t> device_index = find<std::int32_t>("device_index");
  Getter<std::int64_t> rank = find<std::int64_t>("dim");
  Getter<std::int64_t*> shape = find<std::int64_t*>("sizes");
  Getter<std::int64_t*> strides = find<std::int64_t*>("strides");
};

}  // namespace

std::optional<TorchLayout> torch_layout(nb::handle tensor) {
  const TorchNames& names = torch_names();
  static const StableCalls calls;
  void* body = to_pointer(nb::cast<std::uintptr_t>(tensor.attr(names.body)));
  TorchLayout layout;
  std::int64_t rank = 0;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;
  if (calls.shape(&body, &shape) != 0 || calls.strides(&body, &strides) != 0 ||
      calls.rank(&body, &rank) != 0 || calls.type(&body, &layout.type) != 0 ||
      calls.device_type(&body, &layout.device_type) != 0 ||
      calls.device_index(&body, &layout.device_index) != 0)
    return std::nullopt;
  layout.shape = {shape, static_cast<std::size_t>(rank)};
  layout.strides = {strides, static_cast<std::size_t>(rank)};
  return layout;
}

}  // namespace sailfin::python
