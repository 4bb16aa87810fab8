// One task fills a whole plane, in order, so the last of several elements at one index wins.
#include "engines/cpu/pooling/unpooling.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>

#include "engines/cpu/tiling.hpp"
#include "ops/unpooling.hpp"

namespace sailfin::impl::cpu {
namespace {

/// A tensor seen as [N, C, position in the plane].
class Planes {
 public:
  explicit Planes(const Tensor& tensor)
      : image_{tensor.strides[0]}, channel_{tensor.strides[1]}, axes_{merged_plane_axes(tensor)} {}

  [[nodiscard]] int64_t offset(int64_t n, int64_t c, int64_t position) const {
    return n * image_ + c * channel_ +
           (axes_.size() == 1 ? position * axes_[0].stride : at(position));
  }
  /// The distance between neighbours along a run; 0 if positions are not evenly spaced.
  [[nodiscard]] int64_t step(bool along_channels) const {
    return along_channels ? channel_ : axes_.size() == 1 ? axes_[0].stride : 0;
  }
  [[nodiscard]] bool is_linear() const { return axes_.size() == 1; }

 private:
  [[nodiscard, gnu::noinline]] int64_t at(int64_t position) const {
    int64_t offset = 0;
    for (const PlaneAxis& axis : axes_) {
      offset += position % axis.extent * axis.stride;
      position /= axis.extent;
    }
    return offset;
  }

  int64_t image_;
  int64_t channel_;
  PlaneAxes axes_;
};

/// Elements that are evenly spaced in every tensor.
struct Run {
  int64_t n;
  int64_t c;
  int64_t position;
  int64_t count;
};

class Kernel {
 public:
  Kernel(const Unpooling& unpooling, const Threads& threads)
      : unpooling_{&unpooling},
        threads_{&threads},
        unpooled_{unpooling.unpooled()},
        pooled_{unpooling.pooled()},
        indices_{unpooling.tensor(Unpooling::indices)},
        channels_{unpooling.unpooled().extents[1]},
        unpooled_plane_{plane_elements(unpooling.unpooled())},
        pooled_plane_{plane_elements(unpooling.pooled())},
        plane_index_step_{unpooling.indices_span_tensor ? unpooled_plane_ : 0},
        along_channels_{has_inner_channels(unpooling.unpooled())} {}

  template <class Bits>
  void run(const RunArguments& run) const {
    const Data<Bits> data{static_cast<Bits*>(run.ports[unpooling_->unpooled_port()]),
                          static_cast<Bits*>(run.ports[unpooling_->pooled_port()]),
                          static_cast<const int64_t*>(run.ports[Unpooling::indices])};
    const bool needs_check = !unpooling_->skips_bad_indices || unpooling_->indices_span_tensor;
    if (needs_check && !all_stay_in_their_planes(data.indices)) return run_in_order(data);
    if (unpooling_->is_backward()) {
      return for_each_tile(tiles(pooled_plane_, false), [&](const Box& box) { gather(data, box); });
    }
    const Tiling planes = tiles(pooled_plane_, true);
    // Zeros are best written just ahead of the values, unless that leaves threads idle.
    const bool clears_first = planes.count() < threads_->count();
    if (clears_first) clear_all(data.unpooled);
    for_each_tile(planes, [&](const Box& box) {
      const int64_t together = along_channels_ ? length(box[1]) : ceil_div(4096, unpooled_plane_);
      for (int64_t n = box[0].begin; n < box[0].end; ++n) {
        for (int64_t c = box[1].begin; c < box[1].end; c += together) {
          const Range some{c, std::min(c + together, box[1].end)};
          if (!clears_first) clear(data.unpooled, {{{n, n + 1}, some, {0, unpooled_plane_}}});
          scatter(data, {{{n, n + 1}, some, box[2]}});
        }
      }
    });
  }

 private:
  template <class Bits>
  struct Data {
    Bits* unpooled;
    Bits* pooled;
    const int64_t* indices;
  };

  [[nodiscard]] Tiling tiles(int64_t plane, bool keeps_planes_whole) const {
    const int64_t batch = unpooling_->unpooled().extents[0];
    const Cut channels{1, channels_, along_channels_ ? 32 : 1};
    const Cut positions{2, plane, keeps_planes_whole ? plane : 1};
    return {along_channels_ ? Cuts{{0, batch}, positions, channels}
                            : Cuts{{0, batch}, channels, positions},
            task_elements(*threads_, batch * channels_ * plane, 2)};
  }

  template <class Work>
  void for_each_tile(const Tiling& tiling, const Work& work) const {
    threads_->for_each(tiling.count(), [&](int64_t task) { work(tiling[task]); });
  }

  /// Within each plane, positions come in order.
  template <class Visit>
  void for_each_run(const Box& box, bool is_linear, const Visit& visit) const {
    const int64_t channels = along_channels_ ? length(box[1]) : 1;
    const int64_t positions = along_channels_ || !is_linear ? 1 : length(box[2]);
    for (int64_t n = box[0].begin; n < box[0].end; ++n) {
      for (int64_t c = box[1].begin; c < box[1].end; c += channels) {
        for (int64_t position = box[2].begin; position < box[2].end; position += positions) {
          visit(Run{n, c, position, channels * positions});
        }
      }
    }
  }

