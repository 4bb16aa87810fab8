// oneDNN's C interface, with owners for its objects.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>

#include "bench/operation.hpp"

/// A function of the loaded library, with the type that its header gives it.
#define ONEDNN(function) \
  reinterpret_cast<decltype(&(function))>(::sailfin::cli::onednn::symbol(#function))

namespace sailfin::cli::onednn {

/// Loads oneDNN if need be, and looks in its dependencies too.
void* symbol(const char* name);

/// Throws Error (not_supported) for what oneDNN does not implement.
void check(dnnl_status_t status);

/// Calls create(&object, arguments...).
template <class Object, class Create, class... Arguments>
std::shared_ptr<Object> make(dnnl_status_t (*destroy)(Object*), Create create,
                             Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...));
  return {object, destroy};
}

using Description = std::shared_ptr<dnnl_memory_desc>;
using Choice = std::shared_ptr<dnnl_primitive_desc>;

Description description_of(const TensorDesc& tensor);

/// The CPU engine, set to use this many threads from the calling one.
dnnl_engine_t engine(int threads);

/// Sends its OpenMP threads to sleep.
void rest();

struct Argument {
  int id;
  const_dnnl_memory_desc_t description;  ///< Null leaves the argument out.
  std::function<void*(const Buffers&)> address;
};

Stage make_stage(const Choice& choice, std::initializer_list<Argument> arguments);

}  // namespace sailfin::cli::onednn
