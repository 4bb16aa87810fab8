// A convolution as a sum of matrix products, one for each tap, over a padded copy of a box of the
// source. A *place* is a position in such a box. Strides vanish there: fprop copies a plane for
// each remainder of a source's position, and dgrad has a phase for each remainder of a result's.
// Every tap is then one distance along the copy's lines, whichever pixel it is for.
#pragma once

#include <vector>

#include "engines/cpu/int8/layer.hpp"
#include "engines/cpu/matrix/instructions.hpp"
#include "engines/cpu/tiling.hpp"

namespace sailfin::impl::cpu::matrix {

/// For the axes D, H, N and W, which is a copy's order. With N inside H, no row of padding lies
/// between one image's results and the next's.
using Four = std::array<int64_t, 4>;

/// Steps are in bytes.
struct Image {
  /// In plane i, place p has position p * stride + origins[i].
  struct Axis {
    /// Those below `places` that have a position inside, if the first has position `first`.
    [[nodiscard]] Range places_inside(int64_t first, int64_t places) const;

    int64_t extent = 1;
    int64_t step = 0;
    int64_t stride = 1;
    int64_t halo = 0;  ///< The places that taps add to a box.
    std::vector<int64_t> origins{0};
  };

  [[nodiscard]] bool is_planar() const { return channel_step != element_bytes; }
  [[nodiscard]] int64_t planes() const;

  std::array<Axis, 4> axes{};
  int64_t element_bytes = 2;
  int64_t channel_step = 2;
  int8::Coding coding{};
  /// With few channels, a place holds this many neighbouring pixels: a row of the window.
  int64_t folded = 1;
};

struct Box {
  Four begin;
  Four size;
};

/// Wgrad sees its fprop, with dy as the result.
struct Layer {
  struct Tap {
    int64_t number = 0;  ///< Among the weights' taps. If rows are folded, that of the row's first.
    int64_t plane = 0;
    Four shift{};
    int64_t phase = 0;
  };

  /// Place p has the result at p * spreads + offset.
  struct Phase {
    Four offset;
    Range taps;
  };

  /// Why these kernels do not take it; empty if they do.
  static std::string_view refusal(const Convolution& conv);
  explicit Layer(const Convolution& conv);

  [[nodiscard]] int64_t chunk_terms() const { return line_bytes / source.element_bytes; }
  [[nodiscard]] int64_t chunks() const {
    return ceil_div(merged * depth * source.folded, chunk_terms());
  }
  [[nodiscard]] int64_t blocks() const { return ceil_div(merged * columns, block_side); }
  [[nodiscard]] int64_t merged_groups() const { return ceil_div(groups, merged); }
  /// Of a merged group, in the source and in the result.
  [[nodiscard]] Range channels_of(int64_t group) const { return part_of(group, depth); }
  [[nodiscard]] Range columns_of(int64_t group) const { return part_of(group, columns); }

  Image source;
  Image result;
  Four places{};
  Four spreads{1, 1, 1, 1};
  Four pixel_steps{};  ///< If the result's pixels are numbered in row-major order.
  /// So much of a whole row's padding also serves the next row.
  int64_t shared_padding = 0;
  std::vector<Tap> taps{Tap{}};  ///< By phase, and then by number.
  std::vector<Phase> phases;
  int64_t folded_tap_step = 0;

  int64_t groups;
  int64_t depth;    ///< The source's channels in one group,
  int64_t columns;  ///< and the result's.
  /// So many narrow groups count as one, with block-diagonal weights.
  int64_t merged;

 private:
  [[nodiscard]] Range part_of(int64_t group, int64_t each) const {
    return {group * merged * each, std::min((group + 1) * merged, groups) * each};
  }
};

/// Cuts a layer's places into boxes of one size, and lays out their copies, in lines.
struct Boxes {
  Boxes(const Layer& layer, const Four& largest);

  [[nodiscard]] int64_t count() const { return counts[0] * counts[1] * counts[2] * counts[3]; }
  [[nodiscard]] Box operator[](int64_t number) const;
  [[nodiscard]] int64_t line_of(const Four& place) const {
    return place[0] * pitches[0] + place[1] * pitches[1] + place[2] * pitches[2] + place[3];
  }
  /// From the line of a box's first result to that of its last, with the halos between.
  [[nodiscard]] int64_t span(const Four& of) const {
    return line_of({of[0] - 1, of[1] - 1, of[2] - 1, of[3]});
  }
  [[nodiscard]] int64_t rows() const { return size[0] * size[1] * size[2]; }

  Four places;
  Four size;
  Four counts{};
  Four pitches{};
  int64_t plane_lines = 1;
  /// For one chunk: all planes, and what a last block may read after them. An odd count keeps the
  /// chunks out of each other's cache sets.
  int64_t lines;
};

}  // namespace sailfin::impl::cpu::matrix
