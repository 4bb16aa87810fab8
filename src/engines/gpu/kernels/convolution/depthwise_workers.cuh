// Which strips of which channels a thread of a depthwise kernel takes, and where it finds them.
#pragma once

#include "convolution/arguments.hpp"
#include "spans.cuh"

namespace sf {

struct Strip {
  SF_DEVICE Strip(const DepthwiseArguments& a, int number) : image{number} {
    column = peel(image, a.column_strips);
    first_row = peel(image, a.row_strips) * a.strip_rows;
  }

  int image;
  int column;
  int first_row;
  void* x = nullptr;  ///< The start of the worker's channel in this image, as is the next.
  void* y = nullptr;
};

template <class S>
SF_DEVICE Strip strip_in_tensors(const DepthwiseArguments& a, int number, int channel) {
  Strip strip{a, number};
  const auto start = [&](void* data, const DepthwiseImage& image) {
    return static_cast<typename S::T*>(data) + strip.image * image.image_step +
           channel * image.channel_step;
  };
  strip.x = start(a.x, a.x_image);
  strip.y = start(a.y, a.y_image);
  return strip;
}

/// A block has a few adjacent packs of channels, and several workers for each, which share its
/// weights and add up its sums.
template <class S>
struct PixelWorker {
  SF_DEVICE explicit PixelWorker(const DepthwiseArguments& a)
      : split{static_cast<int>(block_index())}, member{static_cast<int>(thread_index())} {
    const auto block_packs = static_cast<int>(a.block_packs.value);
    const int first_pack = peel(split, a.channel_blocks) * block_packs;
    const int packs = least(block_packs, static_cast<int>(a.packs.value) - first_pack);
    first_channel = first_pack * S::lanes;
    channels = packs * S::lanes;
    pack = peel(member, a.block_packs);
    number = split * a.block_workers + member;
    exists = pack < packs && member < a.block_workers && number < a.strips;
    channel = first_channel + (exists ? pack * S::lanes : 0);
  }

  /// Only wgrad has several strips for a worker. Otherwise one that does not exist is given a strip
  /// too, for it must help to stage the weights.
  template <Direction D, class Visit>
  SF_DEVICE void for_each_strip(const DepthwiseArguments& a, const Visit& visit) const {
    if constexpr (D == Direction::wgrad) {
      for (int i = exists ? number : a.strips; i < a.strips; i += static_cast<int>(a.workers.value))
        visit(strip_in_tensors<S>(a, i, channel));
    } else {
      visit(strip_in_tensors<S>(a, least(number, a.strips - 1), channel));
    }
  }

  int split;  ///< Among the blocks with the same channels.
  int member;
  int first_channel;  ///< Of the block, as is the next.
  int channels;
  int pack;     ///< In the block.
  int channel;  ///< It can be read even if the worker does not exist.
  int number;
  bool exists;
};

/// Neighbouring threads take neighbouring strips of a plane.
template <class S>
struct PlaneWorker {
  SF_DEVICE explicit PlaneWorker(const DepthwiseArguments& a) {
    int outer =
        static_cast<int>(block_index()) * depthwise_threads + static_cast<int>(thread_index());
    number = peel(outer, a.workers);
    exists = outer < a.packs.value;
    channel = exists ? outer : 0;
  }

  template <Direction, class Visit>
  SF_DEVICE void for_each_strip(const DepthwiseArguments& a, const Visit& visit) const {
    for (int i = exists ? number : a.strips; i < a.strips; i += static_cast<int>(a.workers.value))
      visit(strip_in_tensors<S>(a, i, channel));
  }

  int channel;
  int number;
  bool exists;
};

/// A block's adjacent planes of some images, in shared memory. Each byte keeps its global address
/// modulo 16, so that all but the ends move in whole chunks.
template <class T>
class StagedPlanes {
 public:
  SF_DEVICE StagedPlanes(void* data, const DepthwiseImage& image, int first_image,
                         int first_channel, int channels)
      : image_{image},
        count_{channels * image.channel_step},
        global_{static_cast<T*>(data) + first_image * image.image_step +
                first_channel * image.channel_step},
        shared_{reinterpret_cast<T*>(shared_memory() + image.staged_offset +
                                     reinterpret_cast<u64>(global_) % access_bytes)} {}

  SF_DEVICE T* plane(int image, int channel) const {
    return shared_ + (image * image_.staged_step + channel * image_.channel_step);
  }

  SF_DEVICE void start_loading(int images) const {
    for_each_span<true>(images, [&](char* global, char* shared, int bytes) {
      for (int i = static_cast<int>(thread_index()) * access_bytes; i < bytes;
           i += depthwise_threads * access_bytes) {
        start_copy(shared + i, global + i);
      }
    });
  }

