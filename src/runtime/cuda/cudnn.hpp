// The part of cudnn.h (version 9) that we use. A test holds it against the real header.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "runtime/cuda/driver.hpp"
#include "runtime/shared_library.hpp"

namespace sailfin::impl::cuda {

struct Cudnn {
  /// The thousands give the kind of failure.
  enum class Result : unsigned {
    success = 0,
    not_supported = 3000,
    host_allocation_failed = 4003,
    device_allocation_failed = 4004,
  };
  enum class Type : unsigned { f32 = 0, f64 = 1, f16 = 2, bf16 = 9 };
  enum class Nans : unsigned { propagate = 1 };
  enum class PoolMode : unsigned {
    max = 0,
    average_with_pads = 1,
    average_without_pads = 2,
    max_deterministic = 3,
  };

  using Handle = void*;
  using Descriptor = void*;
  using Ints = const int*;
  using Input = const void*;

  template <class... Parameters>
  using Call = LibraryFunction<Result(Parameters...)>;

  SharedLibrary library;
  LibraryFunction<std::size_t()> get_version{library, "cudnnGetVersion"};
  LibraryFunction<const char*(Result)> error_string{library, "cudnnGetErrorString"};
  LibraryFunction<void(char*, std::size_t)> last_error{library, "cudnnGetLastErrorString"};
  Call<Handle*> create_handle{library, "cudnnCreate"};
  Call<Handle, Stream> set_stream{library, "cudnnSetStream"};

  Call<Descriptor*> create_tensor{library, "cudnnCreateTensorDescriptor"};
  Call<Descriptor> destroy_tensor{library, "cudnnDestroyTensorDescriptor"};
  Call<Descriptor, Type, int, Ints, Ints> set_tensor{library, "cudnnSetTensorNdDescriptor"};

  Call<Descriptor*> create_pooling{library, "cudnnCreatePoolingDescriptor"};
  Call<Descriptor> destroy_pooling{library, "cudnnDestroyPoolingDescriptor"};
  Call<Descriptor, PoolMode, Nans, int, Ints, Ints, Ints> set_pooling{
      library, "cudnnSetPoolingNdDescriptor"};
  Call<Handle, Descriptor, Input, Descriptor, Input, Input, Descriptor, void*> pool_forward{
      library, "cudnnPoolingForward"};
  Call<Handle, Descriptor, Input, Descriptor, Input, Descriptor, Input, Descriptor, Input, Input,
       Descriptor, void*>
      pool_backward{library, "cudnnPoolingBackward"};

  /// Such as "9.19.0".
  [[nodiscard]] std::string version() const;

  /// Throws Error with cuDNN's words: not_supported, allocation_failed or execution_failed.
  [[noreturn]] void raise(Result result, const std::string& action) const;

  template <class... Parameters, class... Arguments>
  void must(const Call<Parameters...>& call, Arguments... arguments) const {
    const Result result = call(arguments...);
    if (result != Result::success) raise(result, call.name());
  }
};

/// Loads cuDNN, which needs no GPU. Throws Error (not_supported) if there is none.
const Cudnn& cudnn();

/// Why cudnn() throws; empty if it does not. The text lives for ever.
std::string_view cudnn_absence();

}  // namespace sailfin::impl::cuda
