// Device memory that every case shares, and how a case's buffers lie in it.
#pragma once

#include <optional>

#include "bench/operation.hpp"
#include "bench/rig.hpp"

namespace sailfin::cli {

/// Enough sets of a workload's tensors that no cache still holds a set when its turn comes again.
struct Rotation {
  explicit Rotation(const Workload& workload);

  /// The first set's inputs.
  [[nodiscard]] std::vector<InputView> views(DType type) const;

  std::size_t sets;
  std::size_t copy_bytes;                   ///< What the floor reads, and also what it writes.
  std::vector<std::size_t> input_offsets;   ///< Within a set; the last is a whole set's size.
  std::vector<std::size_t> output_offsets;  ///< Likewise.
};

class Arena {
 public:
  Arena(Handle handle, Stream stream) : handle_{std::move(handle)}, stream_{stream} {}

  /// Tells it of a case to come, so that it allocates once.
  void expect(const Rotation& rotation, std::size_t scratch_bytes);

  /// The inputs hold random_pattern(type). Valid until the next call.
  std::vector<Buffers> buffers(const Rotation& rotation, DType type, std::size_t scratch_bytes);

 private:
  struct Region {
    std::size_t wanted = 0;
    std::optional<Buffer> buffer;

    [[nodiscard]] std::byte* data() const {
      return buffer ? static_cast<std::byte*>(buffer->data()) : nullptr;
    }
  };

  void allocate();
  void fill(DType type);

  Handle handle_;
  Stream stream_;
  Region inputs_;
  Region outputs_;
  Region scratch_;
  std::optional<std::pair<DType, std::size_t>> filled_;
};

}  // namespace sailfin::cli
