// Moves a block's channels of some consecutive pixels between a tensor in either layout and shared
// memory, where the channels of a pixel are adjacent.
#pragma once

#include "convolution/groups/arguments.hpp"
#include "pack.cuh"

namespace sf {

/// Eight parts of one pixel.
using Octet = Pack<u32, 4>;

// Selectors that take the same half of two words.
constexpr u32 low_halves = 0x5410;
constexpr u32 high_halves = 0x7632;

/// The bits of an f32 value as two bf16 parts, the larger in the high half.
SF_DEVICE u32 split_in_two(u32 bits) {
  const float rest = bit_cast<float>(bits) - bit_cast<float>(bits & 0xFFFF0000U);
  return permute_bytes(bit_cast<u32>(rest), bits, high_halves);
}

/// One thread's part of a chunk: the same octet of four pixels.
template <class T, int Parts, GroupsAccess Access>
class Chunk {
  static constexpr int octets = Parts / 8;
  static constexpr int octet_channels = sizeof(Octet) / sizeof(T);
  static constexpr bool is_split = sizeof(T) == 4;
  static constexpr int pixel_bytes = groups_pixel_bytes(Parts);
  static constexpr bool interleaved = Access == GroupsAccess::octet;
  static constexpr int run = Access == GroupsAccess::four_pixels ? 4 : 1;
  static constexpr int pieces = 4 / run;

 public:
  static constexpr int pixels = groups_chunk_parts / Parts;

  SF_DEVICE Chunk(void* data, const GroupsTensor& layout, int first_channel, int end_channel)
      : layout_{layout},
        data_{static_cast<Bits*>(data)},
        channel_offset_{(first_channel + octet_channels * octet()) * layout.channel_step},
        exists_{first_channel + octet_channels * octet() < end_channel} {}

  /// Starts to read the tensor from pixel `first`, with zeros from `end` on.
  SF_DEVICE void fetch(int first, int end) {
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      const int pixel = first + pixel_of(i);
      const Bits* from = address_of(pixel);
      fetched_[i] = {};
      if (!exists_ || pixel >= end) continue;
      SF_UNROLL
      for (int c = 0; c < accesses; ++c, from += layout_.channel_step)
        fetched_[i][c] = read_only(reinterpret_cast<const Moved*>(from));
    }
  }

