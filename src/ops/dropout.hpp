#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/operation.hpp"

namespace sailfin::impl {

extern const OperationSpec dropout_forward_spec;
extern const OperationSpec dropout_backward_spec;

constexpr bool is_state(NoiseKind kind) { return kind <= NoiseKind::fixed_state; }
constexpr bool is_mask(NoiseKind kind) { return kind >= NoiseKind::mask_bits; }

/// A checked dropout problem. Backward is the same sum as forward, with dy in and dx out.
class Dropout : public Operation {
 public:
  enum Port : std::uint8_t { in, out, source, saved };

  explicit Dropout(Operation&& unchecked);

  [[nodiscard]] DType type() const { return tensor(in).type; }
  [[nodiscard]] bool saves_mask() const { return saved_kind && is_mask(*saved_kind); }
  [[nodiscard]] bool broadcasts() const { return noise.extents != tensor(in).extents; }

  /// An element is kept if its 16 random bits are at least this: 0 to 65536.
  [[nodiscard]] std::uint32_t threshold() const;
  /// What kept elements are multiplied by, once it is rounded to the type that they are computed
  /// in.
  [[nodiscard]] double scale() const { return p < 1 ? 1 / (1 - p) : 0; }

  /// For each axis of `in`, the step through a tensor with the noise's extents: 0 where it repeats.
  [[nodiscard]] Dims broadcast_strides(const Tensor& mask) const;

  // These take a run's pointers, and need them in host memory.

  /// Zero if the source is a mask.
  [[nodiscard]] Seed read_seed(std::span<void* const> data) const;
  void save_seed(std::span<void* const> data) const;
  void advance_state(std::span<void* const> data) const;

  double p;
  NoiseKind source_kind;
  std::optional<NoiseKind> saved_kind;
  /// Row-major, with the rank of `in`: an element's offset is its place in the random sequence.
  Tensor noise;

 private:
  void check_options() const;
  void read_noise_extents();
  void check_noise(Port port, NoiseKind kind);
};

}  // namespace sailfin::impl