  /// Each warp takes a part of each image.
  SF_DEVICE void start_storing(int images, const SpanCopies& copies) const {
    for_each_span<false>(images, [&](char* global, char* shared, int bytes) {
      const auto start_of = [&](u32 warp) {
        return static_cast<int>(bytes / access_bytes * warp / (depthwise_threads / lanes)) *
               access_bytes;
      };
      const int begin = start_of(thread_index() / lanes);
      const int end = start_of(thread_index() / lanes + 1);
      if (begin < end) copies.start_store(global + begin, shared + begin, end - begin);
    });
  }

 private:
  /// Copies the ragged ends of each image, and calls visit(global, shared, bytes) with the rest.
  template <bool Loading, class Visit>
  SF_DEVICE void for_each_span(int images, const Visit& visit) const {
    const auto thread = static_cast<int>(thread_index());
    SF_UNROLL_BY(1)
    for (int i = 0; i < images; ++i) {
      T* const global = global_ + i * image_.image_step;
      T* const shared = plane(i, 0);
      const int head = least(
          static_cast<int>(-reinterpret_cast<u64>(global) % access_bytes / sizeof(T)), count_);
      const int bytes = (count_ - head) * static_cast<int>(sizeof(T)) & -access_bytes;
      visit(reinterpret_cast<char*>(global + head), reinterpret_cast<char*>(shared + head), bytes);
      const int ragged = thread < head ? thread : thread + bytes / static_cast<int>(sizeof(T));
      if (ragged < count_)
        (Loading ? shared : global)[ragged] = (Loading ? global : shared)[ragged];
    }
  }

  const DepthwiseImage& image_;
  int count_;
  T* global_;
  T* shared_;
};

/// Short rows would make each access of a warp touch many lines. So a block copies its channels of
/// a few images at a time to shared memory, where a team of neighbouring threads takes each.
template <class S>
struct StagedWorker {
  SF_DEVICE explicit StagedWorker(const DepthwiseArguments& a)
      : split{static_cast<int>(block_index())} {
    const int block_channels = depthwise_threads >> a.team_bits;
    first_channel = peel(split, a.channel_blocks) * block_channels;
    channels = least(block_channels, static_cast<int>(a.packs.value) - first_channel);
    const int team = static_cast<int>(thread_index()) >> a.team_bits;
    exists = team < channels;
    channel = first_channel + (exists ? team : 0);
    member = static_cast<int>(thread_index()) - (team << a.team_bits);
    number = (split << a.team_bits) + member;
  }

  /// The whole block must call it.
  template <Direction D, class Visit>
  SF_DEVICE void for_each_strip(const DepthwiseArguments& a, const Visit& visit) const {
    const auto image_strips = static_cast<int>(a.column_strips.value * a.row_strips.value);
    const int leap = static_cast<int>(a.workers.value >> a.team_bits) * a.staged_images;
    using Planes = StagedPlanes<typename S::T>;
    const auto x = [&](int first) {
      return Planes{a.x, a.x_image, first, first_channel, channels};
    };
    const auto y = [&](int first) {
      return Planes{a.y, a.y_image, first, first_channel, channels};
    };
    const auto images_from = [&](int first) { return least(a.staged_images, a.images - first); };
    const auto start_loading = [&](int first) {
      if (D != Direction::dgrad) x(first).start_loading(images_from(first));
      if (D != Direction::fprop) y(first).start_loading(images_from(first));
    };
    const SpanCopies stores{shared_memory()};  // Only its loads would use that memory.
    int first = split * a.staged_images;
    start_loading(first);
    SF_UNROLL_BY(1)
    for (; first < a.images; first += leap) {
      finish_copies();
      stores.finish_stores();
      barrier();
      SF_UNROLL_BY(1)
      for (int i = member; exists && i < images_from(first) * image_strips; i += 1 << a.team_bits) {
        Strip strip{a, i};
        strip.x = x(first).plane(strip.image, channel - first_channel);
        strip.y = y(first).plane(strip.image, channel - first_channel);
        visit(strip);
      }
      stores.publish_shared_writes();
      barrier();
      if (D != Direction::wgrad)
        (D == Direction::fprop ? y(first) : x(first)).start_storing(images_from(first), stores);
      if (first + leap < a.images) start_loading(first + leap);
    }
    stores.finish_stores();
  }

  int split;
  int first_channel;
  int channels;
  int member;
  int channel;
  int number;
  bool exists;
};

template <class S>
using Worker =
    Choose<S::staged, StagedWorker<S>, Choose<S::planar, PlaneWorker<S>, PixelWorker<S>>>;

}  // namespace sf
