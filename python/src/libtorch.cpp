#include "libtorch.hpp"

#include <dlfcn.h>

namespace sailfin::python {
namespace {

void load(const std::string& path, Keys plain, nb::handle sample, Keys sample_keys) {
  auto* torch = new Libtorch{dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), plain};
  // No function gives a tensor's keys, so a sample shows where they lie.
  constexpr std::size_t most_words = 32;
  while (torch->keys_of(body_of(sample)) != sample_keys) {
    if (++torch->keys_place == most_words)
      throw Error{Status::not_supported, "this PyTorch's tensors are laid out in an unknown way"};
  }
  libtorch = torch;
}

}  // namespace

Libtorch::Symbol Libtorch::find(const std::string& name, bool is_required) const {
  void* const address = dlsym(library, name.c_str());
  if (address == nullptr && is_required)
    throw Error{Status::not_supported, "this PyTorch has no " + name};
  return {address};
}

std::array<int, 7> Libtorch::switches() const {
  enum { cuda = 1, convolution = 1, matmul = 3 };
  void* const settings = context();
  int count = 0;
  threads(&count);
  return {count,
          uses_mkldnn(settings),
          uses_nnpack(settings),
          uses_cudnn(settings),
          depthwise_kernel != nullptr ? depthwise_kernel(settings) : 0,
          precision(settings, cuda, convolution),
          precision(settings, cuda, matmul)};
}

void ReleaseTensor::operator()(Body* handle) const { libtorch->release(handle); }

Body body_of(nb::handle tensor) {
  static PyObject* const name = PyUnicode_InternFromString("_cdata");
  return to_pointer(nb::cast<std::uintptr_t>(tensor.attr(name)));
}

void bind_libtorch(nb::module_& core) { core.def("load_libtorch", load); }

}  // namespace sailfin::python
