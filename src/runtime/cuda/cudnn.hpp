// The part of cudnn.h (version 9) that we use. A test holds it against the real header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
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

  // The graph API: kinds of descriptor, forms of value, and the values themselves.
  enum class Kind : unsigned {
    pointwise = 0,
    convolution = 1,
    engine = 2,
    configuration = 3,
    heuristics = 4,
    plan = 5,
    fprop = 10,
    wgrad = 11,
    dgrad = 12,
    pointwise_operation = 13,
    graph = 15,
    bindings = 16,
    tensor = 17
  };
  enum class Form : unsigned {
    handle = 0,
    type = 1,
    flag = 2,
    integer = 3,
    f32 = 4,
    f64 = 5,
    pointer = 6,
    convolution_mode = 7,
    heuristics_mode = 8,
    note = 11,
    pointwise_mode = 14,
    descriptor = 15
  };
  enum class Attribute : unsigned {
    pointwise_mode = 0,
    pointwise_type = 1,
    convolution_sum_type = 100,
    convolution_mode = 101,
    convolution_dilations = 102,
    convolution_strides = 103,
    convolution_pads_after = 104,
    convolution_pads_before = 105,
    convolution_axes = 106,
    heuristics_mode = 200,
    heuristics_graph = 201,
    heuristics_results = 202,
    configuration_engine = 300,
    plan_handle = 400,
    plan_configuration = 401,
    plan_workspace = 402,
    fprop_alpha = 700,
    dgrad_alpha = 706,
    wgrad_alpha = 712,
    pointwise_function = 750,
    pointwise_first = 751,
    pointwise_second = 752,
    pointwise_result = 753,
    graph_handle = 800,
    graph_operations = 801,
    tensor_alignment = 900,
    tensor_type = 901,
    tensor_extents = 902,
    tensor_strides = 903,
    tensor_uid = 906,
    tensor_is_virtual = 907,
    bindings_uids = 1000,
    bindings_pointers = 1001,
    bindings_workspace = 1003,
    engine_index = 1301,
    engine_notes = 1303
  };
  enum class Note : unsigned {
    tensor_core = 0,
    narrows_inputs = 1,
    narrows_sums = 2,
    fft = 3,
    nondeterministic = 4,
    winograd = 5,
    largest_winograd = 8
  };
  enum class Heuristics : unsigned { fallback = 2, usual = 3 };
  enum class ConvMode : unsigned { flipped = 0, cross_correlation = 1 };
  enum class Pointwise : unsigned { add = 0 };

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

  Call<Kind, Descriptor*> create_node{library, "cudnnBackendCreateDescriptor"};
  Call<Descriptor> destroy_node{library, "cudnnBackendDestroyDescriptor"};
  Call<Descriptor> finalize_node{library, "cudnnBackendFinalize"};
  Call<Descriptor, Attribute, Form, std::int64_t, Input> set_attribute{library,
                                                                       "cudnnBackendSetAttribute"};
  Call<Descriptor, Attribute, Form, std::int64_t, std::int64_t*, void*> get_attribute{
      library, "cudnnBackendGetAttribute"};
  Call<Handle, Descriptor, Descriptor> execute{library, "cudnnBackendExecute"};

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

/// NVIDIA's own, or why there is none.
std::optional<SharedLibrary> find_cudnn(std::string& reason);

/// Loads cuDNN, which needs no GPU. Throws Error (not_supported) if there is none.
const Cudnn& cudnn();

/// Why cudnn() throws; empty if it does not. The text lives for ever.
std::string_view cudnn_absence();

}  // namespace sailfin::impl::cuda
