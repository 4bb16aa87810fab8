// The source's pixels stream through a ring in shared memory, so a block reads each of them once.
// The ring holds no padding: a tap that lies outside the image is pointed at zeros instead.
#pragma once

#include "convolution/groups/chunk.cuh"

namespace sf {

/// A block's channels, and its range of the result's pixels.
struct Split {
  SF_DEVICE explicit Split(const GroupsArguments& a) : number{static_cast<int>(block_index())} {
    first_channel = peel(number, a.channel_blocks) * a.block_channels;
    end_channel = least(first_channel + a.block_channels, a.channels);
    begin = number * a.split_pixels;
    end = least(begin + a.split_pixels, a.pixels);
  }

  int number;
  int first_channel;
  int end_channel;
  int begin;
  int end;
};

template <class S>
class SourceRing {
  using Source = Chunk<typename S::T, S::parts, S::source_access>;

 public:
  /// Starts the first read, but leaves the ring's memory free until the first advance.
  SF_DEVICE SourceRing(const GroupsArguments& a, const Split& split)
      : a_{a},
        chunk_{a.source, a.source_layout, split.first_channel, split.end_channel},
        origin_{first_read_by(split.begin) / groups_sector_pixels * groups_sector_pixels},
        landed_{origin_},
        end_{end_read_by(split.end - 1)} {
    chunk_.fetch(landed_, end_);
    if (thread_index() < groups_zero_bytes / sizeof(u32))
      reinterpret_cast<u32*>(shared_memory())[thread_index()] = 0;
  }

  static SF_DEVICE char* memory() { return shared_memory() + groups_zero_bytes; }
  SF_DEVICE char* memory_after() const { return memory() + a_.ring_bytes; }

  /// Brings in what the results from `first` to before `end` read. It goes between two barriers.
  SF_DEVICE void advance(int first, int end) {
    const int oldest = first_read_by(first);
    const int needed = end_read_by(end - 1);
    // Taking a chunk early, if there is room, saves a later step from waiting for two in turn.
    bool early = landed_ < end_ && landed_ + Source::pixels - oldest <= a_.ring_pixels;
    SF_UNROLL_BY(1)
    for (; early || landed_ < needed; early = false) {
      chunk_.deposit(memory(), slot_, a_.ring_pixels);
      landed_ += Source::pixels;
      chunk_.fetch(landed_, end_);
      slot_ += Source::pixels;
      if (slot_ >= a_.ring_pixels) slot_ -= a_.ring_pixels;
    }
    SF_UNROLL_BY(1)
    while (oldest - origin_ >= a_.ring_pixels) origin_ += a_.ring_pixels;
  }

  /// Calls visit(tap, k, address) with an octet of what each tap reads, and the same octet of the
  /// following slices: zeros unless wanted.
  template <int Slices, class Visit>
  SF_DEVICE void for_each_tap(int result, bool wanted, int octet, const Visit& visit) const {
    const int column = peel(result, a_.across.results);
    const int row = peel(result, a_.down.results);
    const u32 image = (static_cast<u32>(result) * plane() - origin_) * S::pixel_bytes + 16 * octet;
    Array<Place, S::window_columns> columns;
    SF_UNROLL
    for (int s = 0; s < S::window_columns; ++s) columns[s] = place(a_.across, column, s, true);
    SF_UNROLL
    for (int r = 0; r < S::window_rows; ++r) {
      const Place line = place(a_.down, row, r, wanted);
      SF_UNROLL
      for (int s = 0; s < S::window_columns; ++s) {
        const u32 unwrapped = image + line.offset + columns[s].offset;
        const u32 wrapped = least(unwrapped, unwrapped - a_.ring_bytes);
        SF_UNROLL
        for (int k = 0; k < Slices; ++k) {
          const u32 offset = (wrapped + 32 * k) | line.outside | columns[s].outside;
          visit(r * S::window_columns + s, k, memory() + static_cast<int>(offset));
        }
      }
    }
  }

 private:
  struct Place {
    u32 offset;
    u32 outside;  ///< Bits that move an offset to the zeros before the ring, in the same banks.
  };

  static SF_DEVICE int spread_bits(const GroupsAxis& axis) {
    return S::spread ? axis.spread_bits : 0;
  }

  static SF_DEVICE int spread_index(const GroupsAxis& axis, int result, int tap) {
    return result * axis.stride - axis.pad + tap * axis.dilation;
  }

  static SF_DEVICE Place place(const GroupsAxis& axis, int result, int tap, bool wanted) {
    const int spread = spread_index(axis, result, tap);
    const int index = spread >> spread_bits(axis);
    const bool inside = wanted & within(index, axis.sources) & ((spread & spread_bits(axis)) == 0);
    return {index * axis.ring_step, inside ? 0U : static_cast<u32>(-groups_zero_bytes)};
  }

  SF_DEVICE int plane() const { return static_cast<int>(a_.source_layout.plane.value); }

  /// The first pixel of the source's row that lies `below` a tap of this result, within its image.
  SF_DEVICE int row_start(int result, int tap, int below) const {
    int image = divide(result, a_.across.results);
    const int row =
        (spread_index(a_.down, peel(image, a_.down.results), tap) >> spread_bits(a_.down)) + below;
    return image * plane() + least(most(row, 0), a_.down.sources) * a_.across.sources;
  }
  SF_DEVICE int first_read_by(int result) const { return row_start(result, 0, 0); }
  SF_DEVICE int end_read_by(int result) const { return row_start(result, S::window_rows - 1, 1); }

  const GroupsArguments& a_;
  Source chunk_;
  int origin_;  ///< A pixel in the first slot, less than one turn before the oldest that is needed.
  int landed_;  ///< The first pixel of the chunk that is on its way.
  int end_;
  int slot_ = 0;  ///< Where that chunk goes.
};

}  // namespace sf
