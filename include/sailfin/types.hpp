// The constants of sailfin.h as scoped enums, and the exception that carries a status.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "sailfin/sailfin.h"

namespace sailfin {

enum class Status : std::int32_t {
  success = SAILFIN_SUCCESS,
  bad_argument = SAILFIN_BAD_ARGUMENT,
  not_supported = SAILFIN_NOT_SUPPORTED,
  not_initialized = SAILFIN_NOT_INITIALIZED,
  architecture_mismatch = SAILFIN_ARCHITECTURE_MISMATCH,
  allocation_failed = SAILFIN_ALLOCATION_FAILED,
  compile_failed = SAILFIN_COMPILE_FAILED,
  execution_failed = SAILFIN_EXECUTION_FAILED,
  internal_error = SAILFIN_INTERNAL_ERROR,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : runtime_error{message}, status_{status} {}
  [[nodiscard]] Status status() const { return status_; }

 private:
  Status status_;
};

enum class DeviceKind : std::int32_t {
  cpu = SAILFIN_DEVICE_CPU,
  cuda = SAILFIN_DEVICE_CUDA,
  hip = SAILFIN_DEVICE_HIP
};

enum class DType : std::int32_t {
  f16 = SAILFIN_F16,
  bf16 = SAILFIN_BF16,
  f32 = SAILFIN_F32,
  f64 = SAILFIN_F64,
  i8 = SAILFIN_I8,
  u8 = SAILFIN_U8,
  i32 = SAILFIN_I32,
  i64 = SAILFIN_I64,
};

enum class Engine : std::int32_t {
  automatic = SAILFIN_ENGINE_AUTOMATIC,
  reference = SAILFIN_ENGINE_REFERENCE,
  cpu = SAILFIN_ENGINE_CPU,
  gpu = SAILFIN_ENGINE_GPU,
  cudnn = SAILFIN_ENGINE_CUDNN,
};

enum class AutoPad : std::int32_t {
  none = SAILFIN_PAD_EXPLICIT,
  valid = SAILFIN_PAD_VALID,
  same_upper = SAILFIN_PAD_SAME_UPPER,
  same_lower = SAILFIN_PAD_SAME_LOWER,
};

enum class PoolMode : std::int32_t {
  max = SAILFIN_POOL_MAX,
  average = SAILFIN_POOL_AVERAGE,
  lp = SAILFIN_POOL_LP,
};

enum class IndexKind : std::int32_t {
  compact = SAILFIN_INDEX_COMPACT,
  pytorch = SAILFIN_INDEX_PYTORCH,
  onnx = SAILFIN_INDEX_ONNX,
  onnx_column_major = SAILFIN_INDEX_ONNX_COLUMN_MAJOR,
};

enum class Generator : std::int32_t {
  philox = SAILFIN_GENERATOR_PHILOX,
  xorwow = SAILFIN_GENERATOR_XORWOW,  ///< Refused as not supported.
};

/// The forms in which dropout reads its noise, and saves it.
enum class NoiseKind : std::int32_t {
  advancing_state = SAILFIN_NOISE_ADVANCING_STATE,  ///< Each forward adds 1 to its offset.
  fixed_state = SAILFIN_NOISE_FIXED_STATE,
  seed = SAILFIN_NOISE_SEED,  ///< A Seed: i64[2].
  mask_bits = SAILFIN_NOISE_MASK_BITS,
  mask_bytes = SAILFIN_NOISE_MASK_BYTES,
};

enum class ConvMode : std::int32_t {
  cross_correlation = SAILFIN_CROSS_CORRELATION,
  true_convolution = SAILFIN_TRUE_CONVOLUTION,  ///< Reverses the weights along every spatial axis.
};

enum class ConvDirection : std::int32_t {
  fprop = SAILFIN_FPROP,
  dgrad = SAILFIN_DGRAD,
  wgrad = SAILFIN_WGRAD,
};

enum class Function : std::int32_t {
  add = SAILFIN_ADD,
  multiply = SAILFIN_MULTIPLY,
  cast = SAILFIN_CAST,
  relu = SAILFIN_RELU,
  clip = SAILFIN_CLIP,
  leaky_relu = SAILFIN_LEAKY_RELU,
  sigmoid = SAILFIN_SIGMOID,
  tanh = SAILFIN_TANH,
  silu = SAILFIN_SILU,
  gelu = SAILFIN_GELU,
  gelu_tanh = SAILFIN_GELU_TANH,
  hard_swish = SAILFIN_HARD_SWISH,
  subtract = SAILFIN_SUBTRACT,
  divide = SAILFIN_DIVIDE,
  multiply_add = SAILFIN_MULTIPLY_ADD,
  pow = SAILFIN_POW,
  minimum = SAILFIN_MINIMUM,
  maximum = SAILFIN_MAXIMUM,
  abs = SAILFIN_ABS,
  exp = SAILFIN_EXP,
  log = SAILFIN_LOG,
  sqrt = SAILFIN_SQRT,
  rsqrt = SAILFIN_RSQRT,
  erf = SAILFIN_ERF,
  equal = SAILFIN_EQUAL,
  not_equal = SAILFIN_NOT_EQUAL,
  less = SAILFIN_LESS,
  less_equal = SAILFIN_LESS_EQUAL,
  greater = SAILFIN_GREATER,
  greater_equal = SAILFIN_GREATER_EQUAL,
  where = SAILFIN_WHERE,
  prelu = SAILFIN_PRELU,
  hard_sigmoid = SAILFIN_HARD_SIGMOID,
  elu = SAILFIN_ELU,
  softplus = SAILFIN_SOFTPLUS,
  mish = SAILFIN_MISH,
  sin = SAILFIN_SIN,
  cos = SAILFIN_COS,
  floor = SAILFIN_FLOOR,
  ceil = SAILFIN_CEIL,
  round = SAILFIN_ROUND,
};

enum class Reducer : std::int32_t {
  sum = SAILFIN_REDUCE_SUM,
  mean = SAILFIN_REDUCE_MEAN,
  max = SAILFIN_REDUCE_MAX,
};

enum class ResizeMode : std::int32_t {
  nearest = SAILFIN_RESIZE_NEAREST,
  linear = SAILFIN_RESIZE_LINEAR,
  cubic = SAILFIN_RESIZE_CUBIC,
};

/// Where in the input an element of a resized image lies, by ONNX's names.
enum class Coordinates : std::int32_t {
  half_pixel = SAILFIN_COORDINATES_HALF_PIXEL,
  half_pixel_symmetric = SAILFIN_COORDINATES_HALF_PIXEL_SYMMETRIC,
  pytorch_half_pixel = SAILFIN_COORDINATES_PYTORCH_HALF_PIXEL,
  align_corners = SAILFIN_COORDINATES_ALIGN_CORNERS,
  asymmetric = SAILFIN_COORDINATES_ASYMMETRIC,
  crop_and_resize = SAILFIN_COORDINATES_CROP_AND_RESIZE,
  tf_half_pixel_for_nn = SAILFIN_COORDINATES_TF_HALF_PIXEL_FOR_NN,
};

/// Whose arithmetic works out those coordinates, which decides the pixel at a tie.
enum class Convention : std::int32_t {
  onnx = SAILFIN_CONVENTION_ONNX,
  pytorch = SAILFIN_CONVENTION_PYTORCH,
};

enum class Rounding : std::int32_t {
  half_down = SAILFIN_ROUND_HALF_DOWN,
  half_up = SAILFIN_ROUND_HALF_UP,
  down = SAILFIN_ROUND_DOWN,
  up = SAILFIN_ROUND_UP,
};

/// What padding puts past a tensor's border.
enum class Border : std::int32_t {
  constant = SAILFIN_BORDER_CONSTANT,
  reflect = SAILFIN_BORDER_REFLECT,
  replicate = SAILFIN_BORDER_REPLICATE,
  circular = SAILFIN_BORDER_CIRCULAR,
};

/// A layout that only the library understands, as packed weights have.
struct OpaqueLayout {
  std::int64_t format = 0;  ///< Zero for an ordinary tensor.
  std::int64_t bytes = 0;