  /// Calls visit(offset in the pooled tensor, n, c, position in the unpooled plane, whether it is
  /// one).
  template <class Visit>
  void for_each_index(const int64_t* indices, const Box& box, Visit visit) const {
    const int64_t index_step = indices_.step(along_channels_);
    const int64_t pooled_step = pooled_.step(along_channels_);
    const int64_t channel_step = along_channels_ ? 1 : 0;
    const auto plane = static_cast<std::uint64_t>(unpooled_plane_);
    const int64_t plane_index_step = plane_index_step_;
    for_each_run(box, indices_.is_linear() && pooled_.is_linear(), [&](Run run) {
      const int64_t* from = indices + indices_.offset(run.n, run.c, run.position);
      const int64_t origin = pooled_.offset(run.n, run.c, run.position);
      const int64_t base = (run.n * channels_ + run.c) * plane_index_step;
      for (int64_t i = 0; i < run.count; ++i) {
        const auto position = static_cast<std::uint64_t>(from[i * index_step]) -
                              (base + i * channel_step * plane_index_step);
        visit(origin + i * pooled_step, run.n, run.c + i * channel_step,
              static_cast<int64_t>(position), position < plane);
      }
    });
  }

  [[nodiscard]] bool all_stay_in_their_planes(const int64_t* indices) const {
    std::atomic<bool> all_stay = true;
    for_each_tile(tiles(pooled_plane_, false), [&](const Box& box) {
      for_each_index(indices, box, [&](int64_t, int64_t, int64_t, int64_t, bool stays) {
        if (!stays) all_stay.store(false, std::memory_order_relaxed);
      });
    });
    return all_stay;
  }

  template <class Bits>
  void clear(Bits* unpooled, const Box& box) const {
    const int64_t step = unpooled_.step(along_channels_);
    const bool is_one_run = along_channels_ && step == 1 && unpooled_.step(false) == length(box[1]);
    if (is_one_run && length(box[0]) == 1) {
      Bits* to = unpooled + unpooled_.offset(box[0].begin, box[1].begin, box[2].begin);
      std::memset(to, 0, length(box[1]) * length(box[2]) * sizeof(Bits));
      return;
    }
    for_each_run(box, unpooled_.is_linear(), [&](Run run) {
      Bits* to = unpooled + unpooled_.offset(run.n, run.c, run.position);
      if (step == 1) {
        std::memset(to, 0, run.count * sizeof(Bits));
      } else {
        for (int64_t i = 0; i < run.count; ++i) to[i * step] = 0;
      }
    });
  }

  template <class Bits>
  void clear_all(Bits* unpooled) const {
    for_each_tile(tiles(unpooled_plane_, false), [&](const Box& box) { clear(unpooled, box); });
  }

  template <class Bits>
  void scatter(Data<Bits> data, const Box& box) const {
    for_each_index(
        data.indices, box,
        [data, unpooled = unpooled_](int64_t from, int64_t n, int64_t c, int64_t at, bool valid) {
          if (valid) data.unpooled[unpooled.offset(n, c, at)] = data.pooled[from];
        });
  }

  template <class Bits>
  void gather(Data<Bits> data, const Box& box) const {
    for_each_index(
        data.indices, box,
        [data, unpooled = unpooled_](int64_t to, int64_t n, int64_t c, int64_t at, bool valid) {
          data.pooled[to] = valid ? data.unpooled[unpooled.offset(n, c, at)] : 0;
        });
  }

  /// On one thread: for an index that is out of range, or in another plane than its element.
  template <class Bits>
  void run_in_order(Data<Bits> data) const {
    const auto for_each_element = [&](const auto& visit) {
      const int64_t limit = unpooling_->index_limit();
      const int64_t count = unpooling_->pooled().elements();
      for (int64_t number = 0; number < count; ++number) {
        const int64_t index = data.indices[flat_offset(indices_, pooled_plane_, number)];
        visit(number, index, index >= 0 && index < limit);
      }
    };
    if (!unpooling_->skips_bad_indices) {
      for_each_element([&](int64_t number, int64_t index, bool valid) {
        if (!valid) unpooling_->reject_index(number, index);
      });
    }
    if (!unpooling_->is_backward()) clear_all(data.unpooled);
    for_each_element([&](int64_t number, int64_t index, bool valid) {
      Bits& element = data.pooled[flat_offset(pooled_, pooled_plane_, number)];
      Bits nowhere = 0;
      Bits& target =
          valid ? data.unpooled[flat_offset(unpooled_, unpooled_plane_, index)] : nowhere;
      unpooling_->is_backward() ? element = target : target = element;
    });
  }

  [[nodiscard]] int64_t flat_offset(const Planes& planes, int64_t plane, int64_t number) const {
    return planes.offset(number / plane / channels_, number / plane % channels_, number % plane);
  }

  const Unpooling* unpooling_;
  const Threads* threads_;
  Planes unpooled_;
  Planes pooled_;
  Planes indices_;
  int64_t channels_;
  int64_t unpooled_plane_;
  int64_t pooled_plane_;
  int64_t plane_index_step_;
  bool along_channels_;  ///< Runs go along channels, and otherwise along positions.
};

}  // namespace

Offer offer_unpooling(const Problem& problem) {
  const auto& unpooling = problem.as<Unpooling>();
  const auto build = [&unpooling, threads = problem.device.threads.get()](
                         std::span<const GpuKernel>) -> Executable {
    const int64_t bytes = size_of(unpooling.type());
    return std::bind_front(bytes == 2   ? &Kernel::run<std::uint16_t>
                           : bytes == 4 ? &Kernel::run<std::uint32_t>
                                        : &Kernel::run<std::uint64_t>,
                           Kernel{unpooling, *threads});
  };
  return propose({.guarantees = {unpooling.type(), unpooling.type()}, .build = build});
}

}  // namespace sailfin::impl::cpu
