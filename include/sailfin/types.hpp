// The constants of sailfin.h as scoped enums, and the exception that carries a status.
#pragma once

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
};

namespace detail {

// Indexed by the enums' values.
inline constexpr auto device_kind_names = std::to_array<std::string_view>({"cpu", "cuda", "hip"});
inline constexpr auto type_names =
    std::to_array<std::string_view>({"f16", "bf16", "f32", "f64", "i8", "u8", "i32", "i64"});
inline constexpr auto type_sizes = std::to_array<std::int64_t>({2, 2, 4, 8, 1, 1, 4, 8});
inline constexpr auto engine_names =
    std::to_array<std::string_view>({"automatic", "reference", "cpu", "gpu", "cudnn"});
inline constexpr auto conv_direction_names =
    std::to_array<std::string_view>({"fprop", "dgrad", "wgrad"});
inline constexpr auto function_names =
    std::to_array<std::string_view>({"add", "multiply", "cast", "relu", "clip", "leaky_relu",
                                     "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hard_swish"});

}  // namespace detail

constexpr std::string_view name(DeviceKind kind) {
  return detail::device_kind_names.at(static_cast<std::size_t>(kind));
}
constexpr std::string_view name(DType type) {
  return detail::type_names.at(static_cast<std::size_t>(type));
}
constexpr std::string_view name(Engine engine) {
  return detail::engine_names.at(static_cast<std::size_t>(engine));
}
constexpr std::string_view name(ConvDirection direction) {
  return detail::conv_direction_names.at(static_cast<std::size_t>(direction));
}

/// Bytes in one element.
constexpr std::int64_t size_of(DType type) {
  return detail::type_sizes.at(static_cast<std::size_t>(type));
}

}  // namespace sailfin