  /// Writes what was fetched to a ring of `size` pixels, from `slot` on.
  SF_DEVICE void deposit(char* ring, int slot, int size) const {
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      const auto unwrapped = static_cast<u32>(slot + pixel_of(i));
      char* const to = ring + least(unwrapped, unwrapped - size) * pixel_bytes + 16 * octet();
      SF_UNROLL
      for (int j = 0; j < run; ++j)
        *reinterpret_cast<Octet*>(to + (j ^ turn()) * pixel_bytes) = to_octet(fetched_[i], j);
    }
  }

  /// Writes the pixels from `first` to before `end`, which `stage` starts with, to the tensor.
  /// There, f32 values are whole.
  SF_DEVICE void store(const char* stage, int first, int end) const {
    SF_UNROLL
    for (int i = 0; i < pieces; ++i) {
      const char* const from = stage + pixel_of(i) * pixel_bytes + 16 * octet();
      const int pixel = first + pixel_of(i);
      if (!exists_ || pixel >= end) continue;
      Array<Octet, run> staged;
      SF_UNROLL
      for (int j = 0; j < run; ++j)
        staged[j] = *reinterpret_cast<const Octet*>(from + (j ^ turn()) * pixel_bytes);
      Bits* to = address_of(pixel);
      SF_UNROLL
      for (int c = 0; c < accesses; ++c, to += layout_.channel_step)
        *reinterpret_cast<Moved*>(to) = from_octets(staged, c);
    }
  }

 private:
  using Bits = Choose<is_split, u32, u16>;
  using Moved = Choose<interleaved, Octet, Choose<run == 4, Words<T, 4>, Bits>>;
  static constexpr int accesses = interleaved ? 1 : octet_channels;
  /// In whole words: the compiler would pack halves as they arrive, and so wait for them.
  using Piece = Array<Choose<sizeof(Moved) == 2, u32, Moved>, accesses>;

  static SF_DEVICE int octet() {
    return static_cast<int>(interleaved ? thread_index() % octets : thread_index() / (pixels / 4));
  }

  static SF_DEVICE int pixel_of(int piece) {
    if constexpr (!interleaved)
      return static_cast<int>(thread_index() % (pixels / 4)) * run + piece * (pixels / 4);
    // Eight threads in a row take pixels that share no bank.
    constexpr u32 together = 8 / octets;
    const u32 n = thread_index() / octets;
    return static_cast<int>(n / 8 * 8 + n % together * octets + n % 8 / together) +
           piece * (pixels / 4);
  }

  /// A thread's j-th pixel of a run is j ^ turn, so that eight threads in a row share no bank.
  static SF_DEVICE int turn() { return static_cast<int>(thread_index() / 2 % run); }

  /// The word whose number is j ^ turn.
  static SF_DEVICE u32 turned(const Pack<u32, 4>& words, int j) {
    const u32 near = turn() % 2 == 0 ? words[j] : words[j ^ 1];
    const u32 far = turn() % 2 == 0 ? words[j ^ 2] : words[j ^ 3];
    return turn() < 2 ? near : far;
  }

  static SF_DEVICE Octet to_octet(const Piece& piece, int j) {
    if constexpr (is_split) {
      Octet octet;
      SF_UNROLL
      for (int c = 0; c < octet_channels; ++c) {
        if constexpr (interleaved)
          octet[c] = split_in_two(piece[0][c]);
        else if constexpr (run == 1)
          octet[c] = split_in_two(piece[c]);
        else
          octet[c] = split_in_two(turned(piece[c], j));
      }
      return octet;
    } else if constexpr (interleaved) {
      return piece[0];
    } else {
      const auto word = [&](int c) -> u32 {
        if constexpr (run == 1)
          return piece[c];
        else
          return turn() < 2 ? piece[c][j / 2] : piece[c][1 - j / 2];
      };
      const u32 halves = (j ^ turn()) % 2 == 0 ? low_halves : high_halves;
      Octet octet;
      SF_UNROLL
      for (int i = 0; i < 4; ++i) octet[i] = permute_bytes(word(2 * i), word(2 * i + 1), halves);
      return octet;
    }
  }

  static SF_DEVICE Moved from_octets(const Array<Octet, run>& staged, int c) {
    if constexpr (interleaved) {
      return staged[0];
    } else if constexpr (is_split && run == 1) {
      return staged[0][c];
    } else if constexpr (is_split) {
      const Moved words{{staged[0][c], staged[1][c], staged[2][c], staged[3][c]}};
      return {{turned(words, 0), turned(words, 1), turned(words, 2), turned(words, 3)}};
    } else if constexpr (run == 1) {
      return static_cast<u16>(staged[0][c / 2] >> c % 2 * 16);
    } else {
      constexpr u32 other_word = 0x4444;
      const u32 halves = (c % 2 == 0 ? low_halves : high_halves) ^ turn() % 2 * other_word;
      const u32 early = permute_bytes(staged[0][c / 2], staged[1][c / 2], halves);
      const u32 late = permute_bytes(staged[2][c / 2], staged[3][c / 2], halves);
      return {{turn() < 2 ? early : late, turn() < 2 ? late : early}};
    }
  }

  /// Unsigned, as a pixel beyond the tensor may overflow.
  SF_DEVICE Bits* address_of(int pixel) const {
    const auto in_plane = static_cast<u32>(peel(pixel, layout_.plane));
    return data_ + static_cast<int>(static_cast<u32>(pixel) * layout_.image_step +
                                    in_plane * layout_.pixel_step + channel_offset_);
  }

  const GroupsTensor& layout_;
  Bits* data_;
  int channel_offset_;
  bool exists_;
  Array<Piece, pieces> fetched_;
};

}  // namespace sf
