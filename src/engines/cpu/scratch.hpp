// How kernels share out their workspace and their work.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/integers.hpp"

namespace sailfin::impl::cpu {

/// Parts of a worker's share of the workspace, each starting a cache line.
class ScratchLayout {
 public:
  static constexpr int64_t line_bytes = 64;

  template <class T>
  struct Part {
    int64_t offset = 0;

    T* operator()(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
  };

  template <class T>
  Part<T> add(int64_t count) {
    const Part<T> part{bytes_};
    const int64_t more = checked_multiply(count, sizeof(T), "the workspace's size");
    bytes_ = round_up(checked_add(bytes_, more, "the workspace's size"), line_bytes);
    return part;
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

  /// The first line of a workspace that has one to spare.
  static std::byte* aligned(void* workspace) {
    return static_cast<std::byte*>(workspace) +
           -reinterpret_cast<std::uintptr_t>(workspace) % line_bytes;
  }

 private:
  int64_t bytes_ = 0;
};

/// The largest part, if `total` is cut into as few and as even multiples as `most` allows.
inline int64_t even_part(int64_t total, int64_t most, int64_t multiple) {
  return round_up(
      ceil_div(total, ceil_div(total, std::max(most / multiple, int64_t{1}) * multiple)), multiple);
}

}  // namespace sailfin::impl::cpu
