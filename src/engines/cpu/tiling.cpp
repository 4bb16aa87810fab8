#include "engines/cpu/tiling.hpp"

#include <algorithm>

namespace sailfin::impl::cpu {

Tiling::Tiling(const Cuts& cuts, int64_t elements) : cuts_{cuts} {
  int64_t volume = 1;
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    if (cuts[i].extent == 0) {
      count_ = 0;
      return;
    }
    lengths_[i] = std::min(cuts[i].granule, cuts[i].extent);
    volume *= lengths_[i];
  }
  for (std::size_t i = cuts.size(); i-- > 0;) {
    const Cut& cut = cuts[i];
    volume /= lengths_[i];
    const int64_t room = std::min(elements / volume, cut.longest);
    if (room >= cut.extent) {
      lengths_[i] = cut.extent;
    } else if (room > cut.granule) {
      const int64_t pieces = ceil_div(cut.extent, room - room % cut.granule);
      lengths_[i] = round_up(ceil_div(cut.extent, pieces), cut.granule);
    }
    volume *= lengths_[i];
    pieces_[i] = ceil_div(cut.extent, lengths_[i]);
    count_ *= pieces_[i];
  }
}

Box Tiling::operator[](int64_t tile) const {
  Box box{};
  for (std::size_t i = cuts_.size(); i-- > 0;) {
    const int64_t begin = tile % pieces_[i] * lengths_[i];
    box[cuts_[i].axis] = {begin, std::min(begin + lengths_[i], cuts_[i].extent)};
    tile /= pieces_[i];
  }
  return box;
}

int64_t task_elements(const Threads& threads, int64_t elements, double values_each) {
  constexpr int64_t tasks_per_thread = 4;
  constexpr double least_values = 32768;
  if (threads.count() == 1) return elements;
  return std::max(ceil_div(elements, threads.count() * tasks_per_thread),
                  static_cast<int64_t>(least_values / values_each));
}

}  // namespace sailfin::impl::cpu