  explicit operator bool() const { return format != 0; }
  bool operator==(const OpaqueLayout&) const = default;
};

/// All that a dropout mask depends on, besides p.
struct Seed {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;  ///< Counts calls.

  bool operator==(const Seed&) const = default;
};

/// What a kernel promises about its numbers.
struct Guarantees {
  DType math = DType::f32;
  DType accumulator = DType::f32;
  bool bit_stable = true;
  std::string capture_obstacle{};  ///< Why a CUDA graph cannot hold it; empty if it can.
  bool tf32 = false;               ///< Its f32 operands are rounded to 10 bits of fraction.

  [[nodiscard]] bool capturable() const { return capture_obstacle.empty(); }
};

struct KernelInfo {
  Engine engine = Engine::automatic;
  std::string name{};
  std::string architecture{};
  Guarantees guarantees{};
  double microseconds = 0;  ///< Modelled; zero if it has no model.
  /// Modelled for the vendor's library with its matrix instructions, on a GPU we are not tuned for.
  double vendor_microseconds = 0;
};

namespace detail {

struct TypeTraits {
  std::string_view name;
  std::int64_t bytes;
  bool is_floating;
  DType wide;  ///< What arithmetic on it is done in.
};

constexpr TypeTraits traits(DType type) {
  using enum DType;
  // clang-format off
  switch (type) {
    case f16:  return {"f16",  2, true,  f32};
    case bf16: return {"bf16", 2, true,  f32};
    case f32:  return {"f32",  4, true,  f32};
    case f64:  return {"f64",  8, true,  f64};
    case i8:   return {"i8",   1, false, i8};
    case u8:   return {"u8",   1, false, u8};
    case i32:  return {"i32",  4, false, i32};
    case i64:  return {"i64",  8, false, i64};
  }
  // clang-format on
  return {"", 1, false, type};
}

/// Name(0), Name(1) and so on, up to the first that is empty.
template <auto Name, int... Values>
constexpr auto names_of() {
  if constexpr (Name(sizeof...(Values)).empty())
    return std::array{Name(Values)...};
  else
    return names_of<Name, Values..., sizeof...(Values)>();
}

/// A choice may be typed in any letter case. Names are ASCII, and no locale has a say.
constexpr bool same_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
  };
  return std::ranges::equal(a, b, {}, lower, lower);
}

