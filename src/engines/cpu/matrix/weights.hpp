// Weights in any layout, plain or packed, and their copy in the tiles of B.
#pragma once

#include <optional>

#include "engines/cpu/matrix/layer.hpp"
#include "engines/cpu/matrix/moves.hpp"

namespace sailfin::impl::cpu::matrix {

/// B's two tiles for one step.
inline constexpr int64_t step_bytes = 2 * tile_bytes;

/// The steps of a block go by phase, then by chunk, and then by tap. Each phase has room for
/// `most_chunks`.
inline int64_t step_of(const Layer& layer, int64_t tap, int64_t chunk, int64_t most_chunks) {
  const int64_t phase = layer.taps[static_cast<std::size_t>(tap)].phase;
  const Range own = layer.phases[static_cast<std::size_t>(phase)].taps;
  return own.begin * most_chunks + chunk * length(own) + tap - own.begin;
}

/// Distances are in bytes.
class Weights {
 public:
  /// Some of a merged group's weights.
  struct Part {
    int64_t group;
    Range blocks;
    Range chunks;
    int64_t most_chunks;
  };

  /// Those in i8 are always read as Int8Panels.
  Weights(const Convolution& conv, const Layer& layer);

  /// Of a column, counted through all groups. The next adds to it.
  [[nodiscard]] int64_t column_offset(int64_t column) const;
  [[nodiscard]] int64_t term_offset(int64_t tap, int64_t channel) const;
  /// Where Int8Panels have the sum of that column's weights.
  [[nodiscard]] int64_t total_offset(int64_t column) const;

  [[nodiscard]] int64_t scratch_bytes() const;
  /// Writes the part's blocks one after another.
  void pack(const Moves& moves, const std::byte* from, const Part& part, std::byte* to,
            std::byte* scratch) const;

  int64_t column_step = 0;
  int64_t depth_step = 0;
  std::optional<int64_t> tap_step;  ///< If it is the same throughout.

 private:
  enum class Format : std::uint8_t { plain, widened, widened_panels, int8_panels };
  class Packer;

  const Layer& layer_;
  Format format_ = Format::plain;
  int64_t group_step_ = 0;
  int64_t panel_step_ = 0;  ///< For 16 columns.
  std::vector<int64_t> tap_offsets_;
};

}  // namespace sailfin::impl::cpu::matrix