// Indexed by the enums' values.
inline constexpr auto type_names =
    names_of<[](int value) { return traits(static_cast<DType>(value)).name; }>();
inline constexpr auto device_kind_names = std::to_array<std::string_view>({"cpu", "cuda", "hip"});
inline constexpr auto engine_names =
    std::to_array<std::string_view>({"automatic", "reference", "cpu", "gpu", "cudnn"});
inline constexpr auto conv_direction_names =
    std::to_array<std::string_view>({"fprop", "dgrad", "wgrad"});

}  // namespace detail

constexpr std::string_view name(DeviceKind kind) {
  return detail::device_kind_names.at(static_cast<std::size_t>(kind));
}
constexpr std::string_view name(DType type) { return detail::traits(type).name; }
constexpr std::string_view name(Engine engine) {
  return detail::engine_names.at(static_cast<std::size_t>(engine));
}
constexpr std::string_view name(ConvDirection direction) {
  return detail::conv_direction_names.at(static_cast<std::size_t>(direction));
}

/// Bytes in one element.
constexpr std::int64_t size_of(DType type) { return detail::traits(type).bytes; }
constexpr bool is_floating(DType type) { return detail::traits(type).is_floating; }
/// What arithmetic on it is done in: f32 for a 16-bit float, and otherwise itself.
constexpr DType wide_type(DType type) { return detail::traits(type).wide; }

/// The narrowest floating-point type that holds the values of both.
constexpr DType common_type(DType a, DType b) {
  return a == b ? a : wide_type(size_of(a) > size_of(b) ? a : b);
}

}  // namespace sailfin
